//! Point-to-point communication.

pub(crate) mod buffered;
pub(crate) mod exchange;
pub(crate) mod partitioned;
pub(crate) mod persistent;
pub(crate) mod probe;
pub(crate) mod quick;

use weft_pml::{
    Comm, Mode, Rank, Tag,
    raw::{self, Buffer, BufferPlace, RequestId},
};

use crate::{
    abi::{CommHandle, DatatypeHandle, RequestHandle, constants::*},
    argument::{Address, Out},
    comm,
    datatype::{self, Type},
    error::{Result, fail},
    registry::Ref,
    request,
    status::{self, StatusSlot},
};

/// The six arguments that describe a message, resolved.
///
/// The program lends the memory from the start of the operation to its completion: the promise that the PML's raw
/// calls need.
#[derive(Clone, Copy)]
pub(crate) struct Transfer<'a> {
    comm: &'a Comm,
    buffer: Buffer<'a>,
    peer: Rank,
    tag: Tag,
}

impl Transfer<'_> {
    #[inline(always)]
    pub(crate) fn send(self, mode: Mode) -> Result<()> {
        // SAFETY: the memory is lent.
        Ok(unsafe { raw::send(self.comm, self.buffer, self.peer, self.tag, mode) }?)
    }

    #[inline(always)]
    pub(crate) fn receive(self, out: StatusSlot) -> Result<()> {
        // SAFETY: the memory is lent.
        request::report(unsafe { raw::recv(self.comm, self.buffer, self.peer, self.tag) }?, out)
    }

    #[inline(always)]
    fn post_send(self, mode: Mode) -> weft_pml::Result<RequestId> {
        // SAFETY: the memory is lent.
        unsafe { raw::isend(self.comm, self.buffer, self.peer, self.tag, mode) }
    }

    fn post_buffered(self, place: BufferPlace) -> weft_pml::Result<RequestId> {
        // SAFETY: the memory is lent.
        unsafe { raw::isend_buffered(self.comm, self.buffer, self.peer, self.tag, place) }
    }

    #[inline(always)]
    fn post_receive(self) -> weft_pml::Result<RequestId> {
        // SAFETY: the memory is lent.
        unsafe { raw::irecv(self.comm, self.buffer, self.peer, self.tag) }
    }

    #[inline(always)]
    pub(crate) fn isend(self, mode: Mode, out: Out<RequestHandle>) -> Result<()> {
        out.give(self.post_send(mode)?)
    }

    #[inline(always)]
    pub(crate) fn ireceive(self, out: Out<RequestHandle>) -> Result<()> {
        out.give(self.post_receive()?)
    }

    /// The PML's checks, for calls that must refuse bad arguments before it sees them.
    #[inline]
    fn check(self, wildcards: bool) -> Result<Self> {
        let Self { comm, peer, tag, .. } = self;
        if !(peer.0 < comm.remote_size() || peer == Rank::NULL || (wildcards && peer == Rank::ANY))
        {
            fail!(ERR_RANK, "the rank {peer} is not in a communicator of {}", comm.remote_size());
        }
        if tag.0 > comm.weft().max_tag() || (!wildcards && tag == Tag::ANY) {
            fail!(ERR_TAG, "the tag {tag} is not from 0 to {}", comm.weft().max_tag());
        }
        Ok(self)
    }
}

/// A transfer that holds its communicator and datatype, which the program may free meanwhile.
pub(crate) struct Saved {
    comm: Ref<Comm>,
    data: Address,
    count: usize,
    datatype: Ref<Type>,
    peer: Rank,
    tag: Tag,
}

#[inline(always)]
pub(crate) fn save(
    data: Address,
    count: i64,
    datatype: DatatypeHandle,
    peer: i32,
    tag: i32,
    comm: CommHandle,
) -> Result<Saved> {
    let (comm, datatype) = (comm::get(comm)?, datatype::of_elements(count, datatype)?);
    let count = datatype.count(data, count)?;
    Ok(Saved { comm, data, count, datatype, peer: status::rank(peer)?, tag: status::tag(tag)? })
}

impl Saved {
    #[inline(always)]
    pub(crate) fn transfer(&self) -> Transfer<'_> {
        let buffer = self.datatype.counted_buffer(self.data, self.count);
        Transfer { comm: &self.comm, buffer, peer: self.peer, tag: self.tag }
    }

    fn len(&self) -> usize {
        self.count * self.datatype.layout.size()
    }

    /// A copy of the message as it is now.
    fn packed(&self) -> weft_pml::Result<Vec<u8>> {
        let mut copy = Vec::new();
        if copy.try_reserve_exact(self.len()).is_err() {
            let cause = format!("no memory for a copy of {} bytes", self.len());
            return Err(weft_pml::Error::new(weft_pml::ErrorKind::Limit, cause));
        }
        copy.resize(self.len(), 0);
        // SAFETY: the memory is lent, and `copy` is as long as its data.
        unsafe { self.datatype.layout.pack(self.data.0, self.count, 0, &mut copy) };
        Ok(copy)
    }

    /// The same envelope, for a packed copy.
    fn with_bytes(&self, copy: &mut [u8]) -> Transfer<'_> {
        Transfer { buffer: Buffer::bytes(copy.as_mut_ptr(), copy.len()), ..self.transfer() }
    }
}
