//! Distributed graphs, of which a process knows only its own edges.

use weft_pml::{
    Comm,
    raw::{Blocks, Buffer, Collective},
};

use super::{Topology, check_ranks, fill, len};
use crate::{
    abi::{CommHandle, InfoHandle, UNWEIGHTED, WEIGHTS_EMPTY, constants::*},
    argument::{Array, ArrayMut, Out},
    error::{Result, fail},
    info,
    registry::Ref,
};

/// The edges in one direction: the ranks at their other ends, and their weights.
#[derive(Default)]
struct Side {
    ranks: Vec<i32>,
    weights: Vec<i32>,
}

pub(crate) struct Edges {
    /// Incoming, then outgoing.
    sides: [Side; 2],
    weighted: bool,
}

impl Edges {
    pub(super) fn neighbors(&self) -> (Vec<i32>, Vec<i32>) {
        (self.sides[0].ranks.clone(), self.sides[1].ranks.clone())
    }
}

/// A number of edges, with the arrays of their ranks and of their weights.
type Given = (i32, Array<i32>, Array<i32>);

impl Side {
    fn new(comm: &Comm, (count, ranks, weights): Given) -> Result<Self> {
        let ranks = ranks.slice(len(count, "edges")?)?.to_vec();
        check_ranks(&ranks, comm.size() as i32)?;
        let weights = match weights.address() {
            UNWEIGHTED => vec![1; ranks.len()],
            WEIGHTS_EMPTY if count > 0 => {
                fail!(ERR_ARG, "MPI_WEIGHTS_EMPTY is given for {count} edges")
            }
            _ => weights.slice(ranks.len())?.to_vec(),
        };
        if let Some(&weight) = weights.iter().find(|&&weight| weight < 0) {
            fail!(ERR_ARG, "an edge has the weight {weight}");
        }
        Ok(Self { ranks, weights })
    }
}

pub(crate) fn create_adjacent(
    handle: CommHandle,
    incoming: Given,
    outgoing: Given,
    hints: InfoHandle,
    out: Out<CommHandle>,
) -> Result<()> {
    let host = super::host(handle, 0)?;
    let comm = host.comm()?;
    info::check_hints(hints)?;
    let weighted = incoming.2.address() != UNWEIGHTED && outgoing.2.address() != UNWEIGHTED;
    let sides = [Side::new(comm, incoming)?, Side::new(comm, outgoing)?];
    super::create(&host, comm.size() as i32, Topology::Distributed(Edges { sides, weighted }), out)
}

/// Any process may name any edge, so each edge is sent to both of its ends.
pub(crate) fn create(
    handle: CommHandle,
    (count, sources, degrees): Given,
    targets: Array<i32>,
    weights: Array<i32>,
    hints: InfoHandle,
    out: Out<CommHandle>,
) -> Result<()> {
    let host = super::host(handle, 0)?;
    let (comm, count) = (host.comm()?, len(count, "sources")?);
    info::check_hints(hints)?;
    let (sources, degrees) = (sources.slice(count)?, degrees.slice(count)?);
    check_ranks(sources, comm.size() as i32)?;
    let Some(total) = degrees
        .iter()
        .try_fold(0i32, |total, &degree| total.checked_add(degree).filter(|_| degree >= 0))
    else {
        fail!(ERR_ARG, "a degree is negative, or their sum overflows")
    };
    let named = Side::new(comm, (total, targets, weights))?;
    let sources = sources
        .iter()
        .zip(degrees)
        .flat_map(|(&source, &degree)| std::iter::repeat_n(source, degree as usize));

    let mut notices = vec![Vec::new(); comm.size() as usize];
    for ((source, &target), &weight) in sources.zip(&named.ranks).zip(&named.weights) {
        for (side, end, other) in [(0, target, source), (1, source, target)] {
            if let Ok(end) = usize::try_from(end) {
                notices[end].push([side, other, weight]);
            }
        }
    }
    let mut edges = Edges { sides: Default::default(), weighted: weights.address() != UNWEIGHTED };
    for [side, rank, weight] in deliver(comm, notices)? {
        let side = &mut edges.sides[usize::from(side != 0)];
        side.ranks.push(rank);
        side.weights.push(weight);
    }
    super::create(&host, comm.size() as i32, Topology::Distributed(edges), out)
}

/// Sends each rank its notices, and returns this one's in the order of their senders.
fn deliver(comm: &Comm, mut outgoing: Vec<Vec<[i32; 3]>>) -> Result<Vec<[i32; 3]>> {
    let sent: Vec<_> = outgoing.iter().map(Vec::len).collect();
    let mut due = vec![0; sent.len()];
    comm.alltoall(&sent, &mut due)?;
    let mut incoming: Vec<_> = due.into_iter().map(|count| vec![[0; 3]; count]).collect();
    let buffers = |lists: &mut [Vec<[i32; 3]>]| -> Vec<_> {
        lists
            .iter_mut()
            .map(|list| Buffer::bytes(list.as_mut_ptr().cast(), size_of_val(&list[..])))
            .collect()
    };
    let (send, recv) = (buffers(&mut outgoing), buffers(&mut incoming));
    // SAFETY: the lists outlive the call.
    unsafe {
        Collective::Alltoall { send: Some(Blocks::Listed(&send)), recv: Blocks::Listed(&recv) }
            .run(comm)
    }?;
    Ok(incoming.concat())
}

fn edges(comm: CommHandle) -> Result<Ref<Edges>> {
    super::get(comm)?.try_map(|topology| match topology {
        Topology::Distributed(edges) => Ok(edges),
        _ => fail!(ERR_TOPOLOGY, "the communicator's topology is not a distributed graph"),
    })
}

pub(crate) fn degrees(
    comm: CommHandle,
    incoming: Out<i32>,
    outgoing: Out<i32>,
    weighted: Out<i32>,
) -> Result<()> {
    let edges = edges(comm)?;
    incoming.set(edges.sides[0].ranks.len() as i32);
    outgoing.set(edges.sides[1].ranks.len() as i32);
    weighted.give(edges.weighted)
}

/// `wanted` has, for the incoming and the outgoing edges, the room and the two arrays.
pub(crate) fn neighbors(
    comm: CommHandle,
    wanted: [(i32, ArrayMut<i32>, ArrayMut<i32>); 2],
) -> Result<()> {
    let edges = edges(comm)?;
    for (side, (room, ranks, weights)) in edges.sides.iter().zip(wanted) {
        fill(ranks, room, &side.ranks)?;
        if edges.weighted && !matches!(weights.address(), UNWEIGHTED | WEIGHTS_EMPTY) {
            fill(weights, room, &side.weights)?;
        }
    }
    Ok(())
}
