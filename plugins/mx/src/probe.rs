//! Finding out whether a death has blocked this rank's shared-memory queue.
//!
//! A writer claims a place in UCX's queue, copies, and then marks the place full. If it dies in
//! between, the reader waits at that place for ever, and UCX reports nothing. So after a failure
//! a second worker of ours sends the first a message, which queues behind all that the dead wrote.

use crate::{
    endpoint::{CONTROL, Label},
    ucx::{Link, Ticket, Worker},
};
use std::time::{Duration, Instant};
use weft_abi::Header;

/// One probe serves all the failures of this long.
const DELAY: Duration = Duration::from_millis(100);
const ROUND: Duration = Duration::from_millis(5);
const FEWEST_ROUNDS: u32 = 100;

/// The second worker, which is dropped before what it borrows.
struct Scout {
    worker: Worker,
    link: Link,
    loan: Box<(Label, Ticket)>,
}

impl Scout {
    fn new(target: &Worker) -> Result<Self, String> {
        let mut worker = target.sibling()?;
        // SAFETY: the address is as the worker has just given it.
        let link = unsafe { worker.link(&target.address()?, true) }?;
        let loan = Box::new((bytemuck::Zeroable::zeroed(), worker.ticket(0)));
        Ok(Self { worker, link, loan })
    }

    fn send(&mut self, label: Label) {
        self.loan.0 = label;
        let (label, ticket) = (bytemuck::bytes_of(&self.loan.0), &self.loan.1);
        // SAFETY: the loan outlives the worker. Only the arrival matters, so the request is freed.
        drop(unsafe { self.worker.send_message(&self.link, label, &[], false, ticket) });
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

    pub(crate) fn note_arrival(&mut self, label: &Label) {
        self.arrived = self.arrived.max(label.session());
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
    pub(crate) fn begin_round(&mut self, target: &Worker, rank: u32) -> Result<(), String> {
        if !self.is_on_its_way() {
            self.wanted = None;
            let scout = match &mut self.scout {
                Some(scout) => scout,
                absent => absent.insert(Scout::new(target)?),
            };
            (self.sent, self.idle_rounds) = (self.sent + 1, 0);
            scout.send(Label::new(&Header::default(), rank, self.sent, CONTROL, 0));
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
