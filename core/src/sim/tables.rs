//! A scenario's `[[jobs]]` and `[[actions]]` tables.

use toml::Spanned;

use super::ScenarioSource;
use super::expect::{ActionExpect, JobExpect};
use super::lesson::LessonTable;
use super::policy::ScenarioPolicy;
use super::scenario::{Located, MAX_JOBS, Scenario, SimAction, SimJob, When, Work};
use super::tags::Tags;
use crate::config::value::{OneOrMany, SpanText, Text};
use crate::config::{ConfigError, File, JobTable, Source};
use crate::job::{Action, ArraySpec, JobOptions, JobRef};
use crate::policy::{CaseTable, Cases};
use crate::prelude::*;
use crate::state::State;
use crate::units::{Span, Time};
use crate::words::{counted, suggestion, worded_enum};

pub(super) type ScenarioFile = File<
    Vec<Spanned<JobTable<JobExpect>>>,
    Vec<Spanned<ActionTable>>,
    LessonTable,
    Vec<Spanned<CaseTable>>,
>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an action, as an [[actions]] table")]
pub(super) struct ActionTable {
    at: Option<SpanText>,
    after: Option<SpanText>,
    restarts: Option<u32>,
    user: Option<String>,
    #[serde(rename = "do")]
    verb: Text<Verb>,
    jobs: OneOrMany<String>,
    #[serde(rename = "for")]
    lasting: Option<SpanText>,
    hold: Option<bool>,
    expect: Option<Spanned<ActionExpect>>,
}

worded_enum! {
    #[cfg_attr(test, derive(ts_rs::TS))]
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
        source.check_groups_are_declared()?;
        let zone = config.simulated_zone();
        State::check_bookings_in(&config, None, Some(&BTreeMap::new()), Time(0), zone)?;
        let tables = self.jobs.map(Spanned::into_inner).unwrap_or_default();
        let mut names = BTreeSet::new();
        for table in &tables {
            names.insert(table.get_ref().name().to_owned());
            if let Some(id) = table.get_ref().id.filter(|id| !names.insert(format!("#{id}"))) {
                return Err(source.error(table.span(), format!("two jobs have the id {id}")));
            }
        }
        let mut jobs = Vec::new();
        let mut total = 0;
        let mut tags = Tags::default();
        for mut table in tables {
            let at = table.span();
            if let Some(tag) = table.get_mut().tag.take() {
                tags.add(tag, jobs.len()).map_err(|why| source.error(at.clone(), why))?;
            }
            let job = table.into_inner().job(source, &names);
            let job = job.map_err(|why| source.error(at.clone(), why))?;
            total += job.size();
            if total > MAX_JOBS {
                return Err(source.error(at, format!("a scenario has at most {MAX_JOBS} jobs")));
            }
            jobs.push(job);
        }
        let mut actions = Vec::new();
        for table in self.actions.map(Spanned::into_inner).unwrap_or_default() {
            let at = table.span();
            let mut table = table.into_inner();
            let named = table.jobs.0.drain(..).map(|name| tags.resolve(name, &jobs));
            let named: Result<Vec<_>, _> = named.collect();
            table.jobs.0 = named.map_err(|why| source.error(at.clone(), why))?.concat();
            let action = table.action(source, &names);
            actions.push(action.map_err(|why| source.error(at, why))?);
        }
        let policy = ScenarioPolicy::new(&config, source)?;
        let cases = match (&policy, self.cases.as_ref().map(Spanned::span)) {
            (Some(policy), Some(_)) => {
                policy.check(&Cases::new(config.clone(), self.cases, source)?)
            }
            (None, Some(at)) => return Err(source.error(at, "[[cases]] need a script in [policy]")),
            _ => Vec::new(),
        };
        let scenario = Scenario {
            title: self.title,
            config,
            policy,
            cases,
            jobs: jobs.into(),
            actions: actions.into(),
            recorded: false,
            machines: None,
            zone,
        };
        Ok((scenario, self.lesson))
    }
}

impl JobTable<JobExpect> {
    fn name(&self) -> &str {
        self.options.name.as_deref().unwrap_or("job")
    }

    fn job(mut self, source: &Source, names: &BTreeSet<String>) -> Result<SimJob, String> {
        let name = self.name().to_owned();
        let count = self.count.unwrap_or(1);
        let work = self.work()?;
        let dependency = self.dependency.take();
        for condition in dependency.iter().flat_map(|all| &all.conditions) {
            check_name(&condition.on, names)?;
        }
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
            expect: self.expect.take().map(|expect| located(source, expect).into()),
            interactive: self.interactive == Some(true),
            options: JobOptions { name: Some(name), ..self.options },
        })
    }

    fn work(&self) -> Result<Vec<Work>, String> {
        let runs: Vec<Span> = match &self.runs {
            Some(list) => list.0.iter().map(|&span| Text(span).span()).collect(),
            None => self.options.time.and_then(|limit| limit.0).into_iter().collect(),
        };
        if runs.is_empty() {
            return Err(format!("job `{}` needs `runs`: how long it really takes", self.name()));
        }
        let codes = self.exit_code.as_ref().map_or(&[0][..], |list| &list.0);
        let failures = self.failures.as_ref().map_or(&[0][..], |list| &list.0);
        let fails_after: Vec<Option<Span>> = match &self.fails_after {
            Some(_) if self.exit_code.is_none() && self.failures.is_none() => {
                return Err("`fails_after` goes with `failures` or an `exit_code`".into());
            }
            Some(list) => list.0.iter().map(|&span| Some(Text(span).span())).collect(),
            None => vec![None],
        };
        let tasks = self.options.array.as_ref().map_or(1, ArraySpec::size);
        let size = u64::from(self.count.unwrap_or(1)) * u64::from(tasks);
        let mut longest = 1;
        for (key, length) in [
            ("runs", runs.len()),
            ("exit_code", codes.len()),
            ("failures", failures.len()),
            ("fails_after", fails_after.len()),
        ] {
            if length != 1 && length as u64 != size {
                let jobs = counted(size, "job");
                return Err(format!("`{key}` needs one value, or one for each of {jobs}"));
            }
            longest = longest.max(length);
        }
        let work = |nth: usize| {
            let failures = failures[nth % failures.len()];
            Work {
                runs: runs[nth % runs.len()],
                exit_code: codes[nth % codes.len()].max((failures > 0).into()),
                failures,
                fails_after: fails_after[nth % fails_after.len()],
            }
        };
        Ok((0..longest).map(work).collect())
    }
}

impl ActionTable {
    fn action(self, source: &Source, names: &BTreeSet<String>) -> Result<SimAction, String> {
        let verb = self.verb.0;
        let lasting = self.lasting.map(SpanText::span);
        for name in &self.jobs.0 {
            check_name(name, names)?;
        }
        if self.jobs.0.is_empty() {
            return Err("`jobs` names no job".into());
        }
        if lasting.is_some() && verb != Verb::Hold {
            return Err(format!("`for` goes with a hold, not with {verb}"));
        }
        if self.hold.is_some() && verb != Verb::Requeue {
            return Err(format!("`hold` goes with a requeue, not with {verb}"));
        }
        let when = match (self.at, self.after.map(SpanText::span), self.restarts) {
            (at, None, None) => When::At(instant(at)),
            (None, Some(after), restarts) if self.jobs.0.len() == 1 && after > Span::ZERO => When::Into { attempt: restarts.unwrap_or(0), after },
            _ => return Err("give `at`; or for one job, `after` with how long it has run, and `restarts` if need be".into()),
        };
        Ok(SimAction {
            when,
            user: self.user.as_deref().unwrap_or("user").into(),
            action: verb.action(lasting, self.hold == Some(true)),
            jobs: self.jobs.0,
            expect: self.expect.map(|expect| located(source, expect)),
        })
    }
}

fn instant(at: Option<SpanText>) -> Time {
    Time(0) + at.map_or(Span::ZERO, SpanText::span)
}

fn located<T>(source: &Source, value: Spanned<T>) -> Located<T> {
    Located { place: source.place(value.span()), value: value.into_inner() }
}

/// `train[3]` as `train` and 3.
pub(super) fn split_copy(text: &str) -> Option<(&str, usize)> {
    let (name, copy) = text.strip_suffix(']')?.rsplit_once('[')?;
    Some((name, copy.parse().ok().filter(|&copy| copy > 0)?))
}

/// `#12_3` as `#12`.
pub(super) fn array_of(name: &str) -> Option<&str> {
    let (array, _) = name.rsplit_once('_')?;
    array.starts_with('#').then_some(array)
}

fn check_name(name: &str, names: &BTreeSet<String>) -> Result<(), String> {
    let stems = [Some(name), split_copy(name).map(|(stem, _)| stem), array_of(name)];
    if stems.into_iter().flatten().any(|stem| names.contains(stem))
        || name.parse::<JobRef>().is_ok()
    {
        return Ok(());
    }
    Err(format!("no job is named `{name}`{}", suggestion(name, names.iter().map(String::as_str))))
}
