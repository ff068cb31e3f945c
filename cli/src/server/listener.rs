//! The port that nodes dial. Until a connection has shown a key it gets little time and memory.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::time::Duration;

use rota_core::command::Caller;
use rota_core::units::Span;
use rota_core::words::Name;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::{oneshot, watch};
use tokio::task::AbortHandle;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::connection::{self, Peer};
use super::directory::Directory;
use super::message::{Inbox, Message};
use super::tunnels::{BUFFER_BYTES, TunnelClient};
use crate::quota::{Quota, User};
use crate::wire::frame;
use crate::wire::link::{self, Admission, Connection, Greeting, Order, Purpose, Version};
use crate::{daemon, sys};

const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// Beyond this many the oldest connection is dropped, so that stalled ones cannot keep a node out.
const MAX_UNGREETED: usize = 512;

/// A connection's two ends, as the server sees them.
#[derive(Clone, Copy)]
pub struct Endpoints {
    pub node: IpAddr,
    pub server: IpAddr,
    /// The version of the protocol that the node speaks.
    pub version: Version,
}

pub struct NodeHandshake {
    pub greeting: Greeting,
    pub endpoints: Endpoints,
    pub answer: oneshot::Sender<Result<Grant, Admission>>,
}

/// What the engine lets a connection do.
pub struct Grant {
    /// The node's name, which is not the greeting's if it has been renamed since.
    pub node: Name,
    pub role: ConnectionRole,
    pub silence_timeout: Span,
    /// Closes when the node is lost or removed.
    pub valid: watch::Receiver<()>,
}

pub enum ConnectionRole {
    Joined,
    Work {
        link: u64,
        orders: UnboundedReceiver<Order>,
    },
    Command(Peer),
    Serve(TunnelClient),
    /// A removed node gets these last orders, and nothing that it says is heeded.
    Removed(Vec<Order>),
}

pub async fn accept(
    listener: TcpListener,
    acceptor: TlsAcceptor,
    inbox: Inbox,
    directory: Directory,
) {
    let mut ungreeted: VecDeque<AbortHandle> = VecDeque::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        ungreeted.retain(|task| !task.is_finished());
        for oldest in ungreeted.drain(..ungreeted.len().saturating_sub(MAX_UNGREETED)) {
            oldest.abort();
        }
        let (acceptor, inbox, directory) = (acceptor.clone(), inbox.clone(), directory.clone());
        let greeting = async move {
            let (connection, greeting, endpoints) =
                timeout(GREETING_TIMEOUT, greet(stream, acceptor)).await??;
            tokio::spawn(serve(connection, greeting, endpoints, inbox, directory));
            io::Result::Ok(())
        };
        ungreeted.push_back(tokio::spawn(greeting).abort_handle());
    }
}

async fn greet(
    stream: TcpStream,
    acceptor: TlsAcceptor,
) -> io::Result<(Connection, Greeting, Endpoints)> {
    stream.set_nodelay(true)?;
    let (node, server) =
        (stream.peer_addr()?.ip().to_canonical(), stream.local_addr()?.ip().to_canonical());
    // rustls asks for a few kilobytes at a time, and each would be a system call.
    let stream = tokio::io::BufReader::with_capacity(crate::supervisor::CHUNK, stream);
    let mut connection: Connection = Box::new(acceptor.accept(stream).await?);
    match read_greeting(&mut connection).await {
        Ok((version, greeting)) => Ok((connection, greeting, Endpoints { node, server, version })),
        Err(error) => {
            if error.kind() == ErrorKind::InvalidData {
                refuse(connection, Admission::Refused(error.to_string())).await?;
            }
            Err(error)
        }
    }
}

async fn read_greeting(connection: &mut Connection) -> io::Result<(Version, Greeting)> {
    let Version(theirs) = frame::read_at_most(&mut *connection, link::MAX_GREETING_BYTES).await?;
    let (Version(oldest), Version(ours)) = (link::MIN_VERSION, link::VERSION);
    if !(oldest..=ours).contains(&theirs) {
        let behind = if theirs > ours { "the server first" } else { "the node" };
        let why = format!(
            "the node speaks version {theirs} of the protocol and the server {ours}; upgrade {behind}"
        );
        return Err(io::Error::new(ErrorKind::InvalidData, why));
    }
    Ok((Version(theirs), frame::read_at_most(connection, link::MAX_GREETING_BYTES).await?))
}

async fn refuse(mut connection: Connection, why: Admission) -> io::Result<()> {
    frame::write_async(&mut connection, &why).await?;
    close(connection).await
}

/// Closing with bytes unread would reset the connection, and the last message could be lost.
async fn close(mut connection: Connection) -> io::Result<()> {
    connection.shutdown().await?;
    timeout(Duration::from_secs(1), tokio::io::copy(&mut connection, &mut tokio::io::sink()))
        .await?
        .map(drop)
}

async fn serve(
    mut connection: Connection,
    greeting: Greeting,
    endpoints: Endpoints,
    inbox: Inbox,
    directory: Directory,
) -> io::Result<()> {
    let claims_system = matches!(greeting.purpose, Purpose::Command { is_system: true, .. });
    let handshake = || async {
        let (greeting, (answer, answered)) = (greeting.clone(), oneshot::channel());
        inbox.send(Message::Handshake(NodeHandshake { greeting, endpoints, answer }))?;
        answered.await.map_err(io::Error::other)
    };
    let mut admission = handshake().await?;
    // Only a node that has shown its key may have a user looked up. What it may do for them can
    // depend on the answer.
    if let (Ok(_), Purpose::Command { user, .. }) = (&admission, &greeting.purpose)
        && directory.look_up(&user.as_str().into()).await
    {
        admission = handshake().await?;
    }
    let Grant { node, role, silence_timeout, mut valid } = match admission {
        Ok(grant) => grant,
        Err(why) => return refuse(connection, why).await,
    };
    let granted = frame::write_async(&mut connection, &Admission::Granted(silence_timeout)).await;
    match role {
        ConnectionRole::Joined => {}
        ConnectionRole::Removed(orders) => {
            for order in orders {
                frame::write_async(&mut connection, &Some(order)).await?;
            }
            close(connection).await?;
        }
        ConnectionRole::Work { link, orders } => {
            let ended = link::exchange(connection, silence_timeout.into(), orders, |report| {
                drop(inbox.send(Message::Report { node: node.clone(), link, report }))
            });
            let why =
                ended.await.err().map(|error| link::disconnect_reason(&error)).unwrap_or_default();
            inbox.send(Message::LinkLost { node, link, why })?;
        }
        ConnectionRole::Command(peer) => {
            let quota = match Quota::claim(User::Remote(peer.caller.user.clone())) {
                Ok(quota) => quota,
                Err(why) => {
                    daemon::refuse(connection, why).await;
                    return granted;
                }
            };
            let peer =
                tokio::task::spawn_blocking(move || check_identity(peer, claims_system)).await?;
            tokio::select! {
                () = connection::serve(connection, peer, quota, &inbox) => {}
                _ = valid.changed() => {}
            }
        }
        ConnectionRole::Serve(client) => {
            let (mut ours, theirs) = tokio::io::duplex(BUFFER_BYTES);
            let _ = client.send(Ok(Box::new(theirs)));
            tokio::select! {
                _ = tokio::io::copy_bidirectional(&mut ours, &mut connection) => {}
                _ = valid.changed() => {}
            }
        }
    }
    granted
}

/// Root on a workstation is often a student, so no node speaks for root or a system account.
fn check_identity(peer: Peer, claims_system: bool) -> Peer {
    let (user, own) = (peer.caller.user.clone(), sys::own_uid());
    let Ok(found) = sys::looked_up(nix::unistd::User::from_name(&user)) else {
        return peer
            .into_read_only(format!("the server cannot look up {user} just now; try again"));
    };
    let here = found.map(|found| found.uid.as_raw()).or(user.parse().ok());
    let is_system = claims_system
        || peer.uid == 0
        || &*user == "root"
        || here.is_some_and(sys::is_system_account);
    if peer.read_only.is_some() || own == 0 && !is_system {
        peer
    } else if own == 0 {
        peer.into_read_only(format!(
            "a node does not speak for {user} or any other system account; run this as yourself, or on the server"
        ))
    } else if here == Some(own) {
        Peer { caller: Caller { owns_server: true, ..peer.caller }, ..peer }
    } else {
        peer.into_read_only(daemon::serves_only_owner())
    }
}
