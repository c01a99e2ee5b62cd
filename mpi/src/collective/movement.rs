//! The collectives that move data without combining it.

use weft_pml::{
    Rank,
    raw::{Blocks, Buffer, Collective},
};

use super::{Form, alias, role};
use crate::{
    abi::{CommHandle, DatatypeHandle, Raw, constants::*},
    argument::{Address, Array, Counts},
    comm, datatype,
    error::{Result, fail},
    registry::Holds,
    topology,
};

const UNUSED: Buffer<'static> = Buffer::bytes(std::ptr::null_mut(), 0);

/// A buffer as a program gives it: an address, a count and a datatype.
#[derive(Clone, Copy)]
pub(crate) struct One(pub(crate) Address, pub(crate) i64, pub(crate) DatatypeHandle);

impl One {
    #[inline(always)]
    fn buffer(self, holds: &Holds) -> Result<Buffer<'_>> {
        holds.keep(datatype::of_elements(self.1, self.2)?).buffer(self.0, self.1)
    }

    /// `None` if it is in place.
    #[inline(always)]
    fn optional(self, holds: &Holds, is_used: bool) -> Result<Option<Buffer<'_>>> {
        match self.0.is_in_place() {
            _ if !is_used => Ok(Some(UNUSED)),
            true => Ok(None),
            false => self.buffer(holds).map(Some),
        }
    }
}

/// One block for each peer, as a program gives them.
#[derive(Clone, Copy)]
pub(crate) enum Many {
    Even(Address, i64, DatatypeHandle),
    /// Counts, and displacements in elements.
    Varying(Address, Counts, Counts, DatatypeHandle),
    /// Counts, displacements in bytes, and datatypes.
    Mixed(Address, Counts, Counts, Array<Raw<DatatypeHandle>>),
}

impl Many {
    #[inline(always)]
    pub(super) fn data(self) -> Address {
        let (Self::Even(data, ..) | Self::Varying(data, ..) | Self::Mixed(data, ..)) = self;
        data
    }

    /// The blocks of `peers` peers, or if `None` only their kind. A list is put in `list`.
    #[inline(always)]
    fn blocks<'a, 'call>(
        self,
        holds: &'call Holds,
        peers: Option<u32>,
        list: &'a mut Vec<Buffer<'call>>,
    ) -> Result<Blocks<'a>> {
        Ok(match (self, peers) {
            (Self::Even(..), None) => {
                Blocks::Even(weft_pml::raw::Elements::dense(std::ptr::null_mut(), 0, 0))
            }
            (Self::Even(data, count, handle), _) => Blocks::Even(
                holds.keep(datatype::of_elements(count, handle)?).elements(data, count)?,
            ),
            (_, None) => Blocks::Listed(&[]),
            (_, Some(peers)) => {
                *list = self.list(holds, peers as usize)?;
                Blocks::Listed(list)
            }
        })
    }

    fn list(self, holds: &Holds, peers: usize) -> Result<Vec<Buffer<'_>>> {
        let scaled = |data, handle, count, first: Option<i64>| {
            let datatype = holds.keep(datatype::of_elements(count, handle)?);
            match first.and_then(|first| first.checked_mul(datatype.layout.extent() as i64)) {
                Some(offset) => datatype.block(data, offset, count),
                None => fail!(ERR_ARG, "a block's displacement overflows"),
            }
        };
        match self {
            Self::Even(data, count, handle) => (0..peers as i64)
                .map(|peer| scaled(data, handle, count, peer.checked_mul(count)))
                .collect(),
            Self::Varying(data, counts, firsts, handle) => {
                let blocks = counts.to_vec(peers)?.into_iter().zip(firsts.to_vec(peers)?);
                blocks.map(|(count, first)| scaled(data, handle, count, Some(first))).collect()
            }
            Self::Mixed(data, counts, offsets, handles) => {
                let blocks = counts
                    .to_vec(peers)?
                    .into_iter()
                    .zip(offsets.to_vec(peers)?)
                    .zip(handles.slice(peers)?);
                // Programs leave the type of an empty block unset.
                let block = |((count, offset), handle): (_, &Raw<_>)| {
                    if count == 0 {
                        Ok(UNUSED)
                    } else {
                        holds.keep(datatype::get(handle.get())?).block(data, offset, count)
                    }
                };
                blocks.map(block).collect()
            }
        }
    }
}

#[inline(always)]
pub(crate) fn broadcast(data: One, root: i32, comm: CommHandle, form: Form) -> Result<()> {
    let (comm, holds) = (&*comm::get(comm)?, &Holds::default());
    let role = role(comm, root)?;
    let buffer = if role.is_root || role.has_block { data.buffer(holds)? } else { UNUSED };
    form.perform(comm, Collective::Broadcast { buffer, root: role.root })
}

pub(crate) fn gather(own: One, all: Many, root: i32, comm: CommHandle, form: Form) -> Result<()> {
    let (comm, holds, mut list) = (&*comm::get(comm)?, &Holds::default(), Vec::new());
    let role = role(comm, root)?;
    let recv = all.blocks(holds, role.is_root.then_some(comm.remote_size()), &mut list)?;
    let send = own.optional(holds, role.has_block)?;
    if role.is_root {
        alias::check_own_block(own, all, comm)?;
    }
    form.perform(comm, Collective::Gather { send, recv, root: role.root })
}

pub(crate) fn scatter(all: Many, own: One, root: i32, comm: CommHandle, form: Form) -> Result<()> {
    let (comm, holds, mut list) = (&*comm::get(comm)?, &Holds::default(), Vec::new());
    let role = role(comm, root)?;
    let send = all.blocks(holds, role.is_root.then_some(comm.remote_size()), &mut list)?;
    let recv = own.optional(holds, role.has_block)?;
    if role.is_root {
        alias::check_own_block(own, all, comm)?;
    }
    form.perform(comm, Collective::Scatter { send, recv, root: role.root })
}

pub(crate) fn allgather(own: One, all: Many, comm: CommHandle, form: Form) -> Result<()> {
    let (comm, holds, mut list) = (&*comm::get(comm)?, &Holds::default(), Vec::new());
    let recv = all.blocks(holds, Some(comm.remote_size()), &mut list)?;
    let send = own.optional(holds, true)?;
    alias::check_own_block(own, all, comm)?;
    form.perform(comm, Collective::Allgather { send, recv })
}

#[inline]
pub(crate) fn alltoall(from: Many, into: Many, comm: CommHandle, form: Form) -> Result<()> {
    let (comm, holds) = (&*comm::get(comm)?, &Holds::default());
    let (peers, mut sent, mut received) = (Some(comm.remote_size()), Vec::new(), Vec::new());
    let is_in_place = from.data().is_in_place();
    let send = if is_in_place { None } else { Some(from.blocks(holds, peers, &mut sent)?) };
    let recv = into.blocks(holds, peers, &mut received)?;
    alias::check_exchange(from, into, comm)?;
    form.perform(comm, Collective::Alltoall { send, recv })
}

pub(crate) fn neighbor_allgather(
    send: One,
    recv: Many,
    comm: CommHandle,
    form: Form,
) -> Result<()> {
    with_neighbors(|holds, targets| Ok(vec![send.buffer(holds)?; targets]), recv, comm, form)
}

pub(crate) fn neighbor_alltoall(
    send: Many,
    recv: Many,
    comm: CommHandle,
    form: Form,
) -> Result<()> {
    with_neighbors(|holds, targets| send.list(holds, targets), recv, comm, form)
}

fn with_neighbors(
    send: impl FnOnce(&Holds, usize) -> Result<Vec<Buffer<'_>>>,
    recv: Many,
    handle: CommHandle,
    form: Form,
) -> Result<()> {
    let (comm, topology) = (&*comm::get(handle)?, &*topology::get(handle)?);
    let holds = &Holds::default();
    let (sources, targets) = topology.neighbors(comm.rank().0 as i32);
    let pair = |ranks: &[i32], blocks: Vec<_>| -> Vec<_> {
        ranks.iter().map(|&rank| u32::try_from(rank).map_or(Rank::NULL, Rank)).zip(blocks).collect()
    };
    let (send, mut recv) = (
        pair(&targets, send(holds, targets.len())?),
        pair(&sources, recv.list(holds, sources.len())?),
    );
    if matches!(topology, topology::Topology::Cartesian(_)) {
        // In a ring of one or two, both neighbours are one rank. What it sent downwards comes
        // first, and arrives from above.
        recv.chunks_exact_mut(2).for_each(|dimension| dimension.swap(0, 1));
    }
    form.perform(comm, Collective::Neighbors { send: &send, recv: &recv })
}
