//! Picks the quicker of two ways to copy, by timing them.
//!
//! Which one wins depends on the distance between two cores, which a hypervisor hides and
//! changes, and on what the program does with its buffers. So the way in use is timed, and the
//! other gets a short trial now and then: soon after a change, and ever more rarely otherwise.
//!
//! Costs are whole numbers, since the program may trap floating-point exceptions.

use std::time::Duration;

/// A way's cost is the least of this many times, since interrupts and cold caches only add.
const SAMPLES: u32 = 3;
/// How many such rounds lie between two trials.
const SHORTEST_PAUSE: u32 = 4;
const LONGEST_PAUSE: u32 = 256;
/// Costs are in nanoseconds a MiB. This means "not timed", and is small enough to multiply.
const UNKNOWN: u64 = u32::MAX as u64;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The leader is in use.
    Steady,
    /// The other way is in use for one round.
    Trial,
}

/// Chooses between two values of `Way`.
pub(crate) struct Tuner<Way> {
    first: Way,
    second: Way,
    /// The second way is used while it takes less than this share of the first one's time.
    percent: u64,
    leader: Way,
    phase: Phase,
    /// The round under way: its samples so far, and their least cost.
    round: (u32, u64),
    /// The leader's cost in its last round, and at the last trial.
    latest: u64,
    judged: u64,
    pause: u32,
    rounds_left: u32,
}

impl<Way: Copy + Eq> Tuner<Way> {
    pub(crate) fn new(first: Way, second: Way, percent: u64) -> Self {
        Self {
            first,
            second,
            percent,
            leader: first,
            phase: Phase::Steady,
            round: (0, UNKNOWN),
            latest: UNKNOWN,
            judged: UNKNOWN,
            pause: 1,
            rounds_left: 1,
        }
    }

    /// The way that the next copy should take.
    pub(crate) fn current(&self) -> Way {
        match self.phase {
            Phase::Steady => self.leader,
            Phase::Trial if self.leader == self.first => self.second,
            Phase::Trial => self.first,
        }
    }

    /// Starts a trial of `way`, unless it leads or the leader has not been timed yet.
    pub(crate) fn try_now(&mut self, way: Way) {
        if way != self.leader && self.phase == Phase::Steady && self.latest < UNKNOWN {
            (self.phase, self.round) = (Phase::Trial, (0, UNKNOWN));
        }
    }

    /// Notes how long a copy of `len` bytes took.
    pub(crate) fn record(&mut self, way: Way, time: Duration, len: usize) {
        if way != self.current() {
            return;
        }
        let cost = ((time.as_nanos() as u64).saturating_mul(1 << 20) / len.max(1) as u64)
            .min(self.round.1);
        self.round = (self.round.0 + 1, cost);
        if self.round.0 < SAMPLES {
            return;
        }
        self.round = (0, UNKNOWN);
        if self.phase == Phase::Trial {
            return self.judge(cost);
        }
        let has_changed = |cost| 2 * cost > 3 * self.judged || 3 * cost < 2 * self.judged;
        if has_changed(cost) && has_changed(self.latest) {
            (self.rounds_left, self.pause) = (1, self.pause / 4);
        }
        (self.latest, self.rounds_left) = (cost, self.rounds_left - 1);
        if self.rounds_left == 0 {
            self.phase = Phase::Trial;
        }
    }

    fn judge(&mut self, challenger: u64) {
        let (first, second) = if self.leader == self.first {
            (self.latest, challenger)
        } else {
            (challenger, self.latest)
        };
        let winner = if 100 * second < self.percent * first { self.second } else { self.first };
        if winner == self.leader {
            self.pause = (self.pause * 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        } else {
            (self.leader, self.latest) = (winner, challenger);
            self.pause = self.pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE / 16);
        }
        (self.phase, self.judged, self.rounds_left) = (Phase::Steady, self.latest, self.pause);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs 3,000 copies at these costs, every seventh interrupted. Gives the second way's share,
    /// in percent.
    fn share_of_second(tuner: &mut Tuner<u32>, costs: [u64; 2]) -> u32 {
        let mut seconds = 0;
        for copy in 0..3000 {
            let way = tuner.current();
            let time = costs[way as usize] * if copy % 7 == 0 { 50 } else { 1 };
            tuner.record(way, Duration::from_micros(time), 1 << 20);
            seconds += way;
        }
        seconds / 30
    }

    #[test]
    fn the_quicker_way_is_found_and_followed_when_it_changes() {
        let mut tuner = Tuner::new(0, 1, 100);
        assert!(share_of_second(&mut tuner, [60, 110]) < 1);
        assert!(share_of_second(&mut tuner, [300, 110]) >= 98);
        assert!(share_of_second(&mut tuner, [60, 300]) < 2);
        // Only a trial can show that the way not in use has become quicker.
        assert!(share_of_second(&mut tuner, [60, 40]) >= 70);
    }

    #[test]
    fn the_second_way_must_clear_its_bar() {
        assert!(share_of_second(&mut Tuner::new(0, 1, 40), [100, 50]) < 1);
        assert!(share_of_second(&mut Tuner::new(0, 1, 125), [100, 120]) >= 98);
    }
}
