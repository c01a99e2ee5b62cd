//! Frames on a fabric that neither names their sender nor keeps their order.
//!
//! Each frame is labelled with its sender, its number within its lane, and the epoch of the
//! endpoint that it is for. Only a peer that has proved the secret knows that epoch, so a
//! stranger's frame is dropped, as is one of an earlier connection.
//!
//! Where a fabric can lose frames and tell no one, the sender has them *audited*: it says how many
//! it has sent, until the receiver confirms that number or finds a gap.

use crate::{Epochs, Greeting};
use bytemuck::{Pod, Zeroable};
use std::collections::VecDeque;
use weft_abi::{Header, SendFlags};

/// As a label's sender. Its `place` is then the sender, and its header has the counts.
const AUDIT: u32 = u32::MAX - 1;

/// What an audit has shown.
pub enum Audit {
    /// Nothing yet.
    Open,
    /// Every frame has come. Send this label, with no payload.
    Confirm(Label),
    /// A frame has been lost.
    Gap,
}

/// One of the contract's two lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// For frames without `SEND_BULK`.
    Control = 0,
    /// For those with it.
    Bulk = 1,
}

impl From<SendFlags> for Lane {
    #[inline]
    fn from(flags: SendFlags) -> Self {
        if flags.is_bulk() { Self::Bulk } else { Self::Control }
    }
}

/// What goes before a frame's payload. Little-endian.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Label {
    header: [u8; 24],
    epoch: u64,
    sender: u32,
    /// The lane in the lowest bit, and above it the frame's number, which wraps.
    place: u32,
}

impl Label {
    /// Its length.
    pub const LEN: usize = size_of::<Self>();
    /// Marks a payload that is no frame, such as a sealed greeting.
    pub const NONE: Self = Self { header: [0; 24], epoch: 0, sender: u32::MAX, place: 0 };

    /// The label that `bytes` begin with, and the rest.
    #[inline]
    pub fn split(bytes: &[u8]) -> Option<(&Self, &[u8])> {
        let (label, rest) = bytes.split_first_chunk::<{ Self::LEN }>()?;
        Some((bytemuck::cast_ref(label), rest))
    }

    /// The host's part.
    #[inline]
    pub fn header(&self) -> Header {
        Header { bytes: self.header }
    }

    /// The peer that it claims to be from. For an audit it names no peer: see [`auditor`](Self::auditor).
    #[inline]
    pub fn sender(&self) -> u32 {
        u32::from_le(self.sender)
    }

    /// The peer that it claims to be from, if it belongs to an audit.
    pub fn auditor(&self) -> Option<u32> {
        (self.sender() == AUDIT).then_some(u32::from_le(self.place))
    }

    /// The frame's lane.
    #[inline]
    pub fn lane(&self) -> Lane {
        if u32::from_le(self.place) & 1 == 0 { Lane::Control } else { Lane::Bulk }
    }
}

/// The order of one endpoint's frames. A `K` keeps a frame that has come before its turn.
pub struct Lanes<K> {
    alias: u32,
    epochs: Epochs,
    /// By lane, the next `place`.
    sent: [u32; 2],
    received: [u32; 2],
    confirmed: [u32; 2],
    /// What had been received at an audit that found too little.
    shortfall: Option<[u32; 2]>,
    /// A bulk frame is still being fetched, and holds up those behind it.
    is_bulk_held: bool,
    early: VecDeque<(Label, K)>,
}

impl<K> Default for Lanes<K> {
    /// Those of an endpoint that is not joined yet, which own no frame.
    fn default() -> Self {
        let (epochs, early, shortfall) = Default::default();
        Self {
            alias: 0,
            epochs,
            sent: [0, 1],
            received: [0, 1],
            confirmed: [0, 1],
            shortfall,
            is_bulk_held: false,
            early,
        }
    }
}

impl<K> Lanes<K> {
    /// From the arguments of [`Greeter::join`](crate::Greeter::join).
    pub fn new(greeting: &Greeting, epochs: Epochs) -> Self {
        Self { alias: greeting.to, epochs, ..Self::default() }
    }

    /// Those from this process to itself, under an epoch that nobody can guess.
    pub fn own(rank: u32, epoch: u64) -> Self {
        let mut lanes = Self { alias: rank, ..Self::default() };
        (lanes.epochs.ours, lanes.epochs.theirs) = (epoch, epoch);
        lanes
    }

    /// The label of the next frame to send, which must then be sent.
    #[inline]
    pub fn next_label(&mut self, header: &Header, lane: Lane) -> Label {
        let place = self.sent[lane as usize];
        self.sent[lane as usize] = place.wrapping_add(2);
        let (epoch, sender) = (self.epochs.theirs.to_le(), self.alias.to_le());
        Label { header: header.bytes, epoch, sender, place: place.to_le() }
    }

    /// Whether the frame is for this endpoint. If so, it proves that the peer is connected.
    #[inline]
    pub fn owns(&self, label: &Label) -> bool {
        u64::from_le(label.epoch) == self.epochs.ours && self.epochs.ours != 0
    }

    #[inline]
    fn is_due(&self, label: &Label) -> bool {
        u32::from_le(label.place) == self.received[label.lane() as usize]
            && !(self.is_bulk_held && label.lane() == Lane::Bulk)
    }

    /// Counts one of its own frames as delivered, if its turn has come. If not, `keep` it.
    #[inline]
    pub fn admit(&mut self, label: &Label) -> bool {
        let is_due = self.is_due(label);
        if is_due {
            self.received[label.lane() as usize] = u32::from_le(label.place).wrapping_add(2);
        }
        is_due
    }

    /// Keeps a frame for `take_due`.
    pub fn keep(&mut self, label: Label, frame: K) {
        self.early.push_back((label, frame));
    }

    /// Whether any frame is kept.
    #[inline]
    pub fn keeps_any(&self) -> bool {
        !self.early.is_empty()
    }

    /// Takes a kept frame whose turn has come.
    pub fn take_due(&mut self) -> Option<(Label, K)> {
        let due = self.early.iter().position(|(label, _)| self.is_due(label))?;
        self.early.remove(due).filter(|(label, _)| self.admit(label))
    }

    /// Holds the bulk lane up, or lets it go on.
    pub fn hold_bulk(&mut self, hold: bool) {
        self.is_bulk_held = hold;
    }

    fn audit_label(&self, [control, bulk]: [u32; 2], is_confirmation: bool) -> Label {
        let header =
            bytemuck::cast([control, bulk, is_confirmation.into(), 0, 0, 0].map(u32::to_le));
        Label {
            header,
            epoch: self.epochs.theirs.to_le(),
            sender: AUDIT.to_le(),
            place: self.alias.to_le(),
        }
    }

    /// The label to send, with no payload, if any frame is unconfirmed. Call it now and then, when
    /// the fabric has taken every frame.
    pub fn audit(&self) -> Option<Label> {
        (self.confirmed != self.sent).then(|| self.audit_label(self.sent, false))
    }

    /// Takes in an audit's label that it [`owns`](Self::owns). One audit may have passed a frame.
    pub fn hear_audit(&mut self, label: &Label) -> Audit {
        let [control, bulk, is_confirmation, ..] =
            bytemuck::cast::<_, [u32; 6]>(label.header).map(u32::from_le);
        let has_come = |lane: usize, sent: u32| self.received[lane].wrapping_sub(sent) as i32 >= 0;
        if is_confirmation != 0 {
            self.confirmed = [control, bulk];
        } else if has_come(0, control) && has_come(1, bulk) {
            self.shortfall = None;
            return Audit::Confirm(self.audit_label([control, bulk], true));
        } else if self.shortfall.replace(self.received) == Some(self.received) {
            return Audit::Gap;
        }
        Audit::Open
    }

    /// Takes every kept frame.
    pub fn drain(&mut self) -> impl Iterator<Item = K> {
        self.early.drain(..).map(|(_, frame)| frame)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn audits_end_once_they_are_confirmed_and_show_a_last_frame_that_is_lost() {
        let (mut sender, mut receiver) = (Lanes::<()>::default(), Lanes::<()>::default());
        assert!(receiver.admit(&sender.next_label(&Header::default(), Lane::Control)));
        let Audit::Confirm(confirmation) = receiver.hear_audit(&sender.audit().unwrap()) else {
            panic!()
        };
        sender.hear_audit(&confirmation);
        assert!(sender.audit().is_none());
        sender.next_label(&Header::default(), Lane::Bulk);
        let audits = [0; 2].map(|_| receiver.hear_audit(&sender.audit().unwrap()));
        assert!(matches!(audits, [Audit::Open, Audit::Gap]));
    }

    #[test]
    fn frames_leave_in_order_across_the_wrap_and_only_for_their_own_epoch() {
        let (mut sender, mut receiver) = (Lanes::<()>::default(), Lanes::default());
        assert!(!receiver.owns(&Label::NONE));
        (sender.epochs.theirs, receiver.epochs.ours) = (7, 7);
        (sender.sent[1], receiver.received[1]) = (u32::MAX, u32::MAX);
        let labels = [0; 4].map(|_| sender.next_label(&Header::default(), Lane::Bulk));
        [3, 1, 0].into_iter().for_each(|number| receiver.keep(labels[number], number));
        let due: Vec<_> = std::iter::from_fn(|| receiver.take_due()).map(|it| it.1).collect();
        assert_eq!(due, [0, 1]);
        assert!(receiver.owns(&labels[2]));
        receiver.epochs.ours = 8;
        assert!(!receiver.owns(&labels[2]));
    }
}
