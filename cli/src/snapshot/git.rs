//! What git says of a working tree.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Result, anyhow, ensure};

use crate::sys;

/// Marks the `.git` that Rota puts in a copy, which knows the commit and nothing else.
pub const STAND_IN: &str = ".git/rota";

#[derive(Default)]
pub struct Status {
    pub commit: Option<String>,
    pub is_modified: bool,
    /// Whole paths. A folder that is ignored stands for all that it holds.
    pub ignored: BTreeSet<OsString>,
}

/// A `git status` that is under way.
pub struct Asking {
    git: Child,
    root: PathBuf,
}

pub fn is_root(folder: &Path) -> bool {
    folder.join(".git").is_file() || folder.join(".git/HEAD").exists()
}

/// `None` if git does not keep this folder.
pub fn ask(root: &Path) -> Result<Option<Asking>> {
    if !is_root(root) || root.join(STAND_IN).exists() {
        return Ok(None);
    }
    let mut git = Command::new("git");
    git.args(["--no-optional-locks", "status", "--porcelain=v2", "-z", "--branch"])
        .args(["--no-ahead-behind", "--no-renames", "--ignore-submodules=dirty"])
        .args(["--untracked-files=normal", "--ignored=matching"]);
    // A hook of git's has these, and they would name another tree than this one.
    for name in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"] {
        git.env_remove(name);
    }
    git.current_dir(root).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let git = git.spawn().map_err(|error| {
        anyhow!("cannot run git, which says what to leave out: {}", sys::reason(&error))
    })?;
    Ok(Some(Asking { git, root: root.into() }))
}

impl Asking {
    pub fn answer(self) -> Result<Status> {
        let output = self.git.wait_with_output()?;
        let why = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "git fails in {}: {}", self.root.display(), why.trim());
        let mut status = Status::default();
        for line in output.stdout.split(|&byte| byte == 0) {
            if let Some(commit) = line.strip_prefix(b"# branch.oid ") {
                let commit = String::from_utf8_lossy(commit);
                status.commit = (commit != "(initial)").then(|| commit.into());
            } else if let [kind @ (b'!' | b'?'), b' ', path @ ..] = line {
                let path = Path::new(OsStr::from_bytes(path.strip_suffix(b"/").unwrap_or(path)));
                if path.iter().any(super::capture::is_left_out) {
                    continue;
                } else if *kind == b'!' {
                    status.ignored.insert(self.root.join(path).into());
                } else {
                    status.is_modified = true;
                }
            } else {
                status.is_modified |= !line.is_empty() && !line.starts_with(b"#");
            }
        }
        Ok(status)
    }
}
