//! A forwarded job's output, served to its owner as a node would serve it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rota_core::job::Job;
use rota_core::words::Name;

use super::engine::Engine;
use crate::forward::{answer, script};
use crate::wire::link::{Connection, Unavailable};
use crate::wire::{Target, frame};

/// Between two reads at the end of a job's output.
const OUTPUT_PAUSE: Duration = Duration::from_secs(2);

impl Engine {
    pub(super) fn remote_output(
        &mut self,
        user: &Name,
        job: &Job,
        partition: &str,
        target: Target,
    ) -> Result<Connection> {
        ensure!(
            *user == job.spec.user,
            "only its owner ({}) has the login that reads it",
            job.spec.user
        );
        self.forwarding.retry_for(job);
        if let Some(why) = self.forwarding.trouble(&(user.clone(), partition.into())) {
            bail!("{partition} cannot be reached: {why}");
        }
        let (route, forward) = (
            self.route(job, partition)?,
            self.state.config().forward(partition).context("it no longer forwards")?.clone(),
        );
        let submission = self.store.submission(job.origin())?;
        let file = match (target, submission.error_file(job, Some(&partition.into()))) {
            (Target::Errors, Some(errors)) => {
                forward.path_there(user, errors.as_os_str().as_encoded_bytes())
            }
            _ => script::output_there(&forward, job, &submission, partition),
        };
        let (ours, mut client) = tokio::io::duplex(256 << 10);
        tokio::spawn(async move {
            let read = async |offset: u64| {
                answer::piece(
                    route.call("output", script::piece(&forward, &file, offset)).await,
                    offset,
                )
            };
            let first: Result<_, Unavailable> = read(0).await;
            frame::write_async(&mut client, &first.as_ref().map(|_| 0u64).map_err(Clone::clone))
                .await
                .ok()?;
            let (mut at, mut latest, mut read_at) = (0, first.ok()?, Instant::now());
            loop {
                let offset: u64 = frame::read_at_most(&mut client, 16).await.ok()?;
                if read_at.elapsed() >= OUTPUT_PAUSE || (offset != at && offset != latest.0) {
                    (at, latest, read_at) = (offset, read(offset).await.ok()?, Instant::now());
                }
                let bytes = if offset == at { &latest.1[..] } else { &[] };
                if frame::write_async(&mut client, &(latest.0, bytes.to_vec())).await.is_err() {
                    return Some(());
                }
            }
        });
        Ok(Box::new(ours))
    }
}
