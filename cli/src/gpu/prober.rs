//! When the node starts, replaces and ends its probes. Every wait has a bound.
//!
//! Starting NVML can take seconds, so one probe stays while the cards are in use, and a job that
//! follows another waits for no start. That probe holds the driver open, so an idle node ends it, and
//! starts one only now and then, for a launch, for someone who asks, or when the kernel shows that
//! someone computes.
//!
//! A process that has started NVML goes on working after an update that stops all new ones, and
//! never sees a card that comes later. So a new probe takes over from time to time. If it cannot
//! start NVML, the old one stays to watch the running jobs.

use std::ffi::CString;
use std::time::{Duration, Instant};

use rota_core::hardware::Vendor;
use rota_core::units::Mib;
use rota_core::words::Name;

use super::child::{self, MAX_UNREAPED, Probe};
use super::cuda::CudaCheck;
use super::probe::{CARD_TIMEOUT, Request};
use super::sleep::SleepDetector;
use super::{Layout, NvidiaFault, Sample, amd, nvidia};
use crate::formats::Format;
use crate::sys::comma_list;

/// How long the driver stays open after the cards' last use.
const LINGER: Duration = Duration::from_secs(10);
/// The pause between new probes grows from the shortest to the longest while nothing happens.
const MIN_PAUSE: Duration = Duration::from_millis(2500);
const MAX_PAUSE: Duration = Duration::from_secs(60);
/// The longest pause while someone watches an idle node whose kernel counts CUDA's programs.
const MAX_WATCHED_PAUSE: Duration = Duration::from_secs(15);
/// A launch this soon after a job's end waits for no new probe.
const MAX_HANDOVER: Duration = Duration::from_secs(2);
/// Nor does any launch, if the driver takes longer than this to start.
pub const MAX_QUICK_START: Duration = Duration::from_millis(500);
/// For this long, the sample that followed a job's end also serves for the next job's launch.
const STILL_NEW: Duration = Duration::from_millis(3);
const START_TIMEOUT: Duration = Duration::from_secs(10);
/// Without persistence mode, waking eight cards can take half of this.
const MAX_START_TIME: Duration = Duration::from_secs(60);
/// A probe bounds each of its own waits, so these two are only for one that is stuck as a whole.
const FIRST_ANSWER_TIMEOUT: Duration = Duration::from_secs(180);
const ANSWER_TIMEOUT: Duration = CARD_TIMEOUT.saturating_mul(8);

/// Why the cards are looked at. Each occasion does all that the one before it does.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SampleMode {
    /// Nobody waits, so an idle node may answer with what it last saw.
    Tick,
    /// A job has ended, and the cards are asked now.
    Quick,
    /// A job is to start, and must find the cards as they are reported.
    Fresh,
    /// A job has failed, perhaps because CUDA cannot start.
    AfterFailure,
    /// Nothing that was found earlier is taken on trust.
    Anew,
}

/// How much the cards' state is needed.
#[derive(Clone, Copy, Default)]
pub struct Demand {
    /// A job or another process is on a card.
    pub is_in_use: bool,
    /// Someone has just asked for the cards.
    pub is_watched: bool,
    /// How long an outside process may go unseen.
    pub max_pause: Option<Duration>,
}

/// A new probe whose first answer is awaited.
struct Starting {
    probe: Probe,
    /// The card that has hung before, and that this probe tries again.
    retried: Option<String>,
}

pub struct Prober {
    present: Option<Probe>,
    starting: Option<Starting>,
    /// The present probe is from before a sleep or a reload.
    is_stale: bool,
    /// Why the newest probe could not take over.
    fault: Option<NvidiaFault>,
    /// The cards that have hung. Only a new probe tries one again.
    hung: Vec<String>,
    last: Sample,
    /// How long the driver last took to start and wake its cards.
    start_time: Duration,
    cuda: CudaCheck,
    sleep: SleepDetector,
    last_renewal: Instant,
    last_use: Instant,
    last_job_end: Option<Instant>,
    /// The kernel showed a program before the present probe came, whose own use it may count too.
    saw_computing: bool,
    /// What was last found wrong, and since when.
    trouble: (Option<String>, Instant),
}

impl Default for Prober {
    fn default() -> Prober {
        let now = Instant::now();
        Prober {
            present: None,
            starting: None,
            is_stale: true,
            fault: None,
            hung: Vec::new(),
            last: Sample { nvidia_fault: Some(NvidiaFault::NotAnswering), ..Sample::default() },
            start_time: Duration::ZERO,
            cuda: CudaCheck::default(),
            sleep: SleepDetector::default(),
            last_renewal: now,
            last_use: now,
            last_job_end: None,
            saw_computing: false,
            trouble: (None, now),
        }
    }
}

impl Prober {
    pub fn look(&mut self, mode: SampleMode, demand: Demand) -> Sample {
        let mut own_pids = child::reap();
        if self.sleep.has_slept() || mode == SampleMode::Anew {
            (self.starting, self.is_stale) = (None, true);
            self.cuda.doubt();
        }
        if demand.is_in_use || mode != SampleMode::Tick {
            self.last_use = Instant::now();
        }
        if mode == SampleMode::AfterFailure && self.cuda.fault().is_none() {
            self.cuda.doubt();
        }

        self.release_if_idle(demand);
        if self.needs_new_probe(mode) {
            self.renew();
        } else {
            self.renew_in_background(demand);
        }
        // The wait for CUDA comes first, so that the sample is as new as it can be.
        own_pids.extend(self.cuda.pids());
        self.check_cuda(mode >= SampleMode::Fresh);
        own_pids.extend(self.cuda.pids());
        if mode != SampleMode::Fresh || !self.has_job_ended_within(STILL_NEW) {
            self.ask_cards();
        }
        if mode == SampleMode::Quick {
            self.last_job_end = Some(Instant::now());
        }

        let mut sample = self.last.clone();
        for processes in sample.cards.iter_mut().filter_map(|card| card.processes.as_mut()) {
            processes.retain(|process| !own_pids.contains(&process.pid));
        }
        sample.nvidia_fault = self.fault.clone().or(sample.nvidia_fault);
        if sample.note() != self.trouble.0 {
            self.trouble = (sample.note(), Instant::now());
        }
        sample.cuda_fault = self.cuda.fault().filter(|_| sample.offers(Vendor::Nvidia)).cloned();
        sample.nvidia_fault =
            sample.nvidia_fault.or(sample.cuda_fault.clone().map(NvidiaFault::NoCuda));
        sample.is_old = self.present.is_none() && sample.has(Vendor::Nvidia);
        sample
    }

    pub fn layout(&mut self) -> Layout {
        self.ask(&Request::Layout).unwrap_or_default()
    }

    pub fn cap(&mut self, pci: Name, cgroup: CString, size: Mib) -> bool {
        self.ask(&Request::Cap { pci, cgroup, size }).unwrap_or(false)
    }

    pub fn start_time(&self) -> Duration {
        self.start_time
    }

    /// What `cuInit` last returned, if it has.
    pub fn cuda_status(&self) -> Option<u32> {
        self.cuda.status()
    }

    fn start_timeout(&self) -> Duration {
        (3 * self.start_time).clamp(START_TIMEOUT, MAX_START_TIME)
    }

    /// A program may start CUDA long before it shows on a card, so the probe stays for that. Where the
    /// kernel would not tell of one, it stays for whoever watches. Both hold only for a while.
    fn release_if_idle(&mut self, demand: Demand) {
        let Some(present) = &self.present else { return };
        if self.last_use.elapsed() < LINGER || !self.last.has(Vendor::Nvidia) {
            return;
        }
        let is_wanted = self.saw_computing && someone_computes()
            || demand.is_watched && !nvidia::is_cuda_counted();
        if !is_wanted || present.age() >= MAX_PAUSE / 2 {
            (self.present, self.last_renewal) = (None, Instant::now());
        }
    }

    fn has_job_ended_within(&self, span: Duration) -> bool {
        self.last_job_end.is_some_and(|end| end.elapsed() < span)
    }

    /// Whether the caller must wait for a new probe.
    fn needs_new_probe(&self, mode: SampleMode) -> bool {
        let is_handover = self.has_job_ended_within(MAX_HANDOVER);
        let is_worth_it =
            self.last.has(Vendor::Nvidia) && self.start_time <= MAX_QUICK_START && !is_handover;
        match mode {
            SampleMode::Tick => false,
            SampleMode::Quick => self.present.is_none(),
            _ => self.present.is_none() || self.is_stale || is_worth_it,
        }
    }

    fn is_renewal_due(&self, demand: Demand) -> bool {
        let mut pause = if self.trouble.0.is_some() {
            self.trouble.1.elapsed() / 4
        } else if self.present.is_some() {
            MAX_PAUSE
        } else {
            self.last_use.elapsed() / 2
        };
        if self.present.is_none() && self.fault.is_none() && self.last.has(Vendor::Nvidia) {
            pause = pause.min(max_idle_pause(demand));
        }
        self.is_stale || self.last_renewal.elapsed() >= pause.clamp(MIN_PAUSE, MAX_PAUSE)
    }

    /// Waits for a new probe. One that is on its way will do if there is no other.
    fn renew(&mut self) {
        self.starting.take_if(|starting| starting.retried.is_some() || self.present.is_some());
        if self.starting.is_none() {
            self.start_probe(None);
        }
        while let Some(starting) = self.starting.take() {
            let left = FIRST_ANSWER_TIMEOUT.saturating_sub(starting.probe.age());
            let is_ready = starting.probe.is_ready_within(left);
            self.take_over(starting, is_ready);
        }
    }

    /// A driver that starts quickly is waited for, if nothing else watches the cards.
    fn renew_in_background(&mut self, demand: Demand) {
        if self.starting.is_none() && self.is_renewal_due(demand) {
            let may_retry = !self.is_stale && child::reap().len() < MAX_UNREAPED / 2;
            self.start_probe(if may_retry { self.hung.first().cloned() } else { None });
        }
        let Some(starting) = self.starting.take() else { return };
        let wait = if self.present.is_none() { MAX_QUICK_START } else { Duration::ZERO };
        let is_ready = starting.probe.is_ready_within(wait.saturating_sub(starting.probe.age()));
        if is_ready || starting.probe.age() >= FIRST_ANSWER_TIMEOUT {
            self.take_over(starting, is_ready);
        } else {
            self.starting = Some(starting);
        }
    }

    fn start_probe(&mut self, retried: Option<String>) {
        let mut hung = self.hung.clone();
        hung.retain(|card| Some(card) != retried.as_ref());
        let request = Request::Sample { start_timeout: self.start_timeout(), hung };
        self.last_renewal = Instant::now();
        self.saw_computing = self.present.is_none() && someone_computes();
        self.starting = Probe::start(&request, None).map(|probe| Starting { probe, retried });
        if self.starting.is_none() && self.present.is_none() {
            self.fault = Some(NvidiaFault::Failed("no process can be started to ask".into()));
        }
    }

    /// Lets a new probe take the old one's place, unless the old one sees more.
    fn take_over(&mut self, Starting { probe, retried }: Starting, is_ready: bool) {
        let answer: Option<Sample> = if is_ready { probe.answer() } else { None };
        self.last_renewal = Instant::now();
        if let Some(card) = answer.as_ref().and_then(|sample| sample.hung_on.clone()) {
            self.hung.retain(|other| *other != card);
            self.hung.push(card);
            if self.present.is_none() || retried.is_none() {
                self.start_probe(None);
            }
            return;
        }
        self.is_stale = false;
        let Some(sample) = answer else {
            let why = "asking the GPU drivers fails; try nvidia-smi";
            self.fault = Some(NvidiaFault::Failed(why.into()));
            if self.present.is_none() {
                self.last = Sample::default();
            }
            return;
        };
        if let Some(old) = &self.present
            && sample.nvidia_fault.is_some()
        {
            if self.last.has(Vendor::Nvidia) {
                self.fault = sample.nvidia_fault;
                return;
            }
            // The old probe's driver may be slow and not stuck, and it has had a head start.
            let is_waiting = |one: &Sample| one.nvidia_fault == Some(NvidiaFault::NotAnswering);
            if is_waiting(&sample) && is_waiting(&self.last) && old.age() < MAX_START_TIME {
                return;
            }
        }
        self.hung.retain(|card| Some(card) != retried.as_ref());
        if self.fault.take().is_some() {
            self.cuda.doubt();
        }
        (self.present, self.last) = (Some(probe), sample);
    }

    fn check_cuda(&mut self, waits: bool) {
        if !self.last.offers(Vendor::Nvidia) {
            return self.cuda.doubt();
        }
        // A card that does not answer must not count against the others.
        let answering = self.last.offered().filter(|card| card.info.vendor == Vendor::Nvidia);
        let mask = (!self.last.notes.is_empty())
            .then(|| comma_list(answering.map(|card| &card.info.uuid)));
        self.cuda.advance(mask, self.start_timeout(), waits);
    }

    /// Has the present probe take a sample. If it crashes, or hangs on a card, a new one does.
    fn ask_cards(&mut self) {
        let has_nvml = self.last.nvidia_fault != Some(NvidiaFault::NotAnswering);
        let timeout = if has_nvml { ANSWER_TIMEOUT } else { FIRST_ANSWER_TIMEOUT };
        let request = Request::Sample { start_timeout: Duration::ZERO, hung: self.hung.clone() };
        let Some(present) = &self.present else { return };
        match present.ask::<Sample>(&request, timeout) {
            Some(sample) if sample.hung_on.is_none() => self.last = sample,
            broken => {
                self.hung.extend(broken.and_then(|sample| sample.hung_on));
                (self.present, self.starting) = (None, None);
                self.renew();
            }
        }
        self.start_time = self.last.start_time;
        if self.last.cards.is_empty() && self.last.nvidia_fault != Some(NvidiaFault::NotAnswering) {
            self.present = None;
        }
    }

    fn ask<T: Format>(&mut self, request: &Request) -> Option<T> {
        let answer = self.present.as_ref()?.ask(request, ANSWER_TIMEOUT);
        if answer.is_none() {
            (self.present, self.is_stale) = (None, true);
        }
        answer
    }

    /// The drivers' raw answers, as JSON. A probe of its own gives them, since it may hang.
    pub fn raw_answers(&self) -> Option<String> {
        let request =
            Request::RawAnswers { timeout: self.start_timeout(), hung: self.hung.clone() };
        let probe = Probe::start(&request, None)?;
        if probe.is_ready_within(FIRST_ANSWER_TIMEOUT) { probe.answer() } else { None }
    }
}

/// How long a node that has let go of the driver may do without a look.
fn max_idle_pause(demand: Demand) -> Duration {
    if someone_computes() {
        return Duration::ZERO;
    }
    match (demand.is_watched, nvidia::is_cuda_counted()) {
        (true, true) => MAX_WATCHED_PAUSE,
        (true, false) => Duration::ZERO,
        (false, true) => MAX_PAUSE,
        (false, false) => demand.max_pause.unwrap_or(MAX_PAUSE),
    }
}

/// The kernel tells this without a driver being opened.
fn someone_computes() -> bool {
    nvidia::is_cuda_in_use() || amd::is_in_use()
}
