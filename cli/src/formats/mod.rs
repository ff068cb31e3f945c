//! The form of everything that reaches a disk or another process.
//!
//! No live type is stored or sent. Each has a frozen twin, declared here with `frozen!`, and only
//! the twin meets postcard or JSON. postcard does not describe itself, so a twin's fields never
//! change and its variants are only appended to.
//!
//! A new field is listed after `added` in its type's declaration, with a sample in
//! `golden/added.rs`. Its values travel behind the twin, under the field's name. So old bytes give
//! the field its default, an older supervisor, node or client reads a message without it, and an
//! older server refuses a record that has it. A new variant may be sent only to a peer whose
//! version knows it.

mod bytes;
mod jobs;
mod records;
mod twins;

use std::borrow::Cow;
use std::collections::{BTreeMap, VecDeque};

pub use bytes::Bytes;
pub use records::{Record, RecordError};
use serde::Serialize;
use serde::de::DeserializeOwned;
pub(crate) use twins::{as_is, frozen};

/// A live type that has a frozen twin.
pub trait Format: Sized {
    type Twin: Serialize + DeserializeOwned;

    fn freeze(&self, added: &mut Added) -> Self::Twin;

    fn thaw(twin: Self::Twin, added: &mut Added) -> Self;

    /// Bytes override these two, so that a script is copied in one step.
    fn freeze_all(all: &[Self], added: &mut Added) -> Vec<Self::Twin> {
        all.iter().map(|one| one.freeze(added)).collect()
    }

    fn thaw_all(all: Vec<Self::Twin>, added: &mut Added) -> Vec<Self> {
        all.into_iter().map(|one| Self::thaw(one, added)).collect()
    }
}

pub type Twin<T> = <T as Format>::Twin;

/// An added field's encoded values, in the order in which they occur. A default is empty.
type Column = VecDeque<Vec<u8>>;
/// By the field's name.
pub type Columns = BTreeMap<Cow<'static, str>, Column>;

/// The added fields of one record or message, while it is being frozen or thawed.
#[derive(Default)]
pub struct Added {
    columns: Columns,
    is_damaged: bool,
    has_unknown: bool,
}

/// A value that has been read.
pub struct Thawed<T> {
    pub value: T,
    /// A later release wrote it, with a field that is lost here.
    pub has_unknown: bool,
}

impl Added {
    pub fn put<T: Format + Default + PartialEq>(&mut self, field: &'static str, value: &T) {
        let bytes = if *value == T::default() { Vec::new() } else { encode(value, Vec::new()) };
        self.columns.entry(field.into()).or_default().push_back(bytes);
    }

    pub fn take<T: Format + Default>(&mut self, field: &str) -> T {
        let bytes = self.columns.get_mut(field).and_then(VecDeque::pop_front).unwrap_or_default();
        if bytes.is_empty() {
            return T::default();
        }
        let Some(Thawed { value, has_unknown }) = decode(&bytes) else {
            self.is_damaged = true;
            return T::default();
        };
        self.has_unknown |= has_unknown;
        value
    }
}

/// The value's twin, and those of its added fields that are not at their defaults.
pub fn freeze<T: Format>(value: &T) -> (T::Twin, Columns) {
    let mut added = Added::default();
    let twin = value.freeze(&mut added);
    added.columns.retain(|_, values| values.iter().any(|bytes| !bytes.is_empty()));
    (twin, added.columns)
}

/// `None` if an added field is damaged.
pub fn thaw<T: Format>(twin: T::Twin, columns: Columns) -> Option<Thawed<T>> {
    let mut added = Added { columns, ..Added::default() };
    let value = T::thaw(twin, &mut added);
    let has_unknown = added.has_unknown || added.columns.values().any(|left| !left.is_empty());
    (!added.is_damaged).then_some(Thawed { value, has_unknown })
}

/// Appends the value to `bytes`. Without added fields, the result is what version 1 wrote.
pub fn encode(value: &impl Format, bytes: Vec<u8>) -> Vec<u8> {
    let (twin, columns) = freeze(value);
    let bytes = append(&twin, bytes);
    if columns.is_empty() { bytes } else { append(&columns, bytes) }
}

pub fn decode<T: Format>(bytes: &[u8]) -> Option<Thawed<T>> {
    let (twin, rest) = postcard::take_from_bytes(bytes).ok()?;
    if rest.is_empty() {
        return thaw(twin, Columns::new());
    }
    match postcard::take_from_bytes(rest) {
        Ok((columns, [])) => thaw(twin, columns),
        _ => None,
    }
}

fn append(value: &impl Serialize, bytes: Vec<u8>) -> Vec<u8> {
    postcard::to_extend(value, bytes).expect("a twin is plain data")
}

/// For a field of a JSON file, as `#[serde(with = "formats::json")]`. Added fields are left out.
pub mod json {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::{Added, Format};

    pub fn serialize<S: Serializer>(value: &impl Format, to: S) -> Result<S::Ok, S::Error> {
        super::freeze(value).0.serialize(to)
    }

    pub fn deserialize<'de, T: Format, D: Deserializer<'de>>(from: D) -> Result<T, D::Error> {
        T::Twin::deserialize(from).map(|twin| T::thaw(twin, &mut Added::default()))
    }
}
