//! Fragment mode: frames as active messages.
//!
//! A large bulk frame is only offered. Its receiver asks the host where it belongs, and UCX's
//! rendezvous moves it there with no copy of ours. That reaches more of UCX's paths than
//! `ucp_get` does, which cannot read a user's buffer through shared memory.

use crate::{
    component::MAX_FRAGMENT,
    endpoint::{BULK, CLOSED, CONTROL, Kept, Label, OPENED, State},
    module::Port,
    operations::Task,
    ucx::{Arrival, Code, Offer, Started},
};
use weft_abi::{Failure, Fragment, Header, SendFlags, Status, Upcalls};

/// By lane, the frames that UCX may hold for one peer.
const MOST_PENDING: [usize; 2] = [64, 4];

pub(crate) fn lane_of(flags: SendFlags) -> usize {
    if flags.is_bulk() { BULK } else { CONTROL }
}

impl Port {
    #[inline]
    pub(crate) fn has_room(&self, peer: u32, lane: usize) -> bool {
        self.endpoints.get(peer).is_some_and(|endpoint| {
            endpoint.state == State::Open
                && !endpoint.broken
                && endpoint.lanes[lane].pending < MOST_PENDING[lane]
        })
    }

    /// Sends a frame for which there is room.
    ///
    /// # Safety
    /// If the answer is pending, `payload` must stay as it is until the completion.
    #[inline]
    pub(crate) unsafe fn send_frame(
        &mut self,
        peer: u32,
        lane: usize,
        header: &Header,
        payload: *const [u8],
        token: u64,
    ) -> Status {
        let endpoint = self.endpoints.get_mut(peer).expect("it has room");
        let link = endpoint.link.as_ref().expect("an open endpoint has a link");
        let (_, slot) = self.operations.next(&self.worker);
        let counts = &mut endpoint.lanes[lane];
        slot.label = Label::new(header, self.host.job().rank, endpoint.session, lane, counts.sent);
        counts.sent = counts.sent.wrapping_add(1);
        let offer = lane == BULK && payload.len() >= self.rendezvous_min;
        self.counts.frames_sent += 1;
        self.counts.frames_offered += u64::from(offer);
        // SAFETY: the slot is occupied until the request ends, and the caller lends the payload.
        match unsafe {
            self.worker.send_message(
                link,
                bytemuck::bytes_of(&slot.label),
                &*payload,
                offer,
                &slot.ticket,
            )
        } {
            Started::Pending(request) => {
                counts.pending += 1;
                self.operations.occupy(Task::Frame { peer, lane, token }, request);
                Status::Pending
            }
            Started::Over(code) => {
                self.fail_unless_ok(peer, code);
                Status::Done
            }
        }
    }

    /// Tells `peer` that our session with it is [`OPENED`], or that the last one is [`CLOSED`].
    pub(crate) fn notify(&mut self, peer: u32, notice: usize) {
        let Some(endpoint) = self.endpoints.get(peer) else { return };
        let Some(link) = &endpoint.link else { return };
        let (_, slot) = self.operations.next(&self.worker);
        slot.label =
            Label::new(&Header::default(), self.host.job().rank, endpoint.session, notice, 0);
        // SAFETY: the slot is occupied until the request ends.
        match unsafe {
            self.worker.send_message(
                link,
                bytemuck::bytes_of(&slot.label),
                &[],
                false,
                &slot.ticket,
            )
        } {
            Started::Pending(request) => self.operations.occupy(Task::Notice, request),
            Started::Over(code) => self.fail_unless_ok(peer, code),
        }
    }

    /// Lets UCX work. A frame is delivered from UCX's own buffer if it is due and there are
    /// `upcalls`; otherwise it waits for `attend`.
    #[inline(never)]
    pub(crate) fn pump(&mut self, mut upcalls: Option<&mut Upcalls<'_>>) -> bool {
        let Self { worker, endpoints, host, counts, attention, strays, probe, .. } = self;
        worker.progress(&mut |label, arrival| {
            let job = host.job();
            let parsed = Label::parse(label).filter(|label| label.rank() < job.size);
            let Some(label) = parsed.filter(|label| label.rank() != job.rank) else {
                match parsed {
                    Some(own) => probe.note_arrival(&own),
                    None => counts.frames_rejected += 1,
                }
                if let Arrival::Offered(offer) = arrival {
                    strays.push(offer);
                }
                return;
            };
            let endpoint = endpoints.get_or_insert_with(label.rank(), Default::default);
            let kept = match (arrival, &mut upcalls) {
                (Arrival::Here(payload), Some(upcalls)) if endpoint.expects(&label) => {
                    endpoint.count_received(&label);
                    counts.frames_received += 1;
                    upcalls.deliver(label.rank(), &[Fragment::new(&label.header(), payload)]);
                    None
                }
                (Arrival::Here(payload), _) => Some(Kept::Copy(payload.to_vec())),
                (Arrival::Offered(offer), _) => Some(Kept::Offer(offer)),
            };
            if let Some(kept) = kept {
                endpoint.their_session = endpoint.their_session.max(label.session());
                endpoint.waiting.push_back((label, kept));
            }
            if !endpoint.waiting.is_empty() && attention.last() != Some(&label.rank()) {
                attention.push(label.rank());
            }
        })
    }

    /// Acts on an endpoint's sessions and on its waiting frames.
    pub(crate) fn attend(&mut self, peer: u32, upcalls: &mut Upcalls<'_>) {
        let endpoint = self.endpoint(peer);
        if endpoint.state == State::Closed {
            endpoint.session = endpoint.session.max(endpoint.their_session);
            let session = endpoint.session;
            if endpoint
                .waiting
                .iter()
                .any(|(label, _)| label.session() == session && label.lane() != CLOSED)
            {
                self.begin(peer);
            }
        }
        let endpoint = self.endpoint(peer);
        if endpoint.state == State::Opening && !(endpoint.broken && endpoint.waiting.is_empty()) {
            endpoint.state = State::Open;
            upcalls.connected(peer);
        }
        while let Some((label, kept)) = self.endpoint(peer).take_due() {
            self.counts.frames_received += 1;
            match kept {
                Kept::Copy(payload) => {
                    upcalls.deliver(peer, &[Fragment::new(&label.header(), &payload)])
                }
                Kept::Offer(offer) => self.fetch(peer, &label, offer, upcalls),
            }
        }
        let endpoint = self.endpoint(peer);
        if endpoint.state == State::Open && endpoint.their_session > endpoint.session {
            self.fail(peer, Failure::Broken, "the peer has closed its endpoint".to_owned());
        }
        self.drop_stale(peer);
    }

    /// Drops the frames of past sessions, and the notices that have been acted on.
    pub(crate) fn drop_stale(&mut self, peer: u32) {
        let Some(endpoint) = self.endpoints.get_mut(peer) else { return };
        for _ in 0..endpoint.waiting.len() {
            let Some((label, kept)) = endpoint.waiting.pop_front() else { break };
            let spent = label.lane() == CLOSED
                || (label.lane() == OPENED
                    && label.session() == endpoint.session
                    && endpoint.state != State::Closed);
            match kept {
                _ if label.session() >= endpoint.session && !spent => {
                    endpoint.waiting.push_back((label, kept))
                }
                Kept::Offer(offer) => self.worker.decline(offer),
                Kept::Copy(_) => {}
            }
        }
    }

    fn fetch(&mut self, peer: u32, label: &Label, offer: Offer, upcalls: &mut Upcalls<'_>) {
        let (header, len) = (label.header(), offer.len);
        if label.lane() != BULK || len > MAX_FRAGMENT {
            self.worker.decline(offer);
            return self.fail(peer, Failure::Broken, "it sent a malformed frame".to_owned());
        }
        let place = upcalls.place(peer, &header, len);
        let (number, slot) = self.operations.next(&self.worker);
        let destination = match place {
            Some(place) => place.as_ptr(),
            None => slot.room(len).as_mut_ptr(),
        };
        let task = Task::Fetch { peer, header, len, placed: place.is_some() };
        // SAFETY: the slot is occupied, and the host lends a place, until the task is concluded.
        match unsafe { self.worker.fetch(offer, destination, &slot.ticket) } {
            Started::Pending(request) => {
                self.operations.occupy(task, request);
                self.endpoint(peer).lanes[BULK].fetching = true;
            }
            Started::Over(code) => self.conclude(task, number, code, &Default::default(), upcalls),
        }
    }

    /// Fails the endpoint if one of its operations has.
    #[inline]
    pub(crate) fn fail_unless_ok(&mut self, peer: u32, code: Code) {
        if code != Code::OK {
            self.fail(peer, Failure::Broken, format!("UCX reports \"{code}\""));
        }
    }
}
