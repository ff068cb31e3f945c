//! Showing jobs: as a list, one in detail, or again whenever it changes.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use anyhow::Result;
use rota_core::command::Caller;
use rota_core::explain;
use rota_core::job::{Job, JobId, JobRef, JobState, Run, Status, forwarding_partition};
use rota_core::words::Name;

use super::{RECORDS_PER_FRAME, weight_in_frame};
use crate::forward::script::output_there;
use crate::forward::snapshot::copy_there;
use crate::payload::Workdir;
use crate::server::connection::Replies;
use crate::server::links::is_simulated;
use crate::server::message::Message;
use crate::server::shared::Shared;
use crate::store::Manifest;
use crate::wire::{Detail, Listed, Place, Private, Reply};

const RECORDS_PER_TURN: usize = 2000;

/// The clients that wait for news of a job.
#[derive(Default)]
pub struct Watchers(Vec<Watcher>);

struct Watcher {
    caller: Caller,
    job: JobRef,
    ids: (JobId, JobId),
    every_change: bool,
    replies: Replies,
}

/// The records of a job or an array that are still to be sent. A long list takes several turns.
pub struct Listing {
    ids: (JobId, JobId),
    positions: BTreeMap<JobId, u32>,
    replies: Replies,
}

impl Watchers {
    pub fn add(
        &mut self,
        shared: &Shared,
        caller: Caller,
        job: JobRef,
        every_change: bool,
        replies: Replies,
    ) -> Result<()> {
        let ids = shared.state().ids_of(shared.cx(), job)?;
        let watcher = Watcher { caller, job, ids, every_change, replies };
        if watcher.tell(shared) {
            self.0.push(watcher);
        }
        Ok(())
    }

    pub fn tell(&mut self, shared: &Shared, changed: &[Job]) {
        self.0.retain(|watcher| {
            let (first, last) = watcher.ids;
            let concerned = changed.iter().any(|job| job.id <= last && first <= job.last_id());
            !watcher.replies.is_closed() && (!concerned || watcher.tell(shared))
        });
    }

    pub fn say_stopping(&mut self) {
        for watcher in self.0.drain(..) {
            let _ = watcher.replies.send(Reply::Stopping);
        }
    }
}

impl Watcher {
    /// Sends what the watcher wants to know now, and says whether more is to come.
    fn tell(&self, shared: &Shared) -> bool {
        let is_live = shared.state().any_live(self.ids);
        if self.every_change || !is_live {
            let _ = self.replies.send(match detail(shared, &self.caller, self.job, false) {
                Ok(detail) => Reply::Detail(detail),
                Err(why) => Reply::Refused(format!("{why:#}")),
            });
        }
        is_live
    }
}

impl Listing {
    pub fn begin(shared: &Shared, job: JobRef, replies: Replies) -> Result<()> {
        let ids = shared.state().ids_of(shared.cx(), job)?;
        Listing { ids, positions: positions(shared), replies }.send_part(shared);
        Ok(())
    }

    pub fn send_part(self, shared: &Shared) {
        let (records, rest) =
            match shared.state().first_records(shared.cx(), self.ids, RECORDS_PER_TURN) {
                Ok(found) => found,
                Err(why) => return drop(self.replies.send(Reply::refusal(&why.into()))),
            };
        send_list(shared, records.iter(), &self.positions, &self.replies);
        if let Some(ids) = rest
            && !self.replies.is_closed()
        {
            let _ = shared.inbox.send(Message::NextRecords(Listing { ids, ..self }));
        } else {
            let _ = self.replies.send(Reply::Done);
        }
    }
}

/// Each waiting job's position in the queue.
pub fn positions(shared: &Shared) -> BTreeMap<JobId, u32> {
    shared.state().turn_order(shared.now).into_iter().zip(0..).collect()
}

pub fn send_list<'a>(
    shared: &Shared,
    jobs: impl Iterator<Item = &'a Job>,
    positions: &BTreeMap<JobId, u32>,
    replies: &Replies,
) {
    let state = shared.state();
    let survey = explain::survey(state, shared.now);
    let listed = jobs.map(|job| {
        let (reason, code) = survey.reason_and_code(job).unzip();
        Listed {
            job: state.measured(job.clone()).into(),
            is_idle: state.is_idle(job),
            turn: positions.get(&job.id).copied(),
            reason,
            code: code.map(Into::into),
        }
    });
    let mut listed = listed.peekable();
    while listed.peek().is_some() {
        let mut weight = 0;
        let frame = std::iter::from_fn(|| {
            let next = listed.next_if(|_| weight < RECORDS_PER_FRAME)?;
            weight += weight_in_frame(&next.job);
            Some(next)
        });
        let _ = replies.send(Reply::Jobs(frame.collect()));
    }
}

/// A pending job's reason costs a pass, so it is left out unless asked for.
pub fn detail(
    shared: &Shared,
    caller: &Caller,
    wanted: JobRef,
    with_reason: bool,
) -> Result<Box<Detail>> {
    let state = shared.state();
    let job = state.measured(shared.job(wanted)?);
    let mut tally: BTreeMap<JobState, u32> = BTreeMap::new();
    if job.origin() != job.id && JobRef::from(job.origin()) == wanted {
        for record in state.find(shared.cx(), wanted)? {
            *tally.entry(record.state()).or_default() += record.count;
        }
    }
    let is_on_simulated = |run: &Run| run.nodes().any(|node| is_simulated(shared.config(), node));
    let wants_reason = with_reason && job.status == Status::Pending;
    let may_see = state.require_owner(caller, &job, "see").is_ok();
    Ok(Box::new(Detail {
        reason: if wants_reason { explain::survey(state, shared.now).reason(&job) } else { None },
        tally: tally.into_iter().collect(),
        simulated: job.runs.last().is_some_and(is_on_simulated),
        hint: explain::hint_for(state, &job),
        is_idle: state.is_idle(&job),
        private: if may_see { Some(private(shared, caller, &job)?) } else { None },
        job,
    }))
}

fn private(shared: &Shared, caller: &Caller, job: &Job) -> Result<Private> {
    let Manifest { submission, script, .. } = shared.store.manifest_for(job)?;
    let output_on = |node: Option<&Name>| {
        if let Some(partition) = node.and_then(|node| forwarding_partition(node))
            && let Some(forward) = shared.config().forward(partition)
        {
            return Some(OsString::from_vec(output_there(forward, job, &submission, partition)));
        }
        submission.output_file(job, node).map(Into::into)
    };
    let mut places: Vec<Place> = Vec::new();
    for (attempt, run) in job.runs.iter().enumerate() {
        for node in run.nodes() {
            places.retain(|place| place.node != *node);
            places.push(Place {
                node: node.clone(),
                is_here: node == shared.host_of(caller),
                address: None,
                in_last_run: attempt + 1 == job.runs.len(),
                output_file: output_on(Some(node)),
            });
        }
    }
    let first = job.runs.last().and_then(|run| run.nodes().next());
    let mut workdirs = submission.workdirs.clone();
    if let Some(snapshot) = &submission.command.snapshot {
        for partition in places.iter().filter_map(|place| forwarding_partition(&place.node)) {
            let path = copy_there(job, snapshot).into();
            workdirs.insert(partition.into(), Workdir { path, has_project: false });
        }
    }
    Ok(Private {
        output_file: output_on(first),
        error_file: submission.error_file(job, first).map(Into::into),
        places,
        command: submission.command,
        script,
        workdirs,
    })
}
