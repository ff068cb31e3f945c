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

use super::{Json, look, relay};
use crate::client::Client;
use crate::render::top::{Lab, Line, clipped, frame};
use crate::sys::terminal::{RawMode, Size};
use crate::wire::{Listed, Query};

const REFRESH: Duration = Duration::from_secs(1);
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
struct Frame<'a> {
    gpus: &'a [GpuView],
    #[serde(serialize_with = "each_job")]
    jobs: &'a [Listed],
    nodes: &'a [NodeView],
}

/// One by one, since a record may stand for a million.
fn each_job<S: Serializer>(records: &[Listed], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(look::views(records))
}

enum Event {
    Seen(Result<Lab>),
    Scroll(isize),
    Page(isize),
    Quit,
}

pub fn main(Arguments { once, format }: Arguments) -> Result<()> {
    let client = Client::find()?;
    let mut lab = see(&client)?;
    if format.json {
        return crate::render::print_json(&Frame {
            gpus: &lab.gpus,
            jobs: &lab.jobs,
            nodes: &lab.nodes,
        });
    }
    if once || !io::stdout().is_terminal() {
        for (line, _) in
            frame(&mut lab, Size::of(io::stdout()).map_or(120, |size| size.columns.into()))
        {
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

fn see(client: &Client) -> Result<Lab> {
    let (nodes, gpus, holders) = look::cluster(client)?;
    Ok(Lab { nodes, gpus, holders, jobs: client.list(Query::Queue(Filter::default()))? })
}

fn show(client: Client, mut lab: Lab) -> Result<()> {
    let (events, inbox) = mpsc::channel();
    relay::catch_signals(events.clone(), |signal| {
        if signal == SIGWINCH { Event::Scroll(0) } else { Event::Quit }
    })?;
    let keys = events.clone();
    std::thread::spawn(move || read_keys(&keys));
    std::thread::spawn(move || {
        // Whoever stopped the server does not want it back because someone is watching.
        let look = || {
            client
                .connect_if_running()?
                .map_or_else(|| Err(anyhow::anyhow!("the server is not running")), |_| see(&client))
        };
        std::iter::repeat_with(|| std::thread::sleep(REFRESH))
            .try_for_each(|()| events.send(Event::Seen(look())))
            .ok()
    });
    let (mut first, mut trouble) = (0usize, None);
    loop {
        let size = Size::of(io::stdout()).unwrap_or(Size::current());
        let (lines, rows) =
            (frame(&mut lab, size.columns.into()), usize::from(size.rows).max(2) - 1);
        first = first.min(lines.len().saturating_sub(rows));
        let below = lines.len().saturating_sub(first + rows);
        let help = if first + below > 0 {
            format!("q quits; the arrows scroll ({below} more)")
        } else {
            "q quits".into()
        };
        draw(&lines[first..], &trouble.clone().unwrap_or(help), (rows, size.columns.into()))?;
        match inbox.recv_timeout(2 * REFRESH) {
            Ok(Event::Seen(Ok(seen))) => (lab, trouble) = (seen, None),
            Ok(Event::Seen(Err(why))) => {
                trouble = Some(printable(&format!("Out of date: {why:#}")))
            }
            Ok(Event::Scroll(by)) => first = first.saturating_add_signed(by),
            Ok(Event::Page(by)) => first = first.saturating_add_signed(by * rows as isize),
            Err(RecvTimeoutError::Timeout) => {
                trouble = Some("Out of date: waiting for the server".into())
            }
            Ok(Event::Quit) | Err(_) => return Ok(()),
        }
    }
}

fn draw(lines: &[Line], footer: &str, (rows, columns): (usize, usize)) -> io::Result<()> {
    let (mut screen, has_colour) =
        (String::from("\x1b[H"), std::env::var_os("NO_COLOR").is_none_or(|set| set.is_empty()));
    for row in 0..rows {
        let (line, style) = lines.get(row).map_or(("", "0"), |(line, style)| (line, style));
        screen += &format!(
            "\x1b[2K\x1b[{}m{}\x1b[0m\r\n",
            if has_colour { style } else { "0" },
            clipped(line, columns)
        );
    }
    screen += &format!("\x1b[2K\x1b[7m{}\x1b[0m", clipped(footer, columns));
    io::stdout().write_all(screen.as_bytes()).and_then(|()| io::stdout().flush())
}

fn read_keys(events: &Sender<Event>) -> Option<()> {
    let mut typed = [0; 64];
    loop {
        let length = io::stdin().read(&mut typed).ok().filter(|&length| length > 0)?;
        let event = match &typed[..length] {
            [b'q' | b'Q' | 3 | 4, ..] | b"\x1b" => Event::Quit,
            [b'j', ..] | [0x1b, _, b'B', ..] => Event::Scroll(1),
            [b'k', ..] | [0x1b, _, b'A', ..] => Event::Scroll(-1),
            [b' ', ..] | [0x1b, _, b'6', ..] => Event::Page(1),
            [0x1b, _, b'5', ..] => Event::Page(-1),
            _ => continue,
        };
        events.send(event).ok()?;
    }
}
