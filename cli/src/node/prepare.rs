//! Filling in what the server cannot know of a launch: the user's ids, the masks, and the cgroup.

use std::ffi::CString;
use std::sync::Arc;

use rota_core::hardware::Vendor;
use rota_core::job::{Finish, RunId};
use rota_core::words::Name;

use super::environment::{self, Sight};
use super::meter::Meter;
use super::{Depth, Memory, Node, capture_path, needs};
use crate::gpu::Sample;
use crate::payload::Mode;
use crate::supervisor::spawn::{node_fault, unlaunched};
use crate::sys::{self, cgroup::Cgroup};
use crate::wire::link::Assignment;
use crate::wire::run::Bounds;

impl Node {
    pub(super) async fn prepare(
        self: &Arc<Node>,
        run: RunId,
        mark: &str,
        job: &mut Assignment,
    ) -> Result<(), Finish> {
        let (_, needs) =
            job.launch.as_ref().map_err(|why| Finish::NotLaunched { code: 1, why: why.clone() })?;
        let ids = match needs
            .ids
            .filter(|&(uid, _)| uid == sys::own_uid() && !needs.vouched && !job.may_decline)
        {
            Some(own) => own,
            None => needs::ids(needs.clone(), job.may_decline)
                .await
                .inspect_err(|lack| self.watch_lack(needs, lack))?,
        };
        let (sample, cpus) = self.admit(run, job).await?;
        let group = self.confine(run, job, sample.as_ref(), &cpus).await?;
        let Ok((launch, _)) = &mut job.launch else { return Ok(()) };
        (launch.uid, launch.gid) = ids;
        let is_confined = sample.as_ref().is_some_and(|sample| self.confiner.hides_others(sample));
        environment::complete(
            &mut launch.environment,
            &Sight { cards: &job.cards, sample: sample.as_ref(), is_confined },
            mark,
            &self.instance,
        );
        if job.allotment.slice.is_some() {
            environment::allocate_on_demand(&mut launch.environment);
        }
        launch.bounds =
            Bounds { cgroup: group.map(|group| group.0.into()), cpus, mem: job.allotment.mem };
        let capture = (launch.mode != Mode::Batch).then(|| capture_path(&self.state, run.job));
        // A server that has started afresh gives its ids again.
        if let (Some(path), 0) = (&capture, run.attempt) {
            crate::supervisor::capture::remove(path);
        }
        launch.capture = capture.map(Into::into);
        Ok(())
    }

    /// Takes a last look at real cards, since the scheduler went by an earlier one. Returns the
    /// sample, unless the node is simulated, and the CPUs to pin the run to.
    async fn admit(
        &self,
        run: RunId,
        job: &Assignment,
    ) -> Result<(Option<Sample>, Vec<u32>), Finish> {
        let cards = real_cards(&self.memory(), job);
        if !cards.is_empty() {
            self.look(Depth::Fresh).await;
        }
        let mut memory = self.memory();
        if !memory.picture.can_take(&cards, job.allotment.slice) {
            return Err(Finish::Postponed);
        }
        let cpus = job
            .allotment
            .cpus
            .map_or(Vec::new(), |count| memory.picture.choose_cpus(&self.cpus, &cards, count));
        let meter = self.start_meter(&mut memory, run, job);
        if !cpus.is_empty() {
            meter.kept.cpus.clone_from(&cpus);
            meter.save();
        }
        Ok(((!memory.is_simulated).then(|| memory.picture.sample.clone()), cpus))
    }

    pub(super) fn start_meter<'a>(
        &self,
        memory: &'a mut Memory,
        run: RunId,
        job: &Assignment,
    ) -> &'a mut Meter {
        let cards = real_cards(memory, job);
        memory
            .picture
            .meters
            .entry(run)
            .or_insert_with(|| Meter::new(self.files(run), cards, job.allotment))
    }

    async fn confine(
        &self,
        run: RunId,
        job: &Assignment,
        sample: Option<&Sample>,
        cpus: &[u32],
    ) -> Result<Option<Cgroup>, Finish> {
        let Some(group) = self.confiner.group_of(&self.files(run)) else { return Ok(None) };
        let own = real_cards(&self.memory(), job);
        let most_processes =
            job.launch.as_ref().ok().and_then(|(launch, _)| launch.inherited.most_processes());
        self.confiner
            .prepare(
                &group,
                sample.map(|sample| (sample, &own[..])),
                job.allotment.mem,
                cpus,
                most_processes,
            )
            .map_err(|error| {
                unlaunched(node_fault(
                    &format!("cannot set up the cgroup {}", group.0.display()),
                    &error,
                ))
            })?;
        let size = job.allotment.slice.filter(|_| sample.is_some_and(|sample| sample.can_cap));
        if let Some((size, path)) =
            size.zip(CString::new(group.0.as_os_str().as_encoded_bytes()).ok())
        {
            for (_, card) in
                job.cards.iter().filter(|(_, card)| card.vendor == Vendor::Nvidia && !card.is_slice)
            {
                let is_capped = self.cap(card.pci.clone(), path.clone(), size).await;
                let mut memory = self.memory();
                memory.picture.cap_refused = !is_capped;
                let meter = self.start_meter(&mut memory, run, job);
                meter.kept.is_capped = is_capped;
                meter.save();
                self.publish(&mut memory, false);
            }
        }
        Ok(Some(group))
    }
}

fn real_cards(memory: &Memory, job: &Assignment) -> Vec<Name> {
    job.cards.iter().filter(|_| !memory.is_simulated).map(|(_, card)| card.uuid.clone()).collect()
}
