//! How many packets may be on their way, and how long an ack may take.
//!
//! The round trip is smoothed as in RFC 6298. The window doubles each round trip until a loss, and
//! then grows by one packet and shrinks by three tenths.

use super::WINDOW;
use std::time::Duration;

const FIRST_WINDOW: usize = 32;
const SMALLEST_WINDOW: usize = 2;
/// What a peer that polls may add to a round trip: it delays acks, and runs its timers late.
const ACK_SLACK: Duration = Duration::from_millis(1);

pub(super) struct RoundTrip {
    /// In nanoseconds, like `deviation`. It is 0 until the first sample.
    mean: u64,
    deviation: u64,
}

impl RoundTrip {
    pub(super) fn new() -> Self {
        Self { mean: 0, deviation: 500_000 }
    }

    #[inline]
    pub(super) fn add(&mut self, sample: Duration) {
        let sample = (sample.as_nanos() as u64).max(1);
        (self.mean, self.deviation) = match self.mean {
            0 => (sample, sample / 2),
            mean => ((7 * mean + sample) / 8, (3 * self.deviation + mean.abs_diff(sample)) / 4),
        };
    }

    /// After this, a packet that a later one has overtaken is lost.
    pub(super) fn reordering_limit(&self) -> Duration {
        Duration::from_nanos(self.mean + self.mean / 4 + self.deviation)
    }

    /// After this with no ack at all, it is time to ask.
    #[inline]
    pub(super) fn timeout(&self) -> Duration {
        Duration::from_nanos(self.mean + 4 * self.deviation) + ACK_SLACK
    }
}

pub(super) struct Window {
    size: usize,
    /// From this size on it grows slowly.
    threshold: usize,
    /// The packets that have been acked since it last grew.
    acked: usize,
    /// Losses up to this stamp are of the congestion that it has shrunk for.
    answered: u64,
}

impl Window {
    pub(super) fn new() -> Self {
        Self { size: FIRST_WINDOW, threshold: WINDOW, acked: 0, answered: 0 }
    }

    #[inline]
    pub(super) fn size(&self) -> usize {
        self.size
    }

    /// So many packets are acked, of those `in_flight`, by an ack that echoes `stamp`.
    #[inline]
    pub(super) fn grow(&mut self, acked: usize, in_flight: usize, stamp: u64) {
        // A window that is not used has not been tried.
        if 2 * in_flight < self.size || stamp <= self.answered {
            return;
        }
        if self.size < self.threshold {
            self.size = self.threshold.min(self.size + acked);
            return;
        }
        self.acked += acked;
        if self.acked >= self.size {
            (self.size, self.acked) = (WINDOW.min(self.size + 1), 0);
        }
    }

    /// The transmission with the stamp `lost` was lost, and `latest` is the newest so far.
    pub(super) fn shrink(&mut self, lost: u64, latest: u64) {
        if lost > self.answered {
            self.size = SMALLEST_WINDOW.max(self.size * 7 / 10);
            (self.threshold, self.acked, self.answered) = (self.size, 0, latest);
        }
    }
}
