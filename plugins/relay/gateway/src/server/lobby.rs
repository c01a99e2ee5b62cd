//! The connections that have not proved the key yet. Anyone can make one, so they are few and brief.

use super::Id;
use crate::{
    Key, Name,
    handshake::{Admission, Notices, Progress, REPLY_LEN},
    message::Application,
};
use socket2::{SockAddr, Socket};
use std::{
    collections::BTreeMap,
    io::ErrorKind,
    net::SocketAddr,
    time::{Duration, Instant},
};
use weft_sdk::{
    PollSet,
    net::{self, Reader},
};

/// How long a connection has to prove the key.
const PATIENCE: Duration = Duration::from_secs(10);

struct Arrival {
    socket: Socket,
    from: Option<SocketAddr>,
    since: Instant,
    reader: Reader,
    admission: Admission,
}

/// A connection that has proved the key. Its socket is in no poll set.
pub(super) struct Admitted {
    pub(super) id: Id,
    pub(super) socket: Socket,
    pub(super) name: Name,
    pub(super) application: Application,
    pub(super) notices: Notices,
}

pub(super) struct Lobby {
    poll_set: PollSet,
    key: Key,
    /// Oldest first.
    arrivals: BTreeMap<Id, Arrival>,
    latest: Id,
}

impl Lobby {
    /// Beyond so many, the oldest is closed. A client that is turned away tries again.
    pub(super) const CAPACITY: usize = 512;

    pub(super) fn new(poll_set: PollSet, key: Key) -> Self {
        Self { poll_set, key, arrivals: BTreeMap::new(), latest: 0 }
    }

    pub(super) fn enter(&mut self, socket: Socket, from: SockAddr) {
        self.latest += 1;
        if socket.set_nonblocking(true).is_err() || self.poll_set.add(&socket, self.latest).is_err()
        {
            return;
        }
        let (from, since, (reader, admission)) =
            (from.as_socket(), Instant::now(), Default::default());
        self.arrivals.insert(self.latest, Arrival { socket, from, since, reader, admission });
        if self.arrivals.len() > Self::CAPACITY {
            self.arrivals.pop_first();
        }
    }

    /// Reads from a connection, and gives it up once it has proved the key.
    pub(super) fn hear(&mut self, id: Id) -> Option<Admitted> {
        let Arrival { socket, from, reader, admission, .. } = self.arrivals.get_mut(&id)?;
        match reader.read(socket, admission.awaited()).map(|it| admission.hear(&self.key, it)) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return None,
            Ok(Some(Progress::Reply(reply))) if net::send_whole(socket, &reply).is_ok() => {
                return None;
            }
            Ok(Some(Progress::Admitted(name, application, notices))) => {
                let socket = self.arrivals.remove(&id)?.socket;
                self.poll_set.remove(&socket);
                return Some(Admitted { id, socket, name, application, notices });
            }
            Ok(None) => {
                // A reply that proves nothing tells a client that its key is the trouble.
                let _ = net::send_whole(socket, &[0; REPLY_LEN]);
                from.inspect(|from| log::debug!("refusing {from}, which does not hold the key"));
            }
            _ => {}
        }
        self.arrivals.remove(&id);
        None
    }

    /// Closes those whose time is up, and says when the next one's is.
    pub(super) fn expire(&mut self, now: Instant) -> Option<Instant> {
        loop {
            let oldest = self.arrivals.first_entry()?;
            match oldest.get().since + PATIENCE {
                deadline if deadline > now => return Some(deadline),
                _ => drop(oldest.remove()),
            }
        }
    }
}
