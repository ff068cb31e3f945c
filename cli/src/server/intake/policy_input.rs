//! What the submit policy is told of a request.

use std::sync::Arc;

use anyhow::{Result, ensure};
use rota_core::config::Role;
use rota_core::job::{Job, JobRef};
use rota_core::policy::{Fields, Policy, Question};

use super::{PendingRequest, RequestKind};
use crate::policy;
use crate::server::shared::Shared;

const MAX_UNLIKE_TASKS: usize = 16;

/// Which script is asked, and its questions: one, or for an update one for each kind of task.
pub fn questions(
    shared: &Shared,
    policy: &Policy,
    request: &PendingRequest,
) -> Result<(Role, Vec<Question>)> {
    let PendingRequest { peer, options, kind, .. } = request;
    let (state, config, now) = (shared.state(), shared.config(), shared.now);
    let who = (&peer.caller.user, peer.uid, peer.gid);
    let host = shared.host_of(&peer.caller);
    let mut question = Question { uid: peer.uid, now: now.secs(), ..Question::default() };
    if !policy.scripts.is_empty() {
        question.lab = Arc::new(shared.cluster_facts(|word| policy.mentions(word)));
    }
    match kind {
        RequestKind::Submit(_, payload) | RequestKind::Try(payload) => {
            let command = &payload.command;
            let origin = policy::origin(who, host, Some(command), options);
            question.job = origin.submission(state, options, now);
            question.is_batch = policy::is_batch(command, options);
            question.argv = policy::arguments(command, options);
            if question.is_batch && policy.mentions("script") {
                question.script = Some(policy::script_text(command, payload.script.as_deref()));
            }
            if policy.mentions("environment") && policy::has_variables(options) {
                question.environment = policy::variables(&payload.environment).into();
            }
            let role = policy.role_for(config, &peer.caller.user, options.account.as_deref());
            Ok((role, vec![question]))
        }
        RequestKind::Update(_) if policy.scripts.is_empty() => Ok((Role::Main, Vec::new())),
        &RequestKind::Update(wanted) => {
            let first = shared.job(wanted)?;
            state.require_owner(&peer.caller, &first, "change")?;
            let origin = policy::origin(who, host, None, options);
            let each = unlike_tasks(shared, wanted)?.into_iter().map(|job| Question {
                job: origin.update(config, &job, options, now),
                record: Some(record_of(shared, &job)),
                ..question.clone()
            });
            let role = policy.role_for(config, &first.spec.user, Some(&first.spec.account));
            Ok((role, each.collect()))
        }
    }
}

/// Whether the job is still as these questions about an update described it.
pub fn is_current(shared: &Shared, job: JobRef, questions: &[Question]) -> bool {
    let Ok(tasks) = unlike_tasks(shared, job) else { return false };
    let records = tasks.iter().map(|task| Some(record_of(shared, task)));
    records.eq(questions.iter().map(|question| question.record.clone()))
}

fn record_of(shared: &Shared, job: &Job) -> Fields {
    let mut record = rota_core::policy::job_record(shared.state(), job, shared.uid_of(job));
    if let Ok(submission) = shared.store.submission(job.origin()) {
        record.insert("work_dir".into(), submission.command.folder.to_string_lossy().into());
    }
    record
}

/// One record for each kind of task that has not ended.
fn unlike_tasks(shared: &Shared, wanted: JobRef) -> Result<Vec<Job>> {
    let mut jobs: Vec<Job> = Vec::new();
    for job in shared.state().find(shared.cx(), wanted)? {
        let is_alike = |other: &Job| other.spec == job.spec && other.state() == job.state();
        if !job.state().is_final() && !jobs.iter().any(is_alike) {
            ensure!(
                jobs.len() < MAX_UNLIKE_TASKS,
                "the array's tasks differ too much for the submit policy; update them one by one"
            );
            jobs.push(job);
        }
    }
    Ok(jobs)
}
