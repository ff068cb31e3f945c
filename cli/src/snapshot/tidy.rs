//! What becomes of a copy that no run uses. All of this runs as the job's user.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::capture::is_left_out;
use super::workdir::{CopyFolder, additions};
use super::{BYTECODE, Entry, git, is_cache, is_environment};
use crate::payload::Snapshot;
use crate::sys;

impl CopyFolder {
    /// Takes a run's mark off the copy. After the last run, what is new and ignored moves into the
    /// project, as it would have been written there had its folder existed. A link takes its place.
    pub fn release(&self, snapshot: &Snapshot, has_project: bool, holder: &str) -> io::Result<()> {
        fs::remove_file(self.own("runs").join(holder))?;
        if !has_project || self.is_in_use()? {
            return Ok(());
        }
        let _lock = self.lock()?;
        let (root, new) = (Path::new(&snapshot.root), self.new_entries());
        if self.is_in_use()? || new.is_empty() {
            return Ok(());
        }
        for relative in git::ignored_among(root, &new)? {
            let (from, to) = (self.path.join(&relative), root.join(&relative));
            if fits_into(&from, &to) && move_into(&from, &to).is_ok() {
                symlink(to, from)?;
            }
        }
        Ok(())
    }

    pub fn is_in_use(&self) -> io::Result<bool> {
        Ok(fs::read_dir(self.own("runs"))?.next().is_some())
    }

    /// The files and folders that the job has made in the snapshot's folders. A folder's path ends in a
    /// slash, since git's rules tell the two apart.
    fn new_entries(&self) -> Vec<PathBuf> {
        let listing = self.listing();
        let folders = listing.entries().filter(|(_, entry)| **entry == Entry::Folder);
        let mut new = Vec::new();
        for folder in folders.map(|(path, _)| path).chain([Path::new("")]) {
            for entry in sys::entries(self.path.join(folder)) {
                let relative = folder.join(entry.file_name());
                if is_left_out(&entry.file_name()) || listing.0.contains_key(relative.as_os_str()) {
                    continue;
                }
                let (Ok(kind), path) = (entry.file_type(), entry.path()) else { continue };
                if kind.is_file() {
                    new.push(relative);
                } else if kind.is_dir() && !is_cache(&path) && !is_environment(&path) {
                    new.push(relative.join(""));
                }
            }
        }
        new
    }

    /// Takes the snapshot's own files out of the copy, unless a run uses it.
    pub fn prune(&self, snapshot: &Snapshot) -> io::Result<()> {
        let _lock = self.lock()?;
        if self.is_in_use()? {
            return Ok(());
        }
        for entry in sys::entries(self.own("")) {
            if entry.file_name().as_encoded_bytes().starts_with(b"whole-") {
                fs::remove_file(entry.path())?;
            }
        }
        let real = self.path.canonicalize()?;
        let top = (OsString::new(), Entry::Folder);
        let listing = self.listing();
        for (relative, entry) in listing.entries().rev().chain([(top.0.as_ref(), &top.1)]) {
            let path = real.join(relative);
            let parent = path.parent().unwrap_or(&path);
            // The job may have put a link in the place of a folder.
            if !parent.canonicalize().is_ok_and(|found| found == parent) {
                continue;
            }
            if self.is_as_made(relative, entry) {
                fs::remove_file(path)?;
            } else if path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                let _ = fs::remove_dir_all(path.join(BYTECODE));
                let _ = fs::remove_dir(path);
            }
        }
        let git = additions(snapshot).into_iter().map(|(path, _)| self.outer.join(path));
        for path in git.chain(git::MADE.map(|name| self.path.join(name))) {
            let _ = fs::remove_file(&path);
            let folders = path.ancestors().skip(1).take_while(|folder| *folder != self.outer);
            let _ = folders.map(fs::remove_dir).find(Result::is_err);
        }
        for entry in sys::entries(&self.outer) {
            let neighbour = Path::new(&snapshot.root).with_file_name(entry.file_name());
            if entry.path().read_link().is_ok_and(|target| target == neighbour) {
                fs::remove_file(entry.path())?;
            }
        }
        // The folder that held the copy stays, to show that nobody has deleted any results.
        fs::remove_dir_all(self.own(""))
    }
}

/// Whether a move would overwrite nothing. Two folders can be merged.
fn fits_into(from: &Path, to: &Path) -> bool {
    to.symlink_metadata().is_err()
        || !from.is_symlink()
            && from.is_dir()
            && to.is_dir()
            && sys::entries(from).all(|entry| fits_into(&entry.path(), &to.join(entry.file_name())))
}

fn move_into(from: &Path, to: &Path) -> io::Result<()> {
    if !to.is_dir() {
        return fs::rename(from, to);
    }
    for entry in sys::entries(from) {
        move_into(&entry.path(), &to.join(entry.file_name()))?;
    }
    fs::remove_dir(from)
}
