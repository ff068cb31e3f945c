//! Whether CUDA can start. NVML goes on answering when it cannot, as after a suspend or before the
//! fabric manager, so a throw-away probe calls `cuInit`. That makes no context on any card, and so
//! takes nothing from a job, whatever the compute mode.

use std::ffi::c_uint;
use std::time::{Duration, Instant};

use super::child::{self, MAX_UNREAPED, Probe};
use super::probe::Request;

/// What the toolkit's stub library answers, which is no driver.
const STUB_LIBRARY: u32 = 34;
/// How long a trial that may be only slow is left to go on, beside the later ones.
const MAX_TRIAL_TIME: Duration = Duration::from_secs(120);
/// The pause between trials while CUDA is broken grows from the first to the longest.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(30);

/// Calls `cuInit` in this process, and returns its status. `None` if there is no CUDA driver.
pub fn start() -> Option<u32> {
    // SAFETY: it is the driver's own library, made to be loaded into any program.
    let library = unsafe { libloading::Library::new("libcuda.so.1") }.ok()?;
    // SAFETY: this is the function's type in cuda.h, and 0 is the only flag that it takes.
    let status =
        unsafe { library.get::<unsafe extern "C" fn(c_uint) -> c_uint>(b"cuInit\0").ok()?(0) };
    // The library's threads run on, so it must stay loaded.
    std::mem::forget(library);
    (status != STUB_LIBRARY).then_some(status)
}

fn explain(status: u32) -> String {
    let cause = match status {
        802 => "the system is not ready, as before nvidia-fabricmanager has started",
        803 | 804 => "its library does not match the driver, as after an update; reboot",
        999 => "after a suspend, reload the module nvidia_uvm or reboot",
        _ => "see `dmesg`",
    };
    format!("CUDA cannot start (error {status}): {cause}")
}

/// The node's trials of CUDA.
pub struct CudaCheck {
    trial: Option<Probe>,
    /// An earlier trial that has had its time.
    overdue: Option<Probe>,
    /// When the next trial is to start.
    due: Option<Instant>,
    /// The last verdict no longer holds, so no job may start before the next.
    is_in_doubt: bool,
    fault: Option<String>,
    retry_pause: Duration,
    status: Option<u32>,
}

impl Default for CudaCheck {
    fn default() -> CudaCheck {
        CudaCheck {
            trial: None,
            overdue: None,
            due: Some(Instant::now()),
            is_in_doubt: true,
            fault: None,
            retry_pause: FIRST_PAUSE,
            status: None,
        }
    }
}

impl CudaCheck {
    pub fn fault(&self) -> Option<&String> {
        self.fault.as_ref()
    }

    /// What `cuInit` last returned, if it has.
    pub fn status(&self) -> Option<u32> {
        self.status
    }

    pub fn pids(&self) -> impl Iterator<Item = u32> {
        self.trial.iter().chain(&self.overdue).filter_map(Probe::pid)
    }

    pub fn doubt(&mut self) {
        (self.trial, self.overdue) = (None, None);
        (self.due, self.is_in_doubt) = (Some(Instant::now()), true);
    }

    /// Starts a trial that is due, and takes the verdict of one that has ended. One that takes longer
    /// than `timeout` is a fault. With `waits`, this returns with no doubt left.
    pub fn advance(&mut self, mask: Option<String>, timeout: Duration, waits: bool) {
        if let Some(slow) = self.overdue.take_if(|slow| slow.is_ready_within(Duration::ZERO)) {
            self.take_verdict(&slow);
        }
        self.overdue.take_if(|slow| slow.age() >= MAX_TRIAL_TIME);
        // Trials that cannot be killed must leave room for the probes that watch the cards.
        if self.trial.is_none()
            && self.due.is_some_and(|due| due <= Instant::now())
            && (self.is_in_doubt || child::reap().len() < MAX_UNREAPED / 2)
        {
            self.trial = Probe::start(&Request::StartCuda, mask);
        }
        let Some(trial) = self.trial.take() else { return };
        let must_wait = waits && self.is_in_doubt;
        let wait = if must_wait { timeout.saturating_sub(trial.age()) } else { Duration::ZERO };
        if trial.is_ready_within(wait) {
            self.take_verdict(&trial);
        } else if trial.age() >= timeout {
            self.fault.get_or_insert_with(|| "CUDA hangs as it starts; see `dmesg`".into());
            self.plan_next(trial.age());
            self.overdue.get_or_insert(trial);
        } else {
            self.trial = Some(trial);
        }
    }

    fn take_verdict(&mut self, trial: &Probe) {
        let answer = trial.answer::<Option<u32>>();
        self.status = answer.flatten();
        self.fault = match answer {
            Some(None | Some(0)) => None,
            Some(Some(status)) => Some(explain(status)),
            None => Some("CUDA crashes as it starts; see `dmesg`".into()),
        };
        (self.trial, self.overdue) = (None, None);
        self.plan_next(Duration::ZERO);
    }

    /// The time for which the last trial has hung counts as part of the pause.
    fn plan_next(&mut self, hung_for: Duration) {
        self.is_in_doubt = false;
        if self.fault.is_some() {
            self.due = Some(Instant::now() + self.retry_pause.saturating_sub(hung_for));
            self.retry_pause = (2 * self.retry_pause).min(MAX_PAUSE);
        } else {
            (self.due, self.retry_pause) = (None, FIRST_PAUSE);
        }
    }
}
