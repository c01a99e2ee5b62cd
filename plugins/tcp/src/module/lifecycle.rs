//! How a module's endpoints open, fail and close.

use super::{MAX_DIRECT, TcpModule};
use crate::{coding::Coding, endpoint::Connection};
use std::{
    io,
    time::{Duration, Instant},
};
use weft_sdk::{
    Failure, Upcalls,
    net::{self, Health, Network, Stream},
};

/// Enough turns to empty any receive buffer, but not to follow a peer that never stops.
const LAST_READS: usize = 4096;

#[expect(private_bounds, reason = "as for the type")]
impl<C: Coding, N: Network> TcpModule<C, N> {
    /// Says whether a connection has opened.
    pub(super) fn advance_connector(&mut self, upcalls: &mut Upcalls<'_>) -> bool {
        let streams = self.connector.advance(&mut self.endpoints);
        let any = !streams.is_empty();
        for stream in streams {
            let peer = stream.peer();
            self.endpoints.get_or_insert_with(peer, || Connection::new(stream));
            self.traffic.counts.connections += 1;
            self.reads_since_sleep = 0;
            if self.endpoints.peers().len() == MAX_DIRECT + 1 {
                self.enlist_all(true);
            } else {
                self.enlist(peer, true);
            }
            self.endpoints.announce(peer, upcalls);
        }
        any
    }

    /// Takes a peer out of every list, and aborts what is pending.
    pub(super) fn close(&mut self, peer: u32, reset: bool, upcalls: &mut Upcalls<'_>) {
        self.report_done(upcalls);
        if let Some(connection) = self.endpoints.take(peer) {
            for list in [&mut self.writers, &mut self.traffic.unsettled] {
                list.retain(|&other| other != peer);
            }
            connection.close(reset, &self.poll_set, upcalls);
        }
    }

    fn fail(&mut self, peer: u32, error: &io::Error) {
        // The kernel tells the true cause only once, and a write may have been the one to hear it.
        let fault = self.endpoints.get(peer).and_then(|connection| connection.fault.as_ref());
        let cause = format!("connection lost: {}", net::explain(fault.unwrap_or(error)));
        self.endpoints.fail(peer, Failure::Broken, cause);
    }

    /// Fails a connection from which nothing more can be read.
    #[cold]
    pub(super) fn fail_and_close(
        &mut self,
        peer: u32,
        error: &io::Error,
        upcalls: &mut Upcalls<'_>,
    ) {
        self.fail(peer, error);
        self.report_done(upcalls);
        self.endpoints.report_failure(peer, upcalls);
        self.close(peer, true, upcalls);
    }

    /// Fails the connections that have met a fault while writing.
    pub(super) fn fail_faulty(&mut self) {
        for index in 0..self.writers.len() {
            let peer = self.writers[index];
            if self.endpoints.get(peer).is_some_and(|connection| connection.fault.is_some()) {
                self.fail(peer, &io::ErrorKind::BrokenPipe.into());
            }
        }
    }

    #[cold]
    pub(super) fn report_failures(&mut self, upcalls: &mut Upcalls<'_>) {
        while let Some(peer) = self.endpoints.next_failure(upcalls) {
            self.traffic.counts.failures += 1;
            let _ = (0..LAST_READS).find(|_| !self.read(peer, upcalls));
            self.fail_and_close(peer, &io::ErrorKind::BrokenPipe.into(), upcalls);
        }
    }

    pub(super) fn next_check(&self) -> Option<Instant> {
        (!self.traffic.unsettled.is_empty()).then_some(self.next_check)
    }

    pub(super) fn run_timers(&mut self, upcalls: &mut Upcalls<'_>) -> bool {
        let has_come = |deadline: Option<Instant>| deadline.is_some_and(|it| it <= Instant::now());
        if has_come(self.next_check()) {
            self.check_unsettled(Instant::now());
        }
        has_come(self.connector.deadline()) && self.advance_connector(upcalls)
    }

    fn check_unsettled(&mut self, now: Instant) {
        let timeout = self.link_timeout;
        self.next_check = now + Stream::period(timeout);
        for index in (0..self.traffic.unsettled.len()).rev() {
            let peer = self.traffic.unsettled[index];
            match self.endpoints.get_mut(peer).map(|connection| connection.health(now)) {
                Some(Health::Waiting) => {}
                Some(Health::Silent) => self
                    .fail(peer, &io::Error::other(format!("the link was silent for {timeout:?}"))),
                Some(Health::Settled) | None => _ = self.traffic.unsettled.swap_remove(index),
            }
        }
    }
}

impl<C: Coding, N: Network> Drop for TcpModule<C, N> {
    /// Anything that reaches a closed socket resets it, and the kernel then drops what it has
    /// not delivered. So frames that were answered done get a bounded time to leave first.
    fn drop(&mut self) {
        let (deadline, mut peers) =
            (Instant::now() + self.link_timeout, self.endpoints.peers().to_vec());
        loop {
            peers.retain(|&peer| self.endpoints.get(peer).is_some_and(|it| it.stream.wind_down()));
            if peers.is_empty() || Instant::now() >= deadline {
                return;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}
