//! The collectives that combine data.

use weft_pml::{
    Comm,
    raw::{Collective, Elements, Operation},
};

use super::{Form, alias, role};
use crate::{
    abi::{CommHandle, DatatypeHandle, OpHandle, constants::*},
    argument::{Address, Counts, length},
    comm, datatype,
    error::{Result, fail},
    operation,
    registry::Holds,
};

/// The arguments that all reductions have, but for the count.
#[derive(Clone, Copy)]
pub(crate) struct Operands(
    pub(crate) Address,
    pub(crate) Address,
    pub(crate) DatatypeHandle,
    pub(crate) OpHandle,
);

impl Operands {
    /// Checks them. This process gives `count` elements, and gets `wanted`, if any.
    #[inline(always)]
    fn resolve<'call>(
        self,
        holds: &'call Holds,
        comm: &Comm,
        count: i64,
        wanted: Option<i64>,
    ) -> Result<(Elements<'call>, *mut u8, Operation)> {
        let Self(send, recv, handle, op) = self;
        let datatype = holds.keep(datatype::get(handle)?);
        if let Some(wanted) = wanted {
            datatype.elements(recv, wanted)?;
        }
        if send.is_in_place() && (wanted.is_none() || comm.is_inter()) {
            fail!(ERR_BUFFER, "this process cannot use MPI_IN_PLACE in this reduction");
        }
        if wanted.is_some() && !comm.is_inter() {
            alias::check_reduction(send, recv, count)?;
        }
        let send = datatype.elements(if send.is_in_place() { recv } else { send }, count)?;
        Ok((send, recv.0, operation::resolve(op, handle, datatype)?))
    }
}

pub(crate) fn reduce(
    operands: Operands,
    count: i64,
    root: i32,
    comm: CommHandle,
    form: Form,
) -> Result<()> {
    let (comm, holds) = (&*comm::get(comm)?, &Holds::default());
    let (role, Operands(_, result, handle, op)) = (role(comm, root)?, operands);
    // In the root's group of an intercommunicator, only the root's result buffer means anything.
    let (send, recv, ref operation) = match (role.has_block, role.is_root) {
        (true, _) => operands.resolve(holds, comm, count, role.is_root.then_some(count))?,
        (false, true) => Operands(result, result, handle, op).resolve(holds, comm, count, None)?,
        (false, false) => {
            Operands(Address::NULL, Address::NULL, BYTE, BOR).resolve(holds, comm, 0, None)?
        }
    };
    form.perform(comm, Collective::Reduce { send, recv, operation, root: role.root })
}

#[inline(always)]
pub(crate) fn allreduce(
    operands: Operands,
    count: i64,
    comm: CommHandle,
    form: Form,
) -> Result<()> {
    let (comm, holds) = (&*comm::get(comm)?, &Holds::default());
    let (send, recv, ref operation) = operands.resolve(holds, comm, count, Some(count))?;
    form.perform(comm, Collective::Allreduce { send, recv, operation })
}

pub(crate) fn scan(
    operands: Operands,
    count: i64,
    inclusive: bool,
    comm: CommHandle,
    form: Form,
) -> Result<()> {
    let (comm, holds) = (&*comm::get(comm)?, &Holds::default());
    let wanted = if inclusive || comm.rank().0 > 0 { count } else { 0 };
    let (send, recv, ref operation) = operands.resolve(holds, comm, count, Some(wanted))?;
    form.perform(comm, Collective::Scan { send, recv, operation, inclusive })
}

pub(crate) fn reduce_scatter_block(
    operands: Operands,
    count: i64,
    comm: CommHandle,
    form: Form,
) -> Result<()> {
    let (comm, holds) = (&*comm::get(comm)?, &Holds::default());
    let Some(total) = count.checked_mul(comm.size().into()) else {
        fail!(ERR_COUNT, "the total count overflows")
    };
    let (send, recv, ref operation) = operands.resolve(holds, comm, total, Some(count))?;
    form.perform(comm, Collective::ReduceScatter { send, recv, operation, counts: None })
}

pub(crate) fn reduce_scatter(
    operands: Operands,
    counts: Counts,
    comm: CommHandle,
    form: Form,
) -> Result<()> {
    let (comm, holds) = (&*comm::get(comm)?, &Holds::default());
    let given = counts.to_vec(comm.size() as usize)?;
    let counts = given.iter().map(|&count| length(count)).collect::<Result<Vec<_>>>()?;
    let Some(total) = given.iter().try_fold(0i64, |total, &count| total.checked_add(count)) else {
        fail!(ERR_COUNT, "the total count overflows")
    };
    let (send, recv, ref operation) =
        operands.resolve(holds, comm, total, Some(given[comm.rank().0 as usize]))?;
    form.perform(comm, Collective::ReduceScatter { send, recv, operation, counts: Some(&counts) })
}
