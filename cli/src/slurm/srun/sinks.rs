//! Where a step's output goes. `srun` writes every file itself, so all are on the node that it runs on.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, anyhow};

use crate::supervisor::files::{Existing, open_output};
use crate::wire::run::Stream;

/// A line is held back until its end, so that tasks do not break each other's; but not beyond this.
const MAX_LINE_BYTES: usize = 64 << 10;

/// One stream of one task.
pub struct Sink {
    to: Result<Arc<File>, Stream>,
    /// `None` passes bytes on as they come.
    label: Option<String>,
    unfinished: Vec<u8>,
}

/// Each file is opened once, however many tasks name it.
#[derive(Default)]
pub struct Files(BTreeMap<PathBuf, Arc<File>>);

impl Files {
    pub fn open(&mut self, path: PathBuf, appends: bool) -> Result<Arc<File>> {
        if let Some(file) = self.0.get(&path) {
            return Ok(file.clone());
        }
        let file = open_output(&path, Existing::truncate_if(!appends));
        let file = Arc::new(file.map_err(|(_, why)| anyhow!(why))?);
        Ok(self.0.entry(path).or_insert(file).clone())
    }
}

impl Sink {
    pub fn new(file: Option<Arc<File>>, otherwise: Stream, label: Option<String>) -> Sink {
        Sink { to: file.ok_or(otherwise), label, unfinished: Vec::new() }
    }

    pub fn take(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.unfinished.extend(bytes);
        let last_end =
            self.unfinished.iter().rposition(|byte| b"\n\r".contains(byte)).map_or(0, |at| at + 1);
        let passes_all = self.label.is_none() || self.unfinished.len() > MAX_LINE_BYTES;
        self.pass(if passes_all { self.unfinished.len() } else { last_end })
    }

    pub fn finish(&mut self) -> io::Result<()> {
        let is_labelled = self.label.as_ref().is_some_and(|label| !label.is_empty());
        if is_labelled && !self.unfinished.is_empty() {
            self.unfinished.push(b'\n');
        }
        self.pass(self.unfinished.len())
    }

    fn pass(&mut self, length: usize) -> io::Result<()> {
        let label = self.label.as_deref().unwrap_or_default().as_bytes();
        let lines: Vec<&[u8]> = self.unfinished[..length]
            .split_inclusive(|&byte| byte == b'\n')
            .flat_map(|line| [label, line])
            .collect();
        let bytes = lines.concat();
        self.unfinished.drain(..length);
        match &self.to {
            _ if bytes.is_empty() => Ok(()),
            Ok(file) => (&**file).write_all(&bytes),
            Err(stream) => stream.write(&bytes),
        }
    }
}
