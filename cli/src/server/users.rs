//! Who is in the lab: the members of groups, and the users whom an admin has removed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use rota_core::command::{Caller, Filter, Selection};
use rota_core::config::{Roster, Source, check_user_name};
use rota_core::job::{Action, Job, JobId};
use rota_core::words::{Name, counted, listed};

use super::connection::Replies;
use super::message::Message;
use super::shared::Shared;
use crate::audit::AuditEntry;
use crate::snapshot::objects::Objects;
use crate::store::{People, tolerate_volume_fault};
use crate::sys;
use crate::wire::{Reply, Request, UserChange};

const PAUSE_AFTER_FAULT: Duration = Duration::from_secs(60);
const PAUSE_DURING_EXPORT: Duration = Duration::from_secs(1);

pub struct Users {
    stored: People,
    /// One for each user in `stored.erasing`.
    erasures: BTreeMap<Name, Erasure>,
}

/// One pass over the history. Jobs that are still ending take another pass once they have ended.
struct Erasure {
    /// `None` once the pass has ended.
    next: Option<JobId>,
    due: Instant,
    /// The user's jobs that had not ended when the pass began, each with its submission.
    live: BTreeMap<JobId, JobId>,
    /// Those who hear of the removal when the pass has ended.
    waiting: Vec<(Replies, Vec<String>)>,
}

impl Users {
    /// `rules` is the text of the rules in force.
    pub fn recover(shared: &mut Shared, rules: &Source) -> Result<Users> {
        let stored = shared.store.people()?;
        shared.directory.restore(stored.groups.clone(), stored.names.clone());
        let erasures =
            stored.erasing.keys().map(|user| (user.clone(), Erasure::new(shared, user, JobId(0))));
        let mut users = Users { erasures: erasures.collect(), stored };
        users.follow_rules(shared, rules)?;
        Ok(users)
    }

    pub fn follow_rules(&mut self, shared: &mut Shared, rules: &Source) -> Result<()> {
        let with_jobs = shared.state().live_jobs().map(|job| job.spec.user.clone());
        shared.directory.follow(rules.groups(), with_jobs.collect());
        self.follow_directory(shared)
    }

    /// Puts the directory's latest answers in force, and stores them unless the disk is full.
    pub fn follow_directory(&mut self, shared: &mut Shared) -> Result<()> {
        let (groups, mut names) = (shared.directory.groups(), shared.directory.names());
        names.retain(|&uid, name| uid != sys::own_uid() && **name != uid.to_string());
        let roster = Roster { groups: groups.clone(), barred: self.stored.barred.clone() };
        if *shared.config().roster() != roster {
            shared.change(|state, _| state.set_roster(roster));
        }
        let is_news = (&groups, &names) != (&self.stored.groups, &self.stored.names);
        if is_news && shared.store.space.check(0).is_ok() {
            (self.stored.groups, self.stored.names) = (groups, names);
            shared.store.put_people(&self.stored)?;
        }
        Ok(())
    }

    pub fn change(
        &mut self,
        shared: &mut Shared,
        rules: &Source,
        caller: &Caller,
        (user, change): (Name, UserChange),
        replies: Replies,
    ) -> Result<()> {
        if let Err(why) = self.permit(shared, caller, &user, change) {
            shared.reply(replies, Err(why));
            return Ok(());
        }
        let notes = match change {
            UserChange::PlanRemoval => self.plan(shared, &user),
            UserChange::Remove => return self.remove(shared, rules, caller, user, replies),
            UserChange::Add if self.stored.barred.remove(&user) => {
                self.commit(shared, caller, &user, "add", format!("user {user}"))?;
                vec![format!("{user} may use the lab again.")]
            }
            UserChange::Add => vec![format!(
                "{user} is not barred, so nothing has changed. `rota account add-user` puts people in accounts."
            )],
        };
        shared.reply(replies, Ok(Reply::Notes(notes)));
        Ok(())
    }

    fn permit(
        &self,
        shared: &Shared,
        caller: &Caller,
        user: &Name,
        change: UserChange,
    ) -> Result<()> {
        shared.state().require_admin(caller, "remove or add a user")?;
        check_user_name(user).map_err(|why| anyhow!(why))?;
        if change != UserChange::Add {
            let owner = shared.directory.names().remove(&sys::own_uid());
            let is_owner = &**user == "root" || owner.as_ref() == Some(user);
            ensure!(!is_owner, "{user} cannot be removed, since the server is theirs");
            ensure!(*user != caller.user, "you cannot remove yourself; ask another admin");
        }
        Ok(())
    }

    /// What a removal would do, in sentences.
    fn plan(&self, shared: &Shared, user: &Name) -> Vec<String> {
        let (running, waiting): (Vec<&Job>, Vec<&Job>) =
            jobs_of(shared, user).partition(|job| job.current_run().is_some());
        let mut steps = Vec::new();
        for (jobs, noun) in [(running, "running job"), (waiting, "waiting job")] {
            let count: u64 = jobs.iter().map(|job| u64::from(job.count)).sum();
            let origins: BTreeSet<JobId> = jobs.iter().map(|job| job.origin()).collect();
            if count > 0 {
                steps.push(format!("cancel {} ({})", counted(count, noun), listed(origins)));
            }
        }
        if steps.is_empty() {
            steps.push("cancel nothing, since they have no waiting or running job".into());
        }
        if self.stored.barred.contains(user) {
            steps.push("keep them barred, as they are already".into());
        } else {
            steps.push(format!("bar them from all but looking, until `rota user add {user}`"));
            if shared.state().has_rank(user) {
                steps.push("take away their rights as an admin or coordinator".into());
            }
        }
        steps.push("erase their jobs' scripts, environments and snapshots for good".into());
        steps.push("keep their history, usage and audit rows, and their own files".into());
        steps
    }

    fn remove(
        &mut self,
        shared: &mut Shared,
        rules: &Source,
        caller: &Caller,
        user: Name,
        replies: Replies,
    ) -> Result<()> {
        let filter = Filter { user: Some(user.to_string()), ..Filter::default() };
        let theirs = Selection { filter, ..Selection::default() };
        let acted = match shared.change(|state, cx| state.act(cx, caller, Action::Cancel, &theirs))
        {
            Ok(acted) => acted,
            Err(why) => {
                shared.reply(replies, Err(why.into()));
                return Ok(());
            }
        };
        self.stored.barred.insert(user.clone());
        // Jobs of this very turn are not in the stored counters yet.
        let below = shared.state().next_id();
        self.stored.erasing.insert(user.clone(), below);
        let what = format!("user {user}, cancelling {}", counted(acted.count, "job"));
        self.commit(shared, caller, &user, "remove", what)?;

        let mut notes = acted.notes;
        notes.extend(remaining_mentions(shared, rules, &user));
        let mut erasure = Erasure::new(shared, &user, JobId(0));
        erasure.waiting = self.erasures.remove(&user).map(|old| old.waiting).unwrap_or_default();
        erasure.waiting.push((replies, notes));
        self.erasures.insert(user, erasure);
        Ok(())
    }

    fn commit(
        &mut self,
        shared: &mut Shared,
        caller: &Caller,
        user: &Name,
        action: &str,
        what: String,
    ) -> Result<()> {
        shared.store.put_people(&self.stored)?;
        self.follow_directory(shared)?;
        shared.store.append_audit(&AuditEntry {
            time: shared.now,
            by: caller.user.clone(),
            action: action.into(),
            users: vec![user.clone()],
            account: None,
            what,
            from: Some(shared.host_of(caller).clone()),
        })
    }

    /// Takes a step of each erasure, and says when to call it again. Call it between commits.
    pub fn erase(&mut self, shared: &mut Shared) -> Result<Option<Duration>> {
        for (user, erasure) in &mut self.erasures {
            let below = self.stored.erasing[user];
            erasure.step(shared, user, below, self.stored.barred.contains(user))?;
        }
        let before = self.erasures.len();
        self.erasures.retain(|_, erasure| erasure.next.is_some() || !erasure.live.is_empty());
        if self.erasures.len() < before {
            self.stored.erasing.retain(|user, _| self.erasures.contains_key(user));
            shared.store.put_people(&self.stored)?;
            return Ok(Some(Duration::ZERO));
        }
        let busy = self.erasures.values().filter(|erasure| erasure.next.is_some());
        Ok(busy.map(|erasure| erasure.due - Instant::now()).min())
    }
}

impl Erasure {
    fn new(shared: &Shared, user: &Name, from: JobId) -> Erasure {
        let live = jobs_of(shared, user).map(|job| (job.id, job.origin())).collect();
        Erasure { next: Some(from), due: Instant::now(), live, waiting: Vec::new() }
    }

    fn step(
        &mut self,
        shared: &mut Shared,
        user: &Name,
        below: JobId,
        is_barred: bool,
    ) -> Result<()> {
        self.live.retain(|&id, _| id < below);
        if self.next.is_none() {
            let ended = self.live.iter().filter(|&(&id, _)| shared.state().live_job(id).is_none());
            if let Some(first) = ended.map(|(_, &origin)| origin).min() {
                *self = Erasure::new(shared, user, first);
            }
        }
        let Some(from) = self.next.filter(|_| self.due <= Instant::now()) else { return Ok(()) };
        if shared.store.is_exporting() {
            self.due = Instant::now() + PAUSE_DURING_EXPORT;
            return Ok(());
        }
        let spared = self.live.values().copied().collect();
        let mut trouble = None;
        match tolerate_volume_fault(shared.store.erase_batch_of(user, (from, below), &spared))? {
            Some(next @ Some(_)) => {
                self.next = next;
                return Ok(());
            }
            Some(None) => self.next = None,
            None => {
                self.due = Instant::now() + PAUSE_AFTER_FAULT;
                trouble = Some("a part of the history cannot be erased now; the server's log says why, and it keeps trying".to_owned());
            }
        }
        // Someone who has been let in again may have new snapshots.
        let objects = is_barred.then(|| Objects::of(&shared.instance.state(), user));
        let waiting = std::mem::take(&mut self.waiting);
        sys::on_own_thread(move || {
            let left = objects.and_then(|objects| objects.remove_all().err());
            let left =
                left.map(|error| format!("cannot erase their snapshots: {}", sys::reason(&error)));
            for (replies, mut notes) in waiting {
                notes.extend(trouble.iter().chain(&left).cloned());
                let _ = replies.send(Reply::Notes(notes));
            }
        });
        Ok(())
    }
}

fn jobs_of<'a>(shared: &'a Shared, user: &'a Name) -> impl Iterator<Item = &'a Job> {
    shared.state().live_jobs().filter(move |job| job.spec.user == *user)
}

/// Where the rules still name a removed user, or a group of theirs.
fn remaining_mentions(shared: &Shared, rules: &Source, user: &Name) -> Vec<String> {
    let groups = &shared.config().roster().groups;
    let mut notes = Vec::new();
    for mention in rules.mentions() {
        if mention.name == *user {
            notes.push(format!("{} still names {user}", mention.place));
        } else if groups.get(&mention.name).is_some_and(|members| members.contains(user)) {
            notes.push(format!(
                "{} names {}, which {user} is still in",
                mention.place, mention.name
            ));
        }
    }
    notes.dedup();
    notes
}

/// Refuses all but the questions of a barred user, and gives back any other message.
pub fn turn_away_barred(shared: &mut Shared, message: Message) -> Option<Message> {
    let user = match &message {
        Message::Request { request: Request::Query(_), .. }
        | Message::CardsSeen { request: Request::Query(_), .. } => return Some(message),
        Message::Request { peer, .. } | Message::CardsSeen { peer, .. } => &peer.caller.user,
        Message::Tunnel(request) => &request.peer.caller.user,
        Message::Upload { user, .. } => user,
        _ => return Some(message),
    };
    let Err(why) = shared.state().check_not_barred(user) else { return Some(message) };
    match message {
        Message::Request { replies, .. } | Message::CardsSeen { replies, .. } => {
            shared.reply(replies, Err(why.into()))
        }
        Message::Tunnel(request) => drop(request.client.send(Err(why.to_string()))),
        Message::Upload { client, .. } => drop(client.send(Err(why.to_string()))),
        _ => {}
    }
    None
}
