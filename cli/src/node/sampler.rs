//! The thread that samples the cards and processes, updates the node's snapshot, and reports what
//! has changed. Whatever can block is done here, without the node's lock.

use std::ffi::CString;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use rota_core::units::Mib;
use rota_core::words::Name;
use tokio::sync::oneshot;

use super::process_scan::ProcessScanner;
use super::state::SharedState;
use crate::gpu::Sample;
use crate::gpu::prober::Prober;
pub use crate::gpu::prober::SampleMode;
use crate::wire::run::ToSupervisor;

const TICK: Duration = Duration::from_secs(1);
/// How long a run's end is held back for its GPU memory. After that its cards are set aside.
const GPU_MEMORY_TIMEOUT: Duration = Duration::from_secs(2);

/// A handle on the thread, which ends with the node.
#[derive(Clone)]
pub struct Sampler(Sender<Request>);

enum Request {
    Sample(SampleMode, Box<dyn FnOnce() + Send>),
    Cap { pci: Name, cgroup: CString, size: Mib, done: oneshot::Sender<bool> },
}

impl Sampler {
    pub fn start(state: &Arc<SharedState>, scanner: ProcessScanner) -> std::io::Result<Sampler> {
        let (sender, requests) = mpsc::channel();
        let state = Arc::downgrade(state);
        let thread = std::thread::Builder::new().name("watcher".into());
        thread.spawn(move || serve(&state, &requests, scanner))?;
        Ok(Sampler(sender))
    }

    /// Calls `done` once a sample that was begun after this call has been reported.
    pub fn request(&self, mode: SampleMode, done: impl FnOnce() + Send + 'static) {
        let _ = self.0.send(Request::Sample(mode, Box::new(done)));
    }

    pub async fn sample(&self, mode: SampleMode) {
        let (done, sampled) = oneshot::channel();
        self.request(mode, move || done.send(()).unwrap_or(()));
        let _ = sampled.await;
    }

    pub fn sample_blocking(&self, timeout: Duration) {
        let (done, sampled) = mpsc::channel();
        self.request(SampleMode::Fresh, move || done.send(()).unwrap_or(()));
        let _ = sampled.recv_timeout(timeout);
    }

    /// Polls until no ended process holds memory on these cards, since no driver has an event for it.
    pub async fn await_freed_memory(&self, cards: &[Name], state: &SharedState) {
        if cards.is_empty() {
            return;
        }
        let deadline = Instant::now() + GPU_MEMORY_TIMEOUT;
        let mut pause = Duration::from_millis(5);
        loop {
            self.sample(SampleMode::Quick).await;
            if !state.lock().snapshot.has_leftover(cards) || Instant::now() >= deadline {
                return;
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(250));
        }
    }

    /// Asks the driver to cap a cgroup's memory on one card, and says whether it has.
    pub async fn cap(&self, pci: Name, cgroup: CString, size: Mib) -> bool {
        let (done, capped) = oneshot::channel();
        let _ = self.0.send(Request::Cap { pci, cgroup, size, done });
        capped.await.unwrap_or(false)
    }
}

fn serve(state: &Weak<SharedState>, requests: &Receiver<Request>, mut scanner: ProcessScanner) {
    // A simulated node has none, and so holds no driver open.
    let mut prober: Option<Prober> = None;
    let mut next_tick = Instant::now() + TICK;
    let mut addresses = Vec::new();
    loop {
        let first = requests.recv_timeout(next_tick.saturating_duration_since(Instant::now()));
        if matches!(first, Err(RecvTimeoutError::Disconnected)) {
            return;
        }
        let Some(shared) = state.upgrade() else { return };
        let mut mode = None;
        let mut waiting = Vec::new();
        for request in first.into_iter().chain(requests.try_iter()) {
            match request {
                Request::Sample(wanted, done) => {
                    mode = mode.max(Some(wanted));
                    waiting.push(done);
                }
                Request::Cap { pci, cgroup, size, done } => {
                    let _ =
                        done.send(prober.as_mut().is_some_and(|one| one.cap(pci, cgroup, size)));
                }
            }
        }
        let is_tick = Instant::now() >= next_tick;
        if !is_tick && mode.is_none() {
            continue;
        }
        let state = shared.lock();
        let is_simulated = state.snapshot.is_simulated();
        let runs = state.snapshot.metered_runs();
        let demand = state.snapshot.demand();
        drop(state);

        let mode = mode.unwrap_or(SampleMode::Tick);
        let anew = mode == SampleMode::Anew;
        prober = (!is_simulated).then(|| prober.take().unwrap_or_default());
        let sample = prober.as_mut().map_or_else(Sample::default, |one| one.look(mode, demand));
        let found: Vec<Name> = sample.cards.iter().map(|card| card.info.pci.clone()).collect();
        let layout = (found != addresses || anew)
            .then(|| prober.as_mut().map(Prober::layout).unwrap_or_default());
        addresses = found;
        let scan = scanner.scan(&sample, is_tick && !runs.is_empty());

        let mut state = shared.lock();
        for (run, why) in state.snapshot.update(sample, layout, scan, &runs) {
            state.runs.tell(run, ToSupervisor::OutOfMemory(why));
        }
        state.publish(anew);
        drop(state);
        for done in waiting {
            done();
        }
        if is_tick {
            next_tick = Instant::now() + TICK;
        }
    }
}
