//! What the drivers and the kernel told a probe, before Rota made anything of it. `rota doctor
//! --report` holds this, and the tests play it back through a stand-in for NVML and a tree of files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use serde::Serialize;
use serde_json::{Value, json};

use super::nvml::{Device, Error, List, Nvml};
use super::system_path;
use crate::sys::locked;

/// What has been read below the system's root, by relative path.
#[derive(Default, Serialize)]
pub struct Files {
    texts: BTreeMap<PathBuf, String>,
    links: BTreeMap<PathBuf, PathBuf>,
    folders: BTreeSet<PathBuf>,
}

/// `None` unless this process is recording.
static FILES: Mutex<Option<Files>> = Mutex::new(None);

pub fn record_files() {
    *locked(&FILES) = Some(Files::default());
}

pub fn recorded_files() -> Files {
    locked(&FILES).take().unwrap_or_default()
}

pub fn note_text(path: &Path, text: &str) {
    note(path, |files, path| drop(files.texts.insert(path, text.into())));
}

pub fn note_link(path: &Path, target: &Path) {
    note(path, |files, path| files.links.extend(relative(target).map(|target| (path, target))));
}

pub fn note_folder(path: &Path) {
    note(path, |files, path| files.folders.extend([path]));
}

fn note(path: &Path, add: impl FnOnce(&mut Files, PathBuf)) {
    if let Some(files) = &mut *locked(&FILES)
        && let Some(path) = relative(path)
    {
        add(files, path);
    }
}

/// Only what describes the machine is kept, and nothing from a process's own folder in `/proc`.
fn relative(path: &Path) -> Option<PathBuf> {
    let path = path.strip_prefix(system_path("")).ok()?;
    ["sys", "proc/driver", "proc/sys"].iter().any(|top| path.starts_with(top)).then(|| path.into())
}

/// A call's value, or `{"error": CODE}`.
pub fn answer(result: Result<impl Serialize, Error>) -> Value {
    result.map_or_else(|Error(code)| json!({ "error": code }), |value| json!(value))
}

/// The card with this index, and how it lies to the `others`.
pub fn card(nvml: &Nvml, index: u32, others: &[u32]) -> Value {
    answer(nvml.device(index).map(|card| {
        let others = others.iter().filter(|&&other| other != index);
        let ancestors: BTreeMap<u32, Value> = others
            .map(|&at| (at, answer(nvml.device(at).and_then(|other| card.common_ancestor(other)))))
            .collect();
        let mut all = device(card);
        all["near_cpus"] = answer(card.near_cpus());
        all["link_ends"] = json!(card.link_ends());
        all["common_ancestors"] = json!(ancestors);
        all["slices"] = json!(card.slices().map(|all| Vec::from_iter(all.into_iter().map(device))));
        all
    }))
}

fn device(device: Device) -> Value {
    json!({
        "name": answer(device.name()),
        "uuid": answer(device.uuid()),
        "bus_id": answer(device.bus_id()),
        "minor": answer(device.minor()),
        "instances": answer(device.instances()),
        "memory": answer(device.memory()),
        "utilisation": answer(device.utilisation()),
        "compute_mode": answer(device.compute_mode()),
        "uncorrected_errors": answer(device.uncorrected_errors()),
        "has_failed_remapping": answer(device.has_failed_remapping()),
        "numa_node": answer(device.numa_node()),
        "compute_processes": answer(device.processes(List::Compute)),
        "graphics_processes": answer(device.processes(List::Graphics)),
        "mps_processes": answer(device.processes(List::Mps)),
    })
}
