//! Running submit policies, each call in a worker process: whatever a script does, it can be killed.

mod access;
mod files;
pub mod worker;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Stdio};
use std::rc::Rc;
use std::sync::{Mutex, PoisonError};

use rota_core::job::{JobOptions, SubmitCommand};
use rota_core::policy::{Call, Origin, PolicyHost, Program, ScriptResult};
use rota_core::sim::{SCENARIO_NAME, ScenarioSource};
use rota_core::words::Name;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::payload::{CommandLine, Environment, Mode};
use crate::sys;

/// A worker keeps every program that it has seen.
const MAX_PROGRAMS: usize = 8;

#[derive(Default)]
pub struct Workers {
    idle: Mutex<Vec<Worker>>,
    /// The file that a [`ScenarioSource`] calls [`SCENARIO_NAME`].
    scenario: Option<PathBuf>,
}

struct Worker {
    child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    programs: BTreeSet<String>,
}

/// The rules, with what it takes to run their `[policy]`.
pub fn equipped(mut rules: ScenarioSource, scenario: Option<&Path>) -> ScenarioSource {
    rules.policy_host =
        Some(Rc::new(Workers { scenario: scenario.map(Into::into), ..Workers::default() }));
    rules
}

impl PolicyHost for Workers {
    fn read(&self, beside: &str, path: &str) -> Result<Program, String> {
        let beside = match &self.scenario {
            Some(scenario) if beside == SCENARIO_NAME => scenario,
            _ => Path::new(beside),
        };
        files::read(&beside.parent().unwrap_or("".as_ref()).join(path))
            .map_err(|why| format!("{why:#}"))
    }

    fn run(&self, call: &Call) -> ScriptResult {
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let kept = std::iter::from_fn(|| idle().pop())
            .find_map(|mut worker| matches!(worker.child.try_wait(), Ok(None)).then_some(worker));
        let mut worker = match kept.map_or_else(Worker::start, Ok) {
            Ok(worker) => worker,
            Err(error) => {
                let why = sys::reason(&error);
                return ScriptResult::failed(format!("cannot start a process for it: {why}"));
            }
        };
        let Some(result) = worker.ask(call) else {
            return ScriptResult::failed(worker.cause_of_death(call));
        };
        // After an error the worker may hold much memory, or a command that hangs.
        if result.error.is_none() && worker.programs.len() < MAX_PROGRAMS {
            idle().push(worker);
        }
        result
    }
}

impl Worker {
    fn start() -> io::Result<Worker> {
        let mut command = sys::this_program();
        command.arg(worker::ARGUMENT).process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.stderr(Stdio::null()).spawn()?;
        let (input, output) =
            child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Worker { child, input, output: BufReader::new(output), programs: BTreeSet::new() })
    }

    /// The worker ends itself if the call takes too long.
    fn ask(&mut self, call: &Call) -> Option<ScriptResult> {
        let request = call.to_json(self.programs.insert(call.script.id.clone())) + "\n";
        self.input.write_all(request.as_bytes()).ok()?;
        let mut answer = Vec::new();
        self.output.read_until(b'\n', &mut answer).ok()?;
        answer.ends_with(b"\n").then(|| ScriptResult::from_json(&answer))
    }

    fn cause_of_death(&mut self, call: &Call) -> String {
        let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        let (main, limits) = (&call.script.program.main, call.rules.limits);
        match self.child.wait().ok().and_then(|status| status.signal()) {
            Some(libc::SIGALRM) => format!(
                "{main}: one call to Lua's library ran for more than {}ms (policy.time)",
                limits.millis
            ),
            Some(libc::SIGABRT) => format!(
                "{main}: one call to Lua's library took far more than {}M of memory (policy.memory)",
                limits.memory_mib
            ),
            _ => format!("{main}: the process that ran it died"),
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // Once the child has been waited for, its id could be another's.
        if let Ok(None) = self.child.try_wait() {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.wait();
        }
    }
}

fn text(word: &OsString) -> String {
    word.to_string_lossy().into_owned()
}

/// The jobs of `srun`, `salloc` and `rota run` are not batch jobs.
pub fn is_batch(command: &CommandLine, options: &JobOptions) -> bool {
    command.mode == Mode::Batch && has_variables(options)
}

/// A script that has no file has no arguments.
pub fn arguments(command: &CommandLine, options: &JobOptions) -> Vec<String> {
    let mut words: Vec<String> =
        command.words.iter().map(text).filter(|word| word != crate::payload::NO_FILE).collect();
    let submit_command =
        options.slurm.as_ref().map_or(SubmitCommand::Submit, |slurm| slurm.submit_command);
    words.truncate(submit_command.arguments(words.len()));
    if submit_command == SubmitCommand::Sbatch
        && let Some(path) = words.first_mut()
    {
        *path = text(&Path::new(&command.folder).join(&path).into());
    }
    words
}

pub fn origin(
    (user, uid, gid): (&Name, u32, u32),
    host: &str,
    command: Option<&CommandLine>,
    options: &JobOptions,
) -> Origin {
    let is_batch = command.is_some_and(|command| is_batch(command, options));
    let file = |pick: fn(&CommandLine) -> &Option<OsString>| {
        let name = pick(command?)
            .as_ref()
            .filter(|name| !crate::payload::SLURM_OUTPUTS.iter().any(|usual| name == usual))?;
        Some(text(&Path::new(&command?.folder).join(name).into()))
    };
    Origin {
        user: user.clone(),
        uid,
        gid,
        host: host.into(),
        argc: command.map_or(0, |command| arguments(command, options).len()),
        folder: command.map(|command| text(&command.folder)),
        output: file(|command| &command.output),
        errors: file(|command| &command.errors),
        input: file(|command| &command.input).or(is_batch.then(|| "/dev/null".into())),
    }
}

/// A batch job that is a command gets the script that `sbatch --wrap` would make.
pub fn script_text(command: &CommandLine, script: Option<&[u8]>) -> String {
    let wrapped = || format!("#!/bin/sh\n{}\n", crate::payload::shell_words(&command.words));
    script.map_or_else(wrapped, |bytes| String::from_utf8_lossy(bytes).into_owned())
}

/// As in Slurm, a script sees no variables of the jobs of `srun` and `salloc`.
pub fn has_variables(options: &JobOptions) -> bool {
    options.slurm.as_ref().is_none_or(|slurm| {
        !matches!(slurm.submit_command, SubmitCommand::Srun | SubmitCommand::Salloc)
    })
}

pub fn variables(environment: &Environment) -> BTreeMap<String, String> {
    environment.iter().map(|(name, value)| (text(name), text(value))).collect()
}
