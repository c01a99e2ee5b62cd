//! What a ring's entries hold.
//!
//! | Label | After the stamp |
//! |---|---|
//! | a length up to [`MAX_INLINE`] | the header, then the payload |
//! | a length up to [`MAX_FRAGMENT`] | the header, then the payload's [`BlockDescriptor`] |
//! | [`PIECE`] | a [`Piece`] in the header's place, then its [`BlockDescriptor`] |
//! | [`COPY_REQUEST`] | a [`CopyRequest`] |

use crate::ring::LINE;
use bytemuck::{Pod, Zeroable};
use weft_sdk::{Header, Transfer};

pub(crate) const HEADER_AT: usize = 8;
pub(crate) const PAYLOAD_AT: usize = HEADER_AT + size_of::<Header>();
/// The longest payload that shares the stamp's line.
pub(crate) const MAX_TINY: usize = LINE - PAYLOAD_AT;
pub(crate) const MAX_INLINE: usize = 1024;
pub(crate) const MAX_FRAGMENT: usize = 32 << 10;
pub(crate) const COPY_REQUEST: u32 = u32::MAX;
pub(crate) const PIECE: u32 = u32::MAX - 1;
/// The length of the longest entry.
pub(crate) const MAX_ENTRY: usize = entry_len(MAX_INLINE);

/// The bytes of ring that a frame with a payload of `len` takes.
#[inline]
pub(crate) const fn entry_len(len: usize) -> usize {
    if len > MAX_INLINE { LINE } else { (PAYLOAD_AT + len + LINE - 1) & !(LINE - 1) }
}

/// Names a block.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct BlockDescriptor {
    pub(crate) offset: u64,
    pub(crate) generation: u64,
    owner: u64,
}

impl BlockDescriptor {
    #[inline]
    pub(crate) fn new(owner: Owner, offset: u64, generation: u64) -> Self {
        Self { offset, generation, owner: owner as u64 }
    }

    /// `None` if the peer wrote nonsense.
    #[inline]
    pub(crate) fn owner(&self) -> Option<Owner> {
        [Owner::Receiver, Owner::Sender].into_iter().find(|&owner| owner as u64 == self.owner)
    }
}

/// Whose heap a frame's block is in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Owner {
    Receiver = 0,
    Sender = 1,
}

/// A staged part of a region.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct Piece {
    /// That of the request which it answers.
    pub(crate) generation: u32,
    pub(crate) index: u32,
    pub(crate) len: u32,
}

impl Piece {
    /// The index of a piece whose block holds nothing.
    pub(crate) const VOID: u32 = u32::MAX;
}

/// How the pieces of a get travel.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Protocol {
    /// Both sides copy through the kernel, straight to the destination.
    SingleCopy = 0,
    /// The region's owner copies them into blocks, and the getter copies them out.
    Staged = 1,
}

/// Asks the owner of a region to help with a get from it.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(crate) struct CopyRequest {
    /// Which of the segment's piece queues the get uses.
    pub(crate) slot: u32,
    /// Tells the get from earlier ones in that slot.
    pub(crate) generation: u32,
    /// The owner's handle of the region.
    pub(crate) region: u64,
    pub(crate) source: u64,
    pub(crate) len: u64,
    pub(crate) destination: u64,
    protocol: u64,
}

impl CopyRequest {
    pub(crate) fn new(
        slot: u32,
        generation: u32,
        region: u64,
        transfer: &Transfer<'_>,
        protocol: Protocol,
    ) -> Self {
        let (source, len) = (transfer.remote, transfer.len as u64);
        let (destination, protocol) = (transfer.local as u64, protocol as u64);
        Self { slot, generation, region, source, len, destination, protocol }
    }

    pub(crate) fn protocol(&self) -> Protocol {
        if self.protocol == Protocol::SingleCopy as u64 {
            Protocol::SingleCopy
        } else {
            Protocol::Staged
        }
    }
}

const _: () = assert!(HEADER_AT + size_of::<CopyRequest>() <= LINE);
const _: () = assert!(PAYLOAD_AT + size_of::<BlockDescriptor>() <= LINE);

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
