//! Datatypes: where the bytes of a message lie in memory.
//!
//! `construct` has MPI's constructors, `bounds` its rules for extents, `plan` the compiled form,
//! `walk` packs and unpacks by a plan, `strided` holds the copying loops, `runs` lists a plan's bytes,
//! and `locate` finds where one packed byte lies.

mod bounds;
mod construct;
mod locate;
mod plan;
mod runs;
mod strided;
#[cfg(test)]
mod tests;
mod walk;

use std::{ops::Range, sync::Arc};

pub use construct::Order;
pub use runs::Runs;

use crate::{Error, ErrorKind, Result};
use bounds::Bounds;
use plan::Plan;

/// The layout in memory of one element of a message. Cloning is cheap.
///
/// Sizes, bounds and alignment follow MPI. A type takes memory in proportion to its description,
/// however many bytes it covers.
///
/// ```
/// # use weft_pml::Datatype;
/// // One column of a 100 by 4 matrix.
/// let column = Datatype::vector(100, 1, 4, &Datatype::of::<f64>())?;
/// assert_eq!((column.size(), column.extent()), (800, 3176));
/// # Ok::<(), weft_pml::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Datatype(Arc<Compiled>);

#[derive(Debug)]
struct Compiled {
    plan: Plan,
    bounds: Bounds,
    lower_bound: isize,
    extent: isize,
    depth: usize,
}

impl Datatype {
    /// How deep constructors may nest. Each dimension of a subarray counts once.
    pub const MAX_DEPTH: usize = 256;

    /// The bytes of data in one element.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.plan.size
    }

    /// The distance in bytes from one element to the next.
    #[inline]
    pub fn extent(&self) -> isize {
        self.0.extent
    }

    /// Where an element begins, relative to its address.
    #[inline]
    pub fn lower_bound(&self) -> isize {
        self.0.lower_bound
    }

    /// The most padding that a C struct of this type can have after its data.
    pub(crate) fn padding(&self) -> usize {
        self.0.bounds.alignment - 1
    }

    /// The bytes of data in `count` elements.
    ///
    /// # Errors
    /// [`ErrorKind::Count`] if that, or the memory that they span, exceeds `isize::MAX`.
    #[inline]
    pub fn packed_len(&self, count: usize) -> Result<usize> {
        let widest = self.size().max(self.extent().unsigned_abs());
        match widest.checked_mul(count) {
            Some(bytes) if bytes <= isize::MAX as usize => Ok(self.size() * count),
            _ => Err(Error::new(
                ErrorKind::Count,
                format_args!("{count} elements of {widest} bytes exceed the address space"),
            )),
        }
    }

    /// Where the data of `count` elements starts, if it is one run of bytes in order.
    #[inline]
    pub fn dense_offset(&self, count: usize) -> Option<isize> {
        let plan = &self.0.plan;
        if count == 0 || plan.size == 0 {
            return Some(0);
        }
        (plan.is_run() && (count == 1 || self.extent() == plan.size as isize))
            .then_some(plan.offset)
    }

    /// The least range of offsets that holds the data of `count` elements.
    pub fn span(&self, count: usize) -> Range<isize> {
        let (Some(data), Some(steps)) = (self.0.bounds.data, count.checked_sub(1)) else {
            return 0..0;
        };
        let last = self.extent().saturating_mul(steps.try_into().unwrap_or(isize::MAX));
        data.low.saturating_add(last.min(0))..data.high.saturating_add(last.max(0))
    }

    /// Fills `out` with the data of the `count` elements at `base`, from its byte `offset` on.
    ///
    /// # Safety
    /// The elements are readable, and do not overlap `out`.
    ///
    /// # Panics
    /// If `offset + out.len()` is past the end of the data.
    pub unsafe fn pack(&self, base: *const u8, count: usize, offset: usize, out: &mut [u8]) {
        let window = self.window(count, offset, out.as_mut_ptr(), out.len());
        // SAFETY: the window lies within the data, which the caller vouches for. Packing only
        // reads `base`.
        unsafe { walk::repeat::<true>(&self.0.plan, self.extent(), base.cast_mut(), window) }
    }

    /// Stores `data` in the `count` elements at `base`, from their byte `offset` on.
    ///
    /// # Safety
    /// The elements are writable, and do not overlap `data`.
    ///
    /// # Panics
    /// If `offset + data.len()` is past the end of the elements' data.
    pub unsafe fn unpack(&self, base: *mut u8, count: usize, offset: usize, data: &[u8]) {
        let window = self.window(count, offset, data.as_ptr().cast_mut(), data.len());
        // SAFETY: the window lies within the data, which the caller vouches for. Unpacking only
        // reads the window.
        unsafe { walk::repeat::<false>(&self.0.plan, self.extent(), base, window) }
    }

    fn window(&self, count: usize, skip: usize, packed: *mut u8, len: usize) -> walk::Window {
        let total = self.size().saturating_mul(count);
        assert!(skip <= total && len <= total - skip, "{len} bytes at {skip} exceed {total}");
        walk::Window { skip, packed, len }
    }
}
