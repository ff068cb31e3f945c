//! Options as GNU's `getopt_long` reads them, unique prefixes included.

use super::Fault;
use crate::prelude::*;
use crate::text::split_optional;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Parsed {
    /// The options by long name, in the order given. One without a value has an empty one.
    pub options: Vec<(&'static str, String)>,
    /// The positions of the words that are no options.
    pub operands: Vec<usize>,
}

#[derive(Clone, Copy)]
struct Entry {
    name: &'static str,
    spelling: &'static str,
    short: Option<char>,
    /// `=` if the option needs a value, and `?` if it may have one.
    takes: Option<char>,
    /// Slurm 22.05 lacks the option, so it must not spoil an abbreviation that works there.
    is_extra: bool,
}

/// An entry is `name/x=`, with a short form `x`; `=` needs a value and `?` may have one.
/// `other>name` is another spelling, and a `+` in front marks an option that Slurm 22.05 lacks.
/// The first operand ends the options if `stops`.
pub fn getopt(
    table: &[&'static str],
    words: &[impl AsRef<str>],
    stops: bool,
) -> Result<Parsed, Fault> {
    let entries: Vec<Entry> =
        table.iter().flat_map(|list| list.split_whitespace()).map(entry).collect();
    let mut parsed = Parsed::default();
    let mut rest = words.iter().map(AsRef::as_ref).enumerate();
    while let Some((at, word)) = rest.next() {
        let mut next = || rest.next().map(|(_, value)| String::from(value));
        if word == "--" {
            break;
        } else if let Some(long) = word.strip_prefix("--") {
            parsed.options.push(long_option(&entries, long, next)?);
        } else if let Some(shorts) = word.strip_prefix('-').filter(|shorts| !shorts.is_empty()) {
            let mut shorts = shorts.chars();
            while let Some(short) = shorts.next() {
                let found = entries.iter().find(|entry| entry.short == Some(short));
                let found = found.ok_or_else(|| misuse(format!("invalid option -- '{short}'")))?;
                let value = match found.takes {
                    None => String::new(),
                    Some('=') if shorts.as_str().is_empty() => next().ok_or_else(|| {
                        misuse(format!("option requires an argument -- '{short}'"))
                    })?,
                    Some(_) => shorts.by_ref().collect(),
                };
                parsed.options.push((found.name, value));
            }
        } else if word.starts_with(['–', '—', '−']) {
            let why = "begins with an en dash or the like, as pasted from a web page; type hyphens";
            return Err(Fault::new(255, format!("`{word}` {why}")));
        } else {
            parsed.operands.push(at);
            if stops {
                break;
            }
        }
    }
    parsed.operands.extend(rest.map(|(at, _)| at));
    Ok(parsed)
}

pub fn names(list: &'static str) -> impl Iterator<Item = &'static str> {
    list.split_whitespace().map(|text| entry(text).name)
}

/// An option of the table: its name, and the `=` or `?` of its entry, if it has one.
pub(super) fn find(table: &[&'static str], name: &str) -> Option<(&'static str, Option<char>)> {
    let mut entries = table.iter().flat_map(|list| list.split_whitespace()).map(entry);
    entries.find(|entry| entry.name == name).map(|entry| (entry.name, entry.takes))
}

/// Each option of the list as `--help` shows it, such as `-A|--account=VALUE`.
pub fn spellings(list: &'static str) -> impl Iterator<Item = String> {
    list.split_whitespace().map(entry).map(|Entry { spelling, short, takes, .. }| {
        let short = short.map_or(String::new(), |short| format!("-{short}|"));
        format!("{short}--{spelling}{}", if takes == Some('=') { "=VALUE" } else { "" })
    })
}

fn entry(text: &'static str) -> Entry {
    let (is_extra, text) = (text.starts_with('+'), text.trim_start_matches('+'));
    let (text, takes) =
        text.strip_suffix(['=', '?']).map_or((text, None), |bare| (bare, text.chars().last()));
    let (text, short) = split_optional(text, '/');
    let (spelling, name) = text.split_once('>').unwrap_or((text, text));
    Entry { name, spelling, short: short.and_then(|short| short.chars().next()), takes, is_extra }
}

fn long_option(
    entries: &[Entry],
    word: &str,
    next: impl FnOnce() -> Option<String>,
) -> Result<(&'static str, String), Fault> {
    let (typed, value) = split_optional(word, '=');
    let matches = |entry: &&Entry| !typed.is_empty() && entry.spelling.starts_with(typed);
    let mut candidates: Vec<&Entry> = entries.iter().filter(matches).collect();
    if let Some(exact) = candidates.iter().find(|entry| entry.spelling == typed) {
        candidates = vec![exact];
    } else if candidates.iter().any(|entry| !entry.is_extra) {
        candidates.retain(|entry| !entry.is_extra);
    }
    let found =
        *candidates.first().ok_or_else(|| misuse(format!("unrecognized option '--{word}'")))?;
    if candidates.iter().any(|other| other.name != found.name) {
        let all: BTreeSet<String> = candidates.iter().map(|entry| entry.spelling.into()).collect();
        let all: String = all.iter().map(|spelling| format!(" '--{spelling}'")).collect();
        return Err(misuse(format!("option '--{word}' is ambiguous; possibilities:{all}")));
    }
    let value = match (found.takes, value) {
        (None, Some(_)) => {
            return Err(misuse(format!("option '--{}' doesn't allow an argument", found.spelling)));
        }
        (Some('='), None) => next()
            .ok_or_else(|| misuse(format!("option '--{}' requires an argument", found.spelling)))?,
        (_, value) => value.unwrap_or_default().into(),
    };
    Ok((found.name, value))
}

fn misuse(line: String) -> Fault {
    Fault { status: 255, lines: vec![line] }
}

impl Parsed {
    pub fn has(&self, name: &str) -> bool {
        self.last(name).is_some()
    }

    pub fn last(&self, name: &str) -> Option<&str> {
        self.options.iter().rfind(|(given, _)| *given == name).map(|(_, value)| &**value)
    }

    /// The items of an option that takes a list, however often it is given; `None` if it never is.
    pub fn list(&self, name: &str) -> Option<Vec<&str>> {
        let values = self.options.iter().filter(|(given, _)| *given == name);
        self.has(name).then(|| values.flat_map(|(_, value)| super::split_list(value)).collect())
    }
}
