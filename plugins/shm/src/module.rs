//! The module's side of the contract. It hands each call to a part, and sets the order of progress.

use crate::{
    acceptor::Acceptor,
    address::Address,
    connector::Connector,
    directory::Directory,
    discovery::{self, Signpost},
    doorbell::Doorbell,
    endpoints::Endpoints,
    frame::{CopyRequest, MAX_FRAGMENT, MAX_TINY},
    heap::Heap,
    helper::Helper,
    inbox::Inboxes,
    initiator::Initiator,
    limit::explain,
    listener::Listener,
    memory,
    poll_set::PollSet,
    poller::{DOORBELL, LISTENER, Poller},
    pool::Pool,
    process::Direction,
    recv_queue::Control,
    ring::LINE,
    sleep::SleepLimit,
};
use std::{
    ptr::NonNull,
    slice,
    time::{Duration, Instant},
};
use weft_sdk::{
    Address as _, Capabilities, Description, Failure, Header, Host, Module, Region, SendFlags,
    Sleep, Status, Transfer, Upcalls, raw,
};

const SWEEP_INTERVAL: Duration = Duration::from_millis(10);

/// The values of the parameters.
pub(crate) struct Settings {
    pub(crate) ring_size: usize,
    pub(crate) pool_size: usize,
    pub(crate) single_copy: bool,
    pub(crate) share_min: usize,
}

// In this order, because the hot path uses the last fields of `endpoints`, and `poll_set`.
#[repr(C)]
pub(crate) struct ShmModule {
    endpoints: Endpoints,
    poll_set: PollSet,
    /// A part has unfinished work.
    is_busy: bool,
    connector: Connector,
    acceptor: Acceptor,
    initiator: Initiator,
    helper: Helper,
    directory: Directory,
    poller: Poller,
    signpost: Option<Signpost>,
    sleep_limit: SleepLimit,
    swept_at: Instant,
    single_copy: bool,
}

impl Module for ShmModule {
    fn describe(&self) -> Description {
        let single_copy = raw::FEATURE_GET | raw::FEATURE_PUT | raw::FEATURE_FREE_REGISTRATION;
        Description {
            name: "memory".to_owned(),
            address: self.directory.own().encode(),
            capabilities: Capabilities {
                features: raw::FEATURE_RELIABLE
                    | raw::FEATURE_INTEGER_ONLY
                    | raw::FEATURE_LATER_PEERS
                    | if self.single_copy { single_copy } else { 0 },
                priority: 100,
                latency_ns: 100,
                bandwidth_mbps: 20_000,
                max_fragment: MAX_FRAGMENT,
                inline_size: MAX_TINY,
                eager_limit: 256 << 10,
                zero_copy_min: 64 << 10,
                max_transfer: 4 << 20,
            },
            wait_fd: self.poller.wait_fd(),
        }
    }

    fn reach(&mut self, peer: u32) -> Result<(), String> {
        self.directory.look_up(peer).map(drop)
    }

    fn connect(&mut self, peer: u32) {
        self.connector.connect(peer, &mut self.endpoints, &mut self.poll_set);
    }

    fn disconnect(&mut self, peer: u32, upcalls: &mut Upcalls<'_>) {
        self.initiator.abort(&self.endpoints, peer);
        self.initiator.report_completions(upcalls);
        self.helper.forget(peer);
        self.connector.forget(peer);
        self.poll_set.close(peer);
        self.endpoints.close(peer);
        self.acceptor.note_close(peer);
        self.update_slow_path();
    }

    #[inline]
    fn reserve(&mut self, peer: u32, flags: SendFlags, len: usize) -> Option<&mut [u8]> {
        if !self.endpoints.has_ring(peer) {
            return self.reserve_without_ring(peer, flags, len);
        }
        self.endpoints.reserve(peer, flags, len)
    }

    #[inline]
    fn commit(&mut self, peer: u32, _: SendFlags, header: &Header, len: usize, _: u64) -> Status {
        self.endpoints.commit(peer, header, len);
        Status::Done
    }

    #[inline(always)]
    fn send(
        &mut self,
        peer: u32,
        flags: SendFlags,
        header: &Header,
        payload: &[u8],
        _: u64,
    ) -> Status {
        if self.endpoints.send_tiny(peer, flags, header, payload) {
            return Status::Done;
        }
        self.send_any(peer, flags, header, payload)
    }

    #[inline(always)]
    fn progress(&mut self, upcalls: &mut Upcalls<'_>, thorough: bool) -> bool {
        let is_slow =
            thorough | self.endpoints.table().needs_attention() | self.poll_set.has_cold();
        let worked = is_slow && self.slow_path(upcalls, thorough);
        let Some(index) = self.poll_set.next_ready(0) else { return worked };
        self.read_from(index, upcalls);
        true
    }

    fn arm(&mut self) -> Sleep {
        let any_raised = self.endpoints.arm(self.initiator.peers()) | self.poll_set.arm();
        let limit = self.sleep_limit.after_last_look(any_raised, || {
            self.poll_set.promote_ready();
            self.endpoints.unblock()
                || (self.endpoints.has_arrivals() && !self.acceptor.is_down())
                || self.poll_set.next_ready(0).is_some()
                || self.initiator.has_work(&self.endpoints)
                || self.helper.has_work(&self.endpoints)
                || self.endpoints.table().owes_upcalls()
                || self.acceptor.has_work()
        });
        let Some(limit) = limit else { return Sleep::No };
        let watch = self.endpoints.next_watch().filter(|_| !self.acceptor.is_down());
        Sleep::AtMost(self.connector.next_retry().into_iter().chain(watch).fold(limit, Ord::min))
    }

    fn counters(&self, emit: &mut dyn FnMut(&str, u64)) {
        emit("endpoints", self.endpoints.peers().len() as u64);
        emit("frames_received", self.poll_set.frames_received() + self.acceptor.inbox_frames());
        emit("frames_from_inbox", self.acceptor.inbox_frames());
        emit("sends_busy", self.endpoints.backpressure().busy_sends());
        emit("bytes_copied_by_kernel", self.initiator.kernel_bytes() + self.helper.kernel_bytes());
        emit("bytes_staged", self.initiator.staged_bytes());
        emit("pieces_helped", self.helper.pieces_written());
        emit("doorbells_rung", self.endpoints.doorbell().times_rung());
        emit("rings_postponed", self.connector.postponed());
        emit("strangers_refused", self.acceptor.strangers());
    }

    unsafe fn register(
        &mut self,
        peer: u32,
        access: u32,
        memory: NonNull<[u8]>,
        region: &mut Region,
    ) -> bool {
        let key = self.helper.register(peer, access, memory);
        region.set(key.handle(), bytemuck::bytes_of(&key));
        true
    }

    fn deregister(&mut self, handle: u64) {
        self.helper.deregister(handle);
    }

    unsafe fn get(&mut self, peer: u32, transfer: Transfer<'_>) -> Status {
        self.need_ring(peer);
        let status = self.initiator.start(&mut self.endpoints, peer, Direction::Read, &transfer);
        self.update_slow_path();
        status
    }

    unsafe fn put(&mut self, peer: u32, transfer: Transfer<'_>) -> Status {
        self.need_ring(peer);
        self.initiator.start(&mut self.endpoints, peer, Direction::Write, &transfer)
    }
}

impl ShmModule {
    pub(crate) fn open(host: Host, settings: &Settings) -> Result<Self, String> {
        let mut address = Address::fresh()?;
        let open_sockets = || {
            let poller = Poller::new()?;
            let doorbell = Doorbell::open(&address)?;
            poller.add(&doorbell, DOORBELL)?;
            Ok((Listener::open(&address, poller.clone())?, doorbell, poller))
        };
        let (listener, doorbell, poller) =
            open_sockets().map_err(|error| explain("open a Unix socket", error))?;
        let heap = Heap::new().map_err(|error| explain("make shared memory", error))?;
        let (inboxes, signpost) = open_inboxes(&host, settings, &mut address).unzip();
        let directory = Directory::new(host.clone(), address);
        Ok(Self {
            endpoints: Endpoints::new(
                inboxes,
                Pool::new(heap, settings.pool_size),
                doorbell,
                poller.clone(),
            ),
            poll_set: PollSet::default(),
            is_busy: false,
            connector: Connector::new(host.clone(), directory.clone(), settings.ring_size),
            acceptor: Acceptor::new(host.clone(), directory.clone(), listener),
            initiator: Initiator::new(host.clone(), settings.share_min),
            helper: Helper::new(host),
            directory,
            poller,
            signpost: signpost.flatten(),
            sleep_limit: SleepLimit::new(),
            swept_at: Instant::now(),
            single_copy: settings.single_copy,
        })
    }

    #[inline(never)]
    fn send_any(&mut self, peer: u32, flags: SendFlags, header: &Header, payload: &[u8]) -> Status {
        if self.endpoints.has_ring(peer) {
            return self.endpoints.send_any(peer, flags, header, payload);
        }
        let Some(room) = self.reserve_without_ring(peer, flags, payload.len()) else {
            return Status::Busy;
        };
        room.copy_from_slice(payload);
        self.endpoints.commit(peer, header, payload.len());
        Status::Done
    }

    /// Room in the peer's inbox, or else in a new ring.
    #[cold]
    #[inline(never)]
    fn reserve_without_ring(
        &mut self,
        peer: u32,
        flags: SendFlags,
        len: usize,
    ) -> Option<&mut [u8]> {
        if let Some(room) = self.endpoints.reserve_in_inbox(peer, len) {
            // SAFETY: the room is mapped, and no peer knows of it until it is committed.
            return Some(unsafe { slice::from_raw_parts_mut(room, len) });
        }
        self.need_ring(peer);
        self.endpoints.reserve(peer, flags, len)
    }

    fn need_ring(&mut self, peer: u32) {
        self.connector.upgrade(peer, &mut self.endpoints, &mut self.poll_set);
    }

    /// Reads each hot queue that has an entry, from the one at `index` on.
    #[inline(never)]
    fn read_from(&mut self, mut index: usize, upcalls: &mut Upcalls<'_>) {
        loop {
            let queue = &mut self.poll_set[index];
            let peer = queue.peer();
            if queue.read_baton(|frames| upcalls.deliver(peer, frames)) {
                self.endpoints.receive_baton(peer);
            } else if !queue.read_inline(|frames| upcalls.deliver(peer, frames)) {
                self.read_and_release(index, upcalls);
            } else if queue.release(false) {
                self.endpoints.wake(peer);
            }
            let Some(next) = self.poll_set.next_ready(index + 1) else { break };
            index = next;
        }
        self.poll_set.disarm();
    }

    #[inline(never)]
    fn read_and_release(&mut self, index: usize, upcalls: &mut Upcalls<'_>) {
        let peer = self.poll_set[index].peer();
        match self.read_indirect(index, upcalls) {
            Ok(request) => {
                // The sender may be waiting for a block, so that is released at once.
                if self.poll_set[index].release(request.is_none()) {
                    self.endpoints.wake(peer);
                }
                if let Some(request) = request {
                    self.helper.serve(&mut self.endpoints, &self.poll_set, index, &request);
                    self.update_slow_path();
                }
            }
            Err(cause) => self.endpoints.fail(peer, Failure::Broken, &cause),
        }
    }

    /// Reads an entry that refers to other memory. A copy request is left to the caller to serve.
    fn read_indirect(
        &mut self,
        index: usize,
        upcalls: &mut Upcalls<'_>,
    ) -> Result<Option<CopyRequest>, String> {
        let queue = &mut self.poll_set[index];
        let peer = queue.peer();
        let buffers = self.endpoints.get_mut(peer).expect("a queue has its endpoint").buffers();
        match queue.read_indirect(buffers, |frames| upcalls.deliver(peer, frames))? {
            Some(Control::CopyRequest(request)) => return Ok(Some(request)),
            Some(Control::Piece(piece, data)) => {
                // SAFETY: the block holds that many bytes, and its entry has not been released.
                let data = unsafe { slice::from_raw_parts(data, piece.len as usize) };
                self.initiator.receive_piece(&mut self.endpoints, peer, piece, data);
            }
            None => {}
        }
        Ok(None)
    }

    /// All of `progress` but the polling of hot rings.
    #[inline(never)]
    fn slow_path(&mut self, upcalls: &mut Upcalls<'_>, thorough: bool) -> bool {
        if !thorough && self.poll_set.has_cold() {
            self.poll_set.sample_cold();
        }
        let has_work = thorough
            || self.is_busy
            || self.endpoints.table().owes_upcalls()
            || self.endpoints.has_arrivals();
        has_work && self.do_work(upcalls, thorough)
    }

    #[inline(never)]
    fn do_work(&mut self, upcalls: &mut Upcalls<'_>, thorough: bool) -> bool {
        if self.acceptor.is_down() {
            return false;
        }
        let mut worked = self.endpoints.has_arrivals();
        worked |= self.acceptor.retry_deferred(&mut self.endpoints, &mut self.poll_set, upcalls);
        if self.acceptor.read_inbox(&mut self.endpoints, &mut self.poll_set, upcalls) {
            self.accept_all(upcalls);
        }
        if thorough {
            self.poll_thoroughly(upcalls);
        }
        if self.acceptor.is_down() {
            return true;
        }
        worked |= self.helper.advance(&mut self.endpoints, &self.poll_set);
        self.initiator.advance(&mut self.endpoints);
        worked |= self.initiator.report_completions(upcalls);
        worked |= self.report_events(upcalls);
        self.update_slow_path();
        worked
    }

    /// Keeps `progress` on its slow path exactly while a part has unfinished work, or a peer's
    /// frames come through the inbox.
    fn update_slow_path(&mut self) {
        self.is_busy =
            !self.initiator.is_idle() || !self.helper.is_idle() || self.acceptor.has_work();
        let lacks_rings = self.poll_set.peers().len() < self.endpoints.peers().len();
        let polls_inbox = lacks_rings && self.endpoints.inboxes().is_some();
        self.endpoints.table().set_other_work(self.is_busy || polls_inbox);
    }

    fn accept_all(&mut self, upcalls: &mut Upcalls<'_>) {
        self.acceptor.accept_all(&mut self.endpoints, &mut self.poll_set, upcalls);
        self.connector.answer_rings(&mut self.endpoints, &mut self.poll_set);
    }

    /// Looks at the sources that cost a system call or a walk over all peers.
    fn poll_thoroughly(&mut self, upcalls: &mut Upcalls<'_>) {
        // The host polls only once every rank has opened its module.
        self.signpost = None;
        let now = Instant::now();
        let (mut has_requests, mut sweeps) = (false, now >= self.swept_at + SWEEP_INTERVAL);
        for key in self.poller.ready() {
            match key {
                LISTENER => has_requests = true,
                DOORBELL => {
                    self.endpoints.doorbell().drain();
                    sweeps = true;
                }
                peer => self.endpoints.note_exit(peer as u32),
            }
        }
        if has_requests {
            self.accept_all(upcalls);
        }
        self.endpoints.watch_if_due(now);
        if sweeps {
            self.swept_at = now;
            self.endpoints.sweep();
            self.poll_set.disconnected().for_each(|peer| self.endpoints.note_disconnect(peer));
        }
        self.connector.retry(now, &mut self.endpoints, &mut self.poll_set);
        for queue in self.poll_set.hot() {
            self.endpoints.retry_baton(queue.peer());
        }
        self.poll_set.demote_idle();
        self.poll_set.promote_ready();
    }

    /// Returns whether there was any event. A failure follows all that its peer has sent.
    fn report_events(&mut self, upcalls: &mut Upcalls<'_>) -> bool {
        let any = self.endpoints.table().owes_upcalls();
        while let Some(peer) = self.endpoints.table().next_failure(upcalls) {
            self.drain(peer, upcalls);
            self.endpoints.table().report_failure(peer, upcalls);
        }
        any
    }

    /// Delivers all that a failed peer has written, even in a ring that was not accepted yet.
    fn drain(&mut self, peer: u32, upcalls: &mut Upcalls<'_>) {
        self.acceptor.read_inbox(&mut self.endpoints, &mut self.poll_set, upcalls);
        self.accept_all(upcalls);
        let Some(index) = self.poll_set.find(peer) else { return };
        // Nothing is released meanwhile, so a peer that lives can add at most one lap.
        for _ in 0..=self.poll_set[index].ring().segment().capacity() / LINE {
            let queue = &mut self.poll_set[index];
            let read = queue.read_baton(|frames| upcalls.deliver(peer, frames))
                || queue.read_inline(|frames| upcalls.deliver(peer, frames))
                || self.read_indirect(index, upcalls).is_ok();
            if !read || !self.poll_set[index].ring().has_entry() {
                break;
            }
        }
        self.poll_set.close(peer);
    }
}

/// Gives this rank an inbox, and says so in its `address`. Without one, every pair starts with rings.
fn open_inboxes(
    host: &Host,
    settings: &Settings,
    address: &mut Address,
) -> Option<(Inboxes, Option<Signpost>)> {
    let raw::Job { rank, size, launcher_pid, .. } = *host.job();
    // If no ring can be made, connecting must fail while the host can still take another transport.
    let allows_rings = settings.ring_size as u64 <= memory::longest_file();
    if size == 1 || launcher_pid == 0 || !allows_rings {
        return None;
    }
    let found = discovery::find_or_create(address.user, launcher_pid, size, address.id());
    let opened = found.and_then(|(segment, signpost)| {
        let (id, inboxes) = (segment.id(), Inboxes::new(segment, rank)?);
        address.segment = id;
        Ok((inboxes, signpost))
    });
    let complain = |&error: &_| {
        let why = explain("share this host's inboxes", error);
        host.log(weft_sdk::Level::Info, format_args!("{why}; first contacts will be slower"));
    };
    opened.inspect_err(complain).ok()
}

impl Drop for ShmModule {
    fn drop(&mut self) {
        self.initiator.abort_all(&self.endpoints);
    }
}
