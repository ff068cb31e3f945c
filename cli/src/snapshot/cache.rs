//! What a project's last snapshot found, in the user's own cache folder: the files' digests, so that
//! unchanged files are not read, and what git ignored. Without it, a snapshot only takes longer.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::{Content, hex};
use crate::instance::xdg_folder;
use crate::sys;
use crate::wire::frame;
use crate::wire::tls::{Digest, digest};

/// A file's inode number, size and two times. Any change to the file changes its `ctime`.
type Stamp = [u8; 32];

pub struct Cache {
    file: Option<PathBuf>,
    pub ignored: Option<BTreeSet<OsString>>,
    known: HashMap<Stamp, Digest>,
    /// Each stamp that holds now, followed by its digest.
    kept: Vec<[u8; 32]>,
    has_news: bool,
    began: SystemTime,
}

impl Cache {
    pub fn load(root: &Path) -> Cache {
        let name = hex(&digest(format!("{} {root:?}", sys::host_name()).as_bytes())[..16]);
        let folder = xdg_folder("XDG_CACHE_HOME", ".cache").ok();
        let file = folder.map(|folder| folder.join("rota").join(name));
        let bytes = file.as_ref().and_then(|file| fs::read(file).ok()).unwrap_or_default();
        let mut bytes = &bytes[..];
        let ignored = frame::read(&mut bytes).ok();
        let pairs = bytes.as_chunks::<32>().0.as_chunks::<2>().0;
        let known = pairs.iter().map(|&[stamp, digest]| (stamp, digest)).collect();
        Cache { file, ignored, known, kept: Vec::new(), has_news: false, began: SystemTime::now() }
    }

    pub fn content(&mut self, path: &Path, found: &Metadata) -> io::Result<Content> {
        let nanoseconds = |secs: i64, part: i64| (secs << 30 | part) as u64;
        let changed = nanoseconds(found.ctime(), found.ctime_nsec());
        let written = nanoseconds(found.mtime(), found.mtime_nsec());
        let mut stamp = Stamp::default();
        stamp.copy_from_slice(
            [found.ino(), found.len(), written, changed].map(u64::to_le_bytes).as_flattened(),
        );
        if let Some(&digest) = self.known.get(&stamp) {
            self.kept.extend([stamp, digest]);
            return Ok(Content { digest, size: found.len() });
        }
        let content = Content::of(File::open(path)?, found.len())?;
        if content.size == found.len() && self.has_settled(found) {
            self.kept.extend([stamp, content.digest]);
            self.has_news = true;
        }
        Ok(content)
    }

    /// A file could change again within the same tick of the file system's clock, and keep its stamp.
    fn has_settled(&self, found: &Metadata) -> bool {
        let tick = Duration::from_millis(if found.ctime_nsec() == 0 { 2000 } else { 20 });
        let changed = Duration::new(found.ctime().max(0) as u64, found.ctime_nsec() as u32);
        self.began.duration_since(UNIX_EPOCH).is_ok_and(|now| changed + tick < now)
    }

    pub fn save(self, ignored: BTreeSet<OsString>) -> io::Result<()> {
        let Some((file, folder)) = self.file.as_deref().and_then(|f| Some((f, f.parent()?))) else {
            return Ok(());
        };
        if self.has_news || self.ignored.as_ref() != Some(&ignored) {
            sys::ensure_folder(folder, 0o700)?;
            let mut new = tempfile::NamedTempFile::new_in(folder)?;
            frame::write(&mut new, &ignored)?;
            new.write_all(self.kept.as_flattened())?;
            new.persist(file)?;
        }
        Ok(())
    }

    pub fn forget(root: &Path) {
        if let Some(file) = Cache::load(root).file {
            let _ = fs::remove_file(file);
        }
    }
}
