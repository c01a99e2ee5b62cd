//! `MPI_Status` with its public fields first, as in the standard ABI and in Open MPI's.

/// Aligned as its `int`s are, since Fortran's arrays are passed for it.
#[derive(Clone, Copy, Default)]
#[repr(C, packed(4))]
pub(crate) struct CStatus {
    pub(crate) source: i32,
    pub(crate) tag: i32,
    pub(crate) error: i32,
    cancelled: u32,
    bytes: u64,
    #[cfg(abi = "standard")]
    reserved: u64,
}

impl CStatus {
    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(crate) fn cancelled(&self) -> bool {
        self.cancelled != 0
    }

    #[inline(always)]
    pub(crate) fn set_outcome(&mut self, bytes: u64, cancelled: bool) {
        self.bytes = bytes;
        self.cancelled = cancelled.into();
    }
}
