//! A started job: its processes, its time limit, and how it is brought to an end.

use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use rota_core::job::{EndFacts, Finish, PipeFault, Pipes, Recipients};
use rota_core::units::Span;
use rota_core::words::{listed, printable};
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process_group, wait};

use super::capture::{Audience, Capture};
use super::connections::Step;
use super::files::{ScriptCopy, place_script};
use super::input::Input;
use super::notes::Notes;
use super::spawn::{Failure, Identity, SHORTAGE, check_folder, failure, node_fault, spawn};
use super::steps::{Exit, Steps};
use super::streams::{self, Pump};
use super::termination::{self, Spared};
use crate::payload::Mode;
use crate::sys::{cgroup::Cgroup, clock, processes};
use crate::wire::run::{Launch, RunFiles, Task};

/// How long what a command leaves behind may take to end by itself, as `tee` does.
const SETTLING: Duration = Duration::from_secs(1);
const MAX_NAMED: usize = 8;
/// Between two looks at a job whose piped input is lost.
const INPUT_RECHECK: Duration = Duration::from_millis(250);
/// How long what a command leaves behind may tidy up, when the command ended by itself.
const LEFTOVER_GRACE: Duration = Duration::from_secs(2);
/// KILL is repeated, since a process may have forked while the others were being found.
const KILL_AGAIN: Duration = Duration::from_millis(100);

pub struct Job {
    pub launch: Launch,
    identity: Identity,
    pub command: Pid,
    pub steps: Steps,
    pub input: Option<Input>,
    pump: Option<Pump>,
    notes: Notes,
    /// On a clock that stands still while the machine sleeps.
    started: Instant,
    warned: bool,
    /// Why it is being stopped, if it did not end first.
    stopping: Option<Stopping>,
    /// A TERM that is put off, so that a warning can take effect first.
    term_at: Option<Instant>,
    kill_at: Option<Instant>,
    spared: Option<Spared>,
    /// The command has ended, and what it has left is ended at this time.
    settled_at: Option<Instant>,
    /// No client feeds its input, and from this time on none is expected.
    input_lost_at: Option<Instant>,
    exit_code: Option<i32>,
    facts: EndFacts,
    _script: Option<ScriptCopy>,
}

pub enum Stopping {
    Told,
    TimeLimit,
    OutOfMemory(String),
    InputCut,
}

impl Job {
    pub fn start(
        mut launch: Launch,
        files: &RunFiles,
        audience: &Audience,
    ) -> Result<Job, Failure> {
        let identity = Identity::new(launch.uid, launch.gid);
        launch.inherited.apply_umask();
        let (mut notes, source) = Notes::open(&launch, &identity, audience)?;
        let begin = || {
            let (words, script) = place_script(&mut launch, files, &identity)?;
            let (streams, input, pump) = notes
                .streams(launch.mode, source, &identity)
                .map_err(|error| node_fault("cannot connect the output", &error))?;
            let command =
                spawn(&launch, &identity, (&words, &launch.environment, &launch.folder), streams)?;
            Ok((command, input, pump, script))
        };
        let (command, input, pump, script) = begin().inspect_err(|(code, why): &Failure| {
            if *code != SHORTAGE {
                notes.say(why);
            } else if let (true, Some(path)) = (launch.claims_output, &launch.output_file) {
                // The next try claims the name again.
                let _ = identity.run(|| Ok(std::fs::remove_file(path).is_ok()));
            }
        })?;
        input.iter().filter(|_| !launch.takes_input).for_each(Input::close);
        Ok(Job {
            launch,
            identity,
            command,
            steps: Steps::default(),
            input,
            pump,
            notes,
            started: Instant::now(),
            warned: false,
            stopping: None,
            term_at: None,
            kill_at: None,
            spared: None,
            settled_at: None,
            input_lost_at: None,
            exit_code: None,
            facts: EndFacts::default(),
            _script: script,
        })
    }

    pub fn start_step(
        &mut self,
        task: &Task,
        exited: Sender<Exit>,
        unfinished: Sender<()>,
    ) -> Result<Step, Failure> {
        if self.is_ending() {
            return Err((1, format!("job {} is ending", self.launch.label)));
        }
        let (streams, input, outputs) = streams::connect(task.terminal, &self.identity)
            .map_err(|error| failure("cannot connect the step", &error))?;
        let mut environment =
            task.environment.clone().unwrap_or_else(|| self.launch.environment.clone());
        super::steps::pass_to_step(
            &self.launch.environment,
            &mut environment,
            task.cards.as_deref(),
        );
        crate::payload::set_variables(&mut environment, task.variables.clone());
        crate::payload::unbuffer_python(&mut environment);
        // The submitter's folder need not be on every node.
        let folder = task
            .folder
            .as_ref()
            .filter(|folder| self.identity.run(|| check_folder(folder)).is_ok());
        let pid = spawn(
            &self.launch,
            &self.identity,
            (&task.words, &environment, folder.unwrap_or(&self.launch.folder)),
            streams,
        )?;
        self.steps.add(pid, task.step, exited);
        Ok(Step { pid, input, outputs, unfinished })
    }

    /// Says how long to wait for a client to feed its input, or that one does.
    pub fn await_input(&mut self, patience: Option<Duration>) {
        self.input_lost_at =
            patience.filter(|_| self.input.is_some()).map(|span| Instant::now() + span);
    }

    pub fn set_limit(&mut self, limit: Option<Span>) {
        self.launch.time_limit = limit;
        self.warned &= self.warning_time().is_some_and(|at| at <= Instant::now());
    }

    /// TERM to every process now, and KILL when the grace is over.
    pub fn stop(&mut self, why: Stopping, slurms_words: &str) {
        if !self.is_ending() {
            self.stamp(slurms_words);
            self.stopping = Some(why);
            self.terminate(self.launch.grace.into());
        }
    }

    /// It gets no grace, since it may be starving its neighbours.
    pub fn kill_for_memory(&mut self, why: String) {
        if self.exit_code.is_none() {
            self.stopping.get_or_insert(Stopping::OutOfMemory(why));
            (self.term_at, self.kill_at) = (None, Some(Instant::now()));
        }
    }

    /// A program that handles only its warning would die of TERM, so TERM waits for as long as the
    /// warning was meant to give, or for most of the grace.
    pub fn preempt(&mut self) {
        let Some(warning) = self.launch.warning.filter(|_| !self.is_ending()) else {
            return self.stop(Stopping::Told, " DUE TO PREEMPTION");
        };
        let (now, grace) = (Instant::now(), Duration::from(self.launch.grace));
        self.stamp(" DUE TO PREEMPTION");
        self.warn(warning);
        self.stopping = Some(Stopping::Told);
        self.term_at = Some(now + Duration::from(warning.before).min(grace * 4 / 5));
        self.kill_at = Some(now + grace);
    }

    /// To the command and the steps. A script that would die of USR1 or USR2 passes them to the
    /// programs in it that listen, and stopping or continuing a script means all of it.
    pub fn signal(&self, signal: rota_core::job::Signal, to: Recipients) {
        let Some(signal) = Signal::from_named_raw(signal.0.into()) else { return };
        let command = (self.exit_code.is_none() && to != Recipients::Steps).then_some(self.command);
        let tops = self.steps.all().chain(command);
        let targets: Vec<Pid> = match signal {
            _ if to == Recipients::All => {
                let table = processes::Table::read();
                table
                    .descendants(&[getpid()])
                    .into_iter()
                    .filter(|&pid| {
                        table.get(pid).is_none_or(|stat| {
                            Some(&stat.name) != self.launch.signal_relay.as_ref()
                        })
                    })
                    .collect()
            }
            _ if to == Recipients::Command => command.into_iter().collect(),
            Signal::STOP | Signal::CONT => processes::descendants(&[getpid()]),
            Signal::USR1 | Signal::USR2 => {
                tops.flat_map(|top| processes::listeners(top, signal)).collect()
            }
            _ => tops.collect(),
        };
        processes::send(&targets, signal);
    }

    fn warn(&mut self, warning: rota_core::job::Warning) {
        self.warned = true;
        self.signal(
            warning.signal,
            match self.launch.slurm_stamp {
                _ if warning.command_only => Recipients::Command,
                Some(_) => Recipients::Steps,
                None => Recipients::CommandAndSteps,
            },
        );
    }

    /// The line that tools look for in the output of a job that was stopped.
    fn stamp(&mut self, why: &str) {
        if let Some((node, id)) = &self.launch.slurm_stamp {
            let now = clock::local(clock::wall_time()).strftime("%Y-%m-%dT%H:%M:%S");
            self.notes.write(&format!(
                "slurmstepd-{node}: error: *** JOB {id} ON {node} CANCELLED AT {now}{why} ***\n"
            ));
        }
    }

    /// Tasks that are being stopped have had their TERM, and a second could cut their tidying short.
    pub fn signal_tasks(&self, step: u64, signal: rota_core::job::Signal) {
        if self.kill_at.is_none() || i32::from(signal.0) != libc::SIGTERM {
            self.steps.of(step).into_iter().for_each(|task| self.signal_step(task, signal));
        }
    }

    pub fn signal_step(&self, step: Pid, signal: rota_core::job::Signal) {
        if let Some(signal) = Signal::from_named_raw(signal.0.into())
            .filter(|_| self.steps.all().any(|task| task == step))
        {
            let _ = kill_process_group(step, signal);
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let warning = self.warning_time().filter(|_| !self.warned);
        let running = warning.into_iter().chain(self.limit_time()).chain(self.input_lost_at).min();
        let next = self.term_at.or(self.kill_at).or(self.settled_at).or(running);
        next.into_iter().chain(self.spared.as_ref().map(|spared| spared.next_look)).min()
    }

    /// Does what is due, and says how the job finished once none of its processes is left.
    pub fn advance(&mut self) -> Option<(Finish, EndFacts)> {
        let (any_left, now) = (self.reap(), Instant::now());
        let due = |at: Option<Instant>| at.is_some_and(|at| at <= now);
        if any_left {
            self.spared.take_if(|spared| spared.next_look <= now && spared.advance());
        }
        match (self.exit_code, self.launch.warning) {
            (Some(code), _) if !any_left => return Some(self.finish(code)),
            _ if self.term_at.is_some() && (due(self.term_at) || self.exit_code.is_some()) => {
                self.term_at = None;
                self.terminate(
                    self.kill_at.map_or(Duration::ZERO, |at| at.saturating_duration_since(now)),
                );
            }
            _ if due(self.kill_at) => {
                self.launch.bounds.cgroup().iter().for_each(Cgroup::kill);
                processes::send(&processes::descendants(&[getpid()]), Signal::KILL);
                self.kill_at = Some(now + KILL_AGAIN);
            }
            _ if self.kill_at.is_some() => {}
            (Some(_), _) => self.end_leftovers(),
            _ if due(self.limit_time()) => self.stop(Stopping::TimeLimit, " DUE TO TIME LIMIT"),
            _ if due(self.input_lost_at) => self.go_without_input(),
            (_, Some(warning)) if !self.warned && due(self.warning_time()) => self.warn(warning),
            _ => {}
        }
        None
    }

    fn limit_time(&self) -> Option<Instant> {
        self.started.checked_add(self.launch.time_limit?.into())
    }

    fn warning_time(&self) -> Option<Instant> {
        let after = Span(self.launch.time_limit?.0.saturating_sub(self.launch.warning?.before.0));
        // Sent at once, it would kill the command before it could set a handler.
        self.started.checked_add(Duration::from(after).max(Duration::from_secs(1)))
    }

    fn is_ending(&self) -> bool {
        self.kill_at.is_some() || self.exit_code.is_some()
    }

    /// Only piped input can be cut. A terminal stays, for a client that only lost its connection.
    fn go_without_input(&mut self) {
        self.input_lost_at = None;
        match self.input.as_ref().filter(|input| input.is_open_pipe()) {
            None => {}
            Some(input) if !self.launch.pipes.input => input.close(),
            Some(input) if input.is_starved() => self.stop(Stopping::InputCut, ""),
            Some(_) => self.await_input(Some(INPUT_RECHECK)),
        }
    }

    /// Names and ends what the command has left running, apart from its steps.
    fn end_leftovers(&mut self) {
        let (table, steps) = (processes::Table::read(), self.steps.all().collect::<Vec<Pid>>());
        let in_steps = [table.descendants(&steps), steps.clone()].concat();
        let all = table.descendants(&[getpid()]).into_iter().filter(|pid| !in_steps.contains(pid));
        let left: Vec<_> = all
            .filter_map(|pid| Some((pid, table.get(pid).filter(|stat| stat.is_alive)?)))
            .collect();
        if !left.is_empty()
            && *self.settled_at.get_or_insert(Instant::now() + SETTLING) > Instant::now()
        {
            return;
        }
        for (_, stat) in &left {
            if !self.facts.killed.contains(&stat.name) && self.facts.killed.len() < MAX_NAMED {
                self.facts.killed.push(stat.name.clone());
            }
        }
        self.terminate(LEFTOVER_GRACE.min(self.launch.grace.into()));
        processes::send(&steps, Signal::HUP);
        if !left.is_empty() {
            let names = listed(
                left.iter().map(|(pid, stat)| format!("{} (process {pid})", printable(&stat.name))),
            );
            let text = format!(
                "the command of job {} ended and left {names} running, which was killed; end a script with `wait` to let it finish",
                self.launch.label
            );
            self.notes.say(&text);
            self.notes.capture.iter().for_each(Capture::stop_waiting_for_reader);
            self.notes.capture.iter().for_each(|capture| capture.remark(&text));
        }
    }

    fn terminate(&mut self, grace: Duration) {
        let has_terminal =
            matches!(self.launch.mode, Mode::Terminal(_)) && self.exit_code.is_none();
        self.spared = termination::terminate(has_terminal.then_some(self.command));
        self.kill_at = Some(Instant::now() + grace);
    }

    /// Collects the processes that have ended, and says whether any is left. As a subreaper, the
    /// supervisor has a child for as long as it has any descendant.
    fn reap(&mut self) -> bool {
        loop {
            let (pid, status) = match wait(WaitOptions::NOHANG) {
                Ok(Some(ended)) => ended,
                other => return !matches!(other, Err(rustix::io::Errno::CHILD)),
            };
            let code =
                status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
            let by_signal = (code > Some(128)).then_some(status.signaled());
            if pid == self.command && self.exit_code.is_none() {
                (self.exit_code, self.facts.by_signal) = (code, by_signal);
            } else if let Some(code) = code {
                self.steps.ended(pid, (code, by_signal));
            }
        }
    }

    fn killed_by_kernel(&self) -> Option<String> {
        let group =
            self.launch.bounds.cgroup().filter(|group| group.memory_event("oom_kill") > 0)?;
        Some(match self.launch.bounds.mem.filter(|_| group.memory_event("oom") > 0) {
            Some(asked) => {
                format!("it needed more than the {asked} of host memory that it asked for (--mem)")
            }
            None => "its machine had no host memory left, and the kernel chose it".into(),
        })
    }

    fn finish(&mut self, code: i32) -> (Finish, EndFacts) {
        self.notes.capture.iter().for_each(Capture::stop_waiting_for_reader);
        self.pump.take().into_iter().for_each(Pump::finish);
        if let Some((unused, is_cut)) = self.notes.capture.as_ref().map(Capture::close) {
            let input =
                self.input.as_ref().is_none_or(|input| input.received() == 0 && !input.has_gap());
            self.facts.unused = Pipes { input, ..unused };
            self.facts.pipe_fault = is_cut.then_some(PipeFault::OutputCut);
        }
        (self.outcome(code), std::mem::take(&mut self.facts))
    }

    fn outcome(&mut self, code: i32) -> Finish {
        match self
            .stopping
            .take()
            .or_else(|| self.killed_by_kernel().filter(|_| code != 0).map(Stopping::OutOfMemory))
        {
            None => Finish::Exited(code),
            Some(Stopping::InputCut) => {
                self.facts.pipe_fault = Some(PipeFault::InputCut);
                Finish::Exited(code)
            }
            Some(Stopping::OutOfMemory(why)) => {
                self.notes.say(&format!("job {} ran out of memory: {why}", self.launch.label));
                Finish::OutOfMemory { code, why }
            }
            Some(Stopping::Told) => Finish::Stopped(Some(code)),
            Some(Stopping::TimeLimit) => {
                let limit = self.launch.time_limit.unwrap_or_default();
                if self.launch.slurm_stamp.is_none() {
                    self.notes.say(&format!(
                        "job {} was stopped at its time limit of {limit}",
                        self.launch.label
                    ));
                }
                Finish::TimedOut(code)
            }
        }
    }
}
