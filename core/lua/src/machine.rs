//! One Lua state with the runtime loaded, and the limits on a call.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use lua_vm::debug::{self, LuaDebug};
use lua_vm::state::LuaState;
use omnilua::{Error, Function, Lua, LuaRuntime, Result, SandboxConfig, Table, TripReason, Value};
use serde_json::{Value as Json, json};

use crate::convert::{text, to_json, to_lua};
use crate::lines::Lines;
use crate::{Host, Limits, RUNTIME, Request};

const LINE_EVENT: i32 = 2;
const LINE_MASK: i32 = 4;
const COUNT_MASK: i32 = 8;
const INSTRUCTIONS_PER_CLOCK_CHECK: u32 = 8;
/// The garbage of earlier calls counts towards the limit on memory, so there is never more.
const MAX_GARBAGE_KIB: f64 = 4096.0;

pub struct Machine {
    /// The lines that scripts reach are noted.
    pub coverage: bool,
    main: Table,
    /// The programs that are compiled already, by id.
    defined: BTreeSet<String>,
    watch: Rc<Watch>,
    lua: Lua,
}

/// What a call shares with the debug hook, which enforces the deadline and notes lines.
struct Watch {
    host: Rc<dyn Host>,
    deadline: Cell<f64>,
    is_late: Cell<bool>,
    /// The fault that the latest call to the host gave, if any.
    fault: Cell<Option<String>>,
    reached: RefCell<Lines>,
}

impl Machine {
    pub fn new(host: Rc<dyn Host>, coverage: bool) -> Result<Machine> {
        let watch = Rc::new(Watch {
            host: host.clone(),
            deadline: Cell::new(f64::INFINITY),
            is_late: Cell::new(false),
            fault: Cell::new(None),
            reached: RefCell::default(),
        });
        let mut runtime = LuaRuntime::new()?;
        let mask = COUNT_MASK | if coverage { LINE_MASK } else { 0 };
        debug::set_hook(runtime.state_mut(), Some(Box::new(hook(watch.clone()))), mask, 1);
        let lua = runtime.into_lua();
        let shared = watch.clone();
        let reach =
            lua.create_function(move |lua, (verb, target, data): (String, Value, Value)| {
                let answer = host.reach(&verb, &text(&target)?, &text(&data)?);
                shared.fault.set(answer["fault"].as_str().map(Into::into));
                to_lua(lua, &answer)
            })?;
        let parts = lua.create_table()?;
        for (name, source) in RUNTIME {
            let part = lua.load(source).set_name(format!("=[{name}]")).into_function()?;
            parts.set(name, part.call::<_, Value>((&parts, &reach))?)?;
        }
        lua.set_capture_tracebacks(true);
        Ok(Machine { coverage, main: parts.get("main")?, defined: BTreeSet::new(), watch, lua })
    }

    pub fn run(&mut self, request: &Request, files: &BTreeMap<String, String>) -> Result<Json> {
        let lua = &self.lua;
        let limits = request.limits;
        let function = |name: &str| self.main.get::<_, Function>(name);
        if self.defined.insert(request.program.clone()) {
            function("define")?.call::<_, ()>((&*request.program, to_lua(lua, &json!(files))?))?;
        }
        if lua.gc().count()? > MAX_GARBAGE_KIB {
            lua.gc_collect();
        }
        let (run, report) = (function("run")?, function("report")?);
        let call = to_lua(lua, &request.call)?;
        let memory = usize::try_from(limits.memory_mib << 20).unwrap_or(usize::MAX);
        let sandbox = lua.install_sandbox(sandbox_config(limits.instructions, Some(memory)))?;
        sandbox.reset();
        self.watch.deadline.set(self.watch.host.millis() + limits.millis as f64);
        let outcome = run.call::<_, ()>((&*request.program, call));
        self.watch.deadline.set(f64::INFINITY);
        let is_late = self.watch.is_late.take();
        let fault = self.watch.fault.take();
        let overrun = sandbox.tripped().map(|reason| overrun(reason, is_late, limits));
        // The host words the same limit, and adds what it was waiting for.
        let overrun =
            overrun.map(|plain| fault.filter(|fault| fault.starts_with(&plain)).unwrap_or(plain));
        lua.install_sandbox(sandbox_config(u64::MAX, None))?.reset();
        let mut answer = to_json(&report.call(outcome.is_ok())?)?;
        if let Err(error) = outcome {
            answer["error"] = placed(&error, overrun, files).into();
        }
        if self.coverage {
            answer["lines"] = json!(self.watch.reached.take());
        }
        Ok(answer)
    }
}

fn sandbox_config(instructions: u64, memory_limit_bytes: Option<usize>) -> SandboxConfig {
    SandboxConfig {
        instruction_limit: Some(instructions),
        memory_limit_bytes,
        // With a longer interval, a string that doubles takes gigabytes between two checks.
        check_interval: 1,
        remove_globals: Vec::new(),
    }
}

fn hook(watch: Rc<Watch>) -> impl FnMut(&mut LuaState, &LuaDebug) {
    let mut count = 0u32;
    move |state, event| {
        if event.event == LINE_EVENT {
            let mut about = LuaDebug { i_ci: event.i_ci, ..LuaDebug::default() };
            debug::get_info(state, b"S", &mut about);
            if let Some(file) = about.source.as_deref().and_then(|source| source.strip_prefix(b"@"))
            {
                let file = String::from_utf8_lossy(file).into_owned();
                watch.reached.borrow_mut().entry(file).or_default().insert(event.currentline);
            }
            return;
        }
        count = count.wrapping_add(1);
        if count.is_multiple_of(INSTRUCTIONS_PER_CLOCK_CHECK)
            && watch.host.millis() > watch.deadline.get()
        {
            // Using up the budget stops the script in a way that `pcall` cannot catch.
            watch.is_late.set(true);
            state.sandbox_charge(u64::MAX);
        }
    }
}

fn overrun(reason: TripReason, is_late: bool, limits: Limits) -> String {
    match reason {
        _ if is_late => format!("it ran for more than {}ms (policy.time)", limits.millis),
        TripReason::Memory => {
            format!("it took more than {}M of memory (policy.memory)", limits.memory_mib)
        }
        TripReason::Instructions => {
            format!("it ran more than {} instructions (policy.instructions)", limits.instructions)
        }
    }
}

/// The error's message, led by the innermost line that it passed in the program's own files.
fn placed(error: &Error, overrun: Option<String>, files: &BTreeMap<String, String>) -> String {
    let message: String = overrun.unwrap_or_else(|| error.to_string()).chars().take(2000).collect();
    let is_own =
        |text: &str| text.split_once(':').is_some_and(|(file, _)| files.contains_key(file));
    if is_own(&message) {
        return message;
    }
    let in_runtime = message.strip_prefix('[').and_then(|rest| rest.split_once(": "));
    let message =
        in_runtime.filter(|(place, _)| place.contains("]:")).map_or(&*message, |(_, rest)| rest);
    let traceback = error.traceback_lossy().unwrap_or_default();
    let frame = traceback.lines().map(str::trim).find(|frame| is_own(frame));
    match frame.and_then(|frame| frame.split_once(": ")) {
        Some((place, _)) => format!("{place}: {message}"),
        None => message.into(),
    }
}
