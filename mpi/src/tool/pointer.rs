//! The conventions of `MPI_T` for pointers, strings and indexes.

use crate::{
    abi::{
        DatatypeHandle, Raw,
        constants::{T_ERR_INVALID_INDEX, T_ERR_INVALID_NAME},
    },
    argument::{Out, Passed, TextOut},
    error::{Error, Result},
};

pub(super) fn required<T: Passed<InC = T>>(pointer: *mut T) -> Result<Out<T>> {
    Out::new(pointer, "result")
}

/// Sets a result, unless the program has passed null for it.
pub(super) fn set_optional<T: Passed<InC = T>>(pointer: *mut T, value: T) {
    if let Ok(out) = required(pointer) {
        out.set(value);
    }
}

/// As [`set_optional`].
pub(super) fn set_datatype(pointer: *mut Raw<DatatypeHandle>, datatype: DatatypeHandle) {
    if let Ok(out) = Out::of_handle(pointer, "datatype") {
        out.set(datatype);
    }
}

/// Writes as much of `text` as `len` has room for, and sets `len` to the room that all of it takes.
/// Either pointer may be null.
pub(super) fn set_text(buffer: TextOut, len: *mut i32, text: &str) {
    if let Ok(len) = required(len) {
        // This fails only if there is no buffer.
        _ = buffer.write(text, len.get());
        len.set(text.len() as i32 + 1);
    }
}

pub(super) fn at<T>(items: &[T], index: i32) -> Result<&T> {
    let item = usize::try_from(index).ok().and_then(|index| items.get(index));
    item.ok_or_else(|| Error::new(T_ERR_INVALID_INDEX, "the index is out of range"))
}

/// Gives the index that a search by name has found.
pub(super) fn give_index(found: Option<usize>, index: *mut i32) -> Result<()> {
    let found = found.ok_or_else(|| Error::new(T_ERR_INVALID_NAME, "nothing has that name"))?;
    required(index)?.give(found as i32)
}
