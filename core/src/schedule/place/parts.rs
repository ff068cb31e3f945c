//! Finding a node for each part of a job: all, or none. A job on one node has one part.

use alloc::boxed::Box;

use super::fit::{Fit, Offer, PlacementRequest};
use crate::cluster::Node;
use crate::prelude::*;
use crate::units::Time;

/// A fit on a node, by its position.
pub(crate) trait OnNode {
    fn node_and_fit(&self) -> (usize, &Fit);
}

impl OnNode for (usize, Fit) {
    fn node_and_fit(&self) -> (usize, &Fit) {
        (self.0, &self.1)
    }
}

impl<'a> PlacementRequest<'a> {
    pub fn spans_nodes(&self) -> bool {
        self.request().nodes > 1
    }

    /// Chooses a node for each part in turn. The largest parts come first, so only a cap lets one
    /// choice shut out a later one. The job then takes the nodes in order, as
    /// [`PlacementRequest::fits_among`] does.
    pub fn gather<T: OnNode, E>(
        &self,
        nodes: &[Node],
        mut choose: impl FnMut(&PlacementRequest<'a>) -> Result<T, E>,
    ) -> Result<Vec<T>, E> {
        match self.gather_once(nodes, &mut choose) {
            Err(_) if self.spans_nodes() && !self.caps.is_empty() => {
                PlacementRequest { unscored: true, ..self.clone() }.gather_once(nodes, choose)
            }
            parts => parts,
        }
    }

    fn gather_once<T: OnNode, E>(
        &self,
        nodes: &[Node],
        mut choose: impl FnMut(&PlacementRequest<'a>) -> Result<T, E>,
    ) -> Result<Vec<T>, E> {
        if !self.spans_nodes() {
            return Ok(vec![choose(self)?]);
        }
        let mut parts = Vec::new();
        let mut next = self.clone();
        let mut cards_left = self.request().gpus;
        for _ in 0..self.request().nodes {
            cards_left -= next.gpus();
            for cap in &mut next.caps {
                cap.leave_for(cards_left, nodes);
            }
            let part = choose(&next)?;
            let (at, fit) = part.node_and_fit();
            next.placed.push(nodes[at].name.clone());
            for cap in &mut next.caps {
                cap.count(fit.infos(&nodes[at]));
            }
            parts.push(part);
        }
        Ok(parts)
    }

    /// The first part that no offer has room for.
    pub fn unplaced<'o>(
        &self,
        nodes: &[Node],
        offer: impl Fn(usize) -> Offer<'o>,
    ) -> Option<PlacementRequest<'a>> {
        if !self.spans_nodes() {
            return (!self.fits_among(nodes, offer)).then(|| self.clone());
        }
        let fit = |part: &Self| part.first_fit(nodes, &offer).ok_or_else(|| Box::new(part.clone()));
        self.gather_once(nodes, fit).err().map(|part| *part)
    }

    pub fn fits_among<'o>(&self, nodes: &[Node], offer: impl Fn(usize) -> Offer<'o>) -> bool {
        if self.spans_nodes() {
            self.gather_once(nodes, |part| part.first_fit(nodes, &offer).ok_or(())).is_ok()
        } else {
            (0..nodes.len()).any(|at| self.try_fit(offer(at)).is_some())
        }
    }

    /// Whether the job could start at `start` if nothing ran.
    pub fn fits_when_idle(&self, nodes: &[Node], start: Time) -> bool {
        self.fits_among(nodes, |at| Offer::idle(&nodes[at], start))
    }

    /// Whether the job would fit if every node were up and idle.
    pub fn fits_hardware(&self, nodes: &[Node]) -> bool {
        self.fits_among(nodes, |at| Offer::later(&nodes[at], &nodes[at].installed))
    }

    pub fn first_fit<'o>(
        &self,
        nodes: &[Node],
        offer: impl Fn(usize) -> Offer<'o>,
    ) -> Option<(usize, Fit)> {
        (0..nodes.len()).find_map(|at| Some((at, self.try_fit(offer(at))?)))
    }
}
