//! Errors of files, as MPI's classes and back.

use weft_io::ErrorKind;

use crate::{
    abi::constants::*,
    error::{Error, Result},
};

const KINDS: [(ErrorKind, i32); 21] = [
    (ErrorKind::Access, ERR_ACCESS),
    (ErrorKind::Mode, ERR_AMODE),
    (ErrorKind::BadFile, ERR_BAD_FILE),
    (ErrorKind::Exists, ERR_FILE_EXISTS),
    (ErrorKind::InUse, ERR_FILE_IN_USE),
    (ErrorKind::NoSuchFile, ERR_NO_SUCH_FILE),
    (ErrorKind::NoSpace, ERR_NO_SPACE),
    (ErrorKind::Quota, ERR_QUOTA),
    (ErrorKind::ReadOnly, ERR_READ_ONLY),
    (ErrorKind::Io, ERR_IO),
    (ErrorKind::NotSame, ERR_NOT_SAME),
    (ErrorKind::Unsupported, ERR_UNSUPPORTED_OPERATION),
    (ErrorKind::Representation, ERR_UNSUPPORTED_DATAREP),
    (ErrorKind::Conversion, ERR_CONVERSION),
    (ErrorKind::Buffer, ERR_BUFFER),
    (ErrorKind::Count, ERR_COUNT),
    (ErrorKind::Datatype, ERR_TYPE),
    (ErrorKind::Info, ERR_INFO),
    (ErrorKind::Argument, ERR_ARG),
    (ErrorKind::Limit, ERR_NO_MEM),
    (ErrorKind::PeerFailed, ERR_PROC_ABORTED),
];

impl From<weft_io::Error> for Error {
    #[cold]
    fn from(error: weft_io::Error) -> Self {
        let known = KINDS.iter().find(|(kind, _)| *kind == error.kind());
        Self::new(known.map_or(ERR_OTHER, |&(_, class)| class), error)
    }
}

/// Hands a check's outcome to `weft_io`, which names the file and tells the other ranks.
pub(super) fn shared<T>(outcome: Result<T>) -> weft_io::Result<T> {
    outcome.map_err(|error| {
        let known = KINDS.iter().find(|(_, class)| *class == error.class());
        weft_io::Error::new(known.map_or(ErrorKind::Other, |&(kind, _)| kind), error)
    })
}
