//! A job's GPUs in Slurm's `tres_per_*` strings, both ways. Every card that the job would get shows
//! in one of them, also when `--vram`, a type or `[defaults]` only implies it.

use serde_json::Value;

use super::fields::{BadField, Fields, gather, is_native};
use crate::config::{Config, GresSpelling};
use crate::job::{Gpus, GresList, JobOptions, Request};
use crate::prelude::*;
use crate::units::{Mib, Vram};

pub(super) const FIELDS: [&str; 6] =
    ["tres_per_node", "tres_per_job", "tres_per_task", "tres_per_socket", "vram_mib", "gpu_share"];

impl GresSpelling {
    /// `gres:gpu:AMOUNT`, in this spelling.
    pub(super) fn gpu(self, amount: impl Display) -> String {
        self.of(&format!("gpu:{amount}"))
    }

    /// A list of resources, with each item in this spelling.
    pub(super) fn of(self, list: &str) -> String {
        let prefix = match self {
            GresSpelling::Colon => "gres:",
            GresSpelling::Slash => "gres/",
            GresSpelling::Bare => "",
        };
        let bare = |item| str::trim_start_matches(item, "gres:").trim_start_matches("gres/");
        list.split(',').map(|item| format!("{prefix}{}", bare(item))).collect::<Vec<_>>().join(",")
    }
}

/// A script reads the text, so a count must not hide behind zeros, signs or spaces.
fn is_plain(list: &str) -> bool {
    !list.contains([' ', '\t', '+', '='])
        && list.split([':', ',']).all(|word| word == "0" || !word.starts_with('0'))
}

/// The GPU fields of a job. `default_gpus` is how many it gets if it names no number.
pub(super) fn describe(config: &Config, options: &JobOptions, default_gpus: u32) -> Fields {
    let slurm = options.slurm.as_ref();
    let nodes = options.nodes.unwrap_or(1).max(1);
    let mut list = options.gres.clone().unwrap_or_default();
    let by_shards = list.shards.map(|count| config.shard.0.saturating_mul(count.into()));
    let vram = options.vram.or(list.vram).map(|vram| vram.size.0).or(by_shards);
    let typed = |gpus: Option<Gpus>| {
        gpus.map(|gpus| Gpus { kind: gpus.kind.or(options.gpu_type.clone()), ..gpus })
    };
    let mut per_job = typed(options.gpus.clone());
    let per_task = typed(slurm.and_then(|slurm| slurm.gpus_per_task.clone()));
    let mut per_node = list.gpus.take().or(options.gpus_per_node.clone());
    if is_native(options)
        && let Some(all) = &per_job
    {
        per_node = per_node.or(Some(Gpus { count: all.count.div_ceil(nodes), ..all.clone() }));
        per_job.take_if(|all| all.count.is_multiple_of(nodes));
    }
    let per_socket = typed(slurm.and_then(|slurm| slurm.parsed("gpus-per-socket")));
    if [&per_node, &per_job, &per_task, &per_socket].iter().all(|gpus| gpus.is_none()) {
        let count = default_gpus.max((vram.is_some() || options.gpu_type.is_some()).into());
        per_node = (count > 0).then_some(Gpus { count, kind: None });
    }
    list.gpus = typed(per_node).filter(|gpus| gpus.count > 0 || !is_native(options));
    let as_typed = slurm
        .and_then(|slurm| slurm.remark("gres"))
        .filter(|text| is_plain(text) && text.parse().as_ref() == Ok(&list));
    let spelling = config.policy.spelling;
    let spelled = || spelling.of(as_typed.unwrap_or(&list.to_string()));
    gather([
        ("tres_per_node", (list != GresList::default()).then(spelled).into()),
        ("tres_per_job", per_job.map(|gpus| spelling.gpu(gpus)).into()),
        ("tres_per_task", per_task.map(|gpus| spelling.gpu(gpus)).into()),
        ("tres_per_socket", per_socket.map(|gpus| spelling.gpu(gpus)).into()),
        ("vram_mib", vram.into()),
        ("gpu_share", (options.share || list.shards.is_some()).then_some(true).into()),
    ])
}

pub(super) fn of_request(config: &Config, request: &Request) -> Fields {
    let options = JobOptions {
        nodes: Some(request.nodes),
        gpus: Some(Gpus { count: request.gpus, kind: request.gpu_type.clone() }),
        gres: Some(GresList { counts: request.gres.clone(), ..GresList::default() }),
        vram: request.vram,
        share: request.share,
        ..JobOptions::default()
    };
    describe(config, &options, 0)
}

/// Sets all of a job's GPU options from the fields as the script left them.
pub(super) fn apply(
    options: &mut JobOptions,
    after: &Fields,
    changes: &Fields,
) -> Result<(), BadField<'static>> {
    let list = |field: &'static str| {
        let text = after.get(field).and_then(Value::as_str).unwrap_or("none");
        text.parse::<GresList>().map_err(|why| BadField { field, why })
    };
    let mut per_node = list("tres_per_node")?;
    let per_job = list("tres_per_job")?.gpus;
    let per_task = list("tres_per_task")?.gpus;
    if list("tres_per_socket")?.gpus.is_some() {
        if changes.contains_key("tres_per_socket") {
            let why = "Rota does not count sockets".into();
            return Err(BadField { field: "tres_per_socket", why });
        } else if per_job.is_none() && per_node.gpus.is_none() {
            per_node.gpus = options.slurm.as_ref().and_then(|slurm| slurm.gpus_by_sockets());
        }
    }
    let old = options.gres.take().unwrap_or_default();
    let in_list = per_node.vram.take().filter(|&vram| Some(vram) != old.vram);
    let sized = |mib: u64| Vram { size: Mib(mib), whole_gib: mib.is_multiple_of(1024) };
    options.vram = match changes.get("vram_mib") {
        Some(value) => value.as_u64().filter(|&mib| mib > 0).map(|mib| sized(mib.min(Mib::MAX.0))),
        None => in_list.or(options.vram).or(old.vram),
    };
    options.share = changes.get("gpu_share").map_or(options.share, |flag| *flag == true);
    options.gpus = per_job;
    // An uneven count shows in both fields, and the one that the script changed holds.
    if is_native(options) && options.gpus.is_some() && per_node.gpus.is_some() {
        if changes.contains_key("tres_per_node") {
            options.gpus = None;
        } else {
            per_node.gpus = None;
        }
    }
    (options.gpus_per_node, options.gpu_type) = (None, None);
    match &mut options.slurm {
        Some(slurm) => {
            let replaced = ["gres", "gpus", "gpus-per-node", "gpus-per-socket"];
            slurm.remarks.retain(|name, _| !replaced.contains(&&**name));
            if per_node != GresList::default() {
                slurm.remarks.insert("gres".into(), per_node.to_string());
            }
            if let Some(gpus) = &options.gpus {
                slurm.remarks.insert("gpus".into(), gpus.to_string());
            }
            slurm.gpus_per_task.clone_from(&per_task);
        }
        None => per_node.gpus = per_node.gpus.or(per_task.clone()),
    }
    let counts = [&options.gpus, &per_node.gpus, &per_task].into_iter().flatten();
    let wants_memory = in_list.is_some() || changes.get("vram_mib").is_some_and(Value::is_u64);
    let most = counts.map(|gpus| gpus.count).max();
    if most.map_or(!wants_memory && per_node.shards.is_none(), |most| most == 0) {
        options.gpus = Some(Gpus { count: 0, kind: None });
        options.vram = None;
        options.share = false;
        per_node.gpus = None;
    }
    options.gres =
        Some(per_node).filter(|list| *list != GresList::default() || !old.counts.is_empty());
    Ok(())
}
