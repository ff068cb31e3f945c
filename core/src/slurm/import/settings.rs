//! The settings in `slurm.conf` that hold for the whole cluster.

use super::report::Report;
use super::syntax::{Field, Line};
use super::table::Table;
use crate::config::Period;
use crate::prelude::*;
use crate::units::{Mib, Span};

/// Keys that change what jobs do, by how they begin, each with what to do instead.
const ADVICE: [(&[&str], &str); 12] = [
    (&["prologflags"], "Rota sets up each job in one way"),
    (
        &[
            "prolog",
            "epilog",
            "taskprolog",
            "taskepilog",
            "srunprolog",
            "srunepilog",
            "resvprolog",
            "resvepilog",
        ],
        "Rota runs no script before or after a job",
    ),
    (&["jobsubmitplugins"], "submit plugins are not imported"),
    (&["defcpupergpu"], "a job has one CPU unless it, or `cpus` under [defaults], says more"),
    (&["defmempercpu"], "[defaults] takes `mem` or `mem_per_gpu`, and no memory per CPU"),
    (&["maxmemper"], "limit a whole job's memory with `per_job` under [limits]"),
    (&["priority"], "Rota orders jobs by tier, QOS priority, and then fair share or age"),
    (&["schedulerparameters"], "Rota's scheduler has only the settings under [scheduler]"),
    (&["accountingstorageenforce"], "limits always hold, and anyone in no account is in `default`"),
    (&["mailprog"], "name a command under [notify]"),
    (&["healthcheck"], "Rota checks cards itself, and runs no health script"),
    (&["licenses"], "Rota counts resources per node only, with `gres`"),
];

/// Parts of the keys that only concern Slurm's daemons.
const PLUMBING: &str = "slurmctld slurmd slurmuser slurmsched controlmachine controladdr backup \
    auth cred crypto accountingstor acctgather jobacct jobcomp statesave timeout debug log port \
    plugindir proctrack taskplugin switchtype mpi returntoservice fastschedule minjobage waittime \
    inactivelimit tmpfs treewidth communication launch cachegroups firstjobid maxjobid \
    maxjobcount checkpoint usepam selecttype";

#[derive(Default)]
pub(super) struct Settings {
    pub name: Option<String>,
    pub preemption: Preemption,
    /// The value of `GresTypes`, in lower case.
    pub resources: Option<Vec<String>>,
    pub default_time: Option<Span>,
    fair_share: bool,
    backfills: bool,
    grace: Option<Span>,
    half_life: Option<Span>,
    period: Option<Period>,
    /// The default for memory, with its key under `[defaults]`.
    default_memory: Option<(&'static str, Mib)>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Preemption {
    #[default]
    Off,
    ByPartition,
    ByQos,
}

/// The fields that are not yet read.
struct Unread(Vec<Field>);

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
    pub fn read(lines: Vec<Line>, report: &mut Report) -> Settings {
        let mut unread = Unread(Vec::new());
        for line in lines {
            if line.head.is_any(&["DownNodes", "FrontendName"]) {
                report.omit_field(&line.head, "Rota's configuration has no such line");
            } else {
                unread.0.extend([line.head].into_iter().chain(line.fields));
            }
        }
        let settings = Settings {
            name: unread.take("ClusterName", report).and_then(|at| at.name(&at.value, report)),
            preemption: unread.preemption(report),
            resources: unread
                .take("GresTypes", report)
                .map(|types| types.items().map(str::to_lowercase).collect()),
            default_time: None,
            fair_share: unread.fair_share(report),
            backfills: !unread.take("SchedulerType", report).is_some_and(|f| f.mentions("builtin")),
            grace: unread
                .take("KillWait", report)
                .and_then(|wait| wait.number::<u16>(report))
                .map(|secs| Span::from_secs(secs.into())),
            half_life: unread.half_life(report),
            period: unread.period(report),
            default_memory: unread.default_memory(report),
        };
        for field in &unread.0 {
            leave_out(field, report);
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
        scheduler.set_text("order", Some(if self.fair_share { "fairshare" } else { "fifo" }));
        scheduler.set_text("backfill", Some(if self.backfills { "conservative" } else { "none" }));
        scheduler.set_text("grace", self.grace);
        scheduler.set_text("half_life", self.half_life);

        let mut defaults = Table::new("defaults");
        defaults.set_text("time", self.default_time);
        if let Some((key, size)) = self.default_memory {
            defaults.set_text(key, Some(size));
        }
        [cluster, scheduler].into_iter().chain(defaults.if_filled()).collect()
    }
}

impl Unread {
    /// The last field with this key.
    fn take(&mut self, key: &str, report: &mut Report) -> Option<Field> {
        self.0.extract_if(.., |field| field.is(key)).reduce(|earlier, later| {
            if !later.says(&[&earlier.value]) {
                report.conflict_in(&later, format!("this replaces {earlier} at {}", earlier.at));
            }
            later
        })
    }

    fn preemption(&mut self, report: &mut Report) -> Preemption {
        let kind = self.take("PreemptType", report).filter(|kind| !kind.is_off());
        let mode = self.take("PreemptMode", report).filter(|mode| !mode.is_off());
        match (kind, mode) {
            (Some(kind), Some(mode)) => {
                check_preempt_mode(&mode, report);
                if kind.mentions("partition_prio") {
                    return Preemption::ByPartition;
                } else if kind.mentions("qos") {
                    return Preemption::ByQos;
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
        Preemption::Off
    }

    fn fair_share(&mut self, report: &mut Report) -> bool {
        let basic = self.take("PriorityType", report).is_some_and(|kind| kind.mentions("basic"));
        let weight = self.take("PriorityWeightFairshare", report).filter(|weight| !weight.is_off());
        if basic && let Some(weight) = &weight {
            report.conflict_in(weight, "PriorityType=priority/basic has no fair share");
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
            return Some(Period::Week);
        } else if !field.is_off() {
            report.omit_field(&field, "budgets renew each month or each week");
        }
        None
    }

    fn default_memory(&mut self, report: &mut Report) -> Option<(&'static str, Mib)> {
        let unscheduled =
            self.0.iter().any(|f| f.is("SelectTypeParameters") && !f.mentions("memory"));
        let mut kept = None;
        for (theirs, ours) in [("DefMemPerGPU", "mem_per_gpu"), ("DefMemPerNode", "mem")] {
            let Some(field) = self.take(theirs, report).filter(|f| !f.is_off()) else { continue };
            if unscheduled {
                report.omit_field(&field, "Slurm did not schedule memory here, and Rota would");
            } else if kept.is_some() {
                report.omit_field(&field, "[defaults] takes one default for memory: DefMemPerGPU");
            } else {
                kept = field.parsed(report).filter(|&size| size > Mib(0)).map(|size| (ours, size));
            }
        }
        kept
    }
}

fn leave_out(field: &Field, report: &mut Report) {
    let key = field.key.to_ascii_lowercase();
    let advice = ADVICE.iter().find(|(keys, _)| keys.iter().any(|start| key.starts_with(start)));
    // "log" is also part of "topology".
    let is_plumbing =
        PLUMBING.split(' ').any(|part| key.contains(part)) && !key.starts_with("topology");
    let why = match advice {
        _ if field.is("JobRequeue") && field.is_off() => {
            "a job is requeued unless it says otherwise"
        }
        _ if field.is("SelectType") && field.mentions("linear") => "in Rota jobs share nodes",
        _ if field.is_off() || key.ends_with("timeout") => return report.plumbing(field),
        Some((_, why)) => why,
        None if is_plumbing => return report.plumbing(field),
        None => "Rota has no such setting",
    };
    report.omit_field(field, why);
}
