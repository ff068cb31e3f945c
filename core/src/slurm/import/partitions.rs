//! The `PartitionName` lines.

use super::accounts::Accounts;
use super::nodes::Nodes;
use super::qos::QosList;
use super::report::{Place, Report};
use super::settings::{Preemption, Settings, check_preempt_mode};
use super::syntax::{Field, Line};
use super::table::{Table, host_list, inline, quoted};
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
    tier: u16,
    preemptible: bool,
    max_time: Option<Span>,
    default_time: Option<(Span, Field)>,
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
            partition.qos = line
                .take(&["QOS"])
                .filter(|field| !field.is_off())
                .and_then(|field| qos.refer(&field.value, &field, report));
            if let Some(field) = line.take(&["AllowAccounts"]).filter(|field| !allows_all(field)) {
                let names = field.items().filter_map(|name| accounts.refer(name, &field, report));
                partition.accounts = names.collect();
            }
            if let Some(field) = line.take(&["Default"]).filter(|f| f.says(&["yes", "true", "1"])) {
                partitions.make_default(&partition.name, &field, report);
            }
            line.fields.retain(|field| !is_open(field));
            line.finish(&[], "a partition", report);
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

    /// Rota has one default time for all partitions. Without it, a job gets its partition's most.
    pub fn default_time(&self, report: &mut Report) -> Option<Span> {
        let given = |one: &Partition| one.default_time.as_ref().map(|time| time.0).or(one.max_time);
        let stated = || self.all.iter().filter_map(|one| Some((one, one.default_time.as_ref()?)));
        let (_, &(first, _)) = stated().next()?;
        if self.all.iter().all(|one| given(one) == Some(first)) {
            return Some(first);
        }
        for (_, (_, field)) in stated().filter(|(one, time)| one.max_time != Some(time.0)) {
            report.omit_field(field, "Rota has one default time, and the partitions differ");
        }
        None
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
        if self.all.iter().any(|other| other.tier != one.tier) {
            table.set("tier", one.tier);
        }
        if settings.preemption == Preemption::ByPartition {
            let victims =
                self.all.iter().filter(|other| other.preemptible && other.tier < one.tier);
            table.set_list("preempts", victims.map(|victim| &victim.name));
        }
        if let Some(time) = one.max_time {
            table.set("limits.per_job", inline([("time", quoted(time))]));
        }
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
        let members = list.as_ref().map_or_else(Vec::new, |list| nodes.named(list, report));
        let everywhere = list.is_some_and(|list| list.says(&["ALL"]));
        if members.is_empty() && !everywhere {
            report.omit_field(&line.head, "it has no nodes");
            return None;
        }
        let (tier, older) = (line.take(&["PriorityTier"]), line.take(&["Priority"]));
        let mode = match settings.preemption {
            Preemption::ByPartition => line.take(&["PreemptMode"]),
            _ => None,
        };
        if let Some(mode) = &mode {
            check_preempt_mode(mode, report);
        }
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
            max_time,
            default_time,
        })
    }
}

/// Whether `AllowAccounts` admits everyone. Every account is below root.
fn allows_all(accounts: &Field) -> bool {
    accounts.says(&["ALL"]) || accounts.items().any(|name| name.eq_ignore_ascii_case("root"))
}

/// Whether the field only says that the partition turns no job away.
fn is_open(field: &Field) -> bool {
    let admits = field.is_any(&["AllowGroups", "AllowQos", "AllocNodes"]);
    (admits && field.says(&["ALL"])) || (field.is("State") && field.says(&["UP"]))
}
