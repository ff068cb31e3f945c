//! Following a job from the queue to its end, and saying why it waits.

use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rota_core::command::Selection;
use rota_core::explain::{Reason, Why};
use rota_core::job::{Action, Job, JobId, JobState};
use signal_hook::consts::SIGWINCH;

use super::stream;
use crate::client::lookup::Wanted;
use crate::client::relay::{SupervisorAddress, catch_signals, last_places};
use crate::client::{Client, JobUpdate, is_refusal};
use crate::render;
use crate::sys::locked;
use crate::wire::Detail;

/// How often a waiting job's reason is asked for again. Its start is pushed, not polled for.
const EXPLAIN_INTERVAL: Duration = Duration::from_secs(15);
/// The pause between two tries to reach a run.
pub const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// Where the job runs now, for the threads that connect to it.
#[derive(Clone, Default)]
pub struct Route(Arc<Mutex<Option<SupervisorAddress>>>);

impl Route {
    pub fn address(&self) -> Option<SupervisorAddress> {
        locked(&self.0).clone()
    }

    pub fn leads_to(&self, SupervisorAddress { job, place, .. }: &SupervisorAddress) -> bool {
        let now = locked(&self.0);
        now.as_ref()
            .is_some_and(|now| now.job.run_id() == job.run_id() && now.place.node == place.node)
    }
}

pub enum Change {
    Started(Box<SupervisorAddress>),
    /// The job's service listens, and says this of itself.
    Ready(String),
    /// The run is over, and the job waits for another.
    Requeued(Box<Job>),
    Ended(Box<Job>),
    Signal(i32),
}

pub enum Event {
    Job(Result<JobUpdate>),
    Why(Box<Why>),
    Change(Change),
}

pub struct Follower {
    pub client: Client,
    pub route: Route,
    pub events: Sender<Event>,
    inbox: Receiver<Event>,
    /// The job, while it waits.
    waiting: Option<JobId>,
    explained: Option<Reason>,
    explained_at: Instant,
}

impl Follower {
    /// Catches signals from now on, so that none falls between a submission and [`Follower::watch`].
    pub fn new(client: Client) -> Result<Follower> {
        let (events, inbox) = mpsc::channel();
        catch_signals(&[], events.clone(), |signal| Event::Change(Change::Signal(signal)))?;
        Ok(Follower {
            client,
            route: Route::default(),
            events,
            inbox,
            waiting: None,
            explained: None,
            explained_at: Instant::now(),
        })
    }

    pub fn watch(&self, id: JobId) {
        let events = self.events.clone();
        self.client.watch(id.into(), move |update| drop(events.send(Event::Job(update))));
    }

    /// As [`Follower::watch`], without counting as the client that a detached job waits for.
    pub fn observe(&self, id: JobId) {
        let events = self.events.clone();
        self.client.observe(id.into(), move |update| drop(events.send(Event::Job(update))));
    }

    pub fn next(&mut self) -> Result<Change> {
        loop {
            match self
                .inbox
                .recv_timeout(EXPLAIN_INTERVAL.saturating_sub(self.explained_at.elapsed()))
            {
                Ok(Event::Job(update)) => {
                    if let Some(change) = self.on_update(update?)? {
                        return Ok(change);
                    }
                }
                Ok(Event::Why(why)) => self.say_why(&why),
                Ok(Event::Change(Change::Signal(SIGWINCH))) => {}
                Ok(Event::Change(change)) => return Ok(change),
                Err(_) => self.explain(),
            }
        }
    }

    pub fn cancel(&self, id: JobId) -> Result<()> {
        let selection = Selection { jobs: vec![id.into()], ..Selection::default() };
        match self.client.act(Action::Cancel, selection) {
            // A refusal means that the job has just ended.
            Err(why) if !is_refusal(&why) => Err(why.context(format!("cannot cancel job {id}"))),
            _ => Ok(()),
        }
    }

    fn on_update(&mut self, update: JobUpdate) -> Result<Option<Change>> {
        let JobUpdate::Detail(detail) = update else {
            if let Some(id) = self.waiting.take() {
                note!("rota: the server has gone away; job {id} starts once it is back");
            }
            return Ok(None);
        };
        let (job, id) = (&detail.job, detail.job.id);
        self.waiting = (job.state() == JobState::Pending).then_some(id);
        self.explain();
        if job.state().is_final() {
            *locked(&self.route.0) = None;
            return Ok(Some(Change::Ended(job.clone().into())));
        }
        let Some(run) = job.current_run().filter(|run| !run.is_preparing()) else {
            return Ok(locked(&self.route.0).take().map(|_| Change::Requeued(job.clone().into())));
        };
        ensure!(
            !run.is_remote(),
            "job {id} has gone to another cluster, where it cannot be reached; choose one of the lab's own partitions"
        );
        let Some(place) = last_places(&detail).next().cloned() else { return Ok(None) };
        let address = SupervisorAddress { client: self.client.clone(), job: job.clone(), place };
        if self.route.leads_to(&address) {
            return Ok(None);
        }
        if self.explained.take().is_some() {
            note!("rota: job {id} starts on {}", render::jobs::place(job));
        }
        *locked(&self.route.0) = Some(address.clone());
        Ok(Some(Change::Started(address.into())))
    }

    /// Asks on another thread, since a busy server answers this last.
    fn explain(&mut self) {
        self.explained_at = Instant::now();
        let Some(id) = self.waiting else { return };
        let (client, events, known) = (self.client.clone(), self.events.clone(), self.explained);
        thread::spawn(move || {
            let why = client.why_if_changed(id.into(), known).ok()??;
            events.send(Event::Why(why.into())).ok()
        });
    }

    fn say_why(&mut self, why: &Why) {
        if let Some(id) = self.waiting
            && why.reason.is_some()
            && why.reason != self.explained
        {
            note!("rota: {}", render::jobs::why(id.into(), why));
            self.explained = why.reason;
        }
    }
}

/// One job of the caller's own that has not ended.
pub fn find_live(client: &Client, wanted: Wanted) -> Result<Detail> {
    let job = client.only_member(&client.resolve(Some(wanted))?)?;
    let detail = client.detail(job)?;
    let state = detail.job.state();
    ensure!(
        detail.tally.is_empty(),
        "job {job} is an array; name one of its tasks, as {}",
        detail.job.label()
    );
    client.require_owner(&detail, "enter")?;
    ensure!(
        !state.is_final(),
        "job {job} has ended as {state}; `rota queue` lists those that have not"
    );
    Ok(detail)
}

/// Fails if the caller can open no stream into the run. A run that is ending refuses everyone for a
/// moment, and its end, which the server then reports, says more than that refusal would.
pub fn check_entry(address: &SupervisorAddress) -> Result<()> {
    const TRIES: usize = 15;
    let SupervisorAddress { client, job, .. } = address;
    let is_over = || {
        client
            .detail(job.id.into())
            .is_ok_and(|now| now.job.current_run().is_none() || now.job.stop().is_some())
    };
    for _ in 1..TRIES {
        if stream::open(address, None).is_ok() || is_over() {
            return Ok(());
        }
        thread::sleep(RETRY_PAUSE);
    }
    stream::open(address, None).map(drop).with_context(|| format!("cannot enter job {}", job.id))
}

/// How the job ended, as the rest of a sentence that begins with `rota: `.
pub fn ending(job: &Job) -> String {
    let why = job.ending_note().map_or(String::new(), |note| format!(": {note}"));
    let logs = if job.state() == JobState::Failed {
        format!("; `rota logs {}` has its output", job.id)
    } else {
        String::new()
    };
    format!("job {} ended as {}{why}{logs}", job.id, job.state())
}
