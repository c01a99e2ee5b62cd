//! The pointers that C programs pass.
//!
//! These types are made from an entry point's parameters only. The caller has promised, as the MPI standard demands,
//! that each points at as much memory as the call's other arguments say. What can be checked (null, a negative
//! length) is checked here.

use std::{
    borrow::Cow,
    ffi::{CStr, c_char},
    ptr::NonNull,
    slice,
};

use crate::{
    abi::{
        Raw,
        constants::{ERR_ARG, ERR_COUNT, ERR_VALUE_TOO_LARGE, IN_PLACE, UNDEFINED},
    },
    error::{Result, fail},
};

/// A count as a length.
#[inline(always)]
pub(crate) fn length(count: impl Into<i64>) -> Result<usize> {
    let count = count.into();
    if count < 0 {
        fail!(ERR_COUNT, "the count {count} is negative");
    }
    Ok(count as usize)
}

/// A `void *`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct Address(pub(crate) *mut u8);

// SAFETY: an address alone gives no access. MPI lets any thread finish what another began.
unsafe impl Send for Address {}
// SAFETY: as above.
unsafe impl Sync for Address {}

impl Address {
    pub(crate) const NULL: Self = Self(std::ptr::null_mut());

    pub(crate) fn is_in_place(self) -> bool {
        self.0.addr() == IN_PLACE
    }

    pub(crate) fn array(self) -> Array<u8> {
        Array(self.0)
    }

    /// For a parameter that is declared as an array of `T`.
    pub(crate) fn array_of<T>(self) -> Array<T> {
        Array(self.0.cast())
    }

    pub(crate) fn bytes(self) -> ArrayMut<u8> {
        ArrayMut(self.0)
    }

    /// For a parameter that is declared `void *` and receives a `T`.
    pub(crate) fn out<T: Passed>(self, name: &'static str) -> Result<Out<T>> {
        Out::of_handle(self.0.cast(), name)
    }
}

/// A value that a program may hold in another form than the library does, as it does a handle.
pub(crate) trait Passed: Copy {
    type InC: Copy;

    fn from_c(value: Self::InC) -> Self;
    fn to_c(self) -> Self::InC;
}

macro_rules! passed_as_they_are {
    ($($type:ty),*) => {$(
        impl Passed for $type {
            type InC = Self;

            #[inline(always)]
            fn from_c(value: Self) -> Self {
                value
            }

            #[inline(always)]
            fn to_c(self) -> Self {
                self
            }
        }
    )*};
}

passed_as_they_are!(i32, i64, usize, *mut u8, Address);

/// A pointer to one value that the call reads or sets. Never null.
#[derive(Clone, Copy)]
pub(crate) struct Out<T: Passed>(NonNull<Raw<T>>);

impl<T: Passed<InC = T>> Out<T> {
    #[inline(always)]
    pub(crate) fn new(pointer: *mut T, name: &'static str) -> Result<Self> {
        Self::of_handle(pointer.cast(), name)
    }
}

impl<T: Passed> Out<T> {
    #[inline(always)]
    pub(crate) fn of_handle(pointer: *mut Raw<T>, name: &'static str) -> Result<Self> {
        match NonNull::new(pointer) {
            Some(pointer) => Ok(Self(pointer)),
            None => fail!(ERR_ARG, "the pointer `{name}` is null"),
        }
    }

    #[inline(always)]
    pub(crate) fn get(self) -> T {
        // SAFETY: the caller's promise.
        unsafe { self.0.read_unaligned() }.get()
    }

    #[inline(always)]
    pub(crate) fn set(self, value: impl Into<T>) {
        // SAFETY: the caller's promise.
        unsafe { self.0.write_unaligned(Raw::new(value.into())) }
    }

    #[inline(always)]
    pub(crate) fn place<'call>(mut self) -> &'call mut Raw<T> {
        // SAFETY: the caller's promise.
        unsafe { self.0.as_mut() }
    }

    /// [`Self::set`], as the last step of a function.
    #[inline(always)]
    pub(crate) fn give(self, value: impl Into<T>) -> Result<()> {
        self.set(value);
        Ok(())
    }
}

/// A pointer to an `int`, or in a `_c` form to an `MPI_Count`.
#[derive(Clone, Copy)]
pub(crate) enum OutCount {
    Small(Out<i32>),
    Large(Out<i64>),
}

impl From<Out<i32>> for OutCount {
    fn from(out: Out<i32>) -> Self {
        Self::Small(out)
    }
}

impl From<Out<i64>> for OutCount {
    fn from(out: Out<i64>) -> Self {
        Self::Large(out)
    }
}

impl OutCount {
    pub(crate) fn get(self) -> i64 {
        match self {
            Self::Small(out) => out.get().into(),
            Self::Large(out) => out.get(),
        }
    }

    /// Sets the value, which must fit.
    pub(crate) fn give(self, value: i64) -> Result<()> {
        match (self, i32::try_from(value)) {
            (Self::Large(out), _) => out.give(value),
            (Self::Small(out), Ok(value)) => out.give(value),
            (Self::Small(_), Err(_)) => {
                fail!(ERR_VALUE_TOO_LARGE, "{value} does not fit in an int; use the _c form")
            }
        }
    }

    /// Sets the value, or `MPI_UNDEFINED` if it does not fit.
    pub(crate) fn give_or_undefined(self, value: i64) -> Result<()> {
        self.give(value).or_else(|_| self.give(UNDEFINED.into()))
    }
}

/// An array that the call reads.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Array<T>(*const T);

/// An array that the call writes.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct ArrayMut<T>(*mut T);

#[inline(always)]
fn first_element<T>(pointer: *mut T, len: usize) -> Result<NonNull<T>> {
    match NonNull::new(pointer) {
        _ if len == 0 => Ok(NonNull::dangling()),
        Some(first) => Ok(first),
        None => fail!(ERR_ARG, "an array of {len} elements is null"),
    }
}

impl<T> Array<T> {
    /// For comparing with markers such as `MPI_UNWEIGHTED`.
    pub(crate) fn address(self) -> usize {
        self.0.addr()
    }

    /// The array, whose length the call's other arguments give as `len`.
    #[inline(always)]
    pub(crate) fn slice<'call>(self, len: usize) -> Result<&'call [T]> {
        let first = first_element(self.0.cast_mut(), len)?;
        // SAFETY: the caller's promise.
        Ok(unsafe { slice::from_raw_parts(first.as_ptr(), len) })
    }
}

impl<T> ArrayMut<T> {
    /// For comparing with markers such as `MPI_UNWEIGHTED`.
    pub(crate) fn address(self) -> usize {
        self.0.addr()
    }

    /// The array, whose length the call's other arguments give as `len`.
    #[inline(always)]
    pub(crate) fn slice<'call>(self, len: usize) -> Result<&'call mut [T]> {
        let first = first_element(self.0, len)?;
        // SAFETY: the caller's promise.
        Ok(unsafe { slice::from_raw_parts_mut(first.as_ptr(), len) })
    }
}

/// An array of `int`, or in a `_c` form of `MPI_Count` or `MPI_Aint`.
#[derive(Clone, Copy)]
pub(crate) enum Counts {
    Small(Array<i32>),
    Large(Array<i64>),
}

impl From<Array<i32>> for Counts {
    fn from(array: Array<i32>) -> Self {
        Self::Small(array)
    }
}

impl From<Array<i64>> for Counts {
    fn from(array: Array<i64>) -> Self {
        Self::Large(array)
    }
}

impl Counts {
    pub(crate) fn address(self) -> usize {
        match self {
            Self::Small(array) => array.address(),
            Self::Large(array) => array.address(),
        }
    }

    /// An element that the call's other arguments say is there.
    pub(crate) fn at(self, index: usize) -> Result<i64> {
        Ok(match self {
            Self::Small(array) => array.slice(index + 1)?[index].into(),
            Self::Large(array) => array.slice(index + 1)?[index],
        })
    }

    pub(crate) fn to_vec(self, len: usize) -> Result<Vec<i64>> {
        if len > isize::MAX as usize / size_of::<i64>() {
            fail!(ERR_COUNT, "an array of {len} elements exceeds the address space");
        }
        Ok(match self {
            Self::Small(array) => array.slice(len)?.iter().map(|&count| count.into()).collect(),
            Self::Large(array) => array.slice(len)?.to_vec(),
        })
    }
}

/// A C string that the call reads.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Text(*const c_char);

impl Text {
    /// The bytes as they are: what a program stores, it must get back in any encoding.
    pub(crate) fn bytes<'call>(self) -> Result<&'call [u8]> {
        if self.0.is_null() {
            fail!(ERR_ARG, "a string is null");
        }
        // SAFETY: the caller's promise.
        Ok(unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }

    pub(crate) fn get<'call>(self) -> Result<Cow<'call, str>> {
        self.bytes().map(String::from_utf8_lossy)
    }
}

impl Array<Text> {
    /// The strings up to a null pointer, or none if the array itself is null.
    pub(crate) fn until_null<'call>(self) -> Result<Vec<&'call [u8]>> {
        let mut words = Vec::new();
        while !self.0.is_null()
            && let Some(word) = self.slice(words.len() + 1)?.last().filter(|word| !word.0.is_null())
        {
            words.push(word.bytes()?);
        }
        Ok(words)
    }
}

/// Room for a C string.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct TextOut(ArrayMut<u8>);

impl TextOut {
    /// Writes as much of `text` as fits in `room` bytes with its terminator, and returns the length written.
    pub(crate) fn write(self, text: impl AsRef<[u8]>, room: i32) -> Result<i32> {
        let Some(most) = length(room)?.checked_sub(1) else { return Ok(0) };
        let text = text.as_ref();
        let len = text.len().min(most);
        let out = self.0.slice(len + 1)?;
        out[..len].copy_from_slice(&text[..len]);
        out[len] = 0;
        Ok(len as i32)
    }
}

/// A C function of the program's, or null.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Callback(Address);

impl Callback {
    pub(crate) fn address(self) -> usize {
        self.0.0.addr()
    }

    /// The function, unless it is null.
    ///
    /// # Safety
    /// `F` is the function pointer type that the parameter was declared with.
    pub(crate) unsafe fn cast<F: Copy>(self) -> Option<F> {
        const { assert!(size_of::<F>() == size_of::<Self>()) };
        // SAFETY: the sizes agree, and the address is not null.
        (self.address() != 0).then(|| unsafe { std::mem::transmute_copy(&self) })
    }
}
