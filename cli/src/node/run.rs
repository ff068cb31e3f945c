//! Seeing one run through, from wherever an earlier server left it.
//!
//! Three facts decide what to do, and none can be wrong after a crash. A socket that answers has
//! a supervisor behind it, since it is bound here and handed over. An end file means that the
//! command may have started. An end record in that file means that it is over.

use std::io;
use std::os::unix::net;
use std::sync::Arc;
use std::time::Duration;

use rota_core::internal::{Finish, RunId};
use rustix::process::Signal;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::sync::mpsc::UnboundedReceiver;

use super::{MARK_VARIABLE, Node};
use crate::supervisor::nursery::{Birth, Nursery};
use crate::supervisor::protocol::{EndRecord, FromSupervisor, RunFiles, ToSupervisor};
use crate::sys::{self, processes, socket};
use crate::wire::frame;
use crate::wire::link::{Assignment, Report};

const MOST_SPAWNS: u32 = 3;
const PAUSE: Duration = Duration::from_millis(100);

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
        // A run that has started is past being declined.
        let is_new = !files.end().exists();
        let mut obstacle = if is_new {
            self.prepare(run, &mark, &mut job).await.err()
        } else {
            Some(Finish::SupervisorLost)
        };
        if obstacle.is_some() && (!is_new || files.socket().exists()) {
            self.start_meter(&mut self.memory(), run, &job);
        }
        let mut announce = is_new.then_some(|| self.report(Report::Started(run)));

        let mut trouble = String::from("its supervisor keeps dying");
        let finish = loop {
            let supervisor = match socket::connect(&files.socket()) {
                Ok(stream) => stream,
                // Being short of descriptors says nothing about the supervisor.
                Err(error) if !socket::is_unanswered(&error) => {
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
                Err(_) if spawns >= MOST_SPAWNS => break Finish::NodeFault(trouble),
                Err(_) => {
                    spawns += 1;
                    match self.spawn_supervisor(&files, spawns > 1).await {
                        Ok(stream) => stream,
                        Err(error) => {
                            trouble = cannot_start(&sys::reason(&error));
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
            match converse(supervisor, &mut job, started, &mut orders).await {
                Ok(Ok(record)) => return record,
                Ok(Err(why)) => trouble = cannot_start(&why),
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
}

fn cannot_start(why: &str) -> String {
    format!("cannot start a supervisor: {why}")
}

/// States what should be so, whatever the supervisor has heard before, then passes orders on.
/// The inner error is the nursery's.
async fn converse(
    supervisor: net::UnixStream,
    job: &mut Assignment,
    mut started: impl FnMut(i32),
    orders: &mut UnboundedReceiver<ToSupervisor>,
) -> io::Result<Result<EndRecord, String>> {
    supervisor.set_nonblocking(true)?;
    let (mut incoming, mut outgoing) = UnixStream::from_std(supervisor)?.into_split();
    let launch =
        job.launch.as_ref().ok().map(|(launch, _)| ToSupervisor::Launch(Box::new(launch.clone())));
    let wish = job.stop.clone().or(launch);
    let opening = [ToSupervisor::Control]
        .into_iter()
        .chain(wish)
        .chain(job.limit.map(ToSupervisor::SetLimit));
    let frames = opening.map(|message| frame::encode(&message)).collect::<io::Result<Vec<_>>>()?;
    outgoing.write_all(&frames.concat()).await?;

    let end = async {
        loop {
            match frame::read_async(&mut incoming).await? {
                FromSupervisor::Ended(record) => return Ok(Ok(record)),
                FromSupervisor::Refused(why) => return Ok(Err(why)),
                FromSupervisor::Session(id) => started(id),
                _ => {}
            }
        }
    };
    tokio::pin!(end);
    loop {
        tokio::select! {
            end = &mut end => return end,
            Some(order) = orders.recv() => {
                match order {
                    ToSupervisor::Stop | ToSupervisor::Preempt | ToSupervisor::Requeue => job.stop = Some(order.clone()),
                    ToSupervisor::SetLimit(limit) => job.limit = Some(limit),
                    _ => {}
                }
                // If this fails, reading tells why.
                let _ = outgoing.write_all(&frame::encode(&order)?).await;
            }
        }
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
