//! The file that this code was loaded from, beside which lie the plugins and the `weft` command.

use std::{ffi::OsStr, fs, os::unix::ffi::OsStrExt, path::PathBuf};

/// The executable or library that holds this code. `dladdr` would give the name that it was
/// opened by, which may be relative to a working directory that has since changed.
pub(crate) fn own_file() -> Option<PathBuf> {
    let here = own_file as *const () as usize;
    let maps = fs::read("/proc/self/maps").ok()?;
    maps.split(|&byte| byte == b'\n').find_map(|line| {
        let range = line.split(|&byte| byte == b' ').next()?;
        let (start, end) = str::from_utf8(range).ok()?.split_once('-')?;
        let address = |text| usize::from_str_radix(text, 16).ok();
        let path = &line[line.iter().position(|&byte| byte == b'/')?..];
        (address(start)?..address(end)?).contains(&here).then(|| OsStr::from_bytes(path).into())
    })
}
