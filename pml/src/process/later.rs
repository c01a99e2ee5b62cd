//! The processes of other jobs that this one has met.
//!
//! Each has a number from the job's size up, which transports know it by. The numbers of one meeting
//! come from one block, which is used again only when no peer and no group has any of them.

use super::{Group, PeerId};
use crate::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
};

/// Numbers end here. A process takes two, so that the two ends of a link never have the same.
const MOST_NUMBERS: u32 = 1 << 25;

/// A process, whatever its job. All processes order names alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Name {
    pub(crate) job: u64,
    pub(crate) rank: u32,
}

/// Numbers that are taken for as long as it lives.
#[derive(Debug)]
pub(crate) struct Block(Range<u32>);

impl Block {
    /// Even.
    pub(crate) fn first(&self) -> u32 {
        self.0.start
    }
}

/// The number that one side of a meeting, whose block begins at `first`, has for the other's `rank`.
pub(crate) fn number_in_block(first: u32, rank: u32, is_first_side: bool) -> u32 {
    first.wrapping_add(2 * rank + u32::from(is_first_side))
}

pub(crate) struct LaterPeers {
    job_size: u32,
    book: Mutex<Book>,
}

#[derive(Default)]
struct Book {
    names: BTreeMap<PeerId, (Name, Arc<Block>)>,
    /// Those that have neither failed nor left.
    live: BTreeMap<Name, PeerId>,
    /// By its first number, each block's end.
    blocks: BTreeMap<u32, (u32, Weak<Block>)>,
}

impl LaterPeers {
    pub(super) fn new(job_size: u32) -> Self {
        Self { job_size, book: Mutex::default() }
    }

    fn book(&self) -> MutexGuard<'_, Book> {
        self.book.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The lowest free numbers for so many processes.
    pub(crate) fn reserve(&self, processes: usize) -> Result<Arc<Block>> {
        let (mut book, len) = (self.book(), 2 * processes as u64);
        book.blocks.retain(|_, (_, block)| block.strong_count() != 0);
        let mut first = self.job_size.next_multiple_of(2);
        for (&start, &(end, _)) in &book.blocks {
            if u64::from(start - first) >= len {
                break;
            }
            first = end;
        }
        if u64::from(first) + len > MOST_NUMBERS.into() {
            let message = format_args!(
                "a process can be connected to {} others; disconnect some, and free their groups",
                MOST_NUMBERS / 2
            );
            return Err(Error::new(ErrorKind::Limit, message));
        }
        let block = Arc::new(Block(first..first + len as u32));
        book.blocks.insert(first, (block.0.end, Arc::downgrade(&block)));
        Ok(block)
    }

    pub(crate) fn insert(&self, peer: PeerId, name: Name, block: &Arc<Block>) {
        let mut book = self.book();
        book.names.insert(peer, (name, block.clone()));
        book.live.insert(name, peer);
    }

    /// A peer has failed or left. If it is met again, it is a new one.
    pub(crate) fn note_end(&self, peer: PeerId) {
        let mut book = self.book();
        let name = book.names.get(&peer).map(|entry| entry.0);
        if let Some(name) = name.filter(|name| book.live.get(name) == Some(&peer)) {
            book.live.remove(&name);
        }
    }

    pub(super) fn remove(&self, peer: PeerId) {
        self.book().names.remove(&peer);
    }

    pub(crate) fn name(&self, peer: PeerId) -> Option<Name> {
        self.book().names.get(&peer).map(|entry| entry.0)
    }

    /// The peer of that name, unless it has failed or left.
    pub(crate) fn find(&self, name: Name) -> Option<PeerId> {
        self.book().live.get(&name).copied()
    }

    pub(crate) fn all(&self) -> Vec<(PeerId, Name)> {
        self.book().names.iter().map(|(&peer, entry)| (peer, entry.0)).collect()
    }

    /// The same group, which now keeps its members' numbers from being used again.
    pub(crate) fn pin(&self, group: Group) -> Group {
        let book = self.book();
        if book.blocks.is_empty() {
            return group;
        }
        let block_of = |number| book.blocks.range(..=number).next_back();
        let later = group.iter().filter(|&number| number >= self.job_size);
        let blocks: BTreeMap<_, _> = later.filter_map(block_of).collect();
        let blocks = blocks.into_values().filter_map(|(_, block)| block.upgrade()).collect();
        group.keeping(blocks)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_used_again_only_when_no_group_has_them() {
        let later = LaterPeers::new(3);
        let [one, two] = [2, 1].map(|processes| later.reserve(processes).unwrap());
        assert_eq!((one.0.clone(), two.0.clone()), (4..8, 8..10));
        let group = later.pin(Group::from_world_ranks(vec![0, 7]));
        drop(one);
        assert_eq!(later.reserve(1).unwrap().first(), 10);
        drop(group);
        assert_eq!(later.reserve(3).unwrap().first(), 10);
        assert_eq!(later.reserve(2).unwrap().first(), 4);
        assert_eq!(later.reserve(1 << 24).unwrap_err().kind(), ErrorKind::Limit);
    }
}
