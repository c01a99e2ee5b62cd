//! What providers lose without a word, or without saying whose it was.
//!
//! A socket provider connects again by itself after a reset, and what the old connection held is
//! gone. So its frames are audited, and the end of an endpoint is told more than once.

use crate::{fabric::Code, module::Port, slots::Job};
use std::time::Instant;
use weft_sdk::{Audit, Failure, Label, Lane};

/// Errors that name no operation, and so no peer.
#[derive(Default)]
pub(crate) struct Suspicion {
    unexplained: Option<(Code, Instant)>,
    /// When an endpoint last ended, which explains the errors around that time.
    last_loss: Option<Instant>,
}

impl Suspicion {
    pub(crate) fn note_loss(&mut self) {
        (self.unexplained, self.last_loss) = (None, Some(Instant::now()));
    }
}

impl Port {
    /// Called once in each period of the liveness checks.
    pub(crate) fn audit(&mut self) {
        if self.nic.facts().uses_sockets() {
            for peer in self.endpoints.peers().to_vec() {
                let quiet = self.endpoints.open(peer).filter(|it| it.unfinished == [0; 2]);
                let label = quiet.and_then(|endpoint| endpoint.lanes.audit());
                label.into_iter().for_each(|label| self.send_audit(peer, &label));
            }
        }
        self.repeat_farewells();
        self.targets.sweep(&mut self.nic);
    }

    /// With no room it is left out, and the sender asks again.
    fn send_audit(&mut self, peer: u32, label: &Label) {
        if let Some(number) = self.slot_for(peer, Lane::Control) {
            self.slots[number].buffer[..Label::LEN].copy_from_slice(bytemuck::bytes_of(label));
            self.submit(
                (peer, Lane::Control),
                number,
                Job::Send { len: Label::LEN, tag: None, token: None },
            );
        }
    }

    pub(crate) fn hear_audit(&mut self, peer: u32, label: &Label) {
        match self
            .endpoints
            .live(peer)
            .filter(|it| it.lanes.owns(label))
            .map(|it| it.lanes.hear_audit(label))
        {
            None | Some(Audit::Open) => {}
            Some(Audit::Confirm(label)) => self.send_audit(peer, &label),
            Some(Audit::Gap) => {
                _ = self.endpoints.fail(
                    peer,
                    Failure::Broken,
                    "libfabric has lost frames, as it does when a connection is reset",
                )
            }
        }
    }

    /// Fails every endpoint for an error that no peer's end has come to explain.
    pub(crate) fn judge_errors(&mut self, now: Instant) {
        let (it, grace) = (&mut self.suspicion, 2 * self.liveness.period());
        if let Some(code) = self
            .nic
            .take_stray_error()
            .filter(|_| it.last_loss.is_none_or(|time| now > time + grace))
        {
            it.unexplained.get_or_insert((code, now));
        }
        if let Some((code, _)) = it.unexplained.take_if(|(_, since)| now > *since + grace) {
            self.endpoints.peers().to_vec().into_iter().for_each(|peer| self.fail(peer, code));
        }
    }
}
