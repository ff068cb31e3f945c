//! `rota policy`. Nothing here touches a job.

mod junit;
mod replay;
mod test;
mod trial;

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
    Try(trial::Arguments),
    /// Run cases in TOML and tests in Lua, with no server; exit 1 if any fails
    Test(test::Arguments),
    /// List the lab's past submissions that another script would treat differently
    Replay(replay::Arguments),
}

pub fn main(command: Command) -> Result<ExitCode> {
    let is_well = match command {
        Command::Try(arguments) => trial::main(arguments)?,
        Command::Test(arguments) => test::main(arguments)?,
        Command::Replay(arguments) => replay::main(arguments).map(|()| true)?,
    };
    Ok(if is_well { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// These rules, with this script in place of all theirs.
fn with_script(rules: &PolicyRules, script: &Path, workers: &Workers) -> Result<Policy> {
    let text = ScriptText::File { path: script.display().to_string(), beside: String::new() };
    let mut rules = rules.clone();
    rules.scripts = [(Role::Main, ScriptSource { place: String::new(), text })].into();
    Policy::load(&rules, workers).map_err(|error| anyhow!(error.message))
}
