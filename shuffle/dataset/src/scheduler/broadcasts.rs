//! Building the tables of a job's broadcast joins, and holding them until it ends.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use overhand_sdk::Result;
use overhand_sdk::futures::TryStreamExt;
use overhand_shuffle_core::Reservation;
use overhand_shuffle_core::internal::{batch_size, lock};

use super::{Job, Task};
use crate::join::Hashed;
use crate::partitions::Broadcast;

#[derive(Default)]
pub(super) struct HeldTables {
    tables: Vec<Arc<Hashed>>,
    /// One for all, since each would take a share of the budget from the tasks.
    reservation: Option<Box<dyn Reservation>>,
    bytes: usize,
}

impl Job {
    /// How many bytes of tables it may still hold.
    pub(crate) fn broadcast_room(&self) -> usize {
        self.session.0.broadcast_limit.saturating_sub(lock(&self.tables).bytes)
    }

    /// Builds the table and holds it, unless there is no room.
    pub(crate) async fn try_broadcast(
        self: &Arc<Self>,
        broadcast: &Broadcast,
    ) -> Result<Option<Arc<Hashed>>> {
        let table = self.build(broadcast, self.broadcast_room()).await?;
        Ok(table.filter(|table| self.hold(table, false)))
    }

    /// For a join that an earlier job has found room for, and that cannot go back to a shuffle.
    pub(super) async fn restore_broadcast(self: &Arc<Self>, broadcast: &Broadcast) -> Result<()> {
        let table = match broadcast.table() {
            None => self.build(broadcast, usize::MAX).await?,
            built => built,
        };
        table.iter().for_each(|table| _ = self.hold(table, true));
        Ok(())
    }

    async fn build(self: &Arc<Self>, broadcast: &Broadcast, room: usize) -> Result<Option<Arc<Hashed>>> {
        let (Broadcast { joiner, side, input, .. }, taken) = (broadcast, Arc::new(AtomicUsize::new(0)));
        let (own, side) = (joiner.clone(), *side);
        let read = move |task: Task| {
            let (mut batches, taken) = (own.normalize(side, task.batches()), taken.clone());
            async move {
                let mut kept = Vec::new();
                while let Some(batch) = batches.try_next().await? {
                    let bytes = Hashed::estimate(batch.num_rows(), batch_size(&batch));
                    if taken.fetch_add(bytes, Ordering::Relaxed) + bytes > room {
                        return Ok(None);
                    }
                    kept.push(batch);
                }
                Ok(Some(kept))
            }
        };
        let parts = self.run_stage("broadcasting", input, (0..input.len()).collect(), read).await?;
        let Some(parts) = parts.into_iter().collect::<Option<Vec<_>>>() else { return Ok(None) };
        let table = Arc::new(Hashed::new(joiner.clone(), side, parts.into_iter().flatten().collect())?);
        // Another job may have built it meanwhile, and must find the one that it holds.
        let shared = &mut *lock(&broadcast.table);
        let table = shared.upgrade().unwrap_or(table);
        *shared = Arc::downgrade(&table);
        Ok(Some(table))
    }

    fn hold(&self, table: &Arc<Hashed>, must: bool) -> bool {
        let held = &mut *lock(&self.tables);
        if held.tables.iter().any(|other| Arc::ptr_eq(other, table)) {
            return true;
        }
        let reservation = held.reservation.get_or_insert_with(|| self.root.reserve("broadcast"));
        let is_held = reservation.try_resize(held.bytes + table.memory()) || must;
        if is_held {
            held.bytes += table.memory();
            held.tables.push(table.clone());
        }
        held.reservation.take_if(|_| held.tables.is_empty());
        is_held
    }
}
