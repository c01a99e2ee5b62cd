//! The system calls on a file. They go through the C library, where I/O profilers listen.

use std::{
    ffi::OsStr,
    fmt,
    fs::{self, OpenOptions},
    io,
    ops::Range,
    os::{
        fd::{AsRawFd, IntoRawFd},
        unix::{
            ffi::OsStrExt,
            fs::{FileExt, OpenOptionsExt},
        },
    },
    path::Path,
    sync::{Mutex, PoisonError, RwLock},
};

use rustix::fs::{FallocateFlags, fallocate, fstatfs};

use crate::{Direction, Error, Mode, Result};

/// Other libraries choose a driver by these. Here every file system is reached the same way.
const PREFIXES: [&str; 10] =
    ["ufs:", "nfs:", "lustre:", "gpfs:", "beegfs:", "panfs:", "pvfs2:", "xfs:", "daos:", "ime:"];

/// A write of at least this length has its blocks allocated first, on ext4.
const LONG_WRITE: usize = 4 << 20;

/// A file's name without its prefix.
pub(crate) fn path_of(name: &Path) -> &Path {
    let name = name.as_os_str().as_bytes();
    let rest = PREFIXES.iter().find_map(|prefix| {
        let (start, rest) = name.split_at_checked(prefix.len())?;
        start.eq_ignore_ascii_case(prefix.as_bytes()).then_some(rest)
    });
    OsStr::from_bytes(rest.unwrap_or(name)).as_ref()
}

/// Deletes a file.
pub fn delete(name: &Path) -> Result<()> {
    remove(path_of(name)).map_err(|error| error.in_file(name))
}

pub(crate) fn remove(path: &Path) -> Result<()> {
    fs::remove_file(path).map_err(|error| Error::system("delete", &error))
}

/// One rank's descriptor of a file.
pub(crate) struct Storage {
    /// `None` once it is closed.
    file: RwLock<Option<fs::File>>,
    /// The system's locks do not keep the threads of one process apart.
    turn: Mutex<()>,
}

impl Storage {
    pub(crate) fn open(path: &Path, mode: Mode, permissions: u32) -> Result<Self> {
        let file = OpenOptions::new()
            .read(!mode.contains(Mode::WRITE_ONLY))
            .write(!mode.contains(Mode::READ_ONLY))
            .create(mode.contains(Mode::CREATE))
            .create_new(mode.contains(Mode::CREATE | Mode::EXCLUSIVE))
            .mode(permissions)
            .open(path)
            .and_then(|file| match file.metadata()?.is_dir() {
                true => Err(io::Error::from_raw_os_error(libc::EISDIR)),
                false => Ok(file),
            });
        let file = file.map_err(|error| Error::system("open", &error))?;
        Ok(Self { file: RwLock::new(Some(file)), turn: Mutex::new(()) })
    }

    fn call<T>(
        &self,
        action: impl fmt::Display,
        mut call: impl FnMut(&fs::File) -> io::Result<T>,
    ) -> Result<T> {
        let file = self.file.read().unwrap_or_else(PoisonError::into_inner);
        loop {
            match file.as_ref().map_or(Err(io::Error::from_raw_os_error(libc::EBADF)), &mut call) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                outcome => return outcome.map_err(|error| Error::system(action, &error)),
            }
        }
    }

    /// Writes all of `bytes`, in as many calls as that takes.
    pub(crate) fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        // Or memcheck reports the padding of the program's structs.
        weft_valgrind::mark_defined(bytes.as_ptr(), bytes.len());
        self.call(format_args!("write {} bytes at {offset}", bytes.len()), |file| {
            if bytes.len() >= LONG_WRITE {
                reserve(file, offset, bytes.len() as u64);
            }
            file.write_all_at(bytes, offset)
        })
    }

    /// Fills `room`, and gives the number of bytes: fewer only where the file ends.
    pub(crate) fn read(&self, offset: u64, room: &mut [u8]) -> Result<usize> {
        let (len, mut done) = (room.len(), 0);
        while done < len {
            match self.call(format_args!("read {len} bytes at {offset}"), |file| {
                file.read_at(&mut room[done..], offset + done as u64)
            })? {
                0 => break,
                more => done += more,
            }
        }
        Ok(done)
    }

    pub(crate) fn size(&self) -> Result<u64> {
        self.call("get the size", |file| Ok(file.metadata()?.len()))
    }

    pub(crate) fn resize(&self, size: u64) -> Result<()> {
        self.call(format_args!("set the size to {size}"), |file| file.set_len(size))
    }

    pub(crate) fn allocate(&self, size: u64) -> Result<()> {
        if size == 0 {
            return Ok(());
        }
        self.call(format_args!("allocate {size} bytes"), |file| {
            // SAFETY: the descriptor is open, and the call takes no pointer.
            match unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, size as i64) } {
                0 => Ok(()),
                code => Err(io::Error::from_raw_os_error(code)),
            }
        })
    }

    pub(crate) fn sync(&self) -> Result<()> {
        self.call("sync", |file| match file.sync_all() {
            // A device such as /dev/null has nothing to store.
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => Ok(()),
            outcome => outcome,
        })
    }

    /// Runs `access` while no one else's conflicting access holds a lock on any of `bytes`.
    pub(crate) fn locked<T>(
        &self,
        bytes: Range<u64>,
        direction: Direction,
        access: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let _turn = crate::lock(&self.turn);
        let kind = if direction == Direction::Read { libc::F_RDLCK } else { libc::F_WRLCK };
        self.set_lock(&bytes, kind)?;
        let outcome = access();
        let unlocked = self.set_lock(&bytes, libc::F_UNLCK);
        outcome.and_then(|value| unlocked.map(|()| value))
    }

    fn set_lock(&self, bytes: &Range<u64>, kind: i32) -> Result<()> {
        let lock = libc::flock {
            l_type: kind as i16,
            l_whence: libc::SEEK_SET as i16,
            l_start: bytes.start as i64,
            l_len: (bytes.end - bytes.start) as i64,
            l_pid: 0,
        };
        self.call("use the fcntl lock that atomic mode needs", |file| {
            // SAFETY: the descriptor is open, and the call only reads `lock`.
            check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLKW, &raw const lock) })
        })
    }

    /// A network file system may report a failed write only now, which dropping would hide.
    pub(crate) fn close(&self) -> Result<()> {
        let file = self.file.write().unwrap_or_else(PoisonError::into_inner).take();
        // SAFETY: the descriptor is ours, and nothing uses it again.
        let outcome = file.map_or(Ok(()), |file| check(unsafe { libc::close(file.into_raw_fd()) }));
        outcome.map_err(|error| Error::system("close", &error))
    }
}

/// ext4 otherwise accounts for each block as it is written, which takes a quarter of the time.
/// Elsewhere this may cost a round trip, or turn compression off.
fn reserve(file: &fs::File, offset: u64, len: u64) {
    if fstatfs(file).is_ok_and(|it| it.f_type == libc::EXT4_SUPER_MAGIC) {
        // If it fails for want of space, so does the write.
        let _ = fallocate(file, FallocateFlags::KEEP_SIZE, offset, len);
    }
}

fn check(result: i32) -> io::Result<()> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
