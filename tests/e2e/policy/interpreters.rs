//! The same calls natively, in WASM and on C Lua.

use std::cell::RefCell;
use std::rc::Rc;

use mlua::LuaSerdeExt;
use rota_core::config::Source;
use rota_core::policy::{Call, CallMode, Cases, Entry, Policy, PolicyHost, Program, ScriptResult};

use super::*;

/// Runs each call natively, and keeps it with its answer.
struct Recorder(RefCell<rota_lua::Interpreter>, RefCell<Vec<(String, ScriptResult)>>);

struct Sealed;

impl rota_lua::Host for Sealed {
    fn millis(&self) -> f64 {
        0.0
    }

    fn reach(&self, _: &str, _: &str, _: &str) -> Value {
        json!({ "fault": "sealed" })
    }
}

impl PolicyHost for Recorder {
    fn read(&self, _: &str, path: &str) -> Result<Program, String> {
        let files = [("main.lua", path), ("gres.lua", "examples/policies/gpu-partitions/gres.lua")];
        let files = files.map(|(name, path)| {
            (name.into(), std::fs::read_to_string(checkout().join(path)).unwrap())
        });
        Ok(Program { main: "main.lua".into(), files: files.into() })
    }

    fn run(&self, call: &Call) -> ScriptResult {
        let request = call.to_json(true);
        let result = ScriptResult::from_json(
            self.0.borrow_mut().run(serde_json::from_str(&request).unwrap()).to_string().as_bytes(),
        );
        self.1
            .borrow_mut()
            .extend((call.entry == Entry::Decide).then(|| (request, result.clone())));
        result
    }
}

fn calls() -> Vec<(String, ScriptResult)> {
    let mut cases = format!(
        "{WORKSTATION}[partitions.gpu]\nlimits.per_job.time = '1d'\n[partitions.cpu]\nlimits.per_job.time = '2d'\n"
    );
    let mut add = |keys: String| {
        cases += &format!(
            "[[cases]]\nname = ''\nnow = '2027-03-01T09:30'\ncommands.'id -Gn user' = 'a b'\nexpect = {{}}\n{keys}\n"
        )
    };
    for submit_command in ["sbatch -A default", "srun -p cpu"] {
        for gpus in
            ["", "--gres=gpu:2", "-G a100:1", "-n 3 --gpus-per-task=1", "--vram 24G", "--vram 90G"]
        {
            for rest in ["", "-t 45 --mem=2G", "-t 3-0", "-t 0 -c 4 --mem-per-cpu=501"] {
                add(format!("slurm = '{submit_command} {gpus} {rest}'"));
            }
        }
    }
    ["time = '3h'", "gpus = 0", "vram = '40G'"].iter().for_each(|update| {
        add(format!("job = {{ gpus = 1, time = '2h' }}\nupdate = {{ {update} }}"))
    });
    let host =
        Recorder(RefCell::new(rota_lua::Interpreter::new(Rc::new(Sealed))), RefCell::default());
    let examples = ["require-time", "route-by-vram", "cap-interactive", "gpu-partitions"]
        .map(|name| format!("examples/policies/{name}/job_submit.lua"));
    for script in examples.iter().map(String::as_str).chain(["tests/fixtures/policies/site.lua"]) {
        let cases = Cases::read(&Source::new(
            "cases",
            &format!("policy = {{ script = '{script}', time = '20s' }}\n{cases}"),
        ))
        .unwrap();
        cases.run(&Policy::load(&cases.config.policy, &host).unwrap(), &host, CallMode::DryRun);
    }
    let calls = host.1.take();
    for verdict in ["accepted", "refused", "error"] {
        assert!(
            calls.iter().filter(|(_, result)| result.verdict() == verdict).count() > 10,
            "too few are {verdict}"
        );
    }
    calls
}

#[test]
fn wasm_gives_the_same_rulings() {
    if !crate::simulator::has_wasm() {
        return;
    }
    let ((requests, rulings), lab): ((Vec<_>, Vec<_>), _) =
        (calls().into_iter().unzip(), Lab::idle(""));
    lab.write("requests", requests.join("\n"));
    let answers = Output::of(
        lab.command_of("node", "").arg(checkout().join("tests/wasm/lua.mjs")).arg("requests"),
    )
    .ok();
    assert_eq!(
        answers.lines().map(|line| ScriptResult::from_json(line.as_bytes())).collect::<Vec<_>>(),
        rulings
    );
}

#[test]
fn c_lua_gives_the_same_rulings() {
    // SAFETY: the runtime needs the `debug` library, and only the repository's own scripts run.
    let lua = unsafe { mlua::Lua::unsafe_new() };
    let parts = lua.create_table().unwrap();
    for (name, source) in rota_lua::RUNTIME {
        parts
            .set(
                name,
                lua.load(source)
                    .set_name(format!("=[{name}]"))
                    .call::<mlua::Value>(&parts)
                    .unwrap(),
            )
            .unwrap();
    }
    let function =
        |name: &str| parts.get::<mlua::Table>("main").unwrap().get::<mlua::Function>(name).unwrap();
    let plain =
        mlua::SerializeOptions::new().serialize_unit_to_null(false).set_array_metatable(false);
    for (request, native) in calls() {
        let request: Value = serde_json::from_str(&request).unwrap();
        let [files, call] =
            ["files", "call"].map(|key| lua.to_value_with(&request[key], plain).unwrap());
        function("define").call::<()>(("program", files)).unwrap();
        let outcome = function("run").call::<()>(("program", call));
        let mut answer =
            serde_json::to_value(function("report").call::<mlua::Value>(outcome.is_ok()).unwrap())
                .unwrap();
        answer.as_object_mut().unwrap().retain(|_, value| *value != json!({}));
        let error = outcome
            .err()
            .map(|error| error.to_string().lines().next().unwrap().replace("runtime error: ", ""));
        assert_eq!(
            ScriptResult { error, ..ScriptResult::from_json(answer.to_string().as_bytes()) },
            native,
            "{}",
            request["call"]["job"]
        );
    }
}
