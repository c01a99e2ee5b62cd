//! Probes, and receives of the messages that matched probes claim.

use std::sync::Mutex;

use weft_pml::{Message, Rank, Status, raw};

use crate::{
    abi::{CommHandle, DatatypeHandle, MessageHandle, RequestHandle, constants::*},
    argument::{Address, Out},
    comm, datatype,
    error::Result,
    registry::{Registry, lock},
    request, runtime,
    status::{self, StatusSlot},
};

/// The receive that frees a handle takes its message.
static MESSAGES: Registry<MessageHandle, Mutex<Option<Message>>> = Registry::new();

pub(crate) fn blocking(source: i32, tag: i32, comm: CommHandle, out: StatusSlot) -> Result<()> {
    let found = comm::get(comm)?.probe(status::rank(source)?, status::tag(tag)?)?;
    out.fill(&found, found.sent);
    Ok(())
}

pub(crate) fn nonblocking(
    source: i32,
    tag: i32,
    comm: CommHandle,
    flag: Out<i32>,
    out: StatusSlot,
) -> Result<()> {
    let found = comm::get(comm)?.iprobe(status::rank(source)?, status::tag(tag)?)?;
    flag.give(found.inspect(|found| out.fill(found, found.sent)).is_some())
}

fn give(message: Message, handle: Out<MessageHandle>, out: StatusSlot) -> Result<()> {
    let found = message.status();
    out.fill(found, found.sent);
    handle.give(if found.source == Rank::NULL {
        MESSAGE_NO_PROC
    } else {
        MESSAGES.insert(Mutex::new(Some(message)))?
    })
}

pub(crate) fn matched(
    source: i32,
    tag: i32,
    comm: CommHandle,
    handle: Out<MessageHandle>,
    out: StatusSlot,
) -> Result<()> {
    give(comm::get(comm)?.mprobe(status::rank(source)?, status::tag(tag)?)?, handle, out)
}

pub(crate) fn matched_nonblocking(
    source: i32,
    tag: i32,
    comm: CommHandle,
    flag: Out<i32>,
    handle: Out<MessageHandle>,
    out: StatusSlot,
) -> Result<()> {
    let found = comm::get(comm)?.improbe(status::rank(source)?, status::tag(tag)?)?;
    flag.set(found.is_some());
    found.map_or_else(|| handle.give(MESSAGE_NULL), |message| give(message, handle, out))
}

fn post(
    data: Address,
    count: i64,
    datatype: DatatypeHandle,
    handle: Out<MessageHandle>,
) -> Result<raw::RequestId> {
    let datatype = datatype::of_elements(count, datatype)?;
    let buffer = datatype.buffer(data, count)?;
    let id = if handle.get() == MESSAGE_NO_PROC {
        let mut nothing = Status::default();
        nothing.source = Rank::NULL;
        request::completed(runtime::weft()?, nothing)?
    } else {
        let message =
            lock(&*MESSAGES.remove(handle.get())?).take().expect("a handle is freed once");
        // SAFETY: the program lends the memory until the receive completes.
        unsafe { raw::irecv_message(message, buffer) }?
    };
    handle.set(MESSAGE_NULL);
    Ok(id)
}

pub(crate) fn receive(
    data: Address,
    count: i64,
    datatype: DatatypeHandle,
    handle: Out<MessageHandle>,
    out: StatusSlot,
) -> Result<()> {
    request::report(raw::wait(runtime::weft()?, post(data, count, datatype, handle)?)?, out)
}

pub(crate) fn ireceive(
    data: Address,
    count: i64,
    datatype: DatatypeHandle,
    handle: Out<MessageHandle>,
    out: Out<RequestHandle>,
) -> Result<()> {
    out.give(post(data, count, datatype, handle)?)
}
