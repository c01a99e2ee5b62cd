//! One network's endpoints: sending, and the progress loop.

mod lifecycle;

use crate::{
    coding::Coding,
    endpoint::{Connection, Traffic},
    outbox::COPY_LIMIT,
};
use std::{
    io,
    os::fd::OwnedFd,
    time::{Duration, Instant},
};
use weft_sdk::{
    Capabilities, Description, Endpoints, Header, Module, PollSet, SendFlags, Sleep, Status,
    Upcalls,
    net::{Connector, Network},
    raw::TOKEN_LEN,
};

/// The connector's key in the poll set. A connection's is its peer.
const CONNECTOR: u64 = u64::MAX;
/// Up to this many connections are each read on every call. More are left to epoll.
const MAX_DIRECT: usize = 3;
/// After this many direct reads with no sleep, connections leave the epoll set, whose
/// bookkeeping delays every packet.
const READS_BEFORE_LEAVING_EPOLL: u32 = 16;
/// How often a module with no endpoint looks at its listeners while the host polls.
const IDLE_PERIOD: Duration = Duration::from_micros(500);

/// Frames over the connections of one network, such as an interface.
#[expect(private_bounds, reason = "there are two codings, and no other crate adds one")]
pub struct TcpModule<C: Coding, N: Network> {
    connector: Connector<N>,
    poll_set: PollSet,
    capabilities: Capabilities,
    link_timeout: Duration,
    endpoints: Endpoints<Connection<C>>,
    traffic: Traffic<C::Buffers>,
    /// The peers whose connections need a write, or have a fault to report.
    writers: Vec<u32>,
    /// The peer that last sent something, which is likely to be next too.
    latest: Option<u32>,
    reads_since_sleep: u32,
    /// When unsettled connections are next looked at.
    next_check: Instant,
    /// Until when a module with no endpoint does nothing.
    idle_until: Option<Instant>,
}

#[expect(private_bounds, reason = "as for the type")]
impl<C: Coding, N: Network> TcpModule<C, N> {
    /// A module with no endpoint yet. The connector of an [`Encrypted`](crate::Encrypted) one must
    /// encrypt, and a frame may hold at most 1 MiB.
    pub fn new(
        connector: Connector<N>,
        capabilities: Capabilities,
        link_timeout: Duration,
    ) -> io::Result<Self> {
        let poll_set = PollSet::new()?;
        poll_set.add(&connector, CONNECTOR)?;
        Ok(Self {
            connector,
            poll_set,
            capabilities,
            link_timeout,
            endpoints: Endpoints::default(),
            traffic: Traffic::default(),
            writers: Vec::new(),
            latest: None,
            reads_since_sleep: 0,
            next_check: Instant::now(),
            idle_until: None,
        })
    }

    #[inline]
    fn reads_directly(&self) -> bool {
        self.endpoints.peers().len() <= MAX_DIRECT
    }

    /// Queues a frame of `copied` reserved bytes and then `lent`, and writes unless more follows.
    #[inline]
    fn submit(
        &mut self,
        peer: u32,
        flags: SendFlags,
        header: &Header,
        (copied, lent): (usize, &[u8]),
        token: u64,
    ) -> Status {
        let Some(connection) = self.endpoints.get_mut(peer) else { return Status::Busy };
        let Some(outbox) = connection.outbox(flags.is_bulk(), &mut self.traffic) else {
            return Status::Busy;
        };
        // SAFETY: the host lends a payload until the answer is done or its completion has come.
        unsafe { outbox.push(header, flags.is_bulk(), copied, lent, token) };
        let held = flags.more_follows() && outbox.may_hold();
        if !held && !connection.blocked {
            connection.write(&mut self.traffic);
            if !connection.has_frames() {
                // This frame's token came last, and the answer stands for its completion.
                self.traffic.done.pop();
                return Status::Done;
            }
        }
        self.leave_pending(peer)
    }

    #[inline(never)]
    fn send_by_queue(
        &mut self,
        peer: u32,
        flags: SendFlags,
        header: &Header,
        payload: &[u8],
        token: u64,
    ) -> Status {
        let (copied, lent) =
            payload.split_at(if payload.len() <= COPY_LIMIT { payload.len() } else { 0 });
        let Some(room) = self.reserve(peer, flags, copied.len()) else { return Status::Busy };
        room.copy_from_slice(copied);
        self.submit(peer, flags, header, (copied.len(), lent), token)
    }

    /// Lists a peer whose connection has queued frames.
    #[inline(never)]
    fn leave_pending(&mut self, peer: u32) -> Status {
        if self
            .endpoints
            .get_mut(peer)
            .is_some_and(|open| !std::mem::replace(&mut open.listed, true))
        {
            self.writers.push(peer);
        }
        Status::Pending
    }

    /// Writes for every listed peer. One that is blocked stays listed while connections are
    /// read directly, and is otherwise left to epoll.
    fn write_listed(&mut self) -> bool {
        let (retry, mut wrote) = (self.reads_directly(), false);
        self.writers.retain(|&peer| {
            let Some(connection) = self.endpoints.get_mut(peer) else { return false };
            wrote |= connection.write(&mut self.traffic);
            if !retry {
                connection.enlist(&self.poll_set, true);
            }
            connection.listed = connection.fault.is_some() || (retry && connection.blocked);
            connection.listed
        });
        wrote
    }

    #[inline]
    fn read(&mut self, peer: u32, upcalls: &mut Upcalls<'_>) -> bool {
        let Some(connection) = self.endpoints.get_mut(peer) else { return false };
        match connection.read(&mut self.traffic, upcalls) {
            Ok(false) => return false,
            Ok(true) => self.latest = Some(peer),
            Err(error) => self.fail_and_close(peer, &error, upcalls),
        }
        true
    }

    #[inline]
    fn read_directly(&mut self, upcalls: &mut Upcalls<'_>) -> bool {
        if !self.reads_directly() {
            return self.latest.is_some_and(|peer| self.read(peer, upcalls));
        }
        let mut found = false;
        // Backwards, as a connection that fails leaves the list.
        for index in (0..self.endpoints.peers().len()).rev() {
            found |= self.read(self.endpoints.peers()[index], upcalls);
        }
        if found && self.reads_since_sleep < READS_BEFORE_LEAVING_EPOLL {
            self.reads_since_sleep += 1;
            if self.reads_since_sleep == READS_BEFORE_LEAVING_EPOLL {
                self.enlist_all(false);
            }
        }
        found
    }

    /// Puts every open connection into the epoll set, or takes it out.
    fn enlist_all(&mut self, watch: bool) {
        for index in 0..self.endpoints.peers().len() {
            self.enlist(self.endpoints.peers()[index], watch);
        }
    }

    fn enlist(&mut self, peer: u32, watch: bool) {
        let Some(connection) = self.endpoints.get_mut(peer) else { return };
        connection.enlist(&self.poll_set, watch);
        let needs_a_turn = connection.fault.is_some() || (!watch && connection.blocked);
        if needs_a_turn && !std::mem::replace(&mut connection.listed, true) {
            self.writers.push(peer);
        }
    }

    fn poll(&mut self, upcalls: &mut Upcalls<'_>) -> bool {
        let mut worked = false;
        for key in self.poll_set.ready() {
            worked = true;
            if key == CONNECTOR {
                self.advance_connector(upcalls);
            } else if let Some(connection) = self.endpoints.get_mut(key as u32) {
                connection.write(&mut self.traffic);
                self.enlist(key as u32, true);
                self.read(key as u32, upcalls);
            }
        }
        worked
    }

    /// Whether a module with no endpoint has looked at its listeners recently enough.
    fn may_rest(&mut self) -> bool {
        if !self.endpoints.peers().is_empty() || !self.connector.is_idle() {
            return false;
        }
        let now = Instant::now();
        let rests = self.idle_until.is_some_and(|time| now < time);
        if !rests {
            self.idle_until = Some(now + IDLE_PERIOD);
        }
        rests
    }

    #[inline]
    fn report_done(&mut self, upcalls: &mut Upcalls<'_>) -> bool {
        if self.traffic.done.is_empty() {
            return false;
        }
        self.traffic.done.drain(..).for_each(|token| upcalls.completed(token, Status::Done));
        true
    }
}

impl<C: Coding, N: Network> Module for TcpModule<C, N> {
    fn describe(&self) -> Description {
        Description {
            name: self.connector.name().to_owned(),
            address: self.connector.address(),
            capabilities: self.capabilities,
            wait_fd: self.poll_set.wait_fd(),
        }
    }

    fn reach(&mut self, peer: u32) -> Result<(), String> {
        self.connector.reach(peer)
    }

    fn connect(&mut self, peer: u32) {
        self.connector.dial(peer, &mut self.endpoints);
    }

    fn disconnect(&mut self, peer: u32, upcalls: &mut Upcalls<'_>) {
        self.connector.hang_up(peer);
        self.close(peer, false, upcalls);
        self.endpoints.remove(peer);
    }

    #[inline]
    fn reserve(&mut self, peer: u32, flags: SendFlags, len: usize) -> Option<&mut [u8]> {
        let connection = self.endpoints.get_mut(peer)?;
        Some(connection.outbox(flags.is_bulk(), &mut self.traffic)?.reserve(len))
    }

    fn commit(
        &mut self,
        peer: u32,
        flags: SendFlags,
        header: &Header,
        len: usize,
        token: u64,
    ) -> Status {
        self.submit(peer, flags, header, (len, &[]), token)
    }

    unsafe fn send_lent(
        &mut self,
        peer: u32,
        flags: SendFlags,
        header: &Header,
        payload: &[u8],
        token: u64,
    ) -> Status {
        let Some(connection) = self.endpoints.get_mut(peer) else { return Status::Busy };
        if !flags.is_bulk() && !flags.more_follows() {
            match connection.write_directly(header, payload, token, &mut self.traffic) {
                Status::Done => return Status::Done,
                Status::Pending => return self.leave_pending(peer),
                _ => {}
            }
        }
        self.send_by_queue(peer, flags, header, payload, token)
    }

    fn flush(&mut self) {
        self.write_listed();
    }

    fn progress(&mut self, upcalls: &mut Upcalls<'_>, thorough: bool) -> bool {
        let mut worked = false;
        if !self.writers.is_empty() {
            worked |= self.write_listed();
            self.fail_faulty();
        }
        worked |= self.report_done(upcalls);
        worked |= self.read_directly(upcalls);
        let thorough = thorough && !self.may_rest();
        if thorough || !self.reads_directly() || self.connector.is_dialing() {
            worked |= self.poll(upcalls);
            worked |= self.report_done(upcalls);
        }
        if thorough {
            worked |= self.run_timers(upcalls);
        }
        if self.endpoints.owes_upcalls() {
            self.report_failures(upcalls);
            worked = true;
        }
        worked
    }

    fn arm(&mut self) -> Sleep {
        self.idle_until = None;
        self.reads_since_sleep = 0;
        self.write_listed();
        if self.reads_directly() {
            self.enlist_all(true);
        }
        let faulty = self
            .writers
            .iter()
            .any(|&peer| self.endpoints.get_mut(peer).is_some_and(|open| open.fault.is_some()));
        if faulty || !self.traffic.done.is_empty() || self.endpoints.owes_upcalls() {
            return Sleep::No;
        }
        Sleep::UntilReadable.until(self.connector.deadline()).until(self.next_check())
    }

    fn counters(&self, emit: &mut dyn FnMut(&str, u64)) {
        self.traffic.counts.emit(emit);
        emit("open_connections", self.endpoints.peers().len() as u64);
        emit("strangers", self.connector.strangers());
    }

    fn meet(&mut self, token: &[u8; TOKEN_LEN], is_caller: bool) -> Option<OwnedFd> {
        self.connector.network().meet(token, is_caller)
    }
}
