//! Why no node could run a job, ever or for now, with the nearest thing on offer.

use crate::cluster::{Card, ClosedReason, Cluster, Node};
use crate::job::{Request, Topic};
use crate::prelude::*;
use crate::schedule::{Misfit, Offer, PlacementRequest};
use crate::units::{Mib, Time};
use crate::words::{counted, listed, suggestion};

/// What a job asks of one resource, and how much of it a node has.
pub(crate) struct Shortage {
    pub needs: String,
    pub have: String,
}

impl Shortage {
    /// `None` if the misfit is not about an amount.
    pub fn of(placement: &PlacementRequest, misfit: Misfit) -> Option<Shortage> {
        let request = placement.request();
        let (needs, have) = match misfit {
            Misfit::Gpus(have) => (request.describe_gpus(placement.gpus()), have.to_string()),
            Misfit::Cpus(have) => (counted(request.cpus, "CPU"), have.to_string()),
            Misfit::Gres(name, have) => {
                (format!("{name}:{}", request.gres[name]), have.to_string())
            }
            Misfit::Mem(have) => {
                let size = request.host_memory().or(request.vram.map(|vram| vram.size));
                (
                    format!("{} of host memory", size.unwrap_or_default()),
                    Mib(have as u64).to_string(),
                )
            }
            Misfit::Partition | Misfit::Features | Misfit::Closed => return None,
        };
        Some(Shortage { needs, have })
    }
}

/// Why no known node, up or down, has what the request needs.
pub(crate) fn impossible(cluster: &Cluster, placement: &PlacementRequest) -> String {
    let why = lacking(cluster, &PlacementRequest { may_borrow: true, ..placement.clone() })
        .unwrap_or_else(|| {
            "the job would have to borrow what others own, and a job with --no-requeue never does"
                .into()
        });
    let narrowed = cluster.nodes.iter().any(|node| !placement.partition.has_node(&node.name));
    if narrowed { format!("in partition {}, {why}", placement.partition.name) } else { why }
}

fn lacking(cluster: &Cluster, placement: &PlacementRequest) -> Option<String> {
    let request = placement.request();
    let nodes = &cluster.nodes;
    let placement =
        &placement.unplaced(nodes, |at| Offer::later(&nodes[at], &nodes[at].installed))?;
    if let placed @ [_, ..] = &placement.placed[..] {
        let only = if placed.len() == 1 { "can take" } else { "can each take" };
        return Some(format!(
            "the job needs {} nodes, and only {} {only} its part; it asks for {request}",
            request.nodes,
            listed(placed)
        ));
    }
    let mut closest: Option<(Misfit, &Node)> = None;
    let mut eligible = Vec::new();
    for node in &cluster.nodes {
        let misfit = placement.fit(Offer::later(node, &node.installed)).err()?;
        if misfit > Misfit::Features {
            eligible.push(node);
        }
        if closest.is_none_or(|(best, _)| misfit > best) {
            closest = Some((misfit, node));
        }
    }
    let Some((misfit, node)) = closest else { return Some("there are no nodes".into()) };
    let gres = || nodes.iter().flat_map(|node| &node.gres).map(String::as_str);
    Some(match misfit {
        Misfit::Partition if request.nodelist.is_empty() && request.exclude.is_empty() => {
            "there are no nodes".into()
        }
        Misfit::Partition => "--nodelist and --exclude leave no node".into(),
        Misfit::Closed => closed(node, node.closed_reason(placement.spec, None)?, Time(0)),
        Misfit::Features => no_features(cluster, request),
        Misfit::Gpus(0) => no_card(&eligible, request),
        Misfit::Gres(name, _) if gres().all(|other| other != name) => {
            let nearest = suggestion(name, gres());
            format!("no node has a resource `{name}` (`gres` in rota.toml declares them){nearest}")
        }
        _ => {
            let Shortage { needs, have } = Shortage::of(placement, misfit)?;
            let some_ruled_out = nodes.len() > 1
                && !matches!(misfit, Misfit::Gpus(_))
                && (request.gpus > 0 || request.constraint.is_some());
            let kind = if some_ruled_out { "suitable node" } else { "node" };
            format!("no {kind} has {needs}; the most is {have}, on {}", node.name)
        }
    })
}

fn no_features(cluster: &Cluster, request: &Request) -> String {
    let wanted = request.constraint.as_ref().map(ToString::to_string).unwrap_or_default();
    let with_features = cluster.nodes.iter().filter(|node| !node.features.is_empty());
    let offers: BTreeSet<String> = with_features.map(|node| node.features.join("&")).collect();
    if offers.is_empty() {
        return format!("no node meets `{wanted}`: none has `features` in rota.toml");
    }
    format!("no node meets `{wanted}`; there are nodes with {}", listed(offers))
}

fn no_card(nodes: &[&Node], request: &Request) -> String {
    let cards = || nodes.iter().flat_map(|&node| node.cards.iter().map(move |card| (node, card)));
    let of_type = |(_, card): &(&Node, &Card)| {
        request.gpu_type.as_ref().is_none_or(|wanted| card.info.is_of_type(wanted))
    };
    let among =
        request.constraint.as_ref().map_or(String::new(), |c| format!(" on a node with {c}"));
    let kind = request.gpu_type.as_ref().map_or(String::new(), |kind| format!("{kind} "));
    let largest =
        cards().filter(of_type).min_by_key(|(_, card)| core::cmp::Reverse(card.info.vram));
    match (largest, request.vram) {
        (Some((node, card)), Some(vram)) if request.share => format!(
            "a share is exact, and no {kind}card{among} has {}M; the largest is {} ({}), with {}M",
            vram.size.0,
            node.card_id(card),
            card.info.kind,
            card.info.vram.0
        ),
        (Some((node, card)), Some(vram)) => format!(
            "no {kind}card{among} has {vram}; the largest is {} ({}), with {}",
            node.card_id(card),
            card.info.kind,
            card.info.vram.as_card()
        ),
        _ if cards().next().is_some() => {
            let kinds: BTreeSet<&Name> = cards().map(|(_, card)| &card.info.kind).collect();
            format!("there is no {kind}card{among}; there are cards of type {}", listed(kinds))
        }
        _ => {
            let noted = nodes.iter().find_map(|node| Some((&node.name, node.note.as_ref()?)));
            let why = noted.map_or(String::new(), |(node, note)| format!(" ({node}: {note})"));
            format!("there is no GPU{among}{why}; a job that asks for none can run")
        }
    }
}

/// Says so if all that could run the request is down, closed to it or set aside.
pub(crate) fn out_of_use(
    cluster: &Cluster,
    placement: &PlacementRequest,
    now: Time,
) -> Option<String> {
    let nodes = &cluster.nodes;
    let part = placement.unplaced(nodes, |at| Offer::idle(&nodes[at], now))?;
    Some(format!("what the job needs is out of use: {}", listed(troubles(nodes, &part, now))))
}

/// Why each node that has the hardware cannot give it now, whatever runs there.
pub(crate) fn troubles(
    nodes: &[Node],
    placement: &PlacementRequest,
    now: Time,
) -> impl Iterator<Item = String> {
    let has_hardware = |node: &&Node| {
        matches!(placement.fit(Offer::later(node, &node.installed)), Ok(_) | Err(Misfit::Closed))
    };
    let request = placement.request();
    let is_too_full =
        |card: &Card| card.info.suits(request) && card.too_little_for(request).is_some();
    let is_out = move |node: &&Node| {
        placement.fit(Offer::idle(node, now)).is_err() || node.cards.iter().any(is_too_full)
    };
    nodes.iter().filter(has_hardware).filter(is_out).filter_map(move |node| {
        if let Some(why) = node.why_unavailable() {
            return Some(format!("{} {why}", node.name));
        }
        if let Some(closure) = node.closed_reason(placement.spec, Some(now)) {
            return Some(closed(node, closure, now));
        }
        node.cards.iter().filter(|card| card.info.suits(request)).find_map(|card| {
            let id = node.card_id(card);
            match &card.set_aside {
                Some(why) => Some(format!("{id} is set aside ({why})")),
                None if let Some(left) = card.too_little_for(request) => Some(format!(
                    "{id} has only {} left beside a desktop or an ignored program",
                    left.rough()
                )),
                None => (request.slice()? > card.shareable)
                    .then(|| format!("{id} has only {} to share", card.shareable)),
            }
        })
    })
}

/// Says so if nodes that could run the job are closed to it because of its folder.
pub(crate) fn kept_off_by_folder(
    nodes: &[Node],
    placements: &[PlacementRequest],
    now: Time,
) -> Option<String> {
    let is_kept_off = |node: &&Node| {
        placements.iter().any(|placement| {
            node.closed_reason(placement.spec, Some(now)) == Some(ClosedReason::OtherFolder)
                && placement.fits_in(node, &node.installed)
        })
    };
    let names: Vec<&Name> = nodes.iter().filter(is_kept_off).map(|node| &node.name).collect();
    (!names.is_empty()).then(|| other_folder(&names))
}

fn other_folder(nodes: &[&Name]) -> String {
    format!(
        "{} {} not have the very folder that the job was submitted from (--snapshot takes the code along, and --any-folder takes any folder of that path)",
        listed(nodes),
        if nodes.len() == 1 { "does" } else { "do" }
    )
}

/// Why a job from this node runs only there.
pub(crate) fn confinement(node: &str, user: &str) -> String {
    format!(
        "A job submitted on {node} runs only there, unless an admin adds {user} to `speaks_for` under [nodes.{node}]"
    )
}

fn closed(Node { name, .. }: &Node, closure: ClosedReason, now: Time) -> String {
    let when = match closure.times() {
        Some((from, _)) if from > now => {
            format!("in {}, before the job is sure to end", (from - now).rough())
        }
        Some((_, until)) => format!("for {} more", (until - now).rough()),
        None => String::new(),
    };
    match closure {
        ClosedReason::Trusted => {
            format!(
                "{name} runs an admin's or a coordinator's job only if it came from the server or a trusted node"
            )
        }
        ClosedReason::NotListed => format!("{name} runs only the jobs of its `users`"),
        ClosedReason::TooLong(user, gap) => format!(
            "{name} takes jobs of others than {user} only between desk hours, with a --time of at most {gap}"
        ),
        ClosedReason::OtherFolder => other_folder(&[name]),
        ClosedReason::FilesOn(nodes) => format!(
            "{name} does not see the files that the job wrote on {} (`rota update` with --nodelist {name} starts it there without them)",
            listed(nodes)
        ),
        ClosedReason::PassedOver(why) => format!("{name} is passed over ({why})"),
        ClosedReason::Window(window) if window.reason.is_empty() => {
            format!("{name} has maintenance {when}")
        }
        ClosedReason::Window(window) => {
            format!("{name} has maintenance ({}) {when}", window.reason)
        }
        ClosedReason::DeskHours(user, _) => format!("{name} is {user}'s alone {when}"),
    }
}

/// What the nodes lack for a job that none could run.
pub(crate) fn shortage_topic(cluster: &Cluster, placement: &PlacementRequest) -> Topic {
    let nodes = cluster.nodes.iter();
    let misfits = nodes.filter_map(|node| placement.fit(Offer::later(node, &node.installed)).err());
    match misfits.max() {
        Some(Misfit::Features) => Topic::Feature,
        Some(Misfit::Mem(_)) => Topic::Memory,
        Some(Misfit::Gres(name, _))
            if cluster.nodes.iter().all(|node| node.gres_slot(name).is_none()) =>
        {
            Topic::Gres
        }
        _ => Topic::Hardware,
    }
}
