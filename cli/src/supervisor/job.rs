//! A started job: its processes, its time limit, and how it is brought to an end.

use std::os::unix::process::ExitStatusExt;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use rota_core::job::{EndFacts, Finish, PipeFault, Pipes, Recipients, Warning};
use rota_core::units::Span;
use rota_core::words::{listed, printable};
use rustix::process::{Pid, Signal, getpgid, getpid, kill_process_group};

use super::accounts::{self, Accounts};
use super::activity::Activity;
use super::capture::{AttachedClients, Capture};
use super::connections::Step;
use super::files::{ScriptCopy, place_script};
use super::input::Input;
use super::output::JobOutput;
use super::spawn::{self, Failure, Identity, Program, check_folder, failure, node_fault, spawn};
use super::steps::{Exit, Steps, pass_to_step};
use super::streams::{self, Pump};
use super::termination::{self, Termination};
use crate::payload::{Mode, set_variables, unbuffer_python};
use crate::sys::{clock, processes};
use crate::wire::run::{Launch, Reservation, RunFiles, Task};

/// How long what a command leaves behind may take to end by itself, as `tee` does.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_NAMED: usize = 8;
/// The pause between two checks of a job whose piped input is lost.
const INPUT_POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How long what a command leaves behind may tidy up, when the command ended by itself.
const LEFTOVER_GRACE: Duration = Duration::from_secs(2);
/// KILL is repeated, since a process may have forked while the others were being found.
const KILL_INTERVAL: Duration = Duration::from_millis(100);

pub struct Job {
    launch: Launch,
    identity: Identity,
    command: Pid,
    steps: Steps,
    pub accounts: Accounts,
    input: Option<Input>,
    pump: Option<Pump>,
    output: JobOutput,
    activity: Option<Activity>,
    /// Measured on a clock that stands still while the machine sleeps.
    started: Instant,
    warned: bool,
    /// Why the job is being stopped, if it did not end first.
    stopping: Option<Stopping>,
    /// A TERM that is put off, so that a warning can take effect first.
    term_at: Option<Instant>,
    kill_at: Option<Instant>,
    termination: Option<Termination>,
    /// The command has ended, and what it has left is ended at this time.
    settled_at: Option<Instant>,
    /// No client feeds the job's input, and from this time on none is expected.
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
        attached: &AttachedClients,
    ) -> Result<Job, Failure> {
        let identity = Identity::new(launch.uid, launch.gid);
        launch.inherited.apply_umask();
        let (mut output, source) = JobOutput::open(&launch, &identity, attached)?;
        let begin = || {
            let (words, script) = place_script(&mut launch, files, &identity)?;
            let (streams, input, pump) = output
                .streams(launch.mode, source, &identity)
                .map_err(|error| node_fault("cannot connect the output", &error))?;
            let Launch { environment, folder, .. } = &launch;
            let command = spawn(
                &launch,
                &identity,
                Program { words: &words, environment, folder, umask: None },
                streams,
            )?;
            Ok((command, input, pump, script))
        };
        let (command, input, pump, script) = begin().inspect_err(|(code, why): &Failure| {
            if *code != spawn::SHORTAGE {
                output.say(why);
            } else if launch.claims_output
                && let Some(path) = &launch.output_file
            {
                // The next try claims the name again.
                let _ = identity.run(|| Ok(std::fs::remove_file(path).is_ok()));
            }
        })?;
        if !launch.takes_input
            && let Some(input) = &input
        {
            input.close();
        }
        Ok(Job {
            activity: launch.reports_use.then(Activity::new),
            launch,
            identity,
            command,
            steps: Steps::default(),
            accounts: Accounts::default(),
            input,
            pump,
            output,
            started: Instant::now(),
            warned: false,
            stopping: None,
            term_at: None,
            kill_at: None,
            termination: None,
            settled_at: None,
            input_lost_at: None,
            exit_code: None,
            facts: EndFacts::default(),
            _script: script,
        })
    }

    /// The id of the command's session.
    pub fn session(&self) -> i32 {
        self.command.as_raw_pid()
    }

    /// Whether this user may attach to the job and run steps in it.
    pub fn admits(&self, uid: u32) -> bool {
        uid == self.launch.uid || uid == 0
    }

    pub fn input_for(&self, uid: u32) -> Option<Input> {
        if self.admits(uid) { self.input.clone() } else { None }
    }

    pub fn has_piped_input(&self) -> bool {
        self.launch.pipes.input
    }

    /// `None` if the job has no terminal.
    pub fn terminal_modes(&self) -> Option<String> {
        matches!(self.launch.mode, Mode::Terminal(_)).then(|| self.output.terminal_modes())
    }

    /// For how long the job has been unused, if a measurement is due.
    pub fn measure_use(&mut self) -> Option<Span> {
        let activity =
            self.activity.as_mut().filter(|it| it.next_measurement() <= Instant::now())?;
        let output_bytes = self.output.capture().map_or(0, Capture::size);
        Some(activity.measure(output_bytes, self.steps.all().next().is_some()))
    }

    pub fn reserve(&mut self, wanted: Reservation) -> Option<(u32, Vec<u32>)> {
        self.steps.reserve(wanted, self.launch.for_steps)
    }

    pub fn release(&mut self, key: u64) {
        self.steps.release(key);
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
        pass_to_step(&self.launch.environment, &mut environment, task.cards.as_deref());
        set_variables(&mut environment, task.variables.clone());
        unbuffer_python(&mut environment);
        // The submitter's folder need not be on every node.
        let folder = match &task.folder {
            Some(folder) if self.identity.run(|| check_folder(folder)).is_ok() => folder,
            _ => &self.launch.folder,
        };
        let program =
            Program { words: &task.words, environment: &environment, folder, umask: task.umask };
        let spawned = spawn(&self.launch, &self.identity, program, streams);
        match (&task.label, &spawned) {
            (Some(label), Ok(pid)) => self.accounts.started(*pid, label),
            (Some(label), Err((code, _))) => self.accounts.failed_to_start(label, *code),
            (None, _) => {}
        }
        let pid = spawned?;
        self.steps.add(pid, task.step, exited);
        if let Some(activity) = &mut self.activity {
            activity.note_step();
        }
        Ok(Step { pid, input, outputs, unfinished })
    }

    /// Sets how long to wait for a client to feed the job's input. `None` means that one does.
    pub fn await_input(&mut self, timeout: Option<Duration>) {
        if self.input.is_some() {
            self.input_lost_at = timeout.map(|span| Instant::now() + span);
        }
    }

    pub fn set_limit(&mut self, limit: Option<Span>) {
        self.launch.time_limit = limit;
        self.warned &= self.warning_time().is_some_and(|at| at <= Instant::now());
    }

    /// TERM to every process now, and KILL when the grace is over.
    pub fn stop(&mut self, why: Stopping, slurm_reason: &str) {
        if !self.is_ending() {
            self.stamp(slurm_reason);
            self.stopping = Some(why);
            self.terminate(self.launch.grace.into());
        }
    }

    /// The job gets no grace, since it may be starving its neighbours.
    pub fn kill_for_memory(&mut self, why: String) {
        if self.exit_code.is_none() {
            self.stopping.get_or_insert(Stopping::OutOfMemory(why));
            (self.term_at, self.kill_at) = (None, Some(Instant::now()));
        }
    }

    /// A program that handles only its warning would die of TERM, so TERM waits for as long as the
    /// warning was meant to give, or for most of the grace.
    pub fn preempt(&mut self) {
        if self.is_ending() {
            return;
        }
        let Some(warning) = self.launch.warning else {
            return self.stop(Stopping::Told, " DUE TO PREEMPTION");
        };
        let now = Instant::now();
        let grace = Duration::from(self.launch.grace);
        self.stamp(" DUE TO PREEMPTION");
        let notice = if self.warn(warning) { warning.before.into() } else { Duration::ZERO };
        self.stopping = Some(Stopping::Told);
        self.term_at = Some(now + notice.min(grace * 4 / 5));
        self.kill_at = Some(now + grace);
    }

    /// Signals the command and the steps. A script that would die of USR1 or USR2 passes them to the
    /// programs in it that listen, and stopping or continuing a script means all of it.
    pub fn signal(&self, signal: rota_core::job::Signal, to: Recipients) {
        let Some(signal) = Signal::from_named_raw(signal.0.into()) else { return };
        let command = (self.exit_code.is_none() && to != Recipients::Steps).then_some(self.command);
        let table = processes::Table::read();
        let command = command.map(|command| table.command_in(command));
        let tops = self.steps.all().map(|step| table.command_in(step)).chain(command);
        let targets: Vec<Pid> = match signal {
            _ if to == Recipients::All => {
                let relay = self.launch.signal_relay.as_ref();
                let mut all = table.descendants(&[getpid()]);
                all.retain(|&pid| table.get(pid).is_none_or(|stat| Some(&stat.name) != relay));
                all.retain(|&pid| !table.is_container_runtime(pid));
                all
            }
            _ if to == Recipients::Command => command.into_iter().collect(),
            Signal::STOP | Signal::CONT => processes::descendants(&[getpid()]),
            Signal::USR1 | Signal::USR2 => tops
                .flat_map(|top| match processes::listeners(top, signal) {
                    listeners if listeners.is_empty() => vec![top],
                    listeners => listeners,
                })
                .collect(),
            _ => tops.collect(),
        };
        processes::send(&targets, signal);
    }

    /// Says whether the warning was sent. Unless the job came through Slurm's commands, only a
    /// process that handles it gets it, since any other would die while it still has time.
    fn warn(&mut self, Warning { signal, command_only, .. }: Warning) -> bool {
        self.warned = true;
        if self.launch.slurm_stamp.is_some() {
            self.signal(signal, if command_only { Recipients::Command } else { Recipients::Steps });
            return true;
        }
        let Some(raw) = Signal::from_named_raw(signal.0.into()) else { return false };
        let mut targets = processes::listeners(self.command, raw);
        if !command_only {
            targets.extend(self.steps.all().flat_map(|step| processes::listeners(step, raw)));
        } else if !processes::Table::read().is_launcher(self.command) {
            targets.retain(|&pid| pid == self.command);
        }
        if targets.is_empty() {
            let label = &self.launch.label;
            self.output.say(&format!(
                "job {label} has no handler for its warning {signal}, so it was not sent; the job gets TERM when it must stop"
            ));
        }
        processes::send(&targets, raw);
        !targets.is_empty()
    }

    /// Writes the line that Slurm's tools look for in the output of a job that was stopped.
    fn stamp(&mut self, why: &str) {
        self.stamp_of("JOB", "", why);
    }

    fn stamp_of(&mut self, kind: &str, step: &str, why: &str) {
        if let Some((node, id)) = &self.launch.slurm_stamp {
            let now = clock::local(clock::wall_time()).strftime("%Y-%m-%dT%H:%M:%S");
            self.output.write(&format!(
                "slurmstepd-{node}: error: *** {kind} {id}{step} ON {node} CANCELLED AT {now}{why} ***\n"
            ));
        }
    }

    /// Tasks that are being stopped have had their TERM, and a second could cut their tidying short.
    pub fn signal_tasks(&self, step: u64, signal: rota_core::job::Signal) {
        if self.kill_at.is_none() || i32::from(signal.0) != libc::SIGTERM {
            for task in self.steps.of(step) {
                self.signal_step(task, signal);
            }
        }
    }

    /// KILL cancels the step, as the user with the uid `by`.
    pub fn signal_numbered(&mut self, number: u32, signal: rota_core::job::Signal, by: u32) {
        let tasks = self.accounts.tasks_of(number);
        if i32::from(signal.0) == libc::SIGKILL && !tasks.is_empty() {
            self.accounts.note_cancelled(number, by);
            self.stamp_of("STEP", &format!(".{number}"), "");
            // A launcher such as torchrun gives each worker a process group of its own.
            processes::send(
                &[tasks.clone(), processes::descendants(&tasks)].concat(),
                Signal::KILL,
            );
        }
        for task in tasks {
            self.signal_step(task, signal);
        }
    }

    pub fn signal_step(&self, step: Pid, signal: rota_core::job::Signal) {
        if self.steps.all().any(|task| task == step)
            && let Some(signal) = Signal::from_named_raw(signal.0.into())
        {
            let table = processes::Table::read();
            if table.is_container_runtime(step) {
                let mut inside = table.descendants(&[step]);
                inside.retain(|&pid| getpgid(Some(pid)) == Ok(step) && !table.is_image_mount(pid));
                processes::send(&inside, signal);
            } else {
                let _ = kill_process_group(step, signal);
            }
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let warning = if self.warned { None } else { self.warning_time() };
        let running = warning.into_iter().chain(self.limit_time()).chain(self.input_lost_at).min();
        let next = self.term_at.or(self.kill_at).or(self.settled_at).or(running);
        let poll = self.termination.as_ref().map(Termination::next_poll);
        let measurement = self.activity.as_ref().map(Activity::next_measurement);
        [next, poll, measurement, self.accounts.next_deadline()].into_iter().flatten().min()
    }

    /// Does what is due, and says how the job finished once none of its processes is left.
    pub fn advance(&mut self) -> Option<(Finish, EndFacts)> {
        let any_left = self.reap();
        let now = Instant::now();
        let due = |at: Option<Instant>| at.is_some_and(|at| at <= now);
        if any_left {
            self.termination
                .take_if(|termination| termination.next_poll() <= now && termination.advance());
        }
        match (self.exit_code, self.launch.warning) {
            (Some(code), _) if !any_left => return Some(self.finish(code)),
            _ if self.term_at.is_some() && (due(self.term_at) || self.exit_code.is_some()) => {
                self.term_at = None;
                let grace = self.kill_at.unwrap_or(now).saturating_duration_since(now);
                self.terminate(grace);
            }
            _ if due(self.kill_at) => {
                if let Some(cgroup) = self.launch.bounds.cgroup() {
                    cgroup.kill();
                }
                processes::send(&processes::descendants(&[getpid()]), Signal::KILL);
                self.kill_at = Some(now + KILL_INTERVAL);
            }
            _ if self.kill_at.is_some() => {}
            (Some(_), _) => self.end_leftovers(),
            _ if due(self.limit_time()) => self.stop(Stopping::TimeLimit, " DUE TO TIME LIMIT"),
            _ if due(self.input_lost_at) => self.go_without_input(),
            (_, Some(warning)) if !self.warned && due(self.warning_time()) => {
                self.warn(warning);
            }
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
            Some(_) => self.await_input(Some(INPUT_POLL_INTERVAL)),
        }
    }

    /// Names and ends what the command has left running, apart from its steps.
    fn end_leftovers(&mut self) {
        let table = processes::Table::read();
        let steps: Vec<Pid> = self.steps.all().collect();
        let in_steps = [table.descendants(&steps), steps.clone()].concat();
        let all = table.descendants(&[getpid()]).into_iter().filter(|pid| !in_steps.contains(pid));
        let left: Vec<_> = all.filter_map(|pid| Some((pid, table.get_alive(pid)?))).collect();
        if !left.is_empty()
            && *self.settled_at.get_or_insert(Instant::now() + SETTLE_TIMEOUT) > Instant::now()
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
            let verb = if left.len() == 1 { "was" } else { "were" };
            let advice = if matches!(self.launch.mode, Mode::Terminal(_)) {
                "to leave work running, detach with Ctrl-] then d, and do not exit"
            } else {
                "end a script with `wait` to let its work finish"
            };
            let text = format!(
                "the command of job {} ended and left {names} running, which {verb} killed; {advice}",
                self.launch.label
            );
            self.output.say(&text);
            if let Some(capture) = self.output.capture() {
                capture.stop_waiting_for_reader();
                capture.remark(&text);
            }
        }
    }

    fn terminate(&mut self, grace: Duration) {
        let has_terminal =
            matches!(self.launch.mode, Mode::Terminal(_)) && self.exit_code.is_none();
        self.termination = termination::terminate(has_terminal.then_some(self.command));
        self.kill_at = Some(Instant::now() + grace);
    }

    /// Collects the processes that have ended, and says whether any is left. As a subreaper, the
    /// supervisor has a child for as long as it has any descendant.
    fn reap(&mut self) -> bool {
        loop {
            let child = match accounts::reap() {
                Ok(Some(child)) => child,
                Ok(None) => return true,
                Err(error) => return error.raw_os_error() != Some(libc::ECHILD),
            };
            self.accounts.reaped(&child);
            let (pid, status) = (child.pid, child.status);
            let code = status.code().or(status.signal().map(|signal| 128 + signal));
            let by_signal = (code > Some(128)).then_some(status.signal().is_some());
            if pid == self.command && self.exit_code.is_none() {
                (self.exit_code, self.facts.by_signal) = (code, by_signal);
            } else if let Some(code) = code {
                self.steps.ended(pid, (code, by_signal));
            }
        }
    }

    fn killed_by_kernel(&self) -> Option<String> {
        let group = self.launch.bounds.cgroup()?;
        if group.memory_event("oom_kill") == 0 {
            return None;
        }
        Some(match self.launch.bounds.mem {
            Some(asked) if group.memory_event("oom") > 0 => {
                format!("it needed more than the {asked} of host memory that it asked for (--mem)")
            }
            _ => "its machine had no host memory left, and the kernel chose it".into(),
        })
    }

    fn finish(&mut self, code: i32) -> (Finish, EndFacts) {
        if let Some(capture) = self.output.capture() {
            capture.stop_waiting_for_reader();
        }
        if let Some(pump) = self.pump.take() {
            pump.finish();
        }
        if let Some(capture) = self.output.capture() {
            let (unused, is_cut) = capture.close();
            let input =
                self.input.as_ref().is_none_or(|input| input.received() == 0 && !input.has_gap());
            self.facts.unused = Pipes { input, ..unused };
            self.facts.pipe_fault = is_cut.then_some(PipeFault::OutputCut);
        }
        if code != 0 && self.stopping.is_none() {
            self.facts.lacked = self.output.lacked(&self.launch, &self.identity);
        }
        (self.outcome(code), std::mem::take(&mut self.facts))
    }

    fn outcome(&mut self, code: i32) -> Finish {
        if self.stopping.is_none() && code != 0 {
            self.stopping = self.killed_by_kernel().map(Stopping::OutOfMemory);
        }
        let Launch { label, time_limit, slurm_stamp, .. } = &self.launch;
        match self.stopping.take() {
            None => Finish::Exited(code),
            Some(Stopping::InputCut) => {
                self.facts.pipe_fault = Some(PipeFault::InputCut);
                Finish::Exited(code)
            }
            Some(Stopping::OutOfMemory(why)) => {
                self.output.say(&format!("job {label} ran out of memory: {why}"));
                Finish::OutOfMemory { code, why }
            }
            Some(Stopping::Told) => Finish::Stopped(Some(code)),
            Some(Stopping::TimeLimit) => {
                if slurm_stamp.is_none() {
                    let limit = time_limit.unwrap_or_default();
                    let text = format!("job {label} was stopped at its time limit of {limit}");
                    self.output.say(&text);
                }
                Finish::TimedOut(code)
            }
        }
    }
}
