//! Playing back what `rota doctor --report` recorded, through the stand-in NVML and a tree of files.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Component, Path};

use crate::{Lab, Value};

impl Lab {
    /// A lab with the reported machine's cards. Its server is not yet running.
    pub fn idle_replaying(report: &Value) -> Lab {
        let told = &report["told"];
        let flags: &[&str] = if told["nvml"]["can_cap"] == true { &["-DCAP"] } else { &[] };
        let lab = Lab::idle_on(&stand_in_text(told), "", flags);
        // A report comes from a stranger, and must not lead out of the lab's folder.
        let inside = |path: &str| {
            assert!(Path::new(path).components().all(|part| matches!(part, Component::Normal(_))));
            format!("system/{path}")
        };
        let files = &told["files"];
        for (link, target) in files["links"].as_object().unwrap() {
            let (link, target) = (lab.path(&inside(link)), lab.path(&inside(text(target))));
            fs::create_dir_all(&target).unwrap();
            if !link.exists() {
                fs::create_dir_all(link.parent().unwrap()).unwrap();
                std::os::unix::fs::symlink(target, link).unwrap();
            }
        }
        for folder in items(&files["folders"]) {
            fs::create_dir_all(lab.path(&inside(text(folder)))).unwrap();
        }
        for (path, content) in files["texts"].as_object().unwrap() {
            lab.write(&inside(path), text(content));
        }
        lab
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or("none")
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The file that `tests/fixtures/nvml.c` reads.
fn stand_in_text(told: &Value) -> String {
    let nvml = &told["nvml"];
    let status = if nvml.is_null() { -1 } else { nvml["error"].as_i64().unwrap_or(0) };
    let mut lines = vec![status.to_string()];
    if let Some(status @ 1..) = told["cu_init"].as_u64() {
        lines.push(format!("status cuda {status}"));
    }
    let cards = items(&nvml["cards"]);
    for (index, card) in cards.iter().enumerate() {
        if card["name"].as_str().is_none() {
            let status = card["error"].as_i64().or(card["name"]["error"].as_i64()).unwrap_or(-1);
            lines.push(format!("{status} none GPU-{index} 0 0 unknown"));
            continue;
        }
        for device in [card].into_iter().chain(items(&card["slices"])) {
            lines.extend(device_lines(device, text(&card["bus_id"])));
        }
        lines.extend(layout_lines(card, cards));
    }
    lines.join("\n") + "\n"
}

fn device_lines(device: &Value, bus: &str) -> Vec<String> {
    let (uuid, name) = (text(&device["uuid"]), text(&device["name"]));
    let mib = |bytes: &Value| bytes.as_u64().map(|bytes| bytes >> 20);
    let [total, taken, reserved] =
        ["total", "taken", "reserved"].map(|key| mib(&device["memory"][key]).unwrap_or(0));
    let mut lines = vec![format!("reserved {uuid} {reserved}")];
    let mut listed = 0;
    for (list, kind) in [("compute", 'C'), ("graphics", 'G'), ("mps", 'M')] {
        for process in items(&device[format!("{list}_processes")]) {
            let size = mib(&process[1]);
            listed += size.unwrap_or(0);
            let size = size.map_or("-1".into(), |size| size.to_string());
            // The test's own process stands for them all, since it is alive and no job's.
            lines.push(format!("process {uuid} {kind} {} {size}", std::process::id()));
        }
    }
    let unlisted = taken.saturating_sub(reserved + listed);
    lines.push(format!("0 {bus} {uuid} {total} {unlisted} {name}"));
    for (fact, key) in [
        ("minor", "minor"),
        ("busy", "utilisation"),
        ("mode", "compute_mode"),
        ("ecc", "uncorrected_errors"),
        ("numa", "numa_node"),
    ] {
        lines.extend(device[key].as_u64().map(|value| format!("{fact} {uuid} {value}")));
    }
    if device["has_failed_remapping"] == true {
        lines.push(format!("remap {uuid} failed"));
    }
    lines
}

fn layout_lines(card: &Value, all: &[Value]) -> BTreeSet<String> {
    let uuid = text(&card["uuid"]);
    let cpus: Vec<u64> = items(&card["near_cpus"]).iter().filter_map(Value::as_u64).collect();
    let ranges = cpus.chunk_by(|a, b| a + 1 == *b);
    let mut lines: BTreeSet<String> = ranges
        .map(|range| format!("near {uuid} {} {}", range[0], range[range.len() - 1]))
        .collect();
    for end in items(&card["link_ends"]) {
        let other = all.iter().find(|other| !end.is_null() && other["bus_id"] == *end);
        if end.is_null() || other.is_some() {
            lines.insert(format!(
                "link {uuid} {}",
                other.map_or("switch", |one| text(&one["uuid"]))
            ));
        }
    }
    for (index, level) in card["common_ancestors"].as_object().unwrap() {
        let other = text(&all[index.parse::<usize>().unwrap()]["uuid"]);
        lines.insert(format!("apart {uuid} {other} {}", level.as_u64().unwrap_or(0)));
    }
    lines
}
