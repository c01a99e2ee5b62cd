//! Blocking collectives within a host, through a segment that the communicator shares.
//!
//! A member writes its data to the segment once, and the others copy or reduce straight out of it.
//! Each call opens with a meeting, in which the members find out whether they agree on it.

mod area;
mod copy;
mod reduce;
mod setup;
mod steps;

pub(super) use area::{MOST_MEMBERS, SHORT};
pub(super) use setup::SharedSegment;

use super::{Elements, Schedule};
use crate::Comm;
use steps::Steps;

/// Begins a blocking collective, unless the communicator has no segment. All members
/// find the same, as long as none has failed.
#[inline]
pub(super) fn begin<'a, 's>(s: &'a mut Schedule<'s>, comm: &'a Comm) -> Option<Steps<'a, 's>> {
    comm.state().segment.begin(s, comm)
}

/// The same for a reduction, unless one of its elements would not fit.
#[inline]
pub(super) fn begin_reduction<'a, 's>(
    s: &'a mut Schedule<'s>,
    comm: &'a Comm,
    elements: Elements<'_>,
) -> Option<Steps<'a, 's>> {
    let fits = elements.len() == 0 || elements.size() <= reduce::LARGEST_ELEMENT;
    if fits { begin(s, comm) } else { None }
}
