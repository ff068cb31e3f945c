//! The process that asks the drivers. Its standard input is a socket to the node, and it ends when
//! that closes. Cards are asked one by one, on a thread that may be left to hang: NVML has a lock that
//! would make all of them look hung if they were asked at once.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::Result;
use rota_core::hardware::Vendor;
use rota_core::units::Mib;
use rota_core::words::Name;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::nvml::{self, Nvml};
use super::{DriverQuery, Layout, NvidiaFault, Sample, amd, cuda, intel, nvidia, raw};
use crate::wire::frame;

/// The first argument that makes this binary a probe.
pub const ARGUMENT: &str = "__probe";

pub const CARD_TIMEOUT: Duration = Duration::from_millis(1500);
/// The first question wakes a card, unless persistence mode or another process has kept it awake.
const WAKE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Serialize, Deserialize)]
pub enum Request {
    /// Answered with a [`Sample`], after at most this wait for NVML. The `hung` cards are not asked.
    Sample { start_timeout: Duration, hung: Vec<String> },
    /// Answered with the [`Layout`] of the last sample's cards.
    Layout,
    /// Answered with whether the cap is in force.
    Cap { pci: Name, cgroup: CString, size: Mib },
    /// Answered with the status of `cuInit`, if there is a CUDA driver. It may never be.
    StartCuda,
    /// Takes a sample, and is answered with the JSON of all that went into it.
    RawAnswers { timeout: Duration, hung: Vec<String> },
}

type Started = Result<Arc<Nvml>, nvml::Error>;

#[derive(Default)]
struct Probe {
    /// NVML is started for the first sample, and says how long that took.
    starting: Option<Receiver<(Started, Duration)>>,
    nvml: Option<Started>,
    start_time: Duration,
    /// The cards that this probe has asked before.
    awake: BTreeSet<String>,
    /// NVML's indices of the cards in the last sample, and the addresses of all its cards.
    answering: Vec<u32>,
    addresses: Vec<Name>,
}

pub fn main() -> Result<ExitCode> {
    let node = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    rustix::thread::set_name(c"rota-probe")?;
    on_thread(end_with_node);
    let mut probe = Probe::default();
    while let Ok(request) = frame::read(&node) {
        let sent = match request {
            Request::Sample { start_timeout, hung } => {
                frame::write(&node, &probe.sample(start_timeout, &hung))
            }
            Request::Layout => frame::write(&node, &probe.layout()),
            Request::StartCuda => frame::write(&node, &cuda::start()),
            Request::RawAnswers { timeout, hung } => {
                frame::write(&node, &probe.raw_answers(timeout, &hung).to_string())
            }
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

/// Ends the process when the node has gone, even while the main thread hangs in a driver.
fn end_with_node() {
    let node = std::io::stdin();
    // A hang-up is reported without being asked for.
    while poll(&mut [PollFd::new(&node, PollFlags::empty())], None) == Err(Errno::INTR) {}
    signal_hook::low_level::exit(0)
}

fn on_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Receiver<T> {
    each_on_thread(vec![work])
}

/// Gives the answers in order.
fn each_on_thread<T: Send + 'static>(all: Vec<impl FnOnce() -> T + Send + 'static>) -> Receiver<T> {
    let (sender, answers) = mpsc::channel();
    // Without a thread there is no answer, as from a driver that hangs.
    let _ = std::thread::Builder::new()
        .spawn(move || all.into_iter().try_for_each(|work| sender.send(work()).ok()));
    answers
}

impl Probe {
    fn sample(&mut self, start_timeout: Duration, hung: &[String]) -> Sample {
        let starting = self.starting.get_or_insert_with(|| {
            let began = Instant::now();
            on_thread(move || (Nvml::start().map(Arc::new), began.elapsed()))
        });
        if let Ok((started, took)) = starting.recv_timeout(start_timeout) {
            (self.nvml, self.start_time) = (Some(started), took);
        }
        let timeout = if self.awake.is_empty() { WAKE_TIMEOUT } else { CARD_TIMEOUT };
        let of_nvidia = self.nvml().and_then(|nvml| {
            on_thread(move || nvidia::queries(&nvml))
                .recv_timeout(timeout)
                .unwrap_or(Err(NvidiaFault::NotAnswering))
        });
        let mut sample = Sample {
            nvidia_fault: of_nvidia.as_ref().err().cloned(),
            can_cap: self.nvml().is_ok_and(|nvml| nvml.can_cap()),
            ..Sample::default()
        };
        let of_nvidia = of_nvidia.unwrap_or_default();
        let nvidia_count = of_nvidia.len() as u32;
        let queries = of_nvidia.into_iter().chain(amd::queries()).chain(intel::queries());

        let (mut names, mut asks) = (Vec::new(), Vec::new());
        for DriverQuery { about, ask } in queries {
            if !hung.contains(&about) {
                asks.push(ask);
            }
            names.push(about);
        }
        let answers = each_on_thread(asks);

        self.answering.clear();
        for (nth, about) in (0..).zip(names) {
            if hung.contains(&about) {
                sample.notes.push(format!("{about} does not answer"));
                sample.has_doubtful_indices |= nth < nvidia_count;
                continue;
            }
            let (is_first, began) = (self.awake.insert(about.clone()), Instant::now());
            let timeout = if is_first { WAKE_TIMEOUT } else { CARD_TIMEOUT };
            let answer = answers.recv_timeout(timeout);
            if is_first && nth < nvidia_count {
                self.start_time += began.elapsed();
            }
            match answer {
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
        Sample { start_time: self.start_time, ..sample }
    }

    fn nvml(&self) -> Result<Arc<Nvml>, NvidiaFault> {
        self.nvml.clone().ok_or(NvidiaFault::NotAnswering)?.map_err(nvidia::fault)
    }

    /// What gave no answer is `null`.
    fn raw_answers(&mut self, timeout: Duration, hung: &[String]) -> Value {
        raw::record_files();
        self.sample(timeout, hung);
        self.layout();
        let card = |index: u32| {
            if hung.contains(&nvidia::about(index)) {
                return None;
            }
            self.ask_nvml(move |nvml, answering| raw::card(nvml, index, answering))
        };
        let describe = |nvml: Arc<Nvml>| {
            let count = self.ask_nvml(|nvml, _| nvml.count().ok()).flatten().unwrap_or(0);
            json!({
                "driver": self.ask_nvml(|nvml, _| raw::answer(nvml.driver_version())),
                "can_cap": nvml.can_cap(),
                "cards": Vec::from_iter((0..count.min(nvidia::MAX_CARDS)).map(card)),
            })
        };
        let nvml = self.nvml.clone().map(|started| raw::answer(started.map(describe)));
        json!({ "nvml": nvml, "files": raw::recorded_files() })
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
        let (nvml, answering) = (self.nvml().ok()?, self.answering.clone());
        on_thread(move || ask(&nvml, &answering)).recv_timeout(2 * CARD_TIMEOUT).ok()
    }
}

// A probe is always the same binary as its node.
crate::formats::as_is!(Request, Sample, Layout);
