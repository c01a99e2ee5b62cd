//! The target's side of a get: it owns the regions, and copies pieces of them when a peer asks.

use crate::{
    endpoint::NoRoom,
    endpoints::Endpoints,
    frame::{CopyRequest, Piece, Protocol},
    piece_queue::{End, PieceQueue},
    pieces::Pieces,
    poll_set::PollSet,
    process::Direction,
    recv_queue::RecvQueue,
    region::{Key, Regions},
    single_copy::SingleCopy,
};
use std::{ptr::NonNull, slice};
use weft_sdk::{Host, raw};

/// What came of trying to stage a get's next piece.
enum Step {
    Staged,
    Waits,
    /// No piece is left, or none can be sent any more.
    Ended,
}

pub(crate) struct Helper {
    regions: Regions,
    kernel: SingleCopy,
    /// The staged gets, each with its peer, oldest first.
    stagings: Vec<(u32, CopyRequest)>,
    pieces_written: u64,
}

impl Helper {
    pub(crate) fn new(host: Host) -> Self {
        Self {
            regions: Regions::default(),
            kernel: SingleCopy::new(host),
            stagings: Vec::new(),
            pieces_written: 0,
        }
    }

    pub(crate) fn register(&mut self, peer: u32, access: u32, memory: NonNull<[u8]>) -> Key {
        self.regions.insert(peer, access, memory)
    }

    pub(crate) fn deregister(&mut self, handle: u64) {
        self.regions.remove(handle);
    }

    /// Acts on a request that came through the queue at `index` of the poll set.
    pub(crate) fn serve(
        &mut self,
        endpoints: &mut Endpoints,
        poll_set: &PollSet,
        index: usize,
        request: &CopyRequest,
    ) {
        let peer = poll_set[index].peer();
        let Some(endpoint) = endpoints.get_mut(peer) else { return };
        endpoint.get_policy().note_peers_get(request.protocol());
        match request.protocol() {
            Protocol::SingleCopy => self.write_pieces(endpoints, &poll_set[index], request),
            Protocol::Staged => {
                // A slot is reused only once its get has ended.
                self.stagings.retain(|(other, it)| (*other, it.slot) != (peer, request.slot));
                self.stagings.push((peer, *request));
                self.advance(endpoints, poll_set);
            }
        }
    }

    /// Writes pieces straight to the getter's memory, while any are unclaimed.
    fn write_pieces(&mut self, endpoints: &mut Endpoints, from: &RecvQueue, request: &CopyRequest) {
        let peer = from.peer();
        let may_copy = endpoints.live(peer).is_some_and(|it| !it.process().forbids_copy());
        if !may_copy || !self.has_offered(peer, request) {
            return;
        }
        let Some(queue) = piece_queue(from, request, End::of(endpoints.alias_at(peer), peer))
        else {
            return;
        };
        let pieces = Pieces::of(request);
        for _ in 0..pieces.count() {
            let Some(index) = queue.take_and_hold() else { break };
            let copied = pieces.get(index).is_some_and(|bytes| {
                let local = (request.source as *mut u8).wrapping_add(bytes.start);
                let remote = request.destination.wrapping_add(bytes.start as u64);
                // SAFETY: the piece is inside a region that the host registered for reading.
                unsafe {
                    self.kernel.copy(endpoints, peer, Direction::Write, local, remote, bytes.len())
                }
            });
            queue.finish(copied);
            if from.ring().take_sleeper() {
                endpoints.wake(peer);
            }
            if !copied {
                break;
            }
            self.pieces_written += 1;
        }
    }

    /// Stages one piece of each peer's oldest get. Returns whether there was any.
    pub(crate) fn advance(&mut self, endpoints: &mut Endpoints, poll_set: &PollSet) -> bool {
        let (mut index, mut worked) = (0, false);
        while let Some((peer, request)) = self.stagings.get(index) {
            let is_oldest = self.stagings[..index].iter().all(|(other, _)| other != peer);
            let step = match poll_set.get(*peer) {
                Some(from) if is_oldest => self.stage_piece(endpoints, from, request),
                Some(_) => Step::Waits,
                None => Step::Ended,
            };
            match step {
                Step::Staged => (index, worked) = (index + 1, true),
                Step::Waits => index += 1,
                Step::Ended => _ = self.stagings.remove(index),
            }
        }
        worked
    }

    fn stage_piece(
        &self,
        endpoints: &mut Endpoints,
        from: &RecvQueue,
        request: &CopyRequest,
    ) -> Step {
        let peer = from.peer();
        if self.has_offered(peer, request)
            && let Some(queue) = piece_queue(from, request, End::Front)
            && let Some(index) = queue.next()
            && let Some(bytes) = Pieces::of(request).get(index)
        {
            let (generation, len) = (request.generation, bytes.len() as u32);
            let start = (request.source as *const u8).wrapping_add(bytes.start);
            // The getter may take the rest at any time, so claim the piece only when it has room.
            let claim = || {
                // SAFETY: the piece is inside a region that the host registered for reading.
                (queue.take()? == index)
                    .then(|| unsafe { slice::from_raw_parts(start, bytes.len()) })
            };
            return match endpoints.send_piece(
                peer,
                Piece { generation, index: index as u32, len },
                claim,
            ) {
                Ok(()) => Step::Staged,
                Err(NoRoom::Full { .. }) => Step::Waits,
                Err(NoRoom::NotConnected | NoRoom::NoMemory(_)) => Step::Ended,
            };
        }
        Step::Ended
    }

    /// Whether the bytes that a request names are in a region that `peer` may read.
    fn has_offered(&self, peer: u32, request: &CopyRequest) -> bool {
        let admits =
            |key: &Key| key.admits(peer, raw::ACCESS_REMOTE_READ, request.source, request.len);
        self.regions.get(request.region).is_some_and(admits)
    }

    pub(crate) fn forget(&mut self, peer: u32) {
        self.stagings.retain(|&(other, _)| other != peer);
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.stagings.is_empty()
    }

    /// Whether a piece can be staged without waiting for a peer.
    pub(crate) fn has_work(&self, endpoints: &Endpoints) -> bool {
        let is_blocked = |peer| endpoints.backpressure().peers().any(|other| other == peer);
        self.stagings.iter().any(|&(peer, _)| !is_blocked(peer))
    }

    pub(crate) fn kernel_bytes(&self) -> u64 {
        self.kernel.bytes()
    }

    pub(crate) fn pieces_written(&self) -> u64 {
        self.pieces_written
    }
}

fn piece_queue<'a>(from: &'a RecvQueue, request: &CopyRequest, end: End) -> Option<PieceQueue<'a>> {
    let word = from.ring().segment().piece_queue(request.slot as usize)?;
    Some(PieceQueue::new(word, request.generation, end))
}
