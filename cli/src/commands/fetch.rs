//! `rota fetch`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::Args;
use rota_core::job::{JobId, Run, forwarding_partition};
use rota_core::words::{Name, counted, listed, printable};

use super::Json;
use super::output::private_of;
use crate::client::Client;
use crate::client::lookup::Wanted;
use crate::render::print_json;
use crate::snapshot::written::Fetched;
use crate::wire::{Detail, Target};

#[derive(Args)]
pub struct Arguments {
    /// The id or name of a job that was submitted with --snapshot
    job: Wanted,
    /// Where the files go [default: the project that it was submitted from]
    folder: Option<PathBuf>,
    #[command(flatten)]
    format: Json,
}

pub fn main(Arguments { job, folder, format }: Arguments) -> Result<()> {
    let client = Client::find()?;
    let set = client.resolve(Some(job))?;
    let detail = client.detail(client.members(&set)?[0])?;
    let (id, private) = (detail.job.origin(), private_of(&detail)?);
    let snapshot = private.command.snapshot.as_ref().with_context(|| {
        let folder = printable(&private.command.folder.to_string_lossy());
        format!("job {id} has no snapshot, so it ran in {folder} itself, and its files are there")
    })?;
    let folder = match folder {
        Some(folder) => folder,
        None if Path::new(&snapshot.root).is_dir() => snapshot.root.clone().into(),
        None => bail!("this machine has no {}; name a folder to fetch into", shown(&snapshot.root)),
    };
    let records = client.records_within(&set)?;
    // One job for each node, since the tasks on a node share a copy. So do those on a cluster.
    let mut places: BTreeMap<&str, (JobId, &Name)> = BTreeMap::new();
    for job in &records {
        for node in job.runs.iter().flat_map(Run::nodes) {
            match forwarding_partition(node) {
                Some(partition) => places.insert(partition, (job.id, node)),
                None if private.workdirs.contains_key(node) => places.insert(node, (job.id, node)),
                None => None,
            };
        }
    }
    ensure!(!places.is_empty(), "job {set} has not run, so it has written nothing");

    let mut fetched = Fetched::default();
    // Nodes that have the project share one copy, and any of them will do.
    let (mut done, mut faults) = (BTreeSet::new(), BTreeMap::new());
    for (place, (job, node)) in places {
        let shared = private.workdirs.get(node).filter(|workdir| {
            workdir.has_project && Path::new(&workdir.path).starts_with(&snapshot.root)
        });
        let key = if shared.is_some() && !detail.job.spec.any_folder { "" } else { place };
        if done.contains(key) {
            continue;
        }
        let opened = client.open_tunnel(job, node, Target::Written);
        let received = opened.map_err(|why| anyhow!(printable(&why.why))).and_then(|(from, _)| {
            from.set_read_timeout(None)?;
            fetched.receive(BufReader::with_capacity(256 << 10, from), &folder, &id.to_string())
        });
        match received {
            Ok(()) => done.insert(key),
            Err(why) => faults.insert(key, format!("cannot fetch from {place}: {why:#}")).is_some(),
        };
    }
    faults.retain(|key, _| !done.contains(key));
    if !format.json && (faults.is_empty() || !fetched.new.is_empty() || !fetched.renamed.is_empty())
    {
        report(&fetched, &folder, id)?;
    }
    if records.iter().any(|job| !job.state().is_final()) {
        note!("rota: job {set} has not ended, so files may be incomplete or yet to come");
    }
    ensure!(faults.is_empty(), Vec::from_iter(faults.into_values()).join("; "));
    if format.json {
        let renamed =
            fetched.renamed.iter().map(|(from, to)| (from.to_string_lossy(), to.to_string_lossy()));
        let text =
            |paths: &[PathBuf]| Vec::from_iter(paths.iter().map(|path| path.display().to_string()));
        print_json(&serde_json::json!({
            "new": text(&fetched.new),
            "renamed": renamed.collect::<BTreeMap<_, _>>(),
            "same": fetched.same,
            "skipped": text(&fetched.skipped),
        }))?;
    }
    Ok(())
}

fn report(fetched: &Fetched, folder: &Path, id: JobId) -> Result<()> {
    let below = |path: &PathBuf| shown(path.strip_prefix(folder).unwrap_or(path));
    for path in &fetched.new {
        say!("{}", below(path));
    }
    for (taken, path) in &fetched.renamed {
        say!("{}", below(path));
        note!(
            "rota: {} is here with other contents, and is kept; the job's is {}",
            below(taken),
            below(path)
        );
    }
    if !fetched.skipped.is_empty() {
        let links = listed(fetched.skipped.iter().map(below));
        note!("rota: links that lead out of their folders are not fetched: {links}");
    }
    let (count, folder) = (fetched.new.len() + fetched.renamed.len(), shown(folder));
    match (count, fetched.same) {
        (0, 0) => note!(
            "Job {id} has nothing to fetch. Its output, and what git ignores, went straight to the project."
        ),
        (_, 0) => note!("Fetched {} into {folder}.", counted(count, "file")),
        (_, same) => {
            note!("Fetched {} into {folder}, which had {same} already.", counted(count, "file"))
        }
    }
    Ok(())
}

fn shown(path: impl AsRef<Path>) -> String {
    printable(&path.as_ref().to_string_lossy())
}

/// Says where the files of a snapshot job that has ended are.
pub fn remind(Detail { job, private, .. }: &Detail) {
    let workdirs = private.iter().flat_map(|private| &private.workdirs);
    let away = listed(workdirs.clone().filter(|(_, copy)| !copy.has_project).map(|(node, _)| node));
    let what = match (workdirs.count(), away.is_empty()) {
        (0, _) => return,
        (_, true) => "any new files that git does not ignore".into(),
        (_, false) => format!("what it wrote on {away}"),
    };
    note!("rota: `rota fetch {}` brings back {what}", job.origin());
}
