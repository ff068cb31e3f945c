//! The parts of an action or a new person that lie elsewhere in a scenario's text.

use std::collections::BTreeSet;

use rota_core::sim::Scenario;
use toml_edit::{Array, DocumentMut, Item, TableLike, Value, value};

use crate::fault::Fault;

/// Gives the job's table a tag if it has none, and returns what an action then calls the job.
pub fn tag_job(document: &mut DocumentMut, handle: &str) -> Result<String, Fault> {
    let scenario = Scenario::read(&crate::playground::source(&document.to_string())?)?;
    let (entry, copy) = scenario.table_of(handle).ok_or(format!("there is no job {handle}"))?;
    let mut tables = document.get_mut("jobs").map(entries).unwrap_or_default();
    let text = |table: &dyn TableLike, key| Some(table.get(key)?.as_str()?.to_owned());
    let taken: BTreeSet<String> = tables.iter().filter_map(|table| text(*table, "tag")).collect();
    let table = tables.swap_remove(entry);
    let tag = text(table, "tag").unwrap_or_else(|| {
        let name = text(table, "name").unwrap_or_default();
        let stem = name.replace(|c: char| !c.is_alphanumeric(), "-");
        let stem = if stem.starts_with(char::is_alphabetic) { stem } else { format!("job{stem}") };
        let mut tag = stem.clone();
        for nth in 2.. {
            if !taken.contains(&tag) {
                break;
            }
            tag = format!("{stem}-{nth}");
        }
        table.insert("tag", value(&tag));
        tag
    });
    Ok(copy.map_or(format!("#{tag}"), |copy| format!("#{tag}[{copy}]")))
}

pub fn join_account(document: &mut DocumentMut, user: &str, account: &str) -> Option<()> {
    let accounts = document.get_mut("accounts")?.as_table_like_mut()?;
    let table = accounts.get_mut(account)?.as_table_like_mut()?;
    let users = table.entry("users").or_insert(value(Array::new()));
    if let Some(only) = users.as_str().map(str::to_owned) {
        *users = Item::Value(Array::from_iter([only]).into());
    }
    let users = users.as_array_mut()?;
    if users.iter().all(|other| other.as_str() != Some(user)) {
        users.push(user);
    }
    Some(())
}

/// The tables of a list, in either of the ways that TOML writes one.
pub fn entries(list: &mut Item) -> Vec<&mut dyn TableLike> {
    match list {
        Item::ArrayOfTables(tables) => {
            tables.iter_mut().map(|table| table as &mut dyn TableLike).collect()
        }
        Item::Value(Value::Array(values)) => values
            .iter_mut()
            .filter_map(|value| Some(value.as_inline_table_mut()? as &mut dyn TableLike))
            .collect(),
        _ => Vec::new(),
    }
}
