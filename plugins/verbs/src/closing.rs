//! Destroying queue pairs without losing buffers of the shared receive queue.
//!
//! A pair may hold a buffer that it took for a half-received frame. Once halted, it gives that
//! back as a completion, and then the card raises `IBV_EVENT_QP_LAST_WQE_REACHED`. So a pair
//! outlives its endpoint until that event.

use crate::{
    endpoint::{Endpoint, Way},
    module::Rail,
    pool::Purpose,
};
use std::time::{Duration, Instant};

/// Some providers never raise the event.
const LONGEST_DRAIN: Duration = Duration::from_millis(200);
/// The host waits for this one, which takes a card microseconds.
const LONGEST_FLUSH: Duration = Duration::from_millis(5);

/// An endpoint that the host is done with.
pub(crate) struct Closing {
    endpoint: Endpoint,
    deadline: Instant,
}

impl Rail {
    /// Halts the endpoint, and gives the tokens of its unfinished transfers, whose memory the
    /// card no longer touches.
    pub(crate) fn retire(&mut self, peer: u32, endpoint: Endpoint) -> Vec<u64> {
        // A greeting that still waits for its route must not name a later pair.
        if let Some(Way::Sought(greeting)) = self.contacts.get_mut(peer).map(|it| &mut it.way) {
            *greeting = None;
        }
        let tokens: Vec<_> = endpoint.receipts.iter().filter_map(|receipt| receipt.token).collect();
        endpoint.pair.halt();
        let flushed = self.await_transfers(&endpoint, tokens.len());
        self.discard_completions(endpoint.number);
        // Only destroying a pair takes the host's memory from a card that does not give it back.
        if endpoint.joined && flushed {
            self.closing.push(Closing { endpoint, deadline: Instant::now() + LONGEST_DRAIN });
        } else {
            self.destroy(endpoint);
        }
        tokens
    }

    /// Whether the card has ended all `count` transfers of a halted endpoint.
    fn await_transfers(&mut self, endpoint: &Endpoint, count: usize) -> bool {
        let deadline = Instant::now() + LONGEST_FLUSH;
        loop {
            let late = Instant::now() >= deadline;
            self.poll_all();
            let ended = self.backlog.iter().filter(|completion| {
                completion.qp_num == endpoint.number
                    && matches!(Purpose::of(completion.wr_id()), Purpose::Transfer(_))
            });
            let flushed = endpoint.failed_transfers + ended.count() >= count;
            if flushed || late {
                return flushed;
            }
        }
    }

    /// The card has raised the event for this pair, which may have failed before it was retired.
    pub(crate) fn note_drained(&mut self, number: u32) {
        let live = self.owner_of(number).and_then(|peer| self.endpoints.get_mut(peer));
        let mut closing = self.closing.iter_mut().map(|closing| &mut closing.endpoint);
        if let Some(endpoint) = live.or_else(|| closing.find(|it| it.number == number)) {
            endpoint.drained = true;
        }
    }

    /// When `reap` next has something to do.
    pub(crate) fn next_reaping(&self) -> Option<Instant> {
        let due = |it: &Closing| if it.endpoint.drained { Instant::now() } else { it.deadline };
        self.closing.iter().map(due).min()
    }

    /// Destroys the pairs that have drained or waited long enough, and says if there were any.
    pub(crate) fn reap(&mut self, now: Instant) -> bool {
        let is_due = |closing: &mut Closing| closing.endpoint.drained || closing.deadline <= now;
        let due: Vec<_> = self.closing.extract_if(.., is_due).collect();
        let worked = !due.is_empty();
        for Closing { endpoint, .. } in due {
            self.counts.pairs_drained += u64::from(endpoint.drained);
            self.counts.pairs_timed_out += u64::from(!endpoint.drained);
            self.destroy(endpoint);
        }
        worked
    }

    fn destroy(&mut self, endpoint: Endpoint) {
        let number = endpoint.number;
        // Some providers drop a pair's completions with it.
        self.poll_all();
        self.sender.destroy(endpoint);
        // Others keep them, and a later pair may get the same number.
        self.poll_all();
        self.discard_completions(number);
    }

    /// Drops a pair's completions from the backlog, and posts their buffers again.
    fn discard_completions(&mut self, number: u32) {
        for completion in self.backlog.extract_if(.., |completion| completion.qp_num == number) {
            if let Purpose::Receive(buffer) = Purpose::of(completion.wr_id()) {
                self.spent.push(buffer);
            }
        }
        self.replenish();
    }
}
