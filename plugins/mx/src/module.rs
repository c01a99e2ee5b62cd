//! The one module: a UCX worker, and its progress.

use crate::{
    address::Address,
    bulletin::Board,
    endpoint::{BULK, Endpoint, State},
    frames::lane_of,
    operations::{Operations, Task},
    probe::Probe,
    ucx::{self, Code, Event, Offer, Setting, Worker},
    wait_set::WaitSet,
};
use std::time::{Duration, Instant};
use weft_abi::{
    Capabilities, Description, Failure, Fragment, Header, Host, Module, PeerTable, SendFlags,
    Sleep, Status, TagMatch, Upcalls,
    raw::{self, Tagged},
};

/// UCX looks at its keepalive timer only once in 32 calls.
const CALLS_FOR_KEEPALIVE: usize = 64;
/// Nothing wakes us when a reader has room for our bulletin again.
const BULLETIN_RETRY: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(crate) struct Counts {
    pub(crate) frames_sent: u64,
    pub(crate) frames_offered: u64,
    pub(crate) frames_received: u64,
    pub(crate) frames_rejected: u64,
    pub(crate) tagged_sends: u64,
    pub(crate) tagged_receives: u64,
}

/// The worker is dropped before the slots that it may point into.
pub(crate) struct Port {
    pub(crate) worker: Worker,
    pub(crate) operations: Operations,
    pub(crate) endpoints: PeerTable<Endpoint>,
    /// The peers for `attend`.
    pub(crate) attention: Vec<u32>,
    /// Offers that came from no rank.
    pub(crate) strays: Vec<Offer>,
    /// Those that the host has yet to hear of.
    pub(crate) failures: Vec<(u32, Failure, String)>,
    events: Vec<Event>,
    /// None until the first link.
    pub(crate) next_watch: Option<Instant>,
    pub(crate) host: Host,
    pub(crate) address: Vec<u8>,
    pub(crate) wait_set: WaitSet,
    pub(crate) probe: Probe,
    pub(crate) board: Board,
    /// How many workers have been found blocked.
    pub(crate) generation: u32,
    /// The present one is among them.
    pub(crate) is_deaf: bool,
    /// The present one is not the one that was published.
    pub(crate) has_moved: bool,
    /// Peers that have been cut off, until their links are closed.
    pub(crate) being_cut_off: Vec<u32>,
    offloads: bool,
    fragment: usize,
    pub(crate) rendezvous_min: usize,
    pub(crate) counts: Counts,
    /// Last, so that it outlives the worker.
    _last_words: LastWords,
}

// SAFETY: the workers were made for serialised use from any thread, only they share their
// context, and every pointer here is into them or into memory that the module owns.
unsafe impl Send for Port {}

/// Logs what UCX says while it closes, which is about messages that nobody will receive.
struct LastWords(Host);

impl Drop for LastWords {
    fn drop(&mut self) {
        relay_log(self.0, log::Level::Debug);
    }
}

fn relay_log(host: Host, level: log::Level) {
    for line in ucx::take_log() {
        host.log(level, format_args!("{line}"));
    }
}

impl Port {
    pub(crate) fn open(host: Host, settings: &[Setting]) -> Result<Self, String> {
        let worker = Worker::new(settings, host.job().size)?;
        let address = Self::address_of(&worker)?;
        let board =
            Board::new(&address).map_err(|error| format!("opening a Unix socket: {error}"))?;
        let wait_set = WaitSet::new()?;
        wait_set.add(worker.wait_fd()?)?;
        wait_set.add(&board)?;
        relay_log(host, log::Level::Warn);
        Ok(Self {
            worker,
            operations: Operations::default(),
            endpoints: PeerTable::default(),
            attention: Vec::new(),
            strays: Vec::new(),
            failures: Vec::new(),
            events: Vec::new(),
            next_watch: None,
            host,
            address,
            wait_set,
            probe: Probe::default(),
            board,
            generation: 0,
            is_deaf: false,
            has_moved: false,
            being_cut_off: Vec::new(),
            offloads: host.job().native_matching,
            fragment: host.size("fragment_size"),
            rendezvous_min: host.size("rendezvous_min"),
            counts: Counts::default(),
            _last_words: LastWords(host),
        })
    }

    pub(crate) fn address_of(worker: &Worker) -> Result<Vec<u8>, String> {
        let address = Address { pid: std::process::id(), worker: &worker.address()? }.encode();
        if address.len() > raw::MAX_ADDRESS {
            return Err(format!(
                "UCX's address takes {} bytes, more than {}: name fewer devices in transport.mx.devices",
                address.len(),
                raw::MAX_ADDRESS
            ));
        }
        Ok(address)
    }

    /// How often UCX and `fail_exited_peers` check that the peers are alive.
    pub(crate) fn watch_period(host: Host) -> Duration {
        Duration::from_millis((host.job().link_timeout_ms / 3).max(10).into())
    }

    pub(crate) fn endpoint(&mut self, peer: u32) -> &mut Endpoint {
        self.endpoints.get_or_insert_with(peer, Endpoint::default)
    }

    /// Tells the host that an operation has ended. Its memory was in the slot `number`.
    #[inline]
    pub(crate) fn conclude(
        &mut self,
        task: Task,
        number: usize,
        code: Code,
        found: &TagMatch,
        upcalls: &mut Upcalls<'_>,
    ) {
        match task {
            Task::TaggedReceive { token, cancel_asked } => {
                let status = self.end_of_receive(code, found, cancel_asked);
                return upcalls.tagged_completed(token, status, found);
            }
            Task::TaggedSend { token, .. } => {
                upcalls.tagged_completed(token, code.of_send(), found)
            }
            Task::Frame { peer, lane, token } => {
                self.endpoint(peer).lanes[lane].pending -= 1;
                upcalls.completed(token, code.of_send());
            }
            Task::Fetch { peer, header, len, placed } => {
                let endpoint = self.endpoint(peer);
                // After a lost frame, those behind it must not be delivered.
                endpoint.lanes[BULK].fetching = code != Code::OK;
                if placed {
                    upcalls.placed(peer, &header, len, code.of_send());
                } else if code == Code::OK && endpoint.state == State::Open {
                    upcalls.deliver(
                        peer,
                        &[Fragment::new(&header, self.operations.slot(number).room(len))],
                    );
                }
                self.attention.push(peer);
            }
            Task::Notice | Task::Abandoned => {}
        }
        if let Some(peer) = task.peer() {
            self.fail_unless_ok(peer, code);
        }
    }

    #[inline]
    pub(crate) fn handle_events(&mut self, upcalls: &mut Upcalls<'_>) {
        self.worker.swap_events(&mut self.events);
        for index in 0..self.events.len() {
            match self.events[index] {
                Event::Ended(ended) => {
                    if let Some(task) = self.operations.finish(ended.ticket) {
                        self.conclude(task, ended.ticket, ended.code, &ended.found, upcalls);
                    }
                }
                Event::Broken(id, code) => self.link_broke(id, code),
            }
        }
        self.events.clear();
    }

    #[inline]
    fn has_chores(&self) -> bool {
        !(self.attention.is_empty() && self.failures.is_empty() && self.strays.is_empty())
    }

    fn do_chores(&mut self, upcalls: &mut Upcalls<'_>) {
        while let Some(offer) = self.strays.pop() {
            self.worker.decline(offer);
        }
        let failures = std::mem::take(&mut self.failures);
        if !failures.is_empty() {
            // Frames that arrived before a failure come first. Other peers may never pause.
            let _ = (0..1024).take_while(|_| self.pump(Some(upcalls))).count();
        }
        while let Some(peer) = self.attention.pop() {
            self.attend(peer, upcalls);
        }
        for (peer, failure, cause) in failures {
            self.failures.retain(|&(failed, ..)| failed != peer);
            self.endpoint(peer).state = State::Failed;
            upcalls.failed(peer, failure, &cause);
        }
    }

    fn watch(&mut self, upcalls: &mut Upcalls<'_>) {
        if ucx::has_log() {
            relay_log(self.host, log::Level::Warn);
        }
        self.read_bulletins();
        self.board.retry();
        self.check_queue(upcalls);
        if let Some(due) = self.next_watch
            && let now = Instant::now()
            && due <= now
        {
            self.next_watch = Some(now + Self::watch_period(self.host));
            for _ in 0..CALLS_FOR_KEEPALIVE {
                self.pump(Some(upcalls));
            }
            self.fail_exited_peers();
        }
    }

    /// The part of `progress` that a short message does not need.
    #[inline(never)]
    fn follow_up(&mut self, upcalls: &mut Upcalls<'_>, thorough: bool) -> bool {
        if thorough {
            self.watch(upcalls);
        }
        let worked = self.worker.has_events() || self.has_chores();
        self.handle_events(upcalls);
        if self.has_chores() {
            self.do_chores(upcalls);
        }
        worked
    }
}

impl Module for Port {
    fn describe(&self) -> Description {
        Description {
            name: format!("ucx-{}", ucx::version()),
            address: self.address.clone(),
            capabilities: Capabilities {
                features: raw::FEATURE_TAGGED,
                priority: 40,
                latency_ns: 1000,
                bandwidth_mbps: 10_000,
                max_fragment: self.fragment,
                inline_size: 0,
                // With its label, such a frame fits one of UCX's buffers.
                eager_limit: self.fragment.min(8 << 10),
                zero_copy_min: 0,
                max_transfer: 0,
            },
            wait_fd: Some(self.wait_set.fd()),
        }
    }

    fn reach(&mut self, peer: u32) -> Result<(), String> {
        self.worker_address(peer).map(drop)
    }

    fn connect(&mut self, peer: u32) {
        self.begin(peer);
    }

    fn disconnect(&mut self, peer: u32, upcalls: &mut Upcalls<'_>) {
        self.end(peer, upcalls);
    }

    #[inline]
    fn reserve(&mut self, peer: u32, flags: SendFlags, len: usize) -> Option<&mut [u8]> {
        self.has_room(peer, lane_of(flags)).then(|| self.operations.next(&self.worker).1.room(len))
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
        let payload: *const [u8] = self.operations.next(&self.worker).1.room(len);
        // SAFETY: the payload is in the slot that a pending frame occupies.
        unsafe { self.send_frame(peer, lane_of(flags), header, payload, token) }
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
        if !self.has_room(peer, lane_of(flags)) {
            return Status::Busy;
        }
        // SAFETY: the host lends a pending frame's payload.
        unsafe { self.send_frame(peer, lane_of(flags), header, payload, token) }
    }

    #[inline(always)]
    fn progress(&mut self, upcalls: &mut Upcalls<'_>, thorough: bool) -> bool {
        let worked = match self.offloads && !self.probe.is_on_its_way() {
            true => self.pump_tagged(upcalls),
            false => self.pump(Some(upcalls)),
        };
        if thorough || self.worker.has_events() || self.has_chores() {
            return self.follow_up(upcalls, thorough) | worked;
        }
        worked
    }

    fn arm(&mut self) -> Sleep {
        if self.has_chores() || !self.worker.arm() {
            return Sleep::No;
        }
        let retry = self.board.must_retry().then(|| Instant::now() + BULLETIN_RETRY);
        let due = [self.next_watch, self.probe.due(), retry].into_iter().flatten().min();
        due.map_or(Sleep::UntilReadable, |due| {
            Sleep::AtMost(due.saturating_duration_since(Instant::now()))
        })
    }

    fn counters(&self, emit: &mut dyn FnMut(&str, u64)) {
        emit("frames_sent", self.counts.frames_sent);
        emit("frames_sent_by_rendezvous", self.counts.frames_offered);
        emit("frames_received", self.counts.frames_received);
        emit("frames_rejected", self.counts.frames_rejected);
        emit("tagged_sends", self.counts.tagged_sends);
        emit("tagged_receives", self.counts.tagged_receives);
    }

    #[inline]
    fn tagged_send(&mut self, peer: u32, synchronous: bool, message: &Tagged) -> Status {
        self.send_tagged(peer, synchronous, message)
    }

    #[inline]
    fn tagged_receive(&mut self, message: &Tagged, claim: u64, found: &mut TagMatch) -> Status {
        self.receive_tagged(message, claim, found)
    }

    fn tagged_probe(&mut self, bits: u64, mask: u64, claim: bool) -> Option<TagMatch> {
        self.worker.probe(bits, mask, claim)
    }

    fn tagged_cancel(&mut self, token: u64) {
        self.cancel_tagged(token);
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        let peers: Vec<_> = self.endpoints.iter().map(|(peer, _)| peer).collect();
        for peer in peers {
            self.endpoint(peer).session = u32::MAX;
            self.drop_stale(peer);
            self.endpoint(peer).link.take().into_iter().for_each(|link| self.worker.close(link));
        }
        for (task, request) in self.operations.drain() {
            if matches!(task, Task::TaggedReceive { .. }) {
                self.worker.cancel(&request);
            }
        }
    }
}
