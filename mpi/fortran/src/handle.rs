//! Handles, which are integers in Fortran.

use smallvec::SmallVec;

use crate::{
    argument::{Argument, Pointer},
    c,
};

/// A handle in C, other than a file's.
#[cfg(abi = "mpich")]
pub(crate) type Word = i32;
#[cfg(abi = "ompi")]
pub(crate) type Word = usize;

/// A kind of object.
pub(crate) trait Kind {
    type InC: Copy;
    const NULL: i32;

    fn to_c(handle: i32) -> Self::InC;
    fn from_c(handle: Self::InC) -> i32;

    /// Whether C has the same integer, which then needs no copy.
    const IS_SAME: bool = size_of::<Self::InC>() == size_of::<i32>();
}

macro_rules! kinds {
    ($($name:ident: $in_c:ty, $null:ident, $to_c:ident, $from_c:ident;)*) => {$(
        pub(crate) struct $name;

        impl Kind for $name {
            type InC = $in_c;
            const NULL: i32 = c::$null;

            #[inline]
            fn to_c(handle: i32) -> $in_c {
                // SAFETY: it takes any value.
                if Self::IS_SAME { handle as _ } else { unsafe { c::$to_c(handle) } }
            }

            #[inline]
            fn from_c(handle: $in_c) -> i32 {
                // SAFETY: it takes any value.
                if Self::IS_SAME { handle as _ } else { unsafe { c::$from_c(handle) } }
            }
        }
    )*};
}

kinds! {
    Comm: Word, MPI_COMM_NULL, PMPI_Comm_f2c, PMPI_Comm_c2f;
    Datatype: Word, MPI_DATATYPE_NULL, PMPI_Type_f2c, PMPI_Type_c2f;
    Errhandler: Word, MPI_ERRHANDLER_NULL, PMPI_Errhandler_f2c, PMPI_Errhandler_c2f;
    File: usize, MPI_FILE_NULL, PMPI_File_f2c, PMPI_File_c2f;
    Group: Word, MPI_GROUP_NULL, PMPI_Group_f2c, PMPI_Group_c2f;
    Info: Word, MPI_INFO_NULL, PMPI_Info_f2c, PMPI_Info_c2f;
    Message: Word, MPI_MESSAGE_NULL, PMPI_Message_f2c, PMPI_Message_c2f;
    Op: Word, MPI_OP_NULL, PMPI_Op_f2c, PMPI_Op_c2f;
    Request: Word, MPI_REQUEST_NULL, PMPI_Request_f2c, PMPI_Request_c2f;
    Session: Word, MPI_SESSION_NULL, PMPI_Session_f2c, PMPI_Session_c2f;
    Win: Word, MPI_WIN_NULL, PMPI_Win_f2c, PMPI_Win_c2f;
}

/// One handle or an array, which C takes by pointer. Up to 64 need no allocation.
pub(crate) struct Handles<K: Kind> {
    own: Argument<i32>,
    copies: SmallVec<[K::InC; 64]>,
    is_written: bool,
}

impl<K: Kind> Handles<K> {
    #[inline]
    pub(crate) fn new(
        own: Argument<i32>,
        len: impl FnOnce() -> i64,
        is_read: bool,
        is_written: bool,
    ) -> Self {
        let mut copies = SmallVec::new();
        match is_read {
            _ if K::IS_SAME => {}
            true => copies.extend(own.elements(len()).iter().map(|&handle| K::to_c(handle))),
            false => copies.resize(len().max(0) as usize, K::to_c(K::NULL)),
        }
        Self { own, copies, is_written }
    }

    /// A handle that the call makes.
    pub(crate) fn result(own: Argument<i32>) -> Self {
        Self::new(own, || 1, false, true)
    }

    #[inline]
    pub(crate) fn pointer(&mut self) -> Pointer {
        if K::IS_SAME { self.own.pointer() } else { self.copies.as_mut_ptr().cast() }
    }
}

impl<K: Kind> Drop for Handles<K> {
    #[inline]
    fn drop(&mut self) {
        if self.is_written {
            for (own, &copy) in
                self.own.results(self.copies.len() as i64).iter_mut().zip(&self.copies)
            {
                *own = K::from_c(copy);
            }
        }
    }
}
