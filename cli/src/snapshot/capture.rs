//! Listing a project, on the submitter's machine.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, DirEntry, File, Metadata};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Component, Path, PathBuf};

use anyhow::{Error, Result, anyhow, bail, ensure};
use rota_core::units::Mib;
use rota_core::words::{listed, printable};

use super::cache::Cache;
use super::{
    BYTECODE, COPIES, Content, Entry, Ignored, Listing, MAX_BYTES, MAX_ENTRIES, git, is_cache,
    is_environment,
};
use crate::formats::Record;
use crate::payload::Snapshot;
use crate::sys;
use crate::wire::frame;
use crate::wire::tls::digest;

/// Files whose only purpose is to keep their folder in git.
const PLACEHOLDERS: [&str; 3] = [".gitkeep", ".gitignore", ".keep"];
const WAY_OUT: &str = "have git ignore data and results, or move them out of the project and leave \
    a link; a job reaches those in place";

pub struct Capture {
    pub snapshot: Snapshot,
    pub listing: Listing,
    encoded: Vec<u8>,
}

/// A file changed between being listed and being sent.
#[derive(Debug)]
pub struct Changed(PathBuf);

struct Walk<'a> {
    root: &'a Path,
    /// The job's folder, which must be a real one in the copy even if git ignores it.
    folder: &'a Path,
    ignored: BTreeSet<OsString>,
    /// A repository within the project has uncommitted changes.
    is_modified: bool,
    /// Whole paths, each folder before what it holds.
    found: Vec<(PathBuf, Found)>,
    copied: usize,
}

enum Found {
    File(Metadata),
    Other(Entry),
}

impl Capture {
    /// Lists the project that holds `folder`, whose path has no links.
    pub fn of(folder: &Path) -> Result<Capture> {
        let root = root_of(folder);
        let asking = git::ask(root)?;
        let mut cache = Cache::load(root);
        // While git works, the walk goes by what it ignored last time, which seldom changes.
        let guess = cache.ignored.as_ref().map(|ignored| Walk::of(root, folder, ignored));
        let status = asking.map(git::Asking::answer).transpose()?.unwrap_or_default();
        let git::Status { commit, is_modified, ignored } = status;
        let walk = match guess {
            Some(walk) if cache.ignored.as_ref() == Some(&ignored) => walk?,
            _ => Walk::of(root, folder, &ignored)?,
        };
        walk.check_size()?;
        let mut entries = Vec::new();
        for (path, found) in walk.found {
            let entry = match found {
                Found::Other(entry) => entry,
                Found::File(found) => match cache.content(&path, &found) {
                    Ok(content) => Entry::File {
                        content,
                        is_executable: found.permissions().mode() & 0o100 != 0,
                    },
                    Err(error) if error.kind() == ErrorKind::NotFound => continue,
                    Err(error) => return Err(unreadable(&path, &error)),
                },
            };
            entries.push((below(root, &path).into(), entry));
        }
        let _ = cache.save(ignored);
        let listing = Listing(entries.into_iter().collect());
        let encoded = listing.encode();
        let snapshot = Snapshot {
            listing: digest(&encoded),
            root: root.into(),
            commit,
            is_modified: is_modified || walk.is_modified,
            environment: None,
        };
        Ok(Capture { snapshot, listing, encoded })
    }

    /// The client's side of [`super::objects::Objects::receive`].
    pub fn send(&self, server: &UnixStream) -> Result<()> {
        if frame::read(server)? {
            return Ok(());
        }
        frame::write(server, &self.encoded)?;
        let lacking: Result<Vec<Content>, String> = frame::read(server)?;
        let paths: BTreeMap<Content, &Path> =
            self.listing.files().map(|(path, content)| (content, path)).collect();
        let root = Path::new(&self.snapshot.root);
        let mut to = BufWriter::with_capacity(256 << 10, server);
        for content in lacking.map_err(Error::msg)? {
            let Some(path) = paths.get(&content).map(|path| root.join(path)) else { break };
            match File::open(&path).and_then(|file| io::copy(&mut content.verified(file), &mut to))
            {
                Ok(_) => {}
                // A server that has hung up has said why.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => break,
                Err(error)
                    if matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::NotFound) =>
                {
                    Cache::forget(root);
                    bail!(Changed(path));
                }
                Err(error) => return Err(unreadable(&path, &error)),
            }
        }
        let _ = to.flush();
        frame::read::<Option<String>>(server)?.map_or(Ok(()), |why| Err(anyhow!(why)))
    }

    /// The entry that holds a path of the project: its own, or that of an ignored folder above it.
    pub fn entry_for(&self, path: &Path) -> Option<(&Path, &Entry)> {
        let relative = path.strip_prefix(&self.snapshot.root).ok()?;
        let (path, entry) =
            relative.ancestors().find_map(|path| self.listing.0.get_key_value(path.as_os_str()))?;
        Some((path.as_ref(), entry))
    }

    /// What a node that lacks the project lacks, folders first. Nobody misses a tool's cache.
    pub fn missing_elsewhere(&self) -> Vec<String> {
        let (mut folders, mut files) = (Vec::new(), Vec::new());
        for (path, entry) in self.listing.entries() {
            let whole = Path::new(&self.snapshot.root).join(path);
            let is_missed = || !is_cache(&whole) && path.extension() != Some("egg-info".as_ref());
            match entry {
                Entry::Ignored(Ignored::File) => files.push(shown(path)),
                Entry::Ignored(Ignored::Environment) => folders.push(shown(path) + "/"),
                Entry::Ignored(Ignored::Folder) if is_missed() => folders.push(shown(path) + "/"),
                _ => {}
            }
        }
        // `listed` names only the first few, so all folders count as one item.
        let folders = (!folders.is_empty()).then(|| folders.join(", "));
        folders.into_iter().chain(files).collect()
    }
}

/// A repository that is the home folder itself holds settings, and is no project.
fn root_of(folder: &Path) -> &Path {
    let is_home = |root: &Path| {
        std::env::home_dir().and_then(|home| home.canonicalize().ok()).is_some_and(|at| at == root)
    };
    folder
        .ancestors()
        .find(|root| git::is_root(root))
        .filter(|root| !is_home(root))
        .unwrap_or(folder)
}

/// What git, Rota and Python keep for themselves. Python could take stale bytecode for the copy's.
pub fn is_left_out(name: &OsStr) -> bool {
    let name = name.as_bytes();
    let is_output = |prefix: &[u8]| {
        let id = name.strip_prefix(prefix).and_then(|rest| rest.strip_suffix(b".out"));
        id.is_some_and(|id| id.iter().all(|byte| byte.is_ascii_digit() || b"_-".contains(byte)))
    };
    [".git", COPIES, BYTECODE].iter().any(|own| name == own.as_bytes())
        || name.starts_with(b".rota-")
        || is_output(b"rota-")
        || is_output(b"slurm-")
}

impl<'a> Walk<'a> {
    fn of(root: &'a Path, folder: &'a Path, ignored: &BTreeSet<OsString>) -> Result<Walk<'a>> {
        let (ignored, found) = (ignored.clone(), Vec::new());
        let mut walk = Walk { root, folder, ignored, is_modified: false, found, copied: 0 };
        walk.take_folder(root, false).map(|()| walk)
    }

    fn take_folder(&mut self, folder: &Path, is_ignored: bool) -> Result<()> {
        let entries = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        for entry in entries.map_err(|error| unreadable(folder, &error))? {
            if !is_left_out(&entry.file_name()) {
                self.take(&entry, is_ignored)?;
            }
            ensure!(self.copied <= MAX_ENTRIES, self.too_many());
        }
        Ok(())
    }

    fn take(&mut self, entry: &DirEntry, is_ignored: bool) -> Result<()> {
        let path = entry.path();
        let is_ignored = is_ignored || self.ignored.contains(path.as_os_str());
        let look = || {
            let kind = entry.file_type()?;
            io::Result::Ok(if kind.is_dir() {
                Found::Other(Entry::Folder)
            } else if kind.is_symlink() {
                Found::Other(Entry::Link(self.link_in_copy(&path, &path.read_link()?)))
            } else if is_ignored || !kind.is_file() {
                Found::Other(Entry::Ignored(Ignored::File))
            } else {
                Found::File(entry.metadata()?)
            })
        };
        match look() {
            Ok(Found::Other(Entry::Folder)) => return self.take_subfolder(path, is_ignored),
            Ok(found) => {
                self.copied += usize::from(!is_ignored);
                self.found.push((path, found));
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(unreadable(&path, &error)),
        }
        Ok(())
    }

    fn take_subfolder(&mut self, path: PathBuf, is_ignored: bool) -> Result<()> {
        let holds_job = self.folder.starts_with(&path);
        let kind = if is_environment(&path) { Ignored::Environment } else { Ignored::Folder };
        if !holds_job && (is_ignored || kind == Ignored::Environment) {
            self.found.push((path, Found::Other(Entry::Ignored(kind))));
            return Ok(());
        }
        if let Some(nested) = git::ask(&path)? {
            let nested = nested.answer()?;
            self.is_modified |= nested.is_modified;
            self.ignored.extend(nested.ignored);
        }
        let at = self.found.len();
        self.copied += 1;
        self.found.push((path.clone(), Found::Other(Entry::Folder)));
        self.take_folder(&path, is_ignored)?;
        if !holds_job && self.holds_only_ignored(at + 1) {
            self.found.truncate(at);
            self.found.push((path, Found::Other(Entry::Ignored(Ignored::Folder))));
        }
        Ok(())
    }

    /// A folder such as `data`, of which git keeps at most a placeholder, is ignored as a whole.
    fn holds_only_ignored(&self, from: usize) -> bool {
        let is_ignored = |found: &Found| matches!(found, Found::Other(Entry::Ignored(_)));
        let is_placeholder = |path: &Path| PLACEHOLDERS.iter().any(|name| path.ends_with(name));
        let held = &self.found[from..];
        held.iter().all(|(path, found)| is_ignored(found) || is_placeholder(path))
            && held.iter().any(|(_, found)| is_ignored(found))
    }

    /// A link into the project must lead into the copy, and one out of it to the same place as now.
    fn link_in_copy(&self, link: &Path, target: &Path) -> OsString {
        let folder = link.parent().unwrap_or(link);
        let mut whole = PathBuf::new();
        for part in folder.join(target).components() {
            match part {
                Component::ParentDir => drop(whole.pop()),
                part => whole.push(part),
            }
        }
        let Ok(inside) = whole.strip_prefix(self.root) else { return whole.into() };
        let up = below(self.root, folder).iter().map(|_| OsStr::new(".."));
        up.chain([OsStr::new(".")]).chain(inside).collect::<PathBuf>().components().as_path().into()
    }

    fn check_size(&self) -> Result<()> {
        ensure!(self.found.len() <= MAX_ENTRIES, self.too_many());
        let sizes = self.found.iter().filter_map(|(path, found)| match found {
            Found::File(found) => Some((found.len(), path)),
            Found::Other(_) => None,
        });
        let total = sizes.clone().fold(0, |sum: u64, (size, _)| sum.saturating_add(size));
        if total <= MAX_BYTES {
            return Ok(());
        }
        let rough = |bytes: u64| Mib(bytes.div_ceil(1 << 20)).rough();
        let mut sizes: Vec<_> = sizes.collect();
        sizes.sort_by(|one, other| other.cmp(one));
        let largest = sizes
            .iter()
            .take(5)
            .map(|(size, path)| format!("{} ({})", shown(below(self.root, path)), rough(*size)));
        bail!(
            "{} has {} to copy, and a snapshot takes at most {}. The largest files are {}; {WAY_OUT}",
            shown(self.root),
            rough(total),
            rough(MAX_BYTES),
            listed(largest)
        )
    }

    fn too_many(&self) -> String {
        let mut counts: BTreeMap<&Path, usize> = BTreeMap::new();
        for (path, _) in &self.found {
            let top = below(self.root, path).ancestors().filter(|top| top.file_name().is_some());
            *counts.entry(top.last().unwrap_or(path)).or_default() += 1;
        }
        let fullest = counts.into_iter().filter(|&(_, count)| count > 1).max_by_key(|&(_, n)| n);
        let most = fullest.map_or(String::new(), |(top, _)| format!(", most in {}/", shown(top)));
        let root = shown(self.root);
        format!(
            "{root} has more than the {MAX_ENTRIES} files that a snapshot takes{most}; {WAY_OUT}"
        )
    }
}

fn below<'a>(root: &Path, path: &'a Path) -> &'a Path {
    path.strip_prefix(root).unwrap_or(path)
}

fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy())
}

fn unreadable(path: &Path, error: &io::Error) -> Error {
    anyhow!("cannot read {} for the snapshot: {}", shown(path), sys::reason(error))
}

impl std::fmt::Display for Changed {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} keeps changing while it is copied; have git ignore it", shown(&self.0))
    }
}
