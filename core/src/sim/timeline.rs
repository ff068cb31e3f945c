//! Jobs laid out in lanes, for whoever draws it. Times are seconds.

use super::layout::{Layout, Stretch, runs_of};
use super::report::Simulation;
use crate::cluster::{Card, Cluster, Node};
use crate::config::{Config, Zone};
use crate::job::{Job, JobId, JobState, Run, RunId, Status};
use crate::message::{cards_of, holders};
use crate::prelude::*;
use crate::units::Time;
use crate::view::stretches;

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Timeline {
    pub lanes: Vec<Lane>,
    /// Those who submit jobs. A position here decides a colour, so it should outlast a change of jobs.
    pub users: Vec<Name>,
    /// In id order.
    pub jobs: Vec<TimelineJob>,
    pub bookings: Vec<TimelineBooking>,
    /// Every instant at which something happens, rising.
    pub instants: Vec<f64>,
}

/// One card, or the CPUs that a node gives to jobs without a card.
#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Lane {
    pub node: Name,
    /// `ws1:0`, or `ws1 CPUs`.
    pub label: String,
    /// `rtx3090 24G`; empty for CPUs.
    pub detail: String,
    #[cfg_attr(test, ts(type = r#""card" | "cpus""#))]
    pub kind: &'static str,
    /// The account that owns the card by name.
    pub owner: Option<Name>,
    /// A card has one slot, and a lane of CPUs has one for each CPU.
    pub slots: u32,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(rename = "Job"))]
pub struct TimelineJob {
    pub id: JobId,
    /// How people write the id: `12`, or `12_3`.
    pub label: String,
    pub name: Name,
    /// What names this one job in an action.
    pub handle: String,
    /// A position in `Timeline.users`.
    pub user: usize,
    pub account: Name,
    /// As `2 GPUs with 24G, 4 CPUs`.
    pub asks: String,
    pub limit: Option<f64>,
    pub submit: f64,
    /// Null if the job has not ended when the timeline does.
    pub end: Option<f64>,
    pub state: JobState,
    pub runs: Vec<TimelineRun>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(rename = "Run"))]
pub struct TimelineRun {
    pub start: f64,
    pub end: f64,
    /// The work of a run that ends as `preempted`, `requeued` or `timeout` is lost.
    pub outcome: JobState,
    /// Each is a lane's position, the first slot and the number of slots.
    pub at: Vec<Stretch>,
    pub backfilled: bool,
    /// The positions of the lanes whose cards were borrowed from an owner or a booking.
    pub borrowed: Vec<usize>,
    /// When the run was told to stop for `preempted_by`. Its grace lasts from then to `end`.
    pub preempted_at: Option<f64>,
    pub preempted_by: Option<JobId>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(rename = "Booking"))]
pub struct TimelineBooking {
    pub name: Name,
    /// As `ann and bo`.
    pub holders: String,
    /// As `ws1:0,1 and ws2:0`.
    pub cards: String,
    /// The positions of those cards' lanes, rising.
    pub lanes: Vec<usize>,
    /// A weekly booking's hours.
    pub every: Option<String>,
    /// Each start and end on the timeline, or else the first after it. They are not cut to its edges.
    pub times: Vec<(f64, f64)>,
}

pub(super) fn seconds(time: Time) -> f64 {
    time.0 as f64 / 1000.0
}

impl Simulation {
    pub fn timeline(&self) -> Timeline {
        self.timeline_in(&self.timeline_source().layout())
    }

    pub(super) fn timeline_source(&self) -> TimelineSource<'_> {
        // In the order of the scenario's text, so that a job which is added or moved changes no colour.
        let mut entries: Vec<_> =
            self.jobs.iter().map(|one| (one.entry, &one.job.spec.user)).collect();
        entries.sort_by_key(|&(entry, _)| entry);
        let mut seen = BTreeSet::new();
        entries.retain(|&(_, user)| seen.insert(user));
        TimelineSource {
            users: entries.into_iter().map(|(_, user)| user.clone()).collect(),
            cluster: &self.cluster,
            config: &self.scenario.config,
            zone: self.scenario.zone,
            jobs: self.jobs.iter().map(|one| &*one.job).collect(),
            preemptions: &self.preemptions,
            origin: Time(0),
            edge: Time::NEVER,
        }
    }

    pub(super) fn timeline_in(&self, layout: &Layout) -> Timeline {
        let mut timeline = self.timeline_source().timeline(layout, &self.instants);
        for (job, handle) in timeline.jobs.iter_mut().zip(self.handles()) {
            job.handle = handle;
        }
        timeline
    }

    /// A job's name, with its number among those of that name if there are others.
    fn handles(&self) -> impl Iterator<Item = String> {
        let entries = &self.scenario.jobs;
        let mut order: Vec<usize> = (0..entries.len()).collect();
        order.sort_by_key(|&entry| entries[entry].at);
        let mut totals = BTreeMap::<&str, u64>::new();
        let mut earlier = vec![0; entries.len()];
        for entry in order {
            let total = totals.entry(entries[entry].name()).or_default();
            earlier[entry] = *total;
            *total += entries[entry].size();
        }
        self.jobs.iter().map(move |one| match entries[one.entry].name() {
            name if totals[name] == 1 => name.into(),
            name => format!("{name}[{}]", earlier[one.entry] + one.within as u64 + 1),
        })
    }
}

/// Jobs to be laid out, whether they are simulated or real.
pub(super) struct TimelineSource<'a> {
    pub cluster: &'a Cluster,
    pub config: &'a Config,
    pub zone: Zone,
    pub jobs: Vec<&'a Job>,
    /// The users whose positions are settled. Any others follow them.
    pub users: Vec<Name>,
    pub preemptions: &'a BTreeMap<RunId, (Time, JobId)>,
    /// What is drawn as time 0, and where a run that has no end is cut off.
    pub origin: Time,
    pub edge: Time,
}

impl TimelineSource<'_> {
    pub fn layout(&self) -> Layout {
        Layout::new(self.cluster, &self.jobs, self.edge)
    }

    pub fn timeline(&self, layout: &Layout, instants: &[Time]) -> Timeline {
        let mut users = self.users.clone();
        let mut positions: BTreeMap<&Name, usize> = self.users.iter().zip(0..).collect();
        let jobs = self.jobs.iter().map(|job| TimelineJob {
            id: job.id,
            label: job.label().to_string(),
            name: job.spec.name.clone(),
            handle: String::new(),
            user: *positions.entry(&job.spec.user).or_insert_with(|| {
                users.push(job.spec.user.clone());
                users.len() - 1
            }),
            account: job.spec.account.clone(),
            asks: job.request().to_string(),
            limit: job.request().time_limit.map(|limit| seconds(Time(0) + limit)),
            submit: self.seconds(job.submit),
            end: match &job.status {
                Status::Ended(ending) => Some(self.seconds(ending.at)),
                _ => None,
            },
            state: job.state(),
            runs: runs_of(job)
                .filter_map(|(id, run)| self.timeline_run(layout, job, id, run))
                .collect(),
        });
        let nodes = self.cluster.nodes.iter().enumerate();
        let lanes = nodes.flat_map(|(at, node)| lanes(node, layout.lanes_of(at).cpu_slots));
        Timeline {
            jobs: jobs.collect(),
            lanes: lanes.collect(),
            users,
            bookings: self.bookings(layout, instants.last().copied().unwrap_or(self.origin)),
            instants: instants.iter().copied().map(|at| self.seconds(at)).collect(),
        }
    }

    /// A time beyond an edge is not cut to it, since it is also written out in words.
    fn seconds(&self, time: Time) -> f64 {
        (time.0 as f64 - self.origin.0 as f64) / 1000.0
    }

    fn bookings(&self, layout: &Layout, last: Time) -> Vec<TimelineBooking> {
        let nodes = &self.cluster.nodes;
        let each = self.cluster.bookings.iter().map(|&nth| {
            let booking = &self.config.bookings[nth];
            let lanes = nodes.iter().enumerate().flat_map(|(at, node)| {
                node.cards_booked_by(nth).map(move |card| layout.lanes_of(at).first + card)
            });
            let mut all = stretches(booking, self.origin, self.zone);
            let shown = all.next().into_iter().chain(all.take_while(|&(from, _)| from <= last));
            TimelineBooking {
                name: booking.name.clone(),
                holders: holders(booking),
                cards: cards_of(nodes, nth),
                lanes: lanes.collect(),
                every: booking.every.clone(),
                times: shown
                    .map(|(from, until)| (self.seconds(from), self.seconds(until)))
                    .collect(),
            }
        });
        each.collect()
    }

    /// A run records only how many of its cards it borrows. They are those that rank lowest here:
    /// other people's, then those that an account may own by count, and the job's own last.
    fn lending_rank(&self, job: &Job, run: &Run, node: &Node, card: &Card) -> u8 {
        let end = run.start.after_limit(job.request().time_limit);
        let runs_into = |&nth: &usize| {
            let booking = &self.config.bookings[nth];
            !self.config.holds(booking, &job.spec)
                && booking.next_start(run.start, self.zone).is_some_and(|from| from < end)
        };
        match card.owner.and_then(|share| node.shares[share].account()) {
            Some(account) if !self.config.accounts.is_within(&run.account, account) => 0,
            _ if card.bookings.iter().any(runs_into) => 0,
            None if card.bookings.is_empty() => 1,
            _ => 2,
        }
    }

    fn timeline_run(
        &self,
        layout: &Layout,
        job: &Job,
        id: RunId,
        run: &Run,
    ) -> Option<TimelineRun> {
        let (end, outcome) = run.end.unwrap_or((self.edge, JobState::Running));
        let (mut stretches, mut borrowed) = (Vec::new(), Vec::new());
        for part in &run.parts {
            let at = self.cluster.position(&part.node)?;
            let node = &self.cluster.nodes[at];
            let lanes = layout.lanes_of(at);
            let mut cards: Vec<usize> =
                part.cards.iter().filter_map(|held| node.card_at(&held.uuid)).collect();
            stretches.extend(cards.iter().map(|&card| lanes.card(card)));
            stretches.extend(layout.cpus_of(id, at).map(|slots| lanes.cpus(slots)));
            cards.sort_by_key(|&card| self.lending_rank(job, run, node, &node.cards[card]));
            borrowed
                .extend(cards.iter().take(part.borrowed as usize).map(|card| lanes.first + card));
        }
        let preemption = self.preemptions.get(&id);
        Some(TimelineRun {
            start: self.seconds(run.start),
            end: self.seconds(end),
            outcome,
            at: stretches,
            backfilled: run.backfilled,
            borrowed,
            preempted_at: preemption.map(|&(at, _)| self.seconds(at)),
            preempted_by: preemption.map(|&(_, by)| by),
        })
    }
}

fn lanes(node: &Node, slots: u32) -> impl Iterator<Item = Lane> {
    let cards = node.cards.iter().map(|card| Lane {
        node: node.name.clone(),
        label: node.card_id(card),
        detail: format!(
            "{} {}",
            card.info.kind,
            card.info.vram.sold_as().unwrap_or(card.info.vram).rough()
        ),
        kind: "card",
        owner: card.owner.and_then(|share| node.shares[share].account()).cloned(),
        slots: 1,
    });
    let cpus = || Lane {
        node: node.name.clone(),
        label: format!("{} CPUs", node.name),
        detail: String::new(),
        kind: "cpus",
        owner: None,
        slots,
    };
    cards.chain((slots > 0).then(cpus))
}
