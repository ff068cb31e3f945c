//! Writes TOML as a person would: with comments, short lines and host lists.

use crate::hostlist::natural_order;
use crate::prelude::*;

const WIDEST: usize = 100;

pub(super) struct Table {
    above: String,
    header: String,
    body: String,
}

impl Table {
    pub fn new(header: &str) -> Table {
        Table { above: String::new(), header: header.into(), body: String::new() }
    }

    pub fn named(kind: &str, name: &str) -> Table {
        Table::new(&format!("{kind}.{}", key(name)))
    }

    /// Puts a line of comment above the header.
    pub fn comment(&mut self, line: &str) {
        self.above += &format!("# {line}\n");
    }

    /// `value` is TOML already.
    pub fn set(&mut self, key: &str, value: impl Display) {
        self.body += &format!("{key} = {value}\n");
    }

    pub fn set_text(&mut self, key: &str, text: Option<impl Display>) {
        text.into_iter().for_each(|text| self.set(key, quoted(text)));
    }

    pub fn set_list(&mut self, key: &str, texts: impl IntoIterator<Item: Display>) {
        self.set_array(key, texts.into_iter().map(quoted).collect());
    }

    /// An empty array is not written.
    pub fn set_array(&mut self, key: &str, values: Vec<String>) {
        let line = format!("[{}]", values.join(", "));
        if key.len() + " = ".len() + line.len() > WIDEST {
            self.set(key, format!("[\n    {},\n]", values.join(",\n    ")));
        } else if !values.is_empty() {
            self.set(key, line);
        }
    }

    pub fn body(&self) -> &str {
        &self.body
    }

    pub fn with_header(self, header: Table) -> Table {
        Table { body: self.body, ..header }
    }

    pub fn if_filled(self) -> Option<Table> {
        (!self.body.is_empty()).then_some(self)
    }

    pub fn text(&self) -> String {
        format!("\n{}[{}]\n{}", self.above, self.header, self.body)
    }
}

pub(super) fn quoted(text: impl Display) -> String {
    let escaped = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c.is_control() => format!("\\u{:04x}", u32::from(c)),
        _ => c.into(),
    };
    format!("\"{}\"", text.to_string().chars().map(escaped).collect::<String>())
}

pub(super) fn key(name: &str) -> String {
    let bare = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if bare && !name.is_empty() { name.into() } else { quoted(name) }
}

pub(super) fn inline<'a>(pairs: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let pairs = pairs.into_iter().map(|(name, value)| format!("{} = {value}", key(name)));
    format!("{{ {} }}", pairs.collect::<Vec<_>>().join(", "))
}

/// The names as `gpu[01-03,08],login`.
pub(super) fn host_list(names: &[String]) -> String {
    let mut names: Vec<&str> = names.iter().map(String::as_str).collect();
    names.sort_by(|a, b| natural_order(a, b));
    names.dedup();
    let numbered: Vec<_> = names.into_iter().map(stem_and_digits).collect();
    let alike = numbered.chunk_by(|a, b| a.0 == b.0 && !a.1.is_empty() && !b.1.is_empty());
    let pattern = |group: &[(&str, &str)]| match group {
        [(stem, digits)] => format!("{stem}{digits}"),
        _ => format!("{}[{}]", group[0].0, ranges(group.iter().map(|name| name.1))),
    };
    alike.map(pattern).collect::<Vec<_>>().join(",")
}

fn stem_and_digits(name: &str) -> (&str, &str) {
    let (stem, digits) = name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len());
    if digits.parse::<u32>().is_ok() { (stem, digits) } else { (name, "") }
}

fn ranges<'a>(numbers: impl Iterator<Item = &'a str>) -> String {
    let mut runs: Vec<(&str, &str)> = Vec::new();
    for number in numbers {
        // A range pads every number to the width of its first.
        let follows = |(low, high): &(&str, &str)| {
            high.parse::<u64>().is_ok_and(|high| format!("{:01$}", high + 1, low.len()) == number)
        };
        match runs.last_mut().filter(|run| follows(run)) {
            Some(run) => run.1 = number,
            None => runs.push((number, number)),
        }
    }
    let range =
        |(low, high): (&str, &str)| if low == high { low.into() } else { format!("{low}-{high}") };
    runs.into_iter().map(range).collect::<Vec<_>>().join(",")
}
