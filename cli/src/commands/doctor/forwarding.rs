//! The partitions that forward their jobs. No other cluster is called, since that takes a user's login.

use std::path::Path;

use rota_core::config::{Config, Source};

use super::{Finding, fault, ok};
use crate::client::Client;
use crate::payload::find_program;

const CHECK: &str = "forward";

pub fn findings(client: &Client) -> Vec<Finding> {
    let is_node = client.instance.is_node();
    if is_node && !matches!(client.connect_if_running(), Ok(Some(_))) {
        return Vec::new();
    }
    // Other checks report rules that cannot be read.
    let text = if is_node { client.rules().map(|rules| rules.text) } else { client.rules_text() };
    let text = text.unwrap_or_default();
    let Ok(config) = Config::read(&Source::new("rota.toml", &text)) else { return Vec::new() };
    let environment = std::env::vars_os().collect();
    let finding = |name: &str, via: &[String]| {
        let text =
            format!("partition {name} sends its jobs to another cluster with `{}`", via.join(" "));
        // `via` runs on the server's machine.
        match via.first() {
            Some(program)
                if !is_node
                    && find_program(program.as_ref(), Path::new("/"), &environment).is_err() =>
            {
                let text = format!("{text}, but there is no program `{program}` to run");
                fault(CHECK, text, "install it, or correct `via` and run `rota config reload`")
            }
            _ => ok(CHECK, text),
        }
    };
    config.forwarding_partitions().map(|(name, forward)| finding(name, &forward.via)).collect()
}
