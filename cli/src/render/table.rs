//! Rota's own tables.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use rota_core::words::printable;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

const GAP: usize = 2;
const MIN_WIDTH: usize = 6;
/// A wider cell of a column that may overflow does not widen the other rows.
const MAX_ALIGNED: usize = 24;
/// Remarks that are not needed are shown only if this much room is left over.
const MIN_REMARK: usize = 16;

/// Left-aligned columns that fit the terminal.
pub struct Table<const N: usize> {
    rows: Vec<[String; N]>,
    /// The columns that may be cut short.
    elastic: [bool; N],
    /// The columns whose few long cells push the rest of their own rows aside.
    overflows: [bool; N],
    /// A last column, with its heading first, or nothing.
    remarks: Vec<Remark>,
    /// The headings of the columns that are left out, in this order, if needed remarks lack room.
    giving_way: Vec<&'static str>,
}

/// A cell of the last column.
#[derive(Clone, Default)]
pub struct Remark {
    /// The same in ever shorter words. All rows use the first form that fits.
    forms: [String; 3],
    is_needed: bool,
}

impl Remark {
    pub fn needed(forms: [String; 3]) -> Remark {
        Remark { forms: forms.map(|form| printable(&form)), is_needed: true }
    }

    /// A remark that takes only the room that is left over.
    pub fn aside(text: String) -> Remark {
        Remark { is_needed: false, ..Remark::needed([text.clone(), text.clone(), text]) }
    }
}

impl<const N: usize> Table<N> {
    /// A heading that ends in `~` marks a column that may be cut short, and `+` one that may
    /// overflow.
    pub fn new(headings: [&str; N]) -> Table<N> {
        Table {
            rows: vec![headings.map(|heading| heading.trim_end_matches(['~', '+']).to_owned())],
            elastic: headings.map(|heading| heading.ends_with('~')),
            overflows: headings.map(|heading| heading.ends_with('+')),
            remarks: Vec::new(),
            giving_way: Vec::new(),
        }
    }

    /// Adds a last column, with one remark for each row.
    pub fn add_remarks(&mut self, heading: &str, all: Vec<Remark>, giving_way: Vec<&'static str>) {
        if all.iter().any(|remark| !remark.forms[0].is_empty()) {
            self.remarks = [Remark::aside(heading.into())].into_iter().chain(all).collect();
            self.giving_way = giving_way;
        }
    }

    pub fn row(&mut self, cells: [String; N]) {
        self.rows.push(cells.map(|cell| printable(&cell)));
    }

    pub fn print(&self) -> Result<()> {
        let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
        self.write(&mut out, super::width())?;
        Ok(out.flush()?)
    }

    pub fn lines(&self, room: usize) -> Vec<String> {
        let mut bytes = Vec::new();
        // Writing to memory cannot fail.
        let _ = self.write(&mut bytes, room);
        String::from_utf8_lossy(&bytes).lines().map(Into::into).collect()
    }

    fn write(&self, out: &mut impl Write, room: usize) -> io::Result<()> {
        let needed = |form: usize| {
            let remarks = self.remarks.iter().filter(|remark| remark.is_needed);
            let widest = remarks.map(|remark| remark.forms[form].width()).max().unwrap_or(0);
            if widest == 0 { 0 } else { widest.max(self.remarks[0].forms[0].len()) }
        };
        // Columns give way to a form that can be shown whole, and less to one that is cut anyway.
        let reserved = (0..3).map(needed).find(|&width| width <= room * 2 / 5).unwrap_or(room / 4);
        let columns = self.columns(room, reserved);
        let left = room.saturating_sub(total(&columns) + GAP);
        let remark_width = match needed(0) {
            0 if left < MIN_REMARK => 0,
            _ => left.max(MIN_WIDTH),
        };
        let form = (0..2).find(|&form| needed(form) <= remark_width).unwrap_or(2);
        for (at, row) in self.rows.iter().enumerate() {
            let mut line = String::new();
            for &(column, width) in &columns {
                let cell = &row[column];
                let width = if self.overflows[column] { width.max(cell.width()) } else { width };
                push_cell(&mut line, cell, width);
            }
            if let Some(remark) = self.remarks.get(at).filter(|_| remark_width > 0) {
                push_cell(&mut line, &remark.forms[form], remark_width);
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }

    /// The columns to show and their widths. One that is empty below its heading is left out.
    fn columns(&self, room: usize, reserved: usize) -> Vec<(usize, usize)> {
        let widest = |column: usize| {
            let widths = self.rows.iter().map(|row| row[column].width());
            widths.filter(|&width| !self.overflows[column] || width <= MAX_ALIGNED).max()
        };
        let mut columns: Vec<(usize, usize)> = (0..N)
            .filter(|&column| self.rows[1..].iter().any(|row| row[column].width() > 0))
            .map(|column| (column, widest(column).unwrap_or(0)))
            .collect();
        let room = if reserved > 0 { room.saturating_sub(reserved + GAP) } else { room };
        if reserved > 0 {
            // One long name must not cost whole columns.
            self.shrink(&mut columns, room, MIN_REMARK);
            for heading in &self.giving_way {
                if total(&columns) > room {
                    columns.retain(|&(column, _)| self.rows[0][column] != *heading);
                }
            }
        }
        self.shrink(&mut columns, room, MIN_WIDTH);
        columns
    }

    fn shrink(&self, columns: &mut [(usize, usize)], room: usize, least: usize) {
        while total(columns) > room {
            let elastic = columns
                .iter_mut()
                .filter(|(column, width)| self.elastic[*column] && *width > least);
            let Some((_, width)) = elastic.max_by_key(|(_, width)| *width) else { break };
            *width -= 1;
        }
    }
}

fn total(columns: &[(usize, usize)]) -> usize {
    columns.iter().map(|(_, width)| width + GAP).sum::<usize>().saturating_sub(GAP)
}

/// The first characters, as far as they fit in this many terminal columns.
pub fn fitting(chars: impl Iterator<Item = char>, room: usize) -> impl Iterator<Item = char> {
    let mut used = 0;
    chars.take_while(move |c| {
        used += c.width().unwrap_or(0);
        used <= room
    })
}

/// A cell that is too wide loses its middle, since names in a sweep tend to differ at the end.
fn push_cell(line: &mut String, cell: &str, width: usize) {
    let start = line.len();
    if cell.width() <= width {
        *line += cell;
    } else {
        line.extend(fitting(cell.chars(), width / 2));
        line.push('…');
        let end: Vec<char> = fitting(cell.chars().rev(), (width - 1) / 2).collect();
        line.extend(end.iter().rev());
    }
    line.extend(std::iter::repeat_n(' ', (width + GAP).saturating_sub(line[start..].width())));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_elastic_columns_give_way() {
        let mut table = Table::new(["ID", "NAME~", "NOTE", "STATE"]);
        table.row(["123456", "模型训练模型训练", "", "running"].map(String::from));
        table.row(["7", "a\x1b[2J", "", "pending"].map(String::from));
        let mut out = Vec::new();
        table.write(&mut out, 25).unwrap();
        let expected =
            "ID      NAME      STATE\n123456  模型…练   running\n7       a?[2J     pending\n";
        assert_eq!(String::from_utf8(out).unwrap(), expected);
    }

    #[test]
    fn a_needed_remark_costs_words_and_columns() {
        let mut table = Table::new(["JOB", "USER", "STATE"]);
        table.row(["1_0", "annabel", "running"].map(String::from));
        let remark = Remark::needed(
            ["rate=0.001 seed=12", "rate=0.001 seed=12", "0.001 12"].map(String::from),
        );
        table.add_remarks("ARGS", vec![remark], vec!["USER"]);
        assert_eq!(table.lines(45)[1], "1_0  annabel  running  rate=0.001 seed=12");
        assert_eq!(table.lines(36)[1], "1_0  annabel  running  0.001 12");
        assert_eq!(table.lines(26)[1], "1_0  running  0.001 12");
    }
}
