//! Times collectives on machines that we do not have, by the LogGP model.
//!
//! [`Engines`] are real ranks over a transport that keeps simulated time. They either run a
//! collective, or only record it, which `replay` then times at a fraction of the cost.
//! [`textbook`] replays the literature's algorithms, and uses nothing of Weft's.

mod engines;
mod replay;
pub mod textbook;
mod timeline;
mod transport;

pub use engines::Engines;

/// Picoseconds.
pub type Time = u64;

const NANOSECOND: Time = 1000;

/// What a message costs. Copying and combining within a rank are free.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    /// On the wire.
    pub latency: Time,
    /// Of the sender's processor, and again of the receiver's.
    pub overhead: Time,
    /// Of the link, at each end, for each message.
    pub gap: Time,
    /// The same for each byte.
    pub per_byte: Time,
}

impl Link {
    const fn new([latency, overhead, gap]: [Time; 3], megabytes_a_second: u64) -> Self {
        Self {
            latency: latency * NANOSECOND,
            overhead: overhead * NANOSECOND,
            gap: gap * NANOSECOND,
            per_byte: 1_000_000 / megabytes_a_second,
        }
    }

    /// Within a host, where each rank has a link of its own.
    pub const MEMORY: Self = Self::new([100, 50, 5], 20_000);
    /// 100 Gbit/s, past the kernel.
    pub const RDMA: Self = Self::new([1500, 250, 10], 12_500);
    /// 10 Gbit/s, through the kernel.
    pub const ETHERNET: Self = Self::new([10_000, 2500, 100], 1250);

    fn occupied(self, len: usize) -> Time {
        self.gap + len as Time * self.per_byte
    }

    /// One message, with nothing in its way.
    fn hop(self, len: usize) -> Time {
        self.latency + 2 * self.overhead + self.occupied(len)
    }
}

/// Hosts that each have a range of ranks and one link, to a switch that holds nothing up.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    /// A multiple of `per_host`.
    pub ranks: u32,
    /// The ranks of each host.
    pub per_host: u32,
    /// Between hosts.
    pub network: Link,
}

impl Machine {
    fn hosts(self) -> u32 {
        self.ranks / self.per_host
    }

    fn host_of(self, rank: u32) -> u32 {
        rank / self.per_host
    }
}

/// A collective whose root, if it has one, is rank 0, and whose operation is commutative.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "they are MPI's")]
pub enum Kind {
    Barrier,
    Broadcast,
    Reduce,
    Allreduce,
    Scan,
    ReduceScatter,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
}

impl Kind {
    /// Every one.
    pub const ALL: [Self; 10] = [
        Self::Barrier,
        Self::Broadcast,
        Self::Reduce,
        Self::Allreduce,
        Self::Scan,
        Self::ReduceScatter,
        Self::Gather,
        Self::Scatter,
        Self::Allgather,
        Self::Alltoall,
    ];

    /// The greatest length that is tried: that of the data, or of a block where each rank has one.
    pub fn longest(self) -> usize {
        match self {
            Self::Barrier => 8,
            Self::Broadcast | Self::Reduce | Self::Allreduce | Self::Scan => 16 << 20,
            _ => 256 << 10,
        }
    }
}
