//! Clients' connections: who is calling, what they ask, and the replies back to them.

use std::io::{self, ErrorKind};

use rota_core::command::Caller;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional_with_sizes};
use tokio::net::UnixStream;
use tokio::net::unix::UCred;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::{SemaphorePermit, oneshot};
use tokio::time::timeout;

use super::directory::Directory;
use super::message::{Inbox, Message};
use super::tunnels::TunnelRequest;
use crate::daemon::{REQUEST_TIMEOUT, SHUTDOWN_TIMEOUT};
use crate::quota::Quota;
use crate::supervisor::CHUNK;
use crate::sys;
use crate::wire::link::{Connection, Duplex, MAX_GREETING_BYTES};
use crate::wire::run::ToSupervisor;
use crate::wire::{CLIENT_HELLO, HELLO, Hello, Query, Reply, Request, Target, frame};

pub type Replies = UnboundedSender<Reply>;

/// Who is at the other end, as the kernel or their node says.
#[derive(Clone)]
pub struct Peer {
    pub caller: Caller,
    pub uid: u32,
    pub gid: u32,
    /// Why the peer may only read, as anyone may.
    pub read_only: Option<String>,
}

impl Peer {
    /// The peer then goes by a name that no user has.
    pub fn into_read_only(self, why: String) -> Peer {
        let user = "".into();
        let caller =
            Caller { user, owns_server: false, trusted: false, is_confined: true, ..self.caller };
        Peer { caller, read_only: Some(why), ..self }
    }
}

pub async fn serve_local(
    stream: UnixStream,
    credentials: UCred,
    quota: Quota,
    inbox: Inbox,
    directory: Directory,
) {
    let (uid, gid) = (credentials.uid(), credentials.gid());
    if let Some(user) = directory.user_name(uid).await {
        directory.look_up(&user).await;
        let caller = Caller::local(user, uid == sys::own_uid());
        serve(stream, Peer { caller, uid, gid, read_only: None }, quota, &inbox).await;
    }
}

pub async fn serve(mut stream: impl Duplex, peer: Peer, quota: Quota, inbox: &Inbox) {
    if let Err(error) = serve_request(&mut stream, peer, &quota, inbox).await
        && error.kind() == ErrorKind::InvalidData
    {
        let _ = frame::write_async(&mut stream, &Reply::Refused(error.to_string())).await;
    }
}

fn refusal(why: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, why)
}

async fn serve_request(
    stream: &mut impl Duplex,
    peer: Peer,
    quota: &Quota,
    inbox: &Inbox,
) -> io::Result<()> {
    frame::write_async(&mut *stream, &HELLO).await?;
    let (request, _permit) = timeout(REQUEST_TIMEOUT, read_request(stream, quota)).await??;
    if let Some(why) = &peer.read_only
        && !matches!(request, Request::Query(_))
    {
        return Err(refusal(why.clone()));
    }
    if let Request::Reach { job, node, target } = request {
        let is_local = peer.caller.node.is_none();
        let (client, opened) = oneshot::channel();
        inbox.send(Message::Tunnel(TunnelRequest { peer, job, node, target, client }))?;
        let Ok(Ok(opened)) = timeout(REQUEST_TIMEOUT, opened).await else {
            return Err(refusal("its node does not answer".into()));
        };
        return splice(stream, opened.map_err(refusal)?, target, is_local).await;
    }
    if let Request::Upload(listing) = request {
        let (client, opened) = oneshot::channel();
        inbox.send(Message::Upload { user: peer.caller.user, listing, client })?;
        let mut store = opened.await.map_err(io::Error::other)?.map_err(refusal)?;
        frame::write_async(&mut *stream, &Reply::Done).await?;
        return tokio::io::copy_bidirectional(stream, &mut store).await.map(drop);
    }
    let awaits_exit = matches!(request, Request::Stop | Request::Import);
    let Some(replying) = inbox.replying.upgrade() else { return Ok(()) };
    // Declared before `answers`, so that the engine finds that closed when it wakes.
    let _departure = matches!(request, Request::Query(Query::Watch(_))).then(|| Departure(inbox));
    let (replies, mut answers) = unbounded_channel();
    inbox.send(Message::Request { peer, request, replies })?;
    loop {
        tokio::select! {
            biased;
            reply = answers.recv() => match reply {
                Some(reply) => frame::write_async(&mut *stream, &reply).await?,
                None => break,
            },
            _ = stream.read_u8() => return Ok(()),
        }
    }
    drop(replying);
    if awaits_exit {
        // The command returns when this connection closes, which the server's exit does.
        let _ = stream.read_u8().await;
    }
    stream.shutdown().await
}

/// Wakes the engine when a watcher's connection ends, however it does, since a job may need it.
struct Departure<'a>(&'a Inbox);

impl Drop for Departure<'_> {
    fn drop(&mut self) {
        let _ = self.0.send(Message::WatcherLeft);
    }
}

/// Passes bytes between a client and a tunnel until either has gone.
async fn splice(
    stream: &mut impl Duplex,
    mut node: Connection,
    target: Target,
    is_local: bool,
) -> io::Result<()> {
    frame::write_async(&mut *stream, &Reply::Done).await?;
    // A supervisor waits for a client that was only cut off, so it is told of one that has gone.
    let is_supervisor = matches!(target, Target::Supervisor);
    let last_frame = if is_supervisor { frame::encode(&ToSupervisor::Stop)? } else { Vec::new() };
    let (from_client, to_client) = tokio::io::split(stream);
    let mut client = tokio::io::join(from_client.chain(&last_frame[..]), to_client);
    // The client reads no more replies, so a failure from here on cannot be explained to it.
    if copy_bidirectional_with_sizes(&mut client, &mut node, CHUNK, CHUNK).await.is_err() {
        let closing = async {
            let has_gone = tokio::io::copy(&mut client, &mut node).await.is_err() && is_local;
            node.write_all(if has_gone { &last_frame } else { &[] }).await?;
            node.shutdown().await
        };
        let _ = timeout(SHUTDOWN_TIMEOUT, closing).await;
    }
    Ok(())
}

async fn read_request<'a>(
    stream: &mut impl Duplex,
    quota: &'a Quota,
) -> io::Result<(Request, SemaphorePermit<'a>)> {
    let client: Hello = frame::read_at_most(&mut *stream, MAX_GREETING_BYTES).await?;
    let read = quota.read(stream).await;
    match read.and_then(|(bytes, permit)| Ok((frame::decode(&bytes[4..])?, permit))) {
        stop @ Ok((Request::Stop, _)) => stop,
        _ if !client.is_understood() => Err(refusal(format!(
            "this command speaks protocol {} and the server {}; after an upgrade, restart the \
             server with `rota stop`, which leaves jobs running",
            client.version, CLIENT_HELLO.version
        ))),
        request => request,
    }
}
