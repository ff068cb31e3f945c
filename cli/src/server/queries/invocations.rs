//! What jobs were given to run, for the lists that tell them apart.
//!
//! This is a query of its own, since it reads the store: a list of any length costs no more for it,
//! and the client asks only about the jobs that it will show.

use anyhow::Result;
use rota_core::command::Caller;
use rota_core::job::JobId;

use super::RECORDS_PER_FRAME;
use crate::server::shared::Shared;
use crate::store::{Manifest, ValueCache};
use crate::wire::Invocation;

const BYTES_PER_FRAME: usize = 2 << 20;
const MAX_WORDS: usize = 500;

/// The answers for the first of the jobs. One that is gone, or is not the caller's to see, is empty.
pub fn first_of(shared: &Shared, caller: &Caller, jobs: &[JobId]) -> Result<Vec<Invocation>> {
    let mut found = Vec::new();
    let mut latest: Option<(JobId, Manifest)> = None;
    let mut cache = ValueCache::default();
    let mut bytes = 0;
    for &id in jobs.iter().take(RECORDS_PER_FRAME) {
        let mut invocation = Invocation::default();
        if let Ok(job) = shared.job(id.into())
            && shared.state().require_owner(caller, &job, "see").is_ok()
        {
            let (_, manifest) = match latest.take() {
                Some(known) if known.0 == job.origin() => latest.insert(known),
                _ => latest.insert((job.origin(), shared.store.manifest(job.origin())?)),
            };
            invocation.params = shared.store.params(&job, manifest, &mut cache)?;
            if invocation.params.is_empty() {
                let words = manifest.submission.command.words.iter().take(MAX_WORDS);
                invocation.words = words.map(|word| word.to_string_lossy().into()).collect();
            }
        }
        let params = invocation.params.iter().flat_map(|(key, value)| [key, value]);
        bytes += params.chain(&invocation.words).map(String::len).sum::<usize>();
        found.push(invocation);
        if bytes > BYTES_PER_FRAME {
            break;
        }
    }
    Ok(found)
}
