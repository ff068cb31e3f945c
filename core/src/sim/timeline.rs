//! Jobs laid out in lanes, for whoever draws it. Times are seconds.

use super::report::Simulation;
use crate::cluster::amounts::CPUS;
use crate::cluster::{Cluster, Node};
use crate::config::Accounts;
use crate::job::{Job, JobId, JobState, Run, RunId, Status};
use crate::prelude::*;
use crate::schedule::Reserved;
use crate::state::State;
use crate::units::Time;

/// A lane's position, the first slot and the number of slots.
pub(super) type Stretch = (usize, u32, u32);

#[derive(Serialize)]
pub struct Timeline {
    pub lanes: Vec<Lane>,
    pub users: Vec<Name>,
    pub jobs: Vec<TimelineJob>,
    pub instants: Vec<f64>,
}

/// One card, or the CPUs that a node gives to jobs without a card.
#[derive(Serialize)]
pub struct Lane {
    pub node: Name,
    pub label: String,
    pub detail: String,
    pub kind: &'static str,
    pub owner: Option<Name>,
    pub slots: u32,
}

#[derive(Serialize)]
pub struct TimelineJob {
    pub id: JobId,
    pub label: String,
    pub name: Name,
    /// What names this one job in an action.
    pub handle: String,
    pub user: usize,
    pub account: Name,
    pub asks: String,
    pub limit: Option<f64>,
    pub submit: f64,
    pub end: Option<f64>,
    pub state: JobState,
    pub runs: Vec<TimelineRun>,
}

#[derive(Serialize)]
pub struct TimelineRun {
    pub start: f64,
    pub end: f64,
    pub outcome: JobState,
    pub at: Vec<Stretch>,
    pub backfilled: bool,
    /// Positions of lanes.
    pub borrowed: Vec<usize>,
    pub preempted_at: Option<f64>,
    pub preempted_by: Option<JobId>,
}

/// Where things lie. A node's lanes are its cards, then its CPUs if any job ran on those alone.
pub(super) struct Layout {
    /// By node: its first lane, and the slots of its lane of CPUs.
    nodes: Vec<(usize, u32)>,
    /// The first slots and counts of each run without a card, on each of its nodes.
    cpus: BTreeMap<(RunId, usize), Vec<(u32, u32)>>,
}

pub(super) fn seconds(time: Time) -> f64 {
    time.0 as f64 / 1000.0
}

impl Simulation {
    pub fn timeline(&self) -> Timeline {
        self.timeline_in(&self.picture().layout())
    }

    pub(super) fn picture(&self) -> Picture<'_> {
        Picture {
            cluster: &self.cluster,
            accounts: &self.scenario.config.accounts,
            jobs: self.jobs.iter().map(|one| &*one.job).collect(),
            preemptions: &self.preemptions,
            origin: Time(0),
            edge: Time::NEVER,
        }
    }

    pub(super) fn timeline_in(&self, layout: &Layout) -> Timeline {
        let mut timeline = self.picture().timeline(layout, &self.instants);
        timeline.jobs.iter_mut().zip(self.handles()).for_each(|(job, handle)| job.handle = handle);
        timeline
    }

    /// A job's name, with its number among those of that name if there are others.
    fn handles(&self) -> impl Iterator<Item = String> {
        let scripted = &self.scenario.jobs;
        let mut order: Vec<usize> = (0..scripted.len()).collect();
        order.sort_by_key(|&nth| scripted[nth].at);
        let (mut totals, mut earlier) = (BTreeMap::<&str, u64>::new(), vec![0; scripted.len()]);
        for nth in order {
            let total = totals.entry(scripted[nth].name()).or_default();
            earlier[nth] = *total;
            *total += scripted[nth].size();
        }
        self.jobs.iter().map(move |one| match scripted[one.nth].name() {
            name if totals[name] == 1 => name.into(),
            name => format!("{name}[{}]", earlier[one.nth] + one.within as u64 + 1),
        })
    }
}

/// Jobs to be laid out, whether they are simulated or real.
pub(super) struct Picture<'a> {
    pub cluster: &'a Cluster,
    pub accounts: &'a Accounts,
    pub jobs: Vec<&'a Job>,
    pub preemptions: &'a BTreeMap<RunId, (Time, JobId)>,
    /// What is drawn as time 0, and where a run that has no end is cut off.
    pub origin: Time,
    pub edge: Time,
}

impl Picture<'_> {
    pub fn timeline(&self, layout: &Layout, instants: &[Time]) -> Timeline {
        let (mut users, mut positions) = (Vec::new(), BTreeMap::new());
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
            end: if let Status::Ended(ending) = &job.status {
                Some(self.seconds(ending.at))
            } else {
                None
            },
            state: job.state(),
            runs: runs_of(job).filter_map(|(id, run)| self.lay_out(layout, id, run)).collect(),
        });
        let lanes = self
            .cluster
            .nodes
            .iter()
            .zip(&layout.nodes)
            .flat_map(|(node, &(_, slots))| lanes(node, slots));
        Timeline {
            jobs: jobs.collect(),
            lanes: lanes.collect(),
            users,
            instants: instants.iter().copied().map(|at| self.seconds(at)).collect(),
        }
    }

    fn seconds(&self, time: Time) -> f64 {
        seconds(Time(0) + (time.min(self.edge) - self.origin))
    }

    fn lay_out(&self, layout: &Layout, id: RunId, run: &Run) -> Option<TimelineRun> {
        let ((end, outcome), lineage) = (
            run.end.unwrap_or((self.edge, JobState::Running)),
            self.accounts.lineage(&run.account),
        );
        let (mut stretches, mut borrowed) = (Vec::new(), Vec::new());
        for part in &run.parts {
            let at = self.cluster.position(&part.node)?;
            let (node, first) = (&self.cluster.nodes[at], layout.nodes[at].0);
            let mut cards: Vec<usize> =
                part.cards.iter().filter_map(|held| node.card_at(&held.uuid)).collect();
            let cpus = layout
                .cpus
                .get(&(id, at))
                .into_iter()
                .flatten()
                .map(|&(from, count)| (first + node.cards.len(), from, count));
            stretches.extend(cards.iter().map(|card| (first + card, 0, 1)).chain(cpus));
            // Cards that are owned by count have no names, so any of the job's unnamed ones will do.
            cards.sort_by_key(|&card| {
                node.cards[card]
                    .owner
                    .map_or(1, |share| 2 * u8::from(lineage.contains(&node.shares[share].account)))
            });
            borrowed.extend(cards.iter().take(part.borrowed as usize).map(|card| first + card));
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

fn runs_of(job: &Job) -> impl Iterator<Item = (RunId, &Run)> {
    (0..).map(|attempt| RunId { job: job.id, attempt }).zip(&job.runs)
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
        owner: card.owner.map(|share| node.shares[share].account.clone()),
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

impl Picture<'_> {
    pub fn layout(&self) -> Layout {
        let (cluster, mut cpus) = (self.cluster, BTreeMap::new());
        let mut runs: Vec<(RunId, &Run)> = self
            .jobs
            .iter()
            .flat_map(|job| runs_of(job))
            .filter(|(_, run)| run.gpus() == 0)
            .collect();
        runs.sort_by_key(|(_, run)| (run.start, run.end));
        let mut busy: Vec<Vec<(Time, (u32, u32))>> = vec![Vec::new(); cluster.nodes.len()];
        let mut slots = vec![0; cluster.nodes.len()];
        for (id, run, node) in
            runs.into_iter().flat_map(|(id, run)| run.nodes().map(move |node| (id, run, node)))
        {
            let Some(at) = cluster.position(node) else { continue };
            let end = run.end.map_or(self.edge, |(end, _)| end);
            busy[at].retain(|&(until, _)| until > run.start);
            let taken = take_slots(
                busy[at].iter().map(|&(_, slots)| slots),
                run.cpus,
                cluster.nodes[at].installed.0[CPUS] as u32,
            );
            busy[at].extend(taken.iter().map(|&slots| (end, slots)));
            slots[at] = taken.iter().map(|(from, count)| from + count).fold(slots[at], u32::max);
            cpus.insert((id, at), taken);
        }
        let nodes = cluster.nodes.iter().zip(slots).scan(0, |next, (node, slots)| {
            let slots = if node.cards.is_empty() { slots.max(1) } else { slots };
            let first = *next;
            *next += node.cards.len() + usize::from(slots > 0);
            Some((first, slots))
        });
        Layout { nodes: nodes.collect(), cpus }
    }
}

impl Layout {
    /// Where to show each reservation, and until when. The scheduler reserves cards by class, and
    /// chooses among equal ones only at the start; these are some that will be free.
    pub fn place(&self, state: &State, reservations: &[Reserved]) -> Vec<(Vec<Stretch>, Time)> {
        let mut placed: Vec<(Vec<Stretch>, Time)> = Vec::new();
        for reserved in reservations {
            let (node, (first, slots)) =
                (&state.jobs.cluster.nodes[reserved.node], self.nodes[reserved.node]);
            let request =
                state.live_job(reserved.job).map(Job::request).cloned().unwrap_or_default();
            let start = reserved.start.time().unwrap_or(Time::NEVER);
            let end = start.after_limit(request.time_limit);
            let overlapping = reservations.iter().zip(&placed).filter(|(other, (_, until))| {
                match other.start.time().zip(reserved.start.time()) {
                    Some((from, _)) => from < end && start < *until,
                    None => other.start.time() == reserved.start.time(),
                }
            });
            let kept: Vec<Stretch> = overlapping.flat_map(|(_, (at, _))| at).copied().collect();
            let at = if request.gpus == 0 {
                let lane = first + node.cards.len();
                let staying =
                    node.holdings.values().filter(|held| held.end > start).filter_map(|held| {
                        self.cpus.get(&(state.live_job(held.job)?.run_id(), reserved.node))
                    });
                let busy = staying.flatten().copied().chain(
                    kept.iter().filter(|at| at.0 == lane).map(|&(_, from, count)| (from, count)),
                );
                take_slots(busy, request.cpus, slots)
                    .into_iter()
                    .map(|(from, count)| (lane, from, count))
                    .collect()
            } else {
                let is_kept = |card: usize| kept.iter().any(|at| at.0 == first + card);
                cards_for(node, reserved, is_kept)
                    .into_iter()
                    .map(|card| (first + card, 0, 1))
                    .collect()
            };
            placed.push((at, end));
        }
        placed
    }
}

fn cards_for(node: &Node, reserved: &Reserved, is_kept: impl Fn(usize) -> bool) -> Vec<usize> {
    let shared: Vec<usize> =
        (0..node.cards.len()).filter(|&card| node.shared(&reserved.take, card) != 0).collect();
    if !reserved.cards.is_empty() || !shared.is_empty() {
        return if shared.is_empty() { reserved.cards.clone() } else { shared };
    }
    let holder = |card: usize| node.holders(card).max_by_key(|held| held.end);
    let is_late = |card: usize| {
        holder(card).is_some_and(|held| {
            reserved.start.time().map_or(held.backfilled, |start| held.end > start)
        })
    };
    let (mut cards, mut left): (Vec<usize>, _) =
        ((0..node.cards.len()).collect(), reserved.take.clone());
    cards.sort_by_key(|&card| (is_late(card), is_kept(card)));
    cards.retain(|&card| {
        left.0[node.cards[card].class] -= 1;
        left.0[node.cards[card].class] >= 0
    });
    cards
}

/// The lowest free slots below `most`: in one piece if there is one, and as many as there are.
fn take_slots(
    busy: impl Iterator<Item = (u32, u32)>,
    mut wanted: u32,
    most: u32,
) -> Vec<(u32, u32)> {
    let mut busy: Vec<(u32, u32)> = busy.chain([(most, 0)]).collect();
    busy.sort_unstable();
    let (mut gaps, mut next) = (Vec::new(), 0);
    for (from, count) in busy {
        gaps.extend((from > next).then(|| (next, from - next)));
        next = next.max(from + count);
    }
    if let Some(&(from, _)) = gaps.iter().find(|&&(_, count)| count >= wanted) {
        return vec![(from, wanted)];
    }
    let parts = gaps.into_iter().map(|(from, count)| {
        let part = count.min(wanted);
        wanted -= part;
        (from, part)
    });
    parts.filter(|&(_, count)| count > 0).collect()
}
