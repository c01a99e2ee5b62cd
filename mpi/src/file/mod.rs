//! Files: their handles, and the calls that move no data. `weft_io` does the work.

pub(crate) mod access;
mod conversion;
mod error;
pub(crate) mod representation;
pub(crate) mod request;
pub(crate) mod view;

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::Path,
    sync::{Arc, Mutex},
};

use weft_io::{File, Info, Mode, Whence};

use crate::{
    abi::{CommHandle, ErrhandlerHandle, FileHandle, GroupHandle, InfoHandle, constants::*},
    argument::{Out, Text},
    comm,
    error::{
        Result, fail,
        handler::{Handler, Target},
    },
    group, info,
    registry::{Ref, Registry, lock},
    transfer::buffered::Attachment,
};
use access::Split;
use error::shared;
use view::Types;

/// What a file's handle names.
pub(crate) struct OpenFile {
    file: Arc<File>,
    amode: i32,
    handler: Mutex<Handler>,
    /// That of its communicator, for its group.
    session: Option<Attachment>,
    types: Mutex<Types>,
    split: Split,
}

static FILES: Registry<FileHandle, OpenFile> = Registry::new();

/// The handler of `MPI_FILE_NULL`. It hears of calls that have no file, and new files start with it.
static DEFAULT_HANDLER: Mutex<Handler> = Mutex::new(Handler::RETURN);

const MODES: [(i32, Mode); 9] = [
    (MODE_RDONLY, Mode::READ_ONLY),
    (MODE_WRONLY, Mode::WRITE_ONLY),
    (MODE_RDWR, Mode::READ_WRITE),
    (MODE_CREATE, Mode::CREATE),
    (MODE_EXCL, Mode::EXCLUSIVE),
    (MODE_DELETE_ON_CLOSE, Mode::DELETE_ON_CLOSE),
    (MODE_UNIQUE_OPEN, Mode::UNIQUE_OPEN),
    (MODE_SEQUENTIAL, Mode::SEQUENTIAL),
    (MODE_APPEND, Mode::APPEND),
];

fn object(handle: FileHandle) -> Result<Ref<OpenFile>> {
    FILES.get(handle)
}

pub(crate) fn get(handle: FileHandle) -> Result<Ref<File>> {
    Ok(object(handle)?.map(|open| &*open.file))
}

fn mode(amode: i32) -> Result<Mode> {
    let unknown = MODES.iter().fold(amode, |rest, (bit, _)| rest & !bit);
    if unknown != 0 {
        fail!(ERR_AMODE, "the bits {unknown:#x} are not access modes");
    }
    Ok(MODES.iter().filter(|(bit, _)| amode & bit != 0).map(|&(_, mode)| mode).collect())
}

fn path<'call>(name: Text) -> Result<&'call Path> {
    Ok(OsStr::from_bytes(name.bytes()?).as_ref())
}

fn hints(handle: InfoHandle) -> Result<Info> {
    let pairs = if handle == INFO_NULL { Vec::new() } else { info::pairs(handle)? };
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ok(pairs.iter().map(|(key, value)| (text(key), text(value))).collect())
}

pub(crate) fn open(
    comm: CommHandle,
    name: Text,
    amode: i32,
    info: InfoHandle,
    out: Out<FileHandle>,
) -> Result<()> {
    let communicator = comm::object(comm)?;
    if communicator.comm()?.is_inter() {
        fail!(ERR_COMM, "a file cannot be opened on an intercommunicator");
    }
    let options = path(name).and_then(|_| Ok((mode(amode)?, hints(info)?)));
    let file =
        File::open(communicator.comm()?, path(name).unwrap_or("".as_ref()), shared(options))?;
    file.comm().set_name_as(weft_pml::Purpose::File, &path(name)?.to_string_lossy());
    out.give(FILES.insert(OpenFile {
        file: Arc::new(file),
        amode,
        handler: Mutex::new(handler(FILE_NULL)?),
        session: communicator.buffers.session.clone(),
        types: Mutex::new(Types::bytes()?),
        split: Split::default(),
    })?)
}

/// The handle is freed even if closing fails, as the descriptor is.
pub(crate) fn close(out: Out<FileHandle>) -> Result<()> {
    let handle = out.get();
    let open = object(handle)?;
    let closed = open.file.close();
    FILES.remove(handle)?;
    out.set(FILE_NULL);
    closed.map_err(|error| crate::error::Error::from(error).of_closed(lock(&open.handler).clone()))
}

pub(crate) fn delete(name: Text, info: InfoHandle) -> Result<()> {
    info::check_hints(info)?;
    Ok(weft_io::delete(path(name)?)?)
}

pub(crate) fn handler(handle: FileHandle) -> Result<Handler> {
    with_handler(handle, |handler| handler.clone())
}

pub(crate) fn set_handler(handle: FileHandle, new: ErrhandlerHandle) -> Result<()> {
    let new = Handler::new(new, Target::File)?;
    with_handler(handle, |handler| std::mem::replace(handler, new)).map(drop)
}

fn with_handler<T>(handle: FileHandle, action: impl FnOnce(&mut Handler) -> T) -> Result<T> {
    if handle == FILE_NULL {
        return Ok(action(&mut lock(&DEFAULT_HANDLER)));
    }
    Ok(action(&mut lock(&object(handle)?.handler)))
}

pub(crate) fn amode(handle: FileHandle, out: Out<i32>) -> Result<()> {
    out.give(object(handle)?.amode)
}

pub(crate) fn group(handle: FileHandle, out: Out<GroupHandle>) -> Result<()> {
    let open = object(handle)?;
    group::give(open.file.comm().group().clone(), open.session.clone(), out)
}

pub(crate) fn get_info(handle: FileHandle, out: Out<InfoHandle>) -> Result<()> {
    let mut pairs = get(handle)?.info();
    pairs.retain(|(_, value)| value.len() < MAX_INFO_VAL as usize);
    pairs.push((info::MEMORY_KINDS.0.into(), info::MEMORY_KINDS.1.into()));
    info::give(pairs, out)
}

pub(crate) fn set_info(handle: FileHandle, info: InfoHandle) -> Result<()> {
    Ok(get(handle)?.set_info(shared(hints(info)))?)
}

/// Gives the program a size or a position, which always fits.
pub(crate) fn give(offset: weft_io::Result<u64>, out: Out<i64>) -> Result<()> {
    out.give(offset? as i64)
}

fn whence(whence: i32) -> Result<Whence> {
    Ok(match whence {
        SEEK_SET => Whence::Start,
        SEEK_CUR => Whence::Current,
        SEEK_END => Whence::End,
        _ => fail!(ERR_ARG, "{whence} is not MPI_SEEK_SET, MPI_SEEK_CUR or MPI_SEEK_END"),
    })
}

pub(crate) fn seek(handle: FileHandle, offset: i64, from: i32) -> Result<()> {
    Ok(get(handle)?.seek(offset, whence(from)?)?)
}

pub(crate) fn seek_shared(handle: FileHandle, offset: i64, from: i32) -> Result<()> {
    Ok(get(handle)?.seek_shared(shared(whence(from)).map(|from| (offset, from)))?)
}
