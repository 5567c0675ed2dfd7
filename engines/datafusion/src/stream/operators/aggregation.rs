//! Aggregation, by windows or without. A group is stored as its keys, its functions' state and the last batch
//! that changed it. Groups whose keys have one hash are read and written together.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Int64Type, SchemaRef};
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::{BatchStream, Result, async_trait};
use overhand_streaming::OutputMode;
use overhand_streaming::internal::{Entries, Key, Retention, Store};

use super::functions::Accumulators;
use super::keys::Interner;
use super::{Context, Functions, GroupKeys, Operator, StoreLayout, pick, schema_of, take_all};

/// A task combines its rows until its groups take this much, and only then goes to the state.
const MAX_PARTIAL_BYTES: usize = 4 << 20;

pub(in crate::stream) struct Aggregation {
    keys: GroupKeys,
    functions: Functions,
    mode: OutputMode,
    payload: SchemaRef,
}

impl Aggregation {
    pub(in crate::stream) fn new(keys: GroupKeys, functions: Functions, mode: OutputMode) -> Self {
        let payload = schema_of(keys.types().chain(functions.state_types()).chain([DataType::Int64]));
        Self { keys, functions, mode, payload }
    }

    async fn flush(&self, groups: Interner, accumulators: Accumulators<'_>, context: &Context) -> Result<()> {
        if groups.len() == 0 {
            return Ok(());
        }
        let changed = Arc::new(Int64Array::from_value(context.batch.number as i64, groups.len()));
        let columns = [groups.finish()?, accumulators.into_states()?, vec![changed]].concat();
        let (places, shares) = self.keys.place(&columns[..self.keys.len()], context)?;
        for (partition, rows) in shares {
            let (places, columns) = (pick(&places, &rows), take_all(&columns, &rows)?);
            self.merge_into(&mut *context.store(partition, 0).await, places, columns)?;
        }
        Ok(())
    }

    fn merge_into(&self, store: &mut Store, places: Vec<Key>, columns: Vec<ArrayRef>) -> Result<()> {
        let mut stored = store.get(&places).peekable();
        if stored.peek().is_none() {
            return store.put(&places, &self.keys.expiries(&places), &columns);
        }
        let (mut groups, mut accumulators) = (self.keys.interner()?, self.functions.accumulators()?);
        let (mut merged_places, mut merged_changes) = (Vec::new(), Vec::new());
        let old = stored.map(|entries| -> Result<_> {
            let entries = entries?;
            Ok((
                Vec::from_iter((0..entries.len()).map(|row| entries.key(row))),
                entries.payload(&self.payload)?,
            ))
        });
        for part in old.chain([Ok((places, columns))]) {
            let (places, columns) = part?;
            let (keys, rest) = columns.split_at(self.keys.len());
            let numbers = groups.intern(keys)?;
            accumulators.merge(rest, &numbers, groups.len())?;
            merged_places.resize(groups.len(), (0, 0));
            merged_changes.resize(groups.len(), 0);
            for ((group, place), changed) in numbers.into_iter().zip(places).zip(changes(&columns)) {
                (merged_places[group], merged_changes[group]) = (place, *changed);
            }
        }
        let columns =
            [groups.finish()?, accumulators.into_states()?, vec![Arc::new(Int64Array::from(merged_changes))]]
                .concat();
        store.put(&merged_places, &self.keys.expiries(&merged_places), &columns)
    }

    async fn emit(&self, entries: Entries, context: &Context) -> Result<()> {
        let mut columns = entries.payload(&self.payload)?;
        if self.mode == OutputMode::Update {
            let changed =
                (0..).zip(changes(&columns)).filter(|(_, batch)| **batch == context.batch.number as i64);
            columns = take_all(&columns, &Vec::from_iter(changed.map(|(row, _)| row)))?;
        }
        let (count, (keys, states)) = (changes(&columns).len(), columns.split_at(self.keys.len()));
        match count {
            0 => Ok(()),
            _ => {
                context
                    .emit([self.keys.restore(keys)?, self.functions.results(states, count)?].concat(), count)
                    .await
            }
        }
    }
}

fn changes(columns: &[ArrayRef]) -> &[i64] {
    columns.last().map_or(&[], |column| column.as_primitive::<Int64Type>().values())
}

#[async_trait]
impl Operator for Aggregation {
    fn stores(&self) -> Vec<StoreLayout> {
        vec![StoreLayout {
            payload: self.payload.clone(),
            retention: Retention::Latest,
            clock: self.keys.clock(),
        }]
    }

    fn keys(&self, _: usize, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.keys.kept(self.keys.evaluate(batch)?)
    }

    async fn consume(&self, _: usize, mut batches: BatchStream, context: &Context) -> Result<()> {
        let (mut groups, mut accumulators) = (self.keys.interner()?, self.functions.accumulators()?);
        while let Some(batch) = batches.try_next().await? {
            let (batch, keys) = self.keys.of(batch, context)?;
            let numbers = groups.intern(&keys)?;
            accumulators.update(&batch, &numbers, groups.len())?;
            if groups.bytes() + accumulators.bytes() > MAX_PARTIAL_BYTES {
                self.flush(groups, accumulators, context).await?;
                (groups, accumulators) = (self.keys.interner()?, self.functions.accumulators()?);
            }
        }
        self.flush(groups, accumulators, context).await
    }

    async fn close(&self, partition: usize, context: &Context) -> Result<()> {
        let store = context.store(partition, 0).await;
        let due: Box<dyn Iterator<Item = Result<Entries>> + Send> = match (self.mode, self.keys.clock()) {
            (OutputMode::Append, Some(clock)) => Box::new(store.within(context.closing(clock))),
            (OutputMode::Update, _) => Box::new(store.recent()),
            _ => Box::new(store.all()),
        };
        let mut is_empty = true;
        for entries in due {
            self.emit(entries?, context).await?;
            is_empty = false;
        }
        // With no keys there is one group, even of no rows.
        match self.keys.constant_place(context)? {
            Some(own) if own == partition && is_empty && self.mode == OutputMode::Complete => {
                context.emit(self.functions.results_of_nothing()?, 1).await
            }
            _ => Ok(()),
        }
    }
}
