//! Filling in what the server cannot know of a launch: the user's ids, the masks, and the cgroup.

use std::ffi::CString;
use std::sync::Arc;

use rota_core::job::{Finish, PutOffReason, RunId};

use super::confine::{Confiner, Grant};
use super::containers::Containers;
use super::copies::Copies;
use super::environment::{self, VisibleCards};
use super::folders::Folders;
use super::logins;
use super::needs::NeedsChecker;
use super::sampler::{SampleMode, Sampler};
use super::state::SharedState;
use crate::gpu;
use crate::instance::Instance;
use crate::payload::{Mode, set_variables};
use crate::supervisor::capture;
use crate::supervisor::spawn::{node_fault, unlaunched};
use crate::sys::cgroup::Cgroup;
use crate::wire::link::Assignment;
use crate::wire::run::Bounds;

/// The parts of the node that a launch uses. A launcher has no state of its own.
pub struct Launcher {
    pub instance: Instance,
    pub folders: Folders,
    pub state: Arc<SharedState>,
    pub confiner: Arc<Confiner>,
    pub sampler: Sampler,
    pub needs: Arc<NeedsChecker>,
    pub copies: Arc<Copies>,
    pub containers: Arc<Containers>,
}

impl Launcher {
    /// Completes the assignment's launch, or says how the run finishes without one.
    pub async fn prepare(
        &self,
        run: RunId,
        mark: &str,
        job: &mut Assignment,
    ) -> Result<(), Finish> {
        let (_, needs) =
            job.launch.as_ref().map_err(|why| Finish::NotLaunched { code: 1, why: why.clone() })?;
        let ids = self.needs.ids(needs, job.may_decline).await?;
        if let Ok((launch, _)) = &mut job.launch {
            (launch.uid, launch.gid) = ids;
            if let Some(checkout) = &mut job.checkout {
                *launch = self.copies.check_out(run, checkout, launch.clone()).await?;
            }
        }
        let announced = self.confiner.announce(ids.0).await;
        announced.map_err(|why| Finish::PutOff(PutOffReason::Shortage(why)))?;
        let grant = self.admit(run, job).await?;
        let group = self.confine(run, job, &grant).await?;
        let Ok((launch, _)) = &mut job.launch else { return Ok(()) };
        let sample = grant.sample.as_ref();
        let is_confined = sample.is_some_and(|sample| self.confiner.hides_others(sample));
        let visible = VisibleCards { cards: &job.cards, sample, is_confined };
        environment::complete(&mut launch.environment, &visible, mark, &self.instance);
        let mut variables = self.containers.variables(run, ids.0, &visible);
        if !job.cards.is_empty() && logins::message_file(&self.instance.home).exists() {
            logins::keep_podman_in_job(&mut variables);
        }
        set_variables(&mut launch.environment, variables);
        if job.allotment.slice.is_some() {
            environment::allocate_on_demand(&mut launch.environment);
        }
        let cgroup = group.map(|group| group.0.into());
        launch.bounds = Bounds { cgroup, cpus: grant.cpus, mem: job.allotment.mem };
        let capture = (launch.mode != Mode::Batch).then(|| self.folders.capture(run.job));
        // A server that has started afresh gives its ids again.
        if let (Some(path), 0) = (&capture, run.attempt) {
            capture::remove(path);
        }
        launch.capture = capture.map(Into::into);
        Ok(())
    }

    /// Samples real cards once more, since the scheduler went by an earlier sample.
    async fn admit(&self, run: RunId, job: &Assignment) -> Result<Grant, Finish> {
        let cards = self.state.lock().snapshot.real_cards(job);
        if !cards.is_empty() {
            self.sampler.sample(SampleMode::Fresh).await;
        }
        let snapshot = &mut self.state.lock().snapshot;
        if !snapshot.can_take(&cards, job.allotment) {
            return Err(Finish::Postponed);
        }
        let cpus =
            job.allotment.cpus.map_or(Vec::new(), |count| snapshot.choose_cpus(&cards, count));
        snapshot.meter(run, job, &self.folders).note_pinned(&cpus);
        Ok(Grant { sample: snapshot.real_sample().cloned(), cards, cpus })
    }

    async fn confine(
        &self,
        run: RunId,
        job: &Assignment,
        grant: &Grant,
    ) -> Result<Option<Cgroup>, Finish> {
        let Some(group) = self.confiner.new_group(&self.folders.files(run)) else {
            return Ok(None);
        };
        if let Err(error) = self.confiner.prepare(&group, job, grant) {
            let what = format!("cannot set up the cgroup {}", group.0.display());
            return Err(unlaunched(node_fault(&what, &error)));
        }
        if let Some(size) = job.allotment.slice
            && grant.sample.as_ref().is_some_and(|sample| sample.can_cap)
            && let Ok(path) = CString::new(group.0.as_os_str().as_encoded_bytes())
        {
            for (_, card) in job.cards.iter().filter(|(_, card)| gpu::takes_cap(card)) {
                let is_capped = self.sampler.cap(card.pci.clone(), path.clone(), size).await;
                let mut state = self.state.lock();
                state.snapshot.note_cap(is_capped);
                state.snapshot.meter(run, job, &self.folders).note_cap(is_capped);
                state.publish(false);
            }
        }
        Ok(Some(group))
    }
}
