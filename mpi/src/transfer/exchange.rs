//! A send and a receive as one operation.

use std::sync::Arc;

use weft_pml::{
    Mode,
    raw::{self, Chain},
};

use super::{Saved, Transfer};
use crate::{
    abi::RequestHandle,
    argument::Out,
    error::Result,
    request,
    status::{self, StatusSlot},
};

#[inline]
pub(crate) fn blocking(send: Transfer<'_>, receive: Transfer<'_>, out: StatusSlot) -> Result<()> {
    let (send, weft) = (send.check(false)?, send.comm.weft());
    let receiving = receive.post_receive()?;
    let sent = send.send(Mode::Standard);
    if sent.is_err() {
        // The buffer goes back to the program, so the receive must end either way.
        raw::cancel(weft, receiving).ok();
    }
    let received = request::report(raw::wait(weft, receiving)?, out);
    sent.and(received)
}

/// `copy` is the memory that the send reads, if it is not the program's.
pub(crate) fn nonblocking(
    send: Transfer<'_>,
    receive: Transfer<'_>,
    copy: Vec<u8>,
    out: Out<RequestHandle>,
) -> Result<()> {
    let mut chain = Chain::new();
    chain.recv(receive.comm, receive.buffer, receive.peer, receive.tag);
    chain.send(send.comm, send.buffer, send.peer, send.tag);
    chain.keep(copy);
    // SAFETY: the program's memory is lent, and the chain keeps the copy.
    out.give(unsafe { raw::start_chain(send.comm.weft(), Arc::new(chain)) }?)
}

fn reply(message: &Saved, source: i32, tag: i32) -> Result<Transfer<'_>> {
    Ok(Transfer { peer: status::rank(source)?, tag: status::tag(tag)?, ..message.transfer() })
}

pub(crate) fn replace(message: Saved, source: i32, tag: i32, out: StatusSlot) -> Result<()> {
    let mut copy = message.packed()?;
    blocking(message.with_bytes(&mut copy), reply(&message, source, tag)?, out)
}

pub(crate) fn replace_nonblocking(
    message: Saved,
    source: i32,
    tag: i32,
    out: Out<RequestHandle>,
) -> Result<()> {
    let mut copy = message.packed()?;
    nonblocking(message.with_bytes(&mut copy), reply(&message, source, tag)?, copy, out)
}
