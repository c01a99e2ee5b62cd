//! The four messages by which two ranks prove that they know the job's secret.
//!
//! | From | Message | Content, which is then sealed |
//! |---|---|---|
//! | dialer | hello | magic, version, the listener's rail, both ranks, serial, nonce |
//! | listener | challenge | nonce |
//! | dialer | proof | |
//! | listener | verdict | outcome, the listener's own serial |
//!
//! The hello's seal tells a slow peer from a stranger at once. It could be a replay, so only the
//! proof admits the dialer.
//!
//! Where connections are encrypted, the proof and the verdict each end in a message of the key
//! exchange. Its shared key comes from the seal after the challenge, and so holds for these two
//! ranks and this attempt alone.

use crate::Seal;
use rustix::{
    io::Errno,
    net::{RecvFlags, SendFlags},
};
use socket2::Socket;
use std::io::{self, ErrorKind};

/// The protocol's name and version.
const MAGIC: [u8; 6] = *b"WEFT\x02\0";
const NONCE_LEN: usize = 16;
pub(crate) const HELLO_LEN: usize = 24 + NONCE_LEN + Seal::LEN;
pub(crate) const CHALLENGE_LEN: usize = NONCE_LEN + Seal::LEN;
pub(crate) const PROOF_LEN: usize = Seal::LEN;
pub(crate) const VERDICT_LEN: usize = OUTCOME_LEN + Seal::LEN;
/// The part of a verdict that [`Verdict`] stands for.
pub(crate) const OUTCOME_LEN: usize = 9;

pub(crate) type Nonce = [u8; NONCE_LEN];

pub(crate) fn nonce() -> io::Result<Nonce> {
    let mut nonce = [0; NONCE_LEN];
    getrandom::fill(&mut nonce).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(nonce)
}

/// Takes the first `N` bytes off `bytes`.
fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Hello {
    pub(crate) rail: u16,
    /// Each side, by the number that the other has for it.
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

/// Collects the messages of a handshake from a socket that does not block, and never reads past one.
#[derive(Default)]
pub struct Reader {
    bytes: Vec<u8>,
    have: usize,
}

impl Reader {
    /// The next message, of `len` bytes, or `WouldBlock`.
    pub fn read(&mut self, socket: &Socket, len: usize) -> io::Result<&[u8]> {
        self.bytes.resize(len, 0);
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
pub fn send_whole(socket: &Socket, message: &[u8]) -> io::Result<()> {
    let sent = rustix::net::send(socket, message, SendFlags::NOSIGNAL)?;
    if sent == message.len() { Ok(()) } else { Err(Errno::PIPE.into()) }
}

/// Whatever decodes survives a round trip.
#[cfg(fuzzing)]
pub fn fuzz(data: &[u8]) {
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

    #[test]
    fn each_message_has_its_length_and_decodes_to_what_was_sent() {
        let hello = Hello { rail: 1, from: 2, to: 3, serial: 4, nonce: [5; NONCE_LEN] };
        let verdict = Verdict::Accepted { serial: 6 };
        let mut seal = Seal::new(&[9; _], "");
        let messages =
            [&hello.encode()[..], &[1; NONCE_LEN], &[], &verdict.encode()].map(|it| seal.seal(it));
        assert_eq!(
            messages.each_ref().map(Vec::len),
            [HELLO_LEN, CHALLENGE_LEN, PROOF_LEN, VERDICT_LEN]
        );
        assert_eq!(Hello::decode(&messages[0]), Some(hello));
        assert_eq!(Verdict::decode(&messages[3]), Some(verdict));
    }
}
