//! How large batches are, and when they start.

use std::time::Duration;

use overhand_sdk::ReadLimit;
use tokio::time::Instant;

use crate::Trigger;

const FIRST_ROWS: u64 = 1_000_000;
/// Below this, a batch's time is that of its commits, and fewer rows would only cost throughput.
const MIN_ROWS: u64 = 1_000;
const MIN_TARGET: Duration = Duration::from_secs(1);
/// A query that works off a backlog has no one waiting for each batch.
const BACKLOG_TARGET: Duration = Duration::from_secs(10);
const MAX_GROWTH: u64 = 4;
/// An idle source is asked again after the first pause, and then ever less often.
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const MAX_PAUSE: Duration = Duration::from_millis(100);

/// Sizes each batch to take about one trigger interval, so that a query which falls behind goes on committing.
pub(super) struct Pace {
    interval: Duration,
    target: Duration,
    rows: u64,
    pause: Duration,
    last_time: Option<Duration>,
}

impl Pace {
    pub(super) fn new(trigger: Trigger) -> Self {
        let (interval, target) = match trigger {
            Trigger::Every(interval) => (interval, interval.max(MIN_TARGET)),
            Trigger::AvailableNow => (Duration::ZERO, BACKLOG_TARGET),
        };
        Self { interval, target, rows: FIRST_ROWS, pause: FIRST_PAUSE, last_time: None }
    }

    pub(super) fn limit(&self) -> ReadLimit {
        ReadLimit::rows(self.rows)
    }

    pub(super) fn has_interval(&self) -> bool {
        !self.interval.is_zero()
    }

    /// The last batch's time over the interval.
    pub(super) fn load(&self) -> Option<f64> {
        self.last_time.filter(|_| self.has_interval()).map(|time| time.div_duration_f64(self.interval))
    }

    /// Takes note of a batch whose largest input had `rows`.
    pub(super) fn record(&mut self, rows: u64, time: Duration, has_backlog: bool) {
        (self.pause, self.last_time) = (FIRST_PAUSE, Some(time));
        if rows > 0 && (time > self.target || has_backlog) {
            let fitting = rows as f64 * self.target.div_duration_f64(time);
            self.rows = (fitting as u64).min(self.rows.saturating_mul(MAX_GROWTH)).max(MIN_ROWS);
        }
    }

    /// When to go on after a look at the sources that began at `started`.
    pub(super) fn next(&mut self, started: Instant, was_idle: bool) -> Instant {
        let due = started + self.interval;
        if !was_idle {
            return due;
        }
        let pause = self.pause;
        self.pause = MAX_PAUSE.min(pause * 5 / 4);
        due.max(Instant::now() + pause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_shrink_when_they_take_too_long_and_grow_again() {
        let mut pace = Pace::new(Trigger::Every(Duration::from_secs(2)));
        pace.record(1_000_000, Duration::from_secs(20), true);
        assert_eq!(pace.limit().rows, 100_000);
        pace.record(10, Duration::from_millis(5), false);
        assert_eq!(pace.limit().rows, 100_000);
        pace.record(100_000, Duration::from_millis(10), true);
        assert_eq!(pace.limit().rows, 400_000);
        pace.record(5, Duration::from_secs(60), true);
        assert_eq!(pace.limit().rows, MIN_ROWS);
    }
}
