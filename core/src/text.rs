//! The text of a file that someone hands to Rota, however it was saved.

use crate::prelude::*;

/// `None` if it is not text.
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

/// Without a byte order mark, and with each line ending in LF.
pub fn plain_lines(text: &str) -> Cow<'_, str> {
    let text = text.trim_start_matches('\u{feff}');
    if text.contains('\r') {
        text.replace("\r\n", "\n").replace('\r', "\n").into()
    } else {
        text.into()
    }
}
