//! Running the server, and its configuration.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};
use rota_core::config::{Config, check_node_name};
use rota_core::sim::Scenario;

use super::check::check;
use crate::client::{Client, Exchange, unexpected};
use crate::instance::Instance;
use crate::policy;
use crate::sys::text_file;
use crate::wire::{Reply, Request};
use rota_core::policy::Cases;

#[derive(Args)]
pub struct ServeArguments {
    /// This host's name as a node [default: its host name]
    #[arg(long, value_parser = |name: &str| check_node_name(name).map(|()| name.to_owned()))]
    name: Option<String>,
    /// Detach, and log to a file
    #[arg(long, hide = true)]
    on_demand: bool,
}

#[derive(Subcommand)]
pub enum ConfigCommand {
    /// Check a configuration or a scenario, with no server
    Check {
        /// [default: this instance's rota.toml]
        file: Option<PathBuf>,
    },
    /// Make the server read rota.toml and look for cards again; after an error it keeps what it had
    Reload,
    /// Print a rota.toml for a slurm.conf, and say what it leaves out
    ImportSlurm(super::import_slurm::Arguments),
}

pub fn serve(ServeArguments { name, on_demand }: ServeArguments) -> Result<()> {
    crate::server::serve(Instance::find()?, name, on_demand)
}

pub fn stop() -> Result<()> {
    let client = Client::find()?;
    let what = if client.instance.is_node() { "node" } else { "server" };
    let Some(server) = client.connect_if_running()? else {
        note!("The {what} is not running.");
        return Ok(());
    };
    let mut exchange = Exchange::begin(server, &Request::Stop)?;
    // A connection that closes without a word is that of a server that was already going.
    if let Ok(refusal @ (Reply::Refused(_) | Reply::RefusedFor(..))) = exchange.next() {
        return Err(unexpected(refusal));
    }
    exchange.await_close();
    note!("The {what} has stopped. Running jobs go on, and waiting ones start when it is back.");
    Ok(())
}

pub fn config(command: ConfigCommand) -> Result<()> {
    match command {
        ConfigCommand::Check { file: Some(file) } => {
            let text = text_file::read(&file)?;
            let source = rota_core::sim::ScenarioSource::new(&file.display().to_string(), &text);
            match Scenario::is_one(&source) {
                true if Cases::read(&source).is_ok_and(|cases| !cases.is_empty())
                    && !text.contains("[[jobs]]") => {}
                true => Scenario::read(&policy::equipped(source, None)).map(drop)?,
                false => check(&Config::read(&source)?, &file)?,
            }
            say!("{} is valid.", file.display());
        }
        ConfigCommand::Check { file: None } => {
            let instance = Instance::find()?;
            anyhow::ensure!(
                !instance.is_node(),
                "this machine is a node; the rules are on its server"
            );
            check(&instance.read_config()?.0, &instance.config)?;
            match instance.config.exists() {
                true => say!("{} is valid.", instance.config.display()),
                false => say!("There is no {}, so the defaults hold.", instance.config.display()),
            }
        }
        ConfigCommand::ImportSlurm(arguments) => super::import_slurm::main(arguments)?,
        ConfigCommand::Reload => {
            Client::find()?.instruct(&Request::Reload)?;
            note!("The configuration is reloaded.");
        }
    }
    Ok(())
}
