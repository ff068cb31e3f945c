//! `rota attach`: rejoining a job that has a terminal.

use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use rota_core::job::JobRef;

use super::run;
use crate::client::Client;
use crate::client::lookup::Wanted;
use crate::client::relay::{SupervisorAddress, last_places};
use crate::payload::{CommandLine, Mode, wrapper};
use crate::wire::Detail;

#[derive(Args)]
pub struct Arguments {
    /// A job's id or name [default: your latest job with a terminal that waits or runs]
    job: Option<Wanted>,
}

pub fn main(Arguments { job }: Arguments) -> Result<ExitCode> {
    let client = Client::find()?;
    let detail = client.detail(find(&client, job)?)?;
    check(&client, &detail)?;
    run::rejoin(client, &detail.job)
}

fn find(client: &Client, wanted: Option<Wanted>) -> Result<JobRef> {
    let found = match &wanted {
        None => Some(client.latest_to_rejoin(None, has_terminal)?.context(
            "none of your jobs that wait or run has a terminal; `rota shell` starts one, and \
             `rota jupyter --attach` goes back to a JupyterLab",
        )?),
        Some(Wanted::Name(name)) => client.latest_to_rejoin(Some(name.clone()), has_terminal)?,
        Some(Wanted::Set(_)) => None,
    };
    match found {
        Some(id) => Ok(id.into()),
        None => Ok(client.resolve(wanted)?.job),
    }
}

fn has_terminal(command: &CommandLine) -> bool {
    matches!(command.mode, Mode::Terminal(_))
}

fn check(client: &Client, detail: &Detail) -> Result<()> {
    let job = &detail.job;
    let label = job.label();
    let command = &client.require_owner(detail, "attach to")?.command;
    if job.state().is_final() {
        let why = job.ending_note().map_or(String::new(), |note| format!(" ({note})"));
        bail!(
            "job {label} has ended as {}{why}; `rota logs {label}` has its output, and `rota shell` \
             starts a new one",
            job.state()
        );
    }
    ensure!(
        wrapper::service_folder(wrapper::JUPYTER, &command.words).is_none(),
        "job {label} runs JupyterLab; `rota jupyter --attach {label}` goes back to it"
    );
    ensure!(
        has_terminal(command),
        "job {label} was not started by `rota shell` or `rota run --pty`; `rota logs -f {label}` \
         follows its output, and `rota exec {label} --pty -- bash` opens a shell in it"
    );
    // The job would be shown its own output, without end.
    ensure!(
        std::env::var("ROTA_JOB_ID").ok() != Some(job.id.to_string()),
        "this command runs inside job {label}; attach from a terminal outside it"
    );
    if job.current_run().is_some_and(|run| !run.is_preparing())
        && let Some(place) = last_places(detail).next()
    {
        SupervisorAddress { client: client.clone(), job: job.clone(), place: place.clone() }
            .connect()
            .with_context(|| format!("cannot attach to job {label}"))?;
    }
    Ok(())
}
