//! The receiver's side of a rendezvous. Pieces may come in any order, and after a lost rail
//! more than once.

use super::{Registration, Token, outflow::blank_region, shelf::Stored};
use crate::{
    engine::{Core, Engine},
    logging::note,
    request::{Requests, State},
    wire::{BadFrame, Control, Window, WireId, Words, kind},
};
use std::ops::Range;
use weft_abi::raw::{
    self, STATUS_ABORTED, STATUS_BUSY, STATUS_DONE, STATUS_PENDING, STATUS_REFUSED,
};

#[derive(Default)]
pub(crate) struct Inflow {
    send: WireId,
    /// Offers are welcome.
    pull: bool,
    /// Every byte before this has arrived.
    prefix: usize,
    /// What has arrived beyond the prefix, latest start first.
    islands: Vec<Range<usize>>,
}

impl Inflow {
    /// A fresh one, with this one's allocation.
    pub(crate) fn recycled(&mut self) -> Self {
        self.islands.clear();
        Self { islands: std::mem::take(&mut self.islands), ..Self::default() }
    }

    fn cover(&mut self, range: Range<usize>) {
        if range.start > self.prefix {
            let position = self.islands.partition_point(|island| island.start > range.start);
            match self.islands.get_mut(position) {
                Some(before) if before.end >= range.start => before.end = before.end.max(range.end),
                _ => self.islands.insert(position, range),
            }
            return;
        }
        self.prefix = self.prefix.max(range.end);
        while let Some(island) = self.islands.pop_if(|island| island.start <= self.prefix) {
            self.prefix = self.prefix.max(island.end);
        }
    }
}

/// An offered piece to read. It holds its receive.
pub(crate) struct Pull {
    slot: u32,
    module: u8,
    range: Range<usize>,
    /// 0 for the offer in an announcement, which the finish answers.
    serial: u64,
    address: u64,
    key: Stored,
    local_handle: Option<u64>,
}

/// The pulls that a transport has pending.
#[derive(Default)]
pub(crate) struct Pulls {
    entries: Vec<Option<Pull>>,
    vacant: Vec<u32>,
}

impl Pulls {
    /// The entries that read from `rank`.
    pub(crate) fn pending_for(&self, rank: u32, requests: &Requests) -> Vec<u32> {
        let reads = |pull: &Option<Pull>| {
            pull.as_ref().is_some_and(|pull| requests[pull.slot].peer == rank)
        };
        (0..).zip(&self.entries).filter(|(_, pull)| reads(pull)).map(|(entry, _)| entry).collect()
    }

    fn next_entry(&mut self) -> u32 {
        self.vacant.pop().unwrap_or_else(|| {
            self.entries.push(None);
            self.entries.len() as u32 - 1
        })
    }
}

impl Core {
    pub(super) fn start_inflow(
        &mut self,
        slot: u32,
        send: WireId,
        offered: Option<(u8, Window<'_>)>,
    ) {
        let request = &mut self.requests[slot];
        request.state = State::Receiving;
        let (rank, wanted, pull) =
            (request.peer, request.sent.min(request.len), request.address_of(0..0).is_some());
        if let Some(error) = self.peer(rank).failure.clone() {
            return self.fail(slot, error);
        }
        let inflow = &mut self.requests.extras(slot).inflow;
        (inflow.send, inflow.pull) = (send, pull);
        match offered {
            _ if wanted == 0 => self.finish_if_whole(slot),
            Some((module, window)) if pull => self.queue_pull(slot, module, 0..wanted, 0, window),
            _ => self.ask_for_the_rest(slot),
        }
    }

    pub(super) fn ask_for_the_rest(&mut self, slot: u32) {
        let (receive, request) = (self.requests.wire_id(slot), &self.requests[slot]);
        let (rank, wanted) = (request.peer, request.sent.min(request.len));
        let Inflow { send, pull, prefix: from, .. } = self.requests.extras(slot).inflow;
        self.queue_control(rank, Control::Accept { send, receive, wanted, from, pull }, None);
    }

    /// The receive that a piece is for, or `None` for a repeat that came after its end.
    fn receive_for(
        &self,
        rank: u32,
        id: WireId,
        range: &Range<usize>,
    ) -> Result<Option<u32>, BadFrame> {
        let Some(slot) = self.requests.find_live(id) else { return Ok(None) };
        let request = &self.requests[slot];
        if request.state != State::Receiving {
            Ok(None)
        } else if request.peer != rank || range.end > request.sent.min(request.len) {
            Err("a piece that lies outside its message")
        } else {
            Ok(Some(slot))
        }
    }

    pub(super) fn receive_data(
        &mut self,
        rank: u32,
        id: WireId,
        offset: usize,
        data: &[u8],
    ) -> Result<(), BadFrame> {
        let range = offset..offset + data.len();
        if let Some(slot) = self.receive_for(rank, id, &range)? {
            self.requests[slot].store(offset, data);
            self.requests.extras(slot).inflow.cover(range);
            self.finish_if_whole(slot);
        }
        Ok(())
    }

    /// Where a data frame's payload belongs. The placement holds the receive.
    pub(crate) fn place(&mut self, rank: u32, words: &Words, len: usize) -> Option<*mut u8> {
        let (slot, range) =
            self.placement(rank, words, len).filter(|_| self.peer(rank).failure.is_none())?;
        let address = self.requests[slot].address_of(range).filter(|_| len != 0)?;
        self.hold(slot);
        Some(address)
    }

    pub(crate) fn placed(&mut self, rank: u32, words: &Words, len: usize, status: u32) {
        match self.placement(rank, words, len) {
            Some((slot, range)) if self.requests[slot].holds != 0 => {
                if status == STATUS_DONE {
                    self.requests.extras(slot).inflow.cover(range);
                }
                self.release_hold(slot);
                self.finish_if_whole(slot);
            }
            _ => note!(Error, "a transport ended a placement that is not pending"),
        }
    }

    fn placement(&self, rank: u32, words: &Words, len: usize) -> Option<(u32, Range<usize>)> {
        let offset = usize::try_from(words.0[2]).ok().filter(|_| words.kind() == kind::DATA)?;
        let range = offset..offset.checked_add(len)?;
        Some((self.receive_for(rank, WireId(words.0[1]), &range).ok()??, range))
    }

    pub(super) fn receive_offer(
        &mut self,
        rank: u32,
        id: WireId,
        range: Range<usize>,
        serial: u64,
        window: Window<'_>,
    ) -> Result<(), BadFrame> {
        if let Some(slot) = self.receive_for(rank, id, &range)?
            && self.requests.extras(slot).inflow.pull
        {
            self.queue_pull(slot, self.calling_module, range, serial, window);
        }
        Ok(())
    }

    fn queue_pull(
        &mut self,
        slot: u32,
        module: u8,
        range: Range<usize>,
        serial: u64,
        window: Window<'_>,
    ) {
        let rank = self.requests[slot].peer;
        let pull = Pull {
            slot,
            module,
            range,
            serial,
            address: window.address,
            key: self.shelf.store(window.key),
            local_handle: None,
        };
        self.hold(slot);
        self.peer(rank).pulls.push_back(pull);
        self.give_work(rank);
    }

    pub(crate) fn pull_ended(&mut self, entry: u32, status: u32) {
        match self.pulls.entries.get_mut(entry as usize).and_then(Option::take) {
            Some(pull) => {
                self.pulls.vacant.push(entry);
                self.end_pull(pull, status);
            }
            None => note!(Error, "a transport completed a transfer that is not pending"),
        }
    }

    pub(crate) fn end_pull(&mut self, pull: Pull, status: u32) {
        let Pull { slot, module, range, serial, key, local_handle, .. } = pull;
        self.shelf.recycle(key);
        let rank = self.requests[slot].peer;
        let inflow = &mut self.requests.extras(slot).inflow;
        let send = inflow.send;
        match status {
            STATUS_DONE => {
                inflow.cover(range);
                if serial != 0 {
                    self.queue_control(rank, Control::Taken { send, serial }, None);
                }
            }
            // Losing a rail asks for the rest already.
            STATUS_ABORTED => {}
            _ if std::mem::take(&mut inflow.pull) => self.ask_for_the_rest(slot),
            _ => {}
        }
        if let Some(handle) = local_handle {
            self.spent_regions.push(Registration { module, handle, slot });
            self.has_chores = true;
        } else {
            self.release_hold(slot);
            self.finish_if_whole(slot);
        }
    }

    /// Drops the pulls that waited for a module whose endpoint is gone, or for any.
    pub(crate) fn abort_pulls(&mut self, rank: u32, module: Option<u8>) {
        for pull in std::mem::take(&mut self.peer(rank).pulls) {
            if module.is_none_or(|module| module == pull.module) {
                self.end_pull(pull, STATUS_ABORTED);
            } else {
                self.peer(rank).pulls.push_back(pull);
            }
        }
    }

    /// The finish lets the sender reuse its buffer, so it waits for the last reader.
    pub(crate) fn finish_if_whole(&mut self, slot: u32) {
        let request = &self.requests[slot];
        let Some(extras) = request
            .extras
            .as_ref()
            .filter(|_| request.state == State::Receiving && request.holds == 0)
        else {
            return;
        };
        if extras.inflow.prefix >= request.sent.min(request.len) {
            self.queue_control(
                request.peer,
                Control::Finish { send: extras.inflow.send },
                Some(slot),
            );
            self.settle(slot);
        }
    }
}

impl Engine {
    /// Starts the reads from `rank`. Gives whether any started, and whether any still waits.
    pub(crate) fn drain_pulls(&mut self, rank: u32) -> (bool, bool) {
        let mut moved = false;
        while let Some(mut pull) = self.core.peer(rank).pulls.pop_front() {
            let entry = self.core.pulls.next_entry();
            let status = self.start_pull(rank, &mut pull, entry);
            if status == STATUS_PENDING {
                self.core.pulls.entries[entry as usize] = Some(pull);
            } else {
                self.core.pulls.vacant.push(entry);
                if status == STATUS_BUSY {
                    self.core.peer(rank).pulls.push_front(pull);
                    return (moved, true);
                }
                self.core.end_pull(pull, status);
                // The sender goes on while the next piece is read.
                self.deregister_spent();
                self.drain_outbox(rank);
            }
            moved = true;
        }
        (moved, false)
    }

    fn start_pull(&mut self, rank: u32, pull: &mut Pull, entry: u32) -> u32 {
        let welcome = self.core.requests.extras(pull.slot).inflow.pull
            && self.offers(pull.module, raw::FEATURE_GET);
        let Some(local) =
            self.core.requests[pull.slot].address_of(pull.range.clone()).filter(|_| welcome)
        else {
            return STATUS_REFUSED;
        };
        let (module, len) = (&mut self.modules[usize::from(pull.module)], pull.range.len());
        let local_handle = match pull.local_handle {
            Some(handle) => handle,
            None => {
                module.connect(rank);
                let mut region = blank_region();
                // SAFETY: the buffer is lent, and the pull holds the request until it is deregistered.
                if !unsafe { module.register(rank, raw::ACCESS_LOCAL, local, len, &mut region) } {
                    return STATUS_REFUSED;
                }
                *pull.local_handle.insert(region.handle)
            }
        };
        let (key, token) = (raw::Bytes::of(pull.key.bytes()), Token::Pull(entry).to_bits());
        // SAFETY: as above.
        unsafe {
            module.get(
                rank,
                &raw::Transfer { local, local_handle, remote: pull.address, key, len, token },
            )
        }
    }

    pub(crate) fn deregister_spent(&mut self) {
        while let Some(Registration { module, handle, slot }) = self.core.spent_regions.pop() {
            self.modules[usize::from(module)].deregister(handle);
            self.core.release_hold(slot);
            self.core.finish_if_whole(slot);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Inflow;
    use proptest::{prelude::*, test_runner::RngSeed};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_prefix_ends_at_the_first_missing_byte(pieces in prop::collection::vec((0..60usize, 0..9usize), 0..60)) {
            let (mut inflow, mut arrived) = (Inflow::default(), [false; 70]);
            for (start, len) in pieces {
                inflow.cover(start..start + len);
                arrived[start..start + len].fill(true);
                prop_assert_eq!(Some(inflow.prefix), arrived.iter().position(|&byte| !byte));
            }
        }
    }
}
