//! The module's state, and its side of the contract.

use crate::{
    address::Address,
    component::Settings,
    doorbell::Doorbell,
    endpoint::{Endpoint, News},
    frame::{Invitation, MAX_FRAGMENT, MAX_INLINE, MAX_TINY},
    heap::Heap,
    inlet::Inlet,
    limit::explain,
    mailbox::{MAIL, Mailbox, watch},
    memory::Window,
    poll_set::PollSet,
    pool::Pool,
    process::Direction,
    region::{Key, Regions},
    transfer::SharedGet,
};
use rustix::{
    event::epoll,
    fd::{AsRawFd, OwnedFd},
};
use std::{collections::VecDeque, ptr::NonNull, time::Instant};
use weft_abi::{
    Capabilities, Description, Header, Host, Module, PeerTable, Region, SendFlags, Sleep, Status,
    Transfer, Upcalls, raw,
};

/// The epoll key of the doorbell. A peer's process has its rank for a key.
pub(crate) const BELL: u64 = MAIL - 1;

#[derive(Default)]
pub(crate) struct Counters {
    pub(crate) frames_of_closed_rings: u64,
    pub(crate) busy: u64,
    pub(crate) kernel_bytes: u64,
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
    pub(crate) armed: bool,
    sent_since_poll: bool,
    pub(crate) flag_raised_at: Instant,
    pub(crate) swept_at: Instant,
    pub(crate) reposted_at: Instant,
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
}

impl Module for ShmModule {
    fn describe(&self) -> Description {
        let single_copy = raw::FEATURE_GET | raw::FEATURE_PUT | raw::FEATURE_FREE_REGISTRATION;
        Description {
            name: "memory".to_owned(),
            address: bytemuck::bytes_of(&self.address).to_vec(),
            capabilities: Capabilities {
                features: raw::FEATURE_RELIABLE
                    | raw::FEATURE_INTEGER_ONLY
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
        self.prepare_to_sleep()
    }

    fn counters(&self, emit: &mut dyn FnMut(&str, u64)) {
        let frames: u64 = self.poll_set.inlets.iter().map(|inlet| inlet.frames).sum();
        emit("endpoints", self.peers.len() as u64);
        emit("frames_received", frames + self.counters.frames_of_closed_rings);
        emit("sends_busy", self.counters.busy);
        emit("bytes_copied_by_kernel", self.counters.kernel_bytes);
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
        let (start, len) = (memory.cast::<u8>().as_ptr() as u64, memory.len() as u64);
        let key = self.regions.insert(Key { handle: 0, start, len, access, peer });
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
}

impl Drop for ShmModule {
    fn drop(&mut self) {
        while let Some(get) = self.shared_gets.first() {
            self.abort_shared_gets(get.peer);
        }
    }
}
