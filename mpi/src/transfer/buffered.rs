//! Buffered sends. The PML keeps the copies: this file only says which buffer a send uses.

use std::sync::{Arc, LazyLock, Mutex};

use weft_pml::{
    Weft,
    raw::{self, BufferPlace, RequestId},
};

use super::Saved;
use crate::{
    abi::{CommHandle, RequestHandle, constants::*},
    argument::{Address, Out, OutCount},
    comm,
    error::{Result, fail},
    registry::lock,
    request, runtime,
    status::StatusSlot,
};

/// Where the process, a session or a communicator may have a buffer attached.
#[derive(Clone)]
pub(crate) struct Attachment {
    place: BufferPlace,
    /// The address and the size that the program gave.
    given: Arc<Mutex<Option<(Address, usize)>>>,
}

pub(crate) static PROCESS: LazyLock<Attachment> =
    LazyLock::new(|| Attachment { place: BufferPlace::PROCESS, given: Arc::default() });

impl Default for Attachment {
    fn default() -> Self {
        Self { place: BufferPlace::unique(), given: Arc::default() }
    }
}

impl Attachment {
    fn is_attached(&self) -> bool {
        lock(&self.given).is_some()
    }

    pub(crate) fn attach(&self, data: Address, size: i64) -> Result<()> {
        let (weft, mut given) = (runtime::weft()?, lock(&self.given));
        if data.0.addr() == BUFFER_AUTOMATIC {
            raw::attach_automatic_buffer_at(weft, self.place)?;
            *given = Some((data, 0));
            return Ok(());
        }
        let Ok(size) = usize::try_from(size) else { fail!(ERR_ARG, "the size {size} is negative") };
        if size > 0 && data == Address::NULL {
            fail!(ERR_BUFFER, "a buffer of {size} bytes is null");
        }
        // SAFETY: the program lends the memory until it detaches it, or frees its owner.
        unsafe { raw::attach_buffer_at(weft, self.place, data.0, size) }?;
        *given = Some((data, size));
        Ok(())
    }

    pub(crate) fn detach(&self, data: Address, size: OutCount) -> Result<()> {
        let out = data.out::<Address>("buffer_addr")?;
        let (data, len) = self.release()?.unwrap_or((Address::NULL, 0));
        out.set(data);
        size.give_or_undefined(len as i64)
    }

    /// Takes the buffer off, if there is one, once its messages have left.
    pub(crate) fn release(&self) -> Result<Option<(Address, usize)>> {
        let given = *lock(&self.given);
        if given.is_some() {
            raw::detach_buffer_at(runtime::weft()?, self.place)?;
            *lock(&self.given) = None;
        }
        Ok(given)
    }

    /// A request that completes once the messages that are buffered now have left.
    pub(crate) fn start_flush(&self) -> Result<RequestId> {
        Ok(raw::flush_buffer_at(runtime::weft()?, self.place)?)
    }

    pub(crate) fn flush(&self) -> Result<()> {
        finish(runtime::weft()?, self.start_flush()?)
    }
}

/// The places that a communicator's buffered sends look at before the process's.
#[derive(Clone)]
pub(crate) struct Attachments {
    pub(crate) own: Attachment,
    pub(crate) session: Option<Attachment>,
}

impl Attachments {
    pub(super) fn post(&self, message: &Saved) -> weft_pml::Result<RequestId> {
        let nearest = [Some(&self.own), self.session.as_ref()]
            .into_iter()
            .flatten()
            .find(|it| it.is_attached());
        message.transfer().post_buffered(nearest.unwrap_or(&PROCESS).place)
    }
}

fn finish(weft: &Weft, id: RequestId) -> Result<()> {
    request::report(raw::wait(weft, id)?, StatusSlot::from(Address::NULL))
}

pub(crate) fn send(message: Saved, comm: CommHandle) -> Result<()> {
    finish(message.comm.weft(), comm::object(comm)?.buffers.post(&message)?)
}

pub(crate) fn isend(message: Saved, comm: CommHandle, out: Out<RequestHandle>) -> Result<()> {
    out.give(comm::object(comm)?.buffers.post(&message)?)
}
