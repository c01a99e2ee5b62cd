//! The endpoints by rank, and the rules that hold for every send: a sleeping receiver is woken, a
//! send that finds no room is remembered, and a failed peer gets nothing more.

use crate::{
    backpressure::Backpressure,
    buffer_cache::Room,
    directory::Neighbour,
    doorbell::{self, Doorbell},
    endpoint::{Endpoint, NoRoom},
    frame::{CopyRequest, MAX_FRAGMENT, MAX_INLINE, Piece},
    inbox::{Inboxes, Streams},
    limit::explain,
    poll_set::PollSet,
    poller::Poller,
    pool::Pool,
    send_queue::{self, SendQueue},
};
use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};
use weft_sdk::{Failure, Header, SendFlags, Status};

type Table = weft_sdk::Endpoints<Endpoint>;

/// A pidfd costs more than all the rest of a first contact, so it is opened this much later.
const WATCH_DELAY: Duration = Duration::from_secs(1);

/// In this order, so that the fields of the hot path, the last two, lie beside the poll set.
#[repr(C)]
pub(crate) struct Endpoints {
    inboxes: Option<Inboxes>,
    /// The peers that have had an endpoint closed. A new one takes a ring, which can be deferred.
    reconnecting: BTreeSet<u32>,
    /// When to watch the processes that are not watched yet.
    watch_at: Option<Instant>,
    pool: Pool,
    doorbell: Doorbell,
    poller: Poller,
    backpressure: Backpressure,
    table: Table,
}

// Looking up.
impl Endpoints {
    pub(crate) fn new(
        inboxes: Option<Inboxes>,
        pool: Pool,
        doorbell: Doorbell,
        poller: Poller,
    ) -> Self {
        Self {
            inboxes,
            reconnecting: BTreeSet::new(),
            watch_at: None,
            pool,
            doorbell,
            poller,
            backpressure: Backpressure::default(),
            table: Table::default(),
        }
    }

    /// The ranks that have an endpoint, oldest first.
    pub(crate) fn peers(&self) -> &[u32] {
        self.table.peers()
    }

    pub(crate) fn get(&self, peer: u32) -> Option<&Endpoint> {
        self.table.get(peer)
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, peer: u32) -> Option<&mut Endpoint> {
        self.table.get_mut(peer)
    }

    /// The endpoint of `peer`, unless it has failed.
    #[inline]
    pub(crate) fn live(&mut self, peer: u32) -> Option<&mut Endpoint> {
        self.table.live(peer)
    }

    pub(crate) fn get_or_open(&mut self, peer: u32, neighbour: Neighbour) -> &mut Endpoint {
        self.table.get_or_insert_with(peer, || {
            self.watch_at.get_or_insert_with(|| Instant::now() + WATCH_DELAY);
            let uses_inbox = neighbour.shares_inboxes && !self.reconnecting.contains(&peer);
            Endpoint::new(
                neighbour,
                if uses_inbox { Streams::sending() } else { Streams::default() },
            )
        })
    }

    /// Whether frames to `peer` go through a ring.
    #[inline(always)]
    pub(crate) fn has_ring(&self, peer: u32) -> bool {
        self.get(peer).is_some_and(|endpoint| endpoint.send_queue().is_some())
    }

    #[inline]
    pub(crate) fn inboxes(&self) -> Option<&Inboxes> {
        self.inboxes.as_ref()
    }

    #[inline]
    pub(crate) fn has_arrivals(&self) -> bool {
        self.inboxes().is_some_and(Inboxes::has_arrivals)
    }

    #[inline(always)]
    fn send_queue(&mut self, peer: u32) -> Option<&mut SendQueue> {
        self.table.get_mut(peer)?.send_queue_mut()
    }

    pub(crate) fn pool(&self) -> &Pool {
        &self.pool
    }

    pub(crate) fn doorbell(&self) -> &Doorbell {
        &self.doorbell
    }

    pub(crate) fn backpressure(&self) -> &Backpressure {
        &self.backpressure
    }

    /// For the upcalls that are owed.
    #[inline(always)]
    pub(crate) fn table(&mut self) -> &mut Table {
        &mut self.table
    }
}

// Sending.
impl Endpoints {
    /// Sends a frame that fits one line, if room for it is known. Returns whether it has.
    #[inline(always)]
    pub(crate) fn send_tiny(
        &mut self,
        peer: u32,
        flags: SendFlags,
        header: &Header,
        payload: &[u8],
    ) -> bool {
        let queue = self.send_queue(peer).filter(|_| !flags.is_bulk());
        match queue.and_then(|queue| queue.send_tiny(header, payload)) {
            Some(false) => {}
            Some(true) => self.wake(peer),
            None => return false,
        }
        true
    }

    /// Sends a frame through the ring.
    #[inline(always)]
    pub(crate) fn send_any(
        &mut self,
        peer: u32,
        flags: SendFlags,
        header: &Header,
        payload: &[u8],
    ) -> Status {
        if payload.len() <= MAX_INLINE {
            let Some(room) = self.reserve(peer, flags, payload.len()) else { return Status::Busy };
            send_queue::fill(room, payload);
        } else {
            let Some(room) = self.reserve_block(peer, flags, payload.len()) else {
                return Status::Busy;
            };
            // SAFETY: the room has just been reserved for this length.
            unsafe { self.send_queue(peer).expect("it gave the room").fill_block(&room, payload) };
        }
        self.commit(peer, header, payload.len());
        Status::Done
    }

    #[inline(always)]
    pub(crate) fn reserve(&mut self, peer: u32, flags: SendFlags, len: usize) -> Option<&mut [u8]> {
        let room = if len > MAX_INLINE {
            self.reserve_block(peer, flags, len)?.data
        } else {
            let queue = self.table.live(peer)?.send_queue_mut()?;
            let Some(room) = queue.reserve_inline(len, flags.is_bulk()) else {
                self.backpressure.block(peer, queue.ring().consumed());
                return None;
            };
            room
        };
        // SAFETY: the room is mapped, and the peer leaves it alone until it is committed.
        Some(unsafe { std::slice::from_raw_parts_mut(room, len) })
    }

    #[inline(always)]
    pub(crate) fn commit(&mut self, peer: u32, header: &Header, len: usize) {
        match self.send_queue(peer).map(|queue| queue.commit(header, len)) {
            Some(false) => {}
            Some(true) => self.wake(peer),
            None => self.commit_to_inbox(peer, header, len),
        }
    }

    /// Room for the payload of a frame to the inbox of `peer`, unless that needs a ring.
    pub(crate) fn reserve_in_inbox(&mut self, peer: u32, len: usize) -> Option<*mut u8> {
        self.inboxes.as_mut()?.reserve(self.table.live(peer)?.streams(), len)
    }

    #[cold]
    #[inline(never)]
    fn commit_to_inbox(&mut self, peer: u32, header: &Header, len: usize) {
        if let (Some(inboxes), Some(endpoint)) = (&mut self.inboxes, self.table.get_mut(peer)) {
            let address = endpoint.neighbour().address;
            let wake = || self.doorbell.ring(&address);
            inboxes.commit((peer, endpoint.streams_mut()), header, len, wake);
        }
    }

    fn reserve_block(&mut self, peer: u32, flags: SendFlags, len: usize) -> Option<Room> {
        assert!(len <= MAX_FRAGMENT, "the host sent a frame over max_fragment");
        let room = self.try_reserve_block(peer, len, flags.is_bulk());
        if let Err(NoRoom::NoMemory(error)) = room {
            self.fail(peer, Failure::Broken, &explain("grow the shm pool", error));
        }
        room.ok()
    }

    #[inline(always)]
    fn try_reserve_block(&mut self, peer: u32, len: usize, bulk: bool) -> Result<Room, NoRoom> {
        let endpoint = self.table.live(peer).ok_or(NoRoom::NotConnected)?;
        let room = endpoint.reserve_block(&mut self.pool, len, bulk);
        if let Err(NoRoom::Full { consumed }) = room {
            self.backpressure.block(peer, consumed);
        }
        room
    }

    /// Sends a staged piece. Once there is room, `claim` says whether the piece is still wanted.
    /// If not, its block goes as a void piece, since only a frame can give a reserved block back.
    pub(crate) fn send_piece<'a>(
        &mut self,
        peer: u32,
        mut piece: Piece,
        claim: impl FnOnce() -> Option<&'a [u8]>,
    ) -> Result<(), NoRoom> {
        let room = self.try_reserve_block(peer, piece.len as usize, true)?;
        let queue = self.send_queue(peer).expect("it gave the room");
        match claim() {
            // SAFETY: the room has just been reserved for this length.
            Some(bytes) => unsafe { queue.fill_block(&room, &bytes[..piece.len as usize]) },
            None => piece.index = Piece::VOID,
        }
        if queue.send_piece(piece) {
            self.wake(peer);
        }
        Ok(())
    }

    /// Sends a copy request, or gives `None` if the ring has no room for it.
    pub(crate) fn send_request(&mut self, peer: u32, request: CopyRequest) -> Option<()> {
        if self.send_queue(peer)?.send_request(request)? {
            self.wake(peer);
        }
        Some(())
    }

    /// Lets the two rings of a pair share a baton, if both exist. The lower rank's segment has it.
    pub(crate) fn join_rings(&mut self, peer: u32, poll_set: &mut PollSet) {
        let we_are_lower = self.alias_at(peer) < peer;
        if let (Some(queue), Some(index)) = (self.send_queue(peer), poll_set.find(peer)) {
            queue.join(&mut poll_set[index], we_are_lower);
        }
    }

    /// The number that `peer` has for this process, if it has an endpoint.
    pub(crate) fn alias_at(&self, peer: u32) -> u32 {
        self.get(peer).map_or(u32::MAX, |endpoint| endpoint.neighbour().alias)
    }

    #[inline(always)]
    pub(crate) fn receive_baton(&mut self, peer: u32) {
        if let Some(queue) = self.send_queue(peer) {
            queue.receive_baton();
        }
    }

    pub(crate) fn retry_baton(&mut self, peer: u32) {
        if let Some(queue) = self.send_queue(peer) {
            queue.retry_baton();
        }
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn wake(&mut self, peer: u32) {
        if let Some(endpoint) = self.table.get(peer) {
            self.doorbell.ring(&endpoint.neighbour().address);
        }
    }

    /// Asks to be woken by the inbox, and when the blocked peers or those `awaited` move. Returns
    /// whether any ring's sleep flag was down.
    pub(crate) fn arm(&self, awaited: impl Iterator<Item = u32>) -> bool {
        self.inboxes.iter().for_each(Inboxes::request_wakeup);
        let peers = self.backpressure.peers().chain(awaited);
        let queues = peers.filter_map(|peer| self.get(peer)?.send_queue());
        queues.fold(false, |any, queue| any | queue.ring().request_wakeup())
    }

    /// Whether a send that found no room is now worth another try.
    pub(crate) fn unblock(&mut self) -> bool {
        let position = |peer| Some(self.table.live(peer)?.send_queue_mut()?.refresh());
        self.backpressure.unblock_moved(position)
    }
}

// Failing and closing.
impl Endpoints {
    /// Stops sending to `peer`, and queues the failure for the host. Only the first one counts.
    #[cold]
    pub(crate) fn fail(&mut self, peer: u32, failure: Failure, cause: &str) {
        self.table.fail(peer, failure, cause);
        if let Some(queue) = self.send_queue(peer) {
            queue.stop();
        }
    }

    pub(crate) fn note_exit(&mut self, peer: u32) {
        if let Some(endpoint) = self.table.get_mut(peer) {
            endpoint.process_mut().note_end(&self.poller);
        }
        self.fail(peer, Failure::Exited, "its process has ended");
    }

    pub(crate) fn note_disconnect(&mut self, peer: u32) {
        self.fail(peer, Failure::Broken, "it has closed the connection");
    }

    /// The socket of `peer` is gone, or another's.
    pub(crate) fn note_refusal(&mut self, peer: u32) {
        if self.get(peer).is_some_and(|endpoint| endpoint.process().has_ended()) {
            return self.note_exit(peer);
        }
        // The kernel closes a dying process's sockets before it reports the end.
        self.fail(peer, Failure::Unreachable, "the rank has closed its socket, and may be exiting");
    }

    /// Whether `peer` has closed the ring that leads to it, or a stream through the inboxes.
    pub(crate) fn is_closed_by(&self, peer: u32) -> bool {
        self.get(peer).is_some_and(|endpoint| {
            endpoint.is_ring_closed()
                || self.inboxes().is_some_and(|inboxes| inboxes.is_closed(endpoint.streams()))
        })
    }

    /// From now on, notices the end of the process of `peer`. Returns whether that is new.
    pub(crate) fn watch(&mut self, peer: u32) -> bool {
        self.table.live(peer).is_some_and(|it| it.process_mut().watch(peer, &self.poller))
    }

    /// Watches the peers that have no ring, if it is time.
    pub(crate) fn watch_if_due(&mut self, now: Instant) {
        if self.watch_at.take_if(|at| *at <= now).is_none() {
            return;
        }
        let is_closed = doorbell::probe();
        for index in 0..self.peers().len() {
            let peer = self.peers()[index];
            // The pid may be another process's by now, but not while the peer's socket is there.
            if self.watch(peer)
                && self.get(peer).is_some_and(|it| is_closed(&it.neighbour().address))
            {
                self.note_refusal(peer);
            }
        }
    }

    /// How soon `watch_if_due` must be called, if at all.
    pub(crate) fn next_watch(&self) -> Option<Duration> {
        self.watch_at.map(|at| at.saturating_duration_since(Instant::now()))
    }

    /// Takes back idle peers' blocks, and finds the failures that raise no event.
    pub(crate) fn sweep(&mut self) {
        self.pool.recover();
        for index in 0..self.peers().len() {
            let peer = self.peers()[index];
            let Some(endpoint) = self.table.live(peer) else { continue };
            endpoint.release_idle_blocks(&mut self.pool);
            if endpoint.process().has_ended_unwatched() {
                self.note_exit(peer);
            } else if self.is_closed_by(peer) {
                self.note_disconnect(peer);
            }
        }
    }

    /// Forgets `peer`, and wakes it so that it notices.
    pub(crate) fn close(&mut self, peer: u32) {
        self.backpressure.forget(peer);
        if let Some(endpoint) = self.table.remove(peer) {
            let Neighbour { address, shares_inboxes, .. } = *endpoint.neighbour();
            self.reconnecting.extend(shares_inboxes.then_some(peer));
            self.inboxes.iter().for_each(|inboxes| inboxes.close(endpoint.streams()));
            endpoint.close(&mut self.pool, &self.poller);
            self.doorbell.ring(&address);
        }
    }
}
