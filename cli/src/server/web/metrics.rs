//! `/metrics`, for Prometheus. Names and labels are only ever added.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use rota_core::job::{JobState, Status};
use rota_core::sim::LiveSource;
use rota_core::view::{GpuState, GpuView, NodeState, NodeView};
use rota_core::words::printable;

pub const KIND: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const MIB: f64 = 1_048_576.0;

type Labels = Vec<(&'static str, String)>;

/// Figures with the same labels are added up.
fn add(
    registry: &mut Registry,
    name: &str,
    help: &str,
    figures: impl IntoIterator<Item = (Labels, f64)>,
) {
    let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
    for (labels, figure) in figures {
        // The library writes a label's value as it is given.
        let escaped = labels
            .into_iter()
            .map(|(key, value)| (key, printable(&value).replace('\\', r"\\").replace('"', "\\\"")));
        family.get_or_create(&escaped.collect()).inc_by(figure);
    }
    registry.register(name, help, family);
}

fn one_of<S: Copy + PartialEq + ToString, const N: usize>(
    labels: Labels,
    states: [S; N],
    present: S,
) -> impl Iterator<Item = (Labels, f64)> {
    states.into_iter().map(move |state| {
        ([labels.clone(), vec![("state", state.to_string())]].concat(), (state == present).into())
    })
}

pub(super) fn render(LiveSource { state, now, gpus, .. }: &LiveSource) -> String {
    let now = *now;
    let mut registry = Registry::with_prefix("rota");
    let nodes = rota_core::view::nodes(state, now);
    let card = |gpu: &GpuView| {
        vec![
            ("card", gpu.id.clone()),
            ("type", gpu.kind.to_string()),
            ("uuid", gpu.uuid.to_string()),
        ]
    };
    let mut of_cards = |name, help, figure: fn(&GpuView) -> Option<f64>| {
        let figures = gpus.iter().filter_map(|gpu| Some((card(gpu), figure(gpu)?)));
        add(&mut registry, name, help, figures)
    };
    of_cards("gpu_memory_total_bytes", "The card's memory", |gpu| Some(gpu.vram_mib as f64 * MIB));
    of_cards("gpu_memory_used_bytes", "The card's memory that is in use", |gpu| {
        Some(gpu.used_mib? as f64 * MIB)
    });
    of_cards("gpu_utilisation_ratio", "How busy the card is", |gpu| {
        Some(f64::from(gpu.utilisation?) / 100.0)
    });
    of_cards("gpu_idle", "1 if a job holds the card and does nothing with it", |gpu| {
        Some(gpu.idle.into())
    });
    of_cards("gpu_outside_processes", "The processes that Rota did not put on the card", |gpu| {
        Some(gpu.outside.len() as f64)
    });
    let states = [
        GpuState::Free,
        GpuState::Busy,
        GpuState::Outside,
        GpuState::Unhealthy,
        GpuState::Unavailable,
        GpuState::Reserved,
    ];
    let figures = gpus.iter().flat_map(|gpu| one_of(card(gpu), states, gpu.state));
    add(&mut registry, "gpu_state", "1 for the card's state", figures);

    let node = |node: &NodeView| vec![("node", node.name.to_string())];
    let mut of_nodes = |name, help, figure: fn(&NodeView) -> f64| {
        add(&mut registry, name, help, nodes.iter().map(|one| (node(one), figure(one))))
    };
    of_nodes("node_gpus", "The cards that jobs may have", |node| node.gpus as f64);
    of_nodes("node_gpus_free", "The cards that anyone could have now", |node| {
        node.gpus_free as f64
    });
    of_nodes("node_card_warning", "1 if the node has a note on its driver or its cards", |node| {
        node.note.is_some().into()
    });
    of_nodes("node_cpus", "The CPUs that jobs may have", |node| node.cpus as f64);
    of_nodes("node_cpus_free", "The CPUs that no job has", |node| node.cpus_free as f64);
    of_nodes("node_memory_bytes", "The host memory that jobs may have", |node| {
        node.mem_mib as f64 * MIB
    });
    of_nodes("node_memory_free_bytes", "The host memory that no job has asked for", |node| {
        node.mem_free_mib as f64 * MIB
    });
    let silence = |one: &NodeView| one.silent_since.map_or(0, |at| now.secs().saturating_sub(at));
    let figures = nodes.iter().map(|one| (node(one), silence(one) as f64));
    add(&mut registry, "node_silent_seconds", "For how long the node has been silent", figures);
    let states = [NodeState::Up, NodeState::Silent, NodeState::Down, NodeState::Drained];
    let figures = nodes.iter().flat_map(|one| one_of(node(one), states, one.state));
    add(&mut registry, "node_state", "1 for the node's state", figures);

    let whose = |job: &rota_core::job::Job| {
        vec![("user", job.spec.user.to_string()), ("account", job.spec.account.to_string())]
    };
    let none = [JobState::Pending, JobState::Running].map(|state| (state, 0));
    let counts = state.live_jobs().map(|job| (job.state(), job.count)).chain(none);
    let figures = counts.map(|(state, count)| (vec![("state", state.to_string())], count.into()));
    add(&mut registry, "jobs", "The jobs that wait or run", figures);
    let pending = || state.live_jobs().filter(|job| job.status == Status::Pending);
    let figures = pending().map(|job| (whose(job), job.count.into()));
    add(&mut registry, "user_jobs_pending", "The jobs that wait", figures);
    let running = state.running_jobs();
    let held = running.filter_map(|job| Some((whose(job), job.current_run()?.card_equivalents())));
    add(&mut registry, "user_gpus", "The cards held; a shared one counts as its fraction", held);
    let oldest = Gauge::<i64>::default();
    oldest.set(pending().map(|job| (now - job.submit).secs() as i64).max().unwrap_or(0));
    registry.register("longest_wait_seconds", "Since the oldest waiting job was submitted", oldest);

    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
    text
}
