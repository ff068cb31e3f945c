//! What `rota config check` finds wrong with rules that are well formed.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use rota_core::config::{Config, Sendmail, Source, SpeaksFor, is_group};
use rota_core::policy::Policy;
use rota_core::state::State;
use rota_core::view::{NodeState, NodeView};
use rota_core::words::Name;

use crate::client::{Client, RulesInForce, is_unknown_user, print_notes};
use crate::payload::find_program;
use crate::sys::groups::Group;
use crate::{policy, sys};

/// This host is a node without being declared, under its host name or the name its server gives it.
pub fn check(source: &Source, file: &Path) -> Result<()> {
    let config = &Config::read(source)?;
    let names = check_groups(source, config)?;
    Policy::load(&config.policy, &policy::Workers::default())?;
    let running =
        Client::find().ok().filter(|client| matches!(client.connect_if_running(), Ok(Some(_))));
    let served = running.as_ref().and_then(|client| Some(client.cluster().ok()?.nodes));
    let up = served.iter().flatten().filter(|node| node.state != NodeState::Down);
    let mut own: Vec<_> = up.map(|node| (node.name.clone(), None)).collect();
    // A host that only checks a file of simulated nodes is no part of that lab.
    if own.is_empty()
        && (config.nodes.is_empty() || config.nodes.values().any(|node| node.simulated.is_none()))
    {
        own.push((sys::host_name().into(), None));
    }
    config.check_nodes(&own)?;
    check_bookings(config, running.and_then(|client| client.rules().ok()), own.is_empty())?;
    let is_user = |name: &&Name| !is_group(name) && &***name != SpeaksFor::EVERYONE;
    let users = names.iter().filter(is_user).filter(|user| is_unknown_user(user));
    let warnings = users
        .map(|user| format!("this machine has no user {user}"))
        .chain(unknown_nodes(config, served.as_deref()))
        .chain(missing_hook(config, file))
        .chain(missing_sendmail(config, file));
    print_notes("rota: warning", warnings);
    Ok(())
}

/// Returns the users and groups that the rules still need. Those of a booking that has ended may well
/// be gone.
pub fn check_groups(source: &Source, config: &Config) -> Result<BTreeSet<Name>> {
    let now = sys::clock::wall_time();
    let names = config.names_in_use(source, now, sys::clock::zone(now));
    let is_known = |group: &Name| !names.contains(group) || Group::find(group).is_some();
    source.check_groups(is_known, " on this machine")?;
    Ok(names)
}

/// Without a server the lab's cards are unknown, unless all are simulated.
fn check_bookings(config: &Config, rules: Option<RulesInForce>, is_simulated: bool) -> Result<()> {
    let old = rules.as_ref().and_then(|it| Config::read(&Source::new("rules", &it.text)).ok());
    let real = rules.map(|rules| rules.machines).or_else(|| is_simulated.then(Default::default));
    let now = sys::clock::wall_time();
    Ok(State::check_bookings_in(config, old.as_ref(), real.as_ref(), now, sys::clock::zone(now))?)
}

/// A misspelt name leaves the real node without its rules.
fn unknown_nodes(config: &Config, served: Option<&[NodeView]>) -> Vec<String> {
    let has_joined = |node: &&NodeView| node.state != NodeState::Down || node.enforcement.is_some();
    let joined: Vec<&Name> =
        served.into_iter().flatten().filter(has_joined).map(|node| &node.name).collect();
    let without_table: Vec<&Name> =
        joined.iter().copied().filter(|&name| !config.nodes.contains_key(name)).collect();
    let hint = match &without_table[..] {
        [] => String::new(),
        names => format!(", and there is no table for {}", rota_core::words::listed(names)),
    };
    let each = config.nodes.iter().filter_map(|(name, node)| match served {
        Some(_) if joined.contains(&name) => None,
        Some(all) if all.iter().all(|other| other.name != *name) => {
            Some(format!("the cluster has no node {name}, so its table does nothing{hint}"))
        }
        Some(_) => Some(format!("no node {name} has ever joined{hint}")),
        None if node.simulated.is_some() || **name == *sys::host_name() => None,
        None => {
            Some(format!("without a running server, it is unknown whether there is a node {name}"))
        }
    });
    each.collect()
}

fn missing_sendmail(config: &Config, file: &Path) -> Option<String> {
    if config.notify.mail.is_empty() && !matches!(config.notify.sendmail, Sendmail::Named(_)) {
        return None;
    }
    let why =
        crate::server::find_sendmail(&config.notify, &std::path::absolute(file).ok()?).err()?;
    Some(format!("no mail can be sent: {why}"))
}

/// Why the `[notify]` command cannot run. In a shell line, only a plain first word can be checked.
fn missing_hook(config: &Config, file: &Path) -> Option<String> {
    let program = match config.notify.command.as_deref()? {
        [shell, flag, line] if shell == "/bin/sh" && flag == "-c" => {
            let word = shlex::split(line)?.into_iter().next()?;
            let is_plain = word.chars().all(|c| c.is_alphanumeric() || "/._- ".contains(c));
            let is_known = || {
                let asked =
                    Command::new(shell).args([flag, "command -v -- \"$0\"", &word]).output();
                asked.is_ok_and(|answer| answer.status.success())
            };
            if !is_plain || !word.contains('/') && is_known() {
                return None;
            }
            word
        }
        words => words.first()?.clone(),
    };
    let folder = std::path::absolute(file).ok()?.parent()?.to_owned();
    let (_, why) = find_program(program.as_ref(), &folder, &std::env::vars_os().collect()).err()?;
    Some(format!("the [notify] command cannot run: {why}"))
}
