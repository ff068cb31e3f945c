//! The `limits` tables, of every scope.

use toml::Spanned;

use super::value::{SpanWithUnit, Text};
use super::{ConfigError, Source};
use crate::job::WHOLE_CARD;
use crate::prelude::*;
use crate::units::{Figure, Mib, Span, Vram, scaled};
use crate::words::{counted, suggestion, worded_enum};

pub(super) const KEYS: [&str; 9] =
    ["gpus", "vram", "cpus", "mem", "running", "queued", "time", "gpu_hours", "gpus:TYPE"];

/// A budget counts thousandths of a card times milliseconds.
const GPU_SECOND: u64 = WHOLE_CARD * 1000;
const GPU_HOUR: u64 = GPU_SECOND * 3600;

/// One key of one table, with its exceptions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Limit {
    pub scope: Scope,
    pub per: Per,
    pub resource: Resource,
    /// The bound for everyone who is not in `except`.
    pub usual: Option<Bound>,
    pub except: BTreeMap<Name, Bound>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Bound {
    /// `None` is "unlimited". GPUs are in thousandths, sizes in M, and times in milliseconds.
    /// GPU hours are in the product of the first and the last.
    pub max: Option<u64>,
    /// Where the bound is written, as `rota.toml, line 12`.
    pub place: String,
}

/// Whose jobs a limit counts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Scope {
    Cluster,
    Account(Name),
    Partition(Name),
    Qos(Name),
}

worded_enum!(Per { Total = "total", User = "per_user", Job = "per_job" });

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Resource {
    Gpus,
    GpusOfType(String),
    /// The memory of the cards that jobs are given.
    Vram,
    Cpus,
    Mem,
    Running,
    /// Jobs that are waiting or running.
    Queued,
    /// Jobs' time limits.
    Time,
    /// A budget: for how long jobs have held cards in the present period.
    GpuHours,
}

type Keys = BTreeMap<Spanned<String>, Text<String>>;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "limits, as per_user = { gpus = 2 }")]
pub(super) struct LimitsTable {
    total: Option<Keys>,
    per_user: Option<Keys>,
    per_job: Option<Keys>,
    #[serde(default)]
    except: BTreeMap<String, ExceptTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "limits, as per_user = { gpus = 2 }")]
struct ExceptTable {
    per_user: Option<Keys>,
    per_job: Option<Keys>,
}

impl LimitsTable {
    pub fn read(&self, scope: Scope, source: &Source) -> Result<Vec<Limit>, ConfigError> {
        let usual =
            [(Per::Total, &self.total), (Per::User, &self.per_user), (Per::Job, &self.per_job)];
        let exceptions = self.except.iter().flat_map(|(user, table)| {
            [(Per::User, &table.per_user), (Per::Job, &table.per_job)]
                .map(|table| (Some(user), table))
        });
        let mut limits: Vec<Limit> = Vec::new();
        for (user, (per, keys)) in usual.into_iter().map(|table| (None, table)).chain(exceptions) {
            for (key, Text(value)) in keys.iter().flatten() {
                let (resource, max) = parse(per, key.get_ref(), value)
                    .map_err(|why| source.error(key.span(), why))?;
                let known =
                    limits.iter().position(|limit| limit.per == per && limit.resource == resource);
                let at = known.unwrap_or(limits.len());
                if known.is_none() {
                    limits.push(Limit {
                        scope: scope.clone(),
                        per,
                        resource,
                        usual: None,
                        except: BTreeMap::new(),
                    });
                }
                let bound = Bound { max, place: source.place(key.span()) };
                match user {
                    Some(user) => limits[at].except.insert(user.as_str().into(), bound),
                    None => limits[at].usual.replace(bound),
                };
            }
        }
        Ok(limits)
    }

    /// For a partition that forwards its jobs, where a budget would never be spent.
    pub fn refuse_budgets(&self, source: &Source) -> Result<(), ConfigError> {
        let exceptions = self.except.values().map(|table| &table.per_user);
        let tables = [&self.total, &self.per_user].into_iter().chain(exceptions).flatten();
        let why = "`gpu_hours` counts the lab's own cards, and this partition forwards its jobs";
        match tables.flat_map(Keys::keys).find(|key| key.get_ref() == "gpu_hours") {
            Some(key) => Err(source.error(key.span(), why)),
            None => Ok(()),
        }
    }
}

fn parse(per: Per, key: &str, value: &str) -> Result<(Resource, Option<u64>), String> {
    let resource = match key {
        "gpus" => Resource::Gpus,
        "vram" => Resource::Vram,
        "cpus" => Resource::Cpus,
        "mem" => Resource::Mem,
        "time" => Resource::Time,
        "running" | "queued" if per == Per::Job => {
            return Err(format!("`{key}` counts jobs, so it belongs under total or per_user"));
        }
        "gpu_hours" if per == Per::Job => {
            return Err(
                "`gpu_hours` is a budget for a week or a month, so it belongs under total \
                        or per_user; limit one job with `gpus` and `time`"
                    .into(),
            );
        }
        "gpu_hours" => Resource::GpuHours,
        "running" => Resource::Running,
        "queued" => Resource::Queued,
        _ => match key.strip_prefix("gpus:").filter(|kind| !kind.is_empty()) {
            Some(kind) => Resource::GpusOfType(kind.to_lowercase()),
            None => return Err(format!("unknown key `{key}`{}", suggestion(key, KEYS))),
        },
    };
    let max = match resource {
        _ if value == "unlimited" => return Ok((resource, None)),
        _ if value == "0" => 0,
        Resource::Vram => value.parse::<Vram>()?.size.0,
        Resource::Mem => value.parse::<Mib>()?.0,
        // Other units of time are refused: "20d" could as well be meant as the period.
        Resource::GpuHours => scaled(value.strip_suffix('h').unwrap_or(value), GPU_HOUR)
            .ok_or_else(|| {
                format!(
                    "`{value}` is not a number of GPU hours; write 500, 0.5 or \"unlimited\". \
                     `period` under [cluster] says whether that is for a month or a week"
                )
            })?,
        Resource::Time => Text(value.parse::<SpanWithUnit>()?).span().0,
        _ => value
            .parse::<u32>()
            .map_err(|_| format!("`{value}` is not a count; write 4, or \"unlimited\""))?
            .into(),
    };
    let unit = if resource.counts_cards() { WHOLE_CARD } else { 1 };
    Ok((resource, Some(max * unit)))
}

impl Limit {
    pub fn bound(&self, user: &str) -> Option<&Bound> {
        self.except.get(user).or(self.usual.as_ref())
    }

    /// The limit's key in the file, below its scope's table.
    pub fn key(&self) -> String {
        format!("{}.{}", self.per, self.resource)
    }
}

impl Resource {
    /// An amount of the resource, in words.
    pub fn amount(&self, amount: u64) -> String {
        match self {
            Resource::Gpus => Figure(amount).of("GPU"),
            Resource::GpusOfType(kind) => Figure(amount).of(&format!("{kind} GPU")),
            Resource::Vram => format!("{} of GPU memory", Mib(amount)),
            Resource::Cpus => counted(amount, "CPU"),
            Resource::Mem => format!("{} of host memory", Mib(amount)),
            Resource::Running => counted(amount, "running job"),
            Resource::Queued => counted(amount, "waiting or running job"),
            Resource::Time if amount > Span::MAX.0 => "unlimited time".into(),
            Resource::Time => format!("{} of time", Span(amount)),
            Resource::GpuHours => self.figure(amount).of("GPU hour"),
        }
    }

    /// An amount of the resource as JSON gives it: a count, MiB, seconds or GPU hours.
    pub fn figure(&self, amount: u64) -> Figure {
        match self {
            _ if self.counts_cards() => Figure(amount),
            Resource::Time => Figure(Span(amount).min(Span::MAX).secs() * 1000),
            Resource::GpuHours => Figure(amount.div_ceil(GPU_HOUR / 1000)),
            _ => Figure(amount.saturating_mul(1000)),
        }
    }

    /// An amount of the resource as a whole number: a count, MiB, seconds or GPU seconds.
    pub fn whole(&self, amount: u64) -> u64 {
        match self {
            Resource::GpuHours => amount / GPU_SECOND,
            _ => self.figure(amount).0 / 1000,
        }
    }

    fn counts_cards(&self) -> bool {
        matches!(self, Resource::Gpus | Resource::GpusOfType(_))
    }
}

impl Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Resource::GpusOfType(kind) => return write!(f, "gpus:{kind}"),
            Resource::Gpus => "gpus",
            Resource::Vram => "vram",
            Resource::Cpus => "cpus",
            Resource::Mem => "mem",
            Resource::Running => "running",
            Resource::Queued => "queued",
            Resource::Time => "time",
            Resource::GpuHours => "gpu_hours",
        })
    }
}

impl Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Scope::Cluster => f.write_str("cluster"),
            Scope::Account(name) => write!(f, "account {name}"),
            Scope::Partition(name) => write!(f, "partition {name}"),
            Scope::Qos(name) => write!(f, "qos {name}"),
        }
    }
}
