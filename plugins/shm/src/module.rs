//! The module: sending, polling and sleeping.

use crate::{
    address::Address,
    component::Settings,
    doorbell::Doorbell,
    endpoint::{Endpoint, News},
    frame::{Invitation, MAX_FRAGMENT, MAX_INLINE, MAX_TINY},
    heap::Heap,
    holding::Room,
    inlet::{Inlet, Notice},
    limit::explain,
    mailbox::{MAIL, Mailbox, watch},
    memory::Window,
    outlet::{self, Outlet},
    poll_set::PollSet,
    pool::Pool,
    process::Direction,
    region::{Key, Place, Regions},
    ring,
    transfer::SharedGet,
};
use rustix::{
    event::{Timespec, epoll},
    fd::{AsRawFd, OwnedFd},
};
use std::{
    collections::VecDeque,
    mem::MaybeUninit,
    ptr::NonNull,
    time::{Duration, Instant},
};
use weft_abi::{
    Capabilities, Description, Failure, Header, Host, Module, PeerTable, Region, SendFlags, Sleep,
    Status, Transfer, Upcalls, raw,
};

/// The epoll key of the doorbell. A peer's process has its rank for a key.
const BELL: u64 = MAIL - 1;
/// A peer may miss a sleep flag that is younger than this.
const SHORT_SLEEP: Duration = Duration::from_millis(1);
/// Bounds the harm of a doorbell that could not be rung.
const LONG_SLEEP: Duration = Duration::from_secs(1);
const SWEEP_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(crate) struct Counters {
    pub(crate) frames_of_closed_rings: u64,
    pub(crate) busy: u64,
    pub(crate) kernel_bytes: u64,
    pub(crate) mapped_bytes: u64,
    pub(crate) staged_bytes: u64,
    pub(crate) pieces_helped: u64,
    pub(crate) postponed_rings: u64,
    pub(crate) strangers: u64,
}

/// The one module of [`Shm`](crate::Shm).
pub struct ShmModule {
    pub(crate) host: Host,
    pub(crate) settings: Settings,
    pub(crate) rank: u32,
    pub(crate) address: Address,
    pub(crate) epoll: OwnedFd,
    pub(crate) mailbox: Mailbox,
    pub(crate) doorbell: Doorbell,
    pub(crate) pool: Pool,
    pub(crate) regions: Regions,
    pub(crate) endpoints: PeerTable<Endpoint>,
    /// The ranks that have an endpoint, oldest first.
    pub(crate) peers: Vec<u32>,
    pub(crate) poll_set: PollSet,
    /// Peers whose mailbox could not take a ring yet.
    pub(crate) unposted: VecDeque<u32>,
    /// Peers that had no room, each with its position at the time.
    pub(crate) blocked: Vec<(u32, u64)>,
    /// New rings from peers whose old endpoint is still open.
    pub(crate) parked: Vec<(Inlet, Window, Address)>,
    pub(crate) may_unpark: bool,
    pub(crate) shared_gets: Vec<SharedGet>,
    /// The peers that have asked us to stage a region, oldest first.
    pub(crate) stagings: Vec<(u32, Invitation)>,
    pub(crate) completions: Vec<(u64, Status)>,
    pub(crate) news: VecDeque<News>,
    /// `progress` has more to do than poll the rings.
    pub(crate) needs_attention: bool,
    pub(crate) mail_stuck_since: Option<Instant>,
    /// The host was told that the whole module has failed.
    pub(crate) is_down: bool,
    pub(crate) counters: Counters,
    /// The inlets' sleep flags are up. They stay up until a frame comes.
    armed: bool,
    sent_since_poll: bool,
    flag_raised_at: Instant,
    swept_at: Instant,
    reposted_at: Instant,
}

impl ShmModule {
    pub(crate) fn open(host: Host, settings: Settings) -> Result<Self, String> {
        let address = Address::fresh()?;
        let open_sockets = || {
            let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
            let doorbell = Doorbell::open(&address)?;
            watch(&epoll, &doorbell, BELL)?;
            Ok((Mailbox::open(&address, &epoll)?, doorbell, epoll))
        };
        let (mailbox, doorbell, epoll) =
            open_sockets().map_err(|error| explain("open a Unix socket", error))?;
        let heap = Heap::new().map_err(|error| explain("make shared memory", error))?;
        let now = Instant::now();
        Ok(Self {
            rank: host.job().rank,
            pool: Pool::new(heap, settings.pool_size),
            host,
            settings,
            address,
            epoll,
            mailbox,
            doorbell,
            regions: Regions::default(),
            endpoints: PeerTable::default(),
            peers: Vec::new(),
            poll_set: PollSet::default(),
            unposted: VecDeque::new(),
            blocked: Vec::new(),
            parked: Vec::new(),
            may_unpark: false,
            shared_gets: Vec::new(),
            stagings: Vec::new(),
            completions: Vec::new(),
            news: VecDeque::new(),
            needs_attention: false,
            mail_stuck_since: None,
            is_down: false,
            counters: Counters::default(),
            armed: false,
            sent_since_poll: false,
            flag_raised_at: now,
            swept_at: now,
            reposted_at: now,
        })
    }

    #[inline(always)]
    pub(crate) fn outlet(&mut self, peer: u32) -> Option<&mut Outlet> {
        self.endpoints.get_mut(peer)?.outlet.as_mut()
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn wake(&mut self, peer: u32) {
        if let Some(endpoint) = self.endpoints.get(peer) {
            self.doorbell.ring(&endpoint.address);
        }
    }

    #[inline(never)]
    fn send_any(&mut self, peer: u32, flags: SendFlags, header: &Header, payload: &[u8]) -> Status {
        if payload.len() <= MAX_INLINE {
            let Some(room) = self.reserve(peer, flags, payload.len()) else { return Status::Busy };
            outlet::fill(room, payload);
        } else {
            let Some(room) = self.reserve_block(peer, flags, payload.len()) else {
                return Status::Busy;
            };
            // SAFETY: the room has just been reserved for this length.
            unsafe { self.outlet(peer).expect("it gave the room").fill_block(&room, payload) };
        }
        self.commit(peer, flags, header, payload.len(), 0)
    }

    fn reserve_block(&mut self, peer: u32, flags: SendFlags, len: usize) -> Option<Room> {
        assert!(len <= MAX_FRAGMENT, "the host sent a frame over max_fragment");
        let endpoint = self.endpoints.get_mut(peer).filter(|endpoint| !endpoint.has_failed())?;
        let outlet = endpoint.outlet.as_mut()?;
        match outlet.reserve_block(&mut self.pool, &mut endpoint.holding, len, flags.is_bulk()) {
            Ok(Some(room)) => return Some(room),
            Ok(None) => {
                let consumed = outlet.ring.consumed();
                self.note_blocked(peer, consumed);
            }
            Err(error) => self.fail(peer, Failure::Broken, &explain("grow the shm pool", error)),
        }
        None
    }

    #[cold]
    pub(crate) fn note_blocked(&mut self, peer: u32, consumed: u64) {
        self.counters.busy += 1;
        match self.blocked.iter_mut().find(|(other, _)| *other == peer) {
            Some(entry) => entry.1 = consumed,
            None => self.blocked.push((peer, consumed)),
        }
    }

    /// Reads each hot inlet that has an entry, from the one at `index` on.
    #[inline(never)]
    fn read_from(&mut self, mut index: usize, upcalls: &mut Upcalls<'_>) {
        loop {
            let inlet = &mut self.poll_set.inlets[index];
            let peer = inlet.peer;
            if inlet.read_baton(|frames| upcalls.deliver(peer, frames)) {
                if let Some(outlet) = self.outlet(peer) {
                    outlet.receive_baton();
                }
            } else if !inlet.read_inline(|frames| upcalls.deliver(peer, frames)) {
                self.read_and_release(index, upcalls);
            } else if inlet.ring.release(false) {
                self.wake(peer);
            }
            let Some(next) = self.poll_set.next_ready(index + 1) else { break };
            index = next;
        }
        if self.armed {
            self.disarm();
        }
    }

    #[inline(never)]
    fn read_and_release(&mut self, index: usize, upcalls: &mut Upcalls<'_>) {
        let peer = self.poll_set.inlets[index].peer;
        match self.read_indirect(index, upcalls) {
            Ok(invitation) => {
                if self.poll_set.inlets[index].ring.release(invitation.is_none()) {
                    self.wake(peer);
                }
                invitation.and_then(|invitation| self.help(index, &invitation));
            }
            Err(cause) => self.fail(peer, Failure::Broken, &cause),
        }
    }

    /// Acts on an entry that refers to other memory, but only returns an invitation.
    pub(crate) fn read_indirect(
        &mut self,
        index: usize,
        upcalls: &mut Upcalls<'_>,
    ) -> Result<Option<Invitation>, String> {
        let inlet = &mut self.poll_set.inlets[index];
        let peer = inlet.peer;
        let holding = &mut self.endpoints.get_mut(peer).expect("an inlet has its endpoint").holding;
        match inlet.read_indirect(holding, |frames| upcalls.deliver(peer, frames))? {
            Some(Notice::Invitation(invitation)) => return Ok(Some(invitation)),
            // SAFETY: the entry has not been released.
            Some(Notice::Piece(piece, data)) => unsafe { self.receive_piece(peer, piece, data) },
            None => {}
        }
        Ok(None)
    }

    #[cold]
    fn disarm(&mut self) {
        self.armed = false;
        self.poll_set.inlets.iter().for_each(|inlet| inlet.ring.announce_waking());
    }

    /// All of `progress` but the polling of hot rings.
    #[inline(never)]
    fn attend(&mut self, upcalls: &mut Upcalls<'_>, thorough: bool) -> bool {
        if self.is_down {
            return false;
        }
        let mut worked = std::mem::take(&mut self.may_unpark);
        if worked {
            self.unpark(upcalls);
        }
        if thorough {
            self.look_around(upcalls);
        } else if self.poll_set.has_cold() {
            self.poll_set.sample_cold();
        }
        worked |= self.advance_stagings();
        self.advance_shared_gets();
        worked |= self.report_completions(upcalls);
        worked |= self.report_news(upcalls);
        self.needs_attention = !self.shared_gets.is_empty() || !self.stagings.is_empty();
        worked
    }

    /// Looks at the sources that cost a system call or a walk over all peers.
    fn look_around(&mut self, upcalls: &mut Upcalls<'_>) {
        let now = Instant::now();
        let (mut has_mail, mut sweeps) = (false, now >= self.swept_at + SWEEP_INTERVAL);
        let mut events = [MaybeUninit::uninit(); 64];
        let ready = epoll::wait(&self.epoll, &mut events, Some(&Timespec::default()));
        for event in ready.iter().flat_map(|(ready, _)| ready.iter()) {
            match event.data.u64() {
                MAIL => has_mail = true,
                BELL => {
                    self.doorbell.silence();
                    sweeps = true;
                }
                peer => self.note_exit(peer as u32),
            }
        }
        if has_mail {
            self.collect_mail(upcalls);
        }
        if sweeps {
            self.swept_at = now;
            self.sweep();
        }
        if !self.unposted.is_empty() && now >= self.reposted_at + SHORT_SLEEP {
            self.reposted_at = now;
            // What stops one ring mostly stops the next, so end at the first that goes back.
            while let Some(peer) = self.unposted.pop_front() {
                self.post_ring(peer);
                if self.unposted.back() == Some(&peer) {
                    break;
                }
            }
        }
        for inlet in self.poll_set.hot() {
            let endpoint = self.endpoints.get_mut(inlet.peer);
            if let Some(outlet) = endpoint.and_then(|endpoint| endpoint.outlet.as_mut()) {
                outlet.pick_up_baton();
            }
        }
        self.poll_set.cool_idle();
        self.poll_set.heat_ready();
    }

    /// Raises the flag of every ring that we wait on, and returns whether any was down.
    fn raise_flags(&mut self) -> bool {
        self.armed = true;
        let blocked = self.blocked.iter().map(|&(peer, _)| peer);
        let awaited = blocked.chain(self.shared_gets.iter().map(|get| get.peer));
        let outlets = awaited.filter_map(|peer| self.endpoints.get(peer)?.outlet.as_ref());
        let raised = outlets.map(|outlet| outlet.ring.announce_sleep());
        let raised =
            raised.chain(self.poll_set.inlets.iter().map(|inlet| inlet.ring.announce_sleep()));
        raised.fold(false, |any, raised| any | raised)
    }

    fn has_work(&mut self) -> bool {
        let blocked = self.blocked.len();
        self.blocked.retain(|&(peer, consumed)| {
            let endpoint = self.endpoints.get_mut(peer).filter(|endpoint| !endpoint.has_failed());
            let outlet = endpoint.and_then(|endpoint| endpoint.outlet.as_mut());
            outlet.is_some_and(|outlet| outlet.ring.refresh() == consumed)
        });
        self.poll_set.heat_ready();
        self.blocked.len() < blocked
            || self.poll_set.next_ready(0).is_some()
            || self.shared_gets.iter().any(|get| !self.awaits_helper(get))
            || self.stagings.iter().any(|(peer, _)| self.blocked.iter().all(|(it, _)| it != peer))
            || !self.completions.is_empty()
            || !self.news.is_empty()
            || self.may_unpark
    }
}

impl Module for ShmModule {
    fn describe(&self) -> Description {
        let single_copy = raw::FEATURE_GET
            | raw::FEATURE_PUT
            | raw::FEATURE_FREE_REGISTRATION
            | raw::FEATURE_ALLOCATE;
        Description {
            name: "memory".to_owned(),
            address: bytemuck::bytes_of(&self.address).to_vec(),
            capabilities: Capabilities {
                features: raw::FEATURE_RELIABLE
                    | if self.settings.single_copy { single_copy } else { 0 },
                priority: 100,
                latency_ns: 100,
                bandwidth_mbps: 20_000,
                max_fragment: MAX_FRAGMENT,
                inline_size: MAX_TINY,
                eager_limit: 256 << 10,
                zero_copy_min: 64 << 10,
                max_transfer: 4 << 20,
            },
            wait_fd: Some(self.epoll.as_raw_fd()),
        }
    }

    fn reach(&mut self, peer: u32) -> Result<(), String> {
        self.address_of(peer).map(drop)
    }

    fn connect(&mut self, peer: u32) {
        self.start(peer);
    }

    fn disconnect(&mut self, peer: u32, upcalls: &mut Upcalls<'_>) {
        self.close_endpoint(peer, upcalls);
    }

    #[inline]
    fn reserve(&mut self, peer: u32, flags: SendFlags, len: usize) -> Option<&mut [u8]> {
        let room = if len > MAX_INLINE {
            self.reserve_block(peer, flags, len)?.data
        } else {
            let endpoint =
                self.endpoints.get_mut(peer).filter(|endpoint| !endpoint.has_failed())?;
            let outlet = endpoint.outlet.as_mut()?;
            let Some(room) = outlet.reserve_inline(len, flags.is_bulk()) else {
                let consumed = outlet.ring.consumed();
                self.note_blocked(peer, consumed);
                return None;
            };
            room
        };
        // SAFETY: the room is mapped, and the peer leaves it alone until it is committed.
        Some(unsafe { std::slice::from_raw_parts_mut(room, len) })
    }

    #[inline]
    fn commit(&mut self, peer: u32, _: SendFlags, header: &Header, len: usize, _: u64) -> Status {
        if self.outlet(peer).is_some_and(|outlet| outlet.commit(header, len)) {
            self.wake(peer);
        }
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
        let streams = std::mem::replace(&mut self.sent_since_poll, true);
        let outlet = self.outlet(peer).filter(|_| !flags.is_bulk());
        match outlet.and_then(|outlet| outlet.send_tiny(header, payload, streams)) {
            Some(false) => {}
            Some(true) => self.wake(peer),
            None => return self.send_any(peer, flags, header, payload),
        }
        Status::Done
    }

    #[inline(always)]
    fn progress(&mut self, upcalls: &mut Upcalls<'_>, thorough: bool) -> bool {
        self.sent_since_poll = false;
        let attends = thorough | self.needs_attention | self.poll_set.has_cold();
        let worked = attends && self.attend(upcalls, thorough);
        let Some(index) = self.poll_set.next_ready(0) else { return worked };
        self.read_from(index, upcalls);
        true
    }

    fn arm(&mut self) -> Sleep {
        if self.raise_flags() {
            self.flag_raised_at = Instant::now();
        }
        ring::before_last_look();
        // Read before the look: only a look that is late enough proves that no flag was missed.
        let is_settled = self.flag_raised_at.elapsed() >= SHORT_SLEEP;
        if self.has_work() {
            return Sleep::No;
        }
        Sleep::AtMost(if is_settled && self.unposted.is_empty() { LONG_SLEEP } else { SHORT_SLEEP })
    }

    fn counters(&self, emit: &mut dyn FnMut(&str, u64)) {
        let frames: u64 = self.poll_set.inlets.iter().map(|inlet| inlet.frames).sum();
        emit("endpoints", self.peers.len() as u64);
        emit("frames_received", frames + self.counters.frames_of_closed_rings);
        emit("sends_busy", self.counters.busy);
        emit("bytes_copied_by_kernel", self.counters.kernel_bytes);
        emit("bytes_copied_by_mapping", self.counters.mapped_bytes);
        emit("bytes_staged", self.counters.staged_bytes);
        emit("pieces_helped", self.counters.pieces_helped);
        emit("doorbells_rung", self.doorbell.rung);
        emit("rings_postponed", self.counters.postponed_rings);
        emit("strangers_refused", self.counters.strangers);
    }

    fn register(
        &mut self,
        peer: u32,
        access: u32,
        memory: NonNull<[u8]>,
        region: &mut Region,
    ) -> bool {
        let (data, len) = (memory.cast::<u8>().as_ptr(), memory.len());
        let start = Place::new(data, self.pool.heap.offset_of(data, len));
        let key = self.regions.insert(Key { handle: 0, start, len: len as u64, access, peer });
        region.handle = key.handle;
        region.key_len = size_of::<Key>();
        region.key[..size_of::<Key>()].copy_from_slice(bytemuck::bytes_of(&key));
        true
    }

    fn deregister(&mut self, handle: u64) {
        self.regions.remove(handle);
    }

    fn get(&mut self, peer: u32, transfer: Transfer<'_>) -> Status {
        self.transfer(peer, Direction::Read, &transfer)
    }

    fn put(&mut self, peer: u32, transfer: Transfer<'_>) -> Status {
        self.transfer(peer, Direction::Write, &transfer)
    }

    fn allocate(&mut self, len: usize) -> Option<NonNull<u8>> {
        NonNull::new(self.pool.heap.allocate(len)?)
    }

    fn release(&mut self, memory: NonNull<[u8]>) {
        self.pool.heap.release(memory.cast().as_ptr(), memory.len());
    }
}

impl Drop for ShmModule {
    fn drop(&mut self) {
        while let Some(get) = self.shared_gets.first() {
            self.abort_shared_gets(get.peer);
        }
    }
}
