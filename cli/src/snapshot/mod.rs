//! `--snapshot`: a project as it was at submission.
//!
//! The client lists the project (`capture`), and sends the server the files that it lacks
//! (`objects`). A node makes a copy to run in (`workdir`) and points the launch at it (`relocate`).
//! `rota fetch` brings back what the job wrote there (`written`). All of it blocks, so a server or
//! a node runs it on other threads than their own.

mod cache;
pub mod capture;
mod git;
pub mod objects;
pub mod relocate;
mod tidy;
pub mod workdir;
pub mod written;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, ErrorKind, Read};
use std::path::{Component, Path};

use anyhow::{Result, ensure};
use sha2::{Digest as _, Sha256};

use crate::formats::{Record, frozen};
use crate::wire::tls::Digest;

pub const MAX_BYTES: u64 = 256 << 20;
pub const MAX_ENTRIES: usize = 50_000;

/// The folder, in a project or a home, that holds the copies.
pub const COPIES: &str = ".rota";
const BYTECODE: &str = "__pycache__";

/// A project's entries, by their paths below its root.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Listing(pub BTreeMap<OsString, Entry>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    File { content: Content, is_executable: bool },
    Link(OsString),
    Folder,
    Ignored(Ignored),
}

/// What is left where it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ignored {
    File,
    Folder,
    /// A virtual environment or a conda environment.
    Environment,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Content {
    pub digest: Digest,
    pub size: u64,
}

frozen! {
    struct Listing(BTreeMap<OsString, Entry>);
    enum Entry {
        File { content: Content, is_executable: bool }, Link(target: OsString), Folder,
        Ignored(kind: Ignored)
    }
    enum Ignored { File, Folder, Environment }
    struct Content { digest: Digest, size: u64 }
}

impl Record for Listing {}

impl Listing {
    pub fn entries(&self) -> impl DoubleEndedIterator<Item = (&Path, &Entry)> {
        self.0.iter().map(|(path, entry)| (Path::new(path), entry))
    }

    pub fn files(&self) -> impl Iterator<Item = (&Path, Content)> {
        self.entries().filter_map(|(path, entry)| match entry {
            Entry::File { content, .. } => Some((path, *content)),
            _ => None,
        })
    }

    /// Refuses a listing that no client of Rota's would have made.
    fn check(&self) -> Result<()> {
        let bytes = self.files().fold(0, |sum: u64, (_, file)| sum.saturating_add(file.size));
        ensure!(bytes <= MAX_BYTES && self.0.len() <= MAX_ENTRIES, "the snapshot is too large");
        let is_in_folder = |path: &Path| {
            let parent = path.parent().unwrap_or(path).as_os_str();
            is_plain(path) && (parent.is_empty() || self.0.get(parent) == Some(&Entry::Folder))
        };
        ensure!(self.entries().all(|(path, _)| is_in_folder(path)), "the snapshot is garbled");
        Ok(())
    }
}

/// Whether a path leads only downwards.
fn is_plain(path: &Path) -> bool {
    path.file_name().is_some() && path.components().all(|part| matches!(part, Component::Normal(_)))
}

/// Tools mark their caches with a file, and make them again when they are missing.
fn is_cache(folder: &Path) -> bool {
    folder.ends_with(BYTECODE) || folder.join("CACHEDIR.TAG").exists()
}

fn is_environment(folder: &Path) -> bool {
    folder.join("pyvenv.cfg").exists() || folder.join("conda-meta").exists()
}

impl Content {
    /// A file that grows meanwhile, as a log does, counts only up to `size`.
    fn of(source: impl Read, size: u64) -> io::Result<Content> {
        let mut hasher = Sha256::new();
        let size = io::copy(&mut source.take(size), &mut hasher)?;
        Ok(Content { digest: hasher.finalize().into(), size })
    }

    /// Gives this content's bytes from `source`, and fails with `InvalidData` if they are others.
    pub fn verified<R: Read>(self, source: R) -> Verified<R> {
        Verified { source: source.take(self.size), hasher: Sha256::new(), digest: self.digest }
    }
}

pub struct Verified<R> {
    source: io::Take<R>,
    hasher: Sha256,
    digest: Digest,
}

impl<R: Read> Read for Verified<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.source.read(buffer)?;
        self.hasher.update(&buffer[..count]);
        let is_end = self.source.limit() == 0 || count == 0 && !buffer.is_empty();
        if is_end && self.hasher.clone().finalize()[..] != self.digest {
            return Err(io::Error::new(ErrorKind::InvalidData, "a file is not what it was"));
        }
        Ok(count)
    }
}

pub fn hex(bytes: &[u8]) -> String {
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect()
}
