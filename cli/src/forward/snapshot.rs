//! A snapshot on another cluster: its copy there is `~/.rota/NAME/PROJECT`, laid out as on a node.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use flate2::{Compression, write::GzEncoder};
use rota_core::config::Forward;
use rota_core::job::Job;
use tar::{Builder, EntryType, Header};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::Route;
use super::script::{Script, path_word, quoted};
use crate::payload::{Snapshot, copy_name};
use crate::snapshot::objects::Objects;
use crate::snapshot::workdir::additions;
use crate::snapshot::{COPIES, Entry, Ignored, Listing};
use crate::sys::socket;
use crate::wire::frame;
use crate::wire::link::{Connection, Unavailable};

/// What `remote.sh` prints before an archive. The login's greetings come before it.
const ARCHIVE_MARK: &[u8] = b"rota|archive\n";

const SENDING_TIMEOUT: Duration = Duration::from_secs(600);

/// A snapshot that a job needs on the cluster.
pub struct Delivery {
    pub job: Job,
    pub snapshot: Snapshot,
    pub forward: Forward,
    pub objects: Objects,
}

/// It begins with `~`.
pub fn copy_there(job: &Job, snapshot: &Snapshot) -> PathBuf {
    Path::new("~").join(COPIES).join(copy_name(job)).join(snapshot.folder_name())
}

impl Delivery {
    /// The cluster reads the archive only if it lacks the copy.
    pub async fn send(self, route: &Route) -> Result<(), String> {
        let (objects, digest) = (self.objects.clone(), self.snapshot.listing);
        let listing = spawn_blocking(move || objects.listing(digest)).await;
        // Without its snapshot, the job is refused there for lack of its folder.
        let Ok(Ok(listing)) = listing else { return Ok(()) };
        let script = self.script(&listing);
        let (ours, theirs) = tokio::io::duplex(256 << 10);
        let to = socket::blocking(theirs).map_err(|why| why.to_string())?;
        spawn_blocking(move || self.write_archive(&listing, &to));
        let sent = timeout(SENDING_TIMEOUT, route.stream(script, ours, tokio::io::sink())).await;
        sent.unwrap_or(Err("it took more than 10 minutes".into()))
    }

    fn script(&self, listing: &Listing) -> Script {
        let copy = copy_there(&self.job, &self.snapshot);
        let root = self.forward.path_there(&self.job.spec.user, self.snapshot.root.as_bytes());
        let mut script = Script::new(&self.forward);
        script.line("unpack", [path_word(copy.as_os_str().as_bytes()), path_word(&root)]);
        for (path, entry) in listing.entries() {
            if let Entry::Ignored(kind) = entry {
                let otherwise = if *kind == Ignored::Folder { "mkdir" } else { ":" };
                script.line("reach", [quoted(path.as_os_str().as_bytes()), otherwise.into()]);
            }
        }
        script.line("settle", []);
        script
    }

    fn write_archive(&self, listing: &Listing, to: &UnixStream) -> Result<()> {
        let mut archive = Builder::new(GzEncoder::new(to, Compression::fast()));
        let header = |kind: EntryType, mode: u32, size: u64| {
            let mut header = Header::new_gnu();
            header.set_entry_type(kind);
            header.set_mode(mode);
            header.set_size(size);
            header.set_mtime(self.job.submit.secs());
            header
        };
        let copy = Path::new(self.snapshot.folder_name());
        for (path, text) in additions(&self.snapshot) {
            let mut header = header(EntryType::Regular, 0o644, text.len() as u64);
            archive.append_data(&mut header, path, text.as_bytes())?;
        }
        let mut headers = VecDeque::new();
        for (path, entry) in listing.entries() {
            match entry {
                Entry::Folder => {
                    let mut header = header(EntryType::Directory, 0o755, 0);
                    archive.append_data(&mut header, copy.join(path), io::empty())?
                }
                Entry::Link(target) => archive.append_link(
                    &mut header(EntryType::Symlink, 0o777, 0),
                    copy.join(path),
                    target,
                )?,
                Entry::File { content, is_executable } => {
                    let mode = if *is_executable { 0o755 } else { 0o644 };
                    headers.push_back(header(EntryType::Regular, mode, content.size));
                }
                Entry::Ignored(_) => {}
            }
        }
        self.objects.read_files(self.snapshot.listing, listing, |path, file| {
            let mut header = headers.pop_front().ok_or(io::ErrorKind::UnexpectedEof)?;
            archive.append_data(&mut header, copy.join(path), file)
        })?;
        Ok(archive.into_inner()?.finish().map(drop)?)
    }
}

/// Serves what the job wrote in its copy, as a node would.
pub async fn serve_written(
    route: Route,
    forward: Forward,
    copy: PathBuf,
    client: Connection,
) -> io::Result<()> {
    let mut script = Script::new(&forward);
    script.line("written", [path_word(copy.as_os_str().as_bytes())]);
    let (ours, theirs) = tokio::io::duplex(256 << 10);
    let (from, mut client) = (socket::blocking(theirs)?, socket::blocking(client)?);
    from.set_read_timeout(None)?;
    let passing = crate::sys::on_own_thread(move || {
        let (mut from, mut line) = (BufReader::new(from), Vec::new());
        while line != ARCHIVE_MARK {
            line.clear();
            if from.by_ref().take(4096).read_until(b'\n', &mut line)? == 0 {
                return Ok(Some(client));
            }
        }
        frame::write(&client, &Ok::<u64, Unavailable>(0))?;
        io::copy(&mut from, &mut client).and_then(|_| client.flush()).map(|()| None)
    });
    let why = route.stream(script, tokio::io::empty(), ours).await.err().unwrap_or_default();
    let Some(unanswered) = passing.await.map_err(io::Error::other)?? else { return Ok(()) };
    frame::write(&unanswered, &Err::<u64, _>(Unavailable { not_found: false, why }))
}
