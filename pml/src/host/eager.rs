//! An eager message in one frame. A synchronous one names its request, for the receiver to answer.

use super::token::Token;
use crate::{
    buffer::Buffer,
    channel::{Channel, Frame, Payload, Turn, charge},
    envelope::Envelope,
    request::{Request, Requests, Slot},
    transport::{Answer, Follows, Modules},
    wire::{WireId, Words, kind, put_words},
};
use weft_abi::raw;

pub(super) fn payload_len(request: &Request) -> usize {
    request.len() + if request.is_synchronous() { size_of::<WireId>() } else { 0 }
}

/// The frame of a standard send of plain bytes, whose request is in `slot` if it gets one.
#[inline(always)]
pub(super) fn plain_frame<'a>(
    envelope: &Envelope,
    bytes: Buffer<'_>,
    charge: usize,
    slot: Slot,
) -> Frame<'a> {
    Frame {
        words: Words::with_envelope(kind::EAGER, envelope),
        payload: Payload::Lent(raw::Bytes { data: bytes.data, len: bytes.len }),
        charge,
        token: Token::Frame(slot).to_bits(),
    }
}

pub(super) fn send(
    channel: &mut Channel,
    requests: &mut Requests,
    modules: &mut Modules,
    slot: Slot,
    follows: Follows,
) -> Turn {
    let (request, id, number) = (&requests[slot], requests.wire_id(slot), channel.next_number());
    let (len, is_synchronous) = (payload_len(request), request.is_synchronous());
    let mut pack = |room: &mut [u8]| {
        request.load(0, if is_synchronous { put_words(room, &[id.0]) } else { room })
    };
    let frame = match request.address_of(0..0).filter(|_| !is_synchronous) {
        Some(data) => plain_frame(&request.envelope(), Buffer::bytes(data, len), charge(len), slot),
        None => {
            let kind = if is_synchronous { kind::SYNCHRONOUS } else { kind::EAGER };
            Frame {
                words: Words::with_envelope(kind, &request.envelope()),
                payload: Payload::Packed(len, &mut pack),
                charge: charge(len),
                token: Token::Frame(slot).to_bits(),
            }
        }
    };
    // SAFETY: the buffer is lent, and a pending frame holds the request.
    let answer = unsafe { channel.send(modules, frame, follows) };
    if answer == Answer::Busy {
        return Turn::Busy;
    }
    requests.mark_sent(slot, number, answer);
    if !is_synchronous {
        requests.settle(slot);
    }
    Turn::Done
}

/// Sends a short message for which there is no credit. As after any RTS, the send ends only once it
/// is matched, but its receiver need not ask for the data.
pub(super) fn send_in_rts(
    channel: &mut Channel,
    requests: &mut Requests,
    modules: &mut Modules,
    slot: Slot,
    follows: Follows,
) -> Turn {
    let (request, id, number) = (&requests[slot], requests.wire_id(slot), channel.next_number());
    let mut pack = |room: &mut [u8]| request.load(0, put_words(room, &[id.0]));
    let frame = Frame {
        words: Words::with_envelope(kind::RTS_WITH_DATA, &request.envelope()),
        payload: Payload::Packed(size_of::<WireId>() + request.len(), &mut pack),
        charge: 0,
        token: Token::Nothing.to_bits(),
    };
    // SAFETY: nothing is lent.
    if unsafe { channel.send(modules, frame, follows) } == Answer::Busy {
        return Turn::Busy;
    }
    channel.count_send_without_credit();
    requests.mark_sent(slot, number, Answer::Done);
    Turn::Done
}
