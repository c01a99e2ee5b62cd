//! Writes frames into the ring to one peer.

use crate::{
    cache::{self, claim},
    choice::Choice,
    frame::{
        self, HEADER_AT, INVITATION, Invitation, MAX_INLINE, MAX_TINY, PAYLOAD_AT, PIECE, Piece,
        Ticket,
    },
    holding::{Holding, Room, Warmth},
    lines::Lines,
    pool::Pool,
    ring::{LINE, Producer},
};
use bytemuck::Zeroable;
use rustix::io::Result;
use std::time::Instant;
use weft_abi::Header;

/// Stores leave a core in order, so without this each frame would wait for its line in turn.
/// Lines claimed much earlier are taken back by the receiver's prefetcher.
const CLAIM_AHEAD: usize = 3 * LINE;

const MOST_CROSSINGS: u32 = 2;
/// Shorter copies are not worth timing, nor the fence that passing the cache needs.
const LONG_COPY: usize = 4 << 10;
/// Passing the cache also slows the receiver's copy, so it has to be much quicker for the sender.
const PAST_CACHE_PERCENT: u64 = 40;

pub(crate) struct Outlet {
    pub(crate) ring: Producer,
    /// The ring's position when the baton last came, and how often in a row it had moved by then.
    crossings: (u64, u32),
    /// The reserved block's. The peer polls the frame's line, so that is written last, at once.
    ticket: Ticket,
    /// Whether to write past the cache, into a block that the peer has read.
    past_cache: Choice,
}

impl Outlet {
    pub(crate) fn new(lines: Lines) -> Self {
        Self {
            ring: Producer::new(lines),
            crossings: (0, 0),
            ticket: Ticket::zeroed(),
            past_cache: Choice::new(PAST_CACHE_PERCENT),
        }
    }

    /// The baton has been read. It only slows messages that cross, so then it is laid down.
    #[inline(always)]
    pub(crate) fn receive_baton(&mut self) {
        let (position, (before, count)) = (self.ring.position(), self.crossings);
        self.crossings = (position, if position == before { 0 } else { count + 1 });
        if self.crossings.1 < MOST_CROSSINGS {
            self.ring.holds_baton = true;
            claim(self.ring.baton().baton_line());
        }
    }

    /// Gives a baton that was laid down another try.
    pub(crate) fn pick_up_baton(&mut self) {
        if self.crossings.1 >= MOST_CROSSINGS {
            (self.crossings, self.ring.holds_baton) = ((self.ring.position(), 0), true);
        }
    }

    /// Sends a frame that fits one line, if room for it is known. Returns whether the peer must
    /// be woken. If the sender `streams`, more frames are likely to follow.
    #[inline(always)]
    pub(crate) fn send_tiny(
        &mut self,
        header: &Header,
        payload: &[u8],
        streams: bool,
    ) -> Option<bool> {
        if payload.len() > MAX_TINY || !self.ring.has_room(LINE) {
            return None;
        }
        // SAFETY: either line is free, and the payload fits it.
        let write = |line: *mut u8| unsafe {
            frame::write_tiny(line.add(PAYLOAD_AT), payload);
            frame::write_header(line, header);
        };
        if self.ring.holds_baton {
            write(self.ring.baton().baton_line());
            return Some(self.ring.pass_baton(payload.len() as u32));
        }
        if streams {
            claim(self.line().wrapping_add(CLAIM_AHEAD));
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
        holding: &mut Holding,
        len: usize,
        bulk: bool,
    ) -> Result<Option<Room>> {
        if !self.find_room(LINE, bulk) {
            return Ok(None);
        }
        // Taking the next block waits until this frame's line has been written.
        claim(self.line());
        let room = holding.take(pool, &mut self.ring, len, bulk)?;
        self.ticket = room.as_ref().map_or(self.ticket, |room| room.ticket);
        Ok(room)
    }

    /// Copies a payload into its block.
    ///
    /// # Safety
    /// `room` must have been reserved for that length, and not yet sent.
    pub(crate) unsafe fn fill_block(&mut self, room: &Room, payload: &[u8]) {
        // SAFETY: the room is mapped, and the peer leaves it alone until it is sent.
        let block = unsafe { std::slice::from_raw_parts_mut(room.data, payload.len()) };
        if room.warmth != Warmth::Peers || payload.len() < LONG_COPY {
            return cache::copy(payload, block, false);
        }
        let (past_cache, start) = (self.past_cache.takes_second(), Instant::now());
        cache::copy(payload, block, past_cache);
        self.past_cache.record(past_cache, start.elapsed(), payload.len());
    }

    /// Sends the reserved block as a staged piece. Returns whether the peer must be woken.
    pub(crate) fn send_piece(&mut self, piece: Piece) -> bool {
        // SAFETY: `reserve_block` found the line free, and both fit it.
        unsafe {
            self.line().add(HEADER_AT).cast::<Piece>().write(piece);
            self.line().add(PAYLOAD_AT).cast::<Ticket>().write(self.ticket);
        }
        self.ring.publish(LINE, PIECE)
    }

    /// Sends the reserved frame. Returns whether the peer must be woken.
    #[inline]
    pub(crate) fn commit(&mut self, header: &Header, len: usize) -> bool {
        // SAFETY: the line is mapped, was found free, and has room for a header and a ticket.
        unsafe {
            frame::write_header(self.line(), header);
            if len > MAX_INLINE {
                self.line().add(PAYLOAD_AT).cast::<Ticket>().write(self.ticket);
            }
        }
        self.ring.publish(frame::entry_len(len), len as u32)
    }

    /// Sends an invitation, if there is room. Returns whether the peer must be woken.
    pub(crate) fn invite(&mut self, invitation: Invitation) -> Option<bool> {
        self.find_room(LINE, true).then(|| {
            // SAFETY: the line is free, and an invitation fits it.
            unsafe { self.line().add(HEADER_AT).cast::<Invitation>().write(invitation) };
            self.ring.publish(LINE, INVITATION)
        })
    }

    /// Bulk traffic leaves a quarter of the ring to control frames.
    #[inline]
    fn find_room(&mut self, bytes: usize, bulk: bool) -> bool {
        let bytes = if bulk { bytes + self.ring.lines().capacity() / 4 } else { bytes };
        self.ring.has_room(bytes) || {
            self.ring.refresh();
            self.ring.has_room(bytes)
        }
    }

    #[inline]
    fn line(&self) -> *mut u8 {
        self.ring.lines().line(self.ring.offset())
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
