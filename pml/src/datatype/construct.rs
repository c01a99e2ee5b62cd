//! The constructors. Each refuses a type that overflows or nests too deep.

use std::{fmt, sync::Arc};

use super::{
    Compiled, Datatype,
    bounds::{Bounds, Limits},
    plan::{Plan, Table},
};
use crate::{Error, ErrorKind, Result};

/// How a multidimensional array lies in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The last index varies fastest, as in C and Rust.
    RowMajor,
    /// The first index varies fastest, as in Fortran.
    ColumnMajor,
}

/// A type under construction. `None` from a method is an overflow.
struct Draft {
    plan: Plan,
    bounds: Bounds,
}

impl Draft {
    /// `count` consecutive elements at `offset`.
    fn block(offset: isize, count: usize, element: &Datatype) -> Option<Self> {
        let draft = Self { plan: element.0.plan.clone(), bounds: element.0.bounds };
        draft.repeated(offset, count, element.extent())
    }

    fn repeated(self, offset: isize, count: usize, stride: isize) -> Option<Self> {
        Some(Self {
            bounds: self.bounds.repeated(offset, count, stride)?,
            plan: self.plan.repeated(count, stride)?.shifted(offset),
        })
    }

    fn sequence(parts: impl Iterator<Item = Option<Self>>) -> Option<Self> {
        let (mut table, mut bounds) = (Table::default(), Bounds::EMPTY);
        for part in parts {
            let part = part?;
            table.push(part.plan)?;
            bounds = bounds.union(part.bounds);
        }
        Some(Self { plan: table.finish()?, bounds })
    }

    fn resized(mut self, low: isize, extent: isize) -> Option<Self> {
        self.bounds.markers = Some(Limits { low, high: low.checked_add(extent)? });
        Some(self)
    }
}

fn malformed(message: fmt::Arguments<'_>) -> Error {
    Error::new(ErrorKind::Datatype, message)
}

/// Makes a type of `draft`, which is nested `depth` deep.
fn compile(name: &str, depth: usize, draft: impl FnOnce() -> Option<Draft>) -> Result<Datatype> {
    if depth > Datatype::MAX_DEPTH {
        let limit = Datatype::MAX_DEPTH;
        return Err(malformed(format_args!("{name} datatype nests more than {limit} deep")));
    }
    let overflow = || malformed(format_args!("{name} datatype: its size or bounds overflow"));
    let Draft { plan, bounds } = draft().ok_or_else(overflow)?;
    let (lower_bound, extent) = bounds.resolve().ok_or_else(overflow)?;
    Ok(Datatype(Arc::new(Compiled { plan, bounds, lower_bound, extent, depth })))
}

impl Datatype {
    /// The bytes of one `T`.
    pub fn of<T: bytemuck::Pod>() -> Self {
        Self::scalar(size_of::<T>(), align_of::<T>()).expect("a Rust type has a valid layout")
    }

    /// `size` bytes, such as a number of another language. Structs that hold it are padded to a
    /// multiple of `alignment`.
    pub fn scalar(size: usize, alignment: usize) -> Result<Self> {
        if !alignment.is_power_of_two() {
            return Err(malformed(format_args!("alignment {alignment} is not a power of two")));
        }
        compile("scalar", 0, || {
            let data = Some(Limits { low: 0, high: size.try_into().ok()? });
            let bounds = Bounds { data, frame: data, markers: None, alignment };
            let bounds = if size == 0 { Bounds::EMPTY } else { bounds };
            Some(Draft { plan: Plan::run(size), bounds })
        })
    }

    /// `count` consecutive elements.
    pub fn contiguous(count: usize, element: &Self) -> Result<Self> {
        compile("contiguous", element.0.depth + 1, || Draft::block(0, count, element))
    }

    /// `count` blocks of `block` elements, whose starts are `stride` elements apart.
    pub fn vector(count: usize, block: usize, stride: isize, element: &Self) -> Result<Self> {
        compile("vector", element.0.depth + 1, || {
            let stride = if count > 1 { stride.checked_mul(element.extent())? } else { 0 };
            Draft::block(0, block, element)?.repeated(0, count, stride)
        })
    }

    /// As [`vector`](Self::vector), with the stride in bytes.
    pub fn hvector(count: usize, block: usize, stride: isize, element: &Self) -> Result<Self> {
        compile("vector", element.0.depth + 1, || {
            Draft::block(0, block, element)?.repeated(0, count, stride)
        })
    }

    /// Blocks given as (displacement in elements, number of elements).
    pub fn indexed(
        blocks: impl IntoIterator<Item = (isize, usize)>,
        element: &Self,
    ) -> Result<Self> {
        Self::scattered(blocks, element.extent(), element)
    }

    /// Blocks given as (displacement in bytes, number of elements).
    pub fn hindexed(
        blocks: impl IntoIterator<Item = (isize, usize)>,
        element: &Self,
    ) -> Result<Self> {
        Self::scattered(blocks, 1, element)
    }

    fn scattered(
        blocks: impl IntoIterator<Item = (isize, usize)>,
        unit: isize,
        element: &Self,
    ) -> Result<Self> {
        let block = |(at, count): (isize, _)| Draft::block(at.checked_mul(unit)?, count, element);
        compile("indexed", element.0.depth + 1, || Draft::sequence(blocks.into_iter().map(block)))
    }

    /// Fields given as (displacement in bytes, number of elements, their type).
    pub fn structure(fields: &[(isize, usize, &Self)]) -> Result<Self> {
        let depth = fields.iter().map(|field| field.2.0.depth).max().unwrap_or(0);
        compile("struct", depth + 1, || {
            let blocks = fields.iter().map(|&(at, count, of)| Draft::block(at, count, of));
            let Draft { plan, bounds } = Draft::sequence(blocks)?;
            Some(Draft { plan, bounds: bounds.padded()? })
        })
    }

    /// The part of an array of `sizes` that begins at `starts` and has `subsizes`. Its extent is
    /// the whole array's.
    pub fn subarray(
        sizes: &[usize],
        subsizes: &[usize],
        starts: &[usize],
        order: Order,
        element: &Self,
    ) -> Result<Self> {
        let dimensions = sizes.len();
        if dimensions == 0 || subsizes.len() != dimensions || starts.len() != dimensions {
            let (subsizes, starts) = (subsizes.len(), starts.len());
            return Err(malformed(format_args!(
                "a subarray has {dimensions} sizes, {subsizes} subsizes and {starts} starts; \
                 it needs one of each per dimension"
            )));
        }
        for (axis, ((&size, &subsize), &start)) in
            sizes.iter().zip(subsizes).zip(starts).enumerate()
        {
            if start > size || subsize > size - start {
                return Err(malformed(format_args!(
                    "subarray dimension {axis}: {subsize} elements from {start} do not fit in {size}"
                )));
            }
        }
        compile("subarray", element.0.depth + dimensions, || {
            let (mut draft, mut stride) = (Draft::block(0, 1, element)?, element.extent());
            for step in 0..dimensions {
                let axis = if order == Order::RowMajor { dimensions - 1 - step } else { step };
                let offset = stride.checked_mul(starts[axis].try_into().ok()?)?;
                draft = draft.repeated(offset, subsizes[axis], stride)?;
                stride = stride.checked_mul(sizes[axis].try_into().ok()?)?;
            }
            draft.resized(0, stride)
        })
    }

    /// The same data with other bounds, which then govern every type built from it.
    pub fn resized(&self, lower_bound: isize, extent: isize) -> Result<Self> {
        compile("resized", self.0.depth + 1, || {
            Draft::block(0, 1, self)?.resized(lower_bound, extent)
        })
    }
}
