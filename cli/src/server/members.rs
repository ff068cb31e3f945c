//! Inviting, admitting and removing nodes.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result, anyhow, bail};
use rota_core::command::Caller;
use rota_core::config::{check_node_name, check_user_name};
use rota_core::job::Job;
use rota_core::units::Span;
use rota_core::words::{Name, listed};
use tokio::sync::watch;
use tracing::info;

use super::connection::Peer;
use super::engine::{Engine, Turn};
use super::listener::{Ends, Knock, Listener, Pass, Role};
use crate::store::Invitation;
use crate::sys;
use crate::wire::link::{Admission, Greeting, Order, Purpose, Secret};
use crate::wire::tls::{Certificate, digest};
use crate::wire::token::Token;

/// How long an old token is told from a wrong one.
const REMEMBERED: Span = Span::from_secs(30 * 24 * 3600);
const MAX_INVITATIONS: usize = 2000;

impl Engine {
    /// `None` if the present listener will do.
    pub(super) fn new_listener(&mut self, wanted: Option<SocketAddr>) -> Result<Option<Listener>> {
        let Some(wanted) = wanted
            .filter(|&wanted| self.listener.as_ref().is_none_or(|open| open.wanted != wanted))
        else {
            return Ok(None);
        };
        if self.listener.as_ref().is_some_and(|open| open.address.port() == wanted.port()) {
            bail!("to listen on another address with the same port, restart the server");
        }
        let certificate = self.trust.certificate.clone().map_or_else(Certificate::generate, Ok)?;
        let listener = Listener::open(wanted, certificate.acceptor()?, self.inbox.clone())?;
        self.trust.certificate = Some(certificate);
        self.store.put_trust(&self.trust)?;
        Ok(Some(listener))
    }

    pub(super) fn invite(&mut self, caller: &Caller, name: &str, lasting: Span) -> Result<Token> {
        self.state.require_admin(caller, "invite a node")?;
        check_node_name(name).map_err(|why| anyhow!(why))?;
        self.check_name_is_free(name).map_err(|why| anyhow!(why))?;
        let (listener, certificate) = self.listener.as_ref().zip(self.trust.certificate.as_ref()).with_context(|| {
            format!("no port is open to nodes; put listen = \"0.0.0.0:7682\" under [cluster] in {}, and run `rota config reload`", self.instance.config.display())
        })?;
        let token = Token {
            node: name.into(),
            addresses: addresses(listener.address),
            fingerprint: digest(&certificate.public),
            secret: sys::random_bytes()?,
        };
        let invitations = &mut self.trust.invitations;
        invitations.retain(|old| old.expires + REMEMBERED > self.now);
        invitations.drain(..invitations.len().saturating_sub(MAX_INVITATIONS));
        invitations.push(Invitation {
            node: name.into(),
            secret: digest(&token.secret),
            expires: self.now + lasting,
            used: false,
        });
        self.store.put_trust(&self.trust)?;
        Ok(token)
    }

    /// Returns what the caller should know.
    pub(super) fn remove_node(
        &mut self,
        caller: &Caller,
        name: &Name,
        force: bool,
        turn: &mut Turn,
    ) -> Result<Vec<String>> {
        self.state.require_admin(caller, "remove a node")?;
        if *name == self.own_name {
            bail!("{name} is the server's own node; `rota drain {name}` keeps jobs off it");
        }
        if self
            .trust
            .invitations
            .iter()
            .all(|invitation| invitation.node != *name || invitation.used)
        {
            self.state.check_node(name)?;
        }
        let jobs = listed(self.state.jobs_on(name).iter().map(Job::label));
        if !jobs.is_empty() && !force {
            bail!("job {jobs} is running on {name}; drain it and wait, or end them with --force");
        }
        self.trust.members.remove(name);
        self.trust.invitations.retain(|invitation| invitation.node != *name || invitation.used);
        self.store.put_trust(&self.trust)?;
        if let Some(link) = self.links.remove(name) {
            turn.after_commit.push(Box::new(move || link.order(Order::Dismiss)));
        }
        self.passes.remove(name);
        let is_named = self.state.config().names_node(name);
        self.with_state(|state, cx| state.remove_node(cx, name, is_named));
        let note = is_named.then(|| format!("rota.toml names {name}, so it stays listed as down"));
        Ok(note.into_iter().chain(self.stranded()).collect())
    }

    /// The answer waits for the commit, since it may tell a node that it has joined.
    pub(super) fn take_knock(
        &mut self,
        Knock { greeting, ends, answer }: Knock,
        turn: &mut Turn,
    ) -> Result<()> {
        let Greeting { node, key, purpose } = greeting;
        let is_member = self.trust.members.get(&node) == Some(&digest(&key));
        let role = match purpose {
            Purpose::Join(_) if is_member => Ok(Role::Joined),
            Purpose::Join(secret) => {
                self.join(&node, &key, &secret, ends)?.map_err(Admission::Barred)
            }
            _ if !is_member => Err(Admission::Barred(format!(
                "the server does not know this key of {node}'s, which may have been removed; to join again, get a new token"
            ))),
            Purpose::Work { boot } => self.open_link(&node, boot, ends).map_err(Admission::Refused),
            Purpose::Command { user, uid, gid, .. } => {
                self.vouch(&node, &user, (uid, gid)).map(Role::Command).map_err(Admission::Barred)
            }
            Purpose::Serve(ticket) => self
                .redeem(&node, ticket)
                .map(Role::Serve)
                .ok_or(Admission::Refused("nobody waits for that".into())),
        };
        let patience = self.state.config().network.silent_after;
        let pass = role.map(|role| Pass {
            role,
            patience,
            valid: self.passes.entry(node).or_insert_with(|| watch::Sender::new(())).subscribe(),
        });
        turn.after_commit.push(Box::new(move || drop(answer.send(pass))));
        Ok(())
    }

    /// The outer error is the store's.
    fn join(
        &mut self,
        node: &Name,
        key: &Secret,
        secret: &Secret,
        ends: Ends,
    ) -> Result<Result<Role, String>> {
        let (is_free, secret) = (self.check_name_is_free(node), digest(secret));
        let again = |why: &str| Ok(Err(format!("{why}; get a new one with `rota invite`")));
        match self
            .trust
            .invitations
            .iter_mut()
            .find(|invitation| invitation.secret == secret && invitation.node == *node)
        {
            None => return again("the server does not know this token"),
            Some(Invitation { used: true, .. }) => return again("this token has been used"),
            Some(invitation) if invitation.expires <= self.now => {
                return again("this token has expired");
            }
            Some(_) if let Err(why) = is_free => return Ok(Err(why)),
            Some(invitation) => invitation.used = true,
        }
        self.trust.members.insert(node.clone(), digest(key));
        self.store.put_trust(&self.trust)?;
        info!("{node} has joined from {}", ends.node);
        self.audit(node, "join", Vec::new(), None, format!("from {}", ends.node))?;
        Ok(Ok(Role::Joined))
    }

    fn vouch(&self, node: &Name, user: &str, (uid, gid): (u32, u32)) -> Result<Peer, String> {
        check_user_name(user)?;
        let peer =
            Peer { caller: Caller::at(node.clone(), user.into()), uid, gid, unvouched: None };
        Ok(match self.state.vouched(node, user.into()) {
            Ok(caller) => Peer { caller, ..peer },
            Err(why) => peer.only_looking(why),
        })
    }

    fn check_name_is_free(&self, name: &str) -> Result<(), String> {
        if *name == *self.own_name {
            Err(format!("there is a node {name} already: the server itself"))
        } else if self.trust.members.contains_key(name) {
            Err(format!(
                "there is a node {name} already; choose another name, or run `rota node remove {name}`"
            ))
        } else {
            Ok(())
        }
    }
}

/// How others might reach a listener. A name outlasts a change of address, so it comes first.
fn addresses(bound: SocketAddr) -> Vec<String> {
    const MOST: usize = 3;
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
    own.truncate(own.iter().filter(|ip| !ip.is_loopback()).count().clamp(1, MOST));
    let numeric = own.into_iter().map(|ip| SocketAddr::new(ip, bound.port()).to_string());
    [format!("{}:{}", sys::host_name(), bound.port())].into_iter().chain(numeric).collect()
}
