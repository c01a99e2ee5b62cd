//! Making a window: who shares memory with whom, and where each part lies in it.

use super::{Part, Window, control::Control, epoch::Epochs};
use crate::{
    Comm, Error, ErrorKind, Min, Result,
    logging::note,
    rma::Combiners,
    segment::{Invitation, Segment},
};
use bytemuck::{Pod, Zeroable};
use std::{io, ptr::NonNull};

const CACHE_LINE: usize = 128;

/// One member's part of a new window. Every member gives the same kind.
#[derive(Clone, Copy)]
pub enum Memory {
    /// The program's own.
    Given(*mut [u8]),
    /// New and zeroed. The members on one host map each other's, where they can.
    Allocated {
        /// In bytes.
        len: usize,
        /// A power of two.
        alignment: usize,
    },
    /// As `Allocated`, but every member must be able to map every part.
    Shared {
        /// In bytes.
        len: usize,
        /// A power of two. Where the parts are contiguous, it holds for the first.
        alignment: usize,
        /// Each part begins where the one before it ends, if any member asks for that.
        is_contiguous: bool,
    },
    /// What is attached later. Displacements are addresses.
    Dynamic,
}

/// What each member tells the others.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Entry {
    len: usize,
    unit: usize,
    /// 0 if the parts are to be contiguous.
    spacing: usize,
    alignment: usize,
    /// All zeros for a member that shares with no one.
    host: [u8; 16],
}

/// Where the parts of some members lie in one segment, after their control blocks.
struct Layout {
    offsets: Vec<(usize, usize)>,
    len: usize,
    alignment: usize,
}

impl Layout {
    fn of(entries: &[Entry], members: &[usize]) -> Self {
        let each = || members.iter().map(|&rank| entries[rank]);
        let alignment =
            each().map(|entry| entry.alignment).fold(rustix::param::page_size(), usize::max);
        let is_contiguous = each().any(|entry| entry.spacing == 0);
        let round = |len: usize, to| len.checked_next_multiple_of(to).unwrap_or(usize::MAX);
        let mut len = round(Control::len(members.len()), alignment);
        let place = |&rank: &usize| {
            let offset = if is_contiguous { len } else { round(len, entries[rank].spacing) };
            len = offset.saturating_add(entries[rank].len);
            (rank, offset)
        };
        Self { offsets: members.iter().map(place).collect(), len, alignment }
    }
}

fn gather<T: Pod>(comm: &Comm, own: T) -> Result<Vec<T>> {
    let mut all = vec![T::zeroed(); comm.size() as usize];
    comm.allgather(&[own], &mut all).map(|()| all)
}

/// Maps one segment in all of `neighbours`, or says why that has failed. Collective over `comm`.
fn share(
    comm: &Comm,
    neighbours: &[usize],
    layout: &Layout,
) -> Result<Result<Option<Segment>, String>> {
    let (me, leader, is_alone) = (comm.rank().0 as usize, neighbours[0], neighbours.len() == 1);
    let made = (me == leader && !is_alone).then(|| Invitation::new(layout.len));
    let own = made.as_ref().and_then(|made| made.as_ref().ok()).map(|made| made.0);
    let invitation = gather(comm, own.unwrap_or_default())?[leader];
    let file = match made {
        Some(made) => Some(made.map(|made| made.1)),
        None if is_alone => None,
        None if invitation == Invitation::default() => {
            Some(Err(io::Error::other(format!("rank {leader} could not make it"))))
        }
        None => Some(invitation.accept()),
    };
    let mapped = file.as_ref().map(|file| match file {
        Ok(file) => Segment::map(Some(file), layout.len, layout.alignment)
            .map_err(|error| error.to_string()),
        Err(error) => Err(error.to_string()),
    });
    let mapped = mapped.transpose();
    let verdicts = gather(comm, u8::from(mapped.is_ok()))?;
    let failed = neighbours.iter().find(|&&rank| verdicts[rank] == 0);
    Ok(mapped.and_then(|segment| {
        failed.map_or(Ok(segment), |rank| Err(format!("rank {rank} could not map it")))
    }))
}

/// This member's segment, with the layout of the parts in it.
fn allocate(comm: &Comm, entries: &[Entry], memory: Memory) -> Result<Result<(Segment, Layout)>> {
    let (me, must_share) = (comm.rank().0 as usize, matches!(memory, Memory::Shared { .. }));
    let is_neighbour = |&rank: &usize| {
        rank == me || (entries[rank].host == entries[me].host && entries[me].host != [0; 16])
    };
    let neighbours: Vec<_> = (0..entries.len()).filter(is_neighbour).collect();
    if must_share && neighbours.len() < entries.len() {
        return Err(Error::new(
            ErrorKind::Sharing,
            "the members of a shared window must all be on one host",
        ));
    }
    let layout = Layout::of(entries, &neighbours);
    match share(comm, &neighbours, &layout)? {
        Ok(Some(segment)) => return Ok(Ok((segment, layout))),
        Ok(None) => {}
        Err(cause) if must_share => {
            return Err(Error::new(
                ErrorKind::Sharing,
                format_args!("cannot share {} bytes for a window: {cause}", layout.len),
            ));
        }
        Err(cause) => {
            note!(Info, "a window of {} bytes on this host is not shared: {cause}", layout.len)
        }
    }
    let layout = Layout::of(entries, &[me]);
    Ok(Segment::private(layout.len, layout.alignment).map(|segment| (segment, layout)))
}

impl Window {
    /// Makes a window. Collective. A displacement at this member counts `unit` bytes.
    ///
    /// # Safety
    /// Memory that is given must stay valid until the window is freed or dropped. Each combiner
    /// must be safe on any bytes.
    pub unsafe fn new(
        comm: &Comm,
        memory: Memory,
        unit: usize,
        combiners: Combiners,
    ) -> Result<Self> {
        comm.check_intra()?;
        let (comm, weft) = (comm.dup()?, comm.weft());
        let (len, alignment, spacing, shares) = match memory {
            Memory::Given(memory) => (memory.len(), 1, 1, false),
            Memory::Dynamic => (0, 1, 1, false),
            Memory::Allocated { len, alignment } => {
                (len, alignment, alignment.max(CACHE_LINE), weft.shares_windows())
            }
            Memory::Shared { len, alignment, is_contiguous } => {
                (len, alignment, if is_contiguous { 0 } else { alignment.max(CACHE_LINE) }, true)
            }
        };
        let host = if shares { weft.host_id() } else { [0; 16] };
        let entries = gather(&comm, Entry { len, unit, spacing, alignment, host })?;
        let mut parts: Box<[_]> =
            entries.iter().map(|&Entry { len, unit, .. }| Part { base: None, len, unit }).collect();
        let (me, is_dynamic) = (comm.rank().0 as usize, matches!(memory, Memory::Dynamic));
        let segment = match memory {
            Memory::Dynamic => Ok(None),
            Memory::Given(memory) => {
                parts[me].base = Some(NonNull::new(memory.cast()).unwrap_or(NonNull::dangling()));
                (parts.len() == 1).then(|| Segment::private(Control::len(1), 1)).transpose()
            }
            _ => allocate(&comm, &entries, memory)?.map(|(segment, layout)| {
                layout
                    .offsets
                    .into_iter()
                    .for_each(|(rank, offset)| parts[rank].base = Some(segment.at(offset)));
                Some(segment)
            }),
        };
        let (segment, mut failure) =
            segment.map_or_else(|error| (None, Some(error)), |segment| (segment, None));
        let is_all_mapped = parts.iter().all(|part| part.base.is_some());
        // SAFETY: the segment begins with zeroed room for that, and lasts as long.
        let control = segment
            .as_ref()
            .filter(|_| is_all_mapped)
            .map(|segment| unsafe { Control::new(segment.at(0), parts.len()) });
        let (epochs, (is_freed, quiet_calls)) = (Epochs::new(parts.len()), Default::default());
        let window = Self {
            comm,
            parts,
            control,
            epochs,
            combiners,
            is_dynamic,
            is_freed,
            quiet_calls,
            _segment: segment,
        };
        window.comm.set_name_as(crate::Purpose::Window, "");
        if window.control.is_none() {
            let memory = window.mapped(window.comm.rank())?.map(|(memory, _)| memory.as_ptr());
            let opened = weft.runtime().with(|worker| {
                // SAFETY: the window has the engine forget its memory before that can go.
                worker.with_windows(|windows, worker| unsafe {
                    windows.open(worker, window.comm.context(), memory, combiners)
                })
            });
            failure = failure.or(opened.err());
        }
        // No member accesses the window before all have opened it.
        let mut first_failed = [0];
        window.comm.allreduce(
            &[if failure.is_some() { me } else { usize::MAX }],
            &mut first_failed,
            Min,
        )?;
        if first_failed == [usize::MAX] {
            return Ok(window);
        }
        window.forget(true);
        Err(failure.unwrap_or_else(|| {
            Error::new(
                ErrorKind::Limit,
                format_args!("rank {} cannot allocate its part of the window", first_failed[0]),
            )
        }))
    }
}
