//! What `sbatch`, `srun`, `salloc` and a script's directives have in common.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use rota_core::job::{JobId, JobOptions, SubmitCommand, Topic};
use rota_core::slurm::{Fault, Given, Parsed, getopt};

use crate::client::{Client, unexpected};
use crate::commands::{options::parse_begin, submit};
use crate::payload::{CommandLine, Environment, Mode, Payload, find_program, set_variables};
use crate::sys::{self, inherited::Inherited};
use crate::wire::{Query, Reply};

/// The options, and the words after them; `None` once `--help` or `--version` is answered.
pub(super) fn parse(
    submit_command: SubmitCommand,
    words: &[OsString],
) -> Result<Option<(Parsed, Vec<OsString>)>> {
    let table = Given::table(submit_command);
    let parsed = getopt(&table, &super::texts(words), true)?;
    if words[..parsed.operands.first().copied().unwrap_or(words.len())]
        .iter()
        .any(|word| word.to_str().is_none())
    {
        return Err(Fault::new(255, "an option's value is not UTF-8").into());
    }
    let rest: Vec<OsString> = parsed.operands.iter().map(|&at| words[at].clone()).collect();
    if rest.first().is_some_and(|word| word == ":") {
        return Err(Fault::new(1, "heterogeneous jobs are not supported").into());
    }
    Ok((!super::is_answered(&submit_command.to_string(), &table[..2], &parsed)?)
        .then_some((parsed, rest)))
}

/// Adds the variables' options, and above them the command line's.
pub(super) fn complete(given: &mut Given, parsed: Parsed) -> Result<()> {
    given.take_variables(|name| std::env::var(name).ok());
    given.take(parsed.options);
    if let Some(warning) = given.vet()?.filter(|_| !given.has("quiet")) {
        note!("{}: warning: {warning}", given.submit_command);
    }
    Ok(())
}

pub fn job_options(given: &Given) -> Result<JobOptions, Fault> {
    given.job_options(|text| parse_begin(text, jiff::Zoned::now))
}

/// `folder` goes before the options' own.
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
    let file = |name| {
        given
            .get(name)
            .filter(|_| mode == Mode::Batch)
            .map(|path| if path.eq_ignore_ascii_case("none") { "/dev/null" } else { path }.into())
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
    })
}

pub(super) fn appends(given: &Given) -> Result<bool, Fault> {
    match given
        .get("open-mode")
        .map(|mode| mode.chars().next().map(|first| first.to_ascii_lowercase()))
    {
        None | Some(Some('t')) => Ok(false),
        Some(Some('a')) => Ok(true),
        _ => Err(Fault::new(255, "Invalid --open-mode specification")),
    }
}

/// The environment that `--export` leaves. Even `NONE` keeps what it takes to find the server and these commands.
pub fn exported(export: Option<&str>) -> Environment {
    const KEPT: [&str; 7] =
        ["HOME", "USER", "LOGNAME", "SHELL", "XDG_STATE_HOME", "XDG_CONFIG_HOME", "ROTA_HOME"];
    let (mut environment, items): (Environment, _) =
        (std::env::vars_os().collect(), export_items(export.unwrap_or("ALL")));
    if !items.iter().any(|item| item.eq_ignore_ascii_case("all")) {
        let own = std::env::args_os()
            .next()
            .and_then(|called| find_program(&called, ".".as_ref(), &environment).ok());
        let own = own.and_then(|path| std::path::absolute(path.parent()?).ok());
        let path = std::env::join_paths(
            own.into_iter().chain(["/usr/local/bin", "/usr/bin", "/bin"].map(Into::into)),
        )
        .unwrap_or_default();
        environment.retain(|(name, _)| {
            name.as_bytes().starts_with(b"SLURM_")
                || KEPT
                    .iter()
                    .copied()
                    .chain(items.iter().map(String::as_str))
                    .any(|kept| name == kept)
        });
        if environment.iter().all(|(name, _)| name != "PATH") {
            environment.push(("PATH".into(), path));
        }
    }
    set_variables(&mut environment, items.iter().filter_map(|item| item.split_once('=')).collect());
    environment
}

pub fn exported_names(export: Option<&str>) -> Vec<OsString> {
    let names = export
        .into_iter()
        .flat_map(export_items)
        .filter_map(|item| Some(item.split('=').next()?.to_owned()));
    names
        .filter(|name| !["", "ALL", "NONE", "NIL"].contains(&&*name.to_ascii_uppercase()))
        .map(Into::into)
        .collect()
}

/// Quotes keep a comma in a value.
fn export_items(list: &str) -> Vec<String> {
    let (mut items, mut quote) = (vec![String::new()], None);
    for c in list.chars() {
        match (c, quote) {
            (',', None) => items.push(String::new()),
            ('"' | '\'', None) => quote = Some(c),
            (_, Some(open)) if c == open => quote = None,
            _ => items.last_mut().into_iter().for_each(|item| item.push(c)),
        }
    }
    items
}

/// Another job's variables would mislead the new one, so none of those is passed on.
pub(super) fn environment(given: &Given) -> Environment {
    let mut environment = exported(given.get("export"));
    let is_given = |name: &OsString| {
        given
            .get("export")
            .is_some_and(|list| name.to_str().is_some_and(|name| list.contains(name)))
    };
    environment.retain(|(name, _)| {
        !rota_core::slurm::variables::is_a_jobs(&name.to_string_lossy()) || is_given(name)
    });
    let mut variables = vec![
        ("SLURM_SUBMIT_DIR", std::env::current_dir().unwrap_or_default().into_os_string()),
        ("SLURM_SUBMIT_HOST", sys::host_name().into()),
    ];
    variables.extend(
        given
            .get("export")
            .filter(|list| !list.eq_ignore_ascii_case("all"))
            .map(|list| ("SLURM_EXPORT_ENV", list.into())),
    );
    variables.extend(
        given
            .get("open-mode")
            .and_then(|mode| mode.get(..1))
            .map(|mode| ("SLURM_OPEN_MODE", mode.to_lowercase().into())),
    );
    variables.extend(
        (given.submit_command == SubmitCommand::Sbatch
            && environment.iter().all(|(name, _)| name != "TMPDIR"))
        .then(|| ("TMPDIR", "/tmp".into())),
    );
    set_variables(&mut environment, variables);
    environment
}

pub(super) fn send(
    client: &Client,
    given: &Given,
    options: JobOptions,
    payload: Payload,
) -> Result<JobId> {
    submit::send(
        client,
        (&given.submit_command.to_string(), given.has("quiet")),
        options.into(),
        payload,
    )
    .map_err(|error| in_slurms_words(given.submit_command, error))
}

/// `--test-only`.
pub(super) fn rehearse(
    client: &Client,
    submit_command: SubmitCommand,
    options: JobOptions,
    payload: Payload,
) -> Result<u8> {
    let (job, why) = match client.ask(Query::Try(options.into(), payload.into()))? {
        Reply::Tried { job, why, notes } => {
            notes.iter().for_each(|text| note!("{submit_command}: {text}"));
            (job, why)
        }
        other => {
            let mut error = in_slurms_words(submit_command, unexpected(other));
            if let Some(last) =
                error.downcast_mut::<Fault>().and_then(|fault| fault.lines.last_mut())
            {
                *last = format!(
                    "\0allocation failure: {}",
                    last.splitn(3, ": ").last().unwrap_or_default()
                );
            }
            return Err(error);
        }
    };
    let start = job
        .current_run()
        .map(|run| run.start)
        .or(why.estimated_start.map(|secs| rota_core::units::Time(secs * 1000)));
    let nodes = job.current_run().map_or("(not yet known)".into(), super::facts::node_list);
    let (start, cpus) =
        (start.map_or("Unknown".into(), super::date), job.request().cpus * job.request().nodes);
    note!(
        "{submit_command}: Job {} to start at {start} using {cpus} processors on nodes {nodes} in partition {}",
        job.origin(),
        super::facts::partition(&job)
    );
    Ok(0)
}

fn in_slurms_words(submit_command: SubmitCommand, error: anyhow::Error) -> anyhow::Error {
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
        Some(Topic::Node) => (None, "Invalid node name specified"),
        Some(Topic::Feature) => (None, "Invalid feature specification"),
        Some(Topic::Gres) => {
            return Fault::new(1, "Invalid generic resource (gres) specification")
                .because(error)
                .into();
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
    let failed = match submit_command {
        SubmitCommand::Srun => "Unable to allocate resources",
        SubmitCommand::Salloc => "Job submit/allocate failed",
        _ => "Batch job submission failed",
    };
    before
        .into_iter()
        .fold(Fault::new(1, format!("{failed}: {text}")), Fault::because)
        .because(error)
        .into()
}
