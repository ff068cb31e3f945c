//! A forwarded job's output, served to its owner as a node would serve it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rota_core::job::Job;

use super::{Forwarding, Login, Poller};
use crate::forward::snapshot::{copy_there, serve_written};
use crate::forward::{answer, script};
use crate::server::shared::Shared;
use crate::server::tunnels::BUFFER_BYTES;
use crate::wire::link::Connection;
use crate::wire::{Target, frame};

/// Between two reads at the end of a job's output.
const OUTPUT_PAUSE: Duration = Duration::from_secs(2);

impl Forwarding {
    pub fn serve_output(
        &mut self,
        shared: &Shared,
        job: &Job,
        partition: &str,
        target: Target,
    ) -> Result<Connection> {
        self.retry_for(job);
        let login = Login { user: job.spec.user.clone(), partition: partition.into() };
        if let Some(why) = self.pollers.get(&login).and_then(Poller::error) {
            bail!("{partition} cannot be reached: {why}");
        }
        let route = self.route(shared, job, partition)?;
        let forward = shared.config().forward(partition).context("it no longer forwards")?.clone();
        let submission = shared.store.submission_for(job)?;
        let file = match (target, submission.error_file(job, Some(&login.partition))) {
            (Target::Errors, Some(errors)) => {
                script::path_there(&forward, job, &submission, &errors)
            }
            _ => script::output_there(&forward, job, &submission, partition),
        };
        let (ours, mut client) = tokio::io::duplex(BUFFER_BYTES);
        if let Target::Written = target {
            let snapshot = submission.command.snapshot.as_ref().context("it has no snapshot")?;
            tokio::spawn(serve_written(
                route,
                forward,
                copy_there(job, snapshot),
                Box::new(client),
            ));
            return Ok(Box::new(ours));
        }
        tokio::spawn(async move {
            let read = async |offset: u64| {
                let script = script::piece(&forward, &file, offset);
                answer::piece(route.call("output", script).await, offset)
            };
            let first = read(0).await;
            let opened = first.as_ref().map(|_| 0u64).map_err(Clone::clone);
            frame::write_async(&mut client, &opened).await.ok()?;
            let (mut size, mut piece) = first.ok()?;
            let (mut piece_offset, mut read_at) = (0, Instant::now());
            loop {
                let offset: u64 = frame::read_at_most(&mut client, 16).await.ok()?;
                if read_at.elapsed() >= OUTPUT_PAUSE || (offset != piece_offset && offset != size) {
                    (size, piece) = read(offset).await.ok()?;
                    (piece_offset, read_at) = (offset, Instant::now());
                }
                let bytes = if offset == piece_offset { piece.clone() } else { Vec::new() };
                if frame::write_async(&mut client, &(size, bytes)).await.is_err() {
                    return Some(());
                }
            }
        });
        Ok(Box::new(ours))
    }
}
