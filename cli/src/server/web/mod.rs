//! `cluster.web`: the live page, the calendar and the metrics. It only shows, to anyone who can
//! reach it, what `rota queue` and `rota bookings` show every user. Scripts, arguments and
//! environments are not in what it is given.

mod calendar;
mod metrics;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::extract::State as RouteState;
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use rota_core::job::{Job, JobId, Status};
use rota_core::sim::Live;
use rota_core::state::State;
use rota_core::units::{Span, Time};
use rota_core::view::{self, GpuView};
use tokio::sync::{Mutex, oneshot};

use super::links::Links;
use super::message::{Inbox, Message};
use super::ports::Port;
use super::shared::Shared;
use crate::site;

const PAST: Span = Span::from_secs(24 * 3600);
const MAX_PAST_JOBS: usize = 2000;
/// However many people watch, the engine is asked no more often than this.
const FRESH_FOR: Duration = Duration::from_secs(1);

pub struct SnapshotRequest {
    with_past: bool,
    answer: oneshot::Sender<Snapshot>,
}

/// A copy of the state, so that the forecast is made away from the engine.
struct Snapshot {
    state: State,
    now: Time,
    gpus: Vec<GpuView>,
    past: Vec<Job>,
}

struct Page {
    inbox: Inbox,
    kind: &'static str,
    with_past: bool,
    render: fn(Snapshot) -> String,
    /// The text that was last made, and when it goes stale.
    latest: Mutex<Option<(Instant, String)>>,
}

/// Call it inside a runtime.
pub fn listen(configured: SocketAddr, inbox: &Inbox) -> Result<Port> {
    let page = |kind, with_past, render| {
        let page = Page { inbox: inbox.clone(), kind, with_past, render, latest: Mutex::default() };
        get(serve).with_state(Arc::new(page))
    };
    let routes = axum::Router::new()
        .route("/", get(front_page))
        .route("/live.json", page("application/json", true, live))
        .route("/bookings.ics", page(calendar::KIND, false, calendar::render))
        .route("/metrics", page(metrics::KIND, false, metrics::render))
        .fallback(get(site::file));
    Port::open(configured, "web", |listener| axum::serve(listener, routes).into_future())
}

impl SnapshotRequest {
    pub fn answer(self, shared: &Shared, links: &Links) {
        let now = shared.now;
        let is_recent =
            |job: &Job| matches!(&job.status, Status::Ended(end) if end.at + PAST > now);
        let ended = shared.store.ended_before(JobId(u64::MAX));
        let ended = ended.take(if self.with_past { MAX_PAST_JOBS } else { 0 });
        let past = ended.flatten().filter(is_recent).collect();
        let state = shared.state().clone();
        let _ = self.answer.send(Snapshot { state, now, gpus: links.gpus(shared), past });
    }
}

async fn front_page(request: HeaderMap) -> Response {
    if site::is_built() {
        return site::file(Uri::from_static("/live.html"), request).await;
    }
    let text = format!("There are only /metrics and /bookings.ics: {}\n", site::HOW_TO_GET);
    (StatusCode::NOT_FOUND, text).into_response()
}

async fn serve(RouteState(page): RouteState<Arc<Page>>) -> Response {
    let mut latest = page.latest.lock().await;
    if latest.as_ref().is_none_or(|(stale, _)| *stale <= Instant::now()) {
        let began = Instant::now();
        let text = page.make().await;
        *latest = text.map(|text| (Instant::now() + FRESH_FOR.max(10 * began.elapsed()), text));
    }
    match &*latest {
        Some((_, text)) => {
            ([(header::CONTENT_TYPE, page.kind), (header::CACHE_CONTROL, "no-store")], text.clone())
                .into_response()
        }
        None => StatusCode::SERVICE_UNAVAILABLE.into_response(),
    }
}

impl Page {
    async fn make(&self) -> Option<String> {
        let (answer, snapshot) = oneshot::channel();
        let render = self.render;
        let request = SnapshotRequest { with_past: self.with_past, answer };
        self.inbox.send(Message::WebSnapshot(request)).ok()?;
        let snapshot = snapshot.await.ok()?;
        tokio::task::spawn_blocking(move || render(snapshot)).await.ok()
    }
}

fn live(Snapshot { state, now, gpus, past }: Snapshot) -> String {
    let timeline =
        rota_core::sim::live_timeline(&state, now, Time(now.0.saturating_sub(PAST.0)), &past);
    let (nodes, bookings) = (view::nodes(&state, now), view::bookings(&state, now));
    serde_json::to_string(&Live { timeline, gpus, nodes, bookings }).unwrap_or_default()
}
