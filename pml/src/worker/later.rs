//! The processes of other jobs: how they come, how they go, and how their deaths are found.
//!
//! One that leaves says so with its last frame, and is answered with a farewell. It then counts as
//! failed, but spoils no collective. A later peer that has failed is forgotten, and all that was
//! held for it is freed, once no communicator includes it.

use super::Worker;
use crate::{
    Context, Error, ErrorKind, Rank, Result, Tag,
    channel::{Channel, Credit},
    process::{Addressed, Label, PeerId},
    request::{Request, State},
    wire::Control,
};
use std::{collections::BTreeSet, os::fd::OwnedFd};
use weft_abi::raw::TOKEN_LEN;

/// No launcher reports a death to another job. So whoever sees one tells the members of the
/// communicators that it spoils, and those then connect to every member that they may depend on.
#[derive(Default)]
pub(super) struct Deaths {
    /// How many of the worker's failures have been dealt with.
    seen: usize,
    told: BTreeSet<PeerId>,
    has_heard_of_one: bool,
}

fn notice(source: Rank, peer: PeerId) -> Addressed {
    Addressed::among_all(source, Tag::DEATH_AMONG_JOBS, peer)
}

/// Coming.
impl Worker {
    /// A socket from each module that arranges meetings between strangers.
    pub(crate) fn meet(&mut self, token: &[u8; TOKEN_LEN], is_caller: bool) -> Vec<OwnedFd> {
        self.modules.meet(token, is_caller)
    }

    /// Sets memory aside for the unexpected messages of so many peers, and gives each one's share.
    pub(crate) fn reserve_credit(&mut self, peers: usize) -> Result<usize> {
        self.check_open()?;
        let (host, _) = self.protocol.host().ok_or_else(|| {
            let message = "jobs can join only with pml.matching = \"pml\": \
                           a transport's match bits have no room for another job's contexts";
            Error::new(ErrorKind::Unsupported, message)
        })?;
        Ok(host.channels_mut().reserve_credit(peers))
    }

    /// Takes back what was set aside for peers that have not come.
    pub(crate) fn release_credit(&mut self, bytes: usize) {
        if let Some((host, _)) = self.protocol.host() {
            host.channels_mut().release_credit(bytes);
        }
    }

    /// Begins to serve a peer that the directory has admitted.
    pub(crate) fn admit(&mut self, peer: PeerId, credit: Credit) {
        if let Some((host, _)) = self.protocol.host() {
            host.channels_mut().admit(peer, credit);
        }
    }
}

/// Going.
impl Worker {
    /// Whether a communicator other than that of `context` includes one of `peers`.
    pub(crate) fn is_needed_elsewhere(&mut self, context: Context, peers: &[PeerId]) -> bool {
        let others = self.communicators.among_jobs().filter(|&(other, _)| other != context);
        let included: BTreeSet<_> = others.flat_map(|(_, members)| members.peers()).collect();
        peers.iter().any(|peer| included.contains(peer))
    }

    /// Whether a wanted request has begun to move, and has not ended.
    pub(crate) fn is_moving(&self, is_wanted: impl Fn(&Request) -> bool) -> bool {
        let is_moving = |state: State| match state {
            State::Posted | State::Offloaded => false,
            state => state.is_in_transit() || state == State::Chained,
        };
        self.protocol.requests.iter().any(|it| is_moving(it.state()) && is_wanted(it))
    }

    /// Ends the connection with a peer that does the same.
    pub(crate) fn part_from(&mut self, peer: PeerId) {
        let channel = self.protocol.host().and_then(|(host, _)| host.channels().get(peer));
        match channel.is_some_and(|channel| channel.has_had_contact()) {
            true => self.take_leave_of(peer),
            false => self.fail_peer(peer, Label::GONE.left()),
        }
    }

    /// Ends the connection with a peer, once that has all that was sent to it.
    pub(crate) fn take_leave_of(&mut self, peer: PeerId) {
        if let Some((host, _)) = self.protocol.host().filter(|_| self.directory.is_peer(peer)) {
            self.rails.expect_loss(peer);
            host.channels_mut().enqueue_control(peer, Control::Leaving);
            self.do_pending_work();
        }
    }

    /// Whether `peer` will get all that was sent to it, even if this process ends now.
    pub(crate) fn has_delivered_all_to(&mut self, peer: PeerId) -> bool {
        let channel = self.protocol.host().and_then(|(host, _)| host.channels().get(peer));
        channel.is_none_or(Channel::has_delivered_all)
    }

    /// Whether nothing connects this process with `peer` any more.
    pub(crate) fn has_parted_from(&self, peer: PeerId) -> bool {
        self.is_closed() || self.failures().of(peer).is_some() || !self.directory.is_peer(peer)
    }

    /// What becomes the error of a later peer that fails with `error`. One that leaves is answered.
    pub(super) fn end_of_later_peer(&mut self, peer: PeerId, error: Error) -> Error {
        self.directory.later().note_end(peer);
        if let (Some((host, _)), Some(rail)) = (self.protocol.host(), self.rails.control(peer))
            && error.is_departure()
        {
            host.bid_farewell(&mut self.modules, rail, peer);
        }
        // One that has not waited for the answer may be reported gone before its leave is dealt with.
        let channel = self.protocol.host().and_then(|(host, _)| host.channels().get(peer));
        let has_left = channel.and_then(Channel::failure).unwrap_or(&error).is_departure();
        match has_left || self.rails.expects_loss(peer) {
            true => self.directory.label(peer).left(),
            false => Error::new(error.kind(), self.directory.relabel(&error.to_string())),
        }
    }

    /// The later peers that some communicator includes.
    pub(super) fn later_peers_in_use(&self) -> BTreeSet<PeerId> {
        let members = self.communicators.among_jobs().flat_map(|(_, members)| members.peers());
        members.filter(|&peer| self.directory.roster().is_later(peer)).collect()
    }

    /// Connects to those of `peers` that no communicator includes any more. Nothing will wait for
    /// them, so their death would never show otherwise.
    pub(super) fn watch_unused(&mut self, peers: &BTreeSet<PeerId>) {
        peers.difference(&self.later_peers_in_use()).for_each(|&peer| self.engage(peer));
    }

    /// Frees all that is held for the later peers that have failed, and that nothing names.
    pub(super) fn forget_later_peers(&mut self) {
        let (roster, failed) = (self.directory.roster(), self.protocol.failures.iter());
        let mut unused: BTreeSet<_> =
            failed.map(|(peer, _)| peer).filter(|&peer| roster.is_later(peer)).collect();
        if unused.is_empty() {
            return;
        }
        self.later_peers_in_use().iter().for_each(|peer| _ = unused.remove(peer));
        // No report about them may wait, since their numbers will be other peers'.
        self.do_pending_work();
        for peer in unused {
            if self.protocol.host().is_some_and(|(host, _)| host.forget(peer)) {
                let _addresses = self.directory.withdraw(peer.index());
                for module in self.modules.ids() {
                    self.modules.disconnect(module, peer, &mut self.protocol);
                }
                self.rails.forget(peer);
                self.protocol.failures.forget(peer);
                self.deaths.told.remove(&peer);
            }
        }
    }
}

/// Dying.
impl Worker {
    /// Acts on the failures since the last call.
    pub(super) fn follow_up_failures(&mut self) {
        let failures = &self.protocol.failures;
        let seen = std::mem::replace(&mut self.deaths.seen, failures.count());
        if seen == failures.count() {
            return;
        }
        let deaths = failures.since(seen).filter(|(_, error)| !error.is_departure());
        let dead: BTreeSet<_> = deaths.map(|(peer, _)| peer).collect();
        let all = self.communicators.among_jobs().map(|(_, members)| members);
        let spoilt = all.filter(|members| members.peers().any(|peer| dead.contains(&peer)));
        let members: BTreeSet<_> = spoilt.flat_map(|members| members.peers()).collect();
        for peer in members {
            if self.directory.is_peer(peer) && self.deaths.told.insert(peer) {
                // It fails only if Weft is closed or out of requests, which the program will see.
                let _ = self.send_notice(notice(Rank(0), peer), Vec::new());
            }
        }
        self.forget_later_peers();
    }

    /// The peers to connect to, so that none of `operations` waits for ever for a dead one.
    pub(super) fn peers_to_watch(
        &mut self,
        operations: &[Addressed],
        has_wildcard: bool,
    ) -> Vec<PeerId> {
        if self.communicators.among_jobs().next().is_none() {
            return Vec::new();
        }
        while let Ok(Some((_, message))) = self.claim(notice(Rank::ANY, PeerId::ANY)) {
            self.discard_claimed(message);
            self.deaths.has_heard_of_one = true;
        }
        let (roster, failures) = (self.directory.roster(), &self.protocol.failures);
        let is_live = |&peer: &PeerId| roster.is_later(peer) && failures.of(peer).is_none();
        let mut watched = Vec::new();
        for (context, members) in self.communicators.among_jobs() {
            let is_collective = |Addressed { envelope, .. }: &Addressed| {
                envelope.context.family() == context && envelope.tag.is_internal()
            };
            if self.deaths.has_heard_of_one && operations.iter().any(is_collective) {
                watched.extend(members.peers());
            } else if has_wildcard {
                // A wildcard can be matched for as long as one sender lives.
                watched.extend(members.senders().peers().find(is_live));
            }
        }
        watched
    }
}
