//! Cartesian topologies: ranks in row-major order on a grid.

use std::sync::Arc;

use super::{Topology, fill};
use crate::{
    abi::{CommHandle, constants::*},
    argument::{Array, ArrayMut, Out},
    comm,
    error::{Result, fail},
    registry::Ref,
};

pub(crate) struct Grid {
    sizes: Vec<i32>,
    periodic: Vec<i32>,
}

pub(super) fn dimensions(count: i32) -> Result<usize> {
    let Ok(count) = usize::try_from(count) else {
        fail!(ERR_DIMS, "the number of dimensions is {count}")
    };
    Ok(count)
}

/// The product of `sizes`, if all are positive and it fits.
pub(super) fn product<'a>(sizes: impl IntoIterator<Item = &'a i32>) -> Option<i32> {
    sizes.into_iter().try_fold(1i32, |nodes, &size| nodes.checked_mul(size).filter(|_| size > 0))
}

impl Grid {
    /// The grid and its number of nodes.
    fn new(count: i32, sizes: Array<i32>, periodic: Array<i32>) -> Result<(Self, i32)> {
        let (sizes, periodic) =
            (sizes.slice(dimensions(count)?)?, periodic.slice(dimensions(count)?)?);
        let Some(nodes) = product(sizes) else {
            fail!(ERR_DIMS, "a grid cannot have the sizes {sizes:?}")
        };
        Ok((
            Self {
                sizes: sizes.into(),
                periodic: periodic.iter().map(|&flag| (flag != 0).into()).collect(),
            },
            nodes,
        ))
    }

    /// The difference in rank of neighbours along `axis`.
    fn stride(&self, axis: usize) -> i32 {
        self.sizes[axis + 1..].iter().product()
    }

    fn coordinates(&self, rank: i32) -> Vec<i32> {
        (0..self.sizes.len()).map(|axis| rank / self.stride(axis) % self.sizes[axis]).collect()
    }

    /// Brings a coordinate onto the grid, if it can be.
    fn wrap(&self, axis: usize, coordinate: i64) -> Option<i32> {
        let wrapped = coordinate.rem_euclid(self.sizes[axis].into());
        (wrapped == coordinate || self.periodic[axis] != 0).then_some(wrapped as i32)
    }

    fn shifted(&self, rank: i32, axis: usize, steps: i64) -> i32 {
        let from = rank / self.stride(axis) % self.sizes[axis];
        self.wrap(axis, i64::from(from) + steps)
            .map_or(PROC_NULL, |to| rank + (to - from) * self.stride(axis))
    }

    pub(super) fn neighbors(&self, rank: i32) -> Vec<i32> {
        (0..self.sizes.len())
            .flat_map(|axis| [-1, 1].map(|steps| self.shifted(rank, axis, steps)))
            .collect()
    }
}

/// A communicator's grid, and this process's rank on it.
fn grid(comm: CommHandle) -> Result<(Ref<Grid>, i32)> {
    let grid = super::get(comm)?.try_map(|topology| match topology {
        Topology::Cartesian(grid) => Ok(grid),
        _ => fail!(ERR_TOPOLOGY, "the communicator's topology is not Cartesian"),
    })?;
    Ok((grid, comm::get(comm)?.rank().0 as i32))
}

pub(crate) fn create(
    comm: CommHandle,
    count: i32,
    sizes: Array<i32>,
    periodic: Array<i32>,
    out: Out<CommHandle>,
) -> Result<()> {
    let (grid, nodes) = Grid::new(count, sizes, periodic)?;
    super::create(&*super::host(comm, nodes)?, nodes, Topology::Cartesian(grid), out)
}

pub(crate) fn map(
    comm: CommHandle,
    count: i32,
    sizes: Array<i32>,
    periodic: Array<i32>,
    out: Out<i32>,
) -> Result<()> {
    super::map(comm, Grid::new(count, sizes, periodic)?.1, out)
}

pub(crate) fn dimension_count(comm: CommHandle, out: Out<i32>) -> Result<()> {
    out.give(grid(comm)?.0.sizes.len() as i32)
}

pub(crate) fn get(
    comm: CommHandle,
    room: i32,
    sizes: ArrayMut<i32>,
    periodic: ArrayMut<i32>,
    coordinates: ArrayMut<i32>,
) -> Result<()> {
    let (grid, rank) = grid(comm)?;
    fill(sizes, room, &grid.sizes)?;
    fill(periodic, room, &grid.periodic)?;
    fill(coordinates, room, &grid.coordinates(rank))
}

pub(crate) fn coordinates(
    comm: CommHandle,
    rank: i32,
    room: i32,
    out: ArrayMut<i32>,
) -> Result<()> {
    let (grid, size) = (grid(comm)?.0, comm::get(comm)?.size() as i32);
    if !(0..size).contains(&rank) {
        fail!(ERR_RANK, "rank {rank} is not on a grid of {size}");
    }
    fill(out, room, &grid.coordinates(rank))
}

pub(crate) fn rank(comm: CommHandle, coordinates: Array<i32>, out: Out<i32>) -> Result<()> {
    let (grid, mut rank) = (grid(comm)?.0, 0);
    for (axis, &coordinate) in coordinates.slice(grid.sizes.len())?.iter().enumerate() {
        let Some(wrapped) = grid.wrap(axis, coordinate.into()) else {
            fail!(
                ERR_ARG,
                "coordinate {coordinate} is outside dimension {axis}, which is not periodic"
            )
        };
        rank = rank * grid.sizes[axis] + wrapped;
    }
    out.give(rank)
}

pub(crate) fn shift(
    comm: CommHandle,
    direction: i32,
    steps: i32,
    source: Out<i32>,
    target: Out<i32>,
) -> Result<()> {
    let (grid, rank) = grid(comm)?;
    let Some(axis) = usize::try_from(direction).ok().filter(|&axis| axis < grid.sizes.len()) else {
        fail!(ERR_DIMS, "the grid has no dimension {direction}")
    };
    source.set(grid.shifted(rank, axis, -i64::from(steps)));
    target.give(grid.shifted(rank, axis, steps.into()))
}

pub(crate) fn sub(comm: CommHandle, keep: Array<i32>, out: Out<CommHandle>) -> Result<()> {
    let (grid, rank) = grid(comm)?;
    let (mut part, mut color) = (Grid { sizes: Vec::new(), periodic: Vec::new() }, 0);
    for (axis, (&keep, coordinate)) in
        keep.slice(grid.sizes.len())?.iter().zip(grid.coordinates(rank)).enumerate()
    {
        if keep != 0 {
            part.sizes.push(grid.sizes[axis]);
            part.periodic.push(grid.periodic[axis]);
        } else {
            color = color * grid.sizes[axis] + coordinate;
        }
    }
    let parent = comm::object(comm)?;
    parent.give_child(
        parent.comm()?.split(Some(color as u32), 0)?,
        Some(Arc::new(Topology::Cartesian(part))),
        out,
    )
}
