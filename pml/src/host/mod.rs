//! Matching by the PML: the posted and unexpected queues, and the protocols that carry messages.
//!
//! `send` starts a message: `eager`ly, in a `burst`'s batch, or with the RTS of a `rendezvous`.
//! `arrival` takes frames in, and `receive` matches the program's receives with what has come.
//! What runs in an upcall gets no [`Modules`], so it queues its answers on the channel, and
//! [`Host::serve`] sends them once the plugin has returned.

mod arrival;
mod buffer_pool;
mod burst;
mod cancel;
mod eager;
mod parts;
mod receive;
mod rendezvous;
mod send;
mod token;
mod unexpected;

pub(crate) use unexpected::Message;

use crate::{
    Error,
    channel::{Activity, Channels},
    envelope::Envelope,
    matching::Posted,
    process::{PeerId, PeerMap, Roster},
    request::{Requests, State},
    transport::{ModuleId, Modules},
    wire::{Control, Words, kind},
};
use burst::Burst;
use parts::Assembly;
use rendezvous::{GetStart, Receives, Sends};
use unexpected::UnexpectedMessages;

pub(crate) struct Host {
    channels: Channels,
    posted: Posted,
    unexpected: UnexpectedMessages,
    burst: Burst,
    /// The eager message whose parts are arriving from each peer.
    assemblies: PeerMap<Option<Assembly>>,
    sends: Sends,
    receives: Receives,
    /// An inquiry has come. It is sent synchronously, so that it never takes the fast path.
    has_inquiry: bool,
    /// A service thread makes progress while the program computes.
    is_attended: bool,
}

impl Host {
    pub(crate) fn new(roster: Roster, unexpected_limit: usize, is_attended: bool) -> Self {
        Self {
            channels: Channels::new(roster, unexpected_limit),
            posted: Posted::default(),
            unexpected: UnexpectedMessages::default(),
            burst: Burst::new(),
            assemblies: PeerMap::default(),
            sends: Sends::default(),
            receives: Receives::default(),
            has_inquiry: false,
            is_attended,
        }
    }

    #[inline(always)]
    pub(crate) fn channels(&self) -> &Channels {
        &self.channels
    }

    pub(crate) fn channels_mut(&mut self) -> &mut Channels {
        &mut self.channels
    }

    /// Each unexpected message's envelope, sender and length, in order of arrival.
    pub(crate) fn unexpected(&self) -> impl Iterator<Item = (Envelope, PeerId, usize)> {
        self.unexpected.iter()
    }

    /// Whether an inquiry may be among them. Asking spares the queue a search.
    pub(crate) fn has_inquiry(&self) -> bool {
        self.has_inquiry
    }

    pub(crate) fn claim_inquiry(&mut self, pattern: &Envelope) -> Option<(usize, Message)> {
        let len = self.probe(pattern).map(|(_, len)| len);
        self.has_inquiry = len.is_some();
        len.zip(self.claim(pattern))
    }

    /// Sends what waits for one peer, and starts the gets from it. One that has no rail costs
    /// nothing until it gets one.
    pub(crate) fn serve(
        &mut self,
        requests: &mut Requests,
        modules: &mut Modules,
        peer: PeerId,
    ) -> Activity {
        let mut activity = self.deregister_spent(requests, modules);
        if self.channels.open(peer).lanes().is_none() {
            return activity;
        }
        activity |= self.flush(requests, modules, peer);
        while let Some(start) = self.receives.start_get(requests, &mut self.channels, modules, peer)
        {
            match start {
                GetStart::Busy => {
                    activity |= Activity::WAITING;
                    break;
                }
                GetStart::Pending => {}
                // The sender goes on while the next piece is read.
                GetStart::Ended => {
                    self.deregister_spent(requests, modules);
                    activity |= self.flush(requests, modules, peer);
                }
            }
            activity |= Activity::MOVED;
        }
        if let Some(lanes) = self.channels.open(peer).lanes() {
            activity |= self.sends.send_pieces(requests, modules, peer, &lanes.bulk);
        }
        if activity.contains(Activity::WAITING) {
            self.channels.schedule(peer);
        }
        activity
    }

    fn deregister_spent(&mut self, requests: &mut Requests, modules: &mut Modules) -> Activity {
        let of_sends = self.sends.deregister_spent(requests, modules);
        of_sends | self.receives.deregister_spent(requests, &mut self.channels, modules)
    }

    /// An endpoint has been disconnected.
    pub(crate) fn rail_down(&mut self, requests: &mut Requests, peer: PeerId, module: ModuleId) {
        self.receives.abort_waiting_gets(requests, &mut self.channels, peer, Some(module));
    }

    /// Frames to or from a peer may have been lost. Both sides send again what is missing.
    pub(crate) fn report_loss(&mut self, requests: &mut Requests, peer: PeerId) {
        self.channels.enqueue_control(peer, Control::RailLost);
        self.recover(requests, peer);
    }

    fn recover(&mut self, requests: &Requests, peer: PeerId) {
        self.channels.resynchronize(peer);
        for slot in requests.slots() {
            if requests[slot].state() == State::Receiving && requests[slot].peer() == peer {
                self.receives.ask_for_the_rest(requests, &mut self.channels, slot);
            }
        }
    }

    /// A peer that we have given up has connected. It must not wait for us.
    pub(crate) fn bid_farewell(&self, modules: &mut Modules, module: ModuleId, peer: PeerId) {
        let (module, farewell) = (&mut modules[module], Words::new(kind::FAREWELL, 0, 0).header());
        module.connect(peer.index());
        module.send_with(peer.index(), 0, &farewell, 0, 0, |_| {});
    }

    /// Lets go of all that was under way with a peer whose endpoints have been disconnected.
    pub(crate) fn cut_off(
        &mut self,
        requests: &mut Requests,
        modules: &mut Modules,
        peer: PeerId,
        error: &Error,
    ) {
        self.channels.close(peer, error.clone());
        self.assemblies.remove(peer);
        self.receives.abort_all_gets(requests, &mut self.channels, peer);
        self.sends.forget(requests, &mut self.channels, peer);
        self.burst.forget(peer);
        self.deregister_spent(requests, modules);
    }

    /// Frees what is left of a later peer that has been cut off. Says whether it could: the program
    /// may hold a message of that peer's.
    pub(crate) fn forget(&mut self, peer: PeerId) -> bool {
        self.unexpected.drop_all_from(&mut self.channels, peer);
        self.channels.forget(peer)
    }
}
