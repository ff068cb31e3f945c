//! Writing the audit log. An entry is committed together with the change that it tells of.

use std::collections::BTreeSet;

use anyhow::Result;
use rota_core::command::{AccountChange, Acted, Caller, NodeChange, PartitionChange, RuleChange};
use rota_core::config::{Config, is_group};
use rota_core::job::{Action, Job, JobOptions, JobRef, Stop, StopPurpose};
use rota_core::state::{BookingNews, Changes};
use rota_core::words::{Name, listed, printable};

use super::rules::public::split_off_notify;
use super::shared::Shared;
use crate::audit::AuditEntry;
use crate::render::difference;

/// An entry names at most this many jobs.
const MAX_NAMED: usize = 200;

fn entry(shared: &Shared, by: Name, action: &str, what: String) -> AuditEntry {
    let (time, action) = (shared.now, action.into());
    AuditEntry { time, by, action, users: Vec::new(), account: None, what, from: None }
}

fn command_entry(shared: &Shared, caller: &Caller, action: &str, what: String) -> AuditEntry {
    let from = Some(shared.host_of(caller).clone());
    AuditEntry { from, ..entry(shared, caller.user.clone(), action, what) }
}

fn append_about(shared: &mut Shared, user: &Name, account: &Name, entry: AuditEntry) -> Result<()> {
    let (users, account) = (vec![user.clone()], Some(account.clone()));
    shared.store.append_audit(&AuditEntry { users, account, ..entry })
}

/// Something that no command did, and that concerns no user or account.
pub fn event(shared: &mut Shared, by: Name, action: &str, what: String) -> Result<()> {
    shared.store.append_audit(&entry(shared, by, action, what))
}

/// A command that concerns no user or account.
pub fn command(shared: &mut Shared, caller: &Caller, action: &str, what: String) -> Result<()> {
    shared.store.append_audit(&command_entry(shared, caller, action, what))
}

/// What the policy reports is dropped while the disk is full.
pub fn policy(shared: &mut Shared, action: &str, what: String) -> Result<()> {
    if shared.store.space.check(0).is_err() {
        return Ok(());
    }
    event(shared, "the policy".into(), action, what)
}

pub fn action(shared: &mut Shared, caller: &Caller, action: Action, acted: &Acted) -> Result<()> {
    let detail = match action {
        Action::Hold { lasting: Some(span) } => format!(" for {span}"),
        Action::Requeue { hold: true } => ", held".into(),
        Action::Signal { signal, .. } => format!(" with {signal}"),
        _ => String::new(),
    };
    acted_on(shared, caller, action, acted, &detail)
}

pub fn requeue_with(
    shared: &mut Shared,
    caller: &Caller,
    hold: bool,
    options: &JobOptions,
    acted: &Acted,
) -> Result<()> {
    let given =
        options.given().map(|(option, value)| format!("{} = {}", option.key, printable(&value)));
    let given = given.collect::<Vec<_>>().join(", ");
    let detail = format!("{}, with {given}", if hold { ", held" } else { "" });
    acted_on(shared, caller, Action::Requeue { hold }, acted, &detail)
}

/// One entry for each user and account whose jobs were acted on.
fn acted_on(
    shared: &mut Shared,
    caller: &Caller,
    action: Action,
    acted: &Acted,
    detail: &str,
) -> Result<()> {
    for ((user, account), jobs) in &acted.jobs {
        let named: Vec<String> =
            jobs.iter().take(MAX_NAMED).map(|(first, count)| name(*first, *count)).collect();
        let more = match jobs.len() - named.len() {
            0 => String::new(),
            more => format!(" and {more} more"),
        };
        let what = format!("job {}{more}{detail}", named.join(", "));
        append_about(shared, user, account, command_entry(shared, caller, action.verb(), what))?;
    }
    Ok(())
}

pub fn update(shared: &mut Shared, caller: &Caller, job: JobRef, before: &Job) -> Result<()> {
    let Ok(after) = shared.job(before.id.into()) else { return Ok(()) };
    let changes = fields(before).into_iter().zip(fields(&after)).filter(|(old, new)| old != new);
    let changes: Vec<String> =
        changes.map(|((key, old), (_, new))| format!("{key} from {old} to {new}")).collect();
    let changes = if changes.is_empty() { "no difference".into() } else { changes.join("; ") };
    let entry = command_entry(shared, caller, "update", format!("job {job}: {changes}"));
    append_about(shared, &before.spec.user, &before.spec.account, entry)
}

pub fn nodes(
    shared: &mut Shared,
    caller: &Caller,
    names: &[Name],
    change: &NodeChange,
) -> Result<()> {
    let (action, detail) = match change {
        NodeChange::Drain { reason } => ("drain", reason.clone()),
        NodeChange::Close { lasting, reason, .. } => ("drain", format!("for {lasting} {reason}")),
        NodeChange::GiveUp => ("drain", "as down".into()),
        NodeChange::Resume => ("resume", String::new()),
    };
    command(shared, caller, action, format!("{} {detail}", listed(names)).trim_end().into())
}

/// `before` and `after` are the texts of the configuration.
pub fn reload(
    shared: &mut Shared,
    caller: &Caller,
    before: &str,
    after: &str,
    has_new_scripts: bool,
) -> Result<()> {
    // A webhook's URL is a secret, which must not outlive its line in the file.
    let ((before, old_notify), (after, new_notify)) =
        (split_off_notify(before), split_off_notify(after));
    let differences = difference::between(&before, &after);
    let mut what = match (differences.is_empty(), old_notify == new_notify) {
        (true, true) => "rota.toml, unchanged".to_owned(),
        (true, false) => "rota.toml: [notify] has changed".to_owned(),
        (false, true) => format!("rota.toml: {}", difference::worded(&differences)),
        (false, false) => {
            format!("rota.toml: {}; [notify] has changed", difference::worded(&differences))
        }
    };
    if has_new_scripts {
        what += "; the policy's scripts have changed";
    }
    command(shared, caller, "reload", what)
}

/// One entry for a command that edited the configuration, however many steps that took, and none if
/// it left the rules as they were. `before` and `after` are the texts.
pub fn rules(
    shared: &mut Shared,
    caller: &Caller,
    changes: &[RuleChange],
    before: &str,
    after: &str,
) -> Result<()> {
    let mut differences = difference::between(before, after);
    // Creating a partition writes down which one is the default, which changes nothing about that one.
    if let [
        RuleChange::Partition(default, PartitionChange::Default(true)),
        RuleChange::Partition(_, PartitionChange::Add),
        ..,
    ] = changes
    {
        differences.retain(|one| one.name_in("partitions") != Some(default));
    }
    let Some(first) = differences.first() else { return Ok(()) };
    let action = match &*first.section {
        "bookings" if first.is_removal() => "unbook",
        "bookings" => "book",
        "partitions" | "qos" | "nodes" => first.noun(),
        _ => "account",
    };
    let mut users = BTreeSet::new();
    let mut accounts = Vec::new();
    for change in changes {
        if let RuleChange::Account(_, AccountChange::Members { names, .. }) = change {
            users.extend(names.iter().map(|name| Name::from(&**name)));
        }
        if let RuleChange::Account(
            _,
            AccountChange::DefaultFor(user) | AccountChange::Partitions(user, _),
        )
        | RuleChange::UserQos(user, _) = change
        {
            users.insert(user.as_str().into());
        }
        if let RuleChange::Account(name, _)
        | RuleChange::Parent(name, _)
        | RuleChange::AccountQos(name, _) = change
        {
            accounts.push(&**name);
        }
    }
    let holders = holders(shared, changes, before);
    users.extend(holders.iter().flat_map(|(users, _)| users).filter(|it| !is_group(it)).cloned());
    accounts.extend(holders.iter().filter_map(|(_, account)| account.as_deref()));
    let account = common_account(shared, &accounts);
    let entry = command_entry(shared, caller, action, difference::worded(&differences));
    shared.store.append_audit(&AuditEntry { users: users.into_iter().collect(), account, ..entry })
}

/// The users and the account of each booking that these changes have made or removed.
fn holders(
    shared: &Shared,
    changes: &[RuleChange],
    before: &str,
) -> Vec<(Vec<Name>, Option<Name>)> {
    let old = std::cell::LazyCell::new(|| {
        let mut old = Config::read(&shared.source(before)).ok()?;
        old.set_roster(shared.config().roster().clone());
        Some(old)
    });
    let each = changes.iter().filter_map(|change| match change {
        RuleChange::Book(booking) => shared.config().booking_holders(&booking.name),
        RuleChange::Unbook(name) => old.as_ref()?.booking_holders(name),
        _ => None,
    });
    each.map(|(users, account)| (users.to_vec(), account.cloned())).collect()
}

/// The lowest account that holds all of these, whose coordinators may see the entry.
fn common_account(shared: &Shared, names: &[&str]) -> Option<Name> {
    let accounts = &shared.config().accounts;
    let &first = names.first()?;
    if names.iter().all(|&name| name == first) {
        return Some(first.into());
    }
    let holds_all = |above: &&Name| names.iter().all(|name| accounts.is_within(name, above));
    accounts.lineage(first).iter().find(holds_all).cloned()
}

pub fn booking(shared: &mut Shared, news: &BookingNews) -> Result<()> {
    let entry = entry(
        shared,
        "the scheduler".into(),
        "booking",
        format!("booking {} {}", news.booking, news.text),
    );
    let (users, account) = (news.users.clone(), news.account.clone());
    shared.store.append_audit(&AuditEntry { users, account, ..entry })
}

/// One entry for each preemption that began in this turn.
pub fn preemptions(shared: &mut Shared, changes: &Changes) -> Result<()> {
    for victim in &changes.jobs {
        if let Some(&Stop { since, purpose: StopPurpose::Preempt { by }, .. }) = victim.stop()
            && since == shared.now
            && let Some(preemptor) = shared.state().live_job(by)
        {
            let what = format!("job {} for job {}", victim.label(), preemptor.label());
            let entry = entry(shared, preemptor.spec.user.clone(), "preempt", what);
            append_about(shared, &victim.spec.user, &victim.spec.account, entry)?;
        }
    }
    Ok(())
}

fn name(first: JobRef, count: u32) -> String {
    if count > 1 { format!("{first} and the next {}", count - 1) } else { first.to_string() }
}

fn fields(job: &Job) -> [(&'static str, String); 13] {
    let spec = &job.spec;
    let or_none =
        |text: Option<String>| text.filter(|text| !text.is_empty()).unwrap_or("none".into());
    [
        ("name", spec.name.to_string()),
        ("request", spec.request.to_string()),
        ("time limit", or_none(spec.request.time_limit.map(|limit| limit.to_string()))),
        ("account", spec.account.to_string()),
        ("partition", spec.partitions.join(",")),
        ("QOS", spec.qos.to_string()),
        ("dependency", or_none(Some(spec.dependency.to_string()))),
        ("start time", or_none(job.not_before.map(|begin| format!("@{}", begin.time.secs())))),
        ("warning", or_none(spec.warning.map(|warning| warning.to_string()))),
        ("requeue", spec.requeueable.to_string()),
        ("retries", spec.retries.unwrap_or(0).to_string()),
        ("resume", spec.resume.unwrap_or(0).to_string()),
        ("throttle", or_none(job.task.and_then(|task| task.throttle).map(|most| most.to_string()))),
    ]
}
