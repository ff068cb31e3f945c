//! `rota account`. The server makes each change in `rota.toml`.

use anyhow::Result;
use clap::{Args, Subcommand};
use rota_core::command::{AccountChange, RuleChange};
use rota_core::config::is_group;

use super::Json;
use crate::client::{Client, is_unknown_user, print_notes};
use crate::render;

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    format: Json,
}

#[derive(Subcommand)]
enum Command {
    /// Show the tree of accounts
    List(Json),
    /// Make an account
    Add {
        account: String,
        /// The account above it
        #[arg(long)]
        parent: Option<String>,
        /// Its weight among its siblings in fair share [default: 1]
        #[arg(long, value_name = "N")]
        shares: Option<u32>,
    },
    /// Remove an account that has no jobs
    Remove { account: String },
    /// Put users in an account; an admin's adding makes it a newcomer's default
    AddUser(Members),
    /// Take users out of an account
    RemoveUser(Members),
    /// Let users coordinate an account and those below it
    AddCoordinator(Members),
    /// End that
    RemoveCoordinator(Members),
    /// Make an account the default of one of its users
    SetDefault { account: String, user: String },
    /// Set an account's weight among its siblings
    Shares { account: String, shares: u32 },
    /// Set an account's limits, as total.gpu_hours=500 per_user.gpus=2; the value `none` removes one
    Limit {
        account: String,
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = setting)]
        settings: Vec<(String, Option<String>)>,
    },
}

#[derive(Args)]
struct Members {
    account: String,
    /// Users, or unix groups as @optics
    #[arg(required = true, value_name = "USER", value_delimiter = ',')]
    names: Vec<String>,
}

fn setting(text: &str) -> Result<(String, Option<String>), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write KEY=VALUE, as per_user.gpus=2")?;
    Ok((key.trim_start_matches("limits.").into(), (value != "none").then(|| value.into())))
}

pub fn main(Arguments { command, format }: Arguments) -> Result<()> {
    let members = |Members { account, names }, coordinators, add| {
        (account, AccountChange::Members { coordinators, add, names })
    };
    let (account, change) = match command.unwrap_or(Command::List(format)) {
        Command::List(format) => return list(format.json),
        Command::Add { account, parent, shares } => {
            (account, AccountChange::Add { parent, shares })
        }
        Command::Remove { account } => (account, AccountChange::Remove),
        Command::AddUser(given) => members(given, false, true),
        Command::RemoveUser(given) => members(given, false, false),
        Command::AddCoordinator(given) => members(given, true, true),
        Command::RemoveCoordinator(given) => members(given, true, false),
        Command::SetDefault { account, user } => (account, AccountChange::DefaultFor(user)),
        Command::Shares { account, shares } => (account, AccountChange::Shares(shares)),
        Command::Limit { account, settings } => (account, AccountChange::Limits(settings)),
    };
    let changes = vec![RuleChange::Account(account.clone(), change.clone())];
    print_notes("rota", Client::find()?.change_rules(changes)?);
    if let AccountChange::Members { add: true, names, .. } = &change {
        for name in names.iter().filter(|name| !is_group(name) && is_unknown_user(name)) {
            note!("rota: warning: this machine has no user {name}");
        }
    }
    note!("The change to account {account} is in force.");
    Ok(())
}

fn list(json: bool) -> Result<()> {
    let accounts = Client::find()?.accounts()?;
    if json { render::print_json_list(accounts.iter()) } else { render::lab::accounts(&accounts) }
}
