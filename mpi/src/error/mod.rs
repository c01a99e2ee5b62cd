//! Errors: their classes, the codes that programs see, and the handlers that hear of them.

pub(crate) mod code;
pub(crate) mod handler;
pub(crate) mod unsupported;

use std::fmt;

use weft_pml::{Context, ErrorKind};

use crate::abi::{
    CommHandle, ErrhandlerHandle, FileHandle, SessionHandle, WinHandle, constants::*,
};
use handler::Handler;

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// Whose error handler hears of an error.
#[derive(Clone, Copy)]
pub(crate) enum Scope {
    Comm(CommHandle),
    Win(WinHandle),
    /// The communicator or the window that a request ran on.
    Context(Context),
    Session(SessionHandle),
    Errhandler(ErrhandlerHandle),
    /// `MPI_FILE_NULL` for a call that has no file.
    File(FileHandle),
    /// No object is concerned.
    Process,
    /// No handler: the code is only returned.
    Caller,
}

/// Boxed, so that a `Result<()>` is one register.
pub(crate) struct Error(Box<Details>);

struct Details {
    /// A class, or the code that a program's callback returned.
    class: i32,
    cause: String,
    scope: Option<Scope>,
    /// The handler of a file whose handle is gone.
    closed_file: Option<Handler>,
    /// The program asked for its handler to be called, so the call itself succeeds.
    requested: bool,
}

/// Returns an error of `class`, keeping the formatting off the caller's path.
macro_rules! fail {
    ($class:expr, $($format:tt)*) => {
        return Err($crate::error::out_of_line(move || $crate::error::Error::new($class, format_args!($($format)*))))
    };
}
pub(crate) use fail;

#[cold]
#[inline(never)]
pub(crate) fn out_of_line(make: impl FnOnce() -> Error) -> Error {
    make()
}

impl Error {
    #[cold]
    pub(crate) fn new(class: i32, cause: impl fmt::Display) -> Self {
        Self(Box::new(Details {
            class,
            cause: cause.to_string(),
            scope: None,
            closed_file: None,
            requested: false,
        }))
    }

    /// Sends the error to another handler than the one that the function's arguments name.
    #[cold]
    pub(crate) fn within(mut self, scope: Scope) -> Self {
        self.0.scope = Some(scope);
        self
    }

    /// Sends the error to `handler`, which was that of a file that the call has closed.
    pub(crate) fn of_closed(mut self, handler: Handler) -> Self {
        self.0.closed_file = Some(handler);
        self
    }

    pub(crate) fn class(&self) -> i32 {
        self.0.class
    }

    /// What a program's callback returned, as a result.
    pub(crate) fn check(code: i32, callback: &str) -> Result<()> {
        if code == SUCCESS {
            Ok(())
        } else {
            Err(Self::new(code, format_args!("the {callback} returned {code}")))
        }
    }

    /// `MPI_ERR_IN_STATUS`, for a call in which this was the first request to fail.
    pub(crate) fn in_status(mut self) -> Self {
        self.0.class = ERR_IN_STATUS;
        self
    }

    /// The code that the program sees.
    #[cold]
    pub(crate) fn code(&self, function: &str) -> i32 {
        code::record(self.0.class, format!("{function}: {}", self.0.cause))
    }
}

impl From<weft_pml::Error> for Error {
    #[cold]
    #[inline(never)]
    fn from(error: weft_pml::Error) -> Self {
        let class = match error.kind() {
            ErrorKind::Rank => ERR_RANK,
            ErrorKind::Tag => ERR_TAG,
            ErrorKind::Root => ERR_ROOT,
            ErrorKind::Count => ERR_COUNT,
            ErrorKind::Datatype => ERR_TYPE,
            ErrorKind::Communicator => ERR_COMM,
            ErrorKind::Request => ERR_REQUEST,
            ErrorKind::Buffer => ERR_BUFFER,
            ErrorKind::Argument => ERR_ARG,
            ErrorKind::Truncated => ERR_TRUNCATE,
            ErrorKind::Range => ERR_RMA_RANGE,
            ErrorKind::Epoch => ERR_RMA_SYNC,
            ErrorKind::Sharing => ERR_RMA_SHARED,
            ErrorKind::Port => ERR_PORT,
            ErrorKind::PeerFailed => ERR_PROC_ABORTED,
            ErrorKind::Spawn => ERR_SPAWN,
            ErrorKind::Name => ERR_NAME,
            ErrorKind::Service => ERR_SERVICE,
            ErrorKind::Limit => ERR_NO_MEM,
            ErrorKind::Unsupported => ERR_UNSUPPORTED_OPERATION,
            _ => ERR_OTHER,
        };
        Self::new(class, error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.cause)
    }
}
