//! `--json`, in the shape of Slurm 22.05's OpenAPI plug-ins. Every key of Slurm's is there, and one
//! that has no value in Rota has what Slurm gives when it is unset.

pub mod sacct;
pub mod sinfo;
pub mod squeue;

use anyhow::Result;
use rota_core::slurm::{Fault, Parsed};
use rota_core::units::Time;
use serde_json::{Map, Value, json};

use super::{VERSION, fault};

const SCHEMA: &str = "v0.0.38";

/// `--yaml` gets JSON too, which every reader of YAML takes.
pub fn is_wanted(parsed: &Parsed) -> Result<bool, Fault> {
    match parsed.last("json").or(parsed.last("yaml")) {
        None => Ok(false),
        Some("" | SCHEMA) => Ok(true),
        Some(other) => {
            Err(fault(format!("there is no schema `{other}`; the only one is {SCHEMA}")))
        }
    }
}

/// `is_database` tells the plug-in of the accounts from that of the controller.
fn print(is_database: bool, key: &str, items: Vec<Value>) -> Result<()> {
    let (prefix, word) = if is_database { ("db", " DB") } else { ("", "") };
    let numbers: Vec<u32> = VERSION.split('.').filter_map(|part| part.parse().ok()).collect();
    let meta = json!({
        "plugin": {
            "type": format!("openapi/{prefix}{SCHEMA}"),
            "name": format!("Slurm OpenAPI{word} {SCHEMA}"),
        },
        "Slurm": {
            "version": { "major": numbers[0], "minor": numbers[1], "micro": numbers[2] },
            "release": VERSION,
        },
    });
    crate::render::print_json(&object(
        &[],
        [("meta", meta), ("errors", json!([])), (key, items.into())],
    ))
}

/// Each entry of `unset` is a value, and the keys that always have it.
fn object<const N: usize>(unset: &[(Value, &str)], known: [(&str, Value); N]) -> Value {
    let unset = unset
        .iter()
        .flat_map(|(value, keys)| keys.split_whitespace().map(|key| (key, value.clone())));
    unset.chain(known).map(|(key, value)| (key.into(), value)).collect::<Map<_, _>>().into()
}

/// Seconds since 1970, or 0.
fn time(at: Option<Time>) -> Value {
    at.map_or(0, Time::secs).into()
}

/// A uid or gid, which is null if this host does not know the user.
fn id(text: &str) -> Value {
    text.parse::<u32>().ok().into()
}
