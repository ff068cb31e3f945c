//! `rota bookings`, and what `rota gpus` says of bookings.

use anyhow::Result;
use rota_core::units::{Span, Time};
use rota_core::view::{BookingView, GpuView};
use rota_core::words::{Name, printable};
use serde::Serialize;

use super::table::Table;
use crate::sys::clock::local;

/// A card in `rota gpus --json`.
#[derive(Serialize)]
pub struct BookedGpu<'a> {
    #[serde(flatten)]
    gpu: &'a GpuView,
    /// The booking that has the card now, or else the next that will.
    booking: Option<&'a Name>,
}

pub fn with_booking<'a>(gpu: &'a GpuView, bookings: &'a [BookingView]) -> BookedGpu<'a> {
    BookedGpu { gpu, booking: first_of(gpu, bookings).map(|booking| &booking.name) }
}

fn first_of<'a>(gpu: &GpuView, bookings: &'a [BookingView]) -> Option<&'a BookingView> {
    bookings.iter().find(|booking| booking.cards.contains(&gpu.id))
}

/// A card's cell in `rota gpus`.
pub(super) fn cell(gpu: &GpuView, bookings: &[BookingView]) -> String {
    let Some(booking) = first_of(gpu, bookings) else { return String::new() };
    let (word, time) =
        if booking.active { ("until", booking.until) } else { ("from", booking.from) };
    format!("{} {word} {}", booking.name, day_and_time(time))
}

pub fn table(bookings: &[BookingView]) -> Result<()> {
    let mut table = Table::new(["BOOKING", "FOR", "CARDS", "STATE", "FROM", "UNTIL", "EVERY"]);
    for booking in bookings {
        table.row([
            booking.name.to_string(),
            booking.holders.clone(),
            card_list(&booking.cards),
            if booking.active { "active" } else { "coming" }.into(),
            day_and_time(booking.from),
            day_and_time(booking.until),
            booking.every.clone().unwrap_or_default(),
        ]);
    }
    table.print()?;
    for line in notes(bookings) {
        say!("{line}");
    }
    Ok(())
}

pub(super) fn notes(bookings: &[BookingView]) -> impl Iterator<Item = String> {
    bookings.iter().flat_map(|BookingView { name, notes, .. }| {
        notes.iter().map(move |note| printable(&format!("Booking {name} {note}.")))
    })
}

/// `ws1:0,1 ws2:0`.
fn card_list(cards: &[String]) -> String {
    let split: Vec<(&str, &str)> = cards.iter().filter_map(|id| id.rsplit_once(':')).collect();
    let by_node = split.chunk_by(|a, b| a.0 == b.0).map(|cards| {
        let indices: Vec<&str> = cards.iter().map(|&(_, index)| index).collect();
        format!("{}:{}", cards[0].0, indices.join(","))
    });
    by_node.collect::<Vec<_>>().join(" ")
}

/// `Tue Jan 5 09:00`, with the year if that is not this one.
fn day_and_time(secs: u64) -> String {
    let time = local(Time(0) + Span::from_secs(secs));
    let is_this_year = time.year() == jiff::Zoned::now().year();
    time.strftime(if is_this_year { "%a %b %-d %H:%M" } else { "%a %b %-d %Y %H:%M" }).to_string()
}
