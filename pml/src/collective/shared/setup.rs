//! When a communicator gets its segment, and how its members agree on that.

use super::{
    super::{Elements, Min, Operation, Schedule, allreduce::allreduce, broadcast},
    area::{Area, Count, Layout},
    steps::Steps,
};
use crate::{
    Comm, Rank,
    logging::note,
    raw::Buffer,
    segment::{Invitation, Segment},
};
use std::{
    io,
    os::fd::OwnedFd,
    sync::{
        OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

/// Making a segment takes as long as some tens of short collectives, so only a communicator that
/// has had this many gets one.
const CALLS_BEFORE: u64 = 16;
/// A process's further communicators use messages.
const MOST_SEGMENTS: usize = 64;

static SEGMENTS: AtomicUsize = AtomicUsize::new(0);

/// The segment of an intracommunicator whose members are all on one host.
#[derive(Default)]
pub(in crate::collective) struct SharedSegment {
    calls: Count,
    area: OnceLock<Area>,
    /// Calls that ended early, after which the members no longer count alike.
    breakdowns: Count,
}

impl SharedSegment {
    #[inline]
    pub(super) fn begin<'a, 's>(
        &'a self,
        s: &'a mut Schedule<'s>,
        comm: &'a Comm,
    ) -> Option<Steps<'a, 's>> {
        assert!(s.is_blocking());
        let area = self.area.get()?;
        s.wait();
        (self.breakdowns.get() == 0).then(|| Steps::new(s, comm, area, &self.breakdowns))
    }

    /// Makes the segment if its time has come. There is one attempt, whose own collectives use messages.
    #[inline]
    pub(in crate::collective) fn count_call(&self, s: &mut Schedule, comm: &Comm) {
        if self.calls.add(1) == CALLS_BEFORE
            && let Some(area) = agree_on_area(s, comm)
        {
            SEGMENTS.fetch_add(1, Relaxed);
            self.area.get_or_init(|| area);
        }
    }
}

impl Drop for SharedSegment {
    fn drop(&mut self) {
        SEGMENTS.fetch_sub(self.area.get().iter().len(), Relaxed);
    }
}

/// Rank 0 makes the segment. It is used only if every member has mapped it.
#[cold]
fn agree_on_area(s: &mut Schedule, comm: &Comm) -> Option<Area> {
    s.wait();
    let (layout, is_leader) = (Layout::new(comm.size()), comm.rank() == Rank(0));
    let is_wanted = may_bypass_transport(comm) && SEGMENTS.load(Relaxed) < MOST_SEGMENTS;
    let made = (is_leader && is_wanted).then(|| Invitation::new(layout.len()));
    let mut invitation = made.iter().flatten().map(|made| made.0).next().unwrap_or_default();
    let bytes = bytemuck::bytes_of_mut(&mut invitation);
    broadcast::broadcast(s, comm, Buffer::bytes(bytes.as_mut_ptr(), bytes.len()), 0);
    s.wait();

    let is_invited = is_wanted && s.is_sound() && invitation != Invitation::default();
    let file = match made {
        Some(made) => Some(made.map(|made| made.1)),
        None => is_invited.then(|| invitation.accept()),
    };
    let map = |file: &io::Result<OwnedFd>| {
        let file = file.as_ref().map_err(ToString::to_string)?;
        Segment::map(Some(file), layout.len(), 1).map_err(|error| error.to_string())
    };
    let explain = |cause: &String| note!(Info, "a communicator shares no segment: {cause}");
    let segment = file.as_ref().and_then(|file| map(file).inspect_err(explain).ok());

    let mut is_mapped = u8::from(segment.is_some());
    let verdict = Elements::dense(&raw mut is_mapped, 1, 1);
    allreduce(s, comm, &Operation::of::<u8, Min>(), verdict, verdict);
    s.wait();
    Some(Area::new(segment.filter(|_| s.is_sound() && is_mapped == 1)?, layout))
}

/// Whoever has chosen a network between these ranks means it. A job's report counts messages, and
/// memcheck would not see a neighbour's stores.
fn may_bypass_transport(comm: &Comm) -> bool {
    let neighbour = comm.group().peer(Rank((comm.rank().0 + 1) % comm.size()));
    !weft_valgrind::is_memcheck()
        && comm.weft().runtime().with(|worker| {
            !worker.is_reported()
                && neighbour.is_some_and(|peer| worker.copies_through_memory(peer))
        })
}
