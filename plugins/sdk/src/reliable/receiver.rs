//! Putting packets in order, and saying which have come.

use super::{
    Pool, WINDOW,
    packet::{Early, Head, Kind},
};
use std::collections::VecDeque;

#[derive(Default)]
pub(super) struct Receiver {
    /// The number of the packet that is next in turn.
    next: u32,
    /// From that one on, those that have come. It is empty unless there is a gap.
    early: VecDeque<Option<Vec<u8>>>,
    highest_stamp: u32,
    /// The same, when there last was no gap. Data has no room for the acks beyond one.
    plain_stamp: u32,
    owes_ack: bool,
}

impl Receiver {
    /// As if so many packets had passed.
    #[cfg(test)]
    pub(super) fn skip(&mut self, count: u32) {
        (self.next, self.highest_stamp, self.plain_stamp) = (count, count, count);
    }

    /// Whether the ack of this packet can wait for one to ride on.
    #[inline]
    pub(super) fn is_routine(&self, head: &Head) -> bool {
        head.kind == Kind::Data && head.number == self.next && self.early.is_empty()
    }

    /// Says whether a packet is the next one. An early one is kept for `take_next`.
    #[inline]
    pub(super) fn admit(&mut self, pool: &mut Pool, head: &Head, bytes: &[u8]) -> bool {
        let ahead = head.number.wrapping_sub(self.next) as usize;
        if (head.stamp.wrapping_sub(self.highest_stamp) as i32) > 0 {
            self.highest_stamp = head.stamp;
        }
        self.owes_ack = true;
        match ahead {
            0 => self.advance(),
            1..WINDOW => self.keep(pool, ahead, bytes),
            _ => {}
        }
        ahead == 0
    }

    #[inline]
    fn advance(&mut self) {
        self.next = self.next.wrapping_add(1);
        self.early.pop_front();
    }

    #[cold]
    fn keep(&mut self, pool: &mut Pool, ahead: usize, bytes: &[u8]) {
        self.early.resize(self.early.len().max(ahead + 1), None);
        self.early[ahead].get_or_insert_with(|| {
            let mut copy = pool.packets.take(bytes.len());
            copy.extend_from_slice(bytes);
            copy
        });
    }

    /// The next packet's bytes, if they came early.
    #[inline]
    pub(super) fn take_next(&mut self) -> Option<Vec<u8>> {
        self.early.front_mut()?.take().inspect(|_| self.advance())
    }

    #[inline]
    pub(super) fn owes_ack(&self) -> bool {
        self.owes_ack
    }

    /// Adds the ack to a packet of data.
    #[inline]
    pub(super) fn carry_ack(&mut self, head: Head) -> Head {
        if self.early.is_empty() {
            (self.plain_stamp, self.owes_ack) = (self.highest_stamp, false);
        }
        Head { ack: self.next, echo: self.plain_stamp, ..head }
    }

    /// The whole truth, for a packet of its own.
    pub(super) fn take_ack(&mut self) -> (Head, Early) {
        let mut bits = Early::default();
        for (ahead, packet) in self.early.iter().enumerate() {
            bits[ahead / 8] |= u8::from(packet.is_some()) << (ahead % 8);
        }
        self.owes_ack = false;
        (
            Head { kind: Kind::Ack, ack: self.next, echo: self.highest_stamp, ..Head::default() },
            bits,
        )
    }
}
