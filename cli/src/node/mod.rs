//! A node: it carries out the server's orders on this machine, and decides nothing. The server has
//! one of its own, and `rota node` has one at the end of a connection.

mod census;
mod confine;
mod environment;
mod meter;
mod needs;
mod occupancy;
mod picture;
mod prepare;
mod run;
mod service;
mod survivors;
mod watchdog;
mod watcher;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;

use confine::Confiner;
use needs::Lack;
use picture::Picture;
use rota_core::hardware::{CardCondition, Hardware};
use rota_core::job::{Finish, Hindrance, JobId, Reading, RunId};
use rota_core::units::Span;
use rota_core::words::Name;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::Instant;
pub use watcher::Depth;
use watcher::Wish;

use crate::instance::Instance;
use crate::supervisor::nursery::Nursery;
use crate::sys::{self, clock};
use crate::wire::link::{Assignment, Found, Order, Readings, Report};
use crate::wire::run::{EndRecord, RunFiles, ToSupervisor};

/// How long a run's end is held back for its GPU memory. After that its cards are set aside.
const MEMORY_TIMEOUT: Duration = Duration::from_secs(2);
/// Each try on a file that hangs keeps a card for a while, so there is a long pause between them.
const HANG_PAUSE: Duration = Duration::from_secs(60);
/// How long a start or a reload waits for the drivers. Cards that answer later appear then.
pub const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(4);

pub struct Node {
    instance: Instance,
    state: PathBuf,
    /// Changes if the files of its runs are deleted.
    runs_id: String,
    confiner: Confiner,
    nursery: tokio::sync::Mutex<Option<Nursery>>,
    /// The CPUs that it may run on. A quota can make their `cpu_count` smaller.
    cpus: Vec<u32>,
    cpu_count: u32,
    wishes: mpsc::Sender<Wish>,
    memory: Mutex<Memory>,
}

/// A report that is lost with its connection is made again on the next.
#[derive(Default)]
struct Memory {
    runs: BTreeMap<RunId, Tracked>,
    /// The reasons for declining jobs that are being watched.
    lacks: BTreeSet<String>,
    /// The keys of the folders that are being looked at.
    inspections: BTreeSet<u64>,
    survivors: BTreeMap<RunId, survivors::Survivor>,
    picture: Picture,
    is_simulated: bool,
    told: Told,
    reporter: Option<Box<dyn Fn(Report) + Send>>,
}

#[derive(Default)]
struct Told {
    hardware: Hardware,
    conditions: BTreeMap<Name, CardCondition>,
    readings: Readings,
    /// An end is told once on each connection. A run that did not start gives its id to the next
    /// try, which a second word would seem to end.
    ends: BTreeSet<RunId>,
}

struct Tracked {
    orders: UnboundedSender<ToSupervisor>,
    end: Option<(EndRecord, Reading)>,
}

/// Where the output of a `rota run` is kept.
pub fn capture_path(state: &Path, job: JobId) -> PathBuf {
    state.join(format!("output/{job}"))
}

pub fn runs_on_disk(state: &Path) -> BTreeSet<RunId> {
    let files = std::fs::read_dir(state.join("runs")).into_iter().flatten().flatten();
    files.filter_map(|file| RunFiles::run_of(file.file_name().to_str()?)).collect()
}

/// Users reach their own files in them by name, and cannot list them.
fn make_folders(state: &Path) -> std::io::Result<()> {
    ["runs", "output"].iter().try_for_each(|name| sys::ensure_folder(&state.join(name), 0o711))
}

/// It is kept as a link's target, which needs no room on a full disk.
fn runs_id(state: &Path) -> Option<String> {
    let (link, new) = (state.join("runs/id"), u64::from_le_bytes(sys::random_bytes().ok()?));
    let _ = std::os::unix::fs::symlink(format!("{new:x}"), &link);
    Some(link.read_link().ok()?.display().to_string())
}

impl Node {
    /// Makes its folders, and takes a first look at the cards.
    pub fn new(instance: &Instance, is_simulated: bool) -> std::io::Result<Arc<Node>> {
        let state = instance.state();
        make_folders(&state)?;
        let survivors = survivors::find(&state);
        let ((wishes, wished), allowed) =
            (mpsc::channel(), rustix::thread::sched_getaffinity(None)?);
        let node = Arc::new(Node {
            instance: instance.clone(),
            confiner: Confiner::set_up(),
            nursery: Default::default(),
            cpus: (0..rustix::thread::CpuSet::MAX_CPU)
                .filter(|&cpu| allowed.is_set(cpu))
                .map(|cpu| cpu as u32)
                .collect(),
            cpu_count: std::thread::available_parallelism().map_or(1, |count| count.get() as u32),
            wishes,
            memory: Mutex::new(Memory { is_simulated, survivors, ..Memory::default() }),
            runs_id: runs_id(&state).unwrap_or_default(),
            state,
        });
        for (job, _) in node.idle_captures() {
            node.take_capture_back(job);
        }
        node.memory().picture.sample.nvidia_fault = Some(crate::gpu::NvidiaFault::NotAnswering);
        let (watched, census_taker) =
            (Arc::downgrade(&node), census::CensusTaker::new(&node.state));
        std::thread::Builder::new()
            .name("watcher".into())
            .spawn(move || watcher::watch(&watched, &wished, census_taker))?;
        let (done, looked) = mpsc::channel();
        let _ = node
            .wishes
            .send(Wish::Look(Depth::Fresh, Box::new(move || done.send(()).unwrap_or(()))));
        let _ = looked.recv_timeout(DISCOVERY_TIMEOUT);
        node.publish(&mut node.memory(), false);
        Ok(node)
    }

    /// Its first line differs after a reboot and for a node in another folder, and its second once
    /// the files of its runs have been deleted.
    pub fn boot(&self) -> String {
        let state = self.state.canonicalize().unwrap_or(self.state.clone());
        format!("{} {}\n{}", clock::Clock::new().boot_id, state.display(), self.runs_id)
    }

    /// Why it sees no cards, or not all of them.
    pub fn note(&self) -> Option<String> {
        self.memory().told.hardware.note.clone()
    }

    /// A simulated node leaves the drivers alone.
    pub fn set_simulated(&self, is_simulated: bool) {
        self.memory().is_simulated = is_simulated;
    }

    /// Sends all reports there from now on, and returns the first.
    pub fn report_to(&self, reporter: impl Fn(Report) + Send + 'static) -> Report {
        let mut memory = self.memory();
        memory.reporter = Some(Box::new(reporter));
        let known = runs_on_disk(&self.state)
            .into_iter()
            .chain(memory.runs.keys().chain(memory.survivors.keys()).copied())
            .collect::<BTreeSet<RunId>>();
        let mut holdings =
            if known.is_empty() { BTreeMap::new() } else { survivors::holdings(&self.state) };
        let runs = known.into_iter().map(|run| {
            let (files, tracked) = (self.files(run), memory.runs.get(&run));
            let found = match tracked
                .map_or_else(|| files.read_end(), |tracked| Some(tracked.end.clone()?.0))
            {
                Some(end) if end.was_interrupted => Found::Remains,
                // It may be of an earlier boot, which only the wall clock spans.
                Some(end) => {
                    Found::Ended(end.finish, clock::wall_time() - end.wall_time, end.facts)
                }
                None if tracked.is_some()
                    || memory.survivors.contains_key(&run)
                    || sys::socket::connect(&files.socket()).is_ok() =>
                {
                    Found::Alive(holdings.remove(&run))
                }
                None => Found::Remains,
            };
            (run, found)
        });
        let runs = runs.collect();
        memory.told.readings = Readings::default();
        memory.told.ends.clear();
        Report::Here {
            hardware: memory.told.hardware.clone(),
            runs,
            conditions: memory.told.conditions.clone(),
        }
    }

    /// Call it inside a runtime. What needs a connection is left to whoever has one.
    pub fn obey(self: &Arc<Node>, order: Order) {
        let node = self.clone();
        match order {
            Order::Run(run, assignment) => self.take_on(run, *assignment),
            Order::Prepare { run, serial, needs, empty, unused_name } => {
                drop(tokio::spawn(async move {
                    let port = needs::prepare(needs.clone(), empty, unused_name).await;
                    let hindrance = match &port {
                        Err(Lack::Hindered(hindrance)) => Some(hindrance.clone()),
                        _ => None,
                    };
                    let port = port.map_err(|lack| {
                        node.watch_lack(&needs, &lack);
                        lack.reason().unwrap_or_default().into()
                    });
                    node.report(Report::Prepared { run, serial, port, hindrance });
                }))
            }
            Order::Inspect(folders) => drop(tokio::spawn(node.inspect(folders))),
            Order::Tell(run, message) => self.memory().tell(run, message),
            Order::Forget(run) => {
                self.memory().runs.remove(&run);
                self.memory().told.ends.remove(&run);
                self.files(run).remove();
                self.take_capture_back(run.job);
            }
            Order::Discover => drop(self.wishes.send(Wish::Look(Depth::Anew, Box::new(|| ())))),
            Order::Simulate(is_simulated) => self.set_simulated(is_simulated),
            Order::Evict { pid, by_force } => self.evict(pid, by_force),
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
            Some(Tracked { end: Some(end), .. }) => {
                let report = ended(run, end);
                if memory.told.ends.insert(run) {
                    memory.report(report);
                }
            }
            Some(Tracked { orders, .. }) => {
                let wishes =
                    assignment.stop.into_iter().chain(assignment.limit.map(ToSupervisor::SetLimit));
                wishes.for_each(|wish| drop(orders.send(wish)));
            }
            None => {
                let ((orders, told), node) = (unbounded_channel(), self.clone());
                memory.runs.insert(run, Tracked { orders, end: None });
                tokio::spawn(async move {
                    let needs = assignment.launch.as_ref().ok().map(|(_, needs)| needs.clone());
                    let record = node.see_through(run, assignment, told).await;
                    node.await_gpu_memory(run).await;
                    let mut memory = node.memory();
                    let mut reading = memory
                        .picture
                        .meters
                        .remove(&run)
                        .map(|meter| meter.kept.reading)
                        .unwrap_or_default();
                    reading.peak_mem = reading.peak_mem.max(record.peak_mem);
                    // The server must know how the cards stand before it gives them again.
                    memory.publish_conditions();
                    let (finish, end) = (record.finish.clone(), (record, reading));
                    memory.report(ended(run, &end));
                    memory.told.ends.insert(run);
                    memory.runs.entry(run).and_modify(|tracked| tracked.end = Some(end));
                    drop(memory);
                    if let Finish::PutOff(Hindrance::Shortage(why)) = finish {
                        let pause =
                            if why == watchdog::HANGS { HANG_PAUSE } else { needs::LOOK_AGAIN };
                        node.watch(needs, &why, pause);
                    }
                });
            }
        }
    }

    /// No driver has an event for this.
    async fn await_gpu_memory(&self, run: RunId) {
        let cards = self
            .memory()
            .picture
            .meters
            .get(&run)
            .map(|meter| meter.cards.clone())
            .unwrap_or_default();
        let (deadline, mut pause) = (Instant::now() + MEMORY_TIMEOUT, Duration::from_millis(5));
        while !cards.is_empty() {
            self.look(Depth::Glance).await;
            if !self.memory().picture.has_leftover(&cards) || Instant::now() >= deadline {
                return;
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(250));
        }
    }

    /// The kept output of the jobs that have no run here.
    fn idle_captures(&self) -> impl Iterator<Item = (JobId, std::fs::DirEntry)> + use<> {
        let busy: BTreeSet<JobId> =
            runs_on_disk(&self.state).into_iter().map(|run| run.job).collect();
        let files = std::fs::read_dir(self.state.join("output")).into_iter().flatten().flatten();
        let captures =
            files.filter_map(|file| Some((JobId(file.file_name().to_str()?.parse().ok()?), file)));
        captures.filter(move |(job, _)| !busy.contains(job))
    }

    /// A capture is its user's only while the job runs, since their uid may pass to someone else.
    fn take_capture_back(&self, job: JobId) {
        let _ =
            std::os::unix::fs::lchown(capture_path(&self.state, job), Some(sys::own_uid()), None);
    }

    fn remove_output(&self, age: Duration) {
        for (_, file) in self.idle_captures() {
            let written = file.metadata().and_then(|found| found.modified());
            if written.is_ok_and(|at| at.elapsed().is_ok_and(|since| since > age)) {
                crate::supervisor::capture::remove(&file.path());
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
    fn tell(&self, run: RunId, message: ToSupervisor) {
        let _ = self.runs.get(&run).map(|tracked| tracked.orders.send(message));
    }

    fn report(&self, report: Report) {
        if let Some(reporter) = &self.reporter {
            reporter(report);
        }
    }
}

fn ended(run: RunId, (record, reading): &(EndRecord, Reading)) -> Report {
    let ago = Span((clock::uptime_ms() - record.uptime_ms).max(0) as u64);
    Report::Ended {
        run,
        finish: record.finish.clone(),
        ago,
        reading: reading.clone(),
        facts: record.facts.clone(),
    }
}
