//! A module's epoll set, which is also the descriptor that the host sleeps on.

use rustix::event::{
    Timespec,
    epoll::{self, Event, EventData, EventFlags},
};
use socket2::Socket;
use std::{
    io,
    mem::MaybeUninit,
    os::fd::{AsRawFd, OwnedFd, RawFd},
};

/// The most events taken at once.
pub(crate) const BATCH: usize = 64;

/// Whose socket an event is about.
#[derive(Clone, Copy)]
pub(crate) enum Source {
    /// The listening socket with this index.
    Listener(u32),
    /// The accepted socket with this descriptor, still in its handshake.
    Caller(u32),
    /// This rank's endpoint.
    Peer(u32),
}

impl Source {
    fn encode(self) -> EventData {
        let (kind, id) = match self {
            Self::Listener(index) => (0, index),
            Self::Caller(fd) => (1, fd),
            Self::Peer(rank) => (2, rank),
        };
        EventData::new_u64(kind << 32 | u64::from(id))
    }

    fn decode(data: EventData) -> Self {
        match (data.u64() >> 32, data.u64() as u32) {
            (0, index) => Self::Listener(index),
            (1, fd) => Self::Caller(fd),
            (_, rank) => Self::Peer(rank),
        }
    }
}

/// What a socket is watched for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Interest {
    Nothing,
    Input,
    InputAndRoom,
}

/// A socket, and what it is watched for.
pub(crate) struct Watched {
    pub(crate) socket: Socket,
    interest: Interest,
}

impl Watched {
    pub(crate) fn new(socket: Socket) -> Self {
        Self { socket, interest: Interest::Nothing }
    }
}

pub(crate) struct Poller(OwnedFd);

impl Poller {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self(epoll::create(epoll::CreateFlags::CLOEXEC)?))
    }

    pub(crate) fn fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    /// A descriptor that only holds a place in the process's table.
    pub(crate) fn placeholder(&self) -> Option<OwnedFd> {
        self.0.try_clone().ok()
    }

    #[inline]
    pub(crate) fn watch(
        &self,
        watched: &mut Watched,
        source: Source,
        interest: Interest,
    ) -> io::Result<()> {
        let (set, socket) = (&self.0, &watched.socket);
        let room =
            if interest == Interest::InputAndRoom { EventFlags::OUT } else { EventFlags::IN };
        match (watched.interest, interest) {
            (old, new) if old == new => {}
            (_, Interest::Nothing) => epoll::delete(set, socket)?,
            (Interest::Nothing, _) => {
                epoll::add(set, socket, source.encode(), EventFlags::IN | room)?
            }
            _ => epoll::modify(set, socket, source.encode(), EventFlags::IN | room)?,
        }
        watched.interest = interest;
        Ok(())
    }

    /// Stops watching. Closing is not enough, as a forked child may hold the socket too.
    pub(crate) fn forget(&self, watched: &mut Watched) {
        if std::mem::replace(&mut watched.interest, Interest::Nothing) != Interest::Nothing {
            let _ = epoll::delete(&self.0, &watched.socket);
        }
    }

    /// The sockets that are ready now.
    pub(crate) fn ready<'a>(
        &self,
        room: &'a mut [MaybeUninit<Event>; BATCH],
    ) -> impl Iterator<Item = Source> + use<'a> {
        let events = epoll::wait(&self.0, room, Some(&Timespec::default()));
        let events = events.map(|(events, _)| &*events).unwrap_or_default();
        events.iter().map(|event| Source::decode(event.data))
    }
}
