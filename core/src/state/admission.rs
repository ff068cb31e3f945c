//! Whether the lab's rules let a job in. Submission, update and requeue all come through here.

use super::State;
use crate::config::{Partition, Per, Resource};
use crate::explain::{
    describe_limit, impossible, kept_off_by_folder, limit_code, out_of_use, shortage,
};
use crate::job::{Job, JobOptions, NORMAL_QOS, Refusal, Spec, Topic};
use crate::prelude::*;
use crate::schedule::fit::{Offer, PlacementRequest};
use crate::schedule::limits::Tally;
use crate::units::{Span, Time};
use crate::words::{counted, listed, suggestion};

impl State {
    /// `spec` with the account, partitions and QOS that the options name, and a time limit if the
    /// rules call for one. Also gives what its user should know.
    pub(super) fn admit(
        &self,
        now: Time,
        mut spec: Spec,
        options: &JobOptions,
    ) -> Result<(Arc<Spec>, Vec<String>), Refusal> {
        let mut notes = Vec::new();
        spec.account = options.account.as_deref().map_or(spec.account, Into::into);
        spec.qos = options.qos.as_deref().map_or(spec.qos, Into::into);
        self.check_membership(&spec)?;
        self.check_qos(&spec)?;
        let named = options
            .partition
            .as_ref()
            .map(|list| list.split(',').map(|name| name.trim().into()).collect());
        spec.partitions =
            self.open_partitions(&spec, named.unwrap_or(spec.partitions.to_vec()), &mut notes)?;
        self.fill_whole_nodes(&mut spec, options)?;
        if options.time.is_none() {
            notes.extend(self.impose_time_limit(&mut spec));
        }
        let spec = Arc::new(spec);
        let wants = self.viable(&spec)?;
        let unavailable: Option<Vec<String>> =
            wants.iter().map(|want| out_of_use(&self.jobs.cluster, want, now)).collect();
        notes.extend(unavailable.into_iter().flatten().next().or_else(|| {
            let nodes = &self.jobs.cluster.nodes;
            let has_room = |want: &PlacementRequest| {
                let free = |at: usize| Offer {
                    start: Some(now),
                    ..Offer::later(&nodes[at], &nodes[at].free)
                };
                want.unplaced(nodes, free).is_none()
            };
            let may_wait = || options.array.is_some() || !wants.iter().any(has_room);
            if spec.lacking_folder.is_empty() || !may_wait() {
                None
            } else {
                kept_off_by_folder(nodes, &wants, now)
            }
        }));
        let hopeless = spec.partitions.iter().filter(|&name| {
            self.config.forward(name).is_none()
                && wants.len() < spec.partitions.len()
                && wants.iter().all(|want| want.partition.name != *name)
        });
        let has_time_limits =
            self.config.limits.iter().any(|limit| limit.resource == Resource::Time);
        let unsaid =
            if options.time.is_none() && has_time_limits { " and without --time" } else { "" };
        notes.extend(
            hopeless
                .map(|name| format!("as it is{unsaid}, the job cannot run in partition {name}")),
        );
        notes.extend(self.exits(&spec).filter_map(|exit| self.check_exit(&spec, exit).err()));
        notes.extend(self.preemption_notice(&wants));
        if options.slurm.as_ref().is_some_and(|slurm| slurm.remark("mail-type").is_some())
            && self.config.notify.is_none()
        {
            notes.push("no mail is sent, since rota.toml has no [notify] command".into());
        }
        if spec.warning.is_some() && spec.request.time_limit.is_none() {
            notes.push(
                "without --time, the --signal warning comes only if the job is preempted".into(),
            );
        }
        drop(wants);
        Ok((spec, notes))
    }

    /// The job's terms in each of the lab's own partitions where it could ever run. There is one,
    /// unless it can be forwarded.
    pub(crate) fn viable<'a>(
        &'a self,
        spec: &'a Arc<Spec>,
    ) -> Result<Vec<PlacementRequest<'a>>, Refusal> {
        let (config, cluster) = (&self.config, &self.jobs.cluster);
        let each = config.partitions_of(spec).filter(|partition| partition.forward.is_none()).map(
            |partition| {
                let unlimited = PlacementRequest::new(config, spec, partition);
                impossible(cluster, &unlimited).map_or(Ok(()), |why| {
                    Err(Refusal::About(shortage(cluster, &unlimited), why))
                })?;
                let alone_exceeds = |breach| {
                    let why = format!(
                        "the job alone is more than a limit allows: {}",
                        describe_limit(config, breach, spec)
                    );
                    Refusal::About(Topic::Limit(limit_code(&config.limits[breach.limit])), why)
                };
                let want = Tally::default().apply(config, unlimited).map_err(alone_exceeds)?;
                let breach = want.blame(|want| want.fits_hardware(&cluster.nodes));
                breach.map_or(Ok(want), |breach| Err(alone_exceeds(breach)))
            },
        );
        let mut first_refusal = None;
        let mut viable = Vec::new();
        for want in each {
            match want {
                Ok(want) => viable.push(want),
                Err(why) => first_refusal = first_refusal.or(Some(why)),
            }
        }
        match first_refusal {
            why if viable.is_empty()
                && self.exits(spec).all(|exit| self.check_exit(spec, exit).is_err()) =>
            {
                let why = why.or_else(|| {
                    self.exits(spec)
                        .find_map(|exit| self.check_exit(spec, exit).err())
                        .map(Refusal::Impossible)
                });
                Err(why.unwrap_or_else(|| Refusal::Impossible("its partition is gone".into())))
            }
            _ => Ok(viable),
        }
    }

    /// Refuses if these records would pass a `queued` limit. A live one replaces its old self.
    pub(super) fn check_queued(&self, records: &[Job]) -> Result<(), Refusal> {
        let (config, mut checked) = (&self.config, BTreeSet::new());
        for spec in records.iter().map(|job| &job.spec) {
            let limits =
                config.partitions_of(spec).flat_map(|partition| config.limits_on(spec, partition));
            for (at, max) in limits.filter(|&(at, _)| {
                config.limits[at].resource == Resource::Queued && checked.insert((at, &spec.user))
            }) {
                let limit = &config.limits[at];
                let is_counted = |other: &Spec| {
                    (limit.per == Per::Total || other.user == spec.user)
                        && config
                            .partitions_of(other)
                            .any(|partition| config.counts_towards(limit, other, partition))
                };
                let (used, counts) =
                    (self.jobs.headcount(spec, is_counted), |job: &&Job| is_counted(&job.spec));
                let is_new = |job: &&Job| !self.live_job(job.id).is_some_and(|old| counts(&old));
                let added: u64 = records
                    .iter()
                    .filter(counts)
                    .filter(is_new)
                    .map(|job| u64::from(job.count))
                    .sum();
                if added > 0 && used + added > max {
                    let rule = describe_limit(
                        config,
                        crate::schedule::limits::Breach { limit: at, used, max },
                        spec,
                    );
                    return Err(Refusal::About(
                        Topic::Limit(limit_code(limit)),
                        format!(
                            "there is no room for {}: {rule}, with {used} now",
                            counted(added, "more job")
                        ),
                    ));
                }
            }
        }
        Ok(())
    }

    fn check_membership(&self, Spec { user, account, .. }: &Spec) -> Result<(), Refusal> {
        let accounts = &self.config.accounts;
        let own = || listed(accounts.all.keys().filter(|name| accounts.has_member(name, user)));
        if !accounts.all.contains_key(account) {
            return Err(Refusal::About(
                Topic::Account,
                format!("there is no account `{account}`; {user} is in {}", own()),
            ));
        }
        if !accounts.has_member(account, user) {
            let who = self.keepers_of(account);
            return Err(Refusal::About(
                Topic::Account,
                format!(
                    "{user} is not in account {account}, only in {}; {who} can add them",
                    own()
                ),
            ));
        }
        Ok(())
    }

    fn check_qos(&self, Spec { user, account, qos, .. }: &Spec) -> Result<(), Refusal> {
        if &**qos == NORMAL_QOS {
            return Ok(());
        }
        let accounts = &self.config.accounts;
        let granted: BTreeSet<&str> = accounts
            .lineage(account)
            .iter()
            .flat_map(|name| &accounts.all[name].qos)
            .map(|name| &**name)
            .chain(accounts.granted.get(user).into_iter().flatten().map(|name| &**name))
            .chain([NORMAL_QOS])
            .collect();
        if granted.contains(&**qos) {
            Ok(())
        } else if self.config.qos.contains_key(qos) {
            Err(Refusal::About(
                Topic::Qos,
                format!(
                    "account {account} may not ask for QOS {qos}, only for {}; {} can grant it",
                    listed(granted),
                    self.admins()
                ),
            ))
        } else {
            Err(Refusal::About(
                Topic::Qos,
                format!(
                    "there is no QOS `{qos}`; account {account} may ask for {}",
                    listed(granted)
                ),
            ))
        }
    }

    /// Those of the named partitions that admit the account. With none named: the default one, or
    /// else the first that admits it.
    fn open_partitions(
        &self,
        spec: &Spec,
        named: Vec<Name>,
        notes: &mut Vec<String>,
    ) -> Result<Arc<[Name]>, Refusal> {
        let config = &self.config;
        let is_open = |partition: &Partition| config.admits(partition, &spec.account);
        let mut chosen: Vec<&Partition> = Vec::new();
        for name in &named {
            let known = || config.partitions.iter().map(|partition| &*partition.name);
            let unknown = || {
                Refusal::About(
                    Topic::Partition(name.clone()),
                    format!("there is no partition `{name}`{}", suggestion(name, known())),
                )
            };
            let partition = config.partition(name).ok_or_else(unknown)?;
            chosen.extend(
                Some(partition).filter(|new| chosen.iter().all(|old| old.name != new.name)),
            );
        }
        if named.is_empty() {
            chosen.extend(config.partitions.iter().min_by_key(|partition| {
                (
                    partition.forward.is_some() && !partition.is_default,
                    !is_open(partition),
                    !partition.is_default,
                )
            }));
        }
        let (open, closed): (Vec<&Partition>, Vec<&Partition>) =
            chosen.into_iter().partition(|partition| is_open(partition));
        let mut complaints = closed.iter().map(|Partition { name, accounts, place, .. }| {
            format!(
                "partition {name} is not open to account {}, only to {} ({place})",
                spec.account,
                listed(accounts.iter().flatten())
            )
        });
        if open.is_empty() {
            return Err(Refusal::About(
                Topic::PartitionAccess,
                format!(
                    "{}; {} can change that",
                    complaints.next().unwrap_or_default(),
                    self.admins()
                ),
            ));
        }
        notes.extend(complaints);
        Ok(open.iter().map(|partition| partition.name.clone()).collect())
    }

    /// A job that names no time limit gets the longest that any of its partitions allows.
    fn impose_time_limit(&self, spec: &mut Spec) -> Option<String> {
        let config = &self.config;
        let tightest = |partition| {
            let limits = config
                .limits_on(spec, partition)
                .filter(|&(at, max)| config.limits[at].resource == Resource::Time && max > 0);
            limits.map(|(at, max)| (max, at)).min()
        };
        let each: Vec<Option<(u64, usize)>> = config.partitions_of(spec).map(tightest).collect();
        let (max, at) = each.into_iter().collect::<Option<Vec<_>>>()?.into_iter().max()?;
        let is_default = spec.request.time_limit.is_none()
            || spec.request.time_limit == config.defaults.time_limit;
        if !is_default || spec.request.time_limit.is_some_and(|limit| limit.0 <= max) {
            return None;
        }
        Arc::make_mut(&mut spec.request).time_limit = Some(Span(max));
        Some(format!(
            "without --time, the job's limit is {}, the most that the {} allows",
            Span(max),
            config.limits[at].scope
        ))
    }

    fn preemption_notice(&self, wants: &[PlacementRequest]) -> Option<String> {
        let (config, spec) =
            (&self.config, wants.first().filter(|_| self.config.has_evictors())?.spec);
        let mut lenders = BTreeSet::new();
        for (want, node) in wants
            .iter()
            .filter(|want| want.may_borrow)
            .flat_map(|want| self.jobs.cluster.nodes.iter().map(move |node| (want, node)))
        {
            let theirs = (0..node.shares.len())
                .filter(|&share| !want.owns(node, share) && want.fits_in(node, &node.installed));
            lenders.extend(theirs.map(|share| &node.shares[share].account));
        }
        let outranked = |want: &PlacementRequest| {
            let by_qos =
                |name: &Name| *name == spec.qos || want.partition.qos.as_ref() == Some(name);
            config
                .partitions
                .iter()
                .any(|other| other.standing.preempts.contains(&want.partition.name))
                || config.qos.values().any(|qos| qos.standing.preempts.iter().any(by_qos))
        };
        let is_piped = (spec.pipes.input || spec.pipes.output) && !spec.repeats_pipes;
        let fate = match spec.requeueable {
            true if is_piped => "fails if it has used its pipes, unless it has --requeue",
            true => "starts over later",
            false => "ends",
        };
        let then = format!("it then has {} to save its work, and {fate}", config.scheduler.grace);
        match (lenders.is_empty(), wants.iter().any(outranked)) {
            (false, _) => Some(format!(
                "the job may borrow from {} and be preempted; {then}. With --no-requeue it never borrows",
                listed(lenders)
            )),
            (true, true) => {
                Some(format!("the job may be preempted by one of a higher tier or QOS; {then}"))
            }
            (true, false) => None,
        }
    }
}
