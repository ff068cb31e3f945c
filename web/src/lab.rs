//! Whole tables of a scenario as data, for the form that describes a lab.

use rota_core::sim::Scenario;
use toml_edit::{ArrayOfTables, InlineTable, Item, Table, TableLike, Value};
use wasm_bindgen::prelude::*;

use crate::document::parse;
use crate::fault::Fault;
use crate::playground::source;

/// The text's tables and values as JSON, in the text's order.
#[wasm_bindgen]
pub fn tables_of(text: &str) -> Result<String, Fault> {
    Ok(json_of_table(parse(text)?.as_table()))
}

/// Makes each section that `wanted` has read as it does there. What stays the same keeps its
/// comments and layout.
#[wasm_bindgen]
pub fn with_tables(text: &str, wanted: &str) -> Result<String, Fault> {
    let mut document = parse(text)?;
    for (section, new) in parse(wanted)?.iter() {
        let Some(new) = new.as_value() else { continue };
        if ["{}", "[]"].contains(&&*json(new)) {
            document.remove(section);
        } else {
            let depth = if section == "limits" { 1 } else { 2 };
            put(document.as_table_mut(), section, new, depth);
        }
    }
    Ok(document.to_string())
}

#[wasm_bindgen]
pub fn check_rules(rules: &str) -> Result<(), Fault> {
    Scenario::read(&source(rules)?)?;
    Ok(())
}

/// New tables get headings of their own down to `depth`, and are written inline below that.
fn put(table: &mut dyn TableLike, key: &str, new: &Value, depth: u8) {
    let fresh = match new {
        Value::InlineTable(_) if depth > 0 => Item::Table(heading(depth > 1)),
        Value::Array(_) if depth > 1 => Item::ArrayOfTables(ArrayOfTables::new()),
        _ => Item::Value(new.clone().decorated(" ", "")),
    };
    if !table.contains_key(key) {
        table.insert(key, fresh);
    }
    let Some(old) = table.get_mut(key) else { return };
    if let Some((old, new)) = old.as_table_like_mut().zip(new.as_inline_table()) {
        follow(old, new, depth.saturating_sub(1));
    } else if let Some((old, new)) = old.as_array_of_tables_mut().zip(new.as_array()) {
        let new: Vec<&InlineTable> = new.iter().filter_map(Value::as_inline_table).collect();
        // An entry that is gone must not leave its comments to the next.
        let mut gone = old.len().saturating_sub(new.len());
        old.retain(|entry| {
            let text = json_of_table(entry);
            let stays = gone == 0 || new.iter().any(|kept| json_of_table(*kept) == text);
            gone -= usize::from(!stays);
            stays
        });
        while old.len() < new.len() {
            old.push(heading(false));
        }
        for (old, new) in old.iter_mut().zip(new) {
            follow(old, new, 0);
        }
    } else if json_of_item(old) != json(new) {
        let decor = old.as_value().map(Value::decor).cloned();
        let mut new = new.clone();
        *new.decor_mut() = decor.unwrap_or_default();
        *old = Item::Value(new);
    }
}

pub fn follow(old: &mut dyn TableLike, new: &InlineTable, depth: u8) {
    let gone = old.iter().filter(|(key, _)| !new.contains_key(key));
    for key in gone.map(|(key, _)| key.to_owned()).collect::<Vec<_>>() {
        old.remove(&key);
    }
    for (key, value) in new {
        put(old, key, value, depth);
    }
}

/// A table with no position is written after the one before it in the same section.
fn heading(is_implicit: bool) -> Table {
    let mut table = Table::new();
    table.set_implicit(is_implicit);
    table
}

fn json_of_item(item: &Item) -> String {
    match item {
        Item::Value(value) => json(value),
        Item::Table(table) => json_of_table(table),
        Item::ArrayOfTables(tables) => list(tables.iter().map(|table| json_of_table(table))),
        Item::None => "null".into(),
    }
}

fn json_of_table(table: &dyn TableLike) -> String {
    let pairs = table.iter().map(|(key, item)| format!("{}:{}", quoted(key), json_of_item(item)));
    format!("{{{}}}", pairs.collect::<Vec<_>>().join(","))
}

fn json(value: &Value) -> String {
    match value {
        Value::InlineTable(table) => json_of_table(table),
        Value::Array(values) => list(values.iter().map(json)),
        Value::String(text) => quoted(text.value()),
        Value::Integer(number) => number.value().to_string(),
        Value::Float(number) => serde_json::Value::from(*number.value()).to_string(),
        Value::Boolean(flag) => flag.value().to_string(),
        Value::Datetime(time) => quoted(&time.value().to_string()),
    }
}

fn list(items: impl Iterator<Item = String>) -> String {
    format!("[{}]", items.collect::<Vec<_>>().join(","))
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
