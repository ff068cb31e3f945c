//! `rota submit`, and the part of it that `rota run` shares.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use clap::Args;
use rota_core::job::{JobId, JobOptions, SubmitCommand};
use rota_core::slurm::{Directives, Given, read_directives};
use rota_core::words::printable;

use super::options::JobArguments;
use super::{Json, usage_error};
use crate::client::{Client, unexpected};
use crate::payload::{CommandLine, LARGEST_SCRIPT, Mode, Payload, find_program, interpreter};
use crate::slurm;
use crate::sys::{self, clock, folder::FolderId};
use crate::wire::{Reply, Request, SubmitKey};

#[derive(Args)]
#[command(
    override_usage = "rota submit [OPTIONS] -- COMMAND...\n       rota submit [OPTIONS] SCRIPT [ARGUMENT]..."
)]
pub struct Arguments {
    #[command(flatten)]
    format: Json,
    /// A command after --, or a script, of which a copy is kept
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    words: Vec<OsString>,
    #[command(flatten)]
    job: JobArguments,
}

pub fn main(Arguments { format, words, job }: Arguments) -> Result<()> {
    let after_dashes = std::env::args_os().rev().nth(words.len()).is_some_and(|word| word == "--");
    let script = if after_dashes { None } else { read_script(Path::new(&words[0]))? };
    let late = |word: &&OsString| {
        ["--gpus", "--vram", "--gpu-type", "--gres"].iter().any(|option| {
            word.as_bytes().split(|&byte| byte == b'=').next() == Some(option.as_bytes())
        })
    };
    if let Some(option) = words.iter().find(late).filter(|_| !after_dashes && !job.asks_for_gpus())
    {
        note!(
            "rota: warning: {} goes to the script, and the job gets no GPU; put job options first",
            option.display()
        );
    }
    let id = submit(&Client::find()?, job, words, script, Mode::Batch)?;
    match format.json {
        true => say!("{{\"id\": {id}}}"),
        false => say!("{id}"),
    }
    Ok(())
}

pub fn submit(
    client: &Client,
    mut job: JobArguments,
    mut words: Vec<OsString>,
    script: Option<Vec<u8>>,
    mode: Mode,
) -> Result<JobId> {
    if let Some(original) = script.as_ref().and(crate::payload::original_of(words[0].as_ref())) {
        words[0] = original.into();
    }
    if words[0].to_string_lossy().starts_with(['–', '—']) {
        let verb = if mode == Mode::Batch { "submit" } else { "run" };
        usage_error(
            verb,
            &format!("`{}` begins with a long dash; type two hyphens", words[0].display()),
        );
    }
    let (given, scripts) = directives_in(script.as_deref().unwrap_or_default(), job.is_array())?;
    let mut command = slurm::command_line(&given, job.chdir.take(), words, mode)?;
    command.output = job.output.take().map(PathBuf::into_os_string).or(command.output);

    let export = job.export.as_deref().or(given.get("export"));
    command.exported = slurm::exported_names(export);
    command.script_path = script.as_ref().and_then(|_| whole_path(&command.words[0]));
    let payload = Payload { command, script, environment: slurm::exported(export) };
    let mut options = job.into_options(scripts);
    if mode != Mode::Batch {
        options.pipes = super::relay::own_pipes();
    }
    options.name.get_or_insert_with(|| default_name(&payload.command.words));
    send(client, ("rota", false), options, payload)
}

/// What a script's `#SBATCH` lines ask for. Also prints any warning that they call for.
pub fn directives_in(script: &[u8], is_array: bool) -> Result<(Given, JobOptions)> {
    let (mut given, text) = (Given::new(SubmitCommand::Submit), String::from_utf8_lossy(script));
    let Directives { options: directives, warnings } = read_directives(&text, false)?;
    let has_directives = !directives.is_empty();
    given.take(directives);
    let is_array = is_array || given.has("array");
    if has_directives
        && text.contains("SLURM_")
        && !rota_core::slurm::variables::are_needed(script, is_array)
    {
        note!(
            "rota: warning: the script seems able to do without SLURM_* variables, which only sbatch sets for such a script; see `rota slurm link`"
        );
    }
    warnings.iter().chain(&given.vet()?).for_each(|warning| note!("rota: warning: {warning}"));
    if let Some(name) = ["wait", "wrap", "test-only"].into_iter().find(|name| given.has(name)) {
        bail!("the script's --{name} is for sbatch; see `rota slurm link`");
    }
    let options = if has_directives { slurm::job_options(&given)? } else { JobOptions::default() };
    Ok((given, options))
}

/// Checks what can be checked here, and submits. Remarks are made in the name of `program`.
pub fn send(
    client: &Client,
    (program, is_quiet): (&str, bool),
    options: Box<JobOptions>,
    mut payload: Payload,
) -> Result<JobId> {
    payload.command.folder_id =
        folder_id(payload.command.folder.as_ref(), options.dependency.is_some());
    payload.check()?;
    let CommandLine { words, folder, output, errors, .. } = &payload.command;
    let mut files = output
        .iter()
        .chain(errors)
        .filter_map(|name| Path::new(folder).join(name).canonicalize().ok());
    if files.any(|file| Path::new(&words[0]).canonicalize().is_ok_and(|program| program == file)) {
        bail!("--output would overwrite {}; name another file", words[0].display());
    }
    // A job that waits for another may need what that one has yet to make, and another node may
    // have what this one lacks.
    let has_steps_only = options.slurm.as_ref().is_some_and(|slurm| {
        matches!(slurm.submit_command, SubmitCommand::Srun | SubmitCommand::Salloc)
    });
    match check_paths(&payload, has_steps_only) {
        Err(why) if options.dependency.is_some() => note!("{program}: warning: for now, {why}"),
        Err(why)
            if super::look::cluster(client).is_ok_and(|(nodes, ..)| nodes.len() > 1)
                || may_be_forwarded(client, &options) =>
        {
            note!("{program}: warning: on this machine, {why}")
        }
        checked => checked?,
    }
    match client.call(&Request::Submit { key: new_key()?, options, payload: payload.into() })? {
        Reply::Accepted(accepted) => {
            accepted.notes.iter().filter(|_| !is_quiet).for_each(|text| note!("{program}: {text}"));
            Ok(accepted.id)
        }
        other => Err(unexpected(other)),
    }
}

/// A folder that an earlier job may make is known by the nearest one above it.
fn folder_id(folder: &Path, may_be_made: bool) -> Option<FolderId> {
    let levels_up =
        folder.ancestors().position(Path::is_dir).filter(|&levels| levels == 0 || may_be_made)?;
    FolderId::of(folder, levels_up as u32).ok()
}

/// `None` for a script that came through a pipe.
pub fn whole_path(script: &OsString) -> Option<OsString> {
    Path::new(script).canonicalize().ok().filter(|path| path.is_file()).map(Into::into)
}

fn may_be_forwarded(client: &Client, options: &JobOptions) -> bool {
    let Ok(Reply::Lab(lab)) = client.ask(crate::wire::Query::Lab) else { return false };
    lab.partitions.iter().filter(|partition| partition.forwards).any(|partition| {
        options.partition.as_ref().map_or(partition.is_default, |names| {
            names.split(',').any(|name| name.trim() == &*partition.name)
        })
    })
}

fn new_key() -> Result<SubmitKey> {
    let mut key: SubmitKey = sys::random_bytes()?;
    key[..8].copy_from_slice(&clock::wall_time().0.to_be_bytes());
    Ok(key)
}

/// `None` if the word is a program rather than a script.
pub fn read_script(path: &Path) -> Result<Option<Vec<u8>>> {
    let script = match script_text(path) {
        Ok(script) => script,
        Err(error) => {
            let on_path =
                find_program(path.as_os_str(), Path::new("."), &std::env::vars_os().collect());
            return on_path.map(|_| None).map_err(|_| {
                let why = sys::reason(&error);
                anyhow!(
                    "cannot read the script {}: {why}; a command goes after `--`",
                    path.display()
                )
            });
        }
    };
    if script.starts_with(b"\x7fELF") {
        return Ok(None);
    }
    if script.trim_ascii().is_empty() {
        bail!("the script {} is empty", path.display());
    }
    if !script.starts_with(b"#!") && path.extension().is_some_and(|kind| kind == "py") {
        bail!("{0} has no #! line; add one, or use `rota submit -- python {0}`", path.display());
    }

    Ok(Some(script))
}

/// One byte more than the largest script is read.
pub fn script_text(path: &Path) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(LARGEST_SCRIPT as u64 + 1).read_to_end(&mut bytes)?;
    Ok(as_unix_text(bytes))
}

/// Undoes what an editor on Windows does to a script. One whose first line ends plainly is left
/// alone, since it may hold data.
pub fn as_unix_text(bytes: Vec<u8>) -> Vec<u8> {
    let bytes = rota_core::text::from_utf16(&bytes).map_or(bytes, String::into_bytes);
    let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes);
    let first_end = bytes.iter().find(|byte| b"\r\n".contains(byte));
    if first_end != Some(&b'\r') {
        return bytes.into();
    }
    let lines =
        bytes.split(|&byte| byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line));
    let joined = lines.collect::<Vec<_>>().join(&b'\n');
    joined.into_iter().map(|byte| if byte == b'\r' { b'\n' } else { byte }).collect()
}

/// Finds now what would otherwise fail only after the job's wait.
fn check_paths(
    Payload { command, script, environment }: &Payload,
    only_folder: bool,
) -> Result<()> {
    let folder = Path::new(&command.folder);
    if !folder.is_dir() {
        bail!("there is no folder {}; make it, or give another with --chdir", folder.display());
    }
    match script {
        _ if only_folder => return Ok(()),
        Some(script) => find_program(&interpreter(script)[0], folder, environment)
            .map_err(|(_, why)| anyhow!("the script's #! line does not work: {why}"))?,
        None => {
            find_program(&command.words[0], folder, environment).map_err(|(_, why)| anyhow!(why))?
        }
    };
    let default = (command.mode == Mode::Batch).then(|| "rota-%j.out".into());
    command
        .output
        .clone()
        .or(default)
        .iter()
        .chain(&command.errors)
        .try_for_each(|name| check_output(folder, &folder.join(name)))
}

fn check_output(folder: &Path, output: &Path) -> Result<()> {
    let nearest = output.ancestors().find(|path| path.exists()).unwrap_or(folder);
    let usable =
        nearest.is_dir() != (nearest == output) && !output.as_os_str().as_bytes().ends_with(b"/");
    let by_pattern = nearest != output
        && output.parent().is_some_and(|parent| parent.as_os_str().as_bytes().contains(&b'%'));
    if !usable || !(by_pattern || rustix::fs::access(nearest, rustix::fs::Access::WRITE_OK).is_ok())
    {
        bail!("cannot write the output to {}; name another file with --output", output.display());
    }
    Ok(())
}

/// `python train.py` is called train.py.
pub fn default_name(words: &[OsString]) -> String {
    let base = |word: &OsString| {
        Path::new(word).file_name().unwrap_or(word).to_string_lossy().into_owned()
    };
    let is_script = |word: &&OsString| {
        Path::new(word)
            .extension()
            .is_some_and(|kind| ["py", "sh", "R", "jl"].iter().any(|known| kind == *known))
    };
    let word = words
        .iter()
        .take(3)
        .filter(|word| !word.as_bytes().contains(&b' '))
        .find(is_script)
        .unwrap_or(&words[0]);
    printable(&base(word)).chars().take(60).collect()
}
