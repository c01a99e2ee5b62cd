//! The frames that ranks exchange.
//!
//! A header is three little-endian words. The first holds the kind (7 bits), whether the sender
//! keeps the frame until it is acked (1 bit), its sequence number and a cumulative ack (28 bits
//! each). The other two, and the words that open the payload, depend on the kind:
//!
//! | Kind | Words 1 and 2 | Payload |
//! |---|---|---|
//! | eager | context, source and tag | data |
//! | synchronous, RTS with data | context, source and tag | send, data |
//! | RTS | context, source and tag | send, length, and perhaps an address and a key |
//! | batch | context, source | per eager message: length and tag, then data padded to words |
//! | lead | context, source and tag | length |
//! | part | | data |
//! | matched, FIN, cancelled, refused | send | |
//! | CTS | send, receive | wanted, from, whether to offer |
//! | taken | send, serial | |
//! | cancel | context, source and tag | send, message number |
//! | credit | bytes | |
//! | rail lost, leaving, ack, farewell | | |
//! | data | receive, offset | data |
//! | offer | receive, offset | length, serial, address, key |
//!
//! Ack, farewell, data and offer have no sequence number. The last two go on the bulk lane.

use crate::envelope::{Envelope, Rank, Tag};
use weft_abi::{
    Header,
    raw::{MAX_KEY, MIN_FRAGMENT},
};

/// Ranks compare this at start, so frames need not carry it.
pub(crate) const VERSION: u16 = 7;
pub(crate) const SEQUENCE_MASK: u64 = (1 << 28) - 1;
/// In a header's first byte: the sender keeps the frame until it is acked.
pub(crate) const KEPT: u8 = 0x80;
/// What a message takes in a batch, beside its data.
pub(crate) const BATCH_ENTRY: usize = 8;
pub(crate) const LARGEST_BATCHED: usize = 56;
/// So short a message takes no more of its receiver's memory than its RTS would.
pub(crate) const LARGEST_IN_RTS: usize = 16;
/// The most messages in a batch, which then fits any transport's frame.
pub(crate) const BATCH: usize = MIN_FRAGMENT / (BATCH_ENTRY + LARGEST_BATCHED);

pub(crate) mod kind {
    pub(crate) const EAGER: u8 = 1;
    pub(crate) const SYNCHRONOUS: u8 = 2;
    pub(crate) const RTS: u8 = 3;
    pub(super) const MATCHED: u8 = 4;
    pub(super) const CTS: u8 = 5;
    pub(super) const TAKEN: u8 = 6;
    pub(super) const FIN: u8 = 7;
    pub(super) const CANCEL: u8 = 8;
    pub(super) const CANCELLED: u8 = 9;
    pub(super) const REFUSED: u8 = 10;
    pub(super) const CREDIT: u8 = 11;
    pub(super) const RAIL_LOST: u8 = 12;
    pub(crate) const LEAD: u8 = 13;
    pub(crate) const PART: u8 = 14;
    pub(crate) const BATCH: u8 = 15;
    pub(super) const LEAVING: u8 = 16;
    pub(crate) const RTS_WITH_DATA: u8 = 17;
    pub(crate) const ACK: u8 = 64;
    pub(crate) const FAREWELL: u8 = 65;
    pub(crate) const DATA: u8 = 66;
    pub(crate) const OFFER: u8 = 67;
}

/// A request as its peer names it: a slot and its generation, never a pointer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct WireId(pub(crate) u64);

/// Names a message among all from one sender, for a cancel to find it by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct MessageNumber(pub(crate) u64);

impl MessageNumber {
    /// That of message `index` in the frame numbered `sequence`. Only a batch has several.
    #[inline(always)]
    pub(crate) fn of(sequence: u64, index: usize) -> Self {
        Self(sequence.wrapping_mul(BATCH as u64).wrapping_add(index as u64))
    }
}

/// A header's three words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Words(pub(crate) [u64; 3]);

impl Words {
    #[inline(always)]
    pub(crate) fn new(kind: u8, first: u64, second: u64) -> Self {
        Self([kind.into(), first, second])
    }

    #[inline(always)]
    pub(crate) fn with_envelope(kind: u8, envelope: &Envelope) -> Self {
        Self::new(kind, envelope.context.0, envelope.address())
    }

    #[inline(always)]
    pub(crate) fn read(header: &Header) -> Self {
        Self(bytemuck::cast::<_, [u64; 3]>(header.bytes).map(u64::from_le))
    }

    /// The header of a frame that has no place in the sequence.
    #[inline(always)]
    pub(crate) fn header(self) -> Header {
        Header { bytes: bytemuck::cast(self.0.map(u64::to_le)) }
    }

    /// The header, with its place in the sequence filled in. `kept` is [`KEPT`] or 0.
    #[inline(always)]
    pub(crate) fn stamp(self, sequence: u64, ack: u64, kept: u8) -> Header {
        let [stamp, first, second] = self.0;
        let stamp =
            u64::from((stamp as u8 & !KEPT) | kept) | (sequence & SEQUENCE_MASK) << 8 | ack << 36;
        Self([stamp, first, second]).header()
    }

    #[inline(always)]
    pub(crate) fn kind(&self) -> u8 {
        self.0[0] as u8 & !KEPT
    }

    pub(crate) fn is_sequenced(&self) -> bool {
        self.kind() < kind::ACK
    }

    pub(crate) fn is_kept(&self) -> bool {
        self.0[0] as u8 & KEPT != 0
    }

    pub(crate) fn sequence(&self) -> u64 {
        self.0[0] >> 8 & SEQUENCE_MASK
    }

    #[inline(always)]
    pub(crate) fn ack(&self) -> u64 {
        self.0[0] >> 36
    }

    /// Whether this is frame number `sequence`, and begins as `opening` says.
    #[inline(always)]
    pub(crate) fn is(&self, opening: Opening, sequence: u64) -> bool {
        self.0[0] << 28 == sequence << 36 | opening.0
    }

    /// The envelope, unless it holds a wildcard, which no message may.
    #[inline(always)]
    pub(crate) fn envelope(&self) -> Option<Envelope> {
        let envelope = Envelope::from_words((self.0[1], self.0[2]));
        (envelope.source < Rank::NULL && envelope.tag != Tag::ANY).then_some(envelope)
    }
}

/// A header's first byte, shifted so that one comparison checks the sequence number too.
#[derive(Clone, Copy)]
pub(crate) struct Opening(u64);

impl Opening {
    /// No header has it.
    pub(crate) const NONE: Self = Self(1);

    pub(crate) fn eager(is_kept: bool) -> Self {
        Self(u64::from(kind::EAGER | if is_kept { KEPT } else { 0 }) << 28)
    }
}

/// A sequenced frame that carries no message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Control {
    /// A receive has matched a synchronous send.
    Matched {
        send: WireId,
    },
    /// Send the bytes `from..wanted`, by offers if `by_get`. A later CTS replaces an earlier.
    Cts {
        send: WireId,
        receive: WireId,
        wanted: usize,
        from: usize,
        by_get: bool,
    },
    /// An offer has been read.
    Taken {
        send: WireId,
        serial: u64,
    },
    /// The receiver has every byte that it wanted.
    Fin {
        send: WireId,
    },
    Cancel {
        send: WireId,
        envelope: Envelope,
        number: MessageNumber,
    },
    Cancelled {
        send: WireId,
    },
    Refused {
        send: WireId,
    },
    Credit {
        bytes: usize,
    },
    /// The sender has closed an endpoint, so frames in either direction may be lost.
    RailLost,
    /// The last frame of a process of another job. A farewell answers it.
    Leaving,
}

impl Control {
    /// Whether its receiver can do without it, once its sender has ended.
    pub(crate) fn is_dispensable(self) -> bool {
        matches!(self, Self::Credit { .. } | Self::RailLost | Self::Leaving)
    }

    /// The header, and the first so many words of the payload.
    pub(crate) fn encode(&self) -> (Words, [u64; 3], usize) {
        let bare = |kind, first, second| (Words::new(kind, first, second), [0; 3], 0);
        match *self {
            Self::Matched { send } => bare(kind::MATCHED, send.0, 0),
            Self::Cts { send, receive, wanted, from, by_get } => (
                Words::new(kind::CTS, send.0, receive.0),
                [wanted as u64, from as u64, by_get.into()],
                3,
            ),
            Self::Taken { send, serial } => bare(kind::TAKEN, send.0, serial),
            Self::Fin { send } => bare(kind::FIN, send.0, 0),
            Self::Cancel { send, envelope, number } => {
                (Words::with_envelope(kind::CANCEL, &envelope), [send.0, number.0, 0], 2)
            }
            Self::Cancelled { send } => bare(kind::CANCELLED, send.0, 0),
            Self::Refused { send } => bare(kind::REFUSED, send.0, 0),
            Self::Credit { bytes } => bare(kind::CREDIT, bytes as u64, 0),
            Self::RailLost => bare(kind::RAIL_LOST, 0, 0),
            Self::Leaving => bare(kind::LEAVING, 0, 0),
        }
    }
}

/// Memory of the sender's that the receiver may read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RemoteRegion<'a> {
    pub(crate) address: u64,
    pub(crate) key: &'a [u8],
}

/// What follows an envelope.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Body<'a> {
    Eager(&'a [u8]),
    Synchronous { send: WireId, data: &'a [u8] },
    Rts { send: WireId, len: usize, region: Option<RemoteRegion<'a>> },
    RtsWithData { send: WireId, data: &'a [u8] },
}

impl<'a> Body<'a> {
    #[inline]
    pub(crate) fn parse(kind: u8, payload: &'a [u8]) -> Result<Self, BadFrame> {
        if kind == kind::EAGER {
            return Ok(Self::Eager(payload));
        }
        let mut reader = Reader(payload);
        let send = WireId(reader.word()?);
        if kind == kind::SYNCHRONOUS {
            return Ok(Self::Synchronous { send, data: reader.0 });
        }
        if kind == kind::RTS_WITH_DATA {
            let data = Some(reader.0).filter(|data| data.len() <= LARGEST_IN_RTS);
            return Ok(Self::RtsWithData { send, data: data.ok_or("an RTS with too much data")? });
        }
        let len = reader.length()?;
        Ok(Self::Rts {
            send,
            len,
            region: if reader.0.is_empty() { None } else { Some(reader.region()?) },
        })
    }

    pub(crate) fn message_len(&self) -> usize {
        match *self {
            Self::Eager(data) | Self::Synchronous { data, .. } | Self::RtsWithData { data, .. } => {
                data.len()
            }
            Self::Rts { len, .. } => len,
        }
    }
}

/// Small eager messages that share a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Batch<'a> {
    sender: Envelope,
    /// What has not been read. Anything that is left after the last message is a fault.
    pub(crate) rest: &'a [u8],
}

impl<'a> Iterator for Batch<'a> {
    type Item = (Envelope, &'a [u8]);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let (entry, rest) = self.rest.split_first_chunk()?;
        let entry = u64::from_le_bytes(*entry);
        let (len, tag) = (entry as u32 as usize, Tag((entry >> 32) as i32));
        let (padded, after) = rest.split_at_checked((len + 7) & !7)?;
        let data = padded.get(..len).filter(|_| tag != Tag::ANY && len <= LARGEST_BATCHED)?;
        self.rest = after;
        Some((Envelope { tag, ..self.sender }, data))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Frame<'a> {
    Message(Envelope, Body<'a>),
    Batch(Batch<'a>),
    /// A message of this length follows in parts.
    Lead(Envelope, usize),
    Part(&'a [u8]),
    Control(Control),
    Ack,
    /// The sender has declared this rank dead.
    Farewell,
    Data {
        receive: WireId,
        offset: usize,
        data: &'a [u8],
    },
    Offer {
        receive: WireId,
        offset: usize,
        len: usize,
        serial: u64,
        region: RemoteRegion<'a>,
    },
}

/// What was wrong with a frame.
pub(crate) type BadFrame = &'static str;

impl<'a> Frame<'a> {
    pub(crate) fn parse(words: &Words, payload: &'a [u8]) -> Result<Self, BadFrame> {
        let [_, first, second] = words.0;
        let (send, receive) = (WireId(first), WireId(first));
        let envelope = || words.envelope().ok_or("an envelope with a wildcard");
        let mut reader = Reader(payload);
        let control = match words.kind() {
            kind @ (kind::EAGER | kind::SYNCHRONOUS | kind::RTS | kind::RTS_WITH_DATA) => {
                return Ok(Self::Message(envelope()?, Body::parse(kind, payload)?));
            }
            kind::LEAD => return Ok(Self::Lead(envelope()?, reader.length()?)),
            kind::BATCH => {
                return Ok(Self::Batch(Batch { sender: envelope()?, rest: payload }));
            }
            kind::PART => return Ok(Self::Part(payload)),
            kind::ACK => return Ok(Self::Ack),
            kind::FAREWELL => return Ok(Self::Farewell),
            kind::DATA => {
                return Ok(Self::Data { receive, offset: length(second)?, data: payload });
            }
            kind::OFFER => {
                let (offset, len, serial) = (length(second)?, reader.length()?, reader.word()?);
                return Ok(Self::Offer { receive, offset, len, serial, region: reader.region()? });
            }
            kind::MATCHED => Control::Matched { send },
            kind::CTS => Control::Cts {
                send,
                receive: WireId(second),
                wanted: reader.length()?,
                from: reader.length()?,
                by_get: reader.word()? != 0,
            },
            kind::TAKEN => Control::Taken { send, serial: second },
            kind::FIN => Control::Fin { send },
            kind::CANCEL => Control::Cancel {
                send: WireId(reader.word()?),
                envelope: envelope()?,
                number: MessageNumber(reader.word()?),
            },
            kind::CANCELLED => Control::Cancelled { send },
            kind::REFUSED => Control::Refused { send },
            kind::CREDIT => Control::Credit { bytes: length(first)? },
            kind::RAIL_LOST => Control::RailLost,
            kind::LEAVING => Control::Leaving,
            _ => return Err("a frame of an unknown kind"),
        };
        if reader.0.is_empty() {
            Ok(Self::Control(control))
        } else {
            Err("a control frame that is too long")
        }
    }
}

/// Writes `words` at the start of `room`, and gives the rest of it.
pub(crate) fn put_words<'a>(room: &'a mut [u8], words: &[u64]) -> &'a mut [u8] {
    let (front, rest) = room.split_at_mut(size_of_val(words));
    for (slot, word) in front.chunks_exact_mut(8).zip(words) {
        slot.copy_from_slice(&word.to_le_bytes());
    }
    rest
}

/// Any two lengths can be added without overflow.
fn length(word: u64) -> Result<usize, BadFrame> {
    isize::try_from(word).map(|length| length as usize).map_err(|_| "an impossible length")
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn word(&mut self) -> Result<u64, BadFrame> {
        let (word, rest) = self.0.split_first_chunk().ok_or("a frame that is too short")?;
        self.0 = rest;
        Ok(u64::from_le_bytes(*word))
    }

    fn length(&mut self) -> Result<usize, BadFrame> {
        length(self.word()?)
    }

    fn region(mut self) -> Result<RemoteRegion<'a>, BadFrame> {
        let address = self.word()?;
        if self.0.len() > MAX_KEY {
            Err("a key that is too long")
        } else {
            Ok(RemoteRegion { address, key: self.0 })
        }
    }
}

/// A header and a payload. A control frame that parses survives a round trip.
#[cfg(fuzzing)]
pub fn fuzz(data: &[u8]) {
    let Some((&bytes, payload)) = data.split_first_chunk() else { return };
    let frame = Frame::parse(&Words::read(&Header { bytes }), payload);
    if let Ok(Frame::Batch(batch)) = frame {
        assert!(batch.map(|(_, data)| BATCH_ENTRY + data.len()).sum::<usize>() <= payload.len());
    }
    if let Ok(Frame::Control(control)) = frame {
        let (words, fields, count) = control.encode();
        let mut payload = vec![0; count * 8];
        put_words(&mut payload, &fields[..count]);
        assert_eq!(Frame::parse(&words, &payload), Ok(Frame::Control(control)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::envelope::Context;

    #[test]
    fn control_frames_survive_the_wire() {
        let (send, receive) = (WireId(7 << 32 | 3), WireId(9));
        let envelope = Envelope { context: Context(1 << 50), source: Rank(4), tag: Tag(-9) };
        for control in [
            Control::Matched { send },
            Control::Cts { send, receive, wanted: 5 << 32, from: 17, by_get: true },
            Control::Taken { send, serial: 2 },
            Control::Fin { send },
            Control::Cancel { send, envelope, number: MessageNumber(1 << 40) },
            Control::Cancelled { send },
            Control::Refused { send },
            Control::Credit { bytes: 4096 },
            Control::RailLost,
            Control::Leaving,
        ] {
            let (words, fields, count) = control.encode();
            let mut payload = vec![0; count * 8];
            put_words(&mut payload, &fields[..count]);
            let read = Words::read(&words.stamp(5, 6, KEPT));
            assert_eq!(Frame::parse(&read, &payload), Ok(Frame::Control(control)));
            payload.push(0);
            assert!(Frame::parse(&read, &payload).is_err());
        }
    }

    #[test]
    fn sequence_numbers_wrap() {
        let (sequence, ack) = (3 << 28 | 5, 7 << 28 | 6);
        let words = Words::read(&Words::new(kind::EAGER, 0, 0).stamp(sequence, ack, 0));
        assert_eq!((words.sequence(), words.ack()), (5, 6));
        let eager = Opening::eager(false);
        assert!(words.is(eager, sequence) && !words.is(eager, sequence + 1));
        assert!(!words.is(Opening::eager(true), sequence) && !words.is(Opening::NONE, sequence));
    }

    #[test]
    fn a_message_cannot_carry_a_wildcard() {
        assert!(Frame::parse(&Words::with_envelope(kind::EAGER, &Envelope::EMPTY), &[]).is_err());
    }
}
