//! The three ways in which Slurm's commands are told what to print.

use crate::prelude::*;
use crate::text::split_while;

const MAX_WIDTH: usize = 10_000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Column {
    /// A letter, or a name in lower case. Empty for a column that is only its `suffix`.
    pub field: String,
    /// A width of 0 is as wide as the value.
    pub width: usize,
    pub is_right: bool,
    pub suffix: String,
}

impl Column {
    /// `%.18i %j`, as `squeue -o` takes it.
    pub fn by_letters(format: &str) -> Result<Vec<Column>, String> {
        let mut columns = Vec::new();
        let mut column = Column::default();
        let mut rest = format;
        while let Some((text, after)) = rest.split_once('%') {
            column.suffix += text;
            if let Some(after) = after.strip_prefix('%') {
                column.suffix.push('%');
                rest = after;
                continue;
            }
            let (next, after) = Column::sized(after.strip_prefix(['-', '#']).unwrap_or(after))?;
            let mut chars = after.chars();
            let field = chars.next().ok_or("a `%` ends it")?.into();
            columns.push(core::mem::replace(&mut column, Column { field, ..next }));
            rest = chars.as_str();
        }
        column.suffix += rest;
        columns.push(column);
        Ok(columns)
    }

    /// `jobid:.10|,name`, as `squeue -O` takes it.
    pub fn by_names(format: &str) -> Result<Vec<Column>, String> {
        let column = |item: &str| {
            let (name, shape) = item.split_once(':').unwrap_or((item, "20"));
            let (column, suffix) = Column::sized(shape)?;
            Ok(Column { field: name.trim().to_ascii_lowercase(), suffix: suffix.into(), ..column })
        };
        format.split(',').filter(|item| !item.is_empty()).map(column).collect()
    }

    /// `JobID%20,State%-10`, as `sacct -o` takes it. A column without a width gets 0.
    pub fn for_accounting(format: &str) -> Result<Vec<Column>, String> {
        let column = |item: &str| {
            let (name, shape) = item.split_once('%').unwrap_or((item, ""));
            let (column, _) = Column::sized(shape.trim_start_matches('-'))?;
            let is_right = !shape.starts_with('-');
            Ok(Column { field: name.to_ascii_lowercase(), is_right, ..column })
        };
        format.split([',', ' ']).filter(|item| !item.is_empty()).map(column).collect()
    }

    /// Reads `.10` or `10` from the start of the text, and returns the rest too.
    fn sized(text: &str) -> Result<(Column, &str), String> {
        let bare = text.strip_prefix('.');
        let (digits, rest) = split_while(bare.unwrap_or(text), |c| c.is_ascii_digit());
        let width = if digits.is_empty() { 0 } else { digits.parse().unwrap_or(usize::MAX) };
        if width > MAX_WIDTH {
            return Err(format!("a column is at most {MAX_WIDTH} wide"));
        }
        Ok((Column { width, is_right: bare.is_some(), ..Column::default() }, rest))
    }

    /// Adds the value, cut or padded. With `marks`, a cut value ends in `+`.
    pub fn fit(&self, value: &str, marks: bool, line: &mut String) {
        let pad = |line: &mut String, count: usize| {
            const SPACES: &str = "                                ";
            for _ in 0..count / SPACES.len() {
                *line += SPACES;
            }
            *line += &SPACES[..count % SPACES.len()];
        };
        let length = if value.is_ascii() { value.len() } else { value.chars().count() };
        match self.width.checked_sub(length) {
            _ if self.width == 0 => *line += value,
            None => line.extend(
                value.chars().take(self.width - usize::from(marks)).chain(marks.then_some('+')),
            ),
            Some(room) => {
                pad(line, if self.is_right { room } else { 0 });
                *line += value;
                pad(line, if self.is_right { 0 } else { room });
            }
        }
    }
}
