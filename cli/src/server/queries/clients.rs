//! Telling the core which jobs have a client. A job's client is any command of its own user's that
//! watches it, as `rota run` has done in every release.

use rota_core::command::Caller;
use rota_core::job::{JobId, JobRef};
use tokio::sync::mpsc::WeakUnboundedSender;

use crate::server::connection::Replies;
use crate::server::shared::Shared;
use crate::wire::Reply;

/// The connections of the clients of those jobs that need one.
#[derive(Default)]
pub struct Clients(Vec<(JobId, WeakUnboundedSender<Reply>)>);

impl Clients {
    pub fn add(&mut self, shared: &mut Shared, caller: &Caller, job: JobRef, replies: &Replies) {
        let Ok(job) = shared.job(job) else { return };
        if job.spec.needs_client
            && job.spec.user == caller.user
            && shared.state().require_owner(caller, &job, "attach to").is_ok()
        {
            self.0.push((job.id, replies.downgrade()));
            shared.change(|state, cx| state.set_attached(cx.now, job.id, true));
        }
    }

    /// Call this before each pass, so that no job starts for a client that has gone.
    pub fn remove_departed(&mut self, shared: &mut Shared) {
        let departed =
            self.0.extract_if(.., |(_, replies)| replies.upgrade().is_none_or(|to| to.is_closed()));
        for id in departed.map(|(id, _)| id).collect::<Vec<_>>() {
            if self.0.iter().all(|&(other, _)| other != id) {
                shared.change(|state, cx| state.set_attached(cx.now, id, false));
            }
        }
    }
}
