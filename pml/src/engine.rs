//! The state of one rank. What it does is in `protocol`, `routing` and `progress`.

use crate::{
    Error, ErrorKind, Result,
    bootstrap::Directory,
    communicators::Communicators,
    inspect,
    loader::Settings,
    matching::{Posted, Unexpected},
    progress::{Pace, Seats},
    protocol::{Arrival, Attached, Burst, CreditPool, MatchBits, Pulls, Registration, Shelf},
    request::{Job, Requests},
    routing::{Event, Peer, Timers},
    transport::{Module, Transports},
};
use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    task::Waker,
};
use weft_abi::{PeerTable, raw};

/// The transports, and the [`Core`]. Only this can call into a plugin.
pub(crate) struct Engine {
    /// First, so that they close before any buffer that they were lent is dropped.
    pub(crate) modules: Vec<Module>,
    pub(crate) core: Core,
    pub(crate) unusable: Vec<(String, String)>,
    pub(crate) directory: Arc<Directory>,
    pub(crate) settings: Settings,
    pub(crate) pace: Pace,
    pub(crate) seats: Seats,
    pub(crate) timers: Timers,
    pub(crate) inspector: Option<inspect::Server>,
    pub(crate) stage: Stage,
    /// By address, the length of each allocation and the module that made it.
    pub(crate) allocations: BTreeMap<usize, (usize, Option<u8>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Running,
    /// In the final barrier, and still answering.
    Finalizing,
    /// Every rank has arrived.
    Released,
    Finalized,
}

/// Reasons to leave the fast paths. In the usual job none is set.
pub(crate) mod detour {
    /// The tail of a burst is being held.
    pub(crate) const HELD: u8 = 1;
    pub(crate) const DEAD_PEERS: u8 = 1 << 1;
    pub(crate) const NATIVE: u8 = 1 << 2;
    pub(crate) const FINALIZED: u8 = 1 << 3;
}

/// All that an upcall may touch. It cannot reach a module, so no upcall re-enters a plugin.
pub(crate) struct Core {
    pub(crate) detours: u8,
    /// `events`, `spent_regions` or `peers_with_work` may hold something.
    pub(crate) has_chores: bool,
    /// There are `jobs`, or a thread is asleep and must look again.
    pub(crate) duties_after_unlock: bool,
    /// The module whose upcalls are running.
    pub(crate) calling_module: u8,
    pub(crate) rank: u32,
    pub(crate) size: u32,
    pub(crate) requests: Requests,
    pub(crate) posted: Posted,
    pub(crate) unexpected: Unexpected<Arrival>,
    pub(crate) peers: PeerTable<Peer>,
    pub(crate) shelf: Shelf,
    pub(crate) credit: CreditPool,
    pub(crate) burst: Burst,
    pub(crate) pulls: Pulls,
    pub(crate) attached: Option<Attached>,
    pub(crate) native: Option<MatchBits>,
    pub(crate) events: VecDeque<Event>,
    pub(crate) spent_regions: Vec<Registration>,
    pub(crate) peers_with_work: VecDeque<u32>,
    pub(crate) jobs: VecDeque<Job>,
    /// Threads that wait for something other than a request, such as a message to probe.
    pub(crate) listeners: Vec<Waker>,
    pub(crate) communicators: Communicators,
    /// Ranks in the order in which they failed.
    pub(crate) dead: Vec<u32>,
    pub(crate) unseen_error: Option<Error>,
}

impl Engine {
    pub(crate) fn new(
        transports: Transports,
        directory: Arc<Directory>,
        settings: Settings,
    ) -> Result<Self> {
        let Transports { mut modules, unusable } = transports;
        let (rank, size) = (directory.rank(), directory.size());
        if modules.len() > usize::from(u8::MAX) {
            let message = format_args!(
                "the transports opened {} devices, and the limit is 255; select fewer",
                modules.len()
            );
            return Err(Error::new(ErrorKind::Limit, message));
        }
        let native = if settings.native_matching {
            Some(MatchBits::choose(&mut modules, &unusable, size)?)
        } else {
            None
        };
        let core = Core {
            detours: if native.is_some() { detour::NATIVE } else { 0 },
            has_chores: false,
            duties_after_unlock: false,
            calling_module: 0,
            rank,
            size,
            requests: Requests::new(),
            posted: Posted::default(),
            unexpected: Unexpected::default(),
            peers: PeerTable::default(),
            shelf: Shelf::default(),
            credit: CreditPool::new(settings.unexpected_limit, size),
            burst: Burst::default(),
            pulls: Pulls::default(),
            attached: None,
            native,
            events: VecDeque::new(),
            spent_regions: Vec::new(),
            peers_with_work: VecDeque::new(),
            jobs: VecDeque::new(),
            listeners: Vec::new(),
            communicators: Communicators::default(),
            dead: Vec::new(),
            unseen_error: None,
        };
        let mut pace = Pace::new(modules.len(), directory.outnumbers_cores());
        if core.native.is_some() {
            pace.activate(&modules, 0);
        }
        let inspector = settings.inspect.then(|| inspect::Server::open(&directory)).flatten();
        Ok(Self {
            modules,
            core,
            unusable,
            directory,
            pace,
            seats: Seats::default(),
            timers: Timers::new(settings.peer_timeout),
            settings,
            inspector,
            stage: Stage::Running,
            allocations: BTreeMap::new(),
        })
    }

    #[inline(always)]
    pub(crate) fn offers(&self, module: u8, feature: u64) -> bool {
        self.modules[usize::from(module)].capabilities.features & feature != 0
    }

    pub(crate) fn is_reliable(&self, module: u8) -> bool {
        self.offers(module, raw::FEATURE_RELIABLE)
    }

    pub(crate) fn check_open(&self) -> Result<()> {
        if self.stage == Stage::Finalized { Err(finalized()) } else { Ok(()) }
    }
}

pub(crate) fn finalized() -> Error {
    Error::new(ErrorKind::Finalized, "Weft has been finalized")
}
