//! The names that one user's processes on this host have published.
//!
//! Each is a file in a folder of that user's alone, and counts only while its publisher holds a
//! record lock on it. The kernel drops such a lock when the process dies, and gives it to no forked
//! child. Whoever next finds the file unlocked removes it.

use crate::{Error, ErrorKind, Result};
use rustix::{
    fs::{AtFlags, Dir, FlockOperation, Mode, OFlags, fcntl_lock, flock, open, openat, unlinkat},
    io::{Errno, retry_on_intr},
    process::geteuid,
};
use std::{
    env,
    ffi::{CStr, CString},
    fs::File,
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

/// Stands for `/tmp`. `TMPDIR` would not do, since batch systems give each job its own.
const PLACE_VARIABLE: &str = "_WEFT_NAMES_DIR";
const FILE_PREFIX: &str = "name-";

/// This process's names. It must never open their files again: closing one would drop its lock.
static OWN: Mutex<Vec<Entry>> = Mutex::new(Vec::new());

struct Entry {
    service: String,
    port: String,
    file_name: CString,
    _locked: File,
}

/// The folder, which no other process or thread reads or changes while this lives.
pub(super) struct HostNames {
    path: PathBuf,
    folder: File,
    own: MutexGuard<'static, Vec<Entry>>,
}

impl HostNames {
    pub(super) fn open() -> Result<Self> {
        let place = env::var_os(PLACE_VARIABLE).map_or("/tmp".into(), PathBuf::from);
        let path = place.join(format!("weft-names-{}", geteuid().as_raw()));
        let own = OWN.lock().unwrap_or_else(PoisonError::into_inner);
        let folder = lock_folder(&path).map_err(|error| failure(&path, error))?;
        Ok(Self { path, folder, own })
    }

    fn open_file(&self, name: &CStr, flags: OFlags) -> io::Result<File> {
        let flags = flags | OFlags::RDWR | OFlags::CLOEXEC | OFlags::NOFOLLOW;
        Ok(openat(&self.folder, name, flags, Mode::RUSR | Mode::WUSR)?.into())
    }

    /// Looks among other processes' names, and removes those of the dead.
    fn search(&self, service: &str) -> io::Result<Option<String>> {
        let mut found = None;
        for entry in Dir::read_from(&self.folder)? {
            let entry = entry?;
            let name = entry.file_name();
            let is_own = self.own.iter().any(|own| *own.file_name == *name);
            if is_own || !name.to_bytes().starts_with(FILE_PREFIX.as_bytes()) {
                continue;
            }
            let file = self.open_file(name, OFlags::empty())?;
            match fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive) {
                Ok(()) => unlinkat(&self.folder, name, AtFlags::empty())?,
                Err(Errno::AGAIN | Errno::ACCESS) => {
                    let text = io::read_to_string(file)?;
                    let entry = text.split_once('\n').filter(|entry| entry.1 == service);
                    found = found.or(entry.map(|entry| entry.0.to_owned()));
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(found)
    }

    fn add(&mut self, service: &str, port: &str) -> io::Result<()> {
        let number = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
        let file_name = CString::new(format!("{FILE_PREFIX}{number:016x}"))?;
        let mut file = self.open_file(&file_name, OFlags::CREATE | OFlags::EXCL)?;
        file.write_all(format!("{port}\n{service}").as_bytes())?;
        fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive)?;
        let (service, port) = (service.into(), port.into());
        self.own.push(Entry { service, port, file_name, _locked: file });
        Ok(())
    }

    /// Tells whether the name was free.
    pub(super) fn publish(&mut self, service: &str, port: &str) -> Result<bool> {
        if self.look_up(service)?.is_some() {
            return Ok(false);
        }
        self.add(service, port).map(|()| true).map_err(|error| failure(&self.path, error))
    }

    pub(super) fn look_up(&mut self, service: &str) -> Result<Option<String>> {
        match self.own.iter().find(|own| own.service == service) {
            Some(own) => Ok(Some(own.port.clone())),
            None => self.search(service).map_err(|error| failure(&self.path, error)),
        }
    }

    /// Removes the name, if it is this process's.
    pub(super) fn unpublish(&mut self, service: &str) {
        for own in self.own.extract_if(.., |own| own.service == service) {
            // If the file stays, it no longer counts.
            let _ = unlinkat(&self.folder, &own.file_name, AtFlags::empty());
        }
    }
}

impl Drop for HostNames {
    fn drop(&mut self) {
        // Closing is not enough if another thread has forked meanwhile.
        let _ = flock(&self.folder, FlockOperation::Unlock);
    }
}

fn lock_folder(path: &Path) -> io::Result<File> {
    match rustix::fs::mkdir(path, Mode::RWXU) {
        Ok(()) | Err(Errno::EXIST) => {}
        Err(error) => return Err(error.into()),
    }
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let folder = File::from(open(path, flags, Mode::empty())?);
    let status = folder.metadata()?;
    if status.uid() != geteuid().as_raw() || status.mode() & 0o077 != 0 {
        return Err(io::Error::other("it is not this user's alone, and must be removed"));
    }
    retry_on_intr(|| flock(&folder, FlockOperation::LockExclusive))?;
    Ok(folder)
}

fn failure(folder: &Path, error: io::Error) -> Error {
    Error::new(ErrorKind::Other, format_args!("{}: {error}", folder.display()))
}
