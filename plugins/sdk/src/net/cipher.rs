//! Encrypting a connection: a Noise handshake, and then records of AES-256-GCM.
//!
//! A record is a Noise message behind its length and that length's complement, 16 bits each. The
//! complement makes a damaged length an error, where it would be a wait for bytes that never come.

use snow::{Builder, HandshakeState, TransportState};
use std::io;
use weft_abi::raw::SECRET_LEN;

const PROTOCOL: &str = "Noise_NNpsk0_25519_AESGCM_SHA256";
const TAG_LEN: usize = 16;
const LENGTH_LEN: usize = 4;
/// At most 64 GiB, which is well within what one key of AES-GCM may protect.
const RECORDS_PER_KEY: u64 = 1 << 20;

/// One side of a key exchange: the dialer writes a message and reads one, the listener the reverse.
pub(super) struct Exchange(Box<HandshakeState>);

impl Exchange {
    /// The length of each message.
    pub(super) const LEN: usize = 32 + TAG_LEN;

    pub(super) fn new(key: &[u8; SECRET_LEN], is_dialer: bool) -> Option<Self> {
        let builder = Builder::new(PROTOCOL.parse().ok()?).psk(0, key).ok()?;
        let state = if is_dialer { builder.build_initiator() } else { builder.build_responder() };
        state.ok().map(Box::new).map(Self)
    }

    pub(super) fn write(&mut self) -> Option<[u8; Self::LEN]> {
        let mut message = [0; Self::LEN];
        self.0.write_message(&[], &mut message).ok().map(|_| message)
    }

    pub(super) fn read(&mut self, message: &[u8]) -> Option<()> {
        self.0.read_message(message, &mut []).ok().map(drop)
    }

    pub(super) fn finish(self) -> Option<Box<Cipher>> {
        self.0.into_transport_mode().ok().map(Cipher).map(Box::new)
    }
}

/// The keys of one connection. Records must be opened in the order in which they were sealed.
pub struct Cipher(TransportState);

impl Cipher {
    /// The bytes that sealing adds.
    pub const OVERHEAD: usize = LENGTH_LEN + TAG_LEN;
    /// The longest record.
    pub const MAX_RECORD: usize = LENGTH_LEN + u16::MAX as usize;

    /// Seals as much of `plain` as one record and `room` hold, and gives that length. The record
    /// is [`OVERHEAD`](Self::OVERHEAD) longer. Panics if `room` is shorter than that.
    pub fn seal(&mut self, plain: &[u8], room: &mut [u8]) -> usize {
        let taken = plain.len().min(room.len().min(Self::MAX_RECORD) - Self::OVERHEAD);
        let (length, message) = room.split_at_mut(LENGTH_LEN);
        let len = self.0.write_message(&plain[..taken], message).expect("the message fits") as u16;
        length.copy_from_slice([len, !len].map(u16::to_le_bytes).as_flattened());
        if self.0.sending_nonce().is_multiple_of(RECORDS_PER_KEY) {
            self.0.rekey_outgoing();
        }
        taken
    }

    /// Takes the first record off `bytes`, if all of it is there, and gives its content. `room`
    /// must hold the longest record.
    pub fn open<'a>(
        &mut self,
        bytes: &mut &[u8],
        room: &'a mut [u8],
    ) -> io::Result<Option<&'a [u8]>> {
        let altered = || io::Error::other("bytes were altered on the way");
        let Some((&[a, b, c, d], rest)) = bytes.split_first_chunk() else { return Ok(None) };
        let len = u16::from_le_bytes([a, b]);
        if len != !u16::from_le_bytes([c, d]) {
            return Err(altered());
        }
        let Some((message, rest)) = rest.split_at_checked(len.into()) else { return Ok(None) };
        let len = self.0.read_message(message, room).map_err(|_| altered())?;
        if self.0.receiving_nonce().is_multiple_of(RECORDS_PER_KEY) {
            self.0.rekey_incoming();
        }
        *bytes = rest;
        Ok(Some(&room[..len]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pair(keys: [u8; 2]) -> Option<(Box<Cipher>, Box<Cipher>)> {
        let mut dialer = Exchange::new(&[keys[0]; _], true)?;
        let mut listener = Exchange::new(&[keys[1]; _], false)?;
        listener.read(&dialer.write()?)?;
        dialer.read(&listener.write()?)?;
        dialer.finish().zip(listener.finish())
    }

    fn record(cipher: &mut Cipher) -> [u8; 5 + Cipher::OVERHEAD] {
        let mut record = [0; _];
        assert_eq!(cipher.seal(b"hello, and more than fits", &mut record), 5);
        record
    }

    #[test]
    fn an_exchange_needs_the_same_key_and_gives_fresh_ones() {
        assert!(pair([1, 2]).is_none());
        let [one, other] = [(); 2].map(|()| record(&mut pair([1, 1]).unwrap().0));
        assert_ne!(one, other);
    }

    #[test]
    fn a_record_opens_once_and_only_whole_and_unchanged() {
        let ((mut ours, mut theirs), mut room) = (pair([1, 1]).unwrap(), [0; 64]);
        let record = record(&mut ours);
        for index in 0..record.len() {
            let mut changed = record;
            changed[index] ^= 0x40;
            assert!(theirs.open(&mut &changed[..], &mut room).is_err());
            assert!(theirs.open(&mut &record[..index], &mut room).unwrap().is_none());
        }
        assert!(ours.open(&mut &record[..], &mut room).is_err(), "it was reflected");
        assert_eq!(theirs.open(&mut &record[..], &mut room).unwrap(), Some(&b"hello"[..]));
        assert!(theirs.open(&mut &record[..], &mut room).is_err(), "it was replayed");
    }

    #[test]
    fn both_sides_change_keys_at_the_same_record() {
        let ((mut ours, mut theirs), mut room) = (pair([1, 1]).unwrap(), [0; 64]);
        for _ in 0..RECORDS_PER_KEY + 2 {
            assert!(theirs.open(&mut &record(&mut ours)[..], &mut room).is_ok());
        }
    }
}
