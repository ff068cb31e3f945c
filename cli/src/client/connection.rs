//! Connecting to the server, starting it on demand, and repeating a request where that is safe.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};

use super::Client;
use crate::instance::Kind;
use crate::payload::MARK_VARIABLE;
use crate::sys::{self, socket};
use crate::wire::{CLIENT_HELLO, Hello, Reply, Request, frame};

/// How long a command waits for a server that went away in the middle of a request.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// A request that has been sent, and the connection on which its replies come.
pub(super) struct Exchange {
    pub stream: UnixStream,
    server_hello: Option<Hello>,
}

/// Why a request got no answer from the server.
#[derive(Debug)]
pub enum NoAnswer {
    /// Nothing has changed, so the request may be sent again.
    Unreachable(String),
    Unconfirmed,
}

impl std::fmt::Display for NoAnswer {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(match self {
            NoAnswer::Unreachable(why) => why,
            NoAnswer::Unconfirmed => {
                "the server went away before it answered, so the command may or may not have \
                 taken effect; look with `rota queue` and `rota history`"
            }
        })
    }
}

fn unreachable(why: anyhow::Error) -> anyhow::Error {
    anyhow!(NoAnswer::Unreachable(format!("{why:#}")))
}

impl Client {
    /// The first reply to a request.
    pub(super) fn call(&self, request: &Request) -> Result<Reply> {
        self.exchange(request, Exchange::next)
    }

    /// Sends a request again, where that is safe, if the server goes away before it has answered.
    pub(super) fn exchange<T>(
        &self,
        request: &Request,
        read_replies: impl Fn(&mut Exchange) -> io::Result<T>,
    ) -> Result<T> {
        let may_repeat = matches!(
            request,
            Request::Query(_) | Request::Submit { .. } | Request::Reload | Request::Invite { .. }
        );
        let mut stream = self.connect()?;
        let mut deadline = None;
        let mut is_unsure = false;
        loop {
            let mut failure = match read_replies(&mut Exchange::begin(stream, request)?) {
                Err(error) if error.kind() == ErrorKind::NotConnected => anyhow!(error),
                Err(error) if error.kind() != ErrorKind::InvalidData => {
                    anyhow::ensure!(may_repeat, NoAnswer::Unconfirmed);
                    is_unsure = !matches!(request, Request::Query(_));
                    anyhow!("the server keeps hanging up")
                }
                answer => return Ok(answer?),
            };
            let deadline = *deadline.get_or_insert(Instant::now() + RECONNECT_TIMEOUT);
            stream = loop {
                if Instant::now() > deadline {
                    return Err(if is_unsure {
                        failure.context(NoAnswer::Unconfirmed)
                    } else {
                        unreachable(failure)
                    });
                }
                std::thread::sleep(RETRY_PAUSE);
                match self.connect() {
                    Ok(stream) => break stream,
                    Err(error) => failure = error,
                }
            };
        }
    }

    /// Waits for as long as it takes. With `may_start`, the first attempt may start the server.
    pub(super) fn await_server(&self, may_start: bool) -> UnixStream {
        std::thread::sleep(RETRY_PAUSE);
        if may_start && let Ok(stream) = self.connect() {
            return stream;
        }
        loop {
            match socket::connect(&self.instance.socket()) {
                Ok(stream) => return stream,
                Err(_) => std::thread::sleep(RETRY_PAUSE),
            }
        }
    }

    /// `None` if no server is running.
    pub fn connect_if_running(&self) -> Result<Option<UnixStream>> {
        let path = self.instance.socket();
        match socket::connect(&path) {
            Ok(stream) => Ok(Some(stream)),
            Err(error) if socket::is_unanswered(&error) => Ok(None),
            Err(error) => {
                bail!("cannot reach the server at {}: {}", path.display(), sys::reason(&error))
            }
        }
    }

    pub(super) fn connect(&self) -> Result<UnixStream> {
        self.connect_or_start().map_err(unreachable)
    }

    fn connect_or_start(&self) -> Result<UnixStream> {
        if let Some(stream) = self.connect_if_running()? {
            return Ok(stream);
        }
        if let Some(why) = self.instance.removal() {
            bail!(why);
        }
        let home = self.instance.home.display();
        let start = "an admin starts it with `sudo systemctl start rota`";
        match (self.instance.kind, self.instance.is_node()) {
            (Kind::System, true) => bail!("this machine's node is down; {start}"),
            (_, true) => bail!("the node in {home} is not running; start it with `rota node`"),
            (Kind::Named, _) => {
                bail!("no server is running in ROTA_HOME ({home}); start one with `rota serve`")
            }
            (Kind::System, _) => {
                bail!("this machine's server is down; {start}, or `sudo rota serve`")
            }
            // A server started from a job would count as part of it, and be killed at its end.
            (Kind::Own, _) if std::env::var_os(MARK_VARIABLE).is_some() => bail!(
                "the server is not running, and a job cannot start it; run `rota queue` in a shell"
            ),
            (Kind::Own, _) => self.start_server(),
        }
    }

    /// Commands that race take turns here, and all but the first find the server running.
    fn start_server(&self) -> Result<UnixStream> {
        let home = &self.instance.home;
        self.instance.create_home()?;
        let start_lock = File::create(home.join("start.lock"))
            .and_then(|file| file.lock().map(|()| file))
            .with_context(|| format!("cannot start a server in {}", home.display()))?;
        if let Some(stream) = self.connect_if_running()? {
            return Ok(stream);
        }
        let mut server = sys::this_program();
        server.args(["serve", "--on-demand"]).stdin(Stdio::null()).stdout(Stdio::null());
        let mut server =
            server.stderr(Stdio::piped()).spawn().context("cannot start the server")?;
        // The server closes its standard error when it is ready, or has said why it cannot be.
        let reason = server.stderr.take().map(io::read_to_string).transpose()?.unwrap_or_default();
        drop(start_lock);
        let reason = reason.trim().trim_start_matches("rota: ");
        self.connect_if_running()?.ok_or_else(|| anyhow!("the server did not start: {reason}"))
    }
}

impl Exchange {
    pub fn begin(mut stream: UnixStream, request: &Request) -> io::Result<Exchange> {
        let frames = [frame::encode(&CLIENT_HELLO)?, frame::encode(request)?].concat();
        // A server that hung up may have said why first, and reading will show that.
        let _ = stream.write_all(&frames);
        Ok(Exchange { stream, server_hello: None })
    }

    pub fn next(&mut self) -> io::Result<Reply> {
        const OTHER_VERSION: &str = "the server is of another version of Rota";
        let server = match self.server_hello {
            Some(hello) => hello,
            None => *self.server_hello.insert(frame::read(&self.stream)?),
        };
        match frame::read(&self.stream)? {
            Reply::Away(why) => Err(io::Error::new(ErrorKind::NotConnected, why)),
            reply @ (Reply::Done | Reply::Refused(_)) => Ok(reply),
            reply if server.is_understood() => Ok(reply),
            _ => Err(io::Error::new(ErrorKind::InvalidData, OTHER_VERSION)),
        }
    }

    /// Returns when the server has closed the connection.
    pub fn await_close(mut self) {
        let _ = self.stream.read_to_end(&mut Vec::new());
    }
}
