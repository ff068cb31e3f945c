//! Talking to another cluster's Slurm through a partition's `via`, as a job's user.
//!
//! The command line is a constant. Everything else travels on standard input, as a script for `sh`.

pub mod answer;
pub mod script;
pub mod snapshot;

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use rota_core::words::printable;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{sleep, timeout};

use crate::payload::Environment;
use crate::supervisor::spawn::Identity;
use crate::sys;
use crate::wire::link::Needs;

/// A call may be cut off at any point without harm.
const CALL_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a call's pipes are read after it has ended. A tunnel that it started may keep them open.
const PIPE_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_OUTPUT_BYTES: u64 = 64 << 20;
const MAX_ERROR_BYTES: usize = 500;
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

#[derive(Default)]
pub struct CallOutput {
    pub bytes: Vec<u8>,
    /// The end of its standard error, or why the call failed.
    pub error: String,
}

impl Route {
    /// Of two values of a variable, the later counts.
    pub fn new(via: Vec<String>, user: Needs, mut environment: Environment) -> Route {
        environment.retain(|(name, _)| CREDENTIALS.iter().any(|wanted| name == wanted));
        Route { via, user, credentials: environment }
    }

    /// `purpose` shows in the process list and in the logs of `via`.
    pub async fn call(&self, purpose: &'static str, script: Vec<u8>) -> CallOutput {
        self.try_call(purpose, script)
            .await
            .unwrap_or_else(|error| CallOutput { bytes: Vec::new(), error })
    }

    async fn try_call(&self, purpose: &'static str, script: Vec<u8>) -> Result<CallOutput, String> {
        let route = self.clone();
        let mut child =
            tokio::task::spawn_blocking(move || route.start(&format!("sh -s rota-{purpose}")))
                .await
                .map_err(|why| why.to_string())??;
        let group = child.id().and_then(|pid| rustix::process::Pid::from_raw(pid as i32));
        let (input, output, errors) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let feed = async {
            if let Some(mut input) = input {
                // A command that does not read the script says why on standard error.
                let _ = input.write_all(&script).await;
            }
        };
        let (mut bytes, mut stderr) = (Vec::new(), Vec::new());
        let talk =
            async { tokio::join!(feed, drain(output, &mut bytes), drain(errors, &mut stderr)) };
        let end = async {
            let status = timeout(CALL_TIMEOUT, child.wait()).await;
            sleep(PIPE_TIMEOUT).await;
            status
        };
        let status = tokio::select! {
            _ = talk => timeout(PIPE_TIMEOUT, child.wait()).await,
            status = end => status,
        };
        if status.is_err()
            && let Some(group) = group
        {
            let _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
        }
        let (tail, via) = (last_words(&stderr), self.via.join(" "));
        let error = match (&*tail, status) {
            ("", Err(_)) => format!("`{via}` gave no answer in {} s", CALL_TIMEOUT.as_secs()),
            ("", Ok(Ok(status))) => format!("`{via}` gave no answer ({status})"),
            _ => tail,
        };
        Ok(CallOutput { bytes, error })
    }

    /// Runs a script that reads `input` on descriptor 3, and whose output is of any size.
    pub async fn stream(
        &self,
        script: script::Script,
        input: impl AsyncRead + Unpin,
        mut output: impl AsyncWrite + Unpin,
    ) -> Result<(), String> {
        // A shell that read the script itself could read into what follows it.
        const LINE: &str = r#"sh -c 'read -r n && exec 3<&0 && eval "$(dd bs=1 count=$n 2>/dev/null)"' rota-snapshot"#;
        let route = self.clone();
        let child = tokio::task::spawn_blocking(move || route.start(LINE)).await;
        let mut child = child.map_err(|why| why.to_string())??;
        let pipes = child.stdin.take().zip(child.stdout.take());
        let (mut to, mut from) = pipes.ok_or("it has no pipes")?;
        let script = script.finish();
        let opening = [format!("{}\n", script.len()).into_bytes(), script].concat();
        // An input that the script does not read is no fault.
        let feed =
            async move { drop(tokio::io::copy(&mut (&opening[..]).chain(input), &mut to).await) };
        let read = async move { drop(tokio::io::copy(&mut from, &mut output).await) };
        let (errors, mut stderr) = (child.stderr.take(), Vec::new());
        let talk = async { tokio::join!(feed, read, child.wait()).2 };
        // A tunnel that ssh has started may keep standard error open.
        let listen = async {
            drain(errors, &mut stderr).await;
            std::future::pending().await
        };
        let status = tokio::select! { biased; never = listen => never, status = talk => status };
        match (status, last_words(&stderr)) {
            (Ok(status), _) if status.success() => Ok(()),
            (_, why) if why.is_empty() => Err(format!("`{}` gave no answer", self.via.join(" "))),
            (_, why) => Err(why),
        }
    }

    fn start(&self, line: &str) -> Result<tokio::process::Child, String> {
        let (uid, gid) = self
            .user
            .ids_here()
            .map_err(|(_, why)| format!("the server cannot act for them: {why}"))?;
        let (program, arguments) = self.via.split_first().ok_or("`via` names no program")?;
        let mut command = Command::new(program);
        command.args(arguments).arg(line).current_dir("/");
        if uid != sys::own_uid() {
            let user = nix::unistd::User::from_uid(uid.into()).ok().flatten();
            command.env_clear().envs(
                std::env::vars_os().filter(|(name, _)| SHARED.iter().any(|shared| name == shared)),
            );
            command.env("HOME", user.map_or("/".into(), |user| user.dir));
            command.envs(["USER", "LOGNAME"].map(|name| (name, &*self.user.user)));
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

fn last_words(stderr: &[u8]) -> String {
    let text = String::from_utf8_lossy(stderr).split_whitespace().collect::<Vec<_>>().join(" ");
    printable(&text[text.floor_char_boundary(text.len().saturating_sub(MAX_ERROR_BYTES))..])
}

/// What was read stays in `bytes` if this is dropped or fails.
async fn drain(pipe: Option<impl AsyncRead + Unpin>, bytes: &mut Vec<u8>) {
    if let Some(mut pipe) = pipe.map(|pipe| pipe.take(MAX_OUTPUT_BYTES)) {
        while pipe.read_buf(bytes).await.is_ok_and(|count| count > 0) {}
    }
}
