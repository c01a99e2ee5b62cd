//! A `get` in two copies: the region's owner stages its pieces in blocks, and the getter copies
//! them out. Both copy at once, with no system call. If the owner is away, the getter takes the
//! pieces that are left in one copy.

use crate::{
    cache,
    claims::{Claims, MOST_PIECES},
    frame::{Invitation, MAX_FRAGMENT, Piece},
    module::ShmModule,
    transfer::SharedGet,
};
use std::{
    ops::Range,
    slice,
    time::{Duration, Instant},
};
use weft_abi::{Failure, Status};

/// How long a getter waits for the next piece.
const PATIENCE: Duration = Duration::from_micros(30);

/// As a piece's index: it holds nothing.
const VOID: u32 = u32::MAX;

/// A staged get's progress.
#[derive(Clone, Copy)]
pub(crate) struct Arrivals {
    missing: usize,
    quiet_since: Option<Instant>,
}

impl Arrivals {
    /// For a transfer of `len` bytes, if it can be staged. Gives the number of its pieces too.
    pub(crate) fn of(len: usize) -> Option<(Self, usize)> {
        let pieces = len.div_ceil(MAX_FRAGMENT);
        (pieces <= MOST_PIECES).then_some((Self { missing: len, quiet_since: None }, pieces))
    }

    pub(crate) fn are_complete(self) -> bool {
        self.missing == 0
    }

    fn are_overdue(&mut self) -> bool {
        let now = Instant::now();
        now - *self.quiet_since.get_or_insert(now) > PATIENCE
    }
}

/// The bytes of some pieces.
fn span(pieces: Range<usize>, len: u64) -> Range<usize> {
    let at = |piece: usize| (piece * MAX_FRAGMENT).min(len as usize);
    at(pieces.start)..at(pieces.end)
}

impl ShmModule {
    /// Gives a staged get's outcome, if it has one. With `waits`, its owner is at work on an
    /// earlier one.
    pub(crate) fn advance_staged(&mut self, get: &mut SharedGet, waits: bool) -> Option<Status> {
        let arrivals = get.arrivals.as_mut()?;
        if arrivals.are_complete() {
            return Some(Status::Done);
        }
        if waits || !arrivals.are_overdue() {
            return None;
        }
        let rest = span(self.own_claims(get.peer, &get.invitation)?.revoke(), get.invitation.len);
        arrivals.missing = arrivals.missing.saturating_sub(rest.len());
        let outcome = arrivals.are_complete().then_some(Status::Done);
        // SAFETY: a span is inside its transfer.
        let is_read = rest.is_empty() || unsafe { self.read(get, rest) };
        if is_read { outcome } else { Some(Status::Refused) }
    }

    /// Copies a piece to its place, unless its get has ended.
    ///
    /// # Safety
    /// `data` must hold the piece's bytes.
    pub(crate) unsafe fn receive_piece(&mut self, peer: u32, piece: Piece, data: *const u8) {
        let is_its_get = |get: &&mut SharedGet| {
            get.peer == peer && get.invitation.generation == piece.generation && piece.index != VOID
        };
        let Some(get) = self.shared_gets.iter_mut().find(is_its_get) else { return };
        let index = piece.index as usize;
        let (range, len) = (span(index..index + 1, get.invitation.len), piece.len as usize);
        let Some(arrivals) = get.arrivals.as_mut().filter(|_| range.len() == len) else {
            return self.fail(peer, Failure::Broken, "it staged a piece that was not asked for");
        };
        let local = (get.invitation.destination as *mut u8).wrapping_add(range.start);
        // SAFETY: the caller vouches for the source, and the host lent the destination.
        unsafe {
            cache::copy(
                slice::from_raw_parts(data, len),
                slice::from_raw_parts_mut(local, len),
                false,
            )
        };
        (arrivals.missing, arrivals.quiet_since) = (arrivals.missing.saturating_sub(len), None);
        self.counters.staged_bytes += len as u64;
    }

    /// Stages one piece for each peer that asked. Says whether there was any.
    pub(crate) fn advance_stagings(&mut self) -> bool {
        let (mut index, mut worked) = (0, false);
        while let Some(&(peer, invitation)) = self.stagings.get(index) {
            let is_next = self.stagings[..index].iter().all(|&(other, _)| other != peer);
            match if is_next { self.stage_piece(peer, &invitation) } else { Some(false) } {
                Some(staged) => (index, worked) = (index + 1, worked | staged),
                None => _ = self.stagings.remove(index),
            }
        }
        worked
    }

    /// Says whether there was room for a piece, or gives `None` if none is left.
    fn stage_piece(&mut self, peer: u32, invitation: &Invitation) -> Option<bool> {
        self.has_offered(peer, invitation).then_some(())?;
        let endpoint = self.endpoints.get_mut(peer).filter(|endpoint| !endpoint.has_failed())?;
        let lines = self.poll_set.inlets[self.poll_set.find(peer)?].ring.lines();
        let word = lines.claims(invitation.slot as usize)?;
        let claims = Claims { word, generation: invitation.generation, from_front: true };
        let index = claims.next()?;
        let range = span(index..index + 1, invitation.len);
        let (outlet, holding) = (endpoint.outlet.as_mut()?, &mut endpoint.holding);
        let Some(room) = outlet.reserve_block(&mut self.pool, holding, range.len(), true).ok()?
        else {
            let consumed = outlet.ring.consumed();
            self.note_blocked(peer, consumed);
            return Some(false);
        };
        // If the getter has just taken the rest, the block must still go, or it would be lost.
        let index = claims.take(false).filter(|&taken| taken == index).map_or(VOID, |it| it as u32);
        let start = (invitation.source as *const u8).wrapping_add(range.start);
        if index != VOID {
            // SAFETY: the piece is inside a region that the host registered, and fits the room.
            unsafe { outlet.fill_block(&room, slice::from_raw_parts(start, range.len())) };
        }
        let (generation, len) = (invitation.generation, range.len() as u32);
        if outlet.send_piece(Piece { generation, index, len }) {
            self.wake(peer);
        }
        Some(true)
    }
}
