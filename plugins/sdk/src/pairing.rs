//! Which of our modules talks to which of a peer's.

/// One rail: a module of each side, by its place among that side's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pair<C> {
    /// Our module.
    pub ours: usize,
    /// The peer's.
    pub theirs: usize,
    /// What `cost` gave for the two.
    pub cost: C,
}

/// Pairs each module at most once, the cheapest pairs first. `cost` gets the lower side's module
/// first, and gives `None` for two that cannot talk. Both sides come to the same pairs, each
/// alone, if just one of them says `we_are_lower`.
pub fn pair_rails<A, C: Ord>(
    ours: &[A],
    theirs: &[A],
    we_are_lower: bool,
    cost: impl Fn(&A, &A) -> Option<C>,
) -> Vec<Pair<C>> {
    let (lower, higher) = if we_are_lower { (ours, theirs) } else { (theirs, ours) };
    let all = (0..lower.len()).flat_map(|low| (0..higher.len()).map(move |high| (low, high)));
    let mut possible: Vec<_> = all
        .filter_map(|(low, high)| Some((cost(&lower[low], &higher[high])?, low, high)))
        .collect();
    possible.sort();
    let mut pairs: Vec<Pair<C>> = Vec::new();
    for (cost, low, high) in possible {
        let (ours, theirs) = if we_are_lower { (low, high) } else { (high, low) };
        if pairs.iter().all(|pair| pair.ours != ours && pair.theirs != theirs) {
            pairs.push(Pair { ours, theirs, cost });
        }
    }
    pairs
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::{prelude::*, test_runner::RngSeed};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn both_sides_choose_the_same_pairs_even_by_a_lopsided_cost(
            [one, other] in prop::array::uniform2(prop::collection::vec(0..5u8, 0..6)),
        ) {
            let cost = |lower: &u8, higher: &u8| lower.checked_sub(*higher);
            let seen_by_one = pair_rails(&one, &other, true, cost).into_iter().map(|it| (it.ours, it.theirs));
            let seen_by_other = pair_rails(&other, &one, false, cost).into_iter().map(|it| (it.theirs, it.ours));
            prop_assert!(seen_by_one.eq(seen_by_other));
        }
    }
}
