//! Submitting a job, after the checks that only the submitter's own host can make.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use rota_core::command::Accepted;
use rota_core::job::{JobOptions, SubmitCommand};

use super::sweep::uses;
use super::{Client, DryRun, snapshot};
use crate::image;
use crate::payload::sweep;
use crate::payload::{CommandLine, Mode, Payload, find_program, interpreter};
use crate::snapshot::workdir;
use crate::sys::{self, clock, folder::FolderId};
use crate::wire::SubmitKey;

const MAX_CHECKED_TASKS: usize = 200;

/// Checks what can be checked here, and submits. Warnings are printed in the name of `program`.
pub fn submit(
    client: &Client,
    program: &str,
    mut options: Box<JobOptions>,
    mut payload: Payload,
) -> Result<Accepted> {
    payload.command.folder_id =
        folder_id(payload.command.folder.as_ref(), options.dependency.is_some());
    payload.check()?;
    resolve_image(program, &mut options)?;
    let commands = samples(&payload);
    for CommandLine { words, folder, output, errors, .. } in &commands {
        let names = output.iter().chain(errors);
        let mut files = names.filter_map(|name| Path::new(folder).join(name).canonicalize().ok());
        if files
            .any(|file| Path::new(&words[0]).canonicalize().is_ok_and(|program| program == file))
        {
            bail!("--output would overwrite {}; name another file", words[0].display());
        }
    }
    // A job that waits for another may need what that one has yet to make, and another node may
    // have what this one lacks.
    match commands.iter().try_for_each(|command| check_paths(&payload, command, &options)) {
        Err(why) if options.dependency.is_some() => note!("{program}: warning: for now, {why}"),
        Err(why)
            if client.cluster().is_ok_and(|cluster| cluster.nodes.len() > 1)
                || may_be_forwarded(client, &options) =>
        {
            note!("{program}: warning: on this machine, {why}")
        }
        checked => checked?,
    }
    workdir::keep_for_inner_job();
    if !options.snapshot {
        return client.submit(new_key()?, options, payload);
    }
    let capture = snapshot::take(client, &mut payload, options.image.is_some())?;
    let notes = snapshot::notes_on_code(&payload, &capture);
    let mut accepted = client.submit(new_key()?, options, payload)?;
    accepted.notes.extend(notes);
    accepted.notes.extend(snapshot::note_on_missing(client, accepted.id, &capture));
    Ok(accepted)
}

/// What would become of the job. Its image and mounts are checked as a submission's are.
pub fn dry_run(
    client: &Client,
    program: &str,
    mut options: JobOptions,
    payload: Payload,
) -> Result<DryRun> {
    resolve_image(program, &mut options)?;
    client.dry_run(options, payload)
}

/// An image's file may be on a node that the job names, or be made by a job that it waits for.
fn resolve_image(program: &str, options: &mut JobOptions) -> Result<()> {
    image::resolve(&mut options.image, &mut options.mount)?;
    let Some(reference) = &options.image else {
        let is_given = |name: &&str| options.slurm.iter().any(|slurm| slurm.remark(name).is_some());
        if let Some(name) = ["container-workdir", "container-env"].into_iter().find(is_given) {
            bail!("--{name} is for a container; give --container-image too");
        }
        return Ok(());
    };
    match image::check_files(reference, options.mount.as_deref()) {
        Err(why) if options.dependency.is_some() => note!("{program}: warning: for now, {why}"),
        Err(why) if options.nodelist.is_some() || options.constraint.is_some() => {
            note!("{program}: warning: on this machine, {why}")
        }
        checked => checked?,
    }
    Ok(())
}

/// The job's command line, or those of a sweep's first tasks that differ in program or output.
fn samples(Payload { command, sweep: axes, .. }: &Payload) -> Vec<CommandLine> {
    let paths = || command.words.iter().take(1).chain(&command.output).chain(&command.errors);
    let named: Vec<_> =
        axes.iter().filter(|axis| paths().any(|path| uses(path, axis))).cloned().collect();
    let tasks = sweep::tasks(&named).take(MAX_CHECKED_TASKS);
    tasks.map(|params| command.clone().for_task(&params)).collect()
}

/// A folder that an earlier job may make is known by the nearest one above it.
fn folder_id(folder: &Path, may_be_made: bool) -> Option<FolderId> {
    let levels_up =
        folder.ancestors().position(Path::is_dir).filter(|&levels| levels == 0 || may_be_made)?;
    FolderId::of(folder, levels_up as u32).ok()
}

fn may_be_forwarded(client: &Client, options: &JobOptions) -> bool {
    let Ok(lab) = client.lab() else { return false };
    lab.partitions.iter().filter(|partition| partition.forwards).any(|partition| {
        options.partition.as_ref().map_or(partition.is_default, |names| {
            names.split(',').any(|name| name.trim() == &*partition.name)
        })
    })
}

fn new_key() -> Result<SubmitKey> {
    let mut key: SubmitKey = sys::random_bytes()?;
    key[..8].copy_from_slice(&clock::wall_time().0.to_be_bytes());
    Ok(key)
}

/// Finds now what would otherwise fail only after the job's wait.
fn check_paths(payload: &Payload, command: &CommandLine, options: &JobOptions) -> Result<()> {
    let Payload { script, environment, .. } = payload;
    let folder = Path::new(&command.folder);
    if !folder.is_dir() {
        bail!("there is no folder {}; make it, or give another with --chdir", folder.display());
    }
    let has_steps_only = options.slurm.as_ref().is_some_and(|slurm| {
        matches!(slurm.submit_command, SubmitCommand::Srun | SubmitCommand::Salloc)
    });
    match script {
        _ if has_steps_only => return Ok(()),
        // The program is the image's.
        _ if options.image.is_some() => {}
        Some(script) => {
            find_program(&interpreter(script)[0], folder, environment)
                .map_err(|(_, why)| anyhow!("the script's #! line does not work: {why}"))?;
        }
        None => {
            find_program(&command.words[0], folder, environment)
                .map_err(|(_, why)| anyhow!(why))?;
        }
    }
    let default = (command.mode == Mode::Batch).then(|| "rota-%j.out".into());
    for name in command.output.as_ref().or(default.as_ref()).into_iter().chain(&command.errors) {
        check_output(folder, &folder.join(name))?;
    }
    Ok(())
}

fn check_output(folder: &Path, output: &Path) -> Result<()> {
    let nearest = output.ancestors().find(|path| path.exists()).unwrap_or(folder);
    let usable =
        nearest.is_dir() != (nearest == output) && !output.as_os_str().as_bytes().ends_with(b"/");
    let by_pattern = nearest != output
        && output.parent().is_some_and(|parent| parent.as_os_str().as_bytes().contains(&b'%'));
    if !usable || !(by_pattern || rustix::fs::access(nearest, rustix::fs::Access::WRITE_OK).is_ok())
    {
        bail!("cannot write the output to {}; name another file with --output", output.display());
    }
    Ok(())
}
