//! Collective operations, and the making of communicators.
//!
//! Each algorithm is written once, against a [`Schedule`], which either runs its steps as they
//! come or records them in a chain. Each collective has a file, whose entry point asks
//! [`choice`] for an algorithm. Those in [`two_level`] call the entry points again, on views of the
//! communicator. Those in [`shared`] go through a segment that the members on one host share.

mod allgather;
mod allreduce;
mod alltoall;
mod api;
mod barrier;
mod broadcast;
mod butterfly;
mod choice;
mod construct;
mod fold;
mod gather;
mod hosts;
mod inter;
mod memory;
mod operation;
mod pipeline;
mod reduce;
mod reduce_scatter;
mod scan;
mod schedule;
mod scratch;
mod shared;
mod state;
mod tags;
mod tree;
mod two_level;

pub use choice::Algorithms;
pub use construct::PendingComm;
pub use memory::{Blocks, Elements};
pub use operation::{Max, Min, Operation, Product, Reduction, Sum};
pub(crate) use state::{State, View};

use std::mem::MaybeUninit;

use crate::{
    Comm, Context, Error, ErrorKind, Rank, Result, Tag,
    raw::{Buffer, Chain},
};
use memory::Shares;
use schedule::Schedule;

/// Below this many bytes, a message costs more for being a message than for its length.
const SMALL: usize = 4096;

/// Up to this many members, one step that reaches them all beats several steps.
const FEW: u32 = 8;

/// The root of a collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    /// That member; on an intercommunicator, of the remote group.
    Rank(Rank),
    /// On an intercommunicator: this process.
    Here,
    /// On an intercommunicator: another member of the local group.
    Beside,
}

/// A collective operation and its buffers, with MPI's meanings. An `Option` that is `None` means
/// "in place". A buffer that means nothing on this member is not touched. A member that gets more
/// or less than it asked for fails, and so do those whose data passes through it.
#[derive(Clone, Copy)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are MPI's arguments")]
pub enum Collective<'a> {
    Barrier,
    Broadcast {
        buffer: Buffer<'a>,
        root: Root,
    },
    /// Every member gives the same kind of [`Blocks`], even if they are empty.
    Gather {
        send: Option<Buffer<'a>>,
        recv: Blocks<'a>,
        root: Root,
    },
    /// Every member gives the same kind of [`Blocks`], even if they are empty.
    Scatter {
        send: Blocks<'a>,
        recv: Option<Buffer<'a>>,
        root: Root,
    },
    Allgather {
        send: Option<Buffer<'a>>,
        recv: Blocks<'a>,
    },
    Alltoall {
        send: Option<Blocks<'a>>,
        recv: Blocks<'a>,
    },
    /// In all reductions `send` is in place if it has the address `recv`, where the result goes.
    Reduce {
        send: Elements<'a>,
        recv: *mut u8,
        operation: &'a Operation,
        root: Root,
    },
    Allreduce {
        send: Elements<'a>,
        recv: *mut u8,
        operation: &'a Operation,
    },
    /// `counts` gives each member's share; without it the shares are equal.
    ReduceScatter {
        send: Elements<'a>,
        recv: *mut u8,
        operation: &'a Operation,
        counts: Option<&'a [usize]>,
    },
    Scan {
        send: Elements<'a>,
        recv: *mut u8,
        operation: &'a Operation,
        inclusive: bool,
    },
    /// Sends and receives as listed. Messages between the same two members match in order.
    Neighbors {
        send: &'a [(Rank, Buffer<'a>)],
        recv: &'a [(Rank, Buffer<'a>)],
    },
}

impl Collective<'_> {
    /// Performs it, and returns when this member's part is done.
    ///
    /// # Safety
    /// The buffers are valid, and the operation suits their elements.
    #[inline]
    pub unsafe fn run(&self, comm: &Comm) -> Result<()> {
        self.check(comm)?;
        // SAFETY: the caller's.
        unsafe { self.run_with(comm, comm.next_blocking_tag()) }
    }

    #[inline]
    unsafe fn run_with(&self, comm: &Comm, tag: Tag) -> Result<()> {
        crate::inspect::enter_collective(self.name_and_root());
        let mut stack = MaybeUninit::uninit();
        // SAFETY: the caller vouches for the buffers, and the schedule names no other memory.
        let mut schedule = unsafe { Schedule::direct(comm.weft(), tag, &mut stack) };
        self.plan(&mut schedule, comm);
        schedule.finish()
    }

    /// For `weft inspect`. The groups of an intercommunicator name their root differently.
    #[inline(always)]
    fn name_and_root(&self) -> (&'static str, Option<u32>) {
        let rank = |root| if let Root::Rank(Rank(rank)) = root { Some(rank) } else { None };
        match *self {
            Self::Barrier => ("barrier", None),
            Self::Broadcast { root, .. } => ("broadcast", rank(root)),
            Self::Gather { root, .. } => ("gather", rank(root)),
            Self::Scatter { root, .. } => ("scatter", rank(root)),
            Self::Allgather { .. } => ("allgather", None),
            Self::Alltoall { .. } => ("alltoall", None),
            Self::Reduce { root, .. } => ("reduce", rank(root)),
            Self::Allreduce { .. } => ("allreduce", None),
            Self::ReduceScatter { .. } => ("reduce-scatter", None),
            Self::Scan { .. } => ("scan", None),
            Self::Neighbors { .. } => ("neighbour exchange", None),
        }
    }

    /// Records it as a chain, to be started once. Recording takes its place in the order of the
    /// communicator's collectives.
    pub fn record(&self, comm: &Comm) -> Result<Chain> {
        self.check(comm)?;
        self.record_with(comm, comm.next_non_blocking_tag()?, comm.context())
    }

    /// As [`record`](Self::record), for a chain that is kept, and started any number of times.
    pub fn record_persistent(&self, comm: &Comm) -> Result<Chain> {
        self.check(comm)?;
        let (carrier, tag) = comm.next_persistent_tag()?;
        self.record_with(&carrier, tag, comm.context())
    }

    /// Its messages travel on `comm`, and its status names `context`.
    fn record_with(&self, comm: &Comm, tag: Tag, context: Context) -> Result<Chain> {
        let mut chain = Chain::of_collective(context, tag);
        let mut schedule = Schedule::recording(comm.weft(), tag, &mut chain);
        self.plan(&mut schedule, comm);
        schedule.finish()?;
        drop(schedule);
        Ok(chain)
    }

    #[inline]
    fn check(&self, comm: &Comm) -> Result<()> {
        let (inter, peers) = (comm.is_inter(), comm.remote_size());
        let is_root = |root| match root {
            Root::Rank(rank) if rank.0 < peers => Ok(!inter && rank == comm.rank()),
            Root::Here | Root::Beside if inter => Ok(root == Root::Here),
            _ => Err(bad_root(root, peers)),
        };
        let in_place = |used: bool, allowed: bool| match used && (inter || !allowed) {
            true => Err(Error::new(ErrorKind::Buffer, "this member cannot work in place")),
            false => Ok(()),
        };
        match *self {
            Self::Broadcast { root, .. } | Self::Reduce { root, .. } => is_root(root).map(drop),
            Self::Gather { send: own, recv: all, root }
            | Self::Scatter { recv: own, send: all, root } => {
                in_place(own.is_none(), is_root(root)?)?;
                if is_root(root)? { all.check(peers) } else { Ok(()) }
            }
            Self::Allgather { send, recv } => in_place(send.is_none(), true).and(recv.check(peers)),
            Self::Alltoall { send, recv } => {
                in_place(send.is_none(), true)?;
                send.unwrap_or(recv).check(peers).and(recv.check(peers))
            }
            Self::ReduceScatter { send, counts, .. } => {
                reduce_scatter::check_shares(send.count, counts, comm.size())
            }
            Self::Scan { .. } | Self::Neighbors { .. } if inter => Err(Error::new(
                ErrorKind::Communicator,
                "this collective is not defined on an intercommunicator",
            )),
            _ => Ok(()),
        }
    }

    #[inline]
    fn plan(&self, s: &mut Schedule, comm: &Comm) {
        if comm.is_inter() {
            return inter::plan(s, comm, self);
        }
        let rank = |root| match root {
            Root::Rank(Rank(rank)) => rank,
            _ => unreachable!("the root was checked"),
        };
        match *self {
            Self::Barrier => barrier::barrier(s, comm),
            Self::Broadcast { buffer, root } => broadcast::broadcast(s, comm, buffer, rank(root)),
            Self::Gather { send, recv, root } => gather::gather(s, comm, send, recv, rank(root)),
            Self::Scatter { send, recv, root } => gather::scatter(s, comm, send, recv, rank(root)),
            Self::Allgather { send, recv } => allgather::allgather(s, comm, send, recv),
            Self::Alltoall { send, recv } => alltoall::alltoall(s, comm, send, recv),
            Self::Reduce { send, recv, operation, root } => {
                reduce::reduce(s, comm, operation, send, send.at(recv), rank(root));
            }
            Self::Allreduce { send, recv, operation } => {
                allreduce::allreduce(s, comm, operation, send, send.at(recv));
            }
            Self::ReduceScatter { send, recv, operation, counts } => {
                reduce_scatter::reduce_scatter(s, comm, operation, send, recv, counts);
            }
            Self::Scan { send, recv, operation, inclusive } => {
                scan::scan(s, comm, operation, send, send.at(recv), inclusive);
            }
            Self::Neighbors { send, recv } => {
                recv.iter().for_each(|&(Rank(from), buffer)| s.recv(comm, buffer, from));
                send.iter().for_each(|&(Rank(to), buffer)| s.send(comm, buffer, to));
            }
        }
    }
}

#[cold]
fn bad_root(root: Root, peers: u32) -> Error {
    let message = match root {
        Root::Rank(rank) => format!("root {rank} is not one of the {peers} ranks"),
        _ => "the root of an intracommunicator must be given by its rank".to_owned(),
    };
    Error::new(ErrorKind::Root, message)
}

/// The member `steps` places after `rank` among `size`, going round. `steps` is at most `size`.
#[inline]
fn after(rank: u32, steps: u32, size: u32) -> u32 {
    if steps >= size - rank { steps - (size - rank) } else { rank + steps }
}

/// The member `steps` places before `rank`.
#[inline]
fn before(rank: u32, steps: u32, size: u32) -> u32 {
    after(rank, size - steps, size)
}

/// The powers of `radix` below `size`.
fn powers(radix: u32, size: u32) -> impl Iterator<Item = u32> {
    std::iter::successors(Some(1), move |power| radix.checked_mul(*power))
        .take_while(move |&power| power < size)
}

/// The multiples of `power` that are below `size`, and that one digit of `radix` can count.
fn multiples(power: u32, radix: u32, size: u32) -> impl Iterator<Item = u32> + Clone {
    (1..radix.min(size.div_ceil(power))).map(move |digit| digit * power)
}
