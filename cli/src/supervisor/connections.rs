//! A supervisor's connections, each on a thread of its own that reports to the main one.

use std::collections::HashMap;
use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use super::protocol::{FromSupervisor, ToSupervisor};
use super::streams::{Input, Outputs};
use super::{Event, StepRequest};
use crate::sys;
use crate::wire::frame;

/// How long a task that lost its connection waits for another. A server's restart takes less.
const REJOIN_PATIENCE: Duration = Duration::from_secs(600);

/// The way to each task that can be rejoined, by its client's user and its ticket.
type Tickets = Arc<Mutex<HashMap<(u32, u64), Sender<UnixStream>>>>;

pub fn accept(listener: UnixListener, events: Sender<Event>) {
    let tickets = Tickets::default();
    loop {
        let Ok((stream, _)) = listener.accept() else {
            thread::sleep(Duration::from_millis(100));
            continue;
        };
        let (events, tickets) = (events.clone(), tickets.clone());
        let _ = thread::Builder::new().spawn(move || {
            if let Err(error) = serve(&stream, &events, &tickets) {
                let _ = frame::write(&stream, &FromSupervisor::Refused(error.to_string()));
            }
        });
    }
}

fn serve(stream: &UnixStream, events: &Sender<Event>, tickets: &Tickets) -> io::Result<()> {
    let uid = rustix::net::sockopt::socket_peercred(stream)?.uid.as_raw();
    let report =
        |event: Event| events.send(event).map_err(|_| io::Error::other("the job has ended"));
    stream.set_read_timeout(Some(Duration::from_secs(30)))?;
    let opening = frame::read(stream)?;
    stream.set_read_timeout(None)?;
    match opening {
        ToSupervisor::Control if uid == sys::own_uid() => {
            report(Event::ServerCame(stream.try_clone()?))?;
            while let Some(order) = next_known(stream) {
                report(Event::Order(order))?;
            }
            report(Event::ServerWent)
        }
        ToSupervisor::Attach => {
            let (reply, answer) = mpsc::channel();
            report(Event::Attach { uid, client: stream.try_clone()?, reply })?;
            let input: Input =
                answer.recv().map_err(io::Error::other)?.map_err(io::Error::other)?;
            while let Some(message) = next_known(stream) {
                input.apply(message);
            }
            input.leave();
            Ok(())
        }
        ToSupervisor::Reserve(wanted) => {
            let (reply, answer) = mpsc::channel();
            report(Event::Reserve { uid, wanted, reply })?;
            let grant = answer.recv().map_err(|_| {
                io::Error::other("only a job's owner may enter it, and only while it runs")
            })?;
            let _ = frame::write(stream, &FromSupervisor::Reserved(grant));
            while next_known(stream).is_some() {}
            report(Event::Release(wanted.key))
        }
        ToSupervisor::SignalTasks { step, signal } => {
            report(Event::SignalTasks { uid, step, signal })
        }
        ToSupervisor::Rejoin(ticket) => {
            let way = locked(tickets).get(&(uid, ticket)).cloned();
            way.and_then(|way| way.send(stream.try_clone().ok()?).ok())
                .ok_or_else(|| io::Error::other("the task has gone"))
        }
        ToSupervisor::Step(task) => {
            let ((way, rejoined), key) = (mpsc::channel(), task.ticket.map(|ticket| (uid, ticket)));
            let ((reply, answer), (exited, exit)) = (mpsc::channel(), mpsc::channel());
            report(Event::Step(StepRequest { uid, task, reply, exited }))?;
            match answer.recv().map_err(io::Error::other)? {
                Ok(step) => {
                    locked(tickets).extend(key.zip(Some(way)));
                    let carried = carry_step(stream.try_clone()?, &rejoined, events, step, exit);
                    locked(tickets).retain(|other, _| Some(*other) != key);
                    carried
                }
                Err((code, why)) => {
                    frame::write(stream, &FromSupervisor::Refused(why))?;
                    frame::write(stream, &FromSupervisor::StepEnded(code))
                }
            }
        }
        _ => Err(io::Error::other("that is not for you to ask")),
    }
}

/// Skips what a later version may send.
fn next_known(stream: &UnixStream) -> Option<ToSupervisor> {
    loop {
        match frame::read(stream) {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {}
            message => return message.ok(),
        }
    }
}

/// A step that has started.
pub struct Step {
    pub pid: rustix::process::Pid,
    pub input: Input,
    pub outputs: Outputs,
    /// The supervisor waits a moment for the last of these to be dropped before it exits.
    pub unfinished: Sender<()>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Where a task's output goes. While its client is away, the task is made to wait.
#[derive(Default)]
struct Outlet {
    client: Mutex<Client>,
    changed: Condvar,
}

#[derive(Default)]
struct Client {
    stream: Option<Arc<UnixStream>>,
    is_gone: bool,
    /// What a client that rejoins may have missed.
    exit_code: Option<i32>,
}

impl Outlet {
    fn send(&self, message: &FromSupervisor) {
        let mut failed: Option<Arc<UnixStream>> = None;
        loop {
            let is_useless = |client: &mut Client| {
                !client.is_gone
                    && client.stream.as_ref().is_none_or(|stream| {
                        failed.as_ref().is_some_and(|failed| Arc::ptr_eq(failed, stream))
                    })
            };
            let waited = self.changed.wait_while(locked(&self.client), is_useless);
            match waited.ok().and_then(|client| client.stream.clone()) {
                Some(stream) if frame::write(&*stream, message).is_err() => failed = Some(stream),
                _ => return,
            }
        }
    }

    fn change(&self, stream: Option<Arc<UnixStream>>) -> Option<i32> {
        let mut client = locked(&self.client);
        (client.is_gone, client.stream) = (stream.is_none(), stream);
        self.changed.notify_all();
        client.exit_code
    }
}

fn carry_step(
    first: UnixStream,
    rejoined: &mpsc::Receiver<UnixStream>,
    events: &Sender<Event>,
    step: Step,
    exit: mpsc::Receiver<i32>,
) -> io::Result<()> {
    let (Step { pid, input, outputs, unfinished }, outlet) = (step, Arc::new(Outlet::default()));
    let (for_output, for_exit) = (outlet.clone(), outlet.clone());
    let pump = outputs
        .pump(move |from, bytes| for_output.send(&FromSupervisor::Output(from, bytes.into())))?;
    thread::Builder::new().spawn(move || {
        let code = exit.recv().ok();
        pump.finish();
        code.into_iter().for_each(|code| for_exit.send(&FromSupervisor::StepEnded(code)));
        locked(&for_exit.client).exit_code = code;
        drop(unfinished);
    })?;
    let mut next = Some(first);
    'clients: while let Some(stream) = next.map(Arc::new) {
        if let Some(code) = outlet.change(Some(stream.clone())) {
            let _ = frame::write(&*stream, &FromSupervisor::StepEnded(code));
        }
        while let Some(message) = next_known(&stream) {
            match input.apply(message) {
                Some(ToSupervisor::SignalStep(signal)) => {
                    drop(events.send(Event::SignalStep(pid, signal)))
                }
                Some(ToSupervisor::Stop) => break 'clients,
                _ => {}
            }
        }
        // Without a ticket nobody holds the other end, and this returns at once.
        next = rejoined.recv_timeout(REJOIN_PATIENCE).ok();
    }
    outlet.change(None);
    input.close();
    let _ = events.send(Event::SignalStep(pid, rota_core::internal::Signal(libc::SIGHUP as u8)));
    Ok(())
}
