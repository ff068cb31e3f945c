//! Limits, preemption and promotion.

use crate::*;
use rota_core::job::{JobOptions, Request, Stop, StopPurpose};
use rota_core::units::Span;
use rota_core::view::NodeView;

/// The jobs that were told to stop at this instant, by the job that they make way for.
fn new_victims(world: &World, since: usize) -> BTreeMap<JobId, Vec<Job>> {
    let mut victims: BTreeMap<JobId, Vec<Job>> = BTreeMap::new();
    for effect in &world.effects[since..] {
        if let Effect::Preempt(run) = effect
            && let victim = world.job(run.job)
            && let Some(&Stop { since, purpose: StopPurpose::Preempt { by }, .. }) = victim.stop()
            && since == world.now
        {
            victims.entry(by).or_default().push(victim);
        }
    }
    victims
}

/// Whether the claimant would be short of CPUs, memory or licences if this victim stayed.
fn is_short_beside(world: &World, claimant: &Job, victim: &Job, node: &NodeView) -> bool {
    let stays = |job: &&Job| match (job.current_run(), &job.claim) {
        (Some(run), _) => {
            run.nodes().any(|name| *name == node.name)
                && (job.id == victim.id
                    || !matches!(job.stop(), Some(Stop { purpose: StopPurpose::Preempt { by }, .. }) if *by == claimant.id))
        }
        (_, claim) => claim
            .as_ref()
            .is_some_and(|claim| claim.parts.iter().any(|part| part.node == node.name)),
    };
    let sum = |part: fn(&Request) -> i64| {
        world.state.live_jobs().filter(stays).map(|job| part(job.request())).sum::<i64>()
    };
    sum(|request| request.cpus.into()) > node.cpus
        || sum(|request| request.host_memory().map_or(0, |size| size.0 as i64)) > node.mem_mib
        || sum(|request| request.gres.values().sum::<u32>().into()) > 2
}

fn starts_outside(world: &World, inside: impl Fn(&Job) -> bool) -> Vec<(JobId, Time)> {
    world
        .archive
        .0
        .values()
        .filter(|job| !inside(job))
        .map(|job| (job.id, job.runs[0].start))
        .collect()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_limit_is_ever_exceeded(lab in lab(true), steps in steps(true)) {
        let mut world = World::new(&lab.text);
        world.rules = lab.rules;
        steps.iter().for_each(|step| drop(world.apply(step)));
        world.run_until(Time::NEVER);
    }

    #[test]
    fn no_preemption_is_needless(mut lab in lab(true), steps in steps(true)) {
        let mut world = World::new(&lab.text);
        for step in &steps {
            let since = world.effects.len();
            // A job that has preempted starts on its claim, even if an owner then stops it at once.
            let claimants: Vec<_> = world.state.live_jobs().filter(|job| job.claim.is_some()).map(|job| job.id).collect();
            if let (Ok(_), Step::Reload(rules)) = (world.apply(step), step) {
                lab = rules.on(&lab.text);
            }
            for (by, victims) in new_victims(&world, since) {
                let (claimant, mut later) = (world.job(by), world.clone());
                // One that may not borrow can start on an owner's idle CPUs, which its victims make good.
                if claimant.current_run().is_some() {
                    let repays_an_owner = lab.owners > 0 && !claimant.spec.requeueable;
                    prop_assert!(repays_an_owner || world.state.live_jobs().any(|other| other.claim.is_some()));
                    continue;
                }
                prop_assert!(claimant.claim.is_some(), "job {} preempted, and gave up its claim at once", by);
                later.run_until(world.now + world.state.config().scheduler.grace);
                prop_assert!(next_start(&later, &claimant).is_some(), "job {} preempted, and did not start", by);
                // What a job must leave to other owners is beyond this sum.
                let is_simple = lab.owners == 0 || (lab.owners == 1 && claimant.spec.requeueable);
                for victim in victims.iter().filter(|_| is_simple) {
                    let run = victim.current_run().unwrap();
                    let claimed = claimant.claim.iter().flat_map(|claim| &claim.parts).flat_map(|part| &part.cards);
                    let loses_a_card = claimed.into_iter().any(|card| run.parts.iter().any(|part| part.cards.contains(card)));
                    let is_short = rota_core::view::nodes(&world.state, world.now).iter().any(|node| is_short_beside(&world, &claimant, victim, node));
                    prop_assert!(loses_a_card || is_short, "job {} need not stop for {}", victim.id, by);
                    let is_reclaimed = claimants.contains(&victim.id) && claimant.claim.as_ref().is_some_and(|claim| claim.as_owner);
                    prop_assert!(is_reclaimed || run.start < world.now || world.effects[..since].contains(&Effect::Launch(victim.run_id())), "job {} was started only to be stopped", victim.id);
                }
            }
        }
    }

    /// The jobs are alike, so that a turn is a start time.
    #[test]
    fn a_promotion_moves_nobody_outside_its_scope(
        lab in plain(&["fifo", "fairshare", "short-first"]),
        jobs in prop::collection::vec((select(USERS), weighted(0.3, select(&["0-2", "0-6"][..])), select(&[0, 0, 60, 1500][..])), 10..30),
        promoter in select(&["cora", "cora", "ann", "bo"][..]),
        promoted in prop::collection::vec(5..50u64, 1..6),
    ) {
        let mut plain = World::new(&format!("{lab}qos.urgent.priority = 0"));
        for (user, array, pause) in jobs {
            let job = JobOptions { gpus: Some("2".parse().unwrap()), time: Some("1h".parse().unwrap()), array: array.map(|text| text.parse().unwrap()), ..JobOptions::default() };
            plain.apply(&Step::Submit(user, job)).unwrap();
            plain.apply(&Step::Pass(Span::from_secs(pause))).unwrap();
        }
        let mut changed = plain.clone();
        for id in promoted {
            let _ = changed.apply(&Step::Act(promoter, Action::Promote, Selection { jobs: vec![JobId(id).into()], ..Selection::default() }));
        }
        plain.run_until(Time::NEVER);
        changed.run_until(Time::NEVER);
        let inside = |job: &Job| if promoter == "cora" { ["optics", "plasma"].contains(&&*job.spec.account) } else { &*job.spec.user == promoter };
        prop_assert_eq!(starts_outside(&plain, inside), starts_outside(&changed, inside));
    }
}
