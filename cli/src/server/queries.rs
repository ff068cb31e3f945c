//! Requests that only look. They are answered after the commit, so they never show what could
//! still be lost.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use anyhow::Result;
use rota_core::command::Filter;
use rota_core::explain::{Reason, Why};
use rota_core::job::{Job, JobId, JobRef, JobState, Status, forwarding_partition};
use rota_core::usage::{Grouping, Usage};
use rota_core::words::Name;

use super::connection::{Peer, Replies};
use super::engine::Engine;

use crate::forward::script::output_there;
use crate::wire::{Detail, Listed, Place, Private, Query, Reply};

/// Keeps a frame under its limit, and a long history from holding up the scheduler.
const RECORDS_PER_FRAME: usize = 500;

/// Someone who waits for news of a job.
pub struct Watcher {
    peer: Peer,
    job: JobRef,
    ids: (JobId, JobId),
    every_change: bool,
    pub replies: Replies,
}

impl Engine {
    pub(super) fn answer(&mut self, peer: Peer, query: Query, replies: Replies) {
        if let Err(why) = self.try_answer(peer, query, &replies) {
            let _ = replies.send(Reply::refusal(&why));
        }
    }

    pub(super) fn tell_watchers(&mut self, changed: &[Job]) {
        let mut watchers = std::mem::take(&mut self.watchers);
        watchers.retain(|watcher| {
            let (first, last) = watcher.ids;
            let concerned = changed.iter().any(|job| job.id <= last && first <= job.last_id());
            !watcher.replies.is_closed() && (!concerned || self.tell(watcher))
        });
        self.watchers = watchers;
    }

    fn try_answer(&mut self, peer: Peer, query: Query, replies: &Replies) -> Result<()> {
        let reply = match query {
            Query::Queue(filter) => {
                self.state.check_filter(&filter)?;
                let jobs = self.state.live_jobs().filter(|job| self.state.selects(&filter, job));
                self.list(jobs, &self.turns(), replies);
                Reply::Done
            }
            Query::Records(job) => return self.list_records(job, replies.clone()),
            Query::History { filter, before } => self.history_page(&filter, before)?,
            Query::Show(job) => Reply::Detail(self.detail(&peer, job, true)?),
            Query::Why(job) => return self.ask_why(job, None, replies),
            Query::WhyStill(job, known) => return self.ask_why(job, Some(known), replies),
            Query::Starts(jobs) => {
                let is_paused = self.paused.is_some();
                self.questions.add(replies.clone(), false, move |facts| {
                    let jobs = if is_paused { &[] } else { &jobs[..] };
                    Ok(Reply::Starts(facts.forecasts.starts(facts.state, facts.cx, jobs)))
                });
                return Ok(());
            }
            Query::Watch(job) | Query::Wait(job) => {
                let (ids, every_change) =
                    (self.state.ids_of(self.cx(), job)?, matches!(query, Query::Watch(_)));
                let watcher = Watcher { peer, job, ids, every_change, replies: replies.clone() };
                if self.tell(&watcher) {
                    self.watchers.push(watcher);
                }
                return Ok(());
            }
            Query::Rules => {
                let text = if self.state.is_admin(&peer.caller) {
                    self.config_text.clone()
                } else {
                    super::public_rules::redacted(&self.config_text)?
                };
                Reply::Rules { text, machines: self.state.hardware() }
            }
            Query::Usage { filter, from, until } => {
                let mut usage = Usage::new(from, until, Grouping::Both);
                for day in self.store.usage_days(until) {
                    let day = day?;
                    if let (Some(user), Some(account)) = (&day.row.user, &day.row.account)
                        && self.state.selects_party(&filter, user, account)
                    {
                        usage.add_day(&day);
                    }
                }
                Reply::Usage(usage.into_rows())
            }
            Query::Export(bookmark) => {
                self.state.require_admin(&peer.caller, "export the server's state")?;
                anyhow::ensure!(
                    peer.caller.node.is_none(),
                    "a backup holds the server's key, so it is taken on the server's own host"
                );
                let (entries, next) = self.store.export_page(bookmark)?;
                let is_small = |(_, value): &(_, Option<Vec<u8>>)| {
                    value.as_ref().is_none_or(|value| value.len() < 16 << 10)
                };
                let parts = entries
                    .chunks(RECORDS_PER_FRAME)
                    .flat_map(|part| part.split_inclusive(|entry| !is_small(entry)));
                parts.for_each(|part| drop(replies.send(Reply::Stored(part.into()))));
                Reply::StoredPage(next)
            }
            Query::Lab => Reply::Lab(self.state.lab(self.now, &peer.caller).into()),
            Query::Try(..) => anyhow::bail!("that goes to the submit policy first"),
            Query::Policy => {
                self.state.require_admin(&peer.caller, "replay the lab's submissions")?;
                let lab = serde_json::to_string(&self.state.lab_facts(
                    |_| true,
                    self.now,
                    |job| self.uid_of(job),
                ))?;
                Reply::Policy {
                    rules: self.config_text.clone(),
                    programs: (&*self.gate.policy).into(),
                    lab,
                }
            }
            Query::Submissions(after) => {
                self.state.require_admin(&peer.caller, "replay the lab's submissions")?;
                Reply::Submissions(self.store.past_page(after)?)
            }
            Query::Accounts => Reply::Accounts(self.state.accounts()),
            Query::Audit { before } => {
                let page = self
                    .store
                    .audit_before(before)
                    .take(RECORDS_PER_FRAME)
                    .collect::<Result<Vec<_>>>()?;
                let next = page.get(RECORDS_PER_FRAME - 1).map(|&(serial, _)| serial);
                let entries = page
                    .into_iter()
                    .map(|(_, entry)| entry)
                    .filter(|entry| entry.is_visible_to(&peer.caller, &self.state));
                Reply::Audit { entries: entries.collect(), next }
            }
            Query::Cluster => Reply::Cluster {
                nodes: self.state.nodes(self.now),
                gpus: self.gpus(),
                holders: self
                    .state
                    .running_jobs()
                    .filter(|job| job.request().gpus > 0)
                    .map(|job| self.state.measured(job.clone()))
                    .collect(),
            },
        };
        let _ = replies.send(reply);
        Ok(())
    }

    /// With `known`, the asker is patient, and wants no answer that has that reason.
    fn ask_why(
        &mut self,
        wanted: JobRef,
        known: Option<Option<Reason>>,
        to: &Replies,
    ) -> Result<()> {
        let job = self.state.representative(self.cx(), wanted)?;
        self.forwarding.retry_for(&job);
        let paused =
            self.paused.clone().filter(|_| job.status == Status::Pending && job.sent.is_none());
        self.questions.add(to.clone(), known.is_some(), move |facts| {
            let reason = match paused {
                Some(_) => Some(Reason::NodeUnavailable),
                None => facts.survey.reason(&facts.state.representative(facts.cx, wanted)?),
            };
            Ok(match paused {
                _ if known == Some(reason) => Reply::Done,
                Some(paused) => {
                    let text = format!("No job starts for now: {paused}.");
                    Reply::Why(Why { reason, text, ..Why::default() })
                }
                None => Reply::Why(facts.survey.why(facts.cx, wanted, facts.forecasts)?),
            })
        });
        Ok(())
    }

    /// Sends what the watcher wants to know now, and says whether more is to come.
    fn tell(&self, watcher: &Watcher) -> bool {
        let live = self.state.any_live(watcher.ids);
        if watcher.every_change || !live {
            let detail = self.detail(&watcher.peer, watcher.job, false);
            let _ = watcher
                .replies
                .send(detail.map_or_else(|why| Reply::Refused(format!("{why:#}")), Reply::Detail));
        }
        live
    }

    pub(super) fn turns(&self) -> BTreeMap<JobId, u32> {
        self.state.turn_order(self.now).into_iter().zip(0..).collect()
    }

    pub(super) fn list<'a>(
        &self,
        jobs: impl Iterator<Item = &'a Job>,
        turns: &BTreeMap<JobId, u32>,
        replies: &Replies,
    ) {
        let survey = self.state.survey(self.now);
        let mut listed = jobs
            .map(|job| {
                let (reason, code) = survey.reason_and_code(job).unzip();
                Listed {
                    job: self.state.measured(job.clone()).into(),
                    is_idle: self.state.is_idle(job),
                    turn: turns.get(&job.id).copied(),
                    reason,
                    code: code.map(Into::into),
                }
            })
            .peekable();
        while listed.peek().is_some() {
            let _ = replies.send(Reply::Jobs(listed.by_ref().take(RECORDS_PER_FRAME).collect()));
        }
    }

    fn history_page(&self, filter: &Filter, before: Option<JobId>) -> Result<Reply> {
        let page =
            self.store.ended_before(before.unwrap_or(JobId(u64::MAX))).take(RECORDS_PER_FRAME);
        let mut jobs = page.collect::<Result<Vec<Job>>>()?;
        let next = jobs.get(RECORDS_PER_FRAME - 1).map(|job| job.id);
        jobs.retain(|job| self.state.selects(filter, job));
        let hints =
            jobs.iter().filter_map(|job| Some((job.id, self.state.hint_for(job)?))).collect();
        Ok(Reply::Page { jobs, hints, next })
    }

    /// A pending job's reason costs a pass, so it is left out unless asked for.
    fn detail(&self, peer: &Peer, wanted: JobRef, with_reason: bool) -> Result<Box<Detail>> {
        let job = self.state.measured(self.state.representative(self.cx(), wanted)?);
        let mut tally: BTreeMap<JobState, u32> = BTreeMap::new();
        if job.origin() != job.id && JobRef::from(job.origin()) == wanted {
            for record in self.state.find(self.cx(), wanted)? {
                *tally.entry(record.state()).or_default() += record.count;
            }
        }
        let mut nodes = job
            .runs
            .last()
            .into_iter()
            .flat_map(|run| run.nodes())
            .filter_map(|name| self.state.config().nodes.get(name));
        let simulated = nodes.any(|node| node.simulated.is_some());
        drop(nodes);
        let may_see = self.state.require_owner(&peer.caller, &job, "see").is_ok();
        Ok(Box::new(Detail {
            reason: (with_reason && job.status == Status::Pending)
                .then(|| self.state.survey(self.now).reason(&job))
                .flatten(),
            tally: tally.into_iter().collect(),
            simulated,
            hint: self.state.hint_for(&job),
            is_idle: self.state.is_idle(&job),
            private: may_see.then(|| self.private(peer, &job)).transpose()?,
            job,
        }))
    }

    fn private(&self, peer: &Peer, job: &Job) -> Result<Private> {
        let crate::store::Manifest { submission, script, .. } =
            self.store.manifest(job.origin())?;
        let here = peer.caller.node.as_ref().unwrap_or(&self.own_name);
        let output_on = |node: Option<&Name>| {
            let partition = node.and_then(|node| forwarding_partition(node));
            match partition.and_then(|name| Some((name, self.state.config().forward(name)?))) {
                Some((name, forward)) => {
                    Some(OsString::from_vec(output_there(forward, job, &submission, name)))
                }
                None => submission.output_file(job, node).map(Into::into),
            }
        };
        let mut places: Vec<Place> = Vec::new();
        for (attempt, node) in job
            .runs
            .iter()
            .enumerate()
            .flat_map(|(attempt, run)| run.nodes().map(move |node| (attempt, node)))
        {
            places.retain(|place| place.node != *node);
            let output_file = output_on(Some(node));
            places.push(Place {
                node: node.clone(),
                is_here: node == here,
                in_last_run: attempt + 1 == job.runs.len(),
                output_file,
            });
        }
        let first = job.runs.last().and_then(|run| run.nodes().next());
        Ok(Private {
            output_file: output_on(first),
            error_file: submission.error_file(job, first).map(Into::into),
            places,
            command: submission.command,
            script,
        })
    }
}
