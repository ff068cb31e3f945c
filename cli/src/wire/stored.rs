//! What the store keeps and also hands to clients, for `rota export` and `rota policy replay`.

use std::collections::BTreeMap;

use rota_core::config::Role;
use rota_core::job::{JobId, SubmitCommand};
use rota_core::policy::{Policy, Program};
use rota_core::units::Time;

use super::tls::Digest;
use crate::payload::{CommandLine, Environment};

#[derive(Clone, Debug)]
pub struct Bookmark {
    pub journal: [u8; 8],
    pub changes_seen: usize,
    pub last_key: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Blob {
    Script(Vec<u8>),
    Environment(Environment),
    /// Some of a sweep's values for one key.
    Values(Vec<String>),
}

/// A file of the store of snapshots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Object {
    File(Digest),
    Listing(Digest),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Programs(pub BTreeMap<Role, Program>);

impl From<&Policy> for Programs {
    fn from(policy: &Policy) -> Programs {
        Programs(
            policy.scripts.iter().map(|(&role, script)| (role, script.program.clone())).collect(),
        )
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Asked {
    pub time: Time,
    /// `job_desc`, as JSON.
    pub fields: String,
    pub submit_command: Option<SubmitCommand>,
}

#[derive(Clone, Debug)]
pub struct Past {
    /// `None` if a policy refused it.
    pub job: Option<JobId>,
    pub asked: Asked,
    pub command: CommandLine,
    pub environment: Digest,
    pub script: Option<Digest>,
}

#[derive(Clone, Debug, Default)]
pub struct PastPage {
    pub submissions: Vec<Past>,
    pub blobs: BTreeMap<Digest, Blob>,
    pub next: Option<Vec<u8>>,
}
