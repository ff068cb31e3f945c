//! The three ways in which Slurm's commands are told what to print.

use crate::prelude::*;

const WIDEST: usize = 10_000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Column {
    /// A letter, or a name in lower case. Empty for text alone.
    pub field: String,
    /// 0 is as wide as the value.
    pub width: usize,
    pub is_right: bool,
    pub suffix: String,
}

impl Column {
    /// `%.18i %j`, as `squeue -o` takes it.
    pub fn by_letters(format: &str) -> Result<Vec<Column>, String> {
        let (mut columns, mut rest) = (vec![Column::default()], format);
        loop {
            let (text, after) =
                rest.split_once('%').map_or((rest, None), |(text, after)| (text, Some(after)));
            let (text, after) = after
                .and_then(|after| after.strip_prefix('%'))
                .map_or((text.into(), after.map(Err)), |after| {
                    (format!("{text}%"), Some(Ok(after)))
                });
            columns.last_mut().into_iter().for_each(|last| last.suffix += &text);
            match after {
                None => return Ok(columns),
                Some(Ok(after)) => rest = after,
                Some(Err(after)) => {
                    let (column, after) =
                        Column::sized(after.strip_prefix(['-', '#']).unwrap_or(after))?;
                    let mut chars = after.chars();
                    columns.push(Column {
                        field: chars.next().ok_or("a `%` ends it")?.into(),
                        ..column
                    });
                    rest = chars.as_str();
                }
            }
        }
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

    /// `JobID%20,State%-10`, as `sacct -o` takes it. Without a width, it is 0.
    pub fn for_accounting(format: &str) -> Result<Vec<Column>, String> {
        let column = |item: &str| {
            let (name, shape) = item.split_once('%').unwrap_or((item, ""));
            let (column, _) = Column::sized(shape.trim_start_matches('-'))?;
            Ok(Column {
                field: name.to_ascii_lowercase(),
                is_right: !shape.starts_with('-'),
                ..column
            })
        };
        format.split([',', ' ']).filter(|item| !item.is_empty()).map(column).collect()
    }

    fn sized(text: &str) -> Result<(Column, &str), String> {
        let bare = text.strip_prefix('.');
        let text = bare.unwrap_or(text);
        let (digits, rest) =
            text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let width = if digits.is_empty() {
            Some(0)
        } else {
            digits.parse().ok().filter(|&width| width <= WIDEST)
        };
        Ok((
            Column {
                width: width.ok_or(format!("a column is at most {WIDEST} wide"))?,
                is_right: bare.is_some(),
                ..Column::default()
            },
            rest,
        ))
    }

    /// Adds the value, cut or padded. With `marks`, a cut value ends in `+`.
    pub fn fit(&self, value: &str, marks: bool, line: &mut String) {
        let pad = |line: &mut String, count: usize| {
            const SPACES: &str = "                                ";
            (0..count / SPACES.len()).for_each(|_| *line += SPACES);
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
