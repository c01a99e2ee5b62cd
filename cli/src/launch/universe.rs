//! `MPI_UNIVERSE_SIZE`: how many ranks a program is told that it may usefully have in all.

use super::Slots;
use anyhow::{Context, Error, Result};
use std::str::FromStr;

/// What the user has asked for, in Hydra's words.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Universe {
    /// The hosts' slots, or else this machine's usable cores.
    #[default]
    System,
    /// The attribute is not set.
    Infinite,
    Ranks(u32),
    /// As `System`, where the slots are known.
    Slots(u32),
}

impl Universe {
    /// For a job on these `hosts`, if any are named.
    pub(crate) fn among(self, hosts: &[Slots]) -> Self {
        match hosts.iter().map(|host| host.all).reduce(u32::saturating_add) {
            Some(slots) if self == Self::System => Self::Slots(slots),
            _ => self,
        }
    }

    /// For a job of so many `ranks`.
    pub(super) fn size(self, ranks: u32, cores: u32) -> Option<u32> {
        match self {
            Self::System => Some(cores.max(ranks)),
            Self::Slots(slots) => Some(slots.max(ranks)),
            Self::Ranks(size) => Some(size),
            Self::Infinite => None,
        }
    }
}

impl FromStr for Universe {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_lowercase().as_str() {
            "system" => Ok(Self::System),
            "infinite" => Ok(Self::Infinite),
            size => (size.parse::<i32>().ok().filter(|&size| size > 0))
                .map(|size| Self::Ranks(size as u32))
                .context("give a number of ranks, system or infinite"),
        }
    }
}
