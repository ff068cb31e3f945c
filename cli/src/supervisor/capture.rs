//! The kept output of `rota run`: a file of frames, each with its stream.
//!
//! The client reads the file itself and is only told when it has grown, so a client that is late or
//! dead does not hold the job up. The file has a budget. Past that, a hole is punched in its
//! middle, and a small file beside it says where. Only while a client is passing the output to a
//! pipe does the job wait for it instead, as it would for the pipe.

use std::collections::VecDeque;
use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rota_core::job::Pipes;
use rustix::fs::{FallocateFlags, fallocate, fstatvfs};
use rustix::net::{SendFlags, send};

use super::CLIENT_TIMEOUT;
use super::spawn::Identity;
use crate::sys::{self, locked};
use crate::wire::frame;
use crate::wire::link::Piece;
use crate::wire::run::{FromSupervisor, Stream};

/// A capture's budget is a tenth of the disk's free space, within these bounds.
const MAX_KEPT: u64 = 1 << 30;
const MIN_KEPT: u64 = 1 << 20;
/// With less free than this, each capture has the least budget.
const MIN_FREE: u64 = 64 << 20;
/// The least distance between two places where a hole may end.
const STRIDE: u64 = 32 << 10;
/// How much waits in memory while the disk is full.
const MAX_UNWRITTEN: usize = 16 << 20;
const PAUSE: Duration = Duration::from_millis(10);

/// The clients of `rota run` that are told when the capture grows.
#[derive(Clone, Default)]
pub struct AttachedClients {
    clients: Arc<Mutex<Vec<UnixStream>>>,
    /// The offset up to which the output has been read.
    read: Arc<AtomicU64>,
}

#[derive(Clone)]
pub struct Capture {
    log: Arc<Mutex<Log>>,
    attached: AttachedClients,
    pipes: Pipes,
    is_terminal: bool,
    opened: Instant,
    has_ended: Arc<AtomicBool>,
}

struct Log {
    file: File,
    path: PathBuf,
    size: u64,
    hole: Option<Range<u64>>,
    /// Where some of the frames after the hole begin.
    marks: VecDeque<u64>,
    /// Frames for which the disk has had no room.
    unwritten: Vec<u8>,
    is_dropping: bool,
    has_lost_output: bool,
    unused: Pipes,
}

impl AttachedClients {
    pub fn add(&self, client: UnixStream) {
        locked(&self.clients).push(client);
    }

    pub fn note_read(&self, offset: u64) {
        self.read.fetch_max(offset, Ordering::Relaxed);
    }

    /// Never waits. A client whose buffer is full has enough unread messages already.
    pub fn tell(&self, message: &FromSupervisor) {
        if let Ok(frame) = frame::encode(message) {
            let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
            locked(&self.clients)
                .retain(|client| send(client, &frame, flags) != Err(rustix::io::Errno::PIPE));
        }
    }
}

impl Capture {
    pub fn open(
        path: &Path,
        identity: &Identity,
        attached: AttachedClients,
        pipes: Pipes,
        is_terminal: bool,
    ) -> io::Result<Capture> {
        let file = File::options().create(true).append(true).mode(0o600).open(path)?;
        identity.give(&file)?;
        let log = Log {
            size: file.metadata()?.len(),
            file,
            path: path.into(),
            hole: hole_of(path),
            marks: VecDeque::new(),
            unwritten: Vec::new(),
            is_dropping: false,
            has_lost_output: false,
            unused: Pipes::ALL,
        };
        let log = Arc::new(Mutex::new(log));
        Ok(Capture {
            log,
            attached,
            pipes,
            is_terminal,
            opened: Instant::now(),
            has_ended: Arc::default(),
        })
    }

    /// Adds some of the job's own output.
    pub fn write(&self, stream: Stream, bytes: &[u8]) {
        let mut log = locked(&self.log);
        match stream {
            Stream::Out => log.unused.output = false,
            Stream::Err => log.unused.errors = false,
        }
        log.append(stream, bytes);
        loop {
            self.attached.tell(&FromSupervisor::Grew);
            // A client has a moment to attach.
            let has_reader = self.pipes.output
                && (self.opened.elapsed() < CLIENT_TIMEOUT
                    || !locked(&self.attached.clients).is_empty());
            let read =
                if has_reader { self.attached.read.load(Ordering::Relaxed) } else { u64::MAX };
            if log.keep_to_budget(read) || self.has_ended.load(Ordering::Relaxed) {
                return;
            }
            std::thread::sleep(PAUSE);
        }
    }

    /// How much has been written, dropped parts included.
    pub fn size(&self) -> u64 {
        locked(&self.log).size
    }

    /// Adds a line of the supervisor's.
    pub fn remark(&self, text: &str) {
        // A client keeps its terminal raw, where a line feed alone does not return the cursor.
        let end = if self.is_terminal { "\r\n" } else { "\n" };
        locked(&self.log).append(Stream::Err, format!("rota: {text}{end}").as_bytes());
        self.attached.tell(&FromSupervisor::Grew);
    }

    pub fn stop_waiting_for_reader(&self) {
        self.has_ended.store(true, Ordering::Relaxed);
    }

    /// Says which streams the job has not written to, and whether a pipe has missed any output.
    pub fn close(&self) -> (Pipes, bool) {
        let mut log = locked(&self.log);
        let began = Instant::now();
        while !log.flush() && began.elapsed() < CLIENT_TIMEOUT {
            std::thread::sleep(10 * PAUSE);
        }
        (log.unused, self.pipes.output && (log.has_lost_output || !log.unwritten.is_empty()))
    }
}

impl Log {
    fn append(&mut self, stream: Stream, bytes: &[u8]) {
        let is_full = self.unwritten.len() > MAX_UNWRITTEN && !self.flush();
        let (stream, bytes) = match (is_full, std::mem::replace(&mut self.is_dropping, is_full)) {
            (false, _) => (stream, bytes),
            (true, false) => {
                (Stream::Err, &b"\nrota: output was dropped here, since the disk was full\n"[..])
            }
            (true, true) => return,
        };
        self.has_lost_output |= is_full;
        self.unwritten.extend(frame::encode(&(stream, bytes.to_vec())).unwrap_or_default());
        self.flush();
    }

    /// Says whether all is written.
    fn flush(&mut self) -> bool {
        if self.file.write_all(&self.unwritten).is_err() {
            let _ = self.file.set_len(self.size);
            return false;
        }
        if self.marks.back().is_none_or(|&last| self.size >= last + STRIDE) {
            self.marks.push_back(self.size);
        }
        self.size += self.unwritten.len() as u64;
        self.unwritten.clear();
        true
    }

    /// Drops from the middle, but nothing past `read`. Says whether that has sufficed.
    fn keep_to_budget(&mut self, read: u64) -> bool {
        let kept =
            self.size - self.hole.as_ref().map_or(0, |hole| hole.end - hole.start).min(self.size);
        if kept <= MIN_KEPT {
            return true;
        }
        let free = fstatvfs(&self.file).map_or(0, |disk| disk.f_bavail * disk.f_frsize);
        let budget = if free < MIN_FREE { MIN_KEPT } else { ((free + kept) / 10).min(MAX_KEPT) };
        if kept <= budget {
            return true;
        }
        let past = |offset: u64| self.marks.partition_point(|&mark| mark < offset);
        let head =
            self.hole.as_ref().map(|hole| hole.start).or(self.marks.get(past(budget / 2)).copied());
        let Some(head) = head else { return true };
        let tail = budget.saturating_sub(head).max(MIN_KEPT / 2);
        // A little more than needed goes, so that most writes make no hole.
        let wanted = self.size.saturating_sub(tail - tail / 8);
        let end = wanted.min(read);
        let passed = past(end.saturating_add(1));
        let last = self.marks.drain(..passed).next_back();
        if let Some(end) = last.filter(|&end| end > head) {
            self.punch(head..end);
        } else if self.hole.is_none() && last == Some(head) {
            self.marks.push_front(head);
        }
        wanted <= read
    }

    /// The hole is announced first, so that no reader takes its zeros for frames.
    fn punch(&mut self, hole: Range<u64>) {
        let announce = || {
            let file = sys::open_to_overwrite(&hole_path(&self.path))?;
            file.set_permissions(Permissions::from_mode(0o644))?;
            file.write_all_at(&[hole.start.to_le_bytes(), hole.end.to_le_bytes()].concat(), 0)
        };
        if announce().is_ok() {
            let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            let _ = fallocate(&self.file, flags, hole.start, hole.end - hole.start);
        }
        self.hole = Some(hole);
    }
}

fn hole_path(capture: &Path) -> PathBuf {
    capture.with_added_extension("hole")
}

fn hole_of(capture: &Path) -> Option<Range<u64>> {
    let bytes = std::fs::read(hole_path(capture)).ok()?;
    let (start, end) = bytes.split_first_chunk()?;
    Some(u64::from_le_bytes(*start)..u64::from_le_bytes(end.try_into().ok()?))
        .filter(|hole| !hole.is_empty())
}

pub fn remove(capture: &Path) {
    let _ = std::fs::remove_file(capture);
    let _ = std::fs::remove_file(hole_path(capture));
}

/// Up to 1M of an output file from `offset` on. A capture's path is given, for its hole.
pub fn piece_of(file: &File, capture: Option<&Path>, offset: u64) -> io::Result<Piece> {
    let (size, mut bytes) = sys::piece_of(file, offset)?;
    let hole = capture.and_then(hole_of).filter(|hole| offset < hole.end && hole.end <= size);
    let mut resumes_at = None;
    if let Some(hole) = hole {
        bytes.truncate(hole.start.saturating_sub(offset).try_into().unwrap_or(usize::MAX));
        resumes_at = (offset >= hole.start).then_some(hole.end);
    }
    Ok(Piece { size, bytes, resumes_at })
}

/// Where the first whole frame begins in a piece that was cut blindly, or else the piece's length.
/// Output may look like one frame by chance, but not like a row of them.
pub fn first_frame(piece: &[u8]) -> usize {
    let begins_row = |mut rest: &[u8]| {
        let mut count = 0;
        while let Some((header, body)) = rest.split_first_chunk() {
            let length = u32::from_le_bytes(*header) as usize;
            let Some((body, later)) = body.split_at_checked(length) else {
                return count > 0 && length <= frame::MAX_FRAME_BYTES;
            };
            if frame::decode::<(Stream, Vec<u8>)>(body).is_err() {
                return false;
            }
            (rest, count) = (later, count + 1);
        }
        count > 0
    };
    (0..piece.len()).find(|&at| begins_row(&piece[at..])).unwrap_or(piece.len())
}

/// Passes on the whole frames in a piece of a capture, and says how many bytes they took.
pub fn replay(
    piece: &[u8],
    mut write: impl FnMut(Stream, &[u8]) -> io::Result<()>,
) -> io::Result<usize> {
    let (mut rest, mut used) = (piece, 0);
    while let Ok((stream, bytes)) = frame::read::<(Stream, Vec<u8>)>(&mut rest) {
        write(stream, &bytes)?;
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
