//! `rota top`: the cards and the queue, kept up to date.

use std::io::{self, IsTerminal, Read, Write};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use rota_core::command::Filter;
use rota_core::view::{GpuView, NodeView};
use rota_core::words::printable;
use serde::{Serialize, Serializer};
use signal_hook::consts::SIGWINCH;

use super::Json;
use crate::client::{Client, ClusterView, relay};
use crate::render::json::views;
use crate::render::top::{LabSnapshot, StyledLine, clipped, frame};
use crate::sys::terminal::{RawMode, Size};
use crate::wire::{Invocations, Listed};

const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// How many rows get their arguments, which the server reads anew for each frame.
const MAX_TOLD_APART: usize = 200;
const ENTER_SCREEN: &str = "\x1b[?1049h\x1b[?25l";
const LEAVE_SCREEN: &str = "\x1b[0m\x1b[?25h\x1b[?1049l";

#[derive(Args)]
pub struct Arguments {
    /// Print one frame, as it does when the output is no terminal
    #[arg(long)]
    once: bool,
    #[command(flatten)]
    format: Json,
}

#[derive(Serialize)]
struct TopJson<'a> {
    gpus: &'a [GpuView],
    #[serde(serialize_with = "each_job")]
    jobs: (&'a [Listed], &'a Invocations),
    nodes: &'a [NodeView],
}

/// Writes the jobs one by one, since a record may stand for a million.
fn each_job<S: Serializer>(
    &(records, params): &(&[Listed], &Invocations),
    to: S,
) -> Result<S::Ok, S::Error> {
    to.collect_seq(views(records, params))
}

enum TopEvent {
    Snapshot(Result<LabSnapshot>),
    Scroll(isize),
    Page(isize),
    Quit,
}

pub fn main(Arguments { once, format }: Arguments) -> Result<()> {
    let client = Client::find()?;
    let lab = snapshot(&client)?;
    if format.json {
        let LabSnapshot { gpus, jobs, nodes, .. } = &lab;
        let params = client.params_of_tasks(jobs.iter().map(|listed| &*listed.job))?;
        return crate::render::print_json(&TopJson { gpus, jobs: (jobs, &params), nodes });
    }
    if once || !io::stdout().is_terminal() {
        let columns = Size::of(io::stdout()).map_or(120, |size| size.columns.into());
        for (line, _) in frame(&lab, columns) {
            say!("{line}");
        }
        return Ok(());
    }
    let _raw_mode = RawMode::enter();
    io::stdout().write_all(ENTER_SCREEN.as_bytes())?;
    let outcome = show(client, lab);
    io::stdout().write_all(LEAVE_SCREEN.as_bytes()).and_then(|()| io::stdout().flush())?;
    outcome
}

fn snapshot(client: &Client) -> Result<LabSnapshot> {
    let ClusterView { nodes, gpus, holders, .. } = client.cluster()?;
    let mut jobs = client.queue(Filter::default())?;
    crate::render::jobs::sort_queue(&mut jobs);
    let known = client.invocations_of_rows(jobs.iter().map(|one| &*one.job), MAX_TOLD_APART)?;
    Ok(LabSnapshot { nodes, gpus, holders, jobs, known })
}

fn show(client: Client, mut lab: LabSnapshot) -> Result<()> {
    let (events, inbox) = mpsc::channel();
    relay::catch_signals(&[], events.clone(), |signal| {
        if signal == SIGWINCH { TopEvent::Scroll(0) } else { TopEvent::Quit }
    })?;
    let keys = events.clone();
    std::thread::spawn(move || read_keys(&keys));
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(REFRESH_INTERVAL);
            // Whoever stopped the server does not want it back because someone is watching.
            let fresh = client.connect_if_running().and_then(|server| match server {
                Some(_) => snapshot(&client),
                None => Err(anyhow::anyhow!("the server is not running")),
            });
            if events.send(TopEvent::Snapshot(fresh)).is_err() {
                break;
            }
        }
    });
    let mut first = 0usize;
    let mut warning = None;
    loop {
        let size = Size::of(io::stdout()).unwrap_or(Size::current());
        let lines = frame(&lab, size.columns.into());
        let rows = usize::from(size.rows).max(2) - 1;
        first = first.min(lines.len().saturating_sub(rows));
        let below = lines.len().saturating_sub(first + rows);
        let help = if first + below > 0 {
            format!("q quits; the arrows scroll ({below} more)")
        } else {
            "q quits".into()
        };
        draw(&lines[first..], &warning.clone().unwrap_or(help), rows, size.columns.into())?;
        match inbox.recv_timeout(2 * REFRESH_INTERVAL) {
            Ok(TopEvent::Snapshot(Ok(fresh))) => (lab, warning) = (fresh, None),
            Ok(TopEvent::Snapshot(Err(why))) => {
                warning = Some(printable(&format!("Out of date: {why:#}")))
            }
            Ok(TopEvent::Scroll(by)) => first = first.saturating_add_signed(by),
            Ok(TopEvent::Page(by)) => first = first.saturating_add_signed(by * rows as isize),
            Err(RecvTimeoutError::Timeout) => {
                warning = Some("Out of date: waiting for the server".into())
            }
            Ok(TopEvent::Quit) | Err(_) => return Ok(()),
        }
    }
}

fn draw(lines: &[StyledLine], footer: &str, rows: usize, columns: usize) -> io::Result<()> {
    let mut screen = String::from("\x1b[H");
    let has_colour = std::env::var_os("NO_COLOR").is_none_or(|set| set.is_empty());
    for row in 0..rows {
        let (line, style) = lines.get(row).map_or(("", "0"), |(line, style)| (line, style));
        let style = if has_colour { style } else { "0" };
        screen += &format!("\x1b[2K\x1b[{style}m{}\x1b[0m\r\n", clipped(line, columns));
    }
    screen += &format!("\x1b[2K\x1b[7m{}\x1b[0m", clipped(footer, columns));
    io::stdout().write_all(screen.as_bytes()).and_then(|()| io::stdout().flush())
}

fn read_keys(events: &Sender<TopEvent>) -> Option<()> {
    let mut typed = [0; 64];
    loop {
        let length = io::stdin().read(&mut typed).ok().filter(|&length| length > 0)?;
        let event = match &typed[..length] {
            [b'q' | b'Q' | 3 | 4, ..] | b"\x1b" => TopEvent::Quit,
            [b'j', ..] | [0x1b, _, b'B', ..] => TopEvent::Scroll(1),
            [b'k', ..] | [0x1b, _, b'A', ..] => TopEvent::Scroll(-1),
            [b' ', ..] | [0x1b, _, b'6', ..] => TopEvent::Page(1),
            [0x1b, _, b'5', ..] => TopEvent::Page(-1),
            _ => continue,
        };
        events.send(event).ok()?;
    }
}
