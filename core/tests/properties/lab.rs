//! Random labs, and a check of their limits that shares no code with the scheduler's.

use std::collections::BTreeMap;

use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::select;
use rota_core::job::Job;
use rota_core::state::State;

/// ann is in two accounts, cy in one, and di in none. cora coordinates physics.
const PEOPLE: &str = "
accounts.optics = { parent = 'physics', users = ['ann', 'bo'], qos = 'urgent' }
accounts.plasma = { parent = 'physics', users = ['eve'] }
accounts.speech.users = ['ann', 'cy']
accounts.physics.coordinators = ['cora']
partitions.main.default = true
partitions.main.qos = 'global'
qos.global.priority = 0
";

#[derive(Clone, Debug)]
pub struct Rule {
    /// The dotted path of its scope's table.
    scope: &'static str,
    per: &'static str,
    key: &'static str,
    max: u64,
}

/// The names that nodes can have. The first is always there, and is simulated.
pub const NODES: &[&str] = &["a", "b", "c", "d", "e", "f"];

#[derive(Clone, Debug)]
pub struct Lab {
    pub text: String,
    pub rules: Vec<Rule>,
    /// A booking counts as two owners, since even a guest that may borrow it does not preempt for it.
    pub owners: usize,
}

/// A lab without its nodes. LAST stands for the last of those that are simulated.
#[derive(Clone, Debug)]
pub struct Rules(Lab);

fn node() -> impl Strategy<Value = String> {
    (4..12u32, 2..4u32, 1..3u32, any::<bool>()).prop_map(move |(cpus, small, big, fast)| {
        let features = if fast { "features = 'fast', gres = 'licence:2', " } else { "" };
        let cards = format!("{{ type = 'small', vram = '16G', count = {small} }}, {{ type = 'big', vram = '40G', count = {big} }}");
        format!("{{ simulated = true, links = [[0, 1]], cpus = {cpus}, mem = '48G', {features}gpus = [{cards}] }}")
    })
}

/// One to six. Those that are `late` come last, and may have less than is declared when they report.
fn nodes(late: usize) -> impl Strategy<Value = String> {
    let declared =
        select(&["{ cpus = 16 }", "{ gpus = [{ type = 'big', vram = '40G', count = 2 }] }"][..]);
    let simulated = prop_oneof![1..3usize, 3..=6 - late]
        .prop_flat_map(|count| prop::collection::vec(node(), count));
    (simulated, prop::collection::vec(declared, 0..=late)).prop_map(|(simulated, late)| {
        let tables = simulated.iter().map(String::as_str).chain(late);
        NODES.iter().zip(tables).map(|(name, table)| format!("nodes.{name} = {table}\n")).collect()
    })
}

fn scheduler(order: &'static [&'static str]) -> impl Strategy<Value = String> {
    let backfill = select(&["predict", "predict", "predict", "easy", "conservative", "none"][..]);
    let placement = select(&["pack", "pack", "first-fit", "spread"][..]);
    (select(order), backfill, placement).prop_map(|(order, backfill, placement)| {
        format!("scheduler = {{ order = '{order}', backfill = '{backfill}', placement = '{placement}', max_wait = '3h' }}{PEOPLE}")
    })
}

/// Hardware, backfill and placement, with no rules between people.
pub fn plain(order: &'static [&'static str]) -> impl Strategy<Value = String> {
    (scheduler(order), nodes(0))
        .prop_map(|(scheduler, nodes)| format!("{scheduler}{nodes}partitions.side.nodes = 'a'\n"))
}

fn rule() -> impl Strategy<Value = Rule> {
    let scope = select(
        &[
            "",
            "accounts.physics.",
            "accounts.speech.",
            "partitions.side.",
            "qos.global.",
            "qos.urgent.",
        ][..],
    );
    let amount = select(
        &[
            ("gpus", 2),
            ("gpus", 3),
            ("gpus:big", 1),
            ("vram", 57_344),
            ("cpus", 4),
            ("mem", 24_576),
            ("running", 2),
            ("queued", 6),
        ][..],
    );
    (scope, select(&["total", "per_user"][..]), amount).prop_map(|(scope, per, (key, max))| Rule {
        scope,
        per,
        key,
        max,
    })
}

/// With `timed`, owners may keep cards and spare young guests, and there may be budgets.
pub fn lab(timed: bool) -> impl Strategy<Value = Lab> {
    (rules(timed), nodes(2)).prop_map(|(rules, nodes)| rules.on(&nodes))
}

impl Rules {
    /// For the nodes that a lab's text declares.
    pub fn on(&self, lab: &str) -> Lab {
        let nodes: Vec<&str> = lab.lines().filter(|line| line.starts_with("nodes.")).collect();
        let last = NODES[nodes.iter().rposition(|line| line.contains("simulated")).unwrap()];
        let text = format!("{}{}\n", self.0.text.replace("LAST", last), nodes.join("\n"));
        Lab { text, ..self.0.clone() }
    }
}

pub fn rules(timed: bool) -> impl Strategy<Value = Rules> {
    let extra =
        if timed { &["", "", ", keep = '15m'", ", guest_min_run = '15m'"][..] } else { &[""][..] };
    let optics = weighted(
        0.6,
        (select(&["gpus = [0]", "gpus = [2]", "count = 1", "gpus = [0, 2]"][..]), select(extra)),
    );
    let speech = weighted(
        0.3,
        select(
            &["node = 'a', gpus = [1]", "node = 'LAST', gpus = [1]", "node = 'LAST', count = 1"][..],
        ),
    );
    let ranks = (
        select(&["", "partitions.side.tier = 2", "partitions.side.preempts = 'main'"][..]),
        select(&["priority = 0", "priority = 5", "preempts = 'normal'"][..]),
        select(&["'a'", "'LAST'"][..]),
    );
    (
        crate::budgets::sometimes_after(scheduler(&["fifo", "fairshare", "short-first"]), timed),
        prop::collection::vec(rule(), 0..4),
        optics,
        speech,
        ranks,
        weighted(0.3, crate::bookings::tables()),
    )
        .prop_map(|(mut text, mut rules, optics, speech, (side, urgent, side_nodes), bookings)| {
            rules.sort_by_key(|rule| (rule.scope, rule.per, rule.key));
            rules.dedup_by_key(|rule| (rule.scope, rule.per, rule.key));
            for Rule { scope, per, key, max } in &rules {
                text += &format!("{scope}limits.{per}.'{key}' = {max}\n");
            }
            let optics = optics.map(|(cards, extra)| {
                format!("{{ account = 'optics', node = 'a', {cards}{extra} }}")
            });
            let owners: Vec<String> = optics
                .into_iter()
                .chain(speech.map(|cards| format!("{{ account = 'speech', {cards} }}")))
                .collect();
            text += &format!("partitions.side.nodes = {side_nodes}\n{side}\nqos.urgent.{urgent}\nowners = [{}]\n", owners.join(", "));
            text += bookings.as_deref().unwrap_or_default();
            let booked = bookings.map_or(0, |tables| 2 * tables.matches("name").count());
            Rules(Lab { text, rules, owners: owners.len() + booked })
        })
}

impl Rule {
    fn covers(&self, job: &Job) -> bool {
        let in_partition = |name: &str| match job.current_run() {
            Some(run) if self.key != "queued" => *run.partition == *name,
            _ => job.spec.partitions.contains(&name.into()),
        };
        match self.scope {
            "accounts.physics." => ["optics", "plasma"].contains(&&*job.spec.account),
            "accounts.speech." => &*job.spec.account == "speech",
            "partitions.side." => in_partition("side"),
            "qos.global." => in_partition("main"),
            "qos.urgent." => &*job.spec.qos == "urgent",
            _ => true,
        }
    }

    pub fn check(&self, state: &State) {
        let mut used: BTreeMap<&str, u64> = BTreeMap::new();
        for job in state
            .live_jobs()
            .filter(|job| self.covers(job) && (self.key == "queued" || job.current_run().is_some()))
        {
            let cards = job
                .current_run()
                .iter()
                .flat_map(|run| &run.parts)
                .flat_map(|part| state.cards_of(part).unwrap())
                .collect::<Vec<_>>();
            let nodes = u64::from(job.request().nodes);
            *used.entry(if self.per == "total" { "" } else { &job.spec.user }).or_default() +=
                match self.key {
                    "gpus" | "gpus:big" => {
                        let counted = cards
                            .iter()
                            .filter(|(_, card)| self.key == "gpus" || &*card.kind == "big");
                        counted
                            .map(|(_, card)| {
                                1000 * job.request().slice().unwrap_or(card.vram).0 / card.vram.0
                            })
                            .sum()
                    }
                    "vram" => cards
                        .iter()
                        .map(|(_, card)| job.request().slice().unwrap_or(card.vram).0)
                        .sum(),
                    "cpus" => u64::from(job.request().cpus) * nodes,
                    "mem" => job.request().host_memory().map_or(0, |size| size.0) * nodes,
                    _ => job.count.into(),
                };
        }
        assert!(used.values().all(|&used| used <= self.max * if self.key.starts_with("gpus") { 1000 } else { 1 }), "{self:?} is exceeded: {used:?}");
    }
}
