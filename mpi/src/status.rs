//! Statuses, and the ranks and tags in them.

use weft_pml::{Rank, Status, Tag};

use crate::{
    abi::{CStatus, DatatypeHandle, constants::*},
    argument::{Address, Out, OutCount},
    datatype,
    error::{Result, fail},
};

/// A source or a destination. The PML checks its range.
#[inline(always)]
pub(crate) fn rank(rank: i32) -> Result<Rank> {
    Ok(match rank {
        0.. => Rank(rank as u32),
        ANY_SOURCE => Rank::ANY,
        PROC_NULL => Rank::NULL,
        _ => fail!(ERR_RANK, "the rank {rank} is negative"),
    })
}

#[inline(always)]
pub(crate) fn tag(tag: i32) -> Result<Tag> {
    Ok(match tag {
        0.. => Tag(tag),
        ANY_TAG => Tag::ANY,
        _ => fail!(ERR_TAG, "the tag {tag} is negative"),
    })
}

/// An `MPI_Status *`: one status, an array of them, or `MPI_STATUS_IGNORE`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct StatusSlot(*mut CStatus);

impl From<Address> for StatusSlot {
    fn from(address: Address) -> Self {
        Self(address.0.cast())
    }
}

impl From<&mut CStatus> for StatusSlot {
    fn from(status: &mut CStatus) -> Self {
        Self(status)
    }
}

impl StatusSlot {
    /// Null is ignored too, in the ABI where the marker is 1.
    #[inline(always)]
    pub(crate) fn is_ignored(self) -> bool {
        self.0.addr() <= 1
    }

    #[inline(always)]
    pub(crate) fn get<'call>(self) -> Option<&'call mut CStatus> {
        // SAFETY: the caller of the MPI function passed a status, or enough of them.
        (!self.is_ignored()).then(|| unsafe { &mut *self.0 })
    }

    pub(crate) fn required<'call>(self) -> Result<&'call mut CStatus> {
        let Some(status) = self.get() else {
            fail!(ERR_ARG, "the status is null or MPI_STATUS_IGNORE")
        };
        Ok(status)
    }

    /// An element of an array of statuses.
    #[inline(always)]
    pub(crate) fn at(self, index: usize) -> Self {
        if self.is_ignored() { self } else { Self(self.0.wrapping_add(index)) }
    }

    /// Describes a message of `bytes`. As the standard demands, `MPI_ERROR` is left alone.
    #[inline(always)]
    pub(crate) fn fill(self, status: &Status, bytes: usize) {
        let Some(out) = self.get() else { return };
        out.source = match status.source {
            Rank::ANY => ANY_SOURCE,
            Rank::NULL => PROC_NULL,
            Rank(rank) => rank as i32,
        };
        out.tag = if status.tag.0 < 0 { ANY_TAG } else { status.tag.0 };
        out.set_outcome(bytes as u64, status.cancelled);
    }

    pub(crate) fn set_empty(self) {
        self.fill(&Status::default(), 0);
        self.set_error(SUCCESS);
    }

    pub(crate) fn set_error(self, code: i32) {
        if let Some(out) = self.get() {
            out.error = code;
        }
    }
}

pub(crate) fn count(status: StatusSlot, datatype: DatatypeHandle, count: OutCount) -> Result<()> {
    let (bytes, size) = (status.required()?.bytes(), datatype::get(datatype)?.layout.size() as u64);
    count.give_or_undefined(if bytes.is_multiple_of(size) {
        (bytes / size.max(1)) as i64
    } else {
        UNDEFINED.into()
    })
}

pub(crate) fn is_cancelled(status: StatusSlot, flag: Out<i32>) -> Result<()> {
    flag.give(status.required()?.cancelled())
}

pub(crate) fn set_cancelled(status: StatusSlot, flag: i32) -> Result<()> {
    let status = status.required()?;
    status.set_outcome(status.bytes(), flag != 0);
    Ok(())
}
