//! Collectives. Each function here serves the blocking, non-blocking and persistent forms.

mod alias;
mod movement;
mod reduction;

use std::sync::Arc;

pub(crate) use movement::*;
pub(crate) use reduction::*;
use weft_pml::{
    Comm, Rank,
    raw::{self, Collective, Root},
};

use crate::{
    abi::{CommHandle, InfoHandle, RequestHandle, constants::*},
    argument::Out,
    comm,
    error::{Result, fail},
    info, request,
};

/// Which form of a collective was called.
#[derive(Clone, Copy)]
pub(crate) enum Form {
    Blocking,
    Immediate(Out<RequestHandle>),
    Persistent(InfoHandle, Out<RequestHandle>),
}

impl Form {
    #[inline(always)]
    pub(crate) fn perform(self, comm: &Comm, collective: Collective<'_>) -> Result<()> {
        match self {
            // SAFETY: the program lends its buffers for the call.
            Self::Blocking => Ok(unsafe { collective.run(comm) }?),
            Self::Immediate(out) => out.give(start(comm, Arc::new(collective.record(comm)?))?),
            Self::Persistent(hints, out) => {
                info::check_hints(hints)?;
                let (comm, chain) = (comm.clone(), Arc::new(collective.record_persistent(comm)?));
                request::give_persistent(move || start(&comm, chain.clone()), out)
            }
        }
    }
}

fn start(comm: &Comm, chain: Arc<raw::Chain>) -> weft_pml::Result<raw::RequestId> {
    // SAFETY: the program lends its buffers from each start until the request completes.
    unsafe { raw::start_chain(comm.weft(), chain) }
}

/// This process's part in a collective that has a root.
struct Role {
    root: Root,
    is_root: bool,
    /// Whether it has a block of its own to give or to take.
    has_block: bool,
}

#[inline(always)]
fn role(comm: &Comm, root: i32) -> Result<Role> {
    Ok(match root {
        0.. => {
            let rank = Rank(root as u32);
            Role {
                root: Root::Rank(rank),
                is_root: !comm.is_inter() && rank == comm.rank(),
                has_block: true,
            }
        }
        ROOT if comm.is_inter() => Role { root: Root::Here, is_root: true, has_block: false },
        PROC_NULL if comm.is_inter() => {
            Role { root: Root::Beside, is_root: false, has_block: false }
        }
        _ => fail!(ERR_ROOT, "the root {root} is negative"),
    })
}

#[inline(always)]
pub(crate) fn barrier(comm: CommHandle, form: Form) -> Result<()> {
    form.perform(&*comm::get(comm)?, Collective::Barrier)
}
