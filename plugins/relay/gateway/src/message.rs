//! What a client and the gateway say to each other. Every message is a kind, a name and a number.

use std::time::Duration;

/// A client's public key, or the token of a meeting.
pub type Name = [u8; 32];

pub(crate) const MESSAGE_LEN: usize = 1 + size_of::<Name>() + 8;
pub(crate) const APPLICATION_LEN: usize = MESSAGE_LEN + 4;

/// What a connection is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// To be told of calls to the client's name. It replaces an earlier such connection.
    Listen,
    /// To be joined to this client, which must be listening.
    Call(Name),
    /// To be joined to the caller of a [`Notice::Ring`].
    Answer(Name, u64),
    /// To be joined to the next that visits this token.
    Wait(Name),
    /// To be joined to the one that has waited longest on this token.
    Visit(Name),
    /// To have visitors of this token told [`Notice::Busy`] while nobody waits on it.
    Hold(Name),
}

/// What the gateway tells a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// It is listening, waiting or holding.
    Registered,
    /// Another client calls it. The number names the call.
    Ring(Name, u64),
    /// From here on, the bytes are the other client's.
    Joined,
    /// The other client is not there. The connection ends.
    Absent,
    /// The gateway has as many connections as it may. This one ends.
    Full,
    /// Nobody waits on the token now, but somebody will again. The connection ends.
    Busy,
}

/// A request, with the silence after which its connection has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Application {
    pub(crate) request: Request,
    pub(crate) link_timeout: Duration,
}

fn join(kind: u8, name: Name, number: u64) -> Vec<u8> {
    [&[kind][..], &name, &number.to_le_bytes()].concat()
}

fn split(bytes: &[u8]) -> Option<(u8, Name, u64)> {
    let (&kind, rest) = bytes.split_first()?;
    let (&name, number) = rest.split_first_chunk()?;
    Some((kind, name, u64::from_le_bytes(number.try_into().ok()?)))
}

impl Application {
    pub(crate) fn encode(self) -> Vec<u8> {
        let mut bytes = match self.request {
            Request::Listen => join(0, Name::default(), 0),
            Request::Call(callee) => join(1, callee, 0),
            Request::Answer(caller, call) => join(2, caller, call),
            Request::Wait(token) => join(3, token, 0),
            Request::Visit(token) => join(4, token, 0),
            Request::Hold(token) => join(5, token, 0),
        };
        bytes
            .extend(u32::try_from(self.link_timeout.as_millis()).unwrap_or(u32::MAX).to_le_bytes());
        bytes
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let (message, &milliseconds) = bytes.split_last_chunk()?;
        let request = match split(message)? {
            (0, ..) => Request::Listen,
            (1, callee, _) => Request::Call(callee),
            (2, caller, call) => Request::Answer(caller, call),
            (3, token, _) => Request::Wait(token),
            (4, token, _) => Request::Visit(token),
            (5, token, _) => Request::Hold(token),
            _ => return None,
        };
        let link_timeout = Duration::from_millis(u32::from_le_bytes(milliseconds).into());
        Some(Self { request, link_timeout })
    }
}

impl Notice {
    pub(crate) fn encode(self) -> Vec<u8> {
        let bare = |kind| join(kind, Name::default(), 0);
        match self {
            Self::Registered => bare(0),
            Self::Ring(caller, call) => join(1, caller, call),
            Self::Joined => bare(2),
            Self::Absent => bare(3),
            Self::Full => bare(4),
            Self::Busy => bare(5),
        }
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        match split(bytes)? {
            (0, ..) => Some(Self::Registered),
            (1, caller, call) => Some(Self::Ring(caller, call)),
            (2, ..) => Some(Self::Joined),
            (3, ..) => Some(Self::Absent),
            (4, ..) => Some(Self::Full),
            (5, ..) => Some(Self::Busy),
            _ => None,
        }
    }
}

/// Whatever decodes survives a round trip.
#[cfg(fuzzing)]
pub fn fuzz(data: &[u8]) {
    if let Some(application) = Application::decode(data) {
        assert_eq!(Application::decode(&application.encode()), Some(application));
    }
    if let Some(notice) = Notice::decode(data) {
        assert_eq!(Notice::decode(&notice.encode()), Some(notice));
    }
}
