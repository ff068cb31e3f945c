//! What makes a machine a node: its name, its key, and the way to its server.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rota_core::units::Span;
use rota_core::words::{Name, printable};
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::instance::Instance;
use crate::sys;
use crate::wire::link::{self, Admission, Connection, Greeting, Purpose, Secret};
use crate::wire::token::Token;
use crate::wire::{frame, tls};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

/// Kept as JSON. A later release may add fields.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    pub node: Name,
    pub addresses: Vec<String>,
    fingerprint: tls::Digest,
    key: Secret,
}

pub struct Dialler {
    pub membership: Membership,
    /// The node's present name. The membership keeps the one that it started with.
    pub name: Mutex<Name>,
    connector: TlsConnector,
    /// The address that worked last.
    preferred: AtomicUsize,
}

pub enum DialError {
    /// A later try may succeed.
    Unreachable(String),
    Barred(String),
}

impl Membership {
    pub fn load(instance: &Instance) -> Result<Membership> {
        let path = instance.membership();
        if !instance.is_node() {
            bail!(
                "{} has joined no server; get a token with `rota invite NAME` there, and run `rota node --join TOKEN` here",
                instance.home.display()
            );
        }
        let bytes =
            std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let path = path.display();
        serde_json::from_slice(&bytes).with_context(|| {
            format!("{path} is damaged; delete it, remove the node on the server, and join again")
        })
    }

    pub fn save(&self, instance: &Instance) -> Result<()> {
        self.save_as(&instance.membership())
    }

    /// Joining again with the same token changes nothing, so a lost answer does no harm.
    pub async fn join(instance: &Instance, token: Token) -> Result<Membership> {
        if instance.state().join("db").exists() {
            bail!(
                "this machine has been a server, which is a node already; to join another, stop it and move {} aside",
                instance.state().join("db").display()
            );
        }
        let pending = instance.home.join("joining.json");
        let stored = |path| serde_json::from_slice::<Membership>(&std::fs::read(path).ok()?).ok();
        let is_same =
            |old: &Membership| (&old.node, old.fingerprint) == (&token.node, token.fingerprint);
        let present = stored(instance.membership())
            .filter(|old| is_same(old) || instance.removal().is_none());
        if let Some(other) = present.as_ref().filter(|old| !is_same(old)) {
            bail!(
                "this machine has joined as {} already; to leave, remove that node on its server and delete {}",
                other.node,
                instance.membership().display()
            );
        }
        let key = present
            .or_else(|| stored(pending.clone()).filter(is_same))
            .map_or_else(sys::random_bytes, |old| Ok(old.key))?;
        let membership = Membership {
            node: token.node,
            addresses: token.addresses,
            fingerprint: token.fingerprint,
            key,
        };
        membership.save_as(&pending)?;
        if let Err(DialError::Unreachable(why) | DialError::Barred(why)) =
            Dialler::new(membership.clone())?.dial(Purpose::Join(token.secret)).await
        {
            bail!("cannot join: {why}");
        }
        membership.save(instance)?;
        std::fs::remove_file(pending)?;
        Ok(membership)
    }

    fn save_as(&self, path: &std::path::Path) -> Result<()> {
        sys::replace_file(path, 0o600, &serde_json::to_vec(self)?)
            .with_context(|| format!("cannot write {}", path.display()))
    }
}

impl Dialler {
    pub fn new(membership: Membership) -> Result<Arc<Dialler>> {
        Ok(Arc::new(Dialler {
            connector: tls::connector(membership.fingerprint)?,
            name: membership.node.clone().into(),
            membership,
            preferred: AtomicUsize::new(0),
        }))
    }

    pub fn name(&self) -> Name {
        sys::locked(&self.name).clone()
    }

    /// The connection, and how long either side may go unheard on it.
    pub async fn dial(&self, purpose: Purpose) -> Result<(Connection, Span), DialError> {
        let mut connection = self.connect().await.map_err(DialError::Unreachable)?;
        let greeting = Greeting { node: self.name(), key: self.membership.key, purpose };
        let admission = async {
            frame::write_async(&mut connection, &link::VERSION).await?;
            frame::write_async(&mut connection, &greeting).await?;
            timeout(ANSWER_TIMEOUT, frame::read_at_most(&mut connection, link::MAX_GREETING_BYTES))
                .await?
        };
        match admission.await {
            Ok(Admission::Granted(silence_timeout)) => Ok((connection, silence_timeout)),
            Ok(Admission::Refused(why)) => {
                Err(DialError::Unreachable(format!("the server refuses: {}", printable(&why))))
            }
            Ok(Admission::Barred(why)) => Err(DialError::Barred(printable(&why))),
            Err(error) => Err(DialError::Unreachable(format!(
                "the server did not answer: {}",
                link::disconnect_reason(&error)
            ))),
        }
    }

    async fn connect(&self) -> Result<Connection, String> {
        let addresses = &self.membership.addresses;
        let mut failures = Vec::new();
        let first = self.preferred.load(Ordering::Relaxed);
        for (nth, address) in addresses.iter().enumerate().cycle().skip(first).take(addresses.len())
        {
            match self.connect_to(address).await {
                Ok(connection) => {
                    self.preferred.store(nth, Ordering::Relaxed);
                    return Ok(connection);
                }
                Err(error) if tls::is_wrong_certificate(&error) => {
                    failures.push(format!("{address} (its certificate is not our server's)"))
                }
                Err(error) => {
                    failures.push(format!("{address} ({})", link::disconnect_reason(&error)))
                }
            }
        }
        Err(printable(&format!("cannot reach the server at {}", failures.join(" or "))))
    }

    async fn connect_to(&self, address: &str) -> io::Result<Connection> {
        let stream = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await??;
        stream.set_nodelay(true)?;
        // rustls asks for a few kilobytes at a time, and each would be a system call.
        let stream = tokio::io::BufReader::with_capacity(crate::supervisor::CHUNK, stream);
        let name = tls::SERVER_NAME.try_into().map_err(io::Error::other)?;
        Ok(Box::new(timeout(3 * CONNECT_TIMEOUT, self.connector.connect(name, stream)).await??))
    }
}
