//! The file in `/dev/shm` behind an endpoint of the `shm` provider.
//!
//! The provider would name it after the pid, and then fail to start where a killed process of the
//! same pid has left one. So we choose the name, and clear away what killed processes have left.

use std::{
    ffi::CString,
    fs::{self, File, Permissions},
    hash::{BuildHasher, RandomState},
    io,
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::Path,
};

const FOLDER: &str = "/dev/shm";
const SCHEME: &str = "fi_shm://";
const PREFIX: &str = "weft-ofi-";
/// A bit of the file's mode, set once its owner holds the lock. Before that, it is not swept.
const CLAIMED: u32 = 0o100;

/// This process's file. A lock shows that it lives, from any PID namespace.
pub(crate) struct Segment {
    name: String,
    _lock: Option<File>,
}

impl Segment {
    /// Chooses a name that no other process has had.
    pub(super) fn new() -> Self {
        let nonce = RandomState::new().hash_one(());
        Self { name: format!("{PREFIX}{}-{nonce:016x}", std::process::id()), _lock: None }
    }

    /// What to call the endpoint.
    pub(super) fn address(&self) -> CString {
        CString::new(format!("{SCHEME}{}", self.name)).expect("the name has no zero byte")
    }

    /// Marks the file, which the provider has made by now, as that of a live process.
    pub(super) fn claim(&mut self) -> io::Result<()> {
        let file = File::open(Path::new(FOLDER).join(&self.name))?;
        file.lock_shared()?;
        file.set_permissions(Permissions::from_mode(0o600 | CLAIMED))?;
        self._lock = Some(file);
        Ok(())
    }

    /// Removes the file of a peer that has exited.
    pub(crate) fn remove(address: &[u8]) {
        let address = String::from_utf8_lossy(address);
        if let Some(name) = address.strip_prefix(SCHEME).filter(|name| !name.contains('/')) {
            let _ = fs::remove_file(Path::new(FOLDER).join(name.trim_end_matches('\0')));
        }
    }

    /// Removes this user's files whose owners have exited. Each takes several megabytes.
    pub(super) fn sweep() {
        let files = fs::read_dir(FOLDER).into_iter().flatten().flatten();
        let ours = files.filter(|file| file.file_name().to_string_lossy().starts_with(PREFIX));
        for path in ours.map(|file| file.path()).filter(|path| is_abandoned(path).unwrap_or(false))
        {
            let _ = fs::remove_file(path);
        }
    }
}

fn is_abandoned(path: &Path) -> io::Result<bool> {
    // Anyone may put a link or a pipe there.
    let file =
        File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
    Ok(file.metadata()?.permissions().mode() & CLAIMED != 0 && file.try_lock().is_ok())
}
