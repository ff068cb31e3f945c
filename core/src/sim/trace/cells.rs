//! Numbers, durations and sizes as they stand in a table.

use crate::prelude::*;
use crate::units::{Mib, Span, scaled};

/// Whether a cell says that there is no value.
pub(super) fn is_blank(cell: &str) -> bool {
    ["", "-", "none", "unknown", "n/a", "na", "nan", "null", "#n/a"]
        .iter()
        .any(|word| cell.eq_ignore_ascii_case(word))
}

/// A table's way of writing numbers.
#[derive(Clone, Copy)]
pub(super) struct Numbers {
    /// `None` if nothing in the table tells.
    decimal_mark: Option<char>,
}

impl Numbers {
    /// Finds the decimal mark from the first number that can be read in only one way. Failing that,
    /// a table parted by commas or bars has decimal points.
    pub fn of<'a>(cells: impl Iterator<Item = &'a str>, delimiter: u8) -> Numbers {
        let mut numbers = cells.filter(|cell| {
            cell.chars().all(|c| c.is_ascii_digit() || is_space(c) || ".,".contains(c))
        });
        let shown = numbers.find_map(|cell| {
            let (whole, fraction) = cell.rsplit_once(['.', ','])?;
            let (mark, other) =
                if cell[whole.len()..].starts_with('.') { ('.', ',') } else { (',', '.') };
            match (whole.contains(mark), fraction.len()) {
                (true, 3) => Some(other),
                (true, _) => None,
                (false, 3) if (1..=3).contains(&whole.len()) && whole != "0" => None,
                (false, _) => Some(mark),
            }
        });
        Numbers { decimal_mark: shown.or((!b";\t".contains(&delimiter)).then_some('.')) }
    }

    /// The number times `unit`, rounded up. `None` if the cell is not a plain number.
    pub fn read(self, cell: &str, unit: u64) -> Option<Result<u64, String>> {
        let (digits, exponent) = match cell.split_once(['e', 'E']) {
            Some((digits, exponent)) => {
                (digits, exponent.parse::<u32>().ok().filter(|&power| power < 16)?)
            }
            None => (cell, 0),
        };
        let digits: String =
            digits.trim_start_matches('+').chars().filter(|&c| !is_space(c)).collect();
        if !digits.contains(|c: char| c.is_ascii_digit())
            || !digits.chars().all(|c| c.is_ascii_digit() || ".,".contains(c))
        {
            return None;
        }
        let Some(mark) = self.decimal_mark.or((!digits.contains(['.', ','])).then_some('.')) else {
            return Some(Err("could have thousands or decimals; write it without the mark, or with a fourth decimal".into()));
        };
        let (whole, fraction) = digits.split_once(mark).unwrap_or((&digits, ""));
        let groups: Vec<&str> = whole.split(['.', ',']).collect();
        if groups[1..].iter().any(|group| group.len() != 3) {
            return None;
        }
        let plain = format!("{}.{}", groups.concat(), &fraction[..fraction.len().min(15)]);
        scaled(&plain, unit.checked_mul(10u64.pow(exponent))?).map(Ok)
    }

    pub fn count(self, cell: &str) -> Result<u32, String> {
        let thousandths = self.read(cell, 1000).transpose()?.filter(|value| value % 1000 == 0);
        thousandths
            .and_then(|value| (value / 1000).try_into().ok())
            .ok_or_else(|| "is not a whole number".into())
    }

    /// A bare number is in `unit`, or in seconds. Only in `sacct`'s output is `1:30` sure to be
    /// minutes and seconds.
    pub fn duration(self, cell: &str, unit: Option<u64>, is_sacct: bool) -> Result<Span, String> {
        let span = match self.read(cell, unit.unwrap_or(1000)) {
            Some(millis) => Span(millis?),
            None if !is_sacct && cell.matches(':').count() == 1 && !cell.contains('-') => {
                return Err(
                    "could be hours and minutes, or minutes and seconds; write 1:30:00 or 90m"
                        .into(),
                );
            }
            None => {
                let clock =
                    cell.replace(" days, ", "-").replace(" day, ", "-").replace(" days ", "-");
                let whole = clock
                    .split_once('.')
                    .filter(|(clock, _)| clock.contains(':'))
                    .map_or(&*clock, |(whole, _)| whole);
                whole.parse().map_err(|_| "is not a duration; write 5400, 1:30:00 or 1h30m")?
            }
        };
        if span > Span::MAX {
            return Err("is longer than 100 years".into());
        }
        Ok(span)
    }

    /// The cell with its heading's unit, as Rota's options write a size.
    pub fn size(self, cell: &str, unit: Option<u64>) -> Result<String, String> {
        match self.read(cell, unit.unwrap_or(1)).transpose()? {
            Some(mib) if unit.is_some() => Ok(Mib(mib).to_string()),
            Some(bare) => Ok(bare.to_string()),
            None => Ok(cell.replace(',', ".")),
        }
    }
}

fn is_space(c: char) -> bool {
    c.is_whitespace() || c == '\'' || c == '’'
}
