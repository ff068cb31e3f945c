//! A job that serves on unix sockets in a private folder of its node, as JupyterLab and a kernel do.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use anyhow::{Result, anyhow, ensure};
use rota_core::job::{JobId, JobOptions, SubmitCommand};
use rota_core::slurm::Given;
use rota_core::words::printable;

use super::follow::{Change, Event, Follower, RETRY_PAUSE};
use super::stream::Step;
use crate::client::relay::SupervisorAddress;
use crate::client::{self, Client, environment, print_notes};
use crate::commands::options::JobArguments;
use crate::commands::usage_error;
use crate::payload::{Mode, Payload, find_program, wrapper};
use crate::{slurm, sys};

/// How each service's script begins. The shell outlives the service, to remove the folder. A run that
/// was killed may have left that behind.
const PROLOGUE: &str = r#"#!/bin/sh
folder=$1 program=$2
rm -rf "$folder" && mkdir -m 700 "$folder" || exit
trap 'rm -rf "$folder"' EXIT
trap : HUP INT TERM
"#;

/// Waits for a socket $2 in the folder $1, and for a whole JSON file that matches $3, and prints that.
const AWAIT_READY: &str = r#"
until [ -O "$1" ] && [ -S "$1/$2" ] && grep -qs '}$' "$1"/$3; do sleep 0.1; done
cat "$1"/$3"#;

pub struct Service {
    /// The command of Rota's that starts it.
    pub verb: &'static str,
    /// The rest of its script, which may use `$folder` and `$program`.
    pub script: &'static str,
    /// The socket in its folder on which it listens last.
    pub socket: &'static str,
    /// A pattern for the JSON file in its folder that describes it.
    pub description: &'static str,
}

pub struct ServiceJob {
    pub options: Box<JobOptions>,
    pub payload: Payload,
    /// On the job's node.
    pub folder: PathBuf,
}

impl Service {
    pub fn job(&self, mut job: JobArguments, name: &str, program: &Path) -> Result<ServiceJob> {
        let verb = self.verb;
        if job.is_array() {
            usage_error(verb, "this is one job, so leave out --array, --grid and --each");
        }
        // Not under TMPDIR, which the node may lack, or which may be too long for a socket's address.
        let folder = format!("/tmp/rota-{verb}-{:016x}", u64::from_ne_bytes(sys::random_bytes()?));
        let words = wrapper::service(verb, &folder, program);
        let no_directives = Given::new(SubmitCommand::Submit);
        let mut command =
            slurm::command_line(&no_directives, job.chdir.take(), words, Mode::Attached)?;
        command.output = job.output.take().map(PathBuf::into_os_string);
        let export = job.export.take();
        command.exported = environment::exported_names(export.as_deref());
        let payload = Payload {
            command,
            script: Some([PROLOGUE, self.script].concat().into()),
            environment: environment::exported(export.as_deref()),
            sweep: Vec::new(),
        };
        let mut options = job.into_options(JobOptions::default());
        if options.nodes.is_some_and(|nodes| nodes > 1) {
            usage_error(verb, "a notebook runs on one node, so leave out --nodes");
        }
        if options.snapshot {
            usage_error(
                verb,
                "a notebook works on your files and not on a copy, so leave out --snapshot",
            );
        }
        if options.image.is_some() || options.mount.is_some() {
            usage_error(
                verb,
                "this runs from your own Python environment, so leave out --image and --mount",
            );
        }
        options.needs_client = true;
        options.name.get_or_insert_with(|| name.into());
        Ok(ServiceJob { options, payload, folder: folder.into() })
    }

    /// Reports [`Change::Ready`] with the service's description, once it listens.
    pub fn await_ready(&self, follower: &Follower, address: SupervisorAddress, folder: &Path) {
        let (route, events) = (follower.route.clone(), follower.events.clone());
        let mut words = ["/bin/sh", "-c", AWAIT_READY, "sh"].map(OsString::from).to_vec();
        words.extend([folder.into(), self.socket.into(), self.description.into()]);
        thread::spawn(move || {
            while route.leads_to(&address) {
                if let Ok(text) = Step::start(&address, words.clone()).and_then(Step::output) {
                    return drop(events.send(Event::Change(Change::Ready(text))));
                }
                thread::sleep(RETRY_PAUSE);
            }
        });
    }
}

/// Finds the user's own program on PATH, and runs it to see that it works. Gives its path and output.
pub fn try_program(name: &str, arguments: &[&str]) -> Result<(PathBuf, Vec<u8>)> {
    let path = find_program(name.as_ref(), Path::new("."), &std::env::vars_os().collect())
        .map_err(|_| anyhow!("`{name}` is not on PATH"))?;
    let path = std::path::absolute(path)?;
    let output = Command::new(&path).args(arguments).output();
    let output = output
        .map_err(|error| anyhow!("{} does not run ({})", path.display(), sys::reason(&error)))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    let why = printable(errors.lines().last().unwrap_or("it gives no reason"));
    ensure!(output.status.success(), "{} fails ({why})", path.display());
    Ok((path, output.stdout))
}

impl ServiceJob {
    pub fn submit(self, client: &Client) -> Result<JobId> {
        let accepted = client::submit::submit(client, "rota", self.options, self.payload)?;
        print_notes("rota", accepted.notes);
        Ok(accepted.id)
    }
}
