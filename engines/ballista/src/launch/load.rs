//! Scaling by the load of streams, as in SPARK-12133. A batch's load is its time over its trigger interval.

use std::time::Duration;

use crate::supervised::StreamLoad;

const OVERLOADED: f64 = 0.9;
const UNDERLOADED: f64 = 0.5;

/// What the streams of one scaling interval ask for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Demand {
    #[default]
    Same,
    More(usize),
    OneFewer,
}

#[derive(Debug)]
pub(super) struct LoadWindow {
    interval: Duration,
    began: Duration,
    /// The totals at its start.
    before: Vec<StreamLoad>,
}

impl LoadWindow {
    pub(super) fn new(interval: Duration) -> Self {
        Self { interval, began: Duration::ZERO, before: Vec::new() }
    }

    /// `None` until an interval has passed. Of several streams, the one with the highest mean load decides.
    pub(super) fn demand(&mut self, now: Duration, totals: &[StreamLoad]) -> Option<Demand> {
        if now.saturating_sub(self.began) < self.interval {
            return None;
        }
        let before = std::mem::replace(&mut self.before, totals.to_vec());
        self.began = now;
        let mean = |total: &StreamLoad| {
            let before = before.iter().find(|own| own.query == total.query).copied().unwrap_or_default();
            (total.batches > before.batches)
                .then(|| (total.sum - before.sum) / (total.batches - before.batches) as f64)
        };
        Some(match totals.iter().filter_map(mean).reduce(f64::max) {
            Some(load) if load > OVERLOADED => Demand::More((load.round() as usize).max(1)),
            Some(load) if load < UNDERLOADED => Demand::OneFewer,
            _ => Demand::Same,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_interval_is_judged_by_the_mean_of_its_own_batches() {
        let (mut window, mut totals, mut now) =
            (LoadWindow::new(Duration::from_secs(10)), [StreamLoad::default(); 2], 0);
        totals[1].query = 1;
        let mut after = |loads: [&[f64]; 2]| {
            for (total, loads) in totals.iter_mut().zip(loads) {
                (total.batches, total.sum) =
                    (total.batches + loads.len() as u64, total.sum + loads.iter().sum::<f64>());
            }
            now += 10;
            assert_eq!(window.demand(Duration::from_secs(now - 1), &totals), None);
            window.demand(Duration::from_secs(now), &totals).unwrap()
        };
        assert_eq!(after([&[0.8, 1.1], &[]]), Demand::More(1));
        assert_eq!(after([&[2.0, 3.2], &[0.1]]), Demand::More(3));
        assert_eq!(after([&[0.1], &[0.6]]), Demand::Same);
        assert_eq!(after([&[], &[]]), Demand::Same);
        assert_eq!(after([&[0.9, 0.05], &[0.4]]), Demand::OneFewer);
    }
}
