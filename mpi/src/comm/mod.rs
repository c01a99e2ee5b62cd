//! Communicators: their handles, and what MPI hangs on them.

pub(crate) mod construct;
mod hints;

use std::sync::{Arc, Mutex, OnceLock};

use weft_pml::{Comm, Context, Weft};

use crate::{
    abi::{CommHandle, ErrhandlerHandle, GroupHandle, InfoHandle, constants::*},
    argument::{Out, Text, TextOut},
    attribute::Attributes,
    error::{
        Result, Scope, fail,
        handler::{Handler, Target},
    },
    group,
    registry::{Ref, Registry, is_predefined, lock},
    runtime,
    topology::Topology,
    transfer::buffered::{Attachment, Attachments},
};
use hints::Hints;

/// What a communicator's handle names.
#[repr(C)]
pub(crate) struct Communicator {
    /// Unset until `MPI_Comm_idup` completes. First, to share a cache line with the handle.
    comm: OnceLock<Comm>,
    handler: Mutex<Handler>,
    name: Mutex<Vec<u8>>,
    hints: Hints,
    pub(crate) attributes: Attributes,
    pub(crate) topology: Option<Arc<Topology>>,
    pub(crate) buffers: Attachments,
}

static COMMS: Registry<CommHandle, Communicator> = Registry::new();

impl Communicator {
    fn new(comm: Option<Comm>, handler: Handler, session: Option<Attachment>) -> Self {
        Self {
            comm: comm.map_or_else(OnceLock::new, OnceLock::from),
            handler: Mutex::new(handler),
            name: Mutex::default(),
            hints: Hints::default(),
            attributes: Attributes::default(),
            topology: None,
            buffers: Attachments { own: Attachment::default(), session },
        }
    }

    #[inline(always)]
    pub(crate) fn comm(&self) -> Result<&Comm> {
        match self.comm.get() {
            Some(comm) => Ok(comm),
            None => fail!(ERR_COMM, "the communicator's MPI_Comm_idup has not completed"),
        }
    }

    /// Gives the program a communicator made from this one, or `MPI_COMM_NULL` for `None`.
    pub(crate) fn give_child(
        &self,
        comm: Option<Comm>,
        topology: Option<Arc<Topology>>,
        out: Out<CommHandle>,
    ) -> Result<()> {
        out.give(if comm.is_some() { COMMS.insert(self.child(comm, topology))? } else { COMM_NULL })
    }

    /// What every new communicator inherits from the one that it is made from.
    fn child(&self, comm: Option<Comm>, topology: Option<Arc<Topology>>) -> Self {
        Self {
            topology,
            ..Self::new(comm, lock(&self.handler).clone(), self.buffers.session.clone())
        }
    }
}

pub(crate) fn define_world_and_self(weft: &Weft) {
    for (handle, comm, name) in [
        (COMM_WORLD, weft.world(), "MPI_COMM_WORLD"),
        (COMM_SELF, weft.self_comm(), "MPI_COMM_SELF"),
    ] {
        comm.set_name(name);
        let name = Mutex::new(name.into());
        COMMS.define(
            handle,
            Communicator { name, ..Communicator::new(Some(comm), Handler::FATAL, None) },
        );
    }
}

/// `MPI_COMM_NULL` if this job was not spawned, and once the program has freed the communicator.
pub(crate) fn parent(out: Out<CommHandle>) -> Result<()> {
    static CONTEXT: Mutex<Option<Context>> = Mutex::new(None);
    let mut context = lock(&CONTEXT);
    if let Some(parent) = runtime::weft()?.take_parent() {
        *context = Some(parent.context());
        parent.set_name("MPI_COMM_PARENT");
        let name = Mutex::new("MPI_COMM_PARENT".into());
        COMMS.insert(Communicator {
            name,
            ..Communicator::new(Some(parent), Handler::FATAL, None)
        })?;
    }
    out.give(context.and_then(with_context).unwrap_or(COMM_NULL))
}

pub(crate) fn retire_world_and_self() {
    COMMS.retire(COMM_WORLD);
    COMMS.retire(COMM_SELF);
}

#[inline(always)]
pub(crate) fn object(handle: CommHandle) -> Result<Ref<Communicator>> {
    COMMS.get(handle)
}

#[inline(always)]
pub(crate) fn get(handle: CommHandle) -> Result<Ref<Comm>> {
    object(handle)?.try_map(Communicator::comm)
}

/// # Safety
/// See [`Registry::peek`].
#[inline(always)]
pub(crate) unsafe fn peek<'now>(handle: CommHandle) -> Option<&'now Comm> {
    // SAFETY: the caller's promise.
    unsafe { COMMS.peek(handle) }?.comm.get()
}

/// Requests that are still pending keep what they need.
pub(crate) fn free(out: Out<CommHandle>) -> Result<()> {
    let handle = out.get();
    let release = || {
        let communicator = object(handle)?;
        if !is_predefined(handle) {
            communicator.attributes.clear(handle)?;
            communicator.buffers.own.release()?;
        }
        COMMS.remove(handle)
    };
    release().map_err(|error| error.within(Scope::Comm(handle)))?;
    out.give(COMM_NULL)
}

pub(crate) fn with_context(context: Context) -> Option<CommHandle> {
    COMMS.find(|handle, communicator| {
        (communicator.comm.get()?.context() == context).then_some(handle)
    })
}

pub(crate) fn handler(comm: CommHandle) -> Result<Handler> {
    Ok(lock(&object(comm)?.handler).clone())
}

/// Who hears of an error that concerns no object: `MPI_COMM_SELF`'s handler, as MPI 4.0 says, or while that is fatal
/// `MPI_COMM_WORLD`'s, which older programs expect.
pub(crate) fn process_handler() -> (CommHandle, Handler) {
    let mut handlers =
        [COMM_SELF, COMM_WORLD].into_iter().filter_map(|comm| Some((comm, handler(comm).ok()?)));
    handlers.find(|(_, handler)| !handler.is_fatal()).unwrap_or((COMM_SELF, Handler::FATAL))
}

pub(crate) fn set_handler(comm: CommHandle, handler: ErrhandlerHandle) -> Result<()> {
    let _old =
        std::mem::replace(&mut *lock(&object(comm)?.handler), Handler::new(handler, Target::Comm)?);
    Ok(())
}

fn inter(handle: CommHandle) -> Result<Ref<Comm>> {
    let comm = get(handle)?;
    if !comm.is_inter() {
        fail!(ERR_COMM, "the communicator is not an intercommunicator");
    }
    Ok(comm)
}

pub(crate) fn rank(comm: CommHandle, rank: Out<i32>) -> Result<()> {
    rank.give(get(comm)?.rank().0 as i32)
}

pub(crate) fn size(comm: CommHandle, size: Out<i32>) -> Result<()> {
    size.give(get(comm)?.size() as i32)
}

pub(crate) fn remote_size(comm: CommHandle, size: Out<i32>) -> Result<()> {
    size.give(inter(comm)?.remote_size() as i32)
}

pub(crate) fn local_group(comm: CommHandle, out: Out<GroupHandle>) -> Result<()> {
    group::give(get(comm)?.group().clone(), object(comm)?.buffers.session.clone(), out)
}

pub(crate) fn remote_group(comm: CommHandle, out: Out<GroupHandle>) -> Result<()> {
    group::give(inter(comm)?.remote_group().clone(), object(comm)?.buffers.session.clone(), out)
}

pub(crate) fn compare(first: CommHandle, second: CommHandle, result: Out<i32>) -> Result<()> {
    let (one, other) = (get(first)?, get(second)?);
    let local = group::likeness(one.group(), other.group());
    result.give(match local.max(group::likeness(one.remote_group(), other.remote_group())) {
        _ if first == second => IDENT,
        IDENT => CONGRUENT,
        likeness => likeness,
    })
}

pub(crate) fn set_name(comm: CommHandle, name: Text) -> Result<()> {
    let (communicator, name) = (object(comm)?, name.bytes()?);
    communicator.comm.get().inspect(|comm| comm.set_name(&String::from_utf8_lossy(name)));
    *lock(&communicator.name) = name.into();
    Ok(())
}

pub(crate) fn get_name(comm: CommHandle, out: TextOut, len: Out<i32>) -> Result<()> {
    let name =
        if comm == COMM_NULL { "MPI_COMM_NULL".into() } else { lock(&object(comm)?.name).clone() };
    len.give(out.write(name, MAX_OBJECT_NAME)?)
}

pub(crate) fn set_info(comm: CommHandle, hints: InfoHandle) -> Result<()> {
    object(comm)?.hints.update(hints)
}

pub(crate) fn get_info(comm: CommHandle, out: Out<InfoHandle>) -> Result<()> {
    object(comm)?.hints.give(out)
}
