//! `cluster.web`: the live page, the calendar and the metrics. It only shows, to anyone who can
//! reach it, what `rota queue` and `rota bookings` show every user. Scripts, arguments and
//! environments are not in what it is given.
//!
//! Visitors must not slow the scheduler. So their connections have a thread of their own, `answers`
//! has another, both run at a low priority, and the engine only hands over a copy now and then.

mod answers;
mod calendar;
mod card_use;
mod metrics;
mod past_day;

use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use answers::{Answers, Question};
use anyhow::Result;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::serve::ListenerExt;
use card_use::CardUse;
pub use past_day::PastDay;
use rota_core::job::JobId;
use rota_core::sim::{JobSearch, LiveSource};
use rustix::process::{Resource, getrlimit};
use tokio::net::TcpStream;
use tokio::sync::oneshot;

use super::links::Links;
use super::message::Inbox;
use super::ports::Port;
use super::shared::Shared;
use crate::site;

const NICENESS: i32 = 10;
const MAX_DESCRIPTOR: u64 = 16_384;
const JSON: &str = "application/json";

pub struct SnapshotRequest(std::sync::mpsc::Sender<Snapshot>);

/// A copy of what the engine knows, so that every answer is made away from it.
struct Snapshot {
    lab: LiveSource,
    card_use: Arc<CardUse>,
    /// How long the engine took to make it.
    cost: Duration,
}

/// Call it inside a runtime.
pub fn listen(configured: SocketAddr, inbox: &Inbox) -> Result<Port> {
    let page = |kind: &'static str, question: fn() -> Question| {
        get(move |State(answers): State<Answers>| serve(answers, kind, question()))
    };
    let routes = axum::Router::new()
        .route("/", get(front_page))
        .route("/live.json", page(JSON, || Question::Overview))
        .route("/use.json", page(JSON, || Question::CardUse))
        .route("/jobs/{*search}", get(jobs))
        .route("/why/{id}", get(why))
        .route("/bookings.ics", page(calendar::KIND, || Question::Calendar))
        .route("/metrics", page(metrics::KIND, || Question::Metrics))
        .fallback(get(site::file))
        .with_state(Answers::start(inbox.clone())?);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (open, closed) = oneshot::channel::<()>();
    let entered = runtime.enter();
    let port = Port::open(configured, "web", |listener| async move {
        let _open = open;
        axum::serve(listener.tap_io(refuse_if_crowded), routes).await
    })?;
    drop(entered);
    spawn_at_low_priority("web", move || drop(runtime.block_on(closed)))?;
    Ok(port)
}

fn spawn_at_low_priority(name: &str, work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    let thread = std::thread::Builder::new().name(name.into()).spawn(|| {
        // On Linux, niceness is the calling thread's own.
        let _ = rustix::process::nice(NICENESS);
        work();
    });
    thread.map(drop)
}

/// Keeps half of the server's descriptors from visitors. A new one has the lowest free number, so
/// that number says how many are in use.
fn refuse_if_crowded(stream: &mut TcpStream) {
    let half = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 2;
    if stream.as_raw_fd() as u64 > half.min(MAX_DESCRIPTOR) {
        let _ = rustix::net::shutdown(&*stream, rustix::net::Shutdown::Both);
    }
}

impl SnapshotRequest {
    pub fn answer(self, shared: &Shared, links: &Links, past: &mut PastDay) {
        let began = Instant::now();
        let (lab, card_use) = past.with_present(shared, links);
        let _ = self.0.send(Snapshot { lab, card_use, cost: began.elapsed() });
    }
}

async fn front_page(request: HeaderMap) -> Response {
    if site::is_built() {
        return site::file(Uri::from_static("/live.html"), request).await;
    }
    let text = format!("There are only /metrics and /bookings.ics: {}\n", site::HOW_TO_GET);
    (StatusCode::NOT_FOUND, text).into_response()
}

/// `search` is `USER:WORDS`, and either part may be empty.
async fn jobs(State(answers): State<Answers>, Path(search): Path<String>) -> Response {
    let (user, words) = search.split_once(':').unwrap_or(("", &search));
    serve(answers, JSON, Question::Jobs(JobSearch::new(user, words))).await
}

async fn why(State(answers): State<Answers>, Path(id): Path<u64>) -> Response {
    serve(answers, JSON, Question::Why(JobId(id))).await
}

async fn serve(answers: Answers, kind: &'static str, question: Question) -> Response {
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    match answers.ask(question).await {
        Some(body) => (headers, body).into_response(),
        None => StatusCode::SERVICE_UNAVAILABLE.into_response(),
    }
}
