//! What git says of a working tree, and the `.git` that stands in for it in a copy.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Result, anyhow, ensure};

use super::{Entry, Listing, is_plain};
use crate::payload::Snapshot;
use crate::sys;

/// Marks the `.git` that Rota puts in a copy, which has no objects or branches of its own.
pub const STAND_IN: &str = ".git/rota";

/// What [`complete_stand_in`] adds to it.
pub const MADE: [&str; 3] = [".git/index", ".git/info/exclude", ".git/objects/info/alternates"];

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

/// A git that a node runs for a user. It gets none of the node's environment.
fn on_node(folder: &Path, arguments: &[&str]) -> Command {
    let mut git = Command::new("git");
    git.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    git.args(["-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null"]).args(arguments);
    git.current_dir(folder).stderr(Stdio::null());
    git
}

/// Lets `git status` and `git diff` in a copy show its true changes, where the node has the commit.
pub fn complete_stand_in(snapshot: &Snapshot, copy: &Path, listing: &Listing) -> io::Result<()> {
    let arguments = ["rev-parse", "--path-format=absolute", "--git-path", "objects"];
    let root = Path::new(&snapshot.root);
    if snapshot.commit.is_none() || !is_root(root) {
        return Ok(());
    }
    let Ok(objects) = on_node(root, &arguments).output() else { return Ok(()) };
    // A rule for a folder does not match the link that stands for it.
    let ignored = listing.entries().filter(|(_, entry)| matches!(entry, Entry::Ignored(_)));
    let rules = ignored.flat_map(|(path, _)| [b"/", path.as_os_str().as_bytes(), b"\n"].concat());
    for (name, bytes) in
        [(MADE[1], rules.chain(*b".rota-*\n").collect()), (MADE[2], objects.stdout)]
    {
        let path = copy.join(name);
        fs::create_dir_all(path.parent().unwrap_or(copy))?;
        fs::write(path, bytes)?;
    }
    let _ = on_node(copy, &["read-tree", "HEAD"]).output();
    Ok(())
}

/// Those of these paths that the project's rules ignore.
pub fn ignored_among(root: &Path, paths: &[PathBuf]) -> io::Result<Vec<PathBuf>> {
    if !is_root(root) {
        return Ok(Vec::new());
    }
    let mut git = on_node(root, &["check-ignore", "-z", "--stdin"]);
    let mut git = git.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let list: Vec<u8> =
        paths.iter().flat_map(|path| [path.as_os_str().as_bytes(), b"\0"].concat()).collect();
    let input = git.stdin.take();
    std::thread::Builder::new().spawn(move || input.map(|mut input| input.write_all(&list)))?;
    let output = git.wait_with_output()?.stdout;
    let ignored = output.split(|&byte| byte == 0).map(|path| Path::new(OsStr::from_bytes(path)));
    Ok(ignored.filter(|path| is_plain(path)).map(|path| path.components().collect()).collect())
}
