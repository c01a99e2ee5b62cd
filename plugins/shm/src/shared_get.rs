//! One get that the region's owner has been asked to help with.
//!
//! With single copy, both sides copy pieces through the kernel. If it is staged, the owner copies
//! pieces into blocks while the getter copies them out, with no system call. Either way, if the
//! owner is away, the getter reads the pieces that are left itself.

use crate::{
    cache::{self, Stores},
    endpoints::Endpoints,
    frame::{CopyRequest, Piece, Protocol},
    piece_queue::{End, PieceQueue},
    pieces::{MAX_STAGED, Pieces},
    process::Direction,
    single_copy::SingleCopy,
};
use std::{
    ops::Range,
    slice,
    time::{Duration, Instant},
};
use weft_sdk::{Status, Transfer};

/// How long a getter waits for the next staged piece.
const STAGING_TIMEOUT: Duration = Duration::from_micros(30);

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Copying,
    /// A single copy has failed. The get ends once the helper holds no piece.
    Refused,
    Staged {
        /// The bytes that have not come yet.
        missing: usize,
        quiet_since: Option<Instant>,
    },
}

pub(crate) struct SharedGet {
    peer: u32,
    token: u64,
    request: CopyRequest,
    end: End,
    state: State,
    began: Instant,
}

impl SharedGet {
    /// Asks `peer` for help, through the piece queue in `slot`. Gives `None` if it cannot.
    pub(crate) fn start(
        endpoints: &mut Endpoints,
        peer: u32,
        end: End,
        slot: u32,
        region: u64,
        transfer: &Transfer<'_>,
    ) -> Option<Self> {
        let endpoint = endpoints.get_mut(peer).filter(|it| !it.process().forbids_copy())?;
        let (generation, protocol) = endpoint.get_policy().next_get();
        let protocol = if transfer.len <= MAX_STAGED { protocol } else { Protocol::SingleCopy };
        let request = CopyRequest::new(slot, generation, region, transfer, protocol);
        let state = match protocol {
            Protocol::SingleCopy => State::Copying,
            Protocol::Staged => State::Staged { missing: transfer.len, quiet_since: None },
        };
        let get = Self { peer, token: transfer.token, request, end, state, began: Instant::now() };
        get.queue(endpoints)?.open(Pieces::of(&request).count());
        endpoints.send_request(peer, request)?;
        Some(get)
    }

    pub(crate) fn peer(&self) -> u32 {
        self.peer
    }

    pub(crate) fn token(&self) -> u64 {
        self.token
    }

    pub(crate) fn request(&self) -> &CopyRequest {
        &self.request
    }

    /// Does what can be done, and gives the outcome if the get has ended. Staging times out only
    /// for the get that `is_oldest` of its peer's, since the owner stages one get at a time.
    pub(crate) fn advance(
        &mut self,
        endpoints: &mut Endpoints,
        kernel: &mut SingleCopy,
        is_oldest: bool,
    ) -> Option<Status> {
        let protocol = self.request.protocol();
        let outcome = match protocol {
            Protocol::SingleCopy => self.advance_single_copy(endpoints, kernel),
            Protocol::Staged => self.advance_staged(endpoints, kernel, is_oldest),
        };
        if outcome == Some(Status::Done) {
            let policy = endpoints.get_mut(self.peer)?.get_policy();
            policy.record(protocol, self.began, self.request.len as usize);
        }
        outcome
    }

    /// Copies every piece that is unclaimed. Gives the outcome, unless the helper holds a piece.
    fn advance_single_copy(
        &mut self,
        endpoints: &mut Endpoints,
        kernel: &mut SingleCopy,
    ) -> Option<Status> {
        let pieces = Pieces::of(&self.request);
        while self.state == State::Copying
            && let Some(index) = self.queue(endpoints)?.take()
        {
            if !pieces.get(index).is_some_and(|bytes| self.read(endpoints, kernel, bytes)) {
                self.state = State::Refused;
            }
        }
        let queue = self.queue(endpoints)?;
        if self.state == State::Refused {
            queue.revoke();
            return queue.is_over().then_some(Status::Refused);
        }
        queue.is_over().then_some(Status::Done)
    }

    fn advance_staged(
        &mut self,
        endpoints: &mut Endpoints,
        kernel: &mut SingleCopy,
        is_oldest: bool,
    ) -> Option<Status> {
        let State::Staged { missing, quiet_since } = self.state else { return None };
        if missing == 0 {
            return Some(Status::Done);
        }
        let now = is_oldest.then(Instant::now)?;
        let Some(since) = quiet_since else {
            self.state = State::Staged { missing, quiet_since: Some(now) };
            return None;
        };
        if now - since <= STAGING_TIMEOUT {
            return None;
        }
        let rest = Pieces::of(&self.request).span(self.queue(endpoints)?.revoke());
        let missing = missing.saturating_sub(rest.len());
        self.state = State::Staged { missing, quiet_since };
        if !rest.is_empty() && !self.read(endpoints, kernel, rest) {
            return Some(Status::Refused);
        }
        (missing == 0).then_some(Status::Done)
    }

    /// Copies a staged piece to its place. Returns whether it is one that was asked for.
    pub(crate) fn receive(&mut self, piece: Piece, data: &[u8]) -> bool {
        let State::Staged { missing, .. } = self.state else { return false };
        let bytes = Pieces::of(&self.request).get(piece.index as usize);
        let Some(bytes) = bytes.filter(|bytes| bytes.len() == data.len()) else { return false };
        // SAFETY: a piece is inside its transfer, for which the host lent the destination.
        let place = unsafe { slice::from_raw_parts_mut(self.local(bytes.start), bytes.len()) };
        cache::copy(data, place, Stores::Cached);
        self.state =
            State::Staged { missing: missing.saturating_sub(data.len()), quiet_since: None };
        true
    }

    /// Whether nothing can be done until the helper has finished a piece.
    pub(crate) fn awaits_helper(&self, endpoints: &Endpoints) -> bool {
        self.queue(endpoints).is_some_and(|queue| match self.state {
            State::Staged { missing, .. } => queue.next().is_none() && missing != 0,
            State::Copying | State::Refused => queue.awaits_helper(),
        })
    }

    /// Makes sure that the helper writes nothing more to the destination. A piece that it is
    /// writing cannot be called back, so this waits for that piece or for the peer's end.
    pub(crate) fn abort(&self, endpoints: &Endpoints) {
        let Some(queue) = self.queue(endpoints) else { return };
        queue.revoke();
        let lives = || endpoints.get(self.peer).is_some_and(|it| !it.process().has_ended());
        while self.request.protocol() == Protocol::SingleCopy && queue.awaits_helper() && lives() {
            std::thread::sleep(Duration::from_micros(50));
        }
    }

    /// Reads some of the transfer's bytes in one copy, and returns whether that worked.
    fn read(
        &self,
        endpoints: &mut Endpoints,
        kernel: &mut SingleCopy,
        bytes: Range<usize>,
    ) -> bool {
        assert!(bytes.end as u64 <= self.request.len);
        let (local, remote) = (self.local(bytes.start), self.request.source + bytes.start as u64);
        // SAFETY: the bytes are inside the transfer, for which the host lent the destination.
        unsafe { kernel.copy(endpoints, self.peer, Direction::Read, local, remote, bytes.len()) }
    }

    fn local(&self, offset: usize) -> *mut u8 {
        (self.request.destination as *mut u8).wrapping_add(offset)
    }

    fn queue<'a>(&self, endpoints: &'a Endpoints) -> Option<PieceQueue<'a>> {
        let segment = endpoints.get(self.peer)?.send_queue()?.ring().segment();
        let word = segment.piece_queue(self.request.slot as usize)?;
        Some(PieceQueue::new(word, self.request.generation, self.end))
    }
}
