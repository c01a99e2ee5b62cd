//! Refuses a collective that is given one buffer to send from and to receive into, where MPICH does.
//!
//! It compares addresses as MPICH does. A search for overlaps would refuse programs that MPICH runs.
//! Intercommunicators are not checked.

use weft_pml::Comm;

use super::{Many, One};
use crate::{
    abi::{MPICH_HABITS, constants::ERR_BUFFER},
    argument::Address,
    datatype,
    error::{Result, fail},
};

#[inline(always)]
fn refuse_if(aliased: bool) -> Result<()> {
    if MPICH_HABITS && aliased {
        fail!(ERR_BUFFER, "the send buffer is the receive buffer; use MPI_IN_PLACE");
    }
    Ok(())
}

/// For a reduction to which this process gives `count` elements.
#[inline(always)]
pub(super) fn check_reduction(send: Address, recv: Address, count: i64) -> Result<()> {
    refuse_if(send == recv && count > 0 && !send.is_in_place())
}

/// For a gather or a scatter, in which `own` must not be this process's block in `all`. Both have been checked.
#[inline(always)]
pub(super) fn check_own_block(own: One, all: Many, comm: &Comm) -> Result<()> {
    let (One(data, count, handle), rank) = (own, comm.rank().0 as usize);
    if !MPICH_HABITS || comm.is_inter() || data.is_in_place() || count == 0 {
        return Ok(());
    }
    let (base, first) = match all {
        Many::Even(base, each, theirs) if (each, theirs) == (count, handle) => {
            (base, count.wrapping_mul(rank as i64))
        }
        Many::Varying(base, counts, firsts, theirs)
            if theirs == handle && counts.at(rank)? != 0 =>
        {
            (base, firsts.at(rank)?)
        }
        _ => return Ok(()),
    };
    let offset = first.wrapping_mul(datatype::get(handle)?.layout.size() as i64);
    refuse_if(data.0 == base.0.wrapping_offset(offset as isize))
}

/// For an all-to-all. Both sides have been checked.
#[inline(always)]
pub(super) fn check_exchange(send: Many, recv: Many, comm: &Comm) -> Result<()> {
    if !MPICH_HABITS || send.data() != recv.data() || comm.is_inter() {
        return Ok(());
    }
    let (sent, received) = match (send, recv) {
        (Many::Even(_, sent, ours), Many::Even(_, received, theirs)) => {
            return refuse_if((sent, ours) == (received, theirs) && sent != 0);
        }
        (Many::Varying(_, sent, _, ours), Many::Varying(_, received, _, theirs))
            if ours == theirs =>
        {
            (sent, received)
        }
        (Many::Mixed(_, sent, _, ours), Many::Mixed(_, received, _, theirs))
            if ours.address() == theirs.address() =>
        {
            (sent, received)
        }
        _ => return Ok(()),
    };
    let moves_data = sent.to_vec(comm.size() as usize)?.iter().any(|&count| count != 0);
    refuse_if(sent.address() == received.address() && moves_data)
}
