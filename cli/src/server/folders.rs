//! Asking the nodes whether they have the very folder that a job was submitted from.
//!
//! A submission waits a moment for their answers, so that nobody is preempted for a job that would
//! then be declined. The check at each launch has the last word.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rota_core::command::Caller;
use rota_core::job::{Job, RunId, Status};
use rota_core::words::Name;
use tokio::sync::watch;

use super::links::Links;
use super::shared::Shared;
use crate::payload::{CommandLine, Submission};
use crate::sys::folder::FolderId;
use crate::wire::link::{ImageNeeds, Needs, Order};
use crate::wire::tls::digest;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
/// For how long an answer serves later submissions, and how soon a lack is checked again.
const FRESH: Duration = Duration::from_secs(5);
const MAX_PER_ROUND: usize = 256;

#[derive(Default)]
pub struct Folders {
    /// By the folder's key.
    checks: BTreeMap<u64, Check>,
    /// When to ask again about the waiting jobs' folders, and the key to go on from.
    next_round: Option<Instant>,
    next_key: u64,
}

struct Check {
    began: Instant,
    /// Each node that was asked, with its answer.
    answers: BTreeMap<Name, Option<bool>>,
    changes: watch::Sender<()>,
}

impl Folders {
    /// Asks about a new job's folder. If the job should wait, gives what ends at the next answer.
    pub fn check(
        &mut self,
        shared: &Shared,
        links: &Links,
        caller: &Caller,
        command: &CommandLine,
    ) -> Option<impl Future<Output = ()> + use<>> {
        let is_asked = |&node: &&Name| {
            node != shared.host_of(caller) && may_run_jobs_of(shared, node, &caller.user)
        };
        let nodes: Vec<&Name> = links.able_to_check_folders().filter(is_asked).collect();
        if nodes.is_empty() || caller.is_confined {
            return None;
        }
        let key = key_of(&caller.user, command)?;
        let folder_id = Some(required_id(shared, command)?);
        let known = self.checks.get(&key).filter(|check| check.began.elapsed() < FRESH);
        if known.is_none_or(|check| nodes.iter().any(|&node| !check.answers.contains_key(node))) {
            let (user, folder) = (caller.user.clone(), command.folder.clone());
            let needs = Needs {
                user,
                ids: None,
                vouched: caller.node.is_some(),
                folder,
                folder_id,
                environment: None,
                image: None,
            };
            for node in &nodes {
                links.order(node, Order::Inspect(vec![(key, needs.clone())]));
            }
            let answers = nodes.into_iter().map(|node| (node.clone(), None)).collect();
            self.checks.retain(|_, check| check.began.elapsed() < FRESH);
            let changes = watch::Sender::new(());
            self.checks.insert(key, Check { began: Instant::now(), answers, changes });
        }
        let check = self.checks.get(&key)?;
        if check.answers.values().all(Option::is_some) {
            return None;
        }
        let left = ANSWER_TIMEOUT.checked_sub(check.began.elapsed())?;
        let mut changes = check.changes.subscribe();
        Some(async move { drop(tokio::time::timeout(left, changes.changed()).await) })
    }

    /// The nodes that have just said that they lack this folder.
    pub fn lacking(&self, key: Option<u64>) -> Arc<[Name]> {
        let Some(check) = key.and_then(|key| self.checks.get(&key)) else { return Arc::default() };
        let lacking = check.answers.iter().filter(|(_, answer)| **answer == Some(false));
        lacking.map(|(node, _)| node.clone()).collect()
    }

    pub fn take_answers(
        &mut self,
        shared: &mut Shared,
        node: &Name,
        is_there: &BTreeMap<u64, bool>,
    ) {
        for (key, &is_there) in is_there {
            if let Some(check) = self.checks.get_mut(key) {
                check.answers.insert(node.clone(), Some(is_there));
                check.changes.send_replace(());
            }
        }
        shared.needs_pass |=
            shared.change_without_pass(|state, _| state.take_folders(node, is_there));
        if is_there.values().any(|is_there| !is_there) {
            self.recheck_soon();
        }
    }

    /// Asks a node that has just connected about the waiting jobs' folders.
    pub fn check_waiting_on(&self, shared: &mut Shared, links: &Links, node: &Name) {
        let waiting = waiting_by_folder(shared, |job| {
            job.spec.needs_very_folder_on(node) && may_run_jobs_of(shared, node, &job.spec.user)
        });
        let asked = needs_of_each(shared, waiting.into_iter().take(MAX_PER_ROUND), node);
        if !asked.is_empty() && links.able_to_check_folders().any(|able| able == node) {
            shared.outbox.orders.push((node.clone(), Order::Inspect(asked)));
        }
    }

    pub fn recheck_soon(&mut self) {
        self.next_round.get_or_insert_with(|| Instant::now() + FRESH);
    }

    /// Asks again where a waiting job's folder was lacking: a disk may have been mounted since.
    pub fn recheck_if_due(&mut self, shared: &Shared, links: &Links) {
        if self.next_round.take_if(|at| *at <= Instant::now()).is_none() {
            return;
        }
        let mut waiting = waiting_by_folder(shared, |job| !job.spec.lacking_folder.is_empty());
        let later = waiting.split_off(&self.next_key);
        let round: Vec<(u64, &Job)> =
            later.into_iter().chain(waiting).take(MAX_PER_ROUND).collect();
        for node in links.able_to_check_folders() {
            let lacking = round.iter().filter(|(_, job)| job.spec.lacking_folder.contains(node));
            if lacking.clone().next().is_some() {
                links.order(node, Order::Inspect(needs_of_each(shared, lacking.copied(), node)));
            }
        }
        if let Some(&(last, _)) = round.last() {
            self.next_key = last.wrapping_add(1);
            self.recheck_soon();
        }
    }

    pub fn forget_answers(&mut self) {
        self.checks.clear();
        self.next_round = Some(Instant::now());
    }

    pub fn next_wake(&self) -> Option<Instant> {
        self.next_round
    }
}

/// `None` for a folder that the submitter did not have.
pub fn key_of(user: &str, command: &CommandLine) -> Option<u64> {
    let FolderId { boot_id, device, inode, born, .. } = command.folder_id.as_ref()?;
    let text = format!("{user} {boot_id} {device} {inode} {born:?} {:?}", command.folder);
    digest(text.as_bytes()).first_chunk().copied().map(u64::from_le_bytes)
}

/// The user and the folder that a node must have to run the job.
pub fn needs(shared: &Shared, job: &Job, submission: &Submission, node: &Name) -> Needs {
    let came_from_it = submission.from.as_ref().unwrap_or(&shared.own_name) == node;
    let mut folder_id = None;
    if job.spec.needs_very_folder_on(node) {
        folder_id = required_id_on(shared, job, &submission.command, node);
    }
    Needs {
        user: job.spec.user.clone(),
        ids: came_from_it.then_some((submission.uid, submission.gid)),
        vouched: submission.from.is_some(),
        folder: submission.command.folder.clone(),
        folder_id,
        environment: None,
        image: None,
    }
}

/// What a node must have to start the job. A snapshot brings its own folder.
pub fn launch_needs(shared: &Shared, job: &Job, submission: &Submission, node: &Name) -> Needs {
    let needs = Needs { image: image_needs(shared, job), ..needs(shared, job, submission, node) };
    let Some(snapshot) = &submission.command.snapshot else { return needs };
    Needs {
        folder: "/".into(),
        folder_id: None,
        environment: snapshot.environment.clone(),
        ..needs
    }
}

fn image_needs(shared: &Shared, job: &Job) -> Option<ImageNeeds> {
    let image = job.spec.image.clone()?;
    // If the store cannot be read, the launch fails with the reason.
    let (mut environment, _) = shared.store.contents(job.origin()).unwrap_or_default();
    environment.retain(|(name, _)| crate::image::is_needed_to_pull(name));
    let asker = RunId { job: job.origin(), ..job.run_id() };
    Some(ImageNeeds { image, mounts: job.spec.mounts.clone(), environment, asker })
}

/// What a node must find at the job's path, unless the rules count all copies as one.
fn required_id(shared: &Shared, command: &CommandLine) -> Option<FolderId> {
    let folder = Path::new(&command.folder);
    let is_listed = shared.config().same_folders.iter().any(|same| folder.starts_with(same));
    if is_listed { None } else { command.folder_id.clone() }
}

/// A node where the job has run has had the folder. A reboot since has changed only its device.
fn required_id_on(
    shared: &Shared,
    job: &Job,
    command: &CommandLine,
    node: &Name,
) -> Option<FolderId> {
    let id = required_id(shared, command)?;
    let has_had_it =
        job.runs.iter().any(|run| run.end.is_some() && run.nodes().any(|on| on == node));
    Some(FolderId { is_local: id.is_local && !has_had_it, ..id })
}

/// One waiting job for each folder.
fn waiting_by_folder(shared: &Shared, is_wanted: impl Fn(&Job) -> bool) -> BTreeMap<u64, &Job> {
    let waiting = shared.state().live_jobs().filter(|job| job.status == Status::Pending);
    let wanted = waiting.filter(|job| !job.spec.any_folder && is_wanted(job));
    wanted.filter_map(|job| Some((job.spec.folder?, job))).collect()
}

fn needs_of_each<'a>(
    shared: &Shared,
    jobs: impl Iterator<Item = (u64, &'a Job)>,
    node: &Name,
) -> Vec<(u64, Needs)> {
    let each = jobs.filter_map(|(key, job)| {
        let submission = shared.store.submission(job.origin()).ok()?;
        let folder_id = required_id_on(shared, job, &submission.command, node);
        Some((key, Needs { folder_id, ..needs(shared, job, &submission, node) }))
    });
    each.collect()
}

/// A node that may not run a user's jobs learns nothing of their folders.
fn may_run_jobs_of(shared: &Shared, node: &Name, user: &str) -> bool {
    shared.config().nodes.get(node).is_none_or(|rules| rules.lists(user))
}
