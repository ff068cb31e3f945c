//! The server's part in `--snapshot`. Files move and are removed on other threads than the engine's.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rota_core::command::Caller;
use rota_core::job::{Job, RunId};
use rota_core::words::Name;
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;
use tracing::warn;

use super::allowance::Allowances;
use super::shared::Shared;
use super::tunnels::{BUFFER_BYTES, TunnelClient};
use crate::payload::Workdir;
use crate::snapshot::objects::Objects;
use crate::sys::{self, locked, socket};
use crate::wire::stored::Object;
use crate::wire::tls::Digest;
use crate::wire::{Reply, frame};

const MAX_PATH_BYTES: usize = 4096;

#[derive(Default)]
pub struct Snapshots {
    allowances: Arc<Mutex<Allowances>>,
    /// Uploads share this lock. An upload counts on the files that it found, so a removal waits.
    uploads: Arc<RwLock<()>>,
}

impl Snapshots {
    pub fn receive(&self, shared: &Shared, user: Name, listing: Digest, client: TunnelClient) {
        let (ours, theirs) = tokio::io::duplex(BUFFER_BYTES);
        let _ = client.send(Ok(Box::new(theirs)));
        let Ok(client) = socket::blocking(ours) else { return };
        let (allowances, uploads) = (self.allowances.clone(), self.uploads.clone());
        let state = shared.instance.state();
        sys::on_own_thread(move || {
            let _shared = uploads.read().unwrap_or_else(PoisonError::into_inner);
            Objects::of(&state, &user).receive(listing, &client, |bytes| {
                let mut allowances = locked(&allowances);
                allowances.check(&user, &state)?;
                allowances.charge(&user, bytes as usize);
                Ok(())
            })
        });
    }

    /// Removes the snapshots that no job has needed for `age`.
    pub fn tidy(&self, shared: &Shared, age: Duration) {
        let state = shared.instance.state();
        let jobs = shared.state().live_jobs().filter(|job| job.spec.snapshot);
        let origins: BTreeSet<_> = jobs.map(|job| (job.origin(), &job.spec.user)).collect();
        let mut needed = Vec::new();
        for (origin, user) in origins {
            let Ok(submission) = shared.store.submission(origin) else { return };
            let listing = submission.command.snapshot.map(|snapshot| snapshot.listing);
            needed.extend(listing.map(|listing| (Objects::of(&state, user), listing)));
        }
        let uploads = self.uploads.clone();
        spawn_blocking(move || {
            for (objects, listing) in needed {
                objects.touch(listing);
            }
            let Ok(_alone) = uploads.try_write() else { return };
            for objects in Objects::all(&state) {
                if let Err(why) = objects.remove_older(age) {
                    warn!("cannot remove old snapshots: {why:#}");
                }
            }
        });
    }
}

/// Records where a node puts a run's copy. Gives the end of a tunnel on which the node gets the files,
/// which is to be opened after the commit.
pub fn note_checkout(
    shared: &mut Shared,
    node: &Name,
    run: RunId,
    workdir: Workdir,
) -> Result<Option<TunnelClient>> {
    let is_there =
        |job: &&Job| job.current_run().is_some_and(|run| run.busy_nodes().any(|on| on == node));
    let Some(job) = shared.state().job_in(run).filter(is_there) else { return Ok(None) };
    let (origin, objects) = (job.origin(), Objects::of(&shared.instance.state(), &job.spec.user));
    let snapshot = shared.store.submission(origin).ok().and_then(|found| found.command.snapshot);
    let (Some(snapshot), ..=MAX_PATH_BYTES) = (snapshot, workdir.path.len()) else {
        return Ok(None);
    };
    shared.change_without_pass(|state, _| state.note_copy(run, node, workdir.has_project));
    shared.store.note_workdir(origin, node, workdir)?;
    let (client, opened): (TunnelClient, _) = oneshot::channel();
    tokio::spawn(async move {
        let mut node = opened.await.ok()?.ok()?;
        objects.touch(snapshot.listing);
        // The node may first wait for another task that is making the same copy.
        let is_wanted: bool = frame::read_at_most(&mut node, 16).await.ok()?;
        let node = is_wanted.then(|| socket::blocking(node))?.ok()?;
        sys::on_own_thread(move || objects.send(snapshot.listing, &node)).await.ok()
    });
    Ok(Some(client))
}

/// A piece of a stored file, for a backup.
pub fn piece(
    shared: &Shared,
    caller: &Caller,
    user: &str,
    object: Object,
    offset: u64,
) -> Result<Reply> {
    shared.state().require_admin(caller, "export the server's state")?;
    ensure!(caller.node.is_none(), "a backup is taken on the server's own host");
    let file = std::fs::File::open(Objects::of(&shared.instance.state(), user).path(object));
    match file.and_then(|file| sys::piece_of(&file, offset)) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(Reply::Done),
        piece => Ok(Reply::Piece(piece.context("cannot read a snapshot")?.1)),
    }
}
