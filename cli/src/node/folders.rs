//! The node's part of the state folder: `runs`, with each run's files, and `output`, with the
//! captures of `rota run`.

use std::collections::BTreeSet;
use std::fs::DirEntry;
use std::io;
use std::os::unix::fs::{lchown, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rota_core::job::{JobId, RunId};

use crate::supervisor::capture;
use crate::sys;
use crate::wire::run::RunFiles;

#[derive(Clone)]
pub struct Folders {
    state: PathBuf,
    /// Changes if the files of the runs are deleted.
    runs_id: String,
}

/// Where the output of a `rota run` is kept.
pub fn capture_path(state: &Path, job: JobId) -> PathBuf {
    state.join(format!("output/{job}"))
}

pub fn runs_on_disk(state: &Path) -> BTreeSet<RunId> {
    let files = sys::entries(state.join("runs"));
    files.filter_map(|file| RunFiles::run_of(file.file_name().to_str()?)).collect()
}

impl Folders {
    pub fn open(state: PathBuf) -> io::Result<Folders> {
        let mut folders = Folders { state, runs_id: String::new() };
        folders.ensure()?;
        folders.runs_id = folders.ensure_runs_id().unwrap_or_default();
        for (job, _) in folders.idle_captures() {
            folders.reclaim_capture(job);
        }
        Ok(folders)
    }

    /// Users reach their own files in these folders by name, and cannot list them.
    pub fn ensure(&self) -> io::Result<()> {
        sys::ensure_folder(&self.runs(), 0o711)?;
        sys::ensure_folder(&self.state.join("output"), 0o711)
    }

    /// The state folder's path, and on a second line the id of its runs.
    pub fn identity(&self) -> String {
        let state = self.state.canonicalize().unwrap_or(self.state.clone());
        format!("{}\n{}", state.display(), self.runs_id)
    }

    pub fn runs(&self) -> PathBuf {
        self.state.join("runs")
    }

    pub fn runs_on_disk(&self) -> BTreeSet<RunId> {
        runs_on_disk(&self.state)
    }

    pub fn files(&self, run: RunId) -> RunFiles {
        RunFiles::new(&self.state, run)
    }

    pub fn capture(&self, job: JobId) -> PathBuf {
        capture_path(&self.state, job)
    }

    pub fn forget(&self, run: RunId) {
        self.files(run).remove();
        self.reclaim_capture(run.job);
    }

    pub fn remove_old_captures(&self, age: Duration) {
        for (_, file) in self.idle_captures() {
            let written = file.metadata().and_then(|found| found.modified());
            if written.is_ok_and(|at| at.elapsed().is_ok_and(|since| since > age)) {
                capture::remove(&file.path());
            }
        }
    }

    /// The id is kept as a link's target, which needs no room on a full disk.
    fn ensure_runs_id(&self) -> Option<String> {
        let link = self.runs().join("id");
        let _ = symlink(format!("{:x}", u64::from_le_bytes(sys::random_bytes().ok()?)), &link);
        Some(link.read_link().ok()?.display().to_string())
    }

    /// The captures of the jobs that have no run here.
    fn idle_captures(&self) -> impl Iterator<Item = (JobId, DirEntry)> {
        let busy: BTreeSet<JobId> = self.runs_on_disk().into_iter().map(|run| run.job).collect();
        sys::entries(self.state.join("output"))
            .filter_map(|file| Some((JobId(file.file_name().to_str()?.parse().ok()?), file)))
            .filter(move |(job, _)| !busy.contains(job))
    }

    /// A capture is its user's only while the job runs, since their uid may pass to someone else.
    fn reclaim_capture(&self, job: JobId) {
        let _ = lchown(self.capture(job), Some(sys::own_uid()), None);
    }
}
