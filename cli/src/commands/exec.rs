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

use super::relay::{Relay, catch_signals, signalled, supervisor_of};
use crate::client::Client;
use crate::sys::terminal::{RawMode, Size};
use crate::wire::frame;
use crate::wire::run::{FromSupervisor, Task, ToSupervisor};

#[derive(Args)]
#[command(override_usage = "rota exec JOB [--pty] -- COMMAND...")]
pub struct Arguments {
    job: JobRef,
    /// Which of its nodes [default: the first on which it still runs]
    #[arg(long)]
    node: Option<String>,
    /// Give the command a terminal
    #[arg(long)]
    pty: bool,
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    words: Vec<OsString>,
}

enum Event {
    Ended(Result<i32>),
    Signal(i32),
}

pub fn main(Arguments { job, node, pty, words }: Arguments) -> Result<ExitCode> {
    let client = Client::find()?;
    let detail = client.detail(job)?;
    if !detail.tally.is_empty() {
        bail!("job {job} is an array; name one of its tasks, as {}", detail.job.label());
    }
    let private = detail.private.with_context(|| {
        format!("only its owner ({}) may enter job {job}", detail.job.spec.user)
    })?;
    let run = detail.job.current_run().with_context(|| {
        format!("job {job} is {}; only a running job can be entered", detail.job.state())
    })?;
    let wanted = node.as_deref().or(run.busy_nodes().next().map(|name| &**name));
    let place =
        private.places.iter().find(|place| place.in_last_run && wanted == Some(&*place.node));
    let place = place.with_context(|| format!("job {job} runs on {}", listed(run.nodes())))?;
    let supervisor = supervisor_of(&client, &detail.job, place)
        .with_context(|| format!("cannot enter job {job}"))?;

    let ((events, inbox), relay) = (mpsc::channel(), Relay::new(false));
    catch_signals(events.clone(), Event::Signal)?;
    let raw_mode = pty.then(RawMode::enter);
    let term = std::env::var_os("TERM").filter(|_| pty);
    relay.connect(
        &supervisor,
        &ToSupervisor::Step(Box::new(Task {
            words,
            terminal: pty.then(Size::current),
            variables: term.map(|term| ("TERM".into(), term)).into_iter().collect(),
            ..Task::default()
        })),
        false,
    )?;
    std::thread::spawn(move || events.send(Event::Ended(copy_output(&supervisor))).ok());
    let mut interrupted = false;
    loop {
        match inbox.recv()? {
            Event::Ended(Ok(code)) if interrupted && code == 128 + SIGINT => {
                drop(raw_mode);
                return Ok(signalled(SIGINT));
            }
            Event::Ended(code) => return Ok(ExitCode::from(code? as u8)),
            Event::Signal(SIGWINCH) => relay.send_soon(ToSupervisor::Resize(Size::current())),
            Event::Signal(SIGINT) if !interrupted => {
                interrupted = true;
                relay.send_soon(ToSupervisor::SignalStep(Signal(SIGINT as u8)));
            }
            Event::Signal(signal) => {
                drop(raw_mode);
                return Ok(signalled(signal));
            }
        }
    }
}

fn copy_output(supervisor: &UnixStream) -> Result<i32> {
    loop {
        match frame::read(supervisor)
            .ok()
            .context("the job, or the connection to it, ended before the step did")?
        {
            FromSupervisor::Output(stream, bytes) => stream.write(&bytes)?,
            FromSupervisor::Refused(why) => note!("rota: {why}"),
            FromSupervisor::StepEnded(code, _) => return Ok(code),
            _ => {}
        }
    }
}
