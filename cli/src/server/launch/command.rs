//! What a supervisor is given to start one part of a run: the command, its files and its environment.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Result, ensure};
use rota_core::job::{Job, Rendezvous, Run, SlurmVariables};
use rota_core::slurm::variables;
use rota_core::words::Name;

use super::distributed;
use crate::image::Container;
use crate::payload::{Environment, Mode, copy_beside, set_variables, unbuffer_python};
use crate::server::folders;
use crate::server::shared::Shared;
use crate::wire::link::Needs;
use crate::wire::run::Launch;

pub fn launch(shared: &Shared, job: &Job, run: &Run, rank: usize) -> Result<(Launch, Needs)> {
    ensure!(job.stop().is_none(), "it was told to stop");
    let node = &run.parts[rank].node;
    let submission = shared.store.submission_for(job)?;
    let (mut environment, script) = shared.store.contents(job.origin())?;
    for (_, value) in environment.iter_mut().filter(|(name, _)| name == "PWD") {
        value.clone_from(&submission.command.folder);
    }
    distributed::forget_enclosing_job(&mut environment, &submission.command.exported);
    describe_job(&mut environment, job, run, rank);
    distributed::describe(&mut environment, job, run, rank);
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
        let submitter = variables::Submitter {
            cluster: &shared.config().name,
            uid: submission.uid,
            gid: submission.gid,
            nice: submission.command.inherited.nice,
        };
        set_variables(&mut environment, variables::of_job(job, run, rank, &submitter));
    }
    let error_file = |job: &Job| submission.error_file(job, Some(node));
    let is_only_writer = run.parts.len() == 1 || conventions.has_head_node;
    let is_fresh = submission.starts_afresh(job, |job| submission.output_file(job, None));
    let needs = folders::launch_needs(shared, job, &submission, node);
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
        script_copy: match &submission.command.script_path {
            Some(path) if !conventions.runs_spooled_script => {
                Some(copy_beside(path.as_ref(), job, rank).into())
            }
            _ => None,
        },
        heading: if rank == 0 { job.rerun_heading() } else { None },
        image_prefix: Container::of_job(&job.spec, &submission.command)
            .map_or(Vec::new(), |container| container.prefix()),
        pipes: job.spec.pipes,
        reports_use: job.spec.needs_client && job.request().gpus > 0,
        error_file: error_file(job)
            .map(|path| (path.into(), is_only_writer && submission.starts_afresh(job, error_file))),
        input_file: submission.file(&submission.command.input, job, Some(node)).map(Into::into),
        for_steps: (run.cpus, run.parts[rank].cards.len() as u32),
        signal_relay: Some(rota_core::slurm::STEP_LAUNCHER.into()),
        slurm_stamp: conventions.stamps_output.then(|| (node.to_string(), job.id)),
        capture: None,
        bounds: Default::default(),
        time_limit: job.request().time_limit,
        warning: job.spec.warning,
        grace: shared.config().scheduler.grace,
        inherited: submission.command.inherited,
        words: submission.command.words,
        folder: submission.command.folder,
    };
    if conventions.only_holds_nodes || conventions.has_head_node && rank > 0 {
        launch.words = waiter(rank == 0 && launch.mode != Mode::Batch);
        launch.script = None;
        launch.image_prefix.clear();
        (launch.input_file, launch.output_file, launch.error_file) = (None, None, None);
    }
    Ok((launch, needs))
}

/// The command of a part that only holds its resources for steps. One that `listens` ends with the
/// code or the signal that its client sends, or of HUP when that has gone.
fn waiter(listens: bool) -> Vec<OsString> {
    const LISTEN: &str = "read -r code signal || signal=1; \
        [ -z \"$signal\" ] || { ulimit -c 0; trap - $signal; kill -$signal $$; }; exit ${code:-129}";
    let wait = if listens { LISTEN } else { "exec /bin/sleep 2147483647" };
    let script = format!("trap '' HUP INT QUIT USR1 USR2 ALRM XCPU; {wait}");
    vec!["/bin/sh".into(), "-c".into(), script.into()]
}

/// Sets the variables that describe the job. The node adds those that concern its cards.
fn describe_job(environment: &mut Environment, job: &Job, run: &Run, rank: usize) {
    /// If the submitter has variables with these prefixes, they describe another job.
    const STALE: [&str; 2] = ["ROTA_ARRAY_", "ROTA_MASTER_"];
    let part = &run.parts[rank];
    let mut ours = vec![
        ("ROTA_JOB_ID", job.id.to_string()),
        ("ROTA_JOB_NAME", job.spec.name.to_string()),
        ("ROTA_RESTART_COUNT", job.run_id().attempt.to_string()),
        ("ROTA_ACCOUNT", job.spec.account.to_string()),
        ("ROTA_CPUS", run.cpus.to_string()),
        ("ROTA_NODE", part.node.to_string()),
        ("ROTA_NODE_RANK", rank.to_string()),
        ("ROTA_NNODES", run.parts.len().to_string()),
        ("ROTA_NODELIST", run.nodes().cloned().collect::<Vec<Name>>().join(",")),
    ];
    if let Some(task) = job.task {
        ours.push(("ROTA_ARRAY_ID", task.array.to_string()));
        ours.push(("ROTA_ARRAY_INDEX", task.index.to_string()));
    }
    if let Some(Rendezvous { address, port }) = &run.meeting {
        ours.push(("ROTA_MASTER_ADDR", address.clone()));
        ours.push(("ROTA_MASTER_PORT", port.to_string()));
    }
    environment.retain(|(name, _)| {
        !STALE.iter().any(|prefix| name.as_bytes().starts_with(prefix.as_bytes()))
    });
    set_variables(environment, ours);
}
