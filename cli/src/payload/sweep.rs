//! A sweep: one command with `{KEY}`s in it, and the values that each task puts in their place.
//!
//! The tasks are indexed from 0 over all combinations, with the last key changing fastest.
//! `--each` is a sweep over one key, whose values are the file's lines.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use anyhow::{Result, ensure};

use super::{CommandLine, MAX_COMMAND_BYTES, is_plain_word};

/// The key of `--each`.
pub const LINE_KEY: &str = "command";
/// A submission must fit in one message.
pub const MAX_SWEEP_BYTES: usize = 14 << 20;
const MAX_KEYS: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Axis {
    pub key: String,
    pub values: Vec<String>,
}

/// One task's value for each key, in the order in which the keys were given.
pub type Params = Vec<(String, String)>;

/// Which value of each axis a task takes, given how many each has.
pub fn positions(counts: impl DoubleEndedIterator<Item = usize>, index: u32) -> Vec<usize> {
    let mut rest = index as usize;
    let mut positions = Vec::new();
    for count in counts.rev().map(|count| count.max(1)) {
        positions.insert(0, rest % count);
        rest /= count;
    }
    positions
}

/// The number of combinations, or `None` if it is past counting.
pub fn task_count(axes: &[Axis]) -> Option<u32> {
    axes.iter().try_fold(1u32, |count, axis| count.checked_mul(axis.values.len().try_into().ok()?))
}

/// Each task's parameters. Without axes there is one task, which has none.
pub fn tasks(axes: &[Axis]) -> impl Iterator<Item = Params> {
    (0..task_count(axes).unwrap_or(u32::MAX)).map(|index| {
        let at = positions(axes.iter().map(|axis| axis.values.len()), index);
        axes.iter().zip(at).map(|(axis, at)| (axis.key.clone(), axis.values[at].clone())).collect()
    })
}

pub(super) fn size(axes: &[Axis]) -> usize {
    let texts = axes.iter().flat_map(|axis| axis.values.iter().chain([&axis.key]));
    texts.map(|text| text.len() + 1).sum()
}

pub(super) fn check(axes: &[Axis], command: &CommandLine) -> Result<()> {
    ensure!(axes.len() <= MAX_KEYS, "a grid has at most {MAX_KEYS} keys");
    ensure!(size(axes) <= MAX_SWEEP_BYTES, "a sweep holds at most 14M of text; submit several");
    let mut largest = 0usize;
    for Axis { key, values } in axes {
        ensure!(!values.is_empty(), "a key of the grid has no values");
        let texts = command.words.iter().chain(command.files());
        let uses = texts.flat_map(|text| placeholders(text)).filter(|(_, used)| used == key);
        let longest = values.iter().map(String::len).max().unwrap_or(0);
        largest = largest.saturating_add(longest.saturating_mul(uses.count()));
    }
    ensure!(largest <= MAX_COMMAND_BYTES, "a task's command line is at most 512K");
    Ok(())
}

pub fn is_key(text: &str) -> bool {
    text.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && text.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c))
}

/// Each `{KEY}` in a word, and where it stands. `${KEY}` is a shell's, or Hydra's.
pub fn placeholders(word: &OsStr) -> impl Iterator<Item = (Range<usize>, &str)> {
    let word = word.as_bytes();
    let openings = (0..word.len()).filter(|&at| word[at] == b'{' && !word[..at].ends_with(b"$"));
    openings.filter_map(|open| {
        let close = open + 1 + word[open + 1..].iter().position(|byte| b"{}".contains(byte))?;
        let key = str::from_utf8(&word[open + 1..close]).ok()?;
        (word[close] == b'}' && is_key(key)).then_some((open..close + 1, key))
    })
}

/// Replaces the keys in one pass, so that a value is never read again. `written` gets the word's
/// own text since the last key, and the value.
fn fill(word: &OsStr, params: &Params, mut written: impl FnMut(&[u8], &str) -> String) -> OsString {
    let (mut filled, mut done) = (Vec::new(), 0);
    for (place, key) in placeholders(word) {
        let Some((_, value)) = params.iter().find(|(known, _)| known == key) else { continue };
        let before = &word.as_bytes()[done..place.start];
        filled.extend(before);
        filled.extend(written(before, value).bytes());
        done = place.end;
    }
    filled.extend(&word.as_bytes()[done..]);
    OsString::from_vec(filled)
}

/// The pattern of a file's name with a task's values, in which no `%` or backslash is special.
pub fn fill_pattern(pattern: &OsStr, params: &Params) -> OsString {
    fill(pattern, params, |_, value| value.replace('%', "%%").replace('\\', "_"))
}

impl CommandLine {
    /// The command line of the task with these parameters.
    pub fn for_task(mut self, params: &Params) -> CommandLine {
        let word = |(at, word): (usize, &OsString)| {
            if !is_shell_text(&self.words, at) {
                return fill(word, params, |_, value| value.into());
            }
            let mut quoting = Quoting::Bare;
            fill(word, params, |before, value| {
                quoting = quoting.after(before);
                quoting.literal(value)
            })
        };
        self.words = self.words.iter().enumerate().map(word).collect();
        for pattern in [&mut self.output, &mut self.errors, &mut self.input].into_iter().flatten() {
            *pattern = fill_pattern(pattern, params);
        }
        self
    }
}

/// Whether this word is text for a shell, as after `bash -lc`. A word that is one key and nothing
/// else is not: there the values are meant as commands.
pub fn is_shell_text(words: &[OsString], at: usize) -> bool {
    let is_shell = |word: &OsString| {
        let name = Path::new(word).file_name().unwrap_or_default();
        ["sh", "bash", "dash", "ksh", "zsh"].iter().any(|shell| name == *shell)
    };
    let is_text_of = |shell: usize| {
        is_shell(&words[shell]) && text_among(&words[shell + 1..]) == Some(at - shell - 1)
    };
    (at.saturating_sub(32)..at).any(is_text_of)
        && placeholders(&words[at]).next().is_none_or(|(place, _)| place.len() < words[at].len())
}

/// Which of a shell's arguments is its text: with `-c`, the first that is no option.
fn text_among(arguments: &[OsString]) -> Option<usize> {
    let (mut has_text, mut at) = (false, 0);
    loop {
        at += match arguments.get(at)?.as_bytes() {
            b"--" | b"-" => return has_text.then_some(at + 1),
            b"--rcfile" | b"--init-file" => 2,
            [b'-', b'-', ..] => 1,
            [b'-' | b'+', letters @ ..] => {
                has_text |= letters.contains(&b'c');
                1 + letters.iter().filter(|letter| b"oO".contains(letter)).count()
            }
            _ => return has_text.then_some(at),
        };
    }
}

/// The keys that stand where Rota cannot tell how a shell would read a value.
pub fn unquotable_keys(words: &[OsString]) -> Vec<&str> {
    let mut keys = Vec::new();
    for (_, word) in words.iter().enumerate().filter(|&(at, _)| is_shell_text(words, at)) {
        let (mut quoting, mut done) = (Quoting::Bare, 0);
        for (place, key) in placeholders(word) {
            quoting = quoting.after(&word.as_bytes()[done..place.start]);
            done = place.end;
            if quoting == Quoting::Unknown {
                keys.push(key);
            }
        }
    }
    keys
}

/// The quotes that are open at some point of a shell's text.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Quoting {
    Bare,
    Single,
    Double,
    /// After a substitution, a comment or a here-document, which have rules of their own.
    Unknown,
}

impl Quoting {
    fn after(mut self, mut text: &[u8]) -> Quoting {
        use Quoting::{Bare, Double, Single, Unknown};
        while !text.is_empty() {
            let (next, length) = match (self, text) {
                (Single, [b'\'', ..]) | (Double, [b'"', ..]) => (Bare, 1),
                (Single | Unknown, _) => (self, 1),
                (_, [b'\\', _, ..]) => (self, 2),
                (_, [b'\\'] | [b'`', ..] | [b'$', b'(', ..]) => (Unknown, 1),
                (Bare, [b'#', ..] | [b'<', b'<', ..] | [b'$', b'\'', ..]) => (Unknown, 1),
                (Bare, [b'\'', ..]) => (Single, 1),
                (Bare, [b'"', ..]) => (Double, 1),
                _ => (self, 1),
            };
            (self, text) = (next, &text[length..]);
        }
        self
    }

    /// What makes a shell read just this value here.
    fn literal(self, value: &str) -> String {
        let escaped = value.replace('\'', r"'\''");
        match self {
            _ if is_plain_word(value) => value.into(),
            Quoting::Single => escaped,
            Quoting::Double => format!("\"'{escaped}'\""),
            Quoting::Bare | Quoting::Unknown => format!("'{escaped}'"),
        }
    }
}
