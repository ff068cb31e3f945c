//! Every value of a scenario's rules and jobs, so that a lesson can tell what a student changed.

use toml::de::{DeTable, DeValue};

use super::Choice;
use crate::config::{ConfigError, Source};
use crate::prelude::*;
use crate::sim::Scenario;

/// A path is a key with the tables around it, as `jobs.train.time`. In a list of tables, it picks
/// one by its `name`, or by its position if that is missing, taken or has a dot.
#[derive(Default)]
pub(super) struct Values {
    /// Each value as text, by its path.
    pub keys: BTreeMap<String, String>,
    /// The path of each table in a list, such as `jobs.train`, with its position there.
    pub entries: BTreeMap<String, usize>,
}

/// Whether `path` is `table`, or lies inside it.
pub(super) fn is_within(path: &str, table: &str) -> bool {
    path.strip_prefix(table).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// The tables around `path`, the outermost first.
pub(super) fn parents(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('.').map(|(at, _)| &path[..at])
}

/// A path in words, as `time limit for job train`.
pub(super) fn label(path: &str) -> String {
    let (table, rest) = path.split_once('.').unwrap_or(("", path));
    let (name, inner) = rest.split_once('.').unwrap_or((rest, "entry"));
    let name = name.parse::<u32>().map_or(name.into(), |nth| (u64::from(nth) + 1).to_string());
    let (key, whose) = match table {
        "scheduler" => (rest, String::new()),
        "limits" => (rest, " for the whole lab".into()),
        "nodes" => (inner, format!(" for machine {name}")),
        "jobs" | "accounts" | "users" | "partitions" | "owners" | "bookings" | "cases" => {
            (inner, format!(" for {} {name}", table.trim_end_matches('s')))
        }
        _ => (path, String::new()),
    };
    let key = key.strip_prefix("limits.").unwrap_or(key);
    let words = match (key, key.split_once('.')) {
        ("time", _) => "time limit".into(),
        ("at", _) if table == "jobs" => "time of submission".into(),
        ("runs", _) => "real length".into(),
        ("count", _) if table == "jobs" => "number of copies".into(),
        ("gpus", _) => "number of GPUs".into(),
        (_, Some(("gpus", card))) if card.ends_with(".count") => "number of GPUs".into(),
        ("policy.source", _) => "submit policy".into(),
        (_, Some((per @ ("per_user" | "per_job" | "total"), what))) => {
            format!("cap on {what} {}", per.replace("total", "in all").replace('_', " "))
        }
        _ => {
            let names = key.split('.').filter(|part| part.parse::<u32>().is_err());
            names.collect::<Vec<_>>().join(" ")
        }
    };
    words.replace("gpus", "GPUs").replace("cpus", "CPUs").replace("vram", "GPU memory") + &whose
}

impl Values {
    pub fn of(source: &Source, scenario: &Scenario) -> Result<Values, ConfigError> {
        let mut values = Values::default();
        values.collect_table("", &source.tree()?);
        for setting in Choice::of_scheduler(&scenario.config) {
            values.keys.insert(setting.path, setting.value);
        }
        Ok(values)
    }

    /// Whether any value lies inside `path`.
    pub fn is_table(&self, path: &str) -> bool {
        self.keys.keys().any(|key| key != path && is_within(key, path))
    }

    fn collect_table(&mut self, prefix: &str, table: &DeTable) {
        for (key, value) in table {
            match (prefix, &**key.get_ref()) {
                ("", "title" | "lesson" | "actions") => {}
                (_, "expect" | "tag") if prefix.starts_with("jobs.") => {}
                // A dot in a key must not make it pass for a setting of another table.
                (_, key) => self
                    .collect(format!("{prefix}{}", key.replace('.', "\u{2024}")), value.get_ref()),
            }
        }
    }

    fn collect(&mut self, path: String, value: &DeValue) {
        match value {
            DeValue::Table(table) => self.collect_table(&format!("{path}."), table),
            DeValue::Array(items) if items.iter().any(|item| item.get_ref().is_table()) => {
                for (nth, item) in items.iter().enumerate() {
                    let name = item.get_ref().get("name").and_then(|name| name.get_ref().as_str());
                    let named = name
                        .filter(|name| !name.contains('.'))
                        .map(|name| format!("{path}.{name}"))
                        .filter(|named| !self.entries.contains_key(named));
                    let entry = named.unwrap_or(format!("{path}.{nth}"));
                    self.entries.insert(entry.clone(), nth);
                    self.collect(entry, item.get_ref());
                }
            }
            other => {
                self.keys.insert(path, written(other));
            }
        }
    }
}

/// A value as one types it into a control. Only in a list does text need quotes.
fn written(value: &DeValue) -> String {
    match value {
        DeValue::String(text) => text.to_string(),
        DeValue::Integer(number) => number.to_string(),
        DeValue::Float(number) => number.to_string(),
        DeValue::Boolean(flag) => flag.to_string(),
        DeValue::Array(items) => {
            let quoted = |item: &DeValue| match item.as_str() {
                Some(text) => serde_json::Value::from(text).to_string(),
                None => written(item),
            };
            let items: Vec<String> = items.iter().map(|item| quoted(item.get_ref())).collect();
            format!("[{}]", items.join(", "))
        }
        DeValue::Datetime(_) | DeValue::Table(_) => String::new(),
    }
}
