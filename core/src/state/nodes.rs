//! Nodes come, are drained, and go.

use super::auto_drain::Failure;
use super::{Context, State};
use crate::cluster::{Drain, Machine, NodeReport, Presence, Window};
use crate::command::{Caller, NodeChange};
use crate::config::Zone;
use crate::hardware::{CardCondition, CardInfo, Hardware};
use crate::job::{Begin, Cause, Finish, Job, JobId, JobState, Refusal, Request, Spec, Status};
use crate::message::{Denial, Note, Operation};
use crate::prelude::*;
use crate::units::{Span, Time};
use crate::words::printable;

const MAX_REASON_BYTES: usize = 200;
const MAX_WINDOWS: usize = 32;

impl State {
    /// Takes the stored records of the nodes. Each is silent until it speaks.
    pub fn restore_machines(
        &mut self,
        now: Time,
        machines: impl IntoIterator<Item = (Name, Machine)>,
    ) {
        self.machines.restore(now, machines);
        self.diary.note_start(now);
        self.machines.pin_cards(&self.config, None);
        self.rebuild_cluster();
    }

    /// For a simulation, in which every declared node is up from the start.
    pub fn all_nodes_up(&mut self) {
        for name in self.config.nodes.keys() {
            self.machines.edit(name, |report| report.presence = Presence::Up(Time(0)));
        }
        self.rebuild_cluster();
    }

    /// Takes a node's word on itself. A simulated node's hardware comes from the configuration,
    /// whatever it says.
    ///
    /// A card that it no longer finds keeps its index and counts as unhealthy, so that its jobs wait
    /// for it. It is forgotten only by a `fresh` look, at a boot or a reload, that finds no trouble.
    pub fn describe_node(
        &mut self,
        cx: Context,
        node: &Name,
        mut hardware: Hardware,
        fresh: bool,
        boot: Option<String>,
    ) {
        let admitted = self.admitted_on_trust(node);
        self.edit_node(node, |NodeReport { machine, .. }| {
            let is_replaced = |old: &CardInfo| {
                hardware.cards.iter().any(|new| new.uuid == old.uuid || new.pci == old.pci)
            };
            let mut missing = core::mem::take(&mut machine.hardware.cards);
            missing.retain(|old| !(is_replaced(old) || fresh && hardware.note.is_none()));
            machine.missing = missing.iter().map(|card| card.uuid.clone()).collect();
            hardware.cards.extend(missing);
            hardware.cards.sort_by(|a, b| (a.pci.len(), &a.pci).cmp(&(b.pci.len(), &b.pci)));
            (machine.hardware, machine.boot) = (hardware, boot.or(machine.boot.take()));
        });
        self.refuse_late(cx, node, admitted);
    }

    /// The waiting jobs that could run, going by what `rota.toml` declares of a node that reports for
    /// the first time.
    fn admitted_on_trust(&self, node: &Name) -> Vec<JobId> {
        let is_first = self.machine(node).is_none_or(|known| known.hardware.enforcement.is_none());
        let expected = self.config.nodes.get(node).and_then(|declared| declared.expected.as_ref());
        if !is_first || expected.is_none() {
            return Vec::new();
        }
        let waiting =
            self.jobs.all().filter(|job| job.status == Status::Pending && job.sent.is_none());
        waiting.filter(|job| self.viable(&job.spec).is_ok()).map(|job| job.id).collect()
    }

    /// Ends those of these jobs that would have been refused, had the node's CPUs and memory been known.
    /// A card that is missing may be a fault, so its jobs wait for the repair.
    fn refuse_late(&mut self, cx: Context, node: &Name, admitted: Vec<JobId>) {
        let mut refused = Vec::new();
        for id in admitted {
            let spec = &self.jobs.record(id).spec;
            let has_its_cards = || {
                let request =
                    Arc::new(Request { cpus: 1, mem: None, ..Request::clone(&spec.request) });
                let least = Arc::new(Spec { request, ..Spec::clone(spec) });
                let placements = self.viable(&least).unwrap_or_default();
                let Some(node) = self.cluster().node(node) else { return false };
                placements.iter().any(|placement| placement.fits_in(node, &node.installed))
            };
            let why = match self.viable(spec) {
                Err(why) if has_its_cards() => Note::RefusedLate(node, why).to_string(),
                _ => continue,
            };
            if let Some(mut job) = self.jobs.take(id) {
                job.end(cx.now, JobState::Failed, Some(1), Some(Cause::NotLaunched(why)));
                self.jobs.put(job.clone());
                refused.push(job);
            }
        }
        self.notify_dependents(cx, refused);
    }

    /// Notes which node is the server's own host.
    pub fn set_server_node(&mut self, node: &Name) {
        self.server_node = Some(node.clone());
        self.edit_node(node, |report| {
            (report.is_server, report.machine.is_removed) = (true, false)
        });
    }

    /// The node gets no job yet. Nor can it be given up, since it would go on with the runs that it is told of.
    pub fn node_clearing(&mut self, node: &Name) {
        self.edit_node(node, |report| report.presence = Presence::Clearing);
    }

    /// The node may be given jobs: it runs nothing but what the scheduler knows of.
    pub fn node_up(&mut self, now: Time, node: &Name, boot: Option<String>) {
        self.edit_node(node, |report| {
            (report.presence, report.machine.boot) = (Presence::Up(now), boot)
        });
        self.try_again_on(node, None);
    }

    /// How each of the node's cards stands, by UUID.
    pub fn set_conditions(&mut self, node: &Name, conditions: BTreeMap<Name, CardCondition>) {
        self.edit_node(node, |report| report.conditions = conditions);
    }

    /// Lets the jobs that passed the node over, for this reason or for any, consider it again.
    pub fn try_again_on(&mut self, node: &Name, reason: Option<&str>) {
        let lapses =
            |(on, why): &(Name, String)| on == node && reason.is_none_or(|reason| reason == why);
        let concerned = self.jobs.all().filter(|job| job.spec.passed_over.iter().any(lapses));
        for job in concerned.cloned().collect::<Vec<Job>>() {
            let passed_over =
                job.spec.passed_over.iter().filter(|entry| !lapses(entry)).cloned().collect();
            let spec = Arc::new(Spec { passed_over, ..Spec::clone(&job.spec) });
            self.jobs.replace(Job { spec, ..job });
        }
    }

    pub fn set_zone(&mut self, zone: Zone) {
        if self.machines.set_zone(zone) {
            self.rebuild_cluster();
        }
    }

    /// Drains, closes, gives up or resumes nodes, and returns what the caller should know. A drain
    /// or a window stops no running job.
    pub fn change_nodes(
        &mut self,
        cx: Context,
        caller: &Caller,
        nodes: &[Name],
        change: &NodeChange,
    ) -> Result<Vec<String>, Refusal> {
        self.rights(caller).require_admin(Operation::ChangeNodes)?;
        for node in nodes {
            self.check_change(cx.now, node, change)?;
        }
        let mut notes = Vec::new();
        for node in nodes {
            let mut closes = None;
            match change {
                NodeChange::Drain { reason } => {
                    let by = Some(caller.user.clone());
                    let drain = Drain { by, reason: printable(reason), doubt: None };
                    self.edit_node(node, |report| report.machine.drain = Some(drain));
                    closes = Some(cx.now);
                }
                NodeChange::Close { from, lasting, reason } => {
                    let from = from.pending_at(cx.now).map_or(cx.now, |start| start.time);
                    let window = Window { from, until: from + *lasting, reason: printable(reason) };
                    self.edit_node(node, |NodeReport { machine, .. }| {
                        machine.windows.push(window);
                        machine.windows.sort();
                    });
                    closes = Some(from);
                }
                NodeChange::GiveUp => self.give_up(cx, node, true),
                NodeChange::Resume => {
                    if let Some(note) = self.resume(cx.now, node) {
                        notes.push(note.to_string());
                    }
                }
            }
            let overruns = |job: &&Job| {
                closes.is_some_and(|at| at == cx.now || job.expected_end(Span::ZERO) > at)
            };
            let staying: Vec<_> =
                self.jobs_on(node).iter().filter(overruns).map(Job::label).collect();
            if !staying.is_empty() {
                notes.push(Note::JobsRunOn(node, staying).to_string());
            }
        }
        notes.extend(self.booking_notes(cx.now));
        Ok(notes)
    }

    /// Removes a node and ends its jobs for good, since they may still be running. With `keep`, the
    /// node stays known as one that is down.
    pub fn remove_node(&mut self, cx: Context, node: &Name, keep: bool) {
        self.give_up(cx, node, false);
        if !keep {
            self.machines.remove(node);
            self.rebuild_cluster();
        }
    }

    /// Removes a node for good. If the rules name it, a mark stays so that they do not bring it back.
    pub fn retire_node(&mut self, cx: Context, node: &Name) {
        self.remove_node(cx, node, false);
        if self.config.names_node(node) {
            self.edit_node(node, |report| report.machine.is_removed = true);
        }
        // Whatever a job left on the node is out of reach, so it need not return there.
        let bound = self.jobs.all().filter(|job| job.spec.returns_to.contains(node));
        for job in bound.cloned().collect::<Vec<Job>>() {
            let spec = Arc::new(Spec { returns_to: Arc::default(), ..Spec::clone(&job.spec) });
            self.jobs.replace(Job { spec, ..job });
        }
    }

    /// A machine is to join under this name, which may be that of a removed node.
    pub fn expect_node(&mut self, node: &Name) {
        if self.machine(node).is_some_and(|machine| machine.is_removed) {
            self.edit_node(node, |report| report.machine.is_removed = false);
        }
    }

    fn check_change(&self, now: Time, node: &str, change: &NodeChange) -> Result<(), Refusal> {
        self.check_node(node)?;
        let report = self.machines.report(node).cloned().unwrap_or_default();
        let denial = match change {
            NodeChange::Drain { reason } | NodeChange::Close { reason, .. }
                if reason.len() > MAX_REASON_BYTES =>
            {
                Denial::ReasonLength { max: MAX_REASON_BYTES }
            }
            NodeChange::Close { lasting: Span::ZERO, .. } => Denial::EmptyWindow,
            NodeChange::Close { from: Begin::At(from), .. }
                if *from + Span::from_secs(60) < now =>
            {
                Denial::PastWindow
            }
            NodeChange::Close { .. } if report.machine.windows.len() >= MAX_WINDOWS => {
                Denial::TooManyWindows { node, max: MAX_WINDOWS }
            }
            NodeChange::GiveUp => match report.presence {
                Presence::Clearing => Denial::NodeAnswers(node),
                Presence::Up(_) => Denial::NodeUp(node),
                _ => return Ok(()),
            },
            _ => return Ok(()),
        };
        Err(denial.into())
    }

    /// Counts a job's end for or against its node, which may drain itself. Call it while the run
    /// still stands.
    pub(super) fn record_end_on(&mut self, now: Time, node: &Name, job: &Job, finish: &Finish) {
        if !self.has_several_nodes() || job.current_run().is_none_or(|run| run.parts.len() != 1) {
            return;
        }
        let Some(failure) = self.track_records.note_end(now, node, job, finish) else { return };
        if failure == Failure::OfUnknownCause {
            for other in self.track_records.clear_others(&self.jobs.cluster().nodes, node, job) {
                self.edit_node(&other, |report| report.machine.drain = None);
            }
        }
        if let Some(drain) = self.track_records.drain_for(self.inputs(), node, job, finish) {
            self.edit_node(node, |report| {
                report.machine.drain = report.machine.drain.take().or(Some(drain))
            });
        }
    }

    fn resume<'a>(&mut self, now: Time, node: &'a Name) -> Option<Note<'a>> {
        self.track_records.forget(node);
        self.try_again_on(node, None);
        self.edit_node(node, |NodeReport { machine, .. }| {
            // Lifting a drain must not take a later window with it.
            let was_drained = machine.drain.take().is_some();
            match machine.windows.first().map(|window| window.from) {
                Some(from) if from <= now => machine.windows.retain(|window| window.from > now),
                _ if was_drained => {}
                Some(_) => drop(machine.windows.remove(0)),
                None => return Some(Note::NotDrained(node)),
            }
            machine.windows.first().map(|window| Note::WindowRemains(node, window.from - now))
        })
    }

    pub(super) fn forget_past_windows(&mut self, now: Time) {
        let is_past = |window: &Window| window.until <= now;
        while let Some(node) =
            self.jobs.cluster().nodes.iter().find(|node| node.windows.iter().any(is_past))
        {
            self.edit_node(&node.name.clone(), |report| {
                report.machine.windows.retain(|window| !is_past(window))
            });
        }
    }

    pub(super) fn edit_node<T>(&mut self, node: &Name, f: impl FnOnce(&mut NodeReport) -> T) -> T {
        let result = self.machines.edit(node, f);
        self.machines.pin_cards(&self.config, Some(node));
        self.rebuild_cluster();
        result
    }
}
