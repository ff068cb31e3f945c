//! Running the server, and its configuration.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Args, Subcommand};
use rota_core::config::{Source, check_node_name};
use rota_core::policy::Cases;
use rota_core::sim::{Scenario, ScenarioSource};

use super::config_check::check;
use crate::client::{Client, print_notes};
use crate::instance::Instance;
use crate::policy;
use crate::sys::text_file;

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
    Client::stop(server)?;
    note!("The {what} has stopped. Running jobs go on, and waiting ones start when it is back.");
    Ok(())
}

/// The server's copy will not do for a check, since it lacks the edits that are to be checked.
fn check_readable(rules: &Path) -> Result<()> {
    anyhow::ensure!(
        !File::open(rules).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied),
        "you may not read {}. The server keeps that file private when [notify] has a webhook or a \
         command, since either can hold a secret; run `sudo rota config check`",
        rules.display()
    );
    Ok(())
}

pub fn config(command: ConfigCommand) -> Result<()> {
    match command {
        ConfigCommand::Check { file: Some(file) } => {
            if let Ok(instance) = Instance::find()
                && file.canonicalize().ok() == instance.config.canonicalize().ok()
            {
                check_readable(&file)?;
            }
            let text = text_file::read(&file)?;
            let source = ScenarioSource::new(&file.display().to_string(), &text);
            let has_only_cases = || {
                Cases::read(&source).is_ok_and(|cases| !cases.is_empty())
                    && !text.contains("[[jobs]]")
            };
            if !Scenario::is_one(&source) {
                check(&source, &file)?;
            } else if !has_only_cases() {
                Scenario::read(&policy::equipped(source, None))?;
            }
            say!("{} is valid.", file.display());
        }
        ConfigCommand::Check { file: None } => {
            let instance = Instance::find()?;
            anyhow::ensure!(
                !instance.is_node(),
                "this machine is a node; the rules are on its server"
            );
            check_readable(&instance.config)?;
            let name = instance.config.display().to_string();
            check(&Source::new(&name, &instance.config_text()?), &instance.config)?;
            if instance.config.exists() {
                say!("{} is valid.", instance.config.display());
            } else {
                say!("There is no {}, so the defaults hold.", instance.config.display());
            }
        }
        ConfigCommand::ImportSlurm(arguments) => super::import_slurm::main(arguments)?,
        ConfigCommand::Reload => {
            print_notes("rota", Client::find()?.reload()?);
            note!("The configuration is reloaded.");
        }
    }
    Ok(())
}
