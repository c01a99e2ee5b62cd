//! The PMIx client, for `prterun`, Open MPI's `mpirun` and `srun --mpi=pmix`.
//!
//! The one fence brings every record to every host. Flux cannot fetch one on demand, and no server
//! can from a host that has died.

mod names;
mod spawn;
mod sys;

pub(super) use spawn::{Kept, PORT_VARIABLE};

use super::{
    Launcher, Placement, launcher_error,
    names::NameService,
    spawn::{KeeperJob, Launch, SpawnOrders, keeper, own},
};
use crate::Result;
use std::{
    ffi::CStr,
    hash::{DefaultHasher, Hash, Hasher},
    num::NonZeroU64,
    os::unix::process::parent_id,
    ptr::{null, null_mut},
};
use sys::{Api, ByteObject, Data, Info, Proc, Value};

const KEY: &CStr = c"weft.record";

pub(super) struct Pmix {
    api: Api,
    me: Proc,
    size: u32,
    launcher_pid: u32,
    parent_port: Option<String>,
    /// By rank, those that have been looked up.
    nodes: Vec<Option<NonZeroU64>>,
}

impl Pmix {
    pub(super) fn connect() -> Result<Self> {
        let (launcher_pid, parent_port) =
            Kept::inherited().map(|it| (it.launcher_pid, it.port)).unzip();
        let launcher_pid = launcher_pid.unwrap_or_else(parent_id);
        let api = Api::load(launcher_pid)?;
        let mut me = Proc { namespace: [0; 256], rank: 0 };
        // SAFETY: `me` is writable, and there are no directives.
        api.check("PMIx_Init", unsafe { (api.init)(&mut me, null(), 0) })?;
        let mut pmix = Self { api, me, size: 0, launcher_pid, parent_port, nodes: Vec::new() };
        pmix.size = pmix.number(sys::RANK_WILDCARD, sys::JOB_SIZE)?;
        if me.rank >= pmix.size {
            return Err(launcher_error(format!("PMIx gave rank {} of {}", me.rank, pmix.size)));
        }
        Ok(pmix)
    }

    /// Calls `read` on the value of `key`, if its type is `kind`.
    fn get<T>(&self, rank: u32, key: &CStr, kind: u16, read: impl Fn(&Data) -> T) -> Result<T> {
        let mut value: *mut Value = null_mut();
        let owner = Proc { rank, ..self.me };
        // SAFETY: the arguments live through the call, and there are no directives.
        let status = unsafe { (self.api.get)(&owner, key.as_ptr(), null(), 0, &mut value) };
        self.api.check(&format!("PMIx_Get of {key:?}"), status)?;
        // SAFETY: a value is ours to free, and so are its bytes or its text: all are malloc's.
        let result = unsafe {
            let result = value.as_ref().filter(|it| it.kind == kind).map(|it| read(&it.data));
            if result.is_some() && kind == sys::TYPE_BYTE_OBJECT {
                libc::free((*value).data.bytes.data.cast());
            } else if result.is_some() && kind == sys::TYPE_STRING {
                libc::free((*value).data.text.cast_mut().cast());
            }
            libc::free(value.cast());
            result
        };
        result.ok_or_else(|| launcher_error(format!("PMIx gave {key:?} an unexpected type")))
    }

    fn number(&self, rank: u32, key: &CStr) -> Result<u32> {
        // SAFETY: the value has the type that is read.
        self.get(rank, key, sys::TYPE_UINT32, |data| unsafe { data.uint32 })
    }

    fn everyone(&self) -> Proc {
        Proc { rank: sys::RANK_WILDCARD, ..self.me }
    }
}

/// Joins and leaves for a keeper's rank, which may have done only the first.
pub(super) fn vacate() {
    let _ = Pmix::connect().and_then(|mut pmix| pmix.finish());
}

impl Launcher for Pmix {
    fn placement(&self) -> Placement {
        let (rank, size, launcher_pid) = (self.me.rank, self.size, self.launcher_pid);
        Placement { rank, size, launcher_pid, ..Placement::default() }
    }

    fn exchange(&mut self, record: &[u8]) -> Result<()> {
        let bytes = ByteObject { data: record.as_ptr().cast_mut(), len: record.len() };
        let mut value = Value { kind: sys::TYPE_BYTE_OBJECT, data: Data { bytes } };
        let (api, collect) = (&self.api, Info::flag(sys::COLLECT_DATA));
        // SAFETY: the library copies the value without changing it; the fence has one directive.
        unsafe {
            api.check("PMIx_Put", (api.put)(sys::SCOPE_GLOBAL, KEY.as_ptr(), &mut value))?;
            api.check("PMIx_Commit", (api.commit)())?;
            api.check("PMIx_Fence", (api.fence)(&self.everyone(), 1, &collect, 1))
        }
    }

    fn fetch(&mut self, rank: u32) -> Result<Vec<u8>> {
        // SAFETY: the value is a byte object, whose pointer has `len` bytes unless that is 0.
        let read = |data: &Data| unsafe {
            match data.bytes {
                ByteObject { len: 0, .. } => Vec::new(),
                ByteObject { data, len } => std::slice::from_raw_parts(data, len).to_vec(),
            }
        };
        self.get(rank, KEY, sys::TYPE_BYTE_OBJECT, read)
            .map_err(|error| launcher_error(format!("no address for rank {rank}: {error}")))
    }

    fn node(&mut self, rank: u32) -> Option<u64> {
        if self.nodes.is_empty() {
            self.nodes = vec![None; self.size as usize];
        }
        if self.nodes[rank as usize].is_none() {
            let digest = |data: &Data| {
                let mut hasher = DefaultHasher::new();
                // SAFETY: the value is a string, which is null or ends with a zero.
                let name = unsafe { (!data.text.is_null()).then(|| CStr::from_ptr(data.text)) };
                name?.hash(&mut hasher);
                NonZeroU64::new(hasher.finish() | 1)
            };
            self.nodes[rank as usize] =
                self.get(rank, sys::HOST_NAME, sys::TYPE_STRING, digest).ok()?;
        }
        self.nodes[rank as usize].map(NonZeroU64::get)
    }

    fn application(&mut self) -> Option<u32> {
        self.number(self.me.rank, sys::APPNUM).ok()
    }

    fn spawn(&mut self, orders: SpawnOrders) -> Result<Launch> {
        let (api, job) = (self.api, KeeperJob::of(&orders)?);
        Ok(Box::new(move || match spawn::start(&api, &job, &orders.port)? {
            true => Ok(keeper::launched(orders)),
            false => own::launch_here(orders),
        }))
    }

    fn parent_port(&mut self) -> Option<String> {
        self.parent_port.clone()
    }

    fn universe_size(&mut self) -> Option<u32> {
        self.number(sys::RANK_WILDCARD, sys::UNIVERSE_SIZE).ok().filter(|&size| size > 0)
    }

    fn names(&mut self) -> Option<&mut dyn NameService> {
        self.has_name_service().then_some(self)
    }

    fn finish(&mut self) -> Result<()> {
        // SAFETY: there are no directives.
        self.api.check("PMIx_Finalize", unsafe { (self.api.finalize)(null(), 0) })
    }

    fn abort(&mut self, code: i32) {
        // SAFETY: no processes means the whole job.
        unsafe { (self.api.abort)(code, c"a rank aborted the job".as_ptr(), null_mut(), 0) };
    }
}
