//! How a module's endpoints open, fail and close.

use super::{MAX_DIRECT, TcpModule, connection};
use crate::{
    dialer::{Dialer, Proven},
    endpoint::{Connection, Endpoint},
    liveness::{Health, Watch},
    socket,
};
use log::Level;
use std::{
    io,
    time::{Duration, Instant},
};
use weft_abi::{Failure, Upcalls};

/// Enough turns to empty any receive buffer, but not to follow a peer that never stops.
const LAST_READS: usize = 4096;

impl TcpModule {
    pub(super) fn dial(&mut self, peer: u32) {
        match self.rail.path(peer) {
            Ok(path) => {
                let dialer = Box::new(Dialer::new(peer, path));
                self.endpoints.get_or_insert_with(peer, || Endpoint::Dialing(dialer));
                self.dialing.push(peer);
                self.step_dialer(peer);
            }
            Err(cause) => self.give_up(peer, cause),
        }
    }

    fn step_dialer(&mut self, peer: u32) -> Option<Proven> {
        let Endpoint::Dialing(dialer) = self.endpoints.get_mut(peer)? else { return None };
        let error = loop {
            match dialer.advance(&mut self.rail) {
                Ok(proven) => return proven,
                Err(error)
                    if socket::is_out_of_descriptors(&error) && self.listener.shed(&self.rail) => {}
                Err(error) => break error,
            }
        };
        let cause = format!("cannot connect to {}: {}", dialer.path.to, socket::explain(&error));
        self.give_up(peer, cause);
        None
    }

    pub(super) fn advance_dialer(&mut self, peer: u32, upcalls: &mut Upcalls<'_>) {
        if let Some(proven) = self.step_dialer(peer) {
            self.establish(peer, proven, upcalls);
        }
    }

    fn give_up(&mut self, peer: u32, cause: String) {
        self.remove(peer);
        self.endpoints.get_or_insert_with(peer, || Endpoint::Failed);
        self.unreachable.push((peer, cause));
    }

    /// Takes an accepted connection a step further. A rank that we hang up on dials again,
    /// unless our own attempt has reached it by then.
    pub(super) fn hear(&mut self, fd: u32, upcalls: &mut Upcalls<'_>) {
        let Some(caller) = self.listener.hear(&self.rail, fd) else { return };
        let peer = caller.hello.from;
        match self.endpoints.get_mut(peer) {
            Some(Endpoint::Open(_)) => {
                let error = io::Error::other("the peer has given it up and connected anew");
                return self.drain_and_fail(peer, &error, upcalls);
            }
            Some(Endpoint::Failed) => return,
            // Of two attempts that cross, the lower rank's wins.
            Some(Endpoint::Dialing(_)) if self.rail.rank() < peer => return,
            Some(Endpoint::Dialing(dialer)) => dialer.abandon(&self.rail),
            None => {}
        }
        if let Some(proven) = self.listener.admit(&self.rail, caller) {
            self.establish(peer, proven, upcalls);
        }
    }

    fn establish(&mut self, peer: u32, proven: Proven, upcalls: &mut Upcalls<'_>) {
        self.listener.end_attempts(&self.rail, peer, proven.serial);
        self.remove(peer);
        self.endpoints.get_or_insert_with(peer, || Endpoint::Open(Connection::new(peer, proven)));
        self.open.push(peer);
        self.connections += 1;
        self.reads_since_sleep = 0;
        if self.open.len() == MAX_DIRECT + 1 {
            self.enlist_all(true);
        } else {
            self.enlist(peer, true);
        }
        self.rail
            .host
            .log(Level::Debug, format_args!("{}: connected to rank {peer}", self.rail.name));
        upcalls.connected(peer);
    }

    /// Takes a peer out of every list, and gives its connection if it has one.
    pub(super) fn remove(&mut self, peer: u32) -> Option<Connection> {
        let others = |other: &u32| *other != peer;
        match *self.endpoints.remove(peer)? {
            Endpoint::Dialing(mut dialer) => {
                dialer.abandon(&self.rail);
                self.dialing.retain(others);
                None
            }
            Endpoint::Open(connection) => {
                for list in [&mut self.open, &mut self.writers, &mut self.traffic.unsettled] {
                    list.retain(others);
                }
                Some(connection)
            }
            Endpoint::Failed => None,
        }
    }

    /// Fails an open connection from which nothing more can be read.
    #[cold]
    pub(super) fn fail(&mut self, peer: u32, error: &io::Error, upcalls: &mut Upcalls<'_>) {
        let Some(mut connection) = self.remove(peer) else { return };
        self.endpoints.get_or_insert_with(peer, || Endpoint::Failed);
        self.failures += 1;
        // The kernel tells the true cause only once, and a write may have been the one to hear it.
        let fault = connection.fault.take();
        let cause = socket::explain(fault.as_ref().unwrap_or(error));
        self.report_done(upcalls);
        upcalls.failed(peer, Failure::Broken, &format!("connection lost: {cause}"));
        connection.close(true, &self.rail.poller, upcalls);
    }

    fn drain_and_fail(&mut self, peer: u32, error: &io::Error, upcalls: &mut Upcalls<'_>) {
        let _ = (0..LAST_READS).find(|_| !self.read(peer, upcalls));
        if connection(&mut self.endpoints, peer).is_some() {
            self.fail(peer, error, upcalls);
        }
    }

    /// Fails the connections that met a fault where there was no upcall to report it with.
    pub(super) fn report_faults(&mut self, upcalls: &mut Upcalls<'_>) -> bool {
        let before = self.writers.len();
        for index in (0..before).rev() {
            let peer = self.writers[index];
            if connection(&mut self.endpoints, peer).is_some_and(|open| open.fault.is_some()) {
                self.drain_and_fail(peer, &io::ErrorKind::BrokenPipe.into(), upcalls);
            }
        }
        self.writers.len() < before
    }

    #[cold]
    pub(super) fn report_unreachable(&mut self, upcalls: &mut Upcalls<'_>) {
        for (peer, cause) in self.unreachable.drain(..) {
            self.failures += 1;
            upcalls.failed(peer, Failure::Unreachable, &cause);
        }
    }

    /// When `run_timers` next has work.
    pub(super) fn deadline(&self) -> Option<Instant> {
        let dialers = self.dialing.iter().filter_map(|&peer| match self.endpoints.get(peer)? {
            Endpoint::Dialing(dialer) => {
                dialer.resumes_at().or((!dialer.path.local).then_some(self.next_check))
            }
            _ => None,
        });
        let check = (!self.traffic.unsettled.is_empty()).then_some(self.next_check);
        dialers.chain(check).chain(self.listener.deadline()).min()
    }

    pub(super) fn run_timers(&mut self, upcalls: &mut Upcalls<'_>) -> bool {
        let Some(deadline) = self.deadline() else { return false };
        let now = Instant::now();
        if now < deadline {
            return false;
        }
        let before = (self.connections, self.failures);
        self.listener.expire(&self.rail, now);
        for index in (0..self.dialing.len()).rev() {
            self.advance_dialer(self.dialing[index], upcalls);
        }
        if now >= self.next_check {
            self.check_unsettled(now, upcalls);
        }
        before != (self.connections, self.failures)
    }

    fn check_unsettled(&mut self, now: Instant, upcalls: &mut Upcalls<'_>) {
        let timeout = self.rail.options.link_timeout;
        self.next_check = now + Watch::period(timeout);
        for index in (0..self.traffic.unsettled.len()).rev() {
            let peer = self.traffic.unsettled[index];
            match connection(&mut self.endpoints, peer).map(|open| open.health(now, timeout)) {
                Some(Health::Waiting) => {}
                Some(Health::Silent) => {
                    let error = io::Error::other(format!("the link was silent for {timeout:?}"));
                    self.drain_and_fail(peer, &error, upcalls);
                }
                Some(Health::Settled) | None => _ = self.traffic.unsettled.swap_remove(index),
            }
        }
    }
}

impl Drop for TcpModule {
    /// Anything that reaches a closed socket resets it, and the kernel then drops what it has
    /// not delivered. So frames that were answered done get a bounded time to leave first.
    fn drop(&mut self) {
        let deadline = Instant::now() + self.rail.options.link_timeout;
        loop {
            let endpoints = &mut self.endpoints;
            self.open
                .retain(|&peer| connection(endpoints, peer).is_some_and(|open| open.wind_down()));
            if self.open.is_empty() || Instant::now() >= deadline {
                return;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}
