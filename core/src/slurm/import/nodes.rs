//! The `NodeName` and `NodeSet` lines.

use super::devices::{Devices, NodeGres};
use super::gres::{self, Resource, Spellings};
use super::report::{Place, Report};
use super::settings::Settings;
use super::syntax::{Field, Line};
use super::table::{Table, host_list};
use crate::config::MAX_NODES;
use crate::hostlist;
use crate::job::Constraint;
use crate::prelude::*;
use crate::units::Mib;
use crate::words::counted;

#[derive(Default)]
pub(super) struct Nodes {
    /// Each node's line, as a position in `lines`.
    declared: BTreeMap<String, usize>,
    lines: Vec<NodeLine>,
    sets: BTreeMap<String, Vec<String>>,
    pub gpu_types: Spellings,
    /// Nodes that are alike, with what their table holds.
    groups: Vec<(Vec<String>, Table)>,
}

/// What one line says of all its nodes.
struct NodeLine {
    at: Place,
    cpus: Option<u32>,
    mem: Option<Mib>,
    features: Vec<String>,
    weight: Option<u32>,
    addresses: BTreeMap<String, String>,
}

impl Nodes {
    pub fn read(
        lines: Vec<Line>,
        devices: Devices,
        settings: &Settings,
        report: &mut Report,
    ) -> Nodes {
        let (sets, lines): (Vec<_>, Vec<_>) = lines.into_iter().partition(|l| l.head.is("NodeSet"));
        let mut nodes = Nodes::default();
        let mut defaults = Vec::new();
        let mut gres = Vec::new();
        for line in lines.into_iter().filter_map(|line| line.over(&mut defaults)) {
            gres.extend(nodes.declare(line, settings, report).unwrap_or_default());
        }
        for line in sets {
            nodes.declare_set(line, report);
        }
        devices.compare(&mut gres, &mut nodes.gpu_types, report);
        nodes.group(gres, report);
        nodes
    }

    fn declare(
        &mut self,
        mut line: Line,
        settings: &Settings,
        report: &mut Report,
    ) -> Option<Vec<NodeGres>> {
        let head = line.head.clone();
        let names = report.checked(&head, hostlist::expand(&head.value))?;
        if self.declared.len() + names.len() > MAX_NODES {
            report.omit_field(&head, format!("Rota takes at most {MAX_NODES} nodes"));
            return None;
        }
        let resources = self.resources(&mut line, settings, report);
        let hosts = line.take(&["NodeHostname"]).map(|field| {
            report.plumbing(&field);
            one_each(&field, &names, report)
        });
        let line = NodeLine::read(line, &names, report);
        let mut nodes = Vec::new();
        for name in names {
            if let Some(&first) = self.declared.get(&name) {
                let at = &self.lines.get(first).unwrap_or(&line).at;
                report.conflict_on(&name, &head.at, format!("declared already, at {at}"));
                continue;
            }
            self.declared.insert(name.clone(), self.lines.len());
            let host = hosts.as_ref().unwrap_or(&line.addresses).get(&name).unwrap_or(&name);
            nodes.push(NodeGres { host: host.clone(), name, resources: resources.clone() });
        }
        self.lines.push(line);
        Some(nodes)
    }

    fn resources(
        &mut self,
        line: &mut Line,
        settings: &Settings,
        report: &mut Report,
    ) -> Vec<Resource> {
        let mut resources = line.take(&["Gres"]).map_or_else(Vec::new, |f| gres::parse(&f, report));
        for resource in &mut resources {
            self.gpu_types.unify(resource, report);
            if settings.resources.as_ref().is_some_and(|known| !known.contains(&resource.name)) {
                report.conflict(&resource.at, format!("GresTypes does not list {}", resource.name));
            }
        }
        resources
    }

    fn declare_set(&mut self, mut line: Line, report: &mut Report) {
        let mut members = line.take(&["Nodes"]).map_or_else(Vec::new, |f| self.named(&f, report));
        if let Some(feature) = line.take(&["Feature", "Features"]) {
            let has_it = |nth: usize| self.lines[nth].features.contains(&feature.value);
            members.extend(self.declared.iter().filter(|n| has_it(*n.1)).map(|n| n.0.clone()));
        }
        self.sets.insert(line.head.value.clone(), members);
        line.finish(&[], "a set of nodes", report);
    }

    /// The declared nodes that a list of hosts and sets names.
    pub fn named(&self, list: &Field, report: &mut Report) -> Vec<String> {
        if list.says(&["ALL"]) {
            return self.declared.keys().cloned().collect();
        } else if list.items().next().is_none() {
            return Vec::new();
        }
        let expanded = report.checked(list, hostlist::expand(list.value.trim_end_matches(',')));
        let mut names = BTreeSet::new();
        for name in expanded.into_iter().flatten().collect::<BTreeSet<_>>() {
            match self.sets.get(&name) {
                _ if self.declared.contains_key(&name) => names.extend([name]),
                Some(members) => names.extend(members.iter().cloned()),
                None => report.conflict_on(&name, &list.at, "no node line has this name"),
            }
        }
        names.into_iter().collect()
    }

    fn group(&mut self, nodes: Vec<NodeGres>, report: &mut Report) {
        let mut by_body: BTreeMap<String, usize> = BTreeMap::new();
        for node in nodes {
            let table = self.lines[self.declared[&node.name]].table(&node, report);
            let nth = *by_body.entry(table.body().into()).or_insert(self.groups.len());
            match self.groups.get_mut(nth) {
                Some((names, _)) => names.push(node.name),
                None => self.groups.push((vec![node.name], table)),
            }
        }
    }

    pub fn tables(self) -> Vec<Table> {
        let table = |(nth, (names, body)): (usize, (Vec<String>, Table))| {
            let mut header = Table::named("nodes", &host_list(&names));
            if nth == 0 {
                header
                    .comment("`cpus` and `mem` are the most that jobs may take. `gpus` is what a");
                header.comment("node is expected to have, by Slurm's names, until it first joins.");
                header.comment("From then on `rota gpus` gives the types that jobs must use.");
            }
            body.with_header(header)
        };
        self.groups.into_iter().enumerate().map(table).collect()
    }
}

impl NodeLine {
    fn read(mut line: Line, names: &[String], report: &mut Report) -> NodeLine {
        let read = NodeLine {
            at: line.head.at.clone(),
            cpus: cpus(&mut line, report),
            mem: memory(&mut line, report),
            features: features(&mut line, report),
            weight: line.take(&["Weight"]).and_then(|weight| weight.number(report)),
            addresses: line
                .take(&["NodeAddr"])
                .map_or_else(BTreeMap::new, |field| one_each(&field, names, report)),
        };
        if let Some(state) = line.take(&["State"]).filter(|s| !s.says(&["unknown", "idle", "up"])) {
            report.omit_field(&state, "a node takes jobs once it joins, until `rota drain`");
        }
        line.finish(&["Port", "BcastAddr", "TmpDisk", "Reason"], "a node", report);
        read
    }

    fn table(&self, node: &NodeGres, report: &mut Report) -> Table {
        let mut table = Table::new("nodes");
        table.set_number("cpus", self.cpus);
        table.set_text("mem", self.mem);
        gres::write(&node.name, &node.resources, &mut table, report);
        table.set_list("features", &self.features);
        table.set_number("weight", self.weight);
        table.set_text("address", self.addresses.get(&node.name).filter(|a| **a != node.name));
        table
    }
}

/// Pairs a line's nodes with a list of addresses. A single address serves them all.
fn one_each(list: &Field, names: &[String], report: &mut Report) -> BTreeMap<String, String> {
    // An IPv6 address is no host list.
    let values =
        hostlist::expand(&list.value).unwrap_or_else(|_| list.items().map(str::to_owned).collect());
    if values.len() != 1 && values.len() != names.len() {
        report.conflict_in(list, format!("the line has {}", counted(names.len(), "node")));
        return BTreeMap::new();
    }
    names.iter().cloned().zip(values.into_iter().cycle()).collect()
}

fn cpus(line: &mut Line, report: &mut Report) -> Option<u32> {
    let stated = line.take(&["CPUs", "Procs"]);
    let [boards, per_board, sockets, cores, threads] =
        ["Boards", "SocketsPerBoard", "Sockets", "CoresPerSocket", "ThreadsPerCore"]
            .map(|key| line.take(&[key])?.number::<u32>(report).filter(|&count| count > 0));
    let times = |a: u32, b: Option<u32>| a.saturating_mul(b.unwrap_or(1));
    let sockets = per_board.map(|count| times(count, boards)).or(sockets);
    let all_cores = times(sockets.unwrap_or(1), cores);
    let all_threads = times(all_cores, threads);
    let Some(field) = stated else { return sockets.or(cores).or(threads).map(|_| all_threads) };
    let cpus = field.number::<core::num::NonZeroU32>(report)?.get();
    // Slurm lets CPUs count sockets, cores or threads.
    if sockets.zip(cores).is_some_and(|(all, _)| ![all, all_cores, all_threads].contains(&cpus)) {
        report.conflict_in(&field, format!("its sockets, cores and threads make {all_threads}"));
    }
    Some(cpus)
}

fn memory(line: &mut Line, report: &mut Report) -> Option<Mib> {
    let (real, reserved) = (line.take(&["RealMemory"]), line.take(&["MemSpecLimit"]));
    // 1 is what Slurm assumes when it is not told.
    let real = real.and_then(|real| real.parsed::<Mib>(report)).filter(|&size| size > Mib(1));
    let Some(field) = reserved else { return real };
    match (real, field.parsed::<Mib>(report)) {
        (Some(real), Some(reserved)) if reserved < real => return Some(Mib(real.0 - reserved.0)),
        (Some(_), Some(_)) => report.conflict_in(&field, "this is no less than RealMemory"),
        (None, _) => report.omit_field(&field, "there is no RealMemory to take it from"),
        (Some(_), None) => {}
    }
    real
}

fn features(line: &mut Line, report: &mut Report) -> Vec<String> {
    let Some(field) = line.take(&["Features", "Feature"]) else { return Vec::new() };
    let (good, bad): (Vec<_>, Vec<_>) = field.items().partition(|f| Constraint::is_feature_name(f));
    for name in bad {
        report.omit_field(&field, format!("`{name}` cannot name a feature"));
    }
    good.into_iter().map(str::to_owned).collect()
}
