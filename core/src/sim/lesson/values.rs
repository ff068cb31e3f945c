//! Every value of a scenario's rules and jobs, so that a lesson can tell what a student changed.

use toml::de::{DeTable, DeValue};

use super::Choice;
use crate::config::{ConfigError, Source};
use crate::prelude::*;
use crate::sim::Scenario;

/// Values as text, by paths such as `jobs.train.time`.
pub(super) type Values = BTreeMap<String, String>;

/// Whether `path` is `table`, or lies inside it.
pub(super) fn is_within(path: &str, table: &str) -> bool {
    path.strip_prefix(table).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

pub(super) fn of(source: &Source, scenario: &Scenario) -> Result<Values, ConfigError> {
    let mut values = Values::new();
    collect_table(&mut values, "", &source.tree()?);
    for setting in Choice::of_scheduler(&scenario.config) {
        values.insert(setting.path, setting.value);
    }
    Ok(values)
}

fn collect_table(values: &mut Values, prefix: &str, table: &DeTable) {
    for (key, value) in table {
        match (prefix, &**key.get_ref()) {
            ("", "title" | "lesson" | "actions") => {}
            (_, "expect") if prefix.starts_with("jobs.") => {}
            (_, key) => collect(values, format!("{prefix}{key}"), value.get_ref()),
        }
    }
}

fn collect(values: &mut Values, path: String, value: &DeValue) {
    match value {
        DeValue::Table(table) => collect_table(values, &format!("{path}."), table),
        DeValue::Array(items) if items.iter().any(|item| item.get_ref().is_table()) => {
            for (nth, item) in items.iter().enumerate() {
                let name = item.get_ref().get("name").and_then(|name| name.get_ref().as_str());
                let named = name
                    .map(|name| format!("{path}.{name}"))
                    .filter(|named| !values.contains_key(&format!("{named}.name")));
                collect(values, named.unwrap_or(format!("{path}.{nth}")), item.get_ref());
            }
        }
        other => {
            values.insert(path, written(other));
        }
    }
}

fn written(value: &DeValue) -> String {
    match value {
        DeValue::String(text) => text.to_string(),
        DeValue::Integer(number) => number.to_string(),
        DeValue::Float(number) => number.to_string(),
        DeValue::Boolean(flag) => flag.to_string(),
        DeValue::Array(items) => {
            let items: Vec<String> = items.iter().map(|item| written(item.get_ref())).collect();
            format!("[{}]", items.join(", "))
        }
        DeValue::Datetime(_) | DeValue::Table(_) => String::new(),
    }
}
