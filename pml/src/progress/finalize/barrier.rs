//! The rules of a barrier that survives deaths. It sends nothing itself.
//!
//! The ranks form a [`Tree`], and two waves go up and down it. The first shows that all
//! have entered. The second finds whoever died while waiting for that, and releases the rest.
//!
//! A rank reports each step to its contacts: the ranks that it waits for, and any that has
//! reported to it. Waits for a subtree lead only to higher ranks and the others only to lower ones,
//! so ranks cannot deadlock even where they disagree on who is lost.

use crate::routing::Tree;
use std::collections::BTreeMap;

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
    tree: Tree,
    own: Report,
    contacts: BTreeMap<u32, Contact>,
}

impl Barrier {
    pub(super) fn enter(rank: u32, size: u32) -> Self {
        Self { tree: Tree::new(rank, size), own: Report::default(), contacts: BTreeMap::new() }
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
        if self.tree.lose(rank) && !may_have_left {
            self.own.death = self.own.death.take().or(death);
        }
    }

    /// Takes every step that it can, and gives the ranks that must be sent the `report`.
    pub(super) fn advance(&mut self) -> Vec<u32> {
        if self.own.step != Step::Released {
            let (above, below) = (self.tree.above(), self.tree.below());
            while let Some(step) = self.next_step(above.is_empty(), &below) {
                self.own.step = step;
            }
            for rank in above.into_iter().chain(below) {
                self.contacts.entry(rank).or_default();
            }
        }
        let step = self.own.step;
        let contacts = self.contacts.iter_mut().filter(|&(&rank, _)| !self.tree.has_lost(rank));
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
        let is_done = |&rank| self.heard(rank) == Some(Step::Released) || self.tree.has_lost(rank);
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
}

#[cfg(test)]
mod tests;
