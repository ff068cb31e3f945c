//! A pass's working copy of the cluster: what is free once the starts so far are made.

use super::fit::Offer;
use crate::cluster::amounts::Amounts;
use crate::cluster::{Holding, Node};
use crate::prelude::*;

pub(crate) struct Board<'a> {
    pub nodes: &'a [Node],
    free: Vec<Amounts>,
    taken: Vec<Vec<bool>>,
    /// The starts of this pass in the order made, each with its node.
    pub started: Vec<(usize, Holding)>,
}

impl<'a> Board<'a> {
    pub fn new(nodes: &'a [Node]) -> Board<'a> {
        let taken = |node: &Node| {
            node.cards.iter().map(|card| card.job.is_some() || card.set_aside.is_some()).collect()
        };
        Board {
            nodes,
            free: nodes.iter().map(|node| node.free.clone()).collect(),
            taken: nodes.iter().map(taken).collect(),
            started: Vec::new(),
        }
    }

    /// What the node could give to a job that starts now.
    pub fn offer(&self, node: usize) -> Offer<'_> {
        Offer { node: &self.nodes[node], room: &self.free[node], taken: Some(&self.taken[node]) }
    }

    pub fn holdings(&self, node: usize) -> impl Iterator<Item = &Holding> {
        let started = self.started.iter().filter(move |(on, _)| *on == node);
        self.nodes[node].holdings.values().chain(started.map(|(_, holding)| holding))
    }

    pub fn start(&mut self, node: usize, holding: Holding) {
        self.free[node] -= &holding.take;
        holding.cards.iter().for_each(|&card| self.taken[node][card] = true);
        self.started.push((node, holding));
    }
}
