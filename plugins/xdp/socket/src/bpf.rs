//! The few commands of `bpf(2)` that steering needs.

use bytemuck::Pod;
use rustix::io::{Errno, Result};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

/// The names of programs and maps, padded with zeroes.
pub(crate) type Name = [u8; 16];

const MAP_CREATE: u32 = 0;
const MAP_LOOKUP_ELEM: u32 = 1;
const MAP_UPDATE_ELEM: u32 = 2;
const MAP_DELETE_ELEM: u32 = 3;
const PROG_LOAD: u32 = 5;
const PROG_GET_FD_BY_ID: u32 = 13;
const MAP_GET_FD_BY_ID: u32 = 14;
const OBJ_GET_INFO_BY_FD: u32 = 15;
const LINK_CREATE: u32 = 28;
const LINK_GET_FD_BY_ID: u32 = 30;
const LINK_GET_NEXT_ID: u32 = 31;

pub(crate) const MAP_TYPE_ARRAY: u32 = 2;
pub(crate) const MAP_TYPE_XSKMAP: u32 = 17;
const PROG_TYPE_XDP: u32 = 6;
const ATTACH_TYPE_XDP: u32 = 37;
/// In the driver. The kernel's generic hook slows all traffic, and sees trains of packets uncut.
const XDP_DRIVER_MODE: u32 = 1 << 2;
/// The program copes with packets of several buffers, so a driver takes it at any MTU.
const XDP_HAS_FRAGS: u32 = 1 << 5;

/// # Safety
/// `attributes` must be the command's, with no padding, and their pointers must be valid for it.
unsafe fn call<T>(command: u32, attributes: &mut T) -> Result<i32> {
    // SAFETY: the caller's.
    match unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut *attributes, size_of::<T>()) } {
        -1 => Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)),
        result => Ok(result as i32),
    }
}

/// # Safety
/// As for `call`, with a command that gives a descriptor.
unsafe fn open<T>(command: u32, mut attributes: T) -> Result<OwnedFd> {
    // SAFETY: the caller's. The descriptor is new.
    unsafe { call(command, &mut attributes).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

fn by_id(command: u32, id: u32) -> Result<OwnedFd> {
    // SAFETY: these commands take only the id.
    unsafe { open(command, id) }
}

/// # Safety
/// `T` must be the start of the object's kind of information, with valid pointers.
unsafe fn describe<T>(object: &OwnedFd, info: &mut T) -> Result<()> {
    #[repr(C)]
    struct Attributes<T>(i32, u32, *mut T);
    let mut attributes = Attributes(object.as_raw_fd(), size_of::<T>() as u32, info);
    // SAFETY: the caller's.
    unsafe { call(OBJ_GET_INFO_BY_FD, &mut attributes) }.map(drop)
}

/// A map from numbers to values of `V`.
pub(crate) struct Map<V> {
    pub(crate) fd: OwnedFd,
    values: std::marker::PhantomData<V>,
}

impl<V: Pod> Map<V> {
    pub(crate) fn new(kind: u32, len: u32) -> Result<Self> {
        // SAFETY: they are the kind, the sizes of a key and a value, and the length.
        let fd = unsafe { open(MAP_CREATE, [kind, 4, size_of::<V>() as u32, len]) }?;
        Ok(Self { fd, values: Default::default() })
    }

    pub(crate) fn by_id(id: u32) -> Result<Self> {
        let (fd, mut info) = (by_id(MAP_GET_FD_BY_ID, id)?, [0u32; 4]);
        // SAFETY: they are the kind, the id, and the sizes of a key and a value.
        unsafe { describe(&fd, &mut info) }?;
        let fits = info[2..] == [4, size_of::<V>() as u32];
        fits.then(|| Self { fd, values: Default::default() }).ok_or(Errno::INVAL)
    }

    fn access(&self, command: u32, key: u32, value: Option<&mut V>) -> Result<()> {
        #[repr(C)]
        struct Attributes<'a, V>(i32, u32, &'a u32, Option<&'a mut V>);
        // SAFETY: the map's keys and values are of these sizes, and any bytes make a `V`.
        unsafe { call(command, &mut Attributes(self.fd.as_raw_fd(), 0, &key, value)) }.map(drop)
    }

    pub(crate) fn get(&self, key: u32) -> Result<V> {
        let mut value = V::zeroed();
        self.access(MAP_LOOKUP_ELEM, key, Some(&mut value)).map(|()| value)
    }

    pub(crate) fn set(&self, key: u32, mut value: V) -> Result<()> {
        self.access(MAP_UPDATE_ELEM, key, Some(&mut value))
    }

    pub(crate) fn remove(&self, key: u32) -> Result<()> {
        self.access(MAP_DELETE_ELEM, key, None)
    }
}

pub(crate) fn load_xdp_program(name: Name, code: &[u64]) -> Result<OwnedFd> {
    #[repr(C)]
    struct Attributes {
        kind: u32,
        len: u32,
        code: *const u64,
        license: *const libc::c_char,
        log_and_version: [u32; 5],
        flags: u32,
        name: Name,
    }
    let load = |flags| {
        let (kind, len, license) = (PROG_TYPE_XDP, code.len() as u32, c"MIT".as_ptr());
        let attributes = Attributes {
            kind,
            len,
            code: code.as_ptr(),
            license,
            log_and_version: [0; _],
            flags,
            name,
        };
        // SAFETY: there are that many instructions, and the license is a string.
        unsafe { open(PROG_LOAD, attributes) }
    };
    // The flag came with Linux 5.18.
    load(XDP_HAS_FRAGS).or_else(|error| if error == Errno::INVAL { load(0) } else { Err(error) })
}

/// The name of a program, and the ids of its first two maps in the order of their use.
pub(crate) fn describe_program(id: u32) -> Result<(Name, [u32; 2])> {
    #[repr(C)]
    struct Info {
        others: [u32; 13],
        map_count: u32,
        maps: *mut [u32; 2],
        name: Name,
    }
    let (program, mut maps) = (by_id(PROG_GET_FD_BY_ID, id)?, [0; 2]);
    let mut info = Info { others: [0; _], map_count: 2, maps: &mut maps, name: [0; _] };
    // SAFETY: there is room for that many ids, and the other pointers are null.
    unsafe { describe(&program, &mut info) }.map(|()| (info.name, maps))
}

/// Attaches a program until the last descriptor of this link is closed. It replaces no other.
pub(crate) fn attach(program: &OwnedFd, interface: u32) -> Result<OwnedFd> {
    // SAFETY: they are the program, its target, the kind of hook, and its flags.
    unsafe {
        open(LINK_CREATE, [program.as_raw_fd() as u32, interface, ATTACH_TYPE_XDP, XDP_DRIVER_MODE])
    }
}

/// Another descriptor of the link that holds this program.
pub(crate) fn link_of(program: u32) -> Result<OwnedFd> {
    let mut ids = [0u32; 2];
    loop {
        // SAFETY: it takes an id, and writes the next one after it.
        unsafe { call(LINK_GET_NEXT_ID, &mut ids) }?;
        ids[0] = ids[1];
        let Ok(link) = by_id(LINK_GET_FD_BY_ID, ids[0]) else { continue };
        let mut info = [0u32; 3];
        // SAFETY: they are the kind, the id, and the program's id.
        if unsafe { describe(&link, &mut info) }.is_ok() && info[2] == program {
            return Ok(link);
        }
    }
}
