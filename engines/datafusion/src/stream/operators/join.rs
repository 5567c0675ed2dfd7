//! A symmetric hash join of two streams. Each row meets the other side's stored rows, and is then stored itself.
//!
//! An outer side also files each row that has no match yet under the time at which it expires. A match
//! replaces that entry with a mark, and what is left at that time is given with nulls.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, new_null_array,
};
use datafusion::arrow::datatypes::{DataType, Int64Type, SchemaRef};
use datafusion::physical_plan::PhysicalExpr;
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::size::BATCH_ROWS;
use overhand_sdk::{BatchStream, Result, async_trait, random_id};
use overhand_streaming::internal::{Entries, Retention};

use super::keys::place;
use super::{Context, NEVER, Operator, StoreLayout, evaluate, pick, schema_of, take_all, times_of};
use crate::stream::event_time::Clock;

/// The stores of the rows are numbers 0 and 1, and those of the unmatched ones come after.
const UNMATCHED: usize = 2;

pub(in crate::stream) struct StreamJoin {
    pub(in crate::stream) sides: [JoinSide; 2],
    /// All of it, the equalities too, over the columns of both sides.
    pub(in crate::stream) condition: Arc<dyn PhysicalExpr>,
    pub(in crate::stream) pair_schema: SchemaRef,
    pub(in crate::stream) nulls_match: bool,
}

pub(in crate::stream) struct JoinSide {
    pub(in crate::stream) schema: SchemaRef,
    pub(in crate::stream) keys: Vec<Arc<dyn PhysicalExpr>>,
    /// Once the watermark has passed this, a row can find no more matches.
    pub(in crate::stream) expiry: Option<Timed>,
    /// Once it has passed this, the row's matches may be gone.
    pub(in crate::stream) lateness: Option<Timed>,
    pub(in crate::stream) is_outer: bool,
}

pub(in crate::stream) struct Timed {
    pub(in crate::stream) expr: Arc<dyn PhysicalExpr>,
    pub(in crate::stream) clock: Clock,
}

/// New rows of one side, in one partition.
struct Arrived {
    columns: Vec<ArrayRef>,
    hashes: Vec<i64>,
    expiries: Vec<i64>,
    is_matched: Vec<bool>,
}

impl JoinSide {
    fn types(&self) -> impl Iterator<Item = DataType> {
        self.schema.fields().iter().map(|field| field.data_type().clone())
    }

    /// Its columns, and on an outer side an id.
    fn payload(&self) -> SchemaRef {
        schema_of(self.types().chain(self.is_outer.then_some(DataType::Int64)))
    }

    /// Its columns, and whether the row has been matched.
    fn unmatched_payload(&self) -> SchemaRef {
        schema_of(self.types().chain([DataType::Boolean]))
    }

    fn width(&self) -> usize {
        self.schema.fields().len()
    }

    fn nulls(&self, rows: usize) -> Vec<ArrayRef> {
        self.types().map(|own| new_null_array(&own, rows)).collect()
    }
}

fn in_order(side: usize, own: Vec<ArrayRef>, other: Vec<ArrayRef>) -> Vec<ArrayRef> {
    if side == 0 { [own, other].concat() } else { [other, own].concat() }
}

impl StreamJoin {
    async fn emit_unmatched(
        &self,
        side: usize,
        columns: &[ArrayRef],
        rows: &[u32],
        context: &Context,
    ) -> Result<()> {
        let own = take_all(&columns[..self.sides[side].width()], rows)?;
        context.emit(in_order(side, own, self.sides[1 - side].nulls(rows.len())), rows.len()).await
    }

    async fn take(&self, side: usize, mut batch: RecordBatch, context: &Context) -> Result<()> {
        let own = &self.sides[side];
        if let Some(Timed { expr, clock }) = &own.lateness {
            let open = context.closing(*clock).start;
            batch = context
                .without_late(&batch, &times_of(&evaluate(expr, &batch)?)?, |time| {
                    time.is_none_or(|time| time >= open)
                })?
                .unwrap_or(batch);
        }
        let keys = self.keys(side, &batch)?;
        let times =
            own.expiry.as_ref().map(|expiry| times_of(&evaluate(&expiry.expr, &batch)?)).transpose()?;
        let nulls = keys
            .iter()
            .filter(|_| !self.nulls_match)
            .map(|key| key.logical_nulls())
            .chain(times.iter().map(Array::logical_nulls));
        let (nulls, (hashes, shares)) =
            (Vec::from_iter(nulls.flatten()), place(&keys, context.partitions())?);
        let expiries = times.map_or_else(|| vec![NEVER; batch.num_rows()], |times| times.values().to_vec());
        for (partition, rows) in shares {
            let (mut rows, hopeless): (Vec<_>, Vec<_>) =
                rows.into_iter().partition(|row| nulls.iter().all(|own| own.is_valid(*row as usize)));
            if own.is_outer {
                self.emit_unmatched(side, batch.columns(), &hopeless, context).await?;
            }
            rows.sort_unstable_by_key(|row| (hashes[*row as usize], *row));
            let (columns, is_matched) = (take_all(batch.columns(), &rows)?, vec![false; rows.len()]);
            let arrived = Arrived {
                columns,
                hashes: pick(&hashes, &rows),
                expiries: pick(&expiries, &rows),
                is_matched,
            };
            self.meet(side, partition, arrived, context).await?;
        }
        Ok(())
    }

    /// `arrived` is in the order of its hashes.
    async fn meet(
        &self,
        side: usize,
        partition: usize,
        mut arrived: Arrived,
        context: &Context,
    ) -> Result<()> {
        // Two rows that arrive at once must not miss each other, so both stores are held, in one order.
        let mut stores = [context.store(partition, 0).await, context.store(partition, 1).await];
        let (own, places) = (&self.sides[side], Vec::from_iter(arrived.hashes.iter().map(|hash| (0, *hash))));
        for entries in stores[1 - side].get(&places) {
            self.probe(side, partition, &mut arrived, entries?, context).await?;
        }
        let Arrived { mut columns, expiries, is_matched, .. } = arrived;
        if let Some(expiry) = own.expiry.as_ref().filter(|_| own.is_outer) {
            let (first_id, open) = (random_id() as i64, context.closing(expiry.clock).start);
            let ids = Vec::from_iter((0..places.len()).map(|row| first_id.wrapping_add(row as i64)));
            let unmatched = (0..places.len() as u32).filter(|row| !is_matched[*row as usize]);
            let (waiting, expired): (Vec<_>, Vec<_>) =
                unmatched.partition(|row| expiries[*row as usize] >= open);
            self.emit_unmatched(side, &columns, &expired, context).await?;
            let (times, flags) =
                (pick(&expiries, &waiting), Arc::new(BooleanArray::from(vec![false; waiting.len()])));
            let filed = Vec::from_iter(times.iter().copied().zip(pick(&ids, &waiting)));
            context.store(partition, UNMATCHED + side).await.put(
                &filed,
                &times,
                &[take_all(&columns, &waiting)?, vec![flags]].concat(),
            )?;
            columns.push(Arc::new(Int64Array::from(ids)));
        }
        stores[side].put(&places, &expiries, &columns)
    }

    async fn probe(
        &self,
        side: usize,
        partition: usize,
        arrived: &mut Arrived,
        stored: Entries,
        context: &Context,
    ) -> Result<()> {
        let (other, hashes) = (&self.sides[1 - side], &arrived.hashes);
        let (columns, mut is_matched) = (stored.payload(&other.payload())?, vec![false; stored.len()]);
        let mut candidates = (0..stored.len()).flat_map(|theirs| {
            let hash = stored.key(theirs).1;
            let same = (hashes.partition_point(|own| *own < hash)..hashes.len())
                .take_while(move |own| hashes[*own] == hash);
            same.map(move |own| (own as u32, theirs as u32))
        });
        loop {
            let (own, theirs): (Vec<_>, Vec<_>) = candidates.by_ref().take(BATCH_ROWS).unzip();
            if own.is_empty() {
                break;
            }
            let pairs = in_order(
                side,
                take_all(&arrived.columns, &own)?,
                take_all(&columns[..other.width()], &theirs)?,
            );
            let pairs = RecordBatch::try_new(self.pair_schema.clone(), pairs)?;
            let holds = evaluate(&self.condition, &pairs)?;
            let matches = Vec::from_iter(
                (0..).zip(holds.as_boolean()).filter(|(_, holds)| *holds == Some(true)).map(|(pair, _)| pair),
            );
            for pair in matches.iter().map(|pair| *pair as usize) {
                (arrived.is_matched[own[pair] as usize], is_matched[theirs[pair] as usize]) = (true, true);
            }
            let given = if matches.len() == own.len() {
                pairs.columns().to_vec()
            } else {
                take_all(pairs.columns(), &matches)?
            };
            context.emit(given, matches.len()).await?;
        }
        if !other.is_outer {
            return Ok(());
        }
        let matched = Vec::from_iter((0..stored.len() as u32).filter(|row| is_matched[*row as usize]));
        let (times, ids) = (
            pick(stored.expires(), &matched),
            pick(columns[other.width()].as_primitive::<Int64Type>().values(), &matched),
        );
        let marks =
            [other.nulls(matched.len()), vec![Arc::new(BooleanArray::from(vec![true; matched.len()]))]]
                .concat();
        context.store(partition, UNMATCHED + 1 - side).await.put(
            &Vec::from_iter(times.iter().copied().zip(ids)),
            &times,
            &marks,
        )
    }
}

#[async_trait]
impl Operator for StreamJoin {
    fn stores(&self) -> Vec<StoreLayout> {
        let layout = |side: &JoinSide, payload, retention| StoreLayout {
            payload,
            retention,
            clock: side.expiry.as_ref().map(|own| own.clock),
        };
        let rows = self.sides.iter().map(|side| layout(side, side.payload(), Retention::All));
        rows.chain(self.sides.iter().map(|side| layout(side, side.unmatched_payload(), Retention::Latest)))
            .collect()
    }

    fn keys(&self, side: usize, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.sides[side].keys.iter().map(|key| evaluate(key, batch)).collect()
    }

    async fn consume(&self, side: usize, mut batches: BatchStream, context: &Context) -> Result<()> {
        while let Some(batch) = batches.try_next().await? {
            self.take(side, batch, context).await?;
        }
        Ok(())
    }

    async fn close(&self, partition: usize, context: &Context) -> Result<()> {
        for (at, side) in self.sides.iter().enumerate().filter(|(_, side)| side.is_outer) {
            let Some(expiry) = &side.expiry else { continue };
            let due = context.store(partition, UNMATCHED + at).await.within(context.closing(expiry.clock));
            for entries in due {
                let columns = entries?.payload(&side.unmatched_payload())?;
                let unmatched = (0..)
                    .zip(columns[side.width()].as_boolean().values())
                    .filter(|(_, is_matched)| !is_matched);
                self.emit_unmatched(at, &columns, &Vec::from_iter(unmatched.map(|(row, _)| row)), context)
                    .await?;
            }
        }
        Ok(())
    }
}
