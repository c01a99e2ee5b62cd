//! The constants that Fortran can only pass by their addresses, such as `MPI_IN_PLACE`.
//!
//! Each is in a common block. The loader gives the program and every library the same one.

use crate::{
    argument::{Argument, Pointer},
    c,
};

/// Where each is.
#[cfg(abi = "mpich")]
mod places {
    use std::sync::atomic::{AtomicPtr, Ordering};

    use super::Pointer;

    /// Aligned as gfortran may align a block, since the linker warns of less.
    #[repr(C, align(64))]
    struct Block([u8; 64]);

    macro_rules! blocks {
        ($($name:ident)*) => {$(
            #[unsafe(no_mangle)]
            static mut $name: Block = Block([0; 64]);
        )*};
    }
    blocks!(mpipriv1_ mpipriv2_ mpiprivc_ mpifcmb5_ mpifcmb9_ mpifcmba_);

    unsafe extern "C" {
        static mut MPIR_F08_MPI_STATUS_IGNORE_OBJ: u8;
        static mut MPIR_F08_MPI_STATUSES_IGNORE_OBJ: u8;
        safe static MPI_F_STATUS_IGNORE: AtomicPtr<std::ffi::c_void>;
        safe static MPI_F_STATUSES_IGNORE: AtomicPtr<std::ffi::c_void>;
        safe static MPI_UNWEIGHTED: isize;
        safe static MPI_WEIGHTS_EMPTY: isize;
    }

    fn within(block: *mut Block, offset: usize) -> Pointer {
        block.wrapping_byte_add(offset).cast()
    }

    /// `MPI_BOTTOM`, `MPI_IN_PLACE` and `MPI_BUFFER_AUTOMATIC`.
    pub(super) fn buffers() -> [Pointer; 3] {
        [
            within(&raw mut mpipriv1_, 0),
            within(&raw mut mpipriv1_, 4),
            within(&raw mut mpifcmba_, 0),
        ]
    }

    pub(super) fn statuses() -> [Pointer; 4] {
        let typed =
            [&raw mut MPIR_F08_MPI_STATUS_IGNORE_OBJ, &raw mut MPIR_F08_MPI_STATUSES_IGNORE_OBJ];
        [
            within(&raw mut mpipriv1_, 8),
            within(&raw mut mpipriv2_, 0),
            typed[0].cast(),
            typed[1].cast(),
        ]
    }

    /// `MPI_ERRCODES_IGNORE`, `MPI_ARGVS_NULL` and `MPI_ARGV_NULL`.
    pub(super) fn nulls() -> [Pointer; 3] {
        [
            within(&raw mut mpipriv2_, 20),
            within(&raw mut mpiprivc_, 0),
            within(&raw mut mpiprivc_, 1),
        ]
    }

    /// Each with C's marker.
    pub(super) fn weights() -> [(Pointer, isize); 2] {
        [
            (within(&raw mut mpifcmb5_, 0), MPI_UNWEIGHTED),
            (within(&raw mut mpifcmb9_, 0), MPI_WEIGHTS_EMPTY),
        ]
    }

    #[used]
    #[unsafe(link_section = ".init_array")]
    static TELL_C: extern "C" fn() = {
        extern "C" fn tell_c() {
            MPI_F_STATUS_IGNORE.store(statuses()[0], Ordering::Relaxed);
            MPI_F_STATUSES_IGNORE.store(statuses()[1], Ordering::Relaxed);
        }
        tell_c
    };
}

/// The same in Open MPI's ABI, whose C library has the blocks.
#[cfg(abi = "ompi")]
mod places {
    use super::{Pointer, c};

    macro_rules! block {
        ($name:ident) => {{
            unsafe extern "C" {
                static mut $name: u8;
            }
            (&raw mut $name).cast()
        }};
    }

    pub(super) fn buffers() -> [Pointer; 2] {
        [block!(mpi_fortran_bottom_), block!(mpi_fortran_in_place_)]
    }

    pub(super) fn statuses() -> [Pointer; 2] {
        [block!(mpi_fortran_status_ignore_), block!(mpi_fortran_statuses_ignore_)]
    }

    pub(super) fn nulls() -> [Pointer; 3] {
        [
            block!(mpi_fortran_errcodes_ignore_),
            block!(mpi_fortran_argvs_null_),
            block!(mpi_fortran_argv_null_),
        ]
    }

    pub(super) fn weights() -> [(Pointer, isize); 2] {
        [
            (block!(mpi_fortran_unweighted_), c::MPI_UNWEIGHTED as isize),
            (block!(mpi_fortran_weights_empty_), c::MPI_WEIGHTS_EMPTY as isize),
        ]
    }
}

/// C's marker if `argument` is at one of the places, and otherwise itself.
#[inline]
fn replace<T: Copy>(
    argument: Argument<T>,
    known: impl IntoIterator<Item = (Pointer, isize)>,
) -> Argument<T> {
    let found = known.into_iter().find(|(place, _)| *place == argument.pointer());
    found.map_or(argument, |(_, marker)| Argument::marker(marker))
}

#[inline]
pub(crate) fn buffer(buffer: Argument<u8>) -> Argument<u8> {
    let in_c = [c::MPI_BOTTOM, c::MPI_IN_PLACE, c::MPI_BUFFER_AUTOMATIC].map(|it| it as isize);
    replace(buffer, places::buffers().into_iter().zip(in_c))
}

pub(crate) fn is_in_place(buffer: Argument<u8>) -> bool {
    buffer.pointer() == places::buffers()[1]
}

/// A status has one layout in both languages. Programs mix up the two constants, so either stands for both.
#[inline]
pub(crate) fn status(status: Argument<i32>) -> Argument<i32> {
    replace(status, places::statuses().map(|place| (place, c::MPI_STATUS_IGNORE as isize)))
}

pub(crate) fn weights(weights: Argument<i32>) -> Argument<i32> {
    replace(weights, places::weights())
}

pub(crate) fn codes(codes: Argument<i32>) -> Argument<i32> {
    if is_null(codes) { Argument::NULL } else { codes }
}

/// Whether it is one of the constants that are null pointers in C.
pub(crate) fn is_null<T: Copy>(argument: Argument<T>) -> bool {
    places::nulls().contains(&argument.pointer())
}
