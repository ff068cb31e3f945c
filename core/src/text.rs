//! Plain text: decoding a file however it was saved, splitting, matching and hashing.

use crate::prelude::*;

/// Reads UTF-16, UTF-8 or Latin-1. `None` if the bytes are not text.
pub fn decode(bytes: Vec<u8>) -> Option<String> {
    let text = from_utf16(&bytes).unwrap_or_else(|| from_utf8_or_latin1(bytes));
    (!text.contains('\0')).then_some(text)
}

/// The text, if a byte order mark says that it is UTF-16, as PowerShell writes it.
pub fn from_utf16(bytes: &[u8]) -> Option<String> {
    let unit = match bytes {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return None,
    };
    let units: Vec<u16> = bytes[2..].chunks_exact(2).map(|pair| unit([pair[0], pair[1]])).collect();
    Some(String::from_utf16_lossy(&units))
}

fn from_utf8_or_latin1(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes)
        .unwrap_or_else(|bad| bad.as_bytes().iter().copied().map(char::from).collect())
}

/// The text without a byte order mark, and with each line ending in LF.
pub fn plain_lines(text: &str) -> Cow<'_, str> {
    let text = text.trim_start_matches('\u{feff}');
    if text.contains('\r') {
        text.replace("\r\n", "\n").replace('\r', "\n").into()
    } else {
        text.into()
    }
}

/// The text before the first `mark`, and the text after that mark if there is one.
pub(crate) fn split_optional(text: &str, mark: char) -> (&str, Option<&str>) {
    text.split_once(mark).map_or((text, None), |(before, after)| (before, Some(after)))
}

/// The leading characters that are `wanted`, and the rest.
pub(crate) fn split_while(text: &str, wanted: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !wanted(c)).unwrap_or(text.len()))
}

/// Splits at the commas that are outside brackets, so `a[1,3],b` has two items.
pub(crate) fn split_outside_brackets(list: &str) -> impl Iterator<Item = &str> {
    let mut inside = false;
    list.split(move |c| {
        inside = (inside || c == '[') && c != ']';
        c == ',' && !inside
    })
}

/// Whether all of `text` matches a shell's pattern with `*`, `?`, `[a-z]` and `[!a-z]`. This takes
/// at most the product of their lengths in steps, since only the last `*` is ever tried again.
pub fn matches_glob(mut pattern: &str, mut text: &str) -> bool {
    let mut last_star = None;
    loop {
        if let Some(rest) = pattern.strip_prefix('*') {
            pattern = rest;
            last_star = Some((rest, text.chars()));
            continue;
        }
        let mut chars = text.chars();
        let Some(next) = chars.next() else { return pattern.is_empty() };
        if let Some(rest) = after_match(pattern, next) {
            (pattern, text) = (rest, chars.as_str());
        } else if let Some((after_star, unmatched)) = &mut last_star {
            unmatched.next();
            (pattern, text) = (after_star, unmatched.as_str());
        } else {
            return false;
        }
    }
}

/// The rest of the pattern, if its first item matches the character.
fn after_match(pattern: &str, wanted: char) -> Option<&str> {
    let Some((class, rest)) = split_class(pattern) else {
        return pattern.strip_prefix([wanted, '?']);
    };
    let excluded = class.strip_prefix(['!', '^']);
    let mut members = excluded.unwrap_or(class).chars();
    let mut is_member = false;
    while let Some(low) = members.next() {
        let mut high = low;
        if let Some(end) = members.as_str().strip_prefix('-').and_then(|end| end.chars().next()) {
            high = end;
            members.nth(1);
        }
        is_member |= (low..=high).contains(&wanted);
    }
    (is_member != excluded.is_some()).then_some(rest)
}

/// What a leading `[..]` holds, and what follows it. A `]` that comes first is a member.
fn split_class(pattern: &str) -> Option<(&str, &str)> {
    let inside = pattern.strip_prefix('[')?;
    let first = usize::from(inside.starts_with(['!', '^']));
    let (end, _) = inside.match_indices(']').find(|&(at, _)| at > first)?;
    Some((&inside[..end], &inside[end + 1..]))
}

/// The 64-bit FNV-1a hash, which is the same on every machine and in every run.
pub(crate) fn fnv1a(bytes: impl Iterator<Item = u8>) -> u64 {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    bytes.fold(0xcbf2_9ce4_8422_2325, step)
}

#[cfg(test)]
#[test]
fn globs_match_as_in_a_shell() {
    for pattern in
        ["*", "lr-é1", "lr*", "*1", "l**-*1*", "lr-??", "lr[a-]é[0-9]", "[]l]r-[!a-z][^2]"]
    {
        assert!(matches_glob(pattern, "lr-é1"), "{pattern}");
    }
    for pattern in ["", "lr", "r*", "*é", "lr-???", "lr-é[2-9]", "[!l]*", "[l*", "lr-é1[", "[]*"]
    {
        assert!(!matches_glob(pattern, "lr-é1"), "{pattern}");
    }
    assert!(matches_glob("a[*", "a[1]"));
    assert!(!matches_glob(&"*a".repeat(100), &("a".repeat(200) + "b")));
}
