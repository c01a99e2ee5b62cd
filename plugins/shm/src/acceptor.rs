//! The passive side of connecting: delivers what comes to the inbox, checks each connection request,
//! and adds its ring to the poll set.

use crate::{
    directory::{Directory, Neighbour},
    endpoints::Endpoints,
    inbox::Entry,
    limit::explain,
    listener::{ConnectionRequest, Listener},
    memory::{File, PeerHeap},
    poll_set::PollSet,
    recv_queue::RecvQueue,
    ring::Consumer,
    segment::Segment,
};
use rustix::io::Result;
use std::time::Instant;
use weft_sdk::{Failure, Host, Upcalls, raw};

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Accepting,
    /// No request could be taken since then, mostly for lack of descriptors.
    Stalled(Instant),
    /// The host was told that the whole module has failed.
    Down,
}

/// A request from a rank of the job, with its files mapped.
struct Incoming {
    queue: RecvQueue,
    heap: PeerHeap,
    neighbour: Neighbour,
    follows_inbox: bool,
}

impl Incoming {
    fn map(request: ConnectionRequest, neighbour: Neighbour) -> Result<Self> {
        let ConnectionRequest { rank: peer, follows_inbox, files: [ring, heap], .. } = request;
        let ring = File::adopt(ring)?;
        let heap = PeerHeap::open(&File::adopt(heap)?)?;
        Ok(Self {
            queue: RecvQueue::new(Consumer::new(Segment::map(&ring)?), peer),
            heap,
            neighbour,
            follows_inbox,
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
    inbox_frames: u64,
}

impl Acceptor {
    pub(crate) fn new(host: Host, directory: Directory, listener: Listener) -> Self {
        let (state, deferred) = (State::Accepting, Vec::new());
        Self {
            host,
            directory,
            listener,
            state,
            deferred,
            may_retry: false,
            strangers: 0,
            inbox_frames: 0,
        }
    }

    pub(crate) fn is_down(&self) -> bool {
        self.state == State::Down
    }

    /// How many requests came from outside the job.
    pub(crate) fn strangers(&self) -> u64 {
        self.strangers
    }

    /// How many frames came through the inbox.
    pub(crate) fn inbox_frames(&self) -> u64 {
        self.inbox_frames
    }

    /// Delivers the frames in the inbox. Returns whether it told of a connection request too.
    pub(crate) fn read_inbox(
        &mut self,
        endpoints: &mut Endpoints,
        poll_set: &mut PollSet,
        upcalls: &mut Upcalls<'_>,
    ) -> bool {
        let inboxes = endpoints.inboxes().filter(|it| it.has_arrivals() && !self.is_down());
        match inboxes.map(|inboxes| inboxes.take()) {
            Some(Ok(arrivals)) => {
                arrivals.entries.iter().for_each(|entry| self.deliver(entry, endpoints, upcalls));
                return arrivals.has_request;
            }
            // Any peer may have written that, and the frames of any may be lost behind it.
            Some(Err(cause)) => self.go_down(&cause, poll_set, upcalls),
            None => {}
        }
        false
    }

    /// Accepts the requests that have come. If it cannot for the link timeout, the module fails.
    pub(crate) fn accept_all(
        &mut self,
        endpoints: &mut Endpoints,
        poll_set: &mut PollSet,
        upcalls: &mut Upcalls<'_>,
    ) {
        let error = loop {
            let request = self.listener.next();
            // What a peer has put in the inbox comes before what is in its ring.
            if matches!(request, Ok(Some(_))) {
                self.read_inbox(endpoints, poll_set, upcalls);
            }
            match request {
                _ if self.is_down() => return,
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
            self.go_down(&cause, poll_set, upcalls);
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

    fn go_down(&mut self, cause: &str, poll_set: &mut PollSet, upcalls: &mut Upcalls<'_>) {
        self.state = State::Down;
        poll_set.clear();
        upcalls.failed(raw::EVERY_PEER, Failure::Unreachable, cause);
    }

    fn deliver(&mut self, entry: &Entry, endpoints: &mut Endpoints, upcalls: &mut Upcalls<'_>) {
        let peer = entry.sender;
        let known = endpoints.get(peer).map(|endpoint| *endpoint.neighbour());
        let neighbour = known.or_else(|| self.directory.look_up(peer).ok());
        let neighbour = neighbour.filter(|it| it.shares_inboxes);
        self.strangers += u64::from(neighbour.is_none());
        let is_welcome = !endpoints.table().is_failure_reported(peer)
            && endpoints.inboxes().is_some_and(|inboxes| !inboxes.is_refused(entry));
        let Some(neighbour) = neighbour.filter(|_| is_welcome) else {
            return endpoints.inboxes().into_iter().for_each(|inboxes| inboxes.refuse(entry));
        };
        endpoints.get_or_open(peer, neighbour).streams_mut().note_arrival(entry);
        endpoints.table().announce(peer, upcalls);
        if let Some(frame) = endpoints.inboxes().and_then(|inboxes| inboxes.frame(entry)) {
            self.inbox_frames += 1;
            upcalls.deliver(peer, &[frame]);
        }
    }

    fn accept(
        &mut self,
        request: ConnectionRequest,
        endpoints: &mut Endpoints,
        poll_set: &mut PollSet,
        upcalls: &mut Upcalls<'_>,
    ) {
        let peer = request.rank;
        let Some(neighbour) = self.directory.authenticate(peer, request.pid) else {
            self.strangers += 1;
            return;
        };
        match Incoming::map(request, neighbour) {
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
        let is_taken = has_failed || poll_set.find(peer).is_some();
        let has_stream = endpoints.get(peer).is_some_and(|it| it.streams().has_received());
        if incoming.follows_inbox {
            // The frames before it went to an endpoint that is no more.
            if is_taken || !has_stream {
                return ring.segment().close();
            }
        } else if is_taken || has_stream || (endpoints.is_closed_by(peer) && !closed) {
            // The peer has connected again.
            endpoints.get_or_open(peer, incoming.neighbour);
            endpoints.note_disconnect(peer);
            return self.deferred.push(incoming);
        }
        endpoints.get_or_open(peer, incoming.neighbour).buffers().attach(incoming.heap);
        endpoints.watch(peer);
        endpoints.table().announce(peer, upcalls);
        poll_set.insert(incoming.queue);
        endpoints.join_rings(peer, poll_set);
        if closed {
            endpoints.note_disconnect(peer);
        }
    }
}
