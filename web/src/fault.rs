//! What the playground's functions throw.

use rota_core::config::ConfigError;
use wasm_bindgen::{JsError, JsValue};

#[derive(Debug, serde::Serialize)]
pub struct Fault {
    pub message: String,
    pub line: Option<usize>,
}

impl From<String> for Fault {
    fn from(message: String) -> Fault {
        Fault { message, line: None }
    }
}

impl From<ConfigError> for Fault {
    fn from(error: ConfigError) -> Fault {
        Fault { line: error.line(), message: error.message }
    }
}

impl From<serde_json::Error> for Fault {
    fn from(error: serde_json::Error) -> Fault {
        error.to_string().into()
    }
}

impl From<Fault> for JsValue {
    fn from(fault: Fault) -> JsValue {
        JsError::new(&serde_json::to_string(&fault).unwrap_or_default()).into()
    }
}
