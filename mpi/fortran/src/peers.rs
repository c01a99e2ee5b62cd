//! How long the arrays of datatypes are that an all-to-all takes.

use crate::{
    argument::{Argument, at},
    c,
    handle::{Comm, Kind},
};

/// The processes that a collective on `comm` exchanges with.
pub(crate) fn count(comm: Argument<i32>) -> i64 {
    let (comm, mut is_inter, mut size) = (Comm::to_c(comm.get()), 0, 0_i32);
    // SAFETY: each sets one integer.
    unsafe {
        c::PMPI_Comm_test_inter(comm, at::<i32>(&mut is_inter));
        (if is_inter == 0 { c::PMPI_Comm_size } else { c::PMPI_Comm_remote_size })(
            comm,
            at(&mut size),
        );
    }
    size.into()
}

/// The neighbours that this process receives from, and those that it sends to.
pub(crate) fn degrees(comm: Argument<i32>) -> (i64, i64) {
    let (comm, [mut kind, mut from, mut to, mut other]) = (Comm::to_c(comm.get()), [0_i32; 4]);
    // SAFETY: each pointer is to one integer, which is what they set.
    unsafe {
        c::PMPI_Topo_test(comm, at(&mut kind));
        match kind {
            c::MPI_CART => {
                c::PMPI_Cartdim_get(comm, at(&mut other));
                (from, to) = (2 * other, 2 * other);
            }
            c::MPI_GRAPH => {
                c::PMPI_Comm_rank(comm, at(&mut other));
                c::PMPI_Graph_neighbors_count(comm, other, at(&mut from));
                to = from;
            }
            c::MPI_DIST_GRAPH => {
                c::PMPI_Dist_graph_neighbors_count(
                    comm,
                    at(&mut from),
                    at(&mut to),
                    at(&mut other),
                );
            }
            _ => {}
        }
    }
    (from.into(), to.into())
}
