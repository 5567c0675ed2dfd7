//! Each key once, though `SCAN` may give it again, in bounded memory.
//!
//! Keys pass at once while there is room to remember them. Later ones wait on disk, divided by their hash, and each
//! share then takes the same way.

use std::collections::HashSet;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{BufRead, BufReader, BufWriter, Read, Result, Seek, Write};

/// As many as fill a table of 34 MiB.
pub(super) const MAX_REMEMBERED: usize = 7 << 18;
const SHARES: usize = 32;

pub(super) struct Distinct {
    capacity: usize,
    /// Two keyed hashes, which no two keys share.
    hashers: [RandomState; 2],
    seen: HashSet<[u64; 2], foldhash::fast::RandomState>,
    deferred: Vec<BufWriter<File>>,
    /// The share that is being read, and those that wait.
    current: Option<BufReader<File>>,
    waiting: Vec<File>,
}

impl Distinct {
    pub(super) fn new(capacity: usize) -> Self {
        let (hashers, seen, deferred, current, waiting) = Default::default();
        Self { capacity, hashers, seen, deferred, current, waiting }
    }

    /// Whether `key` is to be taken now. If not, it has been, or [`next_deferred`](Self::next_deferred) gives it.
    pub(super) fn admit(&mut self, key: &[u8]) -> Result<bool> {
        let hash = self.hashers.each_ref().map(|hasher| hasher.hash_one(key));
        if self.seen.len() < self.capacity {
            return Ok(self.seen.insert(hash));
        }
        if !self.seen.contains(&hash) {
            while self.deferred.len() < SHARES {
                self.deferred.push(BufWriter::new(tempfile::tempfile()?));
            }
            let share = &mut self.deferred[hash[0] as usize % SHARES];
            share.write_all(&(key.len() as u32).to_le_bytes())?;
            share.write_all(key)?;
        }
        Ok(false)
    }

    /// Call it once all keys have been offered.
    pub(super) fn next_deferred(&mut self) -> Result<Option<Vec<u8>>> {
        loop {
            if let Some(share) = &mut self.current
                && !share.fill_buf()?.is_empty()
            {
                let mut length = [0; 4];
                share.read_exact(&mut length)?;
                let mut key = vec![0; u32::from_le_bytes(length) as usize];
                share.read_exact(&mut key)?;
                if self.admit(&key)? {
                    return Ok(Some(key));
                }
                continue;
            }
            for share in self.deferred.drain(..) {
                self.waiting.push(share.into_inner()?);
            }
            let Some(mut share) = self.waiting.pop() else { return Ok(None) };
            share.rewind()?;
            self.seen.clear();
            // With the same hashes, a share that is too large would never be divided.
            (self.current, self.hashers) = (Some(BufReader::new(share)), Default::default());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_passes_once_however_little_is_remembered() {
        let mut random = fastrand::Rng::with_seed(1);
        for capacity in [3, 40, 5000] {
            let offered = Vec::from_iter(
                (0..4000).map(|_| "k".repeat(random.usize(..3)) + &random.u16(..700).to_string()),
            );
            let mut distinct = Distinct::new(capacity);
            let mut passed = Vec::from_iter(
                offered.iter().map(|key| key.as_bytes().to_vec()).filter(|key| distinct.admit(key).unwrap()),
            );
            passed.extend(std::iter::from_fn(|| distinct.next_deferred().unwrap()));
            assert!(distinct.seen.len() <= capacity);
            passed.sort();
            assert_eq!(
                passed,
                Vec::from_iter(std::collections::BTreeSet::from_iter(
                    offered.into_iter().map(String::into_bytes)
                ))
            );
        }
    }
}
