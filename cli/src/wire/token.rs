//! The word that `rota invite` prints and `rota node --join` takes.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use rota_core::words::Name;

use super::link::Secret;
use super::tls::{Digest, digest};

const PREFIX: &str = "rota1.";
/// Enough to tell a slip in copying from a refusal.
const CHECK_BYTES: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Token {
    pub node: Name,
    /// The server's addresses, as `HOST:PORT`, to be tried in turn.
    pub addresses: Vec<String>,
    /// The digest of the server's certificate.
    pub fingerprint: Digest,
    pub secret: Secret,
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let body = crate::formats::encode(self, Vec::new());
        write!(f, "{PREFIX}{}", BASE64.encode([&body, &digest(&body)[..CHECK_BYTES]].concat()))
    }
}

impl FromStr for Token {
    type Err = &'static str;

    /// A line break that came in with the copy is no harm.
    fn from_str(text: &str) -> Result<Token, &'static str> {
        let text: String = text.split_whitespace().collect();
        let encoded = text
            .strip_prefix(PREFIX)
            .ok_or("that is not a token; `rota invite NAME` on the server prints one")?;
        let bytes = BASE64.decode(encoded).unwrap_or_default();
        let (body, check) = bytes.split_at(bytes.len().saturating_sub(CHECK_BYTES));
        match super::frame::decode(body) {
            Ok(token) if *check == digest(body)[..CHECK_BYTES] => Ok(token),
            _ => Err("the token is damaged or cut short; copy all of it"),
        }
    }
}

#[cfg(test)]
#[test]
fn a_token_is_read_whole_or_not_at_all() {
    let token = Token {
        node: "ws2".into(),
        addresses: vec!["ws1:7682".into()],
        fingerprint: [1; 32],
        secret: [2; 32],
    };
    let text = token.to_string();
    assert_eq!(format!(" {}\n{}\r\n", &text[..40], &text[40..]).parse(), Ok(token));
    for at in 0..text.len() {
        assert!(text[..at].parse::<Token>().is_err());
        assert!(format!("{}~{}", &text[..at], &text[at + 1..]).parse::<Token>().is_err());
    }
}
