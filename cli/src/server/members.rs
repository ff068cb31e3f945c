//! Inviting, admitting and removing nodes.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Result, anyhow, bail};
use rota_core::command::Caller;
use rota_core::config::{check_node_name, check_user_name};
use rota_core::job::Job;
use rota_core::units::Span;
use rota_core::words::{Name, listed};
use tracing::info;

use super::connection::Peer;
use super::links::Links;
use super::listener::{self, ConnectionRole, Grant, NodeHandshake};
use super::ports::Port;
use super::shared::Shared;
use super::tunnels::Tunnels;
use super::{audit, rules};
use crate::store::{Invitation, Store, Trust};
use crate::sys;
use crate::wire::link::{Admission, Greeting, Purpose, Secret};
use crate::wire::tls::{Certificate, digest};
use crate::wire::token::Token;

/// How long an expired token is told from a wrong one.
const REMEMBERED: Span = Span::from_secs(30 * 24 * 3600);
const MAX_INVITATIONS: usize = 2000;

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
        let accept = |port| listener::accept(port, acceptor, shared.inbox.clone());
        let port = Port::open(wanted, "listen", accept)?;
        self.trust.certificate = Some(certificate);
        shared.store.put_trust(&self.trust)?;
        Ok(port)
    }

    pub fn invite(
        &mut self,
        shared: &mut Shared,
        port: Option<SocketAddr>,
        caller: &Caller,
        name: &str,
        lasting: Span,
    ) -> Result<Token> {
        shared.state().require_admin(caller, "invite a node")?;
        check_node_name(name).map_err(|why| anyhow!(why))?;
        self.check_name_is_free(shared, name).map_err(|why| anyhow!(why))?;
        let (Some(port), Some(certificate)) = (port, &self.trust.certificate) else {
            bail!(
                "no port is open to nodes; put listen = \"0.0.0.0:7682\" under [cluster] in {}, and run `rota config reload`",
                shared.instance.config.display()
            );
        };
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
        let jobs = listed(shared.state().jobs_on(name).iter().map(Job::label));
        if !jobs.is_empty() && !force {
            bail!("job {jobs} is running on {name}; drain it and wait, or end them with --force");
        }
        self.trust.invitations.retain(|invitation| !is_open(invitation));
        self.forget_key(&mut shared.store, name)?;
        links.dismiss(shared, name);
        let is_named = shared.config().names_node(name);
        shared.change(|state, cx| state.remove_node(cx, name, is_named));
        let mut notes = rules::stranded_note(shared);
        if is_named {
            notes.insert(0, format!("rota.toml names {name}, so it stays listed as down"));
        }
        Ok(notes)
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
        let is_member = self.trust.members.get(&node) == Some(&digest(&key));
        let role = match purpose {
            Purpose::Join(_) if is_member => Ok(ConnectionRole::Joined),
            Purpose::Join(secret) => match self.use_invitation(shared, &node, &secret) {
                Ok(()) => {
                    self.trust.members.insert(node.clone(), digest(&key));
                    shared.store.put_trust(&self.trust)?;
                    info!("{node} has joined from {}", endpoints.node);
                    audit::event(shared, node.clone(), "join", format!("from {}", endpoints.node))?;
                    Ok(ConnectionRole::Joined)
                }
                Err(why) => Err(Admission::Barred(why)),
            },
            _ if !is_member => Err(Admission::Barred(format!(
                "the server does not know this key of {node}'s, which may have been removed; to join again, get a new token"
            ))),
            Purpose::Work { boot } => {
                links.open(shared, &node, boot, endpoints).map_err(Admission::Refused)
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
        let grant = role.map(|role| Grant { role, silence_timeout, valid: links.watch(node) });
        shared.after_commit(move || answer.send(grant));
        Ok(())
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
