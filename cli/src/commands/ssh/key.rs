//! The key of one connection. It is the host key on both sides, and the user's key towards sshd.

use std::io;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::signature::{Ed25519KeyPair, KeyPair};

use super::message::strings;

pub const ALGORITHM: &str = "ssh-ed25519";

pub struct Key {
    seed: [u8; 32],
    pair: Ed25519KeyPair,
}

impl Key {
    pub fn generate() -> io::Result<Key> {
        let seed = crate::sys::random_bytes()?;
        let pair = Ed25519KeyPair::from_seed_unchecked(&seed).expect("any 32 bytes are a seed");
        Ok(Key { seed, pair })
    }

    pub fn public(&self) -> Vec<u8> {
        strings(&[ALGORITHM.as_bytes(), self.pair.public_key().as_ref()])
    }

    pub fn sign(&self, bytes: &[u8]) -> Vec<u8> {
        strings(&[ALGORITHM.as_bytes(), self.pair.sign(bytes).as_ref()])
    }

    /// Its line in an `authorized_keys` file.
    pub fn public_line(&self) -> String {
        format!("{ALGORITHM} {}", BASE64_STANDARD.encode(self.public()))
    }

    /// Its file without a passphrase, as PROTOCOL.key in OpenSSH's source describes it.
    pub fn private_file(&self) -> String {
        const CHECK_NUMBERS: [u8; 8] = [0; 8];
        const LABEL: &str = "OPENSSH PRIVATE KEY";
        let secret = [&self.seed, self.pair.public_key().as_ref()].concat();
        let mut private = [&CHECK_NUMBERS[..], &self.public(), &strings(&[&secret, b""])].concat();
        private.extend(1..=(private.len().wrapping_neg() % 8) as u8);
        let file = [
            &b"openssh-key-v1\0"[..],
            &strings(&[b"none", b"none", b""]),
            &1u32.to_be_bytes(),
            &strings(&[&self.public(), &private]),
        ];
        let text = BASE64_STANDARD.encode(file.concat());
        format!("-----BEGIN {LABEL}-----\n{text}\n-----END {LABEL}-----")
    }
}
