//! Who may be a node. Of keys and invitations, only digests are kept.

use std::collections::BTreeMap;

use anyhow::Result;
use rota_core::units::Time;
use rota_core::words::Name;

use super::{Store, keys};
use crate::formats::Record;
use crate::wire::tls::{Certificate, Digest};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trust {
    /// Made when the server first listens.
    pub certificate: Option<Certificate>,
    pub members: BTreeMap<Name, Digest>,
    pub invitations: Vec<Invitation>,
    /// Oldest first. A key that is merely unknown may be one that the server has lost.
    pub removed: Vec<RemovedNode>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RemovedNode {
    pub node: Name,
    pub key: Digest,
    /// It was silent when it was removed, and has not been heard from since.
    pub is_unaware: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invitation {
    pub node: Name,
    pub secret: Digest,
    pub expires: Time,
    pub used: bool,
}

impl Store {
    pub fn trust(&self) -> Result<Trust> {
        Ok(self.kv.read(&[keys::TRUST])?.unwrap_or_default())
    }

    pub fn put_trust(&mut self, trust: &Trust) -> Result<()> {
        self.kv.put(&[keys::TRUST], &trust.encode())
    }
}
