//! The four messages by which two ranks prove that they know the job's secret.
//!
//! | From | Message | Content, then an HMAC-SHA-256 of the step and all content so far |
//! |---|---|---|
//! | dialer | hello | magic, version, the listener's rail, both ranks, serial, nonce |
//! | listener | challenge | nonce |
//! | dialer | proof | |
//! | listener | verdict | outcome, the listener's own serial |
//!
//! The hello's code tells a slow peer from a stranger at once. It could be a replay, so only the
//! proof admits the dialer.

use crate::address::take;
use hmac::{Hmac, KeyInit, Mac};
use rustix::{
    io::Errno,
    net::{RecvFlags, SendFlags},
};
use sha2::Sha256;
use socket2::Socket;
use std::io::{self, ErrorKind};
use weft_abi::raw::SECRET_LEN;

/// The protocol's name and version.
const MAGIC: [u8; 6] = *b"WEFT\x01\0";
const CODE_LEN: usize = 32;
const NONCE_LEN: usize = 16;
pub(crate) const HELLO_LEN: usize = 24 + NONCE_LEN + CODE_LEN;
pub(crate) const CHALLENGE_LEN: usize = NONCE_LEN + CODE_LEN;
pub(crate) const PROOF_LEN: usize = CODE_LEN;
pub(crate) const VERDICT_LEN: usize = 9 + CODE_LEN;

pub(crate) type Nonce = [u8; NONCE_LEN];

pub(crate) fn nonce() -> io::Result<Nonce> {
    let mut nonce = [0; NONCE_LEN];
    getrandom::fill(&mut nonce).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(nonce)
}

/// The job's secret, and the messages of one handshake so far.
#[derive(Clone)]
pub(crate) struct Key(Hmac<Sha256>);

impl Key {
    pub(crate) fn new(secret: [u8; SECRET_LEN]) -> Self {
        Self(Hmac::new_from_slice(&secret).expect("HMAC takes a key of any length"))
    }

    /// The length marks the step, as no two messages have the same.
    fn absorb(&mut self, content: &[u8]) -> Hmac<Sha256> {
        self.0.update(&[content.len() as u8]);
        self.0.update(content);
        self.0.clone()
    }

    /// The next message, made of `content`.
    pub(crate) fn seal(&mut self, content: &[u8]) -> Vec<u8> {
        [content, &self.absorb(content).finalize().into_bytes()].concat()
    }

    /// The content of the next message, if its sender knows the secret.
    pub(crate) fn open<'a>(&mut self, message: &'a [u8]) -> Option<&'a [u8]> {
        let (content, code) = message.split_last_chunk::<CODE_LEN>()?;
        self.absorb(content).verify_slice(code).is_ok().then_some(content)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Hello {
    pub(crate) rail: u16,
    pub(crate) from: u32,
    pub(crate) to: u32,
    /// Rises with each attempt, so that an abandoned one is never taken for a new one.
    pub(crate) serial: u64,
    pub(crate) nonce: Nonce,
}

impl Hello {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let (from, to) = (self.from.to_le_bytes(), self.to.to_le_bytes());
        [&MAGIC[..], &self.rail.to_le_bytes(), &from, &to, &self.serial.to_le_bytes(), &self.nonce]
            .concat()
    }

    pub(crate) fn decode(mut bytes: &[u8]) -> Option<Self> {
        let bytes = &mut bytes;
        take(bytes).filter(|&magic| magic == MAGIC)?;
        Some(Self {
            rail: u16::from_le_bytes(take(bytes)?),
            from: u32::from_le_bytes(take(bytes)?),
            to: u32::from_le_bytes(take(bytes)?),
            serial: u64::from_le_bytes(take(bytes)?),
            nonce: take(bytes)?,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// Frames follow. The listener has abandoned its own attempts up to this serial.
    Accepted { serial: u64 },
    /// The listener has no descriptor for the connection.
    Exhausted,
}

impl Verdict {
    pub(crate) fn encode(self) -> Vec<u8> {
        let (outcome, serial) = match self {
            Self::Accepted { serial } => (0, serial),
            Self::Exhausted => (1, 0),
        };
        [&[outcome][..], &serial.to_le_bytes()].concat()
    }

    pub(crate) fn decode(mut bytes: &[u8]) -> Option<Self> {
        match take(&mut bytes)? {
            [0] => Some(Self::Accepted { serial: u64::from_le_bytes(take(&mut bytes)?) }),
            [1] => Some(Self::Exhausted),
            _ => None,
        }
    }
}

/// Collects one message, and never reads past it.
pub(crate) struct Reader {
    bytes: [u8; HELLO_LEN],
    have: usize,
}

impl Reader {
    pub(crate) fn new() -> Self {
        Self { bytes: [0; HELLO_LEN], have: 0 }
    }

    /// The next message, of `len` bytes, or `WouldBlock`.
    pub(crate) fn read(&mut self, socket: &Socket, len: usize) -> io::Result<&[u8]> {
        while self.have < len {
            match rustix::net::recv(socket, &mut self.bytes[self.have..len], RecvFlags::empty())?.0
            {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                count => self.have += count,
            }
        }
        self.have = 0;
        Ok(&self.bytes[..len])
    }
}

/// Sends a message, for which a new connection always has room.
pub(crate) fn write(socket: &Socket, message: &[u8]) -> io::Result<()> {
    let sent = rustix::net::send(socket, message, SendFlags::NOSIGNAL)?;
    if sent == message.len() { Ok(()) } else { Err(Errno::PIPE.into()) }
}

/// Nothing opens without the secret, and whatever decodes survives a round trip.
#[cfg(fuzzing)]
pub fn fuzz(data: &[u8]) {
    assert!(Key::new([0x5a; SECRET_LEN]).open(data).is_none());
    if let Some(hello) = Hello::decode(data) {
        assert!(data.starts_with(&hello.encode()));
    }
    if let Some(verdict) = Verdict::decode(data) {
        assert_eq!(Verdict::decode(&verdict.encode()), Some(verdict));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: [u8; SECRET_LEN] = [9; SECRET_LEN];
    const HELLO: Hello = Hello { rail: 1, from: 2, to: 3, serial: 4, nonce: [5; NONCE_LEN] };

    fn conversation(nonce: Nonce) -> [Vec<u8>; 4] {
        let mut key = Key::new(SECRET);
        [&HELLO.encode()[..], &nonce, &[], &Verdict::Accepted { serial: 6 }.encode()]
            .map(|content| key.seal(content))
    }

    #[test]
    fn each_message_opens_in_turn_and_none_holds_the_secret() {
        let messages = conversation([1; NONCE_LEN]);
        assert_eq!(
            messages.each_ref().map(Vec::len),
            [HELLO_LEN, CHALLENGE_LEN, PROOF_LEN, VERDICT_LEN]
        );
        let mut key = Key::new(SECRET);
        let contents = messages.each_ref().map(|message| key.open(message).unwrap());
        assert_eq!(Hello::decode(contents[0]), Some(HELLO));
        assert_eq!(Verdict::decode(contents[3]), Some(Verdict::Accepted { serial: 6 }));
        assert!(!messages.concat().windows(8).any(|bytes| bytes == &SECRET[..8]));
    }

    #[test]
    fn another_secret_or_any_changed_byte_is_refused() {
        let [hello, ..] = conversation([1; NONCE_LEN]);
        assert!(Key::new([8; SECRET_LEN]).open(&hello).is_none());
        for index in 0..hello.len() {
            let mut changed = hello.clone();
            changed[index] ^= 1;
            assert!(Key::new(SECRET).open(&changed).is_none());
        }
    }

    #[test]
    fn a_proof_holds_for_one_challenge_only() {
        let [hello, _, proof, _] = conversation([1; NONCE_LEN]);
        let mut listener = Key::new(SECRET);
        listener.open(&hello).unwrap();
        listener.seal(&[2; NONCE_LEN]);
        assert!(listener.open(&proof).is_none());
    }
}
