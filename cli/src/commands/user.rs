//! `rota user`: removing someone who has left, and letting them in again.

use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};
use clap::Subcommand;

use crate::client::{Client, is_unknown_user, print_notes};

#[derive(Subcommand)]
pub enum Command {
    /// Cancel someone's jobs, bar them, and erase their scripts and environments
    Remove {
        name: String,
        /// Do it without asking
        #[arg(short, long)]
        yes: bool,
    },
    /// Let a removed user in again
    Add { name: String },
}

pub fn main(command: Command) -> Result<()> {
    let client = Client::find()?;
    match command {
        Command::Remove { name, yes } => remove(&client, &name, yes),
        Command::Add { name } => {
            note!("{}", client.add_user(&name)?.join("\n"));
            Ok(())
        }
    }
}

fn remove(client: &Client, name: &str, is_confirmed: bool) -> Result<()> {
    let plan = client.plan_removal(name)?;
    say!("Removing {name} will:");
    for step in plan {
        say!("  - {step}");
    }
    if is_unknown_user(name) {
        note!(
            "rota: warning: this machine has no user {name}; check the name, unless they are gone"
        );
    }
    if !is_confirmed {
        ensure!(io::stdin().is_terminal(), "nothing is changed; add --yes to go ahead");
        note!("Remove {name}? [y/N]");
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        ensure!(matches!(&*answer.trim().to_lowercase(), "y" | "yes"), "nothing is changed");
    }
    print_notes("rota", client.remove_user(name)?);
    note!("{name} is removed.");
    Ok(())
}
