//! What a job runs. The scheduler never sees any of this.

mod snapshot;
pub mod sweep;
pub mod wrapper;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use rota_core::job::Job;
use rota_core::words::{Name, printable};
use rustix::fs::{Access, access};
pub use snapshot::{Snapshot, Workdir, copy_name};

use crate::sys::{folder::FolderId, inherited::Inherited, terminal::Size};

pub const UNBUFFERED: &str = "PYTHONUNBUFFERED";
const COPY_MARK: &str = ".rota-";
pub const MAX_SCRIPT_BYTES: usize = 4 << 20;
const MAX_ENVIRONMENT_BYTES: usize = 1 << 20;
const MAX_COMMAND_BYTES: usize = 512 << 10;

/// The default output of `sbatch`, for a job and for an array.
pub const SLURM_OUTPUTS: [&str; 2] = ["slurm-%j.out", "slurm-%A_%a.out"];

pub type Environment = Vec<(OsString, OsString)>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Payload {
    pub command: CommandLine,
    pub script: Option<Vec<u8>>,
    pub environment: Environment,
    /// Empty unless the job is a sweep.
    pub sweep: Vec<sweep::Axis>,
}

/// The small part of a payload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CommandLine {
    /// With a script, the first word is the path that it was read from.
    pub words: Vec<OsString>,
    pub folder: OsString,
    /// A pattern, relative to the folder.
    pub output: Option<OsString>,
    /// Patterns too: a file of its own for standard error, and one for standard input.
    pub errors: Option<OsString>,
    pub input: Option<OsString>,
    /// Even a first run leaves what the files hold.
    pub appends: bool,
    /// The variables that `--export` names. Only these follow a job to another cluster.
    pub exported: Vec<OsString>,
    pub mode: Mode,
    pub inherited: Inherited,
    /// The very folder that the submitter had at that path.
    pub folder_id: Option<FolderId>,
    /// The whole path of the file that the script was read from.
    pub script_path: Option<OsString>,
    pub snapshot: Option<Snapshot>,
    /// A sweep's values give each task output files that no other has.
    pub has_own_files: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// `submit`: the job writes to its output file itself.
    Batch,
    /// `run`: its output is kept in the state folder, and the client feeds its input.
    Attached,
    /// `run --pty`.
    Terminal(Size),
}

/// A submission's command line, with who made it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Submission {
    /// The submitter's node, if not the server's own host. The ids are as known there.
    pub from: Option<Name>,
    pub uid: u32,
    pub gid: u32,
    /// The job's first name. A later name does not move its output.
    pub name: String,
    pub command: CommandLine,
    /// Where each node has put the snapshot's copy.
    pub workdirs: BTreeMap<Name, Workdir>,
}

impl Payload {
    pub fn size(&self) -> usize {
        let script = self.script.as_ref().map_or(0, Vec::len);
        script + self.environment_size() + self.command.size() + sweep::size(&self.sweep)
    }

    pub fn check(&self) -> Result<()> {
        if self.command.words.is_empty() || !Path::new(&self.command.folder).is_absolute() {
            bail!("a job needs a command, and an absolute path as its folder");
        }
        if self.script.as_ref().is_some_and(|script| script.len() > MAX_SCRIPT_BYTES) {
            bail!("a script is at most 4M; keep data in a file of its own");
        }
        if self.environment_size() > MAX_ENVIRONMENT_BYTES {
            let largest = self.environment.iter().max_by_key(|(_, value)| value.len());
            let name = largest.map(|(name, _)| name.display().to_string()).unwrap_or_default();
            bail!("a job's environment is at most 1M; unset what it does not need, such as {name}");
        }
        if self.command.size() > MAX_COMMAND_BYTES {
            bail!("a job's command line is at most 512K; pass long lists in a file");
        }
        sweep::check(&self.sweep, &self.command)
    }

    fn environment_size(&self) -> usize {
        self.environment.iter().map(|(name, value)| name.len() + value.len() + 2).sum()
    }
}

impl CommandLine {
    /// Whether other tasks of the job's array write to its output file too.
    pub fn shares_output(&self, job: &Job) -> bool {
        let Some(pattern) = &self.output else { return false };
        self.is_shared(job, |job| Naming { job, name: "", node: None, step: None }.expand(pattern))
    }

    fn is_shared<T: PartialEq>(&self, job: &Job, file: impl Fn(&Job) -> T) -> bool {
        job.task.is_some() && !self.has_own_files && file(job) == file(&job.slice(1, 1))
    }

    fn files(&self) -> impl Iterator<Item = &OsString> {
        self.output.iter().chain(&self.errors).chain(&self.input)
    }

    fn size(&self) -> usize {
        self.words
            .iter()
            .chain([&self.folder])
            .chain(self.files())
            .chain(&self.exported)
            .chain(&self.script_path)
            .chain(self.folder_id.iter().flat_map(|id| &id.entries).map(|(name, _)| name))
            .map(|word| word.len() + 1)
            .sum::<usize>()
            + self.folder_id.as_ref().map_or(0, |id| id.boot_id.len())
            + self.snapshot.as_ref().map_or(0, Snapshot::size)
            + self.inherited.soft_limits.len()
            + self.inherited.hard_limits.len()
    }
}

impl Submission {
    /// The file that the job's output goes to on this node, if any.
    pub fn output_file(&self, job: &Job, node: Option<&Name>) -> Option<PathBuf> {
        let default = || {
            (self.command.mode == Mode::Batch)
                .then(|| self.path_on(node, format!("rota-{}.out", job.label()).as_ref()))
        };
        let mut path = self.file(&self.command.output, job, node).or_else(default)?;
        if job.spec.outputs_taken > 0 {
            let mut name = path.file_stem().unwrap_or_default().to_owned();
            name.push(format!("-{}.out", u64::from(job.spec.outputs_taken) + 1));
            path.set_file_name(name);
        }
        Some(path)
    }

    pub fn error_file(&self, job: &Job, node: Option<&Name>) -> Option<PathBuf> {
        self.file(&self.command.errors, job, node)
    }

    /// Whether the output file's name is Rota's choice, which another server's job may have too.
    pub fn has_default_output(&self) -> bool {
        let is_usual = |name: &OsString| SLURM_OUTPUTS.iter().any(|usual| name == usual);
        self.command.mode == Mode::Batch && self.command.output.as_ref().is_none_or(is_usual)
    }

    /// The path that one of the command line's patterns stands for.
    pub fn file(
        &self,
        pattern: &Option<OsString>,
        job: &Job,
        node: Option<&Name>,
    ) -> Option<PathBuf> {
        let naming = Naming { job, name: &self.name, node, step: None };
        Some(self.path_on(node, &naming.expand(pattern.as_ref()?)))
    }

    fn path_on(&self, node: Option<&Name>, name: &OsStr) -> PathBuf {
        let path = Path::new(&self.command.folder).join(name);
        match self.command.snapshot.as_ref().zip(node.and_then(|node| self.workdirs.get(node))) {
            Some((snapshot, workdir)) => snapshot.output_in(workdir, path),
            None => path,
        }
    }

    /// Whether a start may empty the file: it must not hold an earlier run's output, nor that of
    /// other tasks.
    pub fn starts_afresh(&self, job: &Job, file: impl Fn(&Job) -> Option<PathBuf>) -> bool {
        job.runs.len() <= 1 && !self.command.is_shared(job, file) && !self.command.appends
    }
}

/// What the patterns in a file's name stand for.
pub struct Naming<'a> {
    pub job: &'a Job,
    pub name: &'a str,
    pub node: Option<&'a Name>,
    /// The step's number, the node's rank in it, and the task's.
    pub step: Option<[u32; 3]>,
}

impl Naming<'_> {
    /// Slurm's patterns; `%4j` pads with zeros. A backslash turns them all off.
    pub fn expand(&self, pattern: &OsStr) -> OsString {
        const NO_INDEX: u32 = u32::MAX - 1;
        let job = self.job;
        let [_, node_rank, task_rank] = self.step.unwrap_or_default();
        let (mut rest, mut expanded) = (pattern.as_bytes(), Vec::new());
        if rest.contains(&b'\\') {
            expanded.extend(rest.iter().filter(|&&byte| byte != b'\\'));
            return OsString::from_vec(expanded);
        }
        while let Some(at) = rest.iter().position(|&byte| byte == b'%') {
            expanded.extend(&rest[..at]);
            rest = &rest[at + 1..];
            let digits = rest.iter().take(2).take_while(|byte| byte.is_ascii_digit()).count();
            let width = String::from_utf8_lossy(&rest[..digits]).parse().unwrap_or(0).min(10);
            let number = |value: u64| format!("{value:0width$}");
            let value = match (rest.get(digits), self.step) {
                (Some(b'J'), Some([step, ..])) => format!("{}.{step}", number(job.id.0)),
                (Some(b'j' | b'J'), _) => number(job.id.0),
                (Some(b'A'), _) => number(job.origin().0),
                (Some(b'a'), _) => {
                    let otherwise = if job.spec.slurm.is_some() { NO_INDEX } else { 0 };
                    number(job.task.map_or(otherwise, |task| task.index).into())
                }
                (Some(b's'), step) => step.map_or("batch".into(), |[step, ..]| number(step.into())),
                (Some(b'n'), _) => number(node_rank.into()),
                (Some(b't'), _) => number(task_rank.into()),
                (Some(b'x'), _) => self.name.replace('/', "_"),
                (Some(b'u'), _) => job.spec.user.to_string(),
                (Some(b'N'), _) if let Some(node) = self.node => node.to_string(),
                (Some(b'%'), _) => "%".into(),
                _ => {
                    expanded.push(b'%');
                    continue;
                }
            };
            expanded.extend(value.bytes());
            rest = &rest[digits + 1..];
        }
        expanded.extend(rest);
        OsString::from_vec(expanded)
    }
}

/// Looks for a program as a shell in `folder` with this `PATH` would. An error has a shell's exit
/// code for it, and says what to do.
pub fn find_program(
    name: &OsStr,
    folder: &Path,
    environment: &Environment,
) -> Result<PathBuf, (i32, String)> {
    let runnable = |path: &PathBuf| path.is_file() && access(path, Access::EXEC_OK).is_ok();
    let (shown, here) = (name.display(), folder.join(name));
    let assigned = assigned_variable(name).map(|variable| {
        format!("only a shell reads `{variable}=...` before a command; write `env {variable}=...`, or use `sh -c '...'`")
    });
    if name.as_bytes().contains(&b'/') {
        return match here.metadata() {
            _ if runnable(&here) => Ok(here),
            Ok(found) if found.is_dir() => {
                Err((126, format!("{shown} is a folder, not a program")))
            }
            Ok(_) => Err((
                126,
                format!("{shown} is not executable; `chmod +x` it, or name its interpreter"),
            )),
            Err(_) if let Some(why) = assigned => Err((127, why)),
            Err(error) => {
                Err((127, format!("cannot run {}: {}", here.display(), crate::sys::reason(&error))))
            }
        };
    }
    let path =
        environment.iter().rfind(|(name, _)| name == "PATH").map(|(_, value)| value.as_os_str());
    let folders = std::env::split_paths(path.unwrap_or("/usr/local/bin:/usr/bin:/bin".as_ref()));
    folders.map(|on_path| folder.join(on_path).join(name)).find(runnable).ok_or_else(|| {
        if let Some(why) = assigned {
            return (127, why);
        }
        let way_out = if here.is_file() {
            format!("write ./{shown} for the file in the job's folder")
        } else if name.as_bytes().contains(&b' ') {
            "for a shell command line, use `sh -c '...'`".into()
        } else {
            "check the name, or activate its environment first".into()
        };
        (127, format!("program `{shown}` not found on PATH; {way_out}"))
    })
}

/// The name in a word such as `SEED=1`.
pub fn assigned_variable(word: &OsStr) -> Option<&str> {
    let (name, _) = word.to_str()?.split_once('=')?;
    let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_name.then_some(name)
}

/// The program that runs a script, with its one argument if it has one, as the kernel reads `#!`.
pub fn interpreter(script: &[u8]) -> Vec<OsString> {
    let first_line = script.split(|&byte| byte == b'\n').next().unwrap_or_default();
    let named =
        first_line.strip_prefix(b"#!").map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
    let words = named.unwrap_or(shell().as_bytes()).splitn(2, u8::is_ascii_whitespace);
    words.map(|word| OsStr::from_bytes(word.trim_ascii()).into()).collect()
}

/// The shell for a script without `#!`. Bash is what people write for.
pub fn shell() -> &'static str {
    if Path::new("/bin/bash").exists() { "/bin/bash" } else { "/bin/sh" }
}

/// A hidden name beside the script, for this job's copy of it. Two servers may share the folder.
pub fn copy_beside(script: &Path, job: &Job, rank: usize) -> PathBuf {
    let mut name = OsString::from(format!("{COPY_MARK}{}-{rank}-{:x}-", job.id, job.submit.0));
    name.push(script.file_name().unwrap_or_default());
    script.with_file_name(name)
}

/// The script that this is a job's copy of. A job that submits `$0` names its copy.
pub fn original_of(copy: &Path) -> Option<PathBuf> {
    let rest = copy.file_name()?.as_bytes().strip_prefix(COPY_MARK.as_bytes())?;
    Some(copy.with_file_name(OsStr::from_bytes(rest.splitn(4, |&byte| byte == b'-').nth(3)?)))
}

/// Python holds back what it prints to a file or a pipe, and loses that when it is killed.
pub fn unbuffer_python(environment: &mut Environment) {
    set_default(environment, UNBUFFERED, "1");
}

/// Sets a variable unless the submitter has.
pub fn set_default(environment: &mut Environment, name: &str, value: &str) {
    if environment.iter().all(|(set, _)| set != name) {
        environment.push((name.into(), value.into()));
    }
}

pub fn set_variables(
    environment: &mut Environment,
    variables: Vec<(impl Into<OsString>, impl Into<OsString>)>,
) {
    let variables: Environment =
        variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
    environment.retain(|(name, _)| variables.iter().all(|(set, _)| name != set));
    environment.extend(variables);
}

/// What Slurm shows as the command of a script that has no file.
pub const NO_FILE: &str = "(null)";

/// Tells a run's processes from all others, should its supervisor die.
pub const MARK_VARIABLE: &str = "ROTA_RUN";

/// Whether a shell reads this text as it is, with or without quotes.
pub fn is_plain_word(word: &str) -> bool {
    !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./=:,%+@".contains(c))
}

/// Words as one would type them to a shell.
pub fn shell_words(words: &[impl AsRef<OsStr>]) -> String {
    let quoted = words.iter().map(|word| {
        let word = printable(&word.as_ref().to_string_lossy());
        if is_plain_word(&word) { word } else { format!("'{}'", word.replace('\'', r"'\''")) }
    });
    quoted.collect::<Vec<_>>().join(" ")
}
