//! `rota policy try`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Error, Result};
use clap::{Args, Parser};
use rota_core::config::{OnError, Role};
use rota_core::job::{JobOptions, SubmitCommand};
use rota_core::policy::{
    CallMode, Cases, Origin, Question, ScriptResult, SlurmCommand, code_name, shown,
    synthetic_submission, synthetic_update,
};
use rota_core::sim::ScenarioSource;
use rota_core::slurm::Given;
use rota_core::words::{Name, printable};
use serde_json::{Value, json};

use crate::client::Client;
use crate::commands::options::JobArguments;
use crate::commands::{Json, failure, sim::source_of, submit, usage_error};
use crate::payload::Mode;
use crate::policy::{self, Workers};
use crate::slurm;
use crate::sys::{self, clock};

#[derive(Args)]
pub struct Arguments {
    /// A script with slurm_job_submit and slurm_job_modify
    script: PathBuf,
    /// Who submits [default: you]
    #[arg(short, long)]
    user: Option<String>,
    /// The lab's partitions, cards and policy settings [default: this instance's rota.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// As from `rota run`: the job has no script
    #[arg(long)]
    interactive: bool,
    /// Try this update of the job instead, as '--time 2d'
    #[arg(long, value_name = "OPTIONS", allow_hyphen_values = true)]
    update: Option<String>,
    #[command(flatten)]
    format: Json,
    /// The options of `rota submit`; or sbatch, srun or salloc with theirs
    #[arg(last = true, value_name = "JOB OPTIONS")]
    words: Vec<String>,
}

#[derive(Parser)]
#[command(name = "rota policy try SCRIPT --", no_binary_name = true)]
struct OwnOptions {
    #[command(flatten)]
    job: JobArguments,
    #[arg(trailing_var_arg = true)]
    command: Vec<String>,
}

struct SampleJob {
    options: JobOptions,
    origin: Origin,
    argv: Vec<String>,
    script: Option<String>,
}

pub fn main(arguments: Arguments) -> Result<bool> {
    let mut rules = match (&arguments.config, Client::find()) {
        (Some(file), _) => source_of(file)?,
        (None, Ok(client)) if client.instance.config.exists() => {
            let name = client.instance.config.display().to_string();
            ScenarioSource::new(&name, &client.rules_text()?)
        }
        _ => ScenarioSource::default(),
    };
    let user: Name =
        arguments.user.clone().unwrap_or_else(|| sys::user_name(sys::own_uid())).into();
    crate::client::groups::declare_or_warn(&mut rules, &[user.clone()].into());
    if Cases::read(&rules)?.config.nodes.is_empty() && arguments.update.is_some() {
        rules.overlay("", super::test::ANY_NODE);
    }
    let cases = Cases::read(&rules)?;
    let workers = Workers::default();
    let policy = super::with_script(&cases.config.policy, &arguments.script, &workers)?;
    let mut state = cases.idle_lab();
    let now = clock::wall_time();
    state.set_zone(clock::zone(now));
    let known = nix::unistd::User::from_name(&user).ok().flatten();
    let (uid, gid) = known.map_or((1000, 1000), |user| (user.uid.into(), user.gid.into()));
    let SampleJob { mut options, origin, argv, script } = job(&arguments, (&user, uid, gid))?;
    let mut question = synthetic_submission(&state, &policy, now, &origin, &options);
    question.argv = argv;
    question.script = script.or(question.script);
    let environment =
        if policy::has_variables(&options) { std::env::vars_os().collect() } else { Vec::new() };
    question.environment = policy::variables(&environment).into();
    if let Some(line) = &arguments.update {
        let words = shlex::split(line).context("a quote in --update is not closed")?;
        let update = *OwnOptions::parse_from(words).job.into_options(JobOptions::default());
        question =
            synthetic_update(&state, question, &origin, &options, &update).map_err(Error::msg)?;
        options = update;
    }
    let result = policy.decide(&workers, Role::Main, &question, &options, CallMode::DryRun).result;
    if arguments.format.json {
        crate::render::print_json(&as_json(&question, &result))?;
    } else {
        print(&question, &result, policy.rules.on_error)?;
    }
    Ok(result.verdict() == "accepted")
}

/// Options that are not Rota's are tried as those of `sbatch`.
fn job(arguments: &Arguments, who: (&Name, u32, u32)) -> Result<SampleJob> {
    let Arguments { words, interactive, .. } = arguments;
    let mode = if *interactive { Mode::Attached } else { Mode::Batch };
    let mut command =
        slurm::command_line(&Given::new(SubmitCommand::Submit), None, Vec::new(), mode)?;
    let read = |path: Option<&str>| {
        path.map(|path| sys::text_file::read(path.as_ref()).map_err(|why| why.to_string()))
            .transpose()
    };
    let is_slurms =
        words.first().is_some_and(|word| ["sbatch", "srun", "salloc"].contains(&&**word));
    let OwnOptions { mut job, command: rest } =
        match (OwnOptions::try_parse_from(words), SlurmCommand::read(words, read)) {
            (Ok(own), _) if !is_slurms => own,
            (_, Ok(slurm)) => {
                command.words = slurm.operands.iter().map(Into::into).collect();
                let origin = policy::origin(who, &sys::host_name(), Some(&command), &slurm.options);
                return Ok(SampleJob {
                    origin: slurm.origin(origin),
                    argv: policy::arguments(&command, &slurm.options),
                    options: slurm.options,
                    script: slurm.script,
                });
            }
            (Err(error), _) if !is_slurms => failure::exit_for_usage(error),
            (_, Err(why)) => usage_error("policy", &why),
        };
    command.words = rest.into_iter().map(Into::into).collect();
    command.output = job.output.take().map(Into::into);
    if let Some(folder) = job.chdir.take() {
        command.folder = std::path::absolute(folder)?.into();
    }
    let script =
        command.words.first().and_then(|path| submit::read_script(path.as_ref()).ok().flatten());
    let from_script = match &script {
        Some(script) => slurm::script_options(script, job.is_array())?.1,
        None => JobOptions::default(),
    };
    let mut options = *job.into_options(from_script);
    let name =
        if command.words.is_empty() { "job".into() } else { submit::default_name(&command.words) };
    options.name.get_or_insert(name);
    Ok(SampleJob {
        origin: policy::origin(who, &sys::host_name(), Some(&command), &options),
        argv: policy::arguments(&command, &options),
        script: (!interactive).then(|| policy::script_text(&command, script.as_deref())),
        options,
    })
}

/// Each field and variable with its value before and after.
fn changes(question: &Question, result: &ScriptResult) -> BTreeMap<String, [Value; 2]> {
    let before = |field: &str| match field {
        "script" => question.script.clone().into(),
        _ => question.job.get(field).cloned().unwrap_or_default(),
    };
    let fields =
        result.changes.iter().map(|(field, new)| (field.clone(), [before(field), new.clone()]));
    let variables = result.environment.iter().map(|(name, new)| {
        let old = question.environment.get(name).cloned();
        (format!("environment.{name}"), [old.into(), new.clone()])
    });
    fields.chain(variables).collect()
}

fn as_json(question: &Question, result: &ScriptResult) -> Value {
    let changes: BTreeMap<_, _> = changes(question, result)
        .into_iter()
        .map(|(field, [from, to])| (field, json!({ "from": from, "to": to })))
        .collect();
    json!({
        "verdict": result.verdict(), "code": result.code, "error": result.error, "messages": result.messages,
        "log": result.log, "changes": changes, "submitted": question.job,
    })
}

fn print(question: &Question, result: &ScriptResult, on_error: OnError) -> Result<()> {
    match (&result.error, result.code) {
        (Some(why), _) => say!("error, so a server would {on_error} the job\n  {why}"),
        (None, 0) => say!("accepted"),
        (None, code) => say!("refused ({})", code_name(code)),
    }
    for (label, lines) in [("message", &result.messages), ("log", &result.log)] {
        for line in lines {
            say!("  {label:<9}{line}");
        }
    }
    for (field, [from, to]) in changes(question, result) {
        let place = result.places.get(&field).map_or(String::new(), |place| format!("  ({place})"));
        say!("  {:<9}{}: {} -> {}{place}", "change", printable(&field), shown(&from), shown(&to));
    }
    Ok(())
}
