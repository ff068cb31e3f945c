//! Clients' connections: who is calling, what they ask, and the replies back to them.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Weak};
use std::time::Duration;

use rota_core::internal::Caller;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::timeout;

use super::engine::Event;
use crate::sys;
use crate::wire::{HELLO, Hello, Reply, Request, frame};

const MOST_CONNECTIONS_PER_USER: usize = 2000;
const REQUEST_PATIENCE: Duration = Duration::from_secs(30);

pub type Replies = UnboundedSender<Reply>;

/// Who the kernel says is at the other end.
#[derive(Clone)]
pub struct Peer {
    pub caller: Caller,
    pub uid: u32,
    pub gid: u32,
}

/// A connection holds `replying` while it has a reply to send, and a stopping server waits for it.
pub async fn accept(listener: UnixListener, events: Sender<Event>, replying: Weak<Sender<()>>) {
    let mut open: HashMap<u32, Arc<()>> = HashMap::new();
    loop {
        let Ok((mut stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let Ok(credentials) = stream.peer_cred() else { continue };
        let (uid, gid) = (credentials.uid(), credentials.gid());
        let (counted, events, replying) =
            (open.entry(uid).or_default().clone(), events.clone(), replying.clone());
        tokio::spawn(async move {
            let outcome = async {
                stream.write_all(&frame::encode(&HELLO)?).await?;
                if Arc::strong_count(&counted) > MOST_CONNECTIONS_PER_USER {
                    return Err(refusal(format!(
                        "you have {MOST_CONNECTIONS_PER_USER} commands waiting on the server; end some"
                    )));
                }
                serve(&mut stream, uid, gid, events, replying).await
            };
            match outcome.await {
                Err(error) if error.kind() == ErrorKind::InvalidData => {
                    let _ = send(&mut stream, &Reply::Refused(error.to_string())).await;
                }
                _ => {}
            }
        });
    }
}

fn refusal(why: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, why)
}

async fn send(stream: &mut (impl AsyncWriteExt + Unpin), reply: &Reply) -> io::Result<()> {
    stream.write_all(&frame::encode(reply)?).await
}

async fn serve(
    stream: &mut UnixStream,
    uid: u32,
    gid: u32,
    events: Sender<Event>,
    replying: Weak<Sender<()>>,
) -> io::Result<()> {
    if !super::serves(uid) {
        let owner = sys::user_name(sys::own_uid());
        return Err(refusal(format!(
            "this server serves only {owner}; one that root starts serves everyone"
        )));
    }
    let request = timeout(REQUEST_PATIENCE, read_request(stream)).await??;
    let is_stop = matches!(request, Request::Stop);
    // The user database may be on the network.
    let user = tokio::task::spawn_blocking(move || sys::user_name(uid)).await?.into();
    let peer = Peer { caller: Caller { user, owns_server: uid == sys::own_uid() }, uid, gid };

    let Some(replying) = replying.upgrade() else { return Ok(()) };
    let (replies, mut answers) = unbounded_channel();
    events.send(Event::Request { peer, request, replies }).map_err(|_| ErrorKind::BrokenPipe)?;
    let (mut incoming, mut outgoing) = stream.split();
    loop {
        tokio::select! {
            biased;
            reply = answers.recv() => match reply {
                Some(reply) => send(&mut outgoing, &reply).await?,
                None => break,
            },
            _ = incoming.read_u8() => return Ok(()),
        }
    }
    drop(replying);
    if is_stop {
        // `rota stop` returns when this connection closes, which the server's exit does.
        let _ = incoming.read_u8().await;
    }
    Ok(())
}

async fn read_request(stream: &mut UnixStream) -> io::Result<Request> {
    let client: Hello = frame::read_async(&mut *stream).await?;
    match frame::read_async(stream).await {
        Ok(Request::Stop) => Ok(Request::Stop),
        _ if client != HELLO => Err(refusal(format!(
            "this command speaks protocol {} and the server {}; after an upgrade, restart the \
             server with `rota stop`, which leaves jobs running",
            client.version, HELLO.version
        ))),
        request => request,
    }
}
