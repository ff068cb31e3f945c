//! Between JSON and Lua's values. An empty table could be a list or a map, so it is left out.

use omnilua::{Lua, Result, Value};
use serde_json::Value as Json;

pub fn to_lua(lua: &Lua, json: &Json) -> Result<Value> {
    Ok(match json {
        Json::Null => Value::Nil,
        Json::Bool(flag) => Value::Boolean(*flag),
        Json::Number(number) => {
            number.as_i64().map_or(Value::Number(number.as_f64().unwrap_or(0.0)), Value::Integer)
        }
        Json::String(text) => Value::String(lua.create_string(text)?),
        Json::Array(items) => {
            let table = lua.create_table()?;
            for (at, item) in (1i64..).zip(items) {
                table.raw_set(at, to_lua(lua, item)?)?;
            }
            Value::Table(table)
        }
        Json::Object(entries) => {
            let table = lua.create_table()?;
            for (key, item) in entries {
                table.raw_set(&**key, to_lua(lua, item)?)?;
            }
            Value::Table(table)
        }
    })
}

/// Only for the runtime's own tables, which hold no cycle.
pub fn to_json(value: &Value) -> Result<Json> {
    Ok(match value {
        Value::Boolean(flag) => (*flag).into(),
        Value::Integer(number) => (*number).into(),
        Value::Number(number) => (*number).into(),
        Value::String(_) => text(value)?.into(),
        Value::Table(table) => match table.len()? {
            0 => {
                let mut entries = serde_json::Map::new();
                for (key, item) in table.raw_pairs()? {
                    let key = text(&key)?;
                    let item = to_json(&item)?;
                    if !item.is_null() {
                        entries.insert(key, item);
                    }
                }
                if entries.is_empty() { Json::Null } else { entries.into() }
            }
            length => (1..=length).map(|at| to_json(&table.raw_get(at)?)).collect::<Result<_>>()?,
        },
        _ => Json::Null,
    })
}

pub fn text(value: &Value) -> Result<String> {
    match value {
        Value::String(text) => Ok(String::from_utf8_lossy(&text.as_bytes()?).into_owned()),
        _ => Ok(String::new()),
    }
}
