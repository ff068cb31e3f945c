//! Random labs, and random things that happen in them.

use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::select;
use rota_core::command::{NodeChange, Selection};
use rota_core::job::{Action, Dependency, JobId, JobOptions, JobRef};
use rota_core::units::Span;
use rota_core::words::listed;

use crate::lab::{NODES, Rules, rules};

pub const USERS: &[&str] = &["ann", "bo", "cy", "di", "eve"];

#[derive(Clone)]
pub enum Step {
    Submit(&'static str, JobOptions),
    Update(&'static str, JobRef, JobOptions),
    Act(&'static str, Action, Selection),
    /// The nth running job exits with this code.
    End(usize, i32),
    Pass(Span),
    Reload(Rules),
    Node(&'static str, NodeChange),
    /// A node that is not simulated reports, with this many CPUs, unless it has before.
    Join(&'static str, u32),
}

/// One line for each step, without the options that were not given.
impl std::fmt::Debug for Step {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let text = match self {
            Step::Submit(user, options) => format!("{user} submits {options:?}"),
            Step::Update(user, job, options) => format!("{user} updates {job} {options:?}"),
            Step::Act(user, action, selection) => {
                format!("{user}: {action:?} {}", listed(&selection.jobs))
            }
            Step::End(nth, code) => format!("running job #{nth} exits with {code}"),
            Step::Pass(span) => format!("{span} pass"),
            Step::Reload(rules) => return write!(f, "reload {rules:?}"),
            Step::Node(node, change) => format!("{node}: {change:?}"),
            Step::Join(node, cpus) => format!("{node} joins with {cpus} CPUs"),
        };
        let given = |part: &&str| !part.ends_with(": None") && !part.ends_with(": false");
        f.write_str(
            &text
                .replace("JobOptions {", ",")
                .split(", ")
                .filter(given)
                .collect::<Vec<_>>()
                .join(", "),
        )
    }
}

fn parsed<T: std::str::FromStr<Err = String> + Clone + std::fmt::Debug>(
    texts: &'static [&'static str],
) -> impl Strategy<Value = T> {
    select(texts).prop_map(|text| text.parse().unwrap())
}

pub fn request() -> impl Strategy<Value = JobOptions> {
    (
        weighted(0.8, parsed(&["1", "1", "2", "3"])),
        weighted(0.2, parsed(&["16G", "24G"])),
        weighted(0.3, prop_oneof![9 => 1..5u32, 1 => Just(14)]),
        weighted(0.2, parsed(&["8G", "24G"])),
        weighted(0.7, parsed(&["10m", "1h", "2h", "5h"])),
        weighted(0.1, parsed(&["fast"])),
        weighted(0.1, parsed(&["licence"])),
        weighted(0.2, 2..4u32),
        weighted(0.25, parsed(&["4G", "7G", "12G"])),
    )
        .prop_map(|(gpus, vram, cpus, mem, time, constraint, gres, nodes, slice)| JobOptions {
            nodes,
            share: slice.is_some(),
            gpus,
            vram: slice.or(vram),
            cpus,
            mem,
            time,
            constraint,
            gres,
            ..JobOptions::default()
        })
}

/// A request that may also name an account, partitions and a QOS.
fn placed_request() -> impl Strategy<Value = JobOptions> {
    let named = |chance, names: &'static [&'static str]| {
        weighted(chance, select(names).prop_map(String::from))
    };
    (
        request(),
        named(0.15, &["speech", "optics"]),
        named(0.3, &["side", "side,main", "main,side"]),
        named(0.2, &["urgent"]),
        named(0.1, crate::bookings::NAMES),
    )
        .prop_map(|(request, account, partition, qos, booking)| JobOptions {
            booking,
            account,
            partition,
            qos,
            ..request
        })
}

fn job_ref() -> impl Strategy<Value = JobRef> {
    (1..25u64, weighted(0.1, 0..4u32)).prop_map(|(id, index)| JobRef { id: JobId(id), index })
}

fn dependency() -> impl Strategy<Value = Dependency> {
    let trigger = select(&["after", "afterok", "afternotok", "afterany", "aftercorr"][..]);
    let on_one = (trigger, job_ref()).prop_map(|(trigger, on)| format!("{trigger}:{on}"));
    let on_some = (prop::collection::vec(on_one, 1..3), select(&[",", "?"][..]))
        .prop_map(|(all, mark)| all.join(mark));
    prop_oneof![3 => on_some, 1 => Just("singleton".to_owned())]
        .prop_map(|text| text.parse().unwrap())
}

fn options() -> impl Strategy<Value = JobOptions> {
    let flags = (prop::bool::weighted(0.05), prop::bool::weighted(0.05), prop::bool::weighted(0.1));
    let array = weighted(0.2, parsed(&["0-3", "0-5%2", "1,3,4"]));
    (
        placed_request(),
        array,
        weighted(0.2, dependency()),
        weighted(0.1, parsed(&["now+30m"])),
        flags,
        (weighted(0.15, 1..3u32), weighted(0.15, 1..3u32)),
    )
        .prop_map(
            |(
                request,
                array,
                dependency,
                begin,
                (hold, immediate, no_requeue),
                (retries, resume),
            )| {
                JobOptions {
                    retries,
                    resume,
                    array,
                    dependency,
                    begin,
                    hold,
                    immediate,
                    no_requeue,
                    ..request
                }
            },
        )
}

pub fn time_passing() -> impl Strategy<Value = Step> {
    prop_oneof![
        (0..8usize, 0..2i32).prop_map(|(nth, code)| Step::End(nth, code)),
        parsed(&["10s", "1m", "20m", "1h", "1h", "30h"]).prop_map(Step::Pass)
    ]
}

/// `timed` is as for the rules that are reloaded.
pub fn steps(timed: bool) -> impl Strategy<Value = Vec<Step>> {
    let actor = || select(&["root", "root", "ann", "cora"][..]);
    let actions = vec![
        Action::Cancel,
        Action::Hold { lasting: None },
        Action::Hold { lasting: Some(Span::from_secs(2400)) },
        Action::Release,
        Action::Promote,
        Action::Requeue { hold: false },
    ];
    let selection = prop::collection::vec(job_ref(), 1..3)
        .prop_map(|jobs| Selection { jobs, ..Selection::default() });
    let change = (placed_request(), weighted(0.3, dependency()))
        .prop_map(|(request, dependency)| JobOptions { dependency, ..request });
    let (from, lasting) = ("now+1h".parse().unwrap(), Span::from_secs(3600));
    let node_changes = vec![
        NodeChange::Drain { reason: String::new() },
        NodeChange::Close { from, lasting, reason: String::new() },
        NodeChange::Resume,
    ];
    let step = prop_oneof![
        10 => (select(USERS), options()).prop_map(|(user, options)| Step::Submit(user, options)),
        1 => (actor(), job_ref(), change).prop_map(|(user, job, options)| Step::Update(user, job, options)),
        3 => (actor(), select(actions), selection).prop_map(|(user, action, jobs)| Step::Act(user, action, jobs)),
        3 => time_passing(),
        2 => prop_oneof![
            rules(timed).prop_map(Step::Reload),
            (select(NODES), select(node_changes)).prop_map(|(node, change)| Step::Node(node, change)),
            (select(NODES), select(&[2, 8, 16][..])).prop_map(|(node, cpus)| Step::Join(node, cpus)),
        ],
    ];
    prop::collection::vec(step, 1..70)
}
