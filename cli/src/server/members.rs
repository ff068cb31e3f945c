//! Inviting, admitting and removing nodes.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Result, anyhow, bail};
use rota_core::command::Caller;
use rota_core::config::{check_node_name, check_user_name};
use rota_core::job::Job;
use rota_core::units::Span;
use rota_core::words::{Name, enumerated};
use tracing::info;

use super::connection::Peer;
use super::links::Links;
use super::listener::{self, ConnectionRole, Grant, NodeHandshake};
use super::ports::Port;
use super::rules::Rules;
use super::shared::Shared;
use super::tunnels::Tunnels;
use super::{audit, rules};
use crate::store::{Invitation, RemovedNode, Store, Trust};
use crate::sys;
use crate::wire::link::{Admission, Greeting, Order, Purpose, Secret};
use crate::wire::tls::{Certificate, digest};
use crate::wire::token::Token;

/// How long an expired token is told from a wrong one.
const REMEMBERED: Span = Span::from_secs(30 * 24 * 3600);
const MAX_INVITATIONS: usize = 2000;
const MAX_REMOVED: usize = 2000;

pub struct Members {
    trust: Trust,
}

impl Members {
    pub fn load(store: &Store) -> Result<Members> {
        Ok(Members { trust: store.trust()? })
    }

    pub fn contains(&self, node: &str) -> bool {
        self.trust.members.contains_key(node)
    }

    pub fn forget_key(&mut self, store: &mut Store, node: &str) -> Result<()> {
        self.trust.members.remove(node);
        store.put_trust(&self.trust)
    }

    /// Opens the port for nodes. The first time, this makes the server's certificate.
    pub fn listen(&mut self, shared: &mut Shared, wanted: SocketAddr) -> Result<Port> {
        let certificate = self.trust.certificate.clone().map_or_else(Certificate::generate, Ok)?;
        let acceptor = certificate.acceptor()?;
        let accept =
            |port| listener::accept(port, acceptor, shared.inbox.clone(), shared.directory.clone());
        let port = Port::open(wanted, "listen", accept)?;
        self.trust.certificate = Some(certificate);
        shared.store.put_trust(&self.trust)?;
        Ok(port)
    }

    /// Returns the port and the certificate that a token would name.
    pub fn check_invitation(
        &self,
        shared: &Shared,
        port: Option<SocketAddr>,
        caller: &Caller,
        name: &str,
    ) -> Result<(SocketAddr, &Certificate)> {
        shared.state().require_admin(caller, "invite a node")?;
        check_node_name(name).map_err(|why| anyhow!(why))?;
        self.check_name_is_free(shared, name).map_err(|why| anyhow!(why))?;
        let Some(open) = port.zip(self.trust.certificate.as_ref()) else {
            bail!(
                "no port is open to nodes; put listen = \"0.0.0.0:7682\" under [cluster] in {}, and run `rota config reload`",
                shared.instance.config.display()
            );
        };
        Ok(open)
    }

    pub fn invite(
        &mut self,
        shared: &mut Shared,
        port: Option<SocketAddr>,
        caller: &Caller,
        name: &str,
        lasting: Span,
    ) -> Result<Token> {
        let (port, certificate) = self.check_invitation(shared, port, caller, name)?;
        let token = Token {
            node: name.into(),
            addresses: addresses(port),
            fingerprint: digest(&certificate.public),
            secret: sys::random_bytes()?,
        };
        let invitations = &mut self.trust.invitations;
        invitations.retain(|old| old.expires + REMEMBERED > shared.now);
        invitations.drain(..invitations.len().saturating_sub(MAX_INVITATIONS));
        invitations.push(Invitation {
            node: name.into(),
            secret: digest(&token.secret),
            expires: shared.now + lasting,
            used: false,
        });
        shared.store.put_trust(&self.trust)?;
        shared.change(|state, _| state.expect_node(&name.into()));
        Ok(token)
    }

    /// Returns what the caller should know.
    pub fn remove(
        &mut self,
        shared: &mut Shared,
        links: &mut Links,
        caller: &Caller,
        name: &Name,
        force: bool,
    ) -> Result<Vec<String>> {
        shared.state().require_admin(caller, "remove a node")?;
        if *name == shared.own_name {
            bail!("{name} is the server's own node; `rota drain {name}` keeps jobs off it");
        }
        let is_open = |invitation: &Invitation| invitation.node == *name && !invitation.used;
        if !self.trust.invitations.iter().any(is_open) {
            shared.state().check_node(name)?;
        }
        let running = shared.state().jobs_on(name);
        let jobs = enumerated("job", running.iter().map(Job::label));
        let (are, them) = if running.len() == 1 { ("is", "it") } else { ("are", "them") };
        if !running.is_empty() && !force {
            bail!(
                "{jobs} {are} running on {name}; drain the node and wait, or end {them} with --force"
            );
        }
        let is_silent = links.endpoints(name).is_none();
        let stranded = shared.state().stranded_jobs();
        self.trust.invitations.retain(|invitation| !is_open(invitation));
        if let Some(&key) = self.trust.members.get(name) {
            let removed = &mut self.trust.removed;
            removed.drain(..removed.len().saturating_sub(MAX_REMOVED));
            removed.push(RemovedNode { node: name.clone(), key, is_unaware: is_silent });
        }
        self.forget_key(&mut shared.store, name)?;
        links.dismiss(shared, name);
        shared.change(|state, cx| state.retire_node(cx, name));
        let mut notes = Vec::new();
        if !running.is_empty() {
            notes.push(if is_silent {
                format!(
                    "{name} is silent, so {jobs} may still be running there, though the history shows \
                     {them} as ended. The node stops {them} when it next reaches this server; if it \
                     never will, end {them} on that machine"
                )
            } else {
                let grace = shared.config().scheduler.grace;
                format!("{name} is told to stop {jobs}, which may run on for the grace of {grace}")
            });
        }
        if shared.config().names_node(name) {
            notes.push(format!(
                "rota.toml still names {name}; those lines now do nothing, so you can delete them"
            ));
        }
        notes.extend(rules::stranded_note(shared, &stranded, &format!("without {name}")));
        Ok(notes)
    }

    /// The node keeps its key, connection, jobs and history. Returns what the caller should know.
    pub fn rename(
        &mut self,
        shared: &mut Shared,
        links: &mut Links,
        rules: &mut Rules,
        caller: &Caller,
        (old, new): (&Name, &Name),
    ) -> Result<Vec<String>> {
        shared.state().require_admin(caller, "rename a node")?;
        shared.state().check_node(old)?;
        check_node_name(new).map_err(|why| anyhow!(why))?;
        self.check_name_is_free(shared, new).map_err(|why| anyhow!(why))?;
        let is_open = |one: &Invitation| !one.used && one.expires > shared.now;
        let invited = self.trust.invitations.iter().filter(|one| is_open(one)).map(|one| &one.node);
        if let Some(name) =
            invited.into_iter().find(|&name| name == new || name == old && !self.contains(old))
        {
            bail!(
                "a machine is invited as {name}; let it join first, or run `rota node remove {name}`"
            );
        }
        let is_starting = |job: &Job| job.current_run().is_some_and(|run| run.is_preparing());
        if shared.state().jobs_on(old).iter().any(is_starting) {
            bail!("a job on several nodes is just starting on {old}; try again");
        }
        if !shared.state().jobs_on(new).is_empty() {
            bail!("jobs are running on a node {new}; choose another name");
        }
        let notes = rules.rename_node(shared, old, new)?;
        if let Some(key) = self.trust.members.remove(old) {
            self.trust.members.insert(new.clone(), key);
            shared.store.put_trust(&self.trust)?;
        }
        links.rename(shared, old, new);
        shared.rename_node(old, new);
        Ok(notes)
    }

    /// A node is known by its key, since it may not have heard of its new name.
    fn member(&self, greeted_as: &Name, key: &Secret) -> Option<Name> {
        let (members, key) = (&self.trust.members, digest(key));
        if members.get(greeted_as) == Some(&key) {
            return Some(greeted_as.clone());
        }
        members.iter().find(|(_, known)| **known == key).map(|(name, _)| name.clone())
    }

    /// The answer waits for the commit, since it may tell a node that it has joined.
    pub fn admit(
        &mut self,
        shared: &mut Shared,
        links: &mut Links,
        tunnels: &mut Tunnels,
        handshake: NodeHandshake,
    ) -> Result<()> {
        let NodeHandshake { greeting: Greeting { node, key, purpose }, endpoints, answer } =
            handshake;
        let member = self.member(&node, &key);
        let (is_member, is_renamed) =
            (member.is_some(), member.as_ref().is_some_and(|name| *name != node));
        let node = member.unwrap_or(node);
        let key = digest(&key);
        let removed = self.trust.removed.iter().position(|old| old.key == key);
        let role = match purpose {
            Purpose::Join(_) if is_member => Ok(ConnectionRole::Joined),
            Purpose::Join(secret) => match self.use_invitation(shared, &node, &secret) {
                Ok(()) => {
                    self.trust.members.insert(node.clone(), key);
                    self.trust.removed.retain(|old| old.key != key);
                    shared.store.put_trust(&self.trust)?;
                    info!("{node} has joined from {}", endpoints.node);
                    audit::event(shared, node.clone(), "join", format!("from {}", endpoints.node))?;
                    Ok(ConnectionRole::Joined)
                }
                Err(why) => Err(Admission::Barred(why)),
            },
            Purpose::Work { .. } if let Some(at) = removed => {
                let name = self.note_return(shared, at)?;
                let rename = (endpoints.version.0 >= 2).then_some(Order::Rename(name));
                Ok(ConnectionRole::Removed(rename.into_iter().chain([Order::Dismiss]).collect()))
            }
            _ if let Some(at) = removed => {
                let name = &self.trust.removed[at].node;
                Err(Admission::Barred(format!("{name} has been removed from the cluster")))
            }
            _ if !is_member => Err(Admission::Barred(format!(
                "the server does not know this key of {node}'s, which may have been removed; to join again, get a new token"
            ))),
            Purpose::Work { boot } => {
                let role = links.open(shared, &node, boot, endpoints);
                if role.is_ok() && is_renamed {
                    links.tell_name(shared, &node);
                }
                role.map_err(Admission::Refused)
            }
            Purpose::Command { user, uid, gid, .. } => {
                let peer = remote_peer(shared, &node, &user, uid, gid);
                peer.map(ConnectionRole::Command).map_err(Admission::Barred)
            }
            Purpose::Serve(ticket) => match tunnels.redeem(&node, ticket) {
                Some(client) => Ok(ConnectionRole::Serve(client)),
                None => Err(Admission::Refused("nobody waits for that".into())),
            },
        };
        let silence_timeout = shared.config().network.silent_after;
        let grant = role.map(|role| Grant {
            valid: links.watch(node.clone()),
            node,
            role,
            silence_timeout,
        });
        shared.after_commit(move || answer.send(grant));
        Ok(())
    }

    /// Records that a removed node has called, and returns the last name that it had.
    fn note_return(&mut self, shared: &mut Shared, at: usize) -> Result<Name> {
        let removed = &mut self.trust.removed[at];
        let node = removed.node.clone();
        if std::mem::take(&mut removed.is_unaware) {
            shared.store.put_trust(&self.trust)?;
            let what = format!("{node} is back after its removal, and is told to stop any jobs");
            info!("{what}");
            audit::event(shared, node.clone(), "remove", what)?;
        }
        Ok(node)
    }

    fn use_invitation(
        &mut self,
        shared: &Shared,
        node: &Name,
        secret: &Secret,
    ) -> Result<(), String> {
        let is_free = self.check_name_is_free(shared, node);
        let secret = digest(secret);
        let mut invitations = self.trust.invitations.iter_mut();
        let why = match invitations.find(|one| one.secret == secret && one.node == *node) {
            None => "the server does not know this token",
            Some(invitation) if invitation.used => "this token has been used",
            Some(invitation) if invitation.expires <= shared.now => "this token has expired",
            Some(invitation) => {
                is_free?;
                invitation.used = true;
                return Ok(());
            }
        };
        Err(format!("{why}; get a new one with `rota invite`"))
    }

    fn check_name_is_free(&self, shared: &Shared, name: &str) -> Result<(), String> {
        if *name == *shared.own_name {
            Err(format!("there is a node {name} already: the server itself"))
        } else if self.contains(name) {
            Err(format!(
                "there is a node {name} already; choose another name, or run `rota node remove {name}`"
            ))
        } else {
            Ok(())
        }
    }
}

/// A user whom the node may not speak for can only read.
fn remote_peer(
    shared: &Shared,
    node: &Name,
    user: &str,
    uid: u32,
    gid: u32,
) -> Result<Peer, String> {
    check_user_name(user)?;
    let peer = Peer { caller: Caller::at(node.clone(), user.into()), uid, gid, read_only: None };
    Ok(match shared.state().caller_at(node, user.into()) {
        Ok(caller) => Peer { caller, ..peer },
        Err(why) => peer.into_read_only(why),
    })
}

/// How others might reach a listener. A name outlasts a change of address, so it comes first.
fn addresses(bound: SocketAddr) -> Vec<String> {
    const MAX_ADDRESSES: usize = 3;
    if !bound.ip().is_unspecified() {
        return vec![bound.to_string()];
    }
    let interfaces = nix::ifaddrs::getifaddrs()
        .into_iter()
        .flatten()
        .filter(|found| found.flags.contains(nix::net::if_::InterfaceFlags::IFF_RUNNING));
    let mut own: Vec<IpAddr> =
        interfaces.filter_map(|found| Some(found.address?.as_sockaddr_in()?.ip().into())).collect();
    own.sort_by_key(IpAddr::is_loopback);
    own.truncate(own.iter().filter(|ip| !ip.is_loopback()).count().clamp(1, MAX_ADDRESSES));
    let numeric = own.into_iter().map(|ip| SocketAddr::new(ip, bound.port()).to_string());
    [format!("{}:{}", sys::host_name(), bound.port())].into_iter().chain(numeric).collect()
}
