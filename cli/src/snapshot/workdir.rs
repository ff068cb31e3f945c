//! A snapshot's copy on a node. All of this runs as the job's user.
//!
//! ```text
//! BASE/.rota/lock            held while any copy here is made or tidied
//! BASE/.rota/NAME/PROJECT    the copy; beside it are links to the project's neighbours
//! BASE/.rota/NAME/.rota      the listing, Python's hook, and a file for each run that uses the copy
//! ```
//!
//! Nodes that share a disk share the copy, so what they must agree on is kept in these files. When no
//! run uses a copy, the snapshot's own files are taken out of it, and what the job wrote stays.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, BufReader, ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::{COPIES, Content, Entry, Ignored, Listing, git};
use crate::formats::Record;
use crate::payload::{Snapshot, Workdir};
use crate::sys::{self, clock::Clock};
use crate::wire::frame;

/// Beside the copy.
pub const OWN: &str = ".rota";
/// The folder of `sitecustomize.py`, beside the copy.
pub const PYTHON: &str = ".rota/python";
/// Names the copy in a job's environment.
pub const VARIABLE: &str = "ROTA_SNAPSHOT";
const LOCK_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_NEIGHBOURS: usize = 1000;

/// A copy's files, and those that Rota keeps beside them.
pub struct CopyFolder {
    pub path: PathBuf,
    /// The folder that holds the copy.
    pub(super) outer: PathBuf,
}

pub enum Fault {
    /// The server says that the job cannot have its files.
    Refused(String),
    /// The files did not all arrive, or the lock was not to be had.
    Cut,
    Io(io::Error),
}

/// Makes the folder for copies in `base`, unless the user cannot have one of their own there.
pub fn prepare_base(base: &Path) -> Option<PathBuf> {
    let copies = base.join(COPIES);
    let _ = fs::create_dir(&copies);
    let found = copies.symlink_metadata().ok()?;
    let is_own = found.is_dir() && found.uid() == rustix::process::geteuid().as_raw();
    let hides_itself = || {
        let ignore = copies.join(".gitignore");
        ignore.exists() || fs::write(ignore, "*\n").is_ok()
    };
    (is_own && hides_itself()).then_some(copies)
}

/// The files that Rota adds, by their paths from the folder that holds the copy.
pub fn additions(snapshot: &Snapshot) -> Vec<(PathBuf, String)> {
    let hook = include_str!("sitecustomize.py").into();
    let mut files = vec![(Path::new(PYTHON).join("sitecustomize.py"), hook)];
    // Without these, git would find the project around the copy, and give its later commit.
    let copy = Path::new(snapshot.folder_name());
    let head = snapshot.commit.as_deref().unwrap_or("ref: refs/heads/main");
    files.push((copy.join(".git/HEAD"), format!("{head}\n")));
    for empty in [git::STAND_IN, ".git/refs/.keep", ".git/objects/.keep"] {
        files.push((copy.join(empty), String::new()));
    }
    files
}

/// Makes the copy unless it is there, and marks it as used by `holder`.
pub fn check_out(
    snapshot: &Snapshot,
    workdir: &Workdir,
    holder: &str,
    server: &UnixStream,
) -> Result<(), Fault> {
    let copy = CopyFolder::of(workdir);
    let _lock = copy.lock()?;
    sys::ensure_folder(&copy.outer, 0o700)?;
    fs::create_dir_all(copy.own("runs"))?;
    File::create(copy.own("runs").join(holder))?;
    // The files are not synced, so a copy counts as whole only until its machine stops.
    let whole = copy.own(format!("whole-{}", Clock::new().boot_id));
    let is_wanted = !whole.exists() || !copy.path.exists();
    frame::write(server, &is_wanted).map_err(|_| Fault::Cut)?;
    if is_wanted {
        let listing: Result<Listing, String> = frame::read(server).map_err(|_| Fault::Cut)?;
        let listing = listing.map_err(Fault::Refused)?;
        // A copy that has a listing and is not whole was in use when its machine stopped.
        let may_be_torn = copy.own("listing").exists();
        fs::write(copy.own("listing"), listing.encode())?;
        copy.add_surroundings(snapshot)?;
        let files = BufReader::with_capacity(256 << 10, server);
        copy.fill(snapshot, workdir.has_project, may_be_torn, &listing, files)?;
        git::complete_stand_in(snapshot, &copy.path, &listing)?;
        File::create(whole)?;
    }
    Ok(())
}

/// A job that is submitted from inside a copy needs its files after the copy's own job has ended.
pub fn keep_for_inner_job() {
    if let Some(copy) = std::env::var_os(VARIABLE) {
        let _ = File::create(Path::new(&copy).with_file_name(OWN).join("runs/inner"));
    }
}

impl CopyFolder {
    pub fn of(workdir: &Workdir) -> CopyFolder {
        let path = PathBuf::from(&workdir.path);
        CopyFolder { outer: path.parent().unwrap_or(&path).into(), path }
    }

    /// The user could hold the lock for ever, and a run holds its cards while it waits.
    pub(super) fn lock(&self) -> io::Result<File> {
        let lock = sys::open_to_overwrite(&self.outer.with_file_name("lock"))?;
        let deadline = Instant::now() + LOCK_TIMEOUT;
        loop {
            match lock.try_lock() {
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                    sleep(LOCK_TIMEOUT / 1000)
                }
                outcome => return Ok(outcome.map(|()| lock)?),
            }
        }
    }

    pub(super) fn own(&self, name: impl AsRef<Path>) -> PathBuf {
        self.outer.join(OWN).join(name)
    }

    /// Empty once the copy has been pruned.
    pub fn listing(&self) -> Listing {
        let bytes = fs::read(self.own("listing")).unwrap_or_default();
        Listing::decode(&bytes).unwrap_or_default()
    }

    fn add_surroundings(&self, snapshot: &Snapshot) -> io::Result<()> {
        let root = Path::new(&snapshot.root);
        for (path, text) in additions(snapshot) {
            let path = self.outer.join(path);
            fs::create_dir_all(path.parent().unwrap_or(&path))?;
            fs::write(path, text)?;
        }
        link(root, &self.own("root"))?;
        link(&self.path, &self.own("copy"))?;
        // These let a path such as ../data lead where it does from the project.
        let neighbours = root.parent().into_iter().flat_map(sys::entries).take(MAX_NEIGHBOURS);
        for neighbour in neighbours {
            link(&neighbour.path(), &self.outer.join(neighbour.file_name()))?;
        }
        Ok(())
    }

    /// What is there already is the job's own, and stays.
    fn fill(
        &self,
        snapshot: &Snapshot,
        has_project: bool,
        may_be_torn: bool,
        listing: &Listing,
        mut from: impl Read,
    ) -> Result<(), Fault> {
        for (relative, entry) in listing.entries() {
            let (path, original) =
                (self.path.join(relative), Path::new(&snapshot.root).join(relative));
            let is_in_place = |kind| has_project || kind == Ignored::Environment;
            match *entry {
                Entry::File { content, is_executable } => {
                    let mut bytes = content.verified(&mut from);
                    // A power cut leaves a new file empty.
                    if path
                        .symlink_metadata()
                        .is_ok_and(|old| !may_be_torn || old.len() > 0 || !old.is_file())
                    {
                        io::copy(&mut bytes, &mut io::sink())?;
                        continue;
                    }
                    let mode = Permissions::from_mode(if is_executable { 0o755 } else { 0o644 });
                    let mut new =
                        tempfile::Builder::new().permissions(mode).tempfile_in(self.own(""))?;
                    io::copy(&mut bytes, &mut new)?;
                    new.persist(path).map_err(io::Error::from)?;
                }
                Entry::Link(ref target) => link(target.as_ref(), &path)?,
                Entry::Ignored(kind) if is_in_place(kind) && original.exists() => {
                    link(&original, &path)?
                }
                // A job may write its results into a folder that it expects to be there.
                Entry::Folder | Entry::Ignored(Ignored::Folder) => {
                    unless_there(fs::create_dir(path))?
                }
                Entry::Ignored(_) => {}
            }
        }
        Ok(())
    }

    /// Whether a path of the copy is still as [`CopyFolder::fill`] made it.
    pub fn is_as_made(&self, relative: &Path, entry: &Entry) -> bool {
        let path = self.path.join(relative);
        let Ok(found) = path.symlink_metadata() else { return false };
        let leads_to = |target: &Path| path.read_link().is_ok_and(|found| found == target);
        match entry {
            Entry::File { content, .. } => {
                let read = || File::open(&path).and_then(|file| Content::of(file, found.len()));
                found.is_file() && found.len() == content.size && read().ok() == Some(*content)
            }
            Entry::Link(target) => leads_to(target.as_ref()),
            Entry::Ignored(_) => {
                self.own("root").read_link().is_ok_and(|root| leads_to(&root.join(relative)))
            }
            Entry::Folder => false,
        }
    }
}

fn link(target: &Path, path: &Path) -> io::Result<()> {
    unless_there(symlink(target, path))
}

fn unless_there(made: io::Result<()>) -> io::Result<()> {
    made.or_else(|error| if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Fault {
        use ErrorKind::{ConnectionReset, InvalidData, WouldBlock};
        match error.kind() {
            InvalidData | ConnectionReset | WouldBlock => Fault::Cut,
            _ => Fault::Io(error),
        }
    }
}
