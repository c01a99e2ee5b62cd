//! All that differs between the two ABIs: the width of a handle, the layout of a status, constants, and MPICH's habits.

#[cfg_attr(standard_abi, path = "standard.rs")]
#[cfg_attr(not(standard_abi), path = "mpich.rs")]
mod encoding;

#[cfg(not(standard_abi))]
pub(crate) use encoding::prepare_bindings;
pub(crate) use encoding::{
    CStatus, MPICH_HABITS, PVAR_ALL_HANDLES, RawHandle, UNWEIGHTED, VERSION, WEIGHTS_EMPTY,
    is_dup_fn,
};

/// `mpi.h`'s constants, without `MPI_` (`MPI_2INT` is `TWO_INT`). `CLASSES` lists the error classes, and `DATATYPES`
/// the predefined datatypes.
#[allow(dead_code, clippy::unnecessary_cast, reason = "generated")]
pub(crate) mod constants {
    use super::*;

    include!(concat!(env!("OUT_DIR"), "/constants.rs"));

    pub(super) const NO_KEYVAL: KeyvalHandle = KeyvalHandle(KEYVAL_INVALID);
}

/// What all handles share. Only 32 bits are ever used, so a handle is its own Fortran integer.
pub(crate) trait Handle: Copy + Eq + Send + Sync + 'static {
    /// The kind of object, for messages.
    const NOUN: &'static str;
    /// The error class of a bad handle.
    const CLASS: i32;
    const NULL: Self;
    /// Keeps the handles of different kinds apart.
    const KIND: u32;

    fn bits(self) -> u32;
    fn from_bits(bits: u32) -> Self;

    fn to_int(self) -> i32 {
        self.bits().cast_signed()
    }

    fn from_int(value: i32) -> Self {
        Self::from_bits(value.cast_unsigned())
    }
}

macro_rules! handles {
    ($($name:ident($raw:ty): $kind:literal, $noun:literal, $null:ident, $class:ident;)*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(transparent)]
        pub(crate) struct $name(pub(crate) $raw);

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
                Self(bits as $raw)
            }
        }
    )*};
}

handles! {
    CommHandle(RawHandle): 1, "communicator", COMM_NULL, ERR_COMM;
    GroupHandle(RawHandle): 2, "group", GROUP_NULL, ERR_GROUP;
    DatatypeHandle(RawHandle): 3, "datatype", DATATYPE_NULL, ERR_TYPE;
    FileHandle(usize): 4, "file", FILE_NULL, ERR_FILE;
    ErrhandlerHandle(RawHandle): 5, "error handler", ERRHANDLER_NULL, ERR_ERRHANDLER;
    OpHandle(RawHandle): 6, "operation", OP_NULL, ERR_OP;
    InfoHandle(RawHandle): 7, "info object", INFO_NULL, ERR_INFO;
    WinHandle(RawHandle): 8, "window", WIN_NULL, ERR_WIN;
    KeyvalHandle(i32): 9, "attribute key", NO_KEYVAL, ERR_KEYVAL;
    RequestHandle(RawHandle): 11, "request", REQUEST_NULL, ERR_REQUEST;
    MessageHandle(RawHandle): 12, "message", MESSAGE_NULL, ERR_REQUEST;
    SessionHandle(RawHandle): 14, "session", SESSION_NULL, ERR_SESSION;
}
