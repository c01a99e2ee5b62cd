//! The rules of a barrier that survives deaths. It sends nothing itself.
//!
//! The ranks form a tree under rank 0, and two waves go up and down it. The first shows that all
//! have entered. The second finds whoever died while waiting for that, and releases the rest.
//!
//! A rank reports each step to its contacts: the ranks that it waits for, and any that has
//! reported to it. In place of a lost child it waits for that child's children, and in place of a
//! lost parent for the next ancestor, or else for the lowest rank left. Waits for a subtree lead
//! only to higher ranks and the others only to lower ones, so ranks cannot deadlock even where
//! they disagree on who is lost.

use std::collections::{BTreeMap, BTreeSet};

/// The children of a rank.
const RADIX: u32 = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Step {
    #[default]
    Entered,
    SubtreeEntered,
    AllEntered,
    SubtreeConfirmed,
    Released,
}

/// How far a rank has come.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Report {
    step: Step,
    /// The first death that it has seen or heard of.
    death: Option<String>,
}

impl Report {
    /// A longer account of a death is cut.
    pub(super) const MAX_LEN: usize = 1024;

    pub(super) fn encode(&self) -> Vec<u8> {
        let death = self.death.iter().flat_map(|death| death.bytes());
        [self.step as u8].into_iter().chain(death).take(Self::MAX_LEN).collect()
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        use Step::*;
        let (&step, death) = bytes.split_first()?;
        let steps = [Entered, SubtreeEntered, AllEntered, SubtreeConfirmed, Released];
        let death = (!death.is_empty()).then(|| String::from_utf8_lossy(death).into_owned());
        Some(Self { step: *steps.get(usize::from(step))?, death })
    }
}

#[derive(Default)]
struct Contact {
    heard: Option<Step>,
    told: Option<Step>,
}

pub(super) struct Barrier {
    rank: u32,
    size: u32,
    own: Report,
    contacts: BTreeMap<u32, Contact>,
    lost: BTreeSet<u32>,
}

impl Barrier {
    pub(super) fn enter(rank: u32, size: u32) -> Self {
        let (own, contacts, lost) = Default::default();
        Self { rank, size, own, contacts, lost }
    }

    pub(super) fn hear(&mut self, from: u32, report: Report) {
        self.contacts.entry(from).or_default().heard = Some(report.step);
        self.own.death = self.own.death.take().or(report.death);
        if report.step == Step::Released {
            self.own.step = Step::Released;
        }
    }

    /// Stops waiting for `rank`. Without a `death`, it lives where no transport reaches it.
    pub(super) fn lose(&mut self, rank: u32, death: Option<String>) {
        // Once this rank has confirmed, others may be released and leave. Its contacts stay until
        // it is released too.
        let may_have_left = match self.own.step {
            Step::Released => true,
            Step::SubtreeConfirmed => self.heard(rank).is_none(),
            _ => false,
        };
        if self.lost.insert(rank) && !may_have_left {
            self.own.death = self.own.death.take().or(death);
        }
    }

    /// Takes every step that it can, and gives the ranks that must be sent the `report`.
    pub(super) fn advance(&mut self) -> Vec<u32> {
        if self.own.step != Step::Released {
            let (above, below) = (self.above(), self.below());
            while let Some(step) = self.next_step(above.is_empty(), &below) {
                self.own.step = step;
            }
            for rank in above.into_iter().chain(below) {
                self.contacts.entry(rank).or_default();
            }
        }
        let step = self.own.step;
        let contacts = self.contacts.iter_mut().filter(|(rank, _)| !self.lost.contains(rank));
        contacts
            .filter_map(|(&rank, contact)| {
                (contact.told.replace(step) != Some(step)).then_some(rank)
            })
            .collect()
    }

    pub(super) fn report(&self) -> &Report {
        &self.own
    }

    pub(super) fn death(&self) -> Option<&str> {
        self.own.death.as_deref()
    }

    /// Whether this rank may leave: its contacts know of the release, so none takes that for a death.
    pub(super) fn is_over(&self) -> bool {
        let is_done = |&rank| self.heard(rank) == Some(Step::Released) || self.lost.contains(&rank);
        self.own.step == Step::Released && self.contacts.keys().all(is_done)
    }

    fn heard(&self, rank: u32) -> Option<Step> {
        self.contacts.get(&rank)?.heard
    }

    fn next_step(&self, is_root: bool, below: &[u32]) -> Option<Step> {
        use Step::*;
        let subtree_is = |step| below.iter().all(|&rank| self.heard(rank) >= Some(step));
        let anyone_is = |step| self.contacts.values().any(|contact| contact.heard >= Some(step));
        match self.own.step {
            Entered if subtree_is(SubtreeEntered) => Some(SubtreeEntered),
            SubtreeEntered if is_root && subtree_is(SubtreeEntered) => Some(AllEntered),
            SubtreeEntered if anyone_is(AllEntered) => Some(AllEntered),
            AllEntered if subtree_is(SubtreeConfirmed) => Some(SubtreeConfirmed),
            SubtreeConfirmed if is_root && subtree_is(SubtreeConfirmed) => Some(Released),
            _ => None,
        }
    }

    /// Whom this rank waits for to learn of the whole job: no one, if it is the root.
    fn above(&self) -> Vec<u32> {
        let is_left = |rank: &u32| !self.lost.contains(rank);
        let parent = |rank: &u32| Some(rank.checked_sub(1)? / RADIX);
        if let Some(ancestor) = std::iter::successors(parent(&self.rank), parent).find(is_left) {
            return vec![ancestor];
        }
        // A loss takes seconds to show, and a host takes many ranks with it. So each round tries
        // as many ranks as have been lost before them.
        let lowest = (0..self.rank).find(is_left).unwrap_or(self.rank);
        (lowest..self.rank).take(lowest as usize).filter(is_left).collect()
    }

    /// Whom this rank waits for to learn of its subtree. The root's subtree is the whole job.
    fn below(&self) -> Vec<u32> {
        let mut unseen = vec![if self.above().is_empty() { 0 } else { self.rank }];
        let mut below = Vec::new();
        while let Some(rank) = unseen.pop() {
            if rank == self.rank || self.lost.contains(&rank) {
                let first_child = rank.saturating_mul(RADIX).saturating_add(1);
                unseen.extend((first_child..self.size).take(RADIX as usize));
            } else {
                below.push(rank);
            }
        }
        below
    }
}

#[cfg(test)]
mod tests;
