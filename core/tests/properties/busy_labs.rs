//! Whole days in labs of three to six nodes, with owners, a preempting QOS, caps and jobs across
//! nodes. The checks read only the simulator's report, and a failure prints a scenario for `rota sim`.

use crate::*;
use rota_core::job::JobState;
use rota_core::sim::{Scenario, ScenarioSource};

const GRACE: u64 = 30;

const PEOPLE: &str = "
qos.hi.preempts = 'normal'
accounts.g0 = { users = ['u0', 'u1'], qos = 'hi' }
accounts.g1 = { users = ['u2', 'u3'], qos = 'hi' }
accounts.g2 = { users = ['u4', 'u5'], qos = 'hi' }
accounts.default.qos = 'hi'
";

/// Its line under `nodes`, and its owner's, each without the node's name.
fn node() -> impl Strategy<Value = (String, Option<String>)> {
    let hardware = (select(&[1, 2, 4, 4, 8][..]), select(&["", "", "cpus = 6,", "cpus = 16,"][..]));
    let owned = select(&["", "", "gpus = [0],", "count = 1,"][..]);
    let terms = select(&["", "", "", "keep = '10m',", "guest_min_run = '20m',"][..]);
    (hardware, weighted(0.7, (0..3u32, owned, terms))).prop_map(|((cards, cpus), owner)| {
        (
            format!("{{ {cpus} gpus = [{{ type = 't', vram = '48G', count = {cards} }}] }}"),
            owner.map(|(group, owned, terms)| format!("account = 'g{group}', {owned} {terms}")),
        )
    })
}

fn job() -> impl Strategy<Value = String> {
    // Some arrive within one grace of each other.
    let at = (0..60u64, select(&[0, 0, 10, 20][..])).prop_map(|(slot, late)| slot * 600 + late);
    let runs = (select(&[300, 1200, 3600, 10_800, 36_000][..]), 0..60u64);
    let size = (select(&[1, 1, 1, 2, 3][..]), select(&[0, 1, 1, 1, 2, 4][..]));
    let extra = select(
        &["", "", "", "", "cpus = 4,", "no_requeue = true,", "share = true, vram = '20G',"][..],
    );
    let flags = (prop::bool::weighted(0.25), prop::bool::weighted(0.3));
    (0..7u32, at, runs, size, extra, flags).prop_map(
        |(user, at, (runs, more), (nodes, each), extra, (is_urgent, has_limit))| {
            let (runs, gpus) = (runs + more, nodes * each);
            let qos = if is_urgent { "qos = 'hi'," } else { "" };
            let limit = if has_limit { format!("time = '{}s',", 2 * runs) } else { String::new() };
            format!(
                "{{ user = 'u{user}', at = '{at}s', nodes = {nodes}, gpus = {gpus}, {qos} {limit} {extra} runs = '{runs}s' }},\n"
            )
        },
    )
}

fn scenario() -> impl Strategy<Value = String> {
    let scheduler = select(
        &["", "", "", "order = 'fifo'", "backfill = 'easy'", "backfill = 'conservative'"][..],
    );
    let cap = select(
        &["", "", "limits.per_user.gpus = 6", "limits.total.gpus = 8", "limits.per_user.cpus = 12"]
            [..],
    );
    let (nodes, jobs) = (prop::collection::vec(node(), 3..=6), prop::collection::vec(job(), 0..70));
    (scheduler, cap, nodes, jobs).prop_map(|(scheduler, cap, nodes, jobs)| {
        let (mut text, mut owners) =
            (format!("scheduler = {{ {scheduler} }}\n{cap}{PEOPLE}"), String::new());
        for (nth, (node, owner)) in nodes.iter().enumerate() {
            text += &format!("nodes.n{nth} = {node}\n");
            owners.extend(owner.iter().map(|owner| format!("{{ {owner} node = 'n{nth}' }},\n")));
        }
        format!("{text}owners = [\n{owners}]\njobs = [\n{}]\n", jobs.concat())
    })
}

/// The first thing that is wrong with how the scenario runs.
fn fault(text: &str) -> Option<String> {
    let mut reports = 0;
    let simulation = Scenario::read(&ScenarioSource::new("lab", text)).unwrap().run(|_, _| {
        reports += 1;
        assert!(reports < 40, "jobs preempt each other for ever:\n{text}");
    });
    let report = simulation.report();
    let job = |id: JobId| report.jobs.iter().find(|job| job.id == id).unwrap();
    if let Some(left) = report.jobs.iter().find(|job| job.state == JobState::Pending) {
        return Some(format!("job {} never starts", left.id));
    }
    for (stopped, &(told, by)) in &simulation.preemptions {
        let (told, victim) = (told.secs(), stopped.job);
        let mut runs = (0..).zip(&job(by).runs);
        let Some((attempt, run)) = runs.find(|(_, run)| (told..=told + GRACE).contains(&run.start))
        else {
            return Some(format!("job {victim} is preempted at {told} for {by}, which waits on"));
        };
        let lost = &job(victim).runs[stopped.attempt as usize];
        if !lost.nodes.iter().any(|node| run.nodes.contains(node)) {
            return Some(format!("job {victim} is preempted for {by}, which starts elsewhere"));
        }
        if lost.owned_gpus > 0 && &*job(by).account == "default" {
            return Some(format!("job {victim} loses its own card to {by}, which owns nothing"));
        }
        let undone = simulation.preemptions.get(&RunId { job: by, attempt });
        if undone.is_some_and(|&(at, other)| other == victim && at.secs() == run.start) {
            return Some(format!("job {victim} is preempted for {by}, and stops it as it starts"));
        }
    }
    None
}

proptest! {
    #![proptest_config(ProptestConfig { cases: seeded().cases * 10, ..seeded() })]

    #[test]
    fn every_job_ends_and_each_preemption_is_for_a_start(text in scenario()) {
        if let Some(fault) = fault(&text) {
            prop_assert!(false, "{}:\n{}", fault, text);
        }
    }
}
