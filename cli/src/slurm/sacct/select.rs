//! Which jobs and steps `sacct` lists.

use std::ops::RangeInclusive;

use anyhow::{Result, bail};
use rota_core::command::Filter;
use rota_core::job::{Ending, Job, Status};
use rota_core::slurm::{Fault, Parsed, parse_time, state_word};
use rota_core::units::Span;

use super::fields::{self, FLAGS};
use super::window::Window;
use crate::client::{Client, is_unknown_user};
use crate::slurm::jobs::{self, JobRow, identity};
use crate::slurm::squeue::selector;
use crate::slurm::steps::{StepId, StepPattern, StepRow};
use crate::slurm::{fatal, fault, own_name};
use crate::sys;
use crate::wire::Listed;

pub struct Selection<'a> {
    parsed: &'a Parsed,
    pub window: Window,
    ids: Option<Vec<StepPattern>>,
    states: Option<Vec<&'static str>>,
    nodes: Option<RangeInclusive<u32>>,
    cpus: Option<RangeInclusive<u32>>,
    time_limits: Option<RangeInclusive<Span>>,
}

impl<'a> Selection<'a> {
    pub fn new(parsed: &'a Parsed) -> Result<Self, Fault> {
        let state = |state| {
            state_word(state)
                .ok_or_else(|| fatal(format!("unrecognized job state value '{state}'")))
        };
        let id = |id| {
            StepPattern::parse(id).ok_or_else(|| fatal(format!("Bad job/step specified: {id}")))
        };
        let is_known = |flag: &&str| FLAGS.iter().any(|known| known.eq_ignore_ascii_case(flag));
        if let Some(flag) = parsed.list("flags").into_iter().flatten().find(|flag| !is_known(flag))
        {
            return Err(fault(format!("str_2_job_flags: Invalid job flag {flag}")));
        }
        Ok(Selection {
            parsed,
            ids: parsed.list("jobs").map(|ids| ids.into_iter().map(id).collect()).transpose()?,
            states: parsed
                .list("state")
                .map(|all| all.into_iter().map(state).collect())
                .transpose()?,
            window: Window::new(parsed)?,
            nodes: parsed.last("nnodes").map(|text| counts(text, "node")).transpose()?,
            cpus: parsed.last("ncpus").map(|text| counts(text, "cpu")).transpose()?,
            time_limits: time_limits(parsed)?,
        })
    }

    /// The jobs in the order of their ids. With `--duplicates`, each follows its earlier runs.
    pub fn rows<'c>(&self, client: &'c Client) -> Result<Vec<JobRow<'c>>> {
        let selects = selector(self.parsed)?;
        let wanted = |job: &Job| selects(job) && self.is_in_window(job);
        let earlier = |job: &Job| -> Vec<Job> {
            let count = if self.parsed.has("duplicates") { jobs::restarts(job) } else { 0 };
            (0..count).filter_map(|nth| after_run(job, nth)).filter(wanted).collect()
        };
        let records = self.records(client, |job| wanted(job) || !earlier(job).is_empty())?;
        let mut rows = Vec::new();
        for row in jobs::rows(client, records, self.parsed.has("array")) {
            for job in earlier(&row.job) {
                rows.extend(jobs::rows(client, vec![jobs::ended(job)], true));
            }
            if wanted(&row.job) {
                rows.push(row);
            }
        }
        rows.retain(|row| self.has_properties(row));
        if rows.is_empty() {
            self.check_names()?;
        }
        Ok(rows)
    }

    /// Whether `--jobs` allows this step's row, or with `None` the row of the job itself.
    pub fn names(&self, job: &Job, step: Option<StepId>) -> bool {
        self.ids.as_ref().is_none_or(|ids| ids.iter().any(|id| id.names(job, step)))
    }

    pub fn shows(&self, step: &StepRow) -> bool {
        self.names(&step.job.job, Some(step.id))
            && (!self.parsed.has("truncate") || self.window.overlaps(step.all.start, step.end()))
    }

    fn records(&self, client: &Client, wanted: impl Fn(&Job) -> bool) -> Result<Vec<Listed>> {
        let mut records = Vec::new();
        if let Some(ids) = &self.ids {
            for id in ids {
                records.extend(id.jobs.find(client)?);
            }
        } else {
            let is_own = sys::own_uid() != 0
                && !["allusers", "user"].iter().any(|option| self.parsed.has(option));
            let filter = Filter { user: is_own.then(own_name), ..Filter::default() };
            let live = client.queue(filter.clone())?;
            for page in client.history(&filter) {
                records.extend(page?.jobs.into_iter().filter(&wanted).map(jobs::ended));
            }
            // A job that ended between the two queries is in both, and the first of two is kept.
            records.extend(live);
        }
        records.retain(|listed| wanted(&listed.job));
        Ok(records)
    }

    fn is_in_window(&self, job: &Job) -> bool {
        let is_eligible = job.status != Status::Pending
            || job.hold.is_none() && job.not_before.is_none() && job.awaits.conditions.is_empty();
        let end = if let Status::Ended(ending) = &job.status { Some(ending.at) } else { None };
        match &self.states {
            Some(states) => {
                is_eligible && states.iter().any(|state| self.window.has_in_state(job, state))
            }
            None => (is_eligible || self.ids.is_some()) && self.window.overlaps(job.submit, end),
        }
    }

    fn has_properties(&self, row: &JobRow) -> bool {
        let request = row.job.request();
        let any = |option, has: &dyn Fn(&str) -> bool| {
            self.parsed.list(option).is_none_or(|list| list.into_iter().any(has))
        };
        let limit = request.time_limit.unwrap_or(Span(u64::MAX));
        let is_in_group = |group: &str| {
            let own = identity(&row.job.spec.user);
            own.group == group || own.gid == group
        };
        let features = self.parsed.list("constraints").unwrap_or_default();
        self.nodes.as_ref().is_none_or(|range| range.contains(&request.nodes))
            && self.cpus.as_ref().is_none_or(|range| range.contains(&row.cpus()))
            && self.time_limits.as_ref().is_none_or(|range| range.contains(&limit))
            && any("group", &is_in_group)
            && any("flags", &|flag| fields::flag(row).eq_ignore_ascii_case(flag))
            && any("reason", &|reason| row.waiting_reason().eq_ignore_ascii_case(reason))
            && features.iter().all(|feature| row.constraint().contains(feature))
    }

    /// A name that this host does not know may be one of another node, so it is an error only
    /// when it has found nothing.
    fn check_names(&self) -> Result<()> {
        let list = |option| self.parsed.list(option).unwrap_or_default().into_iter();
        if let Some(user) = list("user").find(|user| is_unknown_user(user)) {
            bail!(fault(format!("Invalid user id: {user}")));
        }
        let is_unknown = |group: &&str| {
            group.parse::<u32>().is_err() && nix::unistd::Group::from_name(group) == Ok(None)
        };
        if let Some(group) = list("group").find(is_unknown) {
            bail!(fault(format!("Invalid group id: {group}")));
        }
        Ok(())
    }
}

/// The job as it was at the end of a run that was followed by a wait.
fn after_run(job: &Job, nth: usize) -> Option<Job> {
    let run = job.runs.get(nth)?;
    let (at, state) = run.end?;
    Some(Job {
        runs: job.runs[..=nth].into(),
        status: Status::Ended(Ending::new(at, state, run.exit_code, None)),
        ..job.clone()
    })
}

/// `2` or `2-4`.
fn counts(text: &str, what: &str) -> Result<RangeInclusive<u32>, Fault> {
    let (least, most) = text.split_once('-').unwrap_or((text, text));
    match (least.parse(), most.parse()) {
        (Ok(least), Ok(most)) => Ok(least..=most),
        _ => Err(fault(format!("Invalid numeric value \"{text}\" for requested {what} range."))),
    }
}

/// `--timelimit-min` alone asks for exactly that limit.
fn time_limits(parsed: &Parsed) -> Result<Option<RangeInclusive<Span>>, Fault> {
    let read = |option| {
        let limit = parsed.last(option).map(parse_time).transpose();
        let limit = limit.map_err(|_| fatal("Invalid time limit specification"))?;
        Ok::<_, Fault>(limit.map(|limit| limit.0.unwrap_or(Span(u64::MAX))))
    };
    let (least, most) = (read("timelimit-min")?, read("timelimit-max")?);
    Ok(most.or(least).map(|most| least.unwrap_or(Span::ZERO)..=most))
}
