//! Offload mode: the host's tagged operations on the provider's.
//!
//! Each message is one short tagged message. That of a long or synchronous send only offers it
//! (`rendezvous`), since providers differ in what a truncation, a death or a flood does to theirs.
//!
//! The provider matches the receives that it has room for. Behind them a *pull*, a receive of
//! anything, brings the unmatched messages here in their order. That serves probes, the receives
//! that the provider has no room for, and senders whom its unexpected messages would block. While
//! a pull is posted, new receives wait here, so that none is ever behind it.
//!
//! Where the provider's matching cannot be relied on, the messages come in frames, and all wait here.

mod credit;
mod message;
mod queue;
mod rendezvous;
mod send;

pub(crate) use credit::Credit;
pub(crate) use message::{BUFFER_SIZE, Message};

use crate::{
    fabric::{Code, Completion, Facts},
    module::Port,
    slots::Task,
};
use queue::Queue;
use rendezvous::Rendezvous;
use slab::Slab;
use std::collections::VecDeque;
use weft_sdk::{Status, TagMatch, Upcalls, raw::Tagged};

/// Providers search their receives one by one, and each takes a buffer of ours.
const MOST_POSTED: usize = 256;
/// However busy the provider is, one thorough poll in so many posts a pull.
const PULL_EVERY: u32 = 16;

/// A receive of the host's, whose buffer is lent until its completion.
#[derive(Clone, Copy)]
pub(crate) struct Receive(Tagged);

impl Receive {
    /// # Safety
    /// The buffer must stay writable until the receive has had its answer or its completion.
    #[inline]
    pub(crate) unsafe fn new(message: &Tagged) -> Self {
        Self(*message)
    }

    /// Stores as much of `bytes` as fits at `offset`.
    #[inline]
    fn store(&self, offset: usize, bytes: &[u8]) {
        let len = bytes.len().min(self.0.len.saturating_sub(offset));
        if len > 0 {
            // SAFETY: the range lies in the buffer, which is lent.
            unsafe { self.0.data.add(offset).copy_from_nonoverlapping(bytes.as_ptr(), len) }
        }
    }

    #[inline]
    fn status_for(&self, len: usize) -> Status {
        if len <= self.0.len { Status::Done } else { Status::Truncated }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pull {
    Off,
    /// In the slot of this number.
    Posted(usize),
    Cancelling,
}

pub(crate) struct Offload {
    /// How many receives the provider has, and may have.
    posted: usize,
    most_posted: usize,
    pull: Pull,
    wants_pull: bool,
    thorough_polls: u32,
    /// Receives that are later than all of the provider's.
    waiting: Queue<Receive>,
    /// Messages that are earlier than all that the provider holds.
    unexpected: Queue<Vec<u8>>,
    claimed: Slab<Vec<u8>>,
    rendezvous: Rendezvous,
    /// Completions that the host has yet to hear of.
    ended: VecDeque<(u64, Status, TagMatch)>,
}

impl Offload {
    pub(crate) fn new(facts: &Facts) -> Self {
        let (waiting, unexpected, claimed, rendezvous, ended) = Default::default();
        let most_posted = if facts.matches_reliably() {
            (facts.most_receives / 4).clamp(1, MOST_POSTED)
        } else {
            0
        };
        Self {
            posted: 0,
            most_posted,
            pull: Pull::Off,
            wants_pull: false,
            thorough_polls: 0,
            waiting,
            unexpected,
            claimed,
            rendezvous,
            ended,
        }
    }

    #[inline]
    fn uses_frames(&self) -> bool {
        self.most_posted == 0
    }

    pub(crate) fn owes_upcalls(&self) -> bool {
        !self.ended.is_empty()
    }

    pub(crate) fn has_work(&self) -> bool {
        let must_post = self.pull == Pull::Off && (self.wants_pull || !self.waiting.is_empty());
        (must_post && !self.uses_frames()) || self.owes_upcalls() || self.rendezvous.has_work()
    }
}

impl Port {
    #[inline(always)]
    pub(crate) fn receive_tagged(
        &mut self,
        receive: Receive,
        claim: u64,
        found: &mut TagMatch,
    ) -> Status {
        let it = &mut self.offload;
        it.wants_pull = false;
        if claim == 0
            && it.pull == Pull::Off
            && it.unexpected.is_empty()
            && it.waiting.is_empty()
            && self.post_receive(receive)
        {
            return Status::Pending;
        }
        self.receive_here(receive, claim, found)
    }

    #[inline(never)]
    fn receive_here(&mut self, receive: Receive, claim: u64, found: &mut TagMatch) -> Status {
        let Offload { unexpected, claimed, waiting, .. } = &mut self.offload;
        let message = match claim.checked_sub(1) {
            Some(claim) => claimed.try_remove(claim as usize),
            None => unexpected
                .find(receive.0.bits, receive.0.mask)
                .map(|place| unexpected.remove(place)),
        };
        if let Some(bytes) = message {
            self.counts.matched_by_plugin += 1;
            return self.consume(receive, &bytes, found);
        }
        waiting.push(receive.0.bits, receive.0.mask, receive);
        self.balance();
        Status::Pending
    }

    #[inline(always)]
    fn post_receive(&mut self, receive: Receive) -> bool {
        let is_posted = self.offload.posted < self.offload.most_posted
            && self.post_tagged((receive.0.bits, receive.0.mask), Task::Posted(receive)).is_some();
        self.offload.posted += usize::from(is_posted);
        is_posted
    }

    #[inline(always)]
    fn post_tagged(&mut self, pattern: (u64, u64), task: Task) -> Option<usize> {
        let number = self.slots.next(&mut self.nic)?;
        let slot = &mut self.slots[number];
        // SAFETY: the slot is occupied until the completion.
        unsafe { self.nic.receive(Some(pattern), slot.local(BUFFER_SIZE), &slot.context) }.ok()?;
        self.slots.occupy(task);
        Some(number)
    }

    /// Hands the waiting receives to the provider where that is possible, and pulls where not.
    fn balance(&mut self) {
        let it = &mut self.offload;
        match it.pull {
            _ if it.uses_frames() => {}
            Pull::Off => {
                while let Some((place, &receive)) = self.offload.waiting.first()
                    && self.post_receive(receive)
                {
                    self.offload.waiting.remove(place);
                }
                if self.offload.wants_pull || !self.offload.waiting.is_empty() {
                    self.offload.pull =
                        self.post_tagged((0, 0), Task::Pull).map_or(Pull::Off, Pull::Posted);
                }
            }
            Pull::Posted(number)
                if !it.wants_pull
                    && !it.waiting.is_empty()
                    && it.posted + it.waiting.len() <= it.most_posted =>
            {
                it.pull = Pull::Cancelling;
                self.nic.cancel(&self.slots[number].context);
            }
            Pull::Posted(_) | Pull::Cancelling => {}
        }
        if self.offload.has_work() {
            self.endpoints.set_other_work(true);
        }
    }

    pub(crate) fn want_pull(&mut self) {
        self.offload.wants_pull = true;
        self.balance();
    }

    /// The provider has ended one of the host's receives.
    #[inline(always)]
    pub(crate) fn matched(
        &mut self,
        receive: Receive,
        Completion { number, outcome }: Completion,
        upcalls: &mut Upcalls<'_>,
    ) {
        let (buffer, mut found) =
            (std::mem::take(&mut self.slots[number].buffer), TagMatch::default());
        let status = match outcome {
            Ok(len) => {
                let bytes = buffer.get(..len).unwrap_or_default();
                self.count_taken(bytes);
                self.consume(receive, bytes, &mut found)
            }
            Err(Code::CANCELLED) => Status::Cancelled,
            Err(_) => Status::Aborted,
        };
        self.slots[number].buffer = buffer;
        self.slots.vacate(number);
        self.offload.posted -= 1;
        self.counts.matched_by_provider += u64::from(outcome.is_ok());
        if status != Status::Pending {
            upcalls.tagged_completed(receive.0.token, status, &found);
        }
    }

    /// The pull has ended, with a message or cancelled.
    #[inline(never)]
    pub(crate) fn pulled(&mut self, Completion { number, outcome }: Completion) {
        let buffer = std::mem::take(&mut self.slots[number].buffer);
        outcome
            .ok()
            .and_then(|len| buffer.get(..len))
            .into_iter()
            .for_each(|bytes| self.match_here(bytes));
        self.slots[number].buffer = buffer;
        self.slots.vacate(number);
        self.offload.pull = Pull::Off;
        self.balance();
    }

    /// Takes in a message that the provider has not matched.
    fn match_here(&mut self, bytes: &[u8]) {
        if let Some((bits, _)) = Message::parse(bytes) {
            self.count_taken(bytes);
            match self.offload.waiting.find(bits, u64::MAX) {
                Some(place) => {
                    let (receive, mut found) =
                        (self.offload.waiting.remove(place), TagMatch::default());
                    self.counts.matched_by_plugin += 1;
                    match self.consume(receive, bytes, &mut found) {
                        Status::Pending => {}
                        status => self.end_later(receive.0.token, status, found),
                    }
                }
                None => self.offload.unexpected.push(bits, u64::MAX, bytes.to_vec()),
            }
        }
    }

    /// Gives a receive the message that it has matched.
    #[inline(always)]
    fn consume(&mut self, receive: Receive, bytes: &[u8], found: &mut TagMatch) -> Status {
        let Some((bits, message)) = Message::parse(bytes) else { return Status::Aborted };
        *found = TagMatch { bits, len: message.len(), claim: 0 };
        match message {
            Message::Whole(data) => {
                receive.store(0, data);
                receive.status_for(data.len())
            }
            Message::Offered(offer, data) => Message::sender(bytes)
                .map_or(Status::Aborted, |peer| self.accept(peer, receive, *found, &offer, data)),
        }
    }

    fn end_later(&mut self, token: u64, status: Status, found: TagMatch) {
        self.offload.ended.push_back((token, status, found));
        self.endpoints.set_other_work(true);
    }

    pub(crate) fn probe(&mut self, bits: u64, mask: u64, claim: bool) -> Option<TagMatch> {
        if self.offload.unexpected.find(bits, mask).is_none() {
            self.want_pull();
            self.catch_up();
        }
        let Offload { unexpected, claimed, .. } = &mut self.offload;
        let place = unexpected.find(bits, mask)?;
        let (bits, len) =
            Message::parse(unexpected.get(place)).map(|(bits, it)| (bits, it.len()))?;
        let claim = if claim { claimed.insert(unexpected.remove(place)) as u64 + 1 } else { 0 };
        Some(TagMatch { bits, len, claim })
    }

    /// Takes in what the provider holds for a pull. Senders may never pause.
    fn catch_up(&mut self) {
        let _ = (0..4096).find(|_| self.offload.uses_frames() || !self.poll_quietly());
    }

    /// Only a receive that is not matched is cancelled. Anything else ends as it would have.
    pub(crate) fn cancel(&mut self, token: u64) {
        if !self.offload.waiting.is_empty() {
            self.catch_up();
        }
        if let Some(place) = self.offload.waiting.position(|receive| receive.0.token == token) {
            self.offload.waiting.remove(place);
            return self.end_later(token, Status::Cancelled, TagMatch::default());
        }
        for number in
            self.slots.select(|task| matches!(task, Task::Posted(it) if it.0.token == token))
        {
            self.nic.cancel(&self.slots[number].context);
        }
    }

    /// Says whether there was work.
    pub(crate) fn advance_offload(&mut self, upcalls: &mut Upcalls<'_>, thorough: bool) -> bool {
        if thorough {
            let it = &mut self.offload;
            it.thorough_polls = it.thorough_polls.wrapping_add(1);
            it.wants_pull |= !std::mem::take(&mut self.is_active)
                || it.thorough_polls.is_multiple_of(PULL_EVERY);
        }
        self.balance();
        self.advance_rendezvous() | self.report_ended(upcalls)
    }

    fn report_ended(&mut self, upcalls: &mut Upcalls<'_>) -> bool {
        let any = self.offload.owes_upcalls();
        for (token, status, found) in self.offload.ended.drain(..) {
            upcalls.tagged_completed(token, status, &found);
        }
        any
    }

    /// Ends all that needs `peer` or, once the provider's endpoint is shut, anyone.
    pub(crate) fn abort_tagged(&mut self, peer: u32, upcalls: &mut Upcalls<'_>) {
        let sends =
            self.endpoints.get_mut(peer).map(|endpoint| std::mem::take(&mut endpoint.sends));
        let mut tokens: Vec<_> = sends.iter().flatten().map(|(message, _)| message.token).collect();
        if self.is_shut {
            for number in self.slots.select(|task| matches!(task, Task::Posted(_))) {
                if let Task::Posted(receive) =
                    std::mem::replace(&mut self.slots[number].task, Task::None)
                {
                    tokens.push(receive.0.token);
                }
            }
            while let Some((place, _)) = self.offload.waiting.first() {
                tokens.push(self.offload.waiting.remove(place).0.token);
            }
        }
        tokens
            .into_iter()
            .for_each(|token| self.end_later(token, Status::Aborted, TagMatch::default()));
        self.abort_rendezvous(peer);
        self.report_ended(upcalls);
    }
}
