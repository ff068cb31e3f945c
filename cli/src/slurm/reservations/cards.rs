//! From a reservation's nodes, partition and TRES to the cards that a booking asks for.

use std::collections::BTreeSet;

use rota_core::command::NewBooking;
use rota_core::hostlist::{compress, expand};
use rota_core::slurm::split_list;
use rota_core::view::{BookingView, LabView, NodeView};

use super::Rejection::{self, Refused, Usage};
use super::settings::{CARDS_ONLY, Setting, Settings};
use super::show::nodes_of;
use crate::client::ClusterView;

/// How much a reservation asks for.
#[derive(Default)]
struct Size {
    nodes: Option<usize>,
    /// With their type.
    gpus: Option<(u32, Option<String>)>,
}

/// Says how many cards the booking has and where they may be, unless this is an update that says
/// nothing of them. Returns the number of nodes, if one was asked for.
pub fn set(
    booking: &mut NewBooking,
    settings: &Settings,
    old: Option<&BookingView>,
    lab: &LabView,
    cluster: &ClusterView,
) -> Result<Option<usize>, Rejection> {
    let mut size = Size::asked(settings)?;
    let names_place = settings.get("nodes").or(settings.get("partitionname")).is_some();
    if !names_place && size.nodes.is_none() && size.gpus.is_none() {
        let why = "Nodes, NodeCnt, TRES or PartitionName must be specified";
        return old.map(|_| None).ok_or(Usage(why.into()));
    }
    let nodes = match old {
        Some(old) if !names_place => allowed(old, cluster),
        _ => named(settings, old, lab, cluster)?,
    };
    // A reservation that is moved keeps its size, unless it goes from whole nodes to other `Nodes`.
    if let Some(old) = old
        && size.nodes.is_none()
        && size.gpus.is_none()
        && (settings.get("nodes").is_none() || !has_whole_nodes(old, cluster))
    {
        size.gpus = Some((old.gpus, old.gpu_type.clone()));
    }
    let counts: BTreeSet<u32> = nodes.iter().map(|node| node.gpus as u32).collect();
    let Some(&each) = counts.first() else {
        return Err(Usage("A reservation is of cards, and those nodes have none".into()));
    };
    if size.gpus.is_none() {
        booking.vram = None;
    }
    (booking.gpus, booking.gpu_type) = match (size.gpus, size.nodes) {
        (_, Some(count)) if count > nodes.len() => {
            return Err(Refused("Requested node configuration is not available".into()));
        }
        (Some(gpus), _) => gpus,
        (None, Some(count)) if counts.len() == 1 => (each * count as u32, None),
        (None, Some(count)) if count < nodes.len() => {
            let why = "The nodes differ in their number of cards; give Nodes or TRES=gres/gpu=N";
            return Err(Usage(why.into()));
        }
        (None, _) => (nodes.iter().map(|node| node.gpus as u32).sum(), None),
    };
    if names_place || old.is_none() {
        let is_everywhere = nodes.len() == with_cards(cluster).count();
        booking.node = (settings.get("nodes").is_some() || !is_everywhere)
            .then(|| compress(&nodes.iter().map(|node| &node.name).collect::<Vec<_>>()));
    }
    Ok(size.nodes)
}

impl Size {
    fn asked(settings: &Settings) -> Result<Size, Rejection> {
        let count = |setting: &Setting, text: &str, what| {
            text.parse::<u32>().ok().filter(|&count| count > 0).ok_or_else(|| setting.invalid(what))
        };
        let mut size = Size::default();
        if let Some(setting) = settings.get("nodecnt").or(settings.get("nodecount")) {
            size.nodes = Some(count(setting, setting.value, "node count")? as usize);
        }
        let Some(setting) = settings.get("tres") else { return Ok(size) };
        for item in split_list(setting.value) {
            let (kind, number) = item.split_once('=').ok_or_else(|| setting.invalid("TRES"))?;
            let (kind, gpu_type) = kind.split_once(':').map_or((kind, None), |(a, b)| (a, Some(b)));
            match (&*kind.to_ascii_lowercase(), gpu_type) {
                ("node", None) => size.nodes = Some(count(setting, number, "TRES")? as usize),
                ("gres/gpu", _) if size.gpus.is_some() => {
                    return Err(setting.unsupported("make a reservation for each type of card"));
                }
                ("gres/gpu", _) => {
                    size.gpus = Some((count(setting, number, "TRES")?, gpu_type.map(Into::into)))
                }
                _ => return Err(setting.unsupported(CARDS_ONLY)),
            }
        }
        Ok(size)
    }
}

fn with_cards(cluster: &ClusterView) -> impl Iterator<Item = &NodeView> {
    cluster.nodes.iter().filter(|node| node.gpus > 0)
}

fn has_whole_nodes(booking: &BookingView, cluster: &ClusterView) -> bool {
    let names = nodes_of(booking);
    let nodes = cluster.nodes.iter().filter(|node| names.contains(&&*node.name));
    nodes.map(|node| node.gpus as u32).sum::<u32>() <= booking.gpus
}

/// The nodes that a booking's cards may be on.
fn allowed<'a>(booking: &BookingView, cluster: &'a ClusterView) -> Vec<&'a NodeView> {
    let names = booking.asked.node.as_deref().and_then(|list| expand(list).ok());
    let is_named =
        |node: &&NodeView| names.as_ref().is_none_or(|all| all.contains(&node.name.to_string()));
    with_cards(cluster).filter(is_named).collect()
}

/// The nodes that `Nodes` and `PartitionName` give. Without either, they are the default partition's.
fn named<'a>(
    settings: &Settings,
    old: Option<&BookingView>,
    lab: &LabView,
    cluster: &'a ClusterView,
) -> Result<Vec<&'a NodeView>, Rejection> {
    let list = settings.value("nodes");
    let partition = match settings.value("partitionname") {
        Some(name) => {
            let found = lab.partitions.iter().find(|partition| *partition.name == *name);
            Some(found.ok_or(Refused("Invalid partition name specified".into()))?)
        }
        None => lab.partitions.iter().find(|partition| partition.is_default && list.is_none()),
    };
    let is_within = |node: &NodeView| partition.is_none_or(|it| node.partitions.contains(&it.name));
    if list.is_none_or(|list| list.eq_ignore_ascii_case("all")) {
        return Ok(with_cards(cluster).filter(|node| is_within(node)).collect());
    }
    let invalid = || Refused("Invalid node name specified".into());
    let mut names: Vec<String> = old.into_iter().flat_map(nodes_of).map(Into::into).collect();
    for setting in settings.each("nodes") {
        let given = expand(setting.value).map_err(|_| invalid())?;
        if !given.iter().all(|name| cluster.nodes.iter().any(|node| *node.name == **name)) {
            return Err(invalid());
        }
        setting.edit(&mut names, given);
    }
    let nodes = cluster.nodes.iter().filter(|node| names.iter().any(|name| **name == *node.name));
    let checked = nodes.map(|node| match node {
        _ if node.gpus == 0 => {
            Err(Usage(format!("A reservation is of cards, and {} has none", node.name)))
        }
        _ if !is_within(node) => Err(Usage(format!("{} is not in that partition", node.name))),
        _ => Ok(node),
    });
    checked.collect()
}
