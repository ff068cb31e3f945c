//! The `PartitionName` lines.

use super::accounts::Accounts;
use super::defaults::{self, Defaults, has_memory};
use super::known;
use super::limits::{Limit, Limits};
use super::nodes::Nodes;
use super::qos::QosList;
use super::report::{Place, Report};
use super::settings::{Preemption, Settings, check_preempt_mode};
use super::syntax::{Field, Line};
use super::table::{Table, host_list, inline, quoted};
use crate::config::{MemoryRule, check_user_or_group};
use crate::prelude::*;
use crate::units::{Span, TimeLimit};

/// The tier of a partition that states none, in Slurm.
const USUAL_TIER: u16 = 1;

pub(super) struct Partitions {
    all: Vec<Partition>,
    default: Option<String>,
}

struct Partition {
    name: String,
    at: Place,
    /// `None` is every node.
    nodes: Option<String>,
    qos: Option<String>,
    accounts: Vec<String>,
    users: Vec<String>,
    tier: u16,
    preemptible: bool,
    cancels: bool,
    max_time: Option<Span>,
    default_time: Option<Span>,
    defaults: Defaults,
    /// Those of its users' associations.
    limits: Limits,
}

impl Partitions {
    pub fn read(
        lines: Vec<Line>,
        settings: &Settings,
        nodes: &Nodes,
        accounts: &mut Accounts,
        qos: &mut QosList,
        report: &mut Report,
    ) -> Partitions {
        let mut partitions = Partitions { all: Vec::new(), default: None };
        let mut defaults = Vec::new();
        for mut line in lines.into_iter().filter_map(|line| line.over(&mut defaults)) {
            if let Some(first) = partitions.all.iter().find(|other| other.name == line.head.value) {
                report.conflict_in(&line.head, format!("declared already, at {}", first.at));
                continue;
            }
            let Some(mut partition) = Partition::read(&mut line, settings, nodes, report) else {
                continue;
            };
            if let Some(field) = line.take(&["QOS"]).filter(|field| !field.says(&["", "n/a"])) {
                partition.qos = qos.refer(&field.value, &field, report);
                let matters = |name: &String| qos.has_standing(name) || qos.has_rank("normal");
                if partition.qos.as_ref().is_some_and(|name| name != "normal" && matters(name)) {
                    let how = "in Slurm the partition had only this QOS's limits; in Rota its jobs \
                        have its priority and its part in preemption too, in place of normal's";
                    report.changed_in(&field, how);
                }
            }
            if let Some(field) = line.take(&["AllowAccounts"]).filter(|field| !allows_all(field)) {
                let names = field.items().filter_map(|name| accounts.refer(name, &field, report));
                partition.accounts = names.collect();
            }
            if let Some(field) = line.take(&["Default"]).filter(Field::is_yes) {
                partitions.make_default(&partition.name, &field, report);
            }
            line.finish(&known::PARTITION, report);
            partitions.all.push(partition);
        }
        partitions
    }

    fn make_default(&mut self, name: &str, field: &Field, report: &mut Report) {
        if let Some(earlier) = self.default.replace(name.into()) {
            let why =
                format!("{earlier} and {name} are both the default; as in Slurm, the last is");
            report.conflict_in(field, why);
        }
    }

    /// A default time that holds in every partition moves to `[defaults]`.
    pub fn take_common_time(&mut self) -> Defaults {
        let given = |one: &Partition| one.default_time.or(one.max_time);
        let first = self.all.iter().find_map(|one| one.default_time);
        let Some(time) = first.filter(|_| self.all.iter().all(|one| given(one) == first)) else {
            return Defaults::new();
        };
        for partition in &mut self.all {
            partition.default_time = None;
        }
        vec![("time", quoted(time))]
    }

    /// Gives a user the limits of their association with a partition, and returns that partition's
    /// name. Slurm's accounts have it in lower case.
    pub fn grant(&mut self, name: &str, user: &str, limits: &[Limit]) -> Option<String> {
        let partition = self.all.iter_mut().find(|one| one.name.eq_ignore_ascii_case(name))?;
        let lifts_max_time = |limit: &&Limit| {
            limit.key == "time" && partition.max_time.is_some_and(|max| max.0 <= limit.max)
        };
        for limit in Vec::from_iter(limits.iter().filter(|limit| !lifts_max_time(limit))) {
            partition.limits.add(Some(user), limit);
        }
        Some(partition.name.clone())
    }

    /// Reports what follows from the partitions as a whole.
    pub fn report_changes(&self, settings: &Settings, nodes: &Nodes, report: &mut Report) {
        if self.all.is_empty() {
            report.by_default("there is no partition, so Rota has one, `default`, of all nodes");
        } else if self.default.is_none() {
            report.by_default("no partition is the default, so a job without -p gets the first that is open to it");
        }
        let has_all_nodes = self.all.is_empty() || self.all.iter().any(|one| one.nodes.is_none());
        if has_all_nodes && !nodes.machines.has_server {
            report.by_default(
                "the server's machine is a node too, in each partition of all nodes; `rota drain` keeps jobs off it",
            );
        }
        let lacks_default = !has_memory(&settings.defaults)
            && self.all.iter().any(|one| !has_memory(&one.defaults));
        if settings.sharing.gave_all_memory && lacks_default {
            report.by_default(
                "without DefMemPerCPU or the like, Slurm gave a job without --mem all of a node's \
                 memory; Rota reserves none, so such jobs run together",
            );
        }
    }

    pub fn tables(&self, settings: &Settings) -> Vec<Table> {
        self.all.iter().map(|partition| self.table(partition, settings)).collect()
    }

    fn table(&self, one: &Partition, settings: &Settings) -> Table {
        let mut table = Table::named("partitions", &one.name);
        table.set_list("nodes", &one.nodes);
        if self.default.as_ref() == Some(&one.name) {
            table.set("default", true);
        }
        table.set_text("qos", one.qos.as_ref());
        table.set_list("accounts", &one.accounts);
        table.set_list("users", &one.users);
        if self.all.iter().any(|other| other.tier != one.tier) {
            table.set("tier", one.tier);
        }
        if settings.preemption == Preemption::ByPartition && one.preemptible {
            table.set_text("preempt_mode", Some(if one.cancels { "cancel" } else { "requeue" }));
        }
        let time = one.default_time.map(|time| ("time", quoted(time)));
        let defaults: Defaults = time.into_iter().chain(one.defaults.iter().cloned()).collect();
        if !defaults.is_empty() {
            table.set("defaults", inline(defaults));
        }
        if let Some(time) = one.max_time {
            table.set("limits.per_job", inline([("time", quoted(time))]));
        }
        one.limits.write("limits.", &mut table);
        table
    }
}

impl Partition {
    /// Takes the fields that refer to no account, QOS or other partition.
    fn read(
        line: &mut Line,
        settings: &Settings,
        nodes: &Nodes,
        report: &mut Report,
    ) -> Option<Partition> {
        let name = line.head.name(&line.head.value, report)?;
        let list = line.take(&["Nodes"]);
        let members = list.as_ref().map_or_else(Vec::new, |list| nodes.in_rota(list, report));
        let everywhere = list.is_some_and(|list| list.says(&["ALL"]));
        if members.is_empty() && !everywhere {
            report.omit_field(&line.head, "it has no nodes");
            return None;
        }
        let (tier, older) = (line.take(&["PriorityTier"]), line.take(&["Priority"]));
        let mode = match settings.preemption {
            Preemption::ByPartition => {
                line.take(&["PreemptMode"]).or(settings.preempt_mode.clone())
            }
            _ => None,
        };
        let cancels = mode.as_ref().is_some_and(|mode| mode.says(&["cancel"]));
        if let Some(mode) = mode.as_ref().filter(|_| !cancels) {
            check_preempt_mode(mode, report);
        }
        let reserves_memory = settings.sharing.memory != MemoryRule::Unreserved;
        let defaults = defaults::read(|key, _| line.take(&[key]), reserves_memory, report);
        let users = users(line, report);
        let mut time = |key| {
            let field = line.take(&[key])?;
            Some((field.parsed::<TimeLimit>(report)?.0?, field))
        };
        let max_time = time("MaxTime").map(|(max, _)| max);
        let mut default_time = time("DefaultTime");
        if let Some((_, field)) = default_time.take_if(|time| max_time.is_some_and(|m| m < time.0))
        {
            report.conflict_in(&field, format!("this is longer than the MaxTime of {name}"));
        }
        Some(Partition {
            name,
            at: line.head.at.clone(),
            nodes: (!everywhere).then(|| host_list(&members)),
            qos: None,
            accounts: Vec::new(),
            tier: tier.or(older).and_then(|tier| tier.number(report)).unwrap_or(USUAL_TIER),
            preemptible: !mode.is_some_and(|mode| mode.is_off()),
            cancels,
            users,
            max_time,
            default_time: default_time.map(|(time, _)| time).filter(|&time| time > Span::ZERO),
            defaults,
            limits: Limits::default(),
        })
    }
}

/// Whether `AllowAccounts` admits everyone. Every account is below root.
fn allows_all(accounts: &Field) -> bool {
    accounts.says(&["ALL"]) || accounts.items().any(|name| name.eq_ignore_ascii_case("root"))
}

/// The only users that `RootOnly` or `AllowGroups` admit. Slurm always admits root.
fn users(line: &mut Line, report: &mut Report) -> Vec<String> {
    let groups = line.take(&["AllowGroups"]).filter(|field| !field.says(&["", "ALL"]));
    let is_for_root = line.take(&["RootOnly"]).is_some_and(|field| field.is_yes());
    if !is_for_root && groups.is_none() {
        return Vec::new();
    }
    let mut users = vec!["root".into()];
    if let Some(field) = groups.filter(|_| !is_for_root) {
        for group in field.items().map(|name| format!("@{name}")) {
            users.extend(report.checked(&field, check_user_or_group(&group)).map(|()| group));
        }
    }
    users
}
