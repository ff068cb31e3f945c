//! All that other threads can say to the engine.

use std::io::{self, ErrorKind};
use std::sync::Weak;
use std::sync::mpsc::Sender;

use rota_core::job::{Job, JobId, Refusal};
use rota_core::words::Name;

use super::connection::{Peer, Replies};
use super::{forecasts, forwarding, intake, listener, long_commands, queries, rules, tunnels, web};
use crate::wire::Request;
use crate::wire::link::Report;
use crate::wire::tls::Digest;

pub enum Message {
    Request { peer: Peer, request: Request, replies: Replies },
    Tunnel(tunnels::TunnelRequest),
    Upload { user: Name, listing: Digest, client: tunnels::TunnelClient },
    Handshake(listener::NodeHandshake),
    Report { node: Name, link: u64, report: Report },
    LinkLost { node: Name, link: u64, why: String },
    WebSnapshot(web::SnapshotRequest),
    WatcherLeft,
    NoticeSent,
    DirectoryChanged,
    Stop,

    // Work that a part began comes back to it, from another thread or from the turn before.
    FolderChecked { user: Name },
    PolicyDecided(Box<intake::Decided>),
    ShadowDecided(Box<super::policies::ShadowResult>),
    GroupsLookedUp(Box<rules::Edit>),
    ScriptsLoaded(Box<rules::Reload>),
    CardsRediscovered { notes: Vec<String>, replies: Replies },
    CardsSeen { peer: Peer, request: Request, replies: Replies },
    ClusterAnswered(Box<forwarding::Call>),
    ForecastsDone(Box<forecasts::Round>),
    FindEnded { first: JobId, last: JobId, answer: Sender<Result<Vec<Job>, Refusal>> },
    NextStep(Box<long_commands::LongCommand>),
    NextRecords(queries::Listing),
}

/// The sending end of the engine's messages.
#[derive(Clone)]
pub struct Inbox {
    pub messages: Sender<Message>,
    /// A connection holds this while it has a reply to send, and a stopping server waits for it.
    pub replying: Weak<Sender<()>>,
}

impl Inbox {
    pub fn send(&self, message: Message) -> io::Result<()> {
        self.messages.send(message).map_err(|_| ErrorKind::BrokenPipe.into())
    }
}
