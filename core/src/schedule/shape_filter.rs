//! Which queues might still start or preempt in a pass. The filter decides nothing: it only spares
//! a quick pass the queues for which `PlacementRequest::fit` would say no. The property tests check
//! that a quick pass decides as a full one does.

use smallvec::SmallVec;

use super::order::{Candidate, Turn};
use super::place::fit::{cards_in, has_features, might_fit};
use super::table::queues::Shape;
use super::{Blocked, Inputs, Pass, PassSnapshot, QueueKey};
use crate::cluster::amounts::{Amounts, CPUS};
use crate::cluster::{Holding, Node};
use crate::job::{Request, Spec};
use crate::prelude::*;
use crate::units::{Span, Time};

pub(crate) struct ShapeFilter<'a> {
    inputs: Inputs<'a>,
    /// The shapes that might start on what is free. By address, for looking up.
    pub with_room: Vec<&'a Shape>,
    /// Whether `with_room` has been narrowed to what the reservations leave.
    allows_for_reservations: bool,
    /// One for each kind of job that has been asked about.
    preemptable_rooms: Vec<PreemptableRoom<'a>>,
    /// A group's queues are asked about in a row.
    last_asked: Option<(&'a Spec, usize)>,
    has_preemptors: bool,
    any_has_victims: Option<bool>,
    /// The queues that have found neither room nor victims, each with its job's likely length.
    blocked: Vec<(&'a QueueKey, Span)>,
    /// The number of the pass's decisions that the filter allows for.
    as_of: usize,
}

/// What the jobs of one account, QOS, list of partitions and set of bookings could have by preempting.
struct PreemptableRoom<'a> {
    like: &'a Spec,
    /// Each node with a possible victim, and its room without them all. For a job that needs cards,
    /// and for one that does not.
    rooms: [Vec<(usize, Amounts)>; 2],
}

impl<'a> ShapeFilter<'a> {
    pub fn new(inputs: Inputs<'a>, snapshot: &PassSnapshot) -> ShapeFilter<'a> {
        let free_cpus = (0..snapshot.nodes.len()).map(|at| snapshot.offer(at).room[CPUS]);
        let most = free_cpus.max().unwrap_or(0);
        let shapes = inputs.jobs.queues().shapes();
        let mut filter = ShapeFilter {
            inputs,
            with_room: shapes.filter(|shape| i64::from(shape.request.cpus) <= most).collect(),
            allows_for_reservations: false,
            preemptable_rooms: Vec::new(),
            last_asked: None,
            has_preemptors: inputs.has_preemptors(),
            any_has_victims: None,
            blocked: Vec::new(),
            as_of: snapshot.decisions(),
        };
        filter.retain_shapes(snapshot, |_, _| true);
        filter.with_room.sort_unstable_by_key(|&shape| core::ptr::from_ref(shape));
        filter
    }

    /// A preemption or a reservation that moves can make room, so each decision calls for a new look.
    pub fn renew(&mut self, snapshot: &PassSnapshot) {
        if self.as_of != snapshot.decisions() {
            *self = ShapeFilter::new(self.inputs, snapshot);
        }
    }

    pub fn is_empty(&mut self, snapshot: &PassSnapshot) -> bool {
        if !self.with_room.is_empty() || !self.has_preemptors {
            return self.with_room.is_empty();
        }
        let jobs = self.inputs.jobs;
        let any = self.any_has_victims.unwrap_or_else(|| {
            jobs.queues().groups().any(|heads| {
                let Some(&(_, first)) = heads.keys().next() else { return false };
                let room = self.room_for(snapshot, &jobs.record(first).spec);
                room.rooms.iter().any(|rooms| !rooms.is_empty())
                    && heads.values().any(|key| room.suits(snapshot, &key.shape.request))
            })
        });
        !*self.any_has_victims.insert(any)
    }

    pub fn passes(&mut self, snapshot: &PassSnapshot, next: Candidate<'a>) -> bool {
        (self.has_room(&next.key.shape)
            || (self.has_preemptors && self.has_victims(snapshot, next)))
            && !self.is_known_blocked(snapshot, next)
    }

    /// Notes that the job cannot start, and that no limit has a part in that. The same then goes for
    /// other users' jobs that are like it, unless a node tells users apart.
    pub fn note_blocked(&mut self, snapshot: &PassSnapshot, turn: Turn<'a>) {
        let is_personal =
            |node: &Node| node.users.is_some() || node.desk.is_some() || node.has_bookings;
        if turn.job.spec.partitions.len() == 1 && !snapshot.nodes.iter().any(is_personal) {
            self.renew(snapshot);
            // No reservation is planned on predictions while every job has a limit.
            let is_predicted = snapshot.all().any(|(_, held)| held.end == Time::NEVER);
            let likely =
                if is_predicted { snapshot.length(&turn.job.spec).likely } else { Span::ZERO };
            self.blocked.push((turn.key, likely));
        }
    }

    pub fn is_known_blocked(
        &self,
        snapshot: &PassSnapshot,
        Candidate { key, like, .. }: Candidate,
    ) -> bool {
        let mut alike = self.blocked.iter().filter(|(blocked, _)| blocked.is_like(key));
        alike.any(|&(_, likely)| {
            likely == Span::ZERO || likely <= snapshot.length_as(like, &key.shape.request).likely
        })
    }

    /// Owners are served on other terms than everyone else, so what blocked them says nothing
    /// later.
    pub fn forget_blocked(&mut self) {
        self.blocked.clear();
    }

    /// Whether any waiting job might fit the node if nothing ran there.
    pub fn is_wanted(&self, node: &Node) -> bool {
        let mut shapes = self.inputs.jobs.queues().shapes();
        shapes.any(|shape| might_fit(&shape.request, node, &node.capacity))
    }

    pub fn has_room(&self, shape: &Shape) -> bool {
        let address = |shape: &Shape| core::ptr::from_ref(shape);
        self.with_room.binary_search_by_key(&address(shape), |other| address(other)).is_ok()
    }

    pub fn has_victims(&mut self, snapshot: &PassSnapshot, next: Candidate<'a>) -> bool {
        self.renew(snapshot);
        self.room_for(snapshot, next.like).suits(snapshot, &next.key.shape.request)
    }

    fn room_for(&mut self, snapshot: &PassSnapshot, spec: &'a Spec) -> &PreemptableRoom<'a> {
        if let Some((_, nth)) = self.last_asked.filter(|&(last, _)| core::ptr::eq(last, spec)) {
            return &self.preemptable_rooms[nth];
        }
        let known = self.preemptable_rooms.iter().position(|PreemptableRoom { like, .. }| {
            (&like.account, &like.qos, &like.partitions)
                == (&spec.account, &spec.qos, &spec.partitions)
                && self.inputs.bookings_of(like).eq(self.inputs.bookings_of(spec))
        });
        let nth = known.unwrap_or_else(|| {
            self.preemptable_rooms.push(PreemptableRoom::of(snapshot, spec));
            self.preemptable_rooms.len() - 1
        });
        self.last_asked = Some((spec, nth));
        &self.preemptable_rooms[nth]
    }

    /// Keeps the shapes for which enough nodes have room, and pass the further test.
    pub fn retain_shapes(
        &mut self,
        snapshot: &PassSnapshot,
        mut test: impl FnMut(usize, &Request) -> bool,
    ) {
        if self.with_room.is_empty() {
            return;
        }
        let cards = |at| cards_in(&snapshot.nodes[at], snapshot.offer(at).room, true, |_| true);
        let each = (0..snapshot.nodes.len()).map(|at| (cards(at), at));
        let mut nodes: SmallVec<[(i64, usize); 4]> =
            each.filter(|&(_, at)| snapshot.offer(at).room[CPUS] > 0).collect();
        nodes.sort_unstable_by(|a, b| b.cmp(a));
        let has_node_lists =
            snapshot.config.partitions.iter().any(|partition| partition.nodes.is_some());
        self.with_room.retain(|Shape { request, partitions }| {
            let is_open = |node: &Node| {
                let mut named =
                    partitions.iter().filter_map(|name| snapshot.config.partition(name));
                request.allows_node(&node.name)
                    && has_features(node, request)
                    && (!has_node_lists || named.any(|partition| partition.has_node(&node.name)))
            };
            let least = i64::from(request.min_gpus_per_node());
            let able = nodes.iter().take_while(|&&(cards, _)| cards >= least);
            let mut able = able.filter(|&&(_, at)| {
                might_fit(request, &snapshot.nodes[at], snapshot.offer(at).room)
                    && is_open(&snapshot.nodes[at])
                    && test(at, request)
            });
            able.nth(request.nodes as usize - 1).is_some()
        });
    }
}

impl<'a> PreemptableRoom<'a> {
    fn of(snapshot: &PassSnapshot, like: &'a Spec) -> PreemptableRoom<'a> {
        let config = snapshot.config;
        let mut rooms = [Vec::new(), Vec::new()];
        let by_class =
            config.partitions_of(like).any(|partition| config.preempts_any(like, partition));
        for (at, node) in snapshot.nodes.iter().enumerate() {
            let shares =
                || (0..node.shares.len()).filter(|&nth| node.shares[nth].includes(config, like));
            if !by_class && shares().next().is_none() {
                continue;
            }
            let is_guest = |held: &Holding, share: usize| {
                snapshot.is_leaving(held) || snapshot.is_guest(&held.spec, &node.shares[share])
            };
            let is_outranked = |held: &Holding| {
                let Some(theirs) = config.partition(&held.partition) else { return false };
                let outranks = |own| config.preempts((like, own), (&held.spec, theirs));
                by_class
                    && !snapshot.share_usages[at].owner_jobs.contains_key(&held.job)
                    && config.partitions_of(like).any(outranks)
            };
            let has_cards_left = shares().any(|share| {
                let mut named = node.cards.iter().filter(|card| card.owner == Some(share));
                snapshot.offer(at).unused[share].any_cards > 0
                    || named.any(|card| {
                        card.job.is_none_or(|job| is_guest(&node.holdings[&job], share))
                    })
            });
            let mut without: [Option<Amounts>; 2] = [None, None];
            for held in node.holdings.values() {
                let outranked = is_outranked(held);
                let guest = shares().any(|share| is_guest(held, share));
                for (room, may_reclaim) in without.iter_mut().zip([has_cards_left, true]) {
                    if outranked || (guest && may_reclaim) {
                        *room.get_or_insert_with(|| snapshot.offer(at).room.clone()) += &held.take;
                    }
                }
            }
            for (rooms, room) in rooms.iter_mut().zip(without) {
                if let Some(room) = room {
                    rooms.push((at, room));
                }
            }
        }
        PreemptableRoom { like, rooms }
    }

    /// Whether the request might fit after a preemption. Of a job across nodes, only the part that
    /// preempts is looked for.
    fn suits(&self, snapshot: &PassSnapshot, request: &Request) -> bool {
        let rooms = &self.rooms[usize::from(request.min_gpus_per_node() == 0)];
        rooms.iter().any(|(at, room)| might_fit(request, &snapshot.nodes[*at], room))
    }
}

impl<'a> Pass<'a> {
    /// The next turn that matters. Once no further job can get a reservation, a job that cannot
    /// start has no effect on the others, so a quick pass skips it.
    pub fn next_turn(&mut self) -> Option<Turn<'a>> {
        let Pass { snapshot, waiting, order, filter, .. } = self;
        let filter = match filter {
            Some(filter) if waiting.is_full() && !order.is_empty() => filter,
            _ => return order.next(),
        };
        filter.renew(snapshot);
        if !filter.allows_for_reservations {
            filter.allows_for_reservations = true;
            waiting.retain_shapes(snapshot, filter);
        }
        if !waiting.has_open_nodes() && filter.is_empty(snapshot) {
            return None;
        }
        order.next_among(|next| {
            filter.passes(snapshot, next)
                || waiting.owners.includes(next.id)
                || (waiting.might_reserve(snapshot, &next.key.shape.request)
                    && !filter.is_known_blocked(snapshot, next))
        })
    }

    /// Lets a quick pass skip the jobs that are like this blocked one.
    pub fn skip_like_jobs(&mut self, turn: Turn<'a>, blocked: &Blocked<'a>) {
        if let Some(filter) = &mut self.filter
            && self.waiting.is_full()
            && blocked.wait.reserves()
            && blocked.placement.as_ref().is_some_and(|placement| placement.caps.is_empty())
        {
            filter.note_blocked(&self.snapshot, turn);
        }
    }
}
