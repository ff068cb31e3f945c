//! Commands on very many jobs. Each takes one step in a turn of the engine, so that others are
//! served in between.

use anyhow::Result;
use rota_core::command::{Acted, Caller, Selection};
use rota_core::job::Action;
use rota_core::state::ActionInProgress;
use rota_core::words::counted;

use super::audit;
use super::connection::Replies;
use super::message::Message;
use super::shared::Shared;
use crate::wire::Reply;

const RECORDS_PER_STEP: usize = 500;
/// A longer list could overfill the frame.
const MAX_NAMED: usize = 100;

#[derive(Default)]
pub struct LongCommands {
    under_way: usize,
}

pub struct LongCommand {
    acting: ActionInProgress,
    caller: Caller,
    action: Action,
    so_far: Acted,
    replies: Replies,
}

impl LongCommands {
    /// A stopping server waits until none is.
    pub fn are_under_way(&self) -> bool {
        self.under_way > 0
    }

    pub fn begin(
        &mut self,
        shared: &mut Shared,
        caller: Caller,
        action: Action,
        selection: &Selection,
        replies: Replies,
    ) -> Result<()> {
        match shared.state().begin_action(&caller, action, selection, RECORDS_PER_STEP) {
            Ok(acting) => {
                let so_far = Acted::default();
                self.step(shared, LongCommand { acting, caller, action, so_far, replies })?;
            }
            Err(why) => shared.reply(replies, Err(why.into())),
        }
        Ok(())
    }

    pub fn resume(&mut self, shared: &mut Shared, command: LongCommand) -> Result<()> {
        self.under_way -= 1;
        self.step(shared, command)
    }

    /// A command that has begun to act goes on even if its caller has gone.
    fn step(&mut self, shared: &mut Shared, mut command: LongCommand) -> Result<()> {
        let so_far = &mut command.so_far;
        let acted = match shared.change(|state, cx| state.step_action(cx, &mut command.acting)) {
            Ok(acted) => acted,
            Err(why) => {
                let mut why = anyhow::Error::from(why);
                if so_far.count > 0 {
                    why = why.context(format!("it stopped after {}", counted(so_far.count, "job")));
                }
                shared.reply(command.replies, Err(why));
                return Ok(());
            }
        };
        audit::action(shared, &command.caller, command.action, &acted)?;
        add_to_reply(so_far, acted);
        if command.acting.is_done() {
            shared.reply(command.replies, Ok(Reply::Acted(command.so_far)));
        } else if so_far.count > 0 || !command.replies.is_closed() {
            self.under_way += 1;
            let _ = shared.inbox.send(Message::NextStep(command.into()));
        }
        Ok(())
    }
}

/// Counts all the jobs that were acted on, and names as many as a reply has room for.
pub fn add_to_reply(reply: &mut Acted, acted: Acted) {
    reply.count += acted.count;
    for note in acted.notes {
        if reply.notes.len() < MAX_NAMED && !reply.notes.contains(&note) {
            reply.notes.push(note);
        }
    }
    for (party, jobs) in acted.jobs {
        if reply.jobs.len() < MAX_NAMED || reply.jobs.contains_key(&party) {
            let named = reply.jobs.entry(party).or_default();
            named.extend(jobs.into_iter().take(MAX_NAMED - named.len()));
        }
    }
}
