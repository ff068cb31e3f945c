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

use super::probe::{ARGUMENT, CARD_TIMEOUT, Request};
use super::{Layout, NvidiaFault, Sample};
use crate::sys;
use crate::wire::frame;

const RENEWAL_INTERVAL: Duration = Duration::from_millis(2500);
/// How long a new probe is waited for while there is an old one to go by.
const BRIEF_START_TIMEOUT: Duration = Duration::from_millis(200);
const START_TIMEOUT: Duration = Duration::from_secs(3);
/// Without persistence mode, waking eight cards can take this long.
const MAX_START_TIME: Duration = Duration::from_secs(60);
/// A process that hangs in a driver cannot be killed, and more of them would help nobody.
const MAX_UNREAPED: usize = 16;

struct Probe {
    child: Child,
    socket: UnixStream,
    started: Instant,
}

#[derive(Default)]
pub struct Prober {
    present: Option<Probe>,
    /// A new probe that is still waiting for NVML.
    starting: Option<Probe>,
    killed: Vec<Child>,
    next_renewal: Option<Instant>,
    /// How long NVML last took to start.
    start_time: Duration,
    /// The fault that the newest probe found.
    fault: Option<NvidiaFault>,
    /// The cards that have hung. Only a new probe tries one again.
    hung: Vec<String>,
    last: Sample,
}

impl Prober {
    /// Samples the cards. With `fresh`, this waits for a new probe.
    pub fn look(&mut self, fresh: bool) -> Sample {
        self.killed.retain_mut(|child| matches!(child.try_wait(), Ok(None)));
        let mut renews = fresh
            || self.starting.is_some()
            || self.next_renewal.is_none_or(|at| at <= Instant::now());
        let sample = loop {
            let renewed = if renews { self.renew(fresh) } else { None };
            let sample = renewed.or_else(|| {
                let hung = self.hung.clone();
                self.ask(&Request::Sample { start_timeout: Duration::ZERO, hung })
            });
            let Some(card) = sample.as_ref().and_then(|sample| sample.hung_on.clone()) else {
                break sample;
            };
            let stuck = self.present.take();
            self.retire(stuck);
            self.hung.push(card);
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
    pub fn retry_hung_card(&mut self) {
        if self.hung.is_empty()
            || self.killed.len() >= MAX_UNREAPED / 2
            || self.next_renewal.is_some_and(|at| at > Instant::now())
        {
            return;
        }
        let card = self.hung.remove(0);
        let trial = Probe::start().ok();
        let sample =
            trial.as_ref().and_then(|trial| trial.sample(self.start_timeout(), &self.hung));
        self.retire(trial);
        if sample.is_none_or(|sample| sample.hung_on.is_some()) {
            self.hung.push(card);
        }
    }

    pub fn layout(&mut self) -> Layout {
        self.ask(&Request::Layout).unwrap_or_default()
    }

    pub fn cap(&mut self, pci: Name, cgroup: CString, size: Mib) -> bool {
        self.ask(&Request::Cap { pci, cgroup, size }).unwrap_or(false)
    }

    fn start_timeout(&self) -> Duration {
        START_TIMEOUT.max(3 * self.start_time).min(MAX_START_TIME / 3)
    }

    /// The new probe's sample, if it has taken over.
    fn renew(&mut self, waits: bool) -> Option<Sample> {
        let has_old = self.present.is_some() && self.last.has(Vendor::Nvidia);
        // A probe that is overdue may be slow or stuck, so it is kept while others are tried.
        let (overdue, young) = match self.starting.take() {
            Some(probe) if probe.started.elapsed() >= self.start_timeout() => (Some(probe), None),
            young => (None, young),
        };
        let late = overdue
            .as_ref()
            .and_then(|probe| probe.sample(Duration::ZERO, &self.hung))
            .filter(|sample| sample.nvidia_fault.is_none());
        let (new, sample, overdue) = match late {
            Some(sample) => (overdue?, Some(sample), None),
            None => {
                let new = match young {
                    Some(young) => young,
                    None if self.killed.len() < MAX_UNREAPED => Probe::start().ok()?,
                    None => return None,
                };
                let timeout = if waits || !has_old && overdue.is_none() {
                    self.start_timeout().saturating_sub(new.started.elapsed())
                } else {
                    BRIEF_START_TIMEOUT
                };
                let sample = new.sample(timeout, &self.hung);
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
                Some(old) if old.started.elapsed() < MAX_START_TIME => (old, Some(new)),
                spare => (new, spare),
            };
            self.starting = Some(kept);
            self.retire(spare);
            return if has_old { None } else { sample };
        }
        self.retire(overdue);
        let keeps_old = sample.is_none() || fault.is_some() && has_old;
        self.fault = fault;
        self.start_time = new.started.elapsed();
        self.next_renewal = Some(Instant::now() + RENEWAL_INTERVAL);
        let spare = if keeps_old { Some(new) } else { self.present.replace(new) };
        self.retire(spare);
        if keeps_old { None } else { sample }
    }

    fn ask<T: crate::formats::Format>(&mut self, request: &Request) -> Option<T> {
        let answer = self.present.as_ref()?.ask(request, Duration::ZERO);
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
        Ok(Probe { child, socket, started: Instant::now() })
    }

    fn sample(&self, start_timeout: Duration, hung: &[String]) -> Option<Sample> {
        self.ask(&Request::Sample { start_timeout, hung: hung.into() }, start_timeout)
    }

    fn ask<T: crate::formats::Format>(&self, request: &Request, extra: Duration) -> Option<T> {
        self.socket.set_read_timeout(Some(8 * CARD_TIMEOUT + extra)).ok()?;
        frame::write(&self.socket, request).and_then(|()| frame::read(&self.socket)).ok()
    }
}
