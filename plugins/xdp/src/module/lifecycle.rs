//! How a module's endpoints open, are watched, fail and close.

use super::{CONNECTOR, Peers, Rail};
use crate::connection::Connection;
use std::time::{Duration, Instant};
use weft_sdk::{Failure, Status, Upcalls};

/// Enough turns to empty the ring and the sockets, but not to follow peers that never stop.
const LAST_READS: usize = 256;
/// How long closing waits for acks. A peer that still needs the frames is polling for them.
const LONGEST_LINGER: Duration = Duration::from_secs(1);

impl Peers {
    pub(super) fn listen(&mut self, peer: u32, now: Instant) {
        let Some(connection) = self.endpoints.live(peer) else { return };
        if let Err(cause) = connection.listen(&self.host, &self.interface, now) {
            self.fail(peer, cause);
        }
    }

    fn fail(&mut self, peer: u32, cause: String) {
        let was_up = self.endpoints.is_announced(peer);
        let failure = if was_up { Failure::Broken } else { Failure::Unreachable };
        self.endpoints.fail(peer, failure, cause);
    }
}

impl Rail {
    /// The part of `progress` that a packet does not need.
    #[inline(never)]
    pub(super) fn follow_up(&mut self, upcalls: &mut Upcalls<'_>) -> bool {
        let mut worked = self.attend();
        if worked {
            self.receive(upcalls);
        }
        self.run_timers();
        while let Some(peer) = self.peers.endpoints.next_failure(upcalls) {
            // Frames that arrived before a failure come first.
            self.wire.warm_all();
            let _ = (0..LAST_READS).find(|_| !self.receive(upcalls));
            self.peers.report_done(upcalls);
            self.peers.endpoints.report_failure(peer, upcalls);
            self.close(peer, upcalls);
            worked = true;
        }
        // A handshake does not wait for thorough polls.
        let Peers { endpoints, timed, .. } = &mut self.peers;
        let is_connecting = timed.iter().any(|&peer| !endpoints.is_announced(peer));
        endpoints.set_other_work(is_connecting || self.connector.is_dialing());
        worked
    }

    /// Serves the descriptors that are ready, and says whether one was.
    fn attend(&mut self) -> bool {
        let (now, mut any) = (Instant::now(), false);
        self.wire.cool_down(now);
        let due = self.connector.deadline().filter(|&due| due <= now).map(|_| CONNECTOR);
        for key in self.wire.poll_set.ready().chain(due) {
            any = true;
            match u32::try_from(key) {
                Ok(peer) => {
                    self.peers.listen(peer, now);
                    self.peers.transmit(peer, &mut self.wire.outlet());
                }
                Err(_) if key == CONNECTOR => self.adopt_streams(),
                Err(_) => self.wire.attend(key, &self.peers.host),
            }
        }
        any
    }

    fn adopt_streams(&mut self) {
        for stream in self.connector.advance(&mut self.peers.endpoints) {
            let peer = stream.peer();
            match Connection::new(&self.peers.host, &self.wire, stream) {
                Ok(connection) => {
                    self.peers.endpoints.get_or_insert_with(peer, || connection);
                    self.peers.counts.connections += 1;
                    self.peers.transmit(peer, &mut self.wire.outlet());
                }
                Err(cause) => self.peers.fail(peer, cause),
            }
        }
    }

    /// Sends what is due, and gives the next deadline.
    pub(super) fn run_timers(&mut self) -> Option<Instant> {
        let (peers, mut outlet, now) = (&mut self.peers, self.wire.outlet(), Instant::now());
        let (mut timed, mut next) = (std::mem::take(&mut peers.timed), None);
        timed.retain(|&peer| {
            let Some(connection) = peers.endpoints.live(peer) else { return false };
            connection.transmit(&mut outlet, &mut peers.pool, now, &mut peers.done);
            let (watched, deadline) =
                (connection.watch(&peers.host, &peers.interface, now), connection.deadline());
            connection.is_timed = deadline.is_some();
            next = next.into_iter().chain(deadline).min();
            if let Err(cause) = watched {
                peers.fail(peer, cause);
            }
            deadline.is_some()
        });
        peers.timed = timed;
        next
    }

    /// Takes a peer out of every list, and aborts what is pending.
    pub(super) fn close(&mut self, peer: u32, upcalls: &mut Upcalls<'_>) {
        self.peers.report_done(upcalls);
        let Some(connection) = self.peers.endpoints.take(peer) else { return };
        for list in [&mut self.peers.timed, &mut self.peers.held] {
            list.retain(|&other| other != peer);
        }
        connection.pending.iter().for_each(|&(_, token)| upcalls.completed(token, Status::Aborted));
        connection.control.stream.close(&self.wire.poll_set, false);
    }
}

impl Drop for Rail {
    /// Nobody repeats a packet after this, so frames that were answered done are first acked.
    fn drop(&mut self) {
        let deadline = Instant::now() + LONGEST_LINGER.min(self.peers.host.link_timeout());
        loop {
            self.attend();
            while self.wire.receive(|packet, outlet| self.peers.hear_first(packet, outlet, None))
                && Instant::now() < deadline
            {}
            self.run_timers();
            let Peers { endpoints, timed, .. } = &mut self.peers;
            let is_settled =
                timed.iter().all(|&peer| endpoints.live(peer).is_none_or(|it| it.is_settled()));
            if is_settled || Instant::now() >= deadline {
                break;
            }
            std::thread::sleep(Duration::from_micros(100));
        }
        for peer in self.peers.endpoints.peers().to_vec() {
            let connection = self.peers.endpoints.take(peer);
            connection
                .into_iter()
                .for_each(|it| it.control.stream.close(&self.wire.poll_set, false));
        }
    }
}
