//! Datatypes, and the buffers that they describe.

pub(crate) mod construct;
pub(crate) mod contents;
pub(crate) mod pack;
pub(crate) mod predefined;
mod replay;
pub(crate) mod signature;
pub(crate) mod stored;

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, Ordering::Relaxed},
};

pub(crate) use predefined::define_predefined;
use weft_pml::{
    Datatype,
    raw::{Buffer, Elements},
};

use crate::{
    abi::{DatatypeHandle, constants::*},
    argument::{Address, Out, OutCount, Text, TextOut, length},
    attribute::Attributes,
    error::{Result, fail},
    registry::{Counted, Ref, Registry, lock},
};
use contents::Recipe;
use predefined::Kind;

/// What a datatype's handle names.
#[repr(C)]
pub(crate) struct Type {
    /// The size of a predefined type without holes. Otherwise 0.
    plain_size: u32,
    /// What the predefined operations take it for.
    pub(crate) kind: Option<Kind>,
    committed: AtomicBool,
    pub(crate) layout: Datatype,
    recipe: Arc<Recipe>,
    name: Mutex<Vec<u8>>,
    pub(crate) attributes: Attributes,
}

static TYPES: Registry<DatatypeHandle, Counted<Type>> = Registry::new();

impl Type {
    fn new(recipe: Arc<Recipe>, committed: bool) -> Self {
        Self {
            plain_size: 0,
            kind: recipe.kind,
            committed: committed.into(),
            layout: recipe.layout.clone(),
            recipe,
            name: Mutex::default(),
            attributes: Attributes::default(),
        }
    }

    /// The one predefined type that it is built from, if there is just one.
    #[inline]
    pub(crate) fn element(&self) -> Option<Kind> {
        self.recipe.element()
    }

    #[inline]
    fn check_committed(&self) -> Result<()> {
        if !self.committed.load(Relaxed) {
            fail!(ERR_TYPE, "the datatype is not committed");
        }
        Ok(())
    }

    /// Checks a buffer of this type, and returns its count.
    #[inline(never)]
    fn check_buffer(&self, data: Address, count: i64) -> Result<usize> {
        let count = length(count)?;
        if count != 0 {
            self.check_committed()?;
        }
        let len = self.layout.packed_len(count)?;
        if data == Address::NULL && len != 0 && self.layout.span(count).start == 0 {
            fail!(ERR_BUFFER, "a buffer of {len} bytes is null");
        }
        if data.is_in_place() && len != 0 {
            fail!(ERR_BUFFER, "MPI_IN_PLACE is not allowed for this buffer");
        }
        Ok(count)
    }

    /// Whether a buffer needs no further check.
    #[inline(always)]
    fn is_plain(&self, data: Address, count: i64) -> bool {
        self.plain_size != 0 && count as u64 <= i32::MAX as u64 && !is_special(data)
    }

    /// A buffer of this type, for a collective to cut up.
    #[inline(always)]
    pub(crate) fn elements(&self, data: Address, count: i64) -> Result<Elements<'_>> {
        if self.is_plain(data, count) {
            return Ok(Elements::dense(data.0, count as usize, self.plain_size as usize));
        }
        Ok(Elements::typed(data.0, self.check_buffer(data, count)?, &self.layout))
    }

    /// Checks a buffer of this type, and returns its count. A plain one costs no call.
    #[inline(always)]
    pub(crate) fn count(&self, data: Address, count: i64) -> Result<usize> {
        if self.is_plain(data, count) { Ok(count as usize) } else { self.check_buffer(data, count) }
    }

    /// The buffer for which [`Self::count`] gave `count`.
    #[inline(always)]
    pub(crate) fn counted_buffer(&self, data: Address, count: usize) -> Buffer<'_> {
        match self.plain_size {
            0 => Buffer::typed(data.0, count, &self.layout),
            size => Buffer::bytes(data.0, count * size as usize),
        }
    }

    #[inline(always)]
    pub(crate) fn buffer(&self, data: Address, count: i64) -> Result<Buffer<'_>> {
        Ok(self.counted_buffer(data, self.count(data, count)?))
    }

    /// The buffer that lies `offset` bytes from `data`.
    pub(crate) fn block(&self, data: Address, offset: i64, count: i64) -> Result<Buffer<'_>> {
        let checked = if data == Address::NULL {
            Address(data.0.wrapping_offset(offset as isize))
        } else {
            data
        };
        let count = self.check_buffer(checked, count)?;
        Ok(Buffer::typed(data.0.wrapping_offset(offset as isize), count, &self.layout))
    }
}

#[inline(always)]
pub(crate) fn get(handle: DatatypeHandle) -> Result<Ref<Type>> {
    Ok(TYPES.get(handle)?.map(|counted| &counted.object))
}

/// Null and `MPI_IN_PLACE` are within 1 of 0.
#[inline(always)]
fn is_special(data: Address) -> bool {
    data.0.addr().wrapping_add(1) <= 2
}

/// The length of a buffer that is one run of a predefined type.
#[inline(always)]
pub(crate) fn plain_len(data: Address, count: i64, handle: DatatypeHandle) -> Option<usize> {
    let datatype = &TYPES.predefined(handle)?.object;
    if datatype.plain_size == 0 || count as u64 > i32::MAX as u64 {
        return None;
    }
    if is_special(data) {
        #[cold]
        fn no_bytes(count: i64) -> Option<usize> {
            (count == 0).then_some(0)
        }
        return no_bytes(count);
    }
    Some(count as usize * datatype.plain_size as usize)
}

/// The type of `count` elements. As in MPICH, that of none may be null.
#[inline(always)]
pub(crate) fn of_elements(count: i64, handle: DatatypeHandle) -> Result<Ref<Type>> {
    get(handle).or_else(
        #[cold]
        |error| if count == 0 && handle == DATATYPE_NULL { get(BYTE) } else { Err(error) },
    )
}

/// Keeps a handle valid for a program's operation, which may be called after the type is freed.
pub(crate) struct Retained(DatatypeHandle);

impl Retained {
    pub(crate) fn new(handle: DatatypeHandle) -> Result<Self> {
        TYPES.retain(handle).map(|()| Self(handle))
    }

    pub(crate) fn handle(&self) -> DatatypeHandle {
        self.0
    }
}

impl Drop for Retained {
    fn drop(&mut self) {
        // It fails only if the program has freed the type twice.
        _ = TYPES.release(self.0);
    }
}

pub(crate) fn commit(handle: Out<DatatypeHandle>) -> Result<()> {
    get(handle.get())?.committed.store(true, Relaxed);
    Ok(())
}

/// Requests that are still pending, and types built from it, keep what they need.
pub(crate) fn free(out: Out<DatatypeHandle>) -> Result<()> {
    let handle = out.get();
    let datatype = get(handle)?;
    if datatype.recipe.permanent.get().is_some() {
        fail!(ERR_TYPE, "a predefined datatype cannot be freed");
    }
    datatype.attributes.clear(handle)?;
    TYPES.release(handle)?;
    out.give(DATATYPE_NULL)
}

pub(crate) fn size(handle: DatatypeHandle, out: impl Into<OutCount>) -> Result<()> {
    out.into().give_or_undefined(get(handle)?.layout.size() as i64)
}

/// The lower bound and the extent.
pub(crate) fn bounds(handle: DatatypeHandle) -> Result<(i64, i64)> {
    let layout = &get(handle)?.layout;
    Ok((layout.lower_bound() as i64, layout.extent() as i64))
}

pub(crate) fn extent<O: Into<OutCount>>(handle: DatatypeHandle, low: O, extent: O) -> Result<()> {
    let bounds = bounds(handle)?;
    low.into().give(bounds.0).and(extent.into().give(bounds.1))
}

pub(crate) fn true_extent<O: Into<OutCount>>(
    handle: DatatypeHandle,
    low: O,
    extent: O,
) -> Result<()> {
    let span = get(handle)?.layout.span(1);
    low.into().give(span.start as i64).and(extent.into().give(span.len() as i64))
}

pub(crate) fn set_name(handle: DatatypeHandle, name: Text) -> Result<()> {
    *lock(&get(handle)?.name) = name.bytes()?.into();
    Ok(())
}

pub(crate) fn get_name(handle: DatatypeHandle, out: TextOut, len: Out<i32>) -> Result<()> {
    let name = if handle == DATATYPE_NULL {
        "MPI_DATATYPE_NULL".into()
    } else {
        lock(&get(handle)?.name).clone()
    };
    len.give(out.write(name, MAX_OBJECT_NAME)?)
}
