//! `sbatch`.

use std::ffi::OsString;
use std::io::Read;
use std::path::Path;

use anyhow::Result;
use rota_core::job::{JobId, JobState, SubmitCommand};
use rota_core::slurm::{Fault, Given, read_directives};

use super::{facts, submission};
use crate::client::Client;
use crate::commands::submit::as_unix_text;
use crate::payload::{LARGEST_SCRIPT, Mode, Payload};
use crate::wire::Query;

pub fn main(words: &[OsString]) -> Result<u8> {
    let Some((parsed, mut words)) = submission::parse(SubmitCommand::Sbatch, words)? else {
        return Ok(0);
    };
    let (name, script) = match (parsed.last("wrap"), words.first()) {
        (Some(_), Some(_)) => {
            return Err(Fault::new(1, "Script arguments not permitted with --wrap option").into());
        }
        (Some(command), None) => ("wrap".into(), format!("#!/bin/sh\n{command}\n").into_bytes()),
        (None, Some(path)) => (
            Path::new(path).file_name().unwrap_or(path).to_string_lossy().into_owned(),
            read_script(Some(path))?,
        ),
        (None, None) => ("sbatch".into(), read_script(None)?),
    };
    let mut given = Given::new(SubmitCommand::Sbatch);
    if !parsed.has("wrap") {
        let directives =
            read_directives(&String::from_utf8_lossy(&script), !parsed.has("ignore-pbs"))?;
        directives.warnings.iter().for_each(|warning| note!("sbatch: warning: {warning}"));
        given.take(directives.options);
        if given.has("wrap") {
            return Err(
                Fault::new(1, "--wrap belongs on the command line, in place of a script").into()
            );
        }
    }
    submission::complete(&mut given, parsed)?;
    let (client, mut options) = (Client::find()?, submission::job_options(&given)?);
    options.name.get_or_insert(name);

    let script_path = words.first().and_then(crate::commands::submit::whole_path);
    words.extend(words.is_empty().then(|| crate::payload::NO_FILE.into()));
    let mut command = submission::command_line(&given, None, words, Mode::Batch)?;
    command.script_path = script_path;
    command
        .output
        .get_or_insert(crate::payload::SLURM_OUTPUTS[usize::from(options.array.is_some())].into());
    let payload =
        Payload { command, script: Some(script), environment: submission::environment(&given) };
    if given.has("test-only") {
        return submission::rehearse(&client, SubmitCommand::Sbatch, options, payload);
    }
    let id = submission::send(&client, &given, options, payload)?;
    match (given.has("quiet"), given.has("parsable")) {
        (_, true) => say!("{id}"),
        (false, _) => say!("Submitted batch job {id}"),
        (true, _) => {}
    }
    if given.has("wait") { wait(&client, id) } else { Ok(0) }
}

fn read_script(path: Option<&OsString>) -> Result<Vec<u8>, Fault> {
    let (mut bytes, most) = (Vec::new(), LARGEST_SCRIPT as u64 + 1);
    let read = match path {
        Some(path) => {
            std::fs::File::open(path).and_then(|file| file.take(most).read_to_end(&mut bytes))
        }
        None => std::io::stdin().take(most).read_to_end(&mut bytes),
    };
    read.map_err(|_| {
        Fault::new(
            1,
            format!(
                "Unable to open file {}",
                path.map_or("-".into(), |path| path.to_string_lossy())
            ),
        )
    })?;
    match as_unix_text(bytes) {
        script if script.is_empty() => Err(Fault::new(1, "Batch script is empty!")),
        script if script.trim_ascii().is_empty() => {
            Err(Fault::new(1, "Batch script contains only whitespace!"))
        }
        script if script.starts_with(b"#!") => Ok(script),
        _ => Err(Fault::new(
            1,
            "This does not look like a batch script.  The first line must name its interpreter, as in #!/bin/bash",
        )),
    }
}

/// Of an array, the highest code.
fn wait(client: &Client, id: JobId) -> Result<u8> {
    client.follow(Query::Wait(id.into()), drop)?;
    let codes = client.list(Query::Records(id.into()))?.into_iter().map(|listed| {
        match facts::exit_code(&listed.job) {
            (0, _) => u8::from(listed.job.state() != JobState::Completed),
            (code, _) => code,
        }
    });
    Ok(codes.max().unwrap_or(0))
}
