//! Cards, nodes and accounts, as commands and pages show them.

use crate::cluster::amounts::{CPUS, MEM};
use crate::cluster::{Node, Presence, Window};
use crate::config::{Account, Config, Scope};
use crate::hardware::{Enforcement, OutsideProcess, Vendor};
use crate::job::JobId;
use crate::prelude::*;
use crate::state::State;
use crate::units::{Mib, Time};
use crate::words::worded_enum;

worded_enum! {
    #[cfg_attr(test, derive(ts_rs::TS))]
    GpuState {
        Free = "free",
        Busy = "busy",
        Outside = "outside",
        Unhealthy = "unhealthy",
        /// The card is sound, and its node takes no jobs.
        Unavailable = "unavailable",
        /// Only one user can have the card, since their desk hours are in force.
        Reserved = "reserved",
    }
}

worded_enum! {
    #[cfg_attr(test, derive(ts_rs::TS))]
    NodeState { Up = "up", Silent = "silent", Down = "down", Drained = "drained" }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct GpuView {
    /// As `ws1:0`, which is also the label of its lane on a timeline.
    pub id: String,
    #[serde(rename = "type")]
    pub kind: Name,
    pub model: Name,
    pub vram_mib: u64,
    pub uuid: Name,
    pub pci: Name,
    pub state: GpuState,
    pub jobs: Vec<JobId>,
    pub outside: Vec<OutsideProcess>,
    pub vendor: Vendor,
    /// What the jobs that share the card asked for in all, if there are any.
    pub shared_mib: Option<u64>,
    pub shared: bool,
    /// Whether the card is held by a job that is doing nothing with it.
    pub idle: bool,
    /// The core has no samples, so the server fills in this field and the next.
    pub used_mib: Option<u64>,
    /// From 0 to 100.
    pub utilisation: Option<u8>,
    /// The account that owns the card by name.
    pub owner: Option<Name>,
    pub simulated: bool,
    /// Why the card cannot be given to a job.
    pub note: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct NodeView {
    pub name: Name,
    pub state: NodeState,
    pub simulated: bool,
    pub gpus: i64,
    pub gpus_free: i64,
    pub cpus: i64,
    pub cpus_free: i64,
    pub mem_mib: i64,
    pub mem_free_mib: i64,
    /// What jobs hold. On a node that is out of use, the rest is not free.
    pub cpus_used: i64,
    pub mem_used_mib: i64,
    pub features: Vec<String>,
    pub weight: u32,
    pub partitions: Vec<Name>,
    pub gres: BTreeMap<String, i64>,
    pub jobs: Vec<JobId>,
    /// Why the node sees no cards, or not all of them.
    pub note: Option<String>,
    /// Why the node is drained.
    pub reason: Option<String>,
    pub silent_since: Option<u64>,
    pub enforcement: Option<Enforcement>,
    pub maintenance: Vec<WindowView>,
    /// The present or next desk hours, during which the node is one user's alone.
    pub desk: Option<WindowView>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct WindowView {
    pub from: u64,
    pub until: u64,
    /// For desk hours, the user.
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AccountView {
    pub name: Name,
    pub parent: Option<Name>,
    pub depth: usize,
    pub shares: u32,
    pub users: Vec<Name>,
    pub coordinators: Vec<Name>,
    pub qos: Vec<Name>,
    /// By keys such as `per_user.gpus`: counts, M, seconds or GPU seconds. JSON has GPU hours.
    #[serde(serialize_with = "super::budgets::with_gpu_hours")]
    pub limits: BTreeMap<String, u64>,
    pub gpus_in_use: u64,
}

/// Part of a sentence. A terminal and a browser each write a time in their own zone.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(untagged)]
pub enum Phrase {
    Text(String),
    /// Seconds since the epoch.
    Time(u64),
}

impl GpuView {
    /// The state, with a closer word for a busy card.
    pub fn state_word(&self) -> String {
        match self.state {
            GpuState::Busy if self.idle => "idle".into(),
            GpuState::Busy if self.shared => "shared".into(),
            state => state.to_string(),
        }
    }

    /// The card's memory as people know it.
    pub fn size(&self) -> String {
        let size = Mib(self.vram_mib);
        size.sold_as().map_or_else(|| size.rough(), |sold| sold.to_string())
    }
}

impl NodeView {
    /// Why the node takes no jobs, now or at some later time.
    pub fn remarks(&self) -> Vec<Vec<Phrase>> {
        let text = |text: &str| Phrase::Text(text.into());
        let during = |what: &str, window: &WindowView| {
            let (from, until) = (Phrase::Time(window.from), Phrase::Time(window.until));
            vec![text(&format!("{what} from ")), from, text(" to "), until]
        };
        let mut all = Vec::new();
        if let Some(since) = self.silent_since {
            let jobs = if self.jobs.is_empty() { "" } else { "; its jobs may still be running" };
            all.push(vec![text("silent since "), Phrase::Time(since), text(jobs)]);
        }
        if let Some(reason) = &self.reason
            && reason.starts_with("drained")
        {
            all.push(vec![text(reason)]);
        }
        for window in &self.maintenance {
            let mut remark = during("maintenance", window);
            remark.push(text(format!(" {}", window.reason).trim_end()));
            all.push(remark);
        }
        all.extend(self.desk.iter().map(|own| during(&format!("{}'s alone", own.reason), own)));
        all
    }

    /// The free and the whole amount of cards, CPUs and memory, each as `2/4`.
    pub fn free_amounts(&self) -> [String; 3] {
        let memory = |mib: i64| Mib(mib.max(0) as u64).rough();
        [
            format!("{}/{}", self.gpus_free, self.gpus),
            format!("{}/{}", self.cpus_free, self.cpus),
            format!("{}/{}", memory(self.mem_free_mib), memory(self.mem_mib)),
        ]
    }
}

pub fn gpus(state: &State, now: Time) -> Vec<GpuView> {
    let of_node = |node| {
        let closure = closure(node, now);
        (0..node.cards.len()).map(move |card| gpu_view(state, node, card, closure.as_ref()))
    };
    state.cluster().nodes.iter().flat_map(of_node).collect()
}

pub fn nodes(state: &State, now: Time) -> Vec<NodeView> {
    state.cluster().nodes.iter().map(|node| node_view(node, state.config(), now)).collect()
}

/// Each account comes just after its parent.
pub fn accounts(state: &State) -> Vec<AccountView> {
    let config = state.config();
    let mut all: Vec<&Account> = config.accounts.all.values().collect();
    all.sort_by(|a, b| a.lineage.iter().rev().cmp(b.lineage.iter().rev()));
    let view = |account: &Account| {
        let name = &account.lineage[0];
        let limits =
            config.limits.iter().filter(|limit| limit.scope == Scope::Account(name.clone()));
        let limits = limits.filter_map(|limit| {
            let max = limit.usual.as_ref()?.max?;
            Some((limit.key(), limit.resource.whole(max)))
        });
        let running = state.jobs().running();
        let running = running.filter(|job| config.accounts.is_within(&job.spec.account, name));
        AccountView {
            name: name.clone(),
            parent: account.lineage.get(1).cloned(),
            depth: account.lineage.len() - 1,
            shares: account.shares,
            users: account.users.clone(),
            coordinators: account.coordinators.clone(),
            qos: account.qos.clone(),
            limits: limits.collect(),
            gpus_in_use: running.map(|job| u64::from(job.request().gpus)).sum(),
        }
    };
    all.into_iter().map(view).collect()
}

fn maintenance_at(node: &Node, now: Time) -> Option<&Window> {
    node.windows.iter().find(|window| (window.from..window.until).contains(&now))
}

/// What keeps people off a whole node: the state of its unused cards, and words that follow its name.
fn closure(node: &Node, now: Time) -> Option<(GpuState, String)> {
    if let Some(why) = node.why_unavailable() {
        return Some((GpuState::Unavailable, why));
    }
    if let Some(Window { reason, .. }) = maintenance_at(node, now) {
        let colon = if reason.is_empty() { "" } else { ": " };
        return Some((GpuState::Unavailable, format!("has maintenance{colon}{reason}")));
    }
    let desk = node.desk.as_ref()?;
    let (from, _) = desk.hours.next(now, node.zone)?;
    (from <= now)
        .then(|| (GpuState::Reserved, format!("is {}'s alone during desk hours", desk.user)))
}

fn gpu_view(
    state: &State,
    node: &Node,
    at: usize,
    closure: Option<&(GpuState, String)>,
) -> GpuView {
    let card = &node.cards[at];
    let jobs: Vec<JobId> = node.holders(at).map(|held| held.job).collect();
    let slices = node.holders(at).map(|held| Some(held.spec.request.slice()?.0));
    let shared_mib = slices.sum::<Option<u64>>().filter(|&sum| sum > 0);
    let of_node = closure.map(|(_, why)| format!("its node {why}"));
    let notes = card.set_aside.clone().into_iter().chain(of_node);
    let note = notes.reduce(|own, of_node| format!("{own}; {of_node}"));
    GpuView {
        id: node.card_id(card),
        kind: card.info.kind.clone(),
        model: card.info.model.clone(),
        vram_mib: card.info.vram.0,
        uuid: card.info.uuid.clone(),
        pci: card.info.pci.clone(),
        state: match closure {
            _ if card.set_aside.is_some() && card.outside.is_empty() => GpuState::Unhealthy,
            _ if !jobs.is_empty() => GpuState::Busy,
            _ if !card.outside.is_empty() => GpuState::Outside,
            Some(&(state, _)) => state,
            None => GpuState::Free,
        },
        idle: jobs.iter().filter_map(|&job| state.live_job(job)).any(|job| state.is_idle(job)),
        jobs,
        outside: card.outside.clone(),
        vendor: card.info.vendor,
        shared: shared_mib.is_some(),
        shared_mib,
        used_mib: None,
        utilisation: None,
        owner: card.owner.and_then(|share| node.shares[share].account()).cloned(),
        simulated: node.simulated,
        note,
    }
}

fn node_view(node: &Node, config: &Config, now: Time) -> NodeView {
    let view = |(from, until): (Time, Time), reason: &str| WindowView {
        from: from.secs(),
        until: until.secs(),
        reason: reason.into(),
    };
    let window = maintenance_at(node, now);
    let reason = node.drain.as_ref().map(ToString::to_string).or(window.map(|window| {
        format!("maintenance: {}", window.reason).trim_end_matches([':', ' ']).into()
    }));
    let installed = |name: &String| Some((name.clone(), node.installed.0[node.gres_slot(name)?]));
    let maintenance = |window: &Window| view((window.from, window.until), &window.reason);
    let desk = node.desk.as_ref();
    let partitions = config.partitions.iter().filter(|partition| partition.has_node(&node.name));
    NodeView {
        name: node.name.clone(),
        state: match node.presence {
            Presence::Down | Presence::Clearing => NodeState::Down,
            Presence::Silent(_) => NodeState::Silent,
            Presence::Up(_) if reason.is_some() => NodeState::Drained,
            Presence::Up(_) => NodeState::Up,
        },
        reason,
        enforcement: node.enforcement.clone(),
        silent_since: match node.presence {
            Presence::Silent(since) => Some(since.secs()),
            _ => None,
        },
        maintenance: node.windows.iter().map(maintenance).collect(),
        desk: desk.and_then(|desk| Some(view(desk.hours.next(now, node.zone)?, &desk.user))),
        simulated: node.simulated,
        gpus: node.gpus_in(&node.installed),
        gpus_free: if closure(node, now).is_some() { 0 } else { node.gpus_in(&node.free).max(0) },
        cpus: node.installed[CPUS],
        cpus_free: node.free[CPUS].max(0),
        mem_mib: node.installed[MEM],
        mem_free_mib: node.free[MEM].max(0),
        cpus_used: node.capacity[CPUS] - node.free[CPUS],
        mem_used_mib: node.capacity[MEM] - node.free[MEM],
        features: node.features.clone(),
        weight: node.weight,
        partitions: partitions.map(|partition| partition.name.clone()).collect(),
        gres: node.gres.iter().filter_map(installed).collect(),
        jobs: node.holdings.keys().copied().collect(),
        note: node.note.clone(),
    }
}
