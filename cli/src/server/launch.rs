//! Turning the scheduler's effects into orders for the nodes.
//!
//! A run on several nodes takes two steps, so that it starts on all or none: each node says that
//! it is ready, and only once that is committed is any told to launch.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};
use rota_core::command::Effect;
use rota_core::job::{Finish, Job, Meeting, Run, RunId, SlurmVariables, StopPurpose};
use rota_core::units::Span;
use rota_core::words::Name;

use super::engine::Engine;
use crate::payload::{Environment, Mode, Submission, copy_beside, set_variables, unbuffer_python};
use crate::wire::link::{Allotment, Assignment, Needs, Order};
use crate::wire::run::{Launch, ToSupervisor};
use rota_core::slurm::variables;

/// One round of asking a run's nodes.
pub struct Preparation {
    serial: u64,
    ports: BTreeMap<Name, u16>,
}

impl Engine {
    pub(super) fn carry_out(&mut self, effect: Effect) {
        let (run, message) = match effect {
            Effect::Launch(run) | Effect::Stop(run) | Effect::Preempt(run) => {
                return self.assign(run, None);
            }
            Effect::SetLimit(run, limit) => (run, ToSupervisor::SetLimit(limit)),
            Effect::Signal { run, signal, to } => (run, ToSupervisor::Signal { signal, to }),
        };
        let nodes =
            self.state.job_in(run).and_then(Job::current_run).into_iter().flat_map(Run::busy_nodes);
        nodes.for_each(|node| self.order(node, Order::Tell(run, message.clone())));
    }

    /// Tells the run's nodes, or one of them, how it stands, whatever they have heard before.
    pub(super) fn assign(&mut self, id: RunId, only: Option<&Name>) {
        let Some(job) = self.state.job_in(id).cloned() else { return };
        let Some(run) = job.current_run() else { return };
        if run.is_preparing()
            && job.stop().is_none()
            && let Ok(submission) = self.store.submission(job.origin())
        {
            return self.prepare(&job, run, &submission);
        }
        let stop = job.stop().map(|stop| match stop.purpose {
            StopPurpose::Preempt { .. } => ToSupervisor::Preempt,
            StopPurpose::Requeue => ToSupervisor::Requeue,
            _ => ToSupervisor::Stop,
        });
        for (rank, part) in
            run.parts.iter().enumerate().filter(|(_, part)| {
                part.finish.is_none() && only.is_none_or(|node| *node == part.node)
            })
        {
            let cards = self.state.cards_of(part);
            let launch = cards
                .as_ref()
                .context("a card that it was given has gone")
                .and_then(|_| self.launch(&job, run, rank));
            let assignment = Assignment {
                launch: launch.map_err(|why| format!("{why:#}")),
                may_decline: self.state.has_several_nodes(),
                stop: stop.clone(),
                limit: Some(job.request().time_limit),
                cards: cards.unwrap_or_default(),
                grace: self.state.config().scheduler.grace,
                allotment: Allotment {
                    slice: job.request().slice(),
                    mem: job.request().host_memory(),
                    cpus: (!job.request().exclusive
                        && (job.spec.given.cpus || job.request().cpus > 1))
                        .then_some(job.request().cpus),
                },
            };
            self.order(&part.node, Order::Run(id, assignment.into()));
        }
    }

    fn prepare(&mut self, job: &Job, run: &Run, submission: &Submission) {
        let serial = self.next_serial();
        self.preparations.retain(|&run, _| {
            self.state.job_in(run).and_then(Job::current_run).is_some_and(Run::is_preparing)
        });
        self.preparations.insert(job.run_id(), Preparation { serial, ports: BTreeMap::new() });
        let is_fresh = submission.starts_afresh(job, |job| submission.output_file(job, None));
        for node in run.nodes() {
            let file = submission.output_file(job, Some(node)).map(Into::into);
            let (empty, unused_name) = match (is_fresh, submission.has_default_output()) {
                (true, true) => (None, file),
                (true, false) if !job.spec.conventions().has_head_node => (file, None),
                _ => (None, None),
            };
            let needs = self.needs(job, submission, node);
            self.order(
                node,
                Order::Prepare { run: job.run_id(), serial, needs, empty, unused_name },
            );
        }
    }

    pub(super) fn take_readiness(
        &mut self,
        node: &Name,
        id: RunId,
        serial: u64,
        port: Result<u16, Finish>,
    ) {
        let run =
            self.state.job_in(id).filter(|job| job.stop().is_none()).and_then(Job::current_run);
        let run =
            run.filter(|run| run.is_preparing() && run.nodes().any(|name| name == node)).cloned();
        let Some((run, round)) =
            run.zip(self.preparations.get_mut(&id).filter(|round| round.serial == serial))
        else {
            return;
        };
        match port {
            Ok(port) => round.ports.insert(node.clone(), port),
            Err(finish) => return self.end_run(node, id, (finish, Default::default()), Span::ZERO),
        };
        if let Some(&port) =
            round.ports.get(&run.parts[0].node).filter(|_| round.ports.len() == run.parts.len())
        {
            let meeting = Meeting { address: self.address_of_first(&run), port };
            self.with_state(|state, _| state.all_ready(id, meeting));
        }
    }

    /// The address that it connects from; or if it shares the server's host, the one at which the
    /// others reach that.
    fn address_of_first(&self, run: &Run) -> String {
        let (first, ends) = (&run.parts[0].node, |node: &Name| self.links.get(node)?.ends);
        let own = ends(first).map(|ends| ends.node).filter(|ip| !ip.is_loopback());
        let seen = own.or_else(|| {
            run.nodes().filter_map(ends).map(|ends| ends.server).min_by_key(|ip| ip.is_loopback())
        });
        let configured = self.state.config().nodes.get(first).and_then(|node| node.address.clone());
        configured.or(seen.map(|ip| ip.to_string())).unwrap_or_else(|| first.to_string())
    }

    pub(super) fn needs(&self, job: &Job, submission: &Submission, node: &Name) -> Needs {
        let came_from_it = submission.from.as_ref().unwrap_or(&self.own_name) == node;
        Needs {
            user: job.spec.user.clone(),
            ids: came_from_it.then_some((submission.uid, submission.gid)),
            vouched: submission.from.is_some(),
            folder: submission.command.folder.clone(),
            folder_id: if job.spec.needs_very_folder_on(node) {
                self.very_folder_for(job, &submission.command, node)
            } else {
                None
            },
        }
    }

    fn launch(&self, job: &Job, run: &Run, rank: usize) -> Result<(Launch, Needs)> {
        anyhow::ensure!(job.stop().is_none(), "it was told to stop");
        let (submission, node) = (self.store.submission(job.origin())?, &run.parts[rank].node);
        let (mut environment, script) = self.store.contents(job.origin())?;
        environment
            .iter_mut()
            .filter(|(name, _)| name == "PWD")
            .for_each(|(_, value)| value.clone_from(&submission.command.folder));
        describe_job(&mut environment, job, run, rank);
        unbuffer_python(&mut environment);
        let conventions = job.spec.conventions();
        if conventions.slurm_variables != SlurmVariables::Always {
            environment.retain(|(name, _)| !name.as_bytes().starts_with(b"SLURM_"));
        }
        let gets_slurm_variables = match (conventions.slurm_variables, &script) {
            (SlurmVariables::Always, _) => true,
            (SlurmVariables::IfScriptNeedsThem, Some(script)) => {
                variables::are_needed(script, job.task.is_some())
            }
            _ => false,
        };
        if gets_slurm_variables {
            set_variables(
                &mut environment,
                variables::of_job(
                    job,
                    run,
                    rank,
                    &variables::Submitter {
                        cluster: &self.state.config().name,
                        uid: submission.uid,
                        gid: submission.gid,
                        nice: submission.command.inherited.nice,
                    },
                ),
            );
        }
        let waits = conventions.only_holds_nodes || conventions.has_head_node && rank > 0;
        let error_file = |job: &Job| submission.error_file(job, Some(node)).filter(|_| !waits);
        let is_only_writer = run.parts.len() == 1 || conventions.has_head_node;
        let is_fresh = submission.starts_afresh(job, |job| submission.output_file(job, None));
        let needs = self.needs(job, &submission, node);
        let mut launch = Launch {
            label: job.label().to_string(),
            // No user has this id. The node puts in the right ones.
            uid: u32::MAX - 1,
            gid: u32::MAX - 1,
            script,
            environment,
            mode: match submission.command.mode {
                Mode::Terminal(_) if rank > 0 => Mode::Attached,
                mode => mode,
            },
            takes_input: rank == 0,
            output_file: submission.output_file(job, Some(node)).map(Into::into),
            empty_output_first: is_only_writer && is_fresh && !submission.has_default_output(),
            claims_output: run.parts.len() == 1 && is_fresh && submission.has_default_output(),
            script_copy: submission
                .command
                .script_path
                .as_ref()
                .filter(|_| !conventions.runs_spooled_script)
                .map(|path| copy_beside(path.as_ref(), job, rank).into()),
            pipes: job.spec.pipes,
            error_file: error_file(job).map(|path| {
                (path.into(), is_only_writer && submission.starts_afresh(job, error_file))
            }),
            input_file: submission
                .file(&submission.command.input, job, Some(node))
                .filter(|_| !waits)
                .map(Into::into),
            for_steps: (run.cpus, run.parts[rank].cards.len() as u32),
            signal_relay: Some(rota_core::slurm::STEP_LAUNCHER.into()),
            slurm_stamp: conventions.stamps_output.then(|| (node.to_string(), job.id)),
            capture: None,
            bounds: Default::default(),
            time_limit: job.request().time_limit,
            warning: job.spec.warning,
            grace: self.state.config().scheduler.grace,
            inherited: submission.command.inherited,
            words: submission.command.words,
            folder: submission.command.folder,
        };
        if waits {
            (launch.words, launch.script, launch.output_file) =
                (waiter(rank == 0 && launch.mode != Mode::Batch), None, None);
        }
        Ok((launch, needs))
    }
}

/// The command of a part that only holds its resources for steps. One that `listens` ends with the
/// code or the signal that its client sends, or of HUP when that has gone.
fn waiter(listens: bool) -> Vec<OsString> {
    const LISTEN: &str = "read -r code signal || signal=1; \
        [ -z \"$signal\" ] || { ulimit -c 0; trap - $signal; kill -$signal $$; }; exit ${code:-129}";
    let wait = if listens { LISTEN } else { "exec /bin/sleep 2147483647" };
    vec![
        "/bin/sh".into(),
        "-c".into(),
        format!("trap '' HUP INT QUIT USR1 USR2 ALRM XCPU; {wait}").into(),
    ]
}

/// The node adds what concerns its cards.
fn describe_job(environment: &mut Environment, job: &Job, run: &Run, rank: usize) {
    /// These describe another job if the submitter has them.
    const STALE: [&str; 2] = ["ROTA_ARRAY_", "ROTA_MASTER_"];
    let (count, part) = (run.parts.len().to_string(), &run.parts[rank]);
    let mut ours = vec![
        ("ROTA_JOB_ID", job.id.to_string()),
        ("ROTA_JOB_NAME", job.spec.name.to_string()),
        ("ROTA_RESTART_COUNT", job.run_id().attempt.to_string()),
        ("ROTA_ACCOUNT", job.spec.account.to_string()),
        ("ROTA_CPUS", run.cpus.to_string()),
        ("ROTA_NODE", part.node.to_string()),
        ("ROTA_NODE_RANK", rank.to_string()),
        ("ROTA_NNODES", count.clone()),
        ("ROTA_NODELIST", run.nodes().cloned().collect::<Vec<Name>>().join(",")),
    ];
    if let Some(task) = job.task {
        ours.extend([
            ("ROTA_ARRAY_ID", task.array.to_string()),
            ("ROTA_ARRAY_INDEX", task.index.to_string()),
        ]);
    }
    if let Some(Meeting { address, port }) = &run.meeting {
        // torchrun takes the defaults of its options from PET_*.
        let known_as = [
            (&["ROTA_MASTER_ADDR", "MASTER_ADDR", "PET_MASTER_ADDR"][..], address.clone()),
            (&["ROTA_MASTER_PORT", "MASTER_PORT", "PET_MASTER_PORT"], port.to_string()),
            (&["NODE_RANK", "PET_NODE_RANK"], rank.to_string()),
            (&["NNODES", "PET_NNODES"], count),
            (&["PET_NPROC_PER_NODE"], part.cards.len().max(1).to_string()),
        ];
        let all = known_as
            .iter()
            .flat_map(|(names, value)| names.iter().map(|&name| (name, value.clone())));
        // A script that was written for Slurm starts torchrun in its own way.
        ours.extend(all.filter(|(name, _)| {
            !job.spec.conventions().has_head_node || name.starts_with("ROTA_")
        }));
    }
    environment.retain(|(name, _)| {
        !STALE.iter().any(|prefix| name.as_bytes().starts_with(prefix.as_bytes()))
    });
    set_variables(environment, ours);
}
