//! Aggregation by sessions. One store has each key's open sessions, which expire at their ends. Another has a timer
//! for each such end, so that closing looks only at the sessions that are due.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::{DataType, Int64Type, SchemaRef};
use datafusion::physical_plan::PhysicalExpr;
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::{BatchStream, Error, ErrorKind, Result, async_trait};
use overhand_streaming::internal::{Entries, Key, Retention};

use super::{
    Context, Functions, GroupKeys, Operator, StoreLayout, evaluate, pick, schema_of, take_all, times_of,
};
use crate::error::from_engine;
use crate::stream::event_time::Clock;
use crate::windows::windows_of;

const SESSIONS: usize = 0;
const TIMERS: usize = 1;

pub(in crate::stream) struct SessionAggregation {
    /// All but the session, which stands at `position` among them.
    pub(in crate::stream) keys: GroupKeys,
    pub(in crate::stream) position: usize,
    pub(in crate::stream) functions: Functions,
    pub(in crate::stream) time: Arc<dyn PhysicalExpr>,
    pub(in crate::stream) time_type: DataType,
    pub(in crate::stream) gap: i64,
    /// `None` where every batch gives all sessions.
    pub(in crate::stream) clock: Option<Clock>,
}

/// Stretches of time, joined where they meet and have one key.
struct Merged {
    /// The session of each stretch, and a stretch of each session.
    session_of: Vec<usize>,
    rows: Vec<u32>,
    starts: Vec<i64>,
    ends: Vec<i64>,
}

fn merge(keys: &[usize], starts: &[i64], ends: &[i64]) -> Merged {
    let mut order = Vec::from_iter((0..keys.len()).map(|row| (keys[row] as u32, starts[row], row as u32)));
    order.sort_unstable();
    let mut merged =
        Merged { session_of: vec![0; keys.len()], rows: Vec::new(), starts: Vec::new(), ends: Vec::new() };
    for (key, start, row) in order {
        match merged.rows.last().zip(merged.ends.last_mut()) {
            Some((last, end)) if keys[*last as usize] == key as usize && start <= *end => {
                *end = ends[row as usize].max(*end)
            }
            _ => {
                merged.rows.push(row);
                merged.starts.push(start);
                merged.ends.push(ends[row as usize]);
            }
        }
        merged.session_of[row as usize] = merged.rows.len() - 1;
    }
    merged
}

fn starts_in(columns: &[ArrayRef]) -> &Int64Array {
    columns[columns.len() - 1].as_primitive::<Int64Type>()
}

impl SessionAggregation {
    /// A session's keys, its functions' state and its start.
    fn payload(&self) -> SchemaRef {
        schema_of(self.keys.types().chain(self.functions.state_types()).chain([DataType::Int64]))
    }

    async fn take(&self, batch: RecordBatch, context: &Context) -> Result<()> {
        let open = Some(self.clock.map_or(i64::MIN, |clock| context.closing(clock).start));
        // Unlike with a window, any row behind the watermark is late: it could belong to a session that has been given.
        let batch = context
            .without_late(&batch, &times_of(&evaluate(&self.time, &batch)?)?, |time| time >= open)?
            .unwrap_or(batch);
        if batch.num_rows() == 0 {
            return Ok(());
        }
        let (times, (batch, keys)) =
            (times_of(&evaluate(&self.time, &batch)?)?, self.keys.of(batch, context)?);
        let too_late =
            || Error::new(ErrorKind::Overflow, "a session ends after the last time that its type can hold");
        let ends = times
            .values()
            .iter()
            .map(|time| time.checked_add(self.gap).ok_or_else(too_late))
            .collect::<Result<Vec<_>>>()?;
        let (own, mut accumulators) = (
            merge(&self.keys.interner()?.intern(&keys)?, times.values(), &ends),
            self.functions.accumulators()?,
        );
        accumulators.update(&batch, &own.session_of, own.rows.len())?;
        let columns = [
            take_all(&keys, &own.rows)?,
            accumulators.into_states()?,
            vec![Arc::new(Int64Array::from(own.starts))],
        ]
        .concat();
        let (places, shares) = self.keys.place(&columns[..self.keys.len()], context)?;
        for (partition, rows) in shares {
            self.merge_into(
                partition,
                pick(&places, &rows),
                pick(&own.ends, &rows),
                take_all(&columns, &rows)?,
                context,
            )
            .await?;
        }
        Ok(())
    }

    async fn merge_into(
        &self,
        partition: usize,
        places: Vec<Key>,
        ends: Vec<i64>,
        columns: Vec<ArrayRef>,
        context: &Context,
    ) -> Result<()> {
        let (mut store, payload) = (context.store(partition, SESSIONS).await, self.payload());
        let (mut all_places, mut all_ends, mut parts) = (Vec::new(), Vec::new(), Vec::new());
        for entries in store.get(&places) {
            let entries = entries?;
            all_places.extend((0..entries.len()).map(|row| entries.key(row)));
            all_ends.extend(entries.expires());
            parts.push(entries.payload(&payload)?);
        }
        let stored = all_ends.len();
        all_places.extend(places);
        all_ends.extend(ends);
        parts.push(columns);
        let joined = |at: usize| concat(&Vec::from_iter(parts.iter().map(|part| &*part[at])));
        let all = (0..payload.fields().len()).map(joined).collect::<Result<Vec<_>, _>>()?;
        let (keys, states) = all.split_at(self.keys.len());
        let merged = merge(&self.keys.interner()?.intern(keys)?, starts_in(&all).values(), &all_ends);
        let mut accumulators = self.functions.accumulators()?;
        accumulators.merge(states, &merged.session_of, merged.rows.len())?;
        let columns = [
            take_all(keys, &merged.rows)?,
            accumulators.into_states()?,
            vec![Arc::new(Int64Array::from(merged.starts))],
        ]
        .concat();
        store.put(&pick(&all_places, &merged.rows), &merged.ends, &columns)?;
        if self.clock.is_none() {
            return Ok(());
        }
        // A stored end has its timer already.
        let is_an_end = |row: &usize| all_ends[*row] == merged.ends[merged.session_of[*row]];
        let mut timers = Vec::from_iter(
            (stored..all_ends.len()).filter(is_an_end).map(|row| (all_ends[row], all_places[row].1)),
        );
        timers.sort_unstable();
        timers.dedup();
        context.store(partition, TIMERS).await.put(
            &timers,
            &Vec::from_iter(timers.iter().map(|(end, _)| *end)),
            &[],
        )
    }

    async fn emit(&self, entries: &Entries, rows: &[u32], context: &Context) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let (columns, ends) =
            (take_all(&entries.payload(&self.payload())?, rows)?, pick(entries.expires(), rows));
        let (mut given, states) = (self.keys.restore(&columns)?, &columns[self.keys.len()..]);
        given.insert(
            self.position,
            windows_of(starts_in(&columns), &ends.into(), &self.time_type).map_err(from_engine)?,
        );
        context.emit([given, self.functions.results(states, rows.len())?].concat(), rows.len()).await
    }
}

#[async_trait]
impl Operator for SessionAggregation {
    fn stores(&self) -> Vec<StoreLayout> {
        [self.payload(), schema_of([])]
            .map(|payload| StoreLayout { payload, retention: Retention::Latest, clock: self.clock })
            .into()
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

    async fn close(&self, partition: usize, context: &Context) -> Result<()> {
        let store = context.store(partition, SESSIONS).await;
        let Some(clock) = self.clock else {
            for entries in store.all() {
                let entries = entries?;
                self.emit(&entries, &Vec::from_iter(0..entries.len() as u32), context).await?;
            }
            return Ok(());
        };
        let due = context.store(partition, TIMERS).await.within(context.closing(clock));
        for timers in due {
            let timers = timers?;
            let timers = Vec::from_iter((0..timers.len()).map(|row| timers.key(row)));
            for entries in store.get(&Vec::from_iter(timers.iter().map(|(_, hash)| (0, *hash)))) {
                // A session that has grown since has a later timer.
                let entries = entries?;
                let is_due = |row: &u32| {
                    timers
                        .binary_search(&(entries.expires()[*row as usize], entries.key(*row as usize).1))
                        .is_ok()
                };
                self.emit(&entries, &Vec::from_iter((0..entries.len() as u32).filter(is_due)), context)
                    .await?;
            }
        }
        Ok(())
    }
}
