//! The process that runs Lua: one request on each line of its input, and one answer for each.
//!
//! The interpreter's own limits name the line at fault. They cannot stop a single call to Lua's
//! library, so the kernel's stand a little behind them.

use std::cell::{Cell, RefCell};
use std::io::{self, BufRead, Write};
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::Result;
use rota_core::config::Allow;
use rota_lua::{Host, Interpreter, Request};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::Deserialize;
use serde_json::{Value, json};

use super::access;

pub const ARGUMENT: &str = "__policy";

const ALARM_DELAY_MS: u64 = 150;
const OWN_MEMORY_MIB: u64 = 96;

#[derive(Clone, Default, Deserialize)]
struct Permissions {
    allow: Allow,
    writes: bool,
}

struct WorkerHost {
    started: Instant,
    permissions: RefCell<Permissions>,
    /// When the call began, and how long it may take.
    time_limit: Cell<(Instant, Duration)>,
}

pub fn main() -> Result<ExitCode> {
    rustix::thread::set_name(c"rota-policy")?;
    // SAFETY: the default action runs no code of ours.
    unsafe { libc::signal(libc::SIGALRM, libc::SIG_DFL) };
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    let started = Instant::now();
    let host = Rc::new(WorkerHost {
        started,
        permissions: RefCell::default(),
        time_limit: Cell::new((started, Duration::ZERO)),
    });
    let mut interpreter = Interpreter::new(host.clone());
    for line in io::stdin().lock().lines() {
        let line = line?;
        let request: Request = serde_json::from_str(&line)?;
        host.permissions.replace(serde_json::from_str(&line)?);
        host.time_limit.set((Instant::now(), Duration::from_millis(request.limits.millis)));
        let maximum = getrlimit(Resource::Data).maximum;
        let bytes = (4 * request.limits.memory_mib + OWN_MEMORY_MIB) << 20;
        let current = Some(bytes.min(maximum.unwrap_or(bytes)));
        setrlimit(Resource::Data, Rlimit { current, maximum })?;
        set_alarm(request.limits.millis + ALARM_DELAY_MS);
        let answer = interpreter.run(request).to_string() + "\n";
        set_alarm(0);
        io::stdout().write_all(answer.as_bytes())?;
    }
    Ok(ExitCode::SUCCESS)
}

fn set_alarm(millis: u64) {
    let after = |millis: u64| libc::timeval {
        tv_sec: (millis / 1000) as _,
        tv_usec: (millis % 1000 * 1000) as _,
    };
    let timer = libc::itimerval { it_interval: after(0), it_value: after(millis) };
    // SAFETY: setitimer reads `timer`, which outlives the call, and is given nowhere to write.
    unsafe { libc::setitimer(libc::ITIMER_REAL, &timer, std::ptr::null_mut()) };
}

impl Host for WorkerHost {
    fn millis(&self) -> f64 {
        self.started.elapsed().as_secs_f64() * 1e3
    }

    /// The access runs on another thread, since a command or a network file system may hang.
    fn reach(&self, verb: &str, target: &str, data: &str) -> Value {
        let Permissions { allow, writes } = self.permissions.borrow().clone();
        let (began, most) = self.time_limit.get();
        let [verb, path, data] = [verb, target, data].map(String::from);
        let (done, answer) = mpsc::channel();
        let _ = std::thread::Builder::new()
            .spawn(move || done.send(access::perform(&allow, writes, &verb, &path, &data)));
        answer.recv_timeout(most.saturating_sub(began.elapsed())).unwrap_or_else(|_| {
            json!({ "fault": format!("it ran for more than {}ms (policy.time), waiting for `{target}`", most.as_millis()) })
        })
    }
}
