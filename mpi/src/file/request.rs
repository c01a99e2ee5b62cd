//! The requests of reads and writes. Their errors have classes that the PML's lack, and go to the
//! file's handler.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use weft_pml::{Status, raw};

use crate::{
    abi::{FileHandle, RequestHandle},
    argument::Out,
    error::{Error, Result, Scope},
    request::{Special, mark},
    runtime,
};

pub(crate) struct Outcome {
    file: FileHandle,
    error: OnceLock<weft_io::Error>,
    is_seen: AtomicBool,
}

impl Outcome {
    /// For a request that has completed.
    pub(crate) fn check(&self) -> Result<()> {
        self.is_seen.store(true, Relaxed);
        let Some(error) = self.error.get() else { return Ok(()) };
        Err(Error::from(error.clone()).within(Scope::File(self.file)))
    }
}

impl Drop for Outcome {
    fn drop(&mut self) {
        if let Some(error) = self.error.get().filter(|_| !self.is_seen.load(Relaxed)) {
            log::error!(target: "weft_mpi", "a request that the program has freed failed: {error}");
        }
    }
}

/// Gives the program a request, and the caller what completes it with the bytes that were moved.
pub(super) fn start(
    file: FileHandle,
    out: Out<RequestHandle>,
) -> Result<impl FnOnce(weft_io::Result<usize>) + Send + 'static> {
    let outcome = Arc::new(Outcome { file, error: OnceLock::new(), is_seen: false.into() });
    let weft = runtime::weft()?;
    let id = raw::manual(weft)?;
    mark(id, Special::File(outcome.clone()))?;
    out.set(id);
    Ok(move |moved: weft_io::Result<usize>| {
        let mut status = Status::default();
        match moved {
            Ok(bytes) => (status.sent, status.delivered) = (bytes, bytes),
            Err(error) => _ = outcome.error.set(error),
        }
        // It fails only after finalize, which has ended the request.
        _ = raw::complete(weft, id, status);
    })
}
