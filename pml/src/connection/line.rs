//! The encrypted stream between two leaders who have no communicator in common.
//!
//! | From | Record |
//! |---|---|
//! | caller | Noise's first message, under the port's secret |
//! | listener | Noise's second |
//! | caller | a fresh key, on the one stream that it chooses of those that it has tried |
//! | listener | a welcome, once an accept has taken this caller |
//!
//! A record is two bytes of length and that many bytes. After the handshake, each holds a byte that
//! marks the end of a message, and then a piece of the message.

use super::{Bridge, Secret, port_error};
use crate::{Error, ErrorKind, Result, Weft};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
    net::{RecvFlags, SendFlags, recv, send},
};
use snow::{HandshakeState, TransportState};
use std::{
    io::{self, ErrorKind::UnexpectedEof},
    os::fd::OwnedFd,
};

const NOISE: &str = "Noise_NNpsk0_25519_AESGCM_SHA256";
const PROLOGUE: &[u8] = b"weft port 1";
/// A public key and a tag.
const HANDSHAKE_LEN: usize = 48;
const TAG_LEN: usize = 16;
const PIECE_LEN: usize = u16::MAX as usize - TAG_LEN - 1;
/// The addresses of a million processes take less.
const LONGEST_MESSAGE: usize = 1 << 30;
/// How often a wait for a socket makes progress with the job's own messages.
const PROGRESS_EVERY: Timespec = Timespec { tv_sec: 0, tv_nsec: 5_000_000 };

/// Waits a moment for any of the sockets, and keeps the job's messages moving.
pub(super) fn pause<'a>(weft: &Weft, sockets: impl IntoIterator<Item = PollFd<'a>>) -> Result<()> {
    // Whatever ends it early, the caller looks again.
    let _ = poll(&mut Vec::from_iter(sockets), Some(&PROGRESS_EVERY));
    weft.progress()
}

/// Records on a socket. It never blocks, whatever the socket's mode, and never reads past a record.
pub(super) struct Records {
    socket: OwnedFd,
    received: Vec<u8>,
    unsent: Vec<u8>,
}

impl Records {
    pub(super) fn new(socket: OwnedFd) -> Self {
        Self { socket, received: Vec::new(), unsent: Vec::new() }
    }

    pub(super) fn push(&mut self, record: &[u8]) {
        self.unsent.extend((record.len() as u16).to_le_bytes().iter().chain(record));
    }

    pub(super) fn is_flushed(&self) -> bool {
        self.unsent.is_empty()
    }

    fn flush(&mut self) -> io::Result<()> {
        while !self.is_flushed() {
            match send(&self.socket, &self.unsent, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
                Ok(sent) => _ = self.unsent.drain(..sent),
                Err(Errno::AGAIN | Errno::INTR) => break,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// Sends what it can, and gives the next record if that has come.
    pub(super) fn take(&mut self, longest: usize) -> io::Result<Option<Vec<u8>>> {
        self.flush()?;
        loop {
            let len = self.received.first_chunk().map(|&len| usize::from(u16::from_le_bytes(len)));
            let (have, wanted) = (self.received.len(), 2 + len.unwrap_or(0));
            if len.is_some_and(|len| len > longest) {
                return Err(stranger());
            } else if have == wanted {
                return Ok(Some(std::mem::take(&mut self.received).split_off(2)));
            }
            let mut more = vec![0; wanted - have];
            match recv(&self.socket, &mut more[..], RecvFlags::DONTWAIT) {
                Ok((0, _)) => {
                    return Err(io::Error::new(UnexpectedEof, "the connection was closed"));
                }
                Ok((count, _)) => self.received.extend(&more[..count]),
                Err(Errno::AGAIN | Errno::INTR) => return Ok(None),
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// What to wait for.
    pub(super) fn interest(&self) -> PollFd<'_> {
        let output = if self.is_flushed() { PollFlags::empty() } else { PollFlags::OUT };
        PollFd::new(&self.socket, PollFlags::IN | output)
    }
}

fn stranger() -> io::Error {
    io::Error::other("what came is not from a holder of the port's name")
}

/// A stream whose two ends have yet to prove the secret.
pub(super) struct Handshake {
    records: Records,
    noise: HandshakeState,
}

impl Handshake {
    pub(super) fn new(records: Records, secret: &Secret, is_caller: bool) -> Self {
        let builder = snow::Builder::new(NOISE.parse().expect("the pattern is valid"));
        let builder = builder.prologue(PROLOGUE).and_then(|builder| builder.psk(0, secret));
        let noise = builder.and_then(|builder| match is_caller {
            true => builder.build_initiator(),
            false => builder.build_responder(),
        });
        Self { records, noise: noise.expect("the pattern needs only that key") }
    }

    pub(super) fn records(&self) -> &Records {
        &self.records
    }

    /// Takes the steps that it can, and says whether it is done.
    pub(super) fn advance(&mut self) -> io::Result<bool> {
        while !self.noise.is_handshake_finished() {
            if self.noise.is_my_turn() {
                let mut message = [0; HANDSHAKE_LEN];
                self.noise.write_message(&[], &mut message).map_err(io::Error::other)?;
                self.records.push(&message);
            } else {
                let Some(message) = self.records.take(HANDSHAKE_LEN)? else { return Ok(false) };
                self.noise.read_message(&message, &mut []).map_err(|_| stranger())?;
            }
        }
        Ok(true)
    }

    pub(super) fn finish(self) -> Line {
        let noise = self.noise.into_transport_mode().expect("the handshake is done");
        Line { records: self.records, noise, message: Vec::new() }
    }
}

/// Messages between two ends that have proved the secret.
pub(super) struct Line {
    records: Records,
    noise: TransportState,
    /// The pieces that have come of the next one.
    message: Vec<u8>,
}

impl Line {
    pub(super) fn records(&self) -> &Records {
        &self.records
    }

    pub(super) fn push(&mut self, mut message: &[u8]) {
        loop {
            let piece = message.split_off(..message.len().min(PIECE_LEN)).unwrap_or_default();
            let plain = [&[u8::from(message.is_empty())], piece].concat();
            let mut record = vec![0; plain.len() + TAG_LEN];
            self.noise.write_message(&plain, &mut record).expect("a piece fits a record");
            self.records.push(&record);
            if message.is_empty() {
                return;
            }
        }
    }

    /// Sends what it can, and gives the next message if that has come.
    pub(super) fn take(&mut self) -> io::Result<Option<Vec<u8>>> {
        while let Some(record) = self.records.take(usize::MAX)? {
            let mut plain = vec![0; record.len()];
            let len = self.noise.read_message(&record, &mut plain).map_err(|_| stranger())?;
            let (&is_last, piece) = plain[..len].split_first().ok_or_else(stranger)?;
            self.message.extend(piece);
            if self.message.len() > LONGEST_MESSAGE {
                return Err(io::Error::other("a message is longer than 1 GiB"));
            } else if is_last != 0 {
                return Ok(Some(std::mem::take(&mut self.message)));
            }
        }
        Ok(None)
    }
}

/// A line whose caller has chosen it, and whose listener has taken it.
pub(super) struct Call {
    weft: Weft,
    line: Line,
    key: Secret,
}

impl Call {
    /// The caller's side. `is_late` ends the wait for a welcome with its error.
    pub(super) fn make(
        weft: &Weft,
        mut line: Line,
        is_late: impl Fn() -> Result<()>,
    ) -> Result<Self> {
        let key = super::random()?;
        line.push(&key);
        let closed = |error| port_error(format_args!("the port has not accepted: {error}"));
        while line.take().map_err(closed)?.is_none() {
            is_late()?;
            pause(weft, [line.records.interest()])?;
        }
        Ok(Self { weft: weft.clone(), line, key })
    }

    /// The listener's side, for a line on which `key` has come.
    pub(super) fn take(weft: &Weft, mut line: Line, key: Secret) -> Self {
        line.push(&[]);
        Self { weft: weft.clone(), line, key }
    }

    /// Over a socket of the program's, at whose other end the same is done. It is left as it was.
    pub(super) fn over(weft: &Weft, socket: OwnedFd) -> Result<Self> {
        let (mut records, ours) = (Records::new(socket), super::random()?);
        records.push(&ours);
        let theirs = loop {
            match records.take(ours.len()).map_err(lost)? {
                Some(theirs) => break theirs,
                None => pause(weft, [records.interest()])?,
            }
        };
        // The program vouches for the socket, so no secret is proved.
        let is_caller = ours[..] < theirs[..];
        let mut handshake = Handshake::new(records, &Secret::default(), is_caller);
        while !handshake.advance().map_err(lost)? {
            pause(weft, [handshake.records.interest()])?;
        }
        if is_caller {
            return Self::make(weft, handshake.finish(), || Ok(()));
        }
        let mut call = Self { weft: weft.clone(), line: handshake.finish(), key: ours };
        let key = call.receive()?.try_into().map_err(|_| lost(stranger()))?;
        Ok(Self::take(weft, call.line, key))
    }

    fn receive(&mut self) -> Result<Vec<u8>> {
        loop {
            match self.line.take().map_err(lost)? {
                Some(message) => return Ok(message),
                None => pause(&self.weft, [self.line.records.interest()])?,
            }
        }
    }
}

fn lost(error: io::Error) -> Error {
    Error::new(ErrorKind::PeerFailed, format_args!("lost the other group's leader: {error}"))
}

impl Bridge for Call {
    fn is_first(&self) -> bool {
        !self.line.noise.is_initiator()
    }

    fn key(&self) -> Secret {
        self.key
    }

    fn swap(&mut self, ours: &[u8]) -> Result<Vec<u8>> {
        self.line.push(ours);
        let theirs = self.receive()?;
        loop {
            self.line.records.flush().map_err(lost)?;
            if self.line.records.is_flushed() {
                return Ok(theirs);
            }
            pause(&self.weft, [PollFd::new(&self.line.records.socket, PollFlags::OUT)])?;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::net::UnixStream;

    fn shake(secrets: [Secret; 2]) -> io::Result<[Line; 2]> {
        let (one, other) = UnixStream::pair()?;
        let mut caller = Handshake::new(Records::new(one.into()), &secrets[0], true);
        let mut listener = Handshake::new(Records::new(other.into()), &secrets[1], false);
        assert!(!caller.advance()? && listener.advance()?);
        let mut listener = listener.finish();
        assert!(listener.take()?.is_none() && caller.advance()?);
        Ok([caller.finish(), listener])
    }

    #[test]
    fn messages_of_any_length_arrive_whole_and_not_in_clear() {
        let [mut caller, mut listener] = shake([[1; 32]; 2]).unwrap();
        for len in [0, 1, PIECE_LEN, PIECE_LEN + 1, 3 << 20] {
            caller.push(&vec![7; len]);
            assert!(!caller.records.unsent.windows(8).any(|run| run == [7; 8]));
            let arrived = std::iter::repeat_with(|| caller.take().and(listener.take()).unwrap());
            assert_eq!(arrived.flatten().next(), Some(vec![7; len]));
        }
    }

    #[test]
    fn a_wrong_secret_or_an_altered_byte_ends_the_line() {
        assert!(shake([[1; 32], [2; 32]]).is_err());
        let [mut caller, mut listener] = shake([[1; 32]; 2]).unwrap();
        caller.push(b"hello");
        caller.records.unsent[4] ^= 1;
        assert!(caller.take().is_ok() && listener.take().is_err());
    }
}
