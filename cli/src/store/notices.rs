//! What alerts keep: the messages that wait for their receivers, and what has been told already. A
//! backup leaves these out, since a restored lab should not send old news.

use std::collections::BTreeMap;

use anyhow::Result;
use rota_core::job::JobId;
use rota_core::units::Time;
use rota_core::words::Name;

use super::{Count, Store, keys};
use crate::formats::{Format, Record, decode, encode, frozen};

const LAST_SERIAL: [u8; 2] = [keys::NOTICES, b's'];

/// A record of alerts, under a key of its own type.
pub trait NoticeRecord: Record {
    const KIND: u8;
    type Key: Format + Ord;
}

/// Each receiver has a queue of its own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Receiver {
    Command,
    Webhook,
    /// An address in `mail`.
    Mail(String),
    /// The mail that this user's jobs ask for.
    JobMail(Name),
}

/// One event, as one receiver is to get it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub time: Time,
    /// Empty unless it is mail.
    pub addresses: Vec<String>,
    pub body: String,
}

/// The node, card or disk that an alert is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subject {
    pub event: String,
    pub node: Name,
    /// The card's UUID.
    pub card: Option<Name>,
}

/// The last word on a subject.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Told {
    /// `None` if all is well again.
    pub fault: Option<String>,
    pub at: Time,
    /// How many faults have been told lately.
    pub faults: u32,
}

/// What has happened to an array or a job that has not ended.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// By the event's name.
    pub events: BTreeMap<String, u32>,
    /// How many tasks have ended in each state.
    pub endings: BTreeMap<String, u32>,
    pub idle_told: Time,
}

frozen! {
    enum Receiver { Command, Webhook, Mail(address: String), JobMail(user: Name) }
    struct Notice { time: Time, addresses: Vec<String>, body: String }
    struct Subject { event: String, node: Name, card: Option<Name> }
    struct Told { fault: Option<String>, at: Time, faults: u32 }
    struct Tally { events: BTreeMap<String, u32>, endings: BTreeMap<String, u32>, idle_told: Time }
}

impl Record for Notice {}
impl Record for Told {}
impl Record for Tally {}

impl NoticeRecord for Notice {
    const KIND: u8 = b'n';
    /// With the event's serial.
    type Key = (Receiver, u64);
}

impl NoticeRecord for Told {
    const KIND: u8 = b't';
    type Key = Subject;
}

impl NoticeRecord for Tally {
    const KIND: u8 = b'j';
    type Key = JobId;
}

fn key_of<T: NoticeRecord>(key: &T::Key) -> Vec<u8> {
    encode(key, vec![keys::NOTICES, T::KIND])
}

impl Store {
    pub fn notice_records<T: NoticeRecord>(&self) -> Result<BTreeMap<T::Key, T>> {
        let all = self.kv.range(vec![keys::NOTICES, T::KIND]..vec![keys::NOTICES, T::KIND + 1]);
        let records = all.map(|entry| {
            let (key, value) = entry?;
            let key = decode(&key[2..]).ok_or(crate::formats::RecordError::Damaged)?;
            Ok((key.value, T::decode(&value)?))
        });
        records.collect()
    }

    pub fn put_notice_record<T: NoticeRecord>(&mut self, key: &T::Key, value: &T) -> Result<()> {
        self.kv.put(&key_of::<T>(key), &value.encode())
    }

    pub fn remove_notice_record<T: NoticeRecord>(&mut self, key: &T::Key) -> Result<()> {
        self.kv.remove(&key_of::<T>(key)).map(drop)
    }

    pub fn next_event_serial(&mut self) -> Result<u64> {
        let serial = self.kv.read(&LAST_SERIAL)?.map_or(1, |Count(last)| last.saturating_add(1));
        self.kv.put(&LAST_SERIAL, &Count(serial).encode())?;
        Ok(serial)
    }
}
