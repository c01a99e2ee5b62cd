//! The user's memory, seen as a run of packed bytes.

use crate::{Error, ErrorKind, datatype::Datatype};
use std::ptr::NonNull;

/// Memory to send from or receive into. It borrows nothing but its datatype.
#[derive(Clone, Copy)]
pub struct Buffer<'t> {
    pub(crate) data: *mut u8,
    /// In packed bytes.
    pub(crate) len: usize,
    /// Only where the bytes are not one run.
    pub(crate) datatype: Option<&'t Datatype>,
}

impl<'t> Buffer<'t> {
    pub(crate) const EMPTY: Self = Self::bytes(std::ptr::dangling_mut(), 0);

    /// `len` bytes at `data`, which may be null if `len` is 0.
    #[inline(always)]
    pub const fn bytes(data: *mut u8, len: usize) -> Self {
        Self { data, len, datatype: None }
    }

    /// `count` elements of `datatype`, whose displacements count from `data`.
    #[inline(always)]
    pub fn typed(data: *mut u8, count: usize, datatype: &'t Datatype) -> Self {
        let len = count.saturating_mul(datatype.size());
        match datatype.dense_offset(count) {
            Some(offset) => Self::bytes(data.wrapping_offset(offset), len),
            None => Self { data, len, datatype: (len != 0).then_some(datatype) },
        }
    }

    #[inline(always)]
    pub(crate) fn is_too_long(&self) -> bool {
        self.len > isize::MAX as usize
    }

    pub(crate) fn check_len(&self) -> crate::Result<()> {
        if self.is_too_long() {
            return Err(Error::new(ErrorKind::Count, "the buffer is longer than any memory"));
        }
        Ok(())
    }

    /// The bytes `offset..offset + len` of a buffer that has no datatype.
    ///
    /// # Safety
    /// They must be inside the buffer, and stay readable for `'a`.
    #[inline(always)]
    pub(crate) unsafe fn slice<'a>(&self, offset: usize, len: usize) -> &'a [u8] {
        let data = NonNull::new(self.data).unwrap_or(NonNull::dangling());
        // SAFETY: the caller vouches for the range; a null buffer has no bytes.
        unsafe { std::slice::from_raw_parts(data.as_ptr().add(offset), len) }
    }

    /// Fills `out` with the packed bytes from `offset` on.
    ///
    /// # Safety
    /// The buffer must be readable, and must hold those bytes.
    #[inline]
    pub(crate) unsafe fn read(&self, offset: usize, out: &mut [u8]) {
        // SAFETY: the caller vouches for the buffer and the range.
        unsafe {
            match self.datatype {
                None => out.copy_from_slice(self.slice(offset, out.len())),
                Some(datatype) => datatype.pack(self.data, self.len / datatype.size(), offset, out),
            }
        }
    }

    /// Stores `data` as the packed bytes from `offset` on.
    ///
    /// # Safety
    /// The buffer must be writable, and must have room for those bytes.
    #[inline(always)]
    pub(crate) unsafe fn write(&self, offset: usize, data: &[u8]) {
        // SAFETY: the caller vouches for the buffer and the range.
        unsafe {
            match self.datatype {
                None => copy(data.as_ptr(), self.data.wrapping_add(offset), data.len()),
                Some(datatype) => {
                    datatype.unpack(self.data, self.len / datatype.size(), offset, data)
                }
            }
        }
    }

    /// Copies the first `len` packed bytes of `source` into this buffer.
    ///
    /// # Safety
    /// As for `read` on `source` and `write` on this.
    pub(crate) unsafe fn copy_from(&self, source: &Buffer<'_>, len: usize) {
        const STEP: usize = 8192;
        // SAFETY: the caller vouches for both buffers, and every range is within `len`.
        unsafe {
            if source.datatype.is_none() {
                return self.write(0, source.slice(0, len));
            }
            let mut bounce = [0; STEP];
            for offset in (0..len).step_by(STEP) {
                let piece = &mut bounce[..STEP.min(len - offset)];
                source.read(offset, piece);
                self.write(offset, piece);
            }
        }
    }
}

/// Copies `len` bytes, with no call for the lengths that latency is measured at.
///
/// # Safety
/// `from` must hold them, and `to` have room for them.
#[inline(always)]
pub(crate) unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: each pair of words covers exactly `0..len`, for which both sides have room.
    unsafe {
        if (8..=16).contains(&len) {
            let (first, last) = (
                from.cast::<u64>().read_unaligned(),
                from.add(len - 8).cast::<u64>().read_unaligned(),
            );
            to.cast::<u64>().write_unaligned(first);
            to.add(len - 8).cast::<u64>().write_unaligned(last);
        } else if len != 0 {
            copy_any(from, to, len);
        }
    }
}

/// A frame's bytes were mostly written by another core. At these lengths the C library would use
/// `rep movsb`, which is slower on such lines than plain loads, except on processors with AVX-512.
#[inline(never)]
unsafe fn copy_any(from: *const u8, to: *mut u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    if (2048..=64 << 10).contains(&len)
        && from.addr().abs_diff(to.addr()) >= len
        && is_x86_feature_detected!("avx2")
        && !is_x86_feature_detected!("avx512f")
    {
        #[target_feature(enable = "avx2")]
        unsafe fn by_lines(from: *const u8, to: *mut u8, len: usize) {
            type Line = [std::arch::x86_64::__m256i; 2];
            // SAFETY: each line lies inside both ranges, which do not overlap.
            let line = |at: usize| unsafe {
                to.add(at)
                    .cast::<Line>()
                    .write_unaligned(from.add(at).cast::<Line>().read_unaligned());
                // Or the compiler turns the loop back into a call.
                std::arch::asm!("", options(nostack, preserves_flags));
            };
            line(0);
            (64 - to.addr() % 64..len - 64).step_by(64).for_each(line);
            line(len - 64);
        }
        // SAFETY: the CPU has AVX2; the rest is the caller's.
        return unsafe { by_lines(from, to, len) };
    }
    // SAFETY: the caller's.
    unsafe { std::ptr::copy(from, to, len) }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_copy_writes_exactly_its_bytes_at_every_alignment() {
        let from: Vec<u8> = (0..2300).map(|at| (at % 251 + 1) as u8).collect();
        for (start, len) in
            (0..65).flat_map(|at| (0..20).chain(2040..2180).map(move |len| (at, len)))
        {
            let (mut to, mut expected) = ([0; 2300], [0; 2300]);
            // SAFETY: there is room.
            unsafe { super::copy(from[3..].as_ptr(), to[start..].as_mut_ptr(), len) };
            expected[start..][..len].copy_from_slice(&from[3..][..len]);
            assert_eq!(to, expected);
        }
    }
}
