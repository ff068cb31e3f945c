//! Policies in a page. The interpreter is a module of its own, which the page hands over when needed.

use std::cell::RefCell;
use std::rc::Rc;

use js_sys::Function;
use rota_core::policy::{Call, PolicyHost, Program, ScriptResult};
use rota_core::sim::ScenarioSource;
use wasm_bindgen::prelude::*;

struct Lua(Function);

thread_local! {
    static LUA: RefCell<Option<Rc<dyn PolicyHost>>> = const { RefCell::new(None) };
}

/// Lets scenarios have a `[policy]`. Give it `run_lua` from the module `rota_web_lua`.
#[wasm_bindgen]
pub fn use_lua(
    #[wasm_bindgen(unchecked_param_type = "(request: string) => string")] run: Function,
) {
    LUA.set(Some(Rc::new(Lua(run))));
}

pub fn source(name: &str, text: &str) -> ScenarioSource {
    let mut source = ScenarioSource::new(name, text);
    source.policy_host = LUA.with_borrow(Clone::clone);
    source
}

impl PolicyHost for Lua {
    fn read(&self, _beside: &str, path: &str) -> Result<Program, String> {
        Err(format!("a page cannot read {path}; put the script in the scenario, as `source`"))
    }

    fn run(&self, call: &Call) -> ScriptResult {
        let answer = self.0.call1(&JsValue::NULL, &call.to_json(true).into());
        match answer.ok().and_then(|answer| answer.as_string()) {
            Some(json) => ScriptResult::from_json(json.as_bytes()),
            None => ScriptResult::failed("the interpreter gave up, perhaps for lack of memory"),
        }
    }
}
