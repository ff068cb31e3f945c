//! Plain text: decoding a file however it was saved, splitting and hashing.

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

/// The 64-bit FNV-1a hash, which is the same on every machine and in every run.
pub(crate) fn fnv1a(bytes: impl Iterator<Item = u8>) -> u64 {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    bytes.fold(0xcbf2_9ce4_8422_2325, step)
}
