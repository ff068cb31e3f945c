//! The nodes' former names. A rename rewrites no history; what is older gets the new name as it is read.

use rota_core::job::{Job, Status};
use rota_core::units::Time;
use rota_core::words::Name;

use super::{Manifest, Meta};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rename {
    pub old: Name,
    pub new: Name,
    pub at: Time,
}

impl Meta {
    /// A job that had not ended at a rename got the new name then.
    pub(super) fn with_present_names(&self, mut job: Job) -> Job {
        for Rename { old, new, at } in &self.renames {
            if matches!(&job.status, Status::Ended(ending) if ending.at <= *at) {
                job.rename_node(old, new);
            }
        }
        job
    }

    pub(super) fn manifest_with_present_names(&self, mut manifest: Manifest) -> Manifest {
        let submission = &mut manifest.submission;
        for Rename { old, new, .. } in
            self.renames.iter().filter(|one| manifest.asked.time <= one.at)
        {
            if submission.from.as_ref() == Some(old) {
                submission.from = Some(new.clone());
            }
            if let Some(workdir) = submission.workdirs.remove(old) {
                submission.workdirs.entry(new.clone()).or_insert(workdir);
            }
        }
        manifest
    }

    /// Whether the server's own node had this name before it got its present one.
    pub fn was_own_name(&self, name: &str) -> bool {
        let mut own = self.node.as_ref();
        self.renames.iter().rev().any(|rename| {
            let is_own = own == Some(&rename.new);
            own = if is_own { Some(&rename.old) } else { own };
            is_own && *rename.old == *name
        })
    }
}
