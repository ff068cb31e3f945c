//! The sockets on this machine that lead into a job.

use std::io::{self, ErrorKind};
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail};

use super::follow::Route;
use super::stream::{self, Endpoint};
use crate::sys::{self, locked, socket};

/// The pause after a failure to accept, as when descriptors run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// A loopback port that serves only this process's user.
pub struct LocalPort {
    pub number: u16,
    listeners: Vec<TcpListener>,
}

impl LocalPort {
    /// Takes the port on ::1 too, or another user could answer there for `localhost`. Port 0 is any.
    pub fn bind(number: u16) -> io::Result<LocalPort> {
        let first = TcpListener::bind(socket::loopback(number)[0])?;
        let number = first.local_addr()?.port();
        let mut listeners = vec![first];
        match TcpListener::bind(socket::loopback(number)[1]) {
            Ok(second) => listeners.push(second),
            Err(error) if error.kind() == ErrorKind::AddrInUse => return Err(error),
            // The machine has no IPv6.
            Err(_) => {}
        }
        Ok(LocalPort { number, listeners })
    }

    /// Forwards on threads of its own, and says why a connection fails unless the last one failed so too.
    pub fn forward(self, route: &Route, endpoint: &Endpoint) {
        let last_failure = Arc::new(Mutex::new(None));
        for listener in self.listeners {
            let (route, endpoint) = (route.clone(), endpoint.clone());
            let last_failure = last_failure.clone();
            let serve = move |local| {
                let failure =
                    serve_own(local, &route, &endpoint).err().map(|why| format!("{why:#}"));
                let last = std::mem::replace(&mut *locked(&last_failure), failure.clone());
                if failure != last
                    && let Some(why) = failure
                {
                    note!("rota: cannot forward a connection: {why}");
                }
            };
            accept_all(move || Ok(listener.accept()?.0), serve);
        }
    }
}

/// The error for a port that [`LocalPort::bind`] did not get.
pub fn unavailable(port: u16, error: &io::Error, way_out: &str) -> Error {
    match error.kind() {
        ErrorKind::AddrInUse => anyhow!("port {port} is taken on this machine; {way_out}"),
        _ => anyhow!("cannot listen on port {port}: {}; {way_out}", sys::reason(error)),
    }
}

/// For a socket in a private folder. Its client connects again by itself, so failures pass in silence.
pub fn forward_socket(listener: UnixListener, route: &Route, endpoint: Endpoint) {
    let route = route.clone();
    let serve = move |local| drop(serve(OwnedFd::from(local), &route, &endpoint));
    accept_all(move || Ok(listener.accept()?.0), serve);
}

fn accept_all<T: Send + 'static>(
    accept: impl Fn() -> io::Result<T> + Send + 'static,
    serve: impl Fn(T) + Clone + Send + 'static,
) {
    thread::spawn(move || {
        loop {
            let serve = serve.clone();
            let served =
                accept().and_then(|local| thread::Builder::new().spawn(move || serve(local)));
            if served.is_err() {
                thread::sleep(ACCEPT_PAUSE);
            }
        }
    });
}

fn serve_own(local: TcpStream, route: &Route, endpoint: &Endpoint) -> Result<()> {
    match socket::loopback_peer_uid(&local) {
        Some(uid) if uid == sys::own_uid() => {}
        Some(uid) => bail!("it is {}'s, and this port is only for you", sys::user_name(uid)),
        None => bail!("it was closed before its user was known"),
    }
    local.set_nodelay(true)?;
    serve(local.into(), route, endpoint)
}

fn serve(local: OwnedFd, route: &Route, endpoint: &Endpoint) -> Result<()> {
    let address = route.address().context("the job is not running")?;
    let step = stream::open(&address, Some(endpoint))?;
    // Either side may drop a connection, and the other then sees that for itself.
    let _ = stream::carry(&local.into(), step);
    Ok(())
}
