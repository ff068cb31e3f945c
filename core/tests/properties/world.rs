//! A scheduler with a stand-in for its store and its nodes.

use std::collections::BTreeMap;

use rota_core::cluster::Machine;
use rota_core::command::{Caller, Effect, RunEnd};
use rota_core::config::{Config, Source};
use rota_core::explain;
use rota_core::hardware::{EnforcedBy, Enforcement, Hardware};
use rota_core::job::{EndFacts, Finish, Job, JobId, Refusal, Rerun, RunId, Status};
use rota_core::schedule::PartyUse;
use rota_core::state::{Context, Counters, MemoryArchive, State};
use rota_core::units::Time;
use rota_core::words::Name;

use crate::generate::Step;

#[derive(Clone)]
pub struct World {
    pub state: State,
    lab: String,
    machines: BTreeMap<Name, Machine>,
    pub now: Time,
    pub archive: MemoryArchive,
    stored: BTreeMap<JobId, Job>,
    uses: BTreeMap<(Name, Option<Name>), PartyUse>,
    counters: Counters,
    /// Every order given to the nodes so far.
    pub effects: Vec<Effect>,
    /// Checked after every step.
    pub rules: Vec<crate::lab::Rule>,
}

pub fn caller(user: &str) -> Caller {
    Caller::local(user.into(), user == "root")
}

fn config(lab: &str) -> Config {
    Config::read(&Source::new("lab", lab)).unwrap()
}

fn with_nodes_up(mut state: State, now: Time) -> State {
    for (name, node) in state.config().nodes.clone() {
        if node.simulated.is_some() || state.machine(&name).is_some_and(has_joined) {
            state.node_up(now, &name, Some("boot".into()));
        }
    }
    state
}

fn has_joined(machine: &Machine) -> bool {
    machine.hardware.enforcement.is_some()
}

/// What a real node says of itself.
fn hardware(node: &str, cpus: u32) -> Hardware {
    let gpus = "[{ type = 'big', vram = '40G', count = 2 }]";
    let like =
        config(&format!("nodes.{node} = {{ simulated = true, cpus = {cpus}, gpus = {gpus} }}"));
    let [devices, memory, cpus, vram] = [EnforcedBy::Watched; 4];
    let enforcement = Some(Enforcement { devices, memory, cpus, vram, note: None });
    Hardware { enforcement, ..like.nodes[node].simulated.clone().unwrap() }
}

impl World {
    pub fn new(lab: &str) -> World {
        let state = with_nodes_up(State::new(config(lab)), Time(0));
        let counters = Counters::default();
        let mut world = World {
            state,
            lab: lab.into(),
            machines: BTreeMap::new(),
            now: Time(0),
            archive: MemoryArchive::default(),
            stored: BTreeMap::new(),
            uses: BTreeMap::new(),
            counters,
            effects: Vec::new(),
            rules: Vec::new(),
        };
        world.settle();
        world
    }

    /// Throws the state away and loads it from the stored records.
    pub fn restart(&mut self) {
        let jobs = self.stored.values().filter(|job| !job.state().is_final()).cloned();
        let counters = self.counters.clone();
        let config = self.state.config().clone();
        let mut state = State::restore(config, counters, jobs, self.uses.values().cloned());
        state.restore_machines(self.now, self.machines.clone());
        self.state = with_nodes_up(state, self.now);
    }

    pub fn cx(&self) -> Context<'_> {
        Context { now: self.now, archive: &self.archive }
    }

    /// Returns the command's answer, as text.
    pub fn apply(&mut self, step: &Step) -> Result<String, Refusal> {
        let (state, cx) = (&mut self.state, Context { now: self.now, archive: &self.archive });
        let answer = match step {
            Step::Submit(user, options) => state
                .submit(cx, &caller(user), options, explain::why_not_now)
                .map(|ok| format!("{ok:?}")),
            Step::Update(user, job, options) => {
                state.update(cx, &caller(user), *job, options).map(|ok| format!("{ok:?}"))
            }
            Step::Act(user, action, selection) => {
                state.act(cx, &caller(user), *action, selection).map(|ok| format!("{ok:?}"))
            }
            Step::End(nth, code) => {
                let running: Vec<RunId> = state.running_jobs().map(Job::run_id).collect();
                running
                    .get(nth % running.len().max(1))
                    .into_iter()
                    .for_each(|&run| self.end(run, Finish::Exited(*code)));
                Ok(String::new())
            }
            Step::Pass(span) => {
                self.run_until(self.now + *span);
                Ok(String::new())
            }
            Step::Reload(rules) => {
                // Tighter limits stop nothing that runs.
                self.rules.clear();
                state.reconfigure(config(&rules.on(&self.lab).text)).map(|()| String::new())
            }
            Step::Node(node, change) => state
                .change_nodes(cx, &caller("root"), &[(*node).into()], change)
                .map(|notes| notes.concat()),
            &Step::Join(node, cpus) => {
                let is_real =
                    state.config().nodes.get(node).is_some_and(|node| node.simulated.is_none());
                if is_real && !state.machine(node).is_some_and(has_joined) {
                    state.describe_node(cx, &node.into(), hardware(node, cpus), true, None);
                    state.node_up(cx.now, &node.into(), Some("boot".into()));
                }
                Ok(String::new())
            }
        };
        if answer.is_err() {
            assert!(
                self.state.take_changes().jobs.is_empty() && self.state.take_effects().is_empty()
            );
            assert_eq!(self.state.take_changes().counters, self.counters);
        }
        self.settle();
        answer
    }

    pub fn end(&mut self, run: RunId, finish: Finish) {
        self.state.run_ended(
            Context { now: self.now, archive: &self.archive },
            RunEnd { run, node: None, at: self.now, finish, facts: EndFacts::default() },
        );
    }

    pub fn settle(&mut self) {
        self.state.check_quick_pass(self.now).unwrap();
        self.state.schedule(Context { now: self.now, archive: &self.archive });
        self.effects.extend(self.state.take_effects());
        let changes = self.state.take_changes();
        self.stored.extend(changes.jobs.iter().map(|job| (job.id, job.clone())));
        self.uses.extend(
            changes
                .uses
                .iter()
                .map(|entry| ((entry.account.clone(), entry.user.clone()), entry.clone())),
        );
        let machines = changes.machines.iter().cloned();
        self.machines.extend(machines.map(|(name, machine)| (name, machine.unwrap())));
        self.counters = changes.counters.clone();
        self.archive.store(changes);
        self.state.check_invariants().unwrap();
        self.rules.iter().for_each(|rule| rule.check(&self.state));
    }

    /// Jobs run to their limits, and use all of their grace.
    pub fn run_until(&mut self, until: Time) {
        let grace = self.state.config().scheduler.grace;
        for round in 0.. {
            assert!(round < 5000, "jobs preempt each other for ever");
            let ends: Vec<(Time, RunId, bool)> = self
                .state
                .running_jobs()
                .map(|job| (job.expected_end(grace), job.run_id(), job.stop().is_some()))
                .collect();
            let deadline = match until {
                Time::NEVER => self.state.next_fresh_deadline(self.now),
                _ => self.state.next_deadline(self.now),
            };
            let next = ends.iter().map(|&(at, ..)| at).chain(deadline).min();
            let Some(next) = next.filter(|&next| next <= until && next < Time::NEVER) else {
                break;
            };
            self.now = self.now.max(next);
            for &(_, run, stopped) in ends.iter().filter(|&&(at, ..)| at <= next) {
                // A job needs each of its resumes, and completes at the limit of its last run.
                let finish = match self.state.job_in(run) {
                    _ if stopped => Finish::Stopped(None),
                    Some(job) if job.has_rerun_left(Rerun::Resume) => Finish::TimedOut(143),
                    _ => Finish::Exited(0),
                };
                self.end(run, finish);
            }
            self.settle();
        }
        if until < Time::NEVER {
            self.now = until;
        }
    }

    pub fn job(&self, id: JobId) -> Job {
        self.state.representative(self.cx(), id.into()).unwrap()
    }

    pub fn pending(&self) -> Vec<Job> {
        self.state
            .live_jobs()
            .filter(|job| job.status == Status::Pending)
            .flat_map(Job::singles)
            .collect()
    }
}
