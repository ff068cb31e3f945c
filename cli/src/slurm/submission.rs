//! What `sbatch`, `srun`, `salloc` and a script's directives have in common.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use rota_core::job::{JobId, JobOptions, SubmitCommand, Topic};
use rota_core::slurm::{Directives, Fault, Given, Parsed, getopt, read_directives};

use super::{fault, output::date};
use crate::client::environment::{exported, exported_names};
use crate::client::{Client, DryRun, print_notes, submit, when::parse_begin};
use crate::payload::{CommandLine, Environment, Mode, Payload, set_variables};
use crate::sys::{self, inherited::Inherited};

/// The options, and the words after them; `None` once `--help` or `--version` is answered.
pub(super) fn parse(
    program: SubmitCommand,
    words: &[OsString],
) -> Result<Option<(Parsed, Vec<OsString>)>> {
    let table = Given::table(program);
    let parsed = getopt(&table, &super::texts(words), true)?;
    let options = &words[..parsed.operands.first().copied().unwrap_or(words.len())];
    if options.iter().any(|word| word.to_str().is_none()) {
        return Err(Fault::new(255, "an option's value is not UTF-8").into());
    }
    let rest: Vec<OsString> = parsed.operands.iter().map(|&at| words[at].clone()).collect();
    if rest.first().is_some_and(|word| word == ":") {
        bail!(fault("heterogeneous jobs are not supported"));
    }
    Ok((!super::answer_help(&program.to_string(), &table[..2], &parsed)?).then_some((parsed, rest)))
}

/// Adds the options that variables give, and over them those of the command line.
pub(super) fn complete(given: &mut Given, parsed: Parsed) -> Result<()> {
    given.take_variables(|name| std::env::var(name).ok());
    given.take(parsed.options);
    if let Some(warning) = given.vet()?
        && !given.has("quiet")
    {
        note!("{}: warning: {warning}", given.submit_command);
    }
    Ok(())
}

/// What a script's `#SBATCH` lines ask of `rota submit`. Prints any warning that they call for.
pub fn script_options(script: &[u8], is_array: bool) -> Result<(Given, JobOptions)> {
    let mut given = Given::new(SubmitCommand::Submit);
    let text = String::from_utf8_lossy(script);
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
    print_notes("rota: warning", warnings.iter().chain(&given.vet()?));
    if let Some(name) = ["wait", "wrap", "test-only"].into_iter().find(|name| given.has(name)) {
        bail!("the script's --{name} is for sbatch; see `rota slurm link`");
    }
    let options = if has_directives { job_options(&given)? } else { JobOptions::default() };
    Ok((given, options))
}

pub fn job_options(given: &Given) -> Result<JobOptions, Fault> {
    given.job_options(|text| parse_begin(text, jiff::Zoned::now))
}

/// A `folder` takes the place of the one that `--chdir` gives.
pub fn command_line(
    given: &Given,
    folder: Option<PathBuf>,
    words: Vec<OsString>,
    mode: Mode,
) -> Result<CommandLine> {
    let here = || {
        std::env::current_dir()
            .map_err(|error| anyhow!("cannot tell this folder's path: {}", sys::reason(&error)))
    };
    let folder = match folder.or(given.get("chdir").map(Into::into)) {
        Some(folder) if folder.is_absolute() => folder,
        Some(folder) => here()?.join(folder),
        None => here()?,
    };
    let file = |name| match given.get(name)? {
        _ if mode != Mode::Batch => None,
        path if path.eq_ignore_ascii_case("none") => Some(OsString::from("/dev/null")),
        path => Some(path.into()),
    };
    let (output, errors) = (file("output"), file("error"));
    Ok(CommandLine {
        words,
        folder: folder.into(),
        errors: errors.filter(|errors| Some(errors) != output.as_ref()),
        output,
        input: file("input"),
        appends: appends(given)?,
        exported: exported_names(given.get("export")),
        mode,
        inherited: Inherited::current(),
        folder_id: None,
        script_path: None,
        snapshot: None,
        has_own_files: false,
    })
}

pub(super) fn appends(given: &Given) -> Result<bool, Fault> {
    match given.get("open-mode").unwrap_or("truncate").chars().next() {
        Some('t' | 'T') => Ok(false),
        Some('a' | 'A') => Ok(true),
        _ => Err(Fault::new(255, "Invalid --open-mode specification")),
    }
}

/// Another job's variables would mislead the new one, so none of those is passed on.
pub(super) fn environment(given: &Given) -> Environment {
    let export = given.get("export");
    let mut environment = exported(export);
    let is_given =
        |name: &OsString| export.zip(name.to_str()).is_some_and(|(list, name)| list.contains(name));
    environment.retain(|(name, _)| {
        !rota_core::slurm::variables::is_job_variable(&name.to_string_lossy()) || is_given(name)
    });
    let mut variables = vec![
        ("SLURM_SUBMIT_DIR", std::env::current_dir().unwrap_or_default().into_os_string()),
        ("SLURM_SUBMIT_HOST", sys::host_name().into()),
    ];
    if let Some(list) = export.filter(|list| !list.eq_ignore_ascii_case("all")) {
        variables.push(("SLURM_EXPORT_ENV", list.into()));
    }
    if let Some(mode) = given.get("open-mode").and_then(|mode| mode.get(..1)) {
        variables.push(("SLURM_OPEN_MODE", mode.to_lowercase().into()));
    }
    let has_tmpdir = environment.iter().any(|(name, _)| name == "TMPDIR");
    if given.submit_command == SubmitCommand::Sbatch && !has_tmpdir {
        variables.push(("TMPDIR", "/tmp".into()));
    }
    set_variables(&mut environment, variables);
    environment
}

pub(super) fn send(
    client: &Client,
    given: &Given,
    options: JobOptions,
    payload: Payload,
) -> Result<JobId> {
    let program = given.submit_command.to_string();
    let send = || submit::submit(client, &program, options.clone().into(), payload.clone());
    let accepted = super::across_restart(send)
        .map_err(|error| in_slurms_words(given.submit_command, error))?;
    if !given.has("quiet") {
        print_notes(&program, accepted.notes);
    }
    Ok(accepted.id)
}

pub(super) fn test_only(
    client: &Client,
    program: SubmitCommand,
    options: JobOptions,
    payload: Payload,
) -> Result<u8> {
    let tried = submit::dry_run(client, &program.to_string(), options, payload);
    let DryRun { job, why, notes } = tried.map_err(|error| {
        let mut error = in_slurms_words(program, error);
        if let Some(last) = error.downcast_mut::<Fault>().and_then(|fault| fault.lines.last_mut()) {
            let reason = last.splitn(3, ": ").last().unwrap_or_default();
            *last = format!("\0allocation failure: {reason}");
        }
        error
    })?;
    print_notes(&program.to_string(), notes);
    let start = job
        .current_run()
        .map(|run| run.start)
        .or(why.estimated_start.map(|secs| rota_core::units::Time(secs * 1000)));
    let nodes = job.current_run().map_or("(not yet known)".into(), super::jobs::node_list);
    let start = start.map_or("Unknown".into(), date);
    let cpus = job.request().cpus * job.request().nodes;
    note!(
        "{program}: Job {} to start at {start} using {cpus} processors on nodes {nodes} in partition {}",
        job.origin(),
        super::jobs::partition(&job)
    );
    Ok(0)
}

fn in_slurms_words(program: SubmitCommand, error: anyhow::Error) -> anyhow::Error {
    const UNAVAILABLE: &str = "Requested node configuration is not available";
    let (before, text) = match super::topic(&error) {
        Some(Topic::Account | Topic::PartitionAccess) => {
            (None, "Invalid account or account/partition combination specified")
        }
        Some(Topic::Qos) => (None, "Invalid qos specification"),
        Some(Topic::Partition(name)) => (
            Some(format!("invalid partition specified: {name}")),
            "Invalid partition name specified",
        ),
        Some(Topic::Booking) => (None, super::reservations::INVALID),
        Some(Topic::BookingAccess) => (None, super::reservations::DENIED),
        Some(Topic::Node) => (None, "Invalid node name specified"),
        Some(Topic::Feature) => (None, "Invalid feature specification"),
        Some(Topic::Gres) => {
            return fault("Invalid generic resource (gres) specification").because(error).into();
        }
        Some(Topic::Memory) => {
            (Some("Memory specification can not be satisfied".into()), UNAVAILABLE)
        }
        Some(Topic::Hardware) => (None, UNAVAILABLE),
        Some(Topic::Limit(code)) => (
            Some(code),
            "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)",
        ),
        Some(Topic::Policy(code)) => (None, rota_core::policy::code_words(code)),
        Some(Topic::Dependency) => (None, "Job dependency problem"),
        Some(Topic::NotNow) => (None, "Requested nodes are busy"),
        Some(_) => (None, "Invalid job description"),
        None => return error,
    };
    let failed = match program {
        SubmitCommand::Srun => "Unable to allocate resources",
        SubmitCommand::Salloc => "Job submit/allocate failed",
        _ => "Batch job submission failed",
    };
    let failure = fault(format!("{failed}: {text}"));
    before.into_iter().fold(failure, Fault::because).because(error).into()
}
