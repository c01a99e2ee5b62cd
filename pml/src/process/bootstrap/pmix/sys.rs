//! The part of the PMIx client ABI that Weft uses, found at run time.

use crate::{Result, process::bootstrap::launcher_error};
use libloading::Library;
use std::{
    ffi::{CStr, c_char, c_int},
    marker::PhantomData,
    path::PathBuf,
};

pub(super) type Status = c_int;

pub(super) const SUCCESS: Status = 0;
pub(super) const NOT_FOUND: Status = -46;
pub(super) const NOT_SUPPORTED: Status = -47;
pub(super) const RANK_WILDCARD: u32 = u32::MAX - 1;
pub(super) const SCOPE_GLOBAL: u8 = 3;
const TYPE_BOOL: u16 = 1;
pub(super) const TYPE_STRING: u16 = 3;
pub(super) const TYPE_UINT32: u16 = 14;
pub(super) const TYPE_BYTE_OBJECT: u16 = 27;
pub(super) const JOB_SIZE: &CStr = c"pmix.job.size";
pub(super) const UNIVERSE_SIZE: &CStr = c"pmix.univ.size";
pub(super) const HOST: &CStr = c"pmix.host";
pub(super) const HOST_NAME: &CStr = c"pmix.hname";
pub(super) const MAP_BY: &CStr = c"pmix.mapby";
pub(super) const BIND_TO: &CStr = c"pmix.bindto";
pub(super) const APPNUM: &CStr = c"pmix.appnum";
pub(super) const COLLECT_DATA: &CStr = c"pmix.collect";

const SONAME: &str = "libpmix.so.2";

#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Proc {
    pub(super) namespace: [c_char; 256],
    pub(super) rank: u32,
}

#[repr(C)]
pub(super) struct Value {
    pub(super) kind: u16,
    pub(super) data: Data,
}

#[repr(C)]
pub(super) union Data {
    flag: bool,
    pub(super) uint32: u32,
    pub(super) text: *const c_char,
    pub(super) bytes: ByteObject,
    /// The largest member, an environment variable.
    _size: [usize; 3],
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct ByteObject {
    pub(super) data: *mut u8,
    pub(super) len: usize,
}

/// A directive to a call, or a name to publish.
#[repr(C)]
pub(super) struct Info<'a> {
    key: [u8; 512],
    flags: u32,
    value: Value,
    text: PhantomData<&'a CStr>,
}

impl<'a> Info<'a> {
    /// Sets the option `name` to true.
    pub(super) fn flag(name: &CStr) -> Self {
        Self::new(name, Value { kind: TYPE_BOOL, data: Data { flag: true } })
    }

    pub(super) fn text(name: &CStr, text: &'a CStr) -> Self {
        Self::new(name, Value { kind: TYPE_STRING, data: Data { text: text.as_ptr() } })
    }

    fn new(name: &CStr, value: Value) -> Self {
        Self { key: key(name), flags: 0, value, text: PhantomData }
    }
}

/// A name to look up, with room for the answer.
#[repr(C)]
pub(super) struct Published {
    publisher: Proc,
    key: [u8; 512],
    pub(super) value: Value,
}

impl Published {
    pub(super) fn named(name: &CStr) -> Self {
        let value = Value { kind: 0, data: Data { _size: [0; 3] } };
        Self { publisher: Proc { namespace: [0; 256], rank: 0 }, key: key(name), value }
    }
}

fn key(name: &CStr) -> [u8; 512] {
    let mut key = [0; 512];
    key[..name.count_bytes()].copy_from_slice(name.to_bytes());
    key
}

/// A program to spawn.
#[repr(C)]
pub(super) struct App<'a> {
    pub(super) command: *const c_char,
    pub(super) words: *const *const c_char,
    pub(super) variables: *const *const c_char,
    pub(super) directory: *const c_char,
    pub(super) processes: c_int,
    pub(super) hints: *const Info<'a>,
    pub(super) hint_count: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Api {
    pub(super) init: unsafe extern "C" fn(*mut Proc, *const Info, usize) -> Status,
    pub(super) finalize: unsafe extern "C" fn(*const Info, usize) -> Status,
    pub(super) abort: unsafe extern "C" fn(c_int, *const c_char, *mut Proc, usize) -> Status,
    pub(super) put: unsafe extern "C" fn(u8, *const c_char, *mut Value) -> Status,
    pub(super) commit: unsafe extern "C" fn() -> Status,
    pub(super) fence: unsafe extern "C" fn(*const Proc, usize, *const Info, usize) -> Status,
    pub(super) get: unsafe extern "C" fn(
        *const Proc,
        *const c_char,
        *const Info,
        usize,
        *mut *mut Value,
    ) -> Status,
    pub(super) spawn:
        unsafe extern "C" fn(*const Info, usize, *const App, usize, *mut [c_char; 256]) -> Status,
    pub(super) publish: unsafe extern "C" fn(*const Info, usize) -> Status,
    pub(super) look_up: unsafe extern "C" fn(*mut Published, usize, *const Info, usize) -> Status,
    pub(super) unpublish: unsafe extern "C" fn(*const *const c_char, *const Info, usize) -> Status,
    error_string: unsafe extern "C" fn(Status) -> *const c_char,
}

impl Api {
    /// Loads the library for good: it runs a thread of its own.
    pub(super) fn load(launcher_pid: u32) -> Result<Self> {
        let mut failures = Vec::new();
        for path in candidates(launcher_pid) {
            // SAFETY: a library of this name is PMIx's, whose initialisers are harmless.
            let library = unsafe { Library::new(&path) };
            match library.and_then(|library| Self::bind(Box::leak(Box::new(library)))) {
                Ok(api) => return Ok(api),
                Err(error) => failures.push(match std::error::Error::source(&error) {
                    Some(cause) => cause.to_string(),
                    None => format!("{}: {error}", path.display()),
                }),
            }
        }
        Err(launcher_error(format!(
            "a PMIx launcher started this process, but {SONAME} cannot be loaded ({}): \
             add its folder to LD_LIBRARY_PATH",
            failures.join("; ")
        )))
    }

    fn bind(library: &'static Library) -> Result<Self, libloading::Error> {
        // SAFETY: the types are those of the PMIx standard, the same since its version 2.
        unsafe {
            Ok(Self {
                init: *library.get(b"PMIx_Init")?,
                finalize: *library.get(b"PMIx_Finalize")?,
                abort: *library.get(b"PMIx_Abort")?,
                put: *library.get(b"PMIx_Put")?,
                commit: *library.get(b"PMIx_Commit")?,
                fence: *library.get(b"PMIx_Fence")?,
                get: *library.get(b"PMIx_Get")?,
                spawn: *library.get(b"PMIx_Spawn")?,
                publish: *library.get(b"PMIx_Publish")?,
                look_up: *library.get(b"PMIx_Lookup")?,
                unpublish: *library.get(b"PMIx_Unpublish")?,
                error_string: *library.get(b"PMIx_Error_string")?,
            })
        }
    }

    pub(super) fn check(&self, call: &str, status: Status) -> Result<()> {
        if status == SUCCESS {
            return Ok(());
        }
        // SAFETY: it returns a static string for any status.
        let name = unsafe { CStr::from_ptr((self.error_string)(status)) }.to_string_lossy();
        Err(launcher_error(format!("{call} failed: {name}")))
    }
}

/// The launcher's own copy comes first, as it is sure to understand the launcher.
fn candidates(launcher_pid: u32) -> impl Iterator<Item = PathBuf> {
    let maps = std::fs::read_to_string(format!("/proc/{launcher_pid}/maps"));
    let launchers = maps.ok().and_then(|maps| {
        let line = maps.lines().find(|line| line.contains(&format!("/{SONAME}")))?;
        Some(PathBuf::from(&line[line.find('/')?..]))
    });
    let open_mpis = std::env::var_os("OMPI_LIBDIR_LOC").map(|dir| PathBuf::from(dir).join(SONAME));
    launchers.into_iter().chain(open_mpis).filter(|path| path.is_absolute()).chain([SONAME.into()])
}
