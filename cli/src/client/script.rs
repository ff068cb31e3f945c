//! Reading a batch script.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::payload::MAX_SCRIPT_BYTES;

/// The script's whole path, or `None` if it came through a pipe.
pub fn whole_path(script: &OsString) -> Option<OsString> {
    Path::new(script).canonicalize().ok().filter(|path| path.is_file()).map(Into::into)
}

pub fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    read(File::open(path)?)
}

/// Reads one byte more than a script may have, so that one that is too long can be refused.
pub fn read(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_SCRIPT_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(as_unix_text(bytes))
}

/// Undoes what an editor on Windows does to a script. A script whose first line ends plainly is
/// left alone, since it may hold data.
fn as_unix_text(bytes: Vec<u8>) -> Vec<u8> {
    let bytes = rota_core::text::from_utf16(&bytes).map_or(bytes, String::into_bytes);
    let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes);
    let first_end = bytes.iter().find(|byte| b"\r\n".contains(byte));
    if first_end != Some(&b'\r') {
        return bytes.into();
    }
    let lines =
        bytes.split(|&byte| byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line));
    let joined = lines.collect::<Vec<_>>().join(&b'\n');
    joined.into_iter().map(|byte| if byte == b'\r' { b'\n' } else { byte }).collect()
}
