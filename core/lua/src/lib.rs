//! Runs a submit policy under limits. It is a crate of its own so that `rota-core` needs no `std`,
//! and the playground can fetch it late. It changes from release to release.
//!
//! Requests and answers are the JSON of `rota-core`'s `policy::call`. What a script sees is written
//! in Lua, in [`RUNTIME`], so that any interpreter gives the same.
#![forbid(unsafe_code)]

mod convert;
mod lines;
mod machine;

use std::collections::BTreeMap;
use std::rc::Rc;

use serde::Deserialize;
use serde_json::{Value, json};

use machine::Machine;

/// Each part is called with the table of the earlier ones and [`Host::reach`], and is added to it.
pub const RUNTIME: [(&str, &str); 7] = [
    ("library", include_str!("runtime/library.lua")),
    ("host", include_str!("runtime/host.lua")),
    ("modules", include_str!("runtime/modules.lua")),
    ("job", include_str!("runtime/job.lua")),
    ("slurm", include_str!("runtime/slurm.lua")),
    ("luaunit", include_str!("runtime/luaunit.lua")),
    ("main", include_str!("runtime/main.lua")),
];

/// What lies outside the interpreter.
pub trait Host {
    /// A clock that never goes back.
    fn millis(&self) -> f64;

    /// Does `read`, `write`, `append`, `remove`, `run` or `env`. The answer has `data` and
    /// `status`; or a `failure` for the script to handle; or a `fault` that ends the script.
    fn reach(&self, verb: &str, target: &str, data: &str) -> Value;
}

/// A program's files come with its first request, and may be left out of later ones.
#[derive(Deserialize)]
pub struct Request {
    pub program: String,
    pub files: Option<BTreeMap<String, String>>,
    pub limits: Limits,
    pub coverage: bool,
    pub call: Value,
}

#[derive(Clone, Copy, Deserialize)]
pub struct Limits {
    pub instructions: u64,
    pub memory_mib: u64,
    pub millis: u64,
}

pub struct Interpreter {
    host: Rc<dyn Host>,
    programs: BTreeMap<String, BTreeMap<String, String>>,
    /// The Lua state keeps compiled code from call to call, and is replaced after an error.
    machine: Option<Machine>,
}

impl Interpreter {
    pub fn new(host: Rc<dyn Host>) -> Interpreter {
        Interpreter { host, programs: BTreeMap::new(), machine: None }
    }

    pub fn run(&mut self, mut request: Request) -> Value {
        if let Some(files) = request.files.take() {
            self.programs.insert(request.program.clone(), files);
        }
        let Some(files) = self.programs.get(&request.program) else {
            return json!({ "error": "the script was not sent" });
        };
        if request.call["entry"] == "lines" {
            return json!({ "lines": lines::of_files(files) });
        }
        let kept = self.machine.take().filter(|machine| machine.coverage == request.coverage);
        let machine = kept.map_or_else(|| Machine::new(self.host.clone(), request.coverage), Ok);
        let answer = machine.and_then(|mut machine| {
            let answer = machine.run(&request, files)?;
            self.machine = answer.get("error").is_none().then_some(machine);
            Ok(answer)
        });
        answer.unwrap_or_else(|error| json!({ "error": error.to_string() }))
    }
}
