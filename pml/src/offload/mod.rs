//! Matching by the transport, which also moves each message. Requests are mapped onto its own.

mod bits;

use crate::{
    Context, Error, ErrorKind, Result,
    buffer::Buffer,
    envelope::Envelope,
    logging::note,
    process::{Addressed, Failures, PeerId},
    request::{Call, RequestId, Requests, Slot, Started, State},
    transport::{ModuleId, Modules, TagPort},
    wire::WireId,
};
use bits::MatchBits;
use hashbrown::HashMap;
use weft_abi::{TagMatch, raw};

/// A message that the transport keeps from every other receive.
pub(crate) struct Claim {
    envelope: Envelope,
    name: u64,
}

pub(crate) struct Offload {
    bits: MatchBits,
    port: TagPort,
    /// For `try_send`.
    fast_port: TagPort,
    /// The packed bytes of each request whose buffer has gaps. A transport takes only runs of bytes.
    staged: HashMap<Slot, Vec<u8>>,
    /// The `raw::FEATURE_` flags of the transport.
    features: u64,
}

impl Offload {
    pub(crate) const MAX_TAG: i32 = bits::MAX_TAG;

    /// Takes the best module that matches tags, and closes the others.
    pub(crate) fn new(modules: &mut Modules, size: u32) -> Result<Self> {
        modules.keep_tag_matcher()?;
        let module = &modules[ModuleId::BEST];
        let (port, features) = (module.tag_port(), module.capabilities.features);
        let bits = MatchBits::new(size)?;
        Ok(Self { bits, port, fast_port: port, staged: HashMap::new(), features })
    }

    /// Has every send take the full path from now on.
    pub(crate) fn close_fast_path(&mut self) {
        self.fast_port = self.port.closed();
    }

    pub(crate) fn context_bits(&self) -> u32 {
        self.bits.context_bits()
    }

    /// Whether the transport claims one of the `raw::FEATURE_` flags.
    pub(crate) fn offers(&self, feature: u64) -> bool {
        self.features & feature != 0
    }

    /// The fast path: a standard send of plain bytes, which are lent, to a peer that is engaged. If it
    /// gives nothing, nothing has changed.
    #[inline(always)]
    pub(crate) fn try_send(
        &mut self,
        (requests, modules): (&mut Requests, &mut Modules),
        to: Addressed,
        bytes: Buffer<'_>,
        call: Call,
    ) -> Option<Started> {
        let mut vacancy = requests.vacancy()?;
        let (bits, token) = (self.bits.encode_message(&to.envelope), vacancy.wire_id().0);
        let message = raw::Tagged { bits, mask: u64::MAX, data: bytes.data, len: bytes.len, token };
        if call != Call::Blocking {
            vacancy.describe_irrevocable_send(to, bytes);
        }
        // SAFETY: the bytes are lent, and a request lasts until the transport ends it.
        Some(match unsafe { self.fast_port.send(modules, to.peer, 0, &message) } {
            raw::STATUS_DONE if call == Call::Blocking => Started::Done,
            raw::STATUS_DONE => Started::Request(vacancy.make_complete()),
            raw::STATUS_PENDING => {
                vacancy.describe_irrevocable_send(to, bytes);
                Started::Request(vacancy.make_offloaded())
            }
            // Nothing has left, and the full path reports why.
            _ => return None,
        })
    }

    /// The fast path: a receive of plain bytes, which are lent.
    #[inline(always)]
    pub(crate) fn try_post(
        &mut self,
        (requests, modules, failures): (&mut Requests, &mut Modules, &Failures),
        from: Addressed,
        bytes: Buffer<'_>,
    ) -> Option<RequestId> {
        let ((bits, mask), mut vacancy) = (self.bits.encode(&from.envelope), requests.vacancy()?);
        let message = raw::Tagged {
            bits,
            mask,
            data: bytes.data,
            len: bytes.len,
            token: vacancy.wire_id().0,
        };
        vacancy.describe_receive(from, bytes);
        let (id, mut found) = (vacancy.make_offloaded(), TagMatch::default());
        // SAFETY: the bytes are lent, and the request lasts until the transport ends it.
        let status = unsafe { self.port.receive(modules, &message, 0, &mut found) };
        if status != raw::STATUS_PENDING {
            self.end(requests, failures, id.slot(), status, &found);
        }
        Some(id)
    }

    /// Starts any queued send, to a peer that is engaged or to this process.
    pub(crate) fn send(
        &mut self,
        (requests, modules, failures): (&mut Requests, &mut Modules, &Failures),
        slot: Slot,
    ) {
        let (message, request) = (self.hand_over(requests, slot), &requests[slot]);
        let flags = if request.is_synchronous() { raw::TAGGED_SYNCHRONOUS } else { 0 };
        // SAFETY: the buffer is lent, and the request lasts until the transport ends it.
        let status = unsafe { self.port.send(modules, request.peer(), flags, &message) };
        if status != raw::STATUS_PENDING {
            self.end(requests, failures, slot, status, &TagMatch::default());
        }
    }

    /// Starts a receive into `buffer`, which is lent until the request completes.
    pub(crate) fn post(
        &mut self,
        parts: (&mut Requests, &mut Modules, &Failures),
        from: Addressed,
        buffer: Buffer<'_>,
    ) -> Result<Slot> {
        self.receive(parts, from, buffer, 0)
    }

    pub(crate) fn receive_claimed(
        &mut self,
        parts: (&mut Requests, &mut Modules, &Failures),
        claim: Claim,
        buffer: Buffer<'_>,
    ) -> Result<Slot> {
        self.receive(
            parts,
            Addressed { envelope: claim.envelope, peer: PeerId::ANY },
            buffer,
            claim.name,
        )
    }

    fn receive(
        &mut self,
        (requests, modules, failures): (&mut Requests, &mut Modules, &Failures),
        from: Addressed,
        buffer: Buffer<'_>,
        claim: u64,
    ) -> Result<Slot> {
        let slot = requests.create_receive(from, buffer)?;
        let (message, mut found) = (self.hand_over(requests, slot), TagMatch::default());
        // SAFETY: the buffer is lent, the request lasts until the transport ends it, and a claim is
        // used once.
        let status = unsafe { self.port.receive(modules, &message, claim, &mut found) };
        if status != raw::STATUS_PENDING {
            self.end(requests, failures, slot, status, &found);
        }
        Ok(slot)
    }

    /// Describes a request to the transport, which has it from now on.
    fn hand_over(&mut self, requests: &mut Requests, slot: Slot) -> raw::Tagged {
        requests.mark_offloaded(slot);
        let request = &requests[slot];
        let ((bits, mask), len) = (self.bits.encode(&request.envelope()), request.len());
        let data = request.address_of(0..0).unwrap_or_else(|| {
            let mut packed = vec![0; len];
            if request.is_send() {
                request.load(0, &mut packed);
            }
            self.staged.entry(slot).insert(packed).into_mut().as_mut_ptr()
        });
        raw::Tagged { bits, mask, data, len, token: requests.wire_id(slot).0 }
    }

    /// The envelope and the length of the message that a receive with `pattern` would take.
    pub(crate) fn probe(
        &self,
        modules: &mut Modules,
        pattern: &Envelope,
    ) -> Option<(Envelope, usize)> {
        let (bits, mask) = self.bits.encode(pattern);
        let found = modules[ModuleId::BEST].tagged_probe(bits, mask, false)?;
        Some((self.bits.decode(found.bits), found.len))
    }

    /// As `probe`, and keeps that message from every other receive.
    pub(crate) fn claim(
        &self,
        modules: &mut Modules,
        pattern: &Envelope,
    ) -> Option<(Envelope, usize, Claim)> {
        self.claim_bits(modules, self.bits.encode(pattern))
    }

    /// Claims any message of a collective on the communicator of `context`.
    pub(crate) fn claim_collective(
        &self,
        modules: &mut Modules,
        context: Context,
    ) -> Option<Claim> {
        self.claim_bits(modules, self.bits.of_collectives(context)).map(|(.., claim)| claim)
    }

    /// Claims any message of a collective on any communicator.
    pub(crate) fn claim_any_collective(&self, modules: &mut Modules) -> Option<Claim> {
        let mut patterns = MatchBits::of_all_collectives();
        patterns.find_map(|bits| self.claim_bits(modules, bits)).map(|(.., claim)| claim)
    }

    fn claim_bits(
        &self,
        modules: &mut Modules,
        (bits, mask): (u64, u64),
    ) -> Option<(Envelope, usize, Claim)> {
        let found = modules[ModuleId::BEST].tagged_probe(bits, mask, true)?;
        let envelope = self.bits.decode(found.bits);
        Some((envelope, found.len, Claim { envelope, name: found.claim }))
    }

    /// Cancels a send or a receive, if the transport still can. Its completion tells.
    pub(crate) fn cancel(&self, requests: &mut Requests, modules: &mut Modules, slot: Slot) {
        let can_cancel = !requests[slot].is_send() || self.offers(raw::FEATURE_TAGGED_CANCEL_SEND);
        match requests[slot].state() {
            State::Queued => requests.settle_as_cancelled(slot),
            State::Offloaded if can_cancel => {
                modules[ModuleId::BEST].tagged_cancel(requests.wire_id(slot).0)
            }
            _ => {}
        }
    }

    /// The transport has ended a pending operation.
    #[inline(always)]
    pub(crate) fn completed(
        &mut self,
        requests: &mut Requests,
        failures: &Failures,
        token: u64,
        status: u32,
        found: &TagMatch,
    ) {
        let Some(slot) = requests.find_in(State::Offloaded, WireId(token)) else {
            return refuse_completion();
        };
        if status != raw::STATUS_DONE
            || !requests.end_offloaded_plainly(slot, self.bits.decode(found.bits), found.len)
        {
            self.end(requests, failures, slot, status, found);
        }
    }

    #[inline(never)]
    fn end(
        &mut self,
        requests: &mut Requests,
        failures: &Failures,
        slot: Slot,
        status: u32,
        found: &TagMatch,
    ) {
        let staged = (!requests[slot].is_contiguous()).then(|| self.staged.remove(&slot)).flatten();
        match status {
            raw::STATUS_DONE | raw::STATUS_TRUNCATED if !requests[slot].is_send() => {
                let is_stored =
                    status == raw::STATUS_DONE || self.offers(raw::FEATURE_TAGGED_PARTIAL);
                let stored = if is_stored { found.len } else { 0 };
                if let Some(packed) = staged {
                    requests.store(slot, 0, &packed[..stored.min(packed.len())]);
                }
                requests.end_offloaded(slot, self.bits.decode(found.bits), found.len, stored);
            }
            raw::STATUS_DONE => requests.settle(slot),
            raw::STATUS_CANCELLED => requests.settle_as_cancelled(slot),
            _ => {
                let peer = requests[slot].peer();
                requests.fail(slot, failures.of(peer).cloned().unwrap_or_else(|| lost(peer)));
            }
        }
    }
}

#[cold]
fn lost(peer: PeerId) -> Error {
    match peer {
        PeerId::ANY => {
            Error::new(ErrorKind::PeerFailed, "the transport lost the sender in mid-message")
        }
        peer => peer.failed("the transport lost it in mid-message"),
    }
}

#[cold]
fn refuse_completion() {
    note!(Error, "a transport completed a tagged operation that is not pending");
}
