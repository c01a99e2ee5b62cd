//! What Fortran passes, and the integers that C takes in another form.
//!
//! These types are made from an entry point's parameters only. The caller has promised, as the MPI standard demands,
//! that each points at as much memory as the call's other arguments say. A conversion gives C a `pointer`, and hands
//! the results back when it is dropped.

use std::{ffi::c_void, ptr, slice};

use crate::c;

/// Any pointer that C takes.
pub(crate) type Pointer = *mut c_void;

/// A pointer to `value`, for one call.
pub(crate) fn at<T>(value: &mut T) -> Pointer {
    ptr::from_mut(value).cast()
}

/// A default integer, or one of `MPI_ADDRESS_KIND`.
pub(crate) trait Integer: Copy + Default + Into<i64> + 'static {
    /// Its low bits, as the standard says for a value that does not fit.
    fn truncate(value: i64) -> Self;
}

impl Integer for i32 {
    fn truncate(value: i64) -> Self {
        value as Self
    }
}

impl Integer for i64 {
    fn truncate(value: i64) -> Self {
        value
    }
}

/// A scalar or an array.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Argument<T>(*mut T);

impl<T: Copy> Argument<T> {
    pub(crate) const NULL: Self = Self(ptr::null_mut());

    /// Stands for a value of the library's own, during one call.
    pub(crate) fn at(value: &mut T) -> Self {
        Self(value)
    }

    /// Stands for one of C's markers, which is not to be read.
    pub(crate) fn marker(address: isize) -> Self {
        Self(ptr::without_provenance_mut(address.cast_unsigned()))
    }

    pub(crate) fn cast<U>(self) -> Argument<U> {
        Argument(self.0.cast())
    }

    pub(crate) fn pointer(self) -> Pointer {
        self.0.cast()
    }

    pub(crate) fn get(self) -> T {
        // SAFETY: the caller's promise.
        unsafe { self.0.read() }
    }

    pub(crate) fn set(self, value: T) {
        // SAFETY: the caller's promise.
        unsafe { self.0.write(value) }
    }

    /// For an optional argument.
    pub(crate) fn set_if_present(self, value: T) {
        if !self.0.is_null() {
            self.set(value);
        }
    }

    /// The array. A negative length is left for C to refuse.
    pub(crate) fn elements<'call>(self, len: i64) -> &'call [T] {
        // SAFETY: the caller's promise.
        if len > 0 { unsafe { slice::from_raw_parts(self.0, len as usize) } } else { &[] }
    }

    /// [`Self::elements`], of an array that the call sets.
    pub(crate) fn results<'call>(self, len: i64) -> &'call mut [T] {
        // SAFETY: the caller's promise.
        if len > 0 { unsafe { slice::from_raw_parts_mut(self.0, len as usize) } } else { &mut [] }
    }
}

/// A subroutine of the program's.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Procedure(pub(crate) Pointer);

impl Procedure {
    /// # Safety
    /// It takes `N` arguments, which these point at.
    pub(crate) unsafe fn call<const N: usize>(self, arguments: [Pointer; N]) {
        type Longest =
            unsafe extern "C" fn(Pointer, Pointer, Pointer, Pointer, Pointer, Pointer, Pointer);
        let [a, b, c, d, e, f, g] =
            std::array::from_fn(|at| arguments.get(at).copied().unwrap_or_default());
        // SAFETY: the caller's promise. A subroutine ignores any arguments beyond its own.
        unsafe { std::mem::transmute::<Pointer, Longest>(self.0)(a, b, c, d, e, f, g) }
    }

    pub(crate) fn pointer(self) -> Pointer {
        self.0
    }
}

/// An index, which counts from 1 in Fortran.
pub(crate) struct Ordinal(Argument<i32>, i32);

impl Ordinal {
    pub(crate) fn new(index: Argument<i32>) -> Self {
        Self(index, c::MPI_UNDEFINED)
    }

    pub(crate) fn pointer(&mut self) -> Pointer {
        at(&mut self.1)
    }
}

impl Drop for Ordinal {
    fn drop(&mut self) {
        self.0.set(self.1 + i32::from(self.1 != c::MPI_UNDEFINED));
    }
}

/// As many indices as the call says in `count`.
pub(crate) struct Ordinals {
    indices: Argument<i32>,
    count: Argument<i32>,
}

impl Ordinals {
    pub(crate) fn new(indices: Argument<i32>, count: Argument<i32>) -> Self {
        // A call that fails may not set it.
        count.set(0);
        Self { indices, count }
    }

    pub(crate) fn pointer(&self) -> Pointer {
        self.indices.pointer()
    }
}

impl Drop for Ordinals {
    fn drop(&mut self) {
        self.indices.results(self.count.get().into()).iter_mut().for_each(|index| *index += 1);
    }
}

/// The room for a string and then its length, in which C counts a terminator.
pub(crate) struct Room(Argument<i32>, i32);

impl Room {
    pub(crate) fn new(len: Argument<i32>) -> Self {
        Self(len, len.get().saturating_add((len.get() > 0).into()))
    }

    pub(crate) fn pointer(&mut self) -> Pointer {
        at(&mut self.1)
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.0.set(self.1 - i32::from(self.1 > 0));
    }
}

/// Addresses that MPI-1 has as default integers.
pub(crate) struct Widened {
    result: Option<Argument<i32>>,
    wide: Vec<i64>,
}

impl Widened {
    pub(crate) fn new(narrow: Argument<i32>, len: i64, is_input: bool) -> Self {
        match is_input {
            true => Self {
                result: None,
                wide: narrow.elements(len).iter().map(|&it| it.into()).collect(),
            },
            false => Self { result: Some(narrow), wide: vec![0] },
        }
    }

    pub(crate) fn pointer(&mut self) -> Pointer {
        self.wide.as_mut_ptr().cast()
    }
}

impl Drop for Widened {
    fn drop(&mut self) {
        if let Some(result) = self.result {
            result.set(i32::truncate(self.wide[0]));
        }
    }
}
