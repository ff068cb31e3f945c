//! A command's way to its server. It is blocking and has no runtime, to keep a submission quick.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use rota_core::job::{JobId, JobRef, JobSet, Refusal};
use rota_core::words::Name;

use crate::instance::{Instance, Kind};
use crate::payload::MARK_VARIABLE;
use crate::sys::{self, socket};
use crate::wire::link::Unavailable;
use crate::wire::{CLIENT_HELLO, Detail, Hello, Listed, Query, Reply, Request, Target, frame};

/// How long a command waits for a server that went away in the middle of it.
const PATIENCE: Duration = Duration::from_secs(3);
/// How long it waits for a node to open a file, or to send a piece of it.
const NODE_TIMEOUT: Duration = Duration::from_secs(40);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Client {
    pub instance: Instance,
}

/// A request that has been sent.
pub struct Exchange {
    stream: UnixStream,
    greeted: Option<Hello>,
}

/// What comes of a standing query.
pub enum Update {
    Detail(Box<Detail>),
    ServerAway,
}

/// The error for a reply of the wrong kind.
pub fn unexpected(reply: Reply) -> anyhow::Error {
    match reply {
        Reply::Refused(why) => anyhow!(why),
        Reply::RefusedFor(topic, why) => Refusal::About(topic, why).into(),
        _ => anyhow!("the server's answer makes no sense; restart it with `rota stop`"),
    }
}

impl Client {
    pub fn find() -> Result<Client> {
        Ok(Client { instance: Instance::find()? })
    }

    /// The first reply to a request.
    pub fn call(&self, request: &Request) -> Result<Reply> {
        self.converse(request, Exchange::next)
    }

    pub fn ask(&self, query: Query) -> Result<Reply> {
        self.call(&Request::Query(query))
    }

    pub fn detail(&self, job: JobRef) -> Result<Detail> {
        match self.ask(Query::Show(job))? {
            Reply::Detail(detail) => Ok(*detail),
            other => Err(unexpected(other)),
        }
    }

    /// The text of the rules. One who may not read the file gets what the server shows to everyone.
    pub fn rules_text(&self) -> Result<String> {
        let is_closed = File::open(&self.instance.config)
            .is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
        if is_closed && let Ok(Reply::Rules { text, .. }) = self.ask(Query::Rules) {
            return Ok(text);
        }
        self.instance.config_text()
    }

    /// One for each job of the set, or for a whole array.
    pub fn members(&self, set: &JobSet) -> Result<Vec<JobRef>> {
        if set.tasks.is_none() {
            return Ok(vec![set.job]);
        }
        let records = self
            .list(Query::Records(set.job))?
            .into_iter()
            .flat_map(|listed| set.within(*listed.job));
        let tasks: Vec<JobRef> = records
            .flat_map(|record| record.singles().map(|task| task.label()).collect::<Vec<_>>())
            .collect();
        anyhow::ensure!(!tasks.is_empty(), Refusal::NoSuchTasks(set.clone()));
        Ok(tasks)
    }

    /// Prints the notes that come of a request.
    pub fn instruct(&self, request: &Request) -> Result<()> {
        match self.call(request)? {
            Reply::Notes(notes) => notes.iter().for_each(|text| note!("rota: {text}")),
            other => return Err(unexpected(other)),
        }
        Ok(())
    }

    /// A connection to a job's output or supervisor on another machine, and the file's inode number.
    pub fn reach(
        &self,
        job: JobId,
        node: &Name,
        target: Target,
    ) -> Result<(UnixStream, u64), Unavailable> {
        let reach = || {
            let mut exchange = Exchange::begin(
                self.connect()?,
                &Request::Reach { job, node: node.clone(), target },
            )?;
            exchange.stream.set_read_timeout(Some(NODE_TIMEOUT))?;
            match exchange.next()? {
                Reply::Done => Ok((
                    frame::read::<Result<u64, Unavailable>>(&exchange.stream)?,
                    exchange.stream,
                )),
                other => Err(unexpected(other)),
            }
        };
        let (inode, stream) =
            reach().map_err(|why| Unavailable { not_found: false, why: why.to_string() })?;
        inode.map(|inode| (stream, inode))
    }

    pub fn list(&self, query: Query) -> Result<Vec<Listed>> {
        self.converse(&Request::Query(query), |exchange| {
            let mut all = Vec::new();
            loop {
                match exchange.next()? {
                    Reply::Jobs(part) => part.unpack_into(&mut all),
                    Reply::Done => return Ok(Ok(all)),
                    other => return Ok(Err(unexpected(other))),
                }
            }
        })?
    }

    /// Passes on the answers to `Watch` or `Wait` until the job has ended, however often the
    /// server goes away in between.
    pub fn follow(&self, query: Query, mut tell: impl FnMut(Update)) -> Result<()> {
        let request = Request::Query(query);
        let (mut stream, mut is_away) = (self.connect()?, false);
        loop {
            let mut exchange = Exchange::begin(stream, &request)?;
            let was_stopped = loop {
                match exchange.next() {
                    Ok(Reply::Detail(detail)) => {
                        let ended = detail.job.state().is_final();
                        is_away = false;
                        tell(Update::Detail(detail));
                        if ended {
                            return Ok(());
                        }
                    }
                    Ok(Reply::Stopping) => break true,
                    Ok(other) => return Err(unexpected(other)),
                    Err(error) if error.kind() == ErrorKind::InvalidData => {
                        return Err(error.into());
                    }
                    Err(_) => break false,
                }
            };
            if !std::mem::replace(&mut is_away, true) {
                tell(Update::ServerAway);
            }
            // Whoever stopped the server on purpose does not want it back because someone waits.
            let mut may_start = !was_stopped;
            stream = loop {
                std::thread::sleep(RETRY_PAUSE);
                let starting =
                    std::mem::take(&mut may_start).then(|| self.connect().ok()).flatten();
                if let Some(stream) =
                    starting.or_else(|| socket::connect(&self.instance.socket()).ok())
                {
                    break stream;
                }
            };
        }
    }

    /// Sends a request again, where that is safe, if the server goes away before it has answered.
    pub fn converse<T>(
        &self,
        request: &Request,
        listen: impl Fn(&mut Exchange) -> io::Result<T>,
    ) -> Result<T> {
        const UNSURE: &str = "the server went away before it answered, so the command may or may \
        not have taken effect; look with `rota queue` and `rota history`";
        let may_repeat = matches!(
            request,
            Request::Query(_) | Request::Submit { .. } | Request::Reload | Request::Invite { .. }
        );
        let (mut stream, mut gives_up, mut is_unsure) = (self.connect()?, None, false);
        loop {
            let mut trouble = match listen(&mut Exchange::begin(stream, request)?) {
                Err(error) if error.kind() == ErrorKind::NotConnected => anyhow!(error),
                Err(error) if error.kind() != ErrorKind::InvalidData => {
                    anyhow::ensure!(may_repeat, UNSURE);
                    is_unsure = !matches!(request, Request::Query(_));
                    anyhow!("the server keeps hanging up")
                }
                answer => return Ok(answer?),
            };
            let deadline = *gives_up.get_or_insert(Instant::now() + PATIENCE);
            stream = loop {
                if Instant::now() > deadline {
                    return Err(if is_unsure { trouble.context(UNSURE) } else { trouble });
                }
                std::thread::sleep(RETRY_PAUSE);
                match self.connect() {
                    Ok(stream) => break stream,
                    Err(error) => trouble = error,
                }
            };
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

    fn connect(&self) -> Result<UnixStream> {
        if let Some(stream) = self.connect_if_running()? {
            return Ok(stream);
        }
        let home = self.instance.home.display();
        match self.instance.kind {
            Kind::System if self.instance.is_node() => bail!(
                "this machine's node is down; an admin starts it with `sudo systemctl start rota`"
            ),
            _ if self.instance.is_node() => {
                bail!("the node in {home} is not running; start it with `rota node`")
            }
            Kind::Named => {
                bail!("no server is running in ROTA_HOME ({home}); start one with `rota serve`")
            }
            Kind::System => {
                bail!(
                    "this machine's server is down; an admin starts it with `sudo systemctl start rota`, or `sudo rota serve`"
                )
            }
            // A server started from a job would count as part of it, and be killed at its end.
            Kind::Own if std::env::var_os(MARK_VARIABLE).is_some() => {
                bail!(
                    "the server is not running, and a job cannot start it; run `rota queue` in a shell"
                )
            }
            Kind::Own => self.start_server(),
        }
    }

    /// Commands that race take turns here, and all but the first find the server running.
    fn start_server(&self) -> Result<UnixStream> {
        self.instance.create_home()?;
        let turn = File::create(self.instance.home.join("start.lock"))
            .and_then(|file| file.lock().map(|()| file))
            .with_context(|| {
                format!("cannot start a server in {}", self.instance.home.display())
            })?;
        if let Some(stream) = self.connect_if_running()? {
            return Ok(stream);
        }
        let mut server = sys::this_program();
        server.args(["serve", "--on-demand"]).stdin(Stdio::null()).stdout(Stdio::null());
        let mut server =
            server.stderr(Stdio::piped()).spawn().context("cannot start the server")?;
        // It closes its standard error when it is ready, or has said why it cannot be.
        let complaint =
            server.stderr.take().map(io::read_to_string).transpose()?.unwrap_or_default();
        drop(turn);
        let complaint = complaint.trim().trim_start_matches("rota: ");
        self.connect_if_running()?.ok_or_else(|| anyhow!("the server did not start: {complaint}"))
    }
}

impl Exchange {
    pub fn begin(mut stream: UnixStream, request: &Request) -> io::Result<Exchange> {
        let frames = [frame::encode(&CLIENT_HELLO)?, frame::encode(request)?].concat();
        // A server that hung up may have said why first, and reading will show that.
        let _ = stream.write_all(&frames);
        Ok(Exchange { stream, greeted: None })
    }

    pub fn next(&mut self) -> io::Result<Reply> {
        let server = match self.greeted {
            Some(hello) => hello,
            None => *self.greeted.insert(frame::read(&self.stream)?),
        };
        match frame::read(&self.stream)? {
            Reply::Away(why) => Err(io::Error::new(ErrorKind::NotConnected, why)),
            reply @ (Reply::Done | Reply::Refused(_)) => Ok(reply),
            reply if server.is_understood() => Ok(reply),
            _ => Err(io::Error::new(
                ErrorKind::InvalidData,
                "the server is of another version of Rota",
            )),
        }
    }

    /// Returns when the server has closed the connection.
    pub fn await_close(mut self) {
        let _ = self.stream.read_to_end(&mut Vec::new());
    }
}
