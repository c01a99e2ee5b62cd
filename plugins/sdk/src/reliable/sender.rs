//! Keeping packets until they are acked, and finding those that are lost.
//!
//! As in QUIC, only an ack of a later transmission shows a loss. Silence shows none, since the peer
//! may be computing: it brings one packet again, ever less often, and leaves the window alone.

use super::{
    Occasion, Pool, WINDOW,
    congestion::{RoundTrip, Window},
    packet::{Early, HEAD_LEN, Head, Kind},
};
use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

/// A packet that this many later ones have overtaken is lost.
const OVERTAKEN: u64 = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Unsent,
    /// It gets its time at the next `advance`.
    Flying {
        stamp: u64,
        since: Option<Instant>,
    },
    Lost,
    Arrived,
}

struct Packet {
    /// Room for the head, and then a piece of the stream.
    bytes: Vec<u8>,
    state: State,
}

/// Seals and sends a packet.
pub(super) trait Emit: FnMut(&mut [u8], Head, Occasion) {}
impl<F: FnMut(&mut [u8], Head, Occasion)> Emit for F {}

/// What a packet of the peer's has said of ours.
pub(super) struct Acks {
    pub(super) head: Head,
    pub(super) early: Option<Early>,
    /// It has only just come, and so measures a round trip.
    pub(super) is_fresh: bool,
}

pub(super) struct Sender {
    /// From the oldest that is not acked.
    packets: VecDeque<Packet>,
    /// The number of that one.
    first: u64,
    /// How many of them have left, and how many of those are flying or lost.
    sent: usize,
    flying: usize,
    lost: usize,
    packet_size: usize,
    last_stamp: u64,
    /// The latest stamps that have been given their time, and that the peer has seen.
    dated: u64,
    echoed: u64,
    /// Packets in flight that have left since an ack was last asked for.
    unasked: usize,
    window: Window,
    round_trip: RoundTrip,
    /// When the oldest overtaken packet will count as lost.
    loss_deadline: Option<Instant>,
    /// The time of the latest transmission or ack, and the timeouts since an ack.
    last_active: Instant,
    timeouts: u32,
    longest_pause: Duration,
    first_since: Option<Instant>,
}

impl Sender {
    pub(super) fn new(packet_size: usize, longest_pause: Duration, now: Instant) -> Self {
        Self {
            packets: [Packet { bytes: vec![0; HEAD_LEN], state: State::Unsent }].into(),
            first: 0,
            sent: 0,
            flying: 0,
            lost: 0,
            packet_size,
            last_stamp: 0,
            dated: 0,
            echoed: 0,
            unasked: 0,
            window: Window::new(),
            round_trip: RoundTrip::new(),
            loss_deadline: None,
            last_active: now,
            timeouts: 0,
            longest_pause,
            first_since: None,
        }
    }

    pub(super) fn packet_size(&self) -> usize {
        self.packet_size
    }

    pub(super) fn set_packet_size(&mut self, size: usize) {
        self.packet_size = size;
    }

    /// The number of the oldest packet that is not acked.
    #[inline]
    pub(super) fn first(&self) -> u64 {
        self.first
    }

    /// As if so many packets had passed.
    #[cfg(test)]
    pub(super) fn skip(&mut self, count: u64) {
        (self.first, self.last_stamp, self.dated, self.echoed) = (count, count, count, count);
    }

    #[inline]
    pub(super) fn backlog(&self) -> usize {
        self.packets.len() - self.sent
    }

    /// The number after the newest packet's.
    #[inline]
    pub(super) fn end(&self) -> u64 {
        self.first + self.packets.len() as u64
    }

    pub(super) fn waiting_since(&self) -> Option<Instant> {
        self.first_since
    }

    /// Adds to the stream.
    #[inline]
    pub(super) fn append(&mut self, pool: &mut Pool, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            match self.packets.back_mut() {
                Some(Packet { bytes: packet, state: State::Unsent })
                    if packet.len() < self.packet_size =>
                {
                    let piece;
                    (piece, bytes) =
                        bytes.split_at(bytes.len().min(self.packet_size - packet.len()));
                    packet.extend_from_slice(piece);
                }
                _ => {
                    let mut packet = pool.packets.take(self.packet_size);
                    packet.extend_from_slice(&[0; HEAD_LEN]);
                    self.packets.push_back(Packet { bytes: packet, state: State::Unsent });
                }
            }
        }
    }

    #[inline]
    pub(super) fn deadline(&self) -> Option<Instant> {
        let timeout = || {
            let pause = self.round_trip.timeout() * (1 << self.timeouts.min(16));
            self.last_active + pause.min(self.longest_pause)
        };
        self.loss_deadline.or_else(|| (self.sent > 0).then(timeout))
    }

    /// Whether an ack could let a packet leave.
    #[inline]
    pub(super) fn is_held_up(&self) -> bool {
        self.lost + self.backlog() > 0
    }

    /// Gives `emit` each packet that the window lets leave, to seal and to send.
    #[inline]
    pub(super) fn send_allowed(&mut self, emit: &mut impl Emit) {
        let mut index = 0;
        while self.lost > 0 && self.flying < self.window.size() {
            if self.packets[index].state == State::Lost {
                self.send(index, emit);
            }
            index += 1;
        }
        while self.sent < self.packets.len().min(WINDOW) && self.flying < self.window.size() {
            self.sent += 1;
            self.send(self.sent - 1, emit);
        }
    }

    /// Runs the timers, and sends what is then allowed.
    #[inline]
    pub(super) fn advance(&mut self, now: Instant, emit: &mut impl Emit) {
        if self.deadline().is_some_and(|due| due <= now) {
            if self.loss_deadline.is_some() {
                self.find_losses(now);
            } else {
                self.timeouts += 1;
                self.send(0, emit);
            }
        }
        self.send_allowed(emit);
        self.date(now);
    }

    /// Gives this time to the packets that have left since the last call.
    #[inline]
    pub(super) fn date(&mut self, now: Instant) {
        let fresh =
            (self.last_stamp - std::mem::replace(&mut self.dated, self.last_stamp)) as usize;
        if fresh == 0 {
            return;
        }
        let undated =
            self.packets.range_mut(..self.sent).rev().filter_map(|it| match &mut it.state {
                State::Flying { since: since @ None, .. } => Some(since),
                _ => None,
            });
        undated.take(fresh).for_each(|since| *since = Some(now));
        self.last_active = now;
        self.first_since.get_or_insert(now);
    }

    #[inline]
    fn send(&mut self, index: usize, emit: &mut impl Emit) {
        self.last_stamp += 1;
        let before = self.change(index, State::Flying { stamp: self.last_stamp, since: None });
        let occasion = if before == State::Unsent { Occasion::First } else { Occasion::Repeat };
        // A few acks a window keep it moving. An exchange of single packets needs none.
        self.unasked = self.flying.min(self.unasked + 1);
        let is_urgent = occasion == Occasion::Repeat
            || self.first == 0
            || self.unasked >= (self.window.size() / 4).max(4)
            || self.flying >= self.window.size();
        if is_urgent {
            self.unasked = 0;
        }
        let head = Head {
            kind: if is_urgent { Kind::Urgent } else { Kind::Data },
            number: (self.first + index as u64) as u32,
            stamp: self.last_stamp as u32,
            ..Head::default()
        };
        emit(&mut self.packets[index].bytes, head, occasion);
    }

    /// Gives the state that the packet had.
    #[inline]
    fn change(&mut self, index: usize, state: State) -> State {
        let before = std::mem::replace(&mut self.packets[index].state, state);
        let is_flying = |state| usize::from(matches!(state, State::Flying { .. }));
        self.flying = self.flying + is_flying(state) - is_flying(before);
        self.lost =
            self.lost + usize::from(state == State::Lost) - usize::from(before == State::Lost);
        before
    }

    /// Applies the acks of a packet. Those of one that has been overtaken are passed over.
    #[inline]
    pub(super) fn hear(&mut self, pool: &mut Pool, acks: &Acks, now: Instant) {
        let Acks { head, early, is_fresh } = acks;
        let in_order = head.ack.wrapping_sub(self.first as u32) as usize;
        let age = u64::from((self.last_stamp as u32).wrapping_sub(head.echo));
        let Some(echo) = self.last_stamp.checked_sub(age).filter(|_| in_order <= self.sent) else {
            return;
        };
        let (was_flying, is_news) = (self.flying, echo > self.echoed);
        self.echoed = self.echoed.max(echo);
        let timed = is_fresh.then_some(echo);
        for _ in 0..in_order {
            self.note_arrival(0, timed, now);
            self.packets.pop_front().into_iter().for_each(|packet| pool.packets.give(packet.bytes));
            (self.first, self.sent) = (self.first + 1, self.sent - 1);
            self.first_since = (self.sent > 0).then_some(now);
        }
        if let Some(early) = early {
            (1..self.sent)
                .filter(|ahead| early[ahead / 8] >> (ahead % 8) & 1 != 0)
                .for_each(|ahead| self.note_arrival(ahead, timed, now));
        }
        if self.flying < was_flying {
            self.window.grow(was_flying - self.flying, was_flying, echo);
            (self.last_active, self.timeouts) = (now, 0);
        }
        if self.sent == 0 {
            self.loss_deadline = None;
        } else if is_news && self.may_have_losses() {
            self.find_losses(now);
        }
    }

    #[inline]
    fn note_arrival(&mut self, index: usize, timed: Option<u64>, now: Instant) {
        if let State::Flying { stamp, since: Some(since) } = self.change(index, State::Arrived)
            && Some(stamp) == timed
        {
            self.round_trip.add(now.saturating_duration_since(since));
        }
    }

    /// Not if the packets have left once each, in order, and all after the echoed one.
    #[inline]
    fn may_have_losses(&self) -> bool {
        self.last_stamp - self.echoed != self.sent as u64
            || !matches!(self.packets[0].state, State::Flying { stamp, .. } if stamp == self.echoed + 1)
    }

    fn find_losses(&mut self, now: Instant) {
        self.loss_deadline = None;
        for index in 0..self.sent {
            let State::Flying { stamp, since: Some(since) } = self.packets[index].state else {
                continue;
            };
            if stamp >= self.echoed {
                continue;
            }
            let due = since + self.round_trip.reordering_limit();
            if stamp + OVERTAKEN <= self.echoed || due <= now {
                self.change(index, State::Lost);
                self.window.shrink(stamp, self.last_stamp);
            } else {
                self.loss_deadline = Some(self.loss_deadline.map_or(due, |other| other.min(due)));
            }
        }
    }
}
