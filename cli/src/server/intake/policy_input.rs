//! What the submit policy is told of a request.

use std::sync::Arc;

use anyhow::{Result, ensure};
use rota_core::config::Role;
use rota_core::job::Job;
use rota_core::policy::{Fields, Policy, Question};

use super::{PendingRequest, RequestKind};
use crate::policy;
use crate::server::shared::Shared;

const MAX_UNLIKE_TASKS: usize = 16;

/// Which script is asked, and its questions: one, or for a change one for each kind of job.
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
        _ if policy.scripts.is_empty() => Ok((Role::Main, Vec::new())),
        RequestKind::Update(_) | RequestKind::Requeue { .. } => {
            let jobs = unlike_jobs(shared, request)?;
            let mut roles = jobs
                .iter()
                .map(|job| policy.role_for(config, &job.spec.user, Some(&job.spec.account)));
            let role = roles.next().unwrap_or(Role::Main);
            ensure!(
                roles.all(|other| other == role),
                "the jobs come under different submit policies; change them one by one"
            );
            let origin = policy::origin(who, host, None, options);
            let each = jobs.iter().map(|job| Question {
                job: origin.update(config, job, options, now),
                record: Some(record_of(shared, job)),
                ..question.clone()
            });
            Ok((role, each.collect()))
        }
    }
}

/// Whether the jobs are still as these questions about a change described them.
pub fn is_current(shared: &Shared, request: &PendingRequest, questions: &[Question]) -> bool {
    let Ok(jobs) = unlike_jobs(shared, request) else { return false };
    let records = jobs.iter().map(|job| Some(record_of(shared, job)));
    records.eq(questions.iter().map(|question| question.record.clone()))
}

fn record_of(shared: &Shared, job: &Job) -> Fields {
    let mut record = rota_core::policy::job_record(shared.state(), job, shared.uid_of(job));
    if let Ok(submission) = shared.store.submission(job.origin()) {
        record.insert("work_dir".into(), submission.command.folder.to_string_lossy().into());
    }
    record
}

/// One record for each kind of job or task that the request would change.
fn unlike_jobs(shared: &Shared, request: &PendingRequest) -> Result<Vec<Job>> {
    let (state, caller) = (shared.state(), &request.peer.caller);
    let all = match &request.kind {
        RequestKind::Submit(..) | RequestKind::Try(_) => Vec::new(),
        &RequestKind::Update(wanted) => {
            state.require_owner(caller, &shared.job(wanted)?, "change")?;
            state.find(shared.cx(), wanted)?
        }
        RequestKind::Requeue { hold, selection } => {
            state.to_requeue(shared.cx(), caller, *hold, selection)?
        }
    };
    let mut jobs: Vec<Job> = Vec::new();
    for job in all {
        let is_alike = |other: &Job| other.spec == job.spec && other.state() == job.state();
        if !job.state().is_final() && !jobs.iter().any(is_alike) {
            ensure!(
                jobs.len() < MAX_UNLIKE_TASKS,
                "the jobs or tasks differ too much for the submit policy; change them one by one"
            );
            jobs.push(job);
        }
    }
    Ok(jobs)
}
