//! The one module: its side of the contract, and the order of progress.

use crate::{
    connection::{Address, Contact, Endpoint},
    fabric::{Completion, Nic},
    losses::Suspicion,
    offload::{self, Offload},
    regions::{Key, Regions},
    slots::{Job, Reader, Slots, Task},
    targets::Targets,
};
use rustix::process::{Resource, getrlimit};
use std::{
    collections::BTreeSet,
    ptr::NonNull,
    time::{Duration, Instant},
};
use weft_sdk::{
    Address as _, Capabilities, Description, Endpoints, Greeter, Handshakes, Header, Host, Label,
    Lane, Level, Liveness, Module, PeerTable, Region, SendFlags, Sleep, Status, TagMatch, Transfer,
    Upcalls,
    raw::{self, Tagged},
};

/// The longest sleep where nothing would end it: the provider has no descriptor, or has no room.
const NAP: Duration = Duration::from_millis(1);
/// Providers do not promise that their descriptor shows all their own work.
const LONGEST_SLEEP: Duration = Duration::from_millis(50);

weft_sdk::counters! {
    pub(crate) struct Counts {
        frames_sent, frames_received, frames_rejected, rma_reads, registrations, registrations_failed,
        tagged_sends, matched_by_provider, matched_by_plugin,
    }
}

pub(crate) struct Port {
    pub(crate) slots: Slots,
    pub(crate) regions: Regions,
    /// After all that is registered with it.
    pub(crate) nic: Nic,
    pub(crate) endpoints: Endpoints<Endpoint>,
    pub(crate) contacts: PeerTable<Contact>,
    pub(crate) targets: Targets,
    pub(crate) handshakes: Handshakes,
    pub(crate) liveness: Liveness,
    pub(crate) suspicion: Suspicion,
    pub(crate) offload: Offload,
    /// The peers that are still to be told again that their endpoint has ended: how often, and how.
    pub(crate) farewells: Vec<(u32, u32, Vec<u8>)>,
    /// The receive slots to post again.
    pub(crate) spent: Vec<usize>,
    /// The peers for which something waits for the provider.
    pub(crate) stalled: BTreeSet<u32>,
    /// Completions that came where no upcall was allowed.
    pub(crate) deferred: Vec<Completion>,
    /// There has been a completion since the last thorough poll.
    pub(crate) is_active: bool,
    pub(crate) is_shut: bool,
    pub(crate) offloads: bool,
    /// The slot that `reserve` has given.
    reserved: usize,
    pub(crate) host: Host,
    pub(crate) address: Address,
    pub(crate) counts: Counts,
}

// SAFETY: the domain was opened for serialised use from any thread, and every pointer here is into
// it, into memory that the module owns, or into memory that the host lends the module.
unsafe impl Send for Port {}

impl Port {
    pub(crate) fn open(host: &Host, mut nic: Nic) -> Result<Self, String> {
        let (facts, offloads) = (nic.facts().clone(), host.job().native_matching);
        let buffer_size = if offloads { offload::BUFFER_SIZE } else { host.size("buffer_size") };
        if buffer_size > facts.longest_message {
            return Err(format!(
                "{} sends at most {} bytes: lower transport.ofi.buffer_size",
                facts.provider, facts.longest_message
            ));
        }
        let liveness = Liveness::open(host, |name| facts.uses_sockets() && name == facts.domain)?;
        let (provider, whereabouts) = (facts.provider.clone(), liveness.whereabouts());
        let address = Address { provider, name: nic.name()?, buffer_size, whereabouts };
        let (mut slots, mut spent) = (Slots::new(buffer_size), Vec::new());
        for _ in 0..host.size("receive_buffers").min(facts.most_receives / 2) {
            let shortage = |slots: &mut Slots| {
                format!("{}; see `ulimit -l`", slots.shortage.take().unwrap_or_default())
            };
            spent.push(slots.next(&mut nic).ok_or_else(|| shortage(&mut slots))?);
            slots.occupy(Task::Receive);
        }
        let mut port = Self {
            handshakes: Handshakes::new(host)?,
            slots,
            regions: Regions::new(if facts.is_in_software() { 0 } else { cache_budget(host) }),
            nic,
            endpoints: Endpoints::default(),
            contacts: PeerTable::default(),
            targets: Targets::default(),
            liveness,
            suspicion: Suspicion::default(),
            offload: Offload::new(&facts),
            farewells: Vec::new(),
            spent,
            stalled: BTreeSet::new(),
            deferred: Vec::new(),
            is_active: false,
            is_shut: false,
            offloads,
            reserved: 0,
            host: host.clone(),
            address,
            counts: Counts::default(),
        };
        port.repost().map_err(|code| format!("fi_recv: {code}"))?;
        host.log(
            Level::Info,
            format_args!("libfabric {}: {} on {}", Nic::version(), facts.provider, facts.domain),
        );
        Ok(port)
    }

    /// Registers the host's memory, unless the provider will not. The bytes are then copied.
    ///
    /// # Safety
    /// As for [`Regions::register`].
    pub(crate) unsafe fn try_register(
        &mut self,
        memory: NonNull<[u8]>,
        access: u32,
    ) -> Option<(usize, Key)> {
        let count = &mut self.counts.registrations;
        // SAFETY: the caller's.
        let registered = unsafe { self.regions.register(&mut self.nic, memory, access, count) };
        let complain = |why| {
            self.counts.registrations_failed += 1;
            if self.counts.registrations_failed == 1 {
                self.host.log(Level::Info, format_args!("copying instead of RMA: {why}"));
            }
        };
        registered.map_err(complain).ok()
    }

    /// The part of `progress` that a short message does not need.
    #[inline(never)]
    fn follow_up(&mut self, upcalls: &mut Upcalls<'_>, thorough: bool) -> bool {
        let mut worked = self.handle_deferred(upcalls);
        if thorough {
            self.watch(Instant::now());
        }
        let mut next = 0;
        while let Some(&peer) = self.stalled.range(next..).next() {
            worked |= self.advance(peer, upcalls);
            next = peer + 1;
        }
        if self.offloads {
            worked |= self.advance_offload(upcalls, thorough);
        }
        while let Some(peer) = self.next_failure(upcalls) {
            // Frames that arrived before a failure come first. Other peers may never pause.
            let _ = (0..1024).take_while(|_| (self.repost(), self.poll(upcalls)).1).count();
            self.endpoints.report_failure(peer, upcalls);
            worked = true;
        }
        self.endpoints.set_other_work(!self.stalled.is_empty() || self.offload.has_work());
        worked
    }

    fn handle_deferred(&mut self, upcalls: &mut Upcalls<'_>) -> bool {
        let deferred = std::mem::take(&mut self.deferred);
        deferred.iter().for_each(|&completion| self.handle(completion, upcalls));
        !deferred.is_empty()
    }

    fn watch(&mut self, now: Instant) {
        self.repeat_hellos(now);
        self.regions.tidy();
        if self.liveness.check(now, &mut self.endpoints) {
            self.audit();
            self.judge_errors(now);
        }
        // With a slot in flight one comes back soon. With none, nothing can ever be sent.
        if let Some(why) = self.slots.shortage.take()
            && self
                .slots
                .select(|task| !matches!(task, Task::Receive | Task::Posted(_) | Task::Pull))
                .is_empty()
        {
            self.shut(format!("{why}; see `ulimit -l`"));
        }
    }
}

/// The provider's own buffers need most of what may be pinned.
fn cache_budget(host: &Host) -> usize {
    let memlock = getrlimit(Resource::Memlock).current.map_or(usize::MAX, |limit| limit as usize);
    host.size("registration_cache").min(memlock / 4)
}

impl Module for Port {
    fn describe(&self) -> Description {
        let (facts, fragment) = (self.nic.facts(), self.slots.buffer_size - Label::LEN);
        let (latency_ns, copies) = match (facts.is_shared_memory(), facts.uses_sockets()) {
            (true, _) => (500, raw::FEATURE_MEMORY_COPY),
            (_, true) => (10_000, 0),
            _ => (1_500, 0),
        };
        let reads = raw::FEATURE_GET | raw::FEATURE_LASTING_REGISTRATION;
        Description {
            name: format!("{}/{}", facts.provider, facts.domain),
            address: self.address.encode(),
            capabilities: Capabilities {
                features: raw::FEATURE_TAGGED
                    | raw::FEATURE_TAGGED_PARTIAL
                    | raw::FEATURE_LATER_PEERS
                    | reads
                    | copies,
                priority: 45,
                latency_ns,
                bandwidth_mbps: facts.megabytes_a_second.unwrap_or(10_000),
                max_fragment: fragment,
                inline_size: self.nic.inject_below.saturating_sub(Label::LEN + 1).min(fragment),
                eager_limit: fragment,
                zero_copy_min: 64 << 10,
                max_transfer: facts.longest_message.min(4 << 20),
            },
            wait_fd: self.nic.wait_fd,
        }
    }

    fn reach(&mut self, peer: u32) -> Result<(), String> {
        self.address_of(peer).map(drop)
    }

    fn connect(&mut self, peer: u32) {
        self.begin(peer);
    }

    fn disconnect(&mut self, peer: u32, upcalls: &mut Upcalls<'_>) {
        self.end(peer, upcalls);
    }

    #[inline(always)]
    fn reserve(&mut self, peer: u32, flags: SendFlags, len: usize) -> Option<&mut [u8]> {
        self.reserved = self.slot_for(peer, flags.into())?;
        Some(&mut self.slots[self.reserved].buffer[Label::LEN..][..len])
    }

    #[inline(always)]
    fn commit(
        &mut self,
        peer: u32,
        flags: SendFlags,
        header: &Header,
        len: usize,
        token: u64,
    ) -> Status {
        self.submit_frame((peer, flags.into()), self.reserved, header, len, Some(token))
    }

    #[inline(always)]
    fn progress(&mut self, upcalls: &mut Upcalls<'_>, thorough: bool) -> bool {
        // What the provider does not take now is offered again at the next call.
        let _ = self.repost();
        let worked = self.poll(upcalls);
        if thorough || self.endpoints.needs_attention() {
            return self.follow_up(upcalls, thorough) | worked;
        }
        worked
    }

    fn arm(&mut self) -> Sleep {
        if self.is_shut {
            return if self.endpoints.is_dead() { Sleep::UntilReadable } else { Sleep::No };
        }
        if self.offloads {
            self.want_pull();
        }
        let is_stalled =
            self.repost().is_err() || !self.stalled.is_empty() || self.offload.has_work();
        let has_work =
            self.poll_quietly() || !self.deferred.is_empty() || self.offload.owes_upcalls();
        if has_work
            || self.endpoints.owes_upcalls()
            || (self.nic.wait_fd.is_some() && !self.nic.arm())
        {
            return Sleep::No;
        }
        let longest = if is_stalled || self.nic.wait_fd.is_none() { NAP } else { LONGEST_SLEEP };
        Sleep::AtMost(longest).until(self.handshakes.deadline()).until(self.liveness.deadline())
    }

    fn counters(&self, emit: &mut dyn FnMut(&str, u64)) {
        self.counts.emit(emit);
    }

    unsafe fn register(
        &mut self,
        _: u32,
        access: u32,
        memory: NonNull<[u8]>,
        region: &mut Region,
    ) -> bool {
        // SAFETY: the host keeps the memory mapped until it deregisters it.
        let registered = unsafe { self.try_register(memory, access) };
        registered
            .map(|(handle, key)| region.set(handle as u64, bytemuck::bytes_of(&key)))
            .is_some()
    }

    fn deregister(&mut self, handle: u64) {
        self.regions.deregister(handle as usize);
    }

    unsafe fn get(&mut self, peer: u32, transfer: Transfer<'_>) -> Status {
        let Some(number) = self.slot_for(peer, Lane::Bulk) else { return Status::Busy };
        let from =
            Key::parse(transfer.key()).and_then(|key| key.admit(transfer.remote, transfer.len));
        let into = self.regions.local(transfer.local_handle as usize, transfer.local, transfer.len);
        let Some((from, into)) = from.zip(into) else { return Status::Refused };
        self.counts.rma_reads += 1;
        self.submit(
            (peer, Lane::Bulk),
            number,
            Job::Read { from, into, reader: Reader::Get(transfer.token) },
        )
    }

    #[inline(always)]
    unsafe fn tagged_send(&mut self, peer: u32, synchronous: bool, message: &Tagged) -> Status {
        // SAFETY: the caller's.
        unsafe { self.send_tagged(peer, synchronous, message) }
    }

    #[inline(always)]
    unsafe fn tagged_receive(
        &mut self,
        message: &Tagged,
        claim: u64,
        found: &mut TagMatch,
    ) -> Status {
        // SAFETY: the caller's.
        self.receive_tagged(unsafe { offload::Receive::new(message) }, claim, found)
    }

    fn tagged_probe(&mut self, bits: u64, mask: u64, claim: bool) -> Option<TagMatch> {
        self.probe(bits, mask, claim)
    }

    fn tagged_cancel(&mut self, token: u64) {
        self.cancel(token);
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        self.close_endpoint();
    }
}
