//! Submissions, updates and `--test-only`: each goes to the submit policy, and then to the scheduler.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::{Result, ensure};
use rota_core::command::Accepted;
use rota_core::config::Role;
use rota_core::job::{Job, JobOptions, JobRef};
use rota_core::policy::{Decision, Fields, Manner, Question, Ruling};
use rota_core::words::{Name, printable};

use super::connection::{Peer, Replies};
use super::engine::{Engine, Event, Turn};
use super::policy::decide;
use crate::payload::{Payload, Submission};
use crate::policy;
use crate::store::Amendments;
use crate::wire::stored::Asked;
use crate::wire::{Reply, SubmitKey};

const MAX_UNLIKE_TASKS: usize = 16;

pub enum Petition {
    Submit(SubmitKey, Payload),
    Try(Payload),
    Update(JobRef),
}

pub struct Hearing {
    pub peer: Peer,
    pub options: JobOptions,
    pub petition: Petition,
    pub replies: Replies,
}

impl Engine {
    /// An error is the store's. A refusal is a reply.
    pub(super) fn hear(&mut self, hearing: Hearing, turn: &mut Turn) -> Result<()> {
        if let Some(lane) = self.gate.lanes.get_mut(&hearing.peer.caller.user) {
            lane.push_back(hearing);
            return Ok(());
        }
        if self.answers_repeat(&hearing, turn)? {
            return Ok(());
        }
        if let Petition::Submit(_, payload) = &hearing.petition
            && !hearing.options.any_folder
            && let Some(answered) = self.inspect_folder(&hearing.peer, &payload.command)
        {
            let (user, inbox) = (hearing.peer.caller.user.clone(), self.inbox.clone());
            self.gate.lanes.insert(user.clone(), [hearing].into());
            tokio::spawn(async move {
                answered.await;
                inbox.send(Event::Resume(Box::new(move |engine, turn| {
                    let lane = engine.gate.lanes.remove(&user).unwrap_or_default();
                    engine.hear_lane(user, lane, turn)
                })))
            });
            return Ok(());
        }
        let (role, questions) = match self.questions(&hearing) {
            Ok(asked) => asked,
            Err(why) => {
                turn.replies.push((hearing.replies, Reply::refusal(&why)));
                return Ok(());
            }
        };
        if !self.gate.policy.scripts.contains_key(&role) {
            let decision =
                Decision { ruling: Ruling::default(), outcome: Ok(hearing.options.clone()) };
            return self.conclude(hearing, questions, decision, turn);
        }
        let manner = if matches!(hearing.petition, Petition::Try(_)) {
            Manner::Rehearsal
        } else {
            Manner::Live
        };
        self.gate.lanes.insert(hearing.peer.caller.user.clone(), VecDeque::new());
        self.gate.aside(
            (self.inbox.clone(), false),
            move |policy, workers| {
                (
                    decide(policy, workers, role, &questions, &hearing.options, manner),
                    hearing,
                    questions,
                )
            },
            |engine, turn, (decision, hearing, questions)| {
                engine.resume(hearing, questions, decision, turn)
            },
        );
        Ok(())
    }

    fn resume(
        &mut self,
        hearing: Hearing,
        questions: Vec<Question>,
        decision: Decision,
        turn: &mut Turn,
    ) -> Result<()> {
        let user = hearing.peer.caller.user.clone();
        let mut lane = self.gate.lanes.remove(&user).unwrap_or_default();
        // Two updates that each pass must not add up to what the script would refuse.
        let is_stale = |job| {
            !self.records(job).is_ok_and(|now| {
                now.iter()
                    .map(|job| Some(self.record_of(job)))
                    .eq(questions.iter().map(|question| question.record.clone()))
            })
        };
        match hearing.petition {
            _ if hearing.replies.is_closed() => {}
            Petition::Update(job) if is_stale(job) => lane.push_front(hearing),
            _ => self.conclude(hearing, questions, decision, turn)?,
        }
        self.hear_lane(user, lane, turn)
    }

    /// Hears a user's commands that were held up, until one of them is held up again.
    fn hear_lane(
        &mut self,
        user: Name,
        mut lane: VecDeque<Hearing>,
        turn: &mut Turn,
    ) -> Result<()> {
        while !self.gate.lanes.contains_key(&user)
            && let Some(next) = lane.pop_front()
        {
            if !next.replies.is_closed() {
                self.hear(next, turn)?;
            }
        }
        self.gate.lanes.entry(user).and_modify(|later| later.append(&mut lane));
        Ok(())
    }

    fn record_of(&self, job: &Job) -> Fields {
        let submission = self.store.submission(job.origin()).ok();
        let mut record = self.state.job_record(job, self.uid_of(job));
        record.extend(submission.map(|submission| {
            ("work_dir".into(), submission.command.folder.to_string_lossy().into())
        }));
        record
    }

    fn answers_repeat(&self, hearing: &Hearing, turn: &mut Turn) -> Result<bool> {
        let Petition::Submit(key, _) = &hearing.petition else { return Ok(false) };
        let earlier = self.store.submitted(&hearing.peer.caller.user, key)?;
        turn.replies.extend(earlier.map(|id| {
            (hearing.replies.clone(), Reply::Accepted(Accepted { id, notes: Vec::new() }))
        }));
        Ok(earlier.is_some())
    }

    pub(super) fn uid_of(&self, job: &Job) -> u32 {
        self.store.submission(job.origin()).map_or(u32::MAX, |submission| submission.uid)
    }

    /// One for each kind of task that has not ended.
    fn records(&self, wanted: JobRef) -> Result<Vec<Job>> {
        let mut jobs: Vec<Job> = Vec::new();
        for job in
            self.state.find(self.cx(), wanted)?.into_iter().filter(|job| !job.state().is_final())
        {
            if jobs.iter().all(|other| (&other.spec, other.state()) != (&job.spec, job.state())) {
                ensure!(
                    jobs.len() < MAX_UNLIKE_TASKS,
                    "the array's tasks differ too much for the submit policy; update them one by one"
                );
                jobs.push(job);
            }
        }
        Ok(jobs)
    }

    fn questions(
        &mut self,
        Hearing { peer, options, petition, .. }: &Hearing,
    ) -> Result<(Role, Vec<Question>)> {
        let (policy, config, now) = (&self.gate.policy, self.state.config(), self.now);
        let (who, host) = (
            (&peer.caller.user, peer.uid, peer.gid),
            peer.caller.node.as_ref().unwrap_or(&self.own_name),
        );
        let lab = (!policy.scripts.is_empty()).then(|| {
            self.state.lab_facts(|word| policy.mentions(word), now, |job| self.uid_of(job))
        });
        let blank = Question {
            uid: peer.uid,
            now: now.secs(),
            lab: Arc::new(lab.unwrap_or_default()),
            ..Question::default()
        };
        match petition {
            Petition::Submit(_, payload) | Petition::Try(payload) => {
                let (command, is_batch) =
                    (&payload.command, policy::is_batch(&payload.command, options));
                if let Petition::Submit(..) = petition {
                    payload.check()?;
                    self.store.space.check(payload.size() as u64)?;
                    self.allowances.check(who.0, &self.instance.state())?;
                }
                let question = Question {
                    job: policy::origin(who, host, Some(command), options).submission(
                        &self.state,
                        options,
                        now,
                    ),
                    is_batch,
                    argv: policy::arguments(command, options),
                    script: (is_batch && policy.mentions("script"))
                        .then(|| policy::script_text(command, payload.script.as_deref())),
                    environment: if policy.mentions("environment") && policy::has_variables(options)
                    {
                        policy::variables(&payload.environment).into()
                    } else {
                        Arc::default()
                    },
                    ..blank
                };
                Ok((policy.role_for(config, who.0, options.account.as_deref()), vec![question]))
            }
            Petition::Update(_) if policy.scripts.is_empty() => Ok((Role::Main, Vec::new())),
            &Petition::Update(wanted) => {
                let first = self.state.representative(self.cx(), wanted)?;
                self.state.require_owner(&peer.caller, &first, "change")?;
                let origin = policy::origin(who, host, None, options);
                let each = self.records(wanted)?.into_iter().map(|job| Question {
                    job: origin.update(config, &job, options, now),
                    record: Some(self.record_of(&job)),
                    ..blank.clone()
                });
                Ok((
                    policy.role_for(config, &first.spec.user, Some(&first.spec.account)),
                    each.collect(),
                ))
            }
        }
    }

    fn conclude(
        &mut self,
        hearing: Hearing,
        questions: Vec<Question>,
        decision: Decision,
        turn: &mut Turn,
    ) -> Result<()> {
        let (Hearing { peer, options: given, petition, replies }, ruling) =
            (hearing, decision.ruling.clone());
        let outcome = if self.state.is_admin(&peer.caller) {
            decision.outcome_with_line()
        } else {
            decision.outcome
        };
        let user = &peer.caller.user;
        let mut subject = format!("a submission of {user}");
        let reply = match petition {
            Petition::Submit(key, payload) => {
                let fields = serde_json::to_string(&questions[0].job)?;
                let asked = Asked {
                    time: self.now,
                    fields,
                    submit_command: given.slurm.as_ref().map(|slurm| slurm.submit_command),
                };
                let accepted = self.submit(
                    &peer,
                    &key,
                    (outcome.map_err(Into::into), &ruling),
                    payload,
                    asked,
                )?;
                subject = accepted
                    .as_ref()
                    .map_or(subject, |accepted| format!("job {} of {user}", accepted.id));
                accepted.map(Reply::Accepted)
            }
            Petition::Update(job) => {
                subject = format!("an update of job {job} by {user}");
                outcome
                    .map_or_else(
                        |why| Ok(Err(why.into())),
                        |options| self.update(&peer, job, &options),
                    )?
                    .map(Reply::Accepted)
            }
            Petition::Try(_) => {
                let caller = peer.caller.clone();
                self.questions.add(replies, false, move |facts| {
                    let tried = outcome
                        .and_then(|options| facts.state.try_submit(facts.cx, &caller, &options));
                    let reply = tried.map(|(job, why)| Reply::Tried {
                        job: job.into(),
                        why,
                        notes: Vec::new(),
                    });
                    with_ruling(reply.map_err(Into::into), &ruling)
                });
                return Ok(());
            }
        };
        let reply = with_ruling(reply, &ruling);
        turn.replies.push((replies, reply.unwrap_or_else(|why| Reply::refusal(&why))));
        self.record_ruling(&subject, &ruling)?;
        self.ask_shadow(subject, questions, given, ruling);
        Ok(())
    }

    /// The outer error is the store's, the inner one a refusal.
    fn submit(
        &mut self,
        peer: &Peer,
        key: &SubmitKey,
        (options, ruling): (Result<JobOptions>, &Ruling),
        payload: Payload,
        asked: Asked,
    ) -> Result<Result<Accepted>> {
        let (from, command) = (peer.caller.node.clone(), payload.command.clone());
        let mut submission =
            Submission { from, uid: peer.uid, gid: peer.gid, name: String::new(), command };
        let mut options = match options {
            Ok(options) => options,
            Err(why) => {
                return self.store.put_refused(submission, payload, asked).map(|()| Err(why));
            }
        };
        let amendments =
            amend(&mut submission, ruling, policy::is_batch(&payload.command, &options));
        options.folder = super::folders::key_of(&peer.caller.user, &submission.command);
        options.lacking_folder = self.folders.lacking(options.folder);
        let accepted = self.with_state(|state, cx| state.submit(cx, &peer.caller, &options));
        if let Ok(Accepted { id, .. }) = accepted {
            submission.name = printable(options.name.as_deref().unwrap_or_default());
            let added = self.store.put_payload(id, submission, payload, asked, amendments)?;
            self.allowances.charge(&peer.caller.user, added);
            self.store.note_submitted(&peer.caller.user, key, id)?;
        }
        Ok(accepted.map_err(Into::into))
    }

    fn update(
        &mut self,
        peer: &Peer,
        job: JobRef,
        options: &JobOptions,
    ) -> Result<Result<Accepted>> {
        let updated = self.store.space.check(0).and_then(|()| {
            let before = self.state.representative(self.cx(), job)?;
            Ok((self.with_state(|state, cx| state.update(cx, &peer.caller, job, options))?, before))
        });
        updated.iter().try_for_each(|(_, before)| self.audit_update(&peer.caller, job, before))?;
        Ok(updated.map(|(accepted, _)| accepted))
    }
}

/// Applies the changes that the scheduler never sees.
fn amend(
    Submission { command, .. }: &mut Submission,
    ruling: &Ruling,
    is_batch: bool,
) -> Amendments {
    let text = |value: &serde_json::Value| value.as_str().map(String::from);
    let changed = |field: &str| ruling.changes.get(field).map(text);
    if let Some(folder) = changed("work_dir").flatten() {
        (command.folder, command.folder_id) = (folder.into(), None);
    }
    for (field, file) in [
        ("std_out", &mut command.output),
        ("std_err", &mut command.errors),
        ("std_in", &mut command.input),
    ] {
        *file =
            changed(field).filter(|_| is_batch).map_or(file.take(), |path| path.map(Into::into));
    }
    let variables = ruling.environment.iter().map(|(name, value)| {
        (name.clone(), text(value).or((!value.is_null()).then(|| value.to_string())))
    });
    Amendments {
        script: changed("script").flatten().filter(|_| is_batch),
        variables: variables.collect(),
    }
}

/// Adds what the submit policy said. Without that, a user could be refused for options that they
/// never gave.
fn with_ruling(mut reply: Result<Reply>, ruling: &Ruling) -> Result<Reply> {
    if let Ok(Reply::Accepted(Accepted { notes, .. }) | Reply::Tried { notes, .. }) = &mut reply {
        notes.splice(..0, ruling.messages.iter().cloned());
    }
    if ruling.verdict() != "accepted" || ruling.changes.is_empty() {
        return reply;
    }
    reply.map_err(|why| {
        why.context(format!("the submit policy has it {}, and then", ruling.summary()))
    })
}
