//! The plain sends and receives: the library's hot path.
//!
//! Each tries the usual case inline. Anything else, a bad argument included, starts again in a
//! function of its own, so that the usual case pays for no other.

use weft_pml::{
    Mode, Rank, Tag,
    raw::{self, Plain, RequestId},
};

use crate::{
    abi::{CommHandle, DatatypeHandle, RequestHandle, constants::ANY_SOURCE},
    argument::{Address, Out},
    comm, datatype,
    error::Result,
    request, runtime,
    status::StatusSlot,
};

/// # Safety
/// The result is used up in starting the operation. Until that has started, a program may not free its communicator.
#[inline(always)]
unsafe fn plain<'now>(
    data: Address,
    count: i64,
    datatype: DatatypeHandle,
    peer: Rank,
    tag: i32,
    comm: CommHandle,
) -> Option<Plain<'now>> {
    let len = datatype::plain_len(data, count, datatype)?;
    // SAFETY: the caller's promise.
    Plain::new(unsafe { comm::peek(comm) }?, data.0, len, peer, Tag(tag))
}

/// Any other negative rank becomes one that no communicator has.
#[inline(always)]
fn source(rank: i32) -> Rank {
    Rank((rank ^ if rank < 0 { !ANY_SOURCE } else { 0 }) as u32)
}

/// Defines `$name`, which runs `$quick` and, if that gives nothing, `$full` out of line.
macro_rules! quick_or_full {
    ($(fn $name:ident($($out:ident: $out_type:ty)?), $rank:expr, |$plain:ident| $quick:expr, |$transfer:ident| $full:expr;)*) => {$(
        #[inline(always)]
        pub(crate) fn $name(
            data: Address, count: i64, datatype: DatatypeHandle, peer: i32, tag: i32, comm: CommHandle,
            $($out: $out_type)?
        ) -> Result<()> {
            #[cold]
            #[inline(never)]
            fn in_full(
                data: Address, count: i64, datatype: DatatypeHandle, peer: i32, tag: i32, comm: CommHandle,
                $($out: $out_type)?
            ) -> Result<()> {
                let saved = super::save(data, count, datatype, peer, tag, comm)?;
                let $transfer = saved.transfer();
                $full
            }
            // SAFETY: `$quick` waits, if it must, only once it has finished with `$plain`.
            if let Some($plain) = unsafe { plain(data, count, datatype, $rank(peer), tag, comm) }
                // SAFETY: the program lends the memory until the operation completes.
                && let Some(outcome) = unsafe { $quick }
            {
                return outcome;
            }
            in_full(data, count, datatype, peer, tag, comm, $($out)?)
        }
    )*};
}

quick_or_full! {
    fn isend(out: Out<RequestHandle>), |rank| Rank(rank as u32),
        |plain| plain.isend().map(|request| out.give(request)),
        |transfer| transfer.isend(Mode::Standard, out);
    fn ireceive(out: Out<RequestHandle>), source,
        |plain| plain.irecv().map(|request| out.give(request)),
        |transfer| transfer.ireceive(out);
    fn send(), |rank| Rank(rank as u32),
        |plain| plain.send().map(|pending| pending.map_or(Ok(()), finish_send)),
        |transfer| transfer.send(Mode::Standard);
    fn receive(out: StatusSlot), source,
        |plain| 'started: {
            let mut request = plain.irecv();
            if request.is_none() {
                if let Some(status) = plain.recv_arrived() {
                    break 'started Some(request::report(status, out));
                }
                request = plain.post();
            }
            request.map(|request| finish_receive(request, out))
        },
        |transfer| transfer.receive(out);
}

#[inline(never)]
fn finish_send(request: RequestId) -> Result<()> {
    raw::wait(runtime::weft()?, request)?.error.map_or(Ok(()), |error| Err(error.into()))
}

#[inline(always)]
fn finish_receive(request: RequestId, out: StatusSlot) -> Result<()> {
    request::report(raw::wait(runtime::weft()?, request)?, out)
}
