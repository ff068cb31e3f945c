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
use crate::client::{Client, JobUpdate};
use crate::payload::Mode;
use crate::wire::Detail;
use crate::wire::run::Stream;

/// How often to read a file that inotify cannot watch, as when it is remote or does not exist yet.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct Arguments {
    job: JobSet,
    /// Go on printing until the job ends
    #[arg(short, long)]
    follow: bool,
}

enum LogsEvent {
    Job(Result<JobUpdate>),
    Written,
}

pub fn main(Arguments { job: set, follow }: Arguments) -> Result<()> {
    let client = Client::find()?;
    client.members(&set)?;
    let show = |job, detail: &Detail| {
        let mut output = Output::new(&client, Some(Stream::Out));
        if follow { follow_job(&client, job, output) } else { copy(&mut output, detail, true) }
    };
    let detail = client.detail(set.job)?;
    if detail.tally.is_empty() {
        return show(set.job, &detail);
    }
    let tasks = client.records_within(&set)?;
    let mut printed = None;
    let wanted = tasks.iter().filter(|record| follow || !record.runs.is_empty());
    for task in wanted.flat_map(|record| record.singles()) {
        let detail = client.detail(task.label())?;
        // Tasks may share one file.
        let private = private_of(&detail)?;
        let files = match &private.output_file {
            Some(output) if private.command.mode == Mode::Batch => {
                Some((output.clone(), private.error_file.clone()))
            }
            _ => None,
        };
        if files.is_none() || printed != files {
            note!("==> job {} <==", task.label());
            printed = files;
            match show(task.label(), &detail) {
                Err(why) if !why.is::<io::Error>() => note!("rota: {why}"),
                other => other?,
            }
        }
    }
    Ok(())
}

fn follow_job(client: &Client, job: JobRef, mut output: Output) -> Result<()> {
    let (events, inbox) = mpsc::channel();
    let updates = events.clone();
    client.watch(job, move |update| drop(updates.send(LogsEvent::Job(update))));
    let mut latest = None;
    let mut watched = false;
    loop {
        if let Ok(LogsEvent::Job(update)) = inbox.recv_timeout(POLL_INTERVAL)
            && let JobUpdate::Detail(detail) = update?
        {
            latest = Some(detail);
        }
        if let Some(detail) = &latest {
            let has_ended = detail.job.state().is_final();
            copy(&mut output, detail, has_ended)?;
            if has_ended {
                return Ok(());
            }
        }
        if !watched && let Some(file) = output.local_file() {
            watched = true;
            let _ = watch(file, events.clone());
        }
    }
}

fn watch(file: &File, events: mpsc::Sender<LogsEvent>) -> io::Result<()> {
    let watcher: OwnedFd = inotify::init(inotify::CreateFlags::CLOEXEC)?;
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    inotify::add_watch(&watcher, path, inotify::WatchFlags::MODIFY)?;
    std::thread::spawn(move || {
        while rustix::io::read(&watcher, &mut [0; 4096]).is_ok()
            && events.send(LogsEvent::Written).is_ok()
        {}
    });
    Ok(())
}

fn copy(output: &mut Output, detail: &Detail, is_last_read: bool) -> Result<()> {
    if is_last_read && private_of(detail)?.places.is_empty() {
        let why = detail.job.ending_note().map_or(String::new(), |note| format!(" ({note})"));
        let output = if detail.job.may_have_run() {
            "may have run after the backup; look for its output in its folder"
        } else {
            "has no output"
        };
        note!("rota: job {} is {}{why}, and {output}", detail.job.label(), detail.job.state());
    }
    output.copy(detail, is_last_read)
}
