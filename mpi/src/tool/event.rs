//! Events and their sources. Weft has none, so no index, name or handle of one is valid.

use super::{check_initialized, pointer::required};
use crate::{
    abi::constants::{T_ERR_INVALID_HANDLE, T_ERR_INVALID_INDEX, T_ERR_INVALID_NAME},
    error::{Result, fail},
};

pub(crate) fn count(count: *mut i32) -> Result<()> {
    check_initialized()?;
    required(count)?.give(0)
}

pub(crate) fn bad_index() -> Result<()> {
    refuse(T_ERR_INVALID_INDEX)
}

pub(crate) fn bad_name() -> Result<()> {
    refuse(T_ERR_INVALID_NAME)
}

pub(crate) fn bad_handle() -> Result<()> {
    refuse(T_ERR_INVALID_HANDLE)
}

fn refuse(class: i32) -> Result<()> {
    check_initialized()?;
    fail!(class, "Weft has no events")
}
