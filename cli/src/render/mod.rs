//! What people read: tables, times and sentences.

pub mod arguments;
pub mod bookings;
pub mod budgets;
pub mod cluster;
pub mod course;
pub mod detail;
pub mod difference;
pub mod jobs;
pub mod json;
pub mod lab;
pub mod page;
pub mod screen;
pub mod sim;
mod table;
pub mod tasks;
pub mod top;
pub mod what_if;

use std::io::{self, BufWriter, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use jiff::Zoned;
use rota_core::units::Time;
use rota_core::words::printable;
use serde::{Serialize, Serializer};

use crate::sys::clock::local;
use crate::sys::terminal::Size;

static HAS_PRINTED_JSON: AtomicBool = AtomicBool::new(false);

pub fn has_printed_json() -> bool {
    HAS_PRINTED_JSON.load(Ordering::Relaxed)
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    write_json(|to| value.serialize(to))
}

pub fn print_json_list(values: impl Iterator<Item = impl Serialize>) -> Result<()> {
    write_json(|to| to.collect_seq(values))
}

type JsonWriter<'a> =
    serde_json::Serializer<BufWriter<io::StdoutLock<'a>>, serde_json::ser::PrettyFormatter<'a>>;

fn write_json(write: impl FnOnce(&mut JsonWriter) -> serde_json::Result<()>) -> Result<()> {
    HAS_PRINTED_JSON.store(true, Ordering::Relaxed);
    let mut to =
        serde_json::Serializer::pretty(BufWriter::with_capacity(1 << 16, io::stdout().lock()));
    write(&mut to).map_err(io::Error::from)?;
    let mut out = to.into_inner();
    Ok(out.write_all(b"\n").and_then(|()| out.flush())?)
}

/// The terminal's width; 80 if the output goes elsewhere.
fn width() -> usize {
    Size::of(io::stdout()).map_or(80, |size| size.columns.into())
}

fn date_and_time(time: Time) -> String {
    local(time).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// `14:05` today, `Jan 3 14:05` this year, and else the date.
fn short_time(time: Time) -> String {
    let then = local(time);
    let now = Zoned::now();
    let format = match (then.year() == now.year(), then.date() == now.date()) {
        (_, true) => "%H:%M",
        (true, _) => "%b %-d %H:%M",
        _ => "%Y-%m-%d",
    };
    then.strftime(format).to_string()
}

/// Breaks a text into indented lines.
pub fn wrapped(text: &str, indent: &str) -> String {
    wrapped_to(text, indent, width().min(100))
}

fn wrapped_to(text: &str, indent: &str, max_width: usize) -> String {
    let mut lines = vec![indent.to_owned()];
    for word in printable(text).split(' ') {
        match lines.last_mut() {
            Some(line) if line.len() == indent.len() => *line += word,
            Some(line) if line.len() + 1 + word.len() <= max_width => *line += &format!(" {word}"),
            _ => lines.push(format!("{indent}{word}")),
        }
    }
    lines.join("\n")
}
