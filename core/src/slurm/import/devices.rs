//! `gres.conf`, and how it compares with the node lines. Where they disagree, the node line holds.

use super::gres::{Resource, Spellings};
use super::known;
use super::report::Report;
use super::syntax::{Field, Line};
use super::table::host_list;
use crate::config::MAX_CARDS;
use crate::hostlist;
use crate::prelude::*;
use crate::words::counted;

pub(super) struct Devices(Vec<Device>);

struct Device {
    /// `None` is whichever node reads the file.
    nodes: Option<BTreeSet<String>>,
    resource: Resource,
    paths: Vec<String>,
}

/// A node, as far as `gres.conf` concerns it.
pub(super) struct NodeGres {
    pub name: String,
    /// Several nodes may be parts of one machine.
    pub host: String,
    pub resources: Vec<Resource>,
    /// The cards that `gres.conf` passes over, by the numbers of their devices.
    pub unlisted: Vec<u32>,
}

impl Devices {
    pub fn read(lines: Vec<Line>, report: &mut Report) -> Devices {
        Devices(lines.into_iter().filter_map(|line| Device::read(line, report)).collect())
    }

    /// Reports what disagrees, and gives nodes the types and sizes that only `gres.conf` has.
    pub fn compare(mut self, nodes: &mut [NodeGres], types: &mut Spellings, report: &mut Report) {
        for device in &mut self.0 {
            types.unify(&mut device.resource, report);
        }
        self.place_local_devices(nodes, report);
        let mut by_node: BTreeMap<&str, Vec<&Device>> = BTreeMap::new();
        for device in &self.0 {
            for node in device.nodes.iter().flatten() {
                by_node.entry(node).or_default().push(device);
            }
        }
        let mut taken = BTreeSet::new();
        for node in nodes {
            let devices = by_node.remove(&*node.name).unwrap_or_default();
            for device in devices.iter().filter(|device| device.resource.is_gpu()) {
                let again = device.paths.iter().filter(|&p| !taken.insert((node.host.clone(), p)));
                if let Some(path) = again.min() {
                    let text = format!("{path} is given out twice on one host");
                    report.conflict_on(&node.name, &device.resource.at, text);
                }
            }
            node.find_unlisted(&devices, report);
            let names: BTreeSet<&str> = devices.iter().map(|d| &*d.resource.name).collect();
            for name in names {
                let listed = devices.iter().map(|d| &d.resource).filter(|r| r.name == name);
                node.compare(&listed.collect::<Vec<_>>(), report);
            }
        }
        for (node, devices) in by_node {
            for device in devices {
                report.conflict_on(node, &device.resource.at, "no node line has this name");
            }
        }
    }

    /// Gives each line without `NodeName` to the one node that it can mean.
    fn place_local_devices(&mut self, nodes: &[NodeGres], report: &mut Report) {
        let mut reported = BTreeSet::new();
        for device in self.0.iter_mut().filter(|device| device.nodes.is_none()) {
            let Resource { at, name, .. } = &device.resource;
            let has_it = |node: &&NodeGres| match device.resource.card_memory() {
                Some(_) => node.resources.iter().any(Resource::is_gpu),
                None => nodes.len() == 1 || node.resources.iter().any(|own| own.name == *name),
            };
            let holders: Vec<String> =
                nodes.iter().filter(has_it).map(|n| n.name.clone()).collect();
            let text = match holders.len() {
                0 => format!("{name} is in gres.conf, but on no node line"),
                2.. if !device.paths.is_empty() => format!(
                    "without NodeName, {} all draw on the same device paths; their counts are \
                     not compared",
                    host_list(&holders)
                ),
                _ => {
                    device.nodes = Some(holders.into_iter().collect());
                    continue;
                }
            };
            if reported.insert(name.clone()) {
                report.conflict(at, text);
            }
        }
    }
}

impl Device {
    fn read(line: Line, report: &mut Report) -> Option<Device> {
        let mut line = Line { fields: [vec![line.head.clone()], line.fields].concat(), ..line };
        let [nodes, name, kind, file, group, count] =
            ["NodeName", "Name", "Type", "File", "MultipleFiles", "Count"].map(|k| line.take(&[k]));
        if name.is_none() && !line.has("AutoDetect") {
            report.conflict(&line.head.at, "this line has no Name, and is skipped");
        }
        line.finish(&known::DEVICE, report);
        let name = name?;
        let nodes = match nodes {
            Some(list) => Some(report.checked(&list, hostlist::expand(&list.value))?),
            None => None,
        };
        let paths = match &file {
            Some(file) => report.checked(file, paths(file))?,
            None => Vec::new(),
        };
        // With neither files nor a count, a line only adds to what AutoDetect finds.
        file.as_ref().or(group.as_ref()).or(count.as_ref())?;
        let files = paths.len().max(1).to_string();
        let amount = count.as_ref().map_or(&*files, |count| &count.value);
        let kind = kind.as_ref().map(|kind| &*kind.value);
        let resource = Resource::new(&name, &name.value, kind, amount, report)?;
        if let Some(count) = count
            && resource.is_gpu()
            && !paths.is_empty()
            && resource.figure() != paths.len() as u64
        {
            report.conflict_in(&count, format!("File names {}", counted(paths.len(), "device")));
        }
        Some(Device { nodes: nodes.map(BTreeSet::from_iter), resource, paths })
    }
}

/// Paths have ranges as host lists do, but a host's name has no `/`.
fn paths(file: &Field) -> Result<Vec<String>, String> {
    let names = hostlist::expand(&file.value.replace('/', "_._"))
        .map_err(|_| "this is not a list of devices, such as /dev/nvidia[0-3]")?;
    Ok(names.iter().map(|name| name.replace("_._", "/")).collect())
}

impl NodeGres {
    /// A site keeps a card from jobs, as for a display, by leaving out its device.
    fn find_unlisted(&mut self, devices: &[&Device], report: &mut Report) {
        let gpus = || devices.iter().filter(|device| device.resource.is_gpu());
        let number = |path: &String| path.strip_prefix("/dev/nvidia")?.parse::<u32>().ok();
        let listed: BTreeSet<u32> = gpus().flat_map(|gpu| &gpu.paths).filter_map(number).collect();
        let Some(&last) = listed.last().filter(|&&last| (last as usize) < MAX_CARDS) else {
            return;
        };
        if gpus().all(|gpu| !gpu.paths.is_empty()) {
            self.unlisted = (0..last).filter(|number| !listed.contains(number)).collect();
        }
        if let Some(gpu) = gpus().next().filter(|_| !self.unlisted.is_empty()) {
            let text = "the devices that File passes over are in `exclude_gpus`, which counts as \
                nvidia-smi does; check that those are the same cards";
            report.changed_on(&self.name, &gpu.resource.at, text);
        }
    }

    /// `listed` is all that `gres.conf` has of one resource on this node.
    fn compare(&mut self, listed: &[&Resource], report: &mut Report) {
        let Some(&first) = listed.first() else { return };
        let name = &first.name;
        let own: Vec<&Resource> = self.resources.iter().filter(|own| own.name == *name).collect();
        let Some(at) = own.first().map(|own| own.at.clone()) else {
            if first.card_memory().is_some() {
                self.resources.extend(listed.iter().copied().cloned());
            } else {
                let text = format!("{name} is in gres.conf, but not on the node line");
                report.conflict_on(&self.name, &first.at, text);
            }
            return;
        };
        let is_typed = |all: &[&Resource]| all.iter().all(|one| one.kind.is_some());
        let by_type = is_typed(&own) && is_typed(listed);
        let (ours, theirs) = (tally(&own, by_type), tally(listed, by_type));
        if ours != theirs {
            let text = format!("the node line has {ours}, but {} has {theirs}", first.at);
            report.conflict_on(&self.name, &at, text);
        } else if first.is_gpu() && is_typed(listed) {
            // gres.conf also has the cards in the order of their devices.
            self.resources.retain(|own| !own.is_gpu());
            self.resources.extend(listed.iter().copied().cloned());
        }
    }
}

/// The totals as `gpu:a100:2,gpu:v100:1`, in one order whatever the order given.
fn tally(resources: &[&Resource], by_type: bool) -> String {
    let mut totals: BTreeMap<String, u64> = BTreeMap::new();
    for resource in resources {
        let name = match &resource.kind {
            Some(kind) if by_type => format!("{}:{kind}", resource.name),
            _ => resource.name.clone(),
        };
        let total = totals.entry(name).or_default();
        *total = match resource.card_memory() {
            Some(_) => resource.figure().max(*total),
            None => resource.figure().saturating_add(*total),
        };
    }
    totals.iter().map(|(name, total)| format!("{name}:{total}")).collect::<Vec<_>>().join(",")
}
