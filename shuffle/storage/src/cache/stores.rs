//! The folders that hold copies of blocks, and which of them a replica goes to.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use overhand_sdk::random_id;
use overhand_sdk::{Folder, Location, Registry, Result};
use overhand_shuffle_core::internal::Scratch;

use super::{BlockId, StorageConfig};
use crate::local::LocalFolder;

/// Says which stores fail together, as Spark's `storage.replication.topologyMapper` does. A closure is one.
pub trait TopologyMapper: Send + Sync {
    /// The failure domain, such as a disk, rack or zone, of a scratch folder or a replica store.
    fn domain(&self, store: &Location) -> String;
}

impl<F: Fn(&Location) -> String + Send + Sync> TopologyMapper for F {
    fn domain(&self, store: &Location) -> String {
        self(store)
    }
}

impl fmt::Debug for dyn TopologyMapper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("TopologyMapper")
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct StoreId(usize);

/// The scratch folders, and then the replica stores.
pub(super) struct Stores {
    all: Vec<(Arc<dyn Folder>, String)>,
    local_count: usize,
}

impl Stores {
    pub(super) fn open(config: &StorageConfig, scratch: &Arc<Scratch>, registry: &Registry) -> Result<Self> {
        let domain = |store: &Location| config.topology.domain(store);
        let domains = config.scratch.iter().map(|folder| domain(&folder.into()));
        let mut all: Vec<_> = LocalFolder::all_of(scratch).into_iter().zip(domains).collect();
        for store in &config.replica_stores {
            let folders = match store.location.scheme() {
                None => LocalFolder::all_of(&Arc::new(Scratch::private(&[store.location.as_str().into()])?)),
                Some(_) => vec![store.child(&format!("overhand-{:016x}", random_id())).open(registry)?],
            };
            all.extend(folders.into_iter().map(|folder| (folder, domain(&store.location))));
        }
        Ok(Self { all, local_count: config.scratch.len() })
    }

    pub(super) fn folder(&self, StoreId(store): StoreId) -> &Arc<dyn Folder> {
        &self.all[store].0
    }

    pub(super) fn replica_folders(&self) -> Vec<Arc<dyn Folder>> {
        self.all[self.local_count..].iter().map(|(folder, _)| folder.clone()).collect()
    }

    pub(super) fn replica_store_count(&self) -> usize {
        self.all.len() - self.local_count
    }

    pub(super) fn local_for(&self, block: BlockId) -> StoreId {
        StoreId(block.partition.0 as usize % self.local_count)
    }

    pub(super) fn is_local(&self, StoreId(store): StoreId) -> bool {
        store < self.local_count
    }

    /// The best store for one more replica: one in a domain that holds no copy yet, if there is one.
    /// Blocks take turns among equals.
    pub(super) fn next_for(
        &self,
        block: BlockId,
        holding: &[StoreId],
        failed: &[StoreId],
    ) -> Option<StoreId> {
        let local = self.local_for(block);
        let used: HashSet<&str> = holding.iter().chain([&local]).map(|store| &*self.all[store.0].1).collect();
        let count = self.replica_store_count();
        let in_turn =
            (0..count).map(|turn| StoreId(self.local_count + (turn + block.partition.0 as usize) % count));
        in_turn
            .filter(|store| !holding.contains(store) && !failed.contains(store))
            .min_by_key(|store| used.contains(&*self.all[store.0].1))
    }
}
