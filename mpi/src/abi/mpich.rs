//! MPICH's ABI: handles are `int`s, and some constants are variables of the library.

use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicUsize, Ordering};

use crate::argument::Callback;

pub(crate) type Word = u32;

/// What `MPI_Abi_get_version` says of a library that is not in the standard ABI.
pub(crate) const VERSION: (i32, i32) = (-1, -1);

/// Addresses in the first page, where no array can be.
pub(crate) const UNWEIGHTED: usize = 8;
pub(crate) const WEIGHTS_EMPTY: usize = 16;
pub(crate) const PVAR_ALL_HANDLES: usize = 8;

/// `MPI_Status`. The length in bytes and the cancelled flag share the first two words.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct CStatus {
    bytes_low: u32,
    bytes_high_and_cancelled: u32,
    pub(crate) source: i32,
    pub(crate) tag: i32,
    pub(crate) error: i32,
}

impl CStatus {
    pub(crate) fn bytes(&self) -> u64 {
        u64::from(self.bytes_high_and_cancelled >> 1) << 32 | u64::from(self.bytes_low)
    }

    pub(crate) fn cancelled(&self) -> bool {
        self.bytes_high_and_cancelled & 1 != 0
    }

    #[inline(always)]
    pub(crate) fn set_outcome(&mut self, bytes: u64, cancelled: bool) {
        self.bytes_low = bytes as u32;
        self.bytes_high_and_cancelled = ((bytes >> 32) as u32) << 1 | u32::from(cancelled);
    }
}

/// Here `MPI_DUP_FN` is a real function, `MPIR_Dup_fn`, and is called like any other.
pub(crate) fn is_dup_fn(_copy: Callback) -> bool {
    false
}

#[unsafe(no_mangle)]
static MPI_UNWEIGHTED: usize = UNWEIGHTED;
#[unsafe(no_mangle)]
static MPI_WEIGHTS_EMPTY: usize = WEIGHTS_EMPTY;
#[unsafe(no_mangle)]
static MPI_T_PVAR_ALL_HANDLES: usize = PVAR_ALL_HANDLES;

// MPICH's Fortran library writes these, so they must not be read-only.
#[unsafe(no_mangle)]
static MPI_F_STATUS_IGNORE: AtomicUsize = AtomicUsize::new(0);
#[unsafe(no_mangle)]
static MPI_F_STATUSES_IGNORE: AtomicUsize = AtomicUsize::new(0);
#[unsafe(export_name = "MPIR_fortran_true")]
static FORTRAN_TRUE: AtomicI32 = AtomicI32::new(1);
#[unsafe(export_name = "MPIR_fortran_false")]
static FORTRAN_FALSE: AtomicI32 = AtomicI32::new(0);

// Before MPICH 4.1, the `mpi_f08` module has these two as well, unset. The loader may choose its copies.
#[unsafe(no_mangle)]
static MPIR_C_MPI_UNWEIGHTED: AtomicUsize = AtomicUsize::new(0);
#[unsafe(no_mangle)]
static MPIR_C_MPI_WEIGHTS_EMPTY: AtomicUsize = AtomicUsize::new(0);

/// Sets the variables that the bindings expect the library to set when it starts.
pub(crate) fn prepare_bindings() {
    MPIR_C_MPI_UNWEIGHTED.store(UNWEIGHTED, Ordering::Relaxed);
    MPIR_C_MPI_WEIGHTS_EMPTY.store(WEIGHTS_EMPTY, Ordering::Relaxed);
}

// The `mpi_f08` module knows these two statuses by their addresses.
#[unsafe(no_mangle)]
static mut MPIR_F08_MPI_STATUS_IGNORE_OBJ: [i32; 5] = [0; 5];
#[unsafe(no_mangle)]
static mut MPIR_F08_MPI_STATUSES_IGNORE_OBJ: [i32; 5] = [0; 5];
#[unsafe(no_mangle)]
static MPI_F08_STATUS_IGNORE: AtomicPtr<[i32; 5]> =
    AtomicPtr::new(&raw mut MPIR_F08_MPI_STATUS_IGNORE_OBJ);
#[unsafe(no_mangle)]
static MPI_F08_STATUSES_IGNORE: AtomicPtr<[i32; 5]> =
    AtomicPtr::new(&raw mut MPIR_F08_MPI_STATUSES_IGNORE_OBJ);
