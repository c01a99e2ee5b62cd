//! Communicators whose members are not all in the same collective.

use super::{Finding, Rank, TOLD, words};
use std::collections::{BTreeMap, BTreeSet};
use weft_pml::{Communicator, Snapshot, Wait};

/// Of one communicator, so many groups of members are told.
const GROUPS_TOLD: usize = 8;

fn members(own: &Snapshot, communicator: &Communicator) -> impl Iterator<Item = u32> {
    let all =
        words::members(&communicator.members).chain(words::members(&communicator.remote_members));
    all.filter(|&rank| rank < own.size)
}

/// The collectives that a rank waits in, each with its communicator.
fn collectives(own: &Snapshot) -> impl Iterator<Item = (String, &Communicator)> {
    let describe = |wait: &Wait| {
        words::collective(own, wait).zip(own.communicator(wait.awaited.as_ref()?.context()))
    };
    own.waits.iter().filter_map(describe)
}

pub(super) fn find(ranks: &[Rank]) -> Vec<Finding> {
    // The parts of a split share a context, and differ in their lowest member.
    let mut communicators = BTreeMap::new();
    for own in ranks.iter().filter_map(|rank| rank.snapshot.as_ref()) {
        for (_, it) in collectives(own) {
            communicators.entry((it.context, members(own, it).min())).or_insert((own, it));
        }
    }
    // A finding says where each member is, so another about the same ranks would only mirror it.
    let mut told = BTreeSet::new();
    let is_news = |finding: &Finding| told.insert(BTreeSet::from_iter(finding.ranks.clone()));
    let findings = communicators.into_values().filter_map(|(own, it)| judge(ranks, own, it));
    findings.filter(is_news).take(TOLD).collect()
}

fn judge(ranks: &[Rank], witness: &Snapshot, communicator: &Communicator) -> Option<Finding> {
    // By whether they are outside all collectives, and by where they are.
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for member in members(witness, communicator) {
        let Ok(at) = ranks.binary_search_by_key(&member, |it| it.rank) else { continue };
        let joined = Vec::from_iter(ranks[at].snapshot.iter().flat_map(collectives));
        let place = match joined.iter().find(|(_, it)| it.context == communicator.context) {
            Some((name, _)) => format!("in {name}"),
            None => words::place(&ranks[at]),
        };
        groups.entry((joined.is_empty(), place)).or_default().push(member);
    }
    let (kind, title) = match groups.keys().filter(|(is_outside, _)| !is_outside).count() {
        _ if groups.len() < 2 => return None,
        ..=1 => ("incomplete_collective", "incomplete collective"),
        _ => ("different_collectives", "different collectives"),
    };
    groups.values_mut().for_each(|ranks| ranks.sort_unstable());
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|((is_outside, _), ranks)| (*is_outside, ranks[0]));
    let told = groups.iter().take(GROUPS_TOLD);
    let mut told = Vec::from_iter(
        told.map(|((_, place), ranks)| format!("{} {place}", words::some_ranks(ranks))),
    );
    told.extend((groups.len() > GROUPS_TOLD).then(|| "and others".into()));
    let name = words::communicator(witness, communicator.context);
    // The few that differ from the many are the ones to look at.
    groups.sort_by_key(|(_, ranks)| ranks.len());
    let ranks = groups.into_iter().flat_map(|(_, ranks)| ranks).collect();
    Some(Finding { kind, ranks, text: format!("{title} on {name}: {}", told.join("; ")) })
}
