//! `rota policy`. Nothing here touches a job.

mod dry_run;
mod junit;
mod replay;
mod test;

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use clap::Subcommand;
use rota_core::config::{PolicyRules, Role, ScriptSource, ScriptText};
use rota_core::policy::Policy;

use crate::policy::Workers;

#[derive(Subcommand)]

pub enum Command {
    /// Show what a script makes of one job, with no server; exit 1 unless it accepts
    Try(dry_run::Arguments),
    /// Run cases in TOML and tests in Lua, with no server; exit 1 if any fails
    Test(test::Arguments),
    /// List the lab's past submissions that another script would treat differently
    Replay(replay::Arguments),
}

pub fn main(command: Command) -> Result<ExitCode> {
    let is_success = match command {
        Command::Try(arguments) => dry_run::main(arguments)?,
        Command::Test(arguments) => test::main(arguments)?,
        Command::Replay(arguments) => replay::main(arguments).map(|()| true)?,
    };
    Ok(super::exit_code(is_success))
}

/// The policy of these rules, with this script in place of all their scripts.
fn with_script(rules: &PolicyRules, script: &Path, workers: &Workers) -> Result<Policy> {
    Policy::load(&only(script, rules), workers).map_err(|error| anyhow!(error.message))
}

fn only(script: &Path, rules: &PolicyRules) -> PolicyRules {
    let text = ScriptText::File { path: script.display().to_string(), beside: String::new() };
    let mut rules = rules.clone();
    rules.scripts = [(Role::Main, ScriptSource { place: String::new(), text })].into();
    rules
}
