//! The datatype constructors. `large` tells the `_c` forms, whose arguments are remembered apart.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use weft_pml::{Datatype, Order};

use super::{
    TYPES, Type,
    contents::{Arguments, Recipe},
    get,
};
use crate::{
    abi::{DatatypeHandle, Raw, constants::*},
    argument::{Array, Counts, Out, length},
    error::{Result, fail},
    registry::Holds,
};

type New = Out<DatatypeHandle>;

/// What a displacement or a stride counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unit {
    Elements,
    Bytes,
}

impl Unit {
    fn record(self, arguments: Arguments, values: &[i64]) -> Arguments {
        if self == Self::Bytes { arguments.addresses(values) } else { arguments.counts(values) }
    }
}

/// The recipe of a type that consists of elements of `old` alone.
fn made_of(old: &Type, combiner: i32, arguments: Arguments, layout: Datatype) -> Recipe {
    let count = layout.size().checked_div(old.layout.size()).unwrap_or(0);
    Recipe::new(combiner, arguments, vec![(count, old.recipe.clone())], layout)
}

fn give(recipe: Recipe, out: New) -> Result<()> {
    out.give(TYPES.insert_counted(Type::new(Arc::new(recipe), false))?)
}

pub(super) fn lengths(counts: &[i64]) -> Result<Vec<usize>> {
    counts.iter().map(|&count| length(count)).collect()
}

pub(crate) fn dup(handle: DatatypeHandle, out: New) -> Result<()> {
    let old = get(handle)?;
    // Wrapped, so that duplicates count towards the limit on nesting too.
    let layout = Datatype::contiguous(1, &old.layout)?;
    let recipe =
        Recipe { kind: old.kind, ..made_of(&old, COMBINER_DUP, Arguments::default(), layout) };
    let new = TYPES.insert_counted(Type::new(Arc::new(recipe), old.committed.load(Relaxed)))?;
    if let Err(error) = old.attributes.copy_to(handle, new) {
        TYPES.release(new)?;
        return Err(error);
    }
    out.give(new)
}

pub(crate) fn contiguous(count: i64, old: DatatypeHandle, out: New, large: bool) -> Result<()> {
    let old = get(old)?;
    let layout = Datatype::contiguous(length(count)?, &old.layout)?;
    give(made_of(&old, COMBINER_CONTIGUOUS, Arguments::new(large).counts(&[count]), layout), out)
}

pub(crate) fn vector(
    count: i64,
    block: i64,
    stride: i64,
    old: DatatypeHandle,
    out: New,
    unit: Unit,
    large: bool,
) -> Result<()> {
    let old = get(old)?;
    let (combiner, make): (_, fn(_, _, _, &_) -> _) = match unit {
        Unit::Elements => (COMBINER_VECTOR, Datatype::vector),
        Unit::Bytes => (COMBINER_HVECTOR, Datatype::hvector),
    };
    let layout = make(length(count)?, length(block)?, stride as isize, &old.layout)?;
    let arguments = unit.record(Arguments::new(large).counts(&[count, block]), &[stride]);
    give(made_of(&old, combiner, arguments, layout), out)
}

/// The lengths of an indexed type's blocks.
#[derive(Clone, Copy)]
pub(crate) enum Lengths {
    Each(Counts),
    All(i64),
}

pub(crate) fn indexed(
    count: i64,
    blocks: Lengths,
    displacements: Counts,
    old: DatatypeHandle,
    out: New,
    unit: Unit,
    large: bool,
) -> Result<()> {
    let (old, displacements) = (get(old)?, displacements.to_vec(length(count)?)?);
    let (combiners, blocks) = match blocks {
        Lengths::Each(blocks) => {
            ([COMBINER_INDEXED, COMBINER_HINDEXED], blocks.to_vec(displacements.len())?)
        }
        Lengths::All(block) => ([COMBINER_INDEXED_BLOCK, COMBINER_HINDEXED_BLOCK], vec![block]),
    };
    let lengths = lengths(&blocks)?;
    let placed = displacements.iter().map(|&at| at as isize).zip(lengths.iter().copied().cycle());
    let (combiner, layout) = match unit {
        Unit::Elements => (combiners[0], Datatype::indexed(placed, &old.layout)?),
        Unit::Bytes => (combiners[1], Datatype::hindexed(placed, &old.layout)?),
    };
    let arguments =
        unit.record(Arguments::new(large).counts(&[count]).counts(&blocks), &displacements);
    give(made_of(&old, combiner, arguments, layout), out)
}

pub(crate) fn structure(
    count: i64,
    blocks: Counts,
    displacements: Counts,
    types: Array<Raw<DatatypeHandle>>,
    out: New,
    large: bool,
) -> Result<()> {
    let len = length(count)?;
    let (blocks, displacements, types) =
        (blocks.to_vec(len)?, displacements.to_vec(len)?, types.slice(len)?);
    let types: &Vec<_> = &types.iter().map(|handle| handle.get()).collect();
    let (holds, mut fields, mut parts) = (Holds::default(), Vec::new(), Vec::new());
    for ((&at, count), &handle) in displacements.iter().zip(lengths(&blocks)?).zip(types) {
        let field = holds.keep(get(handle)?);
        fields.push((at as isize, count, &field.layout));
        parts.push((count, field.recipe.clone()));
    }
    let layout = Datatype::structure(&fields)?;
    #[cfg(not(abi = "standard"))]
    let layout = with_markers(layout, &displacements, types)?;
    let arguments =
        Arguments::new(large).counts(&[count]).counts(&blocks).addresses(&displacements);
    give(Recipe::new(COMBINER_STRUCT, arguments, parts, layout), out)
}

/// Applies the fields of types `MPI_LB` and `MPI_UB`, with which MPI-1 set bounds.
#[cfg(not(abi = "standard"))]
pub(super) fn with_markers(
    layout: Datatype,
    displacements: &[i64],
    types: &[DatatypeHandle],
) -> Result<Datatype> {
    let marked = |marker| {
        displacements
            .iter()
            .zip(types)
            .filter(move |field| *field.1 == marker)
            .map(|field| *field.0 as isize)
    };
    let (low, high) = (marked(LB).min(), marked(UB).max());
    if low.or(high).is_none() {
        return Ok(layout);
    }
    let high = high.unwrap_or(layout.lower_bound() + layout.extent());
    let low = low.unwrap_or(layout.lower_bound());
    Ok(layout.resized(low, high.saturating_sub(low))?)
}

pub(crate) fn resized(
    old: DatatypeHandle,
    low: i64,
    extent: i64,
    out: New,
    large: bool,
) -> Result<()> {
    let old = get(old)?;
    let layout = old.layout.resized(low as isize, extent as isize)?;
    give(
        made_of(&old, COMBINER_RESIZED, Arguments::new(large).addresses(&[low, extent]), layout),
        out,
    )
}

/// The number of dimensions and their order.
pub(super) fn shape(dimensions: i32, order: i32) -> Result<(usize, Order)> {
    match (usize::try_from(dimensions), order) {
        (Ok(0) | Err(_), _) => fail!(ERR_DIMS, "an array cannot have {dimensions} dimensions"),
        (Ok(dimensions), ORDER_C) => Ok((dimensions, Order::RowMajor)),
        (Ok(dimensions), ORDER_FORTRAN) => Ok((dimensions, Order::ColumnMajor)),
        _ => fail!(ERR_ARG, "the order {order} is neither MPI_ORDER_C nor MPI_ORDER_FORTRAN"),
    }
}

/// `axes` are the sizes, the subsizes and the starts.
pub(crate) fn subarray(
    dimensions: i32,
    axes: [Counts; 3],
    order: i32,
    old: DatatypeHandle,
    out: New,
    large: bool,
) -> Result<()> {
    let (old, (len, layout_order)) = (get(old)?, shape(dimensions, order)?);
    let given = [axes[0].to_vec(len)?, axes[1].to_vec(len)?, axes[2].to_vec(len)?].concat();
    if let Some(&negative) = given.iter().find(|&&value| value < 0) {
        fail!(ERR_ARG, "a subarray's size or start is {negative}");
    }
    let all = lengths(&given)?;
    let layout = Datatype::subarray(
        &all[..len],
        &all[len..2 * len],
        &all[2 * len..],
        layout_order,
        &old.layout,
    )?;
    let arguments = Arguments::new(large).integers(&[dimensions]).counts(&given).integers(&[order]);
    give(made_of(&old, COMBINER_SUBARRAY, arguments, layout), out)
}

/// `process` is the grid's size and the rank in it. `grid` has, for each dimension, the kind of
/// distribution, its argument, and the number of processes.
pub(crate) fn darray(
    process: [i32; 2],
    (dimensions, order): (i32, i32),
    sizes: Counts,
    grid: [Array<i32>; 3],
    old: DatatypeHandle,
    out: New,
    large: bool,
) -> Result<()> {
    let (old, (len, layout_order), [size, rank]) = (get(old)?, shape(dimensions, order)?, process);
    let (sizes, [kinds, blocks, processes]) =
        (sizes.to_vec(len)?, [grid[0].slice(len)?, grid[1].slice(len)?, grid[2].slice(len)?]);
    let product = processes
        .iter()
        .try_fold(1i32, |product, &count| product.checked_mul(count).filter(|_| count > 0));
    if product != Some(size) {
        fail!(ERR_ARG, "a grid of {processes:?} processes does not have {size}");
    }
    if !(0..size).contains(&rank) {
        fail!(ERR_RANK, "rank {rank} is not in a grid of {size}");
    }
    let layout = distributed(&old.layout, rank, layout_order, &sizes, [kinds, blocks, processes])?;
    let arguments = Arguments::new(large).integers(&[size, rank, dimensions]).counts(&sizes);
    let arguments =
        arguments.integers(kinds).integers(blocks).integers(processes).integers(&[order]);
    give(made_of(&old, COMBINER_DARRAY, arguments, layout), out)
}

/// What process `rank` gets of an array of `sizes`. `grid` is as for [`darray`].
pub(super) fn distributed(
    element: &Datatype,
    rank: i32,
    order: Order,
    sizes: &[i64],
    grid: [&[i32]; 3],
) -> Result<Datatype> {
    let (len, [kinds, blocks, processes]) = (sizes.len(), grid);
    let mut layout = element.clone();
    for step in 0..len {
        let axis = if order == Order::RowMajor { len - 1 - step } else { step };
        // The grid is row-major whatever the array's order.
        let place = rank / processes[axis + 1..].iter().product::<i32>() % processes[axis];
        let (extent, among) = (length(sizes[axis])?, processes[axis] as usize);
        let block = match (kinds[axis], blocks[axis]) {
            (DISTRIBUTE_NONE, _) => extent.max(1),
            (DISTRIBUTE_BLOCK, DISTRIBUTE_DFLT_DARG) => extent.div_ceil(among).max(1),
            (DISTRIBUTE_CYCLIC, DISTRIBUTE_DFLT_DARG) => 1,
            (DISTRIBUTE_BLOCK, block @ 1..) if block as usize * among >= extent => block as usize,
            (DISTRIBUTE_CYCLIC, block @ 1..) => block as usize,
            (kind, block) => fail!(
                ERR_ARG,
                "dimension {axis}: distribution {kind} in blocks of {block} cannot deal {extent} elements to {among} processes"
            ),
        };
        layout = dealt(&layout, extent, block, among, place as usize)?;
    }
    Ok(layout)
}

/// What process `place` gets of `len` elements dealt in blocks of `block` among `among`.
fn dealt(
    element: &Datatype,
    len: usize,
    block: usize,
    among: usize,
    place: usize,
) -> Result<Datatype> {
    let Some(extent) = element.extent().checked_mul(len as isize) else {
        fail!(ERR_TYPE, "the extent of a distributed array overflows")
    };
    let (first, cycle) = (block.saturating_mul(place).min(len), block.saturating_mul(among));
    let (cycles, rest) = ((len - first) / cycle, (len - first) % cycle);
    let whole = Datatype::vector(cycles, block, cycle as isize, element)?;
    let at = |index: usize| index as isize * element.extent();
    let fields = [(at(first), 1, &whole), (at(len - rest), rest.min(block), element)];
    Ok(Datatype::structure(&fields)?.resized(0, extent)?)
}
