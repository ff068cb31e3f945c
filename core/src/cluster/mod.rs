//! The nodes, and what running jobs hold of them. All of it derives from the configuration, the
//! nodes' reports and the job records, so none of it is stored.

pub(crate) mod amounts;
mod closure;
mod machine;
mod shares;
mod stock;

use crate::hardware::{CardInfo, Distance, Enforcement, Hardware, Outsider};
use amounts::{Amounts, FIRST_GRES};
pub(crate) use closure::Closure;
pub use machine::{Drain, Machine, Window};
pub(crate) use machine::{NodeReport, Presence};
pub(crate) use shares::{Allowance, Share, Tenancy};

use crate::config::{CardList, Config, Desk, NodeConfig, Owned, Owner, Zone};
use crate::hostlist::natural_order;
use crate::job::{Job, JobId, Spec};
use crate::prelude::*;
use crate::units::{Mib, Span, Time};

/// The nodes in name order. Elsewhere a node is known by its position here.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Cluster {
    pub nodes: Vec<Node>,
    /// All its cards, and all its CPUs.
    pub size: (u64, u64),
    /// Its nodes have a slot for each card. No decision depends on that, but a pass is slower.
    pub has_sharing: bool,
    grace: Span,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Node {
    pub name: Name,
    pub presence: Presence,
    pub drain: Option<Drain>,
    pub windows: Vec<Window>,
    pub desk: Option<Desk>,
    pub zone: Zone,
    pub users: Option<Vec<String>>,
    /// Commands on it can carry an admin's rights.
    pub trusted: bool,
    pub enforcement: Option<Enforcement>,
    /// Between positions in `cards`, row by row. Empty if nothing is known.
    distances: Vec<Distance>,
    first_card_slot: usize,
    pub simulated: bool,
    pub weight: u32,
    pub features: Vec<String>,
    pub note: Option<String>,
    /// The cards in the rules that have moved or gone, in words.
    pub moved_cards: Vec<String>,
    pub gres: Vec<String>,
    /// In index order, without those that the configuration leaves out.
    pub cards: Vec<Card>,
    /// Positions in `cards`, smallest card first.
    pub smallest_first: Vec<usize>,
    /// Positions in `cards`.
    pub first_of_each_class: Vec<usize>,
    /// The classes of the cards that nobody owns by name.
    pub unnamed_classes: Vec<usize>,
    pub shares: Vec<Share>,
    /// By share.
    pub allowances: Vec<Allowance>,
    /// All that it has.
    pub installed: Amounts,
    /// All that it could give today: nothing unless it is up and not drained, and no card that is set aside.
    pub capacity: Amounts,
    pub free: Amounts,
    pub holdings: BTreeMap<JobId, Holding>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Card {
    pub index: u32,
    pub info: CardInfo,
    /// Its slot in [`Amounts`], which it shares with the cards that no job can tell from it.
    pub class: usize,
    /// The share that names it.
    pub owner: Option<usize>,
    /// Why it cannot be given.
    pub set_aside: Option<String>,
    pub outside: Vec<Outsider>,
    /// What shared jobs may have of it now.
    pub shareable: Mib,
    /// The job that has all of it.
    pub job: Option<JobId>,
}

/// What one run holds of a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Holding {
    pub job: JobId,
    /// Which of the run's nodes this is.
    pub rank: usize,
    pub spec: Arc<Spec>,
    pub partition: Name,
    pub take: Amounts,
    /// Positions in the node's `cards`.
    pub cards: Vec<usize>,
    pub owned: u32,
    pub borrowed: u32,
    /// As in [`crate::job::Part`].
    pub seniority: Option<u32>,
    pub start: Time,
    pub end: Time,
    pub backfilled: bool,
    /// When it was told to stop.
    pub stopped: Option<Time>,
    /// An admin put it ahead of every tier and QOS, so none of them preempts it.
    pub put_first: bool,
}

impl Cluster {
    pub fn new(config: &Config, reports: &BTreeMap<Name, NodeReport>, zone: Zone) -> Cluster {
        let names: BTreeSet<&Name> = config.nodes.keys().chain(reports.keys()).collect();
        let (undeclared, unheard) = (NodeConfig::default(), NodeReport::default());
        let node = |name: &Name| {
            let owners: Vec<&Owner> =
                config.owners.iter().filter(|owner| owner.node == *name).collect();
            Node::new(
                name,
                config.nodes.get(name).unwrap_or(&undeclared),
                &owners,
                reports.get(name).unwrap_or(&unheard),
                zone,
            )
        };
        let mut nodes: Vec<Node> = names.into_iter().map(node).collect();
        nodes.sort_by(|a, b| natural_order(&a.name, &b.name));
        let size = nodes.iter().fold((0, 0), |(cards, cpus), node| {
            (cards + node.cards.len() as u64, cpus + node.installed.0[amounts::CPUS] as u64)
        });
        Cluster { nodes, size, has_sharing: false, grace: config.scheduler.grace }
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        let order = |node: &Node| {
            if *node.name == *name {
                core::cmp::Ordering::Equal
            } else {
                natural_order(&node.name, name)
            }
        };
        self.nodes.binary_search_by(order).ok()
    }

    pub fn allow_sharing(&mut self) {
        if !core::mem::replace(&mut self.has_sharing, true) {
            self.nodes.iter_mut().for_each(Node::add_card_slots);
        }
    }

    /// Books what a job holds, if it is running.
    pub fn occupy(&mut self, job: &Job) {
        let Some(run) = job.current_run() else { return };
        for (rank, part) in run.parts.iter().enumerate() {
            let Some(at) = self.position(&part.node) else { continue };
            let node = &mut self.nodes[at];
            let cards: Vec<usize> =
                part.cards.iter().filter_map(|held| node.card_at(&held.uuid)).collect();
            cards
                .iter()
                .filter(|_| !job.request().share)
                .for_each(|&card| node.cards[card].job = Some(job.id));
            let holding = Holding {
                job: job.id,
                rank,
                spec: job.spec.clone(),
                partition: run.partition.clone(),
                take: node.held(job.request(), &cards),
                cards,
                owned: part.owned,
                borrowed: part.borrowed,
                seniority: part.seniority,
                start: run.start,
                end: job.expected_end(self.grace),
                backfilled: run.backfilled,
                stopped: job.stop().map(|stop| stop.since),
                put_first: job
                    .promotion
                    .as_ref()
                    .is_some_and(|promotion| promotion.scope.is_none()),
            };
            node.free -= &holding.take;
            node.holdings.insert(job.id, holding);
        }
    }

    /// Undoes [`Cluster::occupy`].
    pub fn vacate(&mut self, job: &Job) {
        for name in job.current_run().into_iter().flat_map(|run| run.nodes()) {
            let Some(at) = self.position(name) else { continue };
            let node = &mut self.nodes[at];
            if let Some(holding) = node.holdings.remove(&job.id) {
                node.free += &holding.take;
                holding.cards.iter().for_each(|&card| node.cards[card].job = None);
            }
        }
    }

    /// Whether a job runs that has no time limit.
    pub fn has_endless_job(&self) -> bool {
        self.nodes
            .iter()
            .flat_map(|node| node.holdings.values())
            .any(|held| held.end == Time::NEVER)
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.position(name).map(|at| &self.nodes[at])
    }
}

impl Node {
    fn new(
        name: &Name,
        config: &NodeConfig,
        owners: &[&Owner],
        report: &NodeReport,
        zone: Zone,
    ) -> Node {
        let Machine { hardware, drain, windows, .. } = &report.machine;
        let (has_spoken, expected) = (hardware.enforcement.is_some(), config.expected.as_ref());
        let hardware =
            config.simulated.as_ref().or(expected.filter(|_| !has_spoken)).unwrap_or(hardware);
        let listed = expected.map(|expected| expected.cards.len());
        let surprise = listed.filter(|&count| count > 0 && count != hardware.cards.len()).map(|count| {
            let found = crate::words::counted(hardware.cards.len(), "card");
            format!("it finds {found} and rota.toml lists {count}; only with `simulated = true` are those taken as given")
        });
        let pins = if config.simulated.is_some() { None } else { report.machine.pins.as_ref() };
        let lists =
            owners.iter().filter_map(|owner| owner.card_list()).chain([&config.exclude_gpus]);
        let is_known = !hardware.cards.is_empty() && (has_spoken || config.simulated.is_some());
        let moved_cards: Vec<String> = if is_known {
            lists.flat_map(|list| list.surprises(name, &hardware.cards, pins)).collect()
        } else {
            Vec::new()
        };
        let owners: Vec<Owner> =
            owners.iter().map(|owner| owner.resolved(&hardware.cards, pins)).collect();
        let excluded = config.exclude_gpus.resolved(&hardware.cards, pins);
        // A typed figure caps a real node, and is never taken for more than the node has.
        let cpus = config.cpus.map_or(hardware.cpus, |most| most.min(hardware.cpus));
        let mem = config.mem.map_or(hardware.mem, |most| most.min(hardware.mem));
        let mut installed = Amounts::of(&[cpus.into(), mem.min(Mib::LARGEST).0 as i64]);
        installed.0.extend(config.gres.values().map(|&count| i64::from(count)));
        let cards = cards(hardware, config, (&owners, &excluded), report, &mut installed);
        let allowance = |owner: &Owner| {
            let [count, cpus, mem] =
                owner.amounts([cards.len() as u64, cpus.into(), mem.0]).map(|amount| amount as i64);
            Allowance {
                any_cards: if matches!(owner.cards, Owned::Any(_)) { count } else { 0 },
                cpus,
                mem,
            }
        };
        let share = |&Owner { ref account, keep, guest_min_run, ref place, .. }: &Owner| Share {
            account: account.clone(),
            keep,
            guest_min_run,
            place: place.clone(),
        };
        let unnamed: BTreeSet<usize> =
            cards.iter().filter(|card| card.owner.is_none()).map(|card| card.class).collect();
        let mut capacity = installed.clone();
        for card in cards.iter().filter(|card| card.set_aside.is_some()) {
            capacity.0[card.class] -= 1;
        }
        if !matches!(report.presence, Presence::Up(_)) || drain.is_some() {
            capacity.0.fill(0);
        }
        let mut smallest_first: Vec<usize> = (0..cards.len()).collect();
        smallest_first.sort_by_key(|&card| cards[card].info.vram);
        Node {
            name: name.clone(),
            presence: report.presence,
            drain: drain.clone(),
            windows: windows.clone(),
            desk: config.desk.clone(),
            zone,
            users: config.users.clone(),
            trusted: config.trusted || report.is_server,
            enforcement: report.machine.hardware.enforcement.clone(),
            distances: distances(hardware, &cards),
            first_card_slot: installed.0.len(),
            simulated: config.simulated.is_some(),
            weight: config.weight,
            features: config.features.clone(),
            note: hardware
                .note
                .iter()
                .cloned()
                .chain(surprise)
                .chain(moved_cards.clone())
                .reduce(|a, b| format!("{a}; {b}")),
            moved_cards,
            gres: config.gres.keys().cloned().collect(),
            unnamed_classes: unnamed.into_iter().collect(),
            first_of_each_class: (0..installed.0.len())
                .filter_map(|class| cards.iter().position(|card| card.class == class))
                .collect(),
            shares: owners.iter().map(share).collect(),
            allowances: owners.iter().map(allowance).collect(),
            cards,
            smallest_first,
            installed,
            free: capacity.clone(),
            capacity,
            holdings: BTreeMap::new(),
        }
    }

    /// Why it gives nothing for now, as what follows its name.
    pub fn absence(&self) -> Option<String> {
        match (self.presence, &self.drain) {
            (Presence::Down, _) => Some("is down".into()),
            (Presence::Silent(_), _) => Some("is silent".into()),
            (Presence::Clearing, _) => Some("is stopping jobs that were given up".into()),
            (Presence::Up(_), Some(drain)) => {
                Some(format!("{} {drain}", if drain.by.is_some() { "is" } else { "has" }))
            }
            (Presence::Up(_), None) => None,
        }
    }

    pub fn has_topology(&self) -> bool {
        !self.distances.is_empty()
    }

    pub fn distance(&self, one: usize, other: usize) -> Distance {
        self.distances.get(one * self.cards.len() + other).copied().unwrap_or(Distance::Far)
    }

    /// The jobs that hold any of a card.
    pub fn holders(&self, card: usize) -> impl Iterator<Item = &Holding> {
        self.holdings.values().filter(move |held| held.cards.contains(&card))
    }

    pub fn card_at(&self, uuid: &Name) -> Option<usize> {
        self.cards.iter().position(|card| card.info.uuid == *uuid)
    }

    pub fn gres_slot(&self, name: &str) -> Option<usize> {
        self.gres.iter().position(|known| known == name).map(|at| FIRST_GRES + at)
    }

    pub fn card_id(&self, card: &Card) -> String {
        format!("{}:{}", self.name, card.index)
    }
}

/// The cards that may be given, with a slot added to `installed` for each class of them.
fn cards(
    hardware: &Hardware,
    config: &NodeConfig,
    (owners, excluded): (&[Owner], &CardList),
    report: &NodeReport,
    installed: &mut Amounts,
) -> Vec<Card> {
    let mut cards: Vec<Card> = Vec::new();
    for (index, info) in (0u32..).zip(&hardware.cards) {
        if excluded.indices().any(|named| named == index) {
            continue;
        }
        let owner = owners.iter().position(|owner| owner.names(index));
        let alike = |card: &&Card| {
            (&card.info.model, card.info.vram, card.owner) == (&info.model, info.vram, owner)
        };
        let class = cards.iter().find(alike).map_or(installed.0.len(), |card| card.class);
        let width = installed.0.len().max(class + 1);
        installed.0.resize(width, 0);
        installed.0[class] += 1;
        let condition = report.conditions.get(&info.uuid).cloned().unwrap_or_default();
        let is_missing = config.simulated.is_none() && report.machine.missing.contains(&info.uuid);
        let missing = is_missing.then(|| {
            hardware.note.clone().unwrap_or(
                "the driver no longer lists it; if it is gone for good, run `rota config reload`"
                    .into(),
            )
        });
        let (set_aside, shareable) = (
            missing.or(condition.objection()),
            Mib(info.vram.0.saturating_sub(condition.withheld.0)),
        );
        let outside = if condition.trouble.is_none() { condition.outside } else { Vec::new() };
        cards.push(Card {
            index,
            info: info.clone(),
            class,
            owner,
            set_aside,
            outside,
            shareable,
            job: None,
        });
    }
    cards
}

fn distances(hardware: &Hardware, cards: &[Card]) -> Vec<Distance> {
    let mut matrix = Vec::new();
    let at =
        |pci: &Name| cards.iter().position(|card| card.info.pci == *pci && !card.info.is_slice);
    for (one, other, distance) in hardware
        .distances
        .iter()
        .filter_map(|(one, other, distance)| Some((at(one)?, at(other)?, *distance)))
    {
        matrix.resize(cards.len() * cards.len(), Distance::Far);
        (matrix[one * cards.len() + other], matrix[other * cards.len() + one]) =
            (distance, distance);
    }
    matrix
}
