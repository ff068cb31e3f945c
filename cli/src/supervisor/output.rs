//! Where a job's output goes, and the supervisor's own remarks with it.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};

use super::capture::{AttachedClients, Capture};
use super::files::{Existing, open_input, open_output};
use super::input::Input;
use super::spawn::{ChildStreams, Failure, Identity, check_folder, node_fault};
use super::streams::{self, Pump};
use crate::payload::Mode;
use crate::wire::run::Launch;

pub struct JobOutput {
    file: Option<File>,
    errors: Option<File>,
    capture: Option<Capture>,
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
        let open =
            |path: &OsString| Capture::open(path.as_ref(), identity, attached.clone(), pipes);
        let capture = launch.capture.as_ref().map(open).transpose();
        let capture = capture.map_err(|error| node_fault("cannot keep the output", &error))?;
        Ok((JobOutput { file, errors, capture }, source))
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
        let pump = outputs.pump(move |stream, bytes| {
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
