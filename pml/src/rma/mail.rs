//! The one receive that takes every message about a window, and the buffers of those that leave.

use super::{Carrier, message::LONGEST};
use crate::{
    Rank, Result, Status, Tag,
    buffer::Buffer,
    logging::note,
    process::{Addressed, PeerId},
    request::{Requests, Slot, State},
};

const MOST_SPARE: usize = 64;

#[derive(Default)]
pub(super) struct Mail {
    inbox: Option<(Slot, Vec<u8>)>,
    is_cancelled: bool,
    leaving: Vec<(Slot, Vec<u8>)>,
    spare: Vec<Vec<u8>>,
}

#[inline(always)]
pub(super) fn has_ended(requests: &Requests, slot: Slot) -> bool {
    requests[slot].state() == State::Complete
}

/// Reclaims a request that has ended.
pub(super) fn outcome(requests: &mut Requests, slot: Slot) -> Result<Status> {
    requests.collect(slot).expect("it has ended").into_result()
}

impl Mail {
    #[inline]
    pub(super) fn has_work(&self, requests: &Requests, listens: bool) -> bool {
        let inbox = match self.inbox {
            Some((slot, _)) => has_ended(requests, slot) || !(listens || self.is_cancelled),
            None => listens,
        };
        inbox || self.leaving.iter().any(|&(slot, _)| has_ended(requests, slot))
    }

    pub(super) fn is_idle(&self) -> bool {
        self.inbox.is_none() && self.leaving.is_empty()
    }

    /// A message that has come: its sender, its buffer, which is for `listen`, and its length.
    #[inline]
    pub(super) fn take(&mut self, requests: &mut Requests) -> Option<(PeerId, Vec<u8>, usize)> {
        let (slot, bytes) = self.inbox.take_if(|(slot, _)| has_ended(requests, *slot))?;
        // One whose sender has failed in the middle of it is of no interest.
        let status = outcome(requests, slot).ok().filter(|status| !status.cancelled)?;
        Some((PeerId::of_rank(status.source.0), bytes, status.delivered))
    }

    #[inline]
    pub(super) fn listen(&mut self, carrier: &mut impl Carrier, mut bytes: Vec<u8>) {
        let from = Addressed::among_all(Rank::ANY, Tag::WINDOW, PeerId::ANY);
        let posted = carrier.post(from, Buffer::bytes(bytes.as_mut_ptr(), bytes.len()));
        (self.inbox, self.is_cancelled) = (posted.ok().map(|slot| (slot, bytes)), false);
    }

    /// Takes back the buffers of messages that have left, and posts or cancels the receive.
    pub(super) fn tidy(&mut self, carrier: &mut impl Carrier, listens: bool) {
        while let Some(at) =
            self.leaving.iter().position(|&(slot, _)| has_ended(carrier.requests(), slot))
        {
            let (slot, bytes) = self.leaving.swap_remove(at);
            // It fails only with its peer, which the link hears of by itself.
            let _ = outcome(carrier.requests(), slot);
            self.recycle(bytes);
        }
        match self.inbox {
            None if listens => self.listen(carrier, vec![0; LONGEST]),
            Some((slot, _)) if !listens && !std::mem::replace(&mut self.is_cancelled, true) => {
                carrier.cancel(slot)
            }
            _ => {}
        }
    }

    /// A buffer for a message, with anything in it.
    #[inline]
    pub(super) fn buffer(&mut self) -> Vec<u8> {
        self.spare.pop().unwrap_or_default()
    }

    #[inline]
    pub(super) fn recycle(&mut self, bytes: Vec<u8>) {
        if self.spare.len() < MOST_SPARE {
            self.spare.push(bytes);
        }
    }

    #[inline]
    pub(super) fn send(
        &mut self,
        carrier: &mut impl Carrier,
        peer: PeerId,
        mut bytes: Vec<u8>,
    ) -> Result<()> {
        let to = Addressed::among_all(Rank(carrier.me(peer).world_rank()), Tag::WINDOW, peer);
        match carrier.send(to, Buffer::bytes(bytes.as_mut_ptr(), bytes.len()))? {
            Some(slot) => self.leaving.push((slot, bytes)),
            None => self.recycle(bytes),
        }
        Ok(())
    }

    #[inline]
    pub(super) fn answer(&mut self, carrier: &mut impl Carrier, peer: PeerId, bytes: Vec<u8>) {
        if let Err(error) = self.send(carrier, peer, bytes) {
            let peer = carrier.directory().label(peer);
            note!(Error, "cannot answer an access of {peer} to a window: {error}");
        }
    }
}
