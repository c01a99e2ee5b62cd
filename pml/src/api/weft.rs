use super::routes::Routes;
use crate::{
    Comm, Error, Group, Rank, Result, Route, Snapshot,
    collective::{Algorithms, State},
    loader::{self, ProgressThread, Rules},
    logging::{self, note},
    offload::Offload,
    process::{AddressRecord, Contexts, Directory, Launcher, Ratings},
    raw::{self, memory::Heap},
    request::{BufferPlace, SendMemory},
    runtime::{Runtime, Service},
    transport,
    traps::Masked,
    wire,
    worker::Worker,
};
use std::{
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread::{self, Thread},
    time::Duration,
};
use weft_abi::raw::{
    Descriptor, FEATURE_TAGGED_BOUNDED, FEATURE_TAGGED_CANCEL_SEND, FEATURE_TAGGED_PARTIAL,
};
use weft_conf::{Setting, Sources};

/// This process's part in a job. Clones share it, and any thread may use it.
///
/// Call [`finalize`](Self::finalize) at the end. A rank that ends without it has failed, and
/// its launcher ends the job.
#[derive(Clone)]
pub struct Weft {
    runtime: Arc<Runtime>,
    shared: Arc<Shared>,
}

struct Shared {
    service: Service,
    max_tag: i32,
    limits: Limits,
    /// Rank 0's view of whether the ranks share cores, which all ranks thus agree on.
    is_oversubscribed: bool,
    /// Rank 0's too.
    ratings: Ratings,
    algorithms: Rules,
    shares_windows: bool,
    contexts: Contexts,
    /// Those of the world, and of this rank's own communicator.
    predefined_states: [Arc<State>; 2],
    heap: Heap,
    peer_timeout: Duration,
    explains_routes: bool,
    /// Until the program takes it.
    parent: Mutex<Option<Comm>>,
    parameters: Vec<Setting>,
    /// Rust keeps only a pointer into the middle of it, which a leak checker takes for lost.
    _first_thread: Thread,
}

/// What holds in this job. Everything does, unless the transport matches natively.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// A send that has left can still be cancelled.
    pub cancel_sends: bool,
    /// A truncated message fills its buffer.
    pub partial_truncation: bool,
    /// `pml.unexpected_limit` holds.
    pub bounded_unexpected: bool,
    /// Traffic moves to another rail when one fails.
    pub failover: bool,
}

/// Settings on top of the configuration files and the environment.
#[derive(Default)]
#[must_use]
pub struct Builder {
    files: Vec<PathBuf>,
    settings: Vec<String>,
    launcher: Option<Box<dyn Launcher>>,
    transports: Vec<(String, &'static Descriptor)>,
}

impl Builder {
    /// Reads a configuration file, as `--config` does.
    pub fn config(mut self, file: impl Into<PathBuf>) -> Self {
        self.files.push(file.into());
        self
    }

    /// Sets `key=value`, as `--set` does.
    pub fn set(mut self, setting: impl Into<String>) -> Self {
        self.settings.push(setting.into());
        self
    }

    #[doc(hidden)]
    pub fn launcher(mut self, launcher: Box<dyn Launcher>) -> Self {
        self.launcher = Some(launcher);
        self
    }

    #[doc(hidden)]
    pub fn transport(mut self, name: impl Into<String>, descriptor: &'static Descriptor) -> Self {
        self.transports.push((name.into(), descriptor));
        self
    }

    /// Joins the job. It returns once every rank has opened its transports.
    pub fn init(self) -> Result<Weft> {
        Runtime::prepare();
        let joined = {
            let _masked = Masked::new();
            self.join()
        };
        logging::flush();
        joined
    }

    /// Every parameter, with the value that [`init`](Self::init) would find now. It loads the
    /// selected plugins, and opens none.
    #[doc(hidden)]
    pub fn parameters(&self) -> Result<Vec<Setting>> {
        Runtime::prepare();
        let _masked = Masked::new();
        Ok(loader::load(&self.sources(), &self.transports)?.all_parameters().cloned().collect())
    }

    fn sources(&self) -> Sources {
        let sources = self.files.iter().fold(Sources::from_env(), Sources::file);
        self.settings.iter().fold(sources, Sources::set)
    }

    fn join(self) -> Result<Weft> {
        crate::exhaustion::check_descriptors()?;
        let sources = self.sources();
        let directory = Arc::new(
            self.launcher.map_or_else(Directory::join, |launcher| Ok(Directory::with(launcher)))?,
        );
        weft_conf::init_logging(Some(directory.rank()));
        let loaded = loader::load(&sources, &self.transports)?;
        let transports = transport::open(&loaded, &directory)?;
        let settings = &loaded.settings;
        let record = AddressRecord {
            host_id: directory.host_id(),
            node: directory.node(directory.rank()),
            wire_version: wire::VERSION,
            native_matching: settings.native_matching,
            outnumbers_cores: directory.outnumbers_cores(),
            reports: settings.report.is_some(),
            unexpected_limit: settings.unexpected_limit as u64,
            ratings: transports.ratings(),
            algorithms: settings.algorithms.published(),
            transports: transports.addresses(),
        };
        let worker = Worker::new(transports, &directory, settings)?;
        directory.exchange(record)?;
        let offload = worker.offload();
        let holds = |feature| offload.is_none_or(|offload| offload.offers(feature));
        let limits = Limits {
            cancel_sends: holds(FEATURE_TAGGED_CANCEL_SEND),
            partial_truncation: holds(FEATURE_TAGGED_PARTIAL),
            bounded_unexpected: holds(FEATURE_TAGGED_BOUNDED),
            failover: offload.is_none(),
        };
        let max_tag = offload.map_or(i32::MAX, |_| Offload::MAX_TAG);
        let contexts = Contexts::new(&directory, offload.map(Offload::context_bits));
        let AddressRecord { outnumbers_cores, ratings, .. } = *directory.record(0)?;
        let runtime = Arc::new(Runtime::new(worker, directory, settings)?);
        let (service, (predefined_states, heap)) = (Service::new(&runtime), Default::default());
        match settings.progress_thread {
            ProgressThread::Always => service.start_on_request()?,
            ProgressThread::Auto => service.start().unwrap_or_else(|error| {
                note!(Warn, "{error}. Messages will move only during calls into Weft")
            }),
            ProgressThread::Never => {}
        }
        let shared = Shared {
            service,
            max_tag,
            limits,
            is_oversubscribed: outnumbers_cores,
            ratings,
            algorithms: settings.algorithms.clone(),
            // Memcheck would not see a neighbour's stores.
            shares_windows: settings.share_windows && !weft_valgrind::is_memcheck(),
            contexts,
            predefined_states,
            heap,
            peer_timeout: settings.peer_timeout,
            explains_routes: settings.explain,
            parent: Mutex::default(),
            parameters: loaded.all_parameters().cloned().collect(),
            _first_thread: thread::current(),
        };
        let weft = Weft { runtime, shared: Arc::new(shared) };
        if settings.explain {
            Routes::of(&weft)?.print();
            if weft.rank() == Rank(0) {
                Algorithms::of(&weft.world())?.print();
            }
        }
        if let Some(port) = weft.runtime.directory().parent_port() {
            let parent = weft.world().connect_to_port(&port, Rank(0), Comm::CONNECT_TIMEOUT);
            let noted =
                |error: Error| error.noting("while connecting to the job that spawned this one");
            *weft.parent() = Some(parent.map_err(noted)?);
        }
        Ok(weft)
    }
}

impl Weft {
    /// Joins the job that this process was started in. Started alone, it is a job of one.
    pub fn init() -> Result<Self> {
        Self::builder().init()
    }

    /// For joining with settings of the program's own.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// This process's rank in the world.
    pub fn rank(&self) -> Rank {
        Rank(self.runtime.directory().rank())
    }

    /// The number of ranks in the job.
    pub fn size(&self) -> u32 {
        self.runtime.directory().size()
    }

    /// The communicator of every rank.
    pub fn world(&self) -> Comm {
        Comm::predefined(self, 0, Group::first(self.size()))
    }

    /// The communicator of this rank alone.
    pub fn self_comm(&self) -> Comm {
        Comm::predefined(self, 1, Group::from_world_ranks(vec![self.rank().0]))
    }

    /// The intercommunicator to the group that [spawned](Comm::spawn) this job, if one did. Only the
    /// first call gives it.
    pub fn take_parent(&self) -> Option<Comm> {
        self.parent().take()
    }

    /// As [`Group::from_world_ranks`], for a group that may outlast the connections to its members
    /// from other jobs.
    pub fn group(&self, world_ranks: Vec<u32>) -> Group {
        self.runtime.directory().later().pin(Group::from_world_ranks(world_ranks))
    }

    /// The greatest tag.
    pub fn max_tag(&self) -> i32 {
        self.shared.max_tag
    }

    /// Which guarantees hold in this job.
    pub fn limits(&self) -> Limits {
        self.shared.limits
    }

    /// Every parameter, with the value that it had when this rank joined its job.
    #[doc(hidden)]
    pub fn parameters(&self) -> &[Setting] {
        &self.shared.parameters
    }

    /// Equal for ranks that can share memory.
    pub fn host_id(&self) -> [u8; 16] {
        self.runtime.directory().host_id()
    }

    /// Which of the job's programs this rank runs, counted from 0, if the launcher says.
    pub fn application(&self) -> Option<u32> {
        self.runtime.directory().application()
    }

    /// Takes in what has arrived and sends what can leave, as every call that tests or waits does.
    pub fn progress(&self) -> Result<()> {
        self.runtime.poll_while_busy(|worker| worker.check_open().err()).map_or(Ok(()), Err)
    }

    /// How `peer`, a rank of the world, is reached, and why each other way lost.
    pub fn route(&self, peer: Rank) -> Result<Route> {
        self.world().route(peer)
    }

    /// The live requests, the unexpected messages and the transports' counters.
    pub fn snapshot(&self) -> Snapshot {
        self.runtime.with(Worker::snapshot)
    }

    /// Sets `bytes` aside for buffered sends. A message takes its own length there, until it
    /// has left.
    pub fn attach_buffer(&self, bytes: usize) -> Result<()> {
        raw::memory::attach(self, BufferPlace::PROCESS, SendMemory::owned(bytes)?)
    }

    /// Waits until every buffered send has left, then frees their buffer.
    pub fn detach_buffer(&self) -> Result<()> {
        raw::detach_buffer(self).map(drop)
    }

    /// Leaves the job. It keeps answering the other ranks until all of them have called it.
    /// It fails if a rank has died, or if a request failed that no one waited for.
    pub fn finalize(&self) -> Result<()> {
        let outcome = self.runtime.finalize();
        drop(self.take_parent());
        if self.runtime.with(|worker| worker.is_closed()) {
            self.shared.service.stop();
        }
        logging::flush();
        outcome
    }
}

/// For the rest of the crate.
impl Weft {
    #[inline(always)]
    pub(crate) fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    pub(super) fn is_oversubscribed(&self) -> bool {
        self.shared.is_oversubscribed
    }

    pub(super) fn ratings(&self) -> Ratings {
        self.shared.ratings
    }

    #[inline]
    pub(crate) fn algorithms(&self) -> &Rules {
        &self.shared.algorithms
    }

    pub(crate) fn shares_windows(&self) -> bool {
        self.shared.shares_windows
    }

    pub(crate) fn peer_timeout(&self) -> Duration {
        self.shared.peer_timeout
    }

    pub(crate) fn explains_routes(&self) -> bool {
        self.shared.explains_routes
    }

    fn parent(&self) -> MutexGuard<'_, Option<Comm>> {
        self.shared.parent.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn heap(&self) -> &Heap {
        &self.shared.heap
    }

    pub(super) fn service(&self) -> &Service {
        &self.shared.service
    }

    pub(super) fn contexts(&self) -> &Contexts {
        &self.shared.contexts
    }

    pub(super) fn predefined_state(&self, index: usize) -> Arc<State> {
        self.shared.predefined_states[index].clone()
    }
}
