//! The checks. They go by what clients were told, what the nodes really ran, and what is on the
//! disk in the end; never by what the engine believes.

use std::collections::{BTreeMap, BTreeSet};

use rota_core::explain;
use rota_core::job::{Action, Finish, Job, JobId, JobOptions, JobState, RunId};
use rota_core::words::Name;

use super::World;
use super::clients::UserCommand;
use super::lab::{CPUS, VRAM, node_name};
use super::server::HOME;
use crate::store::Store;
use crate::wire::Request;
use crate::wire::link::Assignment;

#[derive(Debug, Default, PartialEq)]
pub struct Ledger {
    pub starts: Vec<Start>,
    pub crashes: u64,
}

/// One process that really ran.
#[derive(Debug, PartialEq)]
pub struct Start {
    node: usize,
    run: RunId,
    rank: String,
    /// The position of its submission.
    command: usize,
    cards: Vec<Name>,
    vram_mib: u64,
    /// The connection that ordered it.
    wire: usize,
    pub finish: Option<Finish>,
}

impl Start {
    pub fn new(node: usize, run: RunId, job: &Assignment, wire: usize) -> Start {
        let (launch, _) = job.launch.as_ref().unwrap();
        let (_, rank) =
            launch.environment.iter().find(|(name, _)| name == "ROTA_NODE_RANK").unwrap();
        Start {
            node,
            run,
            rank: rank.display().to_string(),
            command: launch.words[0].to_str().unwrap().parse().unwrap(),
            cards: job.cards.iter().map(|(_, card)| card.uuid.clone()).collect(),
            vram_mib: job.allotment.slice.unwrap_or(VRAM).0,
            wire,
            finish: None,
        }
    }
}

/// The number of tasks in an array such as `1-5%2`.
fn task_count(array: &str) -> u32 {
    let ends: Vec<u32> = array.split(['-', '%']).map(|number| number.parse().unwrap()).collect();
    ends[1] - ends[0] + 1
}

impl World {
    fn options(&self, start: &Start) -> &JobOptions {
        self.commands[start.command].options().unwrap()
    }

    fn running(&self) -> impl Iterator<Item = &Start> {
        let processes = self.nodes.iter().flat_map(|node| node.processes.values());
        processes.map(|process| &self.ledger.starts[process.start])
    }

    /// The rules let a run be given up while its node is out of touch. It then counts for no limit,
    /// and its job may start again; but its cards are still not to be given.
    fn is_accountable(&self, start: &Start) -> bool {
        self.is_sound(start.wire) || !self.lab.gives_up && self.options(start).nodes == Some(1)
    }

    fn was_asked(&self, about: usize, wanted: impl Fn(Action) -> bool) -> bool {
        let concerns = |command: &&UserCommand| command.action().is_some_and(&wanted);
        self.commands
            .iter()
            .filter(concerns)
            .any(|command| command.about.is_none_or(|at| at == about))
    }

    /// Judges the latest start.
    pub fn check_start(&self) {
        let (new, earlier) = self.ledger.starts.split_last().unwrap();
        let is_same =
            |old: &&Start| old.run == new.run && (old.rank == new.rank || old.node == new.node);
        if let Some(old) = earlier.iter().find(is_same) {
            panic!("a run starts twice: {old:?} and {new:?}");
        }
        self.check_machine(new);
        if self.is_accountable(new) {
            self.check_limits(new);
        }
        let (options, is_release) = (self.options(new), |action| action == Action::Release);
        let is_replaced = |action| matches!(action, Action::Hold { .. });
        assert!(
            !options.hold
                || self.was_asked(new.command, is_release)
                || self.was_asked(new.command, is_replaced),
            "a held job starts: {new:?}"
        );
        if options.dependency.as_ref().is_some_and(|on| on.to_string().starts_with("afterok")) {
            let is_success = |old: &Start| {
                Some(old.command) == self.commands[new.command].about
                    && old.finish == Some(Finish::Exited(0))
            };
            assert!(earlier.iter().any(is_success), "it starts before its dependency: {new:?}");
        }
    }

    fn check_machine(&self, new: &Start) {
        let beside = || self.running().filter(|start| start.node == new.node);
        for card in &new.cards {
            let taken: u64 = beside()
                .filter(|start| start.cards.contains(card))
                .map(|start| start.vram_mib)
                .sum();
            assert!(taken <= VRAM.0, "a card is overcommitted: {:?}", beside().collect::<Vec<_>>());
        }
        let cpus: u32 = beside().filter_map(|start| self.options(start).cpus).sum();
        assert!(cpus <= CPUS, "CPUs are overcommitted: {:?}", beside().collect::<Vec<_>>());
    }

    fn check_limits(&self, new: &Start) {
        let running: Vec<&Start> =
            self.running().filter(|start| self.is_accountable(start)).collect();
        let cards_of = |users: &[&str]| {
            let theirs =
                running.iter().filter(|start| users.contains(&self.commands[start.command].user));
            theirs
                .map(|start| start.cards.len() as u64 * start.vram_mib)
                .sum::<u64>()
                .div_ceil(VRAM.0)
        };
        assert!(
            cards_of(&[self.commands[new.command].user]) <= self.lab.gpus_per_user
                && cards_of(&["ann", "bo"]) <= self.lab.gpus_of_optics,
            "a limit is overcommitted: {running:?}"
        );
        let siblings = running.iter().filter(|start| start.command == new.command);
        let runs: BTreeSet<RunId> = siblings.map(|start| start.run).collect();
        let jobs: BTreeSet<JobId> = runs.iter().map(|run| run.job).collect();
        assert!(runs.len() == jobs.len(), "a job runs twice at once: {runs:?}");
        let array = self.options(new).array.as_ref().map(ToString::to_string);
        let most = array.map_or(Some(1), |array| array.split_once('%')?.1.parse().ok());
        assert!(
            most.is_none_or(|most| jobs.len() <= most),
            "too many of a submission run: {runs:?}"
        );
    }

    pub fn check_end(&self) {
        let (store, live) = Store::open(HOME.as_ref()).unwrap();
        if let Some(job) = live.first() {
            let shared = self.server.as_ref().unwrap().engine.shared();
            let why = explain::why(shared.state(), shared.cx(), job.label()).map(|why| why.text);
            panic!("job {} never ends: {why:?}", job.id);
        }
        assert!(self.nodes.iter().all(|node| node.is_empty()), "a node keeps a run for ever");
        let mut by_command: BTreeMap<usize, Vec<Job>> = BTreeMap::new();
        for job in store.ended_before(JobId(u64::MAX)).map(Result::unwrap) {
            self.check_record(&job);
            by_command.entry(job.spec.name.parse().unwrap()).or_default().push(job);
        }
        let jobs_of = |at: usize| by_command.get(&at).map_or(&[][..], Vec::as_slice);
        for (at, command) in self.commands.iter().enumerate() {
            let origins: BTreeSet<JobId> = jobs_of(at).iter().map(Job::origin).collect();
            assert!(origins.len() <= 1, "submission {at} has become two jobs");
            if let Some((id, options)) = command.id.zip(command.options()) {
                let count: u32 = jobs_of(at).iter().map(|job| job.count).sum();
                let size = options.array.as_ref().map_or(1, |array| task_count(&array.to_string()));
                assert!(origins.contains(&id) && count == size, "acknowledged job {id} is lost");
            } else if let Some(about) = command.about
                && command.is_acknowledged
            {
                assert!(
                    self.has_taken_effect(command, about, jobs_of(about)),
                    "acknowledged command {at} is lost"
                );
            }
        }
        for start in &self.ledger.starts {
            let job = jobs_of(start.command).iter().find(|job| job.id == start.run.job);
            let run = job.and_then(|job| job.runs.get(start.run.attempt as usize));
            let is_recorded =
                run.is_some_and(|run| run.nodes().any(|node| *node == node_name(start.node)));
            assert!(is_recorded, "a start is in no record: {start:?}");
        }
    }

    fn has_taken_effect(&self, command: &UserCommand, about: usize, jobs: &[Job]) -> bool {
        let Request::Act { action, .. } = command.request else {
            return jobs.iter().any(|job| job.spec.comment.is_some());
        };
        let may_stay_cancelled =
            !self.was_asked(about, |action| matches!(action, Action::Requeue { .. }));
        jobs.iter().any(|job| {
            job.events.iter().any(|event| event.action == action)
                && (action != Action::Cancel
                    || !may_stay_cancelled
                    || job.state() == JobState::Cancelled)
        })
    }

    /// A record tells what really happened.
    fn check_record(&self, job: &Job) {
        assert!(
            job.spec.requeueable || job.runs.len() <= 1,
            "job {} runs again despite --no-requeue",
            job.id
        );
        for (attempt, run) in (0..).zip(&job.runs) {
            let id = RunId { job: job.id, attempt };
            let parts = self.ledger.starts.iter().filter(|start| start.run == id);
            let successes = parts.filter(|start| start.finish == Some(Finish::Exited(0))).count();
            let (is_success, outcome) = (successes == run.parts.len(), run.end.unwrap().1);
            assert!(is_success || outcome != JobState::Completed, "{id:?} did not really complete");
            assert!(!is_success || outcome != JobState::Failed, "{id:?} did not really fail");
        }
    }
}
