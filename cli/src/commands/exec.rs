//! `rota exec`: a step inside a running job.

use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::sync::mpsc;

use anyhow::{Context, Result, bail};
use clap::Args;
use rota_core::job::{JobRef, Signal};
use rota_core::words::listed;
use signal_hook::consts::{SIGINT, SIGWINCH};

use crate::client::Client;
use crate::client::lookup::Wanted;
use crate::client::relay::{Relay, SupervisorAddress, catch_signals, exit_by_signal};
use crate::image::Container;
use crate::render;
use crate::sys::terminal::{RawMode, Size};
use crate::wire::frame;
use crate::wire::run::{FromSupervisor, Task, ToSupervisor};

#[derive(Args)]
#[command(override_usage = "rota exec JOB [--pty] -- COMMAND...")]
pub struct Arguments {
    /// The job's id, or a name, which means your latest running job of that name
    job: Wanted,
    /// Which of its nodes [default: the first on which it still runs]
    #[arg(long)]
    node: Option<String>,
    /// Give the command a terminal
    #[arg(long)]
    pty: bool,
    /// The command to run in the job, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    words: Vec<OsString>,
}

enum ExecEvent {
    Ended(Result<i32>),
    Signal(i32),
}

pub fn main(Arguments { job, node, pty, words }: Arguments) -> Result<ExitCode> {
    let client = Client::find()?;
    let job = client.only_member(&client.resolve_running(job)?)?;
    let (address, container) = find_supervisor(client, job, node.as_deref())?;
    let supervisor = address.connect().with_context(|| format!("cannot enter job {job}"))?;
    let words = match container {
        Some(container) => container.around(words),
        None => words,
    };

    let (events, inbox) = mpsc::channel();
    let relay = Relay::new(false);
    catch_signals(&[], events.clone(), ExecEvent::Signal)?;
    let raw_mode = pty.then(RawMode::enter);
    let mut task = Task { words, terminal: pty.then(Size::current), ..Task::default() };
    if pty && let Some(term) = std::env::var_os("TERM") {
        task.variables.push(("TERM".into(), term));
    }
    relay.connect(&supervisor, &ToSupervisor::Step(task.into()), false)?;
    std::thread::spawn(move || events.send(ExecEvent::Ended(copy_output(&supervisor))).ok());
    let mut interrupted = false;
    loop {
        match inbox.recv()? {
            ExecEvent::Ended(Ok(code)) if interrupted && code == 128 + SIGINT => {
                drop(raw_mode);
                return Ok(exit_by_signal(SIGINT));
            }
            ExecEvent::Ended(code) => return Ok(ExitCode::from(code? as u8)),
            ExecEvent::Signal(SIGWINCH) => relay.send_soon(ToSupervisor::Resize(Size::current())),
            ExecEvent::Signal(SIGINT) if !interrupted => {
                interrupted = true;
                relay.send_soon(ToSupervisor::SignalStep(Signal(SIGINT as u8)));
            }
            ExecEvent::Signal(signal) => {
                drop(raw_mode);
                return Ok(exit_by_signal(signal));
            }
        }
    }
}

/// The supervisor of a running job on this node, or else on the first on which the job still runs,
/// and the job's container if it has an image.
pub fn find_supervisor(
    client: Client,
    job: JobRef,
    node: Option<&str>,
) -> Result<(SupervisorAddress, Option<Container>)> {
    let detail = client.detail(job)?;
    if !detail.tally.is_empty() {
        bail!("job {job} is an array; name one of its tasks, as {}", detail.job.label());
    }
    let private = detail.private.with_context(|| {
        format!("only its owner ({}) may enter job {job}", detail.job.spec.user)
    })?;
    let Some(run) = detail.job.current_run() else {
        let state = detail.job.state();
        let way_out = if state.is_final() {
            "`rota queue` lists those that run".into()
        } else {
            render::jobs::why(job, &client.why(job)?)
        };
        bail!("job {job} is {state}; only a running job can be entered\n{way_out}");
    };
    let wanted = node.or(run.busy_nodes().next().map(|name| &**name));
    let place =
        private.places.iter().find(|place| place.in_last_run && wanted == Some(&*place.node));
    let place = place.with_context(|| format!("job {job} runs on {}", listed(run.nodes())))?;
    let container = Container::of_job(&detail.job.spec, &private.command);
    Ok((SupervisorAddress { client, place: place.clone(), job: detail.job }, container))
}

fn copy_output(supervisor: &UnixStream) -> Result<i32> {
    loop {
        let message = frame::read(supervisor).ok();
        match message.context("the job, or the connection to it, ended before the step did")? {
            FromSupervisor::Output(stream, bytes) => stream.write(&bytes)?,
            FromSupervisor::Refused(why) => note!("rota: {why}"),
            FromSupervisor::StepEnded(code, _) => return Ok(code),
            _ => {}
        }
    }
}
