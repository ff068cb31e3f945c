//! Where a job's output goes, and the supervisor's own remarks with it.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};

use rota_core::job::Memory;

use super::capture::{AttachedClients, Capture};
use super::files::{Existing, open_input, open_output};
use super::input::Input;
use super::out_of_memory::{self, TAIL_BYTES};
use super::spawn::{ChildStreams, Failure, Identity, check_folder, node_fault};
use super::streams::{self, Pump};
use crate::payload::Mode;
use crate::sys::{locked, terminal_modes::Modes};
use crate::wire::run::Launch;

pub struct JobOutput {
    file: Option<File>,
    errors: Option<File>,
    capture: Option<Capture>,
    /// The length of the file for standard error when the run began. Earlier runs wrote that much.
    errors_from: u64,
    /// The end of what has gone through the pump.
    pumped: Arc<Mutex<VecDeque<u8>>>,
    /// The modes of the job's terminal, which may have been set gigabytes ago.
    modes: Arc<Mutex<Modes>>,
}

impl JobOutput {
    /// Also opens the file that is the job's input.
    pub fn open(
        launch: &Launch,
        identity: &Identity,
        attached: &AttachedClients,
    ) -> Result<(JobOutput, Option<File>), Failure> {
        let (file, errors, source) = identity.run(|| {
            check_folder(&launch.folder)?;
            let existing = if launch.claims_output {
                Existing::Refuse
            } else {
                Existing::truncate_if(launch.empty_output_first)
            };
            let file = launch.output_file.as_ref().map(|path| open_output(path.as_ref(), existing));
            let file = file.transpose()?;
            let errors = launch.error_file.as_ref().map(|(path, empty_first)| {
                open_output(path.as_ref(), Existing::truncate_if(*empty_first))
            });
            let source = launch.input_file.as_ref().map(|path| open_input(path.as_ref()));
            Ok((file, errors.transpose()?, source.transpose()?))
        })?;
        // Only the first node has a client attached.
        let pipes = if launch.takes_input { launch.pipes } else { Default::default() };
        let is_terminal = matches!(launch.mode, Mode::Terminal(_));
        let open = |path: &OsString| {
            Capture::open(path.as_ref(), identity, attached.clone(), pipes, is_terminal)
        };
        let capture = launch.capture.as_ref().map(open).transpose();
        let capture = capture.map_err(|error| node_fault("cannot keep the output", &error))?;
        let mut output = JobOutput {
            file,
            errors,
            capture,
            errors_from: 0,
            pumped: Arc::default(),
            modes: Arc::default(),
        };
        output.mark_rerun(launch, identity);
        output.errors_from = output.errors.as_ref().or(output.file.as_ref()).map_or(0, length);
        Ok((output, source))
    }

    /// Writes the heading of a rerun on a line of its own, wherever the last run broke off.
    fn mark_rerun(&mut self, launch: &Launch, identity: &Identity) {
        let Some(heading) = &launch.heading else { return };
        if let Some(capture) = &self.capture {
            capture.remark(heading);
        }
        if let Some((file, path)) = self.file.as_mut().zip(launch.output_file.as_ref()) {
            let end = length(file);
            let last = read_back(path, end.saturating_sub(1)..end, identity);
            let break_first = if matches!(last[..], [] | [b'\n']) { "" } else { "\n" };
            let _ = file.write_all(format!("{break_first}rota: {heading}\n").as_bytes());
        }
    }

    /// The memory that the run ran out of, if the end of its output says so.
    pub fn lacked(&self, launch: &Launch, identity: &Identity) -> Option<Memory> {
        if self.capture.is_some() {
            return out_of_memory::lacked(locked(&self.pumped).make_contiguous());
        }
        let path = launch.error_file.as_ref().map(|(path, _)| path).or(launch.output_file.as_ref());
        let end = length(self.errors.as_ref().or(self.file.as_ref())?);
        let start = end.saturating_sub(TAIL_BYTES as u64).max(self.errors_from);
        out_of_memory::lacked(&read_back(path?, start..end, identity))
    }

    pub fn terminal_modes(&self) -> String {
        locked(&self.modes).entering()
    }

    pub fn capture(&self) -> Option<&Capture> {
        self.capture.as_ref()
    }

    /// A batch job writes straight to its file. Any other goes through a pump.
    pub fn streams(
        &self,
        mode: Mode,
        source: Option<File>,
        identity: &Identity,
    ) -> io::Result<(ChildStreams, Option<Input>, Option<Pump>)> {
        let mut file = self.file.as_ref().map(File::try_clone).transpose()?;
        let Some(capture) = self.capture.clone() else {
            let file = file.map_or_else(|| File::create("/dev/null"), Ok)?;
            let errors = self.errors.as_ref().unwrap_or(&file).try_clone()?;
            let source = source.map_or_else(|| File::open("/dev/null"), Ok)?;
            let fds = [source, file, errors].map(Into::into);
            return Ok((ChildStreams { fds, is_terminal: false }, None, None));
        };
        let terminal = if let Mode::Terminal(size) = mode { Some(size) } else { None };
        let (streams, input, outputs) = streams::connect(terminal, identity)?;
        let (pumped, modes) = (self.pumped.clone(), self.modes.clone());
        let pump = outputs.pump(move |stream, bytes| {
            keep_tail(&mut locked(&pumped), bytes);
            if terminal.is_some() {
                locked(&modes).scan(bytes);
            }
            capture.write(stream, bytes);
            if let Some(Err(error)) = file.as_mut().map(|file| file.write_all(bytes)) {
                file = None;
                capture.remark(&format!("cannot write to --output: {error}"));
            }
        })?;
        Ok((streams, Some(input), Some(pump)))
    }

    /// Writes to the output file. `rota run` makes its own report.
    pub fn say(&mut self, text: &str) {
        self.write(&format!("rota: {text}\n"));
    }

    pub fn write(&mut self, line: &str) {
        if let Some(file) = self.errors.as_mut().or(self.file.as_mut()) {
            let _ = file.write_all(line.as_bytes());
        }
    }
}

/// A device or a named pipe has a length of 0, so nothing is ever read back from one.
fn length(file: &File) -> u64 {
    file.metadata().map_or(0, |metadata| metadata.len())
}

/// Part of an output file, read with the user's rights. Empty if it cannot be read.
fn read_back(path: &OsString, range: Range<u64>, identity: &Identity) -> Vec<u8> {
    if range.is_empty() {
        return Vec::new();
    }
    let mut bytes = vec![0; (range.end - range.start) as usize];
    let read = || Ok(open_input(path.as_ref())?.read_exact_at(&mut bytes, range.start).is_ok());
    if identity.run(read) == Ok(true) { bytes } else { Vec::new() }
}

fn keep_tail(tail: &mut VecDeque<u8>, bytes: &[u8]) {
    tail.extend(&bytes[bytes.len().saturating_sub(TAIL_BYTES)..]);
    tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
}
