//! Versions, the clock, the host and memory.

use std::ptr::NonNull;

use weft_pml::raw;

use crate::{
    abi::{self, InfoHandle, constants::*},
    argument::{Address, Out, TextOut},
    error::{Error, Result, fail},
    info, runtime,
};

pub(crate) fn version(major: Out<i32>, minor: Out<i32>) -> Result<()> {
    major.set(MPI_VERSION.0);
    minor.give(MPI_VERSION.1)
}

pub(crate) fn library_version(text: TextOut, len: Out<i32>) -> Result<()> {
    len.give(text.write(concat!("Weft ", env!("CARGO_PKG_VERSION")), MAX_LIBRARY_VERSION_STRING)?)
}

pub(crate) fn abi_version(major: Out<i32>, minor: Out<i32>) -> Result<()> {
    major.set(abi::VERSION.0);
    minor.give(abi::VERSION.1)
}

pub(crate) fn abi_info(out: Out<InfoHandle>) -> Result<()> {
    info::give([("mpi_aint_size", "8"), ("mpi_count_size", "8"), ("mpi_offset_size", "8")], out)
}

pub(crate) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub(crate) fn processor_name(name: TextOut, len: Out<i32>) -> Result<()> {
    len.give(name.write(host_name(), MAX_PROCESSOR_NAME)?)
}

/// The host is the only hardware resource that Weft knows, and a process is always confined to one.
pub(crate) fn hardware_resources(out: Out<InfoHandle>) -> Result<()> {
    info::give([("weft://Host", "true")], out)
}

fn seconds(read: unsafe extern "C" fn(libc::clockid_t, *mut libc::timespec) -> i32) -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable, and this clock always exists.
    unsafe { read(libc::CLOCK_MONOTONIC, &raw mut time) };
    // In fixed point, since a floating-point sum would trap in a program that traps inexact results.
    const ONE: u128 = 1 << 96;
    (time.tv_sec as u128 * ONE + time.tv_nsec as u128 * (ONE / 1_000_000_000)) as f64 / ONE as f64
}

pub(crate) fn time() -> f64 {
    seconds(libc::clock_gettime)
}

pub(crate) fn tick() -> f64 {
    seconds(libc::clock_getres)
}

pub(crate) fn allocate(size: i64, hints: InfoHandle, base: Address) -> Result<()> {
    let base = base.out::<*mut u8>("baseptr")?;
    let Ok(size) = usize::try_from(size) else { fail!(ERR_ARG, "the size {size} is negative") };
    base.give(raw::allocate_aligned(runtime::weft()?, size.max(1), alignment(hints)?)?.as_ptr())
}

pub(crate) fn alignment(hints: InfoHandle) -> Result<usize> {
    const KEY: &str = "mpi_minimum_memory_alignment";
    let Some(value) = info::hint(hints, KEY)? else { return Ok(1) };
    let value = String::from_utf8_lossy(&value);
    let alignment = value.trim().parse().ok().filter(|it: &usize| it.is_power_of_two());
    Ok(alignment.unwrap_or_else(|| {
        log::warn!("the hint {KEY} is {value:?}, which is not a power of two, so it is ignored");
        1
    }))
}

pub(crate) fn release(base: Address) -> Result<()> {
    let Some(base) = NonNull::new(base.0) else { return Ok(()) };
    // SAFETY: the program has finished with the memory.
    unsafe { raw::release(runtime::weft()?, base) }.map_err(|error| Error::new(ERR_BASE, error))
}
