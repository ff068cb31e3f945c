//! Adding, running, draining and removing nodes.

use anyhow::{Result, anyhow};
use clap::{Args, Subcommand};
use rota_core::command::NodeChange;
use rota_core::hostlist::expand as expand_hosts;
use rota_core::job::Begin;
use rota_core::units::Span;
use rota_core::words::{Name, listed};

use super::usage_error;
use crate::client::{Client, print_notes, when::parse_begin};
use crate::instance::{Instance, Kind};
use crate::wire::token::Token;

#[derive(Args)]
pub struct InviteArguments {
    /// The new node's name
    name: String,
    /// How long the token is good for
    #[arg(long, value_name = "DURATION", default_value = "1d")]
    expires: Span,
    /// Where the node finds the server [default: this host's name and addresses]
    #[arg(long, value_name = "HOST:PORT", value_parser = host_and_port)]
    server: Option<String>,
    /// The users or @groups whose commands from it may start and touch jobs on other nodes too, or `everyone`
    #[arg(long, value_name = "USERS", value_delimiter = ',')]
    speaks_for: Vec<String>,
}

#[derive(Args)]
pub struct Joining {
    /// Join a server, with a token from `rota invite` there
    #[arg(long, value_name = "TOKEN")]
    join: Option<String>,
    /// Find the server here from now on, as after it has moved
    #[arg(long, value_name = "HOST:PORT", value_parser = host_and_port)]
    pub server: Option<String>,
}

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct NodeArguments {
    #[command(flatten)]
    joining: Joining,
    #[command(subcommand)]
    command: Option<NodeCommand>,
}

#[derive(Subcommand)]
enum NodeCommand {
    /// Take a node out of the cluster, and revoke its key and tokens
    #[command(alias = "revoke")]
    Remove {
        name: String,
        /// End the jobs that run on it
        #[arg(long)]
        force: bool,
    },
    /// Give a node another name, in rota.toml too; it keeps its key, jobs and history
    Rename { old: String, new: String },
}

#[derive(Args)]
pub struct Nodes {
    /// Names, or lists such as ws[1-3]
    #[arg(required = true, value_name = "NODE")]
    lists: Vec<String>,
}

#[derive(Args)]
pub struct DrainArguments {
    #[command(flatten)]
    nodes: Nodes,
    /// What `rota nodes` and `rota why` tell people
    #[arg(short, long, default_value = "", hide_default_value = true)]
    reason: String,
    /// Only for this long, as a window for maintenance
    #[arg(long = "for", value_name = "DURATION")]
    lasting: Option<Span>,
    /// When that window begins, as 18:00 or 2027-01-31T09:00; jobs are planned around it [default: now]
    #[arg(long, value_name = "WHEN", requires = "lasting", value_parser = |text: &str| parse_begin(text, jiff::Zoned::now))]
    at: Option<Begin>,
    /// A silent node is switched off for sure, so its jobs may start over elsewhere
    #[arg(long, conflicts_with_all = ["lasting", "reason"])]
    down: bool,
}

fn host_and_port(text: &str) -> Result<String, &'static str> {
    match text.rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => Ok(text.into()),
        _ => Err("write HOST:PORT, as ws1:7682"),
    }
}

impl Joining {
    /// The argument parser does not read the token, since its error message would show the secret.
    pub fn token(&self) -> Result<Option<Token>> {
        self.join.as_deref().map(str::parse).transpose().map_err(|why: &str| anyhow!(why))
    }
}

impl Nodes {
    fn change(&self, verb: &str, change: NodeChange) -> Result<String> {
        let names =
            expand_hosts(&self.lists.join(",")).unwrap_or_else(|why| usage_error(verb, &why));
        let names: Vec<Name> = names.into_iter().map(Into::into).collect();
        print_notes("rota", Client::find()?.change_nodes(names.clone(), change)?);
        Ok(listed(names))
    }
}

pub fn invite(arguments: InviteArguments) -> Result<()> {
    let InviteArguments { name, expires, server, speaks_for } = arguments;
    let mut token = Client::find()?.invite(name.clone(), expires, speaks_for.clone())?;
    if let Some(address) = server {
        token.addresses = vec![address];
    }
    say!("{token}");
    note!(
        "Within {expires}, on {name}: sudo rota install --join TOKEN. The token works once; keep it secret."
    );
    if speaks_for.is_empty() {
        note!(
            "Whoever is root on {name} can pass for any user. So unless rota.toml says more, commands typed there can look, and can start and touch jobs only on {name}. If you trust its root, add --speaks-for everyone or --speaks-for ann,bo; that writes `speaks_for` under [nodes.{name}]."
        );
    } else {
        let users = listed(speaks_for);
        note!("{name} speaks for {users}, so whoever is root there can act as them on every node.");
    }
    Ok(())
}

pub fn node(NodeArguments { joining, command }: NodeArguments) -> Result<()> {
    match command {
        Some(NodeCommand::Remove { name, force }) => {
            print_notes("rota", Client::find()?.remove_node(name.as_str().into(), force)?);
            note!("{name} is removed, and its key no longer works.");
        }
        Some(NodeCommand::Rename { old, new }) => {
            print_notes(
                "rota",
                Client::find()?.rename_node(old.as_str().into(), new.as_str().into())?,
            );
            note!("{old} is now {new}.");
        }
        None => run_node(joining)?,
    }
    Ok(())
}

fn run_node(joining: Joining) -> Result<()> {
    // Root's node is for all who sit at the machine, so it must be where they look.
    let instance = Instance::find()?;
    let is_roots_own = instance.kind == Kind::Own && crate::sys::own_uid() == 0;
    let instance = if is_roots_own { Instance::system("/".as_ref()) } else { instance };
    crate::agent::run(&instance, joining.token()?, joining.server)
}

pub fn drain(DrainArguments { nodes, reason, lasting, at, down }: DrainArguments) -> Result<()> {
    let (change, outcome) = match lasting {
        _ if down => (NodeChange::GiveUp, "down until heard from again"),
        Some(lasting) => (
            NodeChange::Close { from: at.unwrap_or(Begin::After(Span::ZERO)), lasting, reason },
            "only jobs that end before the window start there",
        ),
        None => (NodeChange::Drain { reason }, "no job starts there until `rota resume`"),
    };
    note!("{}: {outcome}.", nodes.change("drain", change)?);
    Ok(())
}

pub fn resume(nodes: Nodes) -> Result<()> {
    note!("Resumed {}.", nodes.change("resume", NodeChange::Resume)?);
    Ok(())
}
