//! Copying loops for evenly spaced runs. None reads or writes a byte between the runs.
//!
//! Every function needs the same of its caller: the runs are valid, and the sides do not overlap.

use std::{mem::MaybeUninit, ptr};

/// Evenly spaced addresses.
#[derive(Clone, Copy)]
pub(super) struct Lane {
    pub at: *mut u8,
    pub stride: isize,
}

impl Lane {
    #[inline(always)]
    pub(super) fn shifted(self, bytes: isize) -> Self {
        Self { at: self.at.wrapping_offset(bytes), ..self }
    }

    #[inline(always)]
    fn next(&mut self) -> *mut u8 {
        let at = self.at;
        self.at = at.wrapping_offset(self.stride);
        at
    }
}

/// Copies `count` runs of `len` bytes.
pub(super) unsafe fn copy(from: Lane, to: Lane, len: usize, count: usize) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        // SAFETY: the CPU has AVX2; the rest is the caller's.
        return unsafe { avx2::copy(from, to, len, count) };
    }
    // SAFETY: the caller's.
    unsafe { portable(from, to, len, count) }
}

/// Expands `$each` with `$copy(from, to)` bound to the cheapest way to copy `$len` bytes.
macro_rules! by_length {
    ($len:ident, |$copy:ident| $each:expr) => {
        by_length!(@ $len, $copy, $each, 1 2 4 8 16 32 64)
    };
    (@ $len:ident, $copy:ident, $each:expr, $($n:literal)*) => {
        match $len {
            $($n => {
                let $copy = |from, to| exact::<$n>(from, to);
                $each
            })*
            $(_ if $len > $n && $len < 2 * $n => {
                let $copy = |from, to| both_ends::<$n>(from, to, $len);
                $each
            })*
            _ => {
                let $copy = |from: *mut u8, to| ptr::copy_nonoverlapping(from, to, $len);
                $each
            }
        }
    };
}

/// Copies one run, with no call if it is short.
#[inline(always)]
pub(super) unsafe fn copy_run(from: *mut u8, to: *mut u8, len: usize) {
    // SAFETY: each arm copies exactly `len` bytes.
    unsafe {
        match len {
            4..=7 => both_ends::<4>(from, to, len),
            8..=16 => both_ends::<8>(from, to, len),
            17..=32 => both_ends::<16>(from, to, len),
            _ => ptr::copy_nonoverlapping(from, to, len),
        }
    }
}

#[inline(always)]
pub(super) unsafe fn portable(from: Lane, to: Lane, len: usize, count: usize) {
    // SAFETY: each arm copies exactly `len` bytes of each run.
    unsafe { by_length!(len, |copy| unrolled(from, to, count, copy)) }
}

#[inline(always)]
fn unrolled(mut from: Lane, mut to: Lane, count: usize, copy: impl Fn(*mut u8, *mut u8)) {
    for _ in 0..count / 4 {
        copy(from.next(), to.next());
        copy(from.next(), to.next());
        copy(from.next(), to.next());
        copy(from.next(), to.next());
    }
    for _ in 0..count % 4 {
        copy(from.next(), to.next());
    }
}

#[inline(always)]
unsafe fn exact<const N: usize>(from: *mut u8, to: *mut u8) {
    // SAFETY: both are valid for `N` bytes.
    unsafe { to.cast::<MaybeUninit<[u8; N]>>().write(from.cast::<MaybeUninit<[u8; N]>>().read()) }
}

/// Copies from `N` to `2 * N` bytes as two pieces, which may overlap.
#[inline(always)]
unsafe fn both_ends<const N: usize>(from: *mut u8, to: *mut u8, len: usize) {
    // SAFETY: both pieces lie within `len` bytes.
    unsafe {
        exact::<N>(from, to);
        exact::<N>(from.add(len - N), to.add(len - N));
    }
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::{_mm256_loadu2_m128i, _mm256_setr_epi32, _mm256_setr_epi64x};

    use super::{Lane, portable};

    /// Packing fills whole vectors before it stores them. The target is often a cache line that
    /// another core holds, and fewer stores keep more such misses in flight. The gather
    /// instructions are slower than plain loads on many CPUs.
    #[target_feature(enable = "avx2")]
    pub(super) unsafe fn copy(mut from: Lane, mut to: Lane, len: usize, mut count: usize) {
        macro_rules! fill_vectors {
            ($vector:expr) => {{
                for _ in 0..count * len / 32 {
                    to.at.cast::<std::arch::x86_64::__m256i>().write_unaligned($vector);
                    to = to.shifted(32);
                }
                count %= 32 / len;
            }};
        }
        macro_rules! load {
            () => {
                std::ptr::read_unaligned(from.next().cast())
            };
        }
        // SAFETY: a vector is made of whole runs, and stored where those runs go.
        unsafe {
            match len {
                _ if to.stride != len as isize => {}
                4 => fill_vectors!(_mm256_setr_epi32(
                    load!(),
                    load!(),
                    load!(),
                    load!(),
                    load!(),
                    load!(),
                    load!(),
                    load!()
                )),
                8 => fill_vectors!(_mm256_setr_epi64x(load!(), load!(), load!(), load!())),
                16 => fill_vectors!({
                    let low = from.next().cast();
                    _mm256_loadu2_m128i(from.next().cast(), low)
                }),
                _ => {}
            }
            portable(from, to, len, count);
        }
    }
}
