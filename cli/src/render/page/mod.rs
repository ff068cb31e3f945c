//! A simulation as one web page. It has no script and loads nothing, so it can be mailed.

mod chart;

use rota_core::sim::{Party, Report, Timeline};
use rota_core::words::printable;

use super::sim::{PARTY_HEADINGS, figures, party_row, remarks};
use super::what_if::WhatIf;

/// With a comparison, `timelines` has the run before and the run after.
pub fn report(
    report: &Report,
    what_if: Option<&WhatIf>,
    timelines: &[Timeline],
    notes: &[String],
) -> String {
    let title = escaped(report.title.as_deref().unwrap_or("Simulation"));
    let mut body = format!("<h1>{title}</h1>\n");
    if let Some((what_if, comparison)) = what_if.zip(report.comparison.as_ref()) {
        if !what_if.changes.is_empty() {
            body += &table(["SETTING", "BEFORE", "AFTER"], what_if.changes.iter().cloned());
        }
        for sentence in what_if.sentences(comparison) {
            body += &format!("<p>{}</p>\n", escaped(&sentence));
        }
    }
    body += &chart::legend(timelines);
    let ends = timelines.iter().filter_map(|timeline| timeline.instants.last().copied());
    let end = ends.fold(1.0, f64::max);
    let headings: &[&str] = if timelines.len() > 1 { &["Before", "After"] } else { &["Timeline"] };
    for (heading, timeline) in headings.iter().zip(timelines) {
        let chart = chart::draw(timeline, &timelines[0].users, end);
        body += &format!("<h2>{heading}</h2>\n<div class=wide>{chart}</div>\n");
        if !timeline.bookings.is_empty() {
            let rows = timeline.bookings.iter().map(|one| {
                [one.name.to_string(), one.holders.clone(), one.cards.clone(), chart::times(one)]
            });
            body += &table(["BOOKING", "FOR", "CARDS", "WHEN"], rows);
        }
    }
    body += "<h2>Figures</h2>\n";
    match &report.comparison {
        Some(comparison) => {
            let rows = figures([&comparison.before, &comparison.after]).into_iter();
            let rows = rows.map(|(name, [before, after])| [name.into(), before, after]);
            body += &table(["", "BEFORE", "AFTER"], rows);
            body += &parties("USER", &comparison.users);
            body += &parties("ACCOUNT", &comparison.accounts);
        }
        None => {
            let rows = figures([&report.metrics]).into_iter();
            body += &table(["", ""], rows.map(|(name, [value])| [name.into(), value]));
        }
    }
    let dropped = report
        .dropped
        .filter(|dropped| dropped.total > 0)
        .map(|dropped| format!("records left out: {dropped}"));
    let notes = notes.iter().cloned().chain(dropped).chain(remarks(report, true));
    let notes = notes.chain(report.unmet.iter().cloned());
    let items: String = notes.map(|note| format!("<li>{}</li>", escaped(&note))).collect();
    if !items.is_empty() {
        body += &format!("<h2>Notes</h2>\n<ul>{items}</ul>\n");
    }
    format!(
        "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n\
         <meta name=viewport content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>{title}</title>\n<style>\n{}</style>\n{body}</html>\n",
        include_str!("style.css")
    )
}

fn parties(kind: &str, parties: &[Party]) -> String {
    let [jobs, mean, longest, lost, verdict] = PARTY_HEADINGS;
    table([kind, jobs, mean, longest, lost, verdict], parties.iter().map(party_row))
}

fn table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let head = headings.map(|heading| format!("<th>{heading}</th>")).concat();
    let cell = |text: String| format!("<td>{}</td>", escaped(&text));
    let rows: String = rows.map(|row| format!("<tr>{}</tr>\n", row.map(cell).concat())).collect();
    format!("<div class=wide><table>\n<tr>{head}</tr>\n{rows}</table></div>\n")
}

/// Escapes an element's content. Nothing from outside goes into an attribute.
fn escaped(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
