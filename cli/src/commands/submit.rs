//! `rota submit`, and the part of it that `rota run` shares.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::Args;
use rota_core::job::JobId;
use rota_core::words::printable;

use super::options::JobArguments;
use super::{Json, usage_error};
use crate::client::{self, Client, environment, print_notes, relay, script};
use crate::payload::{Mode, Payload, assigned_variable, find_program};
use crate::{slurm, sys};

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
    let is_gpu_option = |word: &&OsString| {
        ["--gpus", "--vram", "--gpu-type", "--gres"].iter().any(|option| {
            word.as_bytes().split(|&byte| byte == b'=').next() == Some(option.as_bytes())
        })
    };
    if !after_dashes
        && !job.asks_for_gpus()
        && let Some(option) = words.iter().find(is_gpu_option)
    {
        note!(
            "rota: warning: {} goes to the script, and the job gets no GPU; put job options first",
            option.display()
        );
    }
    let id = submit(&Client::find()?, job, words, script, Mode::Batch)?;
    if format.json {
        say!("{{\"id\": {id}}}");
    } else {
        say!("{id}");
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
        let why = format!("`{}` begins with a long dash; type two hyphens", words[0].display());
        usage_error(verb, &why);
    }
    let (given, from_script) =
        slurm::script_options(script.as_deref().unwrap_or_default(), job.is_array())?;
    let mut command = slurm::command_line(&given, job.chdir.take(), words, mode)?;
    command.output = job.output.take().map(PathBuf::into_os_string).or(command.output);

    let export = job.export.as_deref().or(given.get("export"));
    command.exported = environment::exported_names(export);
    command.script_path = script.as_ref().and_then(|_| script::whole_path(&command.words[0]));
    let payload = Payload { command, script, environment: environment::exported(export) };
    let mut options = job.into_options(from_script);
    if mode != Mode::Batch {
        options.pipes = relay::own_pipes();
    }
    options.name.get_or_insert_with(|| default_name(&payload.command.words));
    let accepted = client::submit::submit(client, "rota", options, payload)?;
    print_notes("rota", accepted.notes);
    Ok(accepted.id)
}

/// `None` if the word is a program rather than a script.
pub fn read_script(path: &Path) -> Result<Option<Vec<u8>>> {
    let script = match script::read_file(path) {
        Ok(script) => script,
        Err(error) => {
            let on_path =
                find_program(path.as_os_str(), Path::new("."), &std::env::vars_os().collect());
            if on_path.is_ok() || assigned_variable(path.as_os_str()).is_some() {
                return Ok(None);
            }
            let why = sys::reason(&error);
            bail!("cannot read the script {}: {why}; a command goes after `--`", path.display());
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

/// `python train.py` is called train.py.
pub fn default_name(words: &[OsString]) -> String {
    let is_script = |word: &&OsString| {
        Path::new(word)
            .extension()
            .is_some_and(|kind| ["py", "sh", "R", "jl"].iter().any(|known| kind == *known))
    };
    let mut early = words.iter().take(3).filter(|word| !word.as_bytes().contains(&b' '));
    let word = early.find(is_script).unwrap_or(&words[0]);
    let name = Path::new(word).file_name().unwrap_or(word);
    printable(&name.to_string_lossy()).chars().take(60).collect()
}
