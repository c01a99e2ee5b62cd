//! Finding out whether a death has blocked this rank's shared-memory queue.
//!
//! A writer claims a place in UCX's queue, copies, and then marks the place full. If it dies in
//! between, the reader waits at that place for ever, and UCX reports nothing. So after a failure
//! a second worker of ours sends the first a message, which queues behind all that the dead wrote.

use crate::ucx::{Link, Ticket, Worker};
use std::time::{Duration, Instant};
use weft_sdk::Label;

/// One probe serves all the failures of this long.
const DELAY: Duration = Duration::from_millis(100);
const ROUND: Duration = Duration::from_millis(5);
const FEWEST_ROUNDS: u32 = 100;

/// The second worker, which is dropped before what it borrows.
struct Scout {
    worker: Worker,
    link: Link,
    loan: Box<(Label, [u8; 4], Ticket)>,
}

impl Scout {
    fn new(target: &Worker) -> Result<Self, String> {
        let mut worker = target.sibling()?;
        // SAFETY: the address is as the worker has just given it.
        let link = unsafe { worker.link(&target.address()?, true) }?;
        let loan = Box::new((Label::NONE, [0; 4], worker.ticket(0)));
        Ok(Self { worker, link, loan })
    }

    fn send(&mut self, number: u32) {
        self.loan.1 = number.to_ne_bytes();
        let (label, number, ticket) = &*self.loan;
        // SAFETY: the loan outlives the worker. Only the arrival matters, so the request is freed.
        drop(unsafe {
            self.worker.send_message(&self.link, bytemuck::bytes_of(label), number, false, ticket)
        });
    }
}

#[derive(Default)]
pub(crate) struct Probe {
    scout: Option<Scout>,
    /// When to send the next message.
    wanted: Option<Instant>,
    /// The numbers of the last message sent, and of the last that arrived.
    sent: u32,
    arrived: u32,
    /// Rounds are counted, not time, since nothing arrives while the program computes.
    idle_rounds: u32,
    next_round: Option<Instant>,
}

impl Probe {
    /// A peer may have died.
    pub(crate) fn want(&mut self) {
        self.wanted.get_or_insert_with(|| Instant::now() + DELAY);
    }

    /// Whether a payload that is neither a frame nor a greeting is the scout's.
    pub(crate) fn recognises(&mut self, payload: &[u8]) -> bool {
        let is_ours = self.is_on_its_way() && payload == self.sent.to_ne_bytes();
        self.arrived += u32::from(is_ours);
        is_ours
    }

    #[inline]
    pub(crate) fn is_on_its_way(&self) -> bool {
        self.arrived < self.sent
    }

    /// When `begin_round` is next needed.
    pub(crate) fn due(&self) -> Option<Instant> {
        if self.is_on_its_way() { self.next_round } else { self.wanted }
    }

    /// Lets the scout work. The caller then lets `target` work, and calls `end_round`.
    pub(crate) fn begin_round(&mut self, target: &Worker) -> Result<(), String> {
        if !self.is_on_its_way() {
            self.wanted = None;
            let scout = match &mut self.scout {
                Some(scout) => scout,
                absent => absent.insert(Scout::new(target)?),
            };
            (self.sent, self.idle_rounds) = (self.sent + 1, 0);
            scout.send(self.sent);
        }
        self.next_round = Some(Instant::now() + ROUND);
        if let Some(scout) = &mut self.scout {
            scout.worker.progress(&mut |_, _| {});
        }
        Ok(())
    }

    /// Whether the queue is blocked: the message has not come in `patience` with nothing to do.
    pub(crate) fn end_round(&mut self, worked: bool, patience: Duration) -> bool {
        self.idle_rounds += u32::from(!worked);
        self.is_on_its_way()
            && self.idle_rounds >= FEWEST_ROUNDS
            && ROUND * self.idle_rounds >= patience
    }
}
