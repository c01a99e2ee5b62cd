//! Open MPI's ABI: a predefined handle is the address of an object that the library exports.
//!
//! The loader may copy such an object into the executable, so only its content is known beforehand: the handle's bits.
//! Any other handle has its bits in its upper half. Their top bit is set, as no address's is.

use std::{
    ptr,
    sync::atomic::{AtomicPtr, AtomicUsize, Ordering::Relaxed},
};

use super::{Handle, constants};
pub(crate) use super::{
    constants::{T_PVAR_ALL_HANDLES as PVAR_ALL_HANDLES, UNWEIGHTED, WEIGHTS_EMPTY},
    public_status::CStatus,
};
use crate::argument::Callback;

pub(crate) type Word = usize;

pub(crate) const VERSION: (i32, i32) = (-1, -1);

/// The low byte of a predefined handle's bits is its number in Fortran. Those above tell the kinds apart.
const NUMBER: u32 = 0xff;

/// An exported object of `4 * WORDS` bytes. Open MPI's C++ library writes to some, beyond the first word.
#[repr(C, align(32))]
pub(super) struct Object<const WORDS: usize>([u32; WORDS]);

impl<const WORDS: usize> Object<WORDS> {
    pub(super) const fn new(bits: u32) -> Self {
        let mut words = [0; WORDS];
        words[0] = bits;
        Self(words)
    }
}

/// Addresses that have been found to be an object's, by their hash. Objects are 256 bytes apart or more.
static SEEN: [AtomicUsize; 1024] = [const { AtomicUsize::new(0) }; 1024];

/// A program may pass anything for an argument that the call ignores, so no unknown address is read.
#[inline(always)]
pub(super) fn decode(word: Word) -> u32 {
    let seen = &SEEN[word / 256 % SEEN.len()];
    if word.cast_signed() <= 0 || seen.load(Relaxed) == word || is_object(word, seen) {
        // SAFETY: if it is positive, it is an object's address.
        unsafe { decode_valid(word) }
    } else {
        0
    }
}

#[cold]
#[inline(never)]
fn is_object(word: Word, seen: &AtomicUsize) -> bool {
    let found = constants::OBJECTS.iter().any(|&bits| constants::object(bits) == word);
    if found {
        seen.store(word, Relaxed);
    }
    found
}

/// # Safety
/// `word` is null, or is or was a handle.
#[inline(always)]
pub(super) unsafe fn decode_valid(word: Word) -> u32 {
    match word.cast_signed() {
        // SAFETY: the caller's promise. Objects last for ever.
        1.. => unsafe { *ptr::with_exposed_provenance(word) },
        _ => decode_made(&word),
    }
}

/// Loads the upper half alone, which saves a shift.
#[inline(always)]
pub(super) fn decode_made(word: &Word) -> u32 {
    // SAFETY: a word is two halves.
    let halves: &[u32; 2] = unsafe { &*ptr::from_ref(word).cast() };
    halves[usize::from(cfg!(target_endian = "little"))]
}

#[inline(always)]
pub(super) fn encode(bits: u32) -> Word {
    if bits.cast_signed() < 0 { (bits as Word) << 32 } else { constants::object(bits) }
}

pub(super) fn to_fortran<H: Handle>(handle: H) -> i32 {
    match handle.bits().cast_signed() {
        made @ ..0 => made,
        _ if handle.bits() & !NUMBER == H::NULL.bits() & !NUMBER => (handle.bits() & NUMBER) as i32,
        _ => -1,
    }
}

pub(super) fn from_fortran<H: Handle>(number: i32) -> H {
    H::from_bits(match number.cast_unsigned() {
        predefined @ ..=NUMBER => H::NULL.bits() & !NUMBER | predefined,
        made if number < 0 => made,
        _ => 0,
    })
}

/// Here `MPI_DUP_FN` is a real function, and is called like any other.
pub(crate) fn is_dup_fn(_copy: Callback) -> bool {
    false
}

/// Defines the common blocks by whose addresses Fortran's constants are known. An executable may have its own.
macro_rules! common_blocks {
    ($($name:ident: $type:ty = $zero:expr;)*) => {$(
        #[unsafe(no_mangle)]
        static mut $name: $type = $zero;
    )*};
}

common_blocks! {
    mpi_fortran_bottom_: i32 = 0;
    mpi_fortran_in_place_: i32 = 0;
    mpi_fortran_argv_null_: u8 = 0;
    mpi_fortran_argvs_null_: u8 = 0;
    mpi_fortran_errcodes_ignore_: i32 = 0;
    mpi_fortran_status_ignore_: [i32; 6] = [0; 6];
    mpi_fortran_statuses_ignore_: [i32; 6] = [0; 6];
    mpi_fortran_unweighted_: i32 = 0;
    mpi_fortran_weights_empty_: i32 = 0;
}

type Ignored = AtomicPtr<[i32; 6]>;
#[unsafe(no_mangle)]
static MPI_F_STATUS_IGNORE: Ignored = AtomicPtr::new(&raw mut mpi_fortran_status_ignore_);
#[unsafe(no_mangle)]
static MPI_F_STATUSES_IGNORE: Ignored = AtomicPtr::new(&raw mut mpi_fortran_statuses_ignore_);
#[unsafe(no_mangle)]
static MPI_F08_STATUS_IGNORE: Ignored = AtomicPtr::new(&raw mut mpi_fortran_status_ignore_);
#[unsafe(no_mangle)]
static MPI_F08_STATUSES_IGNORE: Ignored = AtomicPtr::new(&raw mut mpi_fortran_statuses_ignore_);

// Many programs link Open MPI 4's C++ library, which binds to these when it loads. The handler is no valid handle
// here, and the others are used only with functions that Weft refuses.
#[unsafe(no_mangle)]
static mut ompi_mpi_errors_throw_exceptions: Object<256> = Object::new(0);
#[unsafe(no_mangle)]
static mut ompi_errcode_intern_lastused: i32 = 0;
#[unsafe(no_mangle)]
static mut ompi_errcodes_intern: Object<32> = Object::new(0);
#[unsafe(no_mangle)]
static mut ompi_registered_datareps: Object<32> = Object::new(0);
