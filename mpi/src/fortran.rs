//! What Fortran bindings need: statuses as arrays, and the properties of their compiler.

use std::sync::{Mutex, OnceLock};

use crate::{
    abi::{CStatus, InfoHandle, constants::*},
    argument::{Address, Out, Text},
    error::{Result, fail},
    info::{self, Pairs},
    registry::lock,
    status::StatusSlot,
};

/// A status has one layout in C, Fortran and Fortran 2008, so every conversion is a copy.
pub(crate) fn copy_status(from: impl Into<StatusSlot>, to: impl Into<StatusSlot>) -> Result<()> {
    let status: CStatus = *from.into().required()?;
    *to.into().required()? = status;
    Ok(())
}

/// `MPIR_Err_return_comm`, by which the Fortran library of MPICH 3 raises an error of its own.
pub(crate) fn report(function: Text, code: i32) -> Result<()> {
    let function = function.get()?;
    fail!(code, "the Fortran binding of {function} failed")
}

/// `weft_refuse_section`, by which Weft's own does.
pub(crate) fn refuse(function: Text, class: i32, cause: Text) -> Result<()> {
    let (function, cause) = (function.get()?, cause.get()?);
    fail!(class, "{function}: {cause}")
}

static PROPERTIES: OnceLock<Pairs> = OnceLock::new();

/// The bytes of `.true.` and `.false.` for each size of `LOGICAL`.
type Booleans = Option<[Vec<u8>; 2]>;
static BOOLEANS: Mutex<[Booleans; 5]> = Mutex::new([const { None }; 5]);

pub(crate) fn set_info(properties: InfoHandle) -> Result<()> {
    if PROPERTIES.set(info::pairs(properties)?).is_err() {
        fail!(ERR_ABI, "the Fortran compiler's properties can be set only once");
    }
    Ok(())
}

pub(crate) fn get_info(out: Out<InfoHandle>) -> Result<()> {
    match PROPERTIES.get() {
        Some(properties) => info::give(properties.iter().cloned(), out),
        None => out.give(INFO_NULL),
    }
}

/// Checks a size of `LOGICAL`, and gives its place in [`BOOLEANS`] and the program's two values.
fn logicals<'call>(size: i32, values: [Address; 2]) -> Result<(usize, [&'call mut [u8]; 2])> {
    let Some(place) = [1, 2, 4, 8, 16].iter().position(|&known| known == size) else {
        fail!(ERR_ARG, "no LOGICAL has {size} bytes");
    };
    let [truth, falsehood] = values.map(|value| value.bytes().slice(size as usize));
    Ok((place, [truth?, falsehood?]))
}

pub(crate) fn set_booleans(size: i32, truth: Address, falsehood: Address) -> Result<()> {
    let (place, values) = logicals(size, [truth, falsehood])?;
    match &mut lock(&BOOLEANS)[place] {
        Some(_) => fail!(ERR_ABI, "the values of a LOGICAL of {size} bytes can be set only once"),
        unset => *unset = Some(values.map(|value| value.to_vec())),
    }
    Ok(())
}

pub(crate) fn get_booleans(
    size: i32,
    truth: Address,
    falsehood: Address,
    is_set: Out<i32>,
) -> Result<()> {
    let (place, values) = logicals(size, [truth, falsehood])?;
    let known = &lock(&BOOLEANS)[place];
    for (value, known) in values.into_iter().zip(known.iter().flatten()) {
        value.copy_from_slice(known);
    }
    is_set.give(known.is_some())
}
