//! The node's side of its probes. Every wait has a bound.
//!
//! A process that has started NVML goes on working after an update that stops all new ones, and
//! never sees a card that comes later. So the probe is replaced every few seconds and before each
//! launch. If the new one cannot start NVML, the old one stays to watch the running jobs.

use std::ffi::CString;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use rota_core::internal::{Mib, Name, Vendor};
use serde::de::DeserializeOwned;

use super::probe::{ARGUMENT, CARD_PATIENCE, Question};
use super::{Layout, NvidiaFault, Sample};
use crate::sys;
use crate::wire::frame;

const RENEWAL: Duration = Duration::from_millis(2500);
const START_PATIENCE: Duration = Duration::from_secs(2);
/// Without persistence mode, waking eight cards can take this long.
const LONGEST_START: Duration = Duration::from_secs(60);
/// A process that hangs in a driver cannot be killed, and more of them would help nobody.
const MOST_UNDEAD: usize = 8;

struct Probe {
    child: Child,
    socket: UnixStream,
    born: Instant,
}

#[derive(Default)]
pub struct Prober {
    present: Option<Probe>,
    /// A new one that is still waiting for NVML.
    starting: Option<Probe>,
    killed: Vec<Child>,
    next_renewal: Option<Instant>,
    /// How long NVML last took to start, where that was more than there was patience for.
    slow_start: Duration,
    /// What the newest probe met with.
    fault: Option<NvidiaFault>,
    last: Sample,
}

impl Prober {
    /// With `hurry`, cards that hung last time are barely waited for.
    pub fn look(&mut self, fresh: bool, hurry: bool) -> Sample {
        let hurried = if hurry { self.last.silent.clone() } else { Vec::new() };
        let is_due = fresh || self.next_renewal.is_none_or(|at| at <= Instant::now());
        let renewed = is_due.then(|| self.renew(&hurried)).flatten();
        let sample = renewed
            .or_else(|| self.ask(&Question::Look { start_patience: Duration::ZERO, hurried }));
        self.last = match sample {
            Some(sample) => {
                Sample { nvidia_fault: self.fault.clone().or(sample.nvidia_fault), ..sample }
            }
            None if self.last.cards.is_empty() => {
                Sample { nvidia_fault: self.fault.clone(), ..self.last.clone() }
            }
            None => Sample {
                notes: vec!["a GPU driver has stopped answering".into()],
                ..Sample::default()
            },
        };
        if self.last.cards.is_empty() {
            let idle = self.present.take();
            self.retire(idle);
        }
        self.last.clone()
    }

    pub fn layout(&mut self) -> Layout {
        self.ask(&Question::Layout).unwrap_or_default()
    }

    pub fn cap(&mut self, pci: Name, cgroup: CString, size: Mib) -> bool {
        self.ask(&Question::Cap { pci, cgroup, size }).unwrap_or(false)
    }

    /// The new probe's sample, if it has taken over.
    fn renew(&mut self, hurried: &[String]) -> Option<Sample> {
        self.killed.retain_mut(|child| matches!(child.try_wait(), Ok(None)));
        let (new, sample) = self.late_starter(hurried).or_else(|| {
            let new = (self.killed.len() < MOST_UNDEAD).then(Probe::start)?.ok()?;
            let sample = new.look(START_PATIENCE.max(2 * self.slow_start), hurried);
            if new.born.elapsed() < START_PATIENCE {
                self.slow_start /= 2;
            }
            Some((new, sample))
        })?;
        let crashed =
            || Some(NvidiaFault::Failed("asking the GPU drivers fails; try nvidia-smi".into()));
        self.fault = sample.as_ref().map_or_else(crashed, |sample| sample.nvidia_fault.clone());
        self.next_renewal = Some(Instant::now() + RENEWAL + 4 * self.slow_start);
        let keeps_old = sample.is_none()
            || self.fault.is_some() && self.present.is_some() && self.last.has(Vendor::Nvidia);
        let spare = match self.fault {
            Some(NvidiaFault::NotAnswering) if self.starting.is_none() => {
                self.starting.replace(new)
            }
            _ if keeps_old => Some(new),
            _ => self.present.replace(new),
        };
        self.retire(spare);
        sample.filter(|_| !keeps_old)
    }

    /// The one that was left waiting for NVML, if that has started since.
    fn late_starter(&mut self, hurried: &[String]) -> Option<(Probe, Option<Sample>)> {
        let probe = self.starting.take()?;
        match probe.look(Duration::ZERO, hurried) {
            Some(sample) if sample.nvidia_fault.is_none() => {
                self.slow_start = probe.born.elapsed().min(LONGEST_START / 6);
                return Some((probe, Some(sample)));
            }
            Some(_)
                if self.fault == Some(NvidiaFault::NotAnswering)
                    && probe.born.elapsed() < LONGEST_START =>
            {
                self.starting = Some(probe)
            }
            _ => self.retire(Some(probe)),
        }
        None
    }

    fn ask<T: DeserializeOwned>(&mut self, question: &Question) -> Option<T> {
        let answer = self.present.as_ref()?.ask(question, Duration::ZERO);
        if answer.is_none() {
            let broken = self.present.take();
            self.retire(broken);
            self.next_renewal = None;
        }
        answer
    }

    fn retire(&mut self, probe: Option<Probe>) {
        if let Some(Probe { mut child, .. }) = probe {
            let _ = child.kill();
            self.killed.push(child);
        }
    }
}

impl Probe {
    fn start() -> std::io::Result<Probe> {
        let (socket, theirs) = UnixStream::pair()?;
        let child = sys::this_program()
            .arg(ARGUMENT)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Probe { child, socket, born: Instant::now() })
    }

    fn look(&self, start_patience: Duration, hurried: &[String]) -> Option<Sample> {
        self.ask(&Question::Look { start_patience, hurried: hurried.into() }, start_patience)
    }

    fn ask<T: DeserializeOwned>(&self, question: &Question, extra: Duration) -> Option<T> {
        self.socket.set_read_timeout(Some(4 * CARD_PATIENCE + extra)).ok()?;
        frame::write(&self.socket, question).and_then(|()| frame::read(&self.socket)).ok()
    }
}
