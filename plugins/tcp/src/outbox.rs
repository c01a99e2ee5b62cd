//! The frames of one connection that the kernel has not taken yet.
//!
//! Both lanes share the queue. It takes one bulk frame at a time, which is therefore the most
//! that a control frame waits behind.

use crate::{
    coding::Output,
    frame::{self, PREFIX_LEN},
};
use rustix::io::Errno;
use std::{collections::VecDeque, io::IoSlice};
use weft_sdk::{Header, Lent};

/// A payload up to this size is copied, which costs less than a further I/O vector.
pub(crate) const COPY_LIMIT: usize = 2048;
/// Frames are held for coalescing until there are this many bytes.
const HOLD_LIMIT: usize = 64 << 10;
/// With this many bytes of control frames queued, that lane is busy.
const CONTROL_LIMIT: usize = 128 << 10;
const MAX_VECTORS: usize = 64;

/// What is left to write of a frame: bytes in the staging buffer, then the host's.
struct Queued {
    token: u64,
    staged: usize,
    lent: Lent,
    lent_left: usize,
    bulk: bool,
}

#[derive(Default)]
pub(crate) struct Outbox {
    frames: VecDeque<Queued>,
    /// Prefixes and copied payloads, in order, in `start..end`.
    staging: Vec<u8>,
    start: usize,
    end: usize,
    control_bytes: usize,
    has_bulk: bool,
}

impl Outbox {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    #[inline]
    pub(crate) fn has_room(&self, bulk: bool) -> bool {
        if bulk { !self.has_bulk } else { self.control_bytes < CONTROL_LIMIT }
    }

    /// Whether waiting for more frames could still save a write.
    #[inline]
    pub(crate) fn may_hold(&self) -> bool {
        !self.has_bulk && self.control_bytes < HOLD_LIMIT
    }

    /// Room for the next frame's payload.
    #[inline]
    pub(crate) fn reserve(&mut self, len: usize) -> &mut [u8] {
        if self.end + PREFIX_LEN + len > self.staging.len() {
            self.make_room(PREFIX_LEN + len);
        }
        &mut self.staging[self.end + PREFIX_LEN..][..len]
    }

    #[cold]
    fn make_room(&mut self, len: usize) {
        self.staging.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        // Room for as much again keeps such moves rare.
        let wanted = 2 * self.end + len;
        if wanted > self.staging.len() {
            self.staging.resize(wanted, 0);
        }
    }

    /// Queues a frame whose payload is the `reserved` bytes, then `lent`.
    ///
    /// # Safety
    /// `lent` must stay readable until the frame's token has come out of `write` or `abort`.
    #[inline]
    pub(crate) unsafe fn push(
        &mut self,
        header: &Header,
        bulk: bool,
        reserved: usize,
        lent: &[u8],
        token: u64,
    ) {
        frame::write_prefix(&mut self.staging[self.end..], header, reserved + lent.len(), bulk);
        let staged = PREFIX_LEN + reserved;
        self.end += staged;
        self.has_bulk |= bulk;
        self.control_bytes += if bulk { 0 } else { staged + lent.len() };
        // SAFETY: the frame leaves the queue as its token comes out.
        let (lent_left, lent) = (lent.len(), unsafe { Lent::new(lent) });
        self.frames.push_back(Queued { token, staged, lent, lent_left, bulk });
    }

    /// Queues the rest of a control frame whose start the kernel has taken.
    pub(crate) fn push_rest(&mut self, rest: &[u8], token: u64) {
        let staged = rest.len();
        self.reserve(staged);
        self.staging[self.end..][..staged].copy_from_slice(rest);
        (self.end, self.control_bytes) = (self.end + staged, self.control_bytes + staged);
        self.frames.push_back(Queued {
            token,
            staged,
            lent: Lent::default(),
            lent_left: 0,
            bulk: false,
        });
    }

    /// Writes until the queue is empty or the kernel is full, and returns the number of bytes.
    /// The tokens of finished frames go to `done`.
    #[inline]
    pub(crate) fn write(
        &mut self,
        mut output: impl Output,
        done: &mut Vec<u64>,
    ) -> Result<usize, Errno> {
        let mut total = 0;
        while !self.is_empty() {
            let all_staged = !self.has_bulk && self.control_bytes == self.end - self.start;
            let (offered, result) = if all_staged {
                let bytes = &self.staging[self.start..self.end];
                (bytes.len(), output.send(bytes))
            } else {
                self.write_vectored(&mut output)
            };
            let written = match result {
                Err(Errno::AGAIN | Errno::INTR) => break,
                result => result?,
            };
            self.consume(written, done);
            total += written;
            if written < offered {
                break;
            }
        }
        Ok(total)
    }

    /// Gives the number of bytes offered, and the kernel's answer.
    fn write_vectored(&self, output: &mut impl Output) -> (usize, Result<usize, Errno>) {
        let mut vectors = [IoSlice::new(&[]); MAX_VECTORS];
        let (mut count, mut from, mut to) = (0, self.start, self.start);
        for frame in &self.frames {
            to += frame.staged;
            if frame.lent_left > 0 {
                let lent = frame.lent.bytes();
                vectors[count] = IoSlice::new(&self.staging[from..to]);
                vectors[count + 1] = IoSlice::new(&lent[lent.len() - frame.lent_left..]);
                (count, from) = (count + 2, to);
                if count == MAX_VECTORS {
                    break;
                }
            }
        }
        if from < to {
            vectors[count] = IoSlice::new(&self.staging[from..to]);
            count += 1;
        }
        let vectors = &vectors[..count];
        let offered = vectors.iter().map(|vector| vector.len()).sum();
        (offered, output.send_vectored(vectors))
    }

    #[inline(always)]
    fn consume(&mut self, mut written: usize, done: &mut Vec<u64>) {
        while let Some(frame) = self.frames.front_mut() {
            let staged = written.min(frame.staged);
            let lent = (written - staged).min(frame.lent_left);
            written -= staged + lent;
            frame.staged -= staged;
            frame.lent_left -= lent;
            self.start += staged;
            self.control_bytes -= if frame.bulk { 0 } else { staged + lent };
            if frame.staged + frame.lent_left > 0 {
                return;
            }
            self.has_bulk &= !frame.bulk;
            done.push(frame.token);
            self.frames.pop_front();
        }
        (self.start, self.end) = (0, 0);
    }

    /// The tokens of the frames that will now never be written.
    pub(crate) fn abort(self) -> impl Iterator<Item = u64> {
        self.frames.into_iter().map(|frame| frame.token)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{prelude::*, test_runner::RngSeed};
    use socket2::{Domain, Socket, Type};
    use std::io::Read;

    #[test]
    fn the_rest_of_a_frame_leaves_before_the_next_one() {
        let (sender, mut receiver) =
            Socket::pair(Domain::UNIX, Type::STREAM.nonblocking(), None).unwrap();
        let (mut outbox, mut done, mut stream) = (Outbox::default(), Vec::new(), Vec::new());
        outbox.push_rest(b"rest", 1);
        outbox.reserve(0);
        // SAFETY: the payload is static.
        unsafe { outbox.push(&Header::default(), false, 0, b"next", 2) };
        assert_eq!(outbox.write(&sender, &mut done), Ok(8 + PREFIX_LEN));
        let _ = receiver.read_to_end(&mut stream);
        assert!(stream.starts_with(b"rest") && stream.ends_with(b"next") && done == [1, 2]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

        #[test]
        fn the_stream_is_the_frames_in_order_however_writes_are_cut(
            plan in prop::collection::vec((0..9000usize, any::<[bool; 3]>()), 1..200),
        ) {
            let (sender, mut receiver) =
                Socket::pair(Domain::UNIX, Type::STREAM.nonblocking(), None).unwrap();
            sender.set_send_buffer_size(4096).unwrap();
            let source: Vec<u8> = (0..10_000u32).map(|index| (index % 251) as u8).collect();
            let (mut outbox, mut done) = (Outbox::default(), Vec::new());
            let (mut expected, mut stream) = (Vec::new(), Vec::new());
            let mut pump = |outbox: &mut Outbox| {
                outbox.write(&sender, &mut done).unwrap();
                let _ = receiver.read_to_end(&mut stream);
            };
            for (token, &(len, [bulk, copy, write])) in (0..).zip(&plan) {
                while !outbox.has_room(bulk) {
                    pump(&mut outbox);
                }
                let header = Header { bytes: [token as u8; 24] };
                let payload = &source[token as usize..][..len];
                let (copied, lent) = payload.split_at(if copy { len } else { 0 });
                outbox.reserve(copied.len()).copy_from_slice(copied);
                // SAFETY: `source` outlives the outbox.
                unsafe { outbox.push(&header, bulk, copied.len(), lent, token) };
                let mut prefix = [0; PREFIX_LEN];
                frame::write_prefix(&mut prefix, &header, len, bulk);
                expected.extend(prefix.iter().chain(payload));
                if write {
                    pump(&mut outbox);
                }
            }
            while !outbox.is_empty() {
                pump(&mut outbox);
            }
            prop_assert!(stream == expected);
            prop_assert!(done.into_iter().eq(0..plan.len() as u64));
        }
    }
}
