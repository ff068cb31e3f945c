//! What a driver can ask of the state. Nothing here changes it.

use super::rules::check_account;
use super::submit::MAX_NAME_BYTES;
use super::{State, admission, rights};
use crate::cluster::Machine;
use crate::command::{Caller, Filter};
use crate::config::Config;
use crate::hardware::{CardInfo, Hardware};
use crate::job::{Job, JobId, Part, Refusal, RunId, Spec};
use crate::message::{Denial, Operation};
use crate::prelude::*;
use crate::schedule::PlacementRequest;
use crate::text::matches_glob;
use crate::units::{Span, Time};
use crate::words::printable;

impl State {
    /// The records of all pending and running jobs, in id order.
    pub fn live_jobs(&self) -> impl Iterator<Item = &Job> {
        self.jobs.all()
    }

    /// The id that the next job gets.
    pub fn next_id(&self) -> JobId {
        self.counters.next_id
    }

    pub fn running_jobs(&self) -> impl Iterator<Item = &Job> {
        self.jobs.running()
    }

    /// The record that holds this id, if the job has not ended.
    pub fn live_job(&self, id: JobId) -> Option<&Job> {
        self.jobs.record_containing(id)
    }

    /// The job, if this is its present run.
    pub fn job_in(&self, run: RunId) -> Option<&Job> {
        self.live_job(run.job).filter(|job| job.current_run().is_some() && job.run_id() == run)
    }

    /// The records that could start, in the order in which they would if each did in its turn.
    pub fn turn_order(&self, now: Time) -> Vec<JobId> {
        self.inputs().turn_order(now)
    }

    /// The job's request in each of the lab's own partitions where it could ever run.
    pub(crate) fn viable<'a>(
        &'a self,
        spec: &'a Arc<Spec>,
    ) -> Result<Vec<PlacementRequest<'a>>, Denial<'a>> {
        admission::viable(self.inputs(), spec)
    }

    pub fn check_filter(&self, filter: &Filter) -> Result<(), Refusal> {
        filter.account.as_deref().map_or(Ok(()), |account| check_account(&self.config, account))
    }

    /// An account stands for those below it too.
    pub fn selects(&self, filter: &Filter, job: &Job) -> bool {
        filter.name.as_ref().is_none_or(|name| matches_name(name, &job.spec.name))
            && self.selects_party(filter, &job.spec.user, &job.spec.account)
    }

    pub fn selects_party(&self, filter: &Filter, user: &str, account: &str) -> bool {
        let accounts = &self.config.accounts;
        filter.user.as_ref().is_none_or(|wanted| wanted == user)
            && filter.account.as_ref().is_none_or(|wanted| accounts.is_within(account, wanted))
    }

    /// The record, with the readings of its present run.
    pub fn measured(&self, mut job: Job) -> Job {
        self.readings.add_to(&mut job);
        job
    }

    pub fn is_idle(&self, job: &Job) -> bool {
        let idle_after = self.config.cards.idle_after;
        idle_after.is_some_and(|least| self.readings.idle_time(job) >= least.max(Span(1)))
    }
}

// Nodes and cards.
impl State {
    pub fn machine(&self, node: &str) -> Option<&Machine> {
        self.machines.report(node).map(|report| &report.machine)
    }

    /// What each node has said of itself.
    pub fn hardware(&self) -> BTreeMap<Name, Hardware> {
        self.machines.all().map(|(node, one)| (node.clone(), one.hardware.clone())).collect()
    }

    /// Whether commands on the node can carry an admin's rights.
    pub fn is_trusted(&self, node: &str) -> bool {
        self.cluster().node(node).is_some_and(|node| node.trusted)
    }

    pub fn has_several_nodes(&self) -> bool {
        self.jobs.cluster().nodes.len() > 1
    }

    /// The jobs that run on the node, and have not ended there.
    pub fn jobs_on(&self, node: &str) -> Vec<Job> {
        self.jobs.running().filter(|job| is_busy_on(job, node)).cloned().collect()
    }

    pub fn check_node(&self, node: &str) -> Result<(), Refusal> {
        match self.cluster().position(node) {
            Some(_) => Ok(()),
            None => Err(Denial::UnknownNode(&self.cluster().nodes, node).into()),
        }
    }

    /// The cards of a part as they are now, in index order; `None` if one has gone.
    pub fn cards_of(&self, part: &Part) -> Option<Vec<(u32, CardInfo)>> {
        let node = self.cluster().node(&part.node)?;
        let found = part.cards.iter().map(|held| Some(&node.cards[node.card_at(&held.uuid)?]));
        found.map(|card| card.map(|card| (card.index, card.info.clone()))).collect()
    }

    /// The rules, with each owner's cards given by the indices that they have now.
    pub fn with_present_indices(&self, config: &Config) -> Config {
        self.machines.with_present_indices(config)
    }

    /// Each card in the rules that has moved or gone, in words.
    pub fn moved_cards(&self) -> Vec<String> {
        self.cluster().nodes.iter().flat_map(|node| node.moved_cards.clone()).collect()
    }

    /// Whether to end a process that has been on a card for this long; if so, whether by force.
    pub fn outsider_to_kill(&self, node: &str, pid: u32, seen_for: Span) -> Option<bool> {
        let after = self.config.cards.kill_outside_after?;
        let node = self.cluster().node(node)?;
        let is_unwelcome = |at| super::health::intruders(node, at).any(|one| one.pid == pid);
        (seen_for >= after && (0..node.cards.len()).any(is_unwelcome))
            .then(|| seen_for.0 >= after.0.saturating_add(self.config.scheduler.grace.0.max(1)))
    }
}

// Rights, which `rights.rs` defines.
impl State {
    pub fn is_admin(&self, caller: &Caller) -> bool {
        self.rights(caller).is_admin()
    }

    pub fn has_rank(&self, user: &Name) -> bool {
        rights::has_rank(&self.config, user)
    }

    pub fn oversees(&self, caller: &Caller, account: &str) -> bool {
        self.rights(caller).oversees(account)
    }

    pub fn caller_at(&self, node: &Name, user: Name) -> Result<Caller, String> {
        rights::caller_at(&self.config, node, user)
    }

    pub fn require_admin(&self, caller: &Caller, what: &str) -> Result<(), Refusal> {
        self.rights(caller).require_admin(Operation::Named(what))
    }

    pub fn require_owner(&self, caller: &Caller, job: &Job, verb: &str) -> Result<(), Refusal> {
        self.rights(caller).require_owner(job, verb)
    }

    pub fn require_access_on(
        &self,
        caller: &Caller,
        job: &Job,
        node: &Name,
        is_step: bool,
    ) -> Result<(), Refusal> {
        self.rights(caller).require_access_on(job, node, is_step)
    }
}

/// A name such as `lr[0]` matches itself, though it would not as a glob.
fn matches_name(wanted: &str, name: &str) -> bool {
    wanted.len() <= MAX_NAME_BYTES && (printable(wanted) == name || matches_glob(wanted, name))
}

pub(super) fn is_busy_on(job: &Job, node: &str) -> bool {
    job.current_run().is_some_and(|run| run.busy_nodes().any(|name| **name == *node))
}
