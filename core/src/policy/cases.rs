//! `[[cases]]`: who submits what, and what the policy should make of it.

use serde::de::IgnoredAny;
use toml::Spanned;

use super::expect::Expect;
use super::{Answers, CallMode, Fields, Origin, Policy, PolicyHost, Question, SlurmCommand};
use crate::config::value::Text;
use crate::config::{Config, ConfigError, File, JobTable, Source};
use crate::job::JobOptions;
use crate::prelude::*;
use crate::state::State;
use crate::units::Time;

/// A file's rules and cases.
#[derive(Clone, Debug)]
pub struct Cases {
    pub config: Config,
    all: Vec<Case>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct CaseResult {
    pub name: String,
    pub place: String,
    /// Each way in which the result is not as expected.
    pub differences: Vec<String>,
    #[serde(skip)]
    pub lines: BTreeMap<String, BTreeSet<u32>>,
}

#[derive(Clone, Debug)]
struct Case {
    name: String,
    place: String,
    origin: Origin,
    options: JobOptions,
    update: Option<JobOptions>,
    script: Option<String>,
    environment: BTreeMap<String, String>,
    now: Time,
    answers: Answers,
    expect: Expect,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a case, as a [[cases]] table")]
pub(crate) struct CaseTable {
    name: String,
    user: Option<String>,
    uid: Option<u32>,
    job: Option<JobTable<IgnoredAny>>,
    slurm: Option<String>,
    update: Option<JobTable<IgnoredAny>>,
    script: Option<String>,
    #[serde(default)]
    environment: BTreeMap<String, String>,
    now: Option<Text<jiff::civil::DateTime>>,
    #[serde(default)]
    files: Fields,
    #[serde(default)]
    commands: Fields,
    #[serde(default)]
    env: Fields,
    expect: Expect,
}

impl Cases {
    pub fn read(source: &Source) -> Result<Cases, ConfigError> {
        let mut file: File<IgnoredAny, IgnoredAny, IgnoredAny, Vec<Spanned<CaseTable>>> =
            source.read()?;
        Cases::new(file.config(source, true)?, file.cases.take(), source)
    }

    pub(crate) fn new(
        config: Config,
        tables: Option<Spanned<Vec<Spanned<CaseTable>>>>,
        source: &Source,
    ) -> Result<Cases, ConfigError> {
        let each = tables.into_iter().flat_map(Spanned::into_inner).map(|table| {
            let at = table.span();
            table.into_inner().case(source.place(at.clone())).map_err(|why| source.error(at, why))
        });
        Ok(Cases { config, all: each.collect::<Result<_, _>>()? })
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// What each case makes `io` and `os` find.
    pub fn answers(&self) -> Vec<&Answers> {
        self.all.iter().map(|case| &case.answers).collect()
    }

    pub fn has_updates(&self) -> bool {
        self.all.iter().any(|case| case.update.is_some())
    }

    /// The lab, with every node up and nothing running.
    pub fn idle_lab(&self) -> State {
        let mut state = State::new(self.config.clone());
        state.set_zone(crate::config::Zone::new(0, []));
        state.all_nodes_up();
        state
    }

    pub fn run(&self, policy: &Policy, host: &dyn PolicyHost, mode: CallMode) -> Vec<CaseResult> {
        let state = self.idle_lab();
        let each = self.all.iter().map(|case| {
            let (differences, lines) = match case.question(&state, policy) {
                Ok(question) => {
                    let account = case.options.account.as_deref();
                    let role = policy.role_for(&self.config, &case.origin.user, account);
                    let options = case.update.as_ref().unwrap_or(&case.options);
                    let result = policy.decide(host, role, &question, options, mode).result;
                    (case.expect.differences(&question, &result), result.lines)
                }
                Err(why) => (vec![why], BTreeMap::new()),
            };
            CaseResult { name: case.name.clone(), place: case.place.clone(), differences, lines }
        });
        each.collect()
    }
}

impl CaseTable {
    fn case(self, place: String) -> Result<Case, String> {
        let user = self.user.as_deref().unwrap_or("user").into();
        let (options, mut origin, script) = match (self.job, &self.slurm) {
            (Some(_), Some(_)) => return Err("a case has `job` or `slurm`, not both".into()),
            (_, Some(line)) => {
                let words = shlex::split(line).ok_or("a quote in `slurm` is not closed")?;
                let command = SlurmCommand::read(&words, |_| Ok(self.script.clone()))?;
                let origin = command.origin(Origin::synthetic(&user, command.is_batch()));
                (command.options, origin, command.script)
            }
            (job, None) => {
                let (options, is_batch) = job.unwrap_or_default().for_case(Some("job"))?;
                (options, Origin::synthetic(&user, is_batch), self.script)
            }
        };
        origin.uid = self.uid.unwrap_or(origin.uid);
        let now = self.now.map(|now| jiff::tz::Offset::UTC.to_timestamp(now.0));
        let now = now.transpose().map_err(|why| why.to_string())?;
        let update = self.update.map(|table| table.for_case(None)).transpose()?;
        Ok(Case {
            name: self.name,
            place,
            origin,
            options,
            update: update.map(|(options, _)| options),
            script,
            environment: self.environment,
            now: Time(now.map_or(0, |now| now.as_millisecond().max(0) as u64)),
            answers: Answers { files: self.files, commands: self.commands, env: self.env },
            expect: self.expect,
        })
    }
}

impl Case {
    fn question(&self, state: &State, policy: &Policy) -> Result<Question, String> {
        let mut question =
            super::synthetic_submission(state, policy, self.now, &self.origin, &self.options);
        question.script = self.script.clone().or(question.script);
        question.environment = self.environment.clone().into();
        question.answers = self.answers.clone();
        match &self.update {
            Some(update) => {
                super::synthetic_update(state, question, &self.origin, &self.options, update)
            }
            None => Ok(question),
        }
    }
}
