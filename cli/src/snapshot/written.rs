//! Bringing back what a job wrote in its copy.
//!
//! The files travel as a tar archive, since another cluster has nothing else to make them with. One
//! line follows the archive: [`DONE`], or what went wrong.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, ErrorKind, Read, Seek, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use rota_core::words::printable;
use tar::{Archive, Builder, EntryType, Header};

use super::workdir::CopyFolder;
use super::{Content, is_cache, is_environment, is_plain};
use crate::payload::Workdir;
use crate::sys;

pub const DONE: &str = "rota|done";

/// What a fetch has done.
#[derive(Default)]
pub struct Fetched {
    pub new: Vec<PathBuf>,
    /// The files that were here already, with the same bytes.
    pub same: u64,
    /// Each file that differs from the one here, with the name that it got instead.
    pub renamed: Vec<(PathBuf, PathBuf)>,
    /// The links that lead out of their folders, and are not made here.
    pub skipped: Vec<PathBuf>,
}

/// Call it as the job's user.
pub fn send(workdir: &Workdir, to: impl Write) -> io::Result<()> {
    let mut archive = Builder::new(BufWriter::with_capacity(256 << 10, to));
    let mut fault = None;
    let copy = Path::new(&workdir.path);
    for relative in written(workdir, &mut fault) {
        let path = copy.join(&relative);
        let mut header = Header::new_gnu();
        if let Ok(target) = path.read_link() {
            header.set_entry_type(EntryType::Symlink);
            header.set_size(0);
            archive.append_link(&mut header, relative, target)?;
            continue;
        }
        let opened = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&path);
        match opened.and_then(|file| Ok((file.metadata()?, file))) {
            Ok((found, file)) => {
                header.set_metadata(&found);
                let mut bytes = file.take(found.len());
                archive.append_data(&mut header, relative, &mut bytes)?;
                // The archive is spoilt if a running job has cut the file short meanwhile.
                if bytes.limit() > 0 {
                    return Err(ErrorKind::UnexpectedEof.into());
                }
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => fault = Some(unreadable(&path, &error)),
        }
    }
    let mut to = archive.into_inner()?;
    writeln!(to, "{}", fault.as_deref().unwrap_or(DONE))?;
    to.flush()
}

/// The files and links that are new or changed, apart from caches and environments.
fn written(workdir: &Workdir, fault: &mut Option<String>) -> Vec<PathBuf> {
    let copy = CopyFolder::of(workdir);
    if !copy.outer.exists() {
        *fault = Some(format!("its copy {} has been deleted", copy.path.display()));
    }
    let listing = copy.listing();
    let (mut folders, mut files) = (vec![PathBuf::new()], Vec::new());
    while let Some(folder) = folders.pop() {
        let path = copy.path.join(&folder);
        match fs::read_dir(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => *fault = Some(unreadable(&path, &error)),
            Ok(entries) => {
                for entry in entries.flatten().filter(|entry| !is_rotas(entry.file_name().as_ref()))
                {
                    let Ok(kind) = entry.file_type() else { continue };
                    let relative = folder.join(entry.file_name());
                    let listed = listing.0.get(relative.as_os_str());
                    if kind.is_dir() && !is_cache(&entry.path()) && !is_environment(&entry.path()) {
                        folders.push(relative);
                    } else if (kind.is_file()
                        || kind.is_symlink() && !is_in_place(&entry.path(), &relative))
                        && !listed.is_some_and(|made| copy.is_as_made(&relative, made))
                    {
                        files.push(relative);
                    }
                }
            }
        }
    }
    files.sort();
    files
}

/// Whether this is the link that was left when an ignored file or folder moved into the project.
fn is_in_place(link: &Path, relative: &Path) -> bool {
    link.read_link().is_ok_and(|target| target.is_absolute() && target.ends_with(relative))
}

/// Nothing is ever brought into a repository's own folder, where git would run it.
fn is_rotas(path: &Path) -> bool {
    path.iter().any(|name| {
        name == ".git" || name == super::COPIES || name.as_encoded_bytes().starts_with(b".rota-")
    })
}

fn unreadable(path: &Path, error: &io::Error) -> String {
    format!("cannot read {}: {}", path.display(), sys::reason(error))
}

impl Fetched {
    /// Puts an archive's files in `folder`. One whose name is taken by other bytes gets `mark` in its
    /// name.
    pub fn receive(&mut self, from: impl Read, folder: &Path, mark: &str) -> Result<()> {
        const CUT: &str = "the connection broke, or a file changed while it was read; fetch again";
        let (mut archive, mut fault) = (Archive::new(from), None);
        for entry in archive.entries()? {
            let entry = entry.context(CUT)?;
            let relative = entry.path()?.into_owned();
            let relative = relative.strip_prefix(".").unwrap_or(&relative);
            if is_plain(relative) && !is_rotas(relative) {
                let path = folder.join(relative);
                match self.take(entry, &path, mark) {
                    Err(error) if error.kind() == ErrorKind::UnexpectedEof => anyhow::bail!(CUT),
                    Err(error) => {
                        let path = printable(&path.to_string_lossy());
                        fault
                            .get_or_insert(format!("cannot write {path}: {}", sys::reason(&error)));
                    }
                    Ok(()) => {}
                }
            }
        }
        let rest = io::read_to_string(archive.into_inner().take(64 << 10)).context(CUT)?;
        let last = rest.trim_start_matches('\0').trim();
        ensure!(last == DONE, printable(if last.is_empty() { CUT } else { last }));
        fault.map_or(Ok(()), |why: String| Err(anyhow::Error::msg(why)))
    }

    fn take(
        &mut self,
        mut entry: tar::Entry<impl Read>,
        path: &Path,
        mark: &str,
    ) -> io::Result<()> {
        let folder = path.parent().unwrap_or(path);
        let header = entry.header().clone();
        if header.entry_type().is_symlink() {
            let target = entry.link_name()?.unwrap_or_default();
            // A later file could otherwise be written through the link, to anywhere.
            if !is_plain(&target) || is_rotas(&target) {
                self.skipped.push(path.into());
                return Ok(());
            }
            fs::create_dir_all(folder)?;
            let is_same = |at: &Path| at.read_link().is_ok_and(|found| found == target);
            return self.place(path, mark, is_same, |at| symlink(&target, at));
        }
        if !header.entry_type().is_file() {
            return Ok(());
        }
        fs::create_dir_all(folder)?;
        let mode = Permissions::from_mode(header.mode()? & 0o777 | 0o600);
        let mut new =
            tempfile::Builder::new().prefix(".rota-").permissions(mode).tempfile_in(folder)?;
        let size = io::copy(&mut entry, &mut new)?;
        if size < entry.size() {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        // Programs find their latest checkpoint by its time.
        if let Some(time) = UNIX_EPOCH.checked_add(Duration::from_secs(header.mtime()?)) {
            new.as_file().set_modified(time)?;
        }
        let ours = new.reopen()?;
        let is_same = |at: &Path| {
            let read = |mut file: &File| file.rewind().and_then(|()| Content::of(file, size)).ok();
            at.metadata().is_ok_and(|found| found.is_file() && found.len() == size)
                && File::open(at)
                    .is_ok_and(|old| read(&old).is_some_and(|old| read(&ours) == Some(old)))
        };
        self.place(path, mark, is_same, |at| Ok(new.persist_noclobber(at).map(drop)?))
    }

    /// Makes the file under the first of its names that is free, unless an earlier one has it.
    fn place(
        &mut self,
        path: &Path,
        mark: &str,
        is_same: impl Fn(&Path) -> bool,
        make: impl FnOnce(&Path) -> io::Result<()>,
    ) -> io::Result<()> {
        let (mut name, mut count) = (path.to_owned(), 0);
        while name.symlink_metadata().is_ok() {
            if is_same(&name) {
                self.same += 1;
                return Ok(());
            }
            count += 1;
            let mut marked = path.file_stem().unwrap_or_default().to_owned();
            marked.push(if count == 1 { format!(".{mark}") } else { format!(".{mark}-{count}") });
            if let Some(extension) = path.extension() {
                marked.push(".");
                marked.push(extension);
            }
            name.set_file_name(marked);
        }
        make(&name)?;
        if count == 0 {
            self.new.push(name);
        } else {
            self.renamed.push((path.into(), name));
        }
        Ok(())
    }
}
