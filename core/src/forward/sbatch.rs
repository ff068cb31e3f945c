//! A job's request as options for another cluster's `sbatch`.

use crate::config::{Forward, RemoteCard};
use crate::job::{GresList, JobOption, OptionKind, Request, Spec};
use crate::prelude::*;
use crate::units::Span;
use crate::words::listed;

/// The options that ask the other cluster for this job. An error says why none can.
pub fn sbatch_options(forward: &Forward, spec: &Spec) -> Result<Vec<String>, String> {
    let given: Vec<(&JobOption, String)> = spec.as_options().given().collect();
    check_portable(spec, given.iter().find_map(|(option, _)| option.why_not_forwarded))?;
    let request = &spec.request;
    let CardChoice { kind, feature } = card_for(forward, request)?;
    let gpus =
        |count: u32| kind.as_ref().map_or(count.to_string(), |kind| format!("{kind}:{count}"));
    let slurm = spec.slurm.as_deref();
    let per_task =
        slurm.and_then(|slurm| slurm.gpus_per_task.as_ref()).map(|each| gpus(each.count));
    let for_job = request.gpus > 0 && per_task.is_none();
    // Every Slurm knows --gres, and only some know --gpus.
    let is_even = request.gpus.is_multiple_of(request.nodes);
    let on_each = (for_job && is_even).then(|| format!("gpu:{}", gpus(request.gpus_at(0))));
    let licences: GresList = slurm.and_then(|slurm| slurm.parsed("licenses")).unwrap_or_default();
    let counted = request.gres.iter().filter(|(name, _)| !licences.counts.contains_key(*name));
    let gres = on_each.into_iter().chain(counted.map(|(name, count)| format!("{name}:{count}")));
    let constraint = match (request.constraint.as_ref().map(ToString::to_string), feature) {
        (Some(own), Some(cards)) => Some(format!("({own})&({cards})")),
        (own, cards) => own.or(cards),
    };
    let tasks = slurm.and_then(|slurm| slurm.task_count(request.nodes, request.gpus));
    let cpus_per_gpu = slurm.and_then(|slurm| slurm.cpus_per_gpu);
    let cpus_per_task = slurm.and_then(|slurm| slurm.cpus_per_task).or_else(|| {
        let on_first = crate::job::spread(tasks.unwrap_or(1), request.nodes, 0).max(1);
        Some(request.cpus / on_first)
            .filter(|&cpus| cpus > 1 && cpus_per_gpu.is_none() && !request.exclusive)
    });
    let warning = spec.warning.map(|warning| {
        let whom = if warning.command_only || slurm.is_none() { "B:" } else { "" };
        format!("{whom}{}@{}", warning.signal, warning.before.secs())
    });
    let number = |value: Option<u32>| value.map(|value| value.to_string());
    let remark = |name| slurm.and_then(|slurm| slurm.remark(name)).map(String::from);
    let minutes = |span: Span| span.0.div_ceil(60_000).max(1).to_string();
    let by_tasks = slurm.and_then(|slurm| slurm.tasks_per_gpu);
    let valued = [
        ("job-name", Some(spec.name.to_string())),
        ("nodes", number(Some(request.nodes))),
        ("ntasks", number(tasks)),
        ("ntasks-per-node", number(slurm.and_then(|slurm| slurm.tasks_per_node))),
        ("cpus-per-task", number(cpus_per_task)),
        ("cpus-per-gpu", if cpus_per_task.is_none() { number(cpus_per_gpu) } else { None }),
        ("gres", gres.reduce(|all, one| format!("{all},{one}"))),
        ("gpus", (for_job && !is_even).then(|| gpus(request.gpus))),
        ("gpus-per-task", per_task),
        ("gpu-bind", remark("gpu-bind").or(by_tasks.map(|tasks| format!("single:{tasks}")))),
        ("distribution", remark("distribution")),
        ("constraint", constraint),
        ("mem", request.host_memory().map(|size| format!("{}M", size.0))),
        ("licenses", remark("licenses")),
        ("time", request.time_limit.map(minutes)),
        ("time-min", slurm.and_then(|slurm| slurm.parsed("time-min")).map(minutes)),
        ("signal", warning),
    ];
    let mut all = forward.options.clone();
    all.extend(valued.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value?))));
    for (option, value) in given {
        match (option.sbatch_option, option.kind) {
            (Some(name), OptionKind::Flag) => all.push(format!("--{name}")),
            (Some(name), _) => all.push(format!("--{name}={value}")),
            (None, _) => {}
        }
    }
    if slurm.is_some_and(|slurm| slurm.overcommits) {
        all.push("--overcommit".into());
    }
    Ok(all)
}

/// `why_not` is the reason of the job's first option that keeps it in the lab.
fn check_portable(spec: &Spec, why_not: Option<&str>) -> Result<(), String> {
    let conventions = spec.conventions();
    let why = if conventions.only_holds_nodes {
        "only batch jobs are forwarded"
    } else if spec.is_confined {
        "a job is forwarded only from a machine that speaks for its user (`speaks_for`)"
    } else if spec.pipes.input {
        "a forwarded job gets no input; add </dev/null to say that it needs none"
    } else if let Some(why) = why_not {
        why
    } else if spec.request.nodes > 1 && !conventions.has_head_node {
        "a job on several nodes must be an sbatch script that starts its tasks with srun"
    } else if spec.from_untrusted {
        "an admin's or a coordinator's job must come from the server or a trusted node"
    } else {
        return Ok(());
    };
    Err(why.into())
}

#[derive(Default)]
struct CardChoice {
    kind: Option<String>,
    feature: Option<String>,
}

/// The type and the features to ask for: the smallest type that will do, or any feature that will.
fn card_for(forward: &Forward, request: &Request) -> Result<CardChoice, String> {
    let wanted = || request.gpu_type.iter().flat_map(|kinds| kinds.split('|'));
    let is_of_type = |card: &&RemoteCard| {
        let names = || card.kind.iter().chain(&card.feature);
        request.gpu_type.is_none()
            || wanted().any(|kind| names().any(|name| name.eq_ignore_ascii_case(kind)))
    };
    let has_memory = |card: &&RemoteCard| request.vram.is_none_or(|vram| vram.is_met_by(card.vram));
    let mut suitable = forward.gpus.iter().filter(is_of_type).filter(has_memory).peekable();
    match (suitable.peek().copied(), request.vram) {
        (_, None) if request.gpu_type.is_none() => Ok(CardChoice::default()),
        (None, None) => Ok(CardChoice { kind: wanted().next().map(Into::into), feature: None }),
        (Some(RemoteCard { kind: kind @ Some(_), feature, .. }), _) => {
            Ok(CardChoice { kind: kind.clone(), feature: feature.clone() })
        }
        (Some(_), _) => {
            let untyped = suitable.filter(|card| card.kind.is_none());
            let features = untyped.filter_map(|card| card.feature.clone());
            let feature = features.reduce(|all, one| format!("{all}|{one}"));
            Ok(CardChoice { kind: None, feature })
        }
        (None, Some(_)) if forward.gpus.is_empty() => {
            let why = "--vram needs a table of the cluster's cards, `forward.gpus` in rota.toml; \
                --gpu-type does not";
            Err(why.into())
        }
        (None, Some(_)) => {
            let offers = forward.gpus.iter().map(|card| {
                let name = card.kind.as_deref().or(card.feature.as_deref()).unwrap_or("cards");
                format!("{name} with {}", card.vram)
            });
            Err(format!("there is no {}, only {}", &request.describe_gpus(1)[2..], listed(offers)))
        }
    }
}
