//! A job runs only where its folder is the very one that it was submitted from. The nodes say
//! where that is not so.

use super::State;
use crate::job::{Job, Run, RunId, Spec, Status};
use crate::prelude::*;

impl Spec {
    pub(super) fn with_folder_on(&self, node: &Name, is_there: bool) -> Arc<Spec> {
        let mut nodes: BTreeSet<Name> = self.lacking_folder.iter().cloned().collect();
        if is_there {
            nodes.remove(node);
        } else {
            nodes.insert(node.clone());
        }
        Arc::new(Spec { lacking_folder: nodes.into_iter().collect(), ..self.clone() })
    }
}

impl State {
    /// Takes a node's word that it is making a snapshot's copy for this run.
    pub fn note_copy(&mut self, run: RunId, node: &Name, has_folder: bool) {
        let Some(job) = self.job_in(run) else { return };
        let mut spec = job.spec.with_folder_on(node, has_folder);
        let nodes = job.current_run().into_iter().flat_map(Run::nodes);
        Arc::make_mut(&mut spec).returns_to = nodes.cloned().collect();
        self.jobs.replace(Job { spec, ..job.clone() });
    }

    /// Takes a node's word on whether it has each of these folders, by [`Spec::folder`], and says
    /// whether any job has changed.
    pub fn take_folders(&mut self, node: &Name, is_there: &BTreeMap<u64, bool>) -> bool {
        let change = |job: &Job| {
            let is_there = *is_there.get(&job.spec.folder?)?;
            let differs = is_there == job.spec.lacking_folder.contains(node);
            (differs && job.status == Status::Pending).then_some((job.id, is_there))
        };
        let changes: Vec<_> = self.jobs.all().filter_map(change).collect();
        for &(id, is_there) in &changes {
            if let Some(job) = self.jobs.take(id) {
                self.jobs.put_new(Job { spec: job.spec.with_folder_on(node, is_there), ..job });
            }
        }
        !changes.is_empty()
    }
}
