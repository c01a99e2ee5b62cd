//! Dead peers: every request that needs one fails.

use super::{Link, NO_MODULE};
use crate::{
    Error, ErrorKind, Rank,
    engine::{Core, Engine, Stage, detour},
    logging::note,
    protocol::Addressed,
    request::{NO_PEER, State, flag},
};
use weft_abi::raw::STATUS_ABORTED;

pub(crate) fn peer_failed(rank: u32, cause: &str) -> Error {
    Error::new(ErrorKind::PeerFailed, format_args!("rank {rank} has failed: {cause}"))
}

impl Core {
    /// Why an operation that has not been matched never will be.
    pub(crate) fn doom(&self, operation: &Addressed) -> Option<Error> {
        if self.dead.is_empty() {
            return None;
        }
        let failure = |rank| self.peers.get(rank).and_then(|peer| peer.failure.clone());
        let members = self.communicators.members(operation.envelope.context);
        if let Some(error) = failure(operation.peer) {
            Some(error)
        } else if operation.envelope.tag.is_internal() {
            // A collective needs every member, and its survivors must not wait for each other.
            let members = members?;
            self.dead.iter().find(|&&rank| members.includes(rank)).and_then(|&rank| failure(rank))
        } else if operation.peer == Rank::ANY.0 {
            let others = members?.senders.iter().filter(|&rank| rank != self.rank);
            let last = others.map(failure).try_fold(None, |_, error| error.map(Some))??;
            Some(Error::new(
                ErrorKind::PeerFailed,
                format_args!("no rank is left to send to a wildcard receive; {last}"),
            ))
        } else {
            None
        }
    }
}

impl Engine {
    pub(crate) fn declare_dead(&mut self, rank: u32, cause: &str) {
        self.core.peer(rank).failure.get_or_insert_with(|| peer_failed(rank, cause));
        self.bury(rank);
    }

    /// Ends all traffic with a peer whose failure is set.
    pub(crate) fn bury(&mut self, rank: u32) {
        let Some(error) =
            self.core.peer(rank).failure.clone().filter(|_| !self.core.dead.contains(&rank))
        else {
            return;
        };
        if self.stage == Stage::Running {
            note!(Info, "{error}");
            self.timers.first_death.get_or_insert_with(|| error.clone());
        }
        self.core.dead.push(rank);
        self.core.detours |= detour::DEAD_PEERS;
        self.cut_off(rank);
        for slot in self.core.requests.slots() {
            if self.core.requests[slot].peer == rank {
                self.abandon(slot, &error);
            }
            self.fail_if_doomed(slot);
        }
        self.core.wake_listeners();
    }

    /// Closes a peer's endpoints, so that no transport touches a buffer for it again.
    fn cut_off(&mut self, rank: u32) {
        for module in 0..self.modules.len() as u8 {
            self.disconnect(module, rank);
        }
        self.core.abort_pulls(rank, None);
        for entry in self.core.pulls.pending_for(rank, &self.core.requests) {
            self.core.pull_ended(entry, STATUS_ABORTED);
        }
        for slot in self.core.requests.slots() {
            if self.core.requests[slot].peer == rank {
                self.core.withdraw_offers(slot);
            }
        }
        self.deregister_spent();
        let peer = self.core.peer(rank);
        (peer.control, peer.direct, peer.engaged) = (NO_MODULE, Default::default(), true);
        peer.rails.iter_mut().for_each(|rail| rail.link = Link::Gone);
        peer.assembly = None;
        (peer.outbox, peer.replay, peer.awaiting_replay, peer.outflows) = Default::default();
    }

    /// Ends a request whose peer has been cut off, whatever held it.
    pub(crate) fn abandon(&mut self, slot: u32, error: &Error) {
        let request = &mut self.core.requests[slot];
        match request.state {
            State::Settled if request.peer == NO_PEER => {}
            // It has every byte, and only owed an answer.
            State::Settled if !request.has(flag::SEND) => {
                request.holds = 0;
                self.core.settle(slot);
            }
            State::Queued
            | State::Announced
            | State::Sending
            | State::Receiving
            | State::Assembling
            | State::Settled => {
                request.holds = 0;
                request.flags &= !(flag::REVOCABLE | flag::REVOKING);
                self.core.fail(slot, error.clone());
            }
            _ => {}
        }
    }

    /// Ends a request that waits for a match which cannot come.
    pub(crate) fn fail_if_doomed(&mut self, slot: u32) {
        let request = &self.core.requests[slot];
        let state = request.state;
        if !matches!(state, State::Posted | State::Native | State::Queued | State::Announced) {
            return;
        }
        let Some(error) =
            self.core.doom(&Addressed { envelope: request.envelope, peer: request.peer })
        else {
            return;
        };
        self.core.requests.extras(slot).error = Some(error);
        self.cancel_unmatched(slot);
    }
}
