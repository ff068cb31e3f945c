//! `rota logs`.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use rota_core::job::{JobRef, JobSet};
use rustix::fs::inotify;

use super::output::{Output, private_of};
use crate::client::{Client, Update};
use crate::payload::Mode;
use crate::wire::run::Stream;
use crate::wire::{Detail, Query};

/// For a file that is on another node, does not exist yet, or that inotify cannot watch.
const LOOK_AGAIN: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct Arguments {
    job: JobSet,
    /// Go on printing until the job ends
    #[arg(short, long)]
    follow: bool,
}

enum Event {
    Detail(Box<Detail>),
    Written,
    Over(Result<()>),
}

pub fn main(Arguments { job: set, follow }: Arguments) -> Result<()> {
    let (client, job) = (Client::find()?, set.job);
    client.members(&set)?;
    let detail = client.detail(job)?;
    if detail.tally.is_empty() {
        return if follow { follow_one(&client, job) } else { print_one(&client, &detail) };
    }
    let tasks: Vec<_> = client
        .list(Query::Records(job))?
        .into_iter()
        .flat_map(|listed| set.within(*listed.job))
        .collect();
    let mut printed = None;
    for task in tasks
        .iter()
        .filter(|record| follow || !record.runs.is_empty())
        .flat_map(|record| record.singles())
    {
        let detail = client.detail(task.label())?;
        // Tasks may share one file.
        let private = private_of(&detail)?;
        let path = private
            .output_file
            .clone()
            .filter(|_| private.command.mode == Mode::Batch)
            .map(|output| (output, private.error_file.clone()));
        if path.is_none() || printed != path {
            note!("==> job {} <==", task.label());
            printed = path;
            let shown = if follow {
                follow_one(&client, task.label())
            } else {
                print_one(&client, &detail)
            };
            match shown {
                Err(why) if !why.is::<io::Error>() => note!("rota: {why}"),
                other => other?,
            }
        }
    }
    Ok(())
}

fn print_one(client: &Client, detail: &Detail) -> Result<()> {
    copy(&mut Output::new(client, Some(Stream::Out)), detail, true)
}

fn follow_one(client: &Client, job: JobRef) -> Result<()> {
    let ((events, inbox), mut output) = (mpsc::channel(), Output::new(client, Some(Stream::Out)));
    let (client, news) = (client.clone(), events.clone());
    std::thread::spawn(move || {
        let outcome = client.follow(Query::Watch(job), |update| {
            if let Update::Detail(detail) = update {
                let _ = news.send(Event::Detail(detail));
            }
        });
        news.send(Event::Over(outcome)).ok()
    });
    let (mut latest, mut watched) = (None, false);
    loop {
        match inbox.recv_timeout(LOOK_AGAIN) {
            Ok(Event::Detail(detail)) => latest = Some(detail),
            Ok(Event::Over(outcome)) => return outcome,
            Ok(Event::Written) | Err(_) => {}
        }
        if let Some(detail) = &latest {
            copy(&mut output, detail, detail.job.state().is_final())?;
        }
        if let Some(file) = output.local_file().filter(|_| !watched) {
            watched = true;
            let _ = watch(file, events.clone());
        }
    }
}

fn watch(file: &File, events: mpsc::Sender<Event>) -> io::Result<()> {
    let watcher: OwnedFd = inotify::init(inotify::CreateFlags::CLOEXEC)?;
    inotify::add_watch(
        &watcher,
        format!("/proc/self/fd/{}", file.as_raw_fd()),
        inotify::WatchFlags::MODIFY,
    )?;
    std::thread::spawn(move || {
        while rustix::io::read(&watcher, &mut [0; 4096]).is_ok()
            && events.send(Event::Written).is_ok()
        {}
    });
    Ok(())
}

fn copy(output: &mut Output, detail: &Detail, last_look: bool) -> Result<()> {
    if last_look && private_of(detail)?.places.is_empty() {
        let why = detail.job.ending_note().map_or(String::new(), |note| format!(" ({note})"));
        let output = match detail.job.may_have_run() {
            true => "may have run after the backup; look for its output in its folder",
            false => "has no output",
        };
        note!("rota: job {} is {}{why}, and {output}", detail.job.label(), detail.job.state());
    }
    output.copy(detail, last_look)
}
