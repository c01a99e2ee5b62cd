//! Handles that are their own bits, in C and in Fortran, as in MPICH's ABI and the standard's.

use super::{Handle, Word};

#[inline(always)]
#[allow(clippy::unnecessary_cast, reason = "the width differs between ABIs")]
pub(super) fn decode(word: Word) -> u32 {
    word as u32
}

/// # Safety
/// As in Open MPI's ABI, `word` is null, or is or was a handle.
#[inline(always)]
pub(super) unsafe fn decode_valid(word: Word) -> u32 {
    decode(word)
}

#[inline(always)]
pub(super) fn decode_made(word: &Word) -> u32 {
    decode(*word)
}

#[inline(always)]
pub(super) fn encode(bits: u32) -> Word {
    bits as Word
}

pub(super) fn to_fortran(handle: impl Handle) -> i32 {
    handle.bits().cast_signed()
}

pub(super) fn from_fortran<H: Handle>(number: i32) -> H {
    H::from_bits(number.cast_unsigned())
}
