//! The entries of the provider's address vector, and when each can go.
//!
//! Removing one ends the provider's connection, so it outlasts the last peer that has used it. A
//! process that is met again under another number gets the same.

use crate::{
    connection::Address,
    fabric::{Nic, Target},
};
use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};
use weft_sdk::Whereabouts;

/// The time that a peer's last frames and greetings have to leave.
const GRACE: Duration = Duration::from_secs(1);

struct Entry {
    target: Target,
    peers: usize,
}

/// An entry that no peer uses.
struct Spare {
    since: Instant,
    whereabouts: Whereabouts,
}

/// Both by the provider's name for the other endpoint.
#[derive(Default)]
pub(crate) struct Targets {
    entries: BTreeMap<Vec<u8>, Entry>,
    spares: BTreeMap<Vec<u8>, Spare>,
}

impl Targets {
    /// # Safety
    /// As for [`Nic::target`].
    pub(crate) unsafe fn acquire(&mut self, nic: &mut Nic, name: &[u8]) -> Result<Target, String> {
        self.spares.remove(name);
        self.sweep(nic);
        if let Some(entry) = self.entries.get_mut(name) {
            entry.peers += 1;
            return Ok(entry.target);
        }
        // SAFETY: the caller vouches for the name.
        let target = unsafe { nic.target(name) }?;
        self.entries.insert(name.to_vec(), Entry { target, peers: 1 });
        Ok(target)
    }

    pub(crate) fn release(&mut self, Address { name, whereabouts, .. }: Address) {
        let Some(entry) = self.entries.get_mut(&name) else { return };
        entry.peers -= 1;
        if entry.peers == 0 {
            self.spares.insert(name, Spare { since: Instant::now(), whereabouts });
        }
    }

    /// Removes the entries that can go.
    pub(crate) fn sweep(&mut self, nic: &mut Nic) {
        // Under `shm`, a process that lives would go on using its place in our table.
        let is_shared = nic.facts().is_shared_memory();
        self.spares.retain(|name, it| {
            let can_go =
                if is_shared { it.whereabouts.has_exited() } else { it.since.elapsed() > GRACE };
            if can_go && let Some(entry) = self.entries.remove(name) {
                nic.remove_target(entry.target);
            }
            !can_go
        });
    }
}
