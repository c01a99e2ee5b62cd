//! All that differs between the ABIs: how a program holds a handle, the layout of a status, constants, and habits.

#[cfg_attr(abi = "mpich", path = "mpich.rs")]
#[cfg_attr(abi = "standard", path = "standard.rs")]
#[cfg_attr(abi = "ompi", path = "ompi.rs")]
mod chosen;
#[cfg(not(abi = "ompi"))]
mod integers;
#[cfg(not(abi = "mpich"))]
mod public_status;

#[cfg(abi = "ompi")]
use chosen as encoding;
use chosen::Word;
#[cfg(abi = "mpich")]
pub(crate) use chosen::prepare_bindings;
pub(crate) use chosen::{CStatus, PVAR_ALL_HANDLES, UNWEIGHTED, VERSION, WEIGHTS_EMPTY, is_dup_fn};
#[cfg(not(abi = "ompi"))]
use integers as encoding;

use crate::argument::Passed;

/// Whether to do what MPICH does beyond the standard, because binaries that were built for it rely on that.
pub(crate) const MPICH_HABITS: bool = cfg!(abi = "mpich");

/// The same for Open MPI.
pub(crate) const OMPI_HABITS: bool = cfg!(abi = "ompi");

/// `mpi.h`'s constants, without `MPI_` (`MPI_2INT` is `TWO_INT`). `CLASSES` lists the error classes, and `DATATYPES`
/// the predefined datatypes.
#[allow(dead_code, clippy::unnecessary_cast, reason = "generated")]
pub(crate) mod constants {
    use super::*;

    include!(concat!(env!("OUT_DIR"), "/constants.rs"));

    pub(super) const NO_KEYVAL: KeyvalHandle = KeyvalHandle(KEYVAL_INVALID);
}

/// What all handles share. Inside the library a handle is 32 bits, in every ABI.
pub(crate) trait Handle: Passed + Eq + Send + Sync + 'static {
    /// The kind of object, for messages.
    const NOUN: &'static str;
    /// The error class of a bad handle.
    const CLASS: i32;
    const NULL: Self;
    /// Keeps the handles of different kinds apart.
    const KIND: u32;

    fn bits(self) -> u32;
    fn from_bits(bits: u32) -> Self;

    /// The handle in Fortran.
    fn to_int(self) -> i32 {
        encoding::to_fortran(self)
    }

    fn from_int(value: i32) -> Self {
        encoding::from_fortran(value)
    }
}

/// A handle as a C program holds it.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Raw<H: Passed>(H::InC);

impl<H: Passed> Raw<H> {
    #[inline(always)]
    pub(crate) fn new(handle: H) -> Self {
        Self(handle.to_c())
    }

    #[inline(always)]
    pub(crate) fn get(self) -> H {
        H::from_c(self.0)
    }
}

impl<H: Handle<InC = Word>> Raw<H> {
    /// [`Self::get`], which may read the object unchecked, as the hot path reads a buffer.
    #[inline(always)]
    pub(crate) fn significant(self) -> H {
        // SAFETY: like the types in `argument`, this is made from a parameter only, which the caller vouches for.
        H::from_bits(unsafe { encoding::decode_valid(self.0) })
    }

    /// [`Self::get`] for a handle that the program made. Any other gives bits that no such handle has.
    #[inline(always)]
    pub(crate) fn made(&self) -> H {
        H::from_bits(encoding::decode_made(&self.0))
    }
}

macro_rules! handles {
    ($($name:ident($bits:ty) as $in_c:ty: $kind:literal, $noun:literal, $null:ident, $class:ident;)*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) struct $name(pub(crate) $bits);

        impl Handle for $name {
            const NOUN: &'static str = $noun;
            const CLASS: i32 = constants::$class;
            const NULL: Self = constants::$null;
            const KIND: u32 = $kind;

            #[inline(always)]
            fn bits(self) -> u32 {
                self.0 as u32
            }

            #[inline(always)]
            fn from_bits(bits: u32) -> Self {
                Self(bits as $bits)
            }
        }

        impl Passed for $name {
            type InC = $in_c;

            #[inline(always)]
            fn from_c(word: $in_c) -> Self {
                Self::from_bits(encoding::decode(word as Word))
            }

            #[inline(always)]
            fn to_c(self) -> $in_c {
                encoding::encode(self.bits()) as $in_c
            }
        }
    )*};
}

handles! {
    CommHandle(u32) as Word: 1, "communicator", COMM_NULL, ERR_COMM;
    GroupHandle(u32) as Word: 2, "group", GROUP_NULL, ERR_GROUP;
    DatatypeHandle(u32) as Word: 3, "datatype", DATATYPE_NULL, ERR_TYPE;
    FileHandle(u32) as usize: 4, "file", FILE_NULL, ERR_FILE;
    ErrhandlerHandle(u32) as Word: 5, "error handler", ERRHANDLER_NULL, ERR_ERRHANDLER;
    OpHandle(u32) as Word: 6, "operation", OP_NULL, ERR_OP;
    InfoHandle(u32) as Word: 7, "info object", INFO_NULL, ERR_INFO;
    WinHandle(u32) as Word: 8, "window", WIN_NULL, ERR_WIN;
    KeyvalHandle(i32) as Word: 9, "attribute key", NO_KEYVAL, ERR_KEYVAL;
    RequestHandle(u32) as Word: 11, "request", REQUEST_NULL, ERR_REQUEST;
    MessageHandle(u32) as Word: 12, "message", MESSAGE_NULL, ERR_REQUEST;
    SessionHandle(u32) as Word: 14, "session", SESSION_NULL, ERR_SESSION;
}
