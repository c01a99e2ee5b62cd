//! The one error type.

use std::{fmt, io, path::Path};

use bytemuck::{CheckedBitPattern, NoUninit};

/// The result of a call on a file.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. Each is one of MPI's error classes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit, CheckedBitPattern)]
#[repr(u8)]
pub enum ErrorKind {
    /// Permission was denied, or the file is not open for reading.
    Access,
    /// The access mode contradicts itself.
    Mode,
    /// The name cannot be a file's.
    BadFile,
    /// The file exists.
    Exists,
    /// The file is in use.
    InUse,
    /// The file does not exist.
    NoSuchFile,
    /// The disk is full.
    NoSpace,
    /// The user's quota is used up.
    Quota,
    /// The file or its file system is read-only.
    ReadOnly,
    /// Any other failure of the file system.
    Io,
    /// The ranks gave different values for an argument that must be the same.
    NotSame,
    /// The file's mode does not allow the call.
    Unsupported,
    /// The data representation is unknown.
    Representation,
    /// Data could not be converted.
    Conversion,
    /// A buffer is invalid.
    Buffer,
    /// A count is out of range.
    Count,
    /// A datatype is invalid, or does not fit the view.
    Datatype,
    /// The hints are invalid.
    Info,
    /// Another argument is wrong.
    Argument,
    /// Memory, or another stated limit, has run out.
    Limit,
    /// A rank has died.
    PeerFailed,
    /// Anything else.
    Other,
}

/// A failure: its kind, and a text that names the file and the cause.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// Returns an error of the named kind.
macro_rules! fail {
    ($kind:ident, $($format:tt)*) => {
        return Err($crate::Error::new($crate::ErrorKind::$kind, format_args!($($format)*)))
    };
}
pub(crate) use fail;

impl Error {
    /// An error with the text `message`.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    /// The system's `error`, which came of `action`.
    #[cold]
    pub(crate) fn system(action: impl fmt::Display, error: &io::Error) -> Self {
        let kind = match error.raw_os_error().unwrap_or_default() {
            libc::EACCES | libc::EPERM => ErrorKind::Access,
            libc::ENAMETOOLONG | libc::ENOTDIR | libc::EISDIR | libc::ELOOP => ErrorKind::BadFile,
            libc::EEXIST => ErrorKind::Exists,
            libc::EBUSY | libc::ETXTBSY => ErrorKind::InUse,
            libc::ENOENT => ErrorKind::NoSuchFile,
            libc::ENOSPC => ErrorKind::NoSpace,
            libc::EDQUOT => ErrorKind::Quota,
            libc::EROFS => ErrorKind::ReadOnly,
            _ => ErrorKind::Io,
        };
        Self::new(kind, format_args!("cannot {action}: {error}"))
    }

    /// Names the file. That comes last, since a long name may be cut off.
    #[cold]
    pub(crate) fn in_file(self, name: &Path) -> Self {
        Self::new(self.kind, format_args!("{self}, for the file {name:?}"))
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl From<weft_pml::Error> for Error {
    fn from(error: weft_pml::Error) -> Self {
        let kind = match error.kind() {
            weft_pml::ErrorKind::Count => ErrorKind::Count,
            weft_pml::ErrorKind::Datatype => ErrorKind::Datatype,
            weft_pml::ErrorKind::Limit => ErrorKind::Limit,
            weft_pml::ErrorKind::PeerFailed => ErrorKind::PeerFailed,
            _ => ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
