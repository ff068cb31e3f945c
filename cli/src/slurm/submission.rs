//! What `sbatch`, `srun`, `salloc` and a script's directives have in common.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail, ensure};
use rota_core::job::{JobId, JobOptions, SubmitCommand, Topic};
use rota_core::slurm::inputs::{self, Setting};
use rota_core::slurm::{Directives, Fault, Given, Options, Parsed, getopt, read_directives};

use super::clusters::{self, Choice};
use super::{fault, output::date, when::parse_begin};
use crate::client::environment::exported_names;
use crate::client::{Client, DryRun, print_notes, submit};
use crate::payload::{CommandLine, Mode, Payload};
use crate::sys::{self, inherited::Inherited};

/// The options, and the words after them; `None` once `--help` or `--version` is answered.
pub(super) fn parse(
    program: SubmitCommand,
    words: &[OsString],
) -> Result<Option<(Parsed, Vec<OsString>)>> {
    let known = Options::of_submission(program);
    let parsed = getopt(&known.table(), &super::texts(words), true)?;
    let options = &words[..parsed.operands.first().copied().unwrap_or(words.len())];
    if options.iter().any(|word| word.to_str().is_none()) {
        return Err(Fault::new(255, "an option's value is not UTF-8").into());
    }
    let rest: Vec<OsString> = parsed.operands.iter().map(|&at| words[at].clone()).collect();
    if rest.first().is_some_and(|word| word == ":") {
        bail!(fault("heterogeneous jobs are not supported"));
    }
    Ok((!super::answer_help(&program.to_string(), &known, &parsed)?).then_some((parsed, rest)))
}

/// The options that these variables give.
pub(super) fn settings(
    program: SubmitCommand,
    lookup: impl Fn(&str) -> Option<String>,
) -> Vec<Setting> {
    inputs::settings(&program.to_string(), &Given::table(program), lookup)
}

/// Adds the options that variables give, and over them those of the command line.
pub(super) fn complete(given: &mut Given, settings: Vec<Setting>, parsed: Parsed) -> Result<()> {
    given.take_variables(settings);
    given.take(parsed.options);
    let warnings = settle(given)?;
    if !given.has("quiet") {
        print_notes(&format!("{}: warning", given.submit_command), warnings);
    }
    Ok(())
}

/// Vets the options, and looks up the files and clusters that they name. Returns any warnings.
fn settle(given: &mut Given) -> Result<Vec<String>> {
    let warnings = given.vet()?;
    for (option, list) in
        [("nodelist", "nodelist"), ("exclude", "exclude"), ("nodefile", "nodelist")]
    {
        let Some(path) = given.get(option) else { continue };
        if option == "nodefile" || path.contains('/') {
            let text = sys::text_file::read(path.as_ref())?;
            let lines = text.lines().filter_map(|line| line.split('#').next());
            let mut hosts: Vec<&str> = lines.flat_map(str::split_whitespace).collect();
            hosts.dedup();
            ensure!(!hosts.is_empty() || option == "exclude", "{path} names no node");
            given.take([(list, hosts.join(","))]);
        }
    }
    if let Some(list) = given.get("clusters") {
        let Choice { name, is_elsewhere } = clusters::choose(list, given.variable("clusters"))?;
        if is_elsewhere {
            ensure!(
                given.get("partition").is_none_or(|partition| partition == name),
                "--clusters={name} means the lab's partition {name}, and rota.toml says where on that cluster its jobs go; leave out --partition"
            );
            given.take([("partition", name.clone())]);
        }
        given.take([("clusters", name)]);
    }
    Ok(warnings)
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
    print_notes("rota: warning", warnings.iter().chain(&settle(&mut given)?));
    if given.has("get-user-env") {
        note!(
            "rota: warning: the script's --get-user-env is for sbatch; the job gets your present environment"
        );
    }
    if let Some(name) =
        ["wait", "wrap", "test-only", "export-file"].into_iter().find(|name| given.has(name))
    {
        bail!("the script's --{name} is for sbatch; see `rota slurm link`");
    }
    let options = if has_directives { job_options(&given)? } else { JobOptions::default() };
    Ok((given, options))
}

pub fn job_options(given: &Given) -> Result<JobOptions, Fault> {
    given.job_options(|text| parse_begin(text, jiff::Zoned::now))
}

/// As [`job_options`], with any hint that `rota run` would give.
pub(super) fn hinted_options(given: &Given) -> Result<JobOptions, Fault> {
    let options = job_options(given)?;
    let has_unit = given.get("mem").is_some_and(|size| size.ends_with(char::is_alphabetic));
    if let Some(hint) = options.hint().filter(|_| !has_unit && !given.has("quiet")) {
        note!("{}: hint: {hint}", given.submit_command);
    }
    Ok(options)
}

/// What the job or step inherits, with the mask of `SLURM_UMASK` if that is set.
pub(super) fn inherited() -> Inherited {
    let own = Inherited::current();
    // Within a step the variable only repeats the mask that the step began with.
    let text =
        std::env::var("SLURM_UMASK").ok().filter(|_| std::env::var_os("SLURM_STEP_ID").is_none());
    let umask = text.and_then(|text| u32::from_str_radix(&text, 8).ok());
    Inherited { umask: umask.map_or(own.umask, |umask| umask & 0o777), ..own }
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
        inherited: match given.submit_command {
            SubmitCommand::Sbatch | SubmitCommand::Srun => inherited(),
            SubmitCommand::Salloc | SubmitCommand::Submit => Inherited::current(),
        },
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
        Some(Topic::NotNow) => return too_busy(program).because(error).into(),
        Some(_) => (None, "Invalid job description"),
        None => return error,
    };
    before.into_iter().fold(not_submitted(program, text), Fault::because).because(error).into()
}

fn not_submitted(program: SubmitCommand, why: &str) -> Fault {
    let failed = match program {
        SubmitCommand::Srun => "Unable to allocate resources",
        SubmitCommand::Salloc => "Job submit/allocate failed",
        _ => "Batch job submission failed",
    };
    fault(format!("{failed}: {why}"))
}

/// The job has not started as soon as `--immediate` asks.
pub(super) fn too_busy(program: SubmitCommand) -> Fault {
    let status = super::chosen_status("SLURM_EXIT_IMMEDIATE").unwrap_or(1);
    Fault { status, ..not_submitted(program, "Requested nodes are busy") }
}
