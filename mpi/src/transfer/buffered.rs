//! Buffered sends.
//!
//! The process's own buffer is the PML's. MPI 4.1 adds buffers of a communicator or a session, and
//! `MPI_BUFFER_AUTOMATIC`: for those each message is copied to the heap, and the attached size is a quota.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock, Mutex},
};

use weft_pml::{
    ErrorKind, Mode, Rank, Status, Weft,
    raw::{self, RequestId},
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

/// A place where a buffer may be attached.
#[derive(Clone, Default)]
pub(crate) struct Attachment(Arc<Mutex<Ledger>>);

#[derive(Default)]
struct Ledger {
    buffer: Option<(Address, usize)>,
    used: usize,
    next_copy: u64,
    /// The copies on their way, each with the flushes that wait for it.
    copies: BTreeMap<u64, Vec<Arc<Flush>>>,
}

/// Completes its request when the last copy lets go of it.
struct Flush(&'static Weft, RequestId);

impl Drop for Flush {
    fn drop(&mut self) {
        // This fails only after finalizing, when no one can wait.
        raw::complete(self.0, self.1, Status::default()).ok();
    }
}

/// A message on its way, kept by its request.
struct Copied {
    attachment: Attachment,
    number: u64,
    bytes: Vec<u8>,
}

impl Drop for Copied {
    fn drop(&mut self) {
        let mut ledger = lock(&self.attachment.0);
        ledger.used -= self.bytes.len();
        let _flushes = ledger.copies.remove(&self.number);
        drop(ledger);
    }
}

/// In use only while the process's buffer is `MPI_BUFFER_AUTOMATIC`.
static AUTOMATIC: LazyLock<Attachment> = LazyLock::new(Attachment::default);

/// The places that a communicator's buffered sends look at before the process's.
#[derive(Clone)]
pub(crate) struct Attachments {
    pub(crate) own: Attachment,
    pub(crate) session: Option<Attachment>,
}

impl Attachments {
    pub(super) fn post(&self, message: &Saved) -> weft_pml::Result<RequestId> {
        let mut places =
            [Some(&self.own), self.session.as_ref(), Some(&*AUTOMATIC)].into_iter().flatten();
        match places.find(|place| place.is_attached()) {
            Some(place) if message.peer != Rank::NULL => place.post(message),
            _ => message.transfer().post_send(Mode::Buffered),
        }
    }
}

fn checked_size(data: Address, size: i64) -> Result<usize> {
    match usize::try_from(size) {
        _ if is_automatic(data) => Ok(0),
        Ok(1..) if data == Address::NULL => fail!(ERR_BUFFER, "a buffer of {size} bytes is null"),
        Ok(size) => Ok(size),
        Err(_) => fail!(ERR_ARG, "the size {size} is negative"),
    }
}

fn is_automatic(data: Address) -> bool {
    data.0.addr() == BUFFER_AUTOMATIC
}

impl Attachment {
    fn is_attached(&self) -> bool {
        lock(&self.0).buffer.is_some()
    }

    fn post(&self, message: &Saved) -> weft_pml::Result<RequestId> {
        let weft = message.comm.weft();
        // Copies that have left give their room back.
        weft.progress()?;
        let bytes = message.packed()?;
        let mut ledger = lock(&self.0);
        let (used, number) = (ledger.used, ledger.next_copy);
        if let Some((_, size)) =
            ledger.buffer.filter(|&(data, size)| !is_automatic(data) && used + bytes.len() > size)
        {
            let cause = format!(
                "{} bytes do not fit in the attached buffer, which holds {used} of {size}",
                bytes.len()
            );
            return Err(weft_pml::Error::new(ErrorKind::Buffer, cause));
        }
        (ledger.used, ledger.next_copy) = (used + bytes.len(), number + 1);
        ledger.copies.insert(number, Vec::new());
        drop(ledger);

        let mut copy = Copied { attachment: self.clone(), number, bytes };
        let id = message.with_bytes(&mut copy.bytes).post_send(Mode::Standard)?;
        raw::keep(weft, id, Box::new(copy))?;
        raw::free(weft, id)?;
        request::completed(weft, Status::default())
    }

    pub(crate) fn attach(&self, data: Address, size: i64) -> Result<()> {
        let size = checked_size(data, size)?;
        match &mut lock(&self.0).buffer {
            Some(_) => fail!(ERR_BUFFER, "a buffer is already attached"),
            vacant => *vacant = Some((data, size)),
        }
        Ok(())
    }

    pub(crate) fn detach(&self, data: Address, size: OutCount) -> Result<()> {
        let out = data.out::<Address>("buffer_addr")?;
        self.flush()?;
        let (data, len) = lock(&self.0).buffer.take().unwrap_or((Address::NULL, 0));
        out.set(data);
        size.give_or_undefined(len as i64)
    }

    /// A request that completes once the messages that are buffered now have left.
    pub(crate) fn start_flush(&self) -> Result<RequestId> {
        let weft = runtime::weft()?;
        let flush = Arc::new(Flush(weft, raw::manual(weft)?));
        lock(&self.0).copies.values_mut().for_each(|flushes| flushes.push(flush.clone()));
        Ok(flush.1)
    }

    pub(crate) fn flush(&self) -> Result<()> {
        if lock(&self.0).copies.is_empty() { Ok(()) } else { finish(self.start_flush()?) }
    }
}

pub(crate) fn finish(id: RequestId) -> Result<()> {
    request::report(raw::wait(runtime::weft()?, id)?, StatusSlot::from(Address::NULL))
}

pub(crate) fn send(message: Saved, comm: CommHandle) -> Result<()> {
    finish(comm::object(comm)?.buffers.post(&message)?)
}

pub(crate) fn isend(message: Saved, comm: CommHandle, out: Out<RequestHandle>) -> Result<()> {
    out.give(comm::object(comm)?.buffers.post(&message)?)
}

/// Whether the PML holds a buffer of the program's.
static LENT: Mutex<bool> = Mutex::new(false);

pub(crate) fn attach(data: Address, size: i64) -> Result<()> {
    let mut lent = lock(&LENT);
    if *lent || AUTOMATIC.is_attached() {
        fail!(ERR_BUFFER, "a buffer is already attached");
    }
    if is_automatic(data) {
        return AUTOMATIC.attach(data, size);
    }
    // SAFETY: the program lends the memory until it detaches it.
    unsafe { raw::attach_buffer(runtime::weft()?, data.0, checked_size(data, size)?) }?;
    *lent = true;
    Ok(())
}

pub(crate) fn detach(data: Address, size: OutCount) -> Result<()> {
    let out = data.out::<*mut u8>("buffer_addr")?;
    if !std::mem::take(&mut *lock(&LENT)) {
        return AUTOMATIC.detach(data, size);
    }
    let (data, len) = raw::detach_buffer(runtime::weft()?)?;
    out.set(data);
    size.give_or_undefined(len as i64)
}

pub(crate) fn start_flush() -> Result<RequestId> {
    if *lock(&LENT) { Ok(raw::flush_buffer(runtime::weft()?)?) } else { AUTOMATIC.start_flush() }
}
