//! Requests whose buffers are the Fortran library's copies of array sections. It hears of each step in their lives.

use std::sync::atomic::{AtomicBool, Ordering};

use weft_pml::raw::RequestId;

use super::{Special, mark, special};
use crate::{
    abi::RequestHandle,
    argument::{Address, Callback},
    error::Result,
};

/// Spares every other program a look at each request that it starts.
static ANY: AtomicBool = AtomicBool::new(false);

pub(crate) struct Watched {
    on_start: Callback,
    on_end: Callback,
    on_free: Callback,
    state: Address,
}

impl Watched {
    fn call(&self, callback: Callback) {
        // SAFETY: the type that the Fortran library gives all three, and the state that came with them.
        unsafe { callback.cast::<unsafe extern "C" fn(Address)>().map(|call| call(self.state)) };
    }

    /// Called each time that the program is shown that the request has ended.
    pub(super) fn end(&self) {
        self.call(self.on_end);
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.call(self.on_free);
    }
}

pub(crate) fn watch(
    request: RequestHandle,
    on_start: Callback,
    on_end: Callback,
    on_free: Callback,
    state: Address,
) -> Result<()> {
    ANY.store(true, Ordering::Relaxed);
    mark(request.id()?, Special::Watched(Watched { on_start, on_end, on_free, state }))
}

/// Called before a persistent request starts.
#[inline(always)]
pub(super) fn prepare(id: RequestId) -> Result<RequestId> {
    if ANY.load(Ordering::Relaxed)
        && let Some(Special::Watched(watched)) = special(id)?.as_deref()
    {
        watched.call(watched.on_start);
    }
    Ok(id)
}
