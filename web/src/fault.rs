//! What the playground's functions throw.

use rota_core::config::ConfigError;
use rota_core::sim::FaultMessage;
use wasm_bindgen::{JsError, JsValue};

pub struct Fault(pub FaultMessage);

impl From<String> for Fault {
    fn from(message: String) -> Fault {
        Fault(FaultMessage { message, line: None })
    }
}

impl From<ConfigError> for Fault {
    fn from(error: ConfigError) -> Fault {
        Fault(FaultMessage { line: error.line(), message: error.message })
    }
}

impl From<serde_json::Error> for Fault {
    fn from(error: serde_json::Error) -> Fault {
        error.to_string().into()
    }
}

impl From<Fault> for JsValue {
    fn from(fault: Fault) -> JsValue {
        JsError::new(&serde_json::to_string(&fault.0).unwrap_or_default()).into()
    }
}
