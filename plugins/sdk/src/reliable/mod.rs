//! Frames in order, once each, over datagrams that may be lost, repeated, reordered or damaged.
//!
//! A [`Link`] does no I/O and reads no clock. Its owner gives it frames, packets and the time, and
//! sends what it emits:
//!
//! ```text
//! link.push(&mut pool, header, payload);      // a frame to send
//! link.receive(&mut pool, packet, deliver)?;  // a packet that has come
//! link.transmit(&mut pool, now, emit);        // after either, and at `deadline`
//! ```
//!
//! Frames form a stream of bytes (`frames`), which is cut into numbered packets (`packet`). The
//! `receiver` acks them selectively. The `sender` repeats what it finds lost, within the window and
//! by the timers of `congestion`.

mod congestion;
mod frames;
mod packet;
mod pool;
mod receiver;
mod sender;
#[cfg(test)]
mod tests;

pub use packet::Ticket;
pub use pool::Pool;

use frames::Reassembly;
use packet::Body;
use receiver::Receiver;
use sender::{Acks, Emit, Sender};
use std::time::{Duration, Instant};
use weft_abi::Header;

/// The most packets from the oldest that is not acked to the newest that has left.
const WINDOW: usize = 256;
/// Control frames are taken until this many packets wait to leave.
const LONGEST_BACKLOG: usize = 64;

/// What the two ends need not tell each other.
#[derive(Clone, Copy)]
pub struct Limits {
    /// A frame with a longer payload is a fault of the peer's.
    pub longest_payload: usize,
    /// The longest time between two attempts, however long the peer has been quiet.
    pub longest_pause: Duration,
}

/// Why a packet is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    /// It is new, or only an ack.
    First,
    /// It has been sent before.
    Repeat,
}

/// What a packet has turned out to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// The peer's. `transmit` can wait for an answer to be pushed, up to half a millisecond.
    Routine,
    /// The peer's. Call `transmit` now.
    Urgent,
    /// Damaged, or not of this link. It has changed nothing.
    Rejected,
}

/// A place in the stream.
#[derive(Clone, Copy, Default)]
pub struct Mark(u64);

/// One end of a connection.
pub struct Link {
    ours: Ticket,
    theirs: Ticket,
    sender: Sender,
    receiver: Receiver,
    reassembly: Reassembly,
    /// They are applied at `transmit`, so that an answer need not wait for that.
    heard: Option<Acks>,
}

impl Link {
    /// Joins two ends that have swapped their tickets. Its first packet only tries the path.
    pub fn new(ours: Ticket, theirs: Ticket, limits: Limits, now: Instant) -> Self {
        let packet_size = ours.packet_size().min(theirs.packet_size());
        Self {
            ours,
            theirs,
            sender: Sender::new(packet_size, limits.longest_pause, now),
            receiver: Receiver::default(),
            reassembly: Reassembly::new(limits.longest_payload),
            heard: None,
        }
    }

    /// The label of the ticket that a packet claims. Only [`receive`](Self::receive) checks it.
    #[inline]
    pub fn label_of(packet: &[u8]) -> Option<u32> {
        packet::label(packet)
    }

    /// Whether packets have passed in both directions.
    #[inline]
    pub fn is_proven(&self) -> bool {
        self.sender.first() > 0
    }

    /// The longest packet that it makes.
    pub fn packet_size(&self) -> usize {
        self.sender.packet_size()
    }

    /// Makes shorter packets from now on. Those that it has made stay as they are.
    pub fn shrink_packets(&mut self, size: usize) {
        self.sender.set_packet_size(size.clamp(Ticket::SMALLEST_PACKET, self.packet_size()));
    }

    /// How many packets have not left yet.
    #[inline]
    pub fn backlog(&self) -> usize {
        self.sender.backlog()
    }

    /// Whether to `push` another frame. Bulk frames then hold a control frame up by one at most.
    #[inline]
    pub fn has_room(&self, is_bulk: bool) -> bool {
        self.backlog() < if is_bulk { 1 } else { LONGEST_BACKLOG }
    }

    /// Copies a frame, which shares its packets with its neighbours until they leave.
    #[inline]
    pub fn push(&mut self, pool: &mut Pool, header: &Header, payload: &[u8]) -> Mark {
        self.sender.append(pool, &frames::prefix(header, payload.len()));
        self.sender.append(pool, payload);
        Mark(self.sender.end())
    }

    /// Whether all of a frame has been sent once.
    #[inline]
    pub fn has_left(&self, frame: Mark) -> bool {
        self.sent().0 >= frame.0
    }

    /// The end of what has been sent once.
    #[inline]
    pub fn sent(&self) -> Mark {
        Mark(self.sender.end() - self.backlog() as u64)
    }

    /// Whether the peer has acked all before `mark`.
    #[inline]
    pub fn has_arrived(&self, mark: Mark) -> bool {
        self.sender.first() >= mark.0
    }

    /// Takes a packet, and delivers the frames that it completes. An error is the peer's fault, and
    /// ends the link.
    #[inline]
    pub fn receive(
        &mut self,
        pool: &mut Pool,
        packet: &[u8],
        mut deliver: impl FnMut(&Header, &[u8]),
    ) -> Result<Arrival, &'static str> {
        let Some((head, body)) = packet::open(packet, &self.ours) else {
            return Ok(Arrival::Rejected);
        };
        let bytes = match body {
            Body::Data(bytes) => bytes,
            Body::Ack(early) => {
                self.heard = Some(Acks { head, early: Some(*early), is_fresh: true });
                return Ok(Arrival::Urgent);
            }
        };
        let is_routine = self.receiver.is_routine(&head) && !self.sender.is_held_up();
        self.heard = Some(Acks { head, early: None, is_fresh: !is_routine });
        if self.receiver.admit(pool, &head, bytes) {
            self.reassembly.absorb(pool, bytes, &mut deliver)?;
            while let Some(bytes) = self.receiver.take_next() {
                self.reassembly.absorb(pool, &bytes, &mut deliver)?;
                pool.packets.give(bytes);
            }
        }
        Ok(if is_routine { Arrival::Routine } else { Arrival::Urgent })
    }

    /// Emits all that is due and that the window allows.
    #[inline]
    pub fn transmit(
        &mut self,
        pool: &mut Pool,
        now: Instant,
        mut emit: impl FnMut(&[u8], Occasion),
    ) {
        let Self { sender, receiver, theirs, heard, .. } = self;
        sender.date(now);
        heard.take().iter().for_each(|acks| sender.hear(pool, acks, now));
        sender.advance(now, &mut sealing(receiver, theirs, &mut emit));
        if receiver.owes_ack() {
            let (head, early) = receiver.take_ack();
            emit(&packet::ack(head, &early, theirs), Occasion::First);
        }
    }

    /// Emits what the window allows, with no wait for a clock. Call `transmit` next.
    #[inline]
    pub fn transmit_early(&mut self, mut emit: impl FnMut(&[u8], Occasion)) {
        self.sender.send_allowed(&mut sealing(&mut self.receiver, &self.theirs, &mut emit));
    }

    /// After `transmit`: when it next has work, if no frame and no packet comes first.
    #[inline]
    pub fn deadline(&self) -> Option<Instant> {
        self.sender.deadline()
    }

    /// While the peer owes an ack: since when its acks have not moved on.
    pub fn waiting_since(&self) -> Option<Instant> {
        self.sender.waiting_since()
    }
}

#[inline]
fn sealing(
    receiver: &mut Receiver,
    theirs: &Ticket,
    emit: &mut impl FnMut(&[u8], Occasion),
) -> impl Emit {
    move |packet: &mut [u8], head, occasion| {
        packet::seal(packet, receiver.carry_ack(head), theirs);
        emit(packet, occasion);
    }
}

/// Feeds a link any packets, with and without a checksum that fits.
#[cfg(fuzzing)]
pub fn fuzz(data: &[u8]) {
    let (ticket, mut pool, mut now) = (Ticket::with_key(0, 0, 0), Pool::default(), Instant::now());
    let limits = Limits { longest_payload: 4096, longest_pause: Duration::from_millis(100) };
    let mut link = Link::new(ticket, ticket, limits, now);
    let mut rest = data;
    while let Some((&len, after)) = rest.split_first() {
        let packet;
        (packet, rest) = after.split_at(after.len().min(len.into()));
        link.push(&mut pool, &Header { bytes: [len; _] }, packet);
        link.transmit(&mut pool, now, |packet, _| assert!(packet.len() <= Ticket::SMALLEST_PACKET));
        now += Duration::from_micros(u64::from(len) * 20);
        for packet in [packet.to_vec(), packet::with_checksum(packet, &ticket)] {
            let deliver = |_: &Header, payload: &[u8]| assert!(payload.len() <= 4096);
            if link.receive(&mut pool, &packet, deliver).is_err() {
                return;
            }
        }
    }
}
