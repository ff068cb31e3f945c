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

use super::reach;

pub const ARGUMENT: &str = "__policy";

const ALARM_DELAY_MS: u64 = 150;
const OWN_MEMORY_MIB: u64 = 96;

#[derive(Clone, Default, Deserialize)]
struct Leave {
    allow: Allow,
    writes: bool,
}

struct Machine {
    born: Instant,
    leave: RefCell<Leave>,
    /// When the call began, and how long it may take.
    allowance: Cell<(Instant, Duration)>,
}

pub fn main() -> Result<ExitCode> {
    rustix::thread::set_name(c"rota-policy")?;
    // SAFETY: the default action runs no code of ours.
    unsafe { libc::signal(libc::SIGALRM, libc::SIG_DFL) };
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    let born = Instant::now();
    let machine = Rc::new(Machine {
        born,
        leave: RefCell::default(),
        allowance: Cell::new((born, Duration::ZERO)),
    });
    let mut interpreter = Interpreter::new(machine.clone());
    for line in io::stdin().lock().lines() {
        let line = line?;
        let request: Request = serde_json::from_str(&line)?;
        machine.leave.replace(serde_json::from_str(&line)?);
        machine.allowance.set((Instant::now(), Duration::from_millis(request.limits.millis)));
        let (maximum, bytes) = (
            getrlimit(Resource::Data).maximum,
            (4 * request.limits.memory_mib + OWN_MEMORY_MIB) << 20,
        );
        setrlimit(
            Resource::Data,
            Rlimit { current: Some(bytes.min(maximum.unwrap_or(bytes))), maximum },
        )?;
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
    // SAFETY: it reads `timer`, which outlives the call, and is given nowhere to write.
    unsafe { libc::setitimer(libc::ITIMER_REAL, &timer, std::ptr::null_mut()) };
}

impl Host for Machine {
    fn millis(&self) -> f64 {
        self.born.elapsed().as_secs_f64() * 1e3
    }

    /// On a thread, since a command or a network file system may hang.
    fn reach(&self, verb: &str, target: &str, data: &str) -> Value {
        let (Leave { allow, writes }, (began, most)) =
            (self.leave.borrow().clone(), self.allowance.get());
        let ((done, answer), words) = (mpsc::channel(), [verb, target, data].map(String::from));
        let _ = std::thread::Builder::new().spawn(move || {
            done.send(reach::reach(&allow, writes, &words[0], &words[1], &words[2]))
        });
        answer.recv_timeout(most.saturating_sub(began.elapsed())).unwrap_or_else(|_| {
            json!({ "fault": format!("it ran for more than {}ms (policy.time), waiting for `{target}`", most.as_millis()) })
        })
    }
}
