//! A started job: its processes, its time limit, and how it is brought to an end.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use rota_core::internal::{self as core, Finish, Recipients, Span};
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process_group, wait};

use super::capture::{Audience, Capture};
use super::connections::Step;
use super::protocol::{Launch, RunFiles, Stream, Task};
use super::spawn::{
    ChildStreams, Failure, Identity, check_folder, failure, node_fault, open_input, open_output,
    script_words, spawn,
};
use super::steps::Steps;
use super::streams::{self, Input, Pump};
use crate::payload::Mode;
use crate::sys::{cgroup::Cgroup, processes};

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
    exit_code: Option<i32>,
}

pub enum Stopping {
    Told,
    TimeLimit,
    OutOfMemory(String),
}

/// Where the supervisor's own remarks on a job go.
struct Notes {
    file: Option<File>,
    errors: Option<File>,
    capture: Option<Capture>,
}

impl Job {
    pub fn start(
        mut launch: Launch,
        files: &RunFiles,
        audience: &Audience,
    ) -> Result<Job, Failure> {
        let identity = Identity::new(launch.uid, launch.gid);
        let words = match launch.script.take() {
            Some(script) => {
                spool(&script, files, &identity)
                    .map_err(|error| node_fault("cannot spool the script", &error))?;
                script_words(&script, &files.script(), launch.words.get(1..).unwrap_or_default())
            }
            None => launch.words.clone(),
        };
        launch.inherited.apply_umask();
        let (file, errors, source) = identity.run(|| {
            check_folder(&launch.folder)?;
            let file = launch
                .output_file
                .as_ref()
                .map(|path| open_output(path.as_ref(), launch.empty_output_first))
                .transpose()?;
            let errors = launch
                .error_file
                .as_ref()
                .map(|(path, empty_first)| open_output(path.as_ref(), *empty_first))
                .transpose()?;
            Ok((
                file,
                errors,
                launch.input_file.as_ref().map(|path| open_input(path.as_ref())).transpose()?,
            ))
        })?;
        let capture = launch
            .capture
            .as_ref()
            .map(|path| Capture::open(path.as_ref(), &identity, audience.clone()));
        let capture =
            capture.transpose().map_err(|error| node_fault("cannot keep the output", &error))?;
        let mut notes = Notes { file, errors, capture };
        let (streams, input, pump) = notes
            .streams(launch.mode, source, &identity)
            .map_err(|error| node_fault("cannot connect the output", &error))?;
        let command =
            spawn(&launch, &identity, (&words, &launch.environment, &launch.folder), streams)
                .inspect_err(|(_, why)| notes.say(why))?;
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
            exit_code: None,
        })
    }

    pub fn start_step(
        &mut self,
        task: &Task,
        exited: Sender<i32>,
        unfinished: Sender<()>,
    ) -> Result<Step, Failure> {
        if self.kill_at.is_some() {
            return Err((1, format!("job {} is ending", self.launch.label)));
        }
        let (streams, input, outputs) = streams::connect(task.terminal, &self.identity)
            .map_err(|error| failure("cannot connect the step", &error))?;
        let mut environment =
            task.environment.clone().unwrap_or_else(|| self.launch.environment.clone());
        crate::node::pass_to_step(
            &self.launch.environment,
            &mut environment,
            task.cards.as_deref(),
        );
        crate::payload::set_variables(&mut environment, task.variables.clone());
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

    pub fn set_limit(&mut self, limit: Option<Span>) {
        self.launch.time_limit = limit;
        self.warned &= self.warning_time().is_some_and(|at| at <= Instant::now());
    }

    /// TERM to every process now, and KILL when the grace is over.
    pub fn stop(&mut self, why: Stopping, slurms_words: &str) {
        if self.kill_at.is_none() {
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
        let Some(warning) = self.launch.warning.filter(|_| self.kill_at.is_none()) else {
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
    pub fn signal(&self, signal: core::Signal, to: Recipients) {
        let Some(signal) = Signal::from_named_raw(signal.0.into()) else { return };
        let command = (self.exit_code.is_none() && to != Recipients::Steps).then_some(self.command);
        let tops = self.steps.all().chain(command);
        let targets: Vec<Pid> = match signal {
            _ if to == Recipients::All => {
                // An srun would pass it on to tasks that have had it.
                let table = processes::Table::read();
                table
                    .descendants(&[getpid()])
                    .into_iter()
                    .filter(|&pid| table.get(pid).is_none_or(|stat| stat.name != "srun"))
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

    fn warn(&mut self, warning: core::Warning) {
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
        if let Some(((node, id), file)) = self
            .launch
            .slurm_stamp
            .as_ref()
            .zip(self.notes.errors.as_mut().or(self.notes.file.as_mut()))
        {
            let now = crate::slurm::date(crate::sys::clock::wall_time());
            let _ = file.write_all(
                format!(
                    "slurmstepd-{node}: error: *** JOB {id} ON {node} CANCELLED AT {now}{why} ***\n"
                )
                .as_bytes(),
            );
        }
    }

    /// Tasks that are being stopped have had their TERM, and a second could cut their tidying short.
    pub fn signal_tasks(&self, step: u64, signal: core::Signal) {
        if self.kill_at.is_none() || i32::from(signal.0) != libc::SIGTERM {
            self.steps.of(step).into_iter().for_each(|task| self.signal_step(task, signal));
        }
    }

    pub fn signal_step(&self, step: Pid, signal: core::Signal) {
        if let Some(signal) = Signal::from_named_raw(signal.0.into())
            .filter(|_| self.steps.all().any(|task| task == step))
        {
            let _ = kill_process_group(step, signal);
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let warning = self.warning_time().filter(|_| !self.warned);
        self.term_at.or(self.kill_at).or(warning.into_iter().chain(self.limit_time()).min())
    }

    /// Does what is due, and says how the job finished once none of its processes is left.
    pub fn advance(&mut self) -> Option<Finish> {
        let (any_left, now) = (self.reap(), Instant::now());
        let due = |at: Option<Instant>| at.is_some_and(|at| at <= now);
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
            (Some(_), _) => self.terminate(LEFTOVER_GRACE.min(self.launch.grace.into())),
            _ if due(self.limit_time()) => self.stop(Stopping::TimeLimit, " DUE TO TIME LIMIT"),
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

    fn terminate(&mut self, grace: Duration) {
        let all = processes::descendants(&[getpid()]);
        processes::send(&all, Signal::TERM);
        processes::send(&all, Signal::CONT);
        // An interactive shell ignores TERM, and ends when its terminal hangs up.
        let shell = matches!(self.launch.mode, Mode::Terminal(_)) && self.exit_code.is_none();
        let steps =
            self.steps.all().filter(|_| self.exit_code.is_some() && self.stopping.is_none());
        processes::send(
            &steps.chain(shell.then_some(self.command)).collect::<Vec<Pid>>(),
            Signal::HUP,
        );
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
            if pid == self.command && self.exit_code.is_none() {
                self.exit_code = code;
            } else if let Some(code) = code {
                self.steps.ended(pid, code);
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

    fn finish(&mut self, code: i32) -> Finish {
        self.notes.capture.iter().for_each(Capture::stop_waiting_for_space);
        self.pump.take().into_iter().for_each(Pump::finish);
        match self
            .stopping
            .take()
            .or_else(|| self.killed_by_kernel().filter(|_| code != 0).map(Stopping::OutOfMemory))
        {
            None => Finish::Exited(code),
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

impl Notes {
    /// A batch job writes straight to its file. Any other goes through a pump.
    fn streams(
        &self,
        mode: Mode,
        source: Option<File>,
        identity: &Identity,
    ) -> std::io::Result<(ChildStreams, Option<Input>, Option<Pump>)> {
        let mut file = self.file.as_ref().map(File::try_clone).transpose()?;
        let Some(capture) = self.capture.clone() else {
            let file = file.map_or_else(|| File::create("/dev/null"), Ok)?;
            let errors = self.errors.as_ref().unwrap_or(&file).try_clone()?;
            let fds = [
                source.map_or_else(|| File::open("/dev/null"), Ok)?.into(),
                file.into(),
                errors.into(),
            ];
            return Ok((ChildStreams { fds, is_terminal: false }, None, None));
        };
        let terminal = if let Mode::Terminal(size) = mode { Some(size) } else { None };
        let (streams, input, outputs) = streams::connect(terminal, identity)?;
        let pump = outputs.pump(move |stream, bytes| {
            capture.write(stream, bytes);
            if let Some(Err(error)) = file.as_mut().map(|file| file.write_all(bytes)) {
                file = None;
                capture.write(
                    Stream::Err,
                    format!("rota: cannot write to --output: {error}\n").as_bytes(),
                );
            }
        })?;
        Ok((streams, Some(input), Some(pump)))
    }

    /// Writes to the output file. `rota run` makes its own report.
    fn say(&mut self, text: &str) {
        if let Some(file) = self.errors.as_mut().or(self.file.as_mut()) {
            let _ = writeln!(file, "rota: {text}");
        }
    }
}

fn spool(script: &[u8], files: &RunFiles, identity: &Identity) -> std::io::Result<()> {
    let mut file = File::options().write(true).create_new(true).mode(0o700).open(files.script())?;
    file.write_all(script)?;
    identity.give(&file)
}
