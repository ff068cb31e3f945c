//! The lines of `KEY=VALUE` fields that `slurm.conf` and `gres.conf` are made of.

use super::Input;
use super::known::Known;
use super::report::{Place, Report};
use crate::config::check_name;
use crate::prelude::*;
use crate::text::{plain_lines, split_while};

const MAX_INCLUDE_DEPTH: usize = 16;

#[derive(Clone, Debug)]
pub(super) struct Field {
    pub at: Place,
    pub key: String,
    pub value: String,
}

/// A line's fields. The first, `head`, says what the line describes.
#[derive(Clone, Debug)]
pub(super) struct Line {
    pub head: Field,
    pub fields: Vec<Field>,
}

/// A line without comments, joined to those that continue it.
struct Joined {
    text: String,
    number: usize,
    /// Where in `text` each further line begins.
    breaks: Vec<usize>,
}

impl Field {
    pub fn is(&self, key: &str) -> bool {
        self.key.eq_ignore_ascii_case(key)
    }

    pub fn is_any(&self, keys: &[&str]) -> bool {
        keys.iter().any(|key| self.is(key))
    }

    pub fn says(&self, values: &[&str]) -> bool {
        values.iter().any(|value| self.value.eq_ignore_ascii_case(value))
    }

    pub fn mentions(&self, lower_case: &str) -> bool {
        self.value.to_ascii_lowercase().contains(lower_case)
    }

    /// Whether the value asks for nothing, so that leaving it out changes nothing.
    pub fn is_off(&self) -> bool {
        self.says(&["", "0", "-1", "00:00:00", "no", "off", "none", "unlimited", "infinite", "n/a"])
            || self.mentions("/none")
    }

    pub fn is_yes(&self) -> bool {
        self.says(&["yes", "true", "up", "1"])
    }

    pub fn items(&self) -> impl Iterator<Item = &str> {
        self.value.split(',').map(str::trim).filter(|item| !item.is_empty())
    }

    pub fn number<T: FromStr>(&self, report: &mut Report) -> Option<T> {
        let why = |_| "this is not a whole number within range".to_owned();
        report.checked(self, self.value.parse().map_err(why))
    }

    pub fn parsed<T: FromStr<Err = String>>(&self, report: &mut Report) -> Option<T> {
        report.checked(self, self.value.parse())
    }

    /// `name`, which is part of this field, if an account, partition or QOS may have it.
    pub fn name(&self, name: &str, report: &mut Report) -> Option<String> {
        let checked = match name {
            // `preempts` would read these as booleans.
            "true" | "false" => Err(format!("`{name}` cannot be a name")),
            _ => check_name(name),
        };
        checked.map_err(|why| report.omit_field(self, why)).ok().map(|()| name.into())
    }
}

impl Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const SHOWN: usize = 100;
        let more = if self.value.chars().nth(SHOWN).is_some() { "..." } else { "" };
        write!(f, "{}={:.SHOWN$}{more}", self.key, self.value)
    }
}

impl Line {
    pub fn has(&self, key: &str) -> bool {
        self.fields.iter().any(|field| field.is(key))
    }

    /// Removes the fields with any of these keys, and gives the last.
    pub fn take(&mut self, keys: &[&str]) -> Option<Field> {
        self.fields.extract_if(.., |field| field.is_any(keys)).last()
    }

    /// Reports the fields that no reader took.
    pub fn finish(self, known: &Known, report: &mut Report) {
        for field in &self.fields {
            known.leave_out(field, report);
        }
    }

    /// Gives the line the fields of the `DEFAULT` lines so far. `None` if it is one of them.
    pub fn over(mut self, defaults: &mut Vec<Field>) -> Option<Line> {
        let mut fields: Vec<Field> =
            defaults.iter().filter(|field| !self.has(&field.key)).cloned().collect();
        fields.append(&mut self.fields);
        if self.head.says(&["DEFAULT"]) {
            *defaults = fields;
            return None;
        }
        Some(Line { fields, ..self })
    }
}

/// The paths of the `Include` lines, as written.
pub fn includes(text: &str) -> Vec<String> {
    joined(text).iter().filter_map(Joined::included).map(str::to_owned).collect()
}

/// The file's lines, with those of each included file in place of its `Include`.
pub(super) fn read(input: Input, included: &[Input], report: &mut Report) -> Vec<Line> {
    read_nested(input, included, &mut BTreeSet::new(), 0, report)
}

fn read_nested(
    input: Input,
    included: &[Input],
    seen: &mut BTreeSet<String>,
    depth: usize,
    report: &mut Report,
) -> Vec<Line> {
    seen.insert(input.name.into());
    let file = report.open(input.name);
    let mut lines = Vec::new();
    for line in joined(input.text) {
        let Some(path) = line.included() else {
            let mut fields = line.fields(&file, report).into_iter();
            if let Some(head) = fields.next() {
                lines.push(Line { head, fields: fields.collect() });
            }
            continue;
        };
        let at = file.on_line(line.number);
        let tail = format!("/{}", path.trim_start_matches("./"));
        let exact = included.iter().find(|other| other.name == path);
        match exact.or_else(|| included.iter().find(|other| other.name.ends_with(&tail))) {
            None => report.omit(&at, format!("Include {path}: the file was not read")),
            Some(other) if seen.contains(other.name) => {
                report.conflict(&at, format!("Include {path}: the file is included already"));
            }
            Some(_) if depth == MAX_INCLUDE_DEPTH => {
                report.omit(&at, format!("Include {path}: files nest at most {depth} deep"));
            }
            Some(&other) => lines.extend(read_nested(other, included, seen, depth + 1, report)),
        }
    }
    lines
}

fn joined(text: &str) -> Vec<Joined> {
    let mut lines: Vec<Joined> = Vec::new();
    let mut continued = false;
    for (number, line) in (1..).zip(plain_lines(text).lines()) {
        let comment = line.match_indices('#').find(|(at, _)| !line[..*at].ends_with('\\'));
        let line = line[..comment.map_or(line.len(), |(at, _)| at)].trim_end().replace("\\#", "#");
        let text = line.strip_suffix('\\').unwrap_or(&line);
        match lines.last_mut() {
            Some(last) if continued => {
                last.breaks.push(last.text.len());
                // A list goes on after its comma, however the next line is indented.
                last.text += if last.text.ends_with(',') { text.trim_start() } else { text };
            }
            _ => lines.push(Joined { text: text.into(), number, breaks: Vec::new() }),
        }
        continued = line.ends_with('\\');
    }
    lines
}

impl Joined {
    fn included(&self) -> Option<&str> {
        let (word, path) = self.text.trim().split_once(char::is_whitespace)?;
        word.eq_ignore_ascii_case("include").then(|| path.trim().trim_matches('"'))
    }

    fn fields(&self, file: &Place, report: &mut Report) -> Vec<Field> {
        let mut rest = self.text.trim_start();
        let mut fields = Vec::new();
        while !rest.is_empty() {
            let offset = self.text.len() - rest.len();
            let at = file.on_line(self.number + self.breaks.partition_point(|&at| at <= offset));
            let (key, after) = split_while(rest, |c| c != '=' && !c.is_whitespace());
            let Some(after) = after.trim_start().strip_prefix('=') else {
                report.conflict(&at, format!("`{key:.100}` is not KEY=VALUE, and is skipped"));
                // Prose gets one entry, not one for each word.
                rest = if after.contains('=') { after.trim_start() } else { "" };
                continue;
            };
            let (value, after) = value(after);
            fields.push(Field { at, key: key.into(), value: value.into() });
            rest = after.trim_start();
        }
        fields
    }
}

/// The value that follows an `=`, and the text after it.
fn value(text: &str) -> (&str, &str) {
    let trimmed = text.trim_start();
    if let Some(quoted) = trimmed.strip_prefix('"') {
        return quoted.split_once('"').unwrap_or((quoted, ""));
    }
    let (word, after) = split_while(trimmed, |c| !c.is_whitespace());
    let is_next_field = trimmed.len() < text.len() && word.contains('=');
    if is_next_field { ("", text) } else { (word, after) }
}
