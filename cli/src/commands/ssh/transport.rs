//! SSH's transport layer (RFC 4253) in either role, with one algorithm of each kind. OpenSSH has
//! offered them all since 7.4.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::{Arc, Mutex};

use ring::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use ring::agreement::{EphemeralPrivateKey, UnparsedPublicKey, X25519, agree_ephemeral};
use ring::digest::{SHA256, digest};
use ring::rand::SystemRandom;

use super::key::{self, Key};
use super::message::*;
use crate::sys::{self, locked};

const KEY_EXCHANGE: &str = "curve25519-sha256";
const CIPHER: &str = "aes128-gcm@openssh.com";
/// The cipher needs none, but the list may not be empty.
const MAC: &str = "hmac-sha2-256";
const BLOCK_BYTES: usize = 16;
const TAG_BYTES: usize = 16;
/// OpenSSH's own limit.
const MAX_PACKET_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Client,
    Server,
}

/// What both transports of a connection have in common.
pub struct Endpoints {
    pub client_version: Vec<u8>,
    pub server_version: Vec<u8>,
    pub host_key: Key,
}

/// The receiving half, which also answers when the peer wants new keys.
pub struct Transport {
    role: Role,
    endpoints: Arc<Endpoints>,
    from: BufReader<File>,
    cipher: Option<Cipher>,
    /// Empty until the first key exchange.
    pub session_id: Vec<u8>,
    pub sender: Arc<Mutex<Sender>>,
}

pub struct Sender {
    to: Box<dyn Write + Send>,
    queued: Vec<u8>,
    cipher: Option<Cipher>,
}

/// One direction's AES-GCM (RFC 5647).
struct Cipher {
    key: LessSafeKey,
    /// The low 12 bytes are the next packet's nonce.
    nonce: u128,
}

/// The line with which a peer begins, without its ending.
pub fn read_version(from: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    if from.take(255).read_until(b'\n', &mut line)? == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    if line.starts_with(b"SSH-2.0-") { Ok(line.trim_ascii_end().into()) } else { Err(garbled()) }
}

impl Transport {
    /// Begins with a peer whose version has been read.
    pub fn open(
        role: Role,
        endpoints: Arc<Endpoints>,
        from: BufReader<File>,
        mut to: impl Write + Send + 'static,
    ) -> io::Result<Transport> {
        let version = match role {
            Role::Client => &endpoints.client_version,
            Role::Server => &endpoints.server_version,
        };
        to.write_all(&[version, &b"\r\n"[..]].concat())?;
        let sender =
            Arc::new(Mutex::new(Sender { to: Box::new(to), queued: Vec::new(), cipher: None }));
        let mut transport =
            Transport { role, endpoints, from, cipher: None, session_id: Vec::new(), sender };
        let offer = transport.read_kind(KEXINIT)?;
        transport.exchange_keys(&offer)?;
        Ok(transport)
    }

    pub fn send(&self, message: &[u8]) -> io::Result<()> {
        locked(&self.sender).send(message)
    }

    /// Passes messages on until either side has gone. Those that arrive together leave together,
    /// which saves each later hop most of its system calls.
    pub fn pass_on(mut self, to: &Mutex<Sender>) -> io::Result<()> {
        loop {
            match self.read()? {
                offer if offer[0] == KEXINIT => self.exchange_keys(&offer)?,
                message => locked(to).queue(&message)?,
            }
            let mut to = locked(to);
            if !self.has_whole_packet() || to.queued.len() > MAX_PACKET_BYTES {
                to.flush()?;
            }
        }
    }

    /// The next message that says something. It is never empty.
    pub fn receive(&mut self) -> io::Result<Vec<u8>> {
        loop {
            let message = self.read()?;
            if ![IGNORE, DEBUG].contains(&message[0]) {
                return Ok(message);
            }
        }
    }

    /// The next message, which must be of this kind.
    pub fn read_kind(&mut self, kind: u8) -> io::Result<Vec<u8>> {
        match self.receive()? {
            message if message[0] == kind => Ok(message),
            message if message[0] == DISCONNECT => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Err(garbled()),
        }
    }

    fn has_whole_packet(&self) -> bool {
        let header = self.from.buffer().split_first_chunk();
        header.is_some_and(|(length, rest)| {
            rest.len() >= u32::from_be_bytes(*length) as usize + TAG_BYTES
        })
    }

    fn read(&mut self) -> io::Result<Vec<u8>> {
        let mut header = [0; 4];
        self.from.read_exact(&mut header)?;
        let length = u32::from_be_bytes(header) as usize;
        if !(2..=MAX_PACKET_BYTES).contains(&length) {
            return Err(garbled());
        }
        let mut packet = vec![0; length + self.cipher.as_ref().map_or(0, |_| TAG_BYTES)];
        self.from.read_exact(&mut packet)?;
        if let Some(cipher) = &mut self.cipher {
            let nonce = cipher.next_nonce();
            cipher.key.open_in_place(nonce, Aad::from(header), &mut packet).map_err(failed)?;
        }
        let padding = usize::from(packet.remove(0));
        packet.truncate((length - 1).saturating_sub(padding));
        if packet.is_empty() { Err(garbled()) } else { Ok(packet) }
    }

    /// Answers the peer's offer (RFC 8731). A peer that shares no algorithm says so and hangs up.
    fn exchange_keys(&mut self, their_offer: &[u8]) -> io::Result<()> {
        // No other message may be sent until the new keys are in use.
        let sender = self.sender.clone();
        let mut sender = locked(&sender);
        let our_offer = offer()?;
        sender.send(&our_offer)?;
        let private =
            EphemeralPrivateKey::generate(&X25519, &SystemRandom::new()).map_err(failed)?;
        let ours = private.compute_public_key().map_err(failed)?.as_ref().to_vec();
        let theirs = match self.role {
            Role::Client => {
                sender.send(&message(KEX_ECDH_INIT, &[&ours]))?;
                let reply = self.read_kind(KEX_ECDH_REPLY)?;
                let [_host_key, theirs] = read_strings(&reply[1..])?;
                theirs.to_vec()
            }
            Role::Server => read_strings::<1>(&self.read_kind(KEX_ECDH_INIT)?[1..])?[0].to_vec(),
        };
        let secret = agree_ephemeral(private, &UnparsedPublicKey::new(&X25519, &theirs), mpint)
            .map_err(failed)?;

        let Endpoints { client_version, server_version, host_key } = &*self.endpoints;
        let transcript = [
            strings(&[client_version, server_version]),
            strings(&self.role.client_first(&our_offer[..], their_offer)),
            strings(&[&host_key.public()]),
            strings(&self.role.client_first(&ours[..], &theirs)),
            secret.clone(),
        ];
        let hash = digest(&SHA256, &transcript.concat()).as_ref().to_vec();
        if self.role == Role::Server {
            let signature = host_key.sign(&hash);
            sender.send(&message(KEX_ECDH_REPLY, &[&host_key.public(), &ours, &signature]))?;
        }
        if self.session_id.is_empty() {
            self.session_id = hash.clone();
        }
        let derive = |letter: u8| {
            digest(&SHA256, &[&secret[..], &hash, &[letter], &self.session_id].concat())
        };
        let [of_client, of_server] = [(b'A', b'C'), (b'B', b'D')]
            .map(|(nonce, key)| Cipher::new(derive(key).as_ref(), derive(nonce).as_ref()));
        let [sending, receiving] = self.role.client_first(of_client, of_server);
        sender.send(&[NEWKEYS])?;
        sender.cipher = Some(sending);
        self.read_kind(NEWKEYS)?;
        self.cipher = Some(receiving);
        Ok(())
    }
}

impl Role {
    /// Turns "ours, theirs" into "the client's, the server's", and back.
    fn client_first<T>(self, ours: T, theirs: T) -> [T; 2] {
        if self == Role::Client { [ours, theirs] } else { [theirs, ours] }
    }
}

impl Sender {
    fn send(&mut self, message: &[u8]) -> io::Result<()> {
        self.queue(message)?;
        self.flush()
    }

    fn queue(&mut self, message: &[u8]) -> io::Result<()> {
        const MIN_PADDING: usize = 4;
        // Under GCM the length is not encrypted, and so is no part of the blocks.
        let in_blocks = if self.cipher.is_some() { 1 } else { 5 } + message.len() + MIN_PADDING;
        let padding = MIN_PADDING + in_blocks.wrapping_neg() % BLOCK_BYTES;
        let length = 1 + message.len() + padding;
        let header = (length as u32).to_be_bytes();
        self.queued.extend(header);
        let start = self.queued.len();
        self.queued.push(padding as u8);
        self.queued.extend(message);
        self.queued.resize(start + length, 0);
        if let Some(cipher) = &mut self.cipher {
            let (nonce, body) = (cipher.next_nonce(), &mut self.queued[start..]);
            let tag = cipher.key.seal_in_place_separate_tag(nonce, Aad::from(header), body);
            self.queued.extend(tag.map_err(failed)?.as_ref());
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        let written = self.to.write_all(&self.queued);
        self.queued.clear();
        written
    }
}

impl Cipher {
    fn new(key: &[u8], nonce: &[u8]) -> Cipher {
        let key = UnboundKey::new(&AES_128_GCM, &key[..16]).expect("AES-128 takes 16 bytes");
        let nonce = nonce[..12].iter().fold(0, |number, &byte| number << 8 | u128::from(byte));
        Cipher { key: LessSafeKey::new(key), nonce }
    }

    fn next_nonce(&mut self) -> Nonce {
        let [_, _, _, _, nonce @ ..] = self.nonce.to_be_bytes();
        self.nonce += 1;
        Nonce::assume_unique_for_key(nonce)
    }
}

fn offer() -> io::Result<Vec<u8>> {
    const NO_GUESS_AND_RESERVED: [u8; 5] = [0; 5];
    let lists = [KEY_EXCHANGE, key::ALGORITHM, CIPHER, CIPHER, MAC, MAC, "none", "none", "", ""];
    let (cookie, lists) = (sys::random_bytes::<16>()?, strings(&lists.map(str::as_bytes)));
    Ok([&[KEXINIT][..], &cookie, &lists, &NO_GUESS_AND_RESERVED].concat())
}

fn failed(_: ring::error::Unspecified) -> io::Error {
    garbled()
}
