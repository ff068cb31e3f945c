//! Dates that only a whole column shows to be dates: a day with its time in the next column, and
//! digits with nothing between them.

use super::cells::is_blank;
use super::columns::{Field, Header};
use super::dates::Date;
use super::rows::Row;
use crate::prelude::*;

/// Rewrites such columns as plain dates with their times.
pub(super) fn spell_out(header: &mut Header, rows: &mut [Row]) {
    let stems: [(Field, &[&str]); 3] = [
        (Field::Submit, &["submit", "submission", ""]),
        (Field::Start, &["start"]),
        (Field::End, &["end"]),
    ];
    for (field, stems) in stems {
        let Some(at) = header.columns.get(&field).map(|column| column.at) else { continue };
        if all_cells(rows, at, |cell| with_separators(cell).is_some()) {
            for row in rows.iter_mut() {
                row.cells[at] = with_separators(&row.cells[at]).unwrap_or_default();
            }
        }
        let find = |suffix: &str, test: fn(&str) -> bool| {
            let named =
                stems.iter().filter_map(|stem| header.position(&format!("{stem}{suffix}")).ok());
            [at].into_iter().chain(named).find(|&column| all_cells(rows, column, test))
        };
        let day = find("date", |cell| !cell.contains(':') && Date::parse(cell).is_some());
        let clock = find("time", |cell| {
            cell.contains(':') && Date::parse(&format!("2000-01-01 {cell}")).is_some()
        });
        if let Some((day, clock)) = day.zip(clock).filter(|&(day, clock)| at == day || at == clock)
        {
            for row in rows.iter_mut() {
                row.cells[at] = format!("{} {}", row.cells[day], row.cells[clock]).trim().into();
            }
            header.columns.retain(|&other, column| other == field || column.at != clock);
        }
    }
}

/// Whether the column has values, and all pass the test.
fn all_cells(rows: &[Row], column: usize, test: impl Fn(&str) -> bool) -> bool {
    let mut cells =
        rows.iter().map(|row| &*row.cells[column]).filter(|cell| !is_blank(cell)).peekable();
    cells.peek().is_some() && cells.all(test)
}

/// `20270113` or `20270113090000`, with its separators.
fn with_separators(cell: &str) -> Option<String> {
    let is_compact = [8, 14].contains(&cell.len())
        && cell.bytes().all(|byte| byte.is_ascii_digit())
        && ("1990".."2100").contains(&&cell[..4]);
    if !is_compact {
        return None;
    }
    let mut date = format!("{}-{}-{}", &cell[..4], &cell[4..6], &cell[6..8]);
    if cell.len() == 14 {
        date += &format!(" {}:{}:{}", &cell[8..10], &cell[10..12], &cell[12..]);
    }
    Date::parse(&date)?.time(None).is_ok().then_some(date)
}
