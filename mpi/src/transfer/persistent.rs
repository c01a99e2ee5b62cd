//! Persistent sends and receives.

use weft_pml::Mode;

use super::Saved;
use crate::{
    abi::{CommHandle, RequestHandle},
    argument::Out,
    comm,
    error::Result,
    request,
};

pub(crate) fn send(message: Saved, mode: Mode, out: Out<RequestHandle>) -> Result<()> {
    message.transfer().check(false)?;
    request::give_persistent(move || message.transfer().post_send(mode), out)
}

pub(crate) fn buffered_send(
    message: Saved,
    comm: CommHandle,
    out: Out<RequestHandle>,
) -> Result<()> {
    message.transfer().check(false)?;
    let buffers = comm::object(comm)?.buffers.clone();
    request::give_persistent(move || buffers.post(&message), out)
}

pub(crate) fn receive(message: Saved, out: Out<RequestHandle>) -> Result<()> {
    message.transfer().check(true)?;
    request::give_persistent(move || message.transfer().post_receive(), out)
}
