use super::contexts::Contexts;
use crate::{
    Comm, Group, Rank, Result, Route, Snapshot,
    bootstrap::{Card, Directory, Launcher},
    collective::Tags,
    engine::Engine,
    loader, logging,
    progress::Runtime,
    protocol::{Attached, NATIVE_MAX_TAG},
    raw, transport,
    traps::Masked,
    wire,
};
use std::{path::PathBuf, sync::Arc};
use weft_abi::raw::{
    Descriptor, FEATURE_TAGGED_BOUNDED, FEATURE_TAGGED_CANCEL_SEND, FEATURE_TAGGED_PARTIAL,
};
use weft_conf::Sources;

/// This process's part in a job. Clones share it, and any thread may use it.
///
/// Call [`finalize`](Self::finalize) at the end. A rank that ends without it has failed, and
/// its launcher ends the job.
#[derive(Clone)]
pub struct Weft {
    pub(crate) runtime: Arc<Runtime>,
    pub(crate) shared: Arc<Shared>,
}

pub(crate) struct Shared {
    pub(super) max_tag: i32,
    limits: Limits,
    pub(super) contexts: Contexts,
    /// Those of the world, and of this rank's own communicator.
    pub(super) predefined_tags: [Arc<Tags>; 2],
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
        let joined = {
            let _masked = Masked::new();
            self.join()
        };
        logging::flush();
        let weft = joined?;
        // Only now, so that the thread has the program's traps when it runs the program's code.
        if weft.runtime.with(|engine| engine.settings.progress_thread) {
            weft.runtime.start_background()?;
        }
        Ok(weft)
    }

    fn join(self) -> Result<Weft> {
        crate::exhaustion::check_descriptors()?;
        let directory = Arc::new(
            self.launcher.map_or_else(Directory::join, |launcher| Ok(Directory::with(launcher)))?,
        );
        weft_conf::init_logging(Some(directory.rank()));
        let sources =
            self.files.into_iter().fold(Sources::from_env(), |sources, file| sources.file(file));
        let sources = self.settings.iter().fold(sources, |sources, setting| sources.set(setting));
        let loaded = loader::load(&sources, &self.transports)?;
        let transports = transport::open(&loaded, &directory)?;
        let card = Card {
            host_id: directory.host_id(),
            wire_version: wire::VERSION,
            native_matching: loaded.settings.native_matching,
            outnumbers_cores: directory.outnumbers_cores(),
            unexpected_limit: loaded.settings.unexpected_limit as u64,
            transports: transports.addresses(),
        };
        let engine = Engine::new(transports, directory.clone(), loaded.settings.clone())?;
        directory.exchange(card)?;
        let native = engine.core.native;
        let holds = |feature| native.is_none() || engine.offers(0, feature);
        let shared = Shared {
            max_tag: if native.is_some() { NATIVE_MAX_TAG } else { i32::MAX },
            limits: Limits {
                cancel_sends: holds(FEATURE_TAGGED_CANCEL_SEND),
                partial_truncation: holds(FEATURE_TAGGED_PARTIAL),
                bounded_unexpected: holds(FEATURE_TAGGED_BOUNDED),
                failover: native.is_none(),
            },
            contexts: Contexts::new(
                directory.size(),
                native.map_or(u64::BITS - 1, |bits| bits.context_bits()),
            ),
            predefined_tags: Default::default(),
        };
        let weft = Weft { runtime: Runtime::new(engine)?, shared: Arc::new(shared) };
        if loaded.settings.explain {
            crate::inspect::Routes::of(&weft)?.print();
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
        Rank(self.runtime.directory.rank())
    }

    /// The number of ranks in the job.
    pub fn size(&self) -> u32 {
        self.runtime.directory.size()
    }

    /// The communicator of every rank.
    pub fn world(&self) -> Comm {
        Comm::predefined(self, 0, Group::first(self.size()))
    }

    /// The communicator of this rank alone.
    pub fn self_comm(&self) -> Comm {
        Comm::predefined(self, 1, Group::from_world_ranks(vec![self.rank().0]))
    }

    /// The greatest tag.
    pub fn max_tag(&self) -> i32 {
        self.shared.max_tag
    }

    /// Which guarantees hold in this job.
    pub fn limits(&self) -> Limits {
        self.shared.limits
    }

    /// Equal for ranks that can share memory.
    pub fn host_id(&self) -> [u8; 16] {
        self.runtime.directory.host_id()
    }

    /// Takes in what has arrived and sends what can leave, as every call that tests or waits does.
    pub fn progress(&self) -> Result<()> {
        self.runtime.poll_while_busy(|engine| engine.check_open().err()).map_or(Ok(()), Err)
    }

    /// How `peer`, a rank of the world, is reached, and why each other way lost.
    pub fn route(&self, peer: Rank) -> Result<Route> {
        let rank = self.world().destination(peer, crate::Tag(0))?.peer;
        self.runtime.with(|engine| {
            engine
                .check_open()
                .map(|()| engine.explain(if peer == Rank::NULL { engine.core.rank } else { rank }))
        })
    }

    /// The live requests, the unexpected messages and the transports' counters.
    pub fn snapshot(&self) -> Snapshot {
        self.runtime.with(Engine::snapshot)
    }

    /// Sets `bytes` aside for buffered sends. A message takes its own length there, until it
    /// has left.
    pub fn attach_buffer(&self, bytes: usize) -> Result<()> {
        raw::memory::attach(self, Attached::owned(bytes)?)
    }

    /// Waits until every buffered send has left, then frees their buffer.
    pub fn detach_buffer(&self) -> Result<()> {
        raw::detach_buffer(self).map(drop)
    }

    /// Leaves the job. It keeps answering the other ranks until all of them have called it.
    /// It fails if a rank has died, or if a request failed that no one waited for.
    pub fn finalize(&self) -> Result<()> {
        let outcome = self.runtime.finalize();
        logging::flush();
        outcome
    }

    /// Prints `message` and ends the whole job with the exit status `code`.
    pub fn abort(&self, code: i32, message: &str) -> ! {
        logging::flush();
        self.runtime.directory.abort(code, message)
    }
}
