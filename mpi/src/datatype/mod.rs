//! Datatypes, and the buffers that they describe.

use weft_pml::{Datatype, raw::Buffer};

use crate::{
    abi::{
        DatatypeHandle,
        constants::{self, ERR_BUFFER},
    },
    argument::{Address, length},
    attribute::Attributes,
    error::{Result, fail},
    registry::Registry,
};

/// What a datatype's handle names.
pub(crate) struct Type {
    /// The size of a predefined type without holes. Otherwise 0.
    plain_size: u32,
    pub(crate) layout: Datatype,
    pub(crate) attributes: Attributes,
}

static TYPES: Registry<DatatypeHandle, Type> = Registry::new();

/// Called once, when the library starts.
pub(crate) fn define_predefined() -> Result<()> {
    use constants::{BYTE, CHAR, DOUBLE, FLOAT, INT, LONG, PACKED};
    for (handle, size) in
        [(BYTE, 1), (CHAR, 1), (PACKED, 1), (INT, 4), (FLOAT, 4), (LONG, 8), (DOUBLE, 8)]
    {
        let layout = Datatype::scalar(size, size)?;
        TYPES.define(
            handle,
            Type { plain_size: size as u32, layout, attributes: Attributes::default() },
        );
    }
    Ok(())
}

#[inline(always)]
pub(crate) fn get(handle: DatatypeHandle) -> Result<&'static Type> {
    TYPES.get(handle)
}

/// Checks the three arguments that describe a buffer. Every message passes here.
#[inline(always)]
pub(crate) fn buffer(data: Address, count: i64, handle: DatatypeHandle) -> Result<Buffer<'static>> {
    let datatype = get(handle)?;
    if datatype.plain_size != 0 && count as u64 <= i32::MAX as u64 && data != Address::NULL {
        return Ok(Buffer::bytes(data.0, count as usize * datatype.plain_size as usize));
    }
    general_buffer(data, count, datatype)
}

#[inline(never)]
fn general_buffer(data: Address, count: i64, datatype: &Type) -> Result<Buffer<'_>> {
    let count = length(count)?;
    let len = datatype.layout.packed_len(count)?;
    if data == Address::NULL && len != 0 && datatype.layout.span(count).start == 0 {
        fail!(ERR_BUFFER, "a buffer of {len} bytes is null");
    }
    Ok(Buffer::typed(data.0, count, &datatype.layout))
}
