//! `rota notify`.

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;
use rota_core::words::counted;
use serde_json::json;

use super::{Json, exit_code};
use crate::client::Client;
use crate::render;
use crate::wire::Delivery;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Have the server send one event by each way under [notify], and report how each fared
    Test(Json),
}

pub(super) fn main(Command::Test(format): Command) -> Result<ExitCode> {
    let deliveries = Client::find()?.test_notify()?;
    if format.json {
        render::print_json_list(deliveries.iter().map(|Delivery { to, error, waiting }| {
            json!({ "to": to, "ok": error.is_none(), "error": error, "waiting": waiting })
        }))?;
    } else {
        for Delivery { to, error, waiting } in &deliveries {
            let backlog = match waiting {
                0 => String::new(),
                _ => format!("; it has yet to get {}", counted(*waiting, "earlier event")),
            };
            match error {
                None => say!("ok      {to}{backlog}"),
                Some(why) => say!("FAILED  {to} {why}{backlog}"),
            }
        }
    }
    Ok(exit_code(deliveries.iter().all(|delivery| delivery.error.is_none())))
}
