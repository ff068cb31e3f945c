//! `rota node`: it keeps this machine's node connected to the server, and passes on the commands
//! of those who sit at it.

pub mod membership;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use membership::{DialError, Dialler, Membership};
use rota_core::job::RunId;
use rota_core::units::Span;
use rota_core::words::{Name, enumerated, printable};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::net::unix::UCred;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use crate::daemon;
use crate::instance::Instance;
use crate::node::Node;
use crate::quota::Quota;
use crate::sys::{self, disk::Disk};
use crate::wire::link::{self, Assignment, Connection, Found, Order, Purpose, Report};
use crate::wire::run::ToSupervisor;
use crate::wire::token::Token;
use crate::wire::{Reply, Request, frame};

const MAX_PAUSE: Duration = Duration::from_secs(2);
const DISK_INTERVAL: Duration = Duration::from_secs(2);
/// For a run from before this process started, when a removed node cannot ask for the lab's grace.
const LAST_GRACE: Span = Span::from_secs(60);

/// The server no longer takes this node's key, so starting it again will not help.
#[derive(Debug)]
pub struct Removed(String);

impl fmt::Display for Removed {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// How a connection for work has ended.
enum Parting {
    Lost(String),
    /// With the runs that are being stopped.
    Dismissed(Vec<RunId>),
}

struct Agent {
    instance: Instance,
    node: Arc<Node>,
    dialler: Arc<Dialler>,
    /// Changes when the server is lost. Other connections to it would never notice by themselves.
    outages: watch::Sender<()>,
    stop: Notify,
}

/// `server` takes the place of the server's addresses, from now on.
pub fn run(instance: &Instance, token: Option<Token>, server: Option<String>) -> Result<()> {
    daemon::prepare_process(false)?;
    instance.create_home()?;
    let _lock = daemon::lock(instance)?;
    let runtime = daemon::runtime()?;
    let membership = runtime.block_on(enrol(instance, token, server))?;
    let node = Node::new(instance, false).context("cannot make the folders for runs")?;
    daemon::start_log(instance, false)?;
    if let Some(note) = node.note() {
        warn!("{note}");
    }
    let agent = Arc::new(Agent {
        instance: instance.clone(),
        node,
        dialler: Dialler::new(membership)?,
        outages: watch::Sender::new(()),
        stop: Notify::new(),
    });
    let outcome = runtime.block_on(async {
        let terminated = daemon::termination()?;
        let relaying = agent.clone();
        daemon::accept_commands(instance, move |client, credentials, quota| {
            relaying.clone().relay(client, credentials, quota)
        })?;
        tokio::select! {
            why = agent.stay_connected() => {
                let _ = std::fs::write(instance.removal_mark(), "");
                return Err(anyhow!(Removed(why)));
            }
            () = terminated => {}
            () = agent.stop.notified() => {}
        }
        info!("stopping; running jobs go on");
        Ok(())
    });
    let _ = std::fs::remove_file(instance.socket());
    // `rota stop` returns when its connection closes, which must not be before the lock is free.
    std::mem::forget(runtime);
    outcome
}

pub async fn enrol(
    instance: &Instance,
    token: Option<Token>,
    server: Option<String>,
) -> Result<Membership> {
    if let Some(mut token) = token {
        if let Some(server) = server {
            token.addresses = vec![server];
        }
        return Membership::join(instance, token).await;
    }
    let mut membership = Membership::load(instance)?;
    if let Some(server) = server {
        membership.addresses = vec![server];
        membership.save(instance)?;
    }
    Ok(membership)
}

async fn report_disk(folder: PathBuf, reports: UnboundedSender<Report>) {
    let mut reported = None;
    loop {
        let folder = folder.clone();
        if let Ok(Ok(disk)) = tokio::task::spawn_blocking(move || Disk::of(&folder)).await
            && reported.as_ref() != Some(&disk)
        {
            let _ = reports.send(Report::Disk(disk.clone()));
            reported = Some(disk);
        }
        sleep(DISK_INTERVAL).await;
    }
}

fn jobs_of(runs: &[RunId]) -> String {
    enumerated("job", runs.iter().map(|run| run.job))
}

impl Agent {
    /// Returns only when the server bars or dismisses this node, with the reason.
    async fn stay_connected(self: &Arc<Agent>) -> String {
        let mut pause = Duration::ZERO;
        let mut last_warning = String::new();
        loop {
            sleep(pause).await;
            pause = (pause * 2).clamp(Duration::from_millis(50), MAX_PAUSE);
            let trouble = match self.dialler.dial(Purpose::Work { boot: self.node.boot() }).await {
                Ok((connection, silence_timeout)) => {
                    info!("connected to the server as node {}", self.dialler.name());
                    let _ = std::fs::remove_file(self.instance.removal_mark());
                    let began = Instant::now();
                    let why = match self.work(connection, silence_timeout.into()).await {
                        Parting::Lost(why) => why,
                        Parting::Dismissed(runs) => return self.await_last_run(&runs).await,
                    };
                    if began.elapsed() > MAX_PAUSE {
                        pause = Duration::ZERO;
                    }
                    last_warning.clear();
                    format!("lost the server: {why}")
                }
                Err(DialError::Unreachable(why)) => why,
                // The server may have lost its state, which is no reason to end anyone's work.
                Err(DialError::Barred(why)) => {
                    return match &self.live_runs()[..] {
                        [] => why,
                        runs => format!("{why}. Left running here: {}", jobs_of(runs)),
                    };
                }
            };
            if trouble != last_warning {
                warn!("{trouble}; trying again, and running jobs go on");
                last_warning = trouble;
            }
        }
    }

    /// Obeys and reports until the connection ends.
    async fn work(self: &Arc<Agent>, server: Connection, timeout: Duration) -> Parting {
        let (reports, outgoing) = unbounded_channel();
        let later = reports.clone();
        let _ = reports.send(self.node.report_to(move |report| drop(later.send(report))));
        let mut stopped = None;
        let watching = tokio::spawn(report_disk(self.instance.state(), reports));
        let ended = link::exchange(server, timeout, outgoing, |order: Order| {
            if order == Order::Dismiss {
                stopped = Some(self.stop_runs());
            }
            self.obey(order);
        });
        let why =
            ended.await.err().map(|error| link::disconnect_reason(&error)).unwrap_or_default();
        watching.abort();
        self.outages.send_replace(());
        stopped.map_or(Parting::Lost(why), Parting::Dismissed)
    }

    /// This ends the reports to the server, so it is for a node that is leaving.
    fn live_runs(&self) -> Vec<RunId> {
        let Report::Here { runs, .. } = self.node.report_to(drop) else { return Vec::new() };
        let alive = runs.into_iter().filter(|(_, found)| matches!(found, Found::Alive(_)));
        alive.map(|(run, _)| run).collect()
    }

    /// That includes the runs from before this process started, which no order has named to it.
    fn stop_runs(&self) -> Vec<RunId> {
        let runs = self.live_runs();
        for &run in &runs {
            let stop = Assignment::of_unknown_run(Some(ToSupervisor::Stop), LAST_GRACE);
            self.node.obey(Order::Run(run, stop.into()));
        }
        runs
    }

    async fn await_last_run(&self, stopped: &[RunId]) -> String {
        while self.node.has_live_runs() {
            sleep(Duration::from_millis(100)).await;
        }
        let why =
            format!("an admin has removed this node, {}, from the cluster", self.dialler.name());
        match stopped {
            [] => why,
            runs => format!("{why}, so it has stopped {}", jobs_of(runs)),
        }
    }

    fn obey(self: &Arc<Agent>, order: Order) {
        if let Order::Rename(name) = &order {
            return self.take_name(printable(name).into());
        }
        let Order::Serve { ticket, service } = order else { return self.node.obey(order) };
        let agent = self.clone();
        tokio::spawn(async move {
            if let Ok((client, _)) = agent.dialler.dial(Purpose::Serve(ticket)).await {
                agent.until_outage(agent.node.clone().serve(service, client)).await;
            }
        });
    }

    fn take_name(&self, node: Name) {
        if std::mem::replace(&mut *sys::locked(&self.dialler.name), node.clone()) == node {
            return;
        }
        info!("an admin has renamed this node to {node}");
        let mut membership = self.dialler.membership.clone();
        membership.node = node;
        if let Err(why) = membership.save(&self.instance) {
            warn!("{why:#}");
        }
    }

    async fn until_outage<T>(&self, work: impl Future<Output = T>) {
        let mut outages = self.outages.subscribe();
        tokio::select! {
            _ = work => {}
            _ = outages.changed() => {}
        }
    }

    /// The frames are passed on unread, since the client may be of a later version than this node.
    async fn relay(self: Arc<Agent>, mut client: UnixStream, credentials: UCred, quota: Quota) {
        let (uid, gid) = (credentials.uid(), credentials.gid());
        let frames = async {
            let hello = frame::read_raw(&mut client, link::MAX_GREETING_BYTES).await?;
            let (request, room) = quota.read(&mut client).await?;
            std::io::Result::Ok(([hello, request], room))
        };
        let Ok(Ok((frames, room))) = timeout(daemon::REQUEST_TIMEOUT, frames).await else {
            return;
        };
        if matches!(frame::read(&frames[1][..]), Ok(Request::Stop)) {
            return self.stop_for(client, uid).await;
        }
        let identity = tokio::task::spawn_blocking(move || {
            (sys::try_user_name(uid), sys::is_system_account(uid))
        });
        let Ok((Ok(user), is_system)) = identity.await else { return };
        match self.dialler.dial(Purpose::Command { user, uid, gid, is_system }).await {
            Ok((mut server, _)) => {
                let passing = async {
                    server.write_all(&frames.concat()).await?;
                    server.flush().await?;
                    drop((frames, room));
                    let _ = tokio::io::copy_bidirectional(&mut client, &mut server).await;
                    // An orderly end tells the server that the client has gone, and not this node.
                    server.shutdown().await
                };
                self.until_outage(passing).await;
            }
            Err(DialError::Unreachable(why)) => daemon::answer_once(client, Reply::Away(why)).await,
            Err(DialError::Barred(why)) => daemon::answer_once(client, Reply::Refused(why)).await,
        }
    }

    async fn stop_for(&self, mut client: UnixStream, uid: u32) {
        if uid != sys::own_uid() {
            let why = "here, `rota stop` stops this node, which only root may do";
            return daemon::answer_once(client, Reply::Refused(why.into())).await;
        }
        daemon::answer_once(&mut client, Reply::Done).await;
        self.stop.notify_one();
        let _ = client.read_u8().await;
    }
}
