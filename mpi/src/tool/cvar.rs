//! Control variables, one for each parameter, and the enumerations of those that take a word.

use std::sync::Mutex;

use weft_conf::Param;

use super::{
    check_initialized,
    handles::Handles,
    parameters,
    pointer::{self, required, set_datatype, set_optional, set_text},
    value::{self, Format},
};
use crate::{
    abi::{DatatypeHandle, Raw, constants::*},
    argument::{Address, Text, TextOut},
    error::{Result, fail},
    registry::lock,
};

/// The parameters in which all ranks must agree.
const JOB_WIDE: [&str; 1] = ["pml.matching"];
/// An enumeration's handle is its variable's index, counted from here.
const FIRST_ENUM: usize = 0x100;

static HANDLES: Mutex<Handles<Bound>> = Mutex::new(Handles::new(T_ERR_INVALID_HANDLE));

/// What a handle stands for.
#[derive(Clone, Copy)]
struct Bound {
    index: i32,
    format: Format,
    count: usize,
}

/// The variables' names, by index.
pub(super) fn names() -> Vec<String> {
    parameters::get().declared().iter().map(|param| param.key.clone()).collect()
}

fn declaration(index: i32) -> Result<Param> {
    check_initialized()?;
    pointer::at(parameters::get().declared(), index).cloned()
}

fn bound(handle: usize) -> Result<Bound> {
    check_initialized()?;
    lock(&HANDLES).get(handle).copied()
}

pub(crate) fn count(count: *mut i32) -> Result<()> {
    check_initialized()?;
    required(count)?.give(parameters::get().declared().len() as i32)
}

pub(crate) fn index(name: Text, index: *mut i32) -> Result<()> {
    check_initialized()?;
    let name = name.get()?;
    pointer::give_index(names().iter().position(|known| *known == name), index)
}

#[expect(clippy::too_many_arguments, reason = "MPI's signature")]
pub(crate) fn info(
    index: i32,
    name: TextOut,
    name_len: *mut i32,
    verbosity: *mut i32,
    datatype: *mut Raw<DatatypeHandle>,
    enumeration: *mut usize,
    description: TextOut,
    description_len: *mut i32,
    binding: *mut i32,
    scope: *mut i32,
) -> Result<()> {
    let param = declaration(index)?;
    let format = Format::of(&param);
    let has_words = matches!(format, Format::Word(_));
    let is_job_wide = JOB_WIDE.contains(&param.key.as_str());
    set_text(name, name_len, &param.key);
    set_text(description, description_len, &value::describe(&param));
    set_optional(verbosity, T_VERBOSITY_USER_BASIC);
    set_datatype(datatype, format.datatype());
    set_optional(enumeration, if has_words { FIRST_ENUM + index as usize } else { T_ENUM_NULL });
    set_optional(binding, T_BIND_NO_OBJECT);
    set_optional(scope, if is_job_wide { T_SCOPE_ALL_EQ } else { T_SCOPE_LOCAL });
    Ok(())
}

pub(crate) fn allocate(index: i32, handle: *mut usize, count: *mut i32) -> Result<()> {
    let format = Format::of(&declaration(index)?);
    let (handle, count) = (required(handle)?, required(count)?);
    let bound = Bound { index, format, count: format.count(parameters::get().value(index)?) };
    handle.set(lock(&HANDLES).insert(bound));
    count.give(bound.count as i32)
}

pub(crate) fn free(handle: *mut usize) -> Result<()> {
    check_initialized()?;
    let handle = required(handle)?;
    lock(&HANDLES).remove(handle.get())?;
    handle.give(T_CVAR_HANDLE_NULL)
}

pub(super) fn free_all() {
    lock(&HANDLES).clear();
}

pub(crate) fn read(handle: usize, buffer: Address) -> Result<()> {
    let Bound { index, format, count } = bound(handle)?;
    format.store(parameters::get().value(index)?, buffer, count)
}

pub(crate) fn write(handle: usize, buffer: Address) -> Result<()> {
    let Bound { index, format, count } = bound(handle)?;
    parameters::get().write(index, format.load(buffer, count)?)
}

/// An enumeration's name, which is its variable's, and its items.
fn enumeration(handle: usize) -> Result<(String, &'static [&'static str])> {
    check_initialized()?;
    let param = parameters::get().declared().get(handle.wrapping_sub(FIRST_ENUM)).cloned();
    match param.map(|param| (Format::of(&param), param.key)) {
        Some((Format::Word(words), name)) => Ok((name, words)),
        _ => fail!(T_ERR_INVALID_HANDLE, "the enumeration is not valid"),
    }
}

pub(crate) fn enum_info(
    handle: usize,
    count: *mut i32,
    name: TextOut,
    name_len: *mut i32,
) -> Result<()> {
    let (own_name, words) = enumeration(handle)?;
    set_optional(count, words.len() as i32);
    set_text(name, name_len, &own_name);
    Ok(())
}

pub(crate) fn enum_item(
    handle: usize,
    index: i32,
    value: *mut i32,
    name: TextOut,
    name_len: *mut i32,
) -> Result<()> {
    set_text(name, name_len, pointer::at(enumeration(handle)?.1, index)?);
    set_optional(value, index);
    Ok(())
}
