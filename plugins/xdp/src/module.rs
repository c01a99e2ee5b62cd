//! One interface's endpoints: sending, and the order of progress.

mod lifecycle;

use crate::{connection::Connection, outlet::Outlet, wire::Wire};
use std::time::{Duration, Instant};
use weft_sdk::{
    Capabilities, Description, Endpoints, Failure, Fragment, Header, Host, Module, SendFlags,
    Sleep, Status, Upcalls,
    net::{self, Connector},
    reliable::{Arrival, Link, Pool},
};

/// The connector's key in the poll set. A stream's is its peer.
const CONNECTOR: u64 = u64::MAX;
/// Frames are held for those that follow until they fill this many packets.
const MOST_HELD: usize = 40;

weft_sdk::counters! {
    struct Counts { frames_sent, frames_received, packets_rejected, connections }
}

/// The module of one interface.
pub(crate) struct Rail {
    wire: Wire,
    peers: Peers,
    connector: Connector,
    capabilities: Capabilities,
    /// The room that `reserve` gives.
    reserved: Vec<u8>,
}

/// All that a packet may touch.
struct Peers {
    endpoints: Endpoints<Connection>,
    pool: Pool,
    /// Those that may have a deadline, and those that hold frames.
    timed: Vec<u32>,
    held: Vec<u32>,
    /// The tokens of pending frames that have left.
    done: Vec<u64>,
    counts: Counts,
    host: Host,
    interface: String,
}

#[inline]
fn list(peers: &mut Vec<u32>, is_listed: &mut bool, peer: u32) {
    if !std::mem::replace(is_listed, true) {
        peers.push(peer);
    }
}

impl Peers {
    /// Sends what is due to a peer, and has its timers looked at from now on.
    #[inline(never)]
    fn transmit(&mut self, peer: u32, outlet: &mut Outlet<'_>) {
        let Some(connection) = self.endpoints.live(peer) else { return };
        connection.transmit(outlet, &mut self.pool, Instant::now(), &mut self.done);
        list(&mut self.timed, &mut connection.is_timed, peer);
    }

    /// Acts on a packet from anywhere.
    #[inline]
    fn hear(&mut self, packet: &[u8], outlet: &mut Outlet<'_>, upcalls: &mut Upcalls<'_>) {
        match Link::label_of(packet).filter(|&peer| self.endpoints.is_announced(peer)) {
            Some(peer) => self.receive(peer, packet, outlet, |header, payload| {
                upcalls.deliver(peer, &[Fragment::new(header, payload)])
            }),
            None => self.hear_first(packet, outlet, Some(upcalls)),
        }
    }

    #[inline]
    fn receive(
        &mut self,
        peer: u32,
        packet: &[u8],
        outlet: &mut Outlet<'_>,
        mut deliver: impl FnMut(&Header, &[u8]),
    ) {
        let Some(Connection { link: Some(link), is_timed, .. }) = self.endpoints.get_mut(peer)
        else {
            self.counts.packets_rejected += 1;
            return;
        };
        let count_and_deliver = |header: &Header, payload: &[u8]| {
            self.counts.frames_received += 1;
            deliver(header, payload);
        };
        match link.receive(&mut self.pool, packet, count_and_deliver) {
            Ok(Arrival::Routine) => list(&mut self.timed, is_timed, peer),
            Ok(Arrival::Urgent) => self.transmit(peer, outlet),
            Ok(Arrival::Rejected) => self.counts.packets_rejected += 1,
            Err(fault) => {
                self.endpoints.get_mut(peer).into_iter().for_each(|it| it.link = None);
                self.endpoints.fail(peer, Failure::Broken, fault);
            }
        }
    }

    /// The host hears of an endpoint once packets are known to pass both ways. A module that is
    /// closing has no `upcalls`, and drops the frames.
    #[cold]
    fn hear_first(
        &mut self,
        packet: &[u8],
        outlet: &mut Outlet<'_>,
        upcalls: Option<&mut Upcalls<'_>>,
    ) {
        let (peer, mut frames) = (Link::label_of(packet).unwrap_or(u32::MAX), Vec::new());
        if self.endpoints.get(peer).is_some_and(|it| it.link.is_none()) {
            // The packet may have overtaken its sender's introduction.
            self.listen(peer, Instant::now());
        }
        self.receive(peer, packet, outlet, |header, payload| {
            frames.push((*header, payload.to_vec()))
        });
        let is_proven =
            self.endpoints.get(peer).and_then(|it| it.link.as_ref()).is_some_and(Link::is_proven);
        let Some(upcalls) = upcalls.filter(|_| is_proven || !frames.is_empty()) else { return };
        self.endpoints.announce(peer, upcalls);
        for (header, payload) in &frames {
            upcalls.deliver(peer, &[Fragment::new(header, payload)]);
        }
    }

    #[inline]
    fn report_done(&mut self, upcalls: &mut Upcalls<'_>) -> bool {
        if self.done.is_empty() {
            return false;
        }
        self.done.drain(..).for_each(|token| upcalls.completed(token, Status::Done));
        true
    }
}

impl Rail {
    pub(crate) fn new(
        host: &Host,
        connector: Connector,
        wire: Wire,
        capabilities: Capabilities,
    ) -> Result<Self, String> {
        wire.poll_set.add(&connector, CONNECTOR).map_err(|error| net::explain(&error.into()))?;
        let (endpoints, pool, timed, held, done, counts) = Default::default();
        let (host, interface) = (host.clone(), wire.interface.clone());
        let peers = Peers { endpoints, pool, timed, held, done, counts, host, interface };
        Ok(Self { wire, peers, connector, capabilities, reserved: Vec::new() })
    }

    #[inline]
    fn receive(&mut self, upcalls: &mut Upcalls<'_>) -> bool {
        self.wire.receive(|packet, outlet| self.peers.hear(packet, outlet, upcalls))
    }

    #[inline(never)]
    fn release_held(&mut self) {
        let mut outlet = self.wire.outlet();
        while let Some(peer) = self.peers.held.pop() {
            self.peers.endpoints.get_mut(peer).into_iter().for_each(|it| it.is_held = false);
            self.peers.transmit(peer, &mut outlet);
        }
    }
}

impl Module for Rail {
    fn describe(&self) -> Description {
        Description {
            name: self.wire.name.clone(),
            address: self.connector.address(),
            capabilities: self.capabilities,
            wait_fd: self.wire.poll_set.wait_fd(),
        }
    }

    fn reach(&mut self, peer: u32) -> Result<(), String> {
        self.connector.reach(peer)
    }

    fn connect(&mut self, peer: u32) {
        self.connector.dial(peer, &mut self.peers.endpoints);
        self.peers.endpoints.set_other_work(true);
    }

    fn disconnect(&mut self, peer: u32, upcalls: &mut Upcalls<'_>) {
        self.connector.hang_up(peer);
        self.close(peer, upcalls);
        self.peers.endpoints.remove(peer);
    }

    fn reserve(&mut self, peer: u32, flags: SendFlags, len: usize) -> Option<&mut [u8]> {
        self.peers
            .endpoints
            .open(peer)?
            .link
            .as_ref()
            .filter(|link| link.has_room(flags.is_bulk()))?;
        self.reserved.resize(self.reserved.len().max(len), 0);
        Some(&mut self.reserved[..len])
    }

    fn commit(
        &mut self,
        peer: u32,
        flags: SendFlags,
        header: &Header,
        len: usize,
        token: u64,
    ) -> Status {
        let reserved = std::mem::take(&mut self.reserved);
        let status = self.send(peer, flags, header, &reserved[..len], token);
        self.reserved = reserved;
        status
    }

    #[inline]
    fn send(
        &mut self,
        peer: u32,
        flags: SendFlags,
        header: &Header,
        payload: &[u8],
        token: u64,
    ) -> Status {
        let Peers { endpoints, pool, timed, held, done, counts, .. } = &mut self.peers;
        let Some(connection) = endpoints.open(peer) else { return Status::Busy };
        let Some(link) = connection.link.as_mut().filter(|link| link.has_room(flags.is_bulk()))
        else {
            return Status::Busy;
        };
        let end = link.push(pool, header, payload);
        counts.frames_sent += 1;
        if flags.more_follows() && link.backlog() < MOST_HELD {
            list(held, &mut connection.is_held, peer);
            connection.pending.push_back((end, token));
            return Status::Pending;
        }
        connection.transmit_early(self.wire.outlet());
        connection.transmit(&mut self.wire.outlet(), pool, Instant::now(), done);
        list(timed, &mut connection.is_timed, peer);
        if connection.link.as_ref().is_some_and(|link| link.has_left(end)) {
            return Status::Done;
        }
        connection.pending.push_back((end, token));
        Status::Pending
    }

    fn flush(&mut self) {
        self.release_held();
    }

    #[inline]
    fn progress(&mut self, upcalls: &mut Upcalls<'_>, thorough: bool) -> bool {
        if !self.peers.held.is_empty() {
            self.release_held();
        }
        let mut worked = self.receive(upcalls);
        if thorough || self.peers.endpoints.needs_attention() {
            worked |= self.follow_up(upcalls);
        }
        self.peers.report_done(upcalls) | worked
    }

    fn arm(&mut self) -> Sleep {
        self.release_held();
        let deadline = self.run_timers();
        if self.peers.endpoints.owes_upcalls() || !self.peers.done.is_empty() {
            return Sleep::No;
        }
        let sleep = if self.wire.arm() {
            Sleep::UntilReadable
        } else {
            Sleep::AtMost(Duration::from_millis(1))
        };
        sleep.until(deadline).until(self.connector.deadline())
    }

    fn counters(&self, emit: &mut dyn FnMut(&str, u64)) {
        self.peers.counts.emit(emit);
        self.wire.counts.emit(emit);
        emit("strangers", self.connector.strangers());
    }
}
