//! Lua for the simulator's `use_lua`.

use std::cell::RefCell;
use std::rc::Rc;

use rota_lua::{Host, Interpreter};
use serde_json::{Value, json};
use wasm_bindgen::prelude::*;

struct Page;

impl Host for Page {
    fn millis(&self) -> f64 {
        js_sys::Date::now()
    }

    fn reach(&self, _verb: &str, target: &str, _data: &str) -> Value {
        json!({ "fault": format!("a page cannot reach `{target}`; only a case can give the answer") })
    }
}

thread_local! {
    static INTERPRETER: RefCell<Interpreter> = RefCell::new(Interpreter::new(Rc::new(Page)));
}

/// Takes and gives JSON that only the simulator of the same release knows.
#[wasm_bindgen]
pub fn run_lua(request: &str) -> Result<String, JsError> {
    let request = serde_json::from_str(request)?;
    Ok(INTERPRETER.with_borrow_mut(|interpreter| interpreter.run(request)).to_string())
}
