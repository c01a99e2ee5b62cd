//! Feeds an inbox a stream in pieces, and holds what comes out against a reading of the whole.

use super::{Inbox, READ_AHEAD, Recipient};
use crate::frame::{self, MAX_PAYLOAD, PREFIX_LEN};
use socket2::{Domain, Socket, Type};
use std::ptr::NonNull;
use weft_sdk::{Fragment, Header, Status};

/// Bytes behind a destination, which must stay as they are.
const GUARD: [u8; 64] = [0xa5; 64];
const LONGEST_STREAM: usize = 3 * MAX_PAYLOAD;

/// Places the frames whose header begins with an odd byte.
#[derive(Default)]
struct Witness {
    frames: Vec<(Header, Vec<u8>)>,
    /// The position among the frames of each that it was asked to place.
    asked: Vec<usize>,
    lent: Option<(Header, Vec<u8>)>,
}

impl Recipient for Witness {
    fn deliver(&mut self, _peer: u32, frames: &[Fragment<'_>]) {
        assert!(self.lent.is_none(), "a frame overtook a placement");
        self.frames.extend(frames.iter().map(|frame| (*frame.header(), frame.payload().to_vec())));
    }

    fn place(&mut self, _peer: u32, header: &Header, len: usize) -> Option<NonNull<u8>> {
        assert!(self.lent.is_none(), "two placements at once");
        self.asked.push(self.frames.len());
        self.lent =
            (header.bytes[0] % 2 == 1).then(|| (*header, [&vec![0; len], &GUARD[..]].concat()));
        NonNull::new(self.lent.as_mut()?.1.as_mut_ptr())
    }

    fn placed(&mut self, _peer: u32, header: &Header, len: usize, status: Status) {
        let (asked_for, mut room) = self.lent.take().expect("a placement is open");
        assert!(asked_for == *header && room.split_off(len) == GUARD);
        self.frames.extend((status == Status::Done).then_some((asked_for, room)));
    }
}

/// Each four bytes of `script` add frames or loose bytes to a stream, or name a piece to send.
fn compose(script: &[u8]) -> (Vec<u8>, Vec<usize>) {
    let (mut stream, mut pieces) = (Vec::new(), Vec::new());
    for &[step, low, high, extra] in script.as_chunks().0 {
        let small = usize::from(u16::from_le_bytes([low, high]));
        let len = [usize::from(low), small % 1024, small, MAX_PAYLOAD - usize::from(low)];
        let len = len[if extra == u8::MAX { 3 } else { usize::from(extra % 3) }];
        match step % 8 {
            _ if stream.len() > LONGEST_STREAM => break,
            kind @ 0..=3 => {
                for _ in 0..if kind < 2 || len > 255 { 1 } else { high % 70 } {
                    let start = stream.len();
                    let mut header = Header { bytes: [step >> 3; 24] };
                    header.bytes[16..].copy_from_slice(&(start as u64).to_le_bytes());
                    stream.resize(start + PREFIX_LEN, 0);
                    frame::write_prefix(&mut stream[start..], &header, len, kind % 2 == 1);
                    // A prime period shows bytes that have shifted.
                    let period: [u8; 251] = std::array::from_fn(|at| (start + at) as u8);
                    stream.extend_from_slice(&period.repeat(len.div_ceil(period.len()))[..len]);
                }
            }
            4 => stream.extend([low, high, extra, step & 0x80]),
            _ => pieces.push(len + 1),
        }
    }
    (stream, pieces)
}

/// Panics if the inbox loses, changes, reorders or invents anything.
#[cfg_attr(not(fuzzing), expect(unreachable_pub, reason = "only the fuzzer is outside"))]
pub fn run(script: &[u8]) {
    let (stream, pieces) = compose(script);
    let (writer, reader) = Socket::pair(Domain::UNIX, Type::STREAM.nonblocking(), None).unwrap();
    let (mut inbox, mut witness) = (Inbox::default(), Witness::default());
    let (mut pieces, mut sent, mut refused) = (pieces.into_iter(), 0, false);
    while sent < stream.len() && !refused {
        let end = stream.len().min(sent + pieces.next().unwrap_or(stream.len()));
        let mut unread = writer.send(&stream[sent..end]).unwrap();
        sent += unread;
        while unread > 0 && !refused {
            match inbox.read(&reader, 0, &mut witness) {
                Ok(arrival) => {
                    unread -= arrival.bytes;
                    assert!(arrival.bytes > 0 && (arrival.more || unread == 0), "it stalls");
                }
                Err(_) => refused = true,
            }
        }
        assert!(inbox.buffer.len() <= PREFIX_LEN + MAX_PAYLOAD + READ_AHEAD);
    }
    let was_empty = inbox.is_empty();
    inbox.abort(0, &mut witness);
    assert!(witness.lent.is_none(), "a placement never ended");

    let (mut rest, mut frames, mut bulk) = (&stream[..], Vec::new(), Vec::new());
    while let Ok(Some(frame)) = frame::parse(rest) {
        bulk.extend((frame.bulk && frame.len > 0).then_some(frames.len()));
        if frame.payload.len() < frame.len {
            break;
        }
        frames.push((*frame.header, frame.payload.to_vec()));
        rest = &rest[PREFIX_LEN + frame.len..];
    }
    assert_eq!(refused, frame::parse(rest).is_err());
    assert!(refused || was_empty == rest.is_empty());
    assert_eq!(witness.asked, bulk);
    assert!(witness.frames == frames, "{} frames came of {}", witness.frames.len(), frames.len());
}

#[cfg(test)]
proptest::proptest! {
    #[test]
    fn frames_come_out_whole_however_the_stream_is_cut(script: Vec<u8>) {
        run(&script);
    }
}
