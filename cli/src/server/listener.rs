//! The port that nodes dial. Until a connection has shown a key it gets little time and memory.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Result, anyhow};
use rota_core::units::Span;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::{oneshot, watch};
use tokio::task::AbortHandle;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::connection::{self, Inbox, Peer};
use super::engine::Event;
use crate::quota::{Quota, User};
use crate::sys;
use crate::wire::frame;
use crate::wire::link::{self, Admission, Connection, Greeting, Order, Purpose, Version};

const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// Beyond these the oldest is dropped, so stalled connections cannot keep a node out.
const MAX_UNGREETED: usize = 512;

/// It stops listening when it is dropped. Connections that are open stay so.
pub struct Listener {
    /// As configured, and as bound.
    pub wanted: SocketAddr,
    pub address: SocketAddr,
    task: AbortHandle,
}

/// A connection's two ends, as the server sees them.
#[derive(Clone, Copy)]
pub struct Ends {
    pub node: IpAddr,
    pub server: IpAddr,
    /// Of the protocol, as the node speaks it.
    pub version: Version,
}

pub struct Knock {
    pub greeting: Greeting,
    pub ends: Ends,
    pub answer: oneshot::Sender<Result<Pass, Admission>>,
}

/// What the engine lets a connection do.
pub struct Pass {
    pub role: Role,
    pub patience: Span,
    /// Closes when its node is lost or removed.
    pub valid: watch::Receiver<()>,
}

pub enum Role {
    Joined,
    Work { link: u64, orders: UnboundedReceiver<Order> },
    Command(Peer),
    Serve(oneshot::Sender<Result<Connection, String>>),
}

impl Listener {
    /// Call it inside a runtime.
    pub fn open(wanted: SocketAddr, acceptor: TlsAcceptor, inbox: Inbox) -> Result<Listener> {
        let socket = if wanted.is_ipv4() {
            tokio::net::TcpSocket::new_v4()
        } else {
            tokio::net::TcpSocket::new_v6()
        };
        let listener = socket.and_then(|socket| {
            socket
                .set_reuseaddr(true)
                .and_then(|()| socket.bind(wanted))
                .and_then(|()| socket.listen(1024))
        });
        let listener = listener.map_err(|error| {
            anyhow!("cannot listen on {wanted} (`listen` under [cluster]): {}", sys::reason(&error))
        })?;
        Ok(Listener {
            wanted,
            address: listener.local_addr()?,
            task: tokio::spawn(accept(listener, acceptor, inbox)).abort_handle(),
        })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn accept(listener: TcpListener, acceptor: TlsAcceptor, inbox: Inbox) {
    let mut ungreeted: VecDeque<AbortHandle> = VecDeque::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        ungreeted.retain(|task| !task.is_finished());
        ungreeted
            .drain(..ungreeted.len().saturating_sub(MAX_UNGREETED))
            .for_each(|task| task.abort());
        let (acceptor, inbox) = (acceptor.clone(), inbox.clone());
        let greeting = async move {
            let (connection, greeting, ends) =
                timeout(GREETING_TIMEOUT, greet(stream, acceptor)).await??;
            tokio::spawn(attend(connection, greeting, ends, inbox));
            io::Result::Ok(())
        };
        ungreeted.push_back(tokio::spawn(greeting).abort_handle());
    }
}

async fn greet(
    stream: TcpStream,
    acceptor: TlsAcceptor,
) -> io::Result<(Connection, Greeting, Ends)> {
    stream.set_nodelay(true)?;
    let (node, server) =
        (stream.peer_addr()?.ip().to_canonical(), stream.local_addr()?.ip().to_canonical());
    let mut connection: Connection = Box::new(acceptor.accept(stream).await?);
    match read_greeting(&mut connection).await {
        Ok((version, greeting)) => Ok((connection, greeting, Ends { node, server, version })),
        Err(error) => {
            if error.kind() == ErrorKind::InvalidData {
                turn_away(connection, Admission::Refused(error.to_string())).await?;
            }
            Err(error)
        }
    }
}

async fn read_greeting(connection: &mut Connection) -> io::Result<(Version, Greeting)> {
    let (Version(theirs), Version(oldest), Version(ours)) = (
        frame::read_at_most(&mut *connection, link::LARGEST_GREETING).await?,
        link::OLDEST,
        link::VERSION,
    );
    if !(oldest..=ours).contains(&theirs) {
        let behind = if theirs > ours { "the server first" } else { "the node" };
        return Err(io::Error::new(
            ErrorKind::InvalidData,
            format!(
                "the node speaks version {theirs} of the protocol and the server {ours}; upgrade {behind}"
            ),
        ));
    }
    Ok((Version(theirs), frame::read_at_most(connection, link::LARGEST_GREETING).await?))
}

/// Closing with bytes unread would reset the connection, and the reason could be lost.
async fn turn_away(mut connection: Connection, why: Admission) -> io::Result<()> {
    frame::write_async(&mut connection, &why).await?;
    connection.shutdown().await?;
    timeout(Duration::from_secs(1), tokio::io::copy(&mut connection, &mut tokio::io::sink()))
        .await?
        .map(drop)
}

async fn attend(
    mut connection: Connection,
    greeting: Greeting,
    ends: Ends,
    inbox: Inbox,
) -> io::Result<()> {
    let ((answer, answered), node) = (oneshot::channel(), greeting.node.clone());
    let claims_system = matches!(greeting.purpose, Purpose::Command { is_system: true, .. });
    inbox.send(Event::Knock(Knock { greeting, ends, answer }))?;
    let Pass { role, patience, mut valid } = match answered.await.map_err(io::Error::other)? {
        Ok(pass) => pass,
        Err(why) => return turn_away(connection, why).await,
    };
    let granted = frame::write_async(&mut connection, &Admission::Granted(patience)).await;
    match role {
        Role::Joined => {}
        Role::Work { link, orders } => {
            let ended = link::converse(connection, patience.into(), orders, |report| {
                drop(inbox.send(Event::Report { node: node.clone(), link, report }))
            });
            let why = ended.await.err().map(|error| link::parting(&error)).unwrap_or_default();
            inbox.send(Event::Lost { node, link, why })?;
        }
        Role::Command(peer) => {
            let quota = match Quota::claim(User::Remote(peer.caller.user.clone())) {
                Ok(quota) => quota,
                Err(why) => {
                    crate::daemon::turn_away(connection, why).await;
                    return granted;
                }
            };
            let peer = tokio::task::spawn_blocking(move || vet(peer, claims_system)).await?;
            tokio::select! {
                () = connection::serve(connection, peer, quota, &inbox) => {}
                _ = valid.changed() => {}
            }
        }
        Role::Serve(client) => {
            let (mut ours, theirs) = tokio::io::duplex(256 << 10);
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
fn vet(peer: Peer, claims_system: bool) -> Peer {
    let (user, own) = (peer.caller.user.clone(), sys::own_uid());
    let Ok(found) = sys::looked_up(nix::unistd::User::from_name(&user)) else {
        return peer.only_looking(format!("the server cannot look up {user} just now; try again"));
    };
    let here = found.map(|found| found.uid.as_raw()).or(user.parse().ok());
    let is_system = claims_system
        || peer.uid == 0
        || &*user == "root"
        || here.is_some_and(sys::is_system_account);
    match own {
        _ if peer.unvouched.is_some() => peer,
        0 if is_system => peer.only_looking(format!("a node does not speak for {user} or any other system account; run this as yourself, or on the server")),
        1.. if here != Some(own) => peer.only_looking(format!("this server serves only {}; one that root starts serves everyone", sys::user_name(own))),
        0 => peer,
        _ => Peer { caller: rota_core::command::Caller { owns_server: true, ..peer.caller }, ..peer },
    }
}
