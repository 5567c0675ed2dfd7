//! The keys of a grouping: computing them, numbering them, and finding their place in the state.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int8Array, RecordBatch};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{EmitTo, Expr, ExprSchemable, lit};
use datafusion::physical_plan::PhysicalExpr;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use overhand_sdk::Result;
use overhand_shuffle::HashPartitioner;
use overhand_streaming::internal::Key;

use super::{Context, evaluate, schema_of, times_of};
use crate::error::from_engine;
use crate::stream::event_time::{Clock, EventTime};
use crate::windows::windows_of;

pub(in crate::stream) struct GroupKeys {
    /// A grouping with no keys has one that is constant, and that it does not give.
    exprs: Vec<Arc<dyn PhysicalExpr>>,
    given: usize,
    /// The types as they are kept. A window of a known size is kept as its end, which is far quicker to hash.
    pub(super) schema: SchemaRef,
    time: Option<TimeKey>,
}

struct TimeKey {
    position: usize,
    clock: Clock,
    /// The size and the type of its times.
    window: Option<(i64, DataType)>,
}

/// For each state partition that gets any, its number and its rows.
pub(in crate::stream) type Shares = Vec<(usize, Vec<u32>)>;

/// Spark's hash of each row, and the rows of each partition.
pub(in crate::stream) fn place(keys: &[ArrayRef], partitions: usize) -> Result<(Vec<i64>, Shares)> {
    let batch =
        RecordBatch::try_new(schema_of(keys.iter().map(|key| key.data_type().clone())), keys.to_vec())?;
    let (hashes, mut shares) =
        (HashPartitioner::by_position(0..keys.len(), 1).hashes(&batch)?, vec![Vec::new(); partitions]);
    (0..).zip(&hashes).for_each(|(row, hash)| shares[hash.rem_euclid(partitions as i32) as usize].push(row));
    let mut shares = Vec::from_iter(shares.into_iter().enumerate().filter(|(_, rows)| !rows.is_empty()));
    // Tasks that all began at partition 0 would wait for each other.
    let first = hashes.first().map_or(0, |hash| hash.unsigned_abs() as usize % shares.len());
    shares.rotate_left(first);
    Ok((hashes.into_iter().map(i64::from).collect(), shares))
}

impl GroupKeys {
    pub(in crate::stream) fn new(
        state: &SessionState,
        keys: &[Expr],
        input: &DFSchema,
        time: Option<(usize, EventTime)>,
    ) -> datafusion::error::Result<Self> {
        let (given, keys) = (keys.len(), if keys.is_empty() { vec![lit(0_i8)] } else { keys.to_vec() });
        let mut types =
            keys.iter().map(|key| key.get_type(input)).collect::<datafusion::error::Result<Vec<_>>>()?;
        let time = time.map(|(position, time)| {
            let clock = time.clock(&types[position]);
            let window = match (&types[position], time.window_size) {
                (DataType::Struct(fields), Some(size)) => {
                    Some(((size / clock.unit) as i64, fields[0].data_type().clone()))
                }
                _ => None,
            };
            if window.is_some() {
                types[position] = DataType::Int64;
            }
            TimeKey { position, clock, window }
        });
        let exprs = keys
            .into_iter()
            .map(|key| state.create_physical_expr(key, input))
            .collect::<datafusion::error::Result<_>>()?;
        Ok(Self { exprs, given, schema: schema_of(types), time })
    }

    pub(super) fn clock(&self) -> Option<Clock> {
        self.time.as_ref().map(|time| time.clock)
    }

    pub(super) fn types(&self) -> impl Iterator<Item = DataType> {
        self.schema.fields().iter().map(|field| field.data_type().clone())
    }

    pub(super) fn len(&self) -> usize {
        self.exprs.len()
    }

    /// The rows whose group is still open, and their keys. A row with no time is in no window, and counts as late.
    pub(super) fn of(
        &self,
        mut batch: RecordBatch,
        context: &Context,
    ) -> Result<(RecordBatch, Vec<ArrayRef>)> {
        let mut keys = self.evaluate(&batch)?;
        if let Some(TimeKey { position, clock, .. }) = &self.time {
            let open = Some(context.closing(*clock).start);
            if let Some(on_time) =
                context.without_late(&batch, &times_of(&keys[*position])?, |time| time >= open)?
            {
                (keys, batch) = (self.evaluate(&on_time)?, on_time);
            }
        }
        Ok((batch, self.kept(keys)?))
    }

    pub(super) fn evaluate(&self, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.exprs.iter().map(|expr| evaluate(expr, batch)).collect()
    }

    /// The query's keys, as they are kept.
    pub(super) fn kept(&self, mut keys: Vec<ArrayRef>) -> Result<Vec<ArrayRef>> {
        if let Some(TimeKey { position, window: Some(_), .. }) = &self.time {
            keys[*position] = Arc::new(times_of(&keys[*position])?);
        }
        Ok(keys)
    }

    /// The place of each row in the state. Its time, if it has one, is also when it expires.
    pub(super) fn place(&self, keys: &[ArrayRef], context: &Context) -> Result<(Vec<Key>, Shares)> {
        let (hashes, shares) = place(keys, context.partitions())?;
        Ok(match &self.time {
            Some(time) => {
                (times_of(&keys[time.position])?.values().iter().copied().zip(hashes).collect(), shares)
            }
            None => (hashes.into_iter().map(|hash| (0, hash)).collect(), shares),
        })
    }

    /// The partition of the only group, if there are no keys.
    pub(super) fn constant_place(&self, context: &Context) -> Result<Option<usize>> {
        let constant: ArrayRef = Arc::new(Int8Array::from(vec![0]));
        let shares = (self.given == 0).then(|| place(&[constant], context.partitions())).transpose()?;
        Ok(shares.map(|(_, shares)| shares[0].0))
    }

    pub(super) fn expiries(&self, places: &[Key]) -> Vec<i64> {
        places.iter().map(|(time, _)| if self.time.is_some() { *time } else { super::NEVER }).collect()
    }

    /// Kept keys, as the query has them.
    pub(super) fn restore(&self, keys: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        let mut keys = keys[..self.given].to_vec();
        if let Some(TimeKey { position, window: Some((size, time)), .. }) = &self.time {
            let ends = times_of(&keys[*position])?;
            keys[*position] = windows_of(&ends.unary(|end| end - size), &ends, time).map_err(from_engine)?;
        }
        Ok(keys)
    }

    pub(super) fn interner(&self) -> Result<Interner> {
        new_group_values(self.schema.clone(), &GroupOrdering::None).map(Interner).map_err(from_engine)
    }
}

/// Gives each distinct key a number, from 0 on.
pub(super) struct Interner(Box<dyn GroupValues>);

impl Interner {
    pub(super) fn intern(&mut self, keys: &[ArrayRef]) -> Result<Vec<usize>> {
        let mut groups = Vec::new();
        self.0.intern(keys, &mut groups).map(|()| groups).map_err(from_engine)
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.size()
    }

    /// The keys, by their numbers.
    pub(super) fn finish(mut self) -> Result<Vec<ArrayRef>> {
        self.0.emit(EmitTo::All).map_err(from_engine)
    }
}
