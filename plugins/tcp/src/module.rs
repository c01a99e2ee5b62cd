//! One interface's endpoints: sending, and the progress loop.

mod lifecycle;

use crate::{
    endpoint::{Connection, Endpoint, Traffic},
    listener::Listener,
    outbox::COPY_LIMIT,
    poller::{BATCH, Source},
    rail::Rail,
};
use socket2::Socket;
use std::{
    io,
    mem::MaybeUninit,
    time::{Duration, Instant},
};
use weft_abi::{
    Capabilities, Description, Header, Module, PeerTable, SendFlags, Sleep, Status, Upcalls,
};

/// Up to this many connections are each read on every call. More are left to epoll.
const MAX_DIRECT: usize = 3;
/// After this many direct reads with no sleep, connections leave the epoll set, whose
/// bookkeeping delays every packet.
const READS_BEFORE_LEAVING_EPOLL: u32 = 16;
/// How often a module with no endpoint looks at its listeners while the host polls.
const IDLE_PERIOD: Duration = Duration::from_micros(500);

/// The TCP module of one interface.
pub struct TcpModule {
    rail: Rail,
    capabilities: Capabilities,
    listener: Listener,
    endpoints: PeerTable<Endpoint>,
    traffic: Traffic,
    /// The peers whose endpoints are open.
    open: Vec<u32>,
    /// The peers whose endpoints are being dialed.
    dialing: Vec<u32>,
    /// The peers whose connections need a write, or have a fault to report.
    writers: Vec<u32>,
    /// Attempts that failed, with their causes, until there is an upcall to report them with.
    unreachable: Vec<(u32, String)>,
    /// The peer that last sent something, which is likely to be next too.
    latest: Option<u32>,
    reads_since_sleep: u32,
    /// When dialers and unsettled connections are next looked at.
    next_check: Instant,
    /// Until when a module with no endpoint does nothing.
    idle_until: Option<Instant>,
    connections: u64,
    failures: u64,
}

#[inline]
fn connection(endpoints: &mut PeerTable<Endpoint>, peer: u32) -> Option<&mut Connection> {
    match endpoints.get_mut(peer)? {
        Endpoint::Open(connection) => Some(connection),
        _ => None,
    }
}

impl TcpModule {
    pub(crate) fn new(
        rail: Rail,
        sockets: Vec<Socket>,
        capabilities: Capabilities,
    ) -> io::Result<Self> {
        Ok(Self {
            listener: Listener::new(&rail, sockets)?,
            rail,
            capabilities,
            endpoints: PeerTable::default(),
            traffic: Traffic::default(),
            open: Vec::new(),
            dialing: Vec::new(),
            writers: Vec::new(),
            unreachable: Vec::new(),
            latest: None,
            reads_since_sleep: 0,
            next_check: Instant::now(),
            idle_until: None,
            connections: 0,
            failures: 0,
        })
    }

    #[inline]
    fn reads_directly(&self) -> bool {
        self.open.len() <= MAX_DIRECT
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
        let Some(connection) = connection(&mut self.endpoints, peer) else { return Status::Busy };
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
        if connection(&mut self.endpoints, peer)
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
            let Some(connection) = connection(&mut self.endpoints, peer) else { return false };
            wrote |= connection.write(&mut self.traffic);
            if !retry {
                connection.enlist(&self.rail.poller, true);
            }
            connection.listed = connection.fault.is_some() || (retry && connection.blocked);
            connection.listed
        });
        wrote
    }

    #[inline]
    fn read(&mut self, peer: u32, upcalls: &mut Upcalls<'_>) -> bool {
        let Some(connection) = connection(&mut self.endpoints, peer) else { return false };
        match connection.read(&mut self.traffic, upcalls) {
            Ok(false) => return false,
            Ok(true) => self.latest = Some(peer),
            Err(error) => self.fail(peer, &error, upcalls),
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
        for index in (0..self.open.len()).rev() {
            found |= self.read(self.open[index], upcalls);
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
        for index in 0..self.open.len() {
            self.enlist(self.open[index], watch);
        }
    }

    fn enlist(&mut self, peer: u32, watch: bool) {
        let Some(connection) = connection(&mut self.endpoints, peer) else { return };
        connection.enlist(&self.rail.poller, watch);
        let needs_a_turn = connection.fault.is_some() || (!watch && connection.blocked);
        if needs_a_turn && !std::mem::replace(&mut connection.listed, true) {
            self.writers.push(peer);
        }
    }

    fn poll(&mut self, upcalls: &mut Upcalls<'_>) -> bool {
        let mut room = [MaybeUninit::uninit(); BATCH];
        let mut worked = false;
        for source in self.rail.poller.ready(&mut room) {
            worked = true;
            match source {
                Source::Listener(index) => self.listener.accept(&self.rail, index),
                Source::Caller(fd) => self.hear(fd, upcalls),
                Source::Peer(peer) => match connection(&mut self.endpoints, peer) {
                    Some(connection) => {
                        connection.write(&mut self.traffic);
                        self.enlist(peer, true);
                        self.read(peer, upcalls);
                    }
                    None => self.advance_dialer(peer, upcalls),
                },
            }
        }
        worked
    }

    /// Whether a module with no endpoint has looked at its listeners recently enough.
    fn may_rest(&mut self) -> bool {
        if !self.open.is_empty() || !self.dialing.is_empty() || !self.listener.is_idle() {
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

impl Module for TcpModule {
    fn describe(&self) -> Description {
        Description {
            name: self.rail.name.clone(),
            address: self.rail.address().encode(),
            capabilities: self.capabilities,
            wait_fd: Some(self.rail.poller.fd()),
        }
    }

    fn reach(&mut self, peer: u32) -> Result<(), String> {
        self.rail.path(peer).map(drop)
    }

    fn connect(&mut self, peer: u32) {
        if self.endpoints.get(peer).is_none() {
            self.dial(peer);
        }
    }

    fn disconnect(&mut self, peer: u32, upcalls: &mut Upcalls<'_>) {
        self.report_done(upcalls);
        self.unreachable.retain(|(other, _)| *other != peer);
        if let Some(connection) = self.remove(peer) {
            connection.close(false, &self.rail.poller, upcalls);
        }
    }

    #[inline]
    fn reserve(&mut self, peer: u32, flags: SendFlags, len: usize) -> Option<&mut [u8]> {
        let connection = connection(&mut self.endpoints, peer)?;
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

    fn send(
        &mut self,
        peer: u32,
        flags: SendFlags,
        header: &Header,
        payload: &[u8],
        token: u64,
    ) -> Status {
        let Some(connection) = connection(&mut self.endpoints, peer) else { return Status::Busy };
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
            worked |= self.report_faults(upcalls);
        }
        worked |= self.report_done(upcalls);
        worked |= self.read_directly(upcalls);
        let thorough = thorough && !self.may_rest();
        if thorough || !self.reads_directly() || !self.dialing.is_empty() {
            worked |= self.poll(upcalls);
            worked |= self.report_done(upcalls);
        }
        if thorough {
            worked |= self.run_timers(upcalls);
        }
        if !self.unreachable.is_empty() {
            self.report_unreachable(upcalls);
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
        let faulty = self.writers.iter().any(|&peer| {
            connection(&mut self.endpoints, peer).is_some_and(|open| open.fault.is_some())
        });
        if faulty || !self.traffic.done.is_empty() || !self.unreachable.is_empty() {
            return Sleep::No;
        }
        match self.deadline().map(|time| time.saturating_duration_since(Instant::now())) {
            None => Sleep::UntilReadable,
            Some(Duration::ZERO) => Sleep::No,
            Some(time) => Sleep::AtMost(time),
        }
    }

    fn counters(&self, emit: &mut dyn FnMut(&str, u64)) {
        emit("bytes_sent", self.traffic.bytes_sent);
        emit("bytes_received", self.traffic.bytes_received);
        emit("writes", self.traffic.writes);
        emit("reads", self.traffic.reads);
        emit("connections", self.connections);
        emit("open_connections", self.open.len() as u64);
        emit("failures", self.failures);
        emit("strangers", self.listener.strangers);
    }
}
