//! Nodes come, are drained, and go.

use super::{Context, State};
use crate::cluster::{Drain, Machine, NodeReport, Presence, Window};
use crate::command::{Caller, NodeChange};
use crate::config::Zone;
use crate::hardware::{CardCondition, CardInfo, Hardware};
use crate::job::{Cause, Job, JobId, JobState, Refusal, Request, Spec, Status};
use crate::prelude::*;
use crate::units::{Span, Time};
use crate::words::{listed, printable, suggestion};

const LONGEST_REASON: usize = 200;
const MAX_WINDOWS: usize = 32;

impl State {
    /// Takes the stored records of the nodes. Each is silent until it speaks.
    pub fn restore_machines(
        &mut self,
        now: Time,
        machines: impl IntoIterator<Item = (Name, Machine)>,
    ) {
        for (name, machine) in machines {
            let presence =
                if machine.boot.is_some() { Presence::Silent(now) } else { Presence::Down };
            self.reports.insert(name, NodeReport { machine, presence, ..NodeReport::default() });
        }
        self.pin_cards(None);
        self.rebuild_cluster();
    }

    /// For a simulation, in which every declared node is up from the start.
    pub fn all_nodes_up(&mut self) {
        for name in self.config.nodes.keys() {
            self.reports.entry(name.clone()).or_default().presence = Presence::Up(Time(0));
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
                let mut joined = self.jobs.cluster.nodes.iter().filter(|one| one.name == *node);
                let wants = self.viable(&least).unwrap_or_default();
                joined.any(|node| wants.iter().any(|want| want.fits_in(node, &node.installed)))
            };
            if let Some(why) = self.viable(spec).err().filter(|_| has_its_cards())
                && let Some(mut job) = self.jobs.take(id)
            {
                let why = format!("it can never start, now that {node} has joined: {why}");
                job.end(cx.now, JobState::Failed, Some(1), Some(Cause::NotLaunched(why)));
                self.jobs.put(job.clone());
                refused.push(job);
            }
        }
        self.tell_waiters(cx, refused);
    }

    /// This node is the server's own host.
    pub fn set_server_node(&mut self, node: &Name) {
        self.server_node = Some(node.clone());
        self.edit_node(node, |report| report.is_server = true);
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
        let concerned: Vec<Job> = self
            .jobs
            .all()
            .filter(|job| job.spec.passed_over.iter().any(lapses))
            .cloned()
            .collect();
        for job in concerned {
            let passed_over =
                job.spec.passed_over.iter().filter(|entry| !lapses(entry)).cloned().collect();
            self.jobs.take(job.id);
            self.jobs
                .put(Job { spec: Arc::new(Spec { passed_over, ..Spec::clone(&job.spec) }), ..job });
        }
    }

    pub fn set_zone(&mut self, zone: Zone) {
        if core::mem::replace(&mut self.zone, zone) != zone {
            self.rebuild_cluster();
        }
    }

    pub fn machine(&self, node: &str) -> Option<&Machine> {
        self.reports.get(node).map(|report| &report.machine)
    }

    /// What each node has said of itself.
    pub fn hardware(&self) -> BTreeMap<Name, Hardware> {
        self.reports
            .iter()
            .map(|(node, report)| (node.clone(), report.machine.hardware.clone()))
            .collect()
    }

    /// Whether commands on the node can carry an admin's rights.
    pub fn is_trusted(&self, node: &str) -> bool {
        self.jobs.cluster.node(node).is_some_and(|node| node.trusted)
    }

    pub fn has_several_nodes(&self) -> bool {
        self.jobs.cluster.nodes.len() > 1
    }

    /// The jobs that run on the node, and have not ended there.
    pub fn jobs_on(&self, node: &str) -> Vec<Job> {
        let is_on = |job: &&Job| {
            job.current_run().is_some_and(|run| run.busy_nodes().any(|name| **name == *node))
        };
        self.jobs.running().filter(is_on).cloned().collect()
    }

    /// Returns what the caller should know. No running job is stopped.
    pub fn change_nodes(
        &mut self,
        cx: Context,
        caller: &Caller,
        nodes: &[Name],
        change: &NodeChange,
    ) -> Result<Vec<String>, Refusal> {
        self.require_admin(caller, "drain or resume a node")?;
        nodes.iter().try_for_each(|node| self.check_change(cx.now, node, change))?;
        let mut notes = Vec::new();
        for node in nodes {
            let mut closes = None;
            match change {
                NodeChange::Drain { reason } => {
                    let drain = Drain {
                        by: Some(caller.user.clone()),
                        reason: printable(reason),
                        doubt: None,
                    };
                    self.edit_node(node, |report| report.machine.drain = Some(drain));
                    closes = Some(cx.now);
                }
                NodeChange::Close { from, lasting, reason } => {
                    let from = from.pending_at(cx.now).map_or(cx.now, |start| start.time);
                    self.edit_node(node, |NodeReport { machine, .. }| {
                        machine.windows.push(Window {
                            from,
                            until: from + *lasting,
                            reason: printable(reason),
                        });
                        machine.windows.sort();
                    });
                    closes = Some(from);
                }
                NodeChange::GiveUp => self.give_up(cx, node, true),
                NodeChange::Resume => notes.extend(self.resume(cx.now, node)),
            }
            let overruns = |job: &&Job| {
                closes.is_some_and(|at| at == cx.now || job.expected_end(Span::ZERO) > at)
            };
            let staying = listed(self.jobs_on(node).iter().filter(overruns).map(Job::label));
            notes.extend((!staying.is_empty()).then(|| {
                format!("on {node}, job {staying} may run on; `rota requeue` would move it")
            }));
        }
        Ok(notes)
    }

    /// Ends its jobs for good, since they may still be running. With `keep`, it stays known as a
    /// node that is down.
    pub fn remove_node(&mut self, cx: Context, node: &Name, keep: bool) {
        self.give_up(cx, node, false);
        if !keep {
            self.reports.remove(node);
            self.changed_machines.insert(node.clone());
            self.rebuild_cluster();
        }
    }

    pub fn check_node(&self, node: &str) -> Result<(), Refusal> {
        let known = self.jobs.cluster.nodes.iter().map(|node| &*node.name);
        let unknown = || {
            Refusal::Invalid(format!(
                "there is no node `{}`{}",
                printable(node),
                suggestion(node, known)
            ))
        };
        self.jobs.cluster.position(node).map(drop).ok_or_else(unknown)
    }

    fn check_change(&self, now: Time, node: &str, change: &NodeChange) -> Result<(), Refusal> {
        self.check_node(node)?;
        let report = self.reports.get(node).cloned().unwrap_or_default();
        Err(Refusal::Invalid(match change {
            NodeChange::Drain { reason } | NodeChange::Close { reason, .. }
                if reason.len() > LONGEST_REASON =>
            {
                format!("a reason has at most {LONGEST_REASON} bytes")
            }
            NodeChange::Close { lasting: Span::ZERO, .. } => "a window must last some time".into(),
            NodeChange::Close { from: crate::job::Begin::At(from), .. }
                if *from + Span::from_secs(60) < now =>
            {
                "that time has passed".into()
            }
            NodeChange::Close { .. } if report.machine.windows.len() >= MAX_WINDOWS => {
                format!("{node} has {MAX_WINDOWS} windows already")
            }
            NodeChange::GiveUp if report.presence == Presence::Clearing => {
                format!("{node} answers again; drain it, and requeue its jobs")
            }
            NodeChange::GiveUp if matches!(report.presence, Presence::Up(_)) => {
                format!("{node} is up; drain it, and requeue its jobs")
            }
            _ => return Ok(()),
        }))
    }

    fn resume(&mut self, now: Time, node: &Name) -> Option<String> {
        self.track_records.remove(node);
        self.try_again_on(node, None);
        self.edit_node(node, |NodeReport { machine, .. }| {
            // Lifting a drain must not take a later window with it.
            let was_drained = machine.drain.take().is_some();
            match machine.windows.first().map(|window| window.from) {
                Some(from) if from <= now => machine.windows.retain(|window| window.from > now),
                _ if was_drained => {}
                Some(_) => drop(machine.windows.remove(0)),
                None => return Some(format!("{node} was not drained")),
            }
            machine.windows.first().map(|window| {
                format!(
                    "{node} still has a window for maintenance in {}",
                    (window.from - now).rough()
                )
            })
        })
    }

    pub(super) fn forget_past_windows(&mut self, now: Time) {
        let is_past = |window: &Window| window.until <= now;
        while let Some(node) =
            self.jobs.cluster.nodes.iter().find(|node| node.windows.iter().any(is_past))
        {
            self.edit_node(&node.name.clone(), |report| {
                report.machine.windows.retain(|window| !is_past(window))
            });
        }
    }

    pub(super) fn edit_node<T>(
        &mut self,
        node: &Name,
        change: impl FnOnce(&mut NodeReport) -> T,
    ) -> T {
        let report = self.reports.entry(node.clone()).or_default();
        let (before, result) = (report.machine.clone(), change(report));
        self.changed_machines.extend((report.machine != before).then(|| node.clone()));
        self.pin_cards(Some(node));
        self.rebuild_cluster();
        result
    }
}
