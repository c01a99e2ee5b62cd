use super::*;
use proptest::{prelude::*, test_runner::RngSeed};
use std::collections::VecDeque;

enum Rank {
    Running,
    Waiting(Barrier),
    Left(Option<String>),
    Dead,
}

#[derive(Clone, Copy)]
enum Event {
    Enter(u32),
    Deliver { from: u32, to: u32 },
    Notice { rank: u32, lost: u32 },
}

/// A job in which anything that can happen next may, and a death drops what the rank has sent.
struct Job {
    ranks: Vec<Rank>,
    wires: BTreeMap<(u32, u32), VecDeque<Vec<u8>>>,
    /// Pairs of ranks that take each other for dead.
    cuts: Vec<(u32, u32)>,
}

impl Job {
    fn new(size: u32, cuts: Vec<(u32, u32)>) -> Self {
        Self { ranks: (0..size).map(|_| Rank::Running).collect(), wires: BTreeMap::new(), cuts }
    }

    fn is_cut(&self, one: u32, other: u32) -> bool {
        self.cuts.contains(&(one, other)) || self.cuts.contains(&(other, one))
    }

    fn anyone_runs(&self) -> bool {
        self.ranks.iter().any(|rank| matches!(rank, Rank::Running))
    }

    fn events(&self) -> Vec<Event> {
        let mut events = Vec::new();
        for (rank, state) in (0..).zip(&self.ranks) {
            match state {
                Rank::Running => events.push(Event::Enter(rank)),
                Rank::Waiting(barrier) => {
                    let others = (0..).zip(&self.ranks).filter(|it| !barrier.tree.has_lost(it.0));
                    for (other, state) in others {
                        let is_cut = self.is_cut(rank, other);
                        let is_gone = is_cut || matches!(state, Rank::Left(_) | Rank::Dead);
                        if !is_cut
                            && self.wires.get(&(other, rank)).is_some_and(|it| !it.is_empty())
                        {
                            events.push(Event::Deliver { from: other, to: rank });
                        } else if is_gone && barrier.contacts.contains_key(&other) {
                            events.push(Event::Notice { rank, lost: other });
                        }
                    }
                }
                _ => {}
            }
        }
        events
    }

    fn apply(&mut self, event: Event) {
        let (Event::Enter(rank) | Event::Deliver { to: rank, .. } | Event::Notice { rank, .. }) =
            event;
        let size = self.ranks.len() as u32;
        let mut barrier = match std::mem::replace(&mut self.ranks[rank as usize], Rank::Dead) {
            Rank::Waiting(barrier) => barrier,
            _ => Barrier::enter(rank, size),
        };
        match event {
            Event::Enter(_) => {}
            Event::Deliver { from, to } => {
                let bytes = self.wires.get_mut(&(from, to)).unwrap().pop_front().unwrap();
                barrier.hear(from, Report::decode(&bytes).unwrap());
            }
            Event::Notice { lost, .. } => barrier.lose(lost, Some(lost.to_string())),
        }
        for to in barrier.advance() {
            self.wires.entry((rank, to)).or_default().push_back(barrier.report().encode());
        }
        self.ranks[rank as usize] = if barrier.is_over() {
            assert!(!self.cuts.is_empty() || !self.anyone_runs(), "rank {rank} left early");
            Rank::Left(barrier.own.death)
        } else {
            Rank::Waiting(barrier)
        };
    }

    /// Runs to the end, killing each rank of `deaths` at its turn. Says whether one died before
    /// all had entered.
    fn run(&mut self, rng: &mut impl Rng, deaths: &[(u32, u32)]) -> bool {
        let mut early_death = false;
        for turn in 0.. {
            for &(rank, _) in deaths.iter().filter(|death| death.1 == turn) {
                if matches!(self.ranks[rank as usize], Rank::Running | Rank::Waiting(_)) {
                    early_death |= self.anyone_runs();
                    self.ranks[rank as usize] = Rank::Dead;
                    self.wires.retain(|wire, _| wire.0 != rank || rng.next_u32().is_multiple_of(2));
                }
            }
            let events = self.events();
            if events.is_empty() {
                break;
            }
            self.apply(events[rng.next_u32() as usize % events.len()]);
        }
        assert!(!self.ranks.iter().any(|rank| matches!(rank, Rank::Waiting(_))), "it hangs");
        early_death
    }
}

type Pairs = Vec<(u32, u32)>;

/// A job's size, its deaths with their turns, and some pairs of its ranks.
fn jobs() -> impl Strategy<Value = (u32, Pairs, Pairs)> {
    (1..26u32).prop_flat_map(|size| {
        let rank = || prop_oneof![0..size.min(3), 0..size];
        let deaths = prop::collection::vec((rank(), 0..10 * size), 0..5);
        (Just(size), deaths, prop::collection::vec((rank(), rank()), 1..12))
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        ..Default::default()
    })]

    #[test]
    fn survivors_leave_together_and_blame_only_the_dead(
        (size, deaths, _) in jobs(),
        mut rng in Just(()).prop_perturb(|(), rng| rng),
    ) {
        let mut job = Job::new(size, Vec::new());
        let early_death = job.run(&mut rng, &deaths);
        for rank in &job.ranks {
            match rank {
                Rank::Left(None) => prop_assert!(!early_death),
                Rank::Left(Some(blamed)) => {
                    prop_assert!(matches!(job.ranks[blamed.parse::<usize>().unwrap()], Rank::Dead));
                }
                _ => {}
            }
        }
    }

    #[test]
    fn ranks_that_disagree_on_who_is_dead_do_not_hang(
        (size, deaths, cuts) in jobs(),
        mut rng in Just(()).prop_perturb(|(), rng| rng),
    ) {
        Job::new(size, cuts).run(&mut rng, &deaths);
    }
}

#[test]
fn the_loss_of_the_lowest_thousand_ranks_takes_few_rounds_to_find() {
    let mut barrier = Barrier::enter(2000, 2001);
    let round = |_: &u32| {
        let tried = barrier.advance();
        tried.iter().filter(|&&rank| rank < 1000).for_each(|&rank| barrier.lose(rank, None));
        !tried.contains(&1000)
    };
    assert!((0..100).take_while(round).count() < 20);
}
