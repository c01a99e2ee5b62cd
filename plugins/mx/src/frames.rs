//! Fragment mode: frames as active messages.
//!
//! A large bulk frame is only offered. Its receiver asks the host where it belongs, and UCX's
//! rendezvous moves it there with no copy of ours. That reaches more of UCX's paths than
//! `ucp_get` does, which cannot read a user's buffer through shared memory.

use crate::{
    component::MAX_FRAGMENT,
    endpoint::Kept,
    module::Port,
    operations::Task,
    ucx::{Arrival, Code, Offer, Started},
};
use weft_sdk::{Fragment, Greeter, Greeting, Header, Label, Lane, Status, Upcalls};

/// By lane, the frames that UCX may hold for one peer.
const MOST_PENDING: [usize; 2] = [64, 4];

impl Port {
    #[inline]
    pub(crate) fn has_room(&mut self, peer: u32, lane: Lane) -> bool {
        let lane = lane as usize;
        self.endpoints
            .open(peer)
            .is_some_and(|endpoint| endpoint.pending[lane] < MOST_PENDING[lane])
    }

    /// Sends a frame for which there is room.
    ///
    /// # Safety
    /// If the answer is pending, `payload` must stay as it is until the completion.
    #[inline]
    pub(crate) unsafe fn send_frame(
        &mut self,
        peer: u32,
        lane: Lane,
        header: &Header,
        payload: *const [u8],
        token: u64,
    ) -> Status {
        let endpoint = self.endpoints.get_mut(peer).expect("it has room");
        let link = endpoint.link.as_ref().expect("an open endpoint has a link");
        let (_, slot) = self.operations.next(&self.worker);
        slot.label = endpoint.lanes.next_label(header, lane);
        let offer = lane == Lane::Bulk && payload.len() >= self.rendezvous_min;
        self.counts.frames_sent += 1;
        self.counts.frames_sent_by_rendezvous += u64::from(offer);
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
                endpoint.pending[lane as usize] += 1;
                self.operations.occupy(Task::Frame { peer, lane, token }, request);
                Status::Pending
            }
            Started::Over(code) => {
                self.fail_unless_ok(peer, code);
                Status::Done
            }
        }
    }

    /// Lets UCX work. A frame is delivered from UCX's own buffer if it is due and there are
    /// `upcalls`; otherwise it waits for `attend`, as a greeting does.
    #[inline(never)]
    pub(crate) fn pump(&mut self, mut upcalls: Option<&mut Upcalls<'_>>) -> bool {
        let Self { worker, endpoints, host, counts, attention, greetings, strays, probe, .. } =
            self;
        worker.progress(&mut |label, arrival| {
            let label = Label::split(label).map_or(&Label::NONE, |(label, _)| label);
            let peer = label.sender();
            if let (Arrival::Here(payload), Some(upcalls)) = (&arrival, &mut upcalls)
                && let Some(endpoint) = endpoints.open(peer)
                && endpoint.lanes.owns(label)
                && endpoint.lanes.admit(label)
            {
                counts.frames_received += 1;
                attention.extend(endpoint.lanes.keeps_any().then_some(peer));
                return upcalls.deliver(peer, &[Fragment::new(&label.header(), payload)]);
            }
            match (endpoints.get_mut(peer).filter(|endpoint| endpoint.lanes.owns(label)), arrival) {
                (Some(endpoint), arrival) => {
                    attention.push(peer);
                    endpoint.lanes.keep(
                        *label,
                        match arrival {
                            Arrival::Here(payload) => Kept::Copy(payload.to_vec()),
                            Arrival::Offered(offer) => Kept::Offer(offer),
                        },
                    );
                }
                (None, Arrival::Offered(offer)) => strays.push(offer),
                (None, Arrival::Here(payload)) => match Greeting::open(payload, host) {
                    Some(greeting) => greetings.push(greeting),
                    None => counts.frames_rejected += u64::from(!probe.recognises(payload)),
                },
            }
        })
    }

    /// Acts on the greetings and the frames that `pump` has left.
    pub(crate) fn attend(&mut self, upcalls: &mut Upcalls<'_>) {
        while let Some(offer) = self.strays.pop() {
            self.worker.decline(offer);
        }
        for greeting in std::mem::take(&mut self.greetings) {
            // Its sender may have moved, and we must not answer to the old address.
            self.read_bulletins();
            self.hear(&greeting, upcalls);
        }
        while let Some(peer) = self.attention.pop() {
            while let Some((label, kept)) = self.take_due(peer) {
                // A frame that has overtaken the last greeting proves as much.
                self.endpoints.announce(peer, upcalls);
                self.counts.frames_received += 1;
                match kept {
                    Kept::Copy(payload) => {
                        upcalls.deliver(peer, &[Fragment::new(&label.header(), &payload)])
                    }
                    Kept::Offer(offer) => self.fetch(peer, &label, offer, upcalls),
                }
            }
        }
    }

    fn take_due(&mut self, peer: u32) -> Option<(Label, Kept)> {
        let may_deliver = !self.endpoints.is_failure_reported(peer);
        self.endpoints.get_mut(peer).filter(|_| may_deliver)?.lanes.take_due()
    }

    pub(crate) fn hold_bulk(&mut self, peer: u32, hold: bool) {
        self.endpoints
            .get_mut(peer)
            .into_iter()
            .for_each(|endpoint| endpoint.lanes.hold_bulk(hold));
    }

    fn fetch(&mut self, peer: u32, label: &Label, offer: Offer, upcalls: &mut Upcalls<'_>) {
        let (header, len) = (label.header(), offer.len);
        if label.lane() != Lane::Bulk || len > MAX_FRAGMENT {
            self.worker.decline(offer);
            return self.break_link(peer, "it sent a malformed frame".to_owned());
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
                self.hold_bulk(peer, true);
            }
            Started::Over(code) => self.conclude(task, number, code, &Default::default(), upcalls),
        }
    }

    /// Fails the endpoint if one of its operations has.
    #[inline]
    pub(crate) fn fail_unless_ok(&mut self, peer: u32, code: Code) {
        if code != Code::OK {
            self.break_link(peer, format!("UCX reports \"{code}\""));
        }
    }
}
