//! The output of an array's tasks: one after another, or all at once while they run.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Instant;

use anyhow::Result;
use rota_core::job::{Job, JobId, JobSet, JobState};

use super::{Options, POLL_INTERVAL};
use crate::client::{Client, is_refusal};
use crate::commands::output::{Output, private_of};
use crate::payload::Mode;
use crate::render::arguments;
use crate::wire::Detail;
use crate::wire::run::Stream;

/// With more running tasks than this, their files are not kept open between two reads.
const MAX_OPEN: usize = 200;

/// Tasks that share a file share its reader, so that it is printed once.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    Task(JobId),
    Files { output: OsString, errors: Option<OsString> },
}

struct Readers<'a> {
    client: &'a Client,
    outputs: BTreeMap<Source, Output>,
}

impl Options {
    fn wants(self, task: &Job) -> bool {
        if self.failed { task.state().is_failure() } else { !task.runs.is_empty() }
    }
}

pub fn print(client: &Client, set: &JobSet, options: Options) -> Result<()> {
    let mut tasks = client.records_within(set)?;
    tasks.retain(|task| options.wants(task));
    if tasks.is_empty() {
        note!("rota: no task of {set} has {}", if options.failed { "failed" } else { "started" });
    }
    let params = client.params_of_tasks(tasks.iter())?;
    let mut readers = Readers { client, outputs: BTreeMap::new() };
    for task in tasks.iter().flat_map(Job::singles) {
        let detail = client.detail(task.id.into())?;
        let source = source_of(&detail)?;
        if !readers.outputs.contains_key(&source) {
            let params = params.get(&task.id).map(|one| arguments::params(&one.params));
            let params = params.map_or(String::new(), |params| format!(" {params}"));
            note!("==> job {} <=={params}", task.label());
        }
        copy_last(readers.open(&source, options.tail, None), &detail)?;
        readers.release(&source);
    }
    Ok(())
}

pub fn follow(client: &Client, set: &JobSet, options: Options) -> Result<()> {
    private_of(&client.detail(set.job)?)?;
    // The wait cuts the last pause short, and brings back a server that has died.
    let (ending, ended) = mpsc::channel();
    let (waiter, array) = (client.clone(), set.job);
    std::thread::spawn(move || ending.send(waiter.wait(array, drop)));
    let mut readers = Readers { client, outputs: BTreeMap::new() };
    let mut running: BTreeMap<JobId, Detail> = BTreeMap::new();
    let mut seen: BTreeMap<JobId, (JobState, usize)> = BTreeMap::new();
    let mut tail = options.tail;
    let mut next_look = Instant::now();
    loop {
        let began = Instant::now();
        if began >= next_look
            && let Some(tasks) = while_served(client, || client.records_within(set))?
        {
            // A large array is asked about less often, so that the server has time for others.
            next_look = began + 10 * began.elapsed();
            let mut has_ended = tasks.iter().all(|task| task.state().is_final());
            for task in tasks.iter().filter(|task| options.wants(task)) {
                let stage = (task.state(), task.runs.len());
                if seen.get(&task.id) == Some(&stage) {
                    continue;
                }
                let Some(detail) = while_served(client, || client.detail(task.id.into()))? else {
                    has_ended = false;
                    break;
                };
                seen.insert(task.id, (detail.job.state(), detail.job.runs.len()));
                running.remove(&task.id);
                readers.copy_labelled(&detail, tail)?;
                if detail.job.state() == JobState::Running {
                    running.insert(task.id, detail);
                }
            }
            if has_ended {
                return Ok(readers.outputs.values_mut().try_for_each(Output::flush)?);
            }
            // A task that starts from now on is printed whole.
            if !options.failed {
                tail = None;
            }
        }
        for detail in running.values() {
            readers.copy_labelled(detail, None)?;
        }
        match ended.recv_timeout(POLL_INTERVAL) {
            Ok(outcome) => next_look = outcome.map(|()| Instant::now())?,
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => std::thread::sleep(POLL_INTERVAL),
        }
    }
}

/// `None` while the server is away. Its tasks go on, and so does the reading.
fn while_served<T>(client: &Client, ask: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
    if !matches!(client.connect_if_running(), Ok(Some(_))) {
        return Ok(None);
    }
    match ask() {
        Err(why) if is_refusal(&why) => Err(why),
        answer => Ok(answer.ok()),
    }
}

impl Readers<'_> {
    fn open(&mut self, source: &Source, tail: Option<usize>, label: Option<String>) -> &mut Output {
        self.outputs.entry(source.clone()).or_insert_with(|| {
            let mut output = Output::new(self.client, Some(Stream::Out));
            (output.tail, output.label) = (tail, label);
            output
        })
    }

    /// For a task that has ended. A shared file's reader keeps its place for the other tasks.
    fn release(&mut self, source: &Source) {
        if let Source::Task(_) = source {
            self.outputs.remove(source);
        } else if let Some(output) = self.outputs.get_mut(source) {
            output.close();
        }
    }

    fn copy_labelled(&mut self, detail: &Detail, tail: Option<usize>) -> Result<()> {
        let (job, source) = (&detail.job, source_of(detail)?);
        let is_own = matches!(source, Source::Task(_));
        let label = if is_own { job.label() } else { job.origin().into() };
        let is_crowded = self.outputs.len() > MAX_OPEN;
        let output = self.open(&source, tail, Some(label.to_string()));
        if !job.state().is_final() {
            output.copy(detail, false)?;
            if is_crowded || job.state() == JobState::Pending {
                output.close();
            }
            return Ok(());
        }
        copy_last(output, detail)?;
        if is_own {
            output.flush()?;
        }
        self.release(&source);
        Ok(())
    }
}

fn source_of(detail: &Detail) -> Result<Source> {
    let private = private_of(detail)?;
    let is_shared =
        private.command.mode == Mode::Batch && private.command.shares_output(&detail.job);
    Ok(match &private.output_file {
        Some(file) if is_shared => {
            Source::Files { output: file.clone(), errors: private.error_file.clone() }
        }
        _ => Source::Task(detail.job.id),
    })
}

/// One task's output that cannot be read does not keep back the others'.
fn copy_last(output: &mut Output, detail: &Detail) -> Result<()> {
    match super::copy(output, detail, true) {
        Err(why) if !why.is::<io::Error>() => note!("rota: {why}"),
        other => other?,
    }
    Ok(())
}
