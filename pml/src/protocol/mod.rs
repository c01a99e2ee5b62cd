//! What ranks say to each other. [`wire`](crate::wire) has the frames.

mod buffered;
mod burst;
mod cancel;
mod credit;
mod incoming;
mod inflow;
mod local;
mod native;
mod outflow;
mod outgoing;
mod parts;
mod receive;
mod replay;
mod send;
mod shelf;

pub(crate) use buffered::Attached;
pub(crate) use burst::Burst;
pub(crate) use credit::{Account, CreditPool};
pub(crate) use inflow::{Inflow, Pull, Pulls};
pub(crate) use native::{MatchBits, NATIVE_MAX_TAG};
pub(crate) use outflow::Outflow;
pub(crate) use outgoing::Outbound;
pub(crate) use parts::Assembly;
pub(crate) use receive::{Arrival, Claimed};
pub(crate) use replay::Replay;
pub(crate) use send::Call;
pub(crate) use shelf::Shelf;

use crate::envelope::{Context, Envelope, Rank, Tag};

/// An envelope, and the rank in the job at its other end.
#[derive(Clone, Copy)]
pub(crate) struct Addressed {
    pub(crate) envelope: Envelope,
    /// `Rank::NULL` or, for a receive, `Rank::ANY` keep their numbers here.
    pub(crate) peer: u32,
}

impl Addressed {
    /// For Weft's own messages among all ranks. They borrow the context of each rank's own
    /// communicator: it has no other member, so a death fails only those that name the dead rank.
    pub(crate) fn among_all(source: Rank, tag: Tag, peer: u32) -> Self {
        Self {
            envelope: Envelope { context: Context(1 << Context::DERIVED_BITS), source, tag },
            peer,
        }
    }
}

/// Registered memory, which holds its request until it is deregistered.
#[derive(Clone, Copy)]
pub(crate) struct Registration {
    pub(crate) module: u8,
    pub(crate) handle: u64,
    pub(crate) slot: u32,
}

/// What a transport's completion belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Token {
    Nothing,
    /// A control frame that holds this request.
    Frame(u32),
    /// A bulk frame that holds this request.
    Bulk(u32),
    /// An entry of [`Pulls`].
    Pull(u32),
    /// A batch that holds this request and those linked from it.
    Batch(u32),
}

impl Token {
    #[inline(always)]
    pub(crate) fn to_bits(self) -> u64 {
        match self {
            Self::Nothing => 0,
            Self::Frame(slot) => 1 << 32 | u64::from(slot),
            Self::Bulk(slot) => 2 << 32 | u64::from(slot),
            Self::Pull(entry) => 3 << 32 | u64::from(entry),
            Self::Batch(slot) => 4 << 32 | u64::from(slot),
        }
    }

    pub(crate) fn from_bits(bits: u64) -> Self {
        match bits >> 32 {
            1 => Self::Frame(bits as u32),
            2 => Self::Bulk(bits as u32),
            3 => Self::Pull(bits as u32),
            4 => Self::Batch(bits as u32),
            _ => Self::Nothing,
        }
    }
}
