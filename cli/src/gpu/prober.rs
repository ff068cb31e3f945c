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

use rota_core::hardware::Vendor;
use rota_core::units::Mib;
use rota_core::words::Name;

use super::probe::{ARGUMENT, CARD_TIMEOUT, Question};
use super::{Layout, NvidiaFault, Sample};
use crate::sys;
use crate::wire::frame;

const RENEWAL: Duration = Duration::from_millis(2500);
/// How long a new probe is waited for while there is an old one to go by.
const GLANCE: Duration = Duration::from_millis(200);
const START_TIMEOUT: Duration = Duration::from_secs(3);
/// Without persistence mode, waking eight cards can take this long.
const LONGEST_START: Duration = Duration::from_secs(60);
/// A process that hangs in a driver cannot be killed, and more of them would help nobody.
const MAX_UNDEAD: usize = 16;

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
    /// How long NVML last took to start.
    start_time: Duration,
    /// What the newest probe met with.
    fault: Option<NvidiaFault>,
    /// The cards that have hung. Only a new probe tries one again.
    silent: Vec<String>,
    last: Sample,
}

impl Prober {
    /// If `fresh`, it waits for a new probe.
    pub fn look(&mut self, fresh: bool) -> Sample {
        self.killed.retain_mut(|child| matches!(child.try_wait(), Ok(None)));
        let mut renews = fresh
            || self.starting.is_some()
            || self.next_renewal.is_none_or(|at| at <= Instant::now());
        let sample = loop {
            let renewed = renews.then(|| self.renew(fresh)).flatten();
            let sample = renewed.or_else(|| {
                self.ask(&Question::Look {
                    start_patience: Duration::ZERO,
                    silent: self.silent.clone(),
                })
            });
            let Some(card) = sample.as_ref().and_then(|sample| sample.hung_on.clone()) else {
                break sample;
            };
            let stuck = self.present.take();
            self.retire(stuck);
            self.silent.push(card);
            renews = true;
        };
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

    /// Tries one of the cards that have hung, if that is due. It can take a while.
    pub fn retry_silent(&mut self) {
        if self.silent.is_empty()
            || self.killed.len() >= MAX_UNDEAD / 2
            || self.next_renewal.is_some_and(|at| at > Instant::now())
        {
            return;
        }
        let (card, trial) = (self.silent.remove(0), Probe::start().ok());
        let sample =
            trial.as_ref().and_then(|trial| trial.look(self.start_patience(), &self.silent));
        self.retire(trial);
        self.silent.extend(sample.is_none_or(|sample| sample.hung_on.is_some()).then_some(card));
    }

    pub fn layout(&mut self) -> Layout {
        self.ask(&Question::Layout).unwrap_or_default()
    }

    pub fn cap(&mut self, pci: Name, cgroup: CString, size: Mib) -> bool {
        self.ask(&Question::Cap { pci, cgroup, size }).unwrap_or(false)
    }

    fn start_patience(&self) -> Duration {
        START_TIMEOUT.max(3 * self.start_time).min(LONGEST_START / 3)
    }

    /// The new probe's sample, if it has taken over.
    fn renew(&mut self, waits: bool) -> Option<Sample> {
        let has_old = self.present.is_some() && self.last.has(Vendor::Nvidia);
        // One that is overdue may be slow or stuck, so it is kept while others are tried.
        let (overdue, young) = match self.starting.take() {
            Some(probe) if probe.born.elapsed() >= self.start_patience() => (Some(probe), None),
            young => (None, young),
        };
        let late = overdue
            .as_ref()
            .and_then(|probe| probe.look(Duration::ZERO, &self.silent))
            .filter(|sample| sample.nvidia_fault.is_none());
        let (new, sample, overdue) = match late {
            Some(sample) => (overdue?, Some(sample), None),
            None => {
                let new =
                    young.or_else(|| (self.killed.len() < MAX_UNDEAD).then(Probe::start)?.ok())?;
                let patience = if waits || !has_old && overdue.is_none() {
                    self.start_patience().saturating_sub(new.born.elapsed())
                } else {
                    GLANCE
                };
                let sample = new.look(patience, &self.silent);
                (new, sample, overdue)
            }
        };
        let crashed =
            || Some(NvidiaFault::Failed("asking the GPU drivers fails; try nvidia-smi".into()));
        let fault = sample.as_ref().map_or_else(crashed, |sample| sample.nvidia_fault.clone());
        if fault == Some(NvidiaFault::NotAnswering) {
            if overdue.is_some() || !has_old || waits {
                self.fault = fault;
            }
            let (kept, spare) = match overdue {
                Some(old) if old.born.elapsed() < LONGEST_START => (old, Some(new)),
                spare => (new, spare),
            };
            self.starting = Some(kept);
            self.retire(spare);
            return sample.filter(|_| !has_old);
        }
        self.retire(overdue);
        let keeps_old = sample.is_none() || fault.is_some() && has_old;
        (self.fault, self.start_time, self.next_renewal) =
            (fault, new.born.elapsed(), Some(Instant::now() + RENEWAL));
        let spare = if keeps_old { Some(new) } else { self.present.replace(new) };
        self.retire(spare);
        sample.filter(|_| !keeps_old)
    }

    fn ask<T: crate::formats::Format>(&mut self, question: &Question) -> Option<T> {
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

    fn look(&self, start_patience: Duration, silent: &[String]) -> Option<Sample> {
        self.ask(&Question::Look { start_patience, silent: silent.into() }, start_patience)
    }

    fn ask<T: crate::formats::Format>(&self, question: &Question, extra: Duration) -> Option<T> {
        self.socket.set_read_timeout(Some(8 * CARD_TIMEOUT + extra)).ok()?;
        frame::write(&self.socket, question).and_then(|()| frame::read(&self.socket)).ok()
    }
}
