//! Writes frames into the ring to one peer.

use crate::{
    frame::{self, HEADER_AT, INVITATION, Invitation, MAX_INLINE, MAX_TINY, PAYLOAD_AT},
    lines::Lines,
    pool::{Holding, Pool},
    ring::{LINE, Producer},
};
use rustix::io::Result;
use weft_abi::Header;

/// Stores leave a core in order, so without this each frame would wait for its line in turn.
const CLAIM_AHEAD: usize = 14 * LINE;

/// Starts taking a line out of the peer's cache.
#[inline(always)]
fn claim(line: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is only a hint; processors without this one ignore it.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) line, options(readonly, nostack, preserves_flags));
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = line;
}

pub(crate) struct Outlet {
    pub(crate) ring: Producer,
    pub(crate) holding: Holding,
}

impl Outlet {
    pub(crate) fn new(lines: Lines) -> Self {
        Self { ring: Producer::new(lines), holding: Holding::default() }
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
        let line = self.line();
        if streams {
            claim(line.wrapping_add(CLAIM_AHEAD));
        }
        // SAFETY: the line is free, and the payload fits it.
        unsafe {
            frame::write_tiny(line.add(PAYLOAD_AT), payload);
            frame::write_header(line, header);
        }
        Some(self.ring.publish(LINE, payload.len() as u32))
    }

    /// Room for the next frame's payload, or `None` until the peer has read more.
    #[inline]
    pub(crate) fn reserve(
        &mut self,
        pool: &mut Pool,
        len: usize,
        bulk: bool,
    ) -> Result<Option<*mut u8>> {
        if !self.find_room(frame::entry_len(len), bulk) {
            return Ok(None);
        }
        let after_header = self.line().wrapping_add(PAYLOAD_AT);
        if len <= MAX_INLINE {
            return Ok(Some(after_header));
        }
        Ok(pool.take(&mut self.holding, &mut self.ring, len, bulk)?.map(|block| {
            // SAFETY: the line is free, and the word is aligned and inside it.
            unsafe { after_header.cast::<u64>().write(block.offset) };
            block.data
        }))
    }

    /// Sends the reserved frame. Returns whether the peer must be woken.
    #[inline]
    pub(crate) fn commit(&mut self, header: &Header, len: usize) -> bool {
        // SAFETY: the line is mapped, and `reserve` found it free.
        unsafe { frame::write_header(self.line(), header) };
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
