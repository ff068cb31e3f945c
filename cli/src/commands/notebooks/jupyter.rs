//! `rota jupyter`: JupyterLab in a job, behind a loopback port on this machine.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use rota_core::job::{JobId, JobRef};
use rota_core::words::printable;
use serde::Deserialize;
use signal_hook::consts::SIGINT;

use super::follow::{self, Change, Follower};
use super::listener::{LocalPort, unavailable};
use super::service::{Service, try_program};
use super::stream::Endpoint;
use crate::client::Client;
use crate::client::lookup::Wanted;
use crate::client::relay::exit_by_signal;
use crate::commands::options::JobArguments;
use crate::commands::{status, usage_error};
use crate::payload::{CommandLine, wrapper};
use crate::sys;

/// Jupyter's usual port, and those that are tried after it.
const PORTS: std::ops::Range<u16> = 8888..8988;

/// Jupyter refuses a socket together with any port but its default, and a certificate would be for
/// another address, so those settings of the user's are undone. It logs its socket's address, which
/// no browser can open, below the level of a warning.
const JUPYTER: Service = Service {
    verb: wrapper::JUPYTER,
    script: r#"od -An -N24 -tx1 /dev/urandom | tr -d ' \n' >"$folder/token"
unset JUPYTER_TOKEN
export JUPYTER_TOKEN_FILE="$folder/token" JUPYTER_RUNTIME_DIR="$folder"
"$program" --sock="$folder/lab" --port=8888 --certfile= --keyfile= --client-ca= --no-browser \
    --allow-root --ServerApp.log_level=WARN --KernelManager.transport=ipc </dev/null
"#,
    socket: "lab",
    description: "jpserver-*.json",
};

#[derive(Args)]
pub struct Arguments {
    /// Go back to the JupyterLab that runs in this job, and start none [default: your latest that has not ended]
    #[arg(long, value_name = "JOB")]
    attach: Option<Option<Wanted>>,
    /// The port on this machine [default: the first free one from 8888]
    #[arg(long)]
    port: Option<u16>,
    #[command(flatten)]
    job: JobArguments,
}

/// What Jupyter writes of itself. The user's configuration may have set either field.
#[derive(Deserialize)]
struct ServerInfo {
    base_url: String,
    token: String,
}

pub fn main(Arguments { attach, port, job }: Arguments) -> Result<ExitCode> {
    let listener = match port {
        Some(port) => LocalPort::bind(port)
            .map_err(|error| unavailable(port, &error, "give another, or leave out --port"))?,
        None => PORTS
            .into_iter()
            .find_map(|port| LocalPort::bind(port).ok())
            .map_or_else(|| LocalPort::bind(0), Ok)?,
    };
    let client = Client::find()?;
    let is_new = attach.is_none();
    let (mut follower, id, folder) = if let Some(wanted) = attach {
        if job.is_given() {
            usage_error(
                "jupyter",
                "--attach starts no job, so it takes no job options; `rota update` changes a job",
            );
        }
        let (id, folder) = find_lab(&client, wanted)?;
        (Follower::new(client)?, id, folder)
    } else {
        let (program, _) = try_program("jupyter-lab", &["--version"]).map_err(|why| {
            anyhow!(
                "{why}; activate the environment that has JupyterLab, or `pip install jupyterlab`"
            )
        })?;
        let job = JUPYTER.job(job, "jupyter", &program)?;
        let (follower, folder) = (Follower::new(client)?, job.folder.clone());
        let id = job.submit(&follower.client)?;
        (follower, id, folder)
    };
    follower.watch(id);
    let port = listener.number;
    listener.forward(&follower.route, &Endpoint::Socket(folder.join(JUPYTER.socket)));
    let mut lab = Lab { id, folder: &folder, port, is_disposable: is_new, has_cards: false };
    let outcome = lab.follow(&mut follower);
    if outcome.is_err() && lab.is_disposable {
        follower.cancel(id)?;
    }
    outcome
}

fn find_lab(client: &Client, wanted: Option<Wanted>) -> Result<(JobId, PathBuf)> {
    let folder_of = |command: &CommandLine| {
        wrapper::service_folder(JUPYTER.verb, &command.words).map(PathBuf::from)
    };
    let latest = |name| -> Result<Option<Wanted>> {
        let id = client.latest_to_rejoin(name, |command| folder_of(command).is_some())?;
        Ok(id.map(|id| Wanted::Set(JobRef::from(id).into())))
    };
    let wanted = match wanted {
        None => latest(None)?.context(
            "none of your jobs that wait or run is a JupyterLab; `rota jupyter --gpus 1` starts one",
        )?,
        Some(Wanted::Name(name)) => latest(Some(name.clone()))?.unwrap_or(Wanted::Name(name)),
        Some(set) => set,
    };
    let detail = follow::find_live(client, wanted)?;
    let id = detail.job.id;
    let folder = detail.private.and_then(|private| folder_of(&private.command));
    let folder = folder.with_context(|| {
        format!(
            "`rota jupyter` did not start job {id}; `rota port {id} PORT` reaches any other service"
        )
    })?;
    Ok((id, folder))
}

struct Lab<'a> {
    id: JobId,
    folder: &'a Path,
    port: u16,
    /// Nobody can have work in the job, so it ends with this command.
    is_disposable: bool,
    has_cards: bool,
}

impl Lab<'_> {
    fn follow(&mut self, follower: &mut Follower) -> Result<ExitCode> {
        let id = self.id;
        let mut is_cancelled = false;
        loop {
            match follower.next()? {
                Change::Started(address) => {
                    follow::check_entry(&address)?;
                    self.has_cards = address.job.request().gpus > 0;
                    JUPYTER.await_ready(follower, *address, self.folder);
                }
                Change::Ready(info) => {
                    self.announce(&info)?;
                    self.is_disposable = false;
                }
                Change::Requeued(_) => {
                    note!(
                        "rota: job {id} is back in the queue; JupyterLab starts over, with a new address"
                    );
                    self.is_disposable = true;
                }
                Change::Ended(job) => {
                    note!("rota: {}", follow::ending(&job));
                    return Ok(if is_cancelled {
                        exit_by_signal(SIGINT)
                    } else {
                        status::exit_status(&job)
                    });
                }
                Change::Signal(SIGINT) if !is_cancelled => {
                    follower.cancel(id)?;
                    is_cancelled = true;
                }
                Change::Signal(signal) => {
                    if is_cancelled || self.is_disposable {
                        follower.cancel(id)?;
                        note!("rota: job {id} is cancelled");
                    } else {
                        note!(
                            "rota: job {id} goes on; `rota jupyter --attach {id}` goes back to it and `rota cancel {id}` ends it"
                        );
                        self.warn_of_release();
                    }
                    return Ok(exit_by_signal(signal));
                }
            }
        }
    }

    fn warn_of_release(&self) {
        if self.has_cards {
            note!(
                "rota: left idle with nobody attached, it is cancelled to free its cards (`cards.detached`, 1h by default)"
            );
        }
    }

    fn announce(&self, info: &str) -> Result<()> {
        let Lab { id, port, .. } = self;
        let ServerInfo { base_url, token } =
            serde_json::from_str(info).context("cannot read what JupyterLab says of itself")?;
        note!("rota: JupyterLab runs in job {id}, and Ctrl-C ends it");
        note!("rota: it outlives this terminal; `rota jupyter --attach {id}` goes back to it");
        self.warn_of_release();
        // The variable has the client's address and port, then this machine's.
        if let Ok(connection) = std::env::var("SSH_CONNECTION")
            && let [_, _, host, ssh_port] = connection.split(' ').collect::<Vec<_>>()[..]
        {
            let option = if ssh_port == "22" { String::new() } else { format!("-p {ssh_port} ") };
            let login = printable(&format!("{option}{}@{host}", sys::user_name(sys::own_uid())));
            note!("rota: on your laptop, first run: ssh -N -L {port}:127.0.0.1:{port} {login}");
        }
        let token: String = token.bytes().map(percent_encoded).collect();
        let query = if token.is_empty() { token } else { format!("?token={token}") };
        say!("http://127.0.0.1:{port}{}lab{query}", printable(&base_url));
        Ok(())
    }
}

fn percent_encoded(byte: u8) -> String {
    if byte.is_ascii_alphanumeric() { char::from(byte).into() } else { format!("%{byte:02X}") }
}
