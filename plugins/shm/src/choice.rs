//! Picks the quicker of two ways to copy, by timing them.
//!
//! Which one wins depends on the distance between two cores, which a hypervisor hides and
//! changes, and on what the program does with its buffers. So the way in use is timed, and the
//! other gets a short trial now and then: soon after a change, and ever more rarely otherwise.

use std::time::Duration;

/// A way's cost is the least of this many times, since interrupts and cold caches only add.
const SAMPLES: u32 = 3;
/// How many such rounds lie between two trials.
const SHORTEST_PAUSE: u32 = 4;
const LONGEST_PAUSE: u32 = 256;

pub(crate) struct Choice {
    /// The second way is used while it takes less than this share of the first one's time.
    bar: f32,
    second_leads: bool,
    on_trial: bool,
    /// The round under way: its samples so far, and their least cost.
    round: (u32, f32),
    /// The leader's cost in its last round, and at the last trial.
    latest: f32,
    judged: f32,
    pause: u32,
    rounds_left: u32,
}

impl Choice {
    pub(crate) fn new(bar: f32) -> Self {
        Self {
            bar,
            second_leads: false,
            on_trial: false,
            round: (0, f32::MAX),
            latest: f32::MAX,
            judged: f32::MAX,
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
        if !self.second_leads && !self.on_trial && self.latest < f32::MAX {
            (self.on_trial, self.round) = (true, (0, f32::MAX));
        }
    }

    /// Notes how long a copy of `len` bytes took.
    pub(crate) fn record(&mut self, second: bool, time: Duration, len: usize) {
        if second != self.takes_second() {
            return;
        }
        let cost = (time.as_secs_f32() / len as f32).min(self.round.1);
        self.round = (self.round.0 + 1, cost);
        if self.round.0 < SAMPLES {
            return;
        }
        self.round = (0, f32::MAX);
        if self.on_trial {
            self.judge(cost);
        } else {
            let has_changed = |cost: f32| cost > self.judged * 1.5 || cost < self.judged / 1.5;
            if has_changed(cost) && has_changed(self.latest) {
                (self.rounds_left, self.pause) = (1, self.pause / 4);
            }
            (self.latest, self.rounds_left) = (cost, self.rounds_left - 1);
            self.on_trial = self.rounds_left == 0;
        }
    }

    fn judge(&mut self, challenger: f32) {
        let (first, second) =
            if self.second_leads { (challenger, self.latest) } else { (self.latest, challenger) };
        let second_leads = second < first * self.bar;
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

    /// Runs 3,000 copies at these costs, every seventh interrupted. Gives the second way's share.
    fn share_of_second(choice: &mut Choice, costs: [u64; 2]) -> f32 {
        let mut seconds = 0;
        for copy in 0..3000 {
            let second = choice.takes_second();
            let time = costs[usize::from(second)] * if copy % 7 == 0 { 50 } else { 1 };
            choice.record(second, Duration::from_micros(time), 1 << 20);
            seconds += u32::from(second);
        }
        seconds as f32 / 3000.0
    }

    #[test]
    fn the_quicker_way_is_found_and_followed_when_it_changes() {
        let mut choice = Choice::new(1.0);
        assert!(share_of_second(&mut choice, [60, 110]) < 0.01);
        assert!(share_of_second(&mut choice, [300, 110]) > 0.98);
        assert!(share_of_second(&mut choice, [60, 300]) < 0.02);
        // Only a trial can show that the way not in use has become quicker.
        assert!(share_of_second(&mut choice, [60, 40]) > 0.7);
    }

    #[test]
    fn the_second_way_must_clear_its_bar() {
        assert!(share_of_second(&mut Choice::new(0.4), [100, 50]) < 0.01);
        assert!(share_of_second(&mut Choice::new(1.25), [100, 120]) > 0.98);
    }
}
