//! A rank's open modules: which of them are polled, and the memory that they have allocated.

use super::{Module, Recipient, Transports, Upcalls, module::Progress, tag_matcher};
use crate::{Error, ErrorKind, Result, logging::note, process::PeerId};
use std::{
    collections::BTreeMap,
    ops::{Index, IndexMut},
    os::fd::{OwnedFd, RawFd},
    ptr::NonNull,
    time::Duration,
};
use weft_abi::raw::{self, Opaque};

/// Beside a module that is ten times quicker, a module gets one poll in so many.
const SLOW_SHARE: u32 = 16;
/// One that only takes long messages from a quicker module gets fewer still, while none is expected.
const BULK_SHARE: u32 = 4096;
/// A long message is expected for this many thorough polls after the last sign of one.
const BULK_POLLS: u8 = 8;
/// A module with a longer latency takes a system call to poll.
const SLOW_NANOSECONDS: u32 = 2000;

/// A module's place. The best comes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct ModuleId(u8);

impl ModuleId {
    pub(crate) const BEST: Self = Self(0);
}

/// A module that has had an endpoint, with all that a poll needs.
struct InUse {
    handle: *mut Opaque,
    progress: Progress,
    /// The low bits of a poll's number that must be 0 for this module's turn.
    mask: u32,
    id: ModuleId,
}

// SAFETY: as for the module, which the same `Modules` owns.
unsafe impl Send for InUse {}

#[derive(Default)]
pub(crate) struct Modules {
    in_use: Vec<InUse>,
    open: Vec<Module>,
    /// The best module in use that yields its long messages.
    yielding: Option<ModuleId>,
    bulk_polls_left: u8,
    /// By module, for how many peers it carries the control lane.
    control_lanes: Vec<u32>,
    /// Those that have failed as a whole.
    retired: Vec<ModuleId>,
    unusable: Vec<(String, String)>,
    /// By address, the length of each allocation and the module that made it.
    allocations: BTreeMap<usize, (usize, ModuleId)>,
    /// Every send must take the full path, which counts it.
    is_counted: bool,
    /// Modules that copy through memory send long messages in frames too.
    copies_twice: bool,
}

impl Modules {
    pub(crate) const MOST: usize = u8::MAX as usize;

    /// Call it before anything is sent.
    pub(crate) fn close_fast_paths(&mut self) {
        self.is_counted = true;
    }

    pub(crate) fn allow_fast_paths(&self) -> bool {
        !self.is_counted
    }

    pub(crate) fn new(
        Transports { modules, unusable }: Transports,
        copies_twice: bool,
    ) -> Result<Self> {
        if modules.len() > Self::MOST {
            let message = format_args!(
                "the transports opened {} devices, and the limit is {}; select fewer",
                modules.len(),
                Self::MOST
            );
            return Err(Error::new(ErrorKind::Limit, message));
        }
        Ok(Self {
            control_lanes: vec![0; modules.len()],
            open: modules,
            unusable,
            copies_twice,
            ..Self::default()
        })
    }

    /// Closes all but the best module that matches tags: a wildcard cannot be posted in two.
    pub(crate) fn keep_tag_matcher(&mut self) -> Result<()> {
        let best = tag_matcher(&self.open, &self.unusable)?;
        self.open.swap(0, best);
        self.open.truncate(1);
        self.start_polling(ModuleId::BEST);
        Ok(())
    }

    /// Closes every module. What they have allocated stays until the process ends.
    pub(crate) fn close(&mut self) {
        self.in_use.clear();
        for mut module in self.open.drain(..) {
            let counters: Vec<_> =
                module.counters().iter().map(|(name, value)| format!("{name}={value}")).collect();
            note!(Info, "closing {}: {}", module.label(), counters.join(" "));
        }
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = ModuleId> + use<> {
        (0..self.open.len() as u8).map(ModuleId)
    }

    /// The name of every other transport that was found, and why it has no module.
    pub(crate) fn unusable(&self) -> &[(String, String)] {
        &self.unusable
    }

    pub(crate) fn share_a_transport(&self, one: ModuleId, other: ModuleId) -> bool {
        self[one].transport == self[other].transport
    }

    pub(crate) fn start_polling(&mut self, id: ModuleId) {
        if self.is_retired(id) || self.in_use.iter().any(|used| used.id == id) {
            return;
        }
        let (handle, progress) = self[id].poller();
        self.in_use.push(InUse { handle, progress, mask: 0, id });
        if self[id].offers(raw::FEATURE_YIELDS_BULK) && self.yielding.is_none_or(|it| id.0 < it.0) {
            self.yielding = Some(id);
        }
        self.share_polls();
    }

    /// A piece of a long message is about to come or to leave.
    #[inline]
    pub(crate) fn expect_bulk(&mut self) {
        if self.yielding.is_some() && std::mem::replace(&mut self.bulk_polls_left, BULK_POLLS) == 0
        {
            self.share_polls();
        }
    }

    /// A peer's control lane has left one module, if it had any, for another.
    pub(crate) fn move_control_lane(&mut self, from: Option<ModuleId>, to: Option<ModuleId>) {
        from.into_iter().for_each(|id| self.control_lanes[usize::from(id.0)] -= 1);
        to.into_iter().for_each(|id| self.control_lanes[usize::from(id.0)] += 1);
        self.share_polls();
    }

    fn share_polls(&mut self) {
        let latency =
            |id: ModuleId| u64::from(self.open[usize::from(id.0)].capabilities.latency_ns);
        let quickest = self.in_use.iter().map(|used| latency(used.id)).min().unwrap_or(0);
        for used in &mut self.in_use {
            let takes_bulk = self.control_lanes[usize::from(used.id.0)] == 0
                && self.yielding.is_some_and(|it| it.0 < used.id.0);
            used.mask = match (latency(used.id) > 10 * quickest, takes_bulk) {
                (true, false) => SLOW_SHARE - 1,
                (true, true) if self.bulk_polls_left == 0 => BULK_SHARE - 1,
                _ => 0,
            };
        }
    }

    /// Stops using a module that has failed as a whole.
    pub(crate) fn retire(&mut self, id: ModuleId) {
        self.retired.push(id);
        self.in_use.retain(|used| used.id != id);
    }

    pub(crate) fn is_retired(&self, id: ModuleId) -> bool {
        self.retired.contains(&id)
    }

    /// Whether a poll takes a system call's time.
    pub(crate) fn are_slow_to_poll(&self) -> bool {
        self.in_use.iter().all(|used| self[used.id].capabilities.latency_ns > SLOW_NANOSECONDS)
    }

    /// Whether a module in use may have lost packets to send again, or to ack.
    pub(crate) fn retransmit(&self) -> bool {
        self.in_use.iter().any(|used| self[used.id].offers(raw::FEATURE_RETRANSMITS))
    }

    /// Polls the modules in use whose turn the poll `number` is. Says whether any had work.
    #[inline(always)]
    pub(crate) fn poll(&mut self, number: u32, upcalls: &mut Upcalls<impl Recipient>) -> bool {
        let mut worked = false;
        for used in self.in_use.iter().filter(|used| number & used.mask == 0) {
            // SAFETY: a module in use is open, and a recipient cannot call it.
            worked |= unsafe { (used.progress)(used.handle, upcalls.lend(used.id), 0) };
        }
        worked
    }

    /// Has every module look at its listeners and timers too.
    pub(crate) fn poll_thoroughly(&mut self, upcalls: &mut Upcalls<impl Recipient>) -> bool {
        if self.bulk_polls_left > 0 {
            self.bulk_polls_left -= 1;
            if self.bulk_polls_left == 0 {
                self.share_polls();
            }
        }
        let mut worked = false;
        for id in self.ids() {
            if !self.is_retired(id) {
                // SAFETY: a recipient cannot call a module.
                worked |= unsafe { self[id].progress(upcalls.lend(id), raw::PROGRESS_THOROUGH) };
            }
        }
        worked
    }

    pub(crate) fn disconnect(
        &mut self,
        id: ModuleId,
        peer: PeerId,
        upcalls: &mut Upcalls<impl Recipient>,
    ) {
        if self[id].can_name(peer) {
            // SAFETY: a recipient cannot call a module.
            unsafe { self[id].disconnect(peer.index(), upcalls.lend(id)) }
        }
    }

    /// Prepares every module for a sleep, and has their descriptors watched. Gives the longest sleep.
    pub(crate) fn arm(&mut self, mut watch: impl FnMut(RawFd)) -> Duration {
        let mut longest = Duration::MAX;
        for id in self.ids() {
            if !self.is_retired(id) {
                self[id].wait_fd.into_iter().for_each(&mut watch);
                longest = longest.min(Duration::from_nanos(self[id].arm()));
            }
        }
        longest
    }

    /// From each module that arranges meetings, a stream socket to whoever presents the same token.
    pub(crate) fn meet(&mut self, token: &[u8; raw::TOKEN_LEN], is_caller: bool) -> Vec<OwnedFd> {
        let usable: Vec<_> = self.ids().filter(|&id| !self.is_retired(id)).collect();
        usable.into_iter().filter_map(|id| self[id].meet(token, is_caller)).collect()
    }

    /// Memory from the best module that has any of its own.
    pub(crate) fn allocate(&mut self, len: usize) -> Option<NonNull<u8>> {
        let id = self.ids().find(|&id| self[id].offers(raw::FEATURE_ALLOCATE))?;
        let data = self[id].allocate(len)?;
        self.allocations.insert(data.addr().get(), (len, id));
        Some(data)
    }

    /// Takes back what [`allocate`](Self::allocate) gave, and says whether `data` is such.
    ///
    /// # Safety
    /// Nothing may use the memory any more.
    pub(crate) unsafe fn release(&mut self, data: NonNull<u8>) -> bool {
        let Some((len, id)) = self.allocations.remove(&data.addr().get()) else { return false };
        if let Some(module) = self.open.get_mut(usize::from(id.0)) {
            // SAFETY: this module allocated it, with this length.
            unsafe { module.release(data, len) };
        }
        true
    }

    /// Whether a module should move `len` bytes at `data` with `get`, rather than in frames.
    pub(crate) fn gains_from_get(&self, id: ModuleId, data: *const u8, len: usize) -> bool {
        // Memory that the module allocated is ready for it, so that gains at any length.
        let is_its_own = || {
            let nearest = self.allocations.range(..=data.addr()).next_back();
            nearest.is_some_and(|(start, &(size, owner))| {
                owner == id && data.addr() + len <= start + size
            })
        };
        self[id].offers(raw::FEATURE_GET)
            && !(self.copies_twice && self[id].offers(raw::FEATURE_MEMORY_COPY))
            && (len >= self[id].capabilities.zero_copy_min || is_its_own())
    }
}

impl Index<ModuleId> for Modules {
    type Output = Module;

    #[inline(always)]
    fn index(&self, id: ModuleId) -> &Module {
        &self.open[usize::from(id.0)]
    }
}

impl IndexMut<ModuleId> for Modules {
    #[inline(always)]
    fn index_mut(&mut self, id: ModuleId) -> &mut Module {
        &mut self.open[usize::from(id.0)]
    }
}
