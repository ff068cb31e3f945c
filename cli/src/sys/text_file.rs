//! Reading the text files that people hand to Rota, however they were saved.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Result, anyhow};
use flate2::read::MultiGzDecoder;

use super::reason;

const MAX_BYTES: u64 = 1 << 30;

/// The file's text. It may be compressed with gzip.
pub fn read(path: &Path) -> Result<String> {
    let failed = |error: io::Error| anyhow!("cannot read {}: {}", path.display(), reason(&error));
    let mut bytes = File::open(path).and_then(read_bounded).map_err(failed)?;
    if bytes.starts_with(&[0x1f, 0x8b]) {
        bytes = read_bounded(MultiGzDecoder::new(&bytes[..])).map_err(failed)?;
    }
    rota_core::text::decode(bytes)
        .ok_or_else(|| anyhow!("{} is not a text file; save it as UTF-8", path.display()))
}

fn read_bounded(from: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match from.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 {
        ..=MAX_BYTES => Ok(bytes),
        _ => Err(io::Error::other("it holds more than 1G")),
    }
}
