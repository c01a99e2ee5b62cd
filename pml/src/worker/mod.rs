//! One rank's engine: it starts operations, polls the transports, and does the pending work.
//!
//! It joins the layers below, which know nothing of each other: what a module reports goes to the
//! rails, and what the rails decide goes to the matching.

mod failure;
mod inquiries;
mod later;
mod liveness;
mod notices;
mod operations;
mod poll;
mod protocol;
mod report;
mod snapshot;
mod windows;

pub(crate) use operations::Claimed;

use crate::{
    Context, Counters, Error, Result, Route,
    host::Host,
    inspect::{Names, Waits},
    loader::{ProgressThread, Settings},
    offload::Offload,
    process::{Addressed, Communicators, Directory, Failures, Members, PeerId},
    rail::Rails,
    report::Tally,
    request::{Callbacks, Requests, State},
    rma::Windows,
    transport::{Modules, Transports, Upcalls},
};
use inquiries::Inquiries;
use later::Deaths;
use liveness::Liveness;
use poll::Schedule;
use protocol::{Matching, Protocol};
use std::{ptr::NonNull, sync::Arc};

pub(crate) struct Worker {
    /// First, so that they close before any buffer that they were lent is dropped.
    modules: Modules,
    protocol: Upcalls<Protocol>,
    windows: Option<Box<Windows>>,
    schedule: Schedule,
    rails: Rails,
    liveness: Liveness,
    deaths: Deaths,
    communicators: Communicators,
    inquiries: Option<Box<Inquiries>>,
    waits: Waits,
    names: Names,
    /// The last probe, if it found nothing, and the number of polls before it.
    missed_probe: Option<(Addressed, u32)>,
    /// It is there if the job writes a report.
    tally: Option<Box<Tally>>,
    directory: Arc<Directory>,
    is_finalizing: bool,
    /// What a snapshot says.
    is_program_away: bool,
    /// What the modules had counted when they were closed.
    last_counters: Vec<Counters>,
}

impl Worker {
    pub(crate) fn new(
        transports: Transports,
        directory: &Arc<Directory>,
        settings: &Settings,
    ) -> Result<Self> {
        let is_attended = settings.progress_thread != ProgressThread::Never;
        // Where ranks share cores, two copies take less of their time than one through the kernel.
        // But a sender that computes can make its copy only if it has a service thread.
        let copies_twice = is_attended && directory.surely_outnumbers_cores();
        let mut modules = Modules::new(transports, copies_twice)?;
        let roster = directory.roster();
        let matching = match settings.native_matching {
            true => Matching::Offload(Offload::new(&mut modules, directory.size())?),
            false => Matching::Host(Host::new(roster, settings.unexpected_limit, is_attended)),
        };
        Ok(Self {
            modules,
            protocol: Upcalls::new(Protocol::new(matching)),
            windows: None,
            schedule: Schedule::new(),
            rails: Rails::new(directory.clone(), settings.peer_timeout, settings.native_matching),
            liveness: Liveness::new(settings.peer_timeout),
            deaths: Deaths::default(),
            communicators: Communicators::default(),
            inquiries: None,
            waits: Waits::new(),
            names: Names::new(),
            missed_probe: None,
            tally: None,
            directory: directory.clone(),
            is_finalizing: false,
            is_program_away: false,
            last_counters: Vec::new(),
        })
    }

    #[inline(always)]
    pub(crate) fn requests(&mut self) -> &mut Requests {
        &mut self.protocol.requests
    }

    #[inline(always)]
    pub(crate) fn callbacks(&mut self) -> &mut Callbacks {
        self.requests().callbacks()
    }

    pub(crate) fn failures(&self) -> &Failures {
        &self.protocol.failures
    }

    /// The transport's matching, if it does that.
    pub(crate) fn offload(&self) -> Option<&Offload> {
        match &self.protocol.matching {
            Matching::Offload(offload) => Some(offload),
            Matching::Host(_) | Matching::Closed => None,
        }
    }

    pub(crate) fn is_closed(&self) -> bool {
        matches!(self.protocol.matching, Matching::Closed)
    }

    pub(crate) fn check_open(&self) -> Result<()> {
        if self.is_closed() { Err(Error::finalized()) } else { Ok(()) }
    }

    pub(crate) fn explain(&mut self, peer: PeerId) -> Result<Route> {
        self.check_open().map(|()| self.rails.explain(&mut self.modules, peer))
    }

    /// Whether the best way to `peer` is a transport that copies through memory.
    pub(crate) fn copies_through_memory(&mut self, peer: PeerId) -> bool {
        let best = Rails::best(&mut self.modules, peer);
        best.is_some_and(|best| self.modules[best].offers(weft_abi::raw::FEATURE_MEMORY_COPY))
    }

    pub(crate) fn add_communicator(&mut self, context: Context, members: Members) {
        self.communicators.insert(context, members);
    }

    /// Notes that a communicator is gone, and gives those that nothing needs any more, each with
    /// the number of its holders. Up to `most_unreported` of those may wait for a later call.
    pub(crate) fn free_communicator(
        &mut self,
        freed: (Context, u32),
        most_unreported: usize,
    ) -> Vec<(Context, u32)> {
        let spans_jobs = self.communicators.among_jobs().any(|(context, _)| context == freed.0);
        let in_use = (spans_jobs && !self.is_closed()).then(|| self.later_peers_in_use());
        let requests = &self.protocol.requests;
        let posted = requests
            .iter()
            .filter(|request| matches!(request.state(), State::Posted | State::Offloaded));
        let batch = (requests.slots().len() / 64).min(most_unreported);
        let posted = posted.map(|request| request.envelope().context);
        let unused = self.communicators.free(freed, batch, posted);
        self.forget_later_peers();
        in_use.inspect(|peers| self.watch_unused(peers));
        unused.iter().for_each(|&(context, _)| self.names.forget(context));
        unused
    }

    /// Memory from the best transport that has any of its own.
    pub(crate) fn allocate(&mut self, len: usize) -> Option<NonNull<u8>> {
        self.modules.allocate(len)
    }

    /// Takes back what [`allocate`](Self::allocate) gave, and says whether `data` is such.
    ///
    /// # Safety
    /// Nothing may use the memory any more.
    pub(crate) unsafe fn release(&mut self, data: NonNull<u8>) -> bool {
        // SAFETY: the caller's.
        unsafe { self.modules.release(data) }
    }

    /// It goes on answering the other ranks until it is closed.
    pub(crate) fn begin_finalizing(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.is_finalizing, true) {
            return Err(Error::finalized());
        }
        self.rails.begin_finalizing();
        Ok(())
    }

    /// Closes the transports, and fails what is under way. Gives the first failure that no other
    /// call could report: a death that this rank saw, then `death`, then a request's.
    pub(crate) fn close(&mut self, death: Option<Error>) -> Result<()> {
        let outcome =
            self.liveness.take_first_death().or(death).or(self.requests().take_unseen_error());
        self.last_counters = self.counters();
        self.modules.close();
        self.protocol.close();
        self.inquiries = None;
        self.windows = None;
        outcome.map_or(Ok(()), Err)
    }
}
