//! Splitting delimited text into rows of cells.

use csv_core::{ReadFieldResult, ReaderBuilder};

use crate::prelude::*;

pub(super) struct Row {
    /// Where the row begins, counted from 1.
    pub line: usize,
    pub cells: Vec<String>,
}

/// The rows that are not blank, with their cells trimmed. `sacct` parts cells with `|` and never
/// quotes them.
pub(super) fn split(text: &str, delimiter: u8, first_line: usize) -> impl Iterator<Item = Row> {
    let mut reader = ReaderBuilder::new().delimiter(delimiter).quoting(delimiter != b'|').build();
    let mut rest = text.as_bytes();
    let mut line = first_line;
    let mut buffer = [0; 1024];
    let rows = core::iter::from_fn(move || {
        let blank_lines = rest.iter().take_while(|&&byte| byte == b'\n').count();
        let mut row = Row { line: line + blank_lines, cells: Vec::new() };
        let mut cell = Vec::new();
        loop {
            let (result, read, written) = reader.read_field(rest, &mut buffer);
            line += rest[..read].iter().filter(|&&byte| byte == b'\n').count();
            rest = &rest[read..];
            cell.extend(&buffer[..written]);
            match result {
                ReadFieldResult::InputEmpty | ReadFieldResult::OutputFull => {}
                ReadFieldResult::End => return None,
                ReadFieldResult::Field { record_end } => {
                    row.cells.push(unquote(&String::from_utf8_lossy(&cell)).into());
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

/// The CSV reader leaves quotes that follow a space, and a spreadsheet writes text as `="007"`.
fn unquote(cell: &str) -> &str {
    let cell = cell.trim();
    let text = cell.strip_prefix('=').unwrap_or(cell);
    let quoted = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    quoted.map_or(cell, str::trim)
}
