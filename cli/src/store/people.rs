//! What is kept of people, and the erasing of what a removed user has submitted.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rota_core::config::Groups;
use rota_core::job::JobId;
use rota_core::words::Name;

use super::kv::Kv;
use super::payloads::Manifest;
use super::{Store, keys};
use crate::formats::Record;

const RECORDS_PER_BATCH: usize = 1000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct People {
    /// The members of the rules' groups and the names of users, for when the directory is down.
    pub groups: Groups,
    pub names: BTreeMap<u32, Name>,
    pub barred: BTreeSet<Name>,
    /// The removed users whose submissions below these ids have not all been erased yet.
    pub erasing: BTreeMap<Name, JobId>,
}

impl Store {
    pub fn people(&self) -> Result<People> {
        Ok(self.kv.read(&[keys::PEOPLE])?.unwrap_or_default())
    }

    pub fn put_people(&mut self, people: &People) -> Result<()> {
        self.kv.put(&[keys::PEOPLE], &people.encode())
    }

    /// Erases the user's submissions among the next ended records from `from` on, unless they are
    /// `spared`, and says where to go on. Call it between commits, and not during an export.
    pub fn erase_batch_of(
        &mut self,
        user: &Name,
        (from, below): (JobId, JobId),
        spared: &BTreeSet<JobId>,
    ) -> Result<Option<JobId>> {
        let (mut origins, mut next) = (BTreeSet::new(), None);
        for (count, job) in self.ended_records(from.0..below.0, false).enumerate() {
            let job = job?;
            if count == RECORDS_PER_BATCH {
                next = Some(job.id);
                break;
            }
            if job.spec.user == *user && !spared.contains(&job.origin()) {
                origins.insert(job.origin());
            }
        }
        self.erase_manifests(origins, Kv::erase_contents)?;
        if next.is_none() {
            self.forget_refusals_of(user)?;
        }
        self.commit_staged().map(|()| next)
    }

    /// A submission that the policy refused has its user only among the fields that the policy saw.
    fn forget_refusals_of(&mut self, user: &str) -> Result<()> {
        let mut theirs = Vec::new();
        for entry in self.kv.all(keys::REFUSED) {
            let (key, bytes) = entry?;
            let fields = Manifest::decode(&bytes)?.asked.fields;
            if serde_json::from_str::<serde_json::Value>(&fields)
                .is_ok_and(|all| all["user_name"] == user)
            {
                theirs.push(key);
            }
        }
        theirs.iter().try_for_each(|key| self.kv.remove_manifest(key))
    }
}
