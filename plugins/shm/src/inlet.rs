//! Reads frames from the ring of one peer, and checks every length and offset in it.

use crate::{
    frame::{
        self, HEADER_AT, INVITATION, Invitation, MAX_FRAGMENT, MAX_INLINE, MAX_TINY, PAYLOAD_AT,
    },
    limit::explain,
    memory::Window,
    ring::{Consumer, LINE},
};
use rustix::io::Errno;
use std::{mem::MaybeUninit, slice};
use weft_abi::{Fragment, Header};

/// The most frames in one upcall.
const BATCH: usize = 32;

pub(crate) struct Inlet {
    pub(crate) ring: Consumer,
    /// The peer's heap.
    pub(crate) window: Window,
    pub(crate) peer: u32,
    /// The frames read so far.
    pub(crate) frames: u64,
    /// `frames`, when the poll set last looked.
    pub(crate) frames_seen: u64,
}

impl Inlet {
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
            let (line, len) = (self.ring.lines().line(offset), label as usize);
            if len <= MAX_TINY {
                self.ring.advance(LINE);
            } else {
                prefetch(line.wrapping_add(LINE), len - MAX_TINY);
                self.ring.advance(frame::entry_len(len));
            }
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

    /// Reads one entry that refers to other memory: delivers a frame, or returns an invitation.
    /// An error says what is wrong with it.
    pub(crate) fn read_indirect(
        &mut self,
        deliver: impl FnOnce(&[Fragment<'_>]),
    ) -> Result<Option<Invitation>, String> {
        let Some((offset, label)) = self.ring.peek() else { return Ok(None) };
        let (line, len) = (self.ring.lines().line(offset), label as usize);
        if label == INVITATION {
            self.ring.advance(LINE);
            // SAFETY: it fits the line, and any bytes make one.
            return Ok(Some(unsafe { line.add(HEADER_AT).cast::<Invitation>().read_volatile() }));
        }
        if !(MAX_INLINE + 1..=MAX_FRAGMENT).contains(&len) {
            return Err(format!("its ring holds a frame with the impossible length {len}"));
        }
        // SAFETY: the word is aligned and inside the line.
        let at = unsafe { line.add(PAYLOAD_AT).cast::<u64>().read_volatile() };
        let payload = self.window.reach(at, len).map_err(|error| match error {
            Errno::RANGE => format!("its ring holds a frame with the impossible offset {at}"),
            error => explain("map its pool", error),
        })?;
        prefetch(payload, MAX_INLINE / 2);
        self.ring.advance(LINE);
        self.frames += 1;
        // SAFETY: the window holds the payload, which stays until the entry is released.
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

/// Starts fetching a payload, so that it travels while the host matches its header.
#[inline]
fn prefetch(data: *const u8, len: usize) {
    for line in (0..len).step_by(LINE).map(|at| data.wrapping_add(at)) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch is only a hint, and every x86-64 processor has it.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(line.cast());
        }
        #[cfg(not(target_arch = "x86_64"))]
        let _ = line;
    }
}

/// The lines of a ring, each given by its first five words. What is delivered must be readable.
#[cfg(fuzzing)]
pub fn fuzz(data: &[u8]) {
    use crate::{
        lines::{Lines, SMALLEST_SEGMENT},
        memory::File,
    };
    let (lines, _) = Lines::create(SMALLEST_SEGMENT).unwrap();
    let offsets = (0..lines.capacity()).step_by(LINE);
    for (offset, start) in offsets.zip(data.chunks(PAYLOAD_AT + 8)) {
        // SAFETY: the line is mapped, and longer than its start.
        unsafe { lines.line(offset).copy_from(start.as_ptr(), start.len()) };
    }
    let window = Window::open(&File::create("weft-heap", 3 << 20).unwrap()).unwrap();
    let mut inlet =
        Inlet { ring: Consumer::new(lines), window, peer: 1, frames: 0, frames_seen: 0 };
    let touch = |frames: &[Fragment<'_>]| {
        for payload in frames.iter().map(Fragment::payload) {
            std::hint::black_box((payload.first().copied(), payload.last().copied()));
        }
    };
    while inlet.ring.peek().is_some()
        && (inlet.read_inline(touch) || inlet.read_indirect(touch).is_ok())
    {}
}
