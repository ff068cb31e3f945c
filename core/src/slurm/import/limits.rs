//! The limits of an association or a QOS.

use super::gres::Spellings;
use super::report::Report;
use super::syntax::{Field, Line};
use super::table::{Table, inline, key, quoted};
use crate::config::Per;
use crate::prelude::*;
use crate::slurm::minutes_as_hours;
use crate::units::{Mib, Span, TimeLimit};

/// In place of a key: the value is a list of trackable resources, each with its own key.
const TRES: &str = "";
const BUDGET: &str = "gpu_hours";

/// Slurm's spellings of each limit, with Rota's table and key.
const LIMITS: [(&[&str], Per, &str); 9] = [
    (&["MaxTRESPerUser", "MaxTRESPU"], Per::User, TRES),
    (&["MaxTRESPerJob", "MaxTRES"], Per::Job, TRES),
    (&["MaxJobs", "MaxJobsPerUser", "MaxJobsPU"], Per::User, "running"),
    (
        &["MaxSubmitJobs", "MaxSubmit", "MaxSubmitJobsPerUser", "MaxSubmitPU", "MaxSubmitJobsPU"],
        Per::User,
        "queued",
    ),
    (&["MaxWallDurationPerJob", "MaxWall"], Per::Job, "time"),
    (&["GrpTRES"], Per::Total, TRES),
    (&["GrpTRESMins"], Per::Total, BUDGET),
    (&["GrpJobs"], Per::Total, "running"),
    (&["GrpSubmitJobs", "GrpSubmit"], Per::Total, "queued"),
];

pub(super) struct Limit {
    pub field: Field,
    pub per: Per,
    pub key: String,
    /// A count, MiB, milliseconds or GPU minutes.
    pub max: u64,
}

/// One scope's limits, by the user excepted, then table, then key.
#[derive(Default)]
pub(super) struct Limits(BTreeMap<(Option<String>, String), BTreeMap<String, u64>>);

/// Takes a line's limits out of it. Those on a group come last.
pub(super) fn take(line: &mut Line, gpu_types: &Spellings, report: &mut Report) -> Vec<Limit> {
    let mut limits = Vec::new();
    for (spellings, per, key) in LIMITS {
        let Some(field) = line.take(spellings) else { continue };
        let amounts: Vec<(String, &str)> = match key {
            TRES => field.items().filter_map(|one| tres(one, &field, gpu_types, report)).collect(),
            BUDGET => field.items().filter_map(|one| gpu_minutes(one, &field, report)).collect(),
            _ => vec![(key.into(), &field.value)],
        };
        for (key, text) in amounts {
            if let Some(max) = report.checked(&field, amount(&key, text)).flatten() {
                limits.push(Limit { field: field.clone(), per, key, max });
            }
        }
    }
    limits
}

/// Rota's key for `cpu=4` or the like, and the amount.
fn tres<'a>(
    item: &'a str,
    field: &Field,
    gpu_types: &Spellings,
    report: &mut Report,
) -> Option<(String, &'a str)> {
    let (name, amount) = item.split_once('=').unwrap_or((item, ""));
    let name = name.to_lowercase();
    let key = match (&*name, name.strip_prefix("gres/gpu:")) {
        ("cpu", _) => "cpus".into(),
        ("mem", _) => "mem".into(),
        ("gres/gpu", _) => "gpus".into(),
        (_, Some(kind)) if gpu_types.has(kind) => format!("gpus:{kind}"),
        (_, Some(kind)) => {
            report.conflict_in(field, format!("no node has a GPU of type `{kind}`"));
            return None;
        }
        _ => {
            report.omit_field(field, format!("Rota has no limit on {name}"));
            return None;
        }
    };
    Some((key, amount))
}

/// Rota's key for an item of `GrpTRESMins`, and the amount.
fn gpu_minutes<'a>(item: &'a str, field: &Field, report: &mut Report) -> Option<(String, &'a str)> {
    let (name, minutes) = item.split_once('=').unwrap_or((item, ""));
    if name.eq_ignore_ascii_case("gres/gpu") {
        let how = "Rota's budget starts afresh each month or week, and stops no running job";
        report.changed_in(field, how);
        return Some((BUDGET.into(), minutes));
    }
    report.omit_field(field, format!("Rota has a budget for gres/gpu, and none for {name}"));
    None
}

/// Reads a limit's value. `None` is no limit.
fn amount(key: &str, text: &str) -> Result<Option<u64>, String> {
    match key {
        _ if text == "-1" || text.eq_ignore_ascii_case("unlimited") => Ok(None),
        "mem" => text.parse::<Mib>().map(|size| Some(size.0)),
        "time" => text.parse::<TimeLimit>().map(|limit| limit.0.map(|span| span.0)),
        _ => match text.parse::<u32>() {
            Ok(count) => Ok(Some(count.into())),
            Err(_) => Err(format!("`{text}` is not a count")),
        },
    }
}

impl Limits {
    /// Of two values for one key, the lower holds.
    pub fn add(&mut self, user: Option<&str>, limit: &Limit) {
        // One user's total is what Rota calls their `per_user`.
        let is_own_total = user.is_some() && limit.per == Per::Total;
        let per = if is_own_total { Per::User } else { limit.per };
        // An exception replaces the usual value, but a total only ever tightens it.
        let held = self.get(user, per, &limit.key).or_else(|| self.get(None, per, &limit.key));
        if is_own_total && held.is_some_and(|held| held <= limit.max) {
            return;
        }
        let table = self.0.entry((user.map(str::to_owned), per.to_string())).or_default();
        let max = table.entry(limit.key.clone()).or_insert(limit.max);
        *max = limit.max.min(*max);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, user: Option<&str>, per: Per, key: &str) -> Option<u64> {
        self.0.get(&(user.map(str::to_owned), per.to_string()))?.get(key).copied()
    }

    /// `prefix` leads from the table to its limits.
    pub fn write(&self, prefix: &str, table: &mut Table) {
        if self.0.values().flat_map(BTreeMap::keys).any(|key| key.starts_with("gpus:")) {
            table.comment("A limit on a GPU type must name it as `rota gpus` does.");
        }
        if self.0.values().any(|maxima| maxima.contains_key(BUDGET)) {
            table.comment("Use of gpu_hours does not fade. It starts afresh each month, or `period` under [cluster].");
        }
        for ((user, per), maxima) in &self.0 {
            let except = user.as_ref().map_or_else(String::new, |u| format!("except.{}.", key(u)));
            let pairs = maxima.iter().map(|(key, &max)| (&**key, written(key, max)));
            table.set(&format!("{prefix}{except}{per}"), inline(pairs));
        }
    }
}

fn written(key: &str, max: u64) -> String {
    match key {
        "mem" => quoted(Mib(max)),
        "time" => quoted(Span(max)),
        BUDGET => minutes_as_hours(max),
        _ => max.to_string(),
    }
}
