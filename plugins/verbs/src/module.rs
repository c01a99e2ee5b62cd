//! One port: its queues, and the paths that frames and transfers take.

use crate::{
    address::Address,
    card::{
        Completion, Completions, Device, Port, QueuePair, SharedQueue, Span, Tuning, Work,
        failure_of,
    },
    closing::Closing,
    component::explain,
    datagram::Datagrams,
    endpoint::{Contact, Endpoint},
    plan::{HEADER, Plan},
    pool::{Pool, Purpose},
    regions::{Key, Regions},
    resolver::Resolver,
    sender::{MAX_INLINE, Sender},
    watch::Timers,
};
use std::{io, ptr::NonNull, sync::Arc, time::Instant};
use weft_sdk::{
    Address as _, Capabilities, Description, Endpoints, Failure, Fragment, Greeter, Handshakes,
    Header, Host, Level, Module, PeerTable, Region, SendFlags, Sleep, Status, Transfer, Upcalls,
    raw,
};

/// The completions taken by one poll.
const POLL: usize = 32;

weft_sdk::counters! {
    pub(crate) struct Counts {
        frames_received, bytes_received, rdma_reads, rdma_writes, probes, registrations_failed,
        datagrams_rejected, pairs_drained, pairs_timed_out,
    }
}

/// The fields are dropped in order: each queue before the memory that is posted to it.
pub(crate) struct Rail {
    pub(crate) datagrams: Datagrams,
    pub(crate) endpoints: Endpoints<Endpoint>,
    pub(crate) contacts: PeerTable<Contact>,
    pub(crate) closing: Vec<Closing>,
    pub(crate) shared: Arc<SharedQueue>,
    receive_pool: Pool,
    pub(crate) sender: Sender,
    regions: Regions,
    pub(crate) completions: Arc<Completions>,
    /// Completions that have been polled and not handled.
    pub(crate) backlog: Vec<Completion>,
    /// Receive buffers to post again.
    pub(crate) spent: Vec<u32>,
    pub(crate) timers: Timers,
    pub(crate) handshakes: Handshakes,
    pub(crate) resolver: Resolver,
    pub(crate) host: Host,
    pub(crate) name: String,
    pub(crate) port: Port,
    pub(crate) plan: Plan,
    pub(crate) tuning: Tuning,
    pub(crate) address: Address,
    /// The addresses of all this rank's modules, and our place among them.
    pub(crate) siblings: Vec<Address>,
    pub(crate) index: usize,
    pub(crate) counts: Counts,
}

impl Rail {
    /// Opens the device afresh, so that each port has its own events.
    pub(crate) fn open(
        host: &Host,
        device: &str,
        port: Port,
        mut plan: Plan,
        tuning: Tuning,
        index: usize,
    ) -> io::Result<Self> {
        let device = Device::open(device)?;
        let limits = &device.limits;
        let max_completions = limits.max_cqe as usize;
        plan.receive_buffers =
            plan.receive_buffers.min(limits.max_srq_wr as usize).min(max_completions / 4);
        plan.send_depth = plan.send_depth.min(limits.max_qp_wr as usize);
        plan.max_transfer = plan.max_transfer.min(port.max_message);
        let reads = limits.max_qp_rd_atom.min(limits.max_qp_init_rd_atom).min(16) as u8;
        if reads == 0 {
            plan.max_transfer = 0;
        }
        let receives = plan.receive_buffers + 2 * plan.datagrams();
        let busy_peers = (host.job().size as usize).clamp(2, 32);
        let places = (plan.send_depth * busy_peers)
            .min(plan.send_buffers * 32)
            .min(max_completions - receives);

        let completions = Completions::new(&device, receives + places)?;
        let receive_pool = Pool::new(&device, plan.receive_buffers, plan.buffer_size())?;
        let shared = SharedQueue::new(&device, plan.receive_buffers)?;
        // Only trying tells how much a card takes inline.
        let try_inline = |inline| {
            QueuePair::reliable(&completions, &shared, plan.send_depth, inline).map(|it| it.inline)
        };
        let inline = [128, 96, 64, 32, 0]
            .into_iter()
            .fold(try_inline(MAX_INLINE), |found, less| found.or_else(|_| try_inline(less)))?;
        let datagrams = Datagrams::new(&completions, &port, plan.datagrams())?;
        let address = Address {
            id: getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?,
            gid: port.gid,
            lid: port.lid,
            link: port.link,
            datagram_pair: datagrams.pair.number,
            pid: std::process::id(),
            fragment: plan.fragment as u32,
            mtu: port.mtu,
            reads,
            partition_key: port.partition_key,
        };
        let mut rail = Self {
            sender: Sender::new(&device, &plan, inline, places)?,
            regions: Regions::new(&device, address.id, plan.cache),
            datagrams,
            endpoints: Endpoints::default(),
            contacts: PeerTable::default(),
            resolver: Resolver::new(&completions.wakeup)?,
            closing: Vec::new(),
            shared,
            receive_pool,
            completions,
            backlog: Vec::with_capacity(POLL),
            spent: (0..plan.receive_buffers as u32).collect(),
            timers: Timers::default(),
            handshakes: Handshakes::new(host).map_err(io::Error::other)?,
            host: host.clone(),
            name: format!("{}:{}", device.name, port.number),
            port,
            plan,
            tuning,
            address,
            siblings: Vec::new(),
            index,
            counts: Counts::default(),
        };
        rail.post_spent()?;
        let Port { link, gid, gid_index, lid, mtu, partition_key, .. } = port;
        let place = format!(
            "{link:?}, GID {gid} at index {gid_index}, LID {lid}, partition {partition_key:#x}"
        );
        let mtu = 128 << mtu;
        rail.log(Level::Info, format_args!("{place}, MTU {mtu}, {inline} bytes inline"));
        Ok(rail)
    }

    pub(crate) fn log(&self, level: Level, message: std::fmt::Arguments<'_>) {
        self.host.log(level, format_args!("{}: {message}", self.name));
    }

    /// Gives the spent buffers back to the card.
    pub(crate) fn replenish(&mut self) {
        if let Err(error) = self.post_spent() {
            self.fail_module(error.to_string());
        }
    }

    fn post_spent(&mut self) -> io::Result<()> {
        let pool = &self.receive_pool;
        let buffers = self
            .spent
            .drain(..)
            .map(|buffer| (Purpose::Receive(buffer).id(), pool.span(buffer, pool.buffer_size)));
        // SAFETY: a buffer is read only between its completion and its return to `spent`, and
        // the pool is dropped after the queue.
        unsafe { self.shared.post(buffers) }
    }

    /// Moves up to `most` completions to the backlog, and returns their number.
    #[inline]
    pub(crate) fn poll(&mut self, most: usize) -> usize {
        self.completions.poll(&mut self.backlog, most).unwrap_or_else(|error| {
            self.fail_module(error.to_string());
            0
        })
    }

    /// Moves every completion to the backlog. Nothing is posted meanwhile, so this ends.
    pub(crate) fn poll_all(&mut self) {
        while self.poll(POLL) == POLL {}
    }

    /// Handles the backlog.
    pub(crate) fn handle(&mut self, upcalls: &mut Upcalls<'_>) {
        // A greeting that replaces an endpoint adds to the backlog and sifts it.
        let mut greetings = Vec::new();
        for index in 0..self.backlog.len() {
            let completion = self.backlog[index];
            match Purpose::of(completion.wr_id()) {
                Purpose::Receive(buffer) => {
                    self.receive(buffer, &completion, upcalls);
                    self.spent.push(buffer);
                }
                purpose @ (Purpose::Send(peer) | Purpose::Transfer(peer)) => {
                    let endpoint = self.endpoints.get_mut(peer);
                    // That of a pair which is closing concerns no one.
                    let Some(endpoint) = endpoint.filter(|it| it.number == completion.qp_num)
                    else {
                        continue;
                    };
                    if !completion.is_valid() {
                        endpoint.failed_transfers += usize::from(purpose != Purpose::Send(peer));
                        self.fail_by_card(peer, failure_of(&completion));
                    } else if let Some(token) = self.sender.retire(endpoint) {
                        upcalls.completed(token, Status::Done);
                    }
                }
                Purpose::DatagramIn(_) | Purpose::DatagramOut(_) if !completion.is_valid() => {
                    self.datagrams.stalled = true
                }
                Purpose::DatagramIn(buffer) => {
                    greetings.extend(self.take_greeting(buffer, &completion))
                }
                Purpose::DatagramOut(buffer) => self.datagrams.sent(buffer),
            }
        }
        self.backlog.clear();
        // Early enough that the queue never runs low, yet seldom on a message's own path.
        if self.spent.len() > self.plan.receive_buffers / 32 {
            self.replenish();
        }
        if self.datagrams.stalled {
            self.revive_datagrams();
        }
        for greeting in greetings {
            self.hear(&greeting, upcalls);
        }
    }

    #[inline]
    fn receive(&mut self, buffer: u32, completion: &Completion, upcalls: &mut Upcalls<'_>) {
        let rank = completion.imm_data().map_or(u32::MAX, u32::from_be);
        if self.endpoints.get(rank).is_none_or(|endpoint| endpoint.number != completion.qp_num)
            || !(HEADER..=HEADER + self.plan.fragment).contains(&completion.len())
        {
            let cause = if completion.is_valid() {
                "it sent a malformed frame".to_owned()
            } else {
                failure_of(completion)
            };
            return self.fail_pair(completion.qp_num, cause);
        }
        // A frame that has overtaken the last greeting proves as much.
        self.endpoints.announce(rank, upcalls);
        if let Some((&bytes, payload)) =
            self.receive_pool.bytes(buffer, completion.len()).split_first_chunk()
        {
            self.counts.frames_received += 1;
            self.counts.bytes_received += payload.len() as u64;
            upcalls.deliver(rank, &[Fragment::new(&Header { bytes }, payload)]);
        }
    }

    pub(crate) fn report_finished(&mut self, upcalls: &mut Upcalls<'_>) {
        for token in self.sender.finished.drain(..) {
            upcalls.completed(token, Status::Done);
        }
    }

    fn start_transfer(
        &mut self,
        rank: u32,
        transfer: &Transfer<'_>,
        work: fn(u64, u64, u32) -> Work,
    ) -> Status {
        self.flush();
        let module = self.contacts.get(rank).map_or(0, |contact| contact.address.id);
        let Some(endpoint) = self.endpoints.open(rank).filter(|it| self.sender.admits(it, true))
        else {
            return Status::Busy;
        };
        let remote_key = Key::admit(transfer.key(), module, transfer.remote, transfer.len)
            .filter(|_| transfer.len <= self.port.max_message);
        let (Some(remote_key), Some(lkey)) = (
            remote_key,
            self.regions.cache.get(transfer.local_handle as usize).map(|it| it.local_key),
        ) else {
            return Status::Refused;
        };
        let work = work(Purpose::Transfer(rank).id(), transfer.remote, remote_key);
        let span = Span { addr: transfer.local as u64, length: transfer.len as u32, lkey };
        // SAFETY: the host lends the memory until the completion.
        unsafe { self.sender.transfer(rank, endpoint, work, span, transfer.token) };
        self.flush();
        Status::Pending
    }
}

impl Module for Rail {
    fn describe(&self) -> Description {
        let zero_copy = raw::FEATURE_GET | raw::FEATURE_PUT | raw::FEATURE_LASTING_REGISTRATION;
        Description {
            name: self.name.clone(),
            address: self.address.encode(),
            capabilities: Capabilities {
                features: raw::FEATURE_COALESCE
                    | raw::FEATURE_LATER_PEERS
                    | if self.plan.max_transfer > 0 { zero_copy } else { 0 },
                priority: if self.port.is_emulated { 5 } else { 50 },
                latency_ns: self.port.latency_ns(),
                bandwidth_mbps: self.port.megabytes_a_second,
                max_fragment: self.plan.fragment,
                inline_size: self.sender.inline.saturating_sub(HEADER),
                eager_limit: self.plan.fragment,
                // Below this, pinning both buffers costs more than copying them.
                zero_copy_min: 256 << 10,
                max_transfer: self.plan.max_transfer,
            },
            wait_fd: self.completions.wakeup.wait_fd(),
        }
    }

    fn reach(&mut self, peer: u32) -> Result<(), String> {
        self.find_contact(peer).map(drop)
    }

    fn connect(&mut self, peer: u32) {
        self.begin(peer);
    }

    fn disconnect(&mut self, peer: u32, upcalls: &mut Upcalls<'_>) {
        self.flush();
        self.report_finished(upcalls);
        if let Some(endpoint) = self.endpoints.remove(peer) {
            for token in self.retire(peer, endpoint) {
                upcalls.completed(token, Status::Aborted);
            }
        }
        self.part(peer, true);
    }

    #[inline]
    fn reserve(&mut self, peer: u32, flags: SendFlags, len: usize) -> Option<&mut [u8]> {
        if self.sender.holding_for().is_some_and(|other| other != peer) {
            self.flush();
        }
        self.sender.reserve(self.endpoints.open(peer)?, flags.is_bulk(), len)
    }

    #[inline]
    fn commit(
        &mut self,
        peer: u32,
        flags: SendFlags,
        header: &Header,
        len: usize,
        token: u64,
    ) -> Status {
        let endpoint = self.endpoints.open(peer).expect("commit follows reserve");
        self.sender.commit(peer, endpoint, header, len);
        if flags.more_follows() && self.sender.hold(token) {
            return Status::Pending;
        }
        self.flush();
        Status::Done
    }

    #[inline]
    fn flush(&mut self) {
        if let Some(rank) = self.sender.holding_for()
            && let Some(endpoint) = self.endpoints.get(rank)
            && let Err(error) = self.sender.post(endpoint)
        {
            self.fail(rank, Failure::Broken, error.to_string());
        }
    }

    fn progress(&mut self, upcalls: &mut Upcalls<'_>, thorough: bool) -> bool {
        if self.endpoints.is_dead() {
            return false;
        }
        self.flush();
        self.poll(POLL);
        let mut worked = !(self.backlog.is_empty() && self.sender.finished.is_empty());
        if worked {
            self.report_finished(upcalls);
            self.handle(upcalls);
        }
        if thorough {
            let now = Instant::now();
            self.patrol(now);
            self.regions.cache.tidy();
            worked |= self.reap(now);
        }
        worked |= self.resolver.is_busy() && self.take_outcomes(upcalls);
        if self.endpoints.owes_upcalls() {
            self.report_failures(upcalls);
            return true;
        }
        worked
    }

    fn arm(&mut self) -> Sleep {
        if self.endpoints.is_dead() {
            // Left unread, a dying device's events would end every sleep.
            while self.completions.device.next_event().is_some() {}
            let _ = (self.completions.arm(), self.resolver.take());
            return Sleep::UntilReadable;
        }
        self.flush();
        if let Err(error) = self.completions.arm() {
            self.fail_module(error.to_string());
        }
        self.poll(POLL);
        if self.backlog.is_empty()
            && self.sender.finished.is_empty()
            && !self.endpoints.owes_upcalls()
        {
            self.sleep()
        } else {
            Sleep::No
        }
    }

    fn counters(&self, emit: &mut dyn FnMut(&str, u64)) {
        let (sent, counts) = (&self.sender.counts, &self.counts);
        sent.emit(emit);
        counts.emit(emit);
        // A frame is copied into a buffer by its sender, and out of one by its receiver.
        emit("copies", sent.frames_sent + counts.frames_received);
        emit("bytes_copied", self.sender.bytes + counts.bytes_received);
        emit("registrations", self.regions.registrations);
        emit("pairs_closing", self.closing.len() as u64);
    }

    unsafe fn register(
        &mut self,
        _peer: u32,
        access: u32,
        memory: NonNull<[u8]>,
        region: &mut Region,
    ) -> bool {
        // SAFETY: the host lends the memory for this access until it deregisters it.
        let Err(error) = (unsafe { self.regions.register(access, memory, region) }) else {
            return true;
        };
        self.counts.registrations_failed += 1;
        if self.counts.registrations_failed == 1 {
            self.log(Level::Info, format_args!("copying instead of RDMA: {}", explain(&error)));
        }
        false
    }

    fn deregister(&mut self, handle: u64) {
        self.regions.cache.release(handle as usize);
    }

    unsafe fn get(&mut self, peer: u32, transfer: Transfer<'_>) -> Status {
        let status = self.start_transfer(peer, &transfer, Work::read);
        self.counts.rdma_reads += u64::from(status == Status::Pending);
        status
    }

    unsafe fn put(&mut self, peer: u32, transfer: Transfer<'_>) -> Status {
        let status = self.start_transfer(peer, &transfer, Work::write);
        self.counts.rdma_writes += u64::from(status == Status::Pending);
        status
    }
}
