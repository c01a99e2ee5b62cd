//! Single copy: `get`, `put`, and the help that a region's owner gives with a large `get`. Where
//! two copies prove quicker, a `get` is staged instead.
//!
//! The lower rank always starts from the front and the higher from the back, so that each half
//! of a buffer stays in one core's cache from one transfer to the next, in either direction.

use crate::{
    choice::Choice,
    claims::{Claims, MOST_PIECES, SLOTS},
    frame::Invitation,
    module::ShmModule,
    process::Direction,
    region::Key,
    staging::Arrivals,
};
use std::{
    ops::Range,
    time::{Duration, Instant},
};
use weft_abi::{Status, Transfer, Upcalls, raw};

/// Shorter pieces cost more system calls; longer ones leave one side idle at the end.
const LONGEST_PIECE: usize = 512 << 10;

/// After one copy, the program's own writes and reads of the buffers miss the cache more often,
/// which the copy's time does not show. So staging may take this much longer, and still win.
const STAGING_PERCENT: u64 = 125;

/// How the gets from one peer go.
pub(crate) struct Ways {
    /// Whether to stage them.
    stages: Choice,
    /// When the last one ended. The next one's time counts from then at the earliest.
    ended: Option<Instant>,
    /// The peer's last get from us was staged.
    peer_stages: bool,
}

impl Default for Ways {
    fn default() -> Self {
        Self { stages: Choice::new(STAGING_PERCENT), ended: None, peer_stages: false }
    }
}

impl Ways {
    fn record(&mut self, get: &SharedGet) {
        let now = Instant::now();
        let time = now - self.ended.replace(now).map_or(get.began, |ended| ended.max(get.began));
        self.stages.record(get.arrivals.is_some(), time, get.invitation.len as usize);
    }
}

/// How a transfer is cut up. Both sides work it out from its length.
struct Pieces {
    len: usize,
    piece: usize,
}

impl Pieces {
    fn of(len: usize) -> Self {
        let pairs = len.div_ceil(2 * LONGEST_PIECE).clamp(1, MOST_PIECES / 2);
        Self { len, piece: len.div_ceil(2 * pairs).max(1).next_multiple_of(4096) }
    }

    fn count(&self) -> usize {
        self.len.div_ceil(self.piece)
    }

    fn get(&self, index: usize) -> Option<Range<usize>> {
        let start = index.checked_mul(self.piece).filter(|&start| start < self.len)?;
        Some(start..start + self.piece.min(self.len - start))
    }
}

/// A `get` that the peer was invited to help with.
#[derive(Clone, Copy)]
pub(crate) struct SharedGet {
    pub(crate) peer: u32,
    token: u64,
    pub(crate) invitation: Invitation,
    /// Only if it is staged.
    pub(crate) arrivals: Option<Arrivals>,
    began: Instant,
    refused: bool,
}

impl ShmModule {
    pub(crate) fn transfer(
        &mut self,
        peer: u32,
        direction: Direction,
        transfer: &Transfer<'_>,
    ) -> Status {
        if self.endpoints.get(peer).is_none_or(|endpoint| endpoint.has_failed()) {
            return Status::Busy;
        }
        let access = match direction {
            Direction::Read => raw::ACCESS_REMOTE_READ,
            Direction::Write => raw::ACCESS_REMOTE_WRITE,
        };
        let admits = |key: &Key| {
            key.peer == self.rank && key.admits(access, transfer.remote, transfer.len as u64)
        };
        let Some(key) = Key::parse(transfer.key()).filter(admits) else { return Status::Refused };
        let shares = direction == Direction::Read && transfer.len >= self.settings.share_min;
        if shares && self.is_busy_with(peer) {
            return Status::Busy;
        }
        if shares && let Some(mut get) = self.invite(peer, key.handle, transfer) {
            return self.advance(&mut get, true).unwrap_or_else(|| {
                self.shared_gets.push(get);
                self.needs_attention = true;
                Status::Pending
            });
        }
        // SAFETY: the host lends the local memory for this transfer.
        match unsafe { self.copy(peer, direction, transfer.local, transfer.remote, transfer.len) } {
            true => Status::Done,
            false => Status::Refused,
        }
    }

    /// Whether a further shared get must wait. If it ran ahead of a helper that is still copying,
    /// it would take the helper's half, and so move that out of the helper's cache. Two staged
    /// ones keep their owner busy.
    fn is_busy_with(&mut self, peer: u32) -> bool {
        self.advance_shared_gets();
        let load = |get: &SharedGet| if get.arrivals.is_some() { 1 } else { 2 };
        self.shared_gets.iter().filter(|get| get.peer == peer).map(load).sum::<u32>() >= 2
    }

    fn invite(&mut self, peer: u32, region: u64, transfer: &Transfer<'_>) -> Option<SharedGet> {
        let mut taken = [false; SLOTS];
        for get in self.shared_gets.iter().filter(|get| get.peer == peer) {
            taken[get.invitation.slot as usize] = true;
        }
        let endpoint = self.endpoints.get_mut(peer)?;
        if endpoint.process.forbidden {
            return None;
        }
        endpoint.invitations = endpoint.invitations.wrapping_add(1);
        let stages = endpoint.ways.stages.takes_second();
        let (arrivals, pieces) = Arrivals::of(transfer.len).filter(|_| stages).unzip();
        let invitation = Invitation {
            slot: taken.iter().position(|&taken| !taken)? as u32,
            generation: endpoint.invitations,
            region,
            source: transfer.remote,
            len: transfer.len as u64,
            destination: transfer.local as u64,
            staged: arrivals.is_some().into(),
        };
        let (token, began) = (transfer.token, Instant::now());
        let get = SharedGet { peer, token, invitation, arrivals, began, refused: false };
        self.own_claims(peer, &invitation)?
            .open(pieces.unwrap_or(Pieces::of(transfer.len).count()));
        if self.outlet(peer)?.invite(invitation)? {
            self.wake(peer);
        }
        Some(get)
    }

    /// Does what can be done for a get, and gives its outcome if it has ended.
    fn advance(&mut self, get: &mut SharedGet, waits: bool) -> Option<Status> {
        let outcome = match get.arrivals {
            Some(_) => self.advance_staged(get, waits),
            None => self.advance_single_copy(get),
        };
        if outcome == Some(Status::Done) {
            self.endpoints.get_mut(get.peer)?.ways.record(get);
        }
        outcome
    }

    /// Copies every piece that is unclaimed. Gives the outcome, unless the helper holds a piece.
    fn advance_single_copy(&mut self, get: &mut SharedGet) -> Option<Status> {
        let pieces = Pieces::of(get.invitation.len as usize);
        while !get.refused
            && let Some(index) = self.own_claims(get.peer, &get.invitation)?.take(false)
        {
            // SAFETY: a piece is inside its transfer.
            get.refused = !pieces.get(index).is_some_and(|piece| unsafe { self.read(get, piece) });
        }
        let claims = self.own_claims(get.peer, &get.invitation)?;
        if get.refused {
            claims.revoke();
        }
        claims.is_over().then_some(if get.refused { Status::Refused } else { Status::Done })
    }

    /// Moves the shared gets that have ended to `completions`.
    pub(crate) fn advance_shared_gets(&mut self) {
        let mut index = 0;
        while let Some(mut get) = self.shared_gets.get(index).copied() {
            let waits = self.shared_gets[..index].iter().any(|earlier| earlier.peer == get.peer);
            if let Some(status) = self.advance(&mut get, waits) {
                self.completions.push((get.token, status));
                self.shared_gets.remove(index);
            } else {
                self.shared_gets[index] = get;
                index += 1;
            }
        }
    }

    /// Whether nothing can be done for a get until its helper has finished a piece.
    pub(crate) fn awaits_helper(&self, get: &SharedGet) -> bool {
        self.own_claims(get.peer, &get.invitation).is_some_and(|claims| match get.arrivals {
            Some(arrivals) => claims.next().is_none() && !arrivals.are_complete(),
            None => claims.awaits_helper(),
        })
    }

    /// Ends the shared gets from `peer`. A piece that it is writing cannot be called back, so
    /// this waits for that piece or for the peer's end.
    pub(crate) fn abort_shared_gets(&mut self, peer: u32) {
        let gets: Vec<_> = self.shared_gets.extract_if(.., |get| get.peer == peer).collect();
        let Some(endpoint) = self.endpoints.get(peer) else { return };
        for get in gets {
            self.own_claims(peer, &get.invitation).inspect(|claims| _ = claims.revoke());
            while get.arrivals.is_none() && self.awaits_helper(&get) && !endpoint.has_exited() {
                std::thread::sleep(Duration::from_micros(50));
            }
            self.completions.push((get.token, Status::Aborted));
        }
    }

    pub(crate) fn report_completions(&mut self, upcalls: &mut Upcalls<'_>) -> bool {
        let any = !self.completions.is_empty();
        for (token, status) in self.completions.drain(..) {
            upcalls.completed(token, status);
        }
        any
    }

    /// Writes pieces of one of our regions to the peer of an inlet, while any are unclaimed.
    pub(crate) fn help(&mut self, inlet: usize, invitation: &Invitation) -> Option<()> {
        let peer = self.poll_set.inlets[inlet].peer;
        let (ways, staged) = (&mut self.endpoints.get_mut(peer)?.ways, invitation.staged != 0);
        // In an exchange, staging pays only if both sides do it.
        if staged & !std::mem::replace(&mut ways.peer_stages, staged) {
            ways.stages.try_second();
        }
        if staged {
            // A slot is reused only once its get has ended.
            self.stagings.retain(|(other, it)| (*other, it.slot) != (peer, invitation.slot));
            self.stagings.push((peer, *invitation));
            self.advance_stagings();
            self.needs_attention = true;
            return Some(());
        }
        let endpoint = self.endpoints.get(peer).filter(|endpoint| !endpoint.has_failed())?;
        if endpoint.process.forbidden || !self.has_offered(peer, invitation) {
            return None;
        }
        let pieces = Pieces::of(invitation.len as usize);
        for _ in 0..pieces.count() {
            let index = self.helper_claims(inlet, invitation)?.take(true)?;
            let copied = pieces.get(index).is_some_and(|piece| {
                let local = (invitation.source as *mut u8).wrapping_add(piece.start);
                let destination = invitation.destination.wrapping_add(piece.start as u64);
                // SAFETY: the piece is inside a region that the host registered for reading.
                unsafe { self.copy(peer, Direction::Write, local, destination, piece.len()) }
            });
            self.helper_claims(inlet, invitation)?.put_down(copied);
            if self.poll_set.inlets[inlet].ring.take_sleeper() {
                self.wake(peer);
            }
            if !copied {
                break;
            }
            self.counters.pieces_helped += 1;
        }
        Some(())
    }

    /// Whether the bytes that an invitation names are in a region that `peer` may read.
    pub(crate) fn has_offered(&self, peer: u32, invitation: &Invitation) -> bool {
        let Invitation { region, source, len, .. } = *invitation;
        let admits =
            |key: &Key| key.peer == peer && key.admits(raw::ACCESS_REMOTE_READ, source, len);
        self.regions.get(region).is_some_and(admits)
    }

    /// Reads part of a get in one copy, and says whether that worked.
    ///
    /// # Safety
    /// `range` must be inside the transfer.
    pub(crate) unsafe fn read(&mut self, get: &SharedGet, range: Range<usize>) -> bool {
        let local = (get.invitation.destination as *mut u8).wrapping_add(range.start);
        let source = get.invitation.source + range.start as u64;
        // SAFETY: the host lent the memory for this transfer.
        unsafe { self.copy(get.peer, Direction::Read, local, source, range.len()) }
    }

    pub(crate) fn own_claims(&self, peer: u32, invitation: &Invitation) -> Option<Claims<'_>> {
        let lines = self.endpoints.get(peer)?.outlet.as_ref()?.ring.lines();
        let word = lines.claims(invitation.slot as usize)?;
        Some(Claims { word, generation: invitation.generation, from_front: self.rank < peer })
    }

    fn helper_claims(&self, inlet: usize, invitation: &Invitation) -> Option<Claims<'_>> {
        let inlet = &self.poll_set.inlets[inlet];
        let word = inlet.ring.lines().claims(invitation.slot as usize)?;
        Some(Claims { word, generation: invitation.generation, from_front: self.rank < inlet.peer })
    }

    /// Copies through the kernel.
    ///
    /// # Safety
    /// `local` must be valid for `len` bytes, for writing if the peer is read.
    unsafe fn copy(
        &mut self,
        peer: u32,
        direction: Direction,
        local: *mut u8,
        remote: u64,
        len: usize,
    ) -> bool {
        let Some(endpoint) = self.endpoints.get_mut(peer) else { return false };
        let was_forbidden = endpoint.process.forbidden;
        // SAFETY: the caller vouches for the local range.
        let copied = unsafe { endpoint.process.copy(direction, local, remote, len) };
        if copied {
            self.counters.kernel_bytes += len as u64;
        } else if endpoint.process.forbidden && !was_forbidden {
            let note =
                format_args!("the kernel forbids single copy with rank {peer}; copying twice");
            self.host.log(log::Level::Info, note);
        }
        copied
    }
}
