//! Commands on very many jobs. Each takes one step in a turn of the engine, so that others are
//! served in between.

use std::collections::BTreeMap;

use anyhow::Result;
use rota_core::command::{Acted, Caller, Selection};
use rota_core::job::{Action, JobId, JobRef};
use rota_core::state::Acting;
use rota_core::words::counted;

use super::connection::Replies;
use super::engine::{Engine, Event, Turn};
use crate::wire::Reply;

const RECORDS_PER_STEP: usize = 500;
/// A longer list could overfill the frame.
const MAX_NAMED: usize = 100;

struct Command {
    acting: Acting,
    caller: Caller,
    action: Action,
    so_far: Acted,
    replies: Replies,
}

impl Engine {
    /// An error is the store's.
    pub(super) fn begin_action(
        &mut self,
        (caller, replies): (Caller, Replies),
        action: Action,
        selection: &Selection,
        turn: &mut Turn,
    ) -> Result<()> {
        match self.state.begin_acting(&caller, action, selection, RECORDS_PER_STEP) {
            Ok(acting) => {
                let so_far = Acted::default();
                self.take_step(Command { acting, caller, action, so_far, replies }, turn)
            }
            Err(why) => {
                turn.replies.push((replies, Reply::refusal(&why.into())));
                Ok(())
            }
        }
    }

    /// One that has begun to act goes on even if its caller has gone.
    fn take_step(&mut self, mut command: Command, turn: &mut Turn) -> Result<()> {
        let so_far = &mut command.so_far;
        let acted = match self.with_state(|state, cx| state.go_on_acting(cx, &mut command.acting)) {
            Ok(acted) => acted,
            Err(why) => {
                let mut why = anyhow::Error::from(why);
                if so_far.count > 0 {
                    why = why.context(format!("it stopped after {}", counted(so_far.count, "job")));
                }
                turn.replies.push((command.replies, Reply::refusal(&why)));
                return Ok(());
            }
        };
        self.audit_action(&command.caller, command.action, &acted)?;
        so_far.count += acted.count;
        for note in acted.notes {
            if so_far.notes.len() < MAX_NAMED && !so_far.notes.contains(&note) {
                so_far.notes.push(note);
            }
        }
        for (party, jobs) in acted.jobs {
            if so_far.jobs.len() < MAX_NAMED || so_far.jobs.contains_key(&party) {
                let named = so_far.jobs.entry(party).or_default();
                named.extend(jobs.into_iter().take(MAX_NAMED - named.len()));
            }
        }
        if command.acting.is_done() {
            turn.replies.push((command.replies, Reply::Acted(command.so_far)));
        } else if so_far.count > 0 || !command.replies.is_closed() {
            self.commands_under_way += 1;
            self.next_turn(move |engine, turn| {
                engine.commands_under_way -= 1;
                engine.take_step(command, turn)
            });
        }
        Ok(())
    }

    /// Sends the records of a job or an array.
    pub(super) fn list_records(&mut self, job: JobRef, replies: Replies) -> Result<()> {
        let ids = self.state.ids_of(self.cx(), job)?;
        self.list_from(ids, self.turns(), replies);
        Ok(())
    }

    fn list_from(&mut self, ids: (JobId, JobId), turns: BTreeMap<JobId, u32>, replies: Replies) {
        let (records, rest) = match self.state.first_records(self.cx(), ids, 4 * RECORDS_PER_STEP) {
            Ok(found) => found,
            Err(why) => return drop(replies.send(Reply::refusal(&why.into()))),
        };
        self.list(records.iter(), &turns, &replies);
        match rest {
            Some(ids) if !replies.is_closed() => self.next_turn(move |_, turn| {
                turn.looks.push(Box::new(move |engine| engine.list_from(ids, turns, replies)));
                Ok(())
            }),
            _ => drop(replies.send(Reply::Done)),
        }
    }

    fn next_turn(&self, rest: impl FnOnce(&mut Engine, &mut Turn) -> Result<()> + Send + 'static) {
        let _ = self.inbox.send(Event::Resume(Box::new(rest)));
    }
}
