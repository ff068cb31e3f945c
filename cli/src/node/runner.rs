//! Taking a run to its end, from wherever an earlier node left it.
//!
//! Three facts decide what to do, and none can be wrong after a crash. A socket that answers has
//! a supervisor behind it, since it is bound here and handed over. An end file means that the
//! command may have started. An end record in that file means that it is over. If the files
//! have been deleted, [`super::survivors`] finds the supervisors that are left.

use std::io;
use std::os::unix::net;
use std::time::Duration;

use rota_core::job::{Finish, RunId};
use rustix::process::Signal;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::{Mutex, Notify};

use super::launcher::Launcher;
use super::process_scan::supervisors;
use super::watchdog::Watchdog;
use crate::payload::MARK_VARIABLE;
use crate::supervisor::fork_server::{ForkServer, Handover};
use crate::supervisor::spawn::{SHORTAGE, node_fault, unlaunched};
use crate::sys::{processes, socket};
use crate::wire::frame;
use crate::wire::link::{Assignment, Report};
use crate::wire::run::{EndRecord, FromSupervisor, RunFiles, ToSupervisor};

const MAX_SPAWNS: u32 = 3;
const PAUSE: Duration = Duration::from_millis(100);

const CANNOT_START: &str = "cannot start a supervisor";

pub struct Runner {
    launcher: Launcher,
    fork_server: Mutex<Option<ForkServer>>,
}

/// How a control connection to a supervisor ended.
enum Outcome {
    Ended(EndRecord),
    /// The fork server could make no supervisor, for this reason.
    NotForked(String),
    /// The supervisor was overdue.
    Killed(Finish),
}

impl Runner {
    pub fn new(launcher: Launcher) -> Runner {
        Runner { launcher, fork_server: Mutex::default() }
    }

    pub async fn run_to_end(
        &self,
        run: RunId,
        job: &mut Assignment,
        mut orders: UnboundedReceiver<ToSupervisor>,
    ) -> EndRecord {
        let Launcher { folders, state, confiner, .. } = &self.launcher;
        let files = folders.files(run);
        // The path of the run's files is unique on this machine.
        let mark = files.0.display().to_string();
        let survivor = state.lock().runs.take_survivor(run);
        // A run that has started is past being declined.
        let is_new = survivor.is_none() && !files.end().exists();
        let mut obstacle = if is_new {
            self.launcher.prepare(run, &mark, job).await.err()
        } else {
            Some(Finish::SupervisorLost)
        };
        if obstacle.is_some() && (!is_new || files.socket().exists()) {
            state.lock().snapshot.meter(run, job, folders);
        }

        if let Some(survivor) = survivor
            && let Some(record) = survivor.run_to_end(job, &mut orders).await
        {
            return record;
        }
        let mut must_report_start = is_new;
        let mut spawns = 0;
        let mut session = None;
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
                if std::mem::take(&mut must_report_start) {
                    state.report(Report::Started(run));
                }
            };
            match self.control(run, supervisor, job, started, &mut orders).await {
                Ok(Outcome::Ended(record)) => return record,
                Ok(Outcome::NotForked(why)) => {
                    trouble = unlaunched((SHORTAGE, format!("{CANNOT_START}: {why}")))
                }
                Ok(Outcome::Killed(finish)) => {
                    kill_orphans(&mark, session).await;
                    break finish;
                }
                Err(_) => {}
            }
        };
        if let Some(group) = confiner.group_of(&files) {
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
        self.launcher.folders.ensure()?;
        let (ours, server) = net::UnixStream::pair()?;
        let handover =
            Handover { files: files.clone(), listener: socket::listen(&files.socket())?, server };
        let mut slot = self.fork_server.lock().await;
        slot.take_if(|fork_server| !fork_server.is_alive());
        let fork_server = match &mut *slot {
            Some(fork_server) => fork_server,
            empty => {
                let new = ForkServer::start(files)?;
                self.launcher.confiner.move_out_of_service(new.id());
                empty.insert(new)
            }
        };
        loop {
            match fork_server.request_supervisor(&handover) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    tokio::time::sleep(PAUSE / 10).await
                }
                sent => return sent.map(|()| ours),
            }
        }
    }

    /// States what should be so, whatever the supervisor has heard before, then passes orders on.
    async fn control(
        &self,
        run: RunId,
        supervisor: net::UnixStream,
        job: &mut Assignment,
        mut started: impl FnMut(i32),
        orders: &mut UnboundedReceiver<ToSupervisor>,
    ) -> io::Result<Outcome> {
        supervisor.set_nonblocking(true)?;
        let (mut incoming, mut outgoing) = UnixStream::from_std(supervisor)?.into_split();
        let mut opening = frame::encode(&ToSupervisor::Control)?;
        if let Some(stop) = &job.stop {
            opening.extend(frame::encode(stop)?);
        } else if let Ok((launch, _)) = &job.launch {
            opening.extend(frame::encode(&ToSupervisor::Launch(Box::new(launch.clone())))?);
        }
        if let Some(limit) = job.limit {
            opening.extend(frame::encode(&ToSupervisor::SetLimit(limit))?);
        }
        outgoing.write_all(&opening).await?;

        let mut watchdog = Watchdog::new(job);
        let has_session = Notify::new();
        let end = async {
            loop {
                match frame::read_async(&mut incoming).await? {
                    FromSupervisor::Ended(record) => return Ok(Outcome::Ended(record)),
                    FromSupervisor::Refused(why) => return Ok(Outcome::NotForked(why)),
                    FromSupervisor::Session(id) => {
                        started(id);
                        has_session.notify_one();
                    }
                    FromSupervisor::Unused(span) => {
                        self.launcher.state.lock().snapshot.note_unused(run, span)
                    }
                    FromSupervisor::Consumed(consumed) => {
                        let mut state = self.launcher.state.lock();
                        state.snapshot.note_consumed(run, consumed);
                        state.publish(false);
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
                        return Ok(Outcome::Killed(finish));
                    }
                    watchdog.note_start();
                }
            }
        }
    }

    /// Says whether the run is now over. Unless `even_if_started`, a supervisor that has a process or
    /// cannot be found is left alone.
    fn kill_supervisor(&self, run: RunId, even_if_started: bool) -> bool {
        let table = processes::Table::read();
        let all = supervisors(&table, &self.launcher.folders);
        let found = all.into_iter().find(|&(_, other)| other == run);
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
        if let Some(session) = session.take() {
            found.extend(processes::in_session(session));
        }
        if found.is_empty() {
            return;
        }
        processes::send(&[processes::descendants(&found), found].concat(), Signal::KILL);
        tokio::time::sleep(PAUSE).await;
    }
}
