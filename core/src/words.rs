//! Small helpers for the sentences that people read.

use crate::prelude::*;

/// The name of a user, job, node or the like. Cheap to copy, since many jobs share one.
pub type Name = Arc<str>;

/// `1 GPU`, `2 GPUs`.
pub fn counted(count: impl TryInto<i64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(i64::MAX);
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `a`, `a and b`, `a, b and c`; a long list ends in `and 12 more`.
pub fn listed<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 8;
    let mut items = items.into_iter();
    let mut words: Vec<String> = items.by_ref().take(SHOWN).map(|item| item.to_string()).collect();
    match items.count() {
        0 => {}
        more => words.push(format!("{more} more")),
    }
    match words.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => words.concat(),
    }
}

/// `job 1`, `jobs 1 and 2`.
pub fn enumerated<T: Display>(noun: &str, items: impl IntoIterator<Item = T>) -> String {
    let items: Vec<T> = items.into_iter().collect();
    format!("{noun}{} {}", if items.len() == 1 { "" } else { "s" }, listed(items))
}

/// Text from outside, with each character that could steer a terminal replaced.
pub fn printable(text: &str) -> String {
    if text.contains(steers_terminal) { text.replace(steers_terminal, "?") } else { text.into() }
}

fn steers_terminal(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The known word that takes the fewest edits to reach from `word`.
pub(crate) fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word: Vec<char> = word.to_lowercase().chars().take(64).collect();
    known.into_iter().min_by_key(|candidate| edit_distance(&word, &candidate.to_lowercase()))
}

/// Ends a message about an unknown name with the nearest known one, if there is any.
pub(crate) fn suggestion<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    nearest(word, known).map_or_else(String::new, |name| format!("; the nearest is `{name}`"))
}

/// Whether one slip of the fingers could have made `word` of `known`.
pub(crate) fn is_slip(word: &str, known: &str) -> bool {
    edit_distance(&word.chars().take(64).collect::<Vec<_>>(), known) <= 1
}

fn edit_distance(from: &[char], to: &str) -> usize {
    let mut row: Vec<usize> = (0..=from.len()).collect();
    for wanted in to.chars() {
        let mut diagonal = row[0];
        row[0] += 1;
        for (i, &had) in from.iter().enumerate() {
            let cost = (diagonal + usize::from(had != wanted)).min(row[i] + 1).min(row[i + 1] + 1);
            diagonal = core::mem::replace(&mut row[i + 1], cost);
        }
    }
    row[from.len()]
}

/// Serialises a type as its text, so that decoding checks it as parsing does.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.serialize_str(&self.to_string())
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use serde_as_text;

/// Declares an enum whose variants each have one fixed word, in files, JSON and on the screen.
macro_rules! worded_enum {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal),+ $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum $name {
            $($(#[$doc])* #[serde(rename = $word)] $variant),+
        }

        impl $name {
            pub const WORDS: &[&str] = &[$($word),+];
        }

        impl Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $word),+ })
            }
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match &*text.to_ascii_lowercase() {
                    $($word => Ok(Self::$variant),)+
                    _ => Err(format!("`{text}` is not one of {}", Self::WORDS.join(", "))),
                }
            }
        }
    };
}
pub(crate) use worded_enum;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_read_as_prose() {
        assert_eq!(listed([1]), "1");
        assert_eq!([enumerated("job", [1]), enumerated("job", [1, 2])], ["job 1", "jobs 1 and 2"]);
        assert_eq!(listed([1, 2, 3]), "1, 2 and 3");
        assert_eq!(listed(1..=20), "1, 2, 3, 4, 5, 6, 7, 8 and 12 more");
    }

    #[test]
    fn the_nearest_word_is_found() {
        assert_eq!(nearest("bakfill", ["order", "backfill", "grace"]), Some("backfill"));
    }

    #[test]
    fn escapes_are_defused() {
        assert_eq!(printable("a\x1b[2J\u{9b}\n\u{202e}é"), "a?[2J???é");
    }
}
