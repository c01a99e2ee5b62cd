//! MPI's Fortran bindings, which convert their arguments and call the C library. A C profiler therefore sees them.
//!
//! This source is built twice: for Weft's own `mpif.h` and modules, over MPICH's ABI, and in place of Open MPI's
//! Fortran libraries. The exported functions are generated from `mpi/table`. Read `argument` first.
//!
//! They follow gfortran's conventions: a name ends in an underscore, arguments come by reference, the lengths of
//! strings come last, and `.true.` is 1.

mod argument;
mod attribute;
mod callback;
mod handle;
mod marker;
mod peers;
#[cfg(abi = "mpich")]
mod section;
mod text;

use generated::c;

#[allow(
    non_snake_case,
    non_upper_case_globals,
    unused,
    unsafe_op_in_unsafe_fn,
    clippy::all,
    clippy::undocumented_unsafe_blocks,
    reason = "generated; each function passes its caller's promise on"
)]
mod generated {
    #[cfg(abi = "mpich")]
    use crate::section::*;
    use crate::{argument::*, attribute, callback, handle::*, marker, peers, text::*};

    include!(concat!(env!("OUT_DIR"), "/entry_points.rs"));
}

/// `MPI_F_sync_reg` has only to be opaque to the compiler.
macro_rules! sync_reg {
    ($($name:literal)*) => {$(
        const _: () = {
            #[unsafe(export_name = $name)]
            extern "C" fn sync_reg(_buffer: argument::Pointer) {}
        };
    )*};
}

sync_reg!("mpi_f_sync_reg_" "pmpi_f_sync_reg_" "mpi_f_sync_reg_f08_" "pmpi_f_sync_reg_f08_" "MPI_F_sync_reg_f08ts");
