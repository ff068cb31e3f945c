//! The settings in `slurm.conf` that hold for the whole cluster.

use super::defaults::{self, Defaults};
use super::known;
use super::report::Report;
use super::sharing::Sharing;
use super::syntax::{Field, Line};
use super::table::Table;
use crate::config::{MemoryRule, Period};
use crate::prelude::*;
use crate::units::Span;

/// Where Slurm's default is not what Rota does: the key, the words in a value with which Slurm does
/// as Rota, and what Rota does.
const DEFAULTS: [(&str, &[&str], &str); 3] = [
    (
        "EnforcePartLimits",
        &["all", "any", "yes"],
        "Rota refuses a job that is over its partition's limits, where Slurm let it wait",
    ),
    (
        "DependencyParameters",
        &["kill_invalid_depend"],
        "Rota cancels a job whose dependency can never be met, where Slurm let it wait",
    ),
    ("ReturnToService", &["2"], "a node that was down takes jobs again as soon as it is back"),
];

#[derive(Default)]
pub(super) struct Settings {
    pub name: Option<String>,
    /// The name of the machine that imports.
    pub host: String,
    pub controller: Option<Field>,
    pub preemption: Preemption,
    /// The cluster's `PreemptMode`, if anything preempts.
    pub preempt_mode: Option<Field>,
    pub sharing: Sharing,
    /// The value of `AccountingStorageEnforce`.
    pub enforcement: Option<Field>,
    /// Whether a QOS's priority counted for anything.
    pub weighs_qos: bool,
    /// The value of `GresTypes`, in lower case.
    pub resources: Option<Vec<String>>,
    pub defaults: Defaults,
    fair_share: bool,
    backfills: bool,
    grace: Option<Span>,
    half_life: Option<Span>,
    period: Option<Period>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Preemption {
    #[default]
    Off,
    ByPartition,
    ByQos,
}

/// The fields that are not yet read.
pub(super) struct Unread(pub Vec<Field>);

/// Whether the line shows that its file is a `slurm.conf`.
pub(super) fn marks_slurm_conf(line: &Line) -> bool {
    line.head.is_any(&["ClusterName", "SlurmctldHost", "ControlMachine"])
}

/// Reports a `PreemptMode` that does to a victim anything but requeue it.
pub(super) fn check_preempt_mode(mode: &Field, report: &mut Report) {
    if !mode.says(&["requeue", "cluster"]) && !mode.is_off() {
        report.omit_field(mode, "Rota requeues a preempted job, unless it has --no-requeue");
    }
}

impl Settings {
    pub fn read(
        lines: Vec<Line>,
        cgroup: Option<Vec<Line>>,
        host: &str,
        report: &mut Report,
    ) -> Settings {
        let mut unread = Unread::new(lines, report);
        let sharing = Sharing::read(&unread, cgroup, report);
        let reserves_memory = sharing.memory != MemoryRule::Unreserved;
        let is_controller = |field: &&Field| field.is_any(&["SlurmctldHost", "ControlMachine"]);
        let controller = unread.0.iter().find(is_controller).cloned();
        let is_basic = unread.get("PriorityType").is_some_and(|kind| kind.mentions("basic"));
        let weighs_qos =
            !is_basic && unread.get("PriorityWeightQOS").is_some_and(|it| !it.is_off());
        let (preemption, preempt_mode) = unread.preemption(report);
        unread.report_defaults(report);
        let settings = Settings {
            name: unread.take("ClusterName", report).and_then(|at| at.name(&at.value, report)),
            host: host.into(),
            controller,
            preemption,
            preempt_mode,
            sharing,
            enforcement: unread.take("AccountingStorageEnforce", report).filter(|it| !it.is_off()),
            weighs_qos,
            resources: unread
                .take("GresTypes", report)
                .map(|types| types.items().map(str::to_lowercase).collect()),
            defaults: defaults::read(
                |key, report| unread.take(key, report),
                reserves_memory,
                report,
            ),
            fair_share: unread.fair_share(report),
            backfills: !unread.take("SchedulerType", report).is_some_and(|f| f.mentions("builtin")),
            grace: unread
                .take("KillWait", report)
                .and_then(|wait| wait.number::<u16>(report))
                .map(|secs| Span::from_secs(secs.into())),
            half_life: unread.half_life(report),
            period: unread.period(report),
        };
        for field in &unread.0 {
            known::CLUSTER.leave_out(field, report);
        }
        settings
    }

    pub fn tables(&self, admins: &BTreeSet<String>) -> Vec<Table> {
        let mut cluster = Table::new("cluster");
        cluster
            .comment("Other hosts can join once this has, for example, listen = \"0.0.0.0:7682\".");
        cluster.set_text("name", self.name.as_ref());
        cluster.set_list("admins", admins);
        cluster.set_text("period", self.period);

        let mut scheduler = Table::new("scheduler");
        if !self.fair_share {
            scheduler.comment("Slurm gave fair share no weight. Remove `order` to have it.");
        }
        match self.sharing.memory {
            MemoryRule::Capped => {}
            MemoryRule::Reserved => scheduler
                .comment("Slurm did not hold a job to its --mem. Remove `memory` to do so."),
            MemoryRule::Unreserved => {
                scheduler.comment("Slurm did not reserve a job's --mem. Remove `memory` to do so.")
            }
        }
        scheduler
            .set_text("memory", Some(self.sharing.memory).filter(|&it| it != MemoryRule::Capped));
        scheduler.set_text("placement", self.sharing.spreads.then_some("spread"));
        scheduler.set_text("order", Some(if self.fair_share { "fairshare" } else { "fifo" }));
        scheduler.set_text("backfill", Some(if self.backfills { "conservative" } else { "none" }));
        scheduler.set_text("grace", self.grace);
        scheduler.set_text("half_life", self.half_life);

        let mut defaults = Table::new("defaults");
        for (key, value) in &self.defaults {
            defaults.set(key, value);
        }
        [cluster, scheduler].into_iter().chain(defaults.if_filled()).collect()
    }
}

impl Unread {
    pub fn new(lines: Vec<Line>, report: &mut Report) -> Unread {
        let mut fields = Vec::new();
        for line in lines {
            if line.head.is_any(&["DownNodes", "FrontendName"]) {
                report.omit_field(&line.head, "Rota's configuration has no such line");
            } else {
                fields.extend([line.head].into_iter().chain(line.fields));
            }
        }
        Unread(fields)
    }

    pub fn get(&self, key: &str) -> Option<&Field> {
        self.0.iter().rfind(|field| field.is(key))
    }

    /// Removes the fields with this key, and gives the last.
    fn take(&mut self, key: &str, report: &mut Report) -> Option<Field> {
        self.0.extract_if(.., |field| field.is(key)).reduce(|earlier, later| {
            if !later.says(&[&earlier.value]) {
                report.conflict_in(&later, format!("this replaces {earlier} at {}", earlier.at));
            }
            later
        })
    }

    fn preemption(&mut self, report: &mut Report) -> (Preemption, Option<Field>) {
        let kind = self.take("PreemptType", report).filter(|kind| !kind.is_off());
        let mode = self.take("PreemptMode", report).filter(|mode| !mode.is_off());
        match (kind, mode) {
            (Some(kind), Some(mode)) => {
                if kind.mentions("partition_prio") {
                    return (Preemption::ByPartition, Some(mode));
                } else if kind.mentions("qos") {
                    check_preempt_mode(&mode, report);
                    return (Preemption::ByQos, Some(mode));
                }
                report.omit_field(&kind, "Rota preempts by partition or by QOS");
            }
            (Some(kind), None) => {
                report.conflict_in(&kind, "PreemptMode is off, so nothing preempts");
            }
            (None, Some(mode)) if mode.says(&["gang"]) => {
                report.omit_field(&mode, "Rota does not time-slice jobs");
            }
            (None, Some(mode)) => {
                report.conflict_in(&mode, "there is no PreemptType, so nothing preempts");
            }
            (None, None) => {}
        }
        (Preemption::Off, None)
    }

    fn fair_share(&mut self, report: &mut Report) -> bool {
        let kind = self.take("PriorityType", report);
        let basic = kind.as_ref().is_some_and(|kind| kind.mentions("basic"));
        let weight = self.take("PriorityWeightFairshare", report).filter(|weight| !weight.is_off());
        if basic && let Some(weight) = &weight {
            report.conflict_in(weight, "PriorityType=priority/basic has no fair share");
        } else if kind.is_none()
            && let Some(weight) = &weight
        {
            let how = "without PriorityType, Slurm before 23.11 had no fair share; Rota has it";
            report.changed_in(weight, how);
        }
        weight.is_some() && !basic
    }

    fn half_life(&mut self, report: &mut Report) -> Option<Span> {
        let field = self.take("PriorityDecayHalfLife", report)?;
        let span: Span = field.parsed(report)?;
        if span == Span::ZERO {
            report.omit_field(&field, "in Rota past use always fades");
        }
        (span != Span::ZERO).then_some(span)
    }

    fn period(&mut self, report: &mut Report) -> Option<Period> {
        let field = self.take("PriorityUsageResetPeriod", report)?;
        if field.says(&["monthly"]) {
            return Some(Period::Month);
        } else if field.says(&["weekly"]) {
            report.changed_in(&field, "Rota's week begins on Monday, and Slurm's on Sunday");
            return Some(Period::Week);
        } else if !field.is_off() {
            report.omit_field(&field, "budgets renew each month or each week");
        }
        None
    }

    fn report_defaults(&mut self, report: &mut Report) {
        let is_older_form = |field: &Field| field.mentions("kill_invalid_depend");
        let cancels = self.get("SchedulerParameters").is_some_and(is_older_form);
        for (key, alike, how) in DEFAULTS {
            match self.take(key, report) {
                Some(field) if alike.iter().any(|word| field.mentions(word)) => {
                    report.plumbing(&field);
                }
                _ if cancels && key == "DependencyParameters" => {}
                Some(field) => report.changed_in(&field, how),
                None => report.by_default(format!("without {key}: {how}")),
            }
        }
    }
}
