//! Submissions, updates, requeues with options and `--test-only`: each goes to the submit policy, and
//! then to the scheduler.
//!
//! Each user's requests are taken one at a time. So a job that makes the script slow holds up only
//! its owner, and a script that counts their jobs sees the earlier ones.

mod policy_input;

use std::collections::{BTreeMap, VecDeque};

use anyhow::Result;
use rota_core::command::{Accepted, Acted, Caller, Selection};
use rota_core::explain;
use rota_core::job::{JobOptions, JobRef};
use rota_core::policy::{CallMode, Decision, Question, ScriptResult};
use rota_core::words::{Name, printable};

use super::allowance::Allowances;
use super::connection::{Peer, Replies};
use super::folders::{self, Folders};
use super::forecasts::{Forecaster, Priority};
use super::links::Links;
use super::message::Message;
use super::policies::{self, Policies};
use super::shared::Shared;
use super::{audit, long_commands};
use crate::payload::{CommandLine, Payload, Submission};
use crate::policy;
use crate::store::{Amendments, NewManifest};
use crate::wire::stored::Asked;
use crate::wire::{Reply, SubmitKey};

#[derive(Default)]
pub struct Intake {
    /// The held requests of each user who waits for the policy or for a folder check.
    held: BTreeMap<Name, VecDeque<PendingRequest>>,
    allowances: Allowances,
}

pub struct IntakeContext<'a> {
    pub shared: &'a mut Shared,
    pub policies: &'a Policies,
    pub links: &'a Links,
    pub folders: &'a mut Folders,
    pub forecaster: &'a mut Forecaster,
}

pub struct PendingRequest {
    pub peer: Peer,
    pub options: JobOptions,
    pub kind: RequestKind,
    pub replies: Replies,
}

pub enum RequestKind {
    Submit(SubmitKey, Payload),
    Try(Payload),
    Update(JobRef),
    Requeue { hold: bool, selection: Selection },
}

/// A request, with what the policy was asked about it and what it answered.
pub struct Decided {
    request: PendingRequest,
    questions: Vec<Question>,
    decision: Decision,
}

impl Intake {
    pub fn take(&mut self, cx: &mut IntakeContext, request: PendingRequest) -> Result<()> {
        let PendingRequest { peer, options, .. } = &request;
        let user = peer.caller.user.clone();
        if let Some(held) = self.held.get_mut(&user) {
            held.push_back(request);
            return Ok(());
        }
        if let RequestKind::Submit(key, payload) = &request.kind {
            if let Some(id) = cx.shared.store.submitted(&user, key)? {
                let repeated = Reply::Accepted(Accepted { id, notes: Vec::new() });
                cx.shared.reply(request.replies, Ok(repeated));
                return Ok(());
            }
            if !options.any_folder
                && let Some(answered) =
                    cx.folders.check(cx.shared, cx.links, &peer.caller, &payload.command)
            {
                self.held.insert(user.clone(), [request].into());
                let inbox = cx.shared.inbox.clone();
                tokio::spawn(async move {
                    answered.await;
                    inbox.send(Message::FolderChecked { user })
                });
                return Ok(());
            }
            if let Err(why) = self.check_size(cx.shared, &user, payload) {
                cx.shared.reply(request.replies, Err(why));
                return Ok(());
            }
        }
        let policy = cx.policies.in_force();
        let (role, questions) = match policy_input::questions(cx.shared, policy, &request) {
            Ok(asked) => asked,
            Err(why) => {
                cx.shared.reply(request.replies, Err(why));
                return Ok(());
            }
        };
        if !policy.scripts.contains_key(&role) {
            let decision = policies::unchanged(options);
            return self.conclude(cx, Decided { request, questions, decision });
        }
        let is_try = matches!(request.kind, RequestKind::Try(_));
        let mode = if is_try { CallMode::DryRun } else { CallMode::Live };
        self.held.insert(user, VecDeque::new());
        cx.policies.spawn(move |policy, workers| {
            let decision =
                policies::decide(policy, workers, role, &questions, &request.options, mode);
            Message::PolicyDecided(Decided { request, questions, decision }.into())
        });
        Ok(())
    }

    pub fn take_decision(&mut self, cx: &mut IntakeContext, decided: Decided) -> Result<()> {
        let user = decided.request.peer.caller.user.clone();
        match decided.request.kind {
            _ if decided.request.replies.is_closed() => {}
            // Two updates that each pass must not add up to what the script would refuse.
            RequestKind::Update(_) | RequestKind::Requeue { .. }
                if !policy_input::is_current(cx.shared, &decided.request, &decided.questions) =>
            {
                self.held.entry(user.clone()).or_default().push_front(decided.request)
            }
            _ => self.conclude(cx, decided)?,
        }
        self.resume(cx, user)
    }

    /// Takes a user's held requests, until one of them is held again.
    pub fn resume(&mut self, cx: &mut IntakeContext, user: Name) -> Result<()> {
        let mut waiting = self.held.remove(&user).unwrap_or_default();
        while let Some(next) = waiting.pop_front() {
            if !next.replies.is_closed() {
                self.take(cx, next)?;
            }
            if let Some(held) = self.held.get_mut(&user) {
                held.append(&mut waiting);
            }
        }
        Ok(())
    }

    fn check_size(&mut self, shared: &mut Shared, user: &Name, payload: &Payload) -> Result<()> {
        payload.check()?;
        shared.store.space.check(payload.size() as u64)?;
        self.allowances.check(user, &shared.instance.state())
    }

    fn conclude(&mut self, cx: &mut IntakeContext, decided: Decided) -> Result<()> {
        let Decided { request, questions, decision } = decided;
        let PendingRequest { peer, options: given, kind, replies } = request;
        // The user may have been removed while the request was held.
        if !matches!(kind, RequestKind::Try(_))
            && let Err(why) = cx.shared.state().check_not_barred(&peer.caller.user)
        {
            cx.shared.reply(replies, Err(why.into()));
            return Ok(());
        }
        let result = decision.result.clone();
        let is_admin = cx.shared.state().is_admin(&peer.caller);
        let outcome = if is_admin { decision.outcome_with_line() } else { decision.outcome };
        let user = &peer.caller.user;
        let (subject, reply) = match kind {
            RequestKind::Submit(key, payload) => {
                let asked = Asked {
                    time: cx.shared.now,
                    fields: serde_json::to_string(&questions[0].job)?,
                    submit_command: given.slurm.as_ref().map(|slurm| slurm.submit_command),
                };
                let (from, command) = (peer.caller.node.clone(), payload.command.clone());
                let submission = Submission {
                    from,
                    uid: peer.uid,
                    gid: peer.gid,
                    name: String::new(),
                    command,
                    workdirs: BTreeMap::new(),
                };
                let new =
                    NewManifest { submission, payload, asked, amendments: Amendments::default() };
                let accepted = match outcome {
                    Ok(options) => self.submit(cx, &peer.caller, options, &result, new)?,
                    Err(why) => {
                        cx.shared.store.put_refused(new)?;
                        Err(why.into())
                    }
                };
                if let Ok(Accepted { id, .. }) = accepted {
                    cx.shared.store.note_submitted(user, &key, id)?;
                    (format!("job {id} of {user}"), accepted.map(Reply::Accepted))
                } else {
                    (format!("a submission of {user}"), accepted.map(Reply::Accepted))
                }
            }
            RequestKind::Update(job) => {
                let accepted = match outcome {
                    Ok(options) => update(cx.shared, &peer, job, &options)?,
                    Err(why) => Err(why.into()),
                };
                (format!("an update of job {job} by {user}"), accepted.map(Reply::Accepted))
            }
            RequestKind::Requeue { hold, selection } => {
                let acted = match outcome {
                    Ok(options) => requeue(cx.shared, &peer.caller, hold, &selection, &options)?,
                    Err(why) => Err(why.into()),
                };
                (format!("a requeue by {user}"), acted.map(Reply::Acted))
            }
            RequestKind::Try(_) => {
                cx.forecaster.ask(replies, Priority::Urgent, move |input| {
                    let tried = outcome.and_then(|options| {
                        let (job, why) =
                            explain::try_submit(input.state, input.cx, &peer.caller, &options)?;
                        Ok(Reply::Tried { job: job.into(), why, notes: Vec::new() })
                    });
                    with_policy_notes(tried.map_err(Into::into), &result)
                });
                return Ok(());
            }
        };
        cx.shared.reply(replies, with_policy_notes(reply, &result));
        policies::record_result(cx.shared, &subject, &result)?;
        cx.policies.ask_shadow(subject, questions, given, result);
        Ok(())
    }

    /// The outer error is the store's, the inner one a refusal.
    fn submit(
        &mut self,
        cx: &mut IntakeContext,
        caller: &Caller,
        mut options: JobOptions,
        result: &ScriptResult,
        mut new: NewManifest,
    ) -> Result<Result<Accepted>> {
        let command = &mut new.submission.command;
        new.amendments = amend(command, result, policy::is_batch(command, &options));
        options.snapshot = command.snapshot.is_some();
        options.needs_client |= matches!(command.mode, crate::payload::Mode::Terminal(_));
        options.folder = folders::key_of(&caller.user, command);
        options.lacking_folder = cx.folders.lacking(options.folder);
        let mut accepted =
            cx.shared.change(|state, cx| state.submit(cx, caller, &options, explain::why_not_now));
        if let Ok(Accepted { id, ref mut notes }) = accepted {
            notes.extend(super::notify::mail_warning(cx.shared, &caller.user, &options));
            new.submission.name = printable(options.name.as_deref().unwrap_or_default());
            self.allowances.charge(&caller.user, cx.shared.store.put_payload(id, new)?);
        }
        Ok(accepted.map_err(Into::into))
    }
}

/// The outer error is the store's, the inner one a refusal.
fn update(
    shared: &mut Shared,
    peer: &Peer,
    job: JobRef,
    options: &JobOptions,
) -> Result<Result<Accepted>> {
    let before = match shared.store.space.check(0).and_then(|()| Ok(shared.job(job)?)) {
        Ok(before) => before,
        Err(why) => return Ok(Err(why)),
    };
    let accepted = shared.change(|state, cx| state.update(cx, &peer.caller, job, options));
    if accepted.is_ok() {
        audit::update(shared, &peer.caller, job, &before)?;
    }
    Ok(accepted.map_err(Into::into))
}

/// The outer error is the store's, the inner one a refusal.
fn requeue(
    shared: &mut Shared,
    caller: &Caller,
    hold: bool,
    selection: &Selection,
    options: &JobOptions,
) -> Result<Result<Acted>> {
    let acted = shared.store.space.check(0).and_then(|()| {
        Ok(shared.change(|state, cx| state.requeue_with(cx, caller, hold, selection, options))?)
    });
    let Ok(acted) = acted else { return Ok(acted) };
    audit::requeue_with(shared, caller, hold, options, &acted)?;
    let mut reply = Acted::default();
    long_commands::add_to_reply(&mut reply, acted);
    Ok(Ok(reply))
}

/// Applies those of the policy's changes that the scheduler never sees.
fn amend(command: &mut CommandLine, result: &ScriptResult, is_batch: bool) -> Amendments {
    let text = |value: &serde_json::Value| value.as_str().map(String::from);
    let changed = |field: &str| result.changes.get(field).map(text);
    if let Some(folder) = changed("work_dir").flatten() {
        command.folder = folder.into();
        command.folder_id = None;
    }
    let CommandLine { output, errors, input, has_own_files, .. } = command;
    for (field, file) in [("std_out", output), ("std_err", errors), ("std_in", input)] {
        if is_batch && let Some(path) = changed(field) {
            *file = path.map(Into::into);
            *has_own_files = false;
        }
    }
    let variables = result.environment.iter().map(|(name, value)| {
        (name.clone(), text(value).or((!value.is_null()).then(|| value.to_string())))
    });
    let script = if is_batch { changed("script").flatten() } else { None };
    Amendments { script, variables: variables.collect() }
}

/// Adds what the submit policy said. Without that, a user could be refused for options that they
/// never gave.
fn with_policy_notes(mut reply: Result<Reply>, result: &ScriptResult) -> Result<Reply> {
    if let Ok(
        Reply::Accepted(Accepted { notes, .. })
        | Reply::Acted(Acted { notes, .. })
        | Reply::Tried { notes, .. },
    ) = &mut reply
    {
        notes.splice(..0, result.messages.iter().cloned());
    }
    if result.verdict() != "accepted" || result.changes.is_empty() {
        return reply;
    }
    reply.map_err(|why| {
        why.context(format!("the submit policy has it {}, and then", result.summary()))
    })
}
