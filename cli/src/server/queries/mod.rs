//! Requests that only read. They are answered after the commit, so they never show what could
//! still be lost.

mod clients;
mod invocations;
mod jobs;

use anyhow::{Result, bail, ensure};
pub use clients::Clients;
pub use jobs::{Listing, Watchers};
use rota_core::command::Filter;
use rota_core::explain::{self, Reason, Why};
use rota_core::job::{Job, JobId, JobRef, Status};
use rota_core::usage::{Grouping, Usage};

use super::connection::{Peer, Replies};
use super::forecasts::{Forecaster, Priority};
use super::forwarding::Forwarding;
use super::links::Links;
use super::policies::Policies;
use super::rules::{self, Rules};
use super::shared::Shared;
use super::snapshots;
use crate::wire::{Query, Reply};

/// Keeps a frame under its limit, and a long history from holding up the scheduler.
const RECORDS_PER_FRAME: usize = 500;

/// What queries are answered from, and the parts that take over those whose answers come later.
pub struct Queries<'a> {
    pub shared: &'a mut Shared,
    pub links: &'a Links,
    pub rules: &'a Rules,
    pub policies: &'a Policies,
    pub forwarding: &'a mut Forwarding,
    pub forecaster: &'a mut Forecaster,
    pub watchers: &'a mut Watchers,
}

impl Queries<'_> {
    pub fn answer(&mut self, peer: Peer, query: Query, replies: Replies) {
        if let Err(why) = self.try_answer(peer, query, &replies) {
            let _ = replies.send(Reply::refusal(&why));
        }
    }

    fn try_answer(&mut self, peer: Peer, query: Query, replies: &Replies) -> Result<()> {
        let (shared, caller) = (&*self.shared, &peer.caller);
        let state = shared.state();
        let reply = match query {
            Query::Queue(filter) => {
                state.check_filter(&filter)?;
                let selected = state.live_jobs().filter(|job| state.selects(&filter, job));
                jobs::send_list(shared, selected, &jobs::positions(shared), replies);
                Reply::Done
            }
            Query::Records(job) => return Listing::begin(shared, job, replies.clone()),
            Query::History { filter, before } => history_page(shared, &filter, before)?,
            Query::Show(job) => {
                let mut detail = jobs::detail(shared, caller, job, true)?;
                for place in detail.private.iter_mut().flat_map(|private| &mut private.places) {
                    let from = [shared.host_of(caller), &place.node].into_iter();
                    place.address =
                        super::launch::address_of(shared, self.links, &place.node, from);
                }
                Reply::Detail(detail)
            }
            Query::Invocations(jobs) => {
                Reply::Invocations(invocations::first_of(shared, caller, &jobs)?)
            }
            Query::Script(job) => {
                let job = shared.job(job)?;
                state.require_owner(caller, &job, "see")?;
                Reply::Script(shared.store.contents(job.origin())?.1)
            }
            Query::Why(job) => return self.ask_why(job, None, replies),
            Query::WhyStill(job, known) => return self.ask_why(job, Some(known), replies),
            Query::Starts(jobs) => {
                let jobs = if shared.paused().is_some() { Vec::new() } else { jobs };
                self.forecaster.ask(replies.clone(), Priority::Urgent, move |input| {
                    Ok(Reply::Starts(input.forecasts.starts(input.state, input.cx, &jobs)))
                });
                return Ok(());
            }
            Query::Watch(job) | Query::Observe(job) | Query::Wait(job) => {
                let every_change = !matches!(query, Query::Wait(_));
                return self.watchers.add(shared, peer.caller, job, every_change, replies.clone());
            }
            Query::Rules => {
                let text = self.rules.text();
                let text = if state.is_admin(caller) {
                    text.into()
                } else {
                    rules::public::redacted(text)?
                };
                let groups = state.config().roster().groups.clone();
                Reply::Rules { text, machines: state.hardware(), groups }
            }
            Query::Usage { filter, from, until } => {
                let mut usage = Usage::new(from, until, Grouping::Both);
                for day in shared.store.usage_days(until) {
                    let day = day?;
                    if let (Some(user), Some(account)) = (&day.row.user, &day.row.account)
                        && state.selects_party(&filter, user, account)
                    {
                        usage.add_day(&day);
                    }
                }
                Reply::Usage(usage.into_rows())
            }
            Query::Budgets(filter) => {
                state.check_filter(&filter)?;
                Reply::Budgets(rota_core::view::budgets(state, shared.now, &filter))
            }
            Query::Export(bookmark) => {
                state.require_admin(caller, "export the server's state")?;
                ensure!(
                    caller.node.is_none(),
                    "a backup holds the server's key, so it is taken on the server's own host"
                );
                let (entries, next) = self.shared.store.export_page(bookmark)?;
                let is_large = |(_, value): &(_, Option<Vec<u8>>)| {
                    value.as_ref().is_some_and(|value| value.len() >= 16 << 10)
                };
                let chunks = entries.chunks(RECORDS_PER_FRAME);
                for part in chunks.flat_map(|chunk| chunk.split_inclusive(is_large)) {
                    let _ = replies.send(Reply::Stored(part.into()));
                }
                Reply::StoredPage(next)
            }
            Query::Piece { user, object, offset } => {
                snapshots::piece(shared, caller, &user, object, offset)?
            }
            Query::Lab => Reply::Lab(rota_core::view::lab(state, shared.now, caller).into()),
            Query::Try(..) => bail!("that goes to the submit policy first"),
            Query::Policy => {
                state.require_admin(caller, "replay the lab's submissions")?;
                Reply::Policy {
                    rules: self.rules.text().into(),
                    programs: self.policies.in_force().into(),
                    lab: serde_json::to_string(&shared.cluster_facts(|_| true))?,
                }
            }
            Query::Submissions(after) => {
                state.require_admin(caller, "replay the lab's submissions")?;
                Reply::Submissions(shared.store.past_page(after)?)
            }
            Query::Accounts => Reply::Accounts(rota_core::view::accounts(state)),
            Query::Audit { before } => {
                let page = shared.store.audit_before(before).take(RECORDS_PER_FRAME);
                let page = page.collect::<Result<Vec<_>>>()?;
                let next = page.get(RECORDS_PER_FRAME - 1).map(|&(serial, _)| serial);
                let entries = page.into_iter().map(|(_, entry)| entry);
                let visible = entries.filter(|entry| entry.is_visible_to(caller, state));
                Reply::Audit { entries: visible.collect(), next }
            }
            Query::Cluster => {
                let holders = state.running_jobs().filter(|job| job.request().gpus > 0);
                Reply::Cluster {
                    nodes: rota_core::view::nodes(state, shared.now),
                    gpus: self.links.gpus(shared),
                    holders: holders.map(|job| state.measured(job.clone())).collect(),
                    bookings: rota_core::view::bookings(state, shared.now),
                }
            }
        };
        let _ = replies.send(reply);
        Ok(())
    }

    /// With `known`, the asker can wait, and wants no answer that has that reason.
    fn ask_why(
        &mut self,
        wanted: JobRef,
        known: Option<Option<Reason>>,
        to: &Replies,
    ) -> Result<()> {
        let job = self.shared.job(wanted)?;
        self.forwarding.retry_for(&job);
        let waits_here = job.status == Status::Pending && job.sent.is_none();
        let paused = if waits_here { self.shared.paused().cloned() } else { None };
        let priority = if known.is_some() { Priority::Background } else { Priority::Urgent };
        self.forecaster.ask(to.clone(), priority, move |input| {
            let reason = match paused {
                Some(_) => Some(Reason::NodeUnavailable),
                None => input.survey.reason(&input.state.representative(input.cx, wanted)?),
            };
            Ok(match paused {
                _ if known == Some(reason) => Reply::Done,
                Some(paused) => {
                    let text = format!("No job starts for now: {paused}.");
                    Reply::Why(Why { reason, text, ..Why::default() })
                }
                None => Reply::Why(input.survey.why(input.cx, wanted, input.forecasts)?),
            })
        });
        Ok(())
    }
}

/// A record with many steps counts as several, so that a frame stays below its bound.
fn weight_in_frame(job: &Job) -> usize {
    const STEPS_PER_RECORD: usize = 25;
    1 + job.step_count() / STEPS_PER_RECORD
}

fn history_page(shared: &Shared, filter: &Filter, before: Option<JobId>) -> Result<Reply> {
    let state = shared.state();
    let (mut jobs, mut weight, mut next) = (Vec::new(), 0, None);
    for job in shared.store.ended_before(before.unwrap_or(JobId(u64::MAX))) {
        let job = job?;
        weight += weight_in_frame(&job);
        next = (weight >= RECORDS_PER_FRAME).then_some(job.id);
        jobs.push(job);
        if next.is_some() {
            break;
        }
    }
    jobs.retain(|job| state.selects(filter, job));
    let hints =
        jobs.iter().filter_map(|job| Some((job.id, explain::hint_for(state, job)?))).collect();
    Ok(Reply::Page { jobs, hints, next })
}
