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
/// Costs are in nanoseconds a MiB. This one stands for none, and can still be multiplied.
const UNKNOWN: u64 = u32::MAX as u64;

pub(crate) struct Choice {
    /// The second way is used while it takes less than this share of the first one's time.
    percent: u64,
    second_leads: bool,
    on_trial: bool,
    /// The round under way: its samples so far, and their least cost.
    round: (u32, u64),
    /// The leader's cost in its last round, and at the last trial.
    latest: u64,
    judged: u64,
    pause: u32,
    rounds_left: u32,
}

impl Choice {
    pub(crate) fn new(percent: u64) -> Self {
        Self {
            percent,
            second_leads: false,
            on_trial: false,
            round: (0, UNKNOWN),
            latest: UNKNOWN,
            judged: UNKNOWN,
            pause: 1,
            rounds_left: 1,
        }
    }

    /// Whether the next copy should take the second way.
    pub(crate) fn takes_second(&self) -> bool {
        self.second_leads != self.on_trial
    }

    /// Starts a trial of the second way, unless that is in use.
    pub(crate) fn try_second(&mut self) {
        if !self.second_leads && !self.on_trial && self.latest < UNKNOWN {
            (self.on_trial, self.round) = (true, (0, UNKNOWN));
        }
    }

    /// Notes how long a copy of `len` bytes took.
    pub(crate) fn record(&mut self, second: bool, time: Duration, len: usize) {
        if second != self.takes_second() {
            return;
        }
        let cost = ((time.as_nanos() as u64).saturating_mul(1 << 20) / len.max(1) as u64)
            .min(self.round.1);
        self.round = (self.round.0 + 1, cost);
        if self.round.0 < SAMPLES {
            return;
        }
        self.round = (0, UNKNOWN);
        if self.on_trial {
            self.judge(cost);
        } else {
            let has_changed = |cost| 2 * cost > 3 * self.judged || 3 * cost < 2 * self.judged;
            if has_changed(cost) && has_changed(self.latest) {
                (self.rounds_left, self.pause) = (1, self.pause / 4);
            }
            (self.latest, self.rounds_left) = (cost, self.rounds_left - 1);
            self.on_trial = self.rounds_left == 0;
        }
    }

    fn judge(&mut self, challenger: u64) {
        let (first, second) =
            if self.second_leads { (challenger, self.latest) } else { (self.latest, challenger) };
        let second_leads = 100 * second < self.percent * first;
        if second_leads == self.second_leads {
            self.pause = (self.pause * 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        } else {
            (self.second_leads, self.latest) = (second_leads, challenger);
            self.pause = self.pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE / 16);
        }
        (self.on_trial, self.judged, self.rounds_left) = (false, self.latest, self.pause);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs 3,000 copies at these costs, every seventh interrupted. Gives the second way's share, in
    /// percent.
    fn share_of_second(choice: &mut Choice, costs: [u64; 2]) -> u32 {
        let mut seconds = 0;
        for copy in 0..3000 {
            let second = choice.takes_second();
            let time = costs[usize::from(second)] * if copy % 7 == 0 { 50 } else { 1 };
            choice.record(second, Duration::from_micros(time), 1 << 20);
            seconds += u32::from(second);
        }
        seconds / 30
    }

    #[test]
    fn the_quicker_way_is_found_and_followed_when_it_changes() {
        let mut choice = Choice::new(100);
        assert!(share_of_second(&mut choice, [60, 110]) < 1);
        assert!(share_of_second(&mut choice, [300, 110]) >= 98);
        assert!(share_of_second(&mut choice, [60, 300]) < 2);
        // Only a trial can show that the way not in use has become quicker.
        assert!(share_of_second(&mut choice, [60, 40]) >= 70);
    }

    #[test]
    fn the_second_way_must_clear_its_bar() {
        assert!(share_of_second(&mut Choice::new(40), [100, 50]) < 1);
        assert!(share_of_second(&mut Choice::new(125), [100, 120]) >= 98);
    }
}
