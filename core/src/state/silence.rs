//! Nodes that have stopped answering. Such a node may still be running its jobs, so they start
//! elsewhere only if the lab's rules or an admin say so.

use super::{Context, State};
use crate::cluster::{Node, Presence};
use crate::command::RunEnd;
use crate::job::{Finish, Job, RunId};
use crate::prelude::*;
use crate::units::Time;

impl State {
    pub fn node_silent(&mut self, now: Time, node: &Name) {
        self.edit_node(node, |report| {
            report.conditions.clear();
            if !matches!(report.presence, Presence::Silent(_)) {
                report.presence = Presence::Silent(now);
            }
        });
    }

    /// The node is down until it speaks again, and its jobs end as `node_fail`.
    pub(super) fn give_up(&mut self, cx: Context, node: &Name, requeue: bool) {
        for job in self.jobs_on(node) {
            self.abandon(cx, job.run_id(), node, requeue);
        }
        self.edit_node(node, |report| {
            (report.presence, report.machine.boot) = (Presence::Down, None)
        });
    }

    pub(super) fn next_giving_up(&self) -> Option<Time> {
        let nodes = self.overdue_nodes().map(|(at, _)| at);
        nodes.chain(self.missed_partners().map(|(at, ..)| at)).min()
    }

    pub(super) fn give_up_overdue(&mut self, cx: Context) {
        let overdue = self.overdue_nodes().filter(|&(at, _)| at <= cx.now);
        for node in overdue.map(|(_, node)| node.clone()).collect::<Vec<_>>() {
            self.give_up(cx, &node, true);
        }
        let missed = self.missed_partners().filter(|&(at, ..)| at <= cx.now);
        for (run, node) in missed.map(|(_, run, node)| (run, node.clone())).collect::<Vec<_>>() {
            self.abandon(cx, run, &node, false);
        }
    }

    fn abandon(&mut self, cx: Context, run: RunId, node: &Name, requeue: bool) {
        let node = Some(node.clone());
        let finish = Finish::GivenUp { requeue };
        self.run_ended(cx, RunEnd { run, node, at: cx.now, finish, facts: Default::default() });
    }

    fn silent_nodes(&self) -> impl Iterator<Item = (Time, &Node)> {
        self.jobs.cluster().nodes.iter().filter_map(|node| {
            if let Presence::Silent(since) = node.presence { Some((since, node)) } else { None }
        })
    }

    fn overdue_nodes(&self) -> impl Iterator<Item = (Time, &Name)> {
        self.silent_nodes().filter_map(|(since, node)| {
            Some((since + self.config.network.give_up_after?, &node.name))
        })
    }

    /// Each silent node that a job's other nodes wait for, and until when.
    fn missed_partners(&self) -> impl Iterator<Item = (Time, RunId, &Name)> {
        self.silent_nodes().flat_map(move |(since, node)| {
            let jobs = node.holdings.keys().map(|&id| self.jobs.record(id));
            jobs.filter_map(move |job| {
                Some((self.waits_until(job, &node.name, since)?, job.run_id(), &node.name))
            })
        })
    }

    /// While all of a job's nodes are silent, it is the server that is cut off. The wait counts from
    /// when another is back.
    fn waits_until(&self, job: &Job, silent: &Name, since: Time) -> Option<Time> {
        let run = job
            .current_run()
            .filter(|run| run.parts.len() > 1 && run.busy_nodes().any(|node| node == silent))?;
        if run.is_preparing() {
            return Some(since);
        }
        let waiting = run.parts.iter().filter(|part| part.finish.is_none() || job.stop().is_some());
        let back = waiting.filter_map(|part| match self.machines.report(&part.node)?.presence {
            Presence::Up(since) => Some(since),
            _ => None,
        });
        Some(back.min()?.max(since) + self.config.network.partner_wait)
    }
}
