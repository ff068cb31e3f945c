//! `cluster.web`: the live page and the metrics. It only shows, to anyone who can reach it, what
//! `rota queue` shows every user. Scripts, arguments and environments are not in what it is given.

mod metrics;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use axum::extract::State as Shared;
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use rota_core::job::{Job, JobId, Status};
use rota_core::sim::Outlook;
use rota_core::state::State;
use rota_core::units::{Span, Time};
use rota_core::view::{GpuView, NodeView};
use serde::Serialize;
use tokio::sync::{Mutex, oneshot};
use tokio::task::AbortHandle;

use super::connection::Inbox;
use super::engine::{Engine, Event};
use crate::{site, sys};

const PAST: Span = Span::from_secs(24 * 3600);
const MAX_PAST_JOBS: usize = 2000;
/// However many people watch, the engine is asked no more often than this.
const FRESH_FOR: Duration = Duration::from_secs(1);

pub struct Web {
    pub wanted: SocketAddr,
    pub address: SocketAddr,
    task: AbortHandle,
}

/// A copy, so that the forecast is made away from the engine.
pub struct Snapshot {
    state: State,
    now: Time,
    gpus: Vec<GpuView>,
    past: Vec<Job>,
}

#[derive(Serialize)]
struct Live {
    #[serde(flatten)]
    outlook: Outlook,
    gpus: Vec<GpuView>,
    nodes: Vec<NodeView>,
}

struct Page {
    inbox: Inbox,
    kind: &'static str,
    has_past: bool,
    render: fn(Snapshot) -> String,
    /// With when it goes stale.
    latest: Mutex<Option<(Instant, String)>>,
}

impl Drop for Web {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Engine {
    /// `None` if there is nothing new to open.
    pub(super) fn new_web(&self, wanted: Option<SocketAddr>) -> Result<Option<Web>> {
        let Some(wanted) =
            wanted.filter(|&wanted| self.web.as_ref().is_none_or(|web| web.wanted != wanted))
        else {
            return Ok(None);
        };
        let listener = std::net::TcpListener::bind(wanted).map_err(|error| {
            anyhow!("cannot listen on {wanted} (`web` under [cluster]): {}", sys::reason(&error))
        })?;
        listener.set_nonblocking(true)?;
        let page = |kind, has_past, render| {
            get(serve).with_state(Arc::new(Page {
                inbox: self.inbox.clone(),
                kind,
                has_past,
                render,
                latest: Mutex::default(),
            }))
        };
        let routes = axum::Router::new()
            .route("/", get(front_page))
            .route("/live.json", page("application/json", true, live))
            .route("/metrics", page(metrics::KIND, false, metrics::render))
            .fallback(get(site::file));
        let (address, listener) =
            (listener.local_addr()?, tokio::net::TcpListener::from_std(listener)?);
        Ok(Some(Web {
            wanted,
            address,
            task: tokio::spawn(async { axum::serve(listener, routes).await }).abort_handle(),
        }))
    }

    pub(super) fn snapshot(&self, has_past: bool) -> Snapshot {
        let is_recent =
            |job: &Job| matches!(&job.status, Status::Ended(ending) if ending.at + PAST > self.now);
        let ended =
            self.store.ended_before(JobId(u64::MAX)).take(if has_past { MAX_PAST_JOBS } else { 0 });
        Snapshot {
            state: self.state.clone(),
            now: self.now,
            gpus: self.gpus(),
            past: ended.flatten().filter(is_recent).collect(),
        }
    }
}

async fn front_page(request: HeaderMap) -> Response {
    match site::is_built() {
        true => site::file(Uri::from_static("/live.html"), request).await,
        false => (StatusCode::NOT_FOUND, format!("There is only /metrics: {}\n", site::HOW_TO_GET))
            .into_response(),
    }
}

async fn serve(Shared(page): Shared<Arc<Page>>) -> Response {
    let mut latest = page.latest.lock().await;
    if latest.as_ref().is_none_or(|(stale, _)| *stale <= Instant::now()) {
        let (began, text) = (Instant::now(), page.make().await);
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
        let ((answer, snapshot), render) = (oneshot::channel(), self.render);
        self.inbox.send(Event::Snapshot { has_past: self.has_past, answer }).ok()?;
        let snapshot = snapshot.await.ok()?;
        tokio::task::spawn_blocking(move || render(snapshot)).await.ok()
    }
}

fn live(Snapshot { state, now, gpus, past }: Snapshot) -> String {
    let outlook = state.outlook(now, Time(now.0.saturating_sub(PAST.0)), &past);
    serde_json::to_string(&Live { outlook, gpus, nodes: state.nodes(now) }).unwrap_or_default()
}
