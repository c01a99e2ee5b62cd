//! Every peer's channel, and the list of those with work.

use super::{
    Channel, Outbound,
    credit::{Allowance, Credit, CreditPool, even_share},
    replay::Replay,
};
use crate::{
    Error,
    process::{Label, PeerId, PeerMap, Roster},
    rail::Lanes,
    request::{Requests, Slot},
    transport::{Modules, Port},
    wire::{Control, KEPT, Opening},
};
use std::collections::VecDeque;

/// A channel exists only once its two ends have talked, or have met as processes of two jobs.
pub(crate) struct Channels {
    table: PeerMap<Channel>,
    with_work: VecDeque<PeerId>,
    credit: CreditPool,
    roster: Roster,
    has_had_bulk: bool,
}

impl Channels {
    pub(crate) fn new(roster: Roster, unexpected_limit: usize) -> Self {
        let credit = CreditPool::new(unexpected_limit, roster.len());
        Self {
            table: PeerMap::default(),
            with_work: VecDeque::new(),
            credit,
            roster,
            has_had_bulk: false,
        }
    }

    #[inline(always)]
    pub(crate) fn roster(&self) -> Roster {
        self.roster
    }

    pub(crate) fn get(&self, peer: PeerId) -> Option<&Channel> {
        self.table.get(peer)
    }

    #[inline(always)]
    pub(crate) fn get_mut(&mut self, peer: PeerId) -> Option<&mut Channel> {
        self.table.get_mut(peer)
    }

    /// The channel of a peer on the roster, which is made if need be.
    #[inline]
    pub(crate) fn open(&mut self, peer: PeerId) -> &mut Channel {
        if self.table.get(peer).is_none() {
            self.make(peer);
        }
        self.table.get_mut(peer).expect("it was just made")
    }

    #[cold]
    fn make(&mut self, peer: PeerId) {
        if self.roster.is_later(peer) {
            // It has been forgotten, while the program held the envelope of one of its messages.
            self.admit(peer, Credit::default());
            return self.close(peer, Label::GONE.left());
        }
        assert!(peer == self.roster.me() || self.roster.is_other(peer));
        self.table.get_or_insert_with(peer, || Channel::new(peer, self.credit.first_allowance()));
    }

    /// Whether frames from `peer` are expected.
    #[inline(always)]
    pub(crate) fn serves(&self, peer: PeerId) -> bool {
        self.roster.is_other(peer) || (self.roster.is_later(peer) && self.get(peer).is_some())
    }

    /// Gives the share of each of so many later peers.
    pub(crate) fn reserve_credit(&mut self, peers: usize) -> usize {
        self.credit.reserve(peers)
    }

    pub(crate) fn release_credit(&mut self, bytes: usize) {
        self.credit.release(bytes);
    }

    /// Makes the channel of a later peer. What it is given must have been reserved.
    pub(crate) fn admit(&mut self, peer: PeerId, Credit { given, taken }: Credit) {
        self.table.remove(peer);
        let make = || Channel::new(peer, Allowance::new(given));
        self.table.get_or_insert_with(peer, make).add_credit(taken);
    }

    /// Frees the closed channel of a later peer, unless a message of its still takes memory.
    pub(crate) fn forget(&mut self, peer: PeerId) -> bool {
        let allowance = &self.open(peer).allowance;
        let (is_empty, size) = (allowance.filled() == 0, allowance.size());
        if is_empty {
            self.credit.release(size);
            self.table.remove(peer);
            self.with_work.retain(|&other| other != peer);
        }
        is_empty
    }

    /// Has a peer served at the next chance.
    pub(crate) fn schedule(&mut self, peer: PeerId) {
        if !std::mem::replace(&mut self.open(peer).is_listed, true) {
            self.with_work.push_back(peer);
        }
    }

    /// How many peers wait to be served.
    #[inline(always)]
    pub(crate) fn scheduled(&self) -> usize {
        self.with_work.len()
    }

    pub(crate) fn next_scheduled(&mut self) -> Option<PeerId> {
        self.with_work.pop_front().inspect(|&peer| self.open(peer).is_listed = false)
    }

    /// Adds to a peer's send queue, and says whether it has one.
    pub(crate) fn enqueue(&mut self, peer: PeerId, entry: Outbound) -> bool {
        let channel = self.open(peer);
        if channel.failure.is_some() {
            return false;
        }
        channel.fast_below = 0;
        channel.queue.push_back(entry);
        self.schedule(peer);
        true
    }

    pub(crate) fn enqueue_control(&mut self, peer: PeerId, control: Control) {
        self.enqueue(peer, Outbound::Control(control, None));
    }

    /// Queues an answer that a request owes, and holds the request until it has left.
    pub(crate) fn enqueue_answer(
        &mut self,
        requests: &mut Requests,
        slot: Slot,
        peer: PeerId,
        control: Control,
    ) {
        if self.enqueue(peer, Outbound::Control(control, Some(slot))) {
            requests.hold(slot);
        }
    }

    /// Books the credit of messages that have been received, and returns it when that is worth a frame.
    #[inline]
    pub(crate) fn consume(&mut self, peer: PeerId, charge: usize) {
        if self.open(peer).consume(charge) {
            self.return_credit(peer);
        }
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn return_credit(&mut self, peer: PeerId) {
        let bytes = self.open(peer).allowance.take_owed();
        if peer != self.roster.me() {
            self.enqueue_control(peer, Control::Credit { bytes });
        }
    }

    /// Takes the credit that a peer with this limit allows all of its job in advance.
    pub(crate) fn take_even_share(&mut self, peer: PeerId, unexpected_limit: usize) {
        if !self.roster.is_later(peer) {
            let share = even_share(unexpected_limit, self.roster.len());
            self.open(peer).add_credit(share);
        }
    }

    /// Gives more credit to a peer that has just made contact.
    pub(crate) fn grant_credit(&mut self, peer: PeerId) {
        self.open(peer);
        let channel = self.table.get_mut(peer).expect("it is open");
        let bytes = self.credit.grant(&mut channel.allowance, self.roster.is_later(peer));
        if bytes != 0 {
            self.enqueue_control(peer, Control::Credit { bytes });
        }
    }

    pub(crate) fn count_bulk_frame(&mut self, peer: PeerId) {
        self.open(peer).progress_offset += 1;
        self.has_had_bulk = true;
    }

    /// Whether a bulk frame has come since the last call.
    pub(crate) fn take_news_of_bulk(&mut self) -> bool {
        std::mem::take(&mut self.has_had_bulk)
    }

    /// The part of `pml.unexpected_limit` that is in use.
    pub(crate) fn unexpected_bytes(&self) -> usize {
        self.table.iter().map(|(_, channel)| channel.allowance.filled()).sum()
    }

    /// Whenever the control lane changes rails, it starts again from the last ack.
    pub(crate) fn set_lanes(&mut self, modules: &Modules, peer: PeerId, lanes: Option<Lanes>) {
        let channel = self.open(peer);
        if channel.failure.is_some() {
            return;
        }
        let control = |lanes: &Option<Lanes>| lanes.as_ref().map(|lanes| lanes.control);
        if control(&lanes) != control(&channel.lanes) {
            channel.replay.rewind();
        }
        channel.port = control(&lanes).map_or(Port::CLOSED, |module| modules[module].port());
        if lanes.as_ref().is_some_and(|lanes| lanes.may_fail) {
            channel.kept = KEPT;
            channel.replay.begin();
        }
        (channel.fast_below, channel.lanes) = (0, lanes);
        if channel.lanes.is_some() {
            self.schedule(peer);
        }
    }

    /// At each notice of a lost rail: sends again all that the peer has not acked, and tells it what
    /// has arrived from it.
    pub(crate) fn resynchronize(&mut self, peer: PeerId) {
        let channel = self.open(peer);
        channel.replay.rewind();
        channel.progress_offset -= 1;
        (channel.fast_below, channel.owes_ack) = (0, true);
        self.schedule(peer);
    }

    /// Stops listening to a peer and sending to it, for good. The requests that its queue held are
    /// for the caller to end.
    pub(crate) fn close(&mut self, peer: PeerId, error: Error) {
        let channel = self.open(peer);
        channel.failure = Some(error);
        (channel.fast_below, channel.port, channel.plain_opening) =
            (0, Port::CLOSED, Opening::NONE);
        (channel.lanes, channel.replay) = (None, Replay::default());
        (channel.queue, channel.awaiting_ack) = Default::default();
    }
}
