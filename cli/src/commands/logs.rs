//! `rota logs`. The client reads the output itself, with the user's own rights.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use rota_core::internal::{Job, JobRef};
use rustix::fs::inotify;

use crate::client::{Client, Update};
use crate::supervisor::capture::replay;
use crate::supervisor::protocol::Stream;
use crate::sys;
use crate::wire::{Detail, Query};

/// For a file that does not exist yet, or that inotify cannot watch.
const LOOK_AGAIN: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct Arguments {
    job: JobRef,
    /// Go on printing until the job ends
    #[arg(short, long)]
    follow: bool,
}

enum Event {
    Detail(Box<Detail>),
    Written,
    Over(Result<()>),
}

/// A job's output, and how much of it has been printed.
#[derive(Default)]
struct Log {
    file: Option<File>,
    offset: u64,
}

pub fn main(Arguments { job, follow }: Arguments) -> Result<()> {
    let client = Client::find()?;
    let detail = client.detail(job)?;
    if detail.tally.is_empty() {
        return if follow { follow_one(&client, job) } else { print_one(&detail) };
    }
    let tasks = client.list(Query::Records(job))?;
    let mut printed = Vec::new();
    for task in tasks
        .iter()
        .filter(|listed| follow || !listed.job.runs.is_empty())
        .flat_map(|listed| listed.job.singles())
    {
        let detail = client.detail(task.label())?;
        // Tasks may share one file.
        let path = path_of(&detail)?;
        if printed.last() != Some(&path) {
            note!("==> job {} <==", task.label());
            printed.push(path);
            let shown = if follow { follow_one(&client, task.label()) } else { print_one(&detail) };
            match shown {
                Err(why) if !why.is::<io::Error>() => note!("rota: {why}"),
                other => other?,
            }
        }
    }
    Ok(())
}

fn print_one(detail: &Detail) -> Result<()> {
    Log::default().copy(detail, true)
}

fn follow_one(client: &Client, job: JobRef) -> Result<()> {
    let (events, inbox) = mpsc::channel();
    let (client, news) = (client.clone(), events.clone());
    std::thread::spawn(move || {
        let outcome = client.follow(Query::Watch(job), |update| {
            if let Update::Detail(detail) = update {
                let _ = news.send(Event::Detail(detail));
            }
        });
        news.send(Event::Over(outcome)).ok()
    });
    let (mut log, mut latest, mut watched) = (Log::default(), None, false);
    loop {
        match inbox.recv_timeout(LOOK_AGAIN) {
            Ok(Event::Detail(detail)) => latest = Some(detail),
            Ok(Event::Over(outcome)) => return outcome,
            Ok(Event::Written) | Err(_) => {}
        }
        if let Some(detail) = &latest {
            log.copy(detail, detail.job.state().is_final())?;
        }
        if let Some(file) = log.file.as_ref().filter(|_| !watched) {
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

/// The output's path, and whether it is a capture rather than plain text.
fn path_of(Detail { job, private, .. }: &Detail) -> Result<(PathBuf, bool)> {
    let private = private.as_ref().with_context(|| {
        format!(
            "only its owner ({}) or an admin may read the output of job {}",
            job.spec.user,
            job.label()
        )
    })?;
    let path = private
        .capture
        .as_ref()
        .or(private.output_file.as_ref())
        .context("the job has no output")?;
    Ok((path.into(), private.capture.is_some()))
}

impl Log {
    /// Prints what is new. With `last_look`, says why if there is nothing.
    fn copy(&mut self, detail: &Detail, last_look: bool) -> Result<()> {
        let ((path, is_capture), job) = (path_of(detail)?, &detail.job);
        // Before its start, a file of that name is some other job's.
        if self.file.is_none() && !job.runs.is_empty() {
            match File::open(&path) {
                Ok(file) => self.file = Some(file),
                Err(error) if last_look && !is_beginning(job, &error) => {
                    let why = job.ending_note().map_or(String::new(), |note| format!(" ({note})"));
                    return Err(anyhow!(
                        "cannot read {}: {}{why}",
                        path.display(),
                        sys::reason(&error)
                    ));
                }
                Err(_) => {}
            }
        }
        match &self.file {
            Some(file) if is_capture => replay(file, &mut self.offset, Some(Stream::Out))?,
            Some(file) => self.offset = copy_text(file, self.offset)?,
            None if last_look => {
                note!("rota: job {} is {}, and has no output", job.label(), job.state())
            }
            None => {}
        }
        Ok(())
    }
}

fn is_beginning(job: &Job, error: &io::Error) -> bool {
    job.current_run().is_some() && error.kind() == io::ErrorKind::NotFound
}

/// Starts over if the file has been emptied.
fn copy_text(mut file: &File, offset: u64) -> io::Result<u64> {
    let from = if file.metadata()?.len() < offset { 0 } else { offset };
    io::Seek::seek(&mut file, io::SeekFrom::Start(from))?;
    let copied = io::copy(&mut file, &mut io::stdout())?;
    io::stdout().flush()?;
    Ok(from + copied)
}
