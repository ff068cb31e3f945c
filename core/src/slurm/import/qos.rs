//! The QOS that a dump defines, and those that are only named.

use super::known;
use super::limits::{self, Limits};
use super::nodes::Nodes;
use super::report::Report;
use super::settings::{Preemption, Settings, check_preempt_mode};
use super::syntax::{Field, Line};
use super::table::Table;
use crate::job::NORMAL_QOS;
use crate::prelude::*;

#[derive(Default)]
pub(super) struct QosList {
    all: BTreeMap<String, Qos>,
    /// Whether the dump has QOS at all. Older releases leave them out.
    defined: bool,
}

#[derive(Default)]
struct Qos {
    /// Slurm's files name the QOS, and do not define it.
    only_named: bool,
    priority: i32,
    preempts: BTreeSet<String>,
    over_partition: bool,
    limits: Limits,
}

impl QosList {
    pub fn read(
        lines: Vec<Line>,
        settings: &Settings,
        nodes: &Nodes,
        report: &mut Report,
    ) -> QosList {
        let mut list = QosList { defined: !lines.is_empty(), ..QosList::default() };
        let mut victims = Vec::new();
        for mut line in lines {
            let Some(name) = line.head.name(&line.head.value.to_lowercase(), report) else {
                continue;
            };
            if list.all.contains_key(&name) {
                report.omit_field(&line.head, "it is defined already");
                continue;
            }
            let preempt = line.take(&["Preempt"]).filter(|field| !field.value.is_empty());
            victims.extend(preempt.map(|field| (name.clone(), field)));
            list.all.insert(name, Qos::read(line, settings, nodes, report));
        }
        for (name, field) in victims {
            if settings.preemption == Preemption::ByQos {
                for victim in field.items() {
                    list.let_preempt(&name, victim, &field, report);
                }
            } else {
                report.conflict_in(&field, "slurm.conf does not turn on preemption by QOS");
            }
        }
        list
    }

    /// The QOS that a field names. One that is not defined gets an empty table.
    pub fn refer(&mut self, name: &str, field: &Field, report: &mut Report) -> Option<String> {
        let name = field.name(&name.to_lowercase(), report)?;
        if name != NORMAL_QOS && !self.all.contains_key(&name) {
            if self.defined {
                report.conflict_in(field, format!("there is no QOS {name}"));
            } else {
                let how = "add the output of `sacctmgr -P show qos` to the dump";
                report.omit(&field.at, format!("the limits and priority of QOS {name}: {how}"));
            }
            self.all.insert(name.clone(), Qos { only_named: true, ..Qos::default() });
        }
        Some(name)
    }

    fn let_preempt(&mut self, name: &str, victim: &str, field: &Field, report: &mut Report) {
        let Some(victim) = self.refer(victim.trim_start_matches('+'), field, report) else {
            return;
        };
        if self.reaches(&victim, name) {
            report.conflict_in(field, format!("that {name} preempts {victim} would make a cycle"));
        } else if let Some(qos) = self.all.get_mut(name) {
            qos.preempts.insert(victim);
        }
    }

    /// Whether a chain of preemptions leads from one to the other.
    fn reaches(&self, from: &str, to: &str) -> bool {
        let mut seen = BTreeSet::new();
        let mut next = vec![from];
        while let Some(name) = next.pop() {
            if seen.insert(name)
                && let Some(qos) = self.all.get(name)
            {
                next.extend(qos.preempts.iter().map(String::as_str));
            }
        }
        seen.contains(to)
    }

    pub fn has_several(&self) -> bool {
        self.all.keys().any(|name| name != NORMAL_QOS)
    }

    pub fn has_limits(&self) -> bool {
        self.all.values().any(|qos| !qos.limits.is_empty())
    }

    /// Whether the QOS has a priority, or a part in preemption.
    pub fn has_standing(&self, name: &str) -> bool {
        self.has_rank(name) || self.all.values().any(|qos| qos.preempts.contains(name))
    }

    /// Whether the QOS has a priority, or preempts another.
    pub fn has_rank(&self, name: &str) -> bool {
        self.all.get(name).is_some_and(|qos| qos.priority != 0 || !qos.preempts.is_empty())
    }

    pub fn tables(&self) -> Vec<Table> {
        self.all.iter().filter_map(|(name, qos)| qos.table(name)).collect()
    }
}

impl Qos {
    fn read(mut line: Line, settings: &Settings, nodes: &Nodes, report: &mut Report) -> Qos {
        let priority = line.take(&["Priority"]).filter(|field| !field.is_off());
        if let Some(field) = priority.as_ref().filter(|_| !settings.weighs_qos) {
            let how =
                "without PriorityWeightQOS this counted for nothing; in Rota such jobs go first";
            report.changed_in(field, how);
        }
        let priority = priority.and_then(|field| field.number(report));
        let mut qos = Qos { priority: priority.unwrap_or(0), ..Qos::default() };
        for limit in limits::take(&mut line, &nodes.gpu_types, report) {
            qos.limits.add(None, &limit);
        }
        if let Some(flags) = line.take(&["Flags"]) {
            for flag in flags.items() {
                match &*flag.to_lowercase() {
                    "overpartqos" => qos.over_partition = true,
                    // Rota always refuses a job that alone exceeds a limit.
                    "denyonlimit" => {}
                    _ => report.omit_field(&flags, format!("Rota has no flag like {flag}")),
                }
            }
        }
        if let Some(mode) = line.take(&["PreemptMode"]) {
            check_preempt_mode(&mode, report);
        }
        line.finish(&known::QOS, report);
        qos
    }

    fn table(&self, name: &str) -> Option<Table> {
        let mut table = Table::named("qos", name);
        if self.only_named {
            table.comment("Slurm's files name this QOS, but do not define it.");
        }
        if self.priority != 0 {
            table.set("priority", self.priority);
        }
        table.set_list("preempts", &self.preempts);
        if self.over_partition {
            table.set("over_partition", true);
        }
        self.limits.write("limits.", &mut table);
        if name == NORMAL_QOS { table.if_filled() } else { Some(table) }
    }
}
