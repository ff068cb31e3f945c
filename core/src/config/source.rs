//! TOML text in layers (a file, then `--config`, then each `--set`), with errors that name the
//! layer and the line.
//!
//! Each layer is parsed behind padding as long as all the earlier ones, so a byte offset tells
//! its layer even after the tables are merged.

use core::ops::Range;

use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use super::misplaced::home_of;
use crate::prelude::*;
use crate::words::{is_slip, nearest, printable};

#[derive(Clone, Default)]
pub struct Source {
    layers: Vec<Layer>,
}

#[derive(Clone, Debug)]
struct Layer {
    name: String,
    is_file: bool,
    offset: usize,
    padded: String,
    line_starts: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {message}")]
pub struct ConfigError {
    /// Where the fault is, as `rota.toml, line 12`.
    pub place: String,
    pub message: String,
}

impl Source {
    pub fn new(name: &str, text: &str) -> Source {
        let mut source = Source::default();
        source.overlay(name, text);
        source
    }

    /// Lays a file over what is there. Tables merge; any other value replaces the old one.
    pub fn overlay(&mut self, name: &str, text: &str) {
        self.push(name.into(), text, true);
    }

    /// Lays one `KEY=VALUE` over what is there. A value that is not TOML is taken as a string.
    pub fn set(&mut self, assignment: &str) -> Result<(), ConfigError> {
        let place = format!("--set {assignment}");
        let Some((key, value)) = assignment.split_once('=') else {
            let message = "write KEY=VALUE, as in scheduler.backfill=none".into();
            return Err(ConfigError { place, message });
        };
        let value = value.trim();
        let is_toml = DeValue::parse(value).is_ok_and(|value| !value.get_ref().is_datetime());
        let value = if is_toml { value.into() } else { serde_json::Value::from(value).to_string() };
        self.push(place, &format!("{key} = {value}"), false);
        Ok(())
    }

    /// The text of each layer, lowest first.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.layers.iter().map(|layer| &layer.padded[layer.offset..])
    }

    fn push(&mut self, name: String, text: &str, is_file: bool) {
        let offset = self.layers.last().map_or(0, |layer| layer.padded.len() + 1);
        let padded = " ".repeat(offset) + &crate::text::plain_lines(text);
        let line_starts = padded.match_indices('\n').map(|(at, _)| at + 1).collect();
        self.layers.push(Layer { name, is_file, offset, padded, line_starts });
    }

    pub(crate) fn read<T: DeserializeOwned>(&self) -> Result<T, ConfigError> {
        T::deserialize(Deserializer::from(Spanned::new(0..0, self.tree()?)))
            .map_err(|error| self.explain(&error))
    }

    pub(crate) fn tree(&self) -> Result<DeTable<'_>, ConfigError> {
        let mut merged = DeTable::new();
        for layer in &self.layers {
            let table = DeTable::parse(&layer.padded).map_err(|error| self.explain(&error))?;
            merge(&mut merged, table.into_inner());
        }
        Ok(merged)
    }

    /// Whether the word stands anywhere in the text, which is much quicker to tell than a key.
    pub(crate) fn has_word(&self, word: &str) -> bool {
        self.layers.iter().any(|layer| layer.padded.contains(word))
    }

    pub(crate) fn error(&self, at: Range<usize>, message: impl Display) -> ConfigError {
        ConfigError { place: self.place(at), message: printable(&message.to_string()) }
    }

    /// Converts an optional value of the file. An error is placed at the value's line.
    pub(super) fn convert<T, U, E: Display>(
        &self,
        value: &Option<Spanned<T>>,
        convert: impl FnOnce(&T) -> Result<U, E>,
    ) -> Result<Option<U>, ConfigError> {
        let Some(value) = value else { return Ok(None) };
        convert(value.get_ref()).map(Some).map_err(|why| self.error(value.span(), why))
    }

    pub(crate) fn place(&self, at: Range<usize>) -> String {
        match self.layer(at.start) {
            Some(layer) if layer.is_file => {
                let line = 1 + layer.line_starts.partition_point(|&start| start <= at.start);
                format!("{}, line {line}", layer.name)
            }
            Some(layer) => layer.name.clone(),
            None => "the configuration".into(),
        }
    }

    /// The name of the file that holds this place; empty for a setting that is in no file.
    pub(crate) fn file_at(&self, at: Range<usize>) -> String {
        let file = self.layer(at.start).filter(|layer| layer.is_file);
        file.map_or(String::new(), |layer| layer.name.clone())
    }

    fn layer(&self, offset: usize) -> Option<&Layer> {
        self.layers.iter().rfind(|layer| layer.offset <= offset)
    }

    fn explain(&self, error: &toml::de::Error) -> ConfigError {
        let at = error.span().unwrap_or(0..0);
        let message = error.message();
        let mut quoted = message.split('`').skip(1).step_by(2);
        if message.starts_with("unknown field")
            && let Some(key) = quoted.next()
            && let Some(known) = nearest(key, quoted)
        {
            let hint = match home_of(key).filter(|_| !is_slip(key, known)) {
                Some(home) => format!(" in this table; it belongs {home}"),
                None => format!("; the nearest known is `{known}`"),
            };
            return self.error(at, format!("unknown key `{key}`{hint}"));
        }
        let message = (message.replace("unknown variant", "unknown value"))
            .replace("missing field", "missing key")
            .replace("expected u32", "expected a whole number");
        let text = self.layer(at.start).map(|layer| &layer.padded);
        let at_fault = text.and_then(|text| text.get(at.start..));
        if at_fault.is_some_and(|text| text.starts_with(['“', '”', '‘', '’'])) {
            return self.error(at, "these quotes are curly; type straight ones (\")");
        }
        let line = text.and_then(|text| text.get(..at.start)?.rsplit('\n').next());
        let odd_space =
            |text: &str| text.split('\n').next().is_some_and(|line| line.contains('\u{a0}'));
        let pasted = line.into_iter().chain(at_fault).any(odd_space);
        let hint = if pasted { " (this line has a no-break space; retype it)" } else { "" };
        self.error(at, message + hint)
    }
}

impl ConfigError {
    pub fn line(&self) -> Option<usize> {
        self.place.rsplit_once(", line ")?.1.parse().ok()
    }
}

fn merge<'a>(into: &mut DeTable<'a>, from: DeTable<'a>) {
    for (key, value) in from {
        let span = value.span();
        match (into.get_mut(key.get_ref().as_ref()).map(Spanned::get_mut), value.into_inner()) {
            (Some(DeValue::Table(old)), DeValue::Table(new)) => merge(old, new),
            (_, value) => {
                into.remove(key.get_ref().as_ref());
                into.insert(key, Spanned::new(span, value));
            }
        }
    }
}
