//! The kept output of `rota run`: a file of frames, each with its stream.
//!
//! The client reads the file itself and is only told when it has grown. So a client that is slow,
//! late or dead neither holds the job up nor makes it lose anything.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::net::{SendFlags, send};

use super::protocol::{FromSupervisor, Stream};
use super::spawn::Identity;
use crate::wire::frame;

/// How much is kept of a job whose client has gone.
const MOST_UNHEARD: u64 = 1 << 30;
/// A capture that is not small leaves this much of the disk to the server.
const KEEP_FREE: u64 = 64 << 20;
const SMALL: u64 = 1 << 20;

/// The connections of attached clients.
#[derive(Clone, Default)]
pub struct Audience(Arc<Mutex<Vec<UnixStream>>>);

#[derive(Clone)]
pub struct Capture {
    file: Arc<Mutex<File>>,
    audience: Audience,
    /// While the job runs, a full disk makes it wait instead of losing its output.
    patient: Arc<AtomicBool>,
    dropping: Arc<AtomicBool>,
}

impl Audience {
    pub fn add(&self, client: UnixStream) {
        if let Ok(mut clients) = self.0.lock() {
            clients.push(client);
        }
    }

    fn is_empty(&self) -> bool {
        self.0.lock().is_ok_and(|clients| clients.is_empty())
    }

    /// Never waits. A client whose buffer is full has enough unread news already.
    pub fn tell(&self, news: &FromSupervisor) {
        if let (Ok(mut clients), Ok(frame)) = (self.0.lock(), frame::encode(news)) {
            let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
            clients.retain(|client| send(client, &frame, flags) != Err(rustix::io::Errno::PIPE));
        }
    }
}

impl Capture {
    pub fn open(path: &Path, identity: &Identity, audience: Audience) -> io::Result<Capture> {
        let file = File::options().create(true).append(true).mode(0o600).open(path)?;
        identity.give(&file)?;
        Ok(Capture {
            file: Arc::new(Mutex::new(file)),
            audience,
            patient: Arc::new(true.into()),
            dropping: Arc::default(),
        })
    }

    pub fn write(&self, stream: Stream, bytes: &[u8]) {
        let Ok(mut file) = self.file.lock() else { return };
        let whole = file.metadata().map_or(0, |found| found.len());
        let unheard = whole > MOST_UNHEARD && self.audience.is_empty();
        let (stream, bytes) = match (unheard, self.dropping.swap(unheard, Ordering::Relaxed)) {
            (false, _) => (stream, bytes),
            (true, false) => {
                (Stream::Err, &b"\nrota: past 1G, output is not kept; use --output\n"[..])
            }
            (true, true) => return,
        };
        let Ok(frame) = frame::encode(&(stream, bytes.to_vec())) else { return };
        let crowds_state = |file: &File| {
            whole > SMALL
                && rustix::fs::fstatvfs(file)
                    .is_ok_and(|disk| disk.f_bavail * disk.f_frsize < KEEP_FREE)
        };
        while crowds_state(&file) || file.write_all(&frame).is_err() {
            if file.set_len(whole).is_err() || !self.patient.load(Ordering::Relaxed) {
                return;
            }
            std::thread::sleep(Duration::from_millis(200));
        }
        self.audience.tell(&FromSupervisor::Grew);
    }

    pub fn stop_waiting_for_space(&self) {
        self.patient.store(false, Ordering::Relaxed);
    }
}

/// Writes the whole frames in a piece of a capture to our own streams, or all to the one given, and
/// says how many bytes they took.
pub fn replay(piece: &[u8], to: Option<Stream>) -> io::Result<usize> {
    let (mut rest, mut used) = (piece, 0);
    while let Ok((stream, bytes)) = frame::read::<(Stream, Vec<u8>)>(&mut rest) {
        to.unwrap_or(stream).write(&bytes)?;
        used = piece.len() - rest.len();
    }
    Ok(used)
}

impl Stream {
    /// Writes to this process's stream of the same name.
    pub fn write(self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Stream::Out => io::stdout().write_all(bytes).and_then(|()| io::stdout().flush()),
            Stream::Err => io::stderr().write_all(bytes),
        }
    }
}
