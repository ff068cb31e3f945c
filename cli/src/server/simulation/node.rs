//! A model of `crate::node` and its supervisors, with the same three layers: what the node's
//! process remembers, the supervisors that outlive it, and the files that may outlive a boot.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rota_core::job::{Finish, Reading, RunId};
use rota_core::units::Span;

use super::checks::Start;
use super::{NodeStep, SECOND, Step, World};
use crate::wire::link::{Assignment, Found, Order, Report};
use crate::wire::run::ToSupervisor;

const LACK: &str = "it lacks the folder";

/// How a run ended, and when.
type End = (Finish, u64);

#[derive(Default)]
pub struct Node {
    index: usize,
    pub boots: u32,
    pub wire: Option<usize>,
    pub is_admitted: bool,
    /// Each run's task, and its end once that has come.
    tracked: BTreeMap<RunId, (u64, Option<End>)>,
    tasks: BTreeMap<u64, Task>,
    /// The ends that it has reported on this connection.
    pub told: BTreeSet<RunId>,
    /// The serial of its watch on what it lacks.
    lack: Option<u64>,
    pub processes: BTreeMap<u64, Process>,
    /// Each run's process, and the record in its end file.
    pub files: BTreeMap<RunId, (u64, Option<End>)>,
    /// What becomes of its next launches. After these, chance decides.
    pub script: VecDeque<Outcome>,
}

pub enum Outcome {
    Declined,
    Postponed,
    Exits { after: u64, code: u8 },
}

/// A task sees one run through.
struct Task {
    run: RunId,
    job: Assignment,
    wire: Option<usize>,
    /// Orders wait until it has a process.
    told: Vec<ToSupervisor>,
    process: Option<u64>,
}

pub struct Process {
    /// Its position in the ledger.
    pub start: usize,
    finish: Finish,
    exits_at: u64,
}

pub fn is_unstarted(finish: &Finish) -> bool {
    matches!(finish, Finish::Declined(_) | Finish::NodeFault(_) | Finish::Postponed)
}

impl Node {
    pub fn new(index: usize) -> Node {
        Node { index, ..Node::default() }
    }

    pub fn restart(&mut self) {
        let (processes, files) =
            (std::mem::take(&mut self.processes), std::mem::take(&mut self.files));
        *self = Node { boots: self.boots, processes, files, ..Node::new(self.index) };
    }

    pub fn is_empty(&self) -> bool {
        self.tracked.is_empty() && self.processes.is_empty() && self.files.is_empty()
    }
}

impl World {
    pub fn here(&self, node: usize) -> Report {
        let Node { tracked, files, processes, .. } = &self.nodes[node];
        let found = |(_, end): &(u64, Option<End>), is_alive| match end {
            Some((finish, at)) => {
                Found::Ended(finish.clone(), Span(self.now - at), Default::default())
            }
            None if is_alive => Found::Alive(None),
            None => Found::Remains,
        };
        let on_disk =
            files.iter().map(|(run, file)| (*run, found(file, processes.contains_key(&file.0))));
        let runs: BTreeMap<RunId, Found> =
            on_disk.chain(tracked.iter().map(|(run, state)| (*run, found(state, true)))).collect();
        Report::Here {
            hardware: self.lab.hardware(node),
            runs: runs.into_iter().collect(),
            conditions: BTreeMap::new(),
        }
    }

    pub fn obey(&mut self, node: usize, order: Order) {
        match order {
            Order::Run(run, job) => self.take_on(node, run, *job),
            Order::Prepare { run, serial, .. } => {
                self.within(300, Step::Node(node, NodeStep::Prepared(run, serial)))
            }
            Order::Tell(run, message) => self.tell(node, run, message),
            Order::Forget(run) => {
                self.nodes[node].tracked.remove(&run);
                self.nodes[node].files.remove(&run);
            }
            _ => {}
        }
    }

    pub fn work(&mut self, node: usize, step: NodeStep) {
        match step {
            NodeStep::Proceed(task) => self.proceed(node, task),
            NodeStep::Exit(id) => {
                if let Some(process) = self.nodes[node]
                    .processes
                    .get(&id)
                    .filter(|process| process.exits_at == self.now)
                {
                    self.exit(node, id, Some(process.finish.clone()));
                }
            }
            NodeStep::Prepared(run, serial) => {
                let port =
                    if self.small_fault(10) { Err(self.watch_lack(node)) } else { Ok(29500) };
                self.report(node, Report::Prepared { run, serial, port, hindrance: None });
            }
            NodeStep::Supplied(watch) => {
                if self.nodes[node].lack.take_if(|present| *present == watch).is_some() {
                    self.report(node, Report::Supplied(LACK.into()));
                }
            }
        }
    }

    fn take_on(&mut self, node: usize, run: RunId, job: Assignment) {
        match self.nodes[node].tracked.get(&run) {
            Some((_, Some(_))) if self.nodes[node].told.contains(&run) => {}
            Some((_, Some(end))) => self.report_end(node, run, end.clone()),
            Some(_) if let Some(stop) = job.stop.clone() => self.tell(node, run, stop),
            Some(_) => {}
            None => {
                let (task, wire) = (self.serial(), self.nodes[node].wire);
                self.nodes[node].tracked.insert(run, (task, None));
                self.nodes[node]
                    .tasks
                    .insert(task, Task { run, job, wire, told: Vec::new(), process: None });
                let longest = if self.small_fault(10) { 4 * SECOND } else { 50 };
                let delay = self.random.between(1, longest);
                self.after(delay, Step::Node(node, NodeStep::Proceed(task)));
            }
        }
    }

    fn tell(&mut self, node: usize, run: RunId, message: ToSupervisor) {
        let Node { tracked, tasks, .. } = &mut self.nodes[node];
        match tracked.get(&run).and_then(|(task, _)| tasks.get_mut(task)) {
            Some(&mut Task { process: Some(id), .. }) => self.supervise(node, id, &message),
            Some(task) => task.told.push(message),
            None => {}
        }
    }

    fn supervise(&mut self, node: usize, id: u64, message: &ToSupervisor) {
        let at = self.now + self.random.between(0, 5 * SECOND);
        if let ToSupervisor::Stop | ToSupervisor::Preempt | ToSupervisor::Requeue = message
            && let Some(process) =
                self.nodes[node].processes.get_mut(&id).filter(|process| at < process.exits_at)
        {
            (process.finish, process.exits_at) = (Finish::Stopped(Some(143)), at);
            self.at(at, Step::Node(node, NodeStep::Exit(id)));
        }
    }

    /// The rules of `Node::see_through`.
    fn proceed(&mut self, node: usize, serial: u64) {
        let Some(mut task) = self.nodes[node].tasks.remove(&serial) else { return };
        let found = match self.nodes[node].files.get(&task.run).cloned() {
            Some((id, _)) if self.nodes[node].processes.contains_key(&id) => Ok(id),
            Some((_, end)) => Err(end.unwrap_or((Finish::SupervisorLost, self.now))),
            None => self.launch(node, &task).map_err(|finish| (finish, self.now)),
        };
        match found {
            Ok(id) => {
                for message in task.job.stop.iter().chain(&task.told) {
                    self.supervise(node, id, message);
                }
                task.process = Some(id);
                self.nodes[node].tasks.insert(serial, task);
            }
            Err(end) => self.conclude(node, task.run, end),
        }
    }

    fn launch(&mut self, node: usize, Task { run, job, wire, .. }: &Task) -> Result<u64, Finish> {
        let launch = match &job.launch {
            _ if job.stop.is_some() => return Err(Finish::Stopped(None)),
            Err(why) => return Err(Finish::NotLaunched { code: 1, why: why.clone() }),
            Ok((launch, _)) => launch,
        };
        let (takes, finish) = match (self.next_outcome(node, job), launch.time_limit) {
            (Outcome::Declined, _) => return Err(Finish::Declined(self.watch_lack(node))),
            (Outcome::Postponed, _) => return Err(Finish::Postponed),
            (Outcome::Exits { after, .. }, Some(Span(limit))) if limit < after => {
                (limit, Finish::TimedOut(143))
            }
            (Outcome::Exits { after, code }, _) => (after, Finish::Exited(code.into())),
        };
        let (id, start, exits_at) = (self.serial(), self.ledger.starts.len(), self.now + takes);
        self.ledger.starts.push(Start::new(node, *run, job, wire.unwrap()));
        self.nodes[node].processes.insert(id, Process { start, finish, exits_at });
        self.nodes[node].files.insert(*run, (id, None));
        self.check_start();
        self.at(exits_at, Step::Node(node, NodeStep::Exit(id)));
        self.report(node, Report::Started(*run));
        Ok(id)
    }

    fn next_outcome(&mut self, node: usize, job: &Assignment) -> Outcome {
        if let Some(outcome) = self.nodes[node].script.pop_front() {
            outcome
        } else if job.may_decline && self.small_fault(15) {
            Outcome::Declined
        } else if self.small_fault(10) {
            Outcome::Postponed
        } else {
            let longest = self.random.pick(&[100, 20 * SECOND, 150 * SECOND]);
            let after = self.random.between(1, longest);
            Outcome::Exits { after, code: self.random.one_in(5).into() }
        }
    }

    /// Without a finish, its supervisor has died.
    pub fn exit(&mut self, node: usize, id: u64, finish: Option<Finish>) {
        let Node { processes, files, tasks, .. } = &mut self.nodes[node];
        let Some(process) = processes.remove(&id) else { return };
        for (_, record) in files.values_mut().filter(|(process, _)| *process == id) {
            *record = finish.clone().map(|finish| (finish, self.now));
        }
        self.ledger.starts[process.start].finish.clone_from(&finish);
        let waiting: Vec<_> = tasks.extract_if(.., |_, task| task.process == Some(id)).collect();
        for (_, task) in waiting {
            let end = (finish.clone().unwrap_or(Finish::SupervisorLost), self.now);
            self.conclude(node, task.run, end);
        }
    }

    fn conclude(&mut self, node: usize, run: RunId, end: End) {
        self.nodes[node].tracked.entry(run).and_modify(|(_, known)| *known = Some(end.clone()));
        self.report_end(node, run, end);
    }

    fn report_end(&mut self, node: usize, run: RunId, (finish, at): End) {
        self.nodes[node].told.insert(run);
        let (ago, reading) = (Span(self.now - at), Reading::default());
        self.report(node, Report::Ended { run, finish, ago, reading, facts: Default::default() });
    }

    fn watch_lack(&mut self, node: usize) -> String {
        if self.nodes[node].lack.is_none() {
            let (watch, delay) = (self.serial(), self.random.between(SECOND, 20 * SECOND));
            self.nodes[node].lack = Some(watch);
            self.after(delay, Step::Node(node, NodeStep::Supplied(watch)));
        }
        LACK.into()
    }

    /// No file of a run is synced, so each may be lost, or lose its record.
    pub fn reboot(&mut self, node: usize) {
        self.nodes[node].restart();
        self.nodes[node].boots += 1;
        let finish = self.random.one_in(2).then_some(Finish::Exited(143));
        for id in self.nodes[node].processes.keys().copied().collect::<Vec<u64>>() {
            self.exit(node, id, finish.clone());
        }
        self.nodes[node].files.retain(|_, (_, record)| {
            record.take_if(|_| self.random.one_in(3));
            !self.random.one_in(3)
        });
    }
}
