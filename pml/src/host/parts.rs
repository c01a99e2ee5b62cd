//! A long eager message: a lead with its envelope and length, then its parts, with no other
//! sequenced frame between them. The receiver copies one part while the sender copies the next.
//! Only a rail that cannot fail carries these.

use super::{Host, rendezvous::piece_len, token::Token, unexpected::OVERDRAWN};
use crate::{
    channel::{Channel, Frame, Outbound, Payload, Turn, charge},
    process::{Addressed, PeerId},
    request::{Request, Requests, Slot, State},
    transport::{Answer, Follows, Modules},
    wire::{BadFrame, MessageNumber, WireId, Words, kind, put_words},
};
use weft_abi::raw;

/// The most of a message that one frame on a reliable rail should hold. A plain copy takes the
/// sender much less time than the receiver, but packing does not.
pub(super) fn part_len(rail: &raw::Capabilities, request: &Request) -> usize {
    if request.is_contiguous() { rail.max_fragment } else { piece_len(rail, request.len()) }
}

/// Sends a queued send's lead, and as many of its parts as there is room for.
pub(super) fn send_lead(
    channel: &mut Channel,
    requests: &mut Requests,
    modules: &mut Modules,
    slot: Slot,
) -> Turn {
    let (len, number) = (requests[slot].len(), channel.next_number());
    let frame = Frame {
        words: Words::with_envelope(kind::LEAD, &requests[slot].envelope()),
        payload: Payload::Packed(8, &mut |room| _ = put_words(room, &[len as u64])),
        charge: charge(len),
        token: Token::Nothing.to_bits(),
    };
    // SAFETY: nothing is lent.
    if unsafe { channel.send(modules, frame, Follows::Nothing) } == Answer::Busy {
        return Turn::Busy;
    }
    requests.mark_sent(slot, number, Answer::Done);
    let id = requests.wire_id(slot);
    match send_rest(channel, requests, modules, id, 0) {
        Turn::Busy => Turn::Partly(Outbound::Parts(id, 0)),
        turn => turn,
    }
}

/// Sends a message's parts from `start` on.
pub(super) fn send_rest(
    channel: &mut Channel,
    requests: &mut Requests,
    modules: &mut Modules,
    id: WireId,
    start: usize,
) -> Turn {
    let Some(slot) = requests.find_in(State::Sent, id) else { return Turn::Done };
    let Some(lanes) = channel.lanes() else { return Turn::Busy };
    let longest = part_len(&modules[lanes.control].capabilities, &requests[slot]);
    for offset in (start..requests[slot].len()).step_by(longest) {
        let request = &requests[slot];
        let len = longest.min(request.len() - offset);
        let mut pack = |room: &mut [u8]| request.load(offset, room);
        let payload = match request.address_of(offset..offset + len) {
            Some(data) => Payload::Lent(raw::Bytes { data, len }),
            None => Payload::Packed(len, &mut pack),
        };
        let token = Token::Frame(slot).to_bits();
        let frame = Frame { words: Words::new(kind::PART, 0, 0), payload, charge: 0, token };
        // SAFETY: the buffer is lent, and a pending frame holds the request.
        match unsafe { channel.send(modules, frame, Follows::Nothing) } {
            Answer::Done => {}
            Answer::Pending => requests.hold(slot),
            Answer::Busy if offset == start => return Turn::Busy,
            Answer::Busy => return Turn::Partly(Outbound::Parts(id, offset)),
        }
    }
    requests.settle(slot);
    Turn::Done
}

/// A message whose parts are arriving.
pub(super) struct Assembly {
    from: Addressed,
    number: MessageNumber,
    len: usize,
    arrived: usize,
    target: Target,
}

enum Target {
    Receive(Slot),
    /// No receive has been posted for it yet.
    Unexpected(Vec<u8>),
}

impl Host {
    pub(super) fn receive_lead(
        &mut self,
        requests: &mut Requests,
        from: Addressed,
        len: usize,
    ) -> Result<(), BadFrame> {
        if self.assemblies.entry(from.peer).is_some() || len == 0 {
            return Err("a lead out of place");
        }
        let target = match self.match_parts(requests, from, len) {
            Some(slot) => Target::Receive(slot),
            None if self.channels.open(from.peer).fill(len) => {
                Target::Unexpected(self.unexpected.block(len))
            }
            None => return Err(OVERDRAWN),
        };
        let number = self.channels.open(from.peer).last_number(0);
        *self.assemblies.entry(from.peer) =
            Some(Assembly { from, number, len, arrived: 0, target });
        Ok(())
    }

    pub(super) fn receive_part(
        &mut self,
        requests: &mut Requests,
        peer: PeerId,
        data: &[u8],
    ) -> Result<(), BadFrame> {
        let fits = |assembly: &Assembly| data.len() <= assembly.len - assembly.arrived;
        let assembly = self.assemblies.entry(peer).take().filter(fits);
        let mut assembly = assembly.ok_or("a part that belongs to no message")?;
        let Assembly { from, number, len, arrived, .. } = assembly;
        if let Target::Unexpected(block) = &mut assembly.target
            && let Some(slot) = self.match_parts(requests, from, len)
        {
            requests.store(slot, 0, block);
            self.unexpected.recycle_block(std::mem::take(block));
            self.channels.open(peer).drain(len);
            assembly.target = Target::Receive(slot);
        }
        match &mut assembly.target {
            Target::Receive(slot) => requests.store(*slot, arrived, data),
            Target::Unexpected(block) => block.extend_from_slice(data),
        }
        assembly.arrived += data.len();
        match assembly.target {
            _ if assembly.arrived < len => *self.assemblies.entry(peer) = Some(assembly),
            Target::Receive(slot) => {
                requests.settle(slot);
                self.channels.consume(peer, charge(len));
            }
            Target::Unexpected(block) => self.unexpected.store_block(from, number, block),
        }
        Ok(())
    }

    fn match_parts(
        &mut self,
        requests: &mut Requests,
        from: Addressed,
        len: usize,
    ) -> Option<Slot> {
        self.posted.take(&from.envelope).inspect(|&slot| requests.mark_assembling(slot, from, len))
    }
}
