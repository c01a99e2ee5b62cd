//! Reads frames from the ring of one peer, and checks every length and offset in it.

use crate::{
    buffer_cache::BufferCache,
    frame::{
        self, BlockDescriptor, COPY_REQUEST, CopyRequest, HEADER_AT, MAX_FRAGMENT, MAX_INLINE,
        MAX_TINY, PAYLOAD_AT, PIECE, Piece,
    },
    limit::explain,
    ring::{Consumer, LINE, Producer},
};
use rustix::io::Errno;
use std::{mem::MaybeUninit, slice};
use weft_sdk::{Fragment, Header};

/// The most frames in one upcall.
const BATCH: usize = 32;

pub(crate) struct RecvQueue {
    ring: Consumer,
    peer: u32,
    /// The frames read so far.
    frames: u64,
    /// `frames`, at the last call of `was_idle`.
    frames_seen: u64,
}

/// An entry that is not a frame for the host.
pub(crate) enum Control {
    CopyRequest(CopyRequest),
    /// Its bytes stay until the entry is released.
    Piece(Piece, *const u8),
}

impl RecvQueue {
    pub(crate) fn new(ring: Consumer, peer: u32) -> Self {
        Self { ring, peer, frames: 0, frames_seen: 0 }
    }

    #[inline(always)]
    pub(crate) fn peer(&self) -> u32 {
        self.peer
    }

    #[inline(always)]
    pub(crate) fn ring(&self) -> &Consumer {
        &self.ring
    }

    pub(crate) fn frames(&self) -> u64 {
        self.frames
    }

    /// Whether no frame has been read since the last call.
    pub(crate) fn was_idle(&mut self) -> bool {
        std::mem::replace(&mut self.frames_seen, self.frames) == self.frames
    }

    /// See [`Producer::join`].
    pub(crate) fn join(&mut self, opposite: &mut Producer, hosts: bool) {
        opposite.join(&mut self.ring, hosts);
    }

    /// See [`Consumer::release`].
    #[inline(always)]
    #[must_use]
    pub(crate) fn release(&mut self, now: bool) -> bool {
        self.ring.release(now)
    }

    /// Delivers the frame in the baton if that is next, and returns whether it was.
    #[inline(always)]
    pub(crate) fn read_baton(&mut self, deliver: impl FnOnce(&[Fragment<'_>])) -> bool {
        let Some(len) = self.ring.peek_baton() else { return false };
        let line = self.ring.baton().baton_line();
        self.ring.take_baton();
        self.frames += 1;
        // SAFETY: the frame is inside the line, which stays until this side writes it.
        deliver(&[unsafe { fragment(line, line.add(PAYLOAD_AT), MAX_TINY.min(len as usize)) }]);
        true
    }

    /// Delivers the frames at the head of the ring that lie in it, and returns whether there
    /// were any. Other entries are for `read_indirect`.
    #[inline(always)]
    pub(crate) fn read_inline(&mut self, deliver: impl FnOnce(&[Fragment<'_>])) -> bool {
        let mut batch = [const { MaybeUninit::uninit() }; BATCH];
        let mut count = 0;
        while count < BATCH
            && let Some((offset, label)) = self.ring.peek()
            && label as usize <= MAX_INLINE
        {
            let (line, len) = (self.ring.segment().line(offset), label as usize);
            self.ring.advance(frame::entry_len(len));
            // SAFETY: an inline frame fits at any line, and stays until it is released.
            batch[count].write(unsafe { fragment(line, line.add(PAYLOAD_AT), len) });
            count += 1;
        }
        if count > 0 {
            self.frames += count as u64;
            // SAFETY: that many were written.
            deliver(unsafe { slice::from_raw_parts(batch.as_ptr().cast(), count) });
        }
        count > 0
    }

    /// Reads one entry that refers to other memory: delivers a frame, or returns a control entry.
    /// An error says what is wrong with it.
    pub(crate) fn read_indirect(
        &mut self,
        buffers: &mut BufferCache,
        deliver: impl FnOnce(&[Fragment<'_>]),
    ) -> Result<Option<Control>, String> {
        let Some((offset, label)) = self.ring.peek() else { return Ok(None) };
        let line = self.ring.segment().line(offset);
        if label == COPY_REQUEST {
            self.ring.advance(LINE);
            // SAFETY: it fits the line, and any bytes make one.
            let request = unsafe { line.add(HEADER_AT).cast::<CopyRequest>().read_volatile() };
            return Ok(Some(Control::CopyRequest(request)));
        }
        // SAFETY: as above.
        let (piece, descriptor) = unsafe {
            (
                line.add(HEADER_AT).cast::<Piece>().read_volatile(),
                line.add(PAYLOAD_AT).cast::<BlockDescriptor>().read_volatile(),
            )
        };
        let (len, least) = if label == PIECE { (piece.len, 1) } else { (label, MAX_INLINE + 1) };
        let len = len as usize;
        if !(least..=MAX_FRAGMENT).contains(&len) {
            return Err(format!("its ring holds a frame with the impossible length {len}"));
        }
        let payload = buffers.receive(descriptor, len).map_err(|error| match error {
            Errno::RANGE => {
                format!("its ring holds a frame with the impossible offset {}", descriptor.offset)
            }
            error => explain("map its pool", error),
        })?;
        self.ring.advance(LINE);
        self.frames += 1;
        if label == PIECE {
            return Ok(Some(Control::Piece(piece, payload)));
        }
        // SAFETY: the block holds the payload, which stays until the entry is released.
        deliver(&[unsafe { fragment(line, payload, len) }]);
        Ok(None)
    }
}

/// # Safety
/// The line and the payload must stay mapped and unchanged for `'a`.
#[inline(always)]
unsafe fn fragment<'a>(line: *const u8, payload: *const u8, len: usize) -> Fragment<'a> {
    // SAFETY: the caller vouches for both, and a header has no alignment.
    unsafe {
        Fragment::new(&*line.add(HEADER_AT).cast::<Header>(), slice::from_raw_parts(payload, len))
    }
}

/// The lines of a ring, each given by its first seven words. What is delivered must be readable.
#[cfg(fuzzing)]
pub fn fuzz(data: &[u8]) {
    use crate::{
        memory::{File, PeerHeap},
        segment::{SMALLEST_SEGMENT, Segment},
    };
    let (segment, _) = Segment::create(SMALLEST_SEGMENT).unwrap();
    let offsets = (0..segment.capacity()).step_by(LINE);
    for (offset, start) in offsets.zip(data.chunks(PAYLOAD_AT + size_of::<BlockDescriptor>())) {
        // SAFETY: the line is mapped, and longer than its start.
        unsafe { segment.line(offset).copy_from(start.as_ptr(), start.len()) };
    }
    let mut buffers = BufferCache::default();
    buffers.attach(PeerHeap::open(&File::create("weft-heap", 3 << 20).unwrap()).unwrap());
    let mut queue = RecvQueue::new(Consumer::new(segment), 1);
    let touch = |frames: &[Fragment<'_>]| {
        for payload in frames.iter().map(Fragment::payload) {
            std::hint::black_box((payload.first().copied(), payload.last().copied()));
        }
    };
    while queue.ring.peek().is_some()
        && (queue.read_inline(touch) || queue.read_indirect(&mut buffers, touch).is_ok())
    {}
}
