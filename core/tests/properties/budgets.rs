//! Random budgets, and a check of them that shares no code with the scheduler's.

use jiff::ToSpan;
use rota_core::job::{Run, Spec};
use rota_core::schedule::PartyUse;
use rota_core::state::{Counters, State};

use crate::*;

const HOUR: u64 = 3_600_000;
const DAY: u64 = 24 * HOUR;
const SCOPES: &[&str] = &[
    "",
    "accounts.physics.",
    "accounts.speech.",
    "partitions.side.",
    "qos.global.",
    "qos.urgent.",
];
const TABLES: &[&str] = &["total", "per_user", "except.ann.per_user"];

/// A lab's first lines, in some labs with budgets after them.
pub fn sometimes_after(
    text: impl Strategy<Value = String>,
    may_have: bool,
) -> impl Strategy<Value = String> {
    let hours = select(&[1, 3, 10, 40][..]);
    let budgets = prop::collection::btree_map((select(SCOPES), select(TABLES)), hours, 1..4);
    let budgets = weighted(0.4, (select(&["week", "month"][..]), budgets));
    (text, budgets).prop_map(move |(mut text, budgets)| {
        if may_have && let Some((period, budgets)) = budgets {
            text += &format!("cluster.period = '{period}'\n");
            for ((scope, table), hours) in budgets {
                text += &format!("{scope}limits.{table}.gpu_hours = {hours}\n");
            }
        }
        text
    })
}

fn lab_with_budgets() -> impl Strategy<Value = lab::Lab> {
    lab(true).prop_filter("it has no budget", |lab| lab.text.contains("gpu_hours"))
}

/// Every launch so far, with what its job was at the time.
#[derive(Default)]
struct Launches(Vec<(RunId, Spec)>);

impl Launches {
    /// In how many of the job's scopes a budget is spent at this time.
    fn spent(&self, world: &World, lab: &str, spec: &Spec, partition: &str, at: Time) -> usize {
        let hours = |scope: &str, table: &str| -> Option<u64> {
            let key = format!("{scope}limits.{table}.gpu_hours = ");
            lab.lines().find_map(|line| line.strip_prefix(&key)?.parse().ok())
        };
        let from = period_start(lab, at);
        let used = |scope: &str, user: Option<&str>| -> u64 {
            let each = self.0.iter().map(|(id, other)| (run_of(world, *id), other));
            each.filter(|(run, other)| {
                covers(scope, other, &run.partition) && user.is_none_or(|user| *other.user == *user)
            })
            .map(|(run, _)| {
                let end = run.end.map_or(at, |(end, _)| end.min(at));
                let thousandths: u32 = run.parts.iter().map(|part| part.portion).sum();
                end.0.saturating_sub(run.start.0.max(from)) * u64::from(thousandths)
            })
            .sum()
        };
        let is_spent = |scope: &&&str| {
            let own = hours(scope, "except.ann.per_user").filter(|_| &*spec.user == "ann");
            let budgets = [
                (hours(scope, "total"), None),
                (own.or(hours(scope, "per_user")), Some(&*spec.user)),
            ];
            covers(scope, spec, partition)
                && budgets.iter().any(|&(max, user)| {
                    max.is_some_and(|max| used(scope, user) >= max * HOUR * 1000)
                })
        };
        SCOPES.iter().filter(is_spent).count()
    }
}

fn run_of(world: &World, id: RunId) -> Run {
    world.job(id.job).runs[id.attempt as usize].clone()
}

fn covers(scope: &str, spec: &Spec, partition: &str) -> bool {
    match scope {
        "accounts.physics." => ["optics", "plasma"].contains(&&*spec.account),
        "accounts.speech." => &*spec.account == "speech",
        "partitions.side." => partition == "side",
        "qos.global." => partition == "main",
        "qos.urgent." => &*spec.qos == "urgent",
        _ => true,
    }
}

/// Time 0 is the midnight before Monday, the first of June 2026.
fn period_start(lab: &str, at: Time) -> u64 {
    let days = at.0 / DAY;
    let today = jiff::civil::date(2026, 6, 1) + (days as i64).days();
    let into = if lab.contains("period = 'week'") { days % 7 } else { today.day() as u64 - 1 };
    (days - into) * DAY
}

proptest! {
    #![proptest_config(seeded())]

    /// Some days pass between steps, so that periods end, and the server restarts there.
    #[test]
    fn no_job_starts_on_a_spent_budget_or_waits_on_one_that_is_not(
        mut lab in lab_with_budgets(),
        steps in steps(true),
        days in prop::collection::vec(weighted(0.08, select(&[1, 6, 13][..])), 70),
    ) {
        let (mut world, mut launches) = (World::new(&lab.text), Launches::default());
        let pause = |days: Option<u64>| days.map(|days| Step::Pass(rota_core::units::Span(days * DAY)));
        let steps = steps.into_iter().zip(days).flat_map(|(step, days)| [Some(step), pause(days)]);
        for step in steps.flatten().chain(pause(Some(40))) {
            let since = world.effects.len();
            if let Step::Pass(_) = step {
                world.restart();
            }
            if let (Ok(_), Step::Reload(rules)) = (world.apply(&step), &step) {
                lab = rules.on(&lab.text);
            }
            for &effect in &world.effects[since..] {
                let Effect::Launch(id) = effect else { continue };
                let (spec, run) = (Spec::clone(&world.job(id.job).spec), run_of(&world, id));
                let spent = launches.spent(&world, &lab.text, &spec, &run.partition, run.start);
                prop_assert!(run.gpus() == 0 || spent == 0, "job {} started at {:?}", id.job, run.start);
                launches.0.push((id, spec));
            }
        }
        for job in world.pending() {
            let why = explain::why(&world.state, world.cx(), job.id.into()).unwrap();
            if why.limit.is_some_and(|limit| limit.resource == "gpu_hours") {
                let mut spent = job.spec.partitions.iter().map(|name| launches.spent(&world, &lab.text, &job.spec, name, world.now));
                prop_assert!(spent.any(|scopes| scopes > 0), "job {}: {}", job.id, why.text);
            }
        }
    }

    /// A run does not record its QOS, so the jobs keep theirs here.
    #[test]
    fn the_history_gives_an_upgraded_lab_the_use_that_its_ledger_lacks(lab in lab_with_budgets(), mut steps in steps(true)) {
        steps.retain(|step| !matches!(step, Step::Update(..)));
        let world = played(&lab.text, &steps);
        let ended = || world.archive.0.values().map(|job| Job::clone(job));
        let ran = ended().chain(world.state.live_jobs().cloned()).filter(|job| !job.runs.is_empty());
        let uses = ran.map(|job| PartyUse { account: job.spec.account.clone(), user: Some(job.spec.user.clone()), at: world.now, ..PartyUse::default() });
        let live = world.state.live_jobs().cloned();
        let mut upgraded = State::restore(world.state.config().clone(), Counters::default(), live, uses);
        let budgets = |state: &State| rota_core::view::budgets(state, world.now, &Default::default());
        for _restart in 0..2 {
            upgraded.count_earlier_runs(world.now, ended());
            prop_assert_eq!(budgets(&upgraded), budgets(&world.state));
        }
    }
}
