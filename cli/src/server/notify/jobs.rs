//! The events of jobs. The command hears of every task of an array. People hear of the first few and
//! of the array's end, and `--mail-type` treats an array as one job, as Slurm does.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rota_core::command::Effect;
use rota_core::config::{MailAddress, Notify, NotifyEvent};
use rota_core::job::{Job, JobId, JobOptions, JobState, RunId, SlurmJob};
use rota_core::state::Changes;
use rota_core::units::{Span, Time};
use rota_core::view::JobView;
use rota_core::words::{Name, counted, listed};
use serde_json::json;

use super::event::{Event, JobMail, named, quoted, receivers};
use super::queues::Queues;
use super::ways::find_sendmail;
use crate::server::shared::Shared;
use crate::store::{Receiver, Store, Tally};

/// How many events of one kind people hear of one array.
const MAX_PER_ARRAY: u32 = 5;
const MAX_MAIL_USERS: usize = 8;
/// How long after the server's start a node may take to measure its jobs again.
const SETTLING_TIME: Span = Span::from_secs(60);

pub struct JobEvents {
    /// By the id of an array, or of a job that has been idle.
    tallies: BTreeMap<JobId, Tally>,
    changed: BTreeSet<JobId>,
    started: Time,
}

impl JobEvents {
    pub fn recover(store: &Store) -> Result<JobEvents> {
        let (tallies, started) = (store.notice_records()?, store.meta.clock.now());
        Ok(JobEvents { tallies, changed: BTreeSet::new(), started })
    }

    pub fn record(
        &mut self,
        shared: &mut Shared,
        changes: &Changes,
        queues: &mut Queues,
    ) -> Result<()> {
        for job in std::mem::take(&mut shared.outbox.started) {
            self.tell(shared, queues, NotifyEvent::Start, &job)?;
        }
        self.forget_busy_jobs(shared);
        for run in std::mem::take(&mut shared.outbox.gone_idle) {
            if let Some(job) = shared.state().job_in(run).cloned()
                && self.is_newly_idle(shared, &job)
            {
                self.tell(shared, queues, NotifyEvent::Idle, &job)?;
            }
        }
        let preempted = shared.state().effects().iter().filter_map(|effect| match effect {
            Effect::Preempt(run) => shared.state().job_in(*run).cloned(),
            _ => None,
        });
        for job in preempted.collect::<Vec<_>>() {
            self.tell(shared, queues, NotifyEvent::Preemption, &job)?;
        }
        let mut last_of_arrays = BTreeMap::new();
        for job in changes.jobs.iter().filter(|job| job.state().is_final()) {
            let kind = kind_of_end(&shared.config().notify, is_failure(job.state()));
            self.tell(shared, queues, kind, job)?;
            self.forget(job.id);
            if let Some(task) = job.task
                && self.tallies.contains_key(&task.array)
                && !shared.state().any_live(task.ids())
            {
                last_of_arrays.insert(task.array, job);
            }
        }
        for (array, last) in last_of_arrays {
            if let Some(tally) = self.forget(array) {
                tell_of_array(shared, queues, last, &tally)?;
            }
        }
        for id in std::mem::take(&mut self.changed) {
            match self.tallies.get(&id) {
                Some(tally) => shared.store.put_notice_record(&id, tally)?,
                None => shared.store.remove_notice_record::<Tally>(&id)?,
            }
        }
        Ok(())
    }

    fn tell(
        &mut self,
        shared: &mut Shared,
        queues: &mut Queues,
        kind: NotifyEvent,
        job: &Job,
    ) -> Result<()> {
        let notify = &shared.config().notify;
        let is_end = job.state().is_final();
        let mut nth = 1;
        if let Some(task) = job.task
            && (mail_types(job).is_some() || notify.people_hear(kind) || people_hear_ends(notify))
        {
            let tally = self.edit(task.array);
            nth = count(&mut tally.events, kind.to_string(), 1);
            if is_end {
                count(&mut tally.endings, job.state().to_string(), job.count);
            }
        }
        let mut receivers = receivers(notify, kind);
        if nth > MAX_PER_ARRAY {
            receivers.retain(|receiver| *receiver == Receiver::Command);
        }
        let mail = mail(job, kind, &[job.state()]);
        if mail.is_some() {
            if notify.command.is_some() && !receivers.contains(&Receiver::Command) {
                receivers.push(Receiver::Command);
            }
            if is_mailed_alone(job) || nth == 1 && !is_end {
                receivers.extend(job_mail_receiver(shared, job));
            }
        }
        if receivers.is_empty() {
            return Ok(());
        }
        let job = shared.state().measured(job.clone());
        let view = JobView::new(&job, None);
        let text = sentence(kind, &job, &view);
        let event = Event::new(kind, text, json!({})).about(view, job.count);
        queues.add(shared, &event, receivers, mail.as_ref())
    }

    /// A new server finds an idle job idle all over again.
    fn is_newly_idle(&mut self, shared: &Shared, job: &Job) -> bool {
        let is_new = shared.config().notify.is_heard(NotifyEvent::Idle)
            && !self.tallies.contains_key(&job.id);
        if is_new {
            self.edit(job.id).idle_told = shared.now;
        }
        is_new
    }

    /// Forgets that a job was idle once it is not. A new server cannot tell until it has watched a while.
    fn forget_busy_jobs(&mut self, shared: &Shared) {
        let (state, idle_after) = (shared.state(), shared.config().cards.idle_after);
        let has_watched =
            shared.now > self.started + SETTLING_TIME + idle_after.unwrap_or_default();
        let busy = self.tallies.iter().filter(|&(&id, &Tally { idle_told, .. })| {
            idle_told != Time(0)
                && (has_watched || idle_told >= self.started)
                && !state.live_job(id).is_some_and(|job| state.is_idle(job))
        });
        for id in busy.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.forget(id);
        }
    }

    fn edit(&mut self, id: JobId) -> &mut Tally {
        self.changed.insert(id);
        self.tallies.entry(id).or_default()
    }

    fn forget(&mut self, id: JobId) -> Option<Tally> {
        let tally = self.tallies.remove(&id)?;
        self.changed.insert(id);
        Some(tally)
    }
}

/// Returns the new count.
fn count(counts: &mut BTreeMap<String, u32>, key: String, more: u32) -> u32 {
    let count = counts.entry(key).or_default();
    *count = count.saturating_add(more);
    *count
}

/// Tells of an array's end those who have not heard of each task's.
fn tell_of_array(
    shared: &mut Shared,
    queues: &mut Queues,
    last: &Job,
    tally: &Tally,
) -> Result<()> {
    let notify = &shared.config().notify;
    let states: Vec<JobState> = tally.endings.keys().filter_map(|word| word.parse().ok()).collect();
    let kind = kind_of_end(notify, states.iter().copied().any(is_failure));
    let was_cut_short = |kind: NotifyEvent| {
        notify.people_hear(kind) && tally.events.get(&kind.to_string()) > Some(&MAX_PER_ARRAY)
    };
    let mut receivers = receivers(notify, kind);
    let is_owed = was_cut_short(NotifyEvent::End) || was_cut_short(NotifyEvent::Failure);
    receivers.retain(|receiver| is_owed && *receiver != Receiver::Command);
    let mail = mail(last, kind, &states);
    if mail.is_some() && !is_mailed_alone(last) {
        receivers.extend(job_mail_receiver(shared, last));
    }
    let each = tally.endings.iter().map(|(state, &tasks)| {
        format!("{} {}", counted(tasks, "task"), state.parse().map_or("ended", ending))
    });
    let text = format!("Array {} {} has ended: {}", last.origin(), whose(last), listed(each));
    let event = Event::new(kind, text, json!({ "tasks": tally.endings }));
    let event = event.about(JobView::new(last, None), last.count);
    queues.add(shared, &event, receivers, mail.as_ref())
}

/// A run's start is told once, when its first node reports it.
pub fn note_start(shared: &mut Shared, node: &Name, run: RunId) {
    if let Some(job) = shared.state().job_in(run)
        && job.current_run().is_some_and(|run| run.parts[0].node == *node)
    {
        shared.outbox.started.push(job.clone());
    }
}

fn is_failure(state: JobState) -> bool {
    state.is_failure() && state != JobState::Preempted
}

fn kind_of_end(notify: &Notify, has_failed: bool) -> NotifyEvent {
    if has_failed && notify.is_heard(NotifyEvent::Failure) {
        NotifyEvent::Failure
    } else {
        NotifyEvent::End
    }
}

fn people_hear_ends(notify: &Notify) -> bool {
    notify.people_hear(NotifyEvent::End) || notify.people_hear(NotifyEvent::Failure)
}

fn sentence(kind: NotifyEvent, job: &Job, view: &JobView) -> String {
    let on = match view.runs.last() {
        Some(run) if !run.nodes.is_empty() => {
            format!(" on {}", listed(run.nodes.iter().map(|node| named(node))))
        }
        _ => String::new(),
    };
    let what = match kind {
        NotifyEvent::Start => format!("has started{on}"),
        NotifyEvent::Preemption => format!("is being preempted{on}"),
        NotifyEvent::Idle => format!("has left its cards idle{on} for {}", idle_time(view).rough()),
        _ => {
            let after = match view.runs.last() {
                Some(run) if let Some(end) = run.end => {
                    format!(" after {}", Span::from_secs(end.saturating_sub(run.start)).rough())
                }
                _ => String::new(),
            };
            let why = match (&view.note, view.exit_code) {
                (Some(note), _) => format!(": {}", quoted(note)),
                (None, Some(code)) if view.state == JobState::Failed => {
                    format!(", with exit code {code}")
                }
                _ => String::new(),
            };
            format!("{}{on}{after}{why}", ending(view.state))
        }
    };
    let more = match job.count {
        1 => String::new(),
        count => format!(", with the next {},", counted(count - 1, "task")),
    };
    format!("Job {} {}{more} {what}", job.label(), whose(job))
}

fn whose(job: &Job) -> String {
    format!("{} of {}", quoted(&job.spec.name), named(&job.spec.user))
}

fn ending(state: JobState) -> &'static str {
    match state {
        JobState::Completed => "completed",
        JobState::Failed => "failed",
        JobState::Cancelled => "got cancelled",
        JobState::Timeout => "ran out of time",
        JobState::OutOfMemory => "ran out of memory",
        JobState::NodeFail => "lost a node",
        JobState::Preempted => "got preempted",
        JobState::Pending | JobState::Running | JobState::Requeued => "ended",
    }
}

fn idle_time(view: &JobView) -> Span {
    Span::from_secs(view.efficiency.as_ref().map_or(0, |used| used.idle_seconds))
}

fn mail_types(job: &Job) -> Option<impl Iterator<Item = &str>> {
    Some(job.spec.slurm.as_ref()?.remark("mail-type")?.split(','))
}

fn is_mailed_alone(job: &Job) -> bool {
    job.task.is_none() || mail_types(job).is_some_and(|mut all| all.any(|it| it == "ARRAY_TASKS"))
}

/// `states` are those in which the job, or its array's tasks, have ended.
fn mail(job: &Job, kind: NotifyEvent, states: &[JobState]) -> Option<JobMail> {
    let is_wanted = |wanted: &str| match kind {
        NotifyEvent::Start => wanted == "BEGIN",
        NotifyEvent::Preemption => wanted == "REQUEUE",
        NotifyEvent::End | NotifyEvent::Failure => {
            wanted == "END"
                || wanted == "FAIL" && states.iter().copied().any(is_failure)
                || wanted == "TIME_LIMIT" && states.contains(&JobState::Timeout)
        }
        _ => false,
    };
    if !mail_types(job)?.any(is_wanted) {
        return None;
    }
    let to = mail_user(job.spec.slurm.as_ref()?, &job.spec.user);
    Some(JobMail { to: to.into(), addresses: addresses(to).unwrap_or_default() })
}

fn mail_user<'a>(slurm: &'a SlurmJob, user: &'a str) -> &'a str {
    slurm.remark("mail-user").unwrap_or(user)
}

fn addresses(list: &str) -> Result<Vec<String>, String> {
    if list.split(',').count() > MAX_MAIL_USERS {
        return Err(format!("--mail-user has at most {MAX_MAIL_USERS} addresses"));
    }
    list.split(',').map(|one| Ok(one.trim().parse::<MailAddress>()?.to_string())).collect()
}

fn job_mail_receiver(shared: &Shared, job: &Job) -> Option<Receiver> {
    let to = mail_user(job.spec.slurm.as_ref()?, &job.spec.user);
    check_job_mail(shared, to).ok()?;
    Some(Receiver::JobMail(job.spec.user.clone()))
}

fn check_job_mail(shared: &Shared, to: &str) -> Result<(), String> {
    let notify = &shared.config().notify;
    if !notify.mails_for_jobs() {
        return Err("rota.toml turns sendmail off".into());
    }
    addresses(to)?;
    let found = find_sendmail(notify, &shared.instance.config);
    found.map(drop).map_err(|_| "the server's host has no sendmail".into())
}

/// What to tell a user who asks for mail that will not come.
pub fn mail_warning(shared: &Shared, user: &str, options: &JobOptions) -> Option<String> {
    let slurm = options.slurm.as_ref()?;
    slurm.remark("mail-type")?;
    if shared.config().notify.command.is_some() && !shared.config().notify.mails_for_jobs() {
        return None;
    }
    let why = check_job_mail(shared, mail_user(slurm, user)).err()?;
    Some(format!("no mail is sent, since {why}"))
}
