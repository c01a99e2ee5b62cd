//! What a ring's entries hold.
//!
//! | Label | After the stamp |
//! |---|---|
//! | a length up to [`MAX_INLINE`] | the header, then the payload |
//! | a length up to [`MAX_FRAGMENT`] | the header, then the [`Ticket`] of the payload's block |
//! | [`PIECE`] | a [`Piece`] in the header's place, then its [`Ticket`] |
//! | [`INVITATION`] | an [`Invitation`] |

use crate::ring::LINE;
use bytemuck::{Pod, Zeroable};
use weft_abi::Header;

pub(crate) const HEADER_AT: usize = 8;
pub(crate) const PAYLOAD_AT: usize = HEADER_AT + size_of::<Header>();
/// The longest payload that shares the stamp's line.
pub(crate) const MAX_TINY: usize = LINE - PAYLOAD_AT;
pub(crate) const MAX_INLINE: usize = 1024;
pub(crate) const MAX_FRAGMENT: usize = 32 << 10;
pub(crate) const INVITATION: u32 = u32::MAX;
pub(crate) const PIECE: u32 = u32::MAX - 1;
/// The length of the longest entry.
pub(crate) const LONGEST: usize = entry_len(MAX_INLINE);

/// The bytes of ring that a frame with a payload of `len` takes.
#[inline]
pub(crate) const fn entry_len(len: usize) -> usize {
    if len > MAX_INLINE { LINE } else { (PAYLOAD_AT + len + LINE - 1) & !(LINE - 1) }
}

/// Names a block.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct Ticket {
    pub(crate) offset: u64,
    pub(crate) generation: u64,
    /// 1, or 0 for a block in the receiver's heap.
    pub(crate) in_senders_heap: u64,
}

/// A staged part of a region.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct Piece {
    /// That of the invitation which it answers.
    pub(crate) generation: u32,
    pub(crate) index: u32,
    pub(crate) len: u32,
}

/// Asks the owner of a region to help with reading it.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct Invitation {
    pub(crate) slot: u32,
    pub(crate) generation: u32,
    /// The owner's handle of the region.
    pub(crate) region: u64,
    pub(crate) source: u64,
    pub(crate) len: u64,
    pub(crate) destination: u64,
    /// Unless this is 0 the owner is to stage pieces, not to write them to the destination.
    pub(crate) staged: u64,
}

const _: () = assert!(HEADER_AT + size_of::<Invitation>() <= LINE);
const _: () = assert!(PAYLOAD_AT + size_of::<Ticket>() <= LINE);

/// Writes the header into an entry.
///
/// # Safety
/// `line` must be a line that is free.
#[inline(always)]
pub(crate) unsafe fn write_header(line: *mut u8, header: &Header) {
    // Word by word, because the host has just stored it so: a wider load could not be served
    // from the store buffer, and would wait for all earlier frames to leave this core.
    for word in 0..size_of::<Header>() / 8 {
        // SAFETY: the word is inside both the header and the line, which is aligned.
        unsafe {
            let value = header.bytes.as_ptr().cast::<u64>().add(word).read_unaligned();
            line.add(HEADER_AT).cast::<u64>().add(word).write_volatile(value);
        }
    }
}

/// Copies up to [`MAX_TINY`] bytes with no call.
///
/// # Safety
/// `to` must have room for `payload`, which must be no longer than that.
#[inline(always)]
pub(crate) unsafe fn write_tiny(to: *mut u8, payload: &[u8]) {
    /// Copies the first and the last `T` of `payload`, which may overlap.
    #[inline(always)]
    unsafe fn ends<T>(to: *mut u8, payload: &[u8]) {
        for at in [0, payload.len() - size_of::<T>()] {
            // SAFETY: the caller has checked that the payload is at least one `T` long.
            unsafe {
                let value = payload.as_ptr().add(at).cast::<T>().read_unaligned();
                to.add(at).cast::<T>().write_unaligned(value);
            }
        }
    }
    // SAFETY: in each arm, two of the type cover the payload and one is no longer than it.
    unsafe {
        match payload.len() {
            8..=16 => ends::<u64>(to, payload),
            17.. => ends::<[u64; 2]>(to, payload),
            4.. => ends::<u32>(to, payload),
            2.. => ends::<u16>(to, payload),
            1 => *to = payload[0],
            0 => {}
        }
    }
}
