//! Packing into a program's buffer, natively or in the `external32` representation.

use super::{
    Type,
    contents::Recipe,
    get,
    predefined::{Class, Kind, Scalar},
};
use crate::{
    abi::{CommHandle, DatatypeHandle, constants::*},
    argument::{Address, OutCount, Text, length},
    comm,
    error::{Result, fail},
    operation::wide,
};

/// How values are written in a packed buffer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Native,
    External32,
}

pub(crate) fn native(comm: CommHandle) -> Result<Format> {
    comm::get(comm).map(|_| Format::Native)
}

pub(crate) fn external(name: Text) -> Result<Format> {
    match name.get()? {
        name if name == "external32" => Ok(Format::External32),
        name => fail!(
            ERR_UNSUPPORTED_DATAREP,
            "the data representation is {name:?}, not \"external32\""
        ),
    }
}

impl Format {
    fn len(self, datatype: &Type, count: usize) -> Result<usize> {
        let native = datatype.layout.packed_len(count)?;
        Ok(if self == Self::Native { native } else { count * datatype.recipe.external_size })
    }

    pub(crate) fn size(self, count: i64, handle: DatatypeHandle, out: OutCount) -> Result<()> {
        out.give_or_undefined(self.len(&*get(handle)?, length(count)?)? as i64)
    }

    pub(crate) fn pack(
        self,
        data: Address,
        count: i64,
        handle: DatatypeHandle,
        packed: Address,
        size: i64,
        position: OutCount,
    ) -> Result<()> {
        let datatype = get(handle)?;
        let count = datatype.check_buffer(data, count)?;
        let packed = advance(packed, size, position, self.len(&datatype, count)?)?;
        // SAFETY: the caller's promise covers its elements.
        let pack = |out: &mut [u8]| unsafe { datatype.layout.pack(data.0, count, 0, out) };
        if self == Self::Native {
            pack(packed);
        } else {
            let mut native = vec![0; count * datatype.layout.size()];
            pack(&mut native);
            to_external(&datatype.recipe, count, &mut native, packed);
        }
        Ok(())
    }

    pub(crate) fn unpack(
        self,
        packed: Address,
        size: i64,
        position: OutCount,
        data: Address,
        count: i64,
        handle: DatatypeHandle,
    ) -> Result<()> {
        let datatype = get(handle)?;
        let count = datatype.check_buffer(data, count)?;
        let packed = advance(packed, size, position, self.len(&datatype, count)?)?;
        // SAFETY: the caller's promise covers its elements.
        let unpack = |from: &[u8]| unsafe { datatype.layout.unpack(data.0, count, 0, from) };
        if self == Self::Native {
            unpack(packed);
        } else {
            let mut native = vec![0; count * datatype.layout.size()];
            from_external(&datatype.recipe, count, &mut native, packed);
            unpack(&native);
        }
        Ok(())
    }
}

/// The next `len` bytes of a packed buffer. Moves `position` past them.
fn advance<'call>(
    packed: Address,
    size: i64,
    position: OutCount,
    len: usize,
) -> Result<&'call mut [u8]> {
    let (size, start) = (length(size)?, position.get());
    let Some(start) = usize::try_from(start).ok().filter(|&start| start <= size) else {
        fail!(ERR_ARG, "position {start} is outside a packed buffer of {size} bytes")
    };
    if len > size - start {
        fail!(ERR_TRUNCATE, "{len} bytes at position {start} exceed a packed buffer of {size}");
    }
    let bytes = &mut packed.bytes().slice(start + len)?[start..];
    position.give((start + len) as i64).map(|()| bytes)
}

/// Converts `count` packed elements, and spoils `native`.
pub(super) fn to_external(recipe: &Recipe, count: usize, native: &mut [u8], external: &mut [u8]) {
    each_value(recipe, count, native, external, export);
}

pub(super) fn from_external(recipe: &Recipe, count: usize, native: &mut [u8], external: &mut [u8]) {
    each_value(recipe, count, native, external, |scalar, native, external| {
        import(scalar, external, native)
    });
}

/// Visits each number of `count` packed elements, with its native and its external bytes.
fn each_value(
    recipe: &Recipe,
    count: usize,
    native: &mut [u8],
    external: &mut [u8],
    visit: fn(Scalar, &mut [u8], &mut [u8]),
) {
    if native.is_empty() {
        return;
    }
    let pieces = match (recipe.kind, &recipe.parts[..]) {
        (Some(Kind::Single(scalar)), _) => count * scalar.components(),
        (_, [(each, part)]) => return each_value(part, count * each, native, external, visit),
        _ => count,
    };
    let (native_len, external_len) = (native.len() / pieces, external.len() / pieces);
    for (mut native, mut external) in
        native.chunks_mut(native_len).zip(external.chunks_mut(external_len))
    {
        if let Some(Kind::Single(scalar)) = recipe.kind {
            visit(scalar, native, external);
            continue;
        }
        for (count, part) in &recipe.parts {
            let (native_part, external_part);
            (native_part, native) = native.split_at_mut(count * part.layout.size());
            (external_part, external) = external.split_at_mut(count * part.external_size);
            each_value(part, *count, native_part, external_part, visit);
        }
    }
}

fn is_long_double(scalar: Scalar) -> bool {
    matches!(scalar.class, Class::LongDouble | Class::LongDoubleComplex)
}

/// Writes a number big-endian. An integer that is wider than its external form loses its top.
fn export(scalar: Scalar, native: &mut [u8], external: &mut [u8]) {
    if is_long_double(scalar) {
        wide::long_double_to_quad(native);
    }
    if cfg!(target_endian = "little") {
        native.reverse();
    }
    external.copy_from_slice(&native[native.len() - external.len()..]);
}

fn import(scalar: Scalar, external: &[u8], native: &mut [u8]) {
    let (top, rest) = native.split_at_mut(native.len() - external.len());
    top.fill(if scalar.class == Class::Signed && external[0] >= 0x80 { 0xff } else { 0 });
    rest.copy_from_slice(external);
    if cfg!(target_endian = "little") {
        native.reverse();
    }
    if is_long_double(scalar) {
        wide::quad_to_long_double(native);
    }
}
