//! Summaries of a column's values that stay small, however many rows there are.

use std::collections::BTreeMap;

use fastrand::Rng;

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const BUCKETS: usize = 8;

/// The k smallest hashes, each with its count: a KMV sketch. It is exact for up to k values.
pub(super) struct Distinct {
    capacity: usize,
    smallest: BTreeMap<u64, u64>,
    /// Once a hash has been dropped, the largest that is kept.
    threshold: Option<u64>,
}

impl Distinct {
    pub(super) fn new(capacity: usize) -> Self {
        Self { capacity, smallest: BTreeMap::new(), threshold: None }
    }

    pub(super) fn add(&mut self, hash: u64) {
        if self.threshold.is_some_and(|threshold| hash > threshold) {
            return;
        }
        *self.smallest.entry(hash).or_default() += 1;
        if self.smallest.len() > self.capacity {
            self.smallest.pop_last();
            self.threshold = self.smallest.last_key_value().map(|(hash, _)| *hash);
        }
    }

    pub(super) fn is_exact(&self) -> bool {
        self.threshold.is_none()
    }

    pub(super) fn count(&self) -> u64 {
        let estimate = |threshold: u64| (self.capacity - 1) as f64 * (u64::MAX as f64 / threshold as f64);
        self.threshold.map_or(self.smallest.len() as u64, |threshold| estimate(threshold) as u64)
    }

    /// The commonest values' counts, if they are known.
    pub(super) fn histogram(&self) -> String {
        let mut counts = Vec::from_iter(self.smallest.values().copied().filter(|_| self.is_exact()));
        counts.sort_unstable_by(|a, b| b.cmp(a));
        bars(&counts[..counts.len().min(BUCKETS)])
    }
}

/// A uniform sample of the finite numbers, and the range of them all.
pub(super) struct Reservoir {
    capacity: usize,
    kept: Vec<f64>,
    seen: usize,
    range: (f64, f64),
    random: Rng,
}

impl Reservoir {
    pub(super) fn new(capacity: usize) -> Self {
        Self { capacity, kept: Vec::new(), seen: 0, range: (f64::MAX, f64::MIN), random: Rng::with_seed(0) }
    }

    pub(super) fn add(&mut self, number: f64) {
        if !number.is_finite() {
            return;
        }
        (self.seen, self.range) = (self.seen + 1, (self.range.0.min(number), self.range.1.max(number)));
        if self.kept.len() < self.capacity {
            self.kept.push(number);
        } else if let Some(replaced) = self.kept.get_mut(self.random.usize(..self.seen)) {
            *replaced = number;
        }
    }

    /// Equal ranges, from the least to the greatest.
    pub(super) fn histogram(&self) -> String {
        let ((least, most), mut counts) = (self.range, [0; BUCKETS]);
        // Halves, since the whole range of floats is no float.
        let share = |number: f64| (number / 2.0 - least / 2.0) / (most / 2.0 - least / 2.0);
        for number in &self.kept {
            counts[((share(*number) * BUCKETS as f64) as usize).min(BUCKETS - 1)] += 1;
        }
        bars(&counts).trim_end().to_owned()
    }
}

fn bars(counts: &[u64]) -> String {
    let tallest = counts.iter().copied().max().unwrap_or(0);
    let bar = |count: &u64| match *count {
        0 => ' ',
        count => BARS[(count * BARS.len() as u64).div_ceil(tallest) as usize - 1],
    };
    counts.iter().map(bar).collect()
}
