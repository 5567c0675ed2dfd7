//! A join's small side, of which all tasks share one table.

use std::sync::{Arc, Mutex, Weak};

use overhand_sdk::futures::{StreamExt, stream};
use overhand_sdk::{Error, ErrorKind};
use overhand_shuffle_core::internal::lock;

use super::{Dependency, Parts};
use crate::join::{Hashed, Joiner, Side};

pub(crate) struct Broadcast {
    pub(crate) joiner: Arc<Joiner>,
    pub(crate) side: Side,
    /// Its shuffled rows.
    pub(crate) input: Parts,
    /// Only jobs keep it alive, so that a dataset which is not running holds no memory.
    pub(crate) table: Mutex<Weak<Hashed>>,
}

impl Broadcast {
    pub(crate) fn table(&self) -> Option<Arc<Hashed>> {
        lock(&self.table).upgrade()
    }

    /// A joined part for each of `other`.
    pub(crate) fn join(self: Arc<Self>, other: Parts) -> Parts {
        let own = self.clone();
        let joined = other.map_streams(move |batches, _, _| match own.table() {
            Some(table) => table.join(batches),
            // A cached block has gone since the stage was made ready.
            None => {
                stream::iter([Err(Error::new(ErrorKind::FetchFailed, "a join's table is not built"))]).boxed()
            }
        });
        let mut parts = joined.reading(&self.input);
        parts.dependencies.push(Dependency::Broadcast(self));
        parts
    }
}
