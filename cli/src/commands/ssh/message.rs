//! SSH's messages (RFC 4250) and the types of their fields (RFC 4251).

pub const DISCONNECT: u8 = 1;
pub const IGNORE: u8 = 2;
pub const DEBUG: u8 = 4;
pub const SERVICE_REQUEST: u8 = 5;
pub const SERVICE_ACCEPT: u8 = 6;
pub const KEXINIT: u8 = 20;
pub const NEWKEYS: u8 = 21;
pub const KEX_ECDH_INIT: u8 = 30;
pub const KEX_ECDH_REPLY: u8 = 31;
pub const USERAUTH_REQUEST: u8 = 50;
pub const USERAUTH_SUCCESS: u8 = 52;

/// Each field, after its length.
pub fn strings(fields: &[&[u8]]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for field in fields {
        bytes.extend((field.len() as u32).to_be_bytes());
        bytes.extend(*field);
    }
    bytes
}

/// A message whose fields are all strings.
pub fn message(kind: u8, fields: &[&[u8]]) -> Vec<u8> {
    [vec![kind], strings(fields)].concat()
}

/// The strings with which `bytes` begins.
pub fn read_strings<const N: usize>(mut bytes: &[u8]) -> std::io::Result<[&[u8]; N]> {
    let mut fields = [&[][..]; N];
    for field in &mut fields {
        let split = bytes
            .split_first_chunk()
            .and_then(|(length, rest)| rest.split_at_checked(u32::from_be_bytes(*length) as usize));
        (*field, bytes) = split.ok_or_else(garbled)?;
    }
    Ok(fields)
}

/// An unsigned big-endian number as an `mpint`, which is signed and has no needless zeros.
pub fn mpint(number: &[u8]) -> Vec<u8> {
    let digits = &number[number.iter().take_while(|&&byte| byte == 0).count()..];
    let sign: &[u8] = if digits.first() >= Some(&0x80) { &[0] } else { &[] };
    strings(&[&[sign, digits].concat()])
}

pub fn garbled() -> std::io::Error {
    std::io::Error::new(std::io::ErrorKind::InvalidData, "an SSH message is garbled")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_loses_its_leading_zeros_and_stays_positive() {
        assert_eq!(mpint(&[0, 0]), [0, 0, 0, 0]);
        assert_eq!(mpint(&[0, 0x7f, 0]), [0, 0, 0, 2, 0x7f, 0]);
        assert_eq!(mpint(&[0, 0, 0x80]), [0, 0, 0, 2, 0, 0x80]);
    }

    #[test]
    fn a_message_that_is_cut_short_is_an_error() {
        let bytes = strings(&[b"ann", b"none"]);
        assert_eq!(read_strings(&bytes).unwrap(), [&b"ann"[..], b"none"]);
        assert!((0..bytes.len()).all(|length| read_strings::<2>(&bytes[..length]).is_err()));
    }
}
