//! The safe interface to windows.

use crate::{
    Comm, Error, ErrorKind, Lock, Max, Min, Rank, Reduction, Result, Sum,
    raw::{self, Buffer, Combiner, Completion, Locking, Memory, Operation, Place, Update},
};
use bytemuck::Pod;
use std::{marker::PhantomData, ptr::null_mut, slice};

/// What a [`Window`] can hold: the integers and the floating-point numbers.
pub trait Number: Pod + Send + Sync + sealed::Combines {}

mod sealed {
    pub trait Combines {
        fn operation(number: u16) -> Option<super::Operation>;
    }
}

/// What an accumulate does to each element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Accumulation {
    /// Adds to it. Integers wrap.
    Sum,
    /// Keeps the lesser.
    Min,
    /// Keeps the greater.
    Max,
    /// Stores the new one.
    Replace,
}

impl<T: Pod + Send + Sync> Number for T where T: sealed::Combines {}

impl<T: Copy> sealed::Combines for T
where
    Sum: Reduction<T>,
    Min: Reduction<T>,
    Max: Reduction<T>,
{
    fn operation(number: u16) -> Option<Operation> {
        [Operation::of::<T, Sum>(), Operation::of::<T, Min>(), Operation::of::<T, Max>()]
            .into_iter()
            .nth(number.into())
    }
}

fn combiner<T: Number>(number: u16) -> Option<Combiner> {
    unsafe fn apply<T: Number>(number: u16, left: *const u8, right: *mut u8, len: usize) {
        // SAFETY: both hold `len` bytes of whole elements.
        T::operation(number)
            .into_iter()
            .for_each(|it| unsafe { it.apply(left, right, len / size_of::<T>()) });
    }
    T::operation(number).map(|_| Combiner { apply: apply::<T>, element: size_of::<T>() })
}

/// An array of numbers in each member of a communicator, which the others read and change with no
/// call by its owner. The owner too reaches its part through a [`lock`](Self::lock).
///
/// ```
/// use weft_pml::{Lock, Rank, Weft, Window};
///
/// let weft = Weft::init()?;
/// let tickets = Window::<u64>::allocate(&weft.world(), 1)?;
/// let epoch = tickets.lock(Rank(0), Lock::Shared)?;
/// let ticket = epoch.fetch_add(0, 1)?;
/// epoch.unlock()?;
/// assert!(ticket < u64::from(weft.size()));
/// tickets.free()?;
/// # weft.finalize()?;
/// # Ok::<(), weft_pml::Error>(())
/// ```
///
/// One that is dropped without [`free`](Self::free) is freed in this member alone.
pub struct Window<T> {
    raw: raw::Window,
    numbers: PhantomData<T>,
}

impl<T: Number> Window<T> {
    /// Makes a window in which this member has `count` zeros. Collective.
    pub fn allocate(comm: &Comm, count: usize) -> Result<Self> {
        let memory = Memory::Allocated {
            len: count.saturating_mul(size_of::<T>()),
            alignment: align_of::<T>(),
        };
        // SAFETY: it is given no memory, and any bytes are numbers.
        let raw = unsafe { raw::Window::new(comm, memory, size_of::<T>(), combiner::<T>) }?;
        Ok(Self { raw, numbers: PhantomData })
    }

    /// Waits for a lock on the part of `target`. A process may have one lock on each part.
    pub fn lock(&self, target: Rank, kind: Lock) -> Result<Epoch<'_, T>> {
        self.raw.lock(target, kind, Locking::Checked)?;
        let epoch = Epoch { window: self, target };
        self.raw.flush(target, Completion::Remote).map(|()| epoch)
    }

    /// Waits until every member has called it, and frees the window.
    pub fn free(self) -> Result<()> {
        self.raw.free()
    }
}

/// A lock on one member's part of a [`Window`]. Dropping it unlocks, and drops any error.
///
/// Each access names the index of its first element. One that reaches outside the part fails with
/// [`ErrorKind::Range`], and touches nothing. Accumulates are atomic, element by element. Under a
/// shared lock, a put that meets another access leaves each byte as one of them has it. Threads
/// may share an epoch for accumulates.
pub struct Epoch<'w, T> {
    window: &'w Window<T>,
    target: Rank,
}

fn lent<T>(values: *const [T]) -> Buffer<'static> {
    Buffer::bytes(values.cast_mut().cast(), values.len() * size_of::<T>())
}

impl<T: Number> Epoch<'_, T> {
    /// Runs an access, and waits until its buffers are free, whether or not it has failed.
    fn access(
        &self,
        index: usize,
        count: usize,
        start: impl FnOnce(&raw::Window, Place<'_>) -> Result<()>,
    ) -> Result<()> {
        let (window, target) = (&self.window.raw, self.target);
        let (displacement, layout) = (
            index.try_into().unwrap_or(isize::MAX),
            Buffer::bytes(null_mut(), count * size_of::<T>()),
        );
        let started = start(window, Place { target, displacement, layout });
        started.and(window.await_buffers(target))
    }

    /// Copies `values` into the part. They are there after the next `flush` or `unlock`.
    pub fn put(&mut self, index: usize, values: &[T]) -> Result<()> {
        // SAFETY: the slice is borrowed until it is free.
        self.access(index, values.len(), |window, place| unsafe { window.put(lent(values), place) })
    }

    /// Fills `values` from the part.
    pub fn get(&mut self, index: usize, values: &mut [T]) -> Result<()> {
        // SAFETY: as above.
        self.access(index, values.len(), |window, place| unsafe {
            window.get(lent(&raw mut *values), place)
        })
    }

    /// Combines `values` with the part's. That has happened after the next `flush` or `unlock`.
    pub fn accumulate(&self, index: usize, values: &[T], how: Accumulation) -> Result<()> {
        // SAFETY: as above.
        self.access(index, values.len(), |window, place| unsafe {
            window.accumulate(lent(values), None, place, how.into(), size_of::<T>())
        })
    }

    /// As [`accumulate`](Self::accumulate), and fills `before` with what the part held.
    pub fn fetch_and_accumulate(
        &self,
        index: usize,
        values: &[T],
        before: &mut [T],
        how: Accumulation,
    ) -> Result<()> {
        if values.len() != before.len() {
            return Err(Error::new(
                ErrorKind::Count,
                format_args!("{} values need as much room, not {}", values.len(), before.len()),
            ));
        }
        // SAFETY: as above.
        self.access(index, values.len(), |window, place| unsafe {
            window.accumulate(
                lent(values),
                Some(lent(&raw mut *before)),
                place,
                how.into(),
                size_of::<T>(),
            )
        })
    }

    /// Adds to one element, and gives it as it was.
    pub fn fetch_add(&self, index: usize, value: T) -> Result<T> {
        let mut before = T::zeroed();
        self.fetch_and_accumulate(index, &[value], slice::from_mut(&mut before), Accumulation::Sum)
            .map(|()| before)
    }

    /// Stores `new` in one element if that has the bits of `expected`. Gives it as it was.
    pub fn compare_and_swap(&self, index: usize, expected: T, new: T) -> Result<T> {
        let mut before = T::zeroed();
        let ([expected, new], result) =
            ([&expected, &new].map(bytemuck::bytes_of), (&raw mut before).cast());
        // SAFETY: as above.
        self.access(index, 1, |window, place| unsafe {
            window.compare_and_swap(expected, new, result, place)
        })
        .map(|()| before)
    }

    /// Waits until every access so far has had its effect.
    pub fn flush(&self) -> Result<()> {
        self.window.raw.flush(self.target, Completion::Remote)
    }

    /// As [`flush`](Self::flush), and releases the lock.
    pub fn unlock(self) -> Result<()> {
        let this = std::mem::ManuallyDrop::new(self);
        this.window.raw.unlock(this.target)
    }
}

impl<T> Drop for Epoch<'_, T> {
    fn drop(&mut self) {
        let _ = self.window.raw.unlock(self.target);
    }
}

impl From<Accumulation> for Update {
    fn from(how: Accumulation) -> Self {
        if how == Accumulation::Replace { Self::Replace } else { Self::Combine(how as u16) }
    }
}
