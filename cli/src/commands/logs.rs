//! `rota logs`.

mod array;

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use rota_core::job::JobRef;
use rustix::fs::inotify;

use super::output::{Output, private_of};
use crate::client::lookup::Wanted;
use crate::client::{Client, JobUpdate};
use crate::wire::Detail;
use crate::wire::run::Stream;

/// How often to read a file that inotify cannot watch, as when it is remote or does not exist yet.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct Arguments {
    /// An id, as 12, 12_3 or 12_[4-10], or your job's name [default: your latest]
    job: Option<Wanted>,
    #[command(flatten)]
    options: Options,
}

#[derive(Args, Clone, Copy)]
struct Options {
    /// Go on printing until the job ends; an array's lines begin with their task
    #[arg(short, long)]
    follow: bool,
    /// Only the last N lines, of each task
    #[arg(short = 'n', long, value_name = "N")]
    tail: Option<usize>,
    /// Only jobs and tasks that ended other than completed or cancelled
    #[arg(long)]
    failed: bool,
}

enum LogsEvent {
    Job(Result<JobUpdate>),
    Written,
}

pub fn main(Arguments { job, options }: Arguments) -> Result<()> {
    let client = Client::find()?;
    let set = client.resolve(job)?;
    client.members(&set)?;
    let mut detail = client.detail(set.job)?;
    if !detail.tally.is_empty() {
        let show = if options.follow { array::follow } else { array::print };
        return show(&client, &set, options);
    }
    let mut output = Output::new(&client, Some(Stream::Out));
    output.tail = options.tail;
    if options.follow && !options.failed {
        return follow_job(&client, set.job, output);
    }
    private_of(&detail)?;
    if options.follow {
        client.wait(set.job, |update| {
            if let JobUpdate::Detail(ended) = update {
                detail = *ended;
            }
        })?;
    }
    if options.failed && !detail.job.state().is_failure() {
        note!("rota: job {} is {}, and has not failed", detail.job.label(), detail.job.state());
        return Ok(());
    }
    copy(&mut output, &detail, true)
}

fn follow_job(client: &Client, job: JobRef, mut output: Output) -> Result<()> {
    let (events, inbox) = mpsc::channel();
    let updates = events.clone();
    client.observe(job, move |update| drop(updates.send(LogsEvent::Job(update))));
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
