//! `rota.toml`: a lab's rules, checked and with every default filled in.

mod nodes;
mod source;
pub(crate) mod value;

use serde::de::IgnoredAny;
use toml::Spanned;

pub use nodes::{NodeConfig, check_node_name};
pub use source::{ConfigError, Source};
use value::{Lapse, OneOrMany, Text, given};

use crate::job::{Gpus, HostMemory, JobOptions, Request};
use crate::prelude::*;
use crate::units::{Mib, Span, TimeLimit};
use crate::words::worded_enum;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    pub(crate) admins: Vec<String>,
    pub scheduler: Scheduler,
    pub retention: Retention,
    /// The request of a job that gives no options.
    pub(crate) defaults: Request,
    pub nodes: BTreeMap<Name, NodeConfig>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scheduler {
    pub order: Order,
    pub backfill: Backfill,
    pub placement: Placement,
    pub grace: Span,
    /// The longest time limit that may pass a job whose start is unknown.
    pub short_job: Span,
}

/// How long ended jobs are kept; `None` is for ever.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    pub history: Option<Span>,
    pub output: Option<Span>,
}

worded_enum!(Order { Fifo = "fifo" });
worded_enum!(Backfill { Easy = "easy", None = "none", Conservative = "conservative" });
worded_enum!(Placement { Pack = "pack", FirstFit = "first-fit", Spread = "spread" });

/// The file as written. A scenario is the same file with `Jobs` and `Actions`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct File<Jobs, Actions> {
    #[serde(default)]
    cluster: ClusterTable,
    #[serde(default)]
    scheduler: SchedulerTable,
    #[serde(default)]
    retention: RetentionTable,
    defaults: Option<Spanned<DefaultsTable>>,
    #[serde(default)]
    nodes: BTreeMap<Spanned<String>, nodes::NodeTable>,
    pub title: Option<String>,
    pub jobs: Option<Spanned<Jobs>>,
    pub actions: Option<Spanned<Actions>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct ClusterTable {
    #[serde(default)]
    admins: OneOrMany<String>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct SchedulerTable {
    order: Option<Text<Order>>,
    backfill: Option<Text<Backfill>>,
    placement: Option<Text<Placement>>,
    grace: Option<Lapse>,
    short_job: Option<Lapse>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct RetentionTable {
    history: Option<Text<Keep>>,
    output: Option<Text<Keep>>,
}

/// A duration, or `forever`.
#[derive(Clone, Copy)]
struct Keep(Option<Span>);

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct DefaultsTable {
    gpus: Option<u32>,
    cpus: Option<u32>,
    mem: Option<Text<Mib>>,
    mem_per_gpu: Option<Text<Mib>>,
    time: Option<Text<TimeLimit>>,
}

impl Config {
    /// Reads a server's configuration.
    pub fn read(source: &Source) -> Result<Config, ConfigError> {
        let file: File<IgnoredAny, IgnoredAny> = source.read()?;
        match file.jobs.as_ref().or(file.actions.as_ref()) {
            Some(part) => Err(source.error(
                part.span(),
                "[[jobs]] and [[actions]] belong in a scenario; run this file with `rota sim`",
            )),
            None => file.config(source, false),
        }
    }
}

impl<Jobs, Actions> File<Jobs, Actions> {
    pub(crate) fn config(&self, source: &Source, simulated: bool) -> Result<Config, ConfigError> {
        let scheduler = &self.scheduler;
        let month = Some(Span::from_secs(30 * 24 * 3600));
        Ok(Config {
            admins: self.cluster.admins.0.clone(),
            scheduler: Scheduler {
                order: given(scheduler.order).unwrap_or(Order::Fifo),
                backfill: given(scheduler.backfill).unwrap_or(Backfill::Easy),
                placement: given(scheduler.placement).unwrap_or(Placement::Pack),
                grace: scheduler.grace.map_or(Span::from_secs(30), Lapse::span),
                short_job: scheduler.short_job.map_or(Span::from_secs(3600), Lapse::span),
            },
            retention: Retention {
                history: given(self.retention.history).and_then(|keep| keep.0),
                output: given(self.retention.output).map_or(month, |keep| keep.0),
            },
            defaults: self.defaults.as_ref().map_or(Ok(Request::default()), |table| {
                table.get_ref().clone().request().map_err(|why| source.error(table.span(), why))
            })?,
            nodes: nodes::read(&self.nodes, source, simulated)?,
        })
    }
}

impl DefaultsTable {
    fn request(self) -> Result<Request, String> {
        let options = JobOptions {
            gpus: self.gpus.map(|count| Gpus { count, kind: None }),
            cpus: self.cpus,
            mem: given(self.mem),
            time: given(self.time),
            ..JobOptions::default()
        };
        let mut request =
            options.request(&Request::default()).map_err(|why| format!("in [defaults], {why}"))?;
        if let Some(size) = given(self.mem_per_gpu)
            && request.mem.replace(HostMemory::PerGpu(size)).is_some()
        {
            return Err("[defaults] takes `mem` or `mem_per_gpu`, not both".into());
        }
        Ok(request)
    }
}

impl FromStr for Keep {
    type Err = String;

    fn from_str(text: &str) -> Result<Keep, String> {
        match text {
            "forever" => Ok(Keep(None)),
            _ => text.parse().map(|span| Keep(Some(Text(span).span()))),
        }
    }
}
