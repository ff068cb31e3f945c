//! Frames: four bytes of length, then a value in its frozen form.

use std::io::{self, ErrorKind, Read, Write};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::formats::{self, Format};

pub const MAX_FRAME_BYTES: usize = 16 << 20;
/// Room for a longer frame is made only as its bytes arrive.
const TRUSTED_LENGTH: usize = 16 << 10;

pub fn encode(value: &impl Format) -> io::Result<Vec<u8>> {
    let mut frame = formats::encode(value, vec![0; 4]);
    let length = checked(frame.len() - 4, MAX_FRAME_BYTES)? as u32;
    frame[..4].copy_from_slice(&length.to_le_bytes());
    Ok(frame)
}

pub fn write(mut to: impl Write, value: &impl Format) -> io::Result<()> {
    to.write_all(&encode(value)?)
}

pub fn read<T: Format>(mut from: impl Read) -> io::Result<T> {
    let mut header = [0; 4];
    from.read_exact(&mut header)?;
    let length = checked(u32::from_le_bytes(header) as usize, MAX_FRAME_BYTES)?;
    let mut body = Vec::with_capacity(length.min(TRUSTED_LENGTH));
    if from.take(length as u64).read_to_end(&mut body)? < length {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    decode(&body)
}

pub async fn write_async(mut to: impl AsyncWrite + Unpin, value: &impl Format) -> io::Result<()> {
    to.write_all(&encode(value)?).await?;
    to.flush().await
}

pub async fn read_async<T: Format>(from: impl AsyncRead + Unpin) -> io::Result<T> {
    read_at_most(from, MAX_FRAME_BYTES).await
}

pub async fn read_at_most<T: Format>(from: impl AsyncRead + Unpin, max: usize) -> io::Result<T> {
    let frame = read_raw(from, max).await?;
    decode(&frame[4..])
}

/// A whole frame with its header, to be passed on.
pub async fn read_raw(mut from: impl AsyncRead + Unpin, max: usize) -> io::Result<Vec<u8>> {
    let length = from.read_u32_le().await?;
    let mut frame = Vec::with_capacity(4 + TRUSTED_LENGTH.min(length as usize));
    frame.extend(length.to_le_bytes());
    match from.take(checked(length as usize, max)? as u64).read_to_end(&mut frame).await? {
        read if read < length as usize => Err(ErrorKind::UnexpectedEof.into()),
        _ => Ok(frame),
    }
}

fn checked(length: usize, max: usize) -> io::Result<usize> {
    if length > max {
        let why = format!("a message of {length} bytes is too large; the most is {max}");
        return Err(io::Error::new(ErrorKind::InvalidData, why));
    }
    Ok(length)
}

/// Fields that a later release has added are passed over.
pub fn decode<T: Format>(body: &[u8]) -> io::Result<T> {
    formats::decode(body)
        .map(|thawed| thawed.value)
        .ok_or_else(|| io::Error::new(ErrorKind::InvalidData, "a message is garbled"))
}
