//! What the system says of users and groups. It may be a directory on the network, so it is asked on
//! other threads, and the engine only reads the answers.
//!
//! Many directories do not list a group's members. So each caller's groups are looked up before
//! their command goes to the engine, and those of everyone who is known are looked up in rounds.
//!
//! A directory that is down looks like one that lacks the name. So a missing answer changes nothing,
//! and someone leaves a group only when the system knows the group and says so twice.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::time::{Duration, Instant};

use rota_core::config::Groups;
use rota_core::words::Name;
use tokio::sync::watch;
use tokio::time::timeout_at;
use tracing::{info, warn};

use super::message::{Inbox, Message};
use crate::sys::groups::{Group, Login};
use crate::sys::{self, locked};

/// How long a command waits for an answer. After a slower one, the next command does not wait.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a change of the rules waits to hear of a new group.
const NEW_GROUP_TIMEOUT: Duration = Duration::from_secs(8);
/// An answer is reused for this many times as long as it took, so a sweep spends little on asking.
const REUSE_FACTOR: u32 = 10;
const MAX_REUSE: Duration = Duration::from_secs(5);
const MIN_ROUND_PAUSE: Duration = Duration::from_secs(5);
const MAX_ROUND_PAUSE: Duration = Duration::from_secs(120);
/// A larger group's members are looked up only once they use the lab.
const MAX_LISTED: usize = 200;
const MAX_LOOKUPS: usize = 64;

#[derive(Clone)]
pub struct Directory {
    inbox: Inbox,
    memory: Arc<Mutex<Memory>>,
}

#[derive(Default)]
struct Memory {
    /// Each group that has ever been found, with its members as last known.
    groups: Groups,
    names: BTreeMap<u32, Name>,
    /// The groups that the rules name, and those of them that the last round did not find.
    named: BTreeSet<Name>,
    missing: BTreeSet<Name>,
    /// Those who had jobs when the rules last changed.
    with_jobs: BTreeSet<Name>,
    /// Each group and a user that it has listed. Such a user can be seen to leave even if only a
    /// node knows them.
    listed: BTreeSet<(Name, Name)>,
    lookups: BTreeMap<Question, Lookup>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Question {
    NameOf(u32),
    GroupsOf(Name),
}

#[derive(Clone)]
struct Lookup {
    began: Instant,
    files: [FileStamp; 2],
    /// `None` until it has ended.
    took: watch::Receiver<Option<Duration>>,
    follows_slow_one: bool,
}

type FileStamp = Option<(u64, i64, i64)>;

impl Lookup {
    fn is_under_way(&self) -> bool {
        self.took.borrow().is_none() && self.took.has_changed().is_ok()
    }

    fn was_slow(&self) -> bool {
        self.took.borrow().is_some_and(|took| took > COMMAND_TIMEOUT)
    }

    /// An edit of the local files counts at once.
    fn is_current(&self, question: &Question, files: [FileStamp; 2]) -> bool {
        let Some(took) = *self.took.borrow() else { return self.took.has_changed().is_ok() };
        let reuse = match question {
            Question::NameOf(_) => MAX_REUSE,
            Question::GroupsOf(_) => MAX_REUSE.min(took * REUSE_FACTOR),
        };
        self.files == files && self.began.elapsed() < took + reuse
    }
}

impl Directory {
    pub fn new(inbox: Inbox) -> Directory {
        Directory { inbox, memory: Arc::default() }
    }

    /// Takes what an earlier server knew.
    pub fn restore(&self, groups: Groups, names: BTreeMap<u32, Name>) {
        let mut memory = self.memory();
        (memory.groups, memory.names) = (groups, names);
    }

    /// Keeps track of these groups from now on, and forgets all others.
    pub fn follow(&self, named: BTreeSet<Name>, with_jobs: BTreeSet<Name>) {
        let mut memory = self.memory();
        memory.groups.retain(|group, _| named.contains(group));
        memory.listed.retain(|(group, _)| named.contains(group));
        memory.missing.retain(|group| named.contains(group));
        if memory.named != named {
            memory.lookups.clear();
        }
        (memory.named, memory.with_jobs) = (named, with_jobs);
    }

    /// Each group that has been found, with its members.
    pub fn groups(&self) -> Groups {
        self.memory().groups.clone()
    }

    pub fn names(&self) -> BTreeMap<u32, Name> {
        self.memory().names.clone()
    }

    /// The groups in the rules that the system did not know when it was last asked.
    pub fn missing(&self) -> BTreeSet<Name> {
        self.memory().missing.clone()
    }

    /// A user whom the system does not know goes by their last name, or else by their number.
    pub async fn user_name(&self, uid: u32) -> Option<Name> {
        let mut lookup = self.ask(Question::NameOf(uid), move |directory| {
            if let Ok(name) = sys::try_user_name(uid) {
                directory.note_name(uid, name.into());
            }
        })?;
        if self.memory().names.contains_key(&uid) {
            wait_briefly(lookup).await;
        } else {
            let _ = lookup.took.wait_for(Option::is_some).await;
        }
        let mut memory = self.memory();
        if !memory.names.contains_key(&uid) {
            // The machine was short of something, so the next command asks again.
            memory.lookups.remove(&Question::NameOf(uid));
        }
        memory.names.get(&uid).cloned()
    }

    /// Looks up a caller's groups, and says whether the rules name any. The engine hears of a change
    /// before this returns, unless the directory is slow.
    pub async fn look_up(&self, user: &Name) -> bool {
        let named = self.memory().named.clone();
        if named.is_empty() {
            return false;
        }
        let user = user.clone();
        let question = Question::GroupsOf(user.clone());
        let work = move |directory: &Directory| directory.update(&user, &directory.find(&named));
        if let Some(lookup) = self.ask(question, work) {
            wait_briefly(lookup).await;
        }
        true
    }

    /// Looks up groups that are about to be named, and their members. This blocks for a bounded time.
    pub fn learn(&self, mut groups: BTreeSet<Name>) {
        let (named, deadline) = (self.memory().named.clone(), Instant::now() + NEW_GROUP_TIMEOUT);
        let has_new = groups.iter().any(|group| !self.memory().groups.contains_key(group));
        groups.extend(named);
        if groups.is_empty() {
            return;
        }
        let deadline = if has_new { deadline } else { Instant::now() + COMMAND_TIMEOUT };
        let (directory, (done, finished)) = (self.clone(), mpsc::channel());
        sys::on_own_thread(move || {
            directory.round(&groups);
            done.send(())
        });
        let _ = finished.recv_timeout(deadline - Instant::now());
    }

    /// Starts the rounds, in which those who give no command are seen to join and leave.
    pub fn keep_fresh(&self) {
        let directory = self.clone();
        sys::on_own_thread(move || {
            loop {
                let (named, began) = (directory.memory().named.clone(), Instant::now());
                directory.round(&named);
                let pause = began.elapsed() * 2 * REUSE_FACTOR;
                std::thread::sleep(pause.clamp(MIN_ROUND_PAUSE, MAX_ROUND_PAUSE));
            }
        });
    }

    fn round(&self, groups: &BTreeSet<Name>) {
        let found = self.find(groups);
        let mut memory = self.memory();
        let missing = memory.named.intersection(groups).filter(|&group| !found.contains_key(group));
        let missing: BTreeSet<Name> = missing.cloned().collect();
        for group in missing.difference(&memory.missing) {
            warn!(
                "the system knows no group {group} now; its members stay as they were last known"
            );
        }
        memory.missing = missing;
        let known = memory.groups.values().flatten().chain(memory.names.values());
        let mut users: BTreeSet<Name> = known.chain(&memory.with_jobs).cloned().collect();
        drop(memory);
        for group in found.values().filter(|group| group.listed.len() <= MAX_LISTED) {
            users.extend(group.listed.iter().map(|user| user.as_str().into()));
        }
        for user in users {
            self.update(&user, &found);
        }
    }

    fn find(&self, groups: &BTreeSet<Name>) -> BTreeMap<Name, Group> {
        let mut found = BTreeMap::new();
        for name in groups {
            let Some(group) = Group::find(name) else { continue };
            found.insert(name.clone(), group);
            let mut memory = self.memory();
            if !memory.groups.contains_key(name) {
                memory.groups.insert(name.clone(), BTreeSet::new());
                self.tell_engine();
            }
        }
        found
    }

    fn update(&self, user: &Name, groups: &BTreeMap<Name, Group>) {
        if groups.is_empty() || rota_core::config::check_user_name(user).is_err() {
            return;
        }
        let login = Login::of(user);
        for (name, group) in groups {
            let is_member = self.verdict(name, group, user, &login);
            let was_member = self.memory().groups.get(name).map(|members| members.contains(user));
            if is_member.is_none() || is_member == was_member {
                continue;
            }
            // A directory that fails midway gives too few groups, and then fails to find the group.
            let login = Login::of(user);
            let again =
                Group::find(name).and_then(|group| self.verdict(name, &group, user, &login));
            if again == is_member {
                self.note_membership(name, user, is_member == Some(true));
            }
        }
    }

    fn verdict(&self, name: &Name, group: &Group, user: &Name, login: &Login) -> Option<bool> {
        let (mut memory, pair) = (self.memory(), (name.clone(), user.clone()));
        if group.listed.contains(&**user) {
            memory.listed.insert(pair.clone());
        }
        group.has(login).or(memory.listed.contains(&pair).then_some(false))
    }

    fn note_membership(&self, group: &Name, user: &Name, is_member: bool) {
        let mut memory = self.memory();
        let Some(members) = memory.groups.get_mut(group) else { return };
        let is_news = if is_member { members.insert(user.clone()) } else { members.remove(user) };
        if is_news {
            info!("{user} is {} {group}", if is_member { "in" } else { "no longer in" });
            self.tell_engine();
        }
    }

    fn note_name(&self, uid: u32, name: Name) {
        let names = &mut self.memory().names;
        if *name == uid.to_string() {
            names.entry(uid).or_insert(name);
        } else if names.get(&uid) != Some(&name) {
            names.retain(|_, other| *other != name);
            names.insert(uid, name);
            self.tell_engine();
        }
    }

    /// Call it with the memory locked, so that no command that has seen the change overtakes it.
    fn tell_engine(&self) {
        let _ = self.inbox.send(Message::DirectoryChanged);
    }

    /// Starts a lookup, unless there is a current one. `None` if too many hang already.
    fn ask(
        &self,
        question: Question,
        work: impl FnOnce(&Directory) + Send + 'static,
    ) -> Option<Lookup> {
        let files = ["/etc/passwd", "/etc/group"].map(|path| {
            std::fs::metadata(path).ok().map(|file| (file.ino(), file.ctime(), file.ctime_nsec()))
        });
        let lookups = &mut self.memory().lookups;
        lookups.retain(|question, last| last.is_current(question, files) || last.was_slow());
        let last = lookups.get(&question);
        if let Some(last) = last.filter(|last| last.is_current(&question, files)) {
            return Some(last.clone());
        }
        let hanging = lookups.values().filter(|lookup| lookup.is_under_way()).count();
        if hanging >= MAX_LOOKUPS && matches!(question, Question::GroupsOf(_)) {
            return None;
        }
        let (directory, began, (ended, took)) =
            (self.clone(), Instant::now(), watch::channel(None));
        sys::on_own_thread(move || {
            work(&directory);
            ended.send_replace(Some(began.elapsed()));
        });
        let lookup = Lookup { began, files, took, follows_slow_one: last.is_some() };
        lookups.insert(question, lookup.clone());
        Some(lookup)
    }

    fn memory(&self) -> MutexGuard<'_, Memory> {
        locked(&self.memory)
    }
}

async fn wait_briefly(mut lookup: Lookup) {
    // A directory that has become quick again answers within this.
    let limit = if lookup.follows_slow_one { COMMAND_TIMEOUT / 20 } else { COMMAND_TIMEOUT };
    let _ = timeout_at((lookup.began + limit).into(), lookup.took.wait_for(Option::is_some)).await;
}
