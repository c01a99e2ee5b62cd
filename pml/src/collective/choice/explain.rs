//! What would be chosen at each length, for `weft explain`.

use super::{Call, by_hosts, by_thresholds, may_share, needs_no_hosts, suits_segment};
use crate::{
    Comm, Result,
    loader::{Algorithm, CollectiveKind, Rule},
};
use serde::{Deserialize, Serialize};
use std::{fmt, io::Write};

/// Longer calls are not looked at, unless the configuration names their length.
const LONGEST: usize = 1 << 30;

/// The algorithms of a communicator's blocking collectives, for commutative operations and even blocks that
/// are not in place. It displays as the report that `pml.explain` prints.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Algorithms {
    /// The number of members.
    pub ranks: u32,
    /// The number of their hosts.
    pub hosts: u32,
    /// Whether they are known to outnumber the cores.
    pub share_cores: bool,
    /// One for each collective.
    pub choices: Vec<Choices>,
}

/// The algorithms of one collective.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Choices {
    /// Its key in `[collective]`.
    pub collective: String,
    /// By ascending length, as that key would take them.
    pub algorithms: Vec<String>,
    /// The configured algorithms that cannot serve these calls.
    pub passed_over: Vec<String>,
}

impl Algorithms {
    /// Those of an intracommunicator. This talks to no member.
    pub fn of(comm: &Comm) -> Result<Self> {
        comm.check_intra()?;
        Ok(Self {
            ranks: comm.size(),
            hosts: comm.hosts()?.shape.hosts,
            share_cores: comm.is_oversubscribed(),
            choices: CollectiveKind::ALL
                .iter()
                .map(|&it| choices(comm, it))
                .collect::<Result<_>>()?,
        })
    }

    /// Writes them to standard error, if that is open, in one piece.
    pub(crate) fn print(&self) {
        let _ = std::io::stderr().write_all(self.to_string().as_bytes());
    }
}

fn choices(comm: &Comm, kind: CollectiveKind) -> Result<Choices> {
    let rules = comm.weft().algorithms();
    let chosen = |len| -> Result<Rule> {
        let call = Call::new(kind, len);
        if may_share(comm) && suits_segment(comm, call) {
            return Ok(Rule { algorithm: Some(Algorithm::Shared), ..Rule::AUTO });
        }
        let choice =
            if needs_no_hosts(comm) { by_thresholds(comm, call) } else { by_hosts(comm, call)? };
        let radix = Some(choice.radix).filter(|&radix| radix > 0);
        Ok(Rule { algorithm: Some(choice.algorithm), radix, ..Rule::AUTO })
    };
    // The choice changes at most once between two of these.
    let steps = std::iter::successors(Some(1), |&len| {
        Some(Call::new(kind, len + 1).rounded().len).filter(|&next| next <= LONGEST)
    });
    let limits = rules.limits().filter_map(|limit| Some([limit, limit.checked_add(1)?]));
    let mut lengths: Vec<_> = steps.chain(limits.flatten()).chain([0]).collect();
    lengths.retain(|&len| len == 0 || kind != CollectiveKind::Barrier);
    lengths.sort_unstable();

    let (mut algorithms, mut passed_over) = (Vec::new(), Vec::new());
    let (mut current, mut same) = (chosen(0)?, 0);
    for len in lengths {
        let (next, mut other) = (chosen(len)?, len);
        while next != current && other - same > 1 {
            let middle = same.midpoint(other);
            *if chosen(middle)? == current { &mut same } else { &mut other } = middle;
        }
        algorithms.extend((next != current).then(|| Rule { up_to: same, ..current }.to_string()));
        (current, same) = (next, len);
        let wanted = rules.of(kind, len).algorithm.filter(|&it| Some(it) != next.algorithm);
        passed_over.extend(wanted.map(|algorithm| algorithm.name().to_owned()));
    }
    algorithms.push(current.to_string());
    passed_over.dedup();
    Ok(Choices { collective: kind.name().to_owned(), algorithms, passed_over })
}

impl fmt::Display for Algorithms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.ranks == 1 {
            return Ok(());
        }
        write!(f, "collectives of {} ranks on ", self.ranks)?;
        match self.hosts {
            1 if self.share_cores => writeln!(f, "one host, whose cores they share:")?,
            1 => writeln!(f, "one host:")?,
            hosts => writeln!(f, "{hosts} hosts:")?,
        }
        for Choices { collective, algorithms, passed_over } in &self.choices {
            writeln!(f, "  {collective}: {}", algorithms.join(", "))?;
            for algorithm in passed_over {
                writeln!(
                    f,
                    "    not {algorithm}: it cannot serve ranks that are placed like these"
                )?;
            }
        }
        Ok(())
    }
}
