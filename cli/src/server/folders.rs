//! Asking the nodes whether they have the very folder that a job was submitted from.
//!
//! A submission waits a moment for their answers, so that nobody is preempted for a job that would
//! then be declined. The check at each launch has the last word.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rota_core::job::{Job, Status};
use rota_core::words::Name;
use tokio::sync::watch;

use super::connection::Peer;
use super::engine::Engine;
use crate::payload::CommandLine;
use crate::sys::folder::FolderId;
use crate::wire::link::{Needs, Order};
use crate::wire::tls::digest;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
/// For how long an answer serves later submissions, and how soon a lack is looked into again.
const FRESH: Duration = Duration::from_secs(5);
const MAX_PER_ROUND: usize = 256;

#[derive(Default)]
pub struct Folders {
    /// By the folder's key.
    looks: BTreeMap<u64, Look>,
    /// When to ask again about the waiting jobs' folders, and the key to go on from.
    pub next_round: Option<Instant>,
    next_key: u64,
}

struct Look {
    began: Instant,
    /// Each node that was asked, with its answer.
    answers: BTreeMap<Name, Option<bool>>,
    changes: watch::Sender<()>,
}

/// `None` for a folder that the submitter did not have.
pub fn key_of(user: &str, command: &CommandLine) -> Option<u64> {
    let FolderId { boot_id, device, inode, born, .. } = command.folder_id.as_ref()?;
    let text = format!("{user} {boot_id} {device} {inode} {born:?} {:?}", command.folder);
    digest(text.as_bytes()).first_chunk().copied().map(u64::from_le_bytes)
}

impl Folders {
    /// The nodes that have just said that they lack this folder.
    pub fn lacking(&self, key: Option<u64>) -> Arc<[Name]> {
        let answers =
            key.and_then(|key| self.looks.get(&key)).into_iter().flat_map(|look| &look.answers);
        answers
            .filter(|(_, answer)| **answer == Some(false))
            .map(|(node, _)| node.clone())
            .collect()
    }

    pub fn look_again_soon(&mut self) {
        self.next_round.get_or_insert_with(|| Instant::now() + FRESH);
    }
}

impl Engine {
    /// What a node must find at the job's path, unless the rules count all copies as one.
    fn very_folder(&self, command: &CommandLine) -> Option<FolderId> {
        let folder = Path::new(&command.folder);
        let is_listed =
            self.state.config().same_folders.iter().any(|same| folder.starts_with(same));
        if is_listed { None } else { command.folder_id.clone() }
    }

    /// A node where the job has run has had the folder. A reboot since has changed only its device.
    pub(super) fn very_folder_for(
        &self,
        job: &Job,
        command: &CommandLine,
        node: &Name,
    ) -> Option<FolderId> {
        let id = self.very_folder(command)?;
        let has_had_it =
            job.runs.iter().any(|run| run.end.is_some() && run.nodes().any(|on| on == node));
        Some(FolderId { is_local: id.is_local && !has_had_it, ..id })
    }

    /// Asks about a new job's folder. If the job should wait, gives what ends at the next answer.
    pub(super) fn inspect_folder(
        &mut self,
        peer: &Peer,
        command: &CommandLine,
    ) -> Option<impl Future<Output = ()> + use<>> {
        let origin = peer.caller.node.as_ref().unwrap_or(&self.own_name);
        let nodes: Vec<&Name> = self
            .inspecting_nodes()
            .filter(|&node| node != origin && self.may_run_jobs_of(node, &peer.caller.user))
            .collect();
        if nodes.is_empty() || peer.caller.is_confined {
            return None;
        }
        let (key, folder_id) =
            (key_of(&peer.caller.user, command)?, Some(self.very_folder(command)?));
        let known = self.folders.looks.get(&key).filter(|look| look.began.elapsed() < FRESH);
        if known.is_none_or(|look| nodes.iter().any(|&node| !look.answers.contains_key(node))) {
            let (user, folder) = (peer.caller.user.clone(), command.folder.clone());
            let needs =
                Needs { user, ids: None, vouched: peer.caller.node.is_some(), folder, folder_id };
            for node in &nodes {
                self.order(node, Order::Inspect(vec![(key, needs.clone())]));
            }
            let answers = nodes.into_iter().map(|node| (node.clone(), None)).collect();
            self.folders.looks.retain(|_, look| look.began.elapsed() < FRESH);
            self.folders.looks.insert(
                key,
                Look { began: Instant::now(), answers, changes: watch::Sender::new(()) },
            );
        }
        let look = self
            .folders
            .looks
            .get(&key)
            .filter(|look| look.answers.values().any(Option::is_none))?;
        let (left, mut changes) =
            (ANSWER_TIMEOUT.checked_sub(look.began.elapsed())?, look.changes.subscribe());
        Some(async move { drop(tokio::time::timeout(left, changes.changed()).await) })
    }

    pub(super) fn take_folders(&mut self, node: &Name, is_there: &BTreeMap<u64, bool>) {
        for (key, &is_there) in is_there {
            if let Some(look) = self.folders.looks.get_mut(key) {
                look.answers.insert(node.clone(), Some(is_there));
                look.changes.send_replace(());
            }
        }
        self.stirred |= self.state.take_folders(node, is_there);
        if is_there.values().any(|is_there| !is_there) {
            self.folders.look_again_soon();
        }
    }

    /// Asks a node that has just come about the waiting jobs' folders.
    pub(super) fn inspect_waiting_on(&self, node: &Name, turn: &mut super::engine::Turn) {
        let waiting = self.waiting_by_folder(|job| {
            job.spec.needs_very_folder_on(node) && self.may_run_jobs_of(node, &job.spec.user)
        });
        let asked = self.needs_of(waiting.into_iter().take(MAX_PER_ROUND), node);
        if !asked.is_empty() && self.inspecting_nodes().any(|able| able == node) {
            turn.orders.push((node.clone(), Order::Inspect(asked)));
        }
    }

    /// Asks again where a waiting job's folder was lacking: a disk may have been mounted since.
    pub(super) fn inspect_lacking(&mut self) {
        if self.folders.next_round.take_if(|at| *at <= Instant::now()).is_none() {
            return;
        }
        let mut waiting = self.waiting_by_folder(|job| !job.spec.lacking_folder.is_empty());
        let later = waiting.split_off(&self.folders.next_key);
        let round: Vec<(u64, &Job)> =
            later.into_iter().chain(waiting).take(MAX_PER_ROUND).collect();
        let nodes: BTreeSet<&Name> =
            round.iter().flat_map(|(_, job)| job.spec.lacking_folder.iter()).collect();
        for node in self.inspecting_nodes().filter(|node| nodes.contains(node)) {
            let lacking =
                round.iter().copied().filter(|(_, job)| job.spec.lacking_folder.contains(node));
            self.order(node, Order::Inspect(self.needs_of(lacking, node)));
        }
        if let Some(&(last, _)) = round.last() {
            self.folders.next_key = last.wrapping_add(1);
            self.folders.look_again_soon();
        }
    }

    /// After a change to the rules.
    pub(super) fn forget_folders(&mut self) {
        self.folders.looks.clear();
        self.folders.next_round = Some(Instant::now());
    }

    /// One waiting job for each folder.
    fn waiting_by_folder(&self, is_wanted: impl Fn(&Job) -> bool) -> BTreeMap<u64, &Job> {
        let waiting = self
            .state
            .live_jobs()
            .filter(|job| job.status == Status::Pending && !job.spec.any_folder && is_wanted(job));
        waiting.filter_map(|job| Some((job.spec.folder?, job))).collect()
    }

    fn needs_of<'a>(
        &self,
        jobs: impl Iterator<Item = (u64, &'a Job)>,
        node: &Name,
    ) -> Vec<(u64, Needs)> {
        let each = jobs.filter_map(|(key, job)| {
            let submission = self.store.submission(job.origin()).ok()?;
            let folder_id = self.very_folder_for(job, &submission.command, node);
            Some((key, Needs { folder_id, ..self.needs(job, &submission, node) }))
        });
        each.collect()
    }

    /// Any other node learns nothing of the user's folders.
    fn may_run_jobs_of(&self, node: &Name, user: &str) -> bool {
        self.state.config().nodes.get(node).is_none_or(|rules| rules.lists(user))
    }

    fn inspecting_nodes(&self) -> impl Iterator<Item = &Name> {
        self.links.iter().filter(|(_, link)| link.inspects_folders()).map(|(node, _)| node)
    }
}
