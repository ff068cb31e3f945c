//! The scripts that go to the cluster. Every value in them passes through [`quoted`].

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rota_core::config::Forward;
use rota_core::forward::sbatch_options;
use rota_core::job::{Job, RemoteSubmission};

use super::snapshot::copy_there;
use crate::payload::{Environment, Mode, Submission, interpreter};
use crate::snapshot::relocate::split_option;
use crate::snapshot::workdir::{PYTHON, VARIABLE};

pub const MAX_PIECE_BYTES: u64 = 1 << 20;

/// One call to `remote.sh`.
pub struct Script(Vec<u8>);

/// A job as the cluster knows it.
pub struct RemoteJob<'a> {
    pub job: &'a Job,
    pub sent: &'a RemoteSubmission,
    pub submission: &'a Submission,
    pub forward: &'a Forward,
}

impl Script {
    pub fn new(forward: &Forward) -> Script {
        let setup = forward
            .setup
            .iter()
            .flat_map(|line| [&b"eval "[..], &quoted(line), b" >&2 || exit\n"].concat());
        Script(setup.chain(include_bytes!("remote.sh").iter().copied()).collect())
    }

    pub fn line(&mut self, function: &str, words: impl IntoIterator<Item = Vec<u8>>) {
        self.0.extend(function.bytes());
        self.0.extend(words.into_iter().flat_map(|word| [b' '].into_iter().chain(word)));
        self.0.push(b'\n');
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// The script goes in braces, so that none of it runs unless all of it arrives.
    pub fn finish(self) -> Vec<u8> {
        [b"{\n", &self.0[..], b"} </dev/null\n"].concat()
    }
}

pub fn token(job: &Job, sent: &RemoteSubmission) -> String {
    format!("rota-{}-{}", job.id, sent.since.0)
}

/// Where the output goes on the cluster. It may begin with `~`.
pub fn output_there(
    forward: &Forward,
    job: &Job,
    submission: &Submission,
    partition: &str,
) -> Vec<u8> {
    let usual = || Path::new(&submission.command.folder).join(format!("rota-{}.out", job.label()));
    let file = submission.output_file(job, Some(&partition.into())).unwrap_or_else(usual);
    path_there(forward, job, submission, &file)
}

/// The cluster's name for one of the job's paths. It may begin with `~`.
pub fn path_there(forward: &Forward, job: &Job, submission: &Submission, path: &Path) -> Vec<u8> {
    match in_copy(job, submission, path) {
        Some(inside) => inside,
        None => forward.path_there(&job.spec.user, path.as_os_str().as_bytes()),
    }
}

fn in_copy(job: &Job, submission: &Submission, path: &Path) -> Option<Vec<u8>> {
    let snapshot = submission.command.snapshot.as_ref()?;
    Some(snapshot.within(copy_there(job, snapshot), path)?.into_os_string().into_encoded_bytes())
}

pub fn piece(forward: &Forward, file: &[u8], offset: u64) -> Vec<u8> {
    let mut script = Script::new(forward);
    script.line(
        "piece",
        [path_word(file), quoted(offset.to_string()), quoted(MAX_PIECE_BYTES.to_string())],
    );
    script.finish()
}

impl RemoteJob<'_> {
    /// The token and the folder, with which every function about a job begins.
    pub fn address(&self) -> Vec<Vec<u8>> {
        vec![
            quoted(token(self.job, self.sent)),
            path_word(&self.there(Path::new(&self.submission.command.folder))),
        ]
    }

    /// The words for `submit`.
    pub fn submission(
        &self,
        (environment, script): (Environment, Option<Vec<u8>>),
    ) -> Result<Vec<Vec<u8>>, String> {
        let command = &self.submission.command;
        if let Mode::Terminal(_) = command.mode {
            return Err("a job with a terminal cannot be forwarded".into());
        }
        let file = |pattern: &Option<OsString>| -> Option<PathBuf> {
            self.submission.file(pattern, self.job, Some(&self.sent.partition))
        };
        let output = output_there(self.forward, self.job, self.submission, &self.sent.partition);
        let errors = file(&command.errors).map(|path| self.there(&path));
        let input = file(&command.input).map(|path| self.there(&path));
        let folder_of = |file: &[u8]| {
            let slash = file.iter().rposition(|&byte| byte == b'/').unwrap_or(0);
            path_word(&file[..slash.max(1).min(file.len())])
        };
        let mut words = self.address();
        words.extend([
            folder_of(&output),
            folder_of(errors.as_ref().unwrap_or(&output)),
            quoted(self.batch_script(&environment, script)),
        ]);
        words.extend(sbatch_options(self.forward, &self.job.spec)?.into_iter().map(quoted));
        let files = [("--output=", Some(output)), ("--error=", errors), ("--input=", input)];
        words.extend(files.into_iter().filter_map(|(option, path)| {
            Some([option.as_bytes(), &path_word(&literal(&path?))].concat())
        }));
        let is_fresh = self.job.runs.is_empty()
            && !self.submission.has_default_output()
            && self
                .submission
                .starts_afresh(self.job, |job| self.submission.output_file(job, None));
        words.push(quoted(if is_fresh { "--open-mode=truncate" } else { "--open-mode=append" }));
        Ok(words)
    }

    fn there(&self, path: &Path) -> Vec<u8> {
        path_there(self.forward, self.job, self.submission, path)
    }

    /// The script runs the job once only, and notes its end for a cluster that keeps no accounts.
    fn batch_script(&self, environment: &Environment, script: Option<Vec<u8>>) -> Vec<u8> {
        let command = &self.submission.command;
        let mut text = Script(Vec::new());
        text.line(r#"(set -C && echo "$SLURM_JOB_ID" >"$mark/job") 2>/dev/null ||"#, []);
        text.line(
            r#"  [ ! -s "$mark/job" ] || [ "$(cat "$mark/job")" = "$SLURM_JOB_ID" ] || exit"#,
            [],
        );
        if let Some(heading) = self.job.rerun_heading() {
            text.line(r"printf '\nrota: %s\n'", [quoted(heading)]);
        }
        let asked = environment.iter().filter(|(name, _)| {
            command.exported.contains(name) || name == crate::payload::UNBUFFERED
        });
        let ours = self.variables().into_iter();
        let mut words: Vec<_> =
            ours.map(|(name, value)| quoted(format!("{name}={value}"))).collect();
        words.extend(
            asked.map(|(name, value)| quoted([name.as_bytes(), b"=", value.as_bytes()].concat())),
        );
        if let Some(snapshot) = &command.snapshot {
            let hook = copy_there(self.job, snapshot).with_file_name(PYTHON);
            let hook = path_word(hook.as_os_str().as_bytes());
            let own = environment
                .iter()
                .rfind(|(name, _)| name == "PYTHONPATH" && command.exported.contains(name));
            let rest = own.map_or(br#""${PYTHONPATH:+:$PYTHONPATH}""#.into(), |(_, list)| {
                quoted([b":", list.as_bytes()].concat())
            });
            let copy = path_word(copy_there(self.job, snapshot).as_os_str().as_bytes());
            words.push([VARIABLE.as_bytes(), b"=", &copy].concat());
            words.push([&b"PYTHONPATH="[..], &hook, &rest].concat());
            text.line(
                "[ -L",
                [[&hook, &b"/../copy/.venv"[..]].concat(), b"] && export UV_NO_SYNC=1".into()],
            );
        }
        // `env` would take a program with = in its name for one more variable.
        words.extend(["/bin/sh", "-c", r#"exec "$@""#, "rota"].map(quoted));
        if let Some(script) = &script {
            text.line(
                r#"file=$(mktemp) && printf >"$file""#,
                [quoted(as_format(script)), b"|| exit".into()],
            );
            words.extend(interpreter(script).iter().map(|word| quoted(word.as_bytes())));
            words.push(br#""$file""#.into());
        } else if let Some(program) = command.words.first() {
            words.push(path_word(&self.there(Path::new(program))));
        }
        words.extend(command.words.iter().skip(1).map(|word| {
            let (option, path) = split_option(word);
            match in_copy(self.job, self.submission, path) {
                Some(inside) => [quoted(option.as_bytes()), path_word(&inside)].concat(),
                None => quoted(word.as_bytes()),
            }
        }));
        // A warning comes to this shell's process, so the command must take its place.
        if self.job.spec.warning.is_some() {
            text.line("exec env", words);
        } else {
            text.line("began=$(date +%s); trap ended=1 TERM; ended=; env", words);
        }
        text.line("status=$?", []);
        if script.is_some() {
            text.line(r#"rm -f "$file""#, []);
        }
        text.line(r#"echo "$SLURM_JOB_NODELIST|$began|$(date +%s)|$status|$ended" 2>/dev/null >"$mark/exit"; exit "$status""#, []);
        text.0
    }

    /// Each task of an array is a job of its own there, so Slurm does not set its index.
    fn variables(&self) -> Vec<(&'static str, String)> {
        let job = self.job;
        let mut all =
            vec![("ROTA_JOB_ID", job.id.to_string()), ("ROTA_JOB_NAME", job.spec.name.to_string())];
        all.push((crate::payload::UNBUFFERED, "1".into()));
        let Some(task) = job.task else { return all };
        all.push(("ROTA_ARRAY_ID", task.array.to_string()));
        all.push(("ROTA_ARRAY_INDEX", task.index.to_string()));
        let Some(slurm) = &job.spec.slurm else { return all };
        all.push(("SLURM_ARRAY_JOB_ID", task.array.to_string()));
        all.push(("SLURM_ARRAY_TASK_ID", task.index.to_string()));
        all.push(("SLURM_ARRAY_TASK_COUNT", task.size.to_string()));
        if let Some(outline) = slurm.remark("array") {
            let names = ["SLURM_ARRAY_TASK_MIN", "SLURM_ARRAY_TASK_MAX", "SLURM_ARRAY_TASK_STEP"];
            all.extend(names.into_iter().zip(outline.split(['-', ':']).map(Into::into)));
        }
        all
    }
}

/// One word for a POSIX shell. No argument can hold a NUL, so those are left out.
pub fn quoted(value: impl AsRef<[u8]>) -> Vec<u8> {
    let inner = value.as_ref().iter().flat_map(|byte| match byte {
        b'\'' => br"'\''",
        0 => &[][..],
        _ => std::slice::from_ref(byte),
    });
    b"'".iter().chain(inner).chain(b"'").copied().collect()
}

pub fn path_word(path: &[u8]) -> Vec<u8> {
    match path {
        [b'~', rest @ ..] if matches!(rest, [] | [b'/', ..]) => {
            [&br#""$HOME""#[..], &quoted(rest)].concat()
        }
        _ => quoted(path),
    }
}

/// A file's name that Slurm finds no pattern in.
fn literal(path: &[u8]) -> Vec<u8> {
    let doubled = if path.contains(&b'\\') { b'\\' } else { b'%' };
    path.iter()
        .flat_map(|&byte| std::iter::repeat_n(byte, 1 + usize::from(byte == doubled)))
        .collect()
}

/// What makes `printf` give these bytes. sbatch refuses a script with a NUL or a DOS line break.
fn as_format(bytes: &[u8]) -> Vec<u8> {
    let each = bytes.iter().enumerate().flat_map(|(at, &byte)| match byte {
        b'%' => b"%%".into(),
        b'-' if at > 0 => vec![byte],
        0 | b'\r' | b'\\' | b'-' => format!("\\{byte:03o}").into_bytes(),
        _ => vec![byte],
    });
    each.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn printed(words: &[u8]) -> Vec<u8> {
        let line = [b"printf ", words].concat();
        std::process::Command::new("sh")
            .arg("-c")
            .arg(std::ffi::OsStr::from_bytes(&line))
            .env("HOME", "/h o")
            .output()
            .unwrap()
            .stdout
    }

    #[test]
    fn every_byte_reaches_the_shell_as_it_is() {
        let all: Vec<u8> = b"-7'$(id)`id`\"\\n%s\n".iter().copied().chain(1..=255).collect();
        assert_eq!(printed(&[b"%s ", &quoted(&all)[..]].concat()), all);
        let script = [&all[..], b"\x007\r\n"].concat();
        assert_eq!(printed(&quoted(as_format(&script))), script);
        assert_eq!(
            printed(&[b"%s ", &path_word(b"~/$x")[..], &path_word(b"~x")].concat()),
            b"/h o/$x~x"
        );
    }
}
