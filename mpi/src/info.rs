//! Info objects. They work before `MPI_Init` too.

use std::{
    os::unix::ffi::OsStringExt,
    sync::{LazyLock, Mutex},
};

use crate::{
    abi::{InfoHandle, constants::*},
    argument::{Array, Out, Text, TextOut, length},
    environment,
    error::{Result, fail},
    registry::{Ref, Registry, lock},
    runtime,
};

/// Keys and values, in the order that they were added.
pub(crate) type Pairs = Vec<(Vec<u8>, Vec<u8>)>;

/// The kinds of memory that buffers may be in.
pub(crate) const MEMORY_KINDS: (&str, &str) = ("mpi_memory_alloc_kinds", "mpi,system");

static INFOS: Registry<InfoHandle, Mutex<Pairs>> = Registry::new();

static ENVIRONMENT: LazyLock<Mutex<Pairs>> =
    LazyLock::new(|| Mutex::new(describe_environment(Vec::new())));

fn object(handle: InfoHandle) -> Result<Ref<Mutex<Pairs>>> {
    if handle == INFO_ENV { Ok(Ref::permanent(&ENVIRONMENT)) } else { INFOS.get(handle) }
}

pub(crate) fn pairs(handle: InfoHandle) -> Result<Pairs> {
    Ok(lock(&*object(handle)?).clone())
}

/// Checks an argument that holds hints, or is `MPI_INFO_NULL`.
pub(crate) fn check_hints(handle: InfoHandle) -> Result<()> {
    if handle == INFO_NULL { Ok(()) } else { object(handle).map(drop) }
}

pub(crate) fn hint(handle: InfoHandle, key: &str) -> Result<Option<Vec<u8>>> {
    if handle == INFO_NULL { Ok(None) } else { value(handle, key.as_bytes()) }
}

pub(crate) fn truth(handle: InfoHandle, key: &str) -> Result<Option<bool>> {
    Ok(match hint(handle, key)?.as_deref().map(<[u8]>::trim_ascii) {
        Some(b"true" | b"1") => Some(true),
        Some(b"false" | b"0") => Some(false),
        _ => None,
    })
}

/// Gives the program a new info object.
pub(crate) fn give<T: Into<Vec<u8>>>(
    pairs: impl IntoIterator<Item = (T, T)>,
    out: Out<InfoHandle>,
) -> Result<()> {
    out.give(INFOS.insert(Mutex::new(
        pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect(),
    ))?)
}

pub(crate) fn create(out: Out<InfoHandle>) -> Result<()> {
    give(Pairs::new(), out)
}

fn describe_environment(mut words: Vec<Vec<u8>>) -> Pairs {
    if words.is_empty() {
        words = std::env::args_os().map(OsStringExt::into_vec).collect();
    }
    let known = [
        ("command", words.first().cloned()),
        ("argv", words.get(1..).map(|arguments| arguments.join(&b' '))),
        ("maxprocs", runtime::weft().ok().map(|weft| weft.size().to_string().into())),
        ("host", Some(environment::host_name().into())),
        ("arch", Some(std::env::consts::ARCH.into())),
        ("wdir", std::env::current_dir().ok().map(|path| path.into_os_string().into_vec())),
    ];
    let fits = |value: &Vec<u8>| (1..MAX_INFO_VAL as usize).contains(&value.len());
    known.into_iter().filter_map(|(key, value)| Some((key.into(), value.filter(fits)?))).collect()
}

pub(crate) fn create_env(argc: i32, argv: Array<Text>, out: Out<InfoHandle>) -> Result<()> {
    let words = argv.slice(if argv.address() == 0 { 0 } else { length(argc)? })?;
    give(
        describe_environment(
            words.iter().map(|word| Ok(word.bytes()?.into())).collect::<Result<_>>()?,
        ),
        out,
    )
}

pub(crate) fn dup(handle: InfoHandle, out: Out<InfoHandle>) -> Result<()> {
    give(pairs(handle)?, out)
}

pub(crate) fn free(handle: Out<InfoHandle>) -> Result<()> {
    if handle.get() == INFO_ENV {
        fail!(ERR_INFO, "MPI_INFO_ENV cannot be freed");
    }
    INFOS.remove(handle.get())?;
    handle.give(INFO_NULL)
}

fn checked_key<'call>(key: Text) -> Result<&'call [u8]> {
    let key = key.bytes()?;
    if key.is_empty() || key.len() >= MAX_INFO_KEY as usize {
        fail!(
            ERR_INFO_KEY,
            "a key of {} bytes is empty, or not shorter than {MAX_INFO_KEY}",
            key.len()
        );
    }
    Ok(key)
}

fn value(handle: InfoHandle, key: &[u8]) -> Result<Option<Vec<u8>>> {
    Ok(lock(&*object(handle)?).iter().find(|pair| pair.0 == key).map(|pair| pair.1.clone()))
}

pub(crate) fn set(handle: InfoHandle, key: Text, value: Text) -> Result<()> {
    let (key, value) = (checked_key(key)?, value.bytes()?);
    if value.len() > MAX_INFO_VAL as usize {
        fail!(ERR_INFO_VALUE, "a value of {} bytes is longer than {MAX_INFO_VAL}", value.len());
    }
    let info = object(handle)?;
    let mut pairs = lock(&info);
    match pairs.iter_mut().find(|pair| pair.0 == key) {
        Some(pair) => pair.1 = value.into(),
        None => pairs.push((key.into(), value.into())),
    }
    Ok(())
}

pub(crate) fn delete(handle: InfoHandle, key: Text) -> Result<()> {
    let (key, info) = (checked_key(key)?, object(handle)?);
    let mut pairs = lock(&info);
    let Some(at) = pairs.iter().position(|pair| pair.0 == key) else {
        fail!(ERR_INFO_NOKEY, "there is no key {:?}", String::from_utf8_lossy(key));
    };
    pairs.remove(at);
    Ok(())
}

/// Sets `flag`, and runs `found` on the key's value if there is one.
fn look_up(
    handle: InfoHandle,
    key: Text,
    flag: Out<i32>,
    found: impl FnOnce(Vec<u8>) -> Result<()>,
) -> Result<()> {
    flag.give(value(handle, checked_key(key)?)?.map(found).transpose()?.is_some())
}

pub(crate) fn get(
    handle: InfoHandle,
    key: Text,
    longest: i32,
    out: TextOut,
    flag: Out<i32>,
) -> Result<()> {
    length(longest)?;
    look_up(handle, key, flag, |value| out.write(value, longest.saturating_add(1)).map(drop))
}

pub(crate) fn get_string(
    handle: InfoHandle,
    key: Text,
    room: Out<i32>,
    out: TextOut,
    flag: Out<i32>,
) -> Result<()> {
    look_up(handle, key, flag, |value| {
        out.write(&value, room.get())?;
        room.give(value.len() as i32 + 1)
    })
}

pub(crate) fn value_length(
    handle: InfoHandle,
    key: Text,
    len: Out<i32>,
    flag: Out<i32>,
) -> Result<()> {
    look_up(handle, key, flag, |value| len.give(value.len() as i32))
}

pub(crate) fn key_count(handle: InfoHandle, count: Out<i32>) -> Result<()> {
    count.give(lock(&*object(handle)?).len() as i32)
}

pub(crate) fn nth_key(handle: InfoHandle, n: i32, out: TextOut) -> Result<()> {
    let info = object(handle)?;
    let pairs = lock(&info);
    let count = pairs.len();
    let Some((key, _)) = pairs.get(n as usize) else {
        fail!(ERR_ARG, "there is no key {n} among {count}")
    };
    out.write(key, MAX_INFO_KEY).map(drop)
}
