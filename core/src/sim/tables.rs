//! A scenario's `[[jobs]]` and `[[actions]]` tables.

use toml::Spanned;

use super::ScenarioSource;
use super::expect::{ActionExpect, JobExpect};
use super::lesson::LessonTable;
use super::policy::Gate;
use super::scenario::{MAX_JOBS, Scenario, SimAction, SimJob, When, Work};
use crate::config::value::{Lapse, OneOrMany, Text, WithUnit, given};
use crate::config::{ConfigError, File};
use crate::hostlist::Hosts;
use crate::job::{
    Action, ArraySpec, Begin, Constraint, Dependency, Gpus, GresList, JobOptions, JobRef, Warning,
};
use crate::policy::{CaseTable, Cases};
use crate::prelude::*;
use crate::units::{Mib, Span, Time, TimeLimit, Vram};
use crate::words::{counted, suggestion, worded_enum};

pub(super) type ScenarioFile =
    File<Vec<Spanned<JobTable>>, Vec<Spanned<ActionTable>>, LessonTable, Vec<Spanned<CaseTable>>>;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a job, as a [[jobs]] table")]
pub(crate) struct JobTable {
    id: Option<u32>,
    name: Option<String>,
    user: Option<String>,
    at: Option<Lapse>,
    runs: Option<OneOrMany<WithUnit>>,
    exit_code: Option<OneOrMany<u8>>,
    count: Option<u32>,
    interactive: Option<bool>,
    gpus: Option<Text<Gpus>>,
    gpus_per_node: Option<Text<Gpus>>,
    vram: Option<Text<Vram>>,
    share: Option<bool>,
    exclusive: Option<bool>,
    nodelist: Option<Text<Hosts>>,
    exclude: Option<Text<Hosts>>,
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
pub(super) struct ActionTable {
    at: Option<Lapse>,
    after: Option<Lapse>,
    restarts: Option<u32>,
    user: Option<String>,
    #[serde(rename = "do")]
    verb: Text<Verb>,
    jobs: OneOrMany<String>,
    #[serde(rename = "for")]
    lasting: Option<Lapse>,
    hold: Option<bool>,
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

impl Verb {
    /// `None` for a question.
    pub fn action(self, lasting: Option<Span>, hold: bool) -> Option<Action> {
        match self {
            Verb::Cancel => Some(Action::Cancel),
            Verb::Hold => Some(Action::Hold { lasting }),
            Verb::Release => Some(Action::Release),
            Verb::Requeue => Some(Action::Requeue { hold }),
            Verb::Promote => Some(Action::Promote),
            Verb::Why => None,
        }
    }
}

impl ScenarioFile {
    pub(super) fn scenario(
        self,
        source: &ScenarioSource,
    ) -> Result<(Scenario, Option<Spanned<LessonTable>>), ConfigError> {
        let config = self.config(source, true)?;
        if config.nodes.is_empty() {
            return Err(source.error(0..0, "a scenario needs a node, as in [nodes.ws1]"));
        }
        config.check_nodes(&[])?;
        let tables = self.jobs.map(Spanned::into_inner).unwrap_or_default();
        let mut names = BTreeSet::new();
        for table in &tables {
            names.insert(table.get_ref().name().to_owned());
            if let Some(id) = table.get_ref().id.filter(|id| !names.insert(format!("#{id}"))) {
                return Err(source.error(table.span(), format!("two jobs have the id {id}")));
            }
        }
        let (mut jobs, mut total) = (Vec::new(), 0);
        for table in tables {
            let at = table.span();
            let job = table
                .into_inner()
                .job(source, &names)
                .map_err(|why| source.error(at.clone(), why))?;
            total += job.size();
            if total > MAX_JOBS {
                return Err(source.error(at, format!("a scenario has at most {MAX_JOBS} jobs")));
            }
            jobs.push(job);
        }
        let actions =
            self.actions.map(Spanned::into_inner).unwrap_or_default().into_iter().map(|table| {
                let at = table.span();
                table.into_inner().action(source, &names).map_err(|why| source.error(at, why))
            });
        let actions = actions.collect::<Result<_, _>>()?;
        let (gate, first_case) =
            (Gate::new(&config, source)?, self.cases.as_ref().map(Spanned::span));
        let cases = match (&gate, first_case) {
            (Some(gate), Some(_)) => gate.check(&Cases::new(config.clone(), self.cases, source)?),
            (None, Some(at)) => return Err(source.error(at, "[[cases]] need a script in [policy]")),
            _ => Vec::new(),
        };
        let scenario = Scenario {
            title: self.title,
            config,
            gate,
            cases,
            jobs: jobs.into(),
            actions,
            recorded: false,
            machines: None,
            zone: Default::default(),
        };
        self.lesson.iter().try_for_each(|lesson| lesson.get_ref().check(&scenario, source))?;
        Ok((scenario, self.lesson))
    }
}

impl JobTable {
    fn name(&self) -> &str {
        self.name.as_deref().unwrap_or("job")
    }

    fn job(mut self, source: &ScenarioSource, names: &BTreeSet<String>) -> Result<SimJob, String> {
        let (name, count) = (self.name().to_owned(), self.count.unwrap_or(1));
        let work = self.work()?;
        let dependency = given(self.dependency.take());
        dependency
            .iter()
            .flat_map(|all| &all.conditions)
            .try_for_each(|c| check_name(&c.on, names))?;
        if count == 0 || (count > 1 && self.id.is_some()) {
            return Err("`count` must be at least 1, and a job with an `id` has no copies".into());
        }
        Ok(SimJob {
            id: self.id.map(Into::into),
            user: self.user.as_deref().unwrap_or("user").into(),
            at: instant(self.at),
            work,
            count,
            dependency,
            expect: self.expect.take().map(|expect| placed(source, expect).into()),
            interactive: self.interactive == Some(true),
            options: JobOptions { name: Some(name), ..self.options() },
        })
    }

    /// The options of a case's job, and whether it is a batch job. An empty `name` gives it none.
    pub(crate) fn for_case(self, name: &str) -> Result<(JobOptions, bool), String> {
        let is_scheduled = self.id.is_some()
            || self.at.is_some()
            || self.runs.is_some()
            || self.exit_code.is_some()
            || self.count.is_some();
        if is_scheduled || self.user.is_some() || self.expect.is_some() {
            return Err(
                "a case's job has only job options; `user` and `expect` stand beside it".into()
            );
        }
        let dependency =
            self.dependency.as_ref().map(|named| named.0.to_string().parse()).transpose()?;
        let (name, is_batch) = (
            self.name.clone().or((!name.is_empty()).then(|| name.into())),
            self.interactive != Some(true),
        );
        Ok((JobOptions { name, dependency, ..self.options() }, is_batch))
    }

    /// All but the name and the dependency.
    fn options(self) -> JobOptions {
        JobOptions {
            gpus: given(self.gpus),
            gpus_per_node: given(self.gpus_per_node),
            vram: given(self.vram),
            share: self.share == Some(true),
            exclusive: self.exclusive == Some(true),
            nodelist: given(self.nodelist).map(|hosts| hosts.0),
            exclude: given(self.exclude).map(|hosts| hosts.0),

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

            begin: given(self.begin),
            hold: self.hold == Some(true),
            immediate: self.immediate == Some(true),
            no_requeue: self.no_requeue == Some(true),
            signal: given(self.signal),
            ..JobOptions::default()
        }
    }

    fn work(&self) -> Result<Vec<Work>, String> {
        let runs: Vec<Span> = match &self.runs {
            Some(list) => list.0.iter().map(|&span| Text(span).span()).collect(),
            None => given(self.time).and_then(|limit| limit.0).into_iter().collect(),
        };
        if runs.is_empty() {
            return Err(format!("job `{}` needs `runs`: how long it really takes", self.name()));
        }
        let codes = self.exit_code.as_ref().map_or(&[0][..], |list| &list.0);
        let tasks = self.array.as_ref().map_or(1, |array| array.0.size());
        let size = u64::from(self.count.unwrap_or(1)) * u64::from(tasks);
        if let Some((key, _)) = [("runs", runs.len()), ("exit_code", codes.len())]
            .into_iter()
            .find(|&(_, length)| length != 1 && length as u64 != size)
        {
            return Err(format!(
                "`{key}` needs one value, or one for each of {}",
                counted(size, "job")
            ));
        }
        let work =
            |nth: usize| Work { runs: runs[nth % runs.len()], exit_code: codes[nth % codes.len()] };
        Ok((0..runs.len().max(codes.len())).map(work).collect())
    }
}

impl ActionTable {
    fn action(
        self,
        source: &ScenarioSource,
        names: &BTreeSet<String>,
    ) -> Result<SimAction, String> {
        let (verb, lasting) = (self.verb.0, self.lasting.map(Lapse::span));
        self.jobs.0.iter().try_for_each(|name| check_name(name, names))?;
        if self.jobs.0.is_empty() {
            return Err("`jobs` names no job".into());
        }
        if lasting.is_some() && verb != Verb::Hold {
            return Err(format!("`for` goes with a hold, not with {verb}"));
        }
        if self.hold.is_some() && verb != Verb::Requeue {
            return Err(format!("`hold` goes with a requeue, not with {verb}"));
        }
        let when = match (self.at, self.after.map(Lapse::span), self.restarts) {
            (at, None, None) => When::At(instant(at)),
            (None, Some(after), restarts) if self.jobs.0.len() == 1 && after > Span::ZERO => When::Into { attempt: restarts.unwrap_or(0), after },
            _ => return Err("give `at`; or for one job, `after` with how long it has run, and `restarts` if need be".into()),
        };
        Ok(SimAction {
            when,
            user: self.user.as_deref().unwrap_or("user").into(),
            action: verb.action(lasting, self.hold == Some(true)),
            jobs: self.jobs.0,
            expect: self.expect.map(|expect| placed(source, expect)),
        })
    }
}

fn instant(at: Option<Lapse>) -> Time {
    Time(0) + at.map_or(Span::ZERO, Lapse::span)
}

fn placed<T>(source: &ScenarioSource, value: Spanned<T>) -> (String, T) {
    (source.place(value.span()), value.into_inner())
}

/// `train[3]` as `train` and 3.
pub(super) fn split_copy(text: &str) -> Option<(&str, usize)> {
    let (name, copy) = text.strip_suffix(']')?.rsplit_once('[')?;
    Some((name, copy.parse().ok().filter(|&copy| copy > 0)?))
}

fn check_name(name: &str, names: &BTreeSet<String>) -> Result<(), String> {
    let array = name.rsplit_once('_').filter(|_| name.starts_with('#'));
    let stems = [Some(name), split_copy(name).map(|(stem, _)| stem), array.map(|(id, _)| id)];
    if stems.into_iter().flatten().any(|stem| names.contains(stem))
        || name.parse::<JobRef>().is_ok()
    {
        return Ok(());
    }
    Err(format!("no job is named `{name}`{}", suggestion(name, names.iter().map(String::as_str))))
}
