//! Frames: four bytes of length, then a postcard value.

use std::io::{self, ErrorKind, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt};

const LARGEST_FRAME: usize = 16 << 20;

pub fn encode(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut frame = postcard::to_extend(value, vec![0; 4]).map_err(io::Error::other)?;
    let length = checked(frame.len() - 4)? as u32;
    frame[..4].copy_from_slice(&length.to_le_bytes());
    Ok(frame)
}

pub fn write(mut to: impl Write, value: &impl Serialize) -> io::Result<()> {
    to.write_all(&encode(value)?)
}

pub fn read<T: DeserializeOwned>(mut from: impl Read) -> io::Result<T> {
    let mut header = [0; 4];
    from.read_exact(&mut header)?;
    let (length, mut body) = (checked(u32::from_le_bytes(header) as usize)?, Vec::new());
    from.take(length as u64).read_to_end(&mut body)?;
    decode(&body, length)
}

pub async fn read_async<T: DeserializeOwned>(mut from: impl AsyncRead + Unpin) -> io::Result<T> {
    let (length, mut body) = (checked(from.read_u32_le().await? as usize)?, Vec::new());
    from.take(length as u64).read_to_end(&mut body).await?;
    decode(&body, length)
}

fn checked(length: usize) -> io::Result<usize> {
    match length {
        ..=LARGEST_FRAME => Ok(length),
        _ => Err(io::Error::new(ErrorKind::InvalidData, "a message is at most 16M")),
    }
}

fn decode<T: DeserializeOwned>(body: &[u8], length: usize) -> io::Result<T> {
    if body.len() < length {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    postcard::from_bytes(body)
        .map_err(|_| io::Error::new(ErrorKind::InvalidData, "a message is garbled"))
}
