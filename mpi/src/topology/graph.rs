//! Graph topologies, of which every process knows the whole.

use super::{Topology, check_ranks, fill, len};
use crate::{
    abi::{CommHandle, constants::*},
    argument::{Array, ArrayMut, Out},
    error::{Result, fail},
    registry::Ref,
};

pub(crate) struct Graph {
    /// Where each node's edges end.
    ends: Vec<i32>,
    edges: Vec<i32>,
}

impl Graph {
    fn new(nodes: i32, ends: Array<i32>, edges: Array<i32>) -> Result<Self> {
        let ends = ends.slice(len(nodes, "nodes")?)?;
        if !std::iter::once(&0).chain(ends).is_sorted() {
            fail!(ERR_ARG, "a graph's index is negative or falls");
        }
        let edges = edges.slice(ends.last().map_or(0, |&end| end as usize))?;
        check_ranks(edges, nodes)?;
        Ok(Self { ends: ends.into(), edges: edges.into() })
    }

    pub(super) fn neighbors(&self, rank: i32) -> Option<&[i32]> {
        let node = usize::try_from(rank).ok()?;
        let end = *self.ends.get(node)?;
        Some(&self.edges[self.ends[..node].last().map_or(0, |&start| start as usize)..end as usize])
    }
}

fn graph(comm: CommHandle) -> Result<Ref<Graph>> {
    super::get(comm)?.try_map(|topology| match topology {
        Topology::Graph(graph) => Ok(graph),
        _ => fail!(ERR_TOPOLOGY, "the communicator's topology is not a graph"),
    })
}

fn neighbors_of(comm: CommHandle, rank: i32) -> Result<Vec<i32>> {
    match graph(comm)?.neighbors(rank) {
        Some(neighbors) => Ok(neighbors.into()),
        None => fail!(ERR_RANK, "rank {rank} is not in the graph"),
    }
}

pub(crate) fn create(
    comm: CommHandle,
    nodes: i32,
    ends: Array<i32>,
    edges: Array<i32>,
    out: Out<CommHandle>,
) -> Result<()> {
    let host = super::host(comm, nodes)?;
    super::create(&host, nodes, Topology::Graph(Graph::new(nodes, ends, edges)?), out)
}

pub(crate) fn map(
    comm: CommHandle,
    nodes: i32,
    ends: Array<i32>,
    edges: Array<i32>,
    out: Out<i32>,
) -> Result<()> {
    super::host(comm, nodes)?;
    Graph::new(nodes, ends, edges)?;
    super::map(comm, nodes, out)
}

pub(crate) fn counts(comm: CommHandle, nodes: Out<i32>, edges: Out<i32>) -> Result<()> {
    let graph = graph(comm)?;
    nodes.set(graph.ends.len() as i32);
    edges.give(graph.edges.len() as i32)
}

pub(crate) fn get(
    comm: CommHandle,
    node_room: i32,
    edge_room: i32,
    ends: ArrayMut<i32>,
    edges: ArrayMut<i32>,
) -> Result<()> {
    let graph = graph(comm)?;
    fill(ends, node_room, &graph.ends)?;
    fill(edges, edge_room, &graph.edges)
}

pub(crate) fn degree(comm: CommHandle, rank: i32, out: Out<i32>) -> Result<()> {
    out.give(neighbors_of(comm, rank)?.len() as i32)
}

pub(crate) fn neighbors(comm: CommHandle, rank: i32, room: i32, out: ArrayMut<i32>) -> Result<()> {
    fill(out, room, &neighbors_of(comm, rank)?)
}
