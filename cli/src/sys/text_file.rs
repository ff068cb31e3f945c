//! Reading the text files that people hand to Rota, however they were saved.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Result, anyhow, bail};
use flate2::read::MultiGzDecoder;

use super::reason;

const LARGEST: u64 = 1 << 30;

/// The file's text. It may be compressed with gzip.
pub fn read(path: &Path) -> Result<String> {
    let failed = |error: io::Error| anyhow!("cannot read {}: {}", path.display(), reason(&error));
    let mut bytes = File::open(path).and_then(read_bounded).map_err(failed)?;
    if bytes.starts_with(&[0x1f, 0x8b]) {
        bytes = read_bounded(MultiGzDecoder::new(&bytes[..])).map_err(failed)?;
    }
    let text = from_utf16(&bytes).unwrap_or_else(|| from_utf8_or_latin1(bytes));
    if text.contains('\0') {
        bail!("{} is not a text file; save it as UTF-8", path.display());
    }
    Ok(text)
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

fn read_bounded(from: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match from.take(LARGEST + 1).read_to_end(&mut bytes)? as u64 {
        ..=LARGEST => Ok(bytes),
        _ => Err(io::Error::other("it holds more than 1G")),
    }
}
