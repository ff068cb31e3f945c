//! The process that asks the drivers. Its standard input is a socket to the node, and it ends when
//! that closes. Cards are asked one by one, on a thread that may be left to hang: NVML has a lock that
//! would make all of them look hung if they were asked at once.

use std::ffi::CString;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use anyhow::Result;
use rota_core::hardware::Vendor;
use rota_core::units::Mib;
use rota_core::words::Name;
use serde::{Deserialize, Serialize};

use super::nvml::Nvml;
use super::{DriverQuery, Layout, NvidiaFault, Sample, amd, intel, nvidia};
use crate::wire::frame;

/// The first argument that makes this binary a probe.
pub const ARGUMENT: &str = "__probe";

pub const CARD_TIMEOUT: Duration = Duration::from_millis(1500);

#[derive(Clone, Serialize, Deserialize)]
pub enum Request {
    /// Answered with a [`Sample`], after at most this wait for NVML. The `hung` cards are not asked.
    Sample { start_timeout: Duration, hung: Vec<String> },
    /// Answered with the [`Layout`] of the last sample's cards.
    Layout,
    /// Answered with whether the cap is in force.
    Cap { pci: Name, cgroup: CString, size: Mib },
}

struct Probe {
    starting: Receiver<Result<Arc<Nvml>, NvidiaFault>>,
    nvml: Result<Arc<Nvml>, NvidiaFault>,
    /// NVML's indices of the cards in the last sample, and the addresses of all its cards.
    answering: Vec<u32>,
    addresses: Vec<Name>,
}

pub fn main() -> Result<ExitCode> {
    let node = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    rustix::thread::set_name(c"rota-probe")?;
    let mut probe = Probe {
        starting: on_thread(nvidia::start),
        nvml: Err(NvidiaFault::NotAnswering),
        answering: Vec::new(),
        addresses: Vec::new(),
    };
    while let Ok(request) = frame::read(&node) {
        let sent = match request {
            Request::Sample { start_timeout, hung } => {
                frame::write(&node, &probe.sample(start_timeout, &hung))
            }
            Request::Layout => frame::write(&node, &probe.layout()),
            Request::Cap { pci, cgroup, size } => {
                let capped = probe.ask_nvml(move |nvml, answering| {
                    nvidia::cap(nvml, answering, &pci, &cgroup, size)
                });
                frame::write(&node, &capped.unwrap_or(false))
            }
        };
        if sent.is_err() {
            break;
        }
    }
    // The library's exit handlers could wait for a thread that hangs.
    signal_hook::low_level::exit(0)
}

fn on_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Receiver<T> {
    let (sender, answer) = mpsc::channel();
    // Without a thread there is no answer, as from a driver that hangs.
    let _ = std::thread::Builder::new().spawn(move || drop(sender.send(work())));
    answer
}

impl Probe {
    fn sample(&mut self, start_timeout: Duration, hung: &[String]) -> Sample {
        if let Ok(started) = self.starting.recv_timeout(start_timeout) {
            self.nvml = started;
        }
        let of_nvidia = self.nvml.clone().and_then(|nvml| {
            on_thread(move || nvidia::queries(&nvml))
                .recv_timeout(CARD_TIMEOUT)
                .unwrap_or(Err(NvidiaFault::NotAnswering))
        });
        let mut sample = Sample {
            nvidia_fault: of_nvidia.as_ref().err().cloned(),
            can_cap: self.nvml.as_ref().is_ok_and(|nvml| nvml.can_cap()),
            ..Sample::default()
        };
        let of_nvidia = of_nvidia.unwrap_or_default();
        let nvidia_count = of_nvidia.len() as u32;
        let queries = of_nvidia.into_iter().chain(amd::queries()).chain(intel::queries());

        self.answering.clear();
        for (nth, DriverQuery { about, ask }) in (0..).zip(queries) {
            if hung.contains(&about) {
                sample.notes.push(format!("{about} does not answer"));
                sample.has_doubtful_indices |= nth < nvidia_count;
                continue;
            }
            match on_thread(ask).recv_timeout(CARD_TIMEOUT) {
                Ok(Ok(cards)) => {
                    if nth < nvidia_count {
                        self.answering.push(nth);
                        if cards.iter().all(|card| !card.is_offered) {
                            sample.notes.push(format!("{about} is in MIG mode and has no slices"));
                        }
                    }
                    sample.cards.extend(cards);
                }
                Ok(Err(why)) => sample.notes.push(format!("{about} {why}")),
                Err(_) => return Sample { hung_on: Some(about), ..Sample::default() },
            }
        }
        self.put_in_order(&mut sample);
        sample
    }

    /// CUDA and Level Zero are told to count in PCI order. ROCm cannot be.
    fn put_in_order(&mut self, sample: &mut Sample) {
        sample.cards.sort_by_key(|card| (card.info.pci.len(), card.info.pci.clone()));
        self.addresses.clear();
        for card in &mut sample.cards {
            if self.addresses.last() != Some(&card.info.pci) {
                self.addresses.push(card.info.pci.clone());
            }
            if card.info.vendor != Vendor::Amd {
                card.ordinal = self.addresses.len() as u32;
            }
        }
    }

    fn layout(&self) -> Layout {
        let mut layout = self.ask_nvml(nvidia::layout).unwrap_or_default();
        layout.distances.extend(amd::links());
        layout.complete(&self.addresses);
        layout
    }

    fn ask_nvml<T: Send + 'static>(
        &self,
        ask: impl FnOnce(&Nvml, &[u32]) -> T + Send + 'static,
    ) -> Option<T> {
        let (nvml, answering) = (self.nvml.clone().ok()?, self.answering.clone());
        on_thread(move || ask(&nvml, &answering)).recv_timeout(2 * CARD_TIMEOUT).ok()
    }
}

// A probe is always the same binary as its node.
crate::formats::as_is!(Request, Sample, Layout);
