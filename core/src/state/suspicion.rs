//! A node that fails job after job drains itself.
//!
//! Jobs that fail at once are usually broken themselves, so a streak counts against the node only
//! if it could not launch them, if they are several people's, or if the same jobs do well on
//! another node. That last verdict is undone if they then fail there too.

use super::State;
use crate::cluster::Drain;
use crate::job::{Finish, Job};
use crate::prelude::*;
use crate::units::{Span, Time};

/// A failure after longer than this says nothing about the node.
const QUICK: Span = Span::from_secs(60);
/// One person's failures are a streak only if the jobs came in faster than anyone debugs.
const UNATTENDED: Span = Span::from_secs(2);
const ENOUGH_USERS: usize = 3;

/// A job's user and name.
type Kind = (Name, Name);

/// How the last jobs on a node have ended.
#[derive(Clone, Debug, Default)]
pub(super) struct TrackRecord {
    /// Failures in a row, and how many of them were the node's beyond doubt.
    streak: u32,
    faults: u32,
    users: BTreeSet<Name>,

    last_failure: Option<(Kind, Time)>,
    last_success: Option<Kind>,
}

fn kind(job: &Job) -> Kind {
    (job.spec.user.clone(), job.spec.name.clone())
}

impl State {
    /// Call it while the run still stands.
    pub(super) fn judge_node(&mut self, now: Time, node: &Name, job: &Job, finish: &Finish) {
        let Some(run) =
            job.current_run().filter(|run| run.parts.len() == 1 && self.has_several_nodes())
        else {
            return;
        };
        let (record, ran) = (self.track_records.entry(node.clone()).or_default(), now - run.start);
        let is_fault = matches!(finish, Finish::NodeFault(_) | Finish::SupervisorLost);
        let is_failure = ran < QUICK
            && job.stop().is_none()
            && matches!(finish, Finish::Exited(1..) | Finish::NotLaunched { .. });
        if !is_fault && !is_failure {
            if ran >= QUICK || *finish == Finish::Exited(0) {
                *record = TrackRecord {
                    last_failure: record.last_failure.take(),
                    last_success: Some(kind(job)),
                    ..TrackRecord::default()
                };
            }
            return;
        }
        let by_hand = record
            .last_failure
            .as_ref()
            .is_some_and(|((user, _), at)| *user == job.spec.user && job.submit > *at + UNATTENDED);
        record.streak = if by_hand && !is_fault {
            record.streak.min(record.users.len() as u32)
        } else {
            record.streak + 1
        };
        record.faults += u32::from(is_fault);
        record.users.insert(job.spec.user.clone());
        record.last_failure = Some((kind(job), now));
        if is_failure {
            self.acquit_others(node, &kind(job));
        }
        if let Some(drain) = self.verdict_on(node, job, finish) {
            self.edit_node(node, |report| {
                report.machine.drain = report.machine.drain.take().or(Some(drain))
            });
        }
    }

    fn verdict_on(&self, node: &Name, job: &Job, finish: &Finish) -> Option<Drain> {
        let enough = Some(self.config.network.drain_after).filter(|&count| count > 0)?;
        let record = self.track_records.get(node).filter(|record| record.streak >= enough)?;
        let last = match finish {
            Finish::NodeFault(why) | Finish::NotLaunched { why, .. } => format!(" ({why})"),
            _ => String::new(),
        };
        let reason = format!(
            "{} jobs in a row failed on it, the last being job {} of {}{last}",
            record.streak,
            job.label(),
            job.spec.user
        );
        if record.faults >= enough {
            return Some(Drain { by: None, reason, doubt: None });
        }
        // Jobs can fail on purpose, and that must not take a lab's machines away.
        let nodes = &self.jobs.cluster.nodes;
        let drained = nodes
            .iter()
            .filter(|node| node.drain.as_ref().is_some_and(|drain| drain.by.is_none()))
            .count();
        let is_convincing =
            record.users.len() >= ENOUGH_USERS || self.does_well_elsewhere(node, job);
        (is_convincing && 2 * (drained + 1) <= nodes.len()).then(|| Drain {
            by: None,
            reason,
            doubt: Some(kind(job)),
        })
    }

    /// One that is merely running counts, since the queue would be gone before it had proved itself.
    fn does_well_elsewhere(&self, node: &Name, job: &Job) -> bool {
        let wanted = kind(job);
        let others = || {
            self.track_records.iter().filter(|&(name, _)| name != node).map(|(_, record)| record)
        };
        let lasts = |other: &Job| {
            kind(other) == wanted
                && other.current_run().is_some_and(|run| run.nodes().all(|name| name != node))
        };
        let succeeds = others().any(|record| record.last_success.as_ref() == Some(&wanted))
            || self.jobs.running().any(lasts);
        succeeds
            && others().all(|record| {
                record.last_failure.as_ref().is_none_or(|(failed, _)| *failed != wanted)
            })
    }

    fn acquit_others(&mut self, node: &Name, failed: &Kind) {
        let doubted = self.jobs.cluster.nodes.iter().filter(|other| {
            other.name != *node
                && other.drain.as_ref().is_some_and(|drain| drain.doubt.as_ref() == Some(failed))
        });
        for name in doubted.map(|other| other.name.clone()).collect::<Vec<Name>>() {
            self.track_records.entry(name.clone()).and_modify(|record| {
                *record = TrackRecord {
                    last_failure: record.last_failure.take(),
                    ..TrackRecord::default()
                }
            });
            self.edit_node(&name, |report| report.machine.drain = None);
        }
    }
}
