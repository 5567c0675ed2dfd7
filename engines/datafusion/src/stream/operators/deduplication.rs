//! Deduplication: a row passes at once, unless its key has been seen.

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::{BatchStream, Result, async_trait};
use overhand_streaming::internal::Retention;

use super::{Context, GroupKeys, Operator, StoreLayout, pick, take_all, times_of};
use crate::stream::event_time::Clock;

pub(in crate::stream) struct Deduplication {
    keys: GroupKeys,
    /// Whether it gives whole rows, or only their keys.
    gives_rows: bool,
    expiry: Option<Expiry>,
}

/// When a key that has no time among its columns is forgotten: `delay` after the time in `column` of its first row.
pub(in crate::stream) struct Expiry {
    pub(in crate::stream) column: usize,
    pub(in crate::stream) clock: Clock,
    pub(in crate::stream) delay: i64,
}

impl Deduplication {
    pub(in crate::stream) fn of_keys(keys: GroupKeys) -> Self {
        Self { keys, gives_rows: false, expiry: None }
    }

    pub(in crate::stream) fn of_rows(keys: GroupKeys, expiry: Option<Expiry>) -> Self {
        Self { keys, gives_rows: true, expiry }
    }

    async fn take(&self, mut batch: RecordBatch, context: &Context) -> Result<()> {
        if let Some(Expiry { column, clock, .. }) = &self.expiry {
            let open = Some(context.closing(*clock).start);
            batch = context
                .without_late(&batch, &times_of(batch.column(*column))?, |time| time >= open)?
                .unwrap_or(batch);
        }
        let (batch, keys) = self.keys.of(batch, context)?;
        let (places, shares) = self.keys.place(&keys, context)?;
        let expiries = match &self.expiry {
            Some(Expiry { column, delay, .. }) => times_of(batch.column(*column))?
                .values()
                .iter()
                .map(|time| time.saturating_add(*delay))
                .collect(),
            None => self.keys.expiries(&places),
        };
        let mut passed = Vec::new();
        for (partition, rows) in shares {
            let (mut store, mut seen) = (context.store(partition, 0).await, self.keys.interner()?);
            for entries in store.get(&pick(&places, &rows)) {
                seen.intern(&entries?.payload(&self.keys.schema)?)?;
            }
            let mut is_seen = vec![true; seen.len()];
            let numbers = seen.intern(&take_all(&keys, &rows)?)?;
            is_seen.resize(seen.len(), false);
            let firsts =
                rows.into_iter().zip(numbers).filter(|(_, key)| !std::mem::replace(&mut is_seen[*key], true));
            let firsts = Vec::from_iter(firsts.map(|(row, _)| row));
            store.put(&pick(&places, &firsts), &pick(&expiries, &firsts), &take_all(&keys, &firsts)?)?;
            passed.extend(firsts);
        }
        passed.sort_unstable();
        let columns = if self.gives_rows { batch.columns().to_vec() } else { self.keys.restore(&keys)? };
        context.emit(take_all(&columns, &passed)?, passed.len()).await
    }
}

#[async_trait]
impl Operator for Deduplication {
    fn stores(&self) -> Vec<StoreLayout> {
        let clock = self.keys.clock().or(self.expiry.as_ref().map(|expiry| expiry.clock));
        vec![StoreLayout { payload: self.keys.schema.clone(), retention: Retention::All, clock }]
    }

    fn keys(&self, _: usize, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.keys.kept(self.keys.evaluate(batch)?)
    }

    async fn consume(&self, _: usize, mut batches: BatchStream, context: &Context) -> Result<()> {
        while let Some(batch) = batches.try_next().await? {
            self.take(batch, context).await?;
        }
        Ok(())
    }
}
