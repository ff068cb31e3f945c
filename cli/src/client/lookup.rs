//! Finding the jobs that a person means, and what the lists show of them besides their records.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use rota_core::command::Filter;
use rota_core::job::{Job, JobId, JobList, JobRef, JobSet, Refusal};
use rota_core::words::printable;

use super::Client;
use crate::payload::{CommandLine, sweep::Params};
use crate::sys;
use crate::wire::{Detail, Invocations, Listed, Private};

/// A job by its id, or by a name that may be a glob.
#[derive(Clone, Debug)]
pub enum Wanted {
    Set(JobSet),
    Name(String),
}

impl FromStr for Wanted {
    type Err = String;

    /// What has only the characters of an id is taken for one, so that a slip in it is pointed out.
    fn from_str(text: &str) -> Result<Wanted, String> {
        let is_name = !text.starts_with(|c: char| c.is_ascii_digit())
            || text.contains(|c: char| !c.is_ascii_digit() && !"_[],-:%".contains(c));
        if is_name && !text.is_empty() {
            return Ok(Wanted::Name(text.into()));
        }
        text.parse::<JobList>().and_then(|_| text.parse()).map(Wanted::Set)
    }
}

impl Client {
    /// A name means the caller's latest job of that name, and nothing means their latest of all.
    pub fn resolve(&self, wanted: Option<Wanted>) -> Result<JobSet> {
        let name = match wanted {
            Some(Wanted::Set(set)) => return Ok(set),
            Some(Wanted::Name(name)) => Some(name),
            None => None,
        };
        let filter = Filter { user: Some(own_name()), name, ..Filter::default() };
        // The queue comes first, so that a job that ends meanwhile is in one of the two.
        let mut latest = self.queue(filter.clone())?.iter().map(|one| one.job.origin()).max();
        for page in self.history(&filter) {
            let page = page?;
            latest = latest.max(page.jobs.first().map(Job::origin));
            if !page.jobs.is_empty() || latest >= page.next {
                break;
            }
        }
        let latest = latest.with_context(|| match &filter.name {
            Some(name) => format!("you have no job named `{}`; give a job's id", printable(name)),
            None => "you have no jobs; give a job's id".into(),
        })?;
        Ok(JobRef::from(latest).into())
    }

    /// As `resolve`, but a name means the latest of those that run, if any does.
    pub fn resolve_running(&self, wanted: Wanted) -> Result<JobSet> {
        if let Wanted::Name(name) = &wanted {
            let filter = Filter { user: Some(own_name()), name: Some(name.clone()), account: None };
            let queue = self.queue(filter)?;
            let running = queue.iter().filter(|one| one.job.current_run().is_some());
            if let Some(latest) = running.map(|one| one.job.origin()).max() {
                return Ok(JobRef::from(latest).into());
            }
        }
        self.resolve(Some(wanted))
    }

    pub fn only_member(&self, set: &JobSet) -> Result<JobRef> {
        match self.members(set)?[..] {
            [job] => Ok(job),
            _ => bail!("{set} is several tasks; name one of them"),
        }
    }

    /// Fails unless the job is the caller's own. A supervisor lets root start a step in any job, so
    /// each way in that is for the owner alone asks here. `action` is a verb, such as "enter".
    pub fn require_owner<'a>(&self, detail: &'a Detail, action: &str) -> Result<&'a Private> {
        let (label, owner) = (detail.job.label(), &detail.job.spec.user);
        // In a container, a user may lack the name by which the server knows them.
        let is_owner = **owner == own_name() || detail.private.is_some() && !self.lab()?.is_admin;
        ensure!(is_owner, "only its owner ({owner}) may {action} job {label}");
        detail.private.as_ref().with_context(|| {
            format!(
                "this machine does not speak for {owner}, so it cannot reach job {label}; {action} it \
                 from the server's host, or ask an admin to name you in this node's `speaks_for`"
            )
        })
    }

    /// The caller's latest job that a client can go back to and whose command passes the test, among
    /// those of this name that wait or run.
    pub fn latest_to_rejoin(
        &self,
        name: Option<String>,
        is_wanted: impl Fn(&CommandLine) -> bool,
    ) -> Result<Option<JobId>> {
        let queue = self.queue(Filter { user: Some(own_name()), name, ..Filter::default() })?;
        // A record of format version 1 has neither of the two fields.
        let may_be_one =
            |job: &&Job| job.task.is_none() && (job.spec.needs_client || job.spec.from.is_none());
        let candidates: BTreeSet<JobId> =
            queue.iter().map(|one| &*one.job).filter(may_be_one).map(|job| job.id).collect();
        for id in candidates.into_iter().rev() {
            let private = self.detail(id.into())?.private;
            // A job that this machine may not see is chosen too, so that the user learns why.
            if private.is_none_or(|private| is_wanted(&private.command)) {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }

    /// The records of the sets in the order of their ids, with each job once.
    pub fn listed(&self, sets: &[JobSet]) -> Result<Vec<Listed>> {
        let mut all = Vec::new();
        for set in sets {
            let known = all.len();
            for listed in self.records(set.job)? {
                let parts = set.within(Job::clone(&listed.job)).into_iter();
                all.extend(parts.map(|job| Listed { job: job.into(), ..listed.clone() }));
            }
            ensure!(all.len() > known, Refusal::NoSuchTasks(set.clone()));
        }
        all.sort_by_key(|listed| listed.job.id);
        let mut next = JobId(0);
        all.retain_mut(|Listed { job, .. }| {
            let is_new = job.last_id() >= next;
            if is_new {
                **job = job.within(next, job.last_id());
                next = JobId(job.last_id().0 + 1);
            }
            is_new
        });
        Ok(all)
    }

    /// Those of the records that have ended and pass the filter, and their hints. The records are
    /// in the order of their ids.
    pub fn history_among(
        &self,
        filter: &Filter,
        records: &[Listed],
    ) -> Result<(Vec<Job>, BTreeMap<JobId, String>)> {
        let (mut found, mut hints) = (Vec::new(), BTreeMap::new());
        let mut passed = BTreeMap::new();
        let mut unread_below = JobId(u64::MAX);
        for Listed { job, .. } in records.iter().rev().filter(|one| one.job.state().is_final()) {
            // A stored record that holds this one may begin below it, and is then first on the page.
            if job.id < unread_below
                && let Some(page) = self.history_before(filter, Some(JobId(job.id.0 + 1))).next()
            {
                let page = page?;
                unread_below = page.next.unwrap_or(JobId(0));
                passed = page.jobs.iter().map(|job| (job.id, job.last_id())).collect();
                hints.extend(page.hints);
            }
            if passed.range(..=job.id).next_back().is_some_and(|(_, last)| job.id <= *last) {
                found.push(Job::clone(job));
            }
        }
        found.reverse();
        Ok((found, hints))
    }

    /// What the first job of each row of a table was given, for `max` rows at most. The caller's own
    /// rows come first.
    pub fn invocations_of_rows<'a>(
        &self,
        rows: impl Iterator<Item = &'a Job> + Clone,
        max: usize,
    ) -> Result<Invocations> {
        let user = own_name();
        let own = rows.clone().filter(|job| *job.spec.user == user);
        let others = rows.filter(|job| *job.spec.user != user);
        self.invocations(&own.chain(others).take(max).map(|job| job.id).collect::<Vec<_>>())
    }

    /// Empty unless the job is a task of a sweep, and the caller's to see.
    pub fn params_of(&self, job: &Job) -> Result<Params> {
        let ids = job.task.map(|_| job.id);
        Ok(self.invocations(ids.as_slice())?.remove(&job.id).unwrap_or_default().params)
    }

    /// The parameters of each task of a sweep among the records.
    pub fn params_of_tasks<'a>(
        &self,
        records: impl Iterator<Item = &'a Job> + Clone,
    ) -> Result<Invocations> {
        let tasks = records.filter(|job| job.task.is_some());
        // One task shows whether its array is a sweep.
        let samples: BTreeMap<JobId, JobId> =
            tasks.clone().map(|job| (job.origin(), job.id)).collect();
        let found = self.invocations(&Vec::from_iter(samples.values().copied()))?;
        let is_sweep = |id: &JobId| found.get(id).is_some_and(|one| !one.params.is_empty());
        let sweeps: BTreeSet<_> =
            samples.iter().filter(|(_, id)| is_sweep(id)).map(|(array, _)| *array).collect();
        let wanted = tasks.filter(|job| sweeps.contains(&job.origin()));
        self.invocations(
            &wanted.flat_map(|job| job.id.0..=job.last_id().0).map(JobId).collect::<Vec<_>>(),
        )
    }
}

fn own_name() -> String {
    sys::user_name(sys::own_uid())
}
