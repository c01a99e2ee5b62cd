//! A cache of registrations, which the kernel tells when one of them goes stale.

mod mappings;
mod monitor;
#[cfg(test)]
mod tests;

use mappings::Mappings;
use monitor::Changes;
use slab::Slab;
use std::{collections::BTreeMap, ops::Range};
use weft_abi::raw::ACCESS_LOCAL;

/// The most registrations that are kept.
const MOST_ENTRIES: usize = 4096;

struct Entry<R> {
    registration: R,
    key: Key,
    users: u32,
    /// It is in the index, and stays when its last user has gone.
    is_cached: bool,
    last_used: u64,
}

/// A start, an end and the `ACCESS_` flags.
type Key = (usize, usize, u32);

/// Keeps each `R`, which pins memory until it is dropped, for the next transfer from the same
/// buffer. It hooks no allocator: `userfaultfd` reports what is unmapped, moved or discarded.
///
/// Only private, anonymous, writable memory can be watched. Any other is registered for each use,
/// as is all memory before Linux 5.11 or where `userfaultfd` is forbidden. Pinned pages must stay
/// with the parent at a `fork`, as they do since Linux 5.12: where they do not, give no budget.
pub struct RegistrationCache<R> {
    entries: Slab<Entry<R>>,
    index: BTreeMap<Key, usize>,
    /// No cached entry is longer, which bounds a search.
    longest: usize,
    budget: usize,
    cached_bytes: usize,
    uses: u64,
    /// There from the first use on, if memory can be watched.
    changes: Option<Changes>,
    mappings: Mappings,
}

impl<R> RegistrationCache<R> {
    /// One that keeps up to `budget` bytes registered, and drops the least recently used first.
    pub fn new(budget: usize) -> Self {
        let (entries, index, mappings) = Default::default();
        Self {
            entries,
            index,
            longest: 0,
            budget,
            cached_bytes: 0,
            uses: 0,
            changes: None,
            mappings,
        }
    }

    /// Gives the handle of a registration that covers these addresses with at least this access.
    /// If none is kept, `register` makes one, for the `ACCESS_` flags that it is given.
    pub fn acquire<E>(
        &mut self,
        memory: Range<usize>,
        access: u32,
        mut register: impl FnMut(u32) -> Result<R, E>,
    ) -> Result<usize, E> {
        self.uses += 1;
        let may_cache = (1..=self.budget).contains(&memory.len()) && self.catch_up();
        if let Some(handle) = may_cache.then(|| self.find(&memory, access)).flatten() {
            let entry = &mut self.entries[handle];
            (entry.users, entry.last_used) = (entry.users + 1, self.uses);
            return Ok(handle);
        }
        // Watching comes first, so that no change is missed.
        let is_watched =
            may_cache && self.changes.as_ref().is_some_and(|it| self.mappings.watch(it, &memory));
        let has_room = is_watched && self.make_room(memory.len());
        // A page that is pinned only for reading may be shared, and is left behind at the next write.
        let kept = has_room.then(|| register(access | ACCESS_LOCAL).ok()).flatten();
        let is_cached = kept.is_some();
        // The memory may have been made read-only, or else too much is pinned.
        let registration = kept.map_or_else(|| register(access), Ok).or_else(|error| {
            let evicted = std::iter::from_fn(|| self.evict_oldest()).count();
            if evicted == 0 { Err(error) } else { register(access) }
        })?;
        let access = if is_cached { access | ACCESS_LOCAL } else { access };
        let key = (memory.start, memory.end, access);
        let handle = self.entries.insert(Entry {
            registration,
            key,
            users: 1,
            is_cached,
            last_used: self.uses,
        });
        if is_cached {
            self.index.insert(key, handle);
            self.cached_bytes += memory.len();
            self.longest = self.longest.max(memory.len());
        }
        Ok(handle)
    }

    /// The registration that `acquire` gave.
    #[inline]
    pub fn get(&self, handle: usize) -> Option<&R> {
        self.entries.get(handle).map(|entry| &entry.registration)
    }

    /// Ends one use.
    pub fn release(&mut self, handle: usize) {
        let Some(entry) = self.entries.get_mut(handle) else { return };
        entry.users = entry.users.saturating_sub(1);
        if entry.users == 0 && !entry.is_cached {
            self.entries.remove(handle);
        }
    }

    /// Unpins the memory that the program has given back. With none, it costs one load.
    pub fn tidy(&mut self) {
        while let Some(changed) = self.changes.as_mut().and_then(Changes::take) {
            self.mappings.forget(&changed);
            let stale: Vec<_> =
                self.near(&changed).filter(|&((_, end, _), _)| end > changed.start).collect();
            stale.into_iter().for_each(|(_, handle)| self.evict(handle));
        }
    }

    /// Whether every change so far has been taken in, so that the index can be trusted.
    fn catch_up(&mut self) -> bool {
        if self.changes.is_none() {
            self.changes = Changes::subscribe();
        }
        let is_settled = self.changes.as_ref().is_some_and(Changes::settle);
        self.tidy();
        is_settled
    }

    /// The entries that begin where they could overlap `memory`.
    fn near(
        &self,
        memory: &Range<usize>,
    ) -> impl DoubleEndedIterator<Item = (Key, usize)> + use<'_, R> {
        let starts = (memory.start.saturating_sub(self.longest), 0, 0)..(memory.end, 0, 0);
        self.index.range(starts).map(|(&key, &handle)| (key, handle))
    }

    fn find(&self, memory: &Range<usize>, wanted: u32) -> Option<usize> {
        let covers = |&((start, end, access), _): &(Key, usize)| {
            start <= memory.start && end >= memory.end && access & wanted == wanted
        };
        self.near(memory).rfind(covers).map(|(_, handle)| handle)
    }

    fn make_room(&mut self, len: usize) -> bool {
        while self.cached_bytes + len > self.budget || self.index.len() >= MOST_ENTRIES {
            if self.evict_oldest().is_none() {
                return false;
            }
        }
        true
    }

    fn evict_oldest(&mut self) -> Option<()> {
        let idle = self.entries.iter().filter(|(_, entry)| entry.users == 0);
        let (oldest, _) = idle.min_by_key(|(_, entry)| entry.last_used)?;
        self.evict(oldest);
        Some(())
    }

    fn evict(&mut self, handle: usize) {
        let entry = &mut self.entries[handle];
        entry.is_cached = false;
        self.index.remove(&entry.key);
        self.cached_bytes -= entry.key.1 - entry.key.0;
        if entry.users == 0 {
            self.entries.remove(handle);
        }
    }
}
