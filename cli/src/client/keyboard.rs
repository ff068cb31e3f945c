//! The keyboard of a user who is attached to a job's terminal.

use std::io;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::feeder::Feeder;
use super::relay::read_all;

pub const DETACH_KEYS: &str = "Ctrl-] then d";
/// Ctrl-], also as a terminal sends it once a program has asked for xterm's or kitty's codes.
const PREFIXES: [&[u8]; 3] = [b"\x1d", b"\x1b[27;5;93~", b"\x1b[93;5u"];
/// A Ctrl-] that no key follows within this time was meant for the job.
const PREFIX_TIMEOUT: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };
/// How long the keys that were typed before detaching may take to be sent.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(500);

/// Passes on the keys until the user detaches or the terminal hangs up. Neither is an end of the
/// job's input, which would make a shell exit.
pub fn pass_keys(feeder: Arc<Feeder>) {
    // Feeding blocks while the job is out of reach, and detaching must work then too.
    let (keys, typed) = mpsc::channel::<Option<Vec<u8>>>();
    let (finished, has_finished) = mpsc::channel();
    let (feeding, fed) = mpsc::channel::<()>();
    thread::spawn(move || {
        while let Ok(Some(bytes)) = typed.recv() {
            feeder.feed(&bytes.into());
        }
        drop(feeding);
    });
    thread::spawn(move || {
        let mut held = Vec::new();
        read_all(io::stdin(), |bytes| {
            held.extend(bytes);
            if let Some(at) = find_detach_keys(&held) {
                let _ = keys.send(Some(held[..at].into()));
                let _ = keys.send(None);
                let _ = finished.send(());
            } else if !PREFIXES.iter().any(|prefix| held.ends_with(prefix)) || !has_next_key() {
                let _ = keys.send(Some(std::mem::take(&mut held)));
            }
        });
    });
    let _ = has_finished.recv();
    let _ = fed.recv_timeout(FLUSH_TIMEOUT);
}

/// Returns once the terminal has hung up, without reading from it. HUP reaches only some processes.
pub fn await_hang_up() {
    let stdin = io::stdin();
    while poll(&mut [PollFd::new(&stdin, PollFlags::empty())], None) == Err(Errno::INTR) {}
}

fn find_detach_keys(typed: &[u8]) -> Option<usize> {
    (0..typed.len()).find(|&at| {
        let mut rests = PREFIXES.iter().filter_map(|prefix| typed[at..].strip_prefix(*prefix));
        rests.any(|rest| rest.starts_with(b"d"))
    })
}

fn has_next_key() -> bool {
    let stdin = io::stdin();
    poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&PREFIX_TIMEOUT)) != Ok(0)
}
