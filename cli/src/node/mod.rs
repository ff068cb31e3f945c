//! A node: it carries out the server's orders on this machine, and decides nothing.

mod environment;
pub mod hardware;
mod memory;
mod nvidia;
mod run;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use environment::{MARK_VARIABLE, for_job as job_environment};
use hardware::Driver;
use rota_core::internal::{JobId, Name, RunId, Span};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::Instant;

use crate::supervisor::protocol::{EndRecord, Launch, RunFiles, ToSupervisor};

/// How long a run's end is held back for its GPU memory. After that its cards are set aside.
const MEMORY_PATIENCE: Duration = Duration::from_secs(2);

pub enum Order {
    /// Start this run, unless it has been started; then report its end.
    SeeThrough(RunId, Assignment),
    Tell(RunId, ToSupervisor),
    /// Its end is committed.
    Forget(RunId),
    UseDriver(Driver),
}

pub struct Assignment {
    /// Or why it cannot be launched, if it has not been.
    pub launch: Result<Box<Launch>, String>,
    /// The order to stop, if it has been given.
    pub stop: Option<ToSupervisor>,
    /// A time limit that may differ from the one at its launch.
    pub limit: Option<Option<Span>>,
    pub cards: Vec<Name>,
    pub mark: String,
}

pub enum Report {
    Ended(RunId, EndRecord),
    SetAside { uuid: Name, reason: Option<String> },
}

type Reporter = Arc<dyn Fn(Report) + Send + Sync>;

/// Where the output of a `rota run` is kept.
pub fn capture_path(state: &Path, job: JobId) -> PathBuf {
    state.join(format!("output/{job}"))
}

/// Makes the node's folders. Users reach their own files in them by name, and cannot list them.
pub fn prepare(state: &Path) -> std::io::Result<()> {
    ["runs", "output"]
        .iter()
        .try_for_each(|name| crate::sys::ensure_folder(&state.join(name), 0o711))
}

pub fn runs_on_disk(state: &Path) -> std::collections::BTreeSet<RunId> {
    let files = std::fs::read_dir(state.join("runs")).into_iter().flatten().flatten();
    files.filter_map(|file| RunFiles::run_of(file.file_name().to_str()?)).collect()
}

pub async fn work(state: PathBuf, mut orders: UnboundedReceiver<Order>, report: Reporter) {
    let mut runs: HashMap<RunId, UnboundedSender<ToSupervisor>> = HashMap::new();
    let mut driver = Driver::default();
    while let Some(order) = orders.recv().await {
        match order {
            Order::SeeThrough(run, assignment) => {
                let (sender, told) = unbounded_channel();
                runs.insert(run, sender);
                let (files, driver, report) =
                    (RunFiles::new(&state, run), driver.clone(), report.clone());
                tokio::spawn(async move {
                    let baselines = memory::baselines(&driver, &files, &assignment.cards).await;
                    let end = run::see_through(&files, assignment, told).await;
                    set_aside_unclean(baselines, &driver, run.job, &report).await;
                    report(Report::Ended(run, end));
                });
            }
            Order::Tell(run, message) => {
                let _ = runs.get(&run).map(|supervisor| supervisor.send(message));
            }
            Order::Forget(run) => {
                runs.remove(&run);
                RunFiles::new(&state, run).remove();
            }
            Order::UseDriver(new) => driver = new,
        }
    }
}

async fn set_aside_unclean(
    baselines: Vec<memory::Baseline>,
    driver: &Driver,
    job: JobId,
    report: &Reporter,
) {
    let deadline = Instant::now() + MEMORY_PATIENCE;
    for baseline in baselines {
        let Some(excess) = baseline.excess_at(driver, Some(deadline)).await else { continue };
        let reason = format!("{} is still in use after job {job}; see nvidia-smi", excess.rough());
        report(Report::SetAside { uuid: baseline.uuid.clone(), reason: Some(reason) });
        let (driver, report) = (driver.clone(), report.clone());
        tokio::spawn(async move {
            baseline.excess_at(&driver, None).await;
            report(Report::SetAside { uuid: baseline.uuid, reason: None });
        });
    }
}
