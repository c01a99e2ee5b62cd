//! The passive side of connecting: checks each request, and adds its ring to the poll set.

use crate::{
    directory::{Directory, Neighbour},
    endpoints::Endpoints,
    limit::explain,
    listener::{ConnectionRequest, Listener},
    memory::{File, PeerHeap},
    poll_set::PollSet,
    recv_queue::RecvQueue,
    ring::Consumer,
    segment::Segment,
};
use rustix::{fd::OwnedFd, io::Result};
use std::time::Instant;
use weft_sdk::{Failure, Host, Upcalls, raw};

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Accepting,
    /// No request could be taken since then, mostly for lack of descriptors.
    Stalled(Instant),
    /// The stall lasted too long, and the host was told that the whole module has failed.
    Down,
}

/// A request from a rank of the job, with its files mapped.
struct Incoming {
    queue: RecvQueue,
    heap: PeerHeap,
    neighbour: Neighbour,
}

impl Incoming {
    fn map(peer: u32, neighbour: Neighbour, [ring, heap]: [OwnedFd; 2]) -> Result<Self> {
        let ring = File::adopt(ring)?;
        let heap = PeerHeap::open(&File::adopt(heap)?)?;
        Ok(Self {
            queue: RecvQueue::new(Consumer::new(Segment::map(&ring)?), peer),
            heap,
            neighbour,
        })
    }
}

pub(crate) struct Acceptor {
    host: Host,
    directory: Directory,
    listener: Listener,
    state: State,
    /// From peers that have connected again while our host still has their old endpoint.
    deferred: Vec<Incoming>,
    /// An endpoint has been closed since the deferred requests were last tried.
    may_retry: bool,
    strangers: u64,
}

impl Acceptor {
    pub(crate) fn new(host: Host, directory: Directory, listener: Listener) -> Self {
        let (state, deferred) = (State::Accepting, Vec::new());
        Self { host, directory, listener, state, deferred, may_retry: false, strangers: 0 }
    }

    pub(crate) fn is_down(&self) -> bool {
        self.state == State::Down
    }

    /// How many requests came from outside the job.
    pub(crate) fn strangers(&self) -> u64 {
        self.strangers
    }

    /// Accepts the requests that have come. If it cannot for the link timeout, the module fails.
    pub(crate) fn accept_all(
        &mut self,
        endpoints: &mut Endpoints,
        poll_set: &mut PollSet,
        upcalls: &mut Upcalls<'_>,
    ) {
        if self.is_down() {
            return;
        }
        let error = loop {
            match self.listener.next() {
                Ok(Some(request)) => self.accept(request, endpoints, poll_set, upcalls),
                Ok(None) => return self.state = State::Accepting,
                Err(error) => break error,
            }
        };
        let cause = explain("take a peer's ring", error);
        if self.state == State::Accepting {
            self.host.log(weft_sdk::Level::Warn, format_args!("{cause}"));
            self.state = State::Stalled(Instant::now());
        }
        if let State::Stalled(since) = self.state
            && since.elapsed() >= self.host.link_timeout()
        {
            self.state = State::Down;
            poll_set.clear();
            upcalls.failed(raw::EVERY_PEER, Failure::Unreachable, &cause);
        }
    }

    /// The endpoint of `peer` has been closed, which a deferred request may have waited for.
    pub(crate) fn note_close(&mut self, peer: u32) {
        if self.host.is_withdrawn(peer) {
            let stale = self.deferred.extract_if(.., |it| it.queue.peer() == peer);
            stale.for_each(|it| it.queue.ring().segment().close());
        }
        self.may_retry = !self.deferred.is_empty();
    }

    pub(crate) fn has_work(&self) -> bool {
        self.may_retry
    }

    /// Tries the deferred requests again, if there is a reason to. Returns whether there was.
    pub(crate) fn retry_deferred(
        &mut self,
        endpoints: &mut Endpoints,
        poll_set: &mut PollSet,
        upcalls: &mut Upcalls<'_>,
    ) -> bool {
        if !std::mem::take(&mut self.may_retry) {
            return false;
        }
        for incoming in std::mem::take(&mut self.deferred) {
            self.establish(incoming, endpoints, poll_set, upcalls);
        }
        true
    }

    fn accept(
        &mut self,
        request: ConnectionRequest,
        endpoints: &mut Endpoints,
        poll_set: &mut PollSet,
        upcalls: &mut Upcalls<'_>,
    ) {
        let ConnectionRequest { rank: peer, pid, files } = request;
        let Some(neighbour) = self.directory.authenticate(peer, pid) else {
            self.strangers += 1;
            return;
        };
        match Incoming::map(peer, neighbour, files) {
            Ok(incoming) => self.establish(incoming, endpoints, poll_set, upcalls),
            Err(error) => {
                endpoints.fail(peer, Failure::Unreachable, &explain("map its ring", error))
            }
        }
    }

    fn establish(
        &mut self,
        incoming: Incoming,
        endpoints: &mut Endpoints,
        poll_set: &mut PollSet,
        upcalls: &mut Upcalls<'_>,
    ) {
        let (peer, ring) = (incoming.queue.peer(), incoming.queue.ring());
        let closed = ring.segment().is_closed();
        if closed && !ring.has_entry() {
            return;
        }
        let has_failed = endpoints.table().is_failure_reported(peer);
        let endpoint = endpoints.get_or_open(peer, incoming.neighbour);
        let is_reconnect = poll_set.find(peer).is_some()
            || has_failed
            || (endpoint.is_closed_by_peer() && !closed);
        if is_reconnect {
            endpoints.note_disconnect(peer);
            return self.deferred.push(incoming);
        }
        endpoint.buffers().attach(incoming.heap);
        endpoints.table().announce(peer, upcalls);
        poll_set.insert(incoming.queue);
        endpoints.join_rings(peer, poll_set);
        if closed {
            endpoints.note_disconnect(peer);
        }
    }
}
