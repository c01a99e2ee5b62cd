//! Native matching: the transport matches and moves, and requests are mapped onto its own.

use super::Addressed;
use crate::{
    Error, ErrorKind, Rank, Result, Tag,
    buffer::Buffer,
    engine::{Core, Engine, Stage},
    envelope::{Context, Envelope},
    request::{NO_PEER, RequestId, State, flag},
    transport::{Module, tag_matcher},
    wire::WireId,
};
use weft_abi::{TagMatch, raw};

/// The tag's share of the match bits, with its sign.
const TAG_BITS: u32 = 24;
pub(crate) const NATIVE_MAX_TAG: i32 = (1 << (TAG_BITS - 1)) - 1;
const MOST_RANKS: u32 = 1 << 16;

/// How an envelope fits in 64 bits: the tag, then as many bits for the source as the job's size
/// needs, and the rest for the context.
#[derive(Clone, Copy)]
pub(crate) struct MatchBits {
    source_bits: u32,
    fills_truncated: bool,
}

impl MatchBits {
    /// Leaves only the best module that matches tags: a wildcard cannot be posted in two.
    pub(crate) fn choose(
        modules: &mut Vec<Module>,
        unusable: &[(String, String)],
        size: u32,
    ) -> Result<Self> {
        let best = tag_matcher(modules, unusable)?;
        if size > MOST_RANKS {
            return Err(Error::new(
                ErrorKind::Limit,
                format_args!(
                    "native matching serves at most {MOST_RANKS} ranks, and this job has {size}"
                ),
            ));
        }
        modules.swap(0, best);
        modules.truncate(1);
        let fills_truncated = modules[0].capabilities.features & raw::FEATURE_TAGGED_PARTIAL != 0;
        Ok(Self { source_bits: size.next_power_of_two().ilog2(), fills_truncated })
    }

    pub(crate) fn context_bits(self) -> u32 {
        64 - TAG_BITS - self.source_bits
    }

    fn source_mask(self) -> u64 {
        ((1 << self.source_bits) - 1) << TAG_BITS
    }

    #[inline(always)]
    fn encode_message(self, envelope: &Envelope) -> u64 {
        let sender = envelope.context.0 << self.source_bits | u64::from(envelope.source.0);
        sender << TAG_BITS | envelope.tag.0 as u64 & ((1 << TAG_BITS) - 1)
    }

    /// The bits of an envelope or a pattern, and which of them count.
    #[inline]
    fn encode(self, pattern: &Envelope) -> (u64, u64) {
        let (mut bits, mut mask) = (pattern.context.0 << (TAG_BITS + self.source_bits), u64::MAX);
        match pattern.source {
            Rank::ANY => mask &= !self.source_mask(),
            source => bits |= u64::from(source.0) << TAG_BITS,
        }
        match pattern.tag {
            // The sign still counts, so that no internal tag matches.
            Tag::ANY => mask &= !(NATIVE_MAX_TAG as u64),
            tag => bits |= tag.0 as u64 & ((1 << TAG_BITS) - 1),
        }
        (bits, mask)
    }

    #[inline]
    fn decode(self, bits: u64) -> Envelope {
        Envelope {
            context: Context(bits >> (TAG_BITS + self.source_bits)),
            source: Rank(((bits & self.source_mask()) >> TAG_BITS) as u32),
            tag: Tag((bits as i32) << (32 - TAG_BITS) >> (32 - TAG_BITS)),
        }
    }
}

impl Core {
    fn match_bits(&self) -> MatchBits {
        self.native.expect("matching is native")
    }

    /// Describes a request to the transport, which takes only runs of bytes.
    #[inline]
    fn tagged(&mut self, slot: u32) -> raw::Tagged {
        let request = &self.requests[slot];
        let ((bits, mask), len) = (self.match_bits().encode(&request.envelope), request.len);
        let data = request.address_of(0..0).unwrap_or_else(|| self.stage(slot));
        raw::Tagged { bits, mask, data, len, token: self.requests.wire_id(slot).0 }
    }

    fn stage(&mut self, slot: u32) -> *mut u8 {
        let request = &self.requests[slot];
        let mut staging = vec![0; request.len];
        if request.has(flag::SEND) {
            request.load(0, &mut staging);
        }
        let extras = self.requests.extras(slot);
        extras.staging = staging;
        extras.staging.as_mut_ptr()
    }

    #[inline(always)]
    pub(crate) fn tagged_ended(&mut self, token: u64, status: u32, found: &TagMatch) {
        let is_pending = |&slot: &u32| self.requests[slot].state == State::Native;
        let Some(slot) = self.requests.find_live(WireId(token)).filter(is_pending) else {
            return refuse_completion();
        };
        let request = &mut self.requests[slot];
        // The fast path: a receive that only needs its status.
        if let (raw::STATUS_DONE, Some(bits)) = (status, self.native)
            && !request.has(flag::SEND | flag::FREED)
            && request.extras.is_none()
        {
            (request.state, request.envelope, request.sent) =
                (State::Complete, bits.decode(found.bits), found.len);
        } else {
            self.end_native(slot, status, found);
        }
    }

    #[inline(never)]
    fn end_native(&mut self, slot: u32, status: u32, found: &TagMatch) {
        let bits = self.match_bits();
        let request = &mut self.requests[slot];
        match status {
            raw::STATUS_DONE | raw::STATUS_TRUNCATED if !request.has(flag::SEND) => {
                (request.envelope, request.sent) = (bits.decode(found.bits), found.len);
                if status == raw::STATUS_TRUNCATED && !bits.fills_truncated {
                    request.len = 0;
                }
                if let Some(extras) = &mut request.extras {
                    // The message won the race against the cancel that a peer's death began.
                    extras.error = None;
                    let staging = std::mem::take(&mut extras.staging);
                    request.store(0, &staging[..found.len.min(staging.len())]);
                }
            }
            raw::STATUS_DONE => {}
            raw::STATUS_CANCELLED => request.flags |= flag::CANCELLED,
            _ => {
                let rank = request.peer;
                let known = self.peers.get(rank).and_then(|peer| peer.failure.clone());
                let error = known.unwrap_or_else(|| match rank {
                    NO_PEER => Error::new(
                        ErrorKind::PeerFailed,
                        "the transport lost the sender in mid-message",
                    ),
                    rank => {
                        crate::routing::peer_failed(rank, "the transport lost it in mid-message")
                    }
                });
                return self.fail(slot, error);
            }
        }
        self.settle(slot);
    }
}

#[cold]
fn refuse_completion() {
    log::error!("a transport completed a tagged operation that is not pending");
}

impl Engine {
    /// As `send_direct`, to a peer that is engaged.
    #[inline]
    pub(super) fn send_native_direct(
        &mut self,
        peer: u32,
        envelope: (u64, u64),
        (data, len): (*mut u8, usize),
        needs_request: bool,
    ) -> Option<Option<RequestId>> {
        let (envelope, buffer) = (Envelope::from_words(envelope), Buffer::bytes(data, len));
        let bits = self.core.native.filter(|_| !buffer.is_too_long())?.encode_message(&envelope);
        let mut vacancy = self.core.requests.vacancy()?;
        let message = raw::Tagged { bits, mask: u64::MAX, data, len, token: vacancy.wire_id().0 };
        // SAFETY: the buffer is lent, and a request lasts until the transport ends it.
        let status = unsafe { self.modules.first_mut()?.tagged_send(peer, 0, &message) };
        if status == raw::STATUS_DONE && !needs_request {
            return Some(None);
        }
        vacancy.describe(flag::SEND, Addressed { envelope, peer }, buffer);
        let is_done = status == raw::STATUS_DONE;
        let id = vacancy.occupy(if is_done { State::Complete } else { State::Native });
        if !is_done && status != raw::STATUS_PENDING {
            self.core.end_native(id.slot(), status, &TagMatch::default());
        }
        Some(Some(id))
    }

    /// As `post_direct`.
    #[inline(never)]
    pub(super) fn post_native_direct(
        &mut self,
        peer: u32,
        envelope: (u64, u64),
        (data, len): (*mut u8, usize),
    ) -> Option<RequestId> {
        let (envelope, buffer) = (Envelope::from_words(envelope), Buffer::bytes(data, len));
        let (bits, mask) = self.core.native.filter(|_| !buffer.is_too_long())?.encode(&envelope);
        let (module, mut vacancy) = (self.modules.first_mut()?, self.core.requests.vacancy()?);
        let message = raw::Tagged { bits, mask, data, len, token: vacancy.wire_id().0 };
        vacancy.describe(0, Addressed { envelope, peer }, buffer);
        let (id, mut found) = (vacancy.occupy(State::Native), TagMatch::default());
        // SAFETY: the buffer is lent, and the request lasts until the transport ends it.
        let status = unsafe { module.tagged_receive(&message, 0, &mut found) };
        if status != raw::STATUS_PENDING {
            self.core.end_native(id.slot(), status, &found);
        }
        Some(id)
    }

    #[inline]
    pub(super) fn send_natively(&mut self, slot: u32) {
        let rank = self.core.requests[slot].peer;
        if rank != self.core.rank && !self.core.peer(rank).engaged {
            self.engage(rank);
            if self.core.requests[slot].state != State::Queued {
                return;
            }
        }
        let message = self.core.tagged(slot);
        let request = &mut self.core.requests[slot];
        request.state = State::Native;
        let flags = if request.has(flag::SYNCHRONOUS) { raw::TAGGED_SYNCHRONOUS } else { 0 };
        // SAFETY: the buffer is lent, and the request lasts until the transport ends it.
        let status = unsafe { self.modules[0].tagged_send(rank, flags, &message) };
        if status != raw::STATUS_PENDING {
            self.core.end_native(slot, status, &TagMatch::default());
        }
    }

    #[inline]
    pub(super) fn receive_natively(
        &mut self,
        from: Addressed,
        buffer: Buffer<'_>,
        claim: u64,
    ) -> Result<u32> {
        let slot = self.core.requests.create(State::Native, 0, from.peer, from.envelope, buffer)?;
        let (message, mut found) = (self.core.tagged(slot), TagMatch::default());
        // SAFETY: the buffer is lent, and the request lasts until the transport ends it.
        let status = unsafe { self.modules[0].tagged_receive(&message, claim, &mut found) };
        if status != raw::STATUS_PENDING {
            self.core.end_native(slot, status, &found);
        }
        Ok(slot)
    }

    pub(super) fn probe_natively(
        &mut self,
        pattern: &Envelope,
        claim: bool,
    ) -> Option<(Envelope, TagMatch)> {
        let layout = self.core.match_bits();
        let (bits, mask) = layout.encode(pattern);
        self.modules[0]
            .tagged_probe(bits, mask, claim)
            .map(|found| (layout.decode(found.bits), found))
    }

    /// Drops the messages of collectives that a death has failed. Their senders cannot cancel
    /// them, and would wait for ever.
    pub(crate) fn drop_failed_collectives(&mut self) {
        /// Collectives' tags lie below -1024, so one of the bits from here up to the sign is 0.
        const FIXED_TAG_BITS: u32 = 10;
        let Core { native, members, dead, .. } = &self.core;
        let Some(layout) = native.filter(|_| !dead.is_empty()) else { return };
        let (sign, shift) = (1 << (TAG_BITS - 1), TAG_BITS + layout.source_bits);
        let patterns: Vec<_> = if self.stage == Stage::Running {
            let failed = members.iter().filter(|it| dead.iter().any(|&rank| it.1.includes(rank)));
            let family = u64::MAX << (shift + Context::DERIVED_BITS);
            failed.map(|(context, _)| (context.0 << shift | sign, family | sign)).collect()
        } else {
            // No collective is to come, and the communicator may be freed and forgotten.
            (FIXED_TAG_BITS..TAG_BITS - 1).map(|bit| (sign, sign | 1 << bit)).collect()
        };
        for (bits, mask) in patterns {
            while let Some(found) = self.modules[0].tagged_probe(bits, mask, true) {
                let from = Addressed { envelope: layout.decode(found.bits), peer: NO_PEER };
                if let Ok(slot) = self.receive_natively(from, Buffer::empty(), found.claim) {
                    self.core.discard(slot);
                }
            }
        }
    }

    pub(crate) fn cancel_natively(&mut self, slot: u32) {
        if !self.core.requests[slot].has(flag::SEND)
            || self.offers(0, raw::FEATURE_TAGGED_CANCEL_SEND)
        {
            self.modules[0].tagged_cancel(self.core.requests.wire_id(slot).0);
        }
    }
}
