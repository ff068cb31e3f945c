//! Where runs and reservations lie on a timeline. A node's lanes are its cards, and then its CPUs
//! if any job ran on those alone. The scheduler only counts CPUs, so their slots are made up here.

use crate::cluster::amounts::CPUS;
use crate::cluster::{Cluster, Node};
use crate::job::{Job, Run, RunId};
use crate::prelude::*;
use crate::schedule::Reserved;
use crate::state::State;
use crate::units::Time;

/// A lane's position, the first slot and the number of slots. In JSON it is a list.
pub(super) type Stretch = (usize, u32, u32);

pub(super) struct Layout {
    nodes: Vec<NodeLanes>,
    /// The slots of each run without a card, by the position of each of its nodes.
    cpus: BTreeMap<(RunId, usize), Vec<Slots>>,
}

#[derive(Clone, Copy)]
pub(super) struct NodeLanes {
    pub first: usize,
    cpu_lane: usize,
    /// 0 if the node has no lane of CPUs.
    pub cpu_slots: u32,
}

/// Neighbouring slots in a lane of CPUs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Slots {
    first: u32,
    count: u32,
}

/// Where a reservation is shown, and until when.
pub(super) struct ReservedArea {
    pub stretches: Vec<Stretch>,
    pub end: Time,
}

pub(super) fn runs_of(job: &Job) -> impl Iterator<Item = (RunId, &Run)> {
    (0..).map(|attempt| RunId { job: job.id, attempt }).zip(&job.runs)
}

impl NodeLanes {
    pub fn card(self, card: usize) -> Stretch {
        (self.first + card, 0, 1)
    }

    pub fn cpus(self, slots: Slots) -> Stretch {
        (self.cpu_lane, slots.first, slots.count)
    }
}

impl Layout {
    /// A run that has no end lasts until `edge`.
    pub fn new(cluster: &Cluster, jobs: &[&Job], edge: Time) -> Layout {
        let runs = jobs.iter().flat_map(|job| runs_of(job));
        let mut runs: Vec<(RunId, &Run)> = runs.filter(|(_, run)| run.gpus() == 0).collect();
        runs.sort_by_key(|(_, run)| (run.start, run.end));
        let mut cpus = BTreeMap::new();
        let mut busy: Vec<Vec<(Time, Slots)>> = vec![Vec::new(); cluster.nodes.len()];
        let mut used = vec![0; cluster.nodes.len()];
        for (id, run) in runs {
            let end = run.end.map_or(edge, |(end, _)| end);
            for at in run.nodes().filter_map(|node| cluster.position(node)) {
                busy[at].retain(|&(until, _)| until > run.start);
                let total = cluster.nodes[at].installed[CPUS] as u32;
                let taken = take_slots(busy[at].iter().map(|&(_, slots)| slots), run.cpus, total);
                for &slots in &taken {
                    busy[at].push((end, slots));
                    used[at] = used[at].max(slots.first + slots.count);
                }
                cpus.insert((id, at), taken);
            }
        }
        let mut nodes = Vec::new();
        let mut first = 0;
        for (node, used) in cluster.nodes.iter().zip(used) {
            let cpu_slots = if node.cards.is_empty() { used.max(1) } else { used };
            let cpu_lane = first + node.cards.len();
            nodes.push(NodeLanes { first, cpu_lane, cpu_slots });
            first = cpu_lane + usize::from(cpu_slots > 0);
        }
        Layout { nodes, cpus }
    }

    pub fn lanes_of(&self, node: usize) -> NodeLanes {
        self.nodes[node]
    }

    pub fn cpus_of(&self, run: RunId, node: usize) -> impl Iterator<Item = Slots> {
        self.cpus.get(&(run, node)).into_iter().flatten().copied()
    }

    /// The scheduler reserves cards by class, and chooses among equal ones only at the start. So a
    /// reservation is shown on some cards that will be free.
    pub fn place(&self, state: &State, reservations: &[Reserved]) -> Vec<ReservedArea> {
        let mut placed: Vec<ReservedArea> = Vec::new();
        for reserved in reservations {
            let node = &state.cluster().nodes[reserved.node];
            let lanes = self.nodes[reserved.node];
            let request =
                state.live_job(reserved.job).map(Job::request).cloned().unwrap_or_default();
            let start = reserved.start.time().unwrap_or(Time::NEVER);
            let end = start.after_limit(request.time_limit);
            let overlapping =
                reservations.iter().zip(&placed).filter(|(other, area)| {
                    match other.start.time().zip(reserved.start.time()) {
                        Some((from, _)) => from < end && start < area.end,
                        None => other.start.time() == reserved.start.time(),
                    }
                });
            let kept: Vec<Stretch> =
                overlapping.flat_map(|(_, area)| &area.stretches).copied().collect();
            let stretches = if request.gpus == 0 {
                let staying = node.holdings.values().filter(|held| held.end > start);
                let running = staying
                    .filter_map(|held| state.live_job(held.job))
                    .flat_map(|job| self.cpus_of(job.run_id(), reserved.node));
                let kept = kept.iter().filter(|&&(lane, ..)| lane == lanes.cpu_lane);
                let busy = running.chain(kept.map(|&(_, first, count)| Slots { first, count }));
                let taken = take_slots(busy, request.cpus, lanes.cpu_slots);
                taken.into_iter().map(|slots| lanes.cpus(slots)).collect()
            } else {
                let is_kept = |card| kept.iter().any(|&(lane, ..)| lane == lanes.first + card);
                let cards = cards_for(node, reserved, is_kept);
                cards.into_iter().map(|card| lanes.card(card)).collect()
            };
            placed.push(ReservedArea { stretches, end });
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
    let mut cards: Vec<usize> = (0..node.cards.len()).collect();
    // Of the cards that would do, `why` too blames those that come free first.
    let freed = |card: usize| holder(card).map(|held| (held.end, held.start, held.job));
    cards.sort_by_key(|&card| (is_late(card), is_kept(card), freed(card)));
    let mut left = reserved.take.clone();
    cards.retain(|&card| {
        left.0[node.cards[card].class] -= 1;
        left.0[node.cards[card].class] >= 0
    });
    cards
}

/// The lowest free slots of `total`: in one piece if there is one, and as many as there are.
fn take_slots(busy: impl Iterator<Item = Slots>, mut wanted: u32, total: u32) -> Vec<Slots> {
    let mut busy: Vec<Slots> = busy.chain([Slots { first: total, count: 0 }]).collect();
    busy.sort_unstable();
    let mut gaps = Vec::new();
    let mut next = 0;
    for Slots { first, count } in busy {
        if first > next {
            gaps.push(Slots { first: next, count: first - next });
        }
        next = next.max(first + count);
    }
    if let Some(gap) = gaps.iter().find(|gap| gap.count >= wanted) {
        return vec![Slots { first: gap.first, count: wanted }];
    }
    for gap in &mut gaps {
        gap.count = gap.count.min(wanted);
        wanted -= gap.count;
    }
    gaps.retain(|gap| gap.count > 0);
    gaps
}
