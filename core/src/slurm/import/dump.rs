//! The lines of `sacctmgr dump`, and the table of `sacctmgr -P show qos`.
//!
//! `Account - 'optics':Fairshare=2` becomes a line whose head is `Account=optics`, and each row of
//! the table one whose head is `QOS=NAME`.

use super::Input;
use super::report::{Place, Report};
use super::syntax::{Field, Line};
use crate::prelude::*;
use crate::text::plain_lines;

const KINDS: [&str; 5] = ["Cluster", "Parent", "Account", "User", "QOS"];

pub(super) fn read(input: Input, report: &mut Report) -> Vec<Line> {
    let file = report.open(input.name);
    let text = plain_lines(input.text);
    let mut lines = Vec::new();
    let mut columns = Vec::new();
    for (number, text) in (1..).zip(text.lines()) {
        let at = file.on_line(number);
        // `sacctmgr dump` also shows each line on the terminal, after its own name.
        let text = text.trim().trim_start_matches("sacctmgr: ");
        if text.is_empty() || text.starts_with('#') {
            continue;
        } else if text.to_ascii_lowercase().starts_with("name|") {
            columns = text.split('|').collect();
        } else if text.split('|').count() == columns.len() {
            lines.extend(row(text, &columns, &at));
        } else if let Some(line) = entry(text, &at) {
            lines.push(line);
        } else {
            report.conflict(&at, "this is from neither `sacctmgr dump` nor `sacctmgr -P show qos`");
        }
    }
    lines
}

fn entry(text: &str, at: &Place) -> Option<Line> {
    let (kind, rest) = text.split_once('-')?;
    let kind = KINDS.iter().find(|known| known.eq_ignore_ascii_case(kind.trim()))?;
    let mut parts = parts(rest).into_iter();
    let head = field(at, kind, parts.next()?);
    let pairs = parts.map(|part| part.split_once('=').unwrap_or((part, "yes")));
    Some(Line { head, fields: pairs.map(|(key, value)| field(at, key, value)).collect() })
}

fn row(text: &str, columns: &[&str], at: &Place) -> Option<Line> {
    let mut cells = columns.iter().zip(text.split('|'));
    let head = field(at, "QOS", cells.next()?.1);
    let filled = cells.filter(|(_, cell)| !cell.is_empty());
    Some(Line { head, fields: filled.map(|(key, cell)| field(at, key, cell)).collect() })
}

fn field(at: &Place, key: &str, value: &str) -> Field {
    let value = value.trim().trim_matches(['\'', '"']);
    Field { at: at.clone(), key: key.trim().into(), value: value.into() }
}

/// Splits at colons, but not those in quotes, in a time, or in `gres/gpu:a100=2`.
fn parts(text: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    // Where the present part and the present word begin.
    let (mut start, mut word) = (0, 0);
    let mut quote = None;
    for (at, c) in text.char_indices() {
        match (c, quote) {
            (_, Some(open)) => quote = (c != open).then_some(open),
            ('\'' | '"', None) => quote = Some(c),
            ('=' | ',', None) => word = at + 1,
            (':', None) => {
                let in_time = text[at + 1..].starts_with(|c: char| c.is_ascii_digit());
                if !in_time && !text[word..at].starts_with("gres/") {
                    parts.push(&text[start..at]);
                    (start, word) = (at + 1, at + 1);
                }
            }
            _ => {}
        }
    }
    parts.push(&text[start..]);
    parts.retain(|part| !part.is_empty());
    parts
}
