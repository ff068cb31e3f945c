//! What happens to jobs without anyone asking: starts, preemptions, and the passing of time.

use super::{Context, State};
use crate::cluster::amounts::CPUS;
use crate::cluster::{Holding, Node};
use crate::command::Effect;
use crate::job::{
    Cause, Claim, Ending, HeldCard, Hold, Job, JobId, JobState, Part, Rendezvous, Request, Run,
    RunId, Spec, Status, StopPurpose,
};
use crate::prelude::*;
use crate::schedule::{Claimed, Outcome, PassSnapshot, lapsed_claims, quick_pass};
use crate::units::Time;

impl State {
    /// Starts every job that can start, and preempts for those that may. A second call with nothing
    /// new in between does neither.
    pub fn schedule(&mut self, cx: Context) {
        self.wake_timers(cx.now);
        self.forget_past_windows(cx.now);
        self.give_up_overdue(cx);
        self.give_up_on_clients(cx);
        self.keep_bookings(cx.now);
        if self.awaits_returning_client() {
            return;
        }
        for id in lapsed_claims(self.inputs(), cx.now) {
            self.edit((id, id), |_, job| job.claim = None);
        }
        // The jobs that have started on a claim. `crate::schedule` says why the loop ends.
        let mut settled: BTreeSet<JobId> = BTreeSet::new();
        while self.jobs.queues().count() > 0 || self.jobs.claimants().next().is_some() {
            let Outcome { snapshot, lapsed, turns, .. } = quick_pass(self.inputs(), cx.now);
            let PassSnapshot { started, mut claims, .. } = snapshot;
            debug_assert!(lapsed.is_empty(), "a pass has undone the claims of {lapsed:?}");
            claims.retain(|claim| claim.victims.is_some());
            let turns = turns.filter(|turns| *turns != self.counters.turns);
            if started.is_empty() && claims.is_empty() && turns.is_none() {
                break;
            }
            if let Some(turns) = turns {
                self.counters.turns = turns;
            }
            let starting = |id: &JobId| started.iter().any(|(_, held)| held.job == *id);
            settled.extend(self.jobs.claimants().map(|job| job.id).filter(starting));
            for parts in claims.chunk_by(|a, b| a.holding.job == b.holding.job) {
                self.preempt(cx, parts, &settled);
            }
            // A start can meet an `after` condition, or move a reservation.
            self.start_all(cx, started);
        }
        if self.replenish_bookings(cx.now) {
            return self.schedule(cx);
        }
        self.counters.last_change = self.inputs().ordering_time(cx.now);
        self.jobs.set_touched(false);
    }

    /// All nodes of a run are ready for it, so it may be launched on each.
    pub fn all_ready(&mut self, run: RunId, rendezvous: Rendezvous) {
        if self.job_in(run).is_some_and(|job| {
            job.stop().is_none() && job.current_run().is_some_and(Run::is_preparing)
        }) {
            self.edit((run.job, run.job), |_, job| {
                if let Some(run) = job.runs.last_mut() {
                    run.meeting = Some(rendezvous.clone());
                }
            });
            self.effects.push(Effect::Launch(run));
        }
    }

    fn preempt(&mut self, cx: Context, parts: &[Claimed], settled: &BTreeSet<JobId>) {
        let first = &parts[0];
        let by = first.holding.job;
        let victims: BTreeSet<_> = parts.iter().flat_map(|part| &part.victims).flatten().collect();
        for &victim in victims {
            self.edit((victim, victim), |state, job| {
                debug_assert!(job.current_run().is_some(), "victim {victim} is not running");
                // A job that was started a moment ago, and is not launched yet, simply does not start.
                if !settled.contains(&victim)
                    && state.effects.contains(&Effect::Launch(job.run_id()))
                {
                    state.take_back(job);
                } else {
                    state.stop(cx, job, StopPurpose::Preempt { by });
                }
            });
        }
        let parts = parts.iter().map(|part| self.part(part.node, &part.holding)).collect();
        let claim = Arc::new(Claim {
            as_owner: first.as_owner,
            made: Some(cx.now),
            partition: first.holding.partition.clone(),
            parts,
        });
        self.edit((by, by), |_, job| {
            // A job with a claim is in no queue. The loop in `schedule` ends because of that.
            debug_assert!(job.claim.is_none(), "job {by} claims twice");
            job.claim = Some(claim.clone());
        });
    }

    /// Undoes a start of which nothing has been launched. The job keeps its place.
    pub(super) fn take_back(&mut self, job: &mut Job) {
        self.effects.retain(|&effect| effect != Effect::Launch(job.run_id()));
        self.readings.forget(job);
        job.runs.pop();
        job.status = Status::Pending;
    }

    fn part(&self, node: usize, holding: &Holding) -> Part {
        let node = &self.cluster().nodes[node];
        let Holding { owned, borrowed, seniority, .. } = *holding;
        Part { owned, borrowed, seniority, ..part_on(node, &holding.cards, &holding.spec.request) }
    }

    /// The wall clock was set by this much. Live jobs' times move with it, so that no run gets
    /// longer or shorter; only a start time given as a date stays.
    pub fn clock_was_set(&mut self, millis: i64) {
        self.ledger.shift(millis);
        self.machines.shift(millis);
        self.expected_clients.shift(millis);
        self.rebuild_cluster();
        for turn in &mut self.counters.turns.all {
            turn.since = turn.since.shifted(millis);
        }
        for kept in self.counters.kept.values_mut() {
            kept.until = kept.until.shifted(millis);
        }
        let records: Vec<JobId> = self.jobs.all().map(|job| job.id).collect();
        for id in records {
            if let Some(mut job) = self.jobs.take(id) {
                for time in job.movable_times() {
                    *time = time.shifted(millis);
                }
                self.jobs.put(job);
            }
        }
    }

    pub(super) fn wake_timers(&mut self, now: Time) {
        self.counters.kept.retain(|_, kept| kept.until > now);
        while let Some((_, id)) = self.jobs.next_timer().filter(|&(at, _)| at <= now)
            && let Some(mut job) = self.jobs.take(id)
        {
            if let Some(over) = job.hold.take_if(|hold| hold.until.is_some_and(|at| at <= now)) {
                job.hold =
                    over.beneath.map(|(by, rank)| Hold { by, rank, until: None, beneath: None });
            }
            job.not_before.take_if(|begin| begin.time <= now);
            self.jobs.put(job);
        }
    }

    pub(super) fn start_all(&mut self, cx: Context, starts: Vec<(usize, Holding)>) {
        for held in starts.chunk_by(|a, b| a.1.job == b.1.job) {
            let &Holding { job: id, ref spec, ref partition, backfilled, .. } = &held[0].1;
            let parts: Vec<Part> =
                held.iter().map(|(node, holding)| self.part(*node, holding)).collect();
            self.counters.kept.retain(|uuid, _| {
                parts.iter().flat_map(|part| &part.cards).all(|card| card.uuid != *uuid)
            });
            if !backfilled {
                self.ledger.note_turn(&self.config, spec, cx.now);
            }
            self.jobs.isolate(id);
            let cpus = held.iter().map(|(_, holding)| holding.take[CPUS] as u32).min();
            let cpus = cpus.unwrap_or(spec.request.cpus);
            let run = Run { cpus, backfilled, ..new_run(spec, cx.now, partition.clone(), parts) };
            self.jobs.revise(id, |job| {
                (job.status, job.claim) = (Status::Running(None), None);
                job.runs.reserve_exact(1);
                job.runs.push(run);
                self.effects.push(Effect::Launch(job.run_id()));
            });
            if self.jobs.has_dependents() {
                self.notify_dependents(cx, vec![self.jobs.record(id).clone()]);
            }
        }
    }
}

pub(super) fn new_run(spec: &Spec, start: Time, partition: Name, parts: Vec<Part>) -> Run {
    let account = spec.account.clone();
    let cpus = spec.request.cpus;
    Run {
        start,
        account,
        partition,
        cpus,
        parts,
        meeting: None,
        backfilled: false,
        end: None,
        exit_code: None,
        rerun: None,
    }
}

/// A run's part on these cards of a node, given by their positions.
pub(super) fn part_on(node: &Node, cards: &[usize], request: &Request) -> Part {
    let cards = || cards.iter().map(|&at| &node.cards[at]);
    let held = cards().map(|card| HeldCard { index: card.index, uuid: card.info.uuid.clone() });
    let portion = cards().map(|card| card.info.portion(request) as u32).sum();
    Part { cards: held.collect(), portion, ..Part::on(node.name.clone()) }
}

impl Job {
    pub(super) fn end(&mut self, at: Time, state: JobState, code: Option<i32>, why: Option<Cause>) {
        self.end_as(Ending::new(at, state, code, why));
    }

    pub(super) fn end_as(&mut self, ending: Ending) {
        self.status = Status::Ended(ending);
        self.claim = None;
        self.not_before.take_if(|begin| begin.is_pause);
    }

    fn movable_times(&mut self) -> impl Iterator<Item = &mut Time> {
        let stop = match &mut self.status {
            Status::Running(stop) => stop.as_mut().map(|stop| &mut stop.since),
            _ => None,
        };
        let runs = self.runs.iter_mut().flat_map(|run| {
            core::iter::once(&mut run.start).chain(run.end.as_mut().map(|(at, _)| at))
        });
        runs.chain([&mut self.submit, &mut self.placed])
            .chain(stop)
            .chain(&mut self.due)
            .chain(&mut self.detached)
            .chain(self.claim.as_mut().and_then(|claim| Arc::make_mut(claim).made.as_mut()))
            .chain(self.events.iter_mut().map(|event| &mut event.at))
            .chain(self.hold.as_mut().and_then(|hold| hold.until.as_mut()))
            .chain(self.not_before.as_mut().filter(|at| at.relative).map(|at| &mut at.time))
    }
}
