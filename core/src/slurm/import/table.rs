//! Writes TOML as a person would: with comments, short lines and host lists.

use crate::hostlist::{compress, natural_order};
use crate::prelude::*;

const MAX_WIDTH: usize = 100;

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

    /// Adds a key. `value` must be TOML already.
    pub fn set(&mut self, key: &str, value: impl Display) {
        self.body += &format!("{key} = {value}\n");
    }

    pub fn set_number(&mut self, key: &str, number: Option<u32>) {
        if let Some(number) = number {
            self.set(key, number);
        }
    }

    pub fn set_text(&mut self, key: &str, text: Option<impl Display>) {
        if let Some(text) = text {
            self.set(key, quoted(text));
        }
    }

    pub fn set_list(&mut self, key: &str, texts: impl IntoIterator<Item: Display>) {
        self.set_array(key, texts.into_iter().map(quoted).collect());
    }

    /// An empty array is not written.
    pub fn set_array(&mut self, key: &str, values: Vec<String>) {
        let line = format!("[{}]", values.join(", "));
        if key.len() + " = ".len() + line.len() > MAX_WIDTH {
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

/// The names, sorted, as `gpu[01-03,08],login`.
pub(super) fn host_list(names: &[String]) -> String {
    let mut names: Vec<&str> = names.iter().map(String::as_str).collect();
    names.sort_by(|a, b| natural_order(a, b));
    names.dedup();
    compress(&names)
}
