//! `rota ssh-config`: the lines for `~/.ssh/config`.

use std::collections::BTreeSet;
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use rota_core::words::printable;

use super::HOST_PREFIX;
use crate::instance::{Instance, Kind};
use crate::sys;

#[derive(Args)]
pub struct Arguments {
    /// Print them for a computer without Rota, which reaches this machine as `ssh HOST`
    #[arg(long, value_name = "HOST", value_parser = parse_destination)]
    via: Option<String>,
}

pub fn main(Arguments { via }: Arguments) -> Result<()> {
    let words = proxy_words()?;
    let command =
        words.iter().map(|word| quote(word, via.is_some())).collect::<Result<Vec<_>>>()?;
    // Unlike %h, %n keeps the capitals in a job's name.
    let command = format!("{} '%n'", command.join(" "));
    let via_host = via.as_deref().and_then(|via| via.rsplit('@').next());
    let exceptions: String = machines(via_host).iter().map(|host| format!(" !{host}")).collect();

    say!(
        "# `ssh {HOST_PREFIX}12` or `ssh {HOST_PREFIX}NAME` lands inside that job. Put this above any `Host *`."
    );
    say!("Host {HOST_PREFIX}*{exceptions}");
    if let Some(via) = &via {
        let user = sys::user_name(sys::own_uid());
        let login = if via.contains('@') { String::new() } else { format!("-l \"{user}\" ") };
        let options = "-T -o ClearAllForwardings=yes -o RemoteCommand=none";
        say!("  User \"{user}\"");
        // Windows has no shell here, and knows only double quotes. The single ones are for `via`'s.
        say!("  ProxyCommand ssh {options} {login}{via} \"{command}\"");
    } else {
        say!("  ProxyCommand {command}");
    }
    say!("  # Rota vouches for the job, and its host key is new on each connection.");
    say!("  StrictHostKeyChecking no");
    say!("  UserKnownHostsFile /dev/null");
    say!("  GlobalKnownHostsFile /dev/null");
    say!("  LogLevel ERROR");
    Ok(())
}

fn parse_destination(text: &str) -> Result<String, &'static str> {
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "-_.:@".contains(c));
    if !is_plain || text.starts_with(['-', '@']) || text.is_empty() || text.ends_with('@') {
        return Err(
            "give HOST or USER@HOST; a port or other options go in that host's own lines of ~/.ssh/config",
        );
    }
    Ok(text.into())
}

/// The command that reaches the present server, also where a login has set no variables.
fn proxy_words() -> Result<Vec<OsString>> {
    let instance = Instance::find()?;
    let variables = match instance.kind {
        Kind::Named => vec![("ROTA_HOME", Some(instance.home.into()))],
        Kind::Own => {
            ["XDG_STATE_HOME", "XDG_CONFIG_HOME"].map(|name| (name, env::var_os(name))).into()
        }
        Kind::System => Vec::new(),
    };
    let mut words = vec![OsString::from("env")];
    for (name, value) in variables {
        words.extend(value.map(|value| [name.into(), value].join(OsStr::new("="))));
    }
    words.extend([program()?.into(), "ssh-proxy".into()]);
    Ok(words)
}

/// A link on PATH outlasts an upgrade that puts the program's file in a new place.
fn program() -> Result<PathBuf> {
    let file = env::current_exe().context("cannot find this program's file")?;
    let path = env::var_os("PATH").unwrap_or_default();
    let mut links = env::split_paths(&path).map(|folder| folder.join("rota"));
    let link =
        links.find(|link| link.is_absolute() && link.canonicalize().is_ok_and(|to| to == file));
    Ok(link.unwrap_or(file))
}

/// A word for the shell that runs the proxy. Systems read some characters in different ways within
/// the double quotes that it passes through on another computer.
fn quote(word: &OsStr, is_remote: bool) -> Result<String> {
    let is_unfit = |c: char| c.is_control() || is_remote && "\"'`$\\".contains(c);
    let text = word.to_str().filter(|text| !text.contains(is_unfit)).with_context(|| {
        let word = word.to_string_lossy();
        format!("ssh cannot pass on `{}`; give that folder a plainer name", printable(&word))
    })?;
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "/-_.=".contains(c));
    let quoted = if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) };
    Ok(quoted.replace('%', "%%"))
}

/// Real hosts whose names look like a job's: this one, `via`, and those with a `HostName` in the
/// user's configuration.
fn machines(via: Option<&str>) -> BTreeSet<String> {
    let file = env::home_dir().map(|home| home.join(".ssh/config"));
    let text = file.and_then(|file| sys::text_file::read(&file).ok()).unwrap_or_default();
    let mut hosts =
        BTreeSet::from_iter(via.map(String::from).into_iter().chain([sys::host_name()]));
    let mut patterns = Vec::new();
    for line in text.lines() {
        let mut words = line.split([' ', '\t', '=', '"']).filter(|word| !word.is_empty());
        match words.next().map(str::to_ascii_lowercase).as_deref() {
            Some("host") => patterns = words.take_while(|word| !word.starts_with('#')).collect(),
            Some("match") => patterns.clear(),
            Some("hostname") => hosts.extend(patterns.drain(..).map(String::from)),
            _ => {}
        }
    }
    hosts.retain(|host| host.strip_prefix(HOST_PREFIX).is_some_and(|rest| rest != "*"));
    hosts
}
