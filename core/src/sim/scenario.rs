//! A scenario: a `rota.toml` with jobs, actions and what is expected of them.

use toml::Spanned;

use super::expect::{ActionExpect, JobExpect};
use crate::command::Action;
use crate::config::value::{Lapse, OneOrMany, Text, given};
use crate::config::{Config, ConfigError, File, Source};
use crate::job::{
    ArraySpec, Begin, Constraint, Dependency, Gpus, GresList, JobOptions, JobRef, Warning,
};
use crate::prelude::*;
use crate::units::{Mib, Span, Time, TimeLimit, Vram};
use crate::words::{suggestion, worded_enum};

/// What a result calls the scenario when it cites a line, wherever the text came from.
pub const SCENARIO_NAME: &str = "scenario";

const MOST_JOBS: u64 = 2_000_000;

#[derive(Clone, Debug)]
pub struct Scenario {
    pub title: Option<String>,
    pub(super) config: Config,
    pub(super) jobs: Vec<SimJob>,
    pub(super) actions: Vec<SimAction>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct SimJob {
    pub user: Name,
    pub at: Time,
    pub runs: Span,
    pub exit_code: i32,
    pub count: u32,
    pub options: JobOptions,
    /// On jobs by name or by id.
    pub dependency: Option<Dependency<String>>,
    /// With where it is written.
    pub expect: Option<(String, JobExpect)>,
}

#[derive(Clone, Debug)]
pub(super) struct SimAction {
    pub at: Time,
    pub user: Name,
    /// `None` asks why.
    pub action: Option<Action>,
    pub jobs: Vec<String>,
    pub expect: Option<(String, ActionExpect)>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a job, as a [[jobs]] table")]
struct JobTable {
    name: Option<String>,
    user: Option<String>,
    at: Option<Lapse>,
    runs: Option<Lapse>,
    exit_code: Option<u8>,
    count: Option<u32>,
    gpus: Option<Text<Gpus>>,
    gpus_per_node: Option<Text<Gpus>>,
    vram: Option<Text<Vram>>,
    share: Option<bool>,
    gpu_type: Option<String>,
    constraint: Option<Text<Constraint>>,
    gres: Option<Text<GresList>>,
    cpus: Option<u32>,
    mem: Option<Text<Mib>>,
    mem_per_gpu: Option<Text<Mib>>,
    nodes: Option<u32>,
    time: Option<Text<TimeLimit>>,
    account: Option<String>,
    partition: Option<OneOrMany<String>>,
    qos: Option<String>,
    array: Option<Text<ArraySpec>>,
    dependency: Option<Text<Dependency<String>>>,
    begin: Option<Text<Begin>>,
    hold: Option<bool>,
    immediate: Option<bool>,
    no_requeue: Option<bool>,
    signal: Option<Text<Warning>>,
    // A simulated job has no files, so these two cannot bear on the result.
    #[serde(rename = "output")]
    _output: Option<String>,
    #[serde(rename = "chdir")]
    _chdir: Option<String>,
    expect: Option<Spanned<JobExpect>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an action, as an [[actions]] table")]
struct ActionTable {
    at: Option<Lapse>,
    user: Option<String>,
    #[serde(rename = "do")]
    verb: Text<Verb>,
    jobs: OneOrMany<String>,
    #[serde(rename = "for")]
    lasting: Option<Lapse>,
    expect: Option<Spanned<ActionExpect>>,
}

worded_enum! {
    Verb {
        Cancel = "cancel",
        Hold = "hold",
        Release = "release",
        Requeue = "requeue",
        Promote = "promote",
        Why = "why",
    }
}

type ScenarioFile = File<Vec<Spanned<JobTable>>, Vec<Spanned<ActionTable>>>;

impl Scenario {
    pub fn read(source: &Source) -> Result<Scenario, ConfigError> {
        let file: ScenarioFile = source.read()?;
        let config = file.config(source, true)?;
        if config.nodes.is_empty() {
            return Err(source.error(0..0, "a scenario needs a node, as in [nodes.ws1]"));
        }
        config.check_nodes(&[])?;
        let tables = file.jobs.map(Spanned::into_inner).unwrap_or_default();
        let names: BTreeSet<String> =
            tables.iter().map(|job| job.get_ref().name().into()).collect();
        let (mut jobs, mut total) = (Vec::new(), 0);
        for table in tables {
            let at = table.span();
            let job = table
                .into_inner()
                .job(source, &names)
                .map_err(|why| source.error(at.clone(), why))?;
            total += u64::from(job.count)
                * u64::from(job.options.array.as_ref().map_or(1, ArraySpec::size));
            if total > MOST_JOBS {
                return Err(source.error(at, format!("a scenario has at most {MOST_JOBS} jobs")));
            }
            jobs.push(job);
        }
        let actions =
            file.actions.map(Spanned::into_inner).unwrap_or_default().into_iter().map(|table| {
                let at = table.span();
                table.into_inner().action(source, &names).map_err(|why| source.error(at, why))
            });
        Ok(Scenario {
            title: file.title,
            config,
            jobs,
            actions: actions.collect::<Result<_, _>>()?,
        })
    }

    /// Whether a file has the parts that only a scenario may have.
    pub fn is_one(source: &Source) -> bool {
        let file = source.read::<File<serde::de::IgnoredAny, serde::de::IgnoredAny>>();
        file.is_ok_and(|file| file.jobs.is_some() || file.actions.is_some())
    }
}

impl JobTable {
    fn name(&self) -> &str {
        self.name.as_deref().unwrap_or("job")
    }

    fn job(self, source: &Source, names: &BTreeSet<String>) -> Result<SimJob, String> {
        let name = self.name().to_owned();
        let limit = given(self.time).and_then(|limit| limit.0);
        let runs = self.runs.map(Lapse::span).or(limit);
        let dependency = given(self.dependency);
        dependency
            .iter()
            .flat_map(|all| &all.conditions)
            .try_for_each(|c| check_name(&c.on, names))?;
        if self.count == Some(0) {
            return Err("`count` must be at least 1".into());
        }
        Ok(SimJob {
            user: self.user.as_deref().unwrap_or("user").into(),
            at: instant(self.at),
            runs: runs
                .ok_or_else(|| format!("job `{name}` needs `runs`: how long it really takes"))?,
            exit_code: self.exit_code.unwrap_or(0).into(),
            count: self.count.unwrap_or(1),
            dependency,
            expect: self.expect.map(|expect| placed(source, expect)),
            options: JobOptions {
                name: Some(name),
                gpus: given(self.gpus),
                gpus_per_node: given(self.gpus_per_node),
                vram: given(self.vram),
                share: self.share == Some(true),
                gpu_type: self.gpu_type,
                constraint: given(self.constraint),
                gres: given(self.gres),
                cpus: self.cpus,
                mem: given(self.mem),
                mem_per_gpu: given(self.mem_per_gpu),
                nodes: self.nodes,
                time: given(self.time),
                account: self.account,
                partition: self.partition.map(|names| names.0.join(",")),
                qos: self.qos,
                array: given(self.array),
                dependency: None,
                begin: given(self.begin),
                hold: self.hold == Some(true),
                immediate: self.immediate == Some(true),
                no_requeue: self.no_requeue == Some(true),
                signal: given(self.signal),
            },
        })
    }
}

impl ActionTable {
    fn action(self, source: &Source, names: &BTreeSet<String>) -> Result<SimAction, String> {
        let (verb, lasting) = (self.verb.0, self.lasting.map(Lapse::span));
        self.jobs.0.iter().try_for_each(|name| check_name(name, names))?;
        if self.jobs.0.is_empty() {
            return Err("`jobs` names no job".into());
        }
        if lasting.is_some() && verb != Verb::Hold {
            return Err(format!("`for` goes with a hold, not with {verb}"));
        }
        Ok(SimAction {
            at: instant(self.at),
            user: self.user.as_deref().unwrap_or("user").into(),
            action: match verb {
                Verb::Cancel => Some(Action::Cancel),
                Verb::Hold => Some(Action::Hold { lasting }),
                Verb::Release => Some(Action::Release),
                Verb::Requeue => Some(Action::Requeue { hold: false }),
                Verb::Promote => Some(Action::Promote),
                Verb::Why => None,
            },
            jobs: self.jobs.0,
            expect: self.expect.map(|expect| placed(source, expect)),
        })
    }
}

fn instant(at: Option<Lapse>) -> Time {
    Time(0) + at.map_or(Span::ZERO, Lapse::span)
}

fn placed<T>(source: &Source, value: Spanned<T>) -> (String, T) {
    (source.place(value.span()), value.into_inner())
}

fn check_name(name: &str, names: &BTreeSet<String>) -> Result<(), String> {
    if names.contains(name) || name.parse::<JobRef>().is_ok() {
        return Ok(());
    }
    Err(format!("no job is named `{name}`{}", suggestion(name, names.iter().map(String::as_str))))
}
