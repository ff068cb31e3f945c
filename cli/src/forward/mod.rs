//! Talking to another cluster's Slurm through a partition's `via`, as a job's user.
//!
//! The command line is a constant. Everything else travels on standard input, as a script for `sh`.

pub mod answer;
pub mod script;

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use rota_core::words::printable;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use crate::payload::Environment;
use crate::supervisor::spawn::Identity;
use crate::sys;
use crate::wire::link::Needs;

/// A call may be cut off at any point without harm.
const PATIENCE: Duration = Duration::from_secs(120);
/// How long its pipes are read after it has ended. A tunnel that it started may keep them open.
const LINGER: Duration = Duration::from_secs(1);
const LONGEST_ANSWER: u64 = 64 << 20;
const LONGEST_COMPLAINT: usize = 500;
/// What a job's environment has of its user's credentials.
const CREDENTIALS: [&str; 2] = ["SSH_AUTH_SOCK", "KRB5CCNAME"];
/// What another user's call gets of the server's environment.
const SHARED: [&str; 2] = ["PATH", "SLURM_CONF"];

#[derive(Clone)]
pub struct Route {
    via: Vec<String>,
    user: Needs,
    credentials: Environment,
}

/// A call's output, and the end of what it said on standard error.
pub struct Said {
    pub output: Vec<u8>,
    pub complaint: String,
}

impl Route {
    /// Of two values of a variable, the later counts.
    pub fn new(via: Vec<String>, user: Needs, mut environment: Environment) -> Route {
        environment.retain(|(name, _)| CREDENTIALS.iter().any(|wanted| name == wanted));
        Route { via, user, credentials: environment }
    }

    /// `purpose` shows in the process list and in the logs of `via`.
    pub async fn call(&self, purpose: &'static str, script: Vec<u8>) -> Said {
        self.try_call(purpose, script)
            .await
            .unwrap_or_else(|complaint| Said { output: Vec::new(), complaint })
    }

    async fn try_call(&self, purpose: &'static str, script: Vec<u8>) -> Result<Said, String> {
        let route = self.clone();
        let mut child = tokio::task::spawn_blocking(move || route.start(purpose))
            .await
            .map_err(|why| why.to_string())??;
        let group = child.id().and_then(|pid| rustix::process::Pid::from_raw(pid as i32));
        let (input, output, errors) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let feed = async {
            if let Some(mut input) = input {
                // One that does not read it has its own reasons to give.
                let _ = input.write_all(&script).await;
            }
        };
        let (mut answer, mut words) = (Vec::new(), Vec::new());
        let talk =
            async { tokio::join!(feed, drain(output, &mut answer), drain(errors, &mut words)) };
        let status = tokio::select! {
            _ = talk => tokio::time::timeout(LINGER, child.wait()).await,
            status = async { (tokio::time::timeout(PATIENCE, child.wait()).await, tokio::time::sleep(LINGER).await).0 } => status,
        };
        if status.is_err() {
            let _ = group.map(|group| {
                rustix::process::kill_process_group(group, rustix::process::Signal::KILL)
            });
        }
        let errors =
            String::from_utf8_lossy(&words).split_whitespace().collect::<Vec<_>>().join(" ");
        let complaint = match (
            &errors[errors.floor_char_boundary(errors.len().saturating_sub(LONGEST_COMPLAINT))..],
            status,
        ) {
            ("", Err(_)) => {
                format!("`{}` gave no answer in {} s", self.via.join(" "), PATIENCE.as_secs())
            }
            ("", Ok(Ok(status))) => format!("`{}` gave no answer ({status})", self.via.join(" ")),
            (words, _) => printable(words),
        };
        Ok(Said { output: answer, complaint })
    }

    fn start(&self, purpose: &str) -> Result<tokio::process::Child, String> {
        let (uid, gid) = self
            .user
            .ids_here()
            .map_err(|(_, why)| format!("the server cannot act for them: {why}"))?;
        let (program, arguments) = self.via.split_first().ok_or("`via` names no program")?;
        let mut command = Command::new(program);
        command.args(arguments).arg(format!("sh -s rota-{purpose}")).current_dir("/");
        if uid != sys::own_uid() {
            let home = nix::unistd::User::from_uid(uid.into())
                .ok()
                .flatten()
                .map_or("/".into(), |user| user.dir);
            command.env_clear().envs(
                std::env::vars_os().filter(|(name, _)| SHARED.iter().any(|shared| name == shared)),
            );
            command
                .env("HOME", home)
                .envs(["USER", "LOGNAME"].map(|name| (name, &*self.user.user)));
        }
        command.envs(self.credentials.iter().cloned()).env("SSH_ASKPASS_REQUIRE", "never");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // Without a terminal, ssh fails where it would ask for a password.
        // SAFETY: setsid is one system call, which neither allocates nor locks.
        unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
        let runtime = tokio::runtime::Handle::current();
        let spawn = || {
            let _entered = runtime.enter();
            let child = tokio::process::Command::from(command).spawn();
            child.map_err(|error| (1, format!("cannot start {program}: {}", sys::reason(&error))))
        };
        Identity::new(uid, gid).run(spawn).map_err(|(_, why)| why)
    }
}

/// What was read stays in `bytes` if this is dropped or fails.
async fn drain(pipe: Option<impl AsyncRead + Unpin>, bytes: &mut Vec<u8>) {
    if let Some(mut pipe) = pipe.map(|pipe| pipe.take(LONGEST_ANSWER)) {
        while pipe.read_buf(bytes).await.is_ok_and(|count| count > 0) {}
    }
}
