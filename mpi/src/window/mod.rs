//! Windows: their handles, and what MPI hangs on them.

pub(crate) mod access;
mod hints;
pub(crate) mod synchronize;

use std::sync::Mutex;

use weft_pml::{
    Context, Rank,
    raw::{self, Memory},
};

use crate::{
    abi::{CommHandle, ErrhandlerHandle, GroupHandle, InfoHandle, WinHandle, constants::*},
    argument::{Address, Out, OutCount, Text, TextOut},
    attribute::{self, Attributes, Owner, Value},
    comm, environment,
    error::{
        Error, Result, Scope, fail,
        handler::{Handler, Target},
    },
    group, info,
    operation::packed,
    registry::{Ref, Registry, lock},
    transfer::buffered::Attachment,
};
use hints::Hints;

/// What a window's handle names.
pub(crate) struct Window {
    raw: raw::Window,
    facts: Facts,
    handler: Mutex<Handler>,
    name: Mutex<Vec<u8>>,
    hints: Hints,
    attributes: Attributes,
    session: Option<Attachment>,
}

/// The predefined attributes, which the program reads through pointers.
struct Facts {
    base: Address,
    size: i64,
    unit: i32,
    flavor: i32,
    model: i32,
}

static WINDOWS: Registry<WinHandle, Window> = Registry::new();

/// Runs a call that is part of an epoch.
#[inline(always)]
fn with<R>(handle: WinHandle, call: impl FnOnce(&raw::Window) -> Result<R>) -> Result<R> {
    // SAFETY: a window is not freed while an epoch is open, and these calls run none of the program's code.
    match unsafe { WINDOWS.peek(handle) } {
        Some(window) => call(&window.raw),
        None => Err(WINDOWS
            .get(handle)
            .err()
            .unwrap_or_else(|| Error::new(ERR_WIN, "the window is not made yet"))),
    }
}

#[inline(always)]
fn rank(rank: i32) -> Rank {
    if rank == PROC_NULL {
        Rank::NULL
    } else {
        Rank(if rank < 0 { i32::MAX as u32 } else { rank as u32 })
    }
}

fn checked_size(size: i64) -> Result<usize> {
    let Ok(size) = usize::try_from(size) else { fail!(ERR_SIZE, "the size {size} is negative") };
    Ok(size)
}

fn make(
    flavor: i32,
    memory: Memory,
    unit: i64,
    given: InfoHandle,
    comm: CommHandle,
) -> Result<WinHandle> {
    if unit <= 0 {
        fail!(ERR_DISP, "the displacement unit {unit} is not positive");
    }
    let (communicator, hints) = (comm::object(comm)?, Hints::new(given, flavor)?);
    // SAFETY: the program lends its memory until it frees the window, and the combiners take any bytes.
    let raw =
        unsafe { raw::Window::new(communicator.comm()?, memory, unit as usize, packed::combiner) }?;
    let own = raw.mapped(raw.comm().rank())?.map(|(memory, _)| memory.as_ptr());
    let own = if let Memory::Given(memory) = memory { Some(memory) } else { own };
    let (base, size) =
        own.map_or((Address::NULL, 0), |own| (Address(own.cast()), own.len() as i64));
    WINDOWS.insert(Window {
        raw,
        facts: Facts {
            base,
            size,
            unit: unit.try_into().unwrap_or(UNDEFINED),
            flavor,
            model: WIN_UNIFIED,
        },
        handler: Mutex::new(Handler::FATAL),
        name: Mutex::default(),
        hints,
        attributes: Attributes::default(),
        session: communicator.buffers.session.clone(),
    })
}

pub(crate) fn create(
    base: Address,
    size: i64,
    unit: i64,
    hints: InfoHandle,
    comm: CommHandle,
    out: Out<WinHandle>,
) -> Result<()> {
    let memory = std::ptr::slice_from_raw_parts_mut(base.0, checked_size(size)?);
    if base == Address::NULL && size != 0 {
        fail!(ERR_BASE, "the base of a window of {size} bytes is null");
    }
    out.give(make(WIN_FLAVOR_CREATE, Memory::Given(memory), unit, hints, comm)?)
}

pub(crate) fn create_dynamic(
    hints: InfoHandle,
    comm: CommHandle,
    out: Out<WinHandle>,
) -> Result<()> {
    out.give(make(WIN_FLAVOR_DYNAMIC, Memory::Dynamic, 1, hints, comm)?)
}

pub(crate) fn allocate(
    flavor: i32,
    size: i64,
    unit: i64,
    hints: InfoHandle,
    comm: CommHandle,
    base: Address,
    out: Out<WinHandle>,
) -> Result<()> {
    let (base, len, alignment) =
        (base.out::<Address>("baseptr")?, checked_size(size)?, environment::alignment(hints)?);
    let memory = match flavor {
        WIN_FLAVOR_SHARED => Memory::Shared {
            len,
            alignment,
            is_contiguous: info::truth(hints, hints::NONCONTIGUOUS)? != Some(true),
        },
        _ => Memory::Allocated { len, alignment },
    };
    out.set(make(flavor, memory, unit, hints, comm)?);
    base.give(WINDOWS.get(out.get())?.facts.base)
}

pub(crate) fn free(out: Out<WinHandle>) -> Result<()> {
    let handle = out.get();
    let release = || {
        let window = WINDOWS.get(handle)?;
        window.raw.check_idle()?;
        window.attributes.clear(handle)?;
        // After a failure the handle stays, so that its handler hears, and the next call frees it.
        window.raw.free()?;
        WINDOWS.remove(handle)
    };
    release().map_err(|error| error.within(Scope::Win(handle)))?;
    out.give(WIN_NULL)
}

fn dynamic(handle: WinHandle) -> Result<Ref<Window>> {
    let window = WINDOWS.get(handle)?;
    if window.facts.flavor != WIN_FLAVOR_DYNAMIC {
        fail!(ERR_RMA_FLAVOR, "the window is not dynamic");
    }
    Ok(window)
}

pub(crate) fn attach(handle: WinHandle, base: Address, size: i64) -> Result<()> {
    let (window, len) = (dynamic(handle)?, checked_size(size)?);
    if base == Address::NULL && size != 0 {
        fail!(ERR_BASE, "the base of {size} bytes is null");
    }
    // SAFETY: the program lends the memory until it detaches it, or frees the window.
    unsafe { window.raw.attach(base.0, len) }.map_err(|error| Error::new(ERR_RMA_ATTACH, error))
}

pub(crate) fn detach(handle: WinHandle, base: Address) -> Result<()> {
    dynamic(handle)?.raw.detach(base.0).map_err(|error| Error::new(ERR_BASE, error))
}

/// A part that this process cannot load from has no bytes.
pub(crate) fn shared_query(
    handle: WinHandle,
    member: i32,
    size: Out<i64>,
    unit: OutCount,
    base: Address,
) -> Result<()> {
    let (window, base) = (WINDOWS.get(handle)?, base.out::<Address>("baseptr")?);
    if window.facts.flavor == WIN_FLAVOR_DYNAMIC {
        fail!(ERR_RMA_FLAVOR, "a dynamic window has no memory to share");
    }
    // It stands for the first part that is not known to be empty, mapped or not.
    let may_have_memory = |&member: &Rank| !matches!(window.raw.mapped(member), Ok(Some((memory, _))) if memory.is_empty());
    let part = window.raw.mapped(match member {
        PROC_NULL => {
            (0..window.raw.comm().size()).map(Rank).find(may_have_memory).unwrap_or(Rank(0))
        }
        _ => rank(member),
    })?;
    size.set(part.map_or(0, |(memory, _)| memory.len() as i64));
    base.set(part.map_or(Address::NULL, |(memory, _)| Address(memory.as_ptr().cast())));
    unit.give(part.map_or(1, |(_, unit)| unit as i64))
}

pub(crate) fn members(handle: WinHandle, out: Out<GroupHandle>) -> Result<()> {
    let window = WINDOWS.get(handle)?;
    group::give(window.raw.comm().group().clone(), window.session.clone(), out)
}

pub(crate) fn with_context(context: Context) -> Option<WinHandle> {
    WINDOWS.find(|handle, window| (window.raw.comm().context() == context).then_some(handle))
}

pub(crate) fn handler(handle: WinHandle) -> Result<Handler> {
    Ok(lock(&WINDOWS.get(handle)?.handler).clone())
}

pub(crate) fn set_handler(handle: WinHandle, handler: ErrhandlerHandle) -> Result<()> {
    let _old = std::mem::replace(
        &mut *lock(&WINDOWS.get(handle)?.handler),
        Handler::new(handler, Target::Win)?,
    );
    Ok(())
}

pub(crate) fn set_name(handle: WinHandle, name: Text) -> Result<()> {
    let (window, name) = (WINDOWS.get(handle)?, name.bytes()?);
    window.raw.comm().set_name_as(weft_pml::Purpose::Window, &String::from_utf8_lossy(name));
    *lock(&window.name) = name.into();
    Ok(())
}

pub(crate) fn get_name(handle: WinHandle, out: TextOut, len: Out<i32>) -> Result<()> {
    let name = if handle == WIN_NULL {
        "MPI_WIN_NULL".into()
    } else {
        lock(&WINDOWS.get(handle)?.name).clone()
    };
    len.give(out.write(name, MAX_OBJECT_NAME)?)
}

pub(crate) fn set_info(handle: WinHandle, hints: InfoHandle) -> Result<()> {
    WINDOWS.get(handle)?.hints.update(hints)
}

pub(crate) fn get_info(handle: WinHandle, out: Out<InfoHandle>) -> Result<()> {
    WINDOWS.get(handle)?.hints.give(out)
}

impl Owner for WinHandle {
    fn attributes(self) -> Result<Ref<Attributes>> {
        Ok(WINDOWS.get(self)?.map(|window| &window.attributes))
    }

    fn predefined(self, key: i32) -> Result<Option<Option<Value>>> {
        let Facts { base, size, unit, flavor, model } = &WINDOWS.get(self)?.facts;
        let address = base.0.expose_provenance();
        let values = [
            (WIN_BASE, Value { in_c: address, in_fortran: address }),
            (WIN_SIZE, Value::at(size, *size)),
            (WIN_DISP_UNIT, Value::at(unit, *unit)),
            (WIN_CREATE_FLAVOR, Value::at(flavor, *flavor)),
            (WIN_MODEL, Value::at(model, *model)),
        ];
        Ok(values
            .into_iter()
            .find(|&(known, _)| attribute::is_key(known, key))
            .map(|(_, value)| Some(value)))
    }
}
