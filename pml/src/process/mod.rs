//! The processes that this one knows: their ids, addresses, groups, contexts and failures.

mod bootstrap;
mod communicators;
mod contexts;
mod failures;
mod group;
mod image;
mod later;
mod peer;
mod tree;

#[cfg(fuzzing)]
pub use bootstrap::fuzz;
pub use bootstrap::{
    AddressRecord, Directory, Event, Launcher, Placement, PmiLine, Rating, Ratings, RecordTable,
};
pub use bootstrap::{FoundProgram, Program, Seat, SpawnChannel, SpawnOrders, Spawned};
pub use bootstrap::{abort_status, is_host_name, is_runnable};
pub(crate) use communicators::{Communicators, Members};
pub(crate) use contexts::Contexts;
pub(crate) use failures::Failures;
pub use group::Group;
pub(crate) use image::own_file;
pub(crate) use later::{Block, LaterPeers, Name, number_in_block};
pub(crate) use peer::{Addressed, Label, PeerId, PeerMap, Roster};
pub(crate) use tree::Tree;
