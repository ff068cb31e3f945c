//! A job preempts only for a start.

use crate::*;
use rota_core::command::Caller;
use rota_core::config::{Config, Source};
use rota_core::explain::{self, Reason, Why};
use rota_core::hardware::{EnforcedBy, Enforcement, Hardware};
use rota_core::job::{JobId, JobOptions, JobState, Refusal};
use rota_core::sim::{Scenario, ScenarioSource};
use rota_core::state::{Context, MemoryArchive, State};
use rota_core::units::{Mib, Time};

const TWO: &str = "
nodes.'ws[1-2]' = { simulated = true, gpus = [{ type = 'a', vram = '24G', count = 4 }] }
qos.deadline.preempts = 'normal'
accounts = { optics.users = 'ann', vision = { users = 'bo', qos = 'deadline' } }
";

fn with_owner(owned: &str) -> String {
    format!("{TWO}owners = [{{ account = 'optics', node = 'ws1', {owned} }}]")
}

#[test]
fn nobody_is_stopped_who_would_return_for_another_of_the_nodes() {
    check(
        &with_owner(""),
        "{ user = 'ann', gpus = 1, time = '8h' }, { user = 'ann', gpus = 4, runs = '11h', expect = { preempted = 0 } },
         { user = 'bo', at = '481m', qos = 'deadline', nodes = 2, gpus = 4, runs = '20m', expect = { start = '11h' } }",
    );
}

#[test]
fn nobody_is_stopped_who_would_return_for_the_share_of_another_victim() {
    check(
        "nodes.ws1 = { simulated = true, gpus = [{ type = 'a', vram = '24G', count = 2 }] }
         nodes.ws2 = { simulated = true, gpus = [{ type = 'a', vram = '24G', count = 3 }] }
         qos.deadline.preempts = 'normal'
         accounts = { optics.users = 'ann', vision = { users = 'bo', qos = 'deadline' } }
         owners = [{ account = 'vision', node = 'ws1', gpus = [0] }, { account = 'optics', node = 'ws2', count = 1 }]",
        "{ user = 'cy', gpus = 1, nodelist = 'ws1', runs = '30m' },
         { user = 'ann', at = '1m', nodes = 2, gpus = 2, runs = '9h' },
         { user = 'ann', at = '2m', gpus = 2, runs = '2h', expect = { on = 'ws2', preempted = 0 } },
         { user = 'bo', at = '1h', qos = 'deadline', nodes = 2, gpus = 4, runs = '20m', expect = { preempted = 0 } }",
    );
}

#[test]
fn nobody_is_stopped_who_would_return_for_the_share_of_a_job_that_is_stopping() {
    check(
        "nodes.ws1 = { simulated = true, gpus = [{ type = 'a', vram = '24G', count = 3 }] }
         nodes.ws2 = { simulated = true, gpus = [{ type = 'a', vram = '24G', count = 1 }] }
         qos.deadline.preempts = 'normal'
         accounts = { optics.users = 'ann', plasma.users = 'cy', vision = { users = 'bo', qos = 'deadline' } }
         owners = [{ account = 'optics', node = 'ws1', count = 1 }, { account = 'plasma', node = 'ws2' }]",
        "{ user = 'ann', nodes = 2, gpus = 2, runs = '9h' },
         { user = 'ann', at = '1m', gpus = 2, runs = '2h', expect = { preempted = 0 } },
         { user = 'cy', at = '1h', gpus = 1, runs = '9h' },
         { user = 'bo', at = '1h10s', qos = 'deadline', no_requeue = true, gpus = 2, runs = '20m' }",
    );
}

#[test]
fn another_victim_is_stopped_in_its_place() {
    check(
        &with_owner(""),
        "{ user = 'ann', gpus = 4, runs = '1h' }, { user = 'cy', gpus = 2, runs = '9h', expect = { preempted = 1 } },
         { user = 'ann', at = '30m', gpus = 2, runs = '9h', expect = { preempted = 0 } },
         { user = 'bo', at = '2h', qos = 'deadline', nodes = 2, gpus = 4, runs = '20m', expect = { start = '2h30s' } }",
    );
}

#[test]
fn an_owner_that_arrives_during_the_grace_reclaims_after_the_start() {
    check(
        &with_owner(""),
        "{ user = 'bo', qos = 'deadline', gpus = 4, runs = '9h' }, { user = 'cy', gpus = 4, runs = '9h', expect = { on = 'ws1' } },
         { user = 'bo', at = '1h', qos = 'deadline', gpus = 4, runs = '1h', expect = { start = '1h30s', preempted = 1 } },
         { user = 'ann', at = '1h10s', gpus = 4, runs = '1h', expect = { start = '1h1m' } }",
    );
}

#[test]
fn a_victim_whose_share_comes_free_during_the_grace_reclaims_after_the_start() {
    check(
        &with_owner("count = 1"),
        "{ user = 'ann', gpus = 1, runs = '1h10s', expect = { on = 'ws1' } },
         { user = 'bo', qos = 'deadline', gpus = 4, runs = '9h' },
         { user = 'ann', at = '1m', gpus = 2, runs = '9h', expect = { preempted = 1 } },
         { user = 'bo', at = '1h', qos = 'deadline', gpus = 3, runs = '1h', expect = { start = '1h30s', preempted = 1 } }",
    );
}

/// Ann's account owns four of twelve CPUs, and this many cards.
fn with_share(cards: u32) -> String {
    format!(
        "nodes.ws1 = {{ simulated = true, cpus = 12, gpus = [{{ type = 'a', vram = '24G', count = 4 }}] }}
         qos = {{ deadline.preempts = ['normal', 'high'], high.priority = 10 }}
         accounts.optics = {{ users = 'ann', qos = ['normal', 'high', 'deadline'] }}
         accounts.vision = {{ users = 'bo', qos = 'deadline' }}
         owners = [{{ account = 'optics', node = 'ws1', count = {cards}, cpus = 4 }}]"
    )
}

#[test]
fn a_job_that_starts_during_the_grace_does_not_take_the_share_that_was_reclaimed() {
    for (gpus, urgent) in [(1, "gpus = 3"), (0, "cpus = 8")] {
        for at in ["1h", "1h10s"] {
            check(
                &with_share(1),
                &format!(
                    "{{ user = 'cy', cpus = 11, runs = '9h' }},
                     {{ user = 'ann', at = '{at}', cpus = 1, gpus = {gpus}, runs = '2h', expect = {{ preempted = 1 }} }},
                     {{ user = 'ann', at = '1h', qos = 'high', cpus = 4, gpus = {gpus}, runs = '1h', expect = {{ start = '1h30s', preempted = 0 }} }},
                     {{ user = 'bo', at = '70m', qos = 'deadline', no_requeue = true, {urgent}, runs = '1h' }}"
                ),
            );
        }
    }
}

#[test]
fn of_two_jobs_that_start_together_the_first_served_keeps_the_share() {
    check(
        &with_share(2),
        "{ user = 'ann', gpus = 2, runs = '2h' },
         { user = 'ann', qos = 'high', gpus = 1, runs = '1h', expect = { preempted = 0 } },
         { user = 'bo', at = '10m', qos = 'deadline', no_requeue = true, gpus = 2, runs = '1h' }",
    );
}

#[test]
fn an_older_guest_does_not_take_the_share_from_a_job_that_started_on_it() {
    check(
        &with_share(1),
        "{ user = 'ann', cpus = 2, runs = '30m' },
         { user = 'ann', at = '1m', cpus = 4, runs = '9h', expect = { preempted = 1 } },
         { user = 'ann', at = '2m', cpus = 2, runs = '9h', expect = { preempted = 0 } },
         { user = 'bo', at = '1h', qos = 'deadline', no_requeue = true, cpus = 8, runs = '1h' }",
    );
}

#[test]
fn a_job_across_nodes_is_safe_from_a_qos_by_its_share_of_one() {
    check(
        &with_owner(""),
        "{ user = 'ann', nodes = 2, gpus = 8, runs = '5h', expect = { preempted = 0 } },
         { user = 'bo', at = '1h', qos = 'deadline', gpus = 1, runs = '1h', expect = { start = '5h' } }",
    );
}

#[test]
fn a_later_namesake_does_not_undo_a_singletons_claim() {
    check(
        TWO,
        "{ user = 'cy', gpus = 4, runs = '9h', count = 2 },
         { name = 'x', user = 'bo', at = '1h', qos = 'deadline', dependency = 'singleton', gpus = 4, runs = '1h', expect = { start = '1h30s' } },
         { name = 'x', user = 'bo', at = '1h10s', runs = '1h' }",
    );
}

/// A state that is driven by hand, at one instant.
struct Lab(State);

impl Lab {
    fn config(rules: &str) -> Config {
        Config::read(&Source::new("lab", rules)).unwrap()
    }

    fn with<T>(&mut self, step: impl FnOnce(&mut State, Context) -> T) -> T {
        let cx = Context { now: Time(1), archive: &MemoryArchive::default() };
        let answer = step(&mut self.0, cx);
        self.0.schedule(cx);
        self.0.take_effects();
        answer
    }

    fn submit(&mut self, user: &str, options: JobOptions) -> Result<JobId, Refusal> {
        let caller = Caller::local(user.into(), false);
        self.with(|state, cx| {
            state.submit(cx, &caller, &options, explain::why_not_now).map(|accepted| accepted.id)
        })
    }

    fn why(&mut self, job: JobId) -> Why {
        self.with(|state, cx| explain::why(state, cx, job.into()).unwrap())
    }
}

#[test]
fn a_claim_lapses_when_a_reload_takes_its_node_out_of_the_partition() {
    let rules = |node: &str| Lab::config(&format!("{TWO}partitions.main.nodes = '{node}'"));
    let mut lab = Lab(State::new(rules("ws1")));
    lab.0.all_nodes_up();
    let four = JobOptions { gpus: "4".parse().ok(), ..JobOptions::default() };
    lab.submit("cy", four.clone()).unwrap();
    let urgent = lab.submit("bo", JobOptions { qos: Some("deadline".into()), ..four }).unwrap();
    assert_eq!(lab.why(urgent).reason, Some(Reason::Preempting));
    lab.with(|state, _| state.reconfigure(rules("ws2")).unwrap());
    let run = lab.0.live_job(urgent).unwrap().current_run().unwrap();
    assert_eq!(run.place(), "ws2:0,1,2,3");
}

#[test]
fn why_names_a_job_that_is_leaving_a_claimants_limit_on_another_node() {
    let mut lab = Lab(State::new(Lab::config(TWO)));
    lab.0.all_nodes_up();
    let four = JobOptions { gpus: "4".parse().ok(), ..JobOptions::default() };
    let urgent = JobOptions { qos: Some("deadline".into()), ..four.clone() };
    let victims = [(); 2].map(|()| lab.submit("cy", four.clone()).unwrap());
    let urgent = [(); 2].map(|()| lab.submit("bo", urgent.clone()).unwrap());
    let capped = Lab::config(&format!("{TWO}limits.total.gpus = 8"));
    lab.with(|state, _| state.reconfigure(capped).unwrap());
    // The first claim and both victims count towards the limit, which leaves nothing for the second.
    assert_eq!(urgent.map(|job| lab.why(job).blocked_by), [&victims[..1], &victims]);
}

fn join_without_cards(lab: &mut Lab, node: &str, cpus: u32) {
    let [devices, memory, pinning, vram] = [EnforcedBy::Watched; 4];
    let enforcement = Some(Enforcement { devices, memory, cpus: pinning, vram, note: None });
    lab.with(|state, cx| {
        let hardware = Hardware { cpus, mem: Mib(1024), enforcement, ..Hardware::default() };
        state.describe_node(cx, &node.into(), hardware, true, None);
        state.node_up(cx.now, &node.into(), None);
    });
}

#[test]
fn a_job_waits_for_the_cards_that_its_node_does_not_find() {
    let mut lab = Lab(State::new(Lab::config(
        "nodes.ws1 = { simulated = true, cpus = 1, gpus = [{ type = 'a', vram = '24G' }] }
         nodes.ws2 = { cpus = 2, gpus = [{ type = 'a', vram = '24G', count = 2 }] }",
    )));
    let options = JobOptions { gpus: "1".parse().ok(), cpus: Some(2), ..JobOptions::default() };
    let job = lab.submit("ann", options).unwrap();
    join_without_cards(&mut lab, "ws2", 2);
    let why = lab.why(job);
    assert!(why.reason.is_some());
    assert!(
        why.text.contains("ws2 finds 0 of the 2 cards that rota.toml gives it"),
        "{}",
        why.text
    );
}

#[test]
fn a_job_waits_for_a_declared_cpu_node_and_fails_if_that_turns_out_smaller() {
    let mut lab = Lab(State::new(Lab::config("nodes.big.cpus = 64")));
    let cpus = |cpus| JobOptions { cpus: Some(cpus), ..JobOptions::default() };
    assert!(lab.submit("ann", cpus(65)).unwrap_err().to_string().contains("the most is 64"));
    let (large, small) =
        (lab.submit("ann", cpus(48)).unwrap(), lab.submit("ann", cpus(32)).unwrap());
    assert!(lab.why(large).text.contains("big is down"));
    join_without_cards(&mut lab, "big", 32);
    let told =
        "failed: it can never start, now that big has joined: no node has 48 CPUs; the most is 32";
    assert!(lab.why(large).text.contains(told));
    assert!(lab.0.live_job(small).unwrap().current_run().is_some());
}

#[test]
fn owners_and_preemptors_across_nodes_come_to_an_end() {
    let source = ScenarioSource::new("lab", include_str!("endless-pass.toml"));
    let report = Scenario::read(&source).unwrap().run(|_, _| {}).report();
    assert!(report.jobs.iter().all(|job| job.state == JobState::Completed));
}

/// Both running jobs are the owner's, and neither is on its share, so the urgent job cannot borrow.
#[test]
fn nobody_is_stopped_only_to_leave_an_owners_cpus_idle() {
    crate::check(
        "nodes.ws1 = { cpus = 4, mem = '64G', gpus = [{ type = 'small', vram = '8G' }, { type = 'big', vram = '24G' }] }
         owners = [{ account = 'optics', node = 'ws1', gpus = [0] }]
         accounts = { optics.users = ['ann'], default.qos = 'urgent' }
         qos.urgent.preempts = 'normal'",
        "{ user = 'ann', vram = '20G', time = '9h', expect = { preempted = 1 } },
         { user = 'ann', cpus = 2, mem = '40G', time = '2h', expect = { preempted = 0 } },
         { user = 'bo', at = '1h', qos = 'urgent', vram = '20G', time = '1h', expect = { start = '2h30s' } }",
    );
}
