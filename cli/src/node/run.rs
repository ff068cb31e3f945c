//! Seeing one run through, from wherever an earlier server left it.
//!
//! Three facts decide what to do, and none can be wrong after a crash. A socket that answers has
//! a supervisor behind it, since it is bound here and handed over. An end file means that the
//! command may have started. An end record in that file means that it is over. If the files
//! have been deleted, [`super::survivors`] finds the supervisors that are left.

use std::io;
use std::os::unix::net;
use std::sync::Arc;
use std::time::Duration;

use crate::payload::MARK_VARIABLE;
use rota_core::job::{Finish, RunId};
use rustix::process::Signal;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedReceiver;

use super::Node;
use super::census::supervisors;
use super::watchdog::Watchdog;
use crate::supervisor::nursery::{Birth, Nursery};
use crate::supervisor::spawn::{SHORTAGE, node_fault, unlaunched};
use crate::sys::{processes, socket};
use crate::wire::frame;
use crate::wire::link::{Assignment, Report};
use crate::wire::run::{EndRecord, FromSupervisor, RunFiles, ToSupervisor};

const MAX_SPAWNS: u32 = 3;
const PAUSE: Duration = Duration::from_millis(100);

const CANNOT_START: &str = "cannot start a supervisor";

/// How a conversation with a supervisor ended.
enum Parting {
    Ended(EndRecord),
    /// With the nursery's reason.
    NotForked(String),
    /// It was overdue.
    Killed(Finish),
}

impl Node {
    pub(super) async fn see_through(
        self: &Arc<Node>,
        run: RunId,
        mut job: Assignment,
        mut orders: UnboundedReceiver<ToSupervisor>,
    ) -> EndRecord {
        let (files, mut spawns, mut session) = (self.files(run), 0, None);
        // The path of the run's files is unique on this machine.
        let mark = files.0.display().to_string();
        let survivor = self.memory().survivors.remove(&run);
        // A run that has started is past being declined.
        let is_new = survivor.is_none() && !files.end().exists();
        let mut obstacle = if is_new {
            self.prepare(run, &mark, &mut job).await.err()
        } else {
            Some(Finish::SupervisorLost)
        };
        if obstacle.is_some() && (!is_new || files.socket().exists()) {
            self.start_meter(&mut self.memory(), run, &job);
        }
        let mut announce = is_new.then_some(|| self.report(Report::Started(run)));

        if let Some(survivor) = survivor
            && let Some(record) = survivor.see_through(&job, &mut orders).await
        {
            return record;
        }
        let mut trouble = Finish::NodeFault("its supervisor keeps dying".into());
        let finish = loop {
            let supervisor = match socket::connect(&files.socket()) {
                Ok(stream) => stream,
                // Being short of descriptors says nothing about a supervisor that may be there.
                Err(error) if !socket::is_unanswered(&error) && files.socket().exists() => {
                    tokio::time::sleep(PAUSE).await;
                    continue;
                }
                Err(_) if let Some(record) = files.read_end() => return record,
                Err(_) if files.end().exists() => {
                    kill_orphans(&mark, session).await;
                    break Finish::SupervisorLost;
                }
                Err(_) if job.stop.is_some() => break Finish::Stopped(None),
                Err(_) if let Some(finish) = obstacle.take() => break finish,
                Err(_) if spawns >= MAX_SPAWNS => break trouble,
                Err(_) => {
                    spawns += 1;
                    match self.spawn_supervisor(&files, spawns > 1).await {
                        Ok(stream) => stream,
                        Err(error) => {
                            trouble = unlaunched(node_fault(CANNOT_START, &error));
                            continue;
                        }
                    }
                }
            };
            if obstacle.is_some() {
                job.launch = Err(String::new());
            }
            let started = |id| {
                session = Some(id);
                announce.take().into_iter().for_each(|announce| announce());
            };
            match self.converse(run, supervisor, &mut job, started, &mut orders).await {
                Ok(Parting::Ended(record)) => return record,
                Ok(Parting::NotForked(why)) => {
                    trouble = unlaunched((SHORTAGE, format!("{CANNOT_START}: {why}")))
                }
                Ok(Parting::Killed(finish)) => {
                    kill_orphans(&mark, session).await;
                    break finish;
                }
                Err(_) => {}
            }
        };
        if let Some(group) = self.confiner.group_of(&files) {
            let _ = tokio::task::spawn_blocking(move || group.remove()).await;
        }
        EndRecord::now(finish)
    }

    async fn spawn_supervisor(
        &self,
        files: &RunFiles,
        is_retry: bool,
    ) -> io::Result<net::UnixStream> {
        if is_retry {
            tokio::time::sleep(PAUSE).await;
        }
        super::make_folders(&self.state)?;
        let (ours, server) = net::UnixStream::pair()?;
        let birth =
            Birth { files: files.clone(), listener: socket::listen(&files.socket())?, server };
        let mut slot = self.nursery.lock().await;
        slot.take_if(|nursery| !nursery.is_alive());
        let nursery = match &mut *slot {
            Some(nursery) => nursery,
            empty => {
                empty.insert(Nursery::start(files).inspect(|new| self.confiner.release(new.id()))?)
            }
        };
        loop {
            match nursery.ask(&birth) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    tokio::time::sleep(PAUSE / 10).await
                }
                asked => return asked.map(|()| ours),
            }
        }
    }

    /// States what should be so, whatever the supervisor has heard before, then passes orders on.
    async fn converse(
        &self,
        run: RunId,
        supervisor: net::UnixStream,
        job: &mut Assignment,
        mut started: impl FnMut(i32),
        orders: &mut UnboundedReceiver<ToSupervisor>,
    ) -> io::Result<Parting> {
        supervisor.set_nonblocking(true)?;
        let (mut incoming, mut outgoing) = UnixStream::from_std(supervisor)?.into_split();
        let launch = job
            .launch
            .as_ref()
            .ok()
            .map(|(launch, _)| ToSupervisor::Launch(Box::new(launch.clone())));
        let wish = job.stop.clone().or(launch);
        let opening = [ToSupervisor::Control]
            .into_iter()
            .chain(wish)
            .chain(job.limit.map(ToSupervisor::SetLimit));
        let frames =
            opening.map(|message| frame::encode(&message)).collect::<io::Result<Vec<_>>>()?;
        outgoing.write_all(&frames.concat()).await?;

        let (mut watchdog, has_session) = (Watchdog::new(job), Notify::new());
        let end = async {
            loop {
                match frame::read_async(&mut incoming).await? {
                    FromSupervisor::Ended(record) => return Ok(Parting::Ended(record)),
                    FromSupervisor::Refused(why) => return Ok(Parting::NotForked(why)),
                    FromSupervisor::Session(id) => {
                        started(id);
                        has_session.notify_one();
                    }
                    _ => {}
                }
            }
        };
        tokio::pin!(end);
        loop {
            let deadline = watchdog.deadline();
            let overdue = async {
                let (at, finish) = deadline?;
                tokio::time::sleep_until(at).await;
                Some(finish)
            };
            tokio::select! {
                biased;
                end = &mut end => return end,
                () = has_session.notified() => watchdog.note_start(),
                Some(order) = orders.recv() => {
                    watchdog.note(&order);
                    match order {
                        ToSupervisor::SetLimit(limit) => job.limit = Some(limit),
                        _ if order.is_stop() => job.stop = Some(order.clone()),
                        _ => {}
                    }
                    // If this fails, reading tells why.
                    let _ = outgoing.write_all(&frame::encode(&order)?).await;
                }
                Some(finish) = overdue => {
                    if self.kill_supervisor(run, watchdog.has_started()) {
                        return Ok(Parting::Killed(finish));
                    }
                    watchdog.note_start();
                }
            }
        }
    }

    /// Says whether it did. Unless `even_if_started`, one that has a process or cannot be seen is
    /// spared.
    fn kill_supervisor(&self, run: RunId, even_if_started: bool) -> bool {
        let table = processes::Table::read();
        let found = supervisors(&table, &self.state.join("runs")).find(|&(_, other)| other == run);
        let Some((supervisor, _)) = found else { return even_if_started };
        let members = table.descendants(&[supervisor]);
        let kills = even_if_started || members.is_empty();
        if kills {
            processes::send(&[members, vec![supervisor]].concat(), Signal::KILL);
        }
        kills
    }
}

/// A dead supervisor's processes would go on using cards that are about to be given again. The
/// session is known only if it died just now, so the id cannot have passed to another.
async fn kill_orphans(mark: &str, mut session: Option<i32>) {
    const ROUNDS: u32 = 50;
    for _ in 0..ROUNDS {
        let mut found = processes::marked_with(&format!("{MARK_VARIABLE}={mark}"));
        found.extend(session.take().into_iter().flat_map(processes::in_session));
        if found.is_empty() {
            return;
        }
        processes::send(&[processes::descendants(&found), found].concat(), Signal::KILL);
        tokio::time::sleep(PAUSE).await;
    }
}
