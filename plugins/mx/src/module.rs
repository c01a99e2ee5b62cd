//! The one module: a UCX worker, and its progress.

use crate::{
    address::Address,
    bulletin::Board,
    endpoint::{Contact, Endpoint},
    operations::{Operations, Task},
    probe::Probe,
    ucx::{self, Code, Event, Offer, Setting, Worker},
};
use std::time::{Duration, Instant};
use weft_sdk::{
    Address as _, Capabilities, Description, Endpoints, Fragment, Greeter, Greeting, Handshakes,
    Header, Host, Level, Liveness, Module, PeerTable, PollSet, SendFlags, Sleep, Status, TagMatch,
    Upcalls,
    raw::{self, Tagged},
};

/// UCX looks at its keepalive timer only once in 32 calls.
const CALLS_FOR_KEEPALIVE: usize = 64;
/// Nothing wakes us when a reader has room for our bulletin again.
const BULLETIN_RETRY: Duration = Duration::from_millis(20);

weft_sdk::counters! {
    pub(crate) struct Counts {
        frames_sent, frames_sent_by_rendezvous, frames_received, frames_rejected, tagged_sends, tagged_receives,
    }
}

/// The worker is dropped before the slots that it may point into.
pub(crate) struct Port {
    pub(crate) worker: Worker,
    pub(crate) operations: Operations,
    pub(crate) endpoints: Endpoints<Endpoint>,
    pub(crate) contacts: PeerTable<Contact>,
    pub(crate) handshakes: Handshakes,
    pub(crate) liveness: Liveness,
    /// For `attend`: the peers with frames that may be due, greetings, and offers of no endpoint.
    pub(crate) attention: Vec<u32>,
    pub(crate) greetings: Vec<Greeting>,
    pub(crate) strays: Vec<Offer>,
    events: Vec<Event>,
    /// None until the first link.
    pub(crate) next_keepalive: Option<Instant>,
    pub(crate) host: Host,
    pub(crate) address: Vec<u8>,
    /// It outlasts any worker.
    pub(crate) poll_set: PollSet,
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
        relay_log(&self.0, Level::Debug);
    }
}

fn relay_log(host: &Host, level: Level) {
    for line in ucx::take_log() {
        host.log(level, format_args!("{line}"));
    }
}

impl Port {
    pub(crate) fn open(host: &Host, settings: &[Setting]) -> Result<Self, String> {
        let worker = Worker::new(settings, host.job().size)?;
        let liveness = Liveness::open(host, |_| true)?;
        let poll_set = PollSet::new().map_err(|error| format!("making a poll set: {error}"))?;
        let address = Self::enlist(&worker, &liveness, &poll_set)?;
        let board =
            Board::new(&address).and_then(|board| Ok(poll_set.add(&board, 0).map(|()| board)?));
        let board = board.map_err(|error| format!("opening a Unix socket: {error}"))?;
        relay_log(host, Level::Warn);
        Ok(Self {
            worker,
            operations: Operations::default(),
            endpoints: Endpoints::default(),
            contacts: PeerTable::default(),
            handshakes: Handshakes::new(host)?,
            liveness,
            attention: Vec::new(),
            greetings: Vec::new(),
            strays: Vec::new(),
            events: Vec::new(),
            next_keepalive: None,
            host: host.clone(),
            address,
            poll_set,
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
            _last_words: LastWords(host.clone()),
        })
    }

    /// Lets a new worker end the host's sleep, and gives the address to publish for it.
    pub(crate) fn enlist(
        worker: &Worker,
        liveness: &Liveness,
        poll_set: &PollSet,
    ) -> Result<Vec<u8>, String> {
        poll_set
            .add(worker.wait_fd()?, 0)
            .map_err(|error| format!("watching UCX's descriptor: {error}"))?;
        let address =
            Address { worker: worker.address()?, whereabouts: liveness.whereabouts() }.encode();
        if address.len() > raw::MAX_ADDRESS {
            return Err(format!(
                "UCX's address takes {} bytes, more than {}: name fewer devices in transport.mx.devices",
                address.len(),
                raw::MAX_ADDRESS
            ));
        }
        Ok(address)
    }

    /// How often UCX checks that the peers are alive.
    pub(crate) fn watch_period(host: &Host) -> Duration {
        (host.link_timeout() / 3).max(Duration::from_millis(10))
    }

    pub(crate) fn contacted(&self) -> Vec<u32> {
        self.contacts.iter().map(|(peer, _)| peer).collect()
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
                self.endpoints
                    .get_mut(peer)
                    .into_iter()
                    .for_each(|it| it.pending[lane as usize] -= 1);
                upcalls.completed(token, code.of_send());
            }
            Task::Fetch { peer, header, len, placed } => {
                // After a lost frame, those behind it must not be delivered.
                let is_open = self.endpoints.open(peer).is_some();
                self.hold_bulk(peer, code != Code::OK || !is_open);
                if placed {
                    upcalls.placed(peer, &header, len, code.of_send());
                } else if code == Code::OK && is_open {
                    upcalls.deliver(
                        peer,
                        &[Fragment::new(&header, self.operations.slot(number).room(len))],
                    );
                }
                self.attention.push(peer);
            }
            Task::Greeting | Task::Abandoned => {}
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
    fn has_pending_work(&self) -> bool {
        !(self.attention.is_empty() && self.greetings.is_empty() && self.strays.is_empty())
            || self.endpoints.owes_upcalls()
    }

    fn do_pending_work(&mut self, upcalls: &mut Upcalls<'_>) {
        self.attend(upcalls);
        while let Some(peer) = self.next_failure(upcalls) {
            // Frames that arrived before a failure come first. Other peers may never pause.
            let _ = (0..1024).take_while(|_| self.pump(Some(upcalls))).count();
            self.attend(upcalls);
            self.endpoints.report_failure(peer, upcalls);
        }
    }

    fn watch(&mut self, upcalls: &mut Upcalls<'_>) {
        if ucx::has_log() {
            relay_log(&self.host, Level::Warn);
        }
        self.read_bulletins();
        self.board.retry();
        self.check_queue(upcalls);
        let now = Instant::now();
        self.repeat_hellos(now);
        self.liveness.check(now, &mut self.endpoints);
        if self.next_keepalive.is_some_and(|due| due <= now) {
            self.next_keepalive = Some(now + Self::watch_period(&self.host));
            for _ in 0..CALLS_FOR_KEEPALIVE {
                self.pump(Some(upcalls));
            }
        }
    }

    /// The part of `progress` that a short message does not need.
    #[inline(never)]
    fn follow_up(&mut self, upcalls: &mut Upcalls<'_>, thorough: bool) -> bool {
        if thorough {
            self.watch(upcalls);
        }
        let worked = self.worker.has_events() || self.has_pending_work();
        self.handle_events(upcalls);
        if self.has_pending_work() {
            self.do_pending_work(upcalls);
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
            wait_fd: self.poll_set.wait_fd(),
        }
    }

    fn reach(&mut self, peer: u32) -> Result<(), String> {
        self.address_of(peer).map(drop)
    }

    fn connect(&mut self, peer: u32) {
        self.read_bulletins();
        if self.offloads { self.begin_unproven(peer) } else { self.begin(peer) }
    }

    fn disconnect(&mut self, peer: u32, upcalls: &mut Upcalls<'_>) {
        self.end(peer, upcalls);
    }

    #[inline]
    fn reserve(&mut self, peer: u32, flags: SendFlags, len: usize) -> Option<&mut [u8]> {
        self.has_room(peer, flags.into()).then(|| self.operations.next(&self.worker).1.room(len))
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
        unsafe { self.send_frame(peer, flags.into(), header, payload, token) }
    }

    #[inline]
    unsafe fn send_lent(
        &mut self,
        peer: u32,
        flags: SendFlags,
        header: &Header,
        payload: &[u8],
        token: u64,
    ) -> Status {
        if !self.has_room(peer, flags.into()) {
            return Status::Busy;
        }
        // SAFETY: the host lends a pending frame's payload.
        unsafe { self.send_frame(peer, flags.into(), header, payload, token) }
    }

    #[inline(always)]
    fn progress(&mut self, upcalls: &mut Upcalls<'_>, thorough: bool) -> bool {
        let worked = match self.offloads && !self.probe.is_on_its_way() {
            true => self.pump_tagged(upcalls),
            false => self.pump(Some(upcalls)),
        };
        if thorough || self.worker.has_events() || self.has_pending_work() {
            return self.follow_up(upcalls, thorough) | worked;
        }
        worked
    }

    fn arm(&mut self) -> Sleep {
        if self.has_pending_work() || !self.worker.arm() {
            return Sleep::No;
        }
        let retry = self.board.must_retry().then(|| Instant::now() + BULLETIN_RETRY);
        let due = [
            self.next_keepalive,
            self.liveness.deadline(),
            self.handshakes.deadline(),
            self.probe.due(),
            retry,
        ];
        due.into_iter().fold(Sleep::UntilReadable, Sleep::until)
    }

    fn counters(&self, emit: &mut dyn FnMut(&str, u64)) {
        self.counts.emit(emit);
    }

    #[inline]
    unsafe fn tagged_send(&mut self, peer: u32, synchronous: bool, message: &Tagged) -> Status {
        self.send_tagged(peer, synchronous, message)
    }

    #[inline]
    unsafe fn tagged_receive(
        &mut self,
        message: &Tagged,
        claim: u64,
        found: &mut TagMatch,
    ) -> Status {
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
        self.contacted().into_iter().for_each(|peer| self.unlink(peer));
        for (task, request) in self.operations.drain() {
            if matches!(task, Task::TaggedReceive { .. }) {
                self.worker.cancel(&request);
            }
        }
    }
}
