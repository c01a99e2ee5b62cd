//! Which ranks are aggregators.

use std::collections::HashMap;

use weft_pml::{Comm, Rank};

use crate::{Result, hints::Hints};

/// How many ranks of each host aggregate, unless a hint says otherwise.
const PER_HOST: usize = 2;

pub(crate) struct Placement {
    /// The first rank of each host, then the second of each, and so on.
    ranks: Vec<Rank>,
    usual: usize,
}

impl Placement {
    /// Collective.
    pub(crate) fn new(comm: &Comm) -> Result<Self> {
        let mut hosts = vec![[0; 16]; comm.size() as usize];
        comm.allgather(&[comm.weft().host_id()], &mut hosts)?;
        let mut seen = HashMap::new();
        let place = |host| *seen.entry(host).and_modify(|place| *place += 1).or_insert(0);
        let mut places: Vec<(usize, u32)> = hosts.into_iter().map(place).zip(0..).collect();
        places.sort_unstable();
        let usual = places.partition_point(|&(place, _)| place < PER_HOST);
        Ok(Self { ranks: places.into_iter().map(|(_, rank)| Rank(rank)).collect(), usual })
    }

    pub(crate) fn aggregators(&self, hints: &Hints) -> &[Rank] {
        &self.ranks[..hints.aggregators().unwrap_or(self.usual).min(self.ranks.len())]
    }
}
