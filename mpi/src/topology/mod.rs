//! Process topologies. Ranks are never reordered.

pub(crate) mod balance;
pub(crate) mod cartesian;
pub(crate) mod distributed;
pub(crate) mod graph;

use std::sync::Arc;

use weft_pml::Group;

use crate::{
    abi::{CommHandle, constants::*},
    argument::{ArrayMut, Out},
    comm::{self, Communicator},
    error::{Result, fail},
    registry::Ref,
};

/// How a communicator's processes are joined.
pub(crate) enum Topology {
    Cartesian(cartesian::Grid),
    Graph(graph::Graph),
    Distributed(distributed::Edges),
}

impl Topology {
    /// The sources and the destinations of this process, which has `rank`, in the standard's order.
    pub(crate) fn neighbors(&self, rank: i32) -> (Vec<i32>, Vec<i32>) {
        let both = match self {
            Self::Cartesian(grid) => grid.neighbors(rank),
            Self::Graph(graph) => graph.neighbors(rank).unwrap_or_default().to_vec(),
            Self::Distributed(edges) => return edges.neighbors(),
        };
        (both.clone(), both)
    }
}

pub(crate) fn get(comm: CommHandle) -> Result<Ref<Topology>> {
    comm::object(comm)?.try_map(|communicator| match &communicator.topology {
        Some(topology) => Ok(&**topology),
        None => fail!(ERR_TOPOLOGY, "the communicator has no topology"),
    })
}

pub(crate) fn test(comm: CommHandle, out: Out<i32>) -> Result<()> {
    out.give(match comm::object(comm)?.topology.as_deref() {
        Some(Topology::Cartesian(_)) => CART,
        Some(Topology::Graph(_)) => GRAPH,
        Some(Topology::Distributed(_)) => DIST_GRAPH,
        None => UNDEFINED,
    })
}

/// A communicator that can take a topology of `nodes` processes.
fn host(handle: CommHandle, nodes: i32) -> Result<Ref<Communicator>> {
    let host = comm::object(handle)?;
    let comm = host.comm()?;
    let size = comm.size();
    if comm.is_inter() {
        fail!(ERR_COMM, "an intercommunicator cannot have a topology");
    }
    if !(0..=i64::from(size)).contains(&nodes.into()) {
        fail!(ERR_ARG, "a topology of {nodes} processes does not fit a communicator of {size}");
    }
    Ok(host)
}

/// Gives the first `nodes` ranks of a [`host`] a communicator with `topology`.
fn create(
    parent: &Communicator,
    nodes: i32,
    topology: Topology,
    out: Out<CommHandle>,
) -> Result<()> {
    let comm = parent.comm()?;
    let group = Group::from_world_ranks(comm.group().iter().take(nodes as usize).collect());
    parent.give_child(comm.create(&group)?, Some(Arc::new(topology)), out)
}

/// The rank that [`create`] would give this process.
fn map(comm: CommHandle, nodes: i32, out: Out<i32>) -> Result<()> {
    let rank = host(comm, nodes)?.comm()?.rank().0 as i32;
    out.give(if rank < nodes { rank } else { UNDEFINED })
}

/// The length of one of a topology's arrays.
fn len(count: i32, what: &'static str) -> Result<usize> {
    let Ok(len) = usize::try_from(count) else { fail!(ERR_ARG, "the number of {what} is {count}") };
    Ok(len)
}

/// Writes as many of `values` as `room` allows.
fn fill(out: ArrayMut<i32>, room: i32, values: &[i32]) -> Result<()> {
    let len = len(room, "entries to return")?.min(values.len());
    out.slice(len)?.copy_from_slice(&values[..len]);
    Ok(())
}

fn check_ranks(ranks: &[i32], size: i32) -> Result<()> {
    match ranks.iter().find(|&&rank| !(0..size).contains(&rank) && rank != PROC_NULL) {
        Some(&rank) => fail!(ERR_RANK, "an edge names rank {rank}, of {size} ranks"),
        None => Ok(()),
    }
}
