//! Merging runs into one order, without the rows that are replaced or expired.

use overhand_sdk::Result;
use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::arrow::compute::interleave_record_batch;
use overhand_sdk::size::{BATCH_BYTES, BATCH_ROWS};

use super::entries::{Entries, Key};
use super::run::Pages;
use super::store::Retention;

pub(super) struct Merge {
    /// The newest run first.
    cursors: Vec<Cursor>,
    /// The next key of each. It is apart from them, since every row looks at all.
    heads: Vec<Key>,
    has_started: bool,
    retention: Retention,
    first: Key,
    last: Key,
    expired_before: i64,
    /// The latest key, and the run that had it first.
    owner: Option<(Key, usize)>,
}

struct Cursor {
    run: usize,
    pages: Pages,
    current: Option<Entries>,
    row: usize,
    /// The place of `current` among the batches that the next output is taken from.
    source: usize,
}

impl Merge {
    /// The rows of `runs`, newest first, with keys from `first` to `last`.
    pub(super) fn new(
        runs: Vec<Pages>,
        retention: Retention,
        (first, last): (Key, Key),
        expired_before: i64,
    ) -> Self {
        let cursors = Vec::from_iter(runs.into_iter().enumerate().map(|(run, pages)| Cursor {
            run,
            pages,
            current: None,
            row: 0,
            source: 0,
        }));
        Self {
            heads: vec![first; cursors.len()],
            cursors,
            has_started: false,
            retention,
            first,
            last,
            expired_before,
            owner: None,
        }
    }

    /// Moves a cursor to its next page, or takes it away. Gives that page.
    fn refill(&mut self, at: usize) -> Result<Option<&Entries>> {
        let cursor = &mut self.cursors[at];
        while let Some(page) = cursor.pages.next().transpose()? {
            cursor.row = page.seek(0, self.first);
            if cursor.row < page.len() {
                self.heads[at] = page.key(cursor.row);
                return Ok(Some(self.cursors[at].current.insert(page)));
            }
        }
        self.cursors.remove(at);
        self.heads.remove(at);
        Ok(None)
    }

    fn next_entries(&mut self) -> Result<Option<Entries>> {
        if !std::mem::replace(&mut self.has_started, true) {
            (0..self.cursors.len()).rev().try_for_each(|at| self.refill(at).map(drop))?;
        }
        let (mut sources, mut picks, mut passed_bytes) = (Vec::<RecordBatch>::new(), Vec::new(), 0);
        for cursor in &mut self.cursors {
            cursor.source = sources.len();
            sources.extend(cursor.current.as_ref().map(|page| page.batch.clone()));
        }
        while picks.len() < BATCH_ROWS && passed_bytes < BATCH_BYTES {
            // Of equal keys, this gives the first, which is the newest.
            let Some((at, key)) = self
                .heads
                .iter()
                .copied()
                .enumerate()
                .min_by_key(|(_, key)| *key)
                .filter(|(_, key)| *key <= self.last)
            else {
                self.cursors.clear();
                self.heads.clear();
                break;
            };
            let Cursor { run, current: Some(page), row, source, .. } = &mut self.cursors[at] else { break };
            let owner = self.owner.filter(|(own, _)| *own == key).map_or(*run, |(_, owner)| owner);
            self.owner = Some((key, owner));
            if (owner == *run || self.retention == Retention::All)
                && page.expires()[*row] >= self.expired_before
            {
                picks.push((*source, *row));
            }
            *row += 1;
            if *row < page.len() {
                self.heads[at] = page.key(*row);
                continue;
            }
            passed_bytes += page.bytes();
            if let Some(page) = self.refill(at)? {
                sources.push(page.batch.clone());
                self.cursors[at].source = sources.len() - 1;
            }
        }
        match picks.is_empty() {
            true => Ok(None),
            false => Ok(Some(Entries::of(interleave_record_batch(&Vec::from_iter(&sources), &picks)?))),
        }
    }
}

impl Iterator for Merge {
    type Item = Result<Entries>;

    fn next(&mut self) -> Option<Self::Item> {
        while !self.cursors.is_empty() {
            if let Some(entries) = self.next_entries().transpose() {
                return Some(entries);
            }
        }
        None
    }
}
