//! `sinfo`. Nodes that would print alike share a line.

use std::ffi::OsString;

use anyhow::Result;
use rota_core::config::PreemptMode;
use rota_core::hostlist::{compress as compress_hosts, expand as expand_hosts};
use rota_core::slurm::{Column, Fault, Parsed, ranges, short_span};
use rota_core::view::{GpuView, LabView, NodeState, NodeView, PartitionView};

use super::fault;
use super::jobs::or_null;
use super::output::{print_columns, print_time_of_day};
use super::squeue::{SortKey, seconds_between, sorted};
use crate::client::{Client, ClusterView};

const OPTIONS: &str = "all/a clusters/M= dead/d exact/e format/o= Format/O= hide iterate/i= local long/l Node/N noconvert nodes/n= noheader/h partition/p= \
    list-reasons/R reservation/T responding/r sort/S= states/t= summarize/s json? yaml?";

pub(super) struct Host<'a> {
    pub node: &'a NodeView,
    pub cards: Vec<&'a GpuView>,
}

struct NodeRow<'a> {
    lab: &'a LabView,
    partition: &'a PartitionView,
    hosts: Vec<&'a Host<'a>>,
}

/// A field's letter, name and heading, whether nodes that differ in it get lines of their own,
/// and its value.
type Field = (&'static str, &'static str, &'static str, bool, fn(&NodeRow) -> String);

const FIELDS: &[Field] = &[
    ("a", "available", "AVAIL", false, |_| "up".into()),
    ("A", "nodeai", "NODES(A/I)", false, |row| {
        row.tally().split('/').take(2).collect::<Vec<_>>().join("/")
    }),
    ("b", "features_act", "ACTIVE_FEATURES", true, |row| {
        or_null(row.hosts[0].node.features.join(","))
    }),
    ("B", "maxcpuspernode", "MAX_CPUS_PER_NODE", false, |_| "UNLIMITED".into()),
    ("c", "cpus", "CPUS", false, |row| row.least(|node| node.cpus)),
    ("C", "cpusstate", "CPUS(A/I/O/T)", false, |row| {
        let sum = |part: fn(&Host) -> i64| row.hosts.iter().map(|host| part(host)).sum::<i64>();
        let used = sum(|host| host.node.cpus_used);
        let free = sum(|host| host.node.cpus_free);
        let all = sum(|host| host.node.cpus);
        format!("{used}/{free}/{}/{all}", all - used - free)
    }),
    ("d", "disk", "TMP_DISK", false, |_| "0".into()),
    ("D", "nodes", "NODES", false, |row| row.hosts.len().to_string()),
    ("e", "freemem", "FREE_MEM", false, |row| row.least(|node| node.mem_free_mib)),
    ("E", "reason", "REASON", true, |row| {
        row.hosts[0].reason().map_or("none".into(), |(_, reason)| reason)
    }),
    ("f", "features", "AVAIL_FEATURES", true, |row| or_null(row.hosts[0].node.features.join(","))),
    ("F", "nodeaiot", "NODES(A/I/O/T)", false, |row| row.tally()),
    ("g", "groups", "GROUPS", true, |row| allowed_groups(row.partition).unwrap_or("all".into())),
    ("G", "gres", "GRES", true, |row| row.hosts[0].gres(false)),
    ("h", "oversubscribe", "OVERSUBSCRIBE", false, |_| "NO".into()),
    ("H", "timestamp", "TIMESTAMP", false, |_| "Unknown".into()),
    ("I", "priorityjobfactor", "PRIO_JOB_FACTOR", false, |_| "1".into()),
    ("l", "time", "TIMELIMIT", true, |row| {
        row.lab.max_time(row.partition).map_or("infinite".into(), short_span)
    }),
    ("L", "defaulttime", "DEFAULTTIME", true, |row| {
        row.partition.defaults.time.and_then(|limit| limit.0).map_or("n/a".into(), short_span)
    }),
    ("m", "memory", "MEMORY", false, |row| row.least(|node| node.mem_mib)),
    ("M", "preemptmode", "PREEMPT_MODE", true, |row| preempt_mode(row.lab, row.partition)),
    ("n", "nodehost", "HOSTNAMES", true, |row| row.hosts[0].node.name.to_string()),
    ("N", "nodelist", "NODELIST", false, |row| {
        compress_hosts(&row.hosts.iter().map(|host| &host.node.name).collect::<Vec<_>>())
    }),
    ("o", "nodeaddr", "NODE_ADDR", true, |row| row.hosts[0].node.name.to_string()),
    ("O", "cpusload", "CPU_LOAD", false, |_| "N/A".into()),
    ("p", "prioritytier", "PRIO_TIER", true, |row| row.lab.tier(row.partition).to_string()),
    ("P", "partition", "PARTITION", true, |row| {
        format!("{}{}", row.partition.name, if row.partition.is_default { "*" } else { "" })
    }),
    ("r", "root", "ROOT", false, |_| "no".into()),
    ("R", "partitionname", "PARTITION", true, |row| row.partition.name.to_string()),
    ("s", "size", "JOB_SIZE", false, |_| "1-infinite".into()),
    ("S", "allocnodes", "ALLOCNODES", false, |_| "all".into()),
    ("t", "statecompact", "STATE", true, |row| row.hosts[0].state().1.into()),
    ("T", "statelong", "STATE", true, |row| row.hosts[0].state().0.into()),
    ("u", "user", "USER", true, |row| {
        row.hosts[0].reason().map_or("Unknown".into(), |(user, _)| user)
    }),
    ("U", "userlong", "USER", true, |row| {
        row.hosts[0].reason().map_or("Unknown".into(), |(user, _)| user)
    }),
    ("v", "version", "VERSION", false, |_| super::VERSION.into()),
    ("V", "cluster", "CLUSTER", false, |_| "N/A".into()),
    ("w", "weight", "WEIGHT", true, |row| row.hosts[0].node.weight.to_string()),
    ("X", "sockets", "SOCKETS", false, |_| "1".into()),
    ("Y", "cores", "CORES", false, |row| row.least(|node| node.cpus)),
    ("Z", "threads", "THREADS", false, |_| "1".into()),
    ("z", "socketcorethread", "S:C:T", false, |row| format!("1:{}:1", row.least(|node| node.cpus))),
    ("", "comment", "COMMENT", false, |_| "(null)".into()),
    ("", "extra", "EXTRA", false, |_| "(null)".into()),
    ("", "port", "PORT", false, |_| "0".into()),
    ("", "statecomplete", "STATECOMPLETE", true, |row| row.hosts[0].state().0.into()),
    ("", "gresused", "GRES_USED", true, |row| row.hosts[0].gres(true)),
    ("", "allocmem", "ALLOCMEM", true, |row| row.hosts[0].node.mem_used_mib.to_string()),
];

/// What a partition without nodes shows for a field that describes one node.
fn without_nodes(letter: &str, name: &str) -> Option<&'static str> {
    Some(match (letter, name) {
        ("b" | "f" | "G", _) | (_, "gresused") => "(null)",
        ("t" | "T", _) | (_, "statecomplete") => "n/a",
        ("n" | "o", _) => "",
        ("w", _) | (_, "allocmem") => "0",
        ("E", _) => "none",
        ("u" | "U", _) => "Unknown",
        _ => return None,
    })
}

/// The unix groups that the partition is open to, unless it is open to everyone.
pub(super) fn allowed_groups(partition: &PartitionView) -> Option<String> {
    let groups = partition.users.as_ref()?.iter().filter_map(|name| name.strip_prefix('@'));
    Some(or_null(groups.collect::<Vec<_>>().join(",")))
}

pub(super) fn preempt_mode(lab: &LabView, partition: &PartitionView) -> String {
    let is_victim = lab.partitions.iter().any(|other| other.preempts.contains(&partition.name))
        || lab.qos.iter().any(|qos| !qos.preempts.is_empty());
    let implied = if is_victim { PreemptMode::Requeue } else { PreemptMode::Off };
    partition.preempt_mode.unwrap_or(implied).to_string().to_uppercase()
}

pub(super) fn hosts<'a>(nodes: &'a [NodeView], gpus: &'a [GpuView]) -> Vec<Host<'a>> {
    let cards = |node: &NodeView| {
        gpus.iter()
            .filter(|gpu| gpu.id.rsplit_once(':').is_some_and(|(name, _)| *name == *node.name))
            .collect()
    };
    nodes.iter().map(|node| Host { node, cards: cards(node) }).collect()
}

impl Host<'_> {
    /// The node's state, in full and abbreviated.
    pub fn state(&self) -> (&'static str, &'static str) {
        match (self.node.state, self.node.jobs.is_empty()) {
            (NodeState::Down, _) => ("down*", "down*"),
            (NodeState::Silent, true) => ("idle*", "idle*"),
            (NodeState::Silent, false) => ("mixed*", "mix*"),
            (NodeState::Drained, true) => ("drained", "drain"),
            (NodeState::Drained, false) => ("draining", "drng"),
            (NodeState::Up, true) => ("idle", "idle"),
            (NodeState::Up, false) if self.node.cpus_free > 0 => ("mixed", "mix"),
            (NodeState::Up, false) => ("allocated", "alloc"),
        }
    }

    /// Who took the node out of use, and why.
    pub fn reason(&self) -> Option<(String, String)> {
        let silent = matches!(self.node.state, NodeState::Down | NodeState::Silent)
            .then(|| "Not responding".into());
        let text = self.node.reason.clone().or(silent)?;
        let Some(rest) = text.strip_prefix("drained by ") else {
            return Some(("rota".into(), text));
        };
        let (user, reason) = rest.split_once(": ").unwrap_or((rest, "drained"));
        Some((user.into(), reason.into()))
    }

    /// `gpu:a100:2`, or of those in use `gpu:a100:1(IDX:0)`.
    pub fn gres(&self, in_use: bool) -> String {
        let mut kinds: Vec<&str> = self.cards.iter().map(|card| &*card.kind).collect();
        kinds.sort_unstable();
        kinds.dedup();
        let of_kind = |kind: &&str| {
            let cards = self.cards.iter().filter(|card| *card.kind == **kind);
            let cards = cards.filter(|card| !in_use || !card.jobs.is_empty());
            let indices: Vec<u32> =
                cards.filter_map(|card| card.id.rsplit(':').next()?.parse().ok()).collect();
            let which = if indices.is_empty() { "N/A".into() } else { ranges(&indices) };
            let kind = if *kind == "gpu" { String::new() } else { format!("{kind}:") };
            let which = if in_use { format!("(IDX:{which})") } else { String::new() };
            format!("gpu:{kind}{}{which}", indices.len())
        };
        let mut all: Vec<String> = kinds.iter().map(of_kind).collect();
        if !in_use {
            all.extend(self.node.gres.iter().map(|(name, count)| format!("{name}:{count}")));
        }
        or_null(all.join(","))
    }
}

impl NodeRow<'_> {
    fn show(&self, &(letter, name, _, _, value): &Field) -> String {
        match without_nodes(letter, name) {
            Some(text) if self.hosts.is_empty() => text.into(),
            _ => value(self),
        }
    }

    /// The least of the nodes' figures, with a `+` if some have more.
    fn least(&self, figure: fn(&NodeView) -> i64) -> String {
        let figures = || self.hosts.iter().map(|host| figure(host.node));
        let more = if figures().min() == figures().max() { "" } else { "+" };
        format!("{}{more}", figures().min().unwrap_or(0))
    }

    /// How many nodes are allocated, idle and otherwise, and the total.
    fn tally(&self) -> String {
        let count = |wanted: &dyn Fn(&NodeView) -> bool| {
            self.hosts.iter().filter(|host| wanted(host.node)).count()
        };
        let busy = count(&|node| !node.jobs.is_empty());
        let idle = count(&|node| node.jobs.is_empty() && node.state == NodeState::Up);
        let all = self.hosts.len();
        format!("{busy}/{idle}/{}/{all}", all - busy - idle)
    }
}

pub fn main(words: &[OsString]) -> Result<u8> {
    let Some((parsed, _)) = super::parse("sinfo", OPTIONS, words)? else { return Ok(0) };
    if parsed.has("all") && parsed.has("partition") {
        let why = "Conflicting options, -a and -p, specified. Please choose one or the other.";
        return Err(fault(why).into());
    }
    let client = Client::find()?;
    let pause = seconds_between(&parsed)?;
    loop {
        let status = print(&client, &parsed)?;
        let Some(secs) = pause else { return Ok(status) };
        say!("");
        std::thread::sleep(std::time::Duration::from_secs(secs));
    }
}

fn field(key: &str) -> Option<&'static Field> {
    FIELDS.iter().find(|&&(letter, name, ..)| key == letter || key == name)
}

fn print(client: &Client, parsed: &Parsed) -> Result<u8> {
    if parsed.has("reservation") {
        let bookings = client.cluster()?.bookings;
        return super::reservations::show::table(&bookings, !parsed.has("noheader")).map(|()| 0);
    }
    let lab = client.lab()?;
    let ClusterView { nodes, gpus, .. } = client.cluster()?;
    let columns = columns(parsed, &lab, &nodes)?;
    let hosts = hosts(&nodes, &gpus);
    let field_of = |column: &Column| {
        let key = &*column.field;
        if key.is_empty() {
            return Ok(None);
        }
        field(key).map(Some).ok_or_else(|| invalid_format(key))
    };
    let fields: Vec<Option<&Field>> = columns.iter().map(field_of).collect::<Result<_, _>>()?;
    let selects = selector(parsed)?;
    if super::json::is_wanted(parsed)? {
        return super::json::sinfo::print(parsed, hosts.iter().filter(|host| selects(host)))
            .map(|()| 0);
    }
    let mut groups: Vec<(Vec<String>, NodeRow)> = Vec::new();
    for partition in lab.partitions.iter().filter(|partition| {
        let lists = ["partition", super::clusters::ELSEWHERE].map(|option| parsed.list(option));
        lists.iter().flatten().all(|names| names.contains(&&*partition.name))
    }) {
        let members = hosts.iter().filter(|host| host.node.partitions.contains(&partition.name));
        // A partition that forwards its jobs has no nodes.
        if members.clone().next().is_none() && !parsed.has("Node") && !parsed.has("list-reasons") {
            let key = vec![format!("no nodes in {}", partition.name)];
            groups.push((key, NodeRow { lab: &lab, partition, hosts: Vec::new() }));
        }
        for host in members.filter(|host| selects(host)) {
            let row = NodeRow { lab: &lab, partition, hosts: vec![host] };
            let mut key = Vec::new();
            for &&(letter, _, _, splits, value) in fields.iter().flatten() {
                if splits || parsed.has("exact") && "cmYz".contains(letter) {
                    key.push(value(&row));
                }
            }
            if parsed.has("Node") {
                key.extend([host.node.name.to_string(), partition.name.to_string()]);
            }
            match groups.iter_mut().find(|(other, _)| *other == key) {
                Some((_, group))
                    if group.hosts.iter().any(|other| other.node.name == host.node.name) => {}
                Some((_, group)) => group.hosts.push(host),
                None => groups.push((key, row)),
            }
        }
    }
    if parsed.has("Node") {
        groups.sort_by_key(|(_, row)| {
            nodes.iter().position(|node| node.name == row.hosts[0].node.name)
        });
    }
    let key = |(_, row): &(_, NodeRow), field: &Field| match field.0 {
        "l" => SortKey::Number(lab.max_time(row.partition).map_or(u64::MAX, |span| span.0), 0),
        _ => SortKey::of(row.show(field).trim_end_matches('+').into()),
    };
    // `#P` is the partitions' own order, in which the rows are already.
    let groups = sorted(&groups, &parsed.last("sort").unwrap_or("").replace("#P", ""), field, key)?;
    if (parsed.has("long") || parsed.has("iterate")) && !parsed.has("noheader") {
        print_time_of_day()?;
    }
    let heading = |at: usize| fields[at].map_or("", |(_, _, heading, ..)| *heading);
    print_columns(&columns, parsed, heading, groups, |(_, row), at| {
        fields[at].map(|field| row.show(field)).unwrap_or_default()
    })?;
    Ok(0)
}

fn invalid_format(what: &str) -> Fault {
    fault(format!("Invalid node format specification: {what}"))
}

fn columns(parsed: &Parsed, lab: &LabView, nodes: &[NodeView]) -> Result<Vec<Column>, Fault> {
    let p = lab.partitions.iter().map(|partition| partition.name.len() + 1).fold(9, usize::max);
    let n = nodes.iter().map(|node| node.name.len()).fold(9, usize::max);
    let usual = match (parsed.has("long"), parsed.has("Node")) {
        _ if parsed.has("summarize") => format!("%{p}P %.5a %.10l %.16F %N"),
        (true, _) if parsed.has("list-reasons") => "%20E %12u %19H %6t %N".into(),
        _ if parsed.has("list-reasons") => "%20E %9u %19H %N".into(),
        (true, true) => format!("%{n}N %.6D %.{p}P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E"),
        (false, true) => format!("%{n}N %.6D %.{p}P %6t"),
        (true, false) => format!("%{p}P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N"),
        (false, false) => {
            std::env::var("SINFO_FORMAT").unwrap_or(format!("%{p}P %.5a %.10l %.6D %.6t %N"))
        }
    };
    let columns = match (parsed.last("Format"), parsed.last("format").unwrap_or(&usual)) {
        (Some(names), _) if !names.eq_ignore_ascii_case("all") => Column::by_names(names),
        (Some(_), _) | (None, "%all") => {
            let mut letters: Vec<String> =
                FIELDS.iter().map(|field| format!("%{}", field.0)).collect();
            letters.retain(|letter| letter.len() > 1);
            letters.sort_by_key(|letter| (letter.contains(char::is_uppercase), letter.clone()));
            Column::by_letters(&letters.join("|"))
        }
        (None, letters) => Column::by_letters(letters),
    };
    columns.map_err(|why| invalid_format(&why))
}

fn selector(parsed: &Parsed) -> Result<impl Fn(&Host) -> bool, Fault> {
    const STATES: [&str; 8] =
        ["idle", "allocated", "mixed", "down", "drained", "draining", "completing", "no_respond"];
    let names = parsed.last("nodes").map(expand_hosts).transpose().map_err(fault)?;
    let states: Option<Vec<String>> =
        parsed.list("states").map(|list| list.iter().map(|state| state.to_lowercase()).collect());
    let is_known = |state: &str| state == "all" || STATES.iter().any(|all| all.starts_with(state));
    if let Some(unknown) = states.iter().flatten().find(|state| !is_known(state)) {
        return Err(fault(format!("Bad state string: {unknown}")));
    }
    Ok(move |host: &Host| {
        let (state, _) = host.state();
        let is_away = state.ends_with('*');
        let has_state = |wanted: &String| {
            wanted == "all"
                || state.starts_with(wanted)
                || is_away && wanted.starts_with("no_")
                || state == "mixed" && ["idle", "alloc"].iter().any(|part| wanted.starts_with(part))
        };
        names.as_ref().is_none_or(|names| names.iter().any(|name| **name == *host.node.name))
            && states.as_ref().is_none_or(|states| states.iter().any(has_state))
            && (!parsed.has("list-reasons") || host.reason().is_some())
            && !parsed.has(if is_away { "responding" } else { "dead" })
    })
}
