//! How an envelope fits in a transport's 64 match bits: the tag, then as many bits for the source
//! as the job's size needs, and the rest for the context.

use crate::{Context, Error, ErrorKind, Rank, Result, Tag, envelope::Envelope};

/// The tag's share, with its sign.
const TAG_BITS: u32 = 24;
pub(super) const MAX_TAG: i32 = (1 << (TAG_BITS - 1)) - 1;
const SIGN: u64 = 1 << (TAG_BITS - 1);
const MOST_RANKS: u32 = 1 << 16;

#[derive(Clone, Copy)]
pub(super) struct MatchBits {
    source_bits: u32,
}

impl MatchBits {
    pub(super) fn new(size: u32) -> Result<Self> {
        if size > MOST_RANKS {
            let message = format_args!(
                "native matching serves at most {MOST_RANKS} ranks, and this job has {size}"
            );
            return Err(Error::new(ErrorKind::Limit, message));
        }
        Ok(Self { source_bits: size.next_power_of_two().ilog2() })
    }

    /// The bits and the mask of every collective's message on a communicator.
    pub(super) fn of_collectives(self, context: Context) -> (u64, u64) {
        let shift = TAG_BITS + self.source_bits;
        (context.0 << shift | SIGN, u64::MAX << (shift + Context::DERIVED_BITS) | SIGN)
    }

    /// Patterns that together take every collective's message, and no other. Those tags lie below
    /// -1024, so one of their bits from 1024 up to the sign is 0.
    pub(super) fn of_all_collectives() -> impl Iterator<Item = (u64, u64)> {
        (1024_u32.ilog2()..TAG_BITS - 1).map(|bit| (SIGN, SIGN | 1 << bit))
    }

    pub(super) fn context_bits(self) -> u32 {
        64 - TAG_BITS - self.source_bits
    }

    fn source_mask(self) -> u64 {
        ((1 << self.source_bits) - 1) << TAG_BITS
    }

    #[inline(always)]
    pub(super) fn encode_message(self, envelope: &Envelope) -> u64 {
        let sender = envelope.context.0 << self.source_bits | u64::from(envelope.source.0);
        sender << TAG_BITS | envelope.tag.0 as u64 & ((1 << TAG_BITS) - 1)
    }

    /// The bits of an envelope or a pattern, and which of them count.
    #[inline(always)]
    pub(super) fn encode(self, pattern: &Envelope) -> (u64, u64) {
        let (mut named, mut mask) = (*pattern, u64::MAX);
        if pattern.source == Rank::ANY {
            (named.source, mask) = (Rank(0), mask & !self.source_mask());
        }
        if pattern.tag == Tag::ANY {
            // The sign still counts, so that no internal tag matches.
            (named.tag, mask) = (Tag(0), mask & !(MAX_TAG as u64));
        }
        (self.encode_message(&named), mask)
    }

    #[inline(always)]
    pub(super) fn decode(self, bits: u64) -> Envelope {
        Envelope {
            context: Context(bits >> (TAG_BITS + self.source_bits)),
            source: Rank(((bits & self.source_mask()) >> TAG_BITS) as u32),
            tag: Tag((bits as i32) << (32 - TAG_BITS) >> (32 - TAG_BITS)),
        }
    }
}
