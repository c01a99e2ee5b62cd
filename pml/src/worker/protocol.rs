//! All that an upcall may touch. No module is among it, so no upcall re-enters a plugin.

use crate::{
    Error,
    host::Host,
    offload::Offload,
    process::{Failures, PeerId},
    request::Requests,
    rma,
    transport::{ModuleId, Recipient},
    wire::Words,
};
use std::collections::VecDeque;
use weft_abi::{Fragment, TagMatch};

/// Who matches messages. It is chosen once, at the start.
#[allow(clippy::large_enum_variant, reason = "there is one, and a box would cost each call a load")]
#[repr(u8)]
pub(super) enum Matching {
    Host(Host),
    Offload(Offload),
    /// The transports have been closed.
    Closed,
}

/// What a module has said of an endpoint. Acting on it calls into a plugin, so that waits.
pub(super) enum Report {
    Connected {
        module: ModuleId,
        peer: PeerId,
    },
    /// With no peer, the whole module has failed.
    Failed {
        module: ModuleId,
        peer: Option<PeerId>,
        failure: u32,
        cause: String,
    },
}

pub(super) struct Protocol {
    pub(super) matching: Matching,
    pub(super) requests: Requests,
    pub(super) failures: Failures,
    /// The token and the status of each put or get of a window's that has ended.
    pub(super) ended_transfers: Vec<(u64, u32)>,
    reports: VecDeque<Report>,
    /// The module whose upcalls are running.
    module: ModuleId,
}

impl Protocol {
    pub(super) fn new(matching: Matching) -> Self {
        let (failures, ended_transfers, reports, module) = Default::default();
        Self { matching, requests: Requests::new(), failures, ended_transfers, reports, module }
    }

    pub(super) fn host(&mut self) -> Option<(&mut Host, &mut Requests)> {
        match &mut self.matching {
            Matching::Host(host) => Some((host, &mut self.requests)),
            Matching::Offload(_) | Matching::Closed => None,
        }
    }

    /// Whether an upcall or an operation has left something to do.
    #[inline(always)]
    pub(super) fn has_pending_work(&self) -> bool {
        !self.reports.is_empty()
            || matches!(&self.matching, Matching::Host(host) if host.channels().scheduled() != 0)
    }

    pub(super) fn next_report(&mut self) -> Option<Report> {
        self.reports.pop_front()
    }

    /// Call it once the modules are closed.
    pub(super) fn close(&mut self) {
        self.matching = Matching::Closed;
        self.reports.clear();
        self.requests.abandon_all(&Error::finalized());
    }
}

impl Recipient for Protocol {
    #[inline(always)]
    fn listen_to(&mut self, module: ModuleId) {
        self.module = module;
    }

    fn connected(&mut self, peer: PeerId) {
        self.reports.push_back(Report::Connected { module: self.module, peer });
    }

    fn failed(&mut self, peer: Option<PeerId>, failure: u32, cause: String) {
        self.reports.push_back(Report::Failed { module: self.module, peer, failure, cause });
    }

    #[inline(always)]
    fn deliver(&mut self, peer: PeerId, frames: &[Fragment<'_>]) {
        if let Matching::Host(host) = &mut self.matching {
            host.deliver(&mut self.requests, &self.module, peer, frames);
        }
    }

    fn place(&mut self, peer: PeerId, header: &Words, len: usize) -> Option<*mut u8> {
        self.host().and_then(|(host, requests)| host.place(requests, peer, header, len))
    }

    fn placed(&mut self, peer: PeerId, header: &Words, len: usize, status: u32) {
        if let Some((host, requests)) = self.host() {
            host.placed(requests, peer, header, len, status);
        }
    }

    #[inline]
    fn completed(&mut self, token: u64, status: u32) {
        if rma::is_transfer(token) {
            self.ended_transfers.push((token, status));
        } else if let Some((host, requests)) = self.host() {
            host.completed(requests, token, status);
        }
    }

    #[inline(always)]
    fn tagged_completed(&mut self, token: u64, status: u32, found: &TagMatch) {
        if let Matching::Offload(offload) = &mut self.matching {
            offload.completed(&mut self.requests, &self.failures, token, status, found);
        }
    }
}
