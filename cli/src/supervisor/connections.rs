//! A supervisor's connections, each on a thread of its own that reports to the main one.

use std::collections::HashMap;
use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use rota_core::job::Signal;

use super::events::EventSender;
use super::input::Input;
use super::step_output::StepOutput;
use super::steps::Exit;
use super::streams::Outputs;
use super::{AttachRequest, Event, StepRequest};
use crate::sys::{self, locked};
use crate::wire::frame;
use crate::wire::run::{FromSupervisor, REJOIN_TIMEOUT, Stream, ToSupervisor};

const INPUT_LOST: &str =
    "srun: error: some input was lost with the connection, so the task is killed\n";

/// For each task that can be rejoined, by its client's user and ticket: where to send a new
/// connection, with the number of messages that the client has had.
type Tickets = Arc<Mutex<HashMap<(u32, u64), Sender<(UnixStream, u64)>>>>;

pub fn accept(listener: UnixListener, events: EventSender) {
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

fn serve(stream: &UnixStream, events: &EventSender, tickets: &Tickets) -> io::Result<()> {
    let uid = rustix::net::sockopt::socket_peercred(stream)?.uid.as_raw();
    let report = |event: Event| events.send(event);
    stream.set_read_timeout(Some(Duration::from_secs(30)))?;
    let opening: ToSupervisor = frame::read(stream)?;
    stream.set_read_timeout(None)?;
    match opening {
        ToSupervisor::Control if uid == sys::own_uid() => {
            report(Event::ServerConnected(stream.try_clone()?))?;
            while let Some(order) = next_known(stream) {
                report(Event::Order(order))?;
            }
            report(Event::ServerDisconnected)
        }
        ToSupervisor::Attach { .. } | ToSupervisor::Tether(_) => {
            let ticket = if let ToSupervisor::Tether(ticket) = opening { ticket } else { None };
            let seat = if let ToSupervisor::Attach { seat, .. } = opening { seat } else { None };
            let (reply, answer) = mpsc::channel();
            report(Event::Attach(AttachRequest { uid, seat, client: stream.try_clone()?, reply }))?;
            let (input, is_piped): (Input, bool) =
                answer.recv().map_err(io::Error::other)?.map_err(io::Error::other)?;
            let _turn = is_piped.then(|| input.take_turn());
            report(Event::InputResumed)?;
            let apply = |message| {
                if input.apply(message).is_none() && input.has_gap() {
                    let _ = report(Event::InputLost { may_resume: false });
                }
            };
            let client = Client::new(tickets, uid, ticket);
            let has_left = client.receive(stream.try_clone()?, |_, _| {}, apply);
            let may_resume =
                !has_left && matches!(opening, ToSupervisor::Attach { is_direct: false, .. });
            report(Event::InputLost { may_resume })
        }
        ToSupervisor::Read(mut offset) => loop {
            report(Event::Read { uid, offset })?;
            let Some(ToSupervisor::Read(later)) = next_known(stream) else { return Ok(()) };
            offset = later;
        },
        ToSupervisor::Reserve(wanted) => {
            let (reply, answer) = mpsc::channel();
            report(Event::Reserve { uid, wanted, reply })?;
            let grant = answer.recv().map_err(unanswered)?;
            let _ = frame::write(stream, &FromSupervisor::Reserved(grant));
            while next_known(stream).is_some() {}
            report(Event::Release(wanted.key))
        }
        ToSupervisor::SignalTasks { step, signal } => {
            report(Event::SignalTasks { uid, step, signal })
        }
        ToSupervisor::SignalNumbered { number, signal, by } => {
            let (reply, answer) = mpsc::channel();
            report(Event::SignalNumbered { uid, number, signal, by, reply })?;
            answer.recv().map_err(unanswered)
        }
        ToSupervisor::Measure => {
            let (reply, answer) = mpsc::channel();
            report(Event::Measure { uid, reply })?;
            let (consumed, pids) = answer.recv().map_err(unanswered)?;
            frame::write(stream, &FromSupervisor::Measured { consumed: consumed.into(), pids })
        }
        ToSupervisor::Rejoin { ticket, received } => {
            let sender = locked(tickets).get(&(uid, ticket)).cloned();
            sender
                .and_then(|sender| sender.send((stream.try_clone().ok()?, received)).ok())
                .ok_or_else(|| io::Error::other("the task has gone"))
        }
        ToSupervisor::Step(task) => {
            let ticket = task.ticket;
            let (reply, answer) = mpsc::channel();
            let (exited, exit) = mpsc::channel();
            report(Event::Step(StepRequest { uid, task, reply, exited }))?;
            match answer.recv().map_err(io::Error::other)? {
                Ok(step) => {
                    let client = Client::new(tickets, uid, ticket);
                    carry_step(stream.try_clone()?, client, events, step, exit)
                }
                Err((code, why)) => {
                    frame::write(stream, &FromSupervisor::Refused(why))?;
                    frame::write(stream, &FromSupervisor::StepEnded(code.max(1), None))
                }
            }
        }
        _ => Err(io::Error::other("that is not for you to ask")),
    }
}

fn unanswered(_: mpsc::RecvError) -> io::Error {
    io::Error::other("only a job's owner may enter it, and only while it runs")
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

/// A client's connections, one after another.
struct Client<'a> {
    tickets: &'a Tickets,
    key: Option<(u32, u64)>,
    rejoined: mpsc::Receiver<(UnixStream, u64)>,
}

impl Client<'_> {
    fn new(tickets: &Tickets, uid: u32, ticket: Option<u64>) -> Client<'_> {
        let (sender, rejoined) = mpsc::channel();
        let key = ticket.map(|ticket| (uid, ticket));
        if let Some(key) = key {
            locked(tickets).insert(key, sender);
        }
        Client { tickets, key, rejoined }
    }

    /// Handles the client's messages until it has gone for good, and says whether it left with a
    /// `Stop`. Each connection is passed to `connected`, with how many messages the client has had.
    fn receive(
        self,
        first: UnixStream,
        connected: impl Fn(Arc<UnixStream>, u64),
        handle: impl Fn(ToSupervisor),
    ) -> bool {
        let mut next = Ok((first, 0));
        let mut has_left = false;
        while let Ok((stream, received)) = next {
            let stream = Arc::new(stream);
            connected(stream.clone(), received);
            while !has_left && let Some(message) = next_known(&stream) {
                has_left = message == ToSupervisor::Stop;
                handle(message);
            }
            if self.key.is_some() {
                // This frees a writer that waits for a client which no longer reads.
                let _ = stream.shutdown(std::net::Shutdown::Both);
            }
            if has_left {
                break;
            }
            // Without a ticket nobody holds the sender, and this returns at once.
            next = self.rejoined.recv_timeout(REJOIN_TIMEOUT);
        }
        locked(self.tickets).retain(|key, _| Some(*key) != self.key);
        has_left
    }
}

fn carry_step(
    first: UnixStream,
    client: Client,
    events: &EventSender,
    step: Step,
    exit: mpsc::Receiver<Exit>,
) -> io::Result<()> {
    let Step { pid, input, outputs, unfinished } = step;
    let output = Arc::new(StepOutput::new(client.key.is_some()));
    let (for_output, for_exit) = (output.clone(), output.clone());
    let pump = outputs
        .pump(move |from, bytes| for_output.send(&FromSupervisor::Output(from, bytes.into())))?;
    thread::Builder::new().spawn(move || {
        let code = exit.recv();
        pump.finish();
        if let Ok((code, by_signal)) = code {
            for_exit.send(&FromSupervisor::StepEnded(code, by_signal));
        }
        drop(unfinished);
    })?;
    let handle = |message| {
        let had_gap = input.has_gap();
        if let Some(ToSupervisor::SignalStep(signal)) = input.apply(message) {
            let _ = events.send(Event::SignalStep(pid, signal));
        }
        if input.has_gap() && !had_gap {
            output.send(&FromSupervisor::Output(Stream::Err, INPUT_LOST.into()));
            let _ = events.send(Event::SignalStep(pid, Signal(libc::SIGKILL as u8)));
        }
    };
    client.receive(first, |stream, received| output.connect(stream, received), handle);
    output.close();
    events.send(Event::StepClientGone(pid, input))
}
