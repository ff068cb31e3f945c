//! A node that fails job after job drains itself.
//!
//! Jobs that fail at once are usually broken themselves, so a streak counts against the node only
//! if it could not launch them, if they are several people's, or if the same jobs do well on
//! another node. That last kind of drain is lifted if they then fail there too.

use crate::cluster::{Drain, Node};
use crate::job::{EndFacts, Finish, Job, JobState, Rerun, Run};
use crate::message::Note;
use crate::prelude::*;
use crate::schedule::{Inputs, JobRecords};
use crate::units::{Span, Time};

/// A failure after longer than this says nothing about the node.
const MAX_QUICK_FAILURE: Span = Span::from_secs(60);
/// One person's failures are a streak only if the jobs came in faster than anyone debugs.
const MAX_UNATTENDED_GAP: Span = Span::from_secs(2);
const MIN_USERS: usize = 3;
/// A job that CUDA has failed under this often may be what breaks it.
const MAX_CUDA_FAULTS: usize = 3;

/// A job's user and name.
type JobKind = (Name, Name);

/// By node. None of this is stored.
#[derive(Clone, Debug, Default)]
pub(super) struct TrackRecords(BTreeMap<Name, TrackRecord>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Failure {
    OfNode,
    OfUnknownCause,
}

/// How the last jobs on a node have ended.
#[derive(Clone, Debug, Default)]
struct TrackRecord {
    /// Failures in a row, and how many of them were the node's beyond doubt.
    streak: u32,
    faults: u32,
    users: BTreeSet<Name>,
    last_failure: Option<(JobKind, Time)>,
    last_success: Option<JobKind>,
}

fn kind(job: &Job) -> JobKind {
    (job.spec.user.clone(), job.spec.name.clone())
}

/// The fault of its node's CUDA that a run's failure is put down to. Call it while the run stands.
pub(super) fn blamed_cuda_fault<'a>(
    job: &Job,
    finish: &Finish,
    facts: &'a EndFacts,
    at: Time,
) -> Option<&'a String> {
    let was_blamed =
        |run: &&Run| matches!(run.end, Some((_, JobState::NodeFail))) && run.exit_code.is_some();
    let is_blamed = matches!(finish, Finish::Exited(1..))
        && at - job.current_run()?.start < MAX_QUICK_FAILURE
        && job.runs.iter().filter(was_blamed).count() < MAX_CUDA_FAULTS;
    if is_blamed { facts.cuda_fault.as_ref() } else { None }
}

impl TrackRecords {
    /// Notes how a job ended on a node, while its run still stands. Returns its failure, if any.
    pub fn note_end(
        &mut self,
        now: Time,
        node: &Name,
        job: &Job,
        finish: &Finish,
    ) -> Option<Failure> {
        let ran = now - job.current_run()?.start;
        let record = self.0.entry(node.clone()).or_default();
        let failure = match finish {
            Finish::NodeFault(_) | Finish::SupervisorLost => Failure::OfNode,
            Finish::Exited(1..) | Finish::NotLaunched { .. }
                if ran < MAX_QUICK_FAILURE && job.stop().is_none() =>
            {
                Failure::OfUnknownCause
            }
            _ => {
                if ran >= MAX_QUICK_FAILURE || *finish == Finish::Exited(0) {
                    record.end_streak(Some(kind(job)));
                }
                return None;
            }
        };
        let by_hand = record.last_failure.as_ref().is_some_and(|((user, _), at)| {
            *user == job.spec.user && job.submit > *at + MAX_UNATTENDED_GAP
        });
        let is_retry =
            job.runs.iter().nth_back(1).is_some_and(|run| run.rerun == Some(Rerun::Retry));
        record.streak = match failure {
            // One broken job is no streak, however often it is tried.
            Failure::OfUnknownCause if is_retry => record.streak,
            Failure::OfUnknownCause if by_hand => record.streak.min(record.users.len() as u32),
            _ => record.streak + 1,
        };
        record.faults += u32::from(failure == Failure::OfNode);
        record.users.insert(job.spec.user.clone());
        record.last_failure = Some((kind(job), now));
        Some(failure)
    }

    /// The other nodes that drained themselves over jobs like this one, which has now failed on `node`
    /// too. Their streaks end, and the caller lifts their drains.
    pub fn clear_others(&mut self, nodes: &[Node], node: &Name, job: &Job) -> Vec<Name> {
        let failed = Some(kind(job));
        let is_cleared = |other: &&Node| {
            other.name != *node && other.drain.as_ref().is_some_and(|drain| drain.doubt == failed)
        };
        let cleared: Vec<Name> =
            nodes.iter().filter(is_cleared).map(|other| other.name.clone()).collect();
        for name in &cleared {
            if let Some(record) = self.0.get_mut(name) {
                record.end_streak(None);
            }
        }
        cleared
    }

    pub fn forget(&mut self, node: &Name) {
        self.0.remove(node);
    }

    /// The drain that the node has earned, now that this job has failed on it.
    pub fn drain_for(
        &self,
        inputs: Inputs,
        node: &Name,
        job: &Job,
        finish: &Finish,
    ) -> Option<Drain> {
        let enough = inputs.config.network.drain_after;
        let record = self.0.get(node).filter(|record| enough > 0 && record.streak >= enough)?;
        let why = match finish {
            Finish::NodeFault(why) | Finish::NotLaunched { why, .. } => Some(&**why),
            _ => None,
        };
        let reason = Note::FailureStreak { streak: record.streak, last: job, why }.to_string();
        if record.faults >= enough {
            return Some(Drain { by: None, reason, doubt: None });
        }
        // Jobs can fail on purpose, and that must not take a lab's machines away.
        let drains = inputs.nodes().iter().filter_map(|node| node.drain.as_ref());
        let drained = drains.filter(|drain| drain.by.is_none()).count();
        let is_convincing =
            record.users.len() >= MIN_USERS || self.does_well_elsewhere(inputs.jobs, node, job);
        let may_drain = is_convincing && 2 * (drained + 1) <= inputs.nodes().len();
        may_drain.then(|| Drain { by: None, reason, doubt: Some(kind(job)) })
    }

    /// A job that is merely running counts, since the queue would be gone before it had proved
    /// itself.
    fn does_well_elsewhere(&self, jobs: &JobRecords, node: &Name, job: &Job) -> bool {
        let wanted = kind(job);
        let others = || self.0.iter().filter(|&(name, _)| name != node).map(|(_, record)| record);
        let lasts = |other: &Job| {
            kind(other) == wanted
                && other.current_run().is_some_and(|run| run.nodes().all(|name| name != node))
        };
        let succeeds = others().any(|record| record.last_success.as_ref() == Some(&wanted))
            || jobs.running().any(lasts);
        let mut failures = others().filter_map(|record| record.last_failure.as_ref());
        succeeds && failures.all(|(failed, _)| *failed != wanted)
    }
}

impl TrackRecord {
    fn end_streak(&mut self, last_success: Option<JobKind>) {
        let last_failure = self.last_failure.take();
        *self = TrackRecord { last_failure, last_success, ..TrackRecord::default() };
    }
}
