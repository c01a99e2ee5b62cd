//! The ordered stream of control frames to and from one peer.
//!
//! A [`Channel`] alone owns the sequence numbers, the credit, the frames kept for replay and the
//! send queue. Every sequenced frame leaves through [`Channel::send`], over any transport.

mod credit;
mod replay;
mod table;

pub(crate) use credit::{Credit, OVERHEAD, SMALLEST_BLOCK, charge};
pub(crate) use table::Channels;

use crate::{
    Error,
    process::PeerId,
    rail::Lanes,
    request::Slot,
    transport::{Answer, Follows, Modules, Port},
    wire::{BadFrame, Control, KEPT, MessageNumber, Opening, SEQUENCE_MASK, WireId, Words, kind},
};
use credit::Allowance;
use replay::Replay;
use std::{collections::VecDeque, ops::Range};
use weft_abi::{Header, raw};

/// A peer that keeps its frames is sent a frame, and so an ack, after about this many bytes.
const ACK_AFTER: usize = 512 << 10;
const FRAME_WEIGHT: usize = 256;

/// An entry of the send queue.
#[derive(Clone, Copy)]
pub(crate) enum Outbound {
    /// A queued send. If it has been cancelled meanwhile, it is passed over.
    Message(WireId),
    /// The rest of a long eager message, from this offset on.
    Parts(WireId, usize),
    /// It may hold a request, which must not complete while this answer is owed.
    Control(Control, Option<Slot>),
}

/// How much of an entry has left.
pub(crate) enum Turn {
    Done,
    /// Some of it. This is the rest, which must come next.
    Partly(Outbound),
    Busy,
}

bitflags::bitflags! {
    /// What came of serving a peer.
    #[derive(Clone, Copy, Default)]
    pub(crate) struct Activity: u8 {
        const MOVED = 1;
        /// Something still waits for room.
        const WAITING = 1 << 1;
    }
}

pub(crate) enum Payload<'a> {
    /// Bytes that stay as they are until the frame has completed.
    Lent(raw::Bytes),
    /// So many bytes, written straight into the transport's buffer.
    Packed(usize, &'a mut dyn FnMut(&mut [u8])),
}

/// A sequenced frame to send.
pub(crate) struct Frame<'a> {
    pub(crate) words: Words,
    pub(crate) payload: Payload<'a>,
    /// The credit that it uses up, which the channel must have.
    pub(crate) charge: usize,
    pub(crate) token: u64,
}

/// The fields that a small message touches come first.
#[repr(C, align(64))]
pub(crate) struct Channel {
    /// A shorter eager message may leave at once: 0 whenever anything must come before it.
    fast_below: usize,
    /// What we may still send eagerly.
    credit: usize,
    /// The numbers of the next frame to the peer, and of the next one from it.
    next_out: u64,
    next_in: u64,
    port: Port,
    peer: PeerId,
    /// What our headers say: `KEPT` if the frames are kept for replay, or else 0.
    kept: u8,
    /// How an eager frame that needs no more than its delivery begins.
    plain_opening: Opening,
    allowance: Allowance,
    replay: Replay,
    queue: VecDeque<Outbound>,
    lanes: Option<Lanes>,
    /// Requests whose frame was lost, each with the ack that shows that its copy has arrived.
    awaiting_ack: VecDeque<(u64, Slot)>,
    /// The bytes that the peer keeps for replay, of frames that return no credit.
    unacked: usize,
    /// The bulk frames that have come, less the notices of lost rails in either direction.
    progress_offset: i64,
    /// The latest run of frames that the peer can do without once this process has ended.
    dispensable: Range<u64>,
    /// The messages that have left inside their RTS since credit last came.
    sent_without_credit: u32,
    owes_ack: bool,
    /// It is in the list of channels with work.
    is_listed: bool,
    failure: Option<Error>,
}

/// Sending.
impl Channel {
    fn new(peer: PeerId, allowance: Allowance) -> Self {
        Self {
            fast_below: 0,
            credit: 0,
            next_out: 0,
            next_in: 0,
            port: Port::CLOSED,
            peer,
            kept: 0,
            plain_opening: Opening::eager(false),
            allowance,
            replay: Replay::default(),
            queue: VecDeque::new(),
            lanes: None,
            awaiting_ack: VecDeque::new(),
            unacked: 0,
            progress_offset: 0,
            dispensable: 0..0,
            sent_without_credit: 0,
            owes_ack: false,
            is_listed: false,
            failure: None,
        }
    }

    /// Sends a frame, which takes its number and its credit only if the transport accepts it. The
    /// channel must be clear, or else be offering the head of its queue.
    ///
    /// # Safety
    /// A lent payload must stay readable until the answer or, if that is pending, the completion.
    #[inline(always)]
    pub(crate) unsafe fn send(
        &mut self,
        modules: &mut Modules,
        frame: Frame<'_>,
        follows: Follows,
    ) -> Answer {
        let Frame { words, payload, charge, token } = frame;
        let header = words.stamp(self.next_out, self.next_in, self.kept);
        // Taken before the call, so that little has to be kept across it.
        (self.credit, self.next_out) = (self.credit - charge, self.next_out + 1);
        match payload {
            Payload::Lent(payload) => {
                let frame = raw::Outgoing { header, payload, token };
                // SAFETY: the port is that of a lane, or closed. The caller vouches for the payload.
                match unsafe { self.port.send(modules, self.peer, follows, &frame) } {
                    Answer::Done if !self.replay.is_needed() => Answer::Done,
                    // SAFETY: as above.
                    answer => unsafe { self.keep_or_undo(answer, &frame, charge) },
                }
            }
            Payload::Packed(len, pack) => {
                let Some(lanes) = &self.lanes else { return self.undo(charge) };
                let (module, peer) = (&mut modules[lanes.control], self.peer.index());
                let fill = |room: &mut [u8]| {
                    pack(room);
                    if self.replay.is_needed() {
                        self.keep(&header, room);
                    }
                };
                match Answer::of(module.send_with(peer, follows as u32, &header, len, token, fill))
                {
                    Answer::Busy => self.undo(charge),
                    answer => answer,
                }
            }
        }
    }

    /// # Safety
    /// The frame's payload must be readable.
    #[inline(never)]
    unsafe fn keep_or_undo(
        &mut self,
        answer: Answer,
        frame: &raw::Outgoing,
        charge: usize,
    ) -> Answer {
        if answer == Answer::Busy {
            return self.undo(charge);
        }
        if self.replay.is_needed() {
            // SAFETY: the caller's.
            self.keep(&frame.header, unsafe { frame.payload.as_slice() });
        }
        answer
    }

    /// Takes back the number and the credit of a frame that has not left.
    #[cold]
    fn undo(&mut self, charge: usize) -> Answer {
        (self.credit, self.next_out) = (self.credit + charge, self.next_out - 1);
        Answer::Busy
    }

    #[inline(always)]
    fn keep(&mut self, header: &Header, payload: &[u8]) {
        if !self.replay.has_room(payload.len()) {
            self.make_room_to_keep(payload.len());
        }
        self.replay.keep(header, payload);
    }

    #[cold]
    #[inline(never)]
    fn make_room_to_keep(&mut self, len: usize) {
        self.replay.make_room(len);
        if self.replay.is_long() {
            self.fast_below = 0;
        }
    }

    /// The charge of an eager message of `len` bytes, if it can leave at once, in one frame.
    #[inline(always)]
    pub(crate) fn charge_at_once(&self, len: usize) -> Option<usize> {
        #[cold]
        fn refuse() -> Option<usize> {
            None
        }
        if len >= self.fast_below {
            return None;
        }
        let charge = charge(len);
        if self.has_credit(charge) { Some(charge) } else { refuse() }
    }

    #[inline(always)]
    pub(crate) fn has_credit(&self, charge: usize) -> bool {
        self.credit >= charge
    }

    /// Whether a message of `len` bytes may be sent before it is matched.
    pub(crate) fn allows_eager(&self, len: usize) -> bool {
        self.lanes.as_ref().is_some_and(|lanes| len <= lanes.eager_limit)
            && self.has_credit(charge(len))
    }

    /// Whether a sender should look for credit or acks before it sends a message of `len` bytes.
    pub(crate) fn wants_news_before(&self, len: usize) -> bool {
        let is_short = self.lanes.as_ref().is_some_and(|lanes| len <= lanes.eager_limit);
        self.replay.is_long() || (is_short && !self.has_credit(charge(len)))
    }

    pub(crate) fn sent_without_credit(&self) -> u32 {
        self.sent_without_credit
    }

    pub(crate) fn count_send_without_credit(&mut self) {
        self.sent_without_credit = self.sent_without_credit.wrapping_add(1);
    }

    /// Whether a new frame may be sent now, since nothing must come before it.
    pub(crate) fn is_clear(&self) -> bool {
        self.queue.is_empty() && self.can_send()
    }

    /// How many entries its send queue has.
    pub(crate) fn queued(&self) -> usize {
        self.queue.len()
    }

    fn can_send(&self) -> bool {
        self.lanes.is_some() && !self.replay.has_unsent() && !self.replay.is_full()
    }

    /// Opens the fast path if it may be open. Whatever closes it only has to store 0.
    pub(crate) fn reopen(&mut self, modules: &Modules) {
        if let Some(lanes) =
            self.lanes.as_ref().filter(|_| self.is_clear() && !self.replay.is_long())
            && modules.allow_fast_paths()
        {
            let max_fragment = modules[lanes.control].capabilities.max_fragment;
            self.fast_below = lanes.eager_limit.min(max_fragment) + 1;
        }
    }

    /// The number that the first message of the next frame to the peer will have.
    #[inline(always)]
    pub(crate) fn next_number(&self) -> MessageNumber {
        MessageNumber::of(self.next_out, 0)
    }

    /// Numbers a message that this process sends to itself, with no frame.
    pub(crate) fn take_number(&mut self) -> MessageNumber {
        self.next_out += 1;
        MessageNumber::of(self.next_out - 1, 0)
    }

    pub(crate) fn has_sent(&self) -> bool {
        self.next_out != 0
    }

    /// Whether the peer may have an endpoint to this process.
    pub(crate) fn has_had_contact(&self) -> bool {
        self.lanes.is_some() || self.has_sent() || self.next_in != 0
    }

    /// The frame that has just left was one that [`Control::is_dispensable`].
    pub(crate) fn note_dispensable(&mut self) {
        if self.dispensable.end != self.next_out - 1 {
            self.dispensable.start = self.next_out - 1;
        }
        self.dispensable.end = self.next_out;
    }

    /// Whether the peer will get all that it needs, even if this process ends now.
    pub(crate) fn has_delivered_all(&self) -> bool {
        let Range { start, end } = self.dispensable;
        let needed = if end == self.next_out { start } else { self.next_out };
        let can_stay =
            |entry: &_| matches!(entry, Outbound::Control(control, _) if control.is_dispensable());
        // A rail that cannot fail keeps them for a peer that has taken up the connection.
        let are_kept = !self.replay.is_needed() && self.next_in != 0;
        self.queue.iter().all(can_stay) && (are_kept || self.replay.has_heard_of(needed))
    }

    pub(crate) fn lanes(&self) -> Option<&Lanes> {
        self.lanes.as_ref()
    }

    /// Sends what a lost rail may have dropped, then the queue, each entry of which `offer` turns
    /// into frames, and then an ack if one is owed.
    pub(crate) fn flush(
        &mut self,
        modules: &mut Modules,
        mut offer: impl FnMut(&mut Self, &mut Modules, Outbound, Follows) -> Turn,
    ) -> Activity {
        let Some(control) = self.lanes.as_ref().map(|lanes| lanes.control) else {
            return Activity::empty();
        };
        let (peer, first) = (self.peer.index(), self.next_out);
        let mut activity = Activity::empty();
        let mut may_hold = self.replay.has_unsent();
        while let Some((sequence, words, payload)) = self.replay.unsent() {
            let header = words.stamp(sequence, self.next_in, KEPT);
            let copy = |room: &mut [u8]| room.copy_from_slice(payload);
            let status =
                modules[control].send_with(peer, raw::SEND_MORE, &header, payload.len(), 0, copy);
            if Answer::of(status) == Answer::Busy {
                break;
            }
            self.replay.advance();
            activity |= Activity::MOVED;
        }
        while let Some(&entry) = self.queue.front().filter(|_| self.can_send()) {
            let follows = if self.queue.len() > 1 { Follows::More } else { Follows::Nothing };
            may_hold |= follows == Follows::More;
            match offer(self, modules, entry, follows) {
                Turn::Done => _ = self.queue.pop_front(),
                Turn::Partly(rest) => self.queue[0] = rest,
                Turn::Busy => break,
            }
            activity |= Activity::MOVED;
        }
        if may_hold {
            modules[control].flush();
        }
        // Every frame carries an ack, so a bare one is needed only if none has left.
        if self.next_out != first || (self.owes_ack && self.send_ack(modules)) {
            (self.unacked, self.owes_ack) = (0, false);
        }
        self.reopen(modules);
        activity.set(Activity::WAITING, self.owes_ack || !self.is_clear());
        activity
    }

    fn send_ack(&self, modules: &mut Modules) -> bool {
        let header = Words::new(kind::ACK, 0, 0).stamp(0, self.next_in, 0);
        self.lanes.as_ref().is_some_and(|lanes| {
            let status =
                modules[lanes.control].send_with(self.peer.index(), 0, &header, 0, 0, |_| {});
            Answer::of(status) != Answer::Busy
        })
    }

    /// A transport has lost a request's frame. The request stays held until the replayed copy is acked.
    pub(crate) fn hold_until_acked(&mut self, slot: Slot) {
        self.awaiting_ack.push_back((self.next_out, slot));
        self.plain_opening = Opening::NONE;
    }
}

/// Receiving.
impl Channel {
    /// Admits an eager frame that is in turn and needs no more than its delivery, and no other.
    #[inline(always)]
    pub(crate) fn admit_plain(&mut self, words: &Words) -> bool {
        let is_plain = words.is(self.plain_opening, self.next_in);
        if is_plain {
            self.next_in += 1;
            self.replay.hear(words.ack());
        }
        is_plain
    }

    /// Says whether a sequenced frame of `len` bytes is the next one. Each rail carries a run of
    /// numbers that starts no later than the last ack, so whatever is out of turn is a repeat, or
    /// will be repeated.
    pub(crate) fn admit(&mut self, words: &Words, len: usize) -> Result<bool, BadFrame> {
        let in_turn = words.sequence() == self.next_in & SEQUENCE_MASK;
        if words.is_kept() {
            self.unacked += len + FRAME_WEIGHT;
            self.owes_ack |= !in_turn || self.unacked >= ACK_AFTER;
            // Plain frames are not counted above: the credit that they return acks them.
            self.allowance.return_within(ACK_AFTER);
        } else if !in_turn {
            return Err("a frame out of order");
        }
        if self.awaiting_ack.is_empty() {
            self.plain_opening = Opening::eager(words.is_kept());
        }
        self.next_in += u64::from(in_turn);
        Ok(in_turn)
    }

    /// Applies a frame's ack, and releases the requests that waited for it.
    pub(crate) fn note_ack(
        &mut self,
        words: &Words,
        mut release: impl FnMut(Slot),
    ) -> Result<(), BadFrame> {
        self.replay.hear(words.ack());
        self.replay.apply_ack()?;
        while let Some(&(needed, slot)) = self.awaiting_ack.front()
            && needed <= self.replay.acked()
        {
            self.awaiting_ack.pop_front();
            release(slot);
        }
        Ok(())
    }

    pub(crate) fn owes_ack(&self) -> bool {
        self.owes_ack
    }

    /// How many frames have been admitted.
    pub(crate) fn received(&self) -> u64 {
        self.next_in
    }

    /// Counts the frames that have got through in either direction, but for the notices of lost rails.
    pub(crate) fn progress(&self) -> u64 {
        (self.next_in + self.replay.acked()).saturating_add_signed(self.progress_offset)
    }

    /// The number of message `index` in the frame that was admitted last.
    #[inline(always)]
    pub(crate) fn last_number(&self, index: usize) -> MessageNumber {
        MessageNumber::of(self.next_in - 1, index)
    }

    pub(crate) fn add_credit(&mut self, bytes: usize) {
        (self.credit, self.sent_without_credit) = (self.credit.saturating_add(bytes), 0);
    }

    /// Books an unexpected payload, unless the peer had no credit for it.
    #[inline(always)]
    pub(crate) fn fill(&mut self, len: usize) -> bool {
        self.allowance.fill(len)
    }

    /// An unexpected payload takes no memory any more.
    #[inline(always)]
    pub(crate) fn drain(&mut self, len: usize) {
        self.allowance.drain(len);
    }

    /// Books the credit of messages that have been received. If this says so, it is time for
    /// [`Channels::return_credit`].
    #[must_use]
    #[inline(always)]
    pub(crate) fn consume(&mut self, charge: usize) -> bool {
        self.allowance.consume(charge)
    }

    /// Why the channel is closed.
    pub(crate) fn failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }
}
