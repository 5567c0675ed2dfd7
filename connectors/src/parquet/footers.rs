//! Keeping footers for the scans of one table, as far as memory allows.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use overhand_sdk::{MemoryQuota, QuotaReservation, Result};

use super::footer::{Footer, page_index_range, read_metadata, with_page_index};
use super::settings::Settings;
use crate::StoredFile;
use crate::files::Version;
use crate::sync::lock;

/// The first footers get this much or a sixteenth of the budget, and so do the latest.
const MIN_CACHE_BYTES: u64 = 4 << 20;
const CACHE_BYTES_WITHOUT_BUDGET: u64 = 256 << 20;
/// How much larger a page index is once it is decoded.
const PAGE_INDEX_GROWTH: u64 = 4;

/// A file, and whether the footer has been given its page index. That is read only once a filter could use it.
type Key = (String, Version, bool);

pub(super) struct Footers {
    pub(super) settings: Settings,
    cache: Mutex<Cache>,
}

pub(super) struct Held {
    pub(super) footer: Footer,
    bytes: u64,
    _memory: QuotaReservation,
}

/// Files are gone through in the same order each time, so a full cache keeps the first ones: pushing them out would
/// leave none for the next pass.
struct Cache {
    all: HashMap<Key, Arc<Held>>,
    first_bytes: u64,
    max_first_bytes: u64,
    latest: VecDeque<Key>,
    latest_bytes: u64,
    memory: QuotaReservation,
}

impl Cache {
    fn insert(&mut self, key: Key, held: Arc<Held>) {
        let bytes = held.bytes;
        if self.all.insert(key.clone(), held).is_some() {
            return;
        }
        let total = self.first_bytes + bytes;
        if total <= self.max_first_bytes && self.memory.grow_to(total, "footers").is_ok() {
            self.first_bytes = total;
            return;
        }
        self.latest.push_back(key);
        self.latest_bytes += bytes;
        while self.latest.len() > 1 && self.latest_bytes > self.max_first_bytes {
            let oldest = self.latest.pop_front().and_then(|key| self.all.remove(&key));
            self.latest_bytes -= oldest.map_or(0, |oldest| oldest.bytes);
        }
    }
}

impl Footers {
    pub(super) fn new(settings: Settings, memory: &MemoryQuota) -> Self {
        let max_first_bytes =
            memory.limit().map_or(CACHE_BYTES_WITHOUT_BUDGET, |limit| MIN_CACHE_BYTES.max(limit / 16));
        let (all, latest) = Default::default();
        let cache = Cache {
            all,
            first_bytes: 0,
            max_first_bytes,
            latest,
            latest_bytes: 0,
            memory: memory.reservation(),
        };
        Self { settings, cache: Mutex::new(cache) }
    }

    pub(super) async fn of(&self, file: &StoredFile, wants_page_index: bool) -> Result<Arc<Held>> {
        let key = |has_page_index| (file.name().to_owned(), file.version().clone(), has_page_index);
        let known = |has_page_index| lock(&self.cache).all.get(&key(has_page_index)).cloned();
        if let Some(held) = known(wants_page_index) {
            return Ok(held);
        }
        let keep = |has_page_index, metadata, bytes, memory| -> Result<Arc<Held>> {
            let held = Arc::new(Held {
                footer: Footer::new(Arc::new(metadata), &self.settings)?,
                bytes,
                _memory: memory,
            });
            lock(&self.cache).insert(key(has_page_index), held.clone());
            Ok(held)
        };
        let plain = match known(false) {
            Some(plain) => plain,
            None => {
                let mut memory = file.memory().reservation();
                let (metadata, bytes) = read_metadata(file, &mut memory).await?;
                keep(false, metadata, bytes, memory)?
            }
        };
        let Some(index) = page_index_range(plain.footer.metadata()).filter(|_| wants_page_index) else {
            return Ok(plain);
        };
        let (bytes, mut memory) = (
            plain.bytes + (index.end - index.start).saturating_mul(PAGE_INDEX_GROWTH),
            file.memory().reservation(),
        );
        if memory.grow_to(bytes, "its page index").is_err() {
            return Ok(plain);
        }
        match with_page_index(file, plain.footer.metadata()).await? {
            Some(metadata) => keep(true, metadata, bytes, memory),
            None => Ok(plain),
        }
    }
}
