//! Reads the ranks' snapshots together, for the usual causes of a hang.

use super::{ask::Rank, text::operation};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use weft_pml::{Operation, Pending, Snapshot, tools::name_ranks};

/// Of each rank, the receives that are searched for a near miss, and the misses that are told.
const RECEIVES_SEARCHED: usize = 200;
const MISSES_TOLD: usize = 5;

#[derive(serde::Serialize)]
pub(super) struct Finding {
    kind: &'static str,
    ranks: Vec<u32>,
    pub(super) text: String,
}

/// A message that is on offer to a rank: arrived, or still with its sender.
#[derive(Clone, Copy)]
struct Offer {
    source: u32,
    tag: i32,
    context: u64,
}

impl Offer {
    fn of(source: u32, send: &Pending) -> Self {
        Self { source, tag: send.tag.unwrap_or_default(), context: send.context }
    }

    /// Whether its source, its tag and its context are what `receive` asks for.
    fn fits(self, receive: &Pending) -> [bool; 3] {
        [
            receive.peer.is_none_or(|peer| peer == self.source),
            receive.tag.map_or(self.tag >= 0, |tag| tag == self.tag),
            receive.context == self.context,
        ]
    }
}

/// Per rank, the ranks that it waits for, each with the first reason.
type Waits = BTreeMap<u32, BTreeMap<u32, String>>;

pub(super) fn find(ranks: &[Rank], size: u32) -> Vec<Finding> {
    let snapshots: BTreeMap<_, _> =
        ranks.iter().filter_map(|it| Some((it.rank, it.snapshot.as_ref()?))).collect();
    let waits: Waits =
        snapshots.values().map(|it| (it.rank, waits_of(it, &snapshots, size))).collect();
    let mut findings = cycles(&waits);
    findings.extend(snapshots.values().flat_map(|it| near_misses(it, &snapshots)));
    for rank in ranks {
        let (kind, state) = match &rank.silent {
            Some(silent) => ("silent", silent.as_str()),
            None if rank.snapshot.as_ref().is_some_and(|it| it.away) => ("away", "is outside Weft"),
            None => continue,
        };
        let waiting = waits.iter().filter(|(_, awaited)| awaited.contains_key(&rank.rank));
        let waiting: Vec<_> = waiting.map(|(&waiter, _)| waiter).collect();
        let mut text = format!("rank {} {state}", rank.rank);
        if !waiting.is_empty() {
            text += &format!("; it holds up {}", name_ranks(&waiting));
        }
        findings.push(Finding { kind, ranks: vec![rank.rank], text });
    }
    findings
}

fn unmatched(snapshot: &Snapshot, operation: Operation) -> impl Iterator<Item = &Pending> {
    snapshot.pending.iter().filter(move |it| !it.matched && it.operation == operation)
}

fn waits_of(own: &Snapshot, all: &BTreeMap<u32, &Snapshot>, size: u32) -> BTreeMap<u32, String> {
    let mut waits = BTreeMap::new();
    // A rank that computes has only posted its operations early.
    for pending in own.pending.iter().filter(|it| !it.matched && !own.away) {
        // Any rank can end a wildcard's wait, so it names one only if there is no other.
        let Some(peer) = pending.peer.or((size == 2).then_some(own.rank ^ 1)) else { continue };
        if !waits.contains_key(&peer)
            && !all.get(&peer).is_some_and(|it| will_meet(own, pending, it))
        {
            waits.insert(peer, operation(pending));
        }
    }
    if own.finalizing {
        for other in all.values().filter(|other| !other.finalizing) {
            waits.entry(other.rank).or_insert_with(|| "finalize".into());
        }
    }
    waits
}

/// Whether `peer` has posted the other half of `pending`, so that only the wire is between them.
fn will_meet(own: &Snapshot, pending: &Pending, peer: &Snapshot) -> bool {
    let meet = |source, send, receive| Offer::of(source, send).fits(receive) == [true; 3];
    if pending.operation == Operation::Send {
        unmatched(peer, Operation::Receive).any(|receive| meet(own.rank, pending, receive))
    } else {
        let mut sends = unmatched(peer, Operation::Send).filter(|send| send.peer == Some(own.rank));
        sends.any(|send| meet(peer.rank, send, pending))
    }
}

/// The shortest cycle through each rank that is not in one already told.
fn cycles(waits: &Waits) -> Vec<Finding> {
    let (mut findings, mut told) = (Vec::new(), BTreeSet::new());
    for &start in waits.keys() {
        if told.contains(&start) {
            continue;
        }
        let Some(ranks) = shortest_cycle(waits, start) else { continue };
        let step = |(from, to)| format!("rank {from} waits for rank {to} ({})", waits[from][to]);
        let steps: Vec<_> = ranks.iter().zip(ranks.iter().cycle().skip(1)).map(step).collect();
        told.extend(ranks.iter().copied());
        findings.push(Finding {
            kind: "cycle",
            ranks,
            text: format!("wait cycle: {}", steps.join("; ")),
        });
    }
    findings
}

fn shortest_cycle(waits: &Waits, start: u32) -> Option<Vec<u32>> {
    let (mut came_from, mut queue) = (BTreeMap::new(), VecDeque::from([start]));
    while let Some(rank) = queue.pop_front() {
        for &next in waits.get(&rank).into_iter().flat_map(BTreeMap::keys) {
            if next == start {
                let back = std::iter::successors(Some(rank), |rank| came_from.get(rank).copied());
                return Some(back.collect::<Vec<_>>().into_iter().rev().collect());
            }
            came_from.entry(next).or_insert_with(|| {
                queue.push_back(next);
                rank
            });
        }
    }
    None
}

/// Receives that a message on offer would satisfy, but for one of source, tag and communicator.
fn near_misses(own: &Snapshot, all: &BTreeMap<u32, &Snapshot>) -> Vec<Finding> {
    let arrived =
        own.unexpected.iter().map(|it| Offer { source: it.peer, tag: it.tag, context: it.context });
    // Under native matching, only the sender knows of a message.
    let unsent = all.values().flat_map(|sender| {
        let sends = unmatched(sender, Operation::Send).filter(|send| send.peer == Some(own.rank));
        sends.map(|send| Offer::of(sender.rank, send))
    });
    let offers: Vec<_> = arrived.chain(unsent).filter(|offer| offer.tag >= 0).collect();
    let miss = |receive: &Pending| {
        let with = |fit| offers.iter().find(|offer| offer.fits(receive) == fit);
        if with([true; 3]).is_some() {
            return None;
        }
        let (offer, difference) = (with([true, false, true])
            .map(|it| (it, format!("with tag {}", it.tag))))
        .or_else(|| with([true, true, false]).map(|it| (it, format!("in context {}", it.context))))
        .or_else(|| with([false, true, true]).map(|it| (it, "with that tag".into())))?;
        let (rank, source, wanted) = (own.rank, offer.source, operation(receive));
        let text = format!(
            "near miss: rank {rank} waits to {wanted}, but rank {source} sent {difference}"
        );
        Some(Finding { kind: "near_miss", ranks: vec![rank, source], text })
    };
    let receives =
        unmatched(own, Operation::Receive).filter(|it| it.tag.is_none_or(|tag| tag >= 0));
    receives.take(RECEIVES_SEARCHED).filter_map(miss).take(MISSES_TOLD).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    fn pending(operation: &str, peer: Option<u32>, tag: i32, context: u64) -> Value {
        json!({ "operation": operation, "state": "", "matched": false, "context": context,
                "peer": peer, "tag": tag, "bytes": 0 })
    }

    /// The findings for ranks that have one pending operation each.
    fn findings<const N: usize>(operations: [Value; N]) -> Vec<(&'static str, Vec<u32>)> {
        let rank = |(rank, pending)| {
            let snapshot = json!({ "rank": rank, "size": N, "finalizing": false, "pending": [pending],
                "pending_count": 1, "unexpected": [], "unexpected_count": 0, "unexpected_bytes": 0,
                "failures": [], "counters": [] });
            Rank {
                rank,
                pid: 0,
                snapshot: Some(serde_json::from_value(snapshot).unwrap()),
                silent: None,
            }
        };
        let ranks: Vec<_> = (0..).zip(operations).map(rank).collect();
        find(&ranks, N as u32).into_iter().map(|it| (it.kind, it.ranks)).collect()
    }

    #[test]
    fn a_cycle_is_told_once_without_the_ranks_that_only_wait_on_it() {
        let from = |peer| pending("receive", Some(peer), 0, 0);
        assert_eq!(findings([from(1), from(3), from(1), from(2)]), [("cycle", vec![1, 3, 2])]);
    }

    #[test]
    fn a_send_and_a_receive_that_will_meet_are_no_finding() {
        assert_eq!(
            findings([pending("send", Some(1), 5, 0), pending("receive", Some(0), 5, 0)]),
            []
        );
    }

    #[test]
    fn a_wildcard_that_another_rank_could_satisfy_closes_no_cycle() {
        let from = |peer| pending("receive", peer, 0, 0);
        assert_eq!(findings([from(None), from(Some(0)), from(None)]), []);
    }

    #[test]
    fn a_near_miss_differs_in_just_one_part_of_the_envelope() {
        let misses = |tag, context| {
            let found = findings([
                pending("send", Some(1), tag, context),
                pending("receive", Some(0), 5, 0),
            ]);
            found.contains(&("near_miss", vec![1, 0]))
        };
        assert_eq!(
            [misses(6, 0), misses(5, 2), misses(6, 2), misses(-7, 0)],
            [true, true, false, false]
        );
    }
}
