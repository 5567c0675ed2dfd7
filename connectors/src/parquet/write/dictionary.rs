//! A column chunk's dictionary, for as long as it pays.

use std::ops::Range;

use super::bits::{width_of, write_codes};

const MAX_BYTES: usize = 1 << 20;
/// It is judged after each so many values.
const STEP: usize = 1024;
/// What a map's entry takes, about.
const BYTES_PER_KEY: usize = 64;

/// The distinct values so far, `PLAIN` encoded.
#[derive(Default)]
pub(super) struct Entries {
    bytes: Vec<u8>,
    count: usize,
}

impl Entries {
    /// Adds the value that `parts` spell, and returns its code.
    pub(super) fn add(&mut self, parts: &[&[u8]]) -> u32 {
        parts.iter().for_each(|part| self.bytes.extend_from_slice(part));
        self.count += 1;
        self.count as u32 - 1
    }
}

#[derive(Default)]
pub(super) struct Dictionary {
    entries: Entries,
    values_seen: usize,
    is_used: bool,
    is_given_up: bool,
}

impl Dictionary {
    pub(super) fn len(&self) -> usize {
        self.entries.count
    }

    pub(super) fn values_seen(&self) -> usize {
        self.values_seen
    }

    /// The bytes of its entries, while it takes values.
    pub(super) fn open_entries(&self) -> Option<&[u8]> {
        (!self.is_given_up).then_some(&self.entries.bytes)
    }

    pub(super) fn memory(&self) -> usize {
        self.entries.bytes.len() + self.entries.count * BYTES_PER_KEY
    }

    /// Writes `count` values as codes, and returns those. `None` from the first page on for which
    /// the dictionary does not pay.
    #[inline]
    pub(super) fn write(
        &mut self,
        count: usize,
        most_entries: usize,
        mut append_codes: impl FnMut(Range<usize>, &mut Entries, &mut Vec<u32>),
        out: &mut Vec<u8>,
    ) -> Option<Vec<u32>> {
        if self.is_given_up {
            return None;
        }
        let (mut codes, before) = (Vec::with_capacity(count), (self.entries.count, self.entries.bytes.len()));
        for start in (0..count).step_by(STEP) {
            let rows = start..count.min(start + STEP);
            self.values_seen += rows.len();
            append_codes(rows, &mut self.entries, &mut codes);
            if self.entries.count > most_entries
                || self.entries.bytes.len() > MAX_BYTES
                || self.repeats_too_little()
            {
                self.entries.count = before.0;
                self.entries.bytes.truncate(before.1);
                self.is_given_up = true;
                return None;
            }
        }
        self.is_used = true;
        write_codes(&codes, width_of(self.entries.count.saturating_sub(1) as u64).max(1), out);
        Some(codes)
    }

    /// Among `n` draws from `d` values, about `n² / 2d` are repeats. So this says early that there
    /// are over 2^18 values, which would never fit.
    fn repeats_too_little(&self) -> bool {
        self.values_seen - self.entries.count < self.values_seen.min(1 << 15).pow(2) >> 19
    }

    /// The dictionary page's count and bytes, if any page has used it.
    pub(super) fn page(&self) -> Option<(usize, &[u8])> {
        self.is_used.then_some((self.entries.count, &self.entries.bytes))
    }
}
