//! The nodes, and what running jobs hold of them. All of it derives from the configuration, the
//! nodes' reports and the job records, so none of it is stored.

pub(crate) mod amounts;
mod booked;
mod closure;
mod machine;
mod shares;
mod stock;

use amounts::{Amounts, CPUS, FIRST_GRES};
pub use booked::BookedCard;
pub(crate) use closure::ClosedReason;
pub use machine::{Drain, Machine, Window};
pub(crate) use machine::{NodeReport, Presence};
pub(crate) use shares::{Holder, OwnedAmounts, Share, ShareUsage};

use crate::config::{Config, DeskHours, MemoryRule, NodeConfig, NodeSize, Owned, Owner, Zone};
use crate::hardware::{CardInfo, Distance, Enforcement, Hardware, OutsideProcess};
use crate::hostlist::natural_order;
use crate::job::{Job, JobId, Request, Spec};
use crate::prelude::*;
use crate::units::{Mib, Span, Time};

/// The nodes in name order. Elsewhere a node is known by its position here.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Cluster {
    pub nodes: Vec<Node>,
    /// How many cards and how many CPUs the nodes have in all.
    pub size: (u64, u64),
    /// Amounts have a slot for each card. No decision depends on that, but a pass is slower.
    pub has_sharing: bool,
    /// The bookings that have not ended, by their positions in the rules.
    pub bookings: Vec<usize>,
    /// Those that are in force, each with the end of its present stretch.
    pub in_force: BTreeMap<usize, Time>,
    grace: Span,
}

/// A node as a pass sees it: its configuration, its last report and what jobs hold of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Node {
    pub name: Name,
    pub presence: Presence,
    pub drain: Option<Drain>,
    pub windows: Vec<Window>,
    pub desk: Option<DeskHours>,
    pub zone: Zone,
    /// The only users whose jobs the node may run.
    pub users: Option<Vec<Name>>,
    /// Commands from the node can carry an admin's rights.
    pub trusted: bool,
    pub enforcement: Option<Enforcement>,
    /// A matrix over positions in `cards`, row by row. Empty if no distance is known.
    distances: Vec<Distance>,
    first_card_slot: usize,
    /// Without this, jobs take none of the memory that they ask for.
    reserves_memory: bool,
    pub simulated: bool,
    pub weight: u32,
    pub features: Vec<String>,
    pub note: Option<String>,
    /// The cards in the rules that have moved or gone, in words.
    pub moved_cards: Vec<String>,
    /// The names of the node's counted resources, in the order of their slots.
    pub gres: Vec<String>,
    /// The cards in index order, without those that the configuration leaves out.
    pub cards: Vec<Card>,
    /// Positions in `cards`, smallest card first.
    pub smallest_first: Vec<usize>,
    /// For each class, the position in `cards` of its first card.
    pub first_of_each_class: Vec<usize>,
    /// The classes of the cards that nobody owns by name or has booked.
    pub unnamed_classes: Vec<usize>,
    /// Whether any card is booked, now or later.
    pub has_bookings: bool,
    /// One for each account that owns part of the node, and then for each booking that does now.
    pub shares: Vec<Share>,
    /// What each of `shares` owns by amount.
    pub allowances: Vec<OwnedAmounts>,
    /// All that the node has.
    pub installed: Amounts,
    /// `installed` less the cards that are set aside; nothing unless the node is up and undrained.
    pub capacity: Amounts,
    pub free: Amounts,
    pub holdings: BTreeMap<JobId, Holding>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Card {
    pub index: u32,
    pub info: CardInfo,
    /// The card's slot in [`Amounts`], shared with the cards that no job can tell from it.
    pub class: usize,
    /// The position in `Node::shares` of the share that names the card.
    pub owner: Option<usize>,
    /// Its bookings, now or later, by their positions in the rules.
    pub bookings: Vec<usize>,
    /// Why the card cannot be given.
    pub set_aside: Option<String>,
    pub outside: Vec<OutsideProcess>,
    /// How much of the card's memory shared jobs may have now.
    pub shareable: Mib,
    /// What a job with the whole card would find of its memory, if that is far from all.
    pub memory_left: Option<Mib>,
    /// The job that has the whole card.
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
    /// `owned`, `borrowed` and `seniority` are as in [`crate::job::Part`].
    pub seniority: Option<u32>,
    pub start: Time,
    pub end: Time,
    pub backfilled: bool,
    /// When the run was told to stop.
    pub stopped: Option<Time>,
    /// An admin put the job ahead of every tier and QOS, so none of them preempts it.
    pub put_first: bool,
}

impl Cluster {
    /// `time` decides which bookings are in force.
    pub fn new(
        config: &Config,
        reports: &BTreeMap<Name, NodeReport>,
        zone: Zone,
        time: Time,
    ) -> Cluster {
        let (mut live, mut in_force) = (BTreeMap::new(), BTreeMap::new());
        for (nth, booking) in config.bookings.iter().enumerate() {
            let Some((from, until)) = booking.term.next(time, zone) else { continue };
            live.insert(&booking.name, nth);
            if from == time {
                in_force.insert(nth, until);
            }
        }
        let mut names: BTreeSet<&Name> = config.nodes.keys().chain(reports.keys()).collect();
        names.retain(|&name| !reports.get(name).is_some_and(|report| report.machine.is_removed));
        let undeclared = NodeConfig::default();
        let unreported = NodeReport::default();
        let node = |name: &Name| {
            let owners = config.owners.iter().filter(|owner| owner.node == *name);
            let declared = config.nodes.get(name).unwrap_or(&undeclared);
            let report = reports.get(name).unwrap_or(&unreported);
            let mut node = Node::new(
                name,
                declared,
                &owners.collect::<Vec<_>>(),
                &live,
                report,
                zone,
                config.scheduler.memory,
            );
            for (&booking, &until) in &in_force {
                node.add_booked_share(booking, until, &config.bookings[booking].place);
            }
            node
        };
        let mut nodes: Vec<Node> = names.into_iter().map(node).collect();
        nodes.sort_by(|a, b| natural_order(&a.name, &b.name));
        let cards = nodes.iter().map(|node| node.cards.len() as u64).sum();
        let cpus = nodes.iter().map(|node| node.installed[CPUS] as u64).sum();
        Cluster {
            nodes,
            size: (cards, cpus),
            has_sharing: false,
            bookings: live.into_values().collect(),
            in_force,
            grace: config.scheduler.grace,
        }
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
        if !self.has_sharing {
            self.has_sharing = true;
            for node in &mut self.nodes {
                node.add_card_slots();
            }
        }
    }

    /// Books what a job holds, if it is running.
    pub fn occupy(&mut self, job: &Job) {
        let Some(run) = job.current_run() else { return };
        let put_first = job.promotion.as_ref().is_some_and(|promotion| promotion.scope.is_none());
        for (rank, part) in run.parts.iter().enumerate() {
            let Some(at) = self.position(&part.node) else { continue };
            let node = &mut self.nodes[at];
            let cards: Vec<usize> =
                part.cards.iter().filter_map(|held| node.card_at(&held.uuid)).collect();
            if !job.request().share {
                for &card in &cards {
                    node.cards[card].job = Some(job.id);
                }
            }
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
                put_first,
            };
            node.free -= &holding.take;
            node.holdings.insert(job.id, holding);
        }
    }

    /// Undoes [`Cluster::occupy`].
    pub fn vacate(&mut self, job: &Job) {
        let Some(run) = job.current_run() else { return };
        for name in run.nodes() {
            let Some(at) = self.position(name) else { continue };
            let node = &mut self.nodes[at];
            if let Some(holding) = node.holdings.remove(&job.id) {
                node.free += &holding.take;
                for card in holding.cards {
                    node.cards[card].job = None;
                }
            }
        }
    }

    /// Whether a job runs that has no time limit.
    pub fn has_job_without_limit(&self) -> bool {
        let mut holdings = self.nodes.iter().flat_map(|node| node.holdings.values());
        holdings.any(|held| held.end == Time::NEVER)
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
        bookings: &BTreeMap<&Name, usize>,
        report: &NodeReport,
        zone: Zone,
        memory: MemoryRule,
    ) -> Node {
        let Machine { hardware: reported, drain, windows, .. } = &report.machine;
        let simulated = config.simulated.is_some();
        let has_reported = reported.enforcement.is_some();
        let hardware = match (&config.simulated, &config.expected) {
            (Some(simulated), _) => simulated,
            (None, Some(expected)) if !has_reported => expected,
            _ => reported,
        };
        let pins = if simulated { None } else { report.machine.pins.as_ref() };
        let mut moved_cards = Vec::new();
        if !hardware.cards.is_empty() && (has_reported || simulated) {
            let lists = owners.iter().filter_map(|owner| owner.card_list());
            for list in lists.chain([&config.exclude_gpus]) {
                moved_cards.extend(list.moved_or_gone(name, &hardware.cards, pins));
            }
        }
        let owners: Vec<Owner> =
            owners.iter().map(|owner| owner.resolved(&hardware.cards, pins)).collect();
        let excluded: Vec<u32> =
            config.exclude_gpus.resolved(&hardware.cards, pins).indices().collect();
        // A typed figure caps a real node, and is never taken for more than the node has.
        let cpus = config.cpus.map_or(hardware.cpus, |most| most.min(hardware.cpus));
        let mem = config.mem.map_or(hardware.mem, |most| most.min(hardware.mem));
        let mut installed = Amounts::of(&[cpus.into(), mem.min(Mib::MAX).0 as i64]);
        installed.0.extend(config.gres.values().map(|&count| i64::from(count)));
        let cards =
            cards(hardware, simulated, &owners, bookings, &excluded, report, &mut installed);
        let whole = NodeSize { cards: cards.len() as u64, cpus: cpus.into(), mem: mem.0 };
        let allowance = |owner: &Owner| {
            let NodeSize { cards, cpus, mem } = owner.owned_size(whole);
            let any_cards = if matches!(owner.cards, Owned::Any(_)) { cards as i64 } else { 0 };
            OwnedAmounts { any_cards, cpus: cpus as i64, mem: mem as i64 }
        };
        let unnamed: BTreeSet<usize> =
            cards.iter().filter(|card| card.is_unnamed()).map(|card| card.class).collect();
        let mut capacity = installed.clone();
        for card in cards.iter().filter(|card| card.set_aside.is_some()) {
            capacity[card.class] -= 1;
        }
        if !matches!(report.presence, Presence::Up(_)) || drain.is_some() {
            capacity.0.fill(0);
        }
        let mut smallest_first: Vec<usize> = (0..cards.len()).collect();
        smallest_first.sort_by_key(|&at| (cards[at].info.vram, cards[at].memory_left.is_some()));
        Node {
            name: name.clone(),
            presence: report.presence,
            drain: drain.clone(),
            windows: windows.clone(),
            desk: config.desk.clone(),
            zone,
            users: config.users.clone(),
            trusted: config.trusted || report.is_server,
            enforcement: reported.enforcement.clone(),
            distances: distances(hardware, &cards),
            first_card_slot: installed.0.len(),
            reserves_memory: memory != MemoryRule::Unreserved,
            simulated,
            weight: config.weight,
            features: config.features.clone(),
            note: note(hardware, config, &moved_cards),
            moved_cards,
            gres: config.gres.keys().cloned().collect(),
            unnamed_classes: unnamed.into_iter().collect(),
            first_of_each_class: (0..installed.0.len())
                .filter_map(|class| cards.iter().position(|card| card.class == class))
                .collect(),
            allowances: owners.iter().map(allowance).collect(),
            shares: owners.iter().map(Share::of).collect(),
            has_bookings: cards.iter().any(|card| !card.bookings.is_empty()),
            cards,
            smallest_first,
            installed,
            free: capacity.clone(),
            capacity,
            holdings: BTreeMap::new(),
        }
    }

    /// Why the node gives nothing for now, in words that follow its name.
    pub fn why_unavailable(&self) -> Option<String> {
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

impl Card {
    /// The memory that is left, if a job with the whole card asks for more.
    pub fn too_little_for(&self, request: &Request) -> Option<Mib> {
        let asked = request.vram.filter(|_| !request.share)?.size;
        self.memory_left.filter(|&left| left < asked)
    }

    /// Whether the card can count towards what an account owns by count.
    pub fn is_unnamed(&self) -> bool {
        self.owner.is_none() && self.bookings.is_empty()
    }
}

/// What an admin should know of the node's cards.
fn note(hardware: &Hardware, config: &NodeConfig, moved_cards: &[String]) -> Option<String> {
    let mut notes = Vec::from_iter(hardware.note.clone());
    let count = config.expected.as_ref().map_or(0, |expected| expected.cards.len());
    if count > 0 && count != hardware.cards.len() {
        let found = crate::words::counted(hardware.cards.len(), "card");
        notes.push(format!(
            "it finds {found} and rota.toml lists {count}; \
             only with `simulated = true` are those taken as given"
        ));
    }
    notes.extend_from_slice(moved_cards);
    (!notes.is_empty()).then(|| notes.join("; "))
}

/// The cards that may be given, with a slot added to `installed` for each class of them.
fn cards(
    hardware: &Hardware,
    simulated: bool,
    owners: &[Owner],
    live: &BTreeMap<&Name, usize>,
    excluded: &[u32],
    report: &NodeReport,
    installed: &mut Amounts,
) -> Vec<Card> {
    const MISSING: &str =
        "the driver no longer lists it; if it is gone for good, run `rota config reload`";
    let mut cards: Vec<Card> = Vec::new();
    for (index, info) in (0u32..).zip(&hardware.cards) {
        if excluded.contains(&index) {
            continue;
        }
        let owner = owners.iter().position(|owner| owner.names(index));
        let booked = report.machine.booked.iter().filter(|booked| booked.uuid == info.uuid);
        let bookings: Vec<usize> = booked.filter_map(|it| live.get(&it.booking).copied()).collect();
        let condition = report.conditions.get(&info.uuid).cloned().unwrap_or_default();
        let memory_left = condition.memory_left(info);
        let alike = |card: &&Card| {
            (&card.info.model, card.info.vram, card.owner) == (&info.model, info.vram, owner)
                && card.bookings == bookings
                && card.memory_left == memory_left
        };
        let class = cards.iter().find(alike).map_or(installed.0.len(), |card| card.class);
        let width = installed.0.len().max(class + 1);
        installed.0.resize(width, 0);
        installed[class] += 1;
        let set_aside = if !simulated && report.machine.missing.contains(&info.uuid) {
            Some(hardware.note.as_deref().unwrap_or(MISSING).into())
        } else {
            condition.why_unfit()
        };
        let shareable = Mib(info.vram.0.saturating_sub(condition.withheld.0));
        let outside = if condition.trouble.is_none() { condition.outside } else { Vec::new() };
        let info = info.clone();
        cards.push(Card {
            index,
            info,
            class,
            owner,
            bookings,
            set_aside,
            outside,
            shareable,
            memory_left,
            job: None,
        });
    }
    cards
}

fn distances(hardware: &Hardware, cards: &[Card]) -> Vec<Distance> {
    let mut matrix = Vec::new();
    let at =
        |pci: &Name| cards.iter().position(|card| card.info.pci == *pci && !card.info.is_slice);
    for (one, other, distance) in &hardware.distances {
        let (Some(one), Some(other)) = (at(one), at(other)) else { continue };
        matrix.resize(cards.len() * cards.len(), Distance::Far);
        matrix[one * cards.len() + other] = *distance;
        matrix[other * cards.len() + one] = *distance;
    }
    matrix
}
