//! How one rank reaches all the others, for `weft explain`.

use crate::{Candidate, Comm, Rank, Result, Route, Weft};
use serde::{Deserialize, Serialize};
use std::{fmt, io::Write};

/// One rank's routes. It displays as the report that `pml.explain` prints.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Routes {
    /// The rank that sends.
    pub rank: u32,
    /// Its peers, with those that it reaches alike together.
    pub groups: Vec<RouteGroup>,
}

/// Peers that share a route.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RouteGroup {
    /// Their ranks, ascending.
    pub peers: Vec<u32>,
    /// What won, and why each other way lost.
    #[serde(flatten)]
    pub route: Route,
}

impl Routes {
    /// Asks for the route from `weft`'s rank to every other. This connects to none.
    pub fn of(weft: &Weft) -> Result<Self> {
        Self::to_members(&weft.world())
    }

    /// The same, to those that `comm` sends to, by their ranks in it.
    fn to_members(comm: &Comm) -> Result<Self> {
        let rank = comm.weft().rank().0;
        let mut groups: Vec<RouteGroup> = Vec::new();
        let mut places = hashbrown::HashMap::new();
        for peer in (0..comm.remote_size()).filter(|&peer| comm.is_inter() || peer != rank) {
            let route = comm.route(Rank(peer))?;
            let place = *places.entry(route.clone()).or_insert(groups.len());
            if place == groups.len() {
                groups.push(RouteGroup { peers: Vec::new(), route });
            }
            groups[place].peers.push(peer);
        }
        Ok(Self { rank, groups })
    }

    /// Writes them to standard error, if that is open, in one piece.
    pub(crate) fn print(&self) {
        let _ = std::io::stderr().write_all(self.to_string().as_bytes());
    }

    /// The same for an intercommunicator's routes to another job.
    pub(crate) fn print_to_other_job(comm: &Comm) {
        let Ok(Self { rank, groups }) = Self::to_members(comm) else { return };
        let mut text = String::new();
        for RouteGroup { peers, route } in groups {
            let pair = format!("rank {rank} to the other job's {}", name_ranks(&peers));
            let _ = route.describe(&mut text, &pair);
        }
        let _ = std::io::stderr().write_all(text.as_bytes());
    }
}

impl fmt::Display for Routes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.groups.is_empty() {
            return writeln!(
                f,
                "rank {} has no peer, and reaches itself with no transport",
                self.rank
            );
        }
        for RouteGroup { peers, route } in &self.groups {
            // Every line names the pair, since the lines of several ranks may interleave.
            route.describe(f, &format!("rank {} to {}", self.rank, name_ranks(peers)))?;
        }
        Ok(())
    }
}

impl Route {
    /// Writes a line for the winner and one for each loser, all beginning with `pair`.
    #[doc(hidden)]
    pub fn describe(&self, out: &mut impl fmt::Write, pair: &str) -> fmt::Result {
        let used = self.candidates.iter().filter(|it| it.lost_because.is_none());
        let (first, wide): (Vec<_>, Vec<_>) = used.partition(|it| it.only_above.is_none());
        let rails = |used: &[&Candidate]| {
            used.iter().map(|it| it.module.as_str()).collect::<Vec<_>>().join(", ")
        };
        match self.transport() {
            Some(transport) => writeln!(out, "{pair}: {transport} on {}", rails(&first))?,
            None => writeln!(out, "{pair}: no transport reaches")?,
        }
        if let Some(Candidate { transport, only_above: Some(len), .. }) = wide.first() {
            writeln!(out, "{pair}:   and {transport} on {}, above {len} bytes", rails(&wide))?;
        }
        for lost in &self.candidates {
            let Some(why) = &lost.lost_because else { continue };
            let on = if lost.module.is_empty() { "" } else { " on " };
            writeln!(out, "{pair}:   not {}{on}{}: {why}", lost.transport, lost.module)?;
        }
        Ok(())
    }
}

/// Names ascending ranks: `rank 3`, or `ranks 0-2,5`.
pub fn name_ranks(ranks: &[u32]) -> String {
    let runs = ranks.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    let noun = if ranks.len() == 1 { "rank" } else { "ranks" };
    format!("{noun} {}", runs.collect::<Vec<_>>().join(","))
}
