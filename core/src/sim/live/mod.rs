//! A real lab, as the live page shows it. The figures and words are those of `view` and `explain`,
//! which the commands print, and the page adds none of its own. The page has no login, so any text
//! that could hold a path or a command passes through `privacy`.

mod jobs;
mod privacy;
mod timeline;

pub use jobs::JobSearch;
pub use timeline::{BookedTime, booked_now};

use super::timeline::Timeline;
use crate::explain::{self, Forecasts, Reason, Survey, Why};
use crate::job::{Job, JobId, Status};
use crate::prelude::*;
use crate::state::{Archive, Context, State};
use crate::units::{Mib, Span, Time};
use crate::view::{self, BookingView, GpuView, NodeView, PersonView, Phrase};
pub use jobs::JobLists;
use privacy::PrivateTexts;
use timeline::ClosedTime;

/// How many waiting jobs a page is sent.
pub(super) const MAX_WAITING: usize = 200;
/// The timeline reaches at least this far to either side of the present.
const MIN_REACH: Span = Span::from_secs(600);

/// What the server knows at one moment.
pub struct LiveSource {
    pub state: State,
    pub now: Time,
    /// With their loads.
    pub gpus: Vec<GpuView>,
    /// How far back the page looks.
    pub since: Time,
    /// The jobs that ran, and have ended since then.
    pub ended: Vec<Arc<Job>>,
    pub ended_bookings: Vec<BookedTime>,
    /// The users, each at the position that decides their colour.
    pub colours: Vec<Name>,
    /// No job starts, since the server's disk is full.
    pub is_paused: bool,
    /// Where the rules are, as messages write it.
    pub rules_path: String,
}

/// Answers any number of questions about one moment, from one pass and one set of forecasts.
pub struct LiveLab<'a> {
    source: &'a LiveSource,
    cx: Context<'a>,
    survey: Survey<'a>,
    forecasts: Forecasts,
    nodes: Vec<NodeView>,
    waiting: Vec<&'a Job>,
    origin: Time,
    private: PrivateTexts,
}

/// What `live.json` holds.
#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Live {
    #[serde(flatten)]
    jobs: JobLists,
    /// The past day and the expected future. Its last instant is its right edge.
    timeline: Timeline,
    closed: Vec<ClosedTime>,
    gpus: Vec<LiveCard>,
    nodes: Vec<LiveNode>,
    /// Their times count from the epoch.
    bookings: Vec<BookingView>,
    people: Vec<PersonView>,
    is_paused: bool,
}

/// A card, with the cells of `rota gpus`.
#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
struct LiveCard {
    #[serde(flatten)]
    view: GpuView,
    size: String,
    used: Option<String>,
    /// For each of `outside`.
    outside_sizes: Vec<Option<String>>,
}

/// A node, with the cells and remarks of `rota nodes`.
#[derive(Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
struct LiveNode {
    #[serde(flatten)]
    view: NodeView,
    free: [String; 3],
    remarks: Vec<Vec<Phrase>>,
}

impl<'a> LiveLab<'a> {
    pub fn new(source: &'a LiveSource, archive: &'a dyn Archive) -> LiveLab<'a> {
        let (state, now) = (&source.state, source.now);
        let private = PrivateTexts::of(source);
        let mut nodes = view::nodes(state, now);
        for reason in nodes.iter_mut().filter_map(|node| node.reason.as_mut()) {
            private.hide(reason);
        }
        let jobs = source.ended.iter().map(|job| &**job).chain(state.live_jobs());
        let starts = jobs.flat_map(|job| &job.runs).map(|run| run.start);
        let starts = starts.chain(source.ended_bookings.iter().map(|booked| booked.from));
        let first = starts.fold(Time(now.0.saturating_sub(MIN_REACH.0)), Time::min);
        LiveLab {
            source,
            cx: Context { now, archive },
            survey: explain::survey(state, now),
            forecasts: Forecasts::default(),
            nodes,
            waiting: waiting_in_order(state, now).collect(),
            origin: Time(first.max(source.since).secs() * 1000),
            private,
        }
    }

    pub fn overview(&mut self) -> Live {
        let LiveSource { state, now, gpus, ended, is_paused, .. } = self.source;
        let rough = |mib: Option<u64>| mib.map(|mib| Mib(mib).rough());
        let card = |gpu: &GpuView| {
            let mut view = gpu.clone();
            if let Some(note) = &mut view.note {
                self.private.hide(note);
            }
            LiveCard {
                size: view.size(),
                used: rough(view.used_mib),
                outside_sizes: view.outside.iter().map(|one| rough(one.vram_mib)).collect(),
                view,
            }
        };
        let node = |node: &NodeView| LiveNode {
            view: node.clone(),
            free: node.free_amounts(),
            remarks: node.remarks(),
        };
        let mut bookings = view::bookings(state, *now);
        for note in bookings.iter_mut().flat_map(|booking| &mut booking.notes) {
            self.private.hide(note);
        }
        let (timeline, closed) = self.timeline();
        Live {
            timeline,
            closed,
            gpus: gpus.iter().map(card).collect(),
            nodes: self.nodes.iter().map(node).collect(),
            bookings,
            people: view::people(state, *now, ended.iter().map(|job| &job.spec.user)),
            is_paused: *is_paused,
            jobs: self.jobs(&JobSearch::default()),
        }
    }

    /// The answer of `rota why`. An ended job's is left out, since it may tell of the command.
    pub fn why(&mut self, id: JobId) -> Why {
        let only = |text: &str| Why { text: text.into(), ..Why::default() };
        let Some(job) = self.source.state.live_job(id).map(|record| record.within(id, id)) else {
            return only("It is neither waiting nor running.");
        };
        if self.is_paused_for(&job) {
            let text = "No job starts for now: the server's disk is full.";
            return Why { reason: Some(Reason::NodeUnavailable), ..only(text) };
        }
        let why = self.survey.why(self.cx, id.into(), &mut self.forecasts);
        let mut why = why.unwrap_or_else(|_| only("The server cannot read its record."));
        self.private.hide_about(&self.source.state, &job, &mut why.text);
        if let Some(limit) = &mut why.limit {
            self.private.hide(&mut limit.place);
        }
        why
    }

    fn is_paused_for(&self, job: &Job) -> bool {
        self.source.is_paused && job.status == Status::Pending && job.sent.is_none()
    }

    /// A time as the page is given it.
    fn seconds(&self, time: Time) -> u64 {
        (time - self.origin).secs()
    }
}

/// Preemptors, then the records in the order of their turns, then those that have none.
pub(super) fn waiting_in_order(state: &State, now: Time) -> impl Iterator<Item = &Job> {
    let turns = state.turn_order(now);
    let in_turn: BTreeSet<JobId> = turns.iter().copied().collect();
    (pending(state).filter(|job| job.claim.is_some()))
        .chain(turns.into_iter().filter_map(|id| state.live_job(id)))
        .chain(pending(state).filter(move |job| job.claim.is_none() && !in_turn.contains(&job.id)))
}

fn pending(state: &State) -> impl Iterator<Item = &Job> {
    state.live_jobs().filter(|job| job.status == Status::Pending)
}

pub(super) fn waiting_count(state: &State) -> u64 {
    pending(state).map(|job| u64::from(job.count)).sum()
}
