//! Splitting delimited text into rows of cells.

use csv_core::{ReadFieldResult, ReaderBuilder};

use crate::prelude::*;

pub(super) struct Row {
    /// Where it begins, counted from 1.
    pub line: usize,
    pub cells: Vec<String>,
}

/// The rows that are not blank, with their cells trimmed. `sacct` parts cells with `|` and never
/// quotes them.
pub(super) fn split(text: &str, delimiter: u8, first_line: usize) -> impl Iterator<Item = Row> {
    let mut reader = ReaderBuilder::new().delimiter(delimiter).quoting(delimiter != b'|').build();
    let (mut rest, mut line, mut buffer) = (text.as_bytes(), first_line, [0; 1024]);
    let rows = core::iter::from_fn(move || {
        let (mut row, mut cell) = (
            Row {
                line: line + rest.iter().take_while(|&&byte| byte == b'\n').count(),
                cells: Vec::new(),
            },
            Vec::new(),
        );
        loop {
            let (result, read, written) = reader.read_field(rest, &mut buffer);
            line += rest[..read].iter().filter(|&&byte| byte == b'\n').count();
            rest = &rest[read..];
            cell.extend(&buffer[..written]);
            match result {
                ReadFieldResult::InputEmpty | ReadFieldResult::OutputFull => {}
                ReadFieldResult::End => return None,
                ReadFieldResult::Field { record_end } => {
                    row.cells.push(tidy(&String::from_utf8_lossy(&cell)).into());
                    cell.clear();
                    if record_end {
                        return Some(row);
                    }
                }
            }
        }
    });
    rows.filter(|row| row.cells.iter().any(|cell| !cell.is_empty()))
}

/// Quotes after a space are not the reader's to take off, and a spreadsheet keeps text as `="007"`.
fn tidy(cell: &str) -> &str {
    let cell = cell.trim();
    let quoted = cell
        .strip_prefix('=')
        .unwrap_or(cell)
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'));
    quoted.map_or(cell, str::trim)
}
