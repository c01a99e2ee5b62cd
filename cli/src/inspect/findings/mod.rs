//! Reads the ranks' snapshots together, for the usual causes of a hang.

mod collectives;
mod graph;
mod offers;
#[cfg(test)]
mod tests;

use super::{ask::Rank, words};
use graph::WaitGraph;
use offers::Offers;
use std::collections::BTreeMap;
use weft_pml::Snapshot;

/// Of cycles, of collectives and of near misses, so many are told.
const TOLD: usize = 20;

#[derive(serde::Serialize)]
pub(super) struct Finding {
    kind: &'static str,
    pub(super) ranks: Vec<u32>,
    pub(super) text: String,
}

type Snapshots<'a> = BTreeMap<u32, &'a Snapshot>;

/// `ranks` are in order.
pub(super) fn find(ranks: &[Rank]) -> Vec<Finding> {
    let snapshots: Snapshots =
        ranks.iter().filter_map(|it| Some((it.rank, it.snapshot.as_ref()?))).collect();
    let offers = Offers::new(&snapshots);
    let graph = WaitGraph::new(&snapshots, &offers);
    let mut findings = graph.cycles();
    findings.extend(collectives::find(ranks));
    findings.extend(snapshots.values().flat_map(|own| offers.near_misses(own)).take(TOLD));
    findings.extend(absent(ranks, &graph));
    findings
}

/// The ranks that do not answer or are outside Weft, and who waits for them.
fn absent(ranks: &[Rank], graph: &WaitGraph<'_>) -> Vec<Finding> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for rank in ranks {
        let state = match &rank.silent {
            Some(silent) => ("silent", silent.as_str()),
            None if rank.snapshot.as_ref().is_some_and(|it| it.away) => ("away", "is outside Weft"),
            None => continue,
        };
        groups.entry(state).or_default().push(rank.rank);
    }
    let finding = |((kind, state), ranks): (_, Vec<u32>)| {
        let (each, holds) =
            if ranks.len() == 1 { ("", "it holds") } else { ("each of ", "they hold") };
        let mut text = format!("{each}{} {state}", words::some_ranks(&ranks));
        let waiting = graph.waiting_for(&ranks);
        if !waiting.is_empty() {
            text += &format!("; {holds} up {}", words::some_ranks(&waiting));
        }
        Finding { kind, ranks, text }
    };
    groups.into_iter().map(finding).collect()
}
