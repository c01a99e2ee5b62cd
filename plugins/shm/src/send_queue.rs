//! Writes frames into the ring to one peer.

use crate::{
    buffer_cache::{BufferCache, LastWriter, Room},
    cache::{self, Stores, prefetch_write},
    frame::{
        self, BlockDescriptor, COPY_REQUEST, CopyRequest, HEADER_AT, MAX_INLINE, MAX_TINY,
        PAYLOAD_AT, PIECE, Piece,
    },
    pool::Pool,
    recv_queue::RecvQueue,
    ring::{LINE, Producer},
    segment::Segment,
    tuner::Tuner,
};
use bytemuck::Zeroable;
use rustix::io::Result;
use std::time::Instant;
use weft_sdk::Header;

/// The baton is left unused once the two sides' messages have crossed this often in a row.
const MAX_CROSSINGS: u32 = 2;
/// Shorter copies are not worth timing, nor the fence that non-temporal stores need.
const LONG_COPY: usize = 4 << 10;
/// Non-temporal stores slow the receiver's copy, so they must be much quicker for the sender.
const NON_TEMPORAL_PERCENT: u64 = 40;

pub(crate) struct SendQueue {
    ring: Producer,
    /// The ring's position when the baton last came.
    position_at_baton: u64,
    /// How often in a row we had written to the ring by the time that the baton came.
    crossings: u32,
    /// The reserved block's. It waits here so that the line that the peer polls is written at once.
    descriptor: BlockDescriptor,
    /// How to write a block that is in the peer's cache.
    stores: Tuner<Stores>,
}

impl SendQueue {
    pub(crate) fn new(segment: Segment) -> Self {
        Self {
            ring: Producer::new(segment),
            position_at_baton: 0,
            crossings: 0,
            descriptor: BlockDescriptor::zeroed(),
            stores: Tuner::new(Stores::Cached, Stores::NonTemporal, NON_TEMPORAL_PERCENT),
        }
    }

    #[inline(always)]
    pub(crate) fn ring(&self) -> &Producer {
        &self.ring
    }

    /// Lets the two rings of a pair share a baton. See [`Producer::join`].
    pub(crate) fn join(&mut self, opposite: &mut RecvQueue, hosts: bool) {
        opposite.join(&mut self.ring, hosts);
    }

    /// Takes the baton that has just been read, unless messages cross: it only slows those.
    #[inline(always)]
    pub(crate) fn receive_baton(&mut self) {
        let position = self.ring.position();
        self.crossings = if position == self.position_at_baton { 0 } else { self.crossings + 1 };
        self.position_at_baton = position;
        if self.crossings < MAX_CROSSINGS {
            self.ring.hold_baton();
            prefetch_write(self.ring.baton().baton_line());
        }
    }

    /// Takes a baton that was left unused, in case messages no longer cross.
    pub(crate) fn retry_baton(&mut self) {
        if self.crossings >= MAX_CROSSINGS {
            (self.position_at_baton, self.crossings) = (self.ring.position(), 0);
            self.ring.hold_baton();
        }
    }

    /// Sends a frame that fits one line, if room for it is known. Returns whether the peer must
    /// be woken.
    #[inline(always)]
    pub(crate) fn send_tiny(&mut self, header: &Header, payload: &[u8]) -> Option<bool> {
        if payload.len() > MAX_TINY || !self.ring.has_room(LINE) {
            return None;
        }
        // SAFETY: either line is free, and the payload fits it.
        let write = |line: *mut u8| unsafe {
            frame::write_tiny(line.add(PAYLOAD_AT), payload);
            frame::write_header(line, header);
        };
        if self.ring.holds_baton() {
            write(self.ring.baton().baton_line());
            return Some(self.ring.pass_baton(payload.len() as u32));
        }
        write(self.line());
        Some(self.ring.publish(LINE, payload.len() as u32))
    }

    /// Room in the ring for the next frame's payload, or `None` until the peer has read more.
    #[inline]
    pub(crate) fn reserve_inline(&mut self, len: usize, bulk: bool) -> Option<*mut u8> {
        self.find_room(frame::entry_len(len), bulk).then(|| self.line().wrapping_add(PAYLOAD_AT))
    }

    /// As `reserve_inline`, in a block.
    pub(crate) fn reserve_block(
        &mut self,
        pool: &mut Pool,
        buffers: &mut BufferCache,
        len: usize,
        bulk: bool,
    ) -> Result<Option<Room>> {
        if !self.find_room(LINE, bulk) {
            return Ok(None);
        }
        // The next block's compare-and-swap stalls until this line is written, so fetch it early.
        prefetch_write(self.line());
        let room = buffers.take(pool, &mut self.ring, len, bulk)?;
        self.descriptor = room.as_ref().map_or(self.descriptor, |room| room.descriptor);
        Ok(room)
    }

    /// Copies a payload into its block.
    ///
    /// # Safety
    /// `room` must have been reserved for that length, and not yet sent.
    pub(crate) unsafe fn fill_block(&mut self, room: &Room, payload: &[u8]) {
        // SAFETY: the room is mapped, and the peer leaves it alone until it is sent.
        let block = unsafe { std::slice::from_raw_parts_mut(room.data, payload.len()) };
        if room.last_writer != LastWriter::Us || payload.len() < LONG_COPY {
            return cache::copy(payload, block, Stores::Cached);
        }
        let (stores, start) = (self.stores.current(), Instant::now());
        cache::copy(payload, block, stores);
        self.stores.record(stores, start.elapsed(), payload.len());
    }

    /// Sends the reserved block as a staged piece. Returns whether the peer must be woken.
    pub(crate) fn send_piece(&mut self, piece: Piece) -> bool {
        // SAFETY: `reserve_block` found the line free, and both fit it.
        unsafe {
            self.line().add(HEADER_AT).cast::<Piece>().write(piece);
            self.line().add(PAYLOAD_AT).cast::<BlockDescriptor>().write(self.descriptor);
        }
        self.ring.publish(LINE, PIECE)
    }

    /// Sends the reserved frame. Returns whether the peer must be woken.
    #[inline]
    pub(crate) fn commit(&mut self, header: &Header, len: usize) -> bool {
        // SAFETY: the line is mapped, was found free, and has room for a header and a descriptor.
        unsafe {
            frame::write_header(self.line(), header);
            if len > MAX_INLINE {
                self.line().add(PAYLOAD_AT).cast::<BlockDescriptor>().write(self.descriptor);
            }
        }
        self.ring.publish(frame::entry_len(len), len as u32)
    }

    /// Sends a copy request, if there is room. Returns whether the peer must be woken.
    pub(crate) fn send_request(&mut self, request: CopyRequest) -> Option<bool> {
        self.find_room(LINE, true).then(|| {
            // SAFETY: the line is free, and a request fits it.
            unsafe { self.line().add(HEADER_AT).cast::<CopyRequest>().write(request) };
            self.ring.publish(LINE, COPY_REQUEST)
        })
    }

    /// Reads the consumer's position, and returns it.
    pub(crate) fn refresh(&mut self) -> u64 {
        self.ring.refresh()
    }

    /// Makes `send_tiny` find no room, so that it needs no check for a failed peer.
    pub(crate) fn stop(&mut self) {
        self.ring.forget_room();
    }

    /// See [`BufferCache::release_if_idle`].
    pub(crate) fn release_idle_blocks(&mut self, pool: &mut Pool, buffers: &mut BufferCache) {
        buffers.release_if_idle(pool, &mut self.ring);
    }

    /// Marks the ring to the process `pid` as closed, and gives up the blocks.
    pub(crate) fn close(mut self, pool: &mut Pool, buffers: BufferCache, pid: u32) {
        self.ring.segment().close();
        buffers.close(pool, &mut self.ring, pid);
    }

    /// Bulk traffic leaves a quarter of the ring to control frames.
    #[inline]
    fn find_room(&mut self, bytes: usize, bulk: bool) -> bool {
        let bytes = if bulk { bytes + self.ring.segment().capacity() / 4 } else { bytes };
        self.ring.has_room(bytes) || {
            self.ring.refresh();
            self.ring.has_room(bytes)
        }
    }

    #[inline]
    fn line(&self) -> *mut u8 {
        self.ring.segment().line(self.ring.offset())
    }
}

/// Copies a payload into its room, the start last: the peer polls that line, and would take it
/// away again while the rest is written.
#[inline]
pub(crate) fn fill(room: &mut [u8], payload: &[u8]) {
    match (room.split_first_chunk_mut::<MAX_TINY>(), payload.split_first_chunk()) {
        (Some((room_start, room_rest)), Some((start, rest))) => {
            room_rest.copy_from_slice(rest);
            *room_start = *start;
        }
        _ => room.copy_from_slice(payload),
    }
}
