//! Rules B of a comparison, which are the scenario's rules with some differences.
//!
//! The page keeps B's text and the rules A from which it was made. Whatever has changed in A since
//! then changes in B too, unless B has changed that very setting.

use std::collections::{BTreeMap, BTreeSet};

use rota_core::sim::{Difference, RulesB};
use serde_json::{Map, Value};
use wasm_bindgen::prelude::*;

use crate::document::{parse, rules_of};
use crate::fault::Fault;
use crate::{lab, to_json};

/// Rules B for this scenario, given that they were `text` when rules A were `base`.
#[wasm_bindgen]
pub fn rules_b(scenario: &str, base: &str, text: &str) -> Result<String, Fault> {
    to_json(&follow(rules_of(scenario)?, base, text)?)
}

fn follow(now: String, base: &str, text: &str) -> Result<RulesB, Fault> {
    let data = |text| Ok::<Value, Fault>(serde_json::from_str(&lab::tables_of(text)?)?);
    let (was, mut a, old) = (data(base)?, data(&now)?, data(text)?);
    let b = merged(Some(&was), Some(&a), Some(&old)).unwrap_or_default();
    let text = if b == old {
        text.into()
    } else if base == text {
        now.clone()
    } else {
        let mut document = parse(text)?;
        if let toml_edit::Value::InlineTable(wanted) = as_toml(&b) {
            lab::follow(document.as_table_mut(), &wanted, 1);
        }
        document.to_string()
    };
    // Rules that name no node run on the scenario's.
    if let (None, Some(a)) = (b.get("nodes"), a.as_object_mut()) {
        a.remove("nodes");
    }
    Ok(RulesB { base: now, text, differences: differences(&a, &b) })
}

/// `b` with the changes from `was` to `a`. Where both have changed one value, `b` stands.
fn merged(was: Option<&Value>, a: Option<&Value>, b: Option<&Value>) -> Option<Value> {
    if b == was {
        return a.cloned();
    }
    match b? {
        b if a == was => Some(b.clone()),
        Value::Object(own) => {
            let keys = a.and_then(Value::as_object).into_iter().flat_map(Map::keys);
            let keys: BTreeSet<&String> = keys.chain(own.keys()).collect();
            let each = keys.into_iter().filter_map(|key| {
                let [was, a] = [was, a].map(|table| table?.get(key));
                Some((key.clone(), merged(was, a, own.get(key))?))
            });
            Some(Value::Object(each.collect()))
        }
        Value::Array(own) => {
            let [was, a] =
                [was, a].map(|list| list.and_then(Value::as_array).map_or(&[][..], |all| all));
            let (in_a, in_b) = (successors(was, a), successors(was, own));
            let kept = own.iter().enumerate().filter_map(|(at, item)| {
                match in_b.iter().position(|&next| next == Some(at)) {
                    Some(old) => merged(Some(&was[old]), Some(&a[in_a[old]?]), Some(item)),
                    None => Some(item.clone()),
                }
            });
            let is_new = |&(at, item): &(usize, &Value)| {
                !in_a.contains(&Some(at)) && !own.iter().any(|other| is_same_entry(item, other))
            };
            let added = a.iter().enumerate().filter(is_new).map(|(_, item)| item.clone());
            Some(Value::Array(kept.chain(added).collect()))
        }
        b => Some(b.clone()),
    }
}

fn is_same_entry(one: &Value, other: &Value) -> bool {
    one == other || one.get("name").is_some_and(|name| other.get("name") == Some(name))
}

/// Where each item of a list is after a change. Tables that have no name, and are in neither list
/// unchanged, are taken to have kept their order.
fn successors(before: &[Value], after: &[Value]) -> Vec<Option<usize>> {
    let mut left: Vec<usize> = (0..after.len()).collect();
    let mut take = |fits: &dyn Fn(&Value) -> bool| {
        left.iter().position(|&at| fits(&after[at])).map(|nth| left.remove(nth))
    };
    let mut all: Vec<_> = before.iter().map(|old| take(&|new| is_same_entry(old, new))).collect();
    let is_nameless = |item: &Value| item.is_object() && item.get("name").is_none();
    for (old, next) in before.iter().zip(&mut all) {
        if next.is_none() && is_nameless(old) {
            *next = take(&is_nameless);
        }
    }
    all
}

fn as_toml(value: &Value) -> toml_edit::Value {
    match value {
        Value::Object(table) => table.iter().map(|(key, value)| (key, as_toml(value))).collect(),
        Value::Array(items) => items.iter().map(as_toml).collect(),
        Value::String(text) => text.into(),
        other => other.to_string().parse().unwrap_or_else(|_| other.to_string().into()),
    }
}

fn differences(a: &Value, b: &Value) -> Vec<Difference> {
    let mut all = BTreeMap::new();
    for (side, rules) in [a, b].into_iter().enumerate() {
        collect(String::new(), rules, &mut |path, value| {
            all.entry(path).or_insert([None, None])[side] = Some(value);
        });
    }
    let differing = all.into_iter().filter(|(_, [a, b])| a != b);
    differing.map(|(setting, [a, b])| Difference { setting, a, b }).collect()
}

/// Calls `found` with the path and the text of each setting.
fn collect(path: String, value: &Value, found: &mut dyn FnMut(String, String)) {
    match value {
        // An empty section sets nothing, but an empty table within one declares its name.
        Value::Object(table) if !table.is_empty() || !path.contains('.') => {
            for (key, value) in table {
                let path = if path.is_empty() { key.clone() } else { format!("{path}.{key}") };
                collect(path, value, found);
            }
        }
        Value::Array(items) if items.iter().any(Value::is_object) => {
            for (nth, item) in (1..).zip(items) {
                let name = item.get("name").and_then(Value::as_str);
                collect(
                    name.map_or(format!("{path}[{nth}]"), |name| format!("{path}.{name}")),
                    item,
                    found,
                );
            }
        }
        Value::String(text) => found(path, text.clone()),
        other => found(path, as_toml(other).to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Rules B, and each difference as `setting: a -> b`.
    fn after(was: &str, a: &str, b: &str) -> (String, Vec<String>) {
        let Ok(rules) = follow(a.into(), was, b) else { panic!("the rules are not TOML") };
        let line = |Difference { setting, a, b }| {
            format!(
                "{setting}: {} -> {}",
                Option::unwrap_or_default(a),
                Option::unwrap_or_default(b)
            )
        };
        assert!(parse(&rules.text).is_ok(), "{}", rules.text);
        (rules.text, rules.differences.into_iter().map(line).collect())
    }

    const A: &str = "[scheduler]\norder = 'fifo'\n[limits]\nper_user = { gpus = 2 }\n\
        [nodes.ws1]\ngpus = [{ type = 'a', count = 4 }]\n[accounts.lab]\nusers = ['ann']\n\
        [[owners]]\naccount = 'lab'\ngpus = 1\n";

    #[test]
    fn every_change_to_a_reaches_b_which_keeps_its_difference_and_its_comments() {
        let b = A.replace("'fifo'", "'fairshare' # to try");
        for a in [
            A.replace("gpus = 2", "gpus = 4"),
            A.replace("[limits]\nper_user = { gpus = 2 }\n", ""),
            A.replace("count = 4", "count = 8"),
            A.replace("[[owners]]\naccount = 'lab'\ngpus = 1\n", ""),
            format!("admins = ['cy']\n{A}[nodes.ws2]\ncpus = 4\n[[bookings]]\nname = 'x'\n"),
        ] {
            let (text, differences) = after(A, &a, &b);
            assert_eq!(differences, ["scheduler.order: fifo -> fairshare"], "{a}");
            assert!(text.contains("# to try"), "{text}");
            assert_eq!(after(&a, &a, &text).1, differences, "{text}");
        }
    }

    #[test]
    fn a_setting_that_b_changed_or_removed_stays_so() {
        let a = A.replace("gpus = 2", "gpus = 4");
        let changed = after(A, &a, &A.replace("gpus = 2", "gpus = 3")).1;
        assert_eq!(changed, ["limits.per_user.gpus: 4 -> 3"]);
        let removed = after(A, &a, &A.replace("per_user = { gpus = 2 }", "")).1;
        assert_eq!(removed, ["limits.per_user.gpus: 4 -> "]);
    }

    #[test]
    fn both_sides_may_change_one_list() {
        let a = A.replace("count = 4", "count = 8").replace("'ann'", "'ann', 'bo'");
        let b = A.replace("type = 'a'", "type = 'h'").replace("'ann'", "'ann', 'cy'");
        let differences = after(A, &a, &b).1;
        assert_eq!(
            differences,
            [
                r#"accounts.lab.users: ["ann", "bo"] -> ["ann", "cy", "bo"]"#,
                "nodes.ws1.gpus[1].type: a -> h"
            ]
        );
    }
}
