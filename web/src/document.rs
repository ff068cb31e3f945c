//! Changing a scenario's text on behalf of the page's controls, with its comments and layout kept.

use rota_core::sim::{Edit, FaultMessage};
use rota_core::text::plain_lines;
use rota_core::units::Span;
use toml_edit::{
    Array, ArrayOfTables, DocumentMut, InlineTable, Item, Key, Table, TableLike, Value,
};
use wasm_bindgen::prelude::*;

use crate::fault::Fault;
use crate::hands_on::{entries, join_account, tag_job};

/// The keys whose values are text, whatever they look like.
const TEXT_KEYS: [&str; 8] =
    ["name", "user", "account", "partition", "qos", "booking", "gpu_type", "source"];

#[wasm_bindgen]
pub fn edit(text: &str, edit: &str) -> Result<String, Fault> {
    let mut document = parse(text)?;
    let instant = |secs: f64| ("at", Value::from(Span((secs * 1000.0).round() as u64).to_string()));
    match serde_json::from_str(edit)? {
        Edit::Set { path, value } => {
            // A script keeps its white space.
            let value = if value.contains('\n') { &value } else { value.trim() };
            set(&mut document, &path, value)
                .ok_or(format!("the scenario has no place for `{path}`"))?
        }
        Edit::Job { at, values } => {
            let mut given: Vec<(&str, &str)> = values
                .iter()
                .map(|(key, value)| (&**key, value.trim()))
                .filter(|(_, value)| !value.is_empty())
                .collect();
            given.sort_by_key(|(key, _)| !["name", "user"].contains(key));
            let keys = given.into_iter().map(|(key, value)| (key, typed(key, value)));
            append(&mut document, "jobs", keys.chain([instant(at)]))?;
        }
        Edit::Action { at, user, verb, job, lasting } => {
            let job = tag_job(&mut document, &job)?;
            let mut keys = vec![
                instant(at),
                ("user", user.into()),
                ("do", verb.into()),
                ("jobs", Array::from_iter([job]).into()),
            ];
            if !lasting.trim().is_empty() {
                keys.push(("for", lasting.trim().into()));
            }
            append(&mut document, "actions", keys.into_iter())?;
        }
        Edit::Member { user, account } => join_account(&mut document, &user, &account)
            .ok_or(format!("the scenario has no account `{account}`"))?,
    }
    Ok(document.to_string())
}

#[wasm_bindgen]
pub fn rules_of(scenario: &str) -> Result<String, Fault> {
    let mut document = parse(scenario)?;
    document.retain(|key, _| !["title", "jobs", "actions", "lesson", "cases"].contains(&key));
    Ok(document.to_string().trim().to_owned() + "\n")
}

pub fn without_answers(lesson: &str) -> Result<String, Fault> {
    let mut document = parse(lesson)?;
    document.remove("lesson");
    for list in ["jobs", "actions"] {
        for table in document.get_mut(list).map(entries).unwrap_or_default() {
            table.remove("expect");
        }
    }
    Ok(document.to_string())
}

/// A scenario with the `[lesson]` of the lesson in `file`. If the scenario is no longer the one
/// that the lesson begins with, that one goes along as `start`.
#[wasm_bindgen]
pub fn with_lesson(scenario: &str, file: &str) -> Result<String, Fault> {
    let lesson = parse(file)?.remove("lesson").and_then(|item| item.into_table().ok());
    let mut lesson = lesson.ok_or("the file has no [lesson] table".to_owned())?;
    let start = match lesson.remove("start").as_ref().and_then(Item::as_str) {
        Some(start) => start.to_owned(),
        None => without_answers(file)?,
    };
    let scenario = without_answers(scenario)?;
    if scenario.trim() != start.trim() {
        let note =
            "# The scenario that the lesson begins with. Delete it to begin with the one above.\n";
        let mut key = Key::new("start");
        key.leaf_decor_mut().set_prefix(note);
        lesson.insert_formatted(&key, Item::Value(start.into()));
    }
    lesson.set_dotted(false);
    lesson.decor_mut().clear();
    let mut tail = DocumentMut::new();
    tail.insert("lesson", Item::Table(lesson));
    Ok(format!("{}\n\n{}", scenario.trim_end(), tail.to_string().trim_start()))
}

pub fn is_lesson(text: &str) -> bool {
    parse(text).is_ok_and(|document| document.contains_key("lesson"))
}

pub fn parse(text: &str) -> Result<DocumentMut, Fault> {
    let text = plain_lines(text);
    text.parse().map_err(|error: toml_edit::TomlError| {
        let before = error.span().and_then(|span| text.get(..span.start));
        let line = before.map(|before| 1 + before.matches('\n').count());
        Fault(FaultMessage { message: error.message().into(), line })
    })
}

/// A number, flag, list or table if it reads as one, and else text.
fn typed(key: &str, text: &str) -> Value {
    let value = text
        .parse::<Value>()
        .ok()
        .filter(|value| !TEXT_KEYS.contains(&key) && !value.is_datetime());
    value.unwrap_or_else(|| text.into())
}

fn remove_entry(list: &mut Item, nth: usize) {
    match list {
        Item::ArrayOfTables(tables) => drop(tables.remove(nth)),
        Item::Value(Value::Array(values)) => drop(values.remove(nth)),
        _ => {}
    }
}

/// Sets the key at `path`, in which a `name` or a position picks one of a list of tables. An empty
/// value removes the key, or the table that is picked.
fn set(document: &mut DocumentMut, path: &str, value: &str) -> Option<()> {
    let (parents, last) = path.rsplit_once('.')?;
    let mut keys = parents.split('.');
    let mut table: &mut dyn TableLike = document.as_table_mut();
    let mut is_nested = false;
    while let Some(key) = keys.next() {
        let mut new = Table::new();
        new.set_dotted(is_nested);
        // A new table goes above the jobs, where it is seen.
        new.set_position(0);
        let item = table.entry(key).or_insert(Item::Table(new));
        table = if item.is_table_like() {
            item.as_table_like_mut()?
        } else {
            let wanted = keys.next();
            let all = entries(item);
            let pick = wanted.unwrap_or(last);
            let named =
                all.iter().position(|entry| entry.get("name").and_then(Item::as_str) == Some(pick));
            let nth = named.or(pick.parse().ok()).filter(|&nth| nth < all.len())?;
            if wanted.is_none() {
                return value.is_empty().then(|| remove_entry(item, nth));
            }
            entries(item).into_iter().nth(nth)?
        };
        is_nested = true;
    }
    if value.is_empty() {
        table.remove(last);
    } else if let Some(old) = table.get_mut(last).and_then(Item::as_value_mut) {
        let decor = old.decor().clone();
        *old = typed(last, value);
        *old.decor_mut() = decor;
    } else {
        table.insert(last, Item::Value(typed(last, value)));
    }
    Some(())
}

fn append<'a>(
    document: &mut DocumentMut,
    list: &str,
    keys: impl Iterator<Item = (&'a str, Value)>,
) -> Result<(), Fault> {
    match document.entry(list).or_insert(ArrayOfTables::new().into()) {
        Item::ArrayOfTables(tables) => tables.push(Table::from_iter(keys)),
        Item::Value(Value::Array(values)) => values.push(InlineTable::from_iter(keys)),
        _ => return Err(format!("`{list}` must be a list of tables").into()),
    }
    Ok(())
}
