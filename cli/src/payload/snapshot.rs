//! What a job with `--snapshot` records of its project, and where each node has put its copy.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use rota_core::job::Job;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    /// The digest of the listing of its files.
    pub listing: [u8; 32],
    /// The project's folder on the submitter's machine.
    pub root: OsString,
    pub commit: Option<String>,
    /// The files differ from the commit's.
    pub is_modified: bool,
    /// The Python environment that holds the job's program. A node that lacks it would run another
    /// program of that name.
    pub environment: Option<OsString>,
}

/// A snapshot's copy on one node, in which all of an array's tasks there run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Workdir {
    pub path: OsString,
    /// The node has the project itself, so what git ignores is reached in place.
    pub has_project: bool,
}

/// The name of the folder that holds a job's copy. Two servers may share a project.
pub fn copy_name(job: &Job) -> String {
    format!("{}-{:x}", job.origin(), job.submit.secs())
}

impl Snapshot {
    pub(super) fn size(&self) -> usize {
        let texts = self.commit.iter().map(String::len);
        texts.chain(self.environment.iter().chain([&self.root]).map(|path| path.len())).sum()
    }

    /// A copy has the project's own name, since some programs go by that.
    pub fn folder_name(&self) -> &OsStr {
        Path::new(&self.root).file_name().unwrap_or("root".as_ref())
    }

    /// The path in `copy` that stands for a path in the project.
    pub fn within(&self, copy: impl AsRef<Path>, path: &Path) -> Option<PathBuf> {
        let copy = copy.as_ref();
        let relative = path.strip_prefix(&self.root).ok()?;
        (!path.starts_with(copy)).then(|| copy.iter().chain(relative).collect())
    }

    /// Output goes to its usual place, unless the node lacks the project.
    pub fn output_in(&self, workdir: &Workdir, file: PathBuf) -> PathBuf {
        if workdir.has_project { file } else { self.within(&workdir.path, &file).unwrap_or(file) }
    }
}
