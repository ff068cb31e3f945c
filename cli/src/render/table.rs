//! Rota's own tables.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use rota_core::words::printable;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

const GAP: usize = 2;
const MIN_WIDTH: usize = 6;

/// Left-aligned columns that fit the terminal.
pub struct Table<const N: usize> {
    rows: Vec<[String; N]>,
    /// The columns that may be cut short.
    elastic: [bool; N],
}

impl<const N: usize> Table<N> {
    /// A heading that ends in `~` marks a column that may be cut short.
    pub fn new(headings: [&str; N]) -> Table<N> {
        let heading = headings.map(|heading| heading.trim_end_matches('~').to_owned());
        Table { rows: vec![heading], elastic: headings.map(|heading| heading.ends_with('~')) }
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

    /// A column that is empty below its heading is left out.
    fn write(&self, out: &mut impl Write, room: usize) -> io::Result<()> {
        let widest = |column: usize, from: usize| {
            self.rows[from..].iter().map(|row| row[column].width()).max().unwrap_or(0)
        };
        let mut columns: Vec<(usize, usize)> = (0..N)
            .filter(|&column| widest(column, 1) > 0)
            .map(|column| (column, widest(column, 0)))
            .collect();
        while columns.iter().map(|(_, width)| width + GAP).sum::<usize>() > room + GAP {
            let elastic = columns
                .iter_mut()
                .filter(|(column, width)| self.elastic[*column] && *width > MIN_WIDTH);
            let Some((_, width)) = elastic.max_by_key(|(_, width)| *width) else { break };
            *width -= 1;
        }
        for row in &self.rows {
            let mut line = String::new();
            for &(column, width) in &columns {
                push_cell(&mut line, &row[column], width);
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }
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
}
