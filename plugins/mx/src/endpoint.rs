//! What a module keeps about one peer, and the order of its frames.
//!
//! UCX promises no order among active messages, and knows nothing of the host's disconnecting.
//! So each frame is numbered within its lane, and each pair of ranks counts *sessions*: a
//! disconnect begins the next one, and a frame of an earlier one is dropped.

use crate::ucx::{Link, Offer};
use bytemuck::{Pod, Zeroable};
use std::collections::VecDeque;
use weft_abi::Header;

pub(crate) const CONTROL: usize = 0;
pub(crate) const BULK: usize = 1;
/// In place of a lane: the sender has begun this session.
pub(crate) const OPENED: usize = 2;
/// In place of a lane: the sender has ended every session before this one.
pub(crate) const CLOSED: usize = 3;

/// The header of an active message. Little-endian.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub(crate) struct Label {
    header: [u8; 24],
    rank: u32,
    session: u32,
    /// The lane in the two lowest bits, and above them the frame's number.
    place: u32,
}

impl Label {
    #[inline]
    pub(crate) fn new(header: &Header, rank: u32, session: u32, lane: usize, number: u32) -> Self {
        let place = number << 2 | lane as u32;
        Self {
            header: header.bytes,
            rank: rank.to_le(),
            session: session.to_le(),
            place: place.to_le(),
        }
    }

    #[inline]
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        bytemuck::try_pod_read_unaligned(bytes).ok()
    }

    pub(crate) fn header(&self) -> Header {
        Header { bytes: self.header }
    }

    pub(crate) fn rank(&self) -> u32 {
        u32::from_le(self.rank)
    }

    pub(crate) fn session(&self) -> u32 {
        u32::from_le(self.session)
    }

    pub(crate) fn lane(&self) -> usize {
        u32::from_le(self.place) as usize & 3
    }

    /// Whether its number, which wraps, is `number`.
    fn is_number(&self, number: u32) -> bool {
        u32::from_le(self.place) & !3 == number << 2
    }
}

/// The payload of a frame that could not be delivered as it arrived.
pub(crate) enum Kept {
    Copy(Vec<u8>),
    Offer(Offer),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum State {
    #[default]
    Closed,
    /// The host has yet to hear that it is connected.
    Opening,
    Open,
    /// Until the host disconnects it.
    Failed,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Lane {
    pub(crate) sent: u32,
    pub(crate) received: u32,
    /// The frames that UCX has not finished sending.
    pub(crate) pending: usize,
    /// A frame is being fetched, and holds up those behind it.
    pub(crate) fetching: bool,
}

#[derive(Default)]
pub(crate) struct Endpoint {
    pub(crate) state: State,
    /// It has failed, whether or not the host has heard, and takes nothing more to send.
    pub(crate) broken: bool,
    pub(crate) link: Option<Link>,
    pub(crate) session: u32,
    /// The latest session that the peer has named.
    pub(crate) their_session: u32,
    pub(crate) lanes: [Lane; 2],
    pub(crate) waiting: VecDeque<(Label, Kept)>,
    /// That of the peer's latest bulletin.
    pub(crate) generation: u32,
    /// It replaces the published one.
    pub(crate) new_address: Option<Vec<u8>>,
    /// The peer or this rank, if its queue is blocked for good.
    pub(crate) blocked_rank: Option<u32>,
}

impl Endpoint {
    /// Whether the frame is the next of its lane.
    #[inline]
    pub(crate) fn expects(&self, label: &Label) -> bool {
        self.state == State::Open
            && label.session() == self.session
            && self
                .lanes
                .get(label.lane())
                .is_some_and(|lane| !lane.fetching && label.is_number(lane.received))
    }

    #[inline]
    pub(crate) fn count_received(&mut self, label: &Label) {
        let lane = &mut self.lanes[label.lane()];
        lane.received = lane.received.wrapping_add(1);
    }

    /// Takes a waiting frame whose turn has come.
    pub(crate) fn take_due(&mut self) -> Option<(Label, Kept)> {
        let due = self.waiting.iter().position(|(label, _)| self.expects(label))?;
        let (label, kept) = self.waiting.remove(due)?;
        self.count_received(&label);
        Some((label, kept))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_leave_in_order_across_the_wrap_and_only_in_their_own_session() {
        let mut endpoint = Endpoint { state: State::Open, session: 1, ..Endpoint::default() };
        endpoint.lanes[BULK].received = u32::MAX;
        for (session, number, byte) in
            [(1, 1, 2), (2, 0, 9), (1, u32::MAX, 0), (1, 3, 9), (1, 0, 1)]
        {
            let label = Label::new(&Header { bytes: [byte; 24] }, 0, session, BULK, number);
            endpoint.waiting.push_back((label, Kept::Copy(Vec::new())));
        }
        let due = std::iter::from_fn(|| endpoint.take_due()).map(|(label, _)| label.header[0]);
        assert_eq!(due.collect::<Vec<_>>(), [0, 1, 2]);
    }
}
