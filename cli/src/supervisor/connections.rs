//! A supervisor's connections, each on a thread of its own that reports to the main one.

use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::mpsc::{self, Sender};
use std::thread;

use super::protocol::{FromSupervisor, ToSupervisor};
use super::streams::{Input, Outputs};
use super::{Event, StepRequest};
use crate::sys;
use crate::wire::frame;

pub fn accept(listener: UnixListener, events: Sender<Event>) {
    loop {
        let Ok((stream, _)) = listener.accept() else {
            thread::sleep(std::time::Duration::from_millis(100));
            continue;
        };
        let events = events.clone();
        let _ = thread::Builder::new().spawn(move || {
            if let Err(error) = serve(&stream, &events) {
                let _ = frame::write(&stream, &FromSupervisor::Refused(error.to_string()));
            }
        });
    }
}

fn serve(stream: &UnixStream, events: &Sender<Event>) -> io::Result<()> {
    let uid = rustix::net::sockopt::socket_peercred(stream)?.uid.as_raw();
    let report =
        |event: Event| events.send(event).map_err(|_| io::Error::other("the job has ended"));
    stream.set_read_timeout(Some(std::time::Duration::from_secs(30)))?;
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
        ToSupervisor::Step { words, terminal, term } => {
            let ((reply, answer), (exited, exit)) = (mpsc::channel(), mpsc::channel());
            report(Event::Step(StepRequest { uid, words, terminal, term, reply, exited }))?;
            match answer.recv().map_err(io::Error::other)? {
                Ok(step) => carry_step(stream, events, step, exit),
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

fn carry_step(
    stream: &UnixStream,
    events: &Sender<Event>,
    step: Step,
    exit: mpsc::Receiver<i32>,
) -> io::Result<()> {
    let Step { pid, input, outputs, unfinished } = step;
    let (for_output, for_exit) = (stream.try_clone()?, stream.try_clone()?);
    let pump = outputs.pump(move |from, bytes| {
        let _ = frame::write(&for_output, &FromSupervisor::Output(from, bytes.into()));
    })?;
    thread::Builder::new().spawn(move || {
        let code = exit.recv();
        pump.finish();
        let _ = code.map(|code| frame::write(&for_exit, &FromSupervisor::StepEnded(code)));
        drop(unfinished);
    })?;
    while let Some(message) = next_known(stream) {
        if let Some(ToSupervisor::SignalStep(signal)) = input.apply(message) {
            let _ = events.send(Event::SignalStep(pid, signal));
        }
    }
    input.close();
    let _ = events.send(Event::SignalStep(pid, rota_core::internal::Signal(libc::SIGHUP as u8)));
    Ok(())
}
