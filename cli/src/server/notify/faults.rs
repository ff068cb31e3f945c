//! The events of nodes, cards, disks and outside processes. Each is a difference between how a
//! thing stands and the last word on it, which is stored. So a restart neither repeats nor loses one.
//!
//! A fault is told at once. Whatever follows it must first have lasted a while, and longer after each
//! fault, which bounds the events of a thing that flaps and leaves it known as faulty meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use rota_core::config::NotifyEvent;
use rota_core::state::{CardHealth, NodeHealth};
use rota_core::units::{Mib, Span};
use rota_core::words::{Name, counted, listed};
use serde_json::{Value, json};

use super::event::{Event, named, quoted};
use crate::server::links::Links;
use crate::server::members::Members;
use crate::server::shared::Shared;
use crate::store::{Store, Subject, Told};
use crate::sys::disk::Disk;

const KINDS: [NotifyEvent; 4] =
    [NotifyEvent::Node, NotifyEvent::Card, NotifyEvent::Disk, NotifyEvent::Outside];
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// Every node is silent when the server starts, and has this long to connect.
const RECONNECT_TIME: Duration = Duration::from_secs(20);
/// The wait after a first fault. It triples with each further one.
const FIRST_HOLD: Duration = Duration::from_secs(2);
const MAX_HOLD: Duration = Duration::from_secs(3600);
/// From this many faults on, an event says that the thing flaps.
const FLAPPING: u32 = 3;
/// Faults are counted afresh after this long without an event.
const FORGET_AFTER: Span = Span::from_secs(24 * 3600);
/// A disk is low with less than this free, or less than a tenth of its size if that is less.
const LOW_DISK: Mib = Mib(2048);
/// With less than this free, a node may fail to write a run's files.
const NODE_MIN_FREE: Mib = Mib(2);

pub struct Faults {
    told: BTreeMap<Subject, Told>,
    /// For each subject that differs from its last word, how it stands and since when.
    changing: BTreeMap<Subject, (Option<String>, Instant)>,
    /// The nodes that have been up since the server started.
    seen_up: BTreeSet<Name>,
    started: Instant,
    next_look: Option<Instant>,
}

enum Standing {
    /// It cannot be seen for now, so the last word holds.
    Unknown,
    /// With the event for a recovery, if there is one to tell.
    Well(Option<Report>),
    /// Two faults are the same if this word is.
    Faulty(String, Report),
}

struct Report {
    text: String,
    fields: Value,
}

/// One look at the lab.
struct Look<'a> {
    shared: &'a Shared,
    told: &'a BTreeMap<Subject, Told>,
    found: BTreeMap<Subject, Standing>,
}

impl Faults {
    pub fn recover(store: &Store) -> Result<Faults> {
        Ok(Faults {
            told: store.notice_records()?,
            changing: BTreeMap::new(),
            seen_up: BTreeSet::new(),
            started: Instant::now(),
            next_look: None,
        })
    }

    pub fn next_wake(&self) -> Option<Instant> {
        self.next_look
    }

    /// What has been told of a node holds under its new name.
    pub fn rename_node(&mut self, store: &mut Store, old: &Name, new: &Name) -> Result<()> {
        let moved: Vec<_> = self.told.extract_if(.., |subject, _| subject.node == *old).collect();
        for (subject, told) in moved {
            store.remove_notice_record::<Told>(&subject)?;
            self.changing.remove(&subject);
            let subject = Subject { node: new.clone(), ..subject };
            store.put_notice_record(&subject, &told)?;
            self.told.insert(subject, told);
        }
        if self.seen_up.remove(old) {
            self.seen_up.insert(new.clone());
        }
        Ok(())
    }

    /// Returns the events that are due, and stages them as told.
    pub fn find(
        &mut self,
        shared: &mut Shared,
        links: &Links,
        members: &Members,
        has_news: bool,
    ) -> Result<Vec<Event>> {
        if !KINDS.iter().any(|&kind| shared.config().notify.is_heard(kind)) {
            self.next_look = None;
            return Ok(Vec::new());
        }
        if !has_news && self.next_look.is_some_and(|due| Instant::now() < due) {
            return Ok(Vec::new());
        }
        self.next_look = Some(Instant::now() + LOOK_INTERVAL);
        let mut events = Vec::new();
        for (subject, standing) in self.look(shared, links, members) {
            if let Ok(kind) = subject.event.parse()
                && shared.config().notify.is_heard(kind)
                && let Some(Report { text, fields }) = self.follow(shared, subject, standing)?
            {
                events.push(Event::new(kind, text, fields));
            }
        }
        Ok(events)
    }

    /// How each subject stands that is faulty or has been.
    fn look(
        &mut self,
        shared: &Shared,
        links: &Links,
        members: &Members,
    ) -> BTreeMap<Subject, Standing> {
        let mut look = Look { shared, told: &self.told, found: BTreeMap::new() };
        let connected: BTreeSet<&Name> = links.connected().collect();
        for node in shared.state().health(shared.now) {
            if *node.name != shared.own_name && !members.contains(node.name) {
                continue;
            }
            if node.is_up {
                self.seen_up.insert(node.name.clone());
            }
            let may_be_coming = connected.contains(node.name)
                || !self.seen_up.contains(node.name) && self.started.elapsed() < RECONNECT_TIME;
            look.at_node(&node, may_be_coming);
            if *node.name == shared.own_name {
                let disk = Disk::of(&shared.instance.state()).ok();
                look.at_disk(node.name, disk.as_ref(), shared.store.space.min_free());
            } else {
                look.at_disk(node.name, links.disk(node.name), NODE_MIN_FREE);
            }
            for card in &node.cards {
                look.at_card(&node, card);
                look.at_intruders(&node, card);
            }
        }
        let mut found = look.found;
        for subject in self.told.keys() {
            found.entry(subject.clone()).or_insert_with(|| Standing::Well(removal(subject)));
        }
        found
    }

    fn follow(
        &mut self,
        shared: &mut Shared,
        subject: Subject,
        standing: Standing,
    ) -> Result<Option<Report>> {
        let told = self.told.get(&subject).cloned().unwrap_or_default();
        let faults = if shared.now - told.at < FORGET_AFTER { told.faults } else { 0 };
        let (fault, mut report) = match standing {
            Standing::Unknown => (told.fault.clone(), None),
            Standing::Well(report) => (None, report),
            Standing::Faulty(fault, report) => (Some(fault), Some(report)),
        };
        if fault == told.fault {
            self.changing.remove(&subject);
            if fault.is_none() && faults == 0 && self.told.remove(&subject).is_some() {
                shared.store.remove_notice_record::<Told>(&subject)?;
            }
            return Ok(None);
        }
        if told.fault.is_some() && !self.has_lasted(&subject, &fault, hold(faults)) {
            return Ok(None);
        }
        self.changing.remove(&subject);
        let faults = faults.saturating_add(fault.is_some().into());
        if let Some(report) = &mut report
            && fault.is_some()
            && faults >= FLAPPING
        {
            let hold = Span::from_secs(hold(faults).as_secs()).rough();
            report.text += &format!(
                " ({faults} alerts lately, so the next change is told once it has lasted {hold})"
            );
        }
        let told = Told { fault, at: shared.now, faults };
        shared.store.put_notice_record(&subject, &told)?;
        self.told.insert(subject, told);
        Ok(report)
    }

    fn has_lasted(&mut self, subject: &Subject, fault: &Option<String>, long: Duration) -> bool {
        if let Some((seen, since)) = self.changing.get(subject)
            && seen == fault
        {
            return since.elapsed() >= long;
        }
        self.changing.insert(subject.clone(), (fault.clone(), Instant::now()));
        false
    }
}

fn hold(faults: u32) -> Duration {
    FIRST_HOLD.saturating_mul(3u32.saturating_pow(faults.saturating_sub(1))).min(MAX_HOLD)
}

impl Look<'_> {
    fn at_node(&mut self, node: &NodeHealth, may_be_coming: bool) {
        let subject = subject(NotifyEvent::Node, node.name, None);
        let report = |state: &str, what: String| Report {
            text: format!("Node {} {what}", named(node.name)),
            fields: json!({ "node": node.name, "state": state, "reason": node.fault }),
        };
        let faulty = |state: &str, what| Standing::Faulty(state.into(), report(state, what));
        let standing = if node.is_up {
            match node.fault {
                Some(why) => faulty("drained", format!("has drained itself: {}", quoted(why))),
                None if !self.told.contains_key(&subject) => return,
                None => Standing::Well(Some(report("up", "is up again".into()))),
            }
        } else if may_be_coming || node.is_in_maintenance || !node.has_reported {
            Standing::Unknown
        } else if node.silent_since.is_none() {
            faulty("down", "is down, and has been given up".into())
        } else if node.jobs == 0 {
            faulty("silent", "has gone silent".into())
        } else {
            faulty("silent", format!("has gone silent, with {} on it", counted(node.jobs, "job")))
        };
        self.found.insert(subject, standing);
    }

    fn at_card(&mut self, node: &NodeHealth, card: &CardHealth) {
        let subject = subject(NotifyEvent::Card, node.name, Some(&card.info.uuid));
        let report = |state: &str, what: &str| Report {
            text: format!("Card {} ({}) is {what}", card_name(node, card), named(&card.info.kind)),
            fields: json!({
                "node": node.name, "card": card.id, "uuid": card.info.uuid, "state": state,
                "reason": card.trouble,
            }),
        };
        let standing = match card.trouble {
            None if !self.told.contains_key(&subject) => return,
            _ if !node.is_up => Standing::Unknown,
            None => Standing::Well(Some(report("healthy", "healthy again"))),
            Some(why) => {
                let what = format!("unhealthy and gets no jobs: {}", quoted(why));
                Standing::Faulty("unhealthy".into(), report("unhealthy", &what))
            }
        };
        self.found.insert(subject, standing);
    }

    /// A person who runs one program after another on a card is one event, and their leaving is none.
    fn at_intruders(&mut self, node: &NodeHealth, card: &CardHealth) {
        let subject = subject(NotifyEvent::Outside, node.name, Some(&card.info.uuid));
        if card.intruders.is_empty() && !self.told.contains_key(&subject) {
            return;
        }
        let standing = if !node.is_up || card.trouble.is_some() {
            Standing::Unknown
        } else if card.intruders.is_empty() {
            Standing::Well(None)
        } else {
            let users: BTreeSet<_> = card.intruders.iter().map(|one| &one.user).collect();
            Standing::Faulty(json!(users).to_string(), self.intrusion(node, card))
        };
        self.found.insert(subject, standing);
    }

    fn intrusion(&self, node: &NodeHealth, card: &CardHealth) -> Report {
        let each = card.intruders.iter().map(|one| match (one.job, &one.user) {
            (Some(job), _) => format!("process {} of job {job}", one.pid),
            (None, Some(user)) => format!("process {} of {}", one.pid, named(user)),
            (None, None) => format!("process {}", one.pid),
        });
        let (name, processes) = (card_name(node, card), listed(each));
        let mut text =
            format!("Card {name} is in use by {processes}, which Rota did not put there");
        if let Some(after) = self.shared.config().cards.kill_outside_after {
            text += &format!(" and will end after {after}");
        }
        let fields = json!({
            "node": node.name, "card": card.id, "uuid": card.info.uuid, "state": "outside",
            "processes": card.intruders,
        });
        Report { text, fields }
    }

    fn at_disk(&mut self, node: &Name, disk: Option<&Disk>, min_free: Mib) {
        let subject = subject(NotifyEvent::Disk, node, None);
        let Some(Disk { folder, free, size }) = disk else {
            self.found.insert(subject, Standing::Unknown);
            return;
        };
        let report = |state: &str, what: &str| Report {
            text: format!(
                "The disk that holds {} on {} {what}, with {} free",
                quoted(folder),
                named(node),
                free.rough()
            ),
            fields: json!({ "node": node, "path": folder, "state": state, "free_mib": free.0 }),
        };
        // A low disk must gain some room, so that one file more or less makes no difference.
        let was_faulty = self.told.get(&subject).is_some_and(|told| told.fault.is_some());
        let low = LOW_DISK.0.min(size.0 / 10);
        let standing = if *free < min_free {
            Standing::Faulty("full".into(), report("full", "is too full for jobs to start"))
        } else if free.0 < if was_faulty { low + low / 2 } else { low } {
            Standing::Faulty("low".into(), report("low", "is running low"))
        } else {
            Standing::Well(Some(report("ok", "has room again")))
        };
        self.found.insert(subject, standing);
    }
}

fn subject(kind: NotifyEvent, node: &Name, card: Option<&Name>) -> Subject {
    Subject { event: kind.to_string(), node: node.clone(), card: card.cloned() }
}

fn card_name(node: &NodeHealth, card: &CardHealth) -> String {
    if named(node.name) == **node.name { card.id.clone() } else { quoted(&card.id) }
}

/// The last word on a faulty node or card that the lab no longer has.
fn removal(Subject { event, node, card }: &Subject) -> Option<Report> {
    let (what, fields) = match (event.parse().ok()?, card) {
        (NotifyEvent::Node, _) => {
            (format!("Node {}", named(node)), json!({ "node": node, "state": "removed" }))
        }
        (NotifyEvent::Card, Some(uuid)) => (
            format!("Card {} of {}", named(uuid), named(node)),
            json!({ "node": node, "card": null, "uuid": uuid, "state": "removed" }),
        ),
        _ => return None,
    };
    Some(Report { text: format!("{what} is no longer in the lab"), fields })
}
