//! Long and synchronous sends. The sender offers one, and the receiver that matches the offer
//! reads the bytes and sends a FIN. Where either side cannot register its memory, the receiver sends
//! a CTS instead, and the bytes come in frames.

use super::{
    BUFFER_SIZE, Receive,
    message::{LONGEST_WITH_OFFER, Message, Offer},
};
use crate::{
    module::Port,
    regions::Key,
    slots::{Job, Reader},
};
use bytemuck::Zeroable;
use slab::Slab;
use std::{collections::VecDeque, ptr::NonNull};
use weft_sdk::{
    Failure, Header, Label, Lane, Lent, Status, TagMatch,
    raw::{ACCESS_LOCAL, ACCESS_REMOTE_READ, Bytes, Tagged},
};

// A frame's header holds its kind, the send's serial, the receive's, and a length or an offset.
const FIN: u32 = 0;
const CTS: u32 = 1;
const DATA: u32 = 2;
const CREDIT: u32 = 3;
const MESSAGE: u32 = 4;

pub(super) fn message_header() -> Header {
    header(MESSAGE, 0, 0, 0)
}

fn header(kind: u32, serial: usize, fetch: usize, amount: usize) -> Header {
    let words = [u64::from(kind) << 32 | serial as u64, fetch as u64, amount as u64];
    Header { bytes: bytemuck::cast(words.map(u64::to_le)) }
}

struct Send {
    peer: u32,
    token: u64,
    bytes: Lent,
    region: Option<usize>,
}

/// A receive that has matched an offer.
struct Fetch {
    peer: u32,
    serial: usize,
    receive: Receive,
    found: TagMatch,
    region: Option<usize>,
    /// The bytes that have yet to come in frames.
    missing: usize,
}

/// What waits for a slot.
#[derive(Clone, Copy)]
enum Step {
    Reply(Header),
    Read(Job),
    Push { serial: usize, fetch: usize, sent: usize, wanted: usize },
}

#[derive(Default)]
pub(super) struct Rendezvous {
    sends: Slab<Send>,
    fetches: Slab<Fetch>,
    steps: VecDeque<(u32, Step)>,
}

impl Rendezvous {
    pub(super) fn has_work(&self) -> bool {
        !self.steps.is_empty()
    }
}

impl Port {
    /// # Safety
    /// The message's buffer is lent until its completion.
    #[inline(never)]
    pub(super) unsafe fn offer(&mut self, peer: u32, number: usize, message: &Tagged) -> Status {
        let Tagged { bits, data, len, token, .. } = *message;
        // SAFETY: the send, with its registration, ends before its completion.
        let (bytes, registered) = unsafe {
            let bytes = Bytes { data, len }.as_slice();
            let registered = (len > LONGEST_WITH_OFFER)
                .then(|| self.try_register(bytes.into(), ACCESS_REMOTE_READ));
            (Lent::new(bytes), registered.flatten())
        };
        let (sends, key) =
            (&self.offload.rendezvous.sends, registered.map_or(Key::zeroed(), |it| it.1));
        let offer = Offer::new(sends.vacant_key(), len, key);
        let with_offer = if len <= LONGEST_WITH_OFFER { bytes.bytes() } else { &[] };
        self.send_message((peer, number), bits, &Message::Offered(offer, with_offer), None);
        self.offload.rendezvous.sends.insert(Send {
            peer,
            token,
            bytes,
            region: registered.map(|it| it.0),
        });
        Status::Pending
    }

    /// A receive has matched an offer.
    #[inline(never)]
    pub(super) fn accept(
        &mut self,
        peer: u32,
        receive: Receive,
        found: TagMatch,
        offer: &Offer,
        data: &[u8],
    ) -> Status {
        let (serial, wanted) = (offer.serial(), found.len.min(receive.0.len));
        let is_live = self.endpoints.live(peer).is_some();
        if data.len() >= wanted {
            receive.store(0, data);
            self.take_step(peer, Step::Reply(header(FIN, serial, 0, 0)));
            return receive.status_for(found.len);
        }
        let Some(start) = NonNull::new(receive.0.data).filter(|_| is_live) else {
            return Status::Aborted;
        };
        let key = offer.key;
        let from =
            key.admit(key.start(), wanted).filter(|_| wanted <= self.nic.facts().longest_message);
        // SAFETY: the buffer is lent until the fetch ends, and with it the registration.
        let region = from
            .and_then(|_| unsafe {
                self.try_register(NonNull::slice_from_raw_parts(start, wanted), ACCESS_LOCAL)
            })
            .map(|it| it.0);
        let into = region.and_then(|region| self.regions.local(region, start.as_ptr(), wanted));
        let missing = if into.is_some() { 0 } else { wanted };
        let fetch = self.offload.rendezvous.fetches.insert(Fetch {
            peer,
            serial,
            receive,
            found,
            region,
            missing,
        });
        self.counts.rma_reads += u64::from(into.is_some());
        self.take_step(
            peer,
            match from.zip(into) {
                Some((from, into)) => {
                    Step::Read(Job::Read { from, into, reader: Reader::Fetch(fetch) })
                }
                None => Step::Reply(header(CTS, serial, fetch, wanted)),
            },
        );
        Status::Pending
    }

    pub(crate) fn end_read(&mut self, fetch: usize, status: Status) {
        if let Some(&Fetch { peer, serial, .. }) =
            self.offload.rendezvous.fetches.get(fetch).filter(|_| status == Status::Done)
        {
            self.take_step(peer, Step::Reply(header(FIN, serial, 0, 0)));
        }
        self.end_fetch(fetch, status);
    }

    fn end_fetch(&mut self, fetch: usize, status: Status) {
        if let Some(Fetch { receive, found, region, .. }) =
            self.offload.rendezvous.fetches.try_remove(fetch)
        {
            region.into_iter().for_each(|region| self.regions.deregister(region));
            let status =
                if status == Status::Done { receive.status_for(found.len) } else { status };
            self.end_later(receive.0.token, status, found);
        }
    }

    fn end_send(&mut self, serial: usize, status: Status) {
        if let Some(Send { token, region, .. }) = self.offload.rendezvous.sends.try_remove(serial) {
            region.into_iter().for_each(|region| self.regions.deregister(region));
            self.end_later(token, status, TagMatch::default());
        }
    }

    /// Acts on a frame, which in offload mode is one of this protocol's.
    #[inline(never)]
    pub(crate) fn hear_reply(&mut self, peer: u32, header: &Header, payload: &[u8]) {
        let [first, fetch, amount] = bytemuck::cast::<_, [u64; 3]>(header.bytes).map(u64::from_le);
        let (kind, serial, fetch, amount) =
            ((first >> 32) as u32, first as u32 as usize, fetch as usize, amount as usize);
        let Rendezvous { sends, fetches, .. } = &mut self.offload.rendezvous;
        let send = sends.get(serial).filter(|send| send.peer == peer);
        match (
            kind,
            send,
            fetches
                .get_mut(fetch)
                .filter(|it| it.peer == peer && it.missing >= payload.len().max(1)),
        ) {
            (MESSAGE, ..) => self.match_here(payload),
            (CREDIT, ..) => {
                self.endpoints.get_mut(peer).into_iter().for_each(|it| it.credit.regain());
                self.stall(peer);
            }
            (FIN, Some(_), _) => self.end_send(serial, Status::Done),
            (CTS, Some(send), _) if amount <= send.bytes.bytes().len() => {
                self.take_step(peer, Step::Push { serial, fetch, sent: 0, wanted: amount })
            }
            (DATA, _, Some(it)) => {
                it.receive.store(amount, payload);
                it.missing -= payload.len();
                if it.missing == 0 {
                    self.end_read(fetch, Status::Done);
                }
            }
            _ => _ = self.endpoints.fail(peer, Failure::Broken, "it sent a malformed frame"),
        }
    }

    #[cold]
    pub(super) fn return_credit(&mut self, peer: u32) {
        self.take_step(peer, Step::Reply(header(CREDIT, 0, 0, 0)));
    }

    fn take_step(&mut self, peer: u32, step: Step) {
        if let Some(rest) = self.try_step(peer, step) {
            self.offload.rendezvous.steps.push_back((peer, rest));
            self.endpoints.set_other_work(true);
        }
    }

    /// Gives what is left of the step. Nothing is, for a peer that has failed.
    fn try_step(&mut self, peer: u32, mut step: Step) -> Option<Step> {
        self.endpoints.live(peer)?;
        loop {
            let way =
                (peer, if matches!(step, Step::Reply(_)) { Lane::Control } else { Lane::Bulk });
            let Some(number) = self.slot_for(peer, way.1) else { return Some(step) };
            match &mut step {
                Step::Reply(header) => _ = self.submit_frame(way, number, header, 0, None),
                Step::Read(job) => _ = self.submit(way, number, *job),
                Step::Push { serial, fetch, sent, wanted } => {
                    let rest = self
                        .offload
                        .rendezvous
                        .sends
                        .get(*serial)?
                        .bytes
                        .bytes()
                        .get(*sent..*wanted)?;
                    let len = rest.len().min(BUFFER_SIZE - Label::LEN);
                    self.slots[number].buffer[Label::LEN..][..len].copy_from_slice(&rest[..len]);
                    self.submit_frame(
                        way,
                        number,
                        &header(DATA, *serial, *fetch, *sent),
                        len,
                        None,
                    );
                    *sent += len;
                    if sent < wanted {
                        continue;
                    }
                }
            }
            return None;
        }
    }

    /// Says whether a step has been finished.
    pub(super) fn advance_rendezvous(&mut self) -> bool {
        let before = self.offload.rendezvous.steps.len();
        // A peer that has no room for one step has none for the thousands that may follow it.
        let mut blocked = None;
        for _ in 0..before {
            let Some((peer, step)) = self.offload.rendezvous.steps.pop_front() else { break };
            let rest = if blocked == Some(peer) { Some(step) } else { self.try_step(peer, step) };
            blocked = rest.map(|_| peer);
            self.offload.rendezvous.steps.extend(rest.map(|rest| (peer, rest)));
        }
        self.offload.rendezvous.steps.len() < before
    }

    pub(super) fn abort_rendezvous(&mut self, peer: u32) {
        let Rendezvous { sends, fetches, steps } = &mut self.offload.rendezvous;
        steps.retain(|&(other, _)| other != peer);
        let sends: Vec<_> =
            sends.iter().filter(|(_, it)| it.peer == peer).map(|(serial, _)| serial).collect();
        let fetches: Vec<_> =
            fetches.iter().filter(|(_, it)| it.peer == peer).map(|(fetch, _)| fetch).collect();
        sends.into_iter().for_each(|serial| self.end_send(serial, Status::Aborted));
        fetches.into_iter().for_each(|fetch| self.end_fetch(fetch, Status::Aborted));
    }
}
