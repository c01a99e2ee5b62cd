//! The send side: room in the queues, selective signalling and batched posts.
//!
//! Small frames go inline, and only some of them ask for a completion. Larger ones are copied to
//! a registered buffer. Buffers and places in the completion queue are shared by all peers, and
//! a peer gets more only while it holds less than is left, so a stopped one starves no other.

use crate::{
    card::{Device, Span, Work},
    endpoint::{Endpoint, Receipt},
    plan::{HEADER, Plan},
    pool::{Pool, Purpose},
};
use std::{io, sync::Arc};
use weft_sdk::Header;

/// The longest inline frame, with its header.
pub(crate) const MAX_INLINE: usize = 256;
/// The most requests that are posted with one call.
const BATCH: usize = 16;

weft_sdk::counters! {
    pub(crate) struct Counts { frames_sent, frames_inline, work_requests, work_requests_signalled, posts, busy }
}

pub(crate) struct Sender {
    pool: Pool,
    free: Vec<u32>,
    depth: usize,
    /// The longest frame that this card takes inline.
    pub(crate) inline: usize,
    /// The places in the completion queue for sends. Every request needs one, since a broken
    /// queue pair flushes the unsignalled ones too.
    places: usize,
    places_left: usize,
    /// Requests that are built and not posted, all for `batch_peer`.
    batch: Vec<(Work, Span)>,
    batch_peer: u32,
    /// The bytes of the batch's inline frames.
    staging: Box<[[u8; MAX_INLINE]; BATCH]>,
    /// The tokens of the batch's frames that were answered pending.
    held: Vec<u64>,
    /// The same, once posted, until the host is told.
    pub(crate) finished: Vec<u64>,
    pub(crate) counts: Counts,
    pub(crate) bytes: u64,
}

impl Sender {
    pub(crate) fn new(
        device: &Arc<Device>,
        plan: &Plan,
        inline: usize,
        places: usize,
    ) -> io::Result<Self> {
        Ok(Self {
            pool: Pool::new(device, plan.send_buffers, plan.buffer_size())?,
            free: (0..plan.send_buffers as u32).collect(),
            depth: plan.send_depth,
            inline,
            places,
            places_left: places,
            batch: Vec::with_capacity(BATCH),
            batch_peer: 0,
            staging: Box::new([[0; MAX_INLINE]; BATCH]),
            held: Vec::with_capacity(BATCH),
            finished: Vec::with_capacity(plan.send_depth),
            counts: Counts::default(),
            bytes: 0,
        })
    }

    /// The peer for which requests wait to be posted.
    #[inline]
    pub(crate) fn holding_for(&self) -> Option<u32> {
        (!self.batch.is_empty()).then_some(self.batch_peer)
    }

    /// Whether there is room for a request. Bulk leaves a quarter of the queue to control.
    #[inline]
    pub(crate) fn admits(&self, endpoint: &Endpoint, bulk: bool) -> bool {
        let depth = if bulk { self.depth - self.depth / 4 } else { self.depth };
        endpoint.requests < depth && endpoint.requests - endpoint.unsignalled < self.places_left
    }

    /// Room for a payload of `len` bytes. The batch must be empty or this endpoint's.
    #[inline]
    pub(crate) fn reserve(
        &mut self,
        endpoint: &Endpoint,
        bulk: bool,
        len: usize,
    ) -> Option<&mut [u8]> {
        let whole = HEADER + len;
        let inline = whole <= self.inline;
        let buffered =
            || endpoint.buffers + usize::from(bulk && endpoint.buffers > 0) < self.free.len();
        if !(self.admits(endpoint, bulk) && (inline || buffered())) {
            self.counts.busy += 1;
            return None;
        }
        Some(&mut self.next_frame(whole)[HEADER..])
    }

    #[inline]
    fn next_frame(&mut self, whole: usize) -> &mut [u8] {
        if whole <= self.inline {
            &mut self.staging[self.batch.len()][..whole]
        } else {
            self.pool.bytes_mut(self.free[self.free.len() - 1], whole)
        }
    }

    /// Adds the reserved frame to the batch.
    #[inline]
    pub(crate) fn commit(
        &mut self,
        peer: u32,
        endpoint: &mut Endpoint,
        header: &Header,
        len: usize,
    ) {
        let whole = HEADER + len;
        self.counts.frames_sent += 1;
        self.bytes += len as u64;
        let frame = self.next_frame(whole);
        frame[..HEADER].copy_from_slice(&header.bytes);
        let addr = frame.as_ptr() as u64;
        let work = Work::send(Purpose::Send(peer).id(), endpoint.alias);
        if whole <= self.inline {
            self.counts.frames_inline += 1;
            // Idle endpoints keep their unsignalled requests, which must not use up the places.
            let signal =
                endpoint.unsignalled + 1 >= self.depth / 4 || self.places_left <= self.places / 2;
            let span = Span { addr, length: whole as u32, lkey: 0 };
            self.add(peer, endpoint, (work.inlined(), span), signal.then(Receipt::default));
        } else if let Some(buffer) = self.free.pop() {
            endpoint.buffers += 1;
            let receipt = Receipt { buffer: Some(buffer), ..Receipt::default() };
            self.add(peer, endpoint, (work, self.pool.span(buffer, whole)), Some(receipt));
        }
    }

    /// Keeps the batch back for more, if it has room, and remembers the last frame's token.
    #[inline]
    pub(crate) fn hold(&mut self, token: u64) -> bool {
        let room = self.batch.len() < BATCH;
        if room {
            self.held.push(token);
        }
        room
    }

    /// Adds a read or a write to the batch, which must be empty or this endpoint's.
    ///
    /// # Safety
    /// `span` must be the card's until `token` is handed back.
    pub(crate) unsafe fn transfer(
        &mut self,
        peer: u32,
        endpoint: &mut Endpoint,
        work: Work,
        span: Span,
        token: u64,
    ) {
        self.add(
            peer,
            endpoint,
            (work, span),
            Some(Receipt { token: Some(token), ..Receipt::default() }),
        );
    }

    /// Adds a write of no bytes, which the peer's card answers without its process.
    pub(crate) fn probe(&mut self, peer: u32, endpoint: &mut Endpoint) {
        let work = Work::write(Purpose::Send(peer).id(), 0, 0);
        self.add(peer, endpoint, (work, Span::default()), Some(Receipt::default()));
    }

    #[inline]
    fn add(
        &mut self,
        peer: u32,
        endpoint: &mut Endpoint,
        (mut work, span): (Work, Span),
        receipt: Option<Receipt>,
    ) {
        self.places_left -= 1;
        endpoint.requests += 1;
        endpoint.unsignalled += 1;
        if let Some(receipt) = receipt {
            let requests = std::mem::take(&mut endpoint.unsignalled);
            endpoint.receipts.push_back(Receipt { requests, ..receipt });
            self.counts.work_requests_signalled += 1;
            work = work.signalled();
        }
        self.batch_peer = peer;
        self.batch.push((work, span));
    }

    /// Posts the batch to its endpoint.
    #[inline]
    pub(crate) fn post(&mut self, endpoint: &Endpoint) -> io::Result<()> {
        self.counts.posts += 1;
        self.counts.work_requests += self.batch.len() as u64;
        // SAFETY: inline frames are in `staging`. A buffer is freed, and a transfer's token
        // handed back, only by a completion or after the queue pair is destroyed.
        let posted = unsafe { endpoint.pair.post(&mut self.batch) };
        self.batch.clear();
        self.finished.append(&mut self.held);
        posted
    }

    /// Takes the endpoint's next successful completion, and gives its token if it has one.
    #[inline]
    pub(crate) fn retire(&mut self, endpoint: &mut Endpoint) -> Option<u64> {
        let receipt = endpoint.receipts.pop_front()?;
        endpoint.requests -= receipt.requests;
        self.places_left += receipt.requests;
        if let Some(buffer) = receipt.buffer {
            endpoint.buffers -= 1;
            self.free.push(buffer);
        }
        receipt.token
    }

    /// Destroys an endpoint, and takes back its places and buffers.
    pub(crate) fn destroy(&mut self, endpoint: Endpoint) {
        drop(endpoint.pair);
        self.places_left += endpoint.requests;
        self.free.extend(endpoint.receipts.iter().filter_map(|receipt| receipt.buffer));
    }
}
