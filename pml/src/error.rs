//! The one error type.

use crate::envelope::Envelope;
use serde::{Deserialize, Serialize};
use std::{fmt, sync::Arc};

/// The result of a Weft call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for programs. The [`Error`]'s text says it for people.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A rank is not in the communicator.
    Rank,
    /// A tag is out of range.
    Tag,
    /// A collective's root is not in the communicator.
    Root,
    /// A count or a length is out of range.
    Count,
    /// A datatype is malformed.
    Datatype,
    /// The communicator does not allow the operation.
    Communicator,
    /// A request is stale, or in the wrong state.
    Request,
    /// The buffer for buffered sends is missing, full, or already attached.
    Buffer,
    /// Another argument is wrong.
    Argument,
    /// A message was longer than the buffer that received it.
    Truncated,
    /// An access lies outside its window, or memory cannot be attached to one or detached.
    Range,
    /// A window's call does not fit its epochs.
    Epoch,
    /// The members of a window cannot share memory.
    Sharing,
    /// A port cannot be opened, or its name is malformed or leads to no open port.
    Port,
    /// No transport reaches a peer.
    Unreachable,
    /// A peer has died, lost its last rail, or broken the protocol.
    PeerFailed,
    /// The configuration is wrong.
    Config,
    /// A plugin cannot be loaded or opened.
    Plugin,
    /// The launcher failed, or is not understood.
    Launcher,
    /// A new job cannot be started.
    Spawn,
    /// A service's name cannot be looked up.
    Name,
    /// A service's name cannot be published, or unpublished.
    Service,
    /// Memory, or another stated limit, has run out.
    Limit,
    /// The transport cannot do this.
    Unsupported,
    /// Weft has been finalized.
    Finalized,
    /// An error of the program's own, such as a handler's.
    Other,
}

/// A failure: its kind, and a text that names the cause and the place.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Arc<Details>);

#[derive(PartialEq, Eq)]
struct Details {
    kind: ErrorKind,
    message: String,
    truncation: Option<(usize, usize)>,
    /// The peer that it is about has left in good order.
    is_departure: bool,
}

impl Error {
    /// An error with the text `message`.
    #[cold]
    #[inline(never)]
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        let message = message.to_string();
        Self(Arc::new(Details { kind, message, truncation: None, is_departure: false }))
    }

    #[cold]
    pub(crate) fn departure(message: String) -> Self {
        let kind = ErrorKind::PeerFailed;
        Self(Arc::new(Details { kind, message, truncation: None, is_departure: true }))
    }

    pub(crate) fn is_departure(&self) -> bool {
        self.0.is_departure
    }

    /// The same, with a remark after its text.
    pub(crate) fn noting(&self, remark: impl fmt::Display) -> Self {
        Self(Arc::new(Details { message: format!("{self} ({remark})"), ..*self.0 }))
    }

    #[cold]
    pub(crate) fn truncated(envelope: &Envelope, sent: usize, delivered: usize) -> Self {
        let Envelope { source, tag, .. } = envelope;
        let message = format!(
            "the message from rank {source} with tag {tag} has {sent} bytes, but its buffer took only {delivered}"
        );
        Self(Arc::new(Details {
            kind: ErrorKind::Truncated,
            message,
            truncation: Some((sent, delivered)),
            is_departure: false,
        }))
    }

    #[cold]
    pub(crate) fn finalized() -> Self {
        Self::new(ErrorKind::Finalized, "Weft has been finalized")
    }

    /// For a truncated message, the bytes that were sent and the bytes that were delivered.
    pub fn truncation(&self) -> Option<(usize, usize)> {
        self.0.truncation
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

// `main` prints a returned error with `Debug`, so this must read well too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {}
