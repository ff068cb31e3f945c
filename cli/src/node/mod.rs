//! A node: it carries out the server's orders on this machine, and decides nothing. The server has
//! one of its own, and `rota node` has one at the end of a connection.

mod environment;
pub mod hardware;
mod memory;
mod needs;
mod nvidia;
mod run;
mod service;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub use environment::MARK_VARIABLE;
use hardware::Driver;
use rota_core::internal::{Hardware, JobId, Name, RunId, Span};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::Instant;

use crate::instance::Instance;
use crate::supervisor::protocol::{EndRecord, RunFiles, ToSupervisor};
use crate::sys::{self, clock};
use crate::wire::link::{Assignment, Found, Order, Report};

/// How long a run's end is held back for its GPU memory. After that its cards are set aside.
const MEMORY_PATIENCE: Duration = Duration::from_secs(2);

pub struct Node {
    instance: Instance,
    state: PathBuf,
    memory: Mutex<Memory>,
}

/// A report that is lost with its connection is made again on the next.
#[derive(Default)]
struct Memory {
    runs: BTreeMap<RunId, Tracked>,
    set_aside: BTreeMap<Name, String>,
    /// The reasons for declining jobs that are being watched.
    lacks: BTreeSet<String>,
    hardware: Hardware,
    driver: Driver,
    reporter: Option<Box<dyn Fn(Report) + Send>>,
}

struct Tracked {
    orders: UnboundedSender<ToSupervisor>,
    end: Option<EndRecord>,
}

/// Where the output of a `rota run` is kept.
pub fn capture_path(state: &Path, job: JobId) -> PathBuf {
    state.join(format!("output/{job}"))
}

pub fn runs_on_disk(state: &Path) -> BTreeSet<RunId> {
    let files = std::fs::read_dir(state.join("runs")).into_iter().flatten().flatten();
    files.filter_map(|file| RunFiles::run_of(file.file_name().to_str()?)).collect()
}

impl Node {
    /// Makes its folders. Users reach their own files in them by name, and cannot list them.
    pub fn new(instance: &Instance) -> std::io::Result<Arc<Node>> {
        let state = instance.state();
        ["runs", "output"]
            .iter()
            .try_for_each(|name| sys::ensure_folder(&state.join(name), 0o711))?;
        Ok(Arc::new(Node { instance: instance.clone(), state, memory: Mutex::default() }))
    }

    /// Differs after a reboot, and for a node that has other files to go by.
    pub fn boot(&self) -> String {
        let state = self.state.canonicalize().unwrap_or(self.state.clone());
        format!("{} {}", clock::Clock::new().boot_id, state.display())
    }

    /// It blocks for as long as the driver does.
    pub fn discover(&self) -> Hardware {
        let (hardware, driver) = hardware::discover();
        let mut memory = self.memory();
        (memory.hardware, memory.driver) = (hardware.clone(), driver);
        hardware
    }

    /// Sends all reports there from now on, and returns the first.
    pub fn report_to(&self, reporter: impl Fn(Report) + Send + 'static) -> Report {
        let mut memory = self.memory();
        memory.reporter = Some(Box::new(reporter));
        let known = runs_on_disk(&self.state)
            .into_iter()
            .chain(memory.runs.keys().copied())
            .collect::<BTreeSet<RunId>>();
        let runs = known.into_iter().map(|run| {
            let (files, tracked) = (self.files(run), memory.runs.get(&run));
            let found =
                match tracked.map_or_else(|| files.read_end(), |tracked| tracked.end.clone()) {
                    // It may be of an earlier boot, which only the wall clock spans.
                    Some(end) => Found::Ended(end.finish, clock::wall_time() - end.wall_time),
                    None if tracked.is_some() || sys::socket::connect(&files.socket()).is_ok() => {
                        Found::Alive
                    }
                    None => Found::Remains,
                };
            (run, found)
        });
        Report::Here {
            hardware: memory.hardware.clone(),
            runs: runs.collect(),
            set_aside: memory.set_aside.clone().into_iter().collect(),
        }
    }

    /// Call it inside a runtime. What needs a connection is left to whoever has one.
    pub fn obey(self: &Arc<Node>, order: Order) {
        let node = self.clone();
        match order {
            Order::Run(run, assignment) => self.take_on(run, *assignment),
            Order::Prepare { run, serial, needs, empty } => drop(tokio::spawn(async move {
                let port = needs::prepare(needs.clone(), empty)
                    .await
                    .inspect_err(|why| node.watch_lack(needs, why));
                node.report(Report::Prepared { run, serial, port });
            })),
            Order::Tell(run, message) => {
                drop(self.memory().runs.get(&run).map(|tracked| tracked.orders.send(message)))
            }
            Order::Forget(run) => {
                self.memory().runs.remove(&run);
                self.files(run).remove();
            }
            Order::Discover => drop(tokio::task::spawn_blocking(move || {
                node.report(Report::Hardware(node.discover()))
            })),
            Order::Tidy(age) => {
                drop(tokio::task::spawn_blocking(move || node.remove_output(age.into())))
            }
            Order::Dismiss => self
                .memory()
                .runs
                .values()
                .for_each(|tracked| drop(tracked.orders.send(ToSupervisor::Stop))),
            Order::Serve { .. } => {}
        }
    }

    pub fn has_live_runs(&self) -> bool {
        self.memory().runs.values().any(|tracked| tracked.end.is_none())
    }

    fn take_on(self: &Arc<Node>, run: RunId, assignment: Assignment) {
        let mut memory = self.memory();
        match memory.runs.get(&run) {
            Some(Tracked { end: Some(end), .. }) => memory.report(ended(run, end)),
            Some(Tracked { orders, .. }) => {
                let wishes =
                    assignment.stop.into_iter().chain(assignment.limit.map(ToSupervisor::SetLimit));
                wishes.for_each(|wish| drop(orders.send(wish)));
            }
            None => {
                let ((orders, told), node, driver) =
                    (unbounded_channel(), self.clone(), memory.driver.clone());
                memory.runs.insert(run, Tracked { orders, end: None });
                tokio::spawn(async move {
                    let cards: Vec<Name> =
                        assignment.cards.iter().map(|(_, card)| card.uuid.clone()).collect();
                    let baselines = memory::baselines(&driver, &node.files(run), &cards).await;
                    let end = node.see_through(run, assignment, told).await;
                    node.set_aside_unclean(baselines, &driver, run.job).await;
                    let mut memory = node.memory();
                    memory.report(ended(run, &end));
                    memory.runs.entry(run).and_modify(|tracked| tracked.end = Some(end));
                });
            }
        }
    }

    async fn set_aside_unclean(
        self: &Arc<Node>,
        baselines: Vec<memory::Baseline>,
        driver: &Driver,
        job: JobId,
    ) {
        let deadline = Instant::now() + MEMORY_PATIENCE;
        for baseline in baselines {
            let Some(excess) = baseline.excess_at(driver, Some(deadline)).await else { continue };
            let reason =
                format!("{} is still in use after job {job}; see nvidia-smi", excess.rough());
            self.memory().set_aside.insert(baseline.uuid.clone(), reason.clone());
            self.report(Report::SetAside { uuid: baseline.uuid.clone(), reason: Some(reason) });
            let (node, driver) = (self.clone(), driver.clone());
            tokio::spawn(async move {
                baseline.excess_at(&driver, None).await;
                node.memory().set_aside.remove(&baseline.uuid);
                node.report(Report::SetAside { uuid: baseline.uuid, reason: None });
            });
        }
    }

    fn remove_output(&self, age: Duration) {
        let busy: BTreeSet<JobId> =
            runs_on_disk(&self.state).into_iter().map(|run| run.job).collect();
        for file in std::fs::read_dir(self.state.join("output")).into_iter().flatten().flatten() {
            let job = file.file_name().to_str().and_then(|name| name.parse().ok()).map(JobId);
            let written = file.metadata().and_then(|found| found.modified());
            let old = written.is_ok_and(|at| at.elapsed().is_ok_and(|since| since > age));
            if old && job.is_some_and(|job| !busy.contains(&job)) {
                let _ = std::fs::remove_file(file.path());
            }
        }
    }

    fn files(&self, run: RunId) -> RunFiles {
        RunFiles::new(&self.state, run)
    }

    fn report(&self, report: Report) {
        self.memory().report(report);
    }

    fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Memory {
    fn report(&self, report: Report) {
        if let Some(reporter) = &self.reporter {
            reporter(report);
        }
    }
}

fn ended(run: RunId, end: &EndRecord) -> Report {
    Report::Ended(run, end.finish.clone(), Span((clock::uptime_ms() - end.uptime_ms).max(0) as u64))
}
