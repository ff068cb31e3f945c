//! The server's store of snapshots: files and listings, each named by its digest.
//!
//! Each user has a store of their own, so nobody learns which files another has. A listing is stored
//! only once all of its files are durable, and its modification time says when it was last needed.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};
use tempfile::{NamedTempFile, TempPath};

use super::{Content, Listing, Verified, hex};
use crate::formats::Record;
use crate::sys;
use crate::wire::frame;
use crate::wire::stored::Object;
use crate::wire::tls::{Digest, digest};

/// In the state folder.
pub const FOLDER: &str = "snapshots";
/// An upload leaves this much of the disk for the server's own records.
const MIN_FREE: u64 = 32 << 20;
const GONE: &str = "the server no longer has its snapshot; submit it again";

/// One user's store.
#[derive(Clone)]
pub struct Objects(PathBuf);

impl Objects {
    pub fn of(state: &Path, user: &str) -> Objects {
        Objects(state.join(FOLDER).join(hex(&digest(user.as_bytes())[..8])))
    }

    pub fn all(state: &Path) -> impl Iterator<Item = Objects> {
        sys::entries(state.join(FOLDER)).map(|entry| Objects(entry.path()))
    }

    pub fn remove_all(&self) -> io::Result<()> {
        if self.0.exists() { fs::remove_dir_all(&self.0) } else { Ok(()) }
    }

    pub fn path(&self, object: Object) -> PathBuf {
        match object {
            Object::Listing(digest) => self.0.join("listings").join(hex(&digest)),
            Object::File(digest) => self.0.join("files").join(hex(&digest)),
        }
    }

    /// Notes that the snapshot is still needed, and says whether it is here.
    pub fn touch(&self, listing: Digest) -> bool {
        let file = File::open(self.path(Object::Listing(listing)));
        file.and_then(|file| file.set_modified(SystemTime::now())).is_ok()
    }

    /// Takes a snapshot from a client, unless it is here already. `admit` is told how many bytes are
    /// new.
    pub fn receive(
        &self,
        wanted: Digest,
        client: &UnixStream,
        admit: impl FnOnce(u64) -> Result<()>,
    ) -> io::Result<()> {
        let is_here = self.touch(wanted);
        frame::write(client, &is_here)?;
        if is_here {
            return Ok(());
        }
        let encoded: Vec<u8> = frame::read(client)?;
        let lacking = self.lacking(wanted, &encoded, admit).map_err(|why| format!("{why:#}"));
        frame::write(client, &lacking)?;
        let Ok(lacking) = lacking else { return Ok(()) };
        let mut from = BufReader::with_capacity(256 << 10, client);
        let mut store = || {
            let mut batch = Vec::new();
            for content in &lacking {
                batch.push(self.stage(Object::File(content.digest), content.verified(&mut from))?);
            }
            commit(batch)?;
            commit(vec![self.stage(Object::Listing(wanted), &encoded[..])?])
        };
        let why = |error| format!("the server cannot store the snapshot: {}", sys::reason(&error));
        frame::write(client, &store().err().map(why))
    }

    fn lacking(
        &self,
        wanted: Digest,
        encoded: &[u8],
        admit: impl FnOnce(u64) -> Result<()>,
    ) -> Result<Vec<Content>> {
        let listing = Listing::decode(encoded)?;
        ensure!(digest(encoded) == wanted, "the snapshot is garbled");
        listing.check()?;
        let mut lacking: BTreeSet<Content> = listing.files().map(|(_, content)| content).collect();
        lacking.retain(|content| !self.path(Object::File(content.digest)).exists());
        // Each file takes whole blocks of the disk.
        let sizes = lacking.iter().map(|content| content.size).chain([encoded.len() as u64]);
        let bytes: u64 = sizes.map(|size| size.next_multiple_of(4096)).sum();
        sys::ensure_folder(&self.0, 0o700)?;
        let has_room = sys::free_bytes(&self.0)? >= bytes + MIN_FREE;
        ensure!(has_room, "the server's disk has no room for the snapshot");
        admit(bytes)?;
        Ok(lacking.into_iter().collect())
    }

    /// Writes an object under a passing name, for [`commit`].
    pub fn stage(&self, object: Object, mut from: impl Read) -> io::Result<(TempPath, PathBuf)> {
        let path = self.path(object);
        let folder = path.parent().unwrap_or(&path);
        sys::ensure_folder(folder, 0o700)?;
        let mut new = NamedTempFile::new_in(folder)?;
        io::copy(&mut from, &mut new)?;
        Ok((new.into_temp_path(), path))
    }

    pub fn listing(&self, listing: Digest) -> Result<Listing> {
        let path = self.path(Object::Listing(listing));
        let bytes = fs::read(&path).ok().filter(|bytes| digest(bytes) == listing);
        let found = bytes.and_then(|bytes| Listing::decode(&bytes).ok());
        self.touch(listing);
        found.context(GONE)
    }

    /// Gives each of a snapshot's files to `take`, in the listing's order. If one is damaged, the
    /// snapshot is dropped, so that the next submission sends it again.
    pub fn read_files(
        &self,
        digest: Digest,
        listing: &Listing,
        mut take: impl FnMut(&Path, Verified<File>) -> io::Result<()>,
    ) -> Result<()> {
        for (path, content) in listing.files() {
            let stored = self.path(Object::File(content.digest));
            match File::open(&stored).and_then(|file| take(path, content.verified(file))) {
                Err(error)
                    if matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::NotFound) =>
                {
                    let _ = fs::remove_file(self.path(Object::Listing(digest)));
                    let _ = fs::remove_file(stored);
                    return Err(anyhow!(GONE));
                }
                other => other?,
            }
        }
        Ok(())
    }

    /// The server's side of [`super::workdir::check_out`].
    pub fn send(&self, digest: Digest, node: &UnixStream) -> Result<()> {
        let listing = self.listing(digest).map_err(|why| why.to_string());
        frame::write(node, &listing)?;
        let mut to = BufWriter::with_capacity(256 << 10, node);
        let listing = listing.map_err(anyhow::Error::msg)?;
        self.read_files(digest, &listing, |_, mut file| io::copy(&mut file, &mut to).map(drop))?;
        Ok(to.flush()?)
    }

    /// Removes the snapshots that have not been needed for this long, and the files that no other
    /// has. No upload may be under way.
    pub fn remove_older(&self, age: Duration) -> Result<()> {
        let (mut kept, mut is_any_gone) = (Vec::new(), false);
        for entry in sys::entries(self.0.join("listings")) {
            if entry.metadata()?.modified()?.elapsed().is_ok_and(|since| since > age) {
                fs::remove_file(entry.path())?;
                is_any_gone = true;
            } else {
                kept.push(entry.path());
            }
        }
        if !is_any_gone {
            return Ok(());
        }
        File::open(self.0.join("listings"))?.sync_all()?;
        let mut needed = BTreeSet::new();
        for path in kept {
            let listing = Listing::decode(&fs::read(path)?).unwrap_or_default();
            needed.extend(listing.files().map(|(_, content)| content.digest));
        }
        let needed: BTreeSet<PathBuf> =
            needed.into_iter().map(|digest| self.path(Object::File(digest))).collect();
        for entry in sys::entries(self.0.join("files")).filter(|e| !needed.contains(&e.path())) {
            fs::remove_file(entry.path())?;
        }
        Ok(())
    }
}

/// Gives staged objects of one folder their names, once their bytes are on the disk.
pub fn commit(batch: Vec<(TempPath, PathBuf)>) -> io::Result<()> {
    let Some(folder) = batch.first().and_then(|(_, path)| path.parent()) else { return Ok(()) };
    let folder = File::open(folder)?;
    for (new, _) in &batch {
        File::open(new)?.sync_data()?;
    }
    for (new, path) in batch {
        new.persist(path)?;
    }
    folder.sync_all()
}
