//! Rounds of disjoint pairs, in which every rank meets every other once.
//!
//! Pairs of one round share their hosts' cards and memory. So the hosts meet two by two, and each
//! pair of ranks between two hosts has as many others beside it. With equally many ranks on each
//! host, there are about as many rounds as ranks.

#[derive(Clone, Copy, Debug)]
pub(super) struct Pair {
    pub ranks: [u32; 2],
    /// How many pairs of this round have the same hosts, this one included.
    pub at_once: usize,
}

/// `host_numbers` has each rank's.
pub(super) fn rounds(host_numbers: &[usize]) -> Vec<Vec<Pair>> {
    let mut hosts = vec![Vec::new(); host_numbers.iter().max().map_or(0, |last| last + 1)];
    for (rank, &host) in (0..).zip(host_numbers) {
        hosts[host].push(rank);
    }
    let mut rounds = side_by_side(hosts.iter().map(|ranks| within(ranks)));
    for meetings in round_robin(hosts.len()) {
        let parts = meetings.into_iter().map(|[one, other]| between(&hosts[one], &hosts[other]));
        rounds.extend(side_by_side(parts));
    }
    rounds
}

/// The circle method: the last player stays, and the others turn round it.
fn round_robin(players: usize) -> impl Iterator<Item = Vec<[usize; 2]>> {
    let circle = players.saturating_sub(1) | 1;
    (0..circle).map(move |turn| {
        let across = |step| [(turn + step) % circle, (turn + circle - step) % circle];
        let all = [[turn, circle]].into_iter().chain((1..=circle / 2).map(across));
        all.map(|[a, b]| [a.min(b), a.max(b)]).filter(|&[_, last]| last < players).collect()
    })
}

fn within(ranks: &[u32]) -> Vec<Vec<Pair>> {
    let pair =
        |places: [usize; 2]| Pair { ranks: places.map(|it| ranks[it]), at_once: ranks.len() / 2 };
    round_robin(ranks.len()).map(|round| round.into_iter().map(pair).collect()).collect()
}

fn between(one: &[u32], other: &[u32]) -> Vec<Vec<Pair>> {
    let (at_once, turns) = (one.len().min(other.len()), one.len().max(other.len()));
    let pair = |turn: usize, place: usize| {
        let turned = (place + turn) % turns;
        let [a, b] = if one.len() == turns { [turned, place] } else { [place, turned] };
        Pair { ranks: [one[a], other[b]], at_once }
    };
    (0..turns).map(|turn| (0..at_once).map(|place| pair(turn, place)).collect()).collect()
}

/// Joins schedules that have no rank in common.
fn side_by_side(schedules: impl Iterator<Item = Vec<Vec<Pair>>>) -> Vec<Vec<Pair>> {
    let mut rounds: Vec<Vec<Pair>> = Vec::new();
    for schedule in schedules {
        rounds.resize(rounds.len().max(schedule.len()), Vec::new());
        rounds.iter_mut().zip(schedule).for_each(|(round, pairs)| round.extend(pairs));
    }
    rounds.retain(|round| !round.is_empty());
    rounds
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    /// Gives the number of rounds.
    fn assert_sound(hosts: &[usize]) -> usize {
        let (rounds, mut met) = (rounds(hosts), BTreeSet::new());
        let hosts_of = |pair: &Pair| pair.ranks.map(|rank| hosts[rank as usize]);
        for round in &rounds {
            let busy: BTreeSet<_> = round.iter().flat_map(|pair| pair.ranks).collect();
            assert_eq!(busy.len(), 2 * round.len(), "{hosts:?}: {round:?}");
            for pair in round {
                assert!(met.insert(BTreeSet::from(pair.ranks)), "{hosts:?}: {pair:?} twice");
                let shares = |it: &&Pair| hosts_of(it).iter().any(|it| hosts_of(pair).contains(it));
                assert_eq!(round.iter().filter(shares).count(), pair.at_once, "{hosts:?}");
            }
        }
        assert_eq!(met.len(), hosts.len() * (hosts.len() - 1) / 2, "{hosts:?}");
        rounds.len()
    }

    #[test]
    fn every_pair_meets_once_in_about_as_many_rounds_as_there_are_ranks() {
        for (hosts, each) in (1..10).flat_map(|hosts| (1..6).map(move |each| (hosts, each))) {
            let ranks = hosts * each;
            let rounds = assert_sound(&Vec::from_iter((0..ranks).map(|rank| rank % hosts)));
            assert!(rounds <= ranks + each, "{hosts} hosts of {each} take {rounds} rounds");
        }
    }

    #[test]
    fn hosts_may_have_different_numbers_of_ranks() {
        for hosts in [&[0, 0, 1][..], &[0, 1, 1, 1, 2, 2], &[0, 1, 0, 2, 0, 3, 0, 3, 0]] {
            assert_sound(hosts);
        }
    }
}
