//! The initiator's side of get and put: checks the key, and sees each transfer to its completion.

use crate::{
    endpoints::Endpoints,
    frame::{Piece, Protocol},
    piece_queue::{End, SLOTS},
    process::Direction,
    region::Key,
    shared_get::SharedGet,
    single_copy::SingleCopy,
};
use weft_sdk::{Failure, Host, Status, Transfer, Upcalls, raw};

pub(crate) struct Initiator {
    share_min: usize,
    kernel: SingleCopy,
    /// Oldest first.
    gets: Vec<SharedGet>,
    /// The tokens and outcomes that the host is yet to be told.
    completions: Vec<(u64, Status)>,
    staged_bytes: u64,
}

impl Initiator {
    pub(crate) fn new(host: Host, share_min: usize) -> Self {
        Self {
            share_min,
            kernel: SingleCopy::new(host),
            gets: Vec::new(),
            completions: Vec::new(),
            staged_bytes: 0,
        }
    }

    pub(crate) fn start(
        &mut self,
        endpoints: &mut Endpoints,
        peer: u32,
        direction: Direction,
        transfer: &Transfer<'_>,
    ) -> Status {
        if endpoints.live(peer).is_none() {
            return Status::Busy;
        }
        let access = match direction {
            Direction::Read => raw::ACCESS_REMOTE_READ,
            Direction::Write => raw::ACCESS_REMOTE_WRITE,
        };
        let (local, remote, len) = (transfer.local, transfer.remote, transfer.len);
        let alias = endpoints.alias_at(peer);
        let admits = |key: &Key| key.admits(alias, access, remote, len as u64);
        let Some(key) = Key::parse(transfer.key()).filter(admits) else { return Status::Refused };
        if direction == Direction::Read && len >= self.share_min {
            self.advance(endpoints);
            let Some(slot) = self.free_slot(peer) else { return Status::Busy };
            let end = End::of(alias, peer);
            if let Some(mut get) =
                SharedGet::start(endpoints, peer, end, slot, key.handle(), transfer)
            {
                return get.advance(endpoints, &mut self.kernel, false).unwrap_or_else(|| {
                    self.gets.push(get);
                    Status::Pending
                });
            }
        }
        // SAFETY: the host lends the local memory for this transfer.
        match unsafe { self.kernel.copy(endpoints, peer, direction, local, remote, len) } {
            true => Status::Done,
            false => Status::Refused,
        }
    }

    /// The slot for a further get from `peer`, unless that must wait. A get waits for a single copy
    /// before it: it would take the busy helper's half, and move that out of the helper's cache.
    fn free_slot(&self, peer: u32) -> Option<u32> {
        let requests = || self.gets.iter().filter(|get| get.peer() == peer).map(SharedGet::request);
        if requests().any(|request| request.protocol() == Protocol::SingleCopy) {
            return None;
        }
        (0..SLOTS as u32).find(|&slot| requests().all(|request| request.slot != slot))
    }

    /// Does what can be done for each get, and queues the completions of those that have ended.
    pub(crate) fn advance(&mut self, endpoints: &mut Endpoints) {
        let mut index = 0;
        while let (earlier, [get, ..]) = self.gets.split_at_mut(index) {
            let is_oldest = earlier.iter().all(|other| other.peer() != get.peer());
            if let Some(status) = get.advance(endpoints, &mut self.kernel, is_oldest) {
                self.completions.push((self.gets.remove(index).token(), status));
            } else {
                index += 1;
            }
        }
    }

    /// Copies a staged piece to its place, unless it is void or its get has ended.
    pub(crate) fn receive_piece(
        &mut self,
        endpoints: &mut Endpoints,
        peer: u32,
        piece: Piece,
        data: &[u8],
    ) {
        let is_its_get = |get: &&mut SharedGet| {
            get.peer() == peer && get.request().generation == piece.generation
        };
        let get = self.gets.iter_mut().find(is_its_get);
        let Some(get) = get.filter(|_| piece.index != Piece::VOID) else { return };
        if get.receive(piece, data) {
            self.staged_bytes += data.len() as u64;
        } else {
            endpoints.fail(peer, Failure::Broken, "it staged a piece that was not asked for");
        }
    }

    /// Returns whether there was any completion.
    pub(crate) fn report_completions(&mut self, upcalls: &mut Upcalls<'_>) -> bool {
        let any = !self.completions.is_empty();
        for (token, status) in self.completions.drain(..) {
            upcalls.completed(token, status);
        }
        any
    }

    /// Ends the gets from `peer`. See [`SharedGet::abort`].
    pub(crate) fn abort(&mut self, endpoints: &Endpoints, peer: u32) {
        for get in self.gets.extract_if(.., |get| get.peer() == peer) {
            get.abort(endpoints);
            self.completions.push((get.token(), Status::Aborted));
        }
    }

    pub(crate) fn abort_all(&mut self, endpoints: &Endpoints) {
        while let Some(get) = self.gets.first() {
            self.abort(endpoints, get.peer());
        }
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.gets.is_empty() && self.completions.is_empty()
    }

    /// Whether anything can be done without waiting for a peer.
    pub(crate) fn has_work(&self, endpoints: &Endpoints) -> bool {
        !self.completions.is_empty() || self.gets.iter().any(|get| !get.awaits_helper(endpoints))
    }

    /// The peers that a get is under way with.
    pub(crate) fn peers(&self) -> impl Iterator<Item = u32> {
        self.gets.iter().map(SharedGet::peer)
    }

    pub(crate) fn kernel_bytes(&self) -> u64 {
        self.kernel.bytes()
    }

    pub(crate) fn staged_bytes(&self) -> u64 {
        self.staged_bytes
    }
}
