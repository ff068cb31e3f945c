//! What must hold whatever the lab and whatever happens in it. Every step also checks the state's
//! invariants, and that a refused command has changed nothing.

mod bookings;
mod budgets;
mod busy_labs;
mod generate;
mod lab;
mod replay;
mod sharing;
mod world;

use std::collections::{BTreeMap, BTreeSet};

use generate::*;
use lab::{NODES, lab, plain};
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use rota_core::command::{Effect, NodeChange, Selection};
use rota_core::explain::{self, Reason};
use rota_core::job::{Action, Finish, Job, JobId, RunId};
use rota_core::state::Context;
use rota_core::units::Time;
use world::{World, caller};

fn seeded() -> ProptestConfig {
    let scale: u32 = std::env::var("ROTA_TEST_SCALE").map_or(1, |scale| scale.parse().unwrap());
    ProptestConfig {
        cases: 200 * scale,
        rng_seed: RngSeed::Fixed(7682),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn played(lab: &str, steps: &[Step]) -> World {
    let mut world = World::new(lab);
    steps.iter().for_each(|step| drop(world.apply(step)));
    world
}

fn as_root(world: &mut World, action: Action, jobs: impl IntoIterator<Item = JobId>) {
    let selection =
        Selection { jobs: jobs.into_iter().map(Into::into).collect(), ..Selection::default() };
    let _ = world.state.act(
        Context { now: world.now, archive: &world.archive },
        &caller("root"),
        action,
        &selection,
    );
}

fn end_runs(world: &mut World, jobs: &[JobId]) {
    let stopped: Vec<RunId> =
        world.state.running_jobs().filter(|job| jobs.contains(&job.id)).map(Job::run_id).collect();
    stopped.into_iter().for_each(|run| world.end(run, Finish::Stopped(None)));
}

/// When the job began the run after those that it has had.
fn next_start(later: &World, job: &Job) -> Option<Time> {
    later.job(job.id).runs.get(job.runs.len()).map(|run| run.start)
}

/// New rules or a smaller node can leave a job that no wait will help. `why` must say so.
fn is_stranded(world: &World, job: &Job) -> bool {
    let why = explain::why(&world.state, world.cx(), job.id.into()).unwrap();
    why.text.starts_with("It can never start as things are")
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn restoring_at_any_step_changes_no_later_decision(lab in lab(true), steps in steps(true)) {
        let (mut steady, mut restarted) = (World::new(&lab.text), World::new(&lab.text));
        for step in &steps {
            restarted.restart();
            restarted.settle();
            prop_assert_eq!(steady.apply(step), restarted.apply(step));
            prop_assert_eq!(&steady.effects, &restarted.effects);
            prop_assert_eq!(&steady.archive, &restarted.archive);
            prop_assert!(steady.state.live_jobs().eq(restarted.state.live_jobs()));
        }
    }

    #[test]
    fn every_job_ends_and_each_run_is_launched_once(lab in lab(true), steps in steps(true)) {
        let mut world = played(&lab.text, &steps);
        let live: Vec<JobId> = world.state.live_jobs().flat_map(Job::singles).map(|job| job.id).collect();
        as_root(&mut world, Action::Release, live);
        world.settle();
        for node in NODES {
            let _ = world.apply(&Step::Node(node, NodeChange::Resume));
            world.apply(&Step::Join(node, 8)).unwrap();
        }
        for _ in 0..1000 {
            world.run_until(Time::NEVER);
            let stranded: Vec<JobId> = world.pending().iter().filter(|job| is_stranded(&world, job)).map(|job| job.id).collect();
            if stranded.is_empty() && world.state.running_jobs().next().is_none() {
                break;
            }
            as_root(&mut world, Action::Cancel, stranded);
            world.apply(&Step::End(0, 0)).unwrap();
        }
        prop_assert_eq!(world.state.live_jobs().collect::<Vec<_>>(), Vec::<&Job>::new());
        let launches: Vec<RunId> = world.effects.iter().filter_map(|e| if let Effect::Launch(run) = e { Some(*run) } else { None }).collect();
        prop_assert_eq!(launches.iter().collect::<BTreeSet<_>>().len(), launches.len());
        prop_assert_eq!(world.archive.0.values().map(|job| job.runs.len()).sum::<usize>(), launches.len());
    }

    #[test]
    fn whys_estimate_is_exact_if_nothing_else_arrives(lab in lab(true), steps in steps(true)) {
        let world = played(&lab.text, &steps);
        let mut later = world.clone();
        later.run_until(Time::NEVER);
        for job in world.pending() {
            let why = explain::why(&world.state, world.cx(), job.id.into()).unwrap();
            prop_assert!(why.reason.is_some());
            prop_assert!(why.estimated_start.is_none_or(|latest| why.likely_start.is_some_and(|at| (world.now.secs()..=latest).contains(&at))));
            prop_assert_eq!(why.estimated_start, next_start(&later, &job).map(Time::secs), "job {}: {}", job.id, why.text);
        }
    }

    #[test]
    fn removing_the_blockers_that_why_names_starts_the_job(lab in lab(false), steps in steps(false)) {
        let world = played(&lab.text, &steps);
        // A booking that is short takes the cards that come free, and only a job that may borrow gets those.
        let is_short = rota_core::view::bookings(&world.state, world.now).iter().any(|it| it.usable < it.gpus);
        for job in world.pending().into_iter().filter(|job| job.spec.requeueable || !is_short) {
            let why = explain::why(&world.state, world.cx(), job.id.into()).unwrap();
            if matches!(why.reason, Some(Reason::Resources | Reason::Priority | Reason::Limit | Reason::Preempting)) && !is_stranded(&world, &job) {
                let mut cleared = world.clone();
                as_root(&mut cleared, Action::Cancel, why.blocked_by.clone());
                end_runs(&mut cleared, &why.blocked_by);
                cleared.settle();
                prop_assert_eq!(next_start(&cleared, &job), Some(world.now), "job {}: {} Then: {:?}", job.id, why.text, explain::why(&cleared.state, cleared.cx(), job.id.into()));
            }
        }
    }

    #[test]
    fn later_jobs_never_delay_the_first_in_line(
        lab in plain(&["fifo"]),
        steps in prop::collection::vec(prop_oneof![3 => request().prop_map(|job| Step::Submit("ann", job)), 1 => time_passing()], 1..60),
    ) {
        let (mut world, mut promises) = (World::new(&format!("{lab}qos.urgent.priority = 0")), Vec::new());
        for step in &steps {
            let _ = world.apply(step);
            if let Some(first) = world.pending().into_iter().next() {
                promises.extend(explain::why(&world.state, world.cx(), first.id.into()).unwrap().estimated_start.map(|at| (first, at)));
            }
        }
        world.run_until(Time::NEVER);
        for (job, promised) in promises {
            prop_assert!(next_start(&world, &job).is_some_and(|start| start.secs() <= promised), "job {}", job.id);
        }
    }
}
