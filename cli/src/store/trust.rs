//! Who may be a node. Of keys and invitations, only digests are kept.

use std::collections::BTreeMap;

use anyhow::Result;
use rota_core::internal::{Name, Record, Time};
use serde::{Deserialize, Serialize};

use super::{Store, keys};
use crate::wire::tls::{Certificate, Digest};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trust {
    /// Made when the server first listens.
    pub certificate: Option<Certificate>,
    pub members: BTreeMap<Name, Digest>,
    pub invitations: Vec<Invitation>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Invitation {
    pub node: Name,
    pub secret: Digest,
    pub expires: Time,
    pub used: bool,
}

impl Record for Trust {
    const VERSION: u8 = 1;
}

impl Store {
    pub fn trust(&self) -> Result<Trust> {
        Ok(self.read(&[keys::TRUST])?.unwrap_or_default())
    }

    pub fn put_trust(&mut self, trust: &Trust) -> Result<()> {
        self.kv.put(&[keys::TRUST], &trust.encode())
    }
}
