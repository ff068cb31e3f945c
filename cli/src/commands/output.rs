//! Reading a job's output, wherever its nodes keep it. On this host the client reads the file
//! itself, with the user's own rights.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::mpsc::Sender;

use anyhow::{Context, Result, anyhow};
use rota_core::job::Job;
use rota_core::units::Mib;
use rota_core::words::{Name, printable};

use super::lines::{Labeller, last_lines};
use crate::client::Client;
use crate::node::capture_path;
use crate::payload::Mode;
use crate::supervisor::capture::{first_frame, piece_of, replay};
use crate::sys::terminal_modes::Modes;
use crate::wire::link::{Piece, Unavailable, disconnect_reason};
use crate::wire::run::Stream;
use crate::wire::{Detail, Place, Private, Target, frame};

/// How much of a file's end is read at first for its last lines.
const FIRST_WINDOW: u64 = 64 << 10;
/// How much is read at most, unless very many lines are wanted. Progress bars can fill gigabytes
/// without ending a line.
const MAX_WINDOW: u64 = 32 << 20;

/// A job's output, and how much of it has been printed.
pub struct Output {
    client: Client,
    /// Where a capture's two streams go, if not each to its own.
    to: Option<Stream>,
    /// By node, and by whether it is the file of standard error.
    logs: BTreeMap<(Name, bool), Log>,
    /// Some of the output could not be printed.
    pub is_incomplete: bool,
    /// Gets each offset that this node's capture has been read up to.
    pub progress: Option<(Name, Sender<u64>)>,
    /// The next copy prints only this many lines of what each file holds.
    pub tail: Option<usize>,
    /// Put before each line.
    pub label: Option<String>,
    /// The modes that the output has switched the terminal to, if they are followed.
    pub modes: Option<Modes>,
}

#[derive(Default)]
struct Log {
    source: Option<(LogSource, u64)>,
    offset: u64,
    /// The file's inode number and first bytes, which show when several nodes share it.
    identity: Option<(u64, Vec<u8>)>,
    /// Nothing more will be read from this node.
    is_done: bool,
    /// The offset was chosen blindly, and may lie within one of a capture's frames.
    is_mid_frame: bool,
    /// While the last lines are sought, what is read goes here.
    held: Option<Vec<u8>>,
    labeller: Labeller,
}

enum LogSource {
    Here(File),
    Elsewhere(UnixStream),
}

pub fn private_of(Detail { job, private, .. }: &Detail) -> Result<&Private> {
    private.as_ref().with_context(|| {
        format!(
            "only its owner ({}) or an admin may read the output of job {}; at a node, even they \
             can read only that node's jobs, unless its `speaks_for` names them",
            job.spec.user,
            job.label()
        )
    })
}

impl Output {
    pub fn new(client: &Client, to: Option<Stream>) -> Output {
        let client = client.clone();
        Output {
            client,
            to,
            logs: BTreeMap::new(),
            is_incomplete: false,
            progress: None,
            tail: None,
            label: None,
            modes: None,
        }
    }

    /// Lets go of files and connections. A later copy opens them again.
    pub fn close(&mut self) {
        for log in self.logs.values_mut() {
            log.source = None;
        }
    }

    /// Prints the labelled lines that have not been ended.
    pub fn flush(&mut self) -> io::Result<()> {
        let Some(label) = &self.label else { return Ok(()) };
        self.logs.values_mut().try_for_each(|log| Stream::Out.write(&log.labeller.finish(label)))
    }

    /// An output file that is open on this host, to be watched for writes.
    pub fn local_file(&self) -> Option<&File> {
        self.logs.values().find_map(|log| match &log.source {
            Some((LogSource::Here(file), _)) => Some(file),
            _ => None,
        })
    }

    /// Prints what is new. With `is_last_read`, what cannot be read is an error.
    pub fn copy(&mut self, detail: &Detail, is_last_read: bool) -> Result<()> {
        let private = private_of(detail)?;
        let job = &detail.job;
        let mut failure = None;
        let tail = self.tail.take();
        // Only a job's first node writes a file of errors.
        let first = private.places.iter().find(|place| place.in_last_run);
        let errors = first
            .zip(private.error_file.as_ref())
            .filter(|(place, file)| Some(*file) != place.output_file.as_ref());
        let outputs = private.places.iter().map(|place| (place, None));
        for (place, errors) in outputs.chain(errors.map(|(place, file)| (place, Some(file)))) {
            let key = (place.node.clone(), errors.is_some());
            let mut log = self.logs.remove(&key).unwrap_or_default();
            let is_remote = rota_core::job::forwarding_partition(&place.node).is_some();
            let is_capture = private.command.mode != Mode::Batch && !is_remote;
            let path = if is_capture {
                capture_path(&self.client.instance.state(), job.id)
            } else {
                errors.or(place.output_file.as_ref()).map(PathBuf::from).unwrap_or_default()
            };
            // An open connection looks at another cluster only now and then, so a new one is made.
            if is_remote && job.state().is_final() {
                log.source = None;
            }
            let target = if errors.is_some() { Target::Errors } else { Target::Output };
            let log_file = LogFile { job, place, path: &path, is_capture, target };
            // A connection that has been open for a while may have died, so it gets a second try.
            let was_open = log.source.is_some();
            let mut outcome = match tail {
                Some(count) => self.copy_tail(&mut log, &log_file, count)?,
                None => self.copy_from(&mut log, &log_file)?,
            };
            if outcome.is_err() && was_open {
                outcome = self.copy_from(&mut log, &log_file)?;
            }
            log.is_done |= outcome.is_err() && !place.in_last_run;
            if let Err(why) = outcome
                && is_last_read
                && place.in_last_run
            {
                let is_yet_to_come = why.not_found && job.current_run().is_some();
                if !is_yet_to_come {
                    failure = Some(log_file.read_error(&why));
                }
            }
            self.logs.insert(key, log);
        }
        failure.map_or(Ok(()), Err)
    }

    /// Reads ever more of the file's end, until that holds its last lines.
    fn copy_tail(
        &mut self,
        log: &mut Log,
        log_file: &LogFile,
        count: usize,
    ) -> io::Result<Result<(), Unavailable>> {
        let (inode, Piece { size, bytes: first, .. }) = match self.next_piece(log, log_file) {
            Ok(found) => found,
            Err(why) => return Ok(Err(why)),
        };
        if !log_file.is_capture && !first.is_empty() && self.take_over(log, inode, &first) {
            return self.copy_from(log, log_file);
        }
        let max_window = MAX_WINDOW.max((count as u64).saturating_mul(4 << 10));
        let mut window = FIRST_WINDOW;
        loop {
            let start = size.saturating_sub(window);
            (log.offset, log.held) = (start, Some(Vec::new()));
            log.is_mid_frame = log_file.is_capture && start > 0;
            let outcome = self.copy_from(log, log_file)?;
            let (lines, found) = last_lines(&log.held.take().unwrap_or_default(), count);
            // The first line that was read may have lost its beginning.
            if found > count || start == 0 || window >= max_window || outcome.is_err() {
                if found < count && start > 0 && outcome.is_ok() {
                    note!(
                        "rota: these are all the lines in the last {}",
                        Mib(window >> 20).rough()
                    );
                }
                return self.print(log, Stream::Out, &lines).map(|()| outcome);
            }
            window = window.saturating_mul(8);
        }
    }

    /// Passes over all that a `rota run` has written so far, and returns about the last `window` bytes
    /// from its first node. `None` if those cannot be read now.
    pub fn skip_to_end(&mut self, detail: &Detail, window: u64) -> Option<Vec<u8>> {
        let (job, places) = (&detail.job, &detail.private.as_ref()?.places);
        let path = &capture_path(&self.client.instance.state(), job.id);
        let first = places.iter().position(|place| place.in_last_run);
        let mut found = None;
        for (rank, place) in places.iter().enumerate() {
            let log_file = LogFile { job, place, path, is_capture: true, target: Target::Output };
            let mut log = Log::default();
            let Ok((_, Piece { size, .. })) = self.next_piece(&mut log, &log_file) else {
                continue;
            };
            (log.offset, log.held) = (size.saturating_sub(window), Some(Vec::new()));
            log.is_mid_frame = log.offset > 0;
            let is_read = matches!(self.copy_from(&mut log, &log_file), Ok(Ok(())));
            let held = log.held.take();
            if is_read && Some(rank) == first {
                found = held;
            }
            self.logs.insert((place.node.clone(), false), log);
        }
        found
    }

    fn print(&mut self, log: &mut Log, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        if let Some(modes) = &mut self.modes {
            modes.scan(bytes);
        }
        let stream = self.to.unwrap_or(stream);
        match (&mut log.held, &self.label) {
            (Some(held), _) => held.extend(bytes),
            (None, Some(label)) => stream.write(&log.labeller.push(label, bytes))?,
            (None, None) => stream.write(bytes)?,
        }
        Ok(())
    }

    /// The outer error is a failure to print, and the inner one a failure to read.
    fn copy_from(
        &mut self,
        log: &mut Log,
        log_file: &LogFile,
    ) -> io::Result<Result<(), Unavailable>> {
        while !log.is_done {
            let (inode, Piece { size, bytes: piece, resumes_at }) =
                match self.next_piece(log, log_file) {
                    Ok(found) => found,
                    Err(why) => return Ok(Err(why)),
                };
            if size < log.offset {
                log.offset = 0;
                continue;
            }
            if let Some(later) = resumes_at.filter(|&later| later > log.offset) {
                let dropped = Mib((later - log.offset).div_ceil(1 << 20)).rough();
                let mark = format!(
                    "\nrota: about {dropped} of output was dropped here; --output keeps all of it\n"
                );
                self.print(log, Stream::Err, mark.as_bytes())?;
                (log.offset, log.is_mid_frame, self.is_incomplete) = (later, false, true);
                continue;
            }
            if std::mem::take(&mut log.is_mid_frame) {
                log.offset += first_frame(&piece) as u64;
                continue;
            }
            if log.identity.is_none()
                && !piece.is_empty()
                && !log_file.is_capture
                && self.take_over(log, inode, &piece)
            {
                continue;
            }
            let used = if log_file.is_capture {
                replay(&piece, |stream, bytes| self.print(log, stream, bytes))?
            } else {
                self.print(log, Stream::Out, &piece).map(|()| piece.len())?
            };
            log.offset += used as u64;
            if let Some((_, progress)) =
                self.progress.as_ref().filter(|(node, _)| *node == log_file.place.node)
            {
                let _ = progress.send(log.offset);
            }
            if used == 0 || log.offset >= size {
                break;
            }
        }
        Ok(Ok(()))
    }

    /// If another node has shown this very file, goes on from where that one stopped.
    fn take_over(&mut self, log: &mut Log, inode: u64, piece: &[u8]) -> bool {
        log.identity = Some((inode, piece[..piece.len().min(4096)].into()));
        let is_same = |other: &&mut Log| {
            let identity = other.identity.as_ref();
            identity.is_some_and(|(number, start)| *number == inode && piece.starts_with(start))
        };
        let mut furthest = None;
        for same in self.logs.values_mut().filter(is_same) {
            same.is_done = true;
            furthest = furthest.max(Some(same.offset));
        }
        log.offset = furthest.unwrap_or(log.offset);
        furthest.is_some()
    }

    fn next_piece(&self, log: &mut Log, log_file: &LogFile) -> Result<(u64, Piece), Unavailable> {
        let (source, inode) = log.source.take().map_or_else(|| self.open(log_file), Ok)?;
        let piece = match &source {
            LogSource::Here(file) => {
                piece_of(file, log_file.is_capture.then_some(log_file.path), log.offset)
            }
            LogSource::Elsewhere(node) => {
                frame::write(node, &log.offset).and_then(|()| frame::read(node))
            }
        };
        let piece = piece.map_err(unavailable)?;
        log.source = Some((source, inode));
        Ok((inode, piece))
    }

    /// A node that is away is no loss if the file is on a disk that this host has too.
    fn open(&self, log_file: &LogFile) -> Result<(LogSource, u64), Unavailable> {
        let &LogFile { job, place, path, is_capture, target } = log_file;
        let here = || {
            File::open(path)
                .and_then(|file| file.metadata().map(|found| (LogSource::Here(file), found.ino())))
                .map_err(unavailable)
        };
        // The capture of a job that has ended is the node's own.
        let is_private_to_node = || {
            let access = rustix::fs::access(path, rustix::fs::Access::READ_OK);
            is_capture && (job.state().is_final() || access == Err(rustix::io::Errno::ACCESS))
        };
        if place.is_here
            && let found = here()
            && (found.is_ok() || !is_private_to_node())
        {
            return found;
        }
        match self.client.open_tunnel(job.id, &place.node, target) {
            Ok((node, inode)) => Ok((LogSource::Elsewhere(node), inode)),
            Err(why)
                if is_capture || job.sent.is_some() || why.not_found || !job.state().is_final() =>
            {
                Err(why)
            }
            Err(why) => here().map_err(|_| why),
        }
    }
}

/// Where one node keeps one of a job's output files.
struct LogFile<'a> {
    job: &'a Job,
    place: &'a Place,
    path: &'a Path,
    is_capture: bool,
    target: Target,
}

impl LogFile<'_> {
    fn read_error(&self, why: &Unavailable) -> anyhow::Error {
        let &LogFile { job, place, path, is_capture, .. } = self;
        let file = match (place.is_here, is_capture) {
            (true, _) => path.display().to_string(),
            (false, true) => format!("the output on {}", place.node),
            (false, false) => format!("{} on {}", path.display(), place.node),
        };
        let is_lost = is_capture && why.not_found;
        let hint = if is_lost { "; the output of `rota run` is in no backup" } else { "" };
        let note = job.ending_note().map_or(String::new(), |note| format!(" ({note})"));
        anyhow!("cannot read {file}: {}{hint}{note}", printable(&why.why))
    }
}

fn unavailable(error: io::Error) -> Unavailable {
    Unavailable { not_found: error.kind() == ErrorKind::NotFound, why: disconnect_reason(&error) }
}
