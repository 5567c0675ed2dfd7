//! One operator's state in one partition: a log-structured merge tree.

use std::ops::Range;
use std::sync::Arc;

use overhand_sdk::Result;
use overhand_sdk::arrow::array::ArrayRef;
use overhand_sdk::arrow::datatypes::{Schema, SchemaRef};

use super::entries::{Entries, Key, stored_schema};
use super::memory::StateMemory;
use super::merge::Merge;
use super::run::{Pages, Run, RunWriter};

const ALL_KEYS: (Key, Key) = ((i64::MIN, i64::MIN), (i64::MAX, i64::MAX));
/// A run is merged with the newer ones once they have so many times its rows. A row is so written about once for
/// each fourfold growth of the store.
const GROWTH: u64 = 3;

/// What becomes of a key's rows when it gets more.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Retention {
    /// They stay.
    All,
    /// They are replaced. The last of the new rows to expire must do so no earlier than any of the old.
    Latest,
}

/// Rows by key. Nothing is deleted but by expiring, so a put or a lookup costs what its own keys do.
pub struct Store {
    pub(super) schema: SchemaRef,
    retention: Retention,
    pub(super) memory: Arc<StateMemory>,
    /// Oldest first.
    pub(super) runs: Vec<Arc<Run>>,
    expired_before: i64,
}

impl Store {
    /// An empty store of rows with the columns of `payload`.
    pub fn new(payload: &Schema, retention: Retention, memory: Arc<StateMemory>) -> Self {
        Self { schema: stored_schema(payload), retention, memory, runs: Vec::new(), expired_before: i64::MIN }
    }

    /// Stores rows, each with its key and the time at which it expires.
    pub fn put(&mut self, keys: &[Key], expires: &[i64], payload: &[ArrayRef]) -> Result<()> {
        let mut writer = RunWriter::new(&self.schema, &self.memory, keys.len() as u64);
        writer.push(Entries::sorted(&self.schema, keys, expires, payload)?)?;
        self.runs.extend(writer.finish()?);
        self.compact()
    }

    fn compact(&mut self) -> Result<()> {
        let (mut newer, mut due) = (0, None);
        for (at, run) in self.runs.iter().enumerate().rev() {
            due = (GROWTH * run.rows <= newer).then_some((at, newer + run.rows)).or(due);
            newer += run.rows;
        }
        let Some((first, rows)) = due else { return Ok(()) };
        let mut writer = RunWriter::new(&self.schema, &self.memory, rows);
        self.merge(first, ALL_KEYS).try_for_each(|entries| writer.push(entries?))?;
        self.runs.splice(first.., writer.finish()?);
        Ok(())
    }

    /// Hides the rows that expire before `time`, and frees the runs that have no others.
    pub fn expire_before(&mut self, time: i64) {
        self.expired_before = self.expired_before.max(time);
        self.runs.retain(|run| run.latest_expiry >= time);
    }

    fn merge(&self, first_run: usize, (first, last): (Key, Key)) -> Merge {
        let runs = self.runs[first_run..].iter().rev().map(|run| run.between(first, last));
        Merge::new(runs.collect(), self.retention, (first, last), self.expired_before)
    }

    /// All rows, in the order of their keys.
    pub fn all(&self) -> impl Iterator<Item = Result<Entries>> + Send + use<> {
        self.merge(0, ALL_KEYS)
    }

    /// The rows that are filed under these times.
    pub fn within(&self, times: Range<i64>) -> impl Iterator<Item = Result<Entries>> + Send + use<> {
        let first_run = if times.is_empty() { self.runs.len() } else { 0 };
        self.merge(first_run, ((times.start, i64::MIN), (times.end.saturating_sub(1), i64::MAX)))
    }

    /// The rows that were put since the last commit, and perhaps some older ones.
    pub fn recent(&self) -> impl Iterator<Item = Result<Entries>> + Send + use<> {
        self.merge(self.runs.iter().take_while(|run| run.stored.get().is_some()).count(), ALL_KEYS)
    }

    /// The rows that have any of `keys`.
    pub fn get(&self, keys: &[Key]) -> impl Iterator<Item = Result<Entries>> + Send + use<> {
        let mut keys = if self.runs.is_empty() { Vec::new() } else { keys.to_vec() };
        keys.sort_unstable();
        keys.dedup();
        let (runs, retention, expired_before) = (self.runs.clone(), self.retention, self.expired_before);
        let mut lookup =
            Lookup { runs, pages: None, is_found: vec![false; keys.len()], keys, retention, expired_before };
        std::iter::from_fn(move || lookup.next_entries().transpose())
    }
}

struct Lookup {
    /// Those that have not been searched.
    runs: Vec<Arc<Run>>,
    pages: Option<Pages>,
    keys: Vec<Key>,
    is_found: Vec<bool>,
    retention: Retention,
    expired_before: i64,
}

impl Lookup {
    fn next_entries(&mut self) -> Result<Option<Entries>> {
        loop {
            let Some(page) = self.pages.as_mut().and_then(Iterator::next).transpose()? else {
                if self.retention == Retention::Latest {
                    let mut is_found = self.is_found.iter();
                    self.keys.retain(|_| is_found.next() == Some(&false));
                    self.is_found = vec![false; self.keys.len()];
                }
                let Some(run) = self.runs.pop().filter(|_| !self.keys.is_empty()) else { return Ok(None) };
                self.pages = Some(run.around(&self.keys));
                continue;
            };
            let (mut row, mut rows) = (0, Vec::new());
            for at in self.keys.partition_point(|key| *key < page.key(0))..self.keys.len() {
                row = page.seek(row, self.keys[at]);
                while row < page.len() && page.key(row) == self.keys[at] {
                    self.is_found[at] = true;
                    rows.extend((page.expires()[row] >= self.expired_before).then_some(row as u32));
                    row += 1;
                }
                if row == page.len() {
                    break;
                }
            }
            if !rows.is_empty() {
                return page.take(rows).map(Some);
            }
        }
    }
}
