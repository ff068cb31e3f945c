//! `sbatch`.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, bail};
use rota_core::job::{JobId, JobState, SubmitCommand};
use rota_core::slurm::{Fault, Given, read_directives};

use super::{fault, job_environment, jobs, submission};
use crate::client::{Client, print_notes, script};
use crate::payload::{Mode, Payload};

pub fn main(words: &[OsString]) -> Result<u8> {
    let Some((parsed, mut words)) = submission::parse(SubmitCommand::Sbatch, words)? else {
        return Ok(0);
    };
    let (name, script) = match (parsed.last("wrap"), words.first()) {
        (Some(_), Some(_)) => {
            bail!(fault("Script arguments not permitted with --wrap option"));
        }
        (Some(command), None) => ("wrap".into(), format!("#!/bin/sh\n{command}\n").into_bytes()),
        (None, Some(path)) => (
            Path::new(path).file_name().unwrap_or(path).to_string_lossy().into_owned(),
            read_script(Some(path))?,
        ),
        (None, None) => ("sbatch".into(), read_script(None)?),
    };
    let mut given = Given::new(SubmitCommand::Sbatch);
    let settings = submission::settings(SubmitCommand::Sbatch, |name| std::env::var(name).ok());
    if !parsed.has("wrap") {
        let ignores_pbs =
            parsed.has("ignore-pbs") || settings.iter().any(|it| it.option == "ignore-pbs");
        let directives = read_directives(&String::from_utf8_lossy(&script), !ignores_pbs)
            .map_err(|fault| in_file(fault, words.first()))?;
        print_notes("sbatch: warning", directives.warnings);
        given.take(directives.options);
        if given.has("wrap") {
            bail!(fault("--wrap belongs on the command line, in place of a script"));
        }
    }
    submission::complete(&mut given, settings, parsed)?;
    let client = Client::find()?;
    let mut options = submission::hinted_options(&given)?;
    options.name.get_or_insert(name);

    let script_path = words.first().and_then(script::whole_path);
    if words.is_empty() {
        words.push(crate::payload::NO_FILE.into());
    }
    let mut command = submission::command_line(&given, None, words, Mode::Batch)?;
    command.script_path = script_path;
    command
        .output
        .get_or_insert(crate::payload::SLURM_OUTPUTS[usize::from(options.array.is_some())].into());
    let payload = Payload {
        command,
        script: Some(script),
        environment: job_environment::environment(&given)?,
        sweep: Vec::new(),
    };
    if given.has("test-only") {
        return submission::test_only(&client, SubmitCommand::Sbatch, options, payload);
    }
    let id = submission::send(&client, &given, options, payload)?;
    let cluster =
        |before| given.get("clusters").map_or(String::new(), |name| format!("{before}{name}"));
    if given.has("parsable") {
        say!("{id}{}", cluster(";"));
    } else if !given.has("quiet") {
        say!("Submitted batch job {id}{}", cluster(" on cluster "));
    }
    if given.has("wait") { wait(&client, id) } else { Ok(0) }
}

fn read_script(path: Option<&OsString>) -> Result<Vec<u8>, Fault> {
    let read = path
        .map_or_else(|| script::read(std::io::stdin()), |path| script::read_file(path.as_ref()));
    let name = path.map_or("-".into(), |path| path.to_string_lossy());
    match read.map_err(|_| fault(format!("Unable to open file {name}")))? {
        script if script.is_empty() => Err(fault("Batch script is empty!")),
        script if script.trim_ascii().is_empty() => {
            Err(fault("Batch script contains only whitespace!"))
        }
        script if script.starts_with(b"#!") => Ok(script),
        _ => Err(fault("For instance: #!/bin/sh").because(
            "This does not look like a batch script.  The first\n\
            line must start with #! followed by the path to an interpreter.",
        )),
    }
}

/// Puts the script's name before the number of the line that cannot be read.
fn in_file(mut fault: Fault, path: Option<&OsString>) -> Fault {
    if let (Some(path), [line]) = (path, &mut fault.lines[..]) {
        *line = line.replacen("fatal: line ", &format!("fatal: {}: line ", path.display()), 1);
    }
    fault
}

/// Waits for the job and returns its exit code, or the highest of an array's.
fn wait(client: &Client, id: JobId) -> Result<u8> {
    client.wait(id.into(), drop)?;
    let codes =
        client.records(id.into())?.into_iter().map(|listed| match jobs::exit_code(&listed.job) {
            (0, _) => u8::from(listed.job.state() != JobState::Completed),
            (code, _) => code,
        });
    Ok(codes.max().unwrap_or(0))
}
