//! The `NodeName` and `NodeSet` lines.

use super::devices::{Devices, NodeGres};
use super::gres::{self, Resource, Spellings};
use super::known;
use super::machines::{Machines, Whereabouts};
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
    pub machines: Machines,
    /// Each node's name in Rota, and its address.
    placed: BTreeMap<String, (String, Option<String>)>,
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
}

impl Nodes {
    pub fn read(
        lines: Vec<Line>,
        devices: Devices,
        settings: &Settings,
        report: &mut Report,
    ) -> Nodes {
        let (sets, lines): (Vec<_>, Vec<_>) = lines.into_iter().partition(|l| l.head.is("NodeSet"));
        let machines = Machines::new(&settings.host, settings.controller.as_ref());
        let mut nodes = Nodes { machines, ..Nodes::default() };
        let mut defaults = Vec::new();
        let mut gres = Vec::new();
        for line in lines.into_iter().filter_map(|line| line.over(&mut defaults)) {
            gres.extend(nodes.declare(line, settings, report).unwrap_or_default());
        }
        for line in sets {
            nodes.declare_set(line, report);
        }
        devices.compare(&mut gres, &mut nodes.gpu_types, report);
        if gres.iter().flat_map(|node| &node.resources).any(Resource::is_gpu) {
            report.by_default(
                "a node gives out every card that it finds, unless its `exclude_gpus` says otherwise, \
                 and calls their types as `rota gpus` does",
            );
        }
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
        let [hostnames, addresses] = ["NodeHostname", "NodeAddr"].map(|key| {
            line.take(&[key]).map_or_else(BTreeMap::new, |field| one_each(&field, &names, report))
        });
        let line = NodeLine::read(line, settings, report);
        let mut nodes = Vec::new();
        for name in names {
            if let Some(&first) = self.declared.get(&name) {
                let at = &self.lines.get(first).unwrap_or(&line).at;
                report.conflict_on(&name, &head.at, format!("declared already, at {at}"));
                continue;
            }
            self.declared.insert(name.clone(), self.lines.len());
            let [hostname, address] =
                [&hostnames, &addresses].map(|all| all.get(&name).map(|it| &**it));
            let placed = self
                .machines
                .place(&Whereabouts { name: &name, hostname, address, at: &head.at }, report);
            let host = placed.0.clone();
            self.placed.insert(name.clone(), placed);
            nodes.push(NodeGres { host, name, resources: resources.clone(), unlisted: Vec::new() });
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
        line.finish(&known::NODE_SET, report);
    }

    /// Rota's names for the nodes that a list of hosts and sets names.
    pub fn in_rota(&self, list: &Field, report: &mut Report) -> Vec<String> {
        self.named(list, report).iter().map(|name| self.placed[name].0.clone()).collect()
    }

    /// The declared nodes that a list of hosts and sets names.
    fn named(&self, list: &Field, report: &mut Report) -> Vec<String> {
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
        let mut by_host: BTreeMap<&str, Vec<&NodeGres>> = BTreeMap::new();
        for node in &nodes {
            by_host.entry(&node.host).or_default().push(node);
        }
        for node in &nodes {
            let Some(parts) = by_host.remove(&*node.host) else { continue };
            let mut table = match parts[..] {
                [_] => self.line_of(node).table(node, report),
                _ => self.joined(&parts, report),
            };
            table.set_text("address", self.placed[&node.name].1.as_ref());
            let nth = *by_body.entry(table.body().into()).or_insert(self.groups.len());
            match self.groups.get_mut(nth) {
                Some((names, _)) => names.push(node.host.clone()),
                None => self.groups.push((vec![node.host.clone()], table)),
            }
        }
    }

    fn line_of(&self, node: &NodeGres) -> &NodeLine {
        &self.lines[self.declared[&node.name]]
    }

    /// The table of a machine that Slurm had as several nodes.
    fn joined(&self, parts: &[&NodeGres], report: &mut Report) -> Table {
        let mut features = BTreeSet::new();
        for part in parts {
            let text = format!(
                "several nodes on one machine become the one node {}, with all its CPUs, memory and \
                 cards, and no other resource",
                part.host
            );
            report.changed_on(&part.name, &self.line_of(parts[0]).at, text);
            features.extend(&self.line_of(part).features);
        }
        let mut table = Table::new("nodes");
        table.set_list("features", features);
        table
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
    fn read(mut line: Line, settings: &Settings, report: &mut Report) -> NodeLine {
        let read = NodeLine {
            at: line.head.at.clone(),
            cpus: cpus(&mut line, settings, report),
            mem: memory(&mut line, report),
            features: features(&mut line, report),
            weight: line.take(&["Weight"]).and_then(|weight| weight.number(report)),
        };
        if let Some(state) = line.take(&["State"]).filter(|s| !s.says(&["unknown", "idle", "up"])) {
            report.omit_field(&state, "a node takes jobs once it joins, until `rota drain`");
        }
        line.finish(&known::NODE, report);
        read
    }

    fn table(&self, node: &NodeGres, report: &mut Report) -> Table {
        let mut table = Table::new("nodes");
        table.set_number("cpus", self.cpus);
        table.set_text("mem", self.mem);
        gres::write(&node.name, &node.resources, &mut table, report);
        table.set_list("features", &self.features);
        table.set_number("weight", self.weight);
        table.set_array("exclude_gpus", node.unlisted.iter().map(u32::to_string).collect());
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

/// The CPUs that jobs may take.
fn cpus(line: &mut Line, settings: &Settings, report: &mut Report) -> Option<u32> {
    let stated = line.take(&["CPUs", "Procs"]);
    let [boards, per_board, sockets, cores, threads] =
        ["Boards", "SocketsPerBoard", "Sockets", "CoresPerSocket", "ThreadsPerCore"]
            .map(|key| line.take(&[key])?.number::<u32>(report).filter(|&count| count > 0));
    let times = |a: u32, b: Option<u32>| a.saturating_mul(b.unwrap_or(1));
    let sockets = per_board.or(sockets).map(|count| times(count, boards)).or(boards);
    let all_cores = times(sockets.unwrap_or(1), cores);
    let all_threads = times(all_cores, threads);
    let cpus = match &stated {
        Some(field) => field.number::<core::num::NonZeroU32>(report).map(u32::from),
        None => sockets.or(cores).or(threads).map(|_| all_threads),
    };
    let at = &line.head.at.clone();
    let reserved = line.take(&["CoreSpecCount", "CpuSpecList"]).filter(|it| !it.value.is_empty());
    let Some(cpus) = cpus else {
        report.changed(at, "Slurm gave a node without CPUs one, and Rota gives it all that it has");
        return None;
    };
    // Slurm lets CPUs count sockets, cores or threads.
    let is_odd =
        sockets.zip(cores).is_some_and(|(all, _)| ![all, all_cores, all_threads].contains(&cpus));
    match &stated {
        Some(field) if is_odd => {
            report.conflict_in(field, format!("its sockets, cores and threads make {all_threads}"));
        }
        Some(field) if cpus < all_threads => {
            let how = format!("Rota's CPUs are threads, so jobs get {cpus} of {all_threads}");
            report.changed_in(field, how);
        }
        _ if threads > Some(1) && settings.sharing.by_core => {
            report.changed(
                at,
                "Slurm rounded a job's CPUs up to whole cores, and Rota counts threads",
            );
        }
        _ => {}
    }
    let Some(field) = reserved else { return Some(cpus) };
    let count = if field.is("CoreSpecCount") {
        field.number(report).map(|count| times(count, threads.filter(|_| cpus >= all_threads)))
    } else {
        let ids = hostlist::expand(&format!("cpu[{}]", field.value));
        report.checked(&field, ids).map(|ids| ids.len() as u32)
    };
    let left = cpus.saturating_sub(count.unwrap_or(0));
    if left == 0 {
        report.conflict_in(&field, "this leaves the node no CPU");
    }
    Some(if left == 0 { cpus } else { left })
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
