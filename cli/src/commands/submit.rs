//! `rota submit`, and the part of it that `rota run` shares.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::Args;
use rota_core::job::JobId;

use super::options::JobArguments;
use super::{Json, usage_error};
pub use crate::client::name::default_name;
use crate::client::{self, Client, environment, name, print_notes, relay, script, sweep};
use crate::payload::sweep::Axis;
use crate::payload::{Mode, Payload, assigned_variable, find_program};
use crate::{slurm, sys};

#[derive(Args)]
#[command(
    override_usage = "rota submit [OPTIONS] -- COMMAND...\n       rota submit [OPTIONS] SCRIPT [ARGUMENT]...\n       rota submit [OPTIONS] --each FILE"
)]
pub struct Arguments {
    #[command(flatten)]
    format: Json,
    /// A command after --, or a script, of which a copy is kept
    #[arg(required_unless_present = "each", conflicts_with = "each")]
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    words: Vec<OsString>,
    #[command(flatten)]
    job: JobArguments,
}

pub fn main(Arguments { format, words, job }: Arguments) -> Result<()> {
    let after_dashes = std::env::args_os().rev().nth(words.len()).is_some_and(|word| word == "--");
    let path = words.first().filter(|_| !after_dashes).map(Path::new);
    let script = path.map(read_script).transpose()?.flatten();
    if let (Some(path), Some(script), false) = (path, &script, job.is_array())
        && sweep::is_command_list(path, script)
    {
        note!(
            "rota: warning: the lines of {0} run one after another, and only the last one's failure \
             counts; `rota submit --each {0}` makes a task of each",
            path.display()
        );
    }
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
    let each = job.each.take();
    let axes = if let Some(file) = &each {
        let (template, axis) = sweep::read_each(file)?;
        words = template;
        vec![axis]
    } else {
        take_grid(&mut job, &words, script.is_some())?
    };
    if !axes.is_empty() {
        job.set_array(sweep::array_of(&axes)?);
    }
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
    if !axes.is_empty() && from_script.array.is_some() {
        bail!(
            "the script's `#SBATCH --array` cannot be used with --grid, which makes its own array"
        );
    }
    let mut command = slurm::command_line(&given, job.chdir.take(), words, mode)?;
    command.output = job.output.take().map(PathBuf::into_os_string).or(command.output);
    command.has_own_files = !axes.is_empty() && sweep::names_own_files(&axes, &command);

    let export = job.export.as_deref().or(given.get("export"));
    command.exported = environment::exported_names(export);
    command.script_path = script.as_ref().and_then(|_| script::whole_path(&command.words[0]));
    let payload =
        Payload { command, script, environment: environment::exported(export), sweep: axes };
    let mut options = job.into_options(from_script);
    if mode != Mode::Batch {
        options.pipes = relay::own_pipes();
    }
    options.name.get_or_insert_with(|| match &each {
        Some(file) => list_name(file, &payload.sweep[0].values[0]),
        None => default_name(&payload.command.words),
    });
    let accepted = client::submit::submit(client, "rota", options, payload)?;
    print_notes("rota", accepted.notes);
    Ok(accepted.id)
}

fn take_grid(job: &mut JobArguments, words: &[OsString], has_script: bool) -> Result<Vec<Axis>> {
    let axes = std::mem::take(&mut job.grid);
    if axes.is_empty() {
        return Ok(axes);
    }
    for (option, text) in job.shared_texts() {
        if let Some(axis) =
            axes.iter().find(|axis| text.is_some_and(|text| sweep::uses(text, axis)))
        {
            bail!(
                "{option} is the same for all tasks; {{{0}}} is replaced only in the command, as in \
                 `env X={{{0}}} ...`, and in --output",
                axis.key
            );
        }
    }
    print_notes("rota: warning", sweep::check_grid(&axes, words, has_script)?);
    Ok(axes)
}

/// A list of commands is called by its file, or else by its first line's script.
fn list_name(file: &Path, first_line: &str) -> String {
    if file.is_file() && !file.starts_with("/dev") && file != "-" {
        return default_name(&[file.into()]);
    }
    default_name(&[name::script_in(first_line).unwrap_or("commands".into()).into()])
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
