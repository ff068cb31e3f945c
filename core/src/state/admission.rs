//! Whether the lab's rules let a job in. Submission, update and requeue all come through here.
//! These functions only read.

use super::sizing;
use crate::config::{Config, Exclusion, Partition, Resource};
use crate::forward::routes;
use crate::job::{Job, JobOptions, NORMAL_QOS, Refusal, Spec};
use crate::message::{Denial, Note, kept_off_by_folder, out_of_use};
use crate::prelude::*;
use crate::schedule::{
    Breach, Budgets, Inputs, LimitUsage, Offer, PlacementRequest, Unviable, counts_against,
};
use crate::units::{Span, Time};

pub(super) struct Admitted {
    pub spec: Arc<Spec>,
    /// What the job's user should know.
    pub notes: Vec<String>,
}

/// Gives `spec` the account, partitions and QOS that the options name, and a time limit if the
/// rules call for one.
pub(super) fn admit(
    inputs: Inputs,
    now: Time,
    mut spec: Spec,
    options: &JobOptions,
) -> Result<Admitted, Refusal> {
    let config = inputs.config;
    let mut notes = Vec::new();
    let is_moved = spec.partitions.is_empty() || options.partition.is_some();
    route(config, &mut spec, options, &mut notes)?;
    sizing::fill_whole_nodes(inputs, &mut spec, options)?;
    sizing::fill_defaults(config, &mut spec, options, is_moved);
    if options.time.is_none()
        && let Some(note) = impose_time_limit(config, &mut spec)
    {
        notes.push(note.to_string());
    }
    let spec = Arc::new(spec);
    let placements = viable(inputs, &spec)?;
    if let Some(note) = unavailability(inputs, now, &placements, options) {
        notes.push(note);
    }
    notes.extend(warnings(inputs, now, &spec, &placements, options).iter().map(Note::to_string));
    Ok(Admitted { spec, notes })
}

/// Gives `spec` its account, QOS and partitions.
pub(super) fn route(
    config: &Config,
    spec: &mut Spec,
    options: &JobOptions,
    notes: &mut Vec<String>,
) -> Result<(), Refusal> {
    // The account that has a booking need not be named as well.
    if let Some(nth) = options.booking.as_deref().and_then(|name| config.booking_named(name))
        && !config.holds(&config.bookings[nth], spec)
        && let Some(account) = &config.bookings[nth].account
        && config.accounts.has_member(account, &spec.user)
    {
        spec.account = account.clone();
    }
    spec.account = options.account.as_deref().map_or(spec.account.clone(), Into::into);
    spec.qos = options.qos.as_deref().map_or(spec.qos.clone(), Into::into);
    check_membership(config, spec)?;
    check_qos(config, spec)?;
    let named = match &options.partition {
        Some(list) => list.split(',').map(|name| name.trim().into()).collect(),
        None => spec.partitions.to_vec(),
    };
    spec.partitions = open_partitions(config, spec, &named, notes)?;
    Ok(())
}

/// The job's request in each of the lab's own partitions where it could ever run. There is at least
/// one, unless the job can be forwarded.
pub(super) fn viable<'a>(
    inputs: Inputs<'a>,
    spec: &'a Arc<Spec>,
) -> Result<Vec<PlacementRequest<'a>>, Denial<'a>> {
    let config = inputs.config;
    let booking =
        spec.request.booking.as_ref().map(|name| own_booking(inputs, spec, name)).transpose()?;
    let mut placements = Vec::new();
    let mut first_denial = None;
    for partition in config.partitions_of(spec).filter(|one| one.forward.is_none()) {
        match inputs.viable_in(spec, partition) {
            Ok(placement) => placements.push(placement),
            Err(why) => {
                first_denial.get_or_insert(match why {
                    Unviable::Hardware if let Some(nth) = booking => {
                        Denial::BeyondBooking(inputs, spec, nth)
                    }
                    Unviable::Hardware => Denial::NoHardware(inputs, spec, partition),
                    Unviable::Limit(breach) => Denial::ExceedsLimit(config, breach, spec),
                });
            }
        }
    }
    if !placements.is_empty() {
        return Ok(placements);
    }
    for route in routes(config, spec) {
        let Err(why) = route.check(spec) else { return Ok(placements) };
        first_denial.get_or_insert(Denial::CannotForward(config, spec, route.partition, why));
    }
    Err(first_denial.unwrap_or(Denial::PartitionGone))
}

/// The position in the rules of the booking that a job names, if the job may yet run in it.
fn own_booking<'a>(inputs: Inputs<'a>, spec: &'a Spec, name: &'a str) -> Result<usize, Denial<'a>> {
    let config = inputs.config;
    let nth = config.booking_named(name).ok_or(Denial::UnknownBooking(config, name))?;
    if !inputs.jobs.cluster().bookings.contains(&nth) {
        Err(Denial::BookingOver(name))
    } else if !config.holds(&config.bookings[nth], spec) {
        Err(Denial::NotHolder(&config.bookings[nth], spec))
    } else {
        Ok(nth)
    }
}

/// Refuses if these records would pass a `queued` limit. A live record replaces its old self.
pub(super) fn check_queued(
    Inputs { config, jobs, .. }: Inputs,
    records: &[Job],
) -> Result<(), Refusal> {
    let mut checked = BTreeSet::new();
    for spec in records.iter().map(|job| &job.spec) {
        for (at, max) in config.partitions_of(spec).flat_map(|one| config.limits_on(spec, one)) {
            let limit = &config.limits[at];
            if limit.resource != Resource::Queued || !checked.insert((at, &spec.user)) {
                continue;
            }
            let is_counted = |other: &Spec| {
                let mut partitions = config.partitions_of(other);
                counts_against(limit, other, spec)
                    && partitions.any(|one| config.counts_towards(limit, other, one))
            };
            let was_counted =
                |id| jobs.record_containing(id).is_some_and(|old| is_counted(&old.spec));
            let new = records.iter().filter(|job| is_counted(&job.spec) && !was_counted(job.id));
            let added: u64 = new.map(|job| u64::from(job.count)).sum();
            let used = jobs.headcount(spec, is_counted);
            if added > 0 && used + added > max {
                let breach = Breach { limit: at, used, max };
                return Err(Denial::QueueFull { config, breach, spec, added }.into());
            }
        }
    }
    Ok(())
}

pub(super) fn check_reruns(spec: &Spec) -> Result<(), Denial<'static>> {
    if spec.reruns_itself() && !spec.requeueable { Err(Denial::RerunsForbidden) } else { Ok(()) }
}

fn check_membership<'a>(config: &'a Config, spec: &'a Spec) -> Result<(), Denial<'a>> {
    if config.roster().barred.contains(&spec.user) {
        Err(Denial::Barred { config, user: &spec.user })
    } else if !config.accounts.all.contains_key(&spec.account) {
        Err(Denial::UnknownJobAccount(config, spec))
    } else if !config.accounts.has_member(&spec.account, &spec.user) {
        Err(Denial::NotMember(config, spec))
    } else {
        Ok(())
    }
}

fn check_qos<'a>(config: &'a Config, spec: &'a Spec) -> Result<(), Denial<'a>> {
    if &*spec.qos == NORMAL_QOS {
        return Ok(());
    }
    let accounts = &config.accounts;
    let by_account =
        accounts.lineage(&spec.account).iter().flat_map(|name| &accounts.all[name].qos);
    let by_user = accounts.granted.get(&spec.user).into_iter().flatten().map(|name| &**name);
    let granted: BTreeSet<&str> =
        by_account.map(|name| &**name).chain(by_user).chain([NORMAL_QOS]).collect();
    if granted.contains(&*spec.qos) {
        Ok(())
    } else if config.qos.contains_key(&spec.qos) {
        Err(Denial::QosNotGranted { config, spec, granted })
    } else {
        Err(Denial::UnknownQos { spec, granted })
    }
}

/// The named partitions that admit the job. With none named, that is the default one, or else the
/// first that admits it. A default that is closed only to the user is not passed over, since the
/// partition that they have instead may be one that preempts.
fn open_partitions(
    config: &Config,
    spec: &Spec,
    named: &[Name],
    notes: &mut Vec<String>,
) -> Result<Arc<[Name]>, Refusal> {
    let is_open = |partition: &Partition| config.admits(partition, spec);
    let mut chosen: Vec<&Partition> = Vec::new();
    for name in named {
        let partition = config.partition(name).ok_or(Denial::UnknownPartition(config, name))?;
        if chosen.iter().all(|old| old.name != partition.name) {
            chosen.push(partition);
        }
    }
    let rank = |one: &&Partition| {
        let is_closed = matches!(config.exclusion(one, spec), Some(Exclusion::Account));
        (one.forward.is_some() && !one.is_default, is_closed, !one.is_default, !is_open(one))
    };
    if named.is_empty()
        && let Some(best) = config.partitions.iter().min_by_key(rank)
    {
        chosen.push(best);
    }
    let (open, closed): (Vec<_>, Vec<_>) = chosen.into_iter().partition(|one| is_open(one));
    if open.is_empty() {
        return Err(Denial::NoOpenPartition(config, spec, closed.first().copied()).into());
    }
    notes.extend(closed.iter().map(|one| Note::PartitionClosed(config, one, spec).to_string()));
    Ok(open.iter().map(|partition| partition.name.clone()).collect())
}

/// A job that names no time limit gets the longest that any of its partitions allows.
fn impose_time_limit<'a>(config: &'a Config, spec: &mut Spec) -> Option<Note<'a>> {
    let tightest = |partition| {
        let limits = config
            .limits_on(spec, partition)
            .filter(|&(at, max)| config.limits[at].resource == Resource::Time && max > 0);
        limits.map(|(at, max)| (max, at)).min()
    };
    let each: Option<Vec<(u64, usize)>> = config.partitions_of(spec).map(tightest).collect();
    let (max, at) = each?.into_iter().max()?;
    let own = spec.request.time_limit;
    let usual = config.defaults_of(spec).time.and_then(|limit| limit.0);
    if own.is_some_and(|limit| own != usual || limit.0 <= max) {
        return None;
    }
    Arc::make_mut(&mut spec.request).time_limit = Some(Span(max));
    Some(Note::TimeLimitImposed(Span(max), &config.limits[at].scope))
}

/// Why the job will have to wait for nodes that are out of use or lack its folder, if it will.
fn unavailability(
    inputs: Inputs,
    now: Time,
    placements: &[PlacementRequest],
    options: &JobOptions,
) -> Option<String> {
    let nodes = inputs.nodes();
    let first = placements.first()?;
    if !placements.iter().any(|placement| placement.fits_when_idle(nodes, now)) {
        return out_of_use(inputs.jobs.cluster(), first, now);
    }
    let free = |at: usize| Offer { start: Some(now), ..Offer::later(&nodes[at], &nodes[at].free) };
    let has_room =
        || options.array.is_none() && placements.iter().any(|one| one.fits_among(nodes, free));
    if first.spec.lacking_folder.is_empty() || has_room() {
        return None;
    }
    kept_off_by_folder(nodes, placements, now)
}

fn warnings<'a>(
    inputs: Inputs<'a>,
    now: Time,
    spec: &'a Spec,
    placements: &[PlacementRequest<'a>],
    options: &JobOptions,
) -> Vec<Note<'a>> {
    let config = inputs.config;
    let mut notes = Vec::new();
    let lacks_time = options.time.is_none()
        && config.limits.iter().any(|limit| limit.resource == Resource::Time);
    for partition in spec.partitions.iter() {
        if config.forward(partition).is_none()
            && placements.iter().all(|placement| placement.partition.name != *partition)
        {
            notes.push(Note::NeverRunsIn { partition, lacks_time });
        }
    }
    for route in routes(config, spec) {
        if let Err(why) = route.check(spec) {
            notes.push(Note::CannotForward(config, spec, route.partition, why));
        }
    }
    notes.extend(budget_warning(inputs, now, spec, placements));
    if inputs.has_preemptors()
        && let Some(note) = preemption_warning(inputs, spec, placements)
    {
        notes.push(note);
    }
    if !inputs.jobs.cluster().bookings.is_empty() {
        notes.extend(booking_warning(inputs, now, placements));
    }
    if spec.warning.is_some() && spec.request.time_limit.is_none() {
        notes.push(Note::WarningWithoutLimit);
    }
    if spec.resume > Some(0) && spec.request.time_limit.is_none() {
        notes.push(Note::ResumeWithoutLimit);
    }
    if spec.reruns_itself() && (spec.pipes.input || spec.pipes.output) && !spec.repeats_pipes {
        notes.push(Note::RerunsWithPipes);
    }
    notes
}

/// Tells a job of a spent budget, unless it has a partition where none is.
fn budget_warning<'a>(
    inputs: Inputs<'a>,
    now: Time,
    spec: &'a Spec,
    placements: &[PlacementRequest<'a>],
) -> Option<Note<'a>> {
    let config = inputs.config;
    if spec.request.gpus == 0 || routes(config, spec).any(|route| route.check(spec).is_ok()) {
        return None;
    }
    let budgets = Budgets::at(inputs, now);
    let usage = LimitUsage::default().with_budgets(&budgets);
    let spent = |one: &PlacementRequest| {
        usage.breaches(config, spec, one.partition).find(|breach| breach.is_of_budget(config))
    };
    let breach = *placements.iter().map(spent).collect::<Option<Vec<_>>>()?.first()?;
    let renews = inputs.zone.local(budgets.renewal).date();
    Some(Note::BudgetSpent { config, breach, spec, renews })
}

/// Tells a job of the first booking that could preempt it, or that keeps it waiting.
fn booking_warning<'a>(
    inputs: Inputs<'a>,
    now: Time,
    placements: &[PlacementRequest<'a>],
) -> Option<Note<'a>> {
    let (config, nodes) = (inputs.config, inputs.nodes());
    let spec: &Spec = placements.first()?.spec;
    if let Some(name) = &spec.request.booking {
        let booking = &config.bookings[config.booking_named(name)?];
        let start = booking.next_start(now, nodes.first()?.zone)?;
        return (start > now).then_some(Note::AwaitsBooking(booking, start - now));
    }
    // A job that waits may start late enough to run into any of them.
    let met = placements.iter().filter_map(|one| one.first_booking_met(nodes, now, None));
    let (start, nth) = met.min()?;
    let (booking, wait) = (&config.bookings[nth], start - now);
    if spec.requeueable {
        return Some(Note::MayBorrowBooked { spec, grace: config.scheduler.grace, booking, wait });
    }
    let fits = |one: &PlacementRequest| one.heeding_bookings().fits_when_idle(nodes, now);
    (!placements.iter().any(fits)).then_some(Note::KeptOffBooked(booking, wait))
}

fn preemption_warning<'a>(
    inputs: Inputs<'a>,
    spec: &'a Spec,
    placements: &[PlacementRequest<'a>],
) -> Option<Note<'a>> {
    let config = inputs.config;
    let grace = config.scheduler.grace;
    let mut lenders = BTreeSet::new();
    for placement in
        placements.iter().filter(|placement| placement.may_borrow && !placement.own_only)
    {
        for node in inputs.nodes() {
            let theirs = (0..node.shares.len()).filter(|&share| {
                !placement.owns(node, share) && placement.fits_in(node, &node.installed)
            });
            lenders.extend(theirs.filter_map(|share| node.shares[share].account()));
        }
    }
    if !lenders.is_empty() {
        return Some(Note::MayBorrow { spec, grace, lenders });
    }
    let is_outranked = |PlacementRequest { partition, .. }: &PlacementRequest| {
        let by_qos = |name: &Name| *name == spec.qos || partition.qos.as_ref() == Some(name);
        config.partitions.iter().any(|other| other.standing.preempts.contains(&partition.name))
            || config.qos.values().any(|qos| qos.standing.preempts.iter().any(by_qos))
    };
    let partition = &placements.iter().find(|one| is_outranked(one))?.partition.name;
    Some(if config.cancels_preempted(partition) {
        Note::MayBeCancelled { partition, grace }
    } else {
        Note::MayBeOutranked { spec, grace }
    })
}
