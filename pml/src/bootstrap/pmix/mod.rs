//! The PMIx client, for `prterun`, Open MPI's `mpirun` and `srun --mpi=pmix`.
//!
//! Fences collect no data: a record travels only to the hosts that ask for it.

mod sys;

use super::{Event, Launcher, Placement, launcher_error};
use crate::Result;
use rustix::event::{EventfdFlags, eventfd};
use std::{
    ffi::{CStr, c_void},
    os::fd::{AsRawFd, OwnedFd, RawFd},
    ptr::{null, null_mut},
    sync::{Arc, OnceLock},
};
use sys::{Api, ByteObject, Data, Proc, Status, Value};

const KEY: &CStr = c"weft.card";

pub(super) struct Pmix {
    api: Api,
    me: Proc,
    size: u32,
    fence: Arc<Fence>,
}

/// The final fence, which ends on the library's thread.
struct Fence {
    status: OnceLock<Status>,
    ended: OwnedFd,
}

impl Fence {
    unsafe extern "C" fn end(status: Status, fence: *mut c_void) {
        // SAFETY: `enter_final_barrier` gave up this reference for the one call.
        let fence = unsafe { Arc::from_raw(fence.cast::<Self>()) };
        fence.status.get_or_init(|| status);
        // Adding to a counter that is at zero cannot fail.
        let _ = rustix::io::write(&fence.ended, &1u64.to_ne_bytes());
    }
}

impl Pmix {
    pub(super) fn connect() -> Result<Self> {
        let api = Api::load()?;
        let ended =
            eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).map_err(launcher_error)?;
        let mut me = Proc { namespace: [0; 256], rank: 0 };
        // SAFETY: `me` is writable, and there are no directives.
        api.check("PMIx_Init", unsafe { (api.init)(&mut me, null(), 0) })?;
        let fence = Arc::new(Fence { status: OnceLock::new(), ended });
        let mut pmix = Self { api, me, size: 0, fence };
        // SAFETY: the value has the type that is read.
        let read = |data: &Data| unsafe { data.uint32 };
        pmix.size = pmix.get(sys::RANK_WILDCARD, sys::JOB_SIZE, sys::TYPE_UINT32, read)?;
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
        // SAFETY: a value is ours to free, and so are a byte object's bytes: both are malloc's.
        let result = unsafe {
            let result = value.as_ref().filter(|it| it.kind == kind).map(|it| read(&it.data));
            if result.is_some() && kind == sys::TYPE_BYTE_OBJECT {
                libc::free((*value).data.bytes.data.cast());
            }
            libc::free(value.cast());
            result
        };
        result.ok_or_else(|| launcher_error(format!("PMIx gave {key:?} an unexpected type")))
    }

    fn everyone(&self) -> Proc {
        Proc { rank: sys::RANK_WILDCARD, ..self.me }
    }
}

impl Launcher for Pmix {
    fn placement(&self) -> Placement {
        let launcher_pid = std::os::unix::process::parent_id();
        Placement { rank: self.me.rank, size: self.size, launcher_pid, ..Placement::default() }
    }

    fn exchange(&mut self, record: &[u8]) -> Result<()> {
        let bytes = ByteObject { data: record.as_ptr().cast_mut(), len: record.len() };
        let mut value = Value { kind: sys::TYPE_BYTE_OBJECT, data: Data { bytes } };
        let api = &self.api;
        // SAFETY: the library copies the value without changing it; there are no directives.
        unsafe {
            api.check("PMIx_Put", (api.put)(sys::SCOPE_GLOBAL, KEY.as_ptr(), &mut value))?;
            api.check("PMIx_Commit", (api.commit)())?;
            api.check("PMIx_Fence", (api.fence)(&self.everyone(), 1, null(), 0))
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

    fn enter_final_barrier(&mut self) -> Result<()> {
        let fence = Arc::into_raw(self.fence.clone()).cast_mut().cast();
        // SAFETY: no processes means the whole job. `Fence::end` is called once with `fence`: by
        // the library if it accepts the fence, and here if not.
        unsafe {
            match (self.api.fence_nb)(null(), 0, null(), 0, Fence::end, fence) {
                sys::SUCCESS => {}
                sys::OPERATION_SUCCEEDED => Fence::end(sys::SUCCESS, fence),
                failure => Fence::end(failure, fence),
            }
        }
        Ok(())
    }

    fn poll(&mut self) -> Vec<Event> {
        match self.fence.status.get() {
            Some(&status) if rustix::io::read(&self.fence.ended, &mut [0; 8]).is_ok() => {
                vec![match self.api.check("the final PMIx fence", status) {
                    Ok(()) => Event::FinalBarrierDone,
                    Err(error) => Event::LauncherLost(error.to_string()),
                }]
            }
            _ => Vec::new(),
        }
    }

    fn wait_fd(&self) -> Option<RawFd> {
        Some(self.fence.ended.as_raw_fd())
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
