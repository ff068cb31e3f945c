//! `rota book` and `rota unbook`, which edit the `[[bookings]]` of `rota.toml`.

use anyhow::{Result, anyhow, ensure};
use rota_core::command::{Caller, NewBooking};
use rota_core::config::ConfigError;
use rota_core::job::Begin;
use rota_core::state::State;
use rota_core::units::{Span, Time};
use rota_core::words::printable;
use toml_edit::{Array, ArrayOfTables, DocumentMut, Item, Table, TableLike, Value, value};

/// A start that was typed as the present minute has not passed.
const LEEWAY: Span = Span::from_secs(60);

/// Writes the booking's table. A booking of the same name that has ended makes way for it. An update
/// edits the table that is there, which keeps its comments and its booker.
pub fn put(
    document: &mut DocumentMut,
    state: &State,
    now: Time,
    caller: &Caller,
    booking: &NewBooking,
    is_update: bool,
) -> Result<()> {
    let NewBooking { name, users, account, gpus, vram, gpu_type, node, .. } = booking.clone();
    let time = |when: Begin| match when {
        Begin::At(time) => time,
        Begin::After(delay) => Time(0) + Span::from_secs((now + delay).secs()),
    };
    let has_passed = booking.at.is_some_and(|at| time(at) + LEEWAY < now);
    // An update may keep a start that has passed.
    let is_kept = || {
        let all = rota_core::view::bookings(state, now);
        is_update && all.iter().any(|old| *old.name == name && old.asked.at == booking.at)
    };
    ensure!(!has_passed || is_kept(), "booking `{}` would begin in the past", printable(&name));
    if state.has_past_booking(now, &name) {
        remove(document, "name", &name);
    }
    let written = |when: Option<Begin>| when.map(|when| state.written_time(time(when)));
    let by = (!state.is_admin(caller)).then(|| caller.user.to_string());
    let mut table = Table::new();
    table["name"] = value(name);
    if users.is_empty() && account.is_none() {
        table["users"] = value(Array::from_iter([&*caller.user]));
    } else if !users.is_empty() {
        table["users"] = value(Array::from_iter(users));
    }
    let texts = [
        ("account", account),
        ("vram", vram.map(|vram| vram.to_string())),
        ("gpu_type", gpu_type),
        ("node", node),
        ("at", written(booking.at)),
        ("for", booking.lasting.map(|lasting| lasting.to_string())),
        ("every", booking.every.clone()),
        ("from", written(booking.from)),
        ("until", written(booking.until)),
        ("by", by),
    ];
    table["gpus"] = value(i64::from(gpus));
    for (key, text) in texts {
        if let Some(text) = text {
            table[key] = value(text);
        }
    }
    if booking.preempts {
        table["preempt"] = value(true);
    }
    let all = document.entry("bookings").or_insert(ArrayOfTables::new().into());
    let is_same = |old: &Item| old.get("name").and_then(Item::as_str) == Some(&booking.name);
    if is_update
        && let Some(at) = (0..).map_while(|at: usize| all.get(at)).position(is_same)
        && let Some(old) = all.get_mut(at).and_then(Item::as_table_like_mut)
    {
        overwrite(old, table);
        return Ok(());
    }
    match all {
        Item::ArrayOfTables(tables) => tables.push(table),
        Item::Value(Value::Array(list)) => list.push(table.into_inline_table()),
        _ => return Err(anyhow!("`bookings` is not a list of tables")),
    }
    Ok(())
}

fn overwrite(old: &mut dyn TableLike, mut new: Table) {
    if let Some(by) = old.get("by") {
        new["by"] = by.clone();
    }
    let keys = old.iter().map(|(key, _)| key.to_owned());
    for key in keys.filter(|key| !new.contains_key(key)).collect::<Vec<_>>() {
        old.remove(&key);
    }
    for (key, mut item) in new {
        match (old.get_mut(&key).and_then(Item::as_value_mut), item.as_value_mut()) {
            (Some(was), Some(value)) => {
                *value.decor_mut() = was.decor().clone();
                *was = value.clone();
            }
            _ => drop(old.insert(&key, item)),
        }
    }
}

/// Removes the bookings in which the key has this value.
pub fn remove(document: &mut DocumentMut, key: &str, value: &str) {
    let stays = |table: &dyn TableLike| table.get(key).and_then(Item::as_str) != Some(value);
    match document.get_mut("bookings") {
        Some(Item::ArrayOfTables(tables)) => tables.retain(|table| stays(table)),
        Some(Item::Value(Value::Array(list))) => {
            list.retain(|entry| entry.as_inline_table().is_none_or(|table| stays(table)))
        }
        _ => {}
    }
}

/// The line of a table that was never written would mislead.
pub fn without_place(error: anyhow::Error) -> anyhow::Error {
    error.downcast::<ConfigError>().map_or_else(|other| other, |error| anyhow!(error.message))
}
