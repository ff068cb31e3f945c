//! Writing the audit log. An entry is committed together with the change that it tells of.

use anyhow::Result;
use rota_core::command::{AccountChange, Acted, Caller, NodeChange, RuleChange};
use rota_core::job::{Action, Job, JobRef, Stop, StopPurpose};
use rota_core::state::Changes;
use rota_core::words::{Name, listed};

use super::engine::Engine;
use crate::audit::AuditEntry;

/// An entry names at most this many jobs.
const MAX_NAMED: usize = 200;

impl Engine {
    pub(super) fn audit(
        &mut self,
        by: &Name,
        action: &str,
        users: Vec<Name>,
        account: Option<Name>,
        what: String,
    ) -> Result<()> {
        let (time, by, action) = (self.now, by.clone(), action.into());
        self.store.append_audit(&AuditEntry { time, by, action, users, account, what, from: None })
    }

    pub(super) fn audit_command(
        &mut self,
        caller: &Caller,
        action: &str,
        users: Vec<Name>,
        account: Option<Name>,
        what: String,
    ) -> Result<()> {
        let (time, by, action) = (self.now, caller.user.clone(), action.into());
        let from = Some(caller.node.as_ref().unwrap_or(&self.own_name).clone());
        self.store.append_audit(&AuditEntry { time, by, action, users, account, what, from })
    }

    /// One entry for each user and account whose jobs were acted on.
    pub(super) fn audit_action(
        &mut self,
        caller: &Caller,
        action: Action,
        acted: &Acted,
    ) -> Result<()> {
        let detail = match action {
            Action::Hold { lasting: Some(span) } => format!(" for {span}"),
            Action::Requeue { hold: true } => ", held".into(),
            Action::Signal { signal, .. } => format!(" with {signal}"),
            _ => String::new(),
        };
        for ((user, account), jobs) in &acted.jobs {
            let named: Vec<String> =
                jobs.iter().take(MAX_NAMED).map(|(first, count)| name(*first, *count)).collect();
            let more = jobs
                .len()
                .checked_sub(MAX_NAMED + 1)
                .map_or(String::new(), |more| format!(" and {} more", more + 1));
            let what = format!("job {}{more}{detail}", named.join(", "));
            self.audit_command(
                caller,
                action.verb(),
                vec![user.clone()],
                Some(account.clone()),
                what,
            )?;
        }
        Ok(())
    }

    pub(super) fn audit_update(
        &mut self,
        caller: &Caller,
        job: JobRef,
        before: &Job,
    ) -> Result<()> {
        let Ok(after) = self.state.representative(self.cx(), before.id.into()) else {
            return Ok(());
        };
        let changes =
            fields(before).into_iter().zip(fields(&after)).filter(|(old, new)| old != new);
        let changes: Vec<String> =
            changes.map(|((key, old), (_, new))| format!("{key} from {old} to {new}")).collect();
        let what = format!(
            "job {job}: {}",
            if changes.is_empty() { "no difference".into() } else { changes.join("; ") }
        );
        self.audit_command(
            caller,
            "update",
            vec![before.spec.user.clone()],
            Some(before.spec.account.clone()),
            what,
        )
    }

    pub(super) fn audit_nodes(
        &mut self,
        caller: &Caller,
        names: &[Name],
        change: &NodeChange,
    ) -> Result<()> {
        let (action, detail) = match change {
            NodeChange::Drain { reason } => ("drain", reason.clone()),
            NodeChange::Close { lasting, reason, .. } => {
                ("drain", format!("for {lasting} {reason}"))
            }
            NodeChange::GiveUp => ("drain", "as down".into()),
            NodeChange::Resume => ("resume", String::new()),
        };
        self.audit_command(
            caller,
            action,
            Vec::new(),
            None,
            format!("{} {detail}", listed(names)).trim_end().into(),
        )
    }

    /// `before` is the configuration's earlier text.
    pub(super) fn audit_reload(
        &mut self,
        caller: &Caller,
        before: &str,
        has_new_scripts: bool,
    ) -> Result<()> {
        let what = format!(
            "rota.toml: was {}; is {}",
            lines_only_in(before, &self.config_text),
            lines_only_in(&self.config_text, before)
        );
        self.audit_command(
            caller,
            "reload",
            Vec::new(),
            None,
            if before == self.config_text { "rota.toml, unchanged".to_owned() } else { what }
                + if has_new_scripts { "; the policy's scripts have changed" } else { "" },
        )
    }

    pub(super) fn audit_rule(
        &mut self,
        caller: &Caller,
        change: &RuleChange,
        before: &str,
    ) -> Result<()> {
        let (users, account, subject) = match change {
            RuleChange::Account(account, change) => {
                return self.audit_change(caller, account, change, before);
            }
            RuleChange::ClusterLimits(_) => (Vec::new(), None, "the cluster's limits".into()),
            RuleChange::Parent(account, _) | RuleChange::AccountQos(account, _) => {
                (Vec::new(), Some(account.as_str().into()), format!("account {account}"))
            }
            RuleChange::UserQos(user, _) => {
                (vec![user.as_str().into()], None, format!("the QOS of {user}"))
            }
            RuleChange::Partition(name, _) => (Vec::new(), None, format!("partition {name}")),
            RuleChange::SpeaksFor(name, _) => (Vec::new(), None, format!("node {name}")),
            RuleChange::Qos(name, _) => (Vec::new(), None, format!("QOS {name}")),
        };
        let what = format!(
            "{subject}: was {}; is {}",
            lines_only_in(before, &self.config_text),
            lines_only_in(&self.config_text, before)
        );
        self.audit_command(caller, "account", users, account, what)
    }

    fn audit_change(
        &mut self,
        caller: &Caller,
        account: &str,
        change: &AccountChange,
        before: &str,
    ) -> Result<()> {
        let (users, detail) = match change {
            AccountChange::Add { parent, .. } => {
                (Vec::new(), parent.as_ref().map(|parent| format!("below {parent}")))
            }
            AccountChange::Remove => (Vec::new(), None),
            AccountChange::Members { names, .. } => {
                (names.iter().map(|name| name.as_str().into()).collect(), None)
            }
            AccountChange::DefaultFor(user) => (vec![user.as_str().into()], None),
            AccountChange::Shares(shares) => (
                Vec::new(),
                Some(format!("to {shares}; was {}", lines_only_in(before, &self.config_text))),
            ),
            AccountChange::Limits(settings) => {
                let each = settings
                    .iter()
                    .map(|(key, value)| format!("{key}={}", value.as_deref().unwrap_or("none")));
                (
                    Vec::new(),
                    Some(format!(
                        "to {}; was {}",
                        each.collect::<Vec<_>>().join(" "),
                        lines_only_in(before, &self.config_text)
                    )),
                )
            }
        };
        let what = [change.verb(), account]
            .into_iter()
            .chain(detail.as_deref())
            .collect::<Vec<_>>()
            .join(" ");
        self.audit_command(caller, "account", users, Some(account.into()), what)
    }

    pub(super) fn audit_preemptions(&mut self, changes: &Changes) -> Result<()> {
        for victim in &changes.jobs {
            if let Some(&Stop { since, purpose: StopPurpose::Preempt { by }, .. }) = victim.stop()
                && since == self.now
                && let Some(preemptor) = self.state.live_job(by)
            {
                let (user, what) = (
                    preemptor.spec.user.clone(),
                    format!("job {} for job {}", victim.label(), preemptor.label()),
                );
                self.audit(
                    &user,
                    "preempt",
                    vec![victim.spec.user.clone()],
                    Some(victim.spec.account.clone()),
                    what,
                )?;
            }
        }
        Ok(())
    }
}

/// The first few lines of one text that the other lacks, each after its table's heading.
fn lines_only_in(text: &str, other: &str) -> String {
    fn placed(text: &str) -> impl Iterator<Item = String> {
        let lines =
            text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        lines.scan("", |heading, line| {
            *heading = if line.starts_with('[') { line } else { heading };
            Some(if *heading == line {
                line.into()
            } else {
                format!("{heading} {line}").trim().chars().take(200).collect()
            })
        })
    }
    let others: std::collections::BTreeSet<String> = placed(other).collect();
    let only =
        listed(placed(text).filter(|line| !others.contains(line)).map(|line| format!("`{line}`")));
    if only.is_empty() { "nothing".into() } else { only }
}

fn name(first: JobRef, count: u32) -> String {
    if count > 1 { format!("{first} and the next {}", count - 1) } else { first.to_string() }
}

fn fields(job: &Job) -> [(&'static str, String); 11] {
    let (spec, or_none) = (&job.spec, |text: Option<String>| {
        text.filter(|text| !text.is_empty()).unwrap_or("none".into())
    });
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
        ("throttle", or_none(job.task.and_then(|task| task.throttle).map(|most| most.to_string()))),
    ]
}
