//! A small side in a hash table, in which the other side's rows are looked up as they come.

use std::sync::Arc;

use overhand_sdk::arrow::array::{Array, BooleanArray, RecordBatch};
use overhand_sdk::arrow::compute::{concat_batches, filter_record_batch};
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::{BatchStream, Expr, Result, Value, col, lit};
use overhand_shuffle_core::internal::{BATCH_BYTES, Yield, batch_size, generate, restore_all};

use super::lookup::Lookup;
use super::pairs::{NO_ROW, Pairs, Weighed, gather};
use super::{JoinKind, Joiner, Side};

/// A row's weight, its start, and its key in the index, if that is of a few words.
const BYTES_PER_ROW: usize = 48;

pub(crate) struct Hashed {
    joiner: Arc<Joiner>,
    side: Side,
    rows: Arc<Weighed>,
    /// The bytes of its largest row.
    heaviest: usize,
    index: Lookup,
    /// The first row of each key, and then the end.
    starts: Vec<u32>,
}

impl Hashed {
    /// About what `rows` rows of so many `bytes` take in a table.
    pub(crate) fn estimate(rows: usize, bytes: usize) -> usize {
        rows.saturating_mul(BYTES_PER_ROW).saturating_add(bytes)
    }

    /// The batches are normalized, and rows with equal keys are neighbours.
    pub(crate) fn new(joiner: Arc<Joiner>, side: Side, batches: Vec<RecordBatch>) -> Result<Self> {
        let input = &joiner.inputs[side as usize];
        let with_keys = |batch: RecordBatch| match input.null_keys(&batch) {
            Some(nulls) => filter_record_batch(&batch, &BooleanArray::new(nulls.into_inner(), None)),
            None => Ok(batch),
        };
        let batches: Vec<_> = batches.into_iter().map(with_keys).collect::<Result<_, _>>()?;
        let rows = Weighed::new(concat_batches(&input.normalized, &batches)?);
        drop(batches);
        let ((index, groups), mut starts) = (Lookup::new(&rows.batch.project(&input.key_columns)?)?, vec![0]);
        for rows in groups.chunk_by(u32::eq) {
            starts.push(starts[starts.len() - 1] + rows.len() as u32);
        }
        Ok(Self { joiner, side, heaviest: rows.heaviest(), rows, index, starts })
    }

    pub(crate) fn memory(&self) -> usize {
        let rows = &self.rows.batch;
        batch_size(rows)
            + rows.num_rows() * size_of::<usize>()
            + self.index.memory()
            + size_of_val(&self.starts[..])
    }

    /// A filter that all rows of the other side pass, if they are part of the result.
    pub(crate) fn key_range(&self) -> Option<Expr> {
        let (other, input) = (self.side.other(), &self.joiner.inputs[self.side as usize]);
        if self.joiner.kind.keeps_unmatched(other) {
            return None;
        }
        let (rows, name) = (&self.rows.batch, self.joiner.key_names(other).swap_remove(0));
        let keys = input.encoder.encode(rows).ok()?;
        let (ranks, column) = (|| keys.iter().zip(0..), rows.column(input.key_columns[0]));
        let value = |(_, row)| Value::from_array(column as &dyn Array, row).map(lit);
        Some(col(&name).gt_eq(value(ranks().min()?)?).and(col(name).lt_eq(value(ranks().max()?)?)))
    }

    /// Joins it with some of the other side's rows, in their order.
    pub(crate) fn join(self: Arc<Self>, other: BatchStream) -> BatchStream {
        let schema = self.joiner.schema.clone();
        let other = self.joiner.normalize(self.side.other(), other);
        restore_all(generate(async move |out| self.probe(other, out).await), schema)
    }

    /// The usual join, on a primary key: each row meets at most one, so a batch gives one batch, with no
    /// weighing of each pair.
    fn one_to_one(&self, batch: &RecordBatch, groups: &mut Vec<u32>) -> Result<Option<RecordBatch>> {
        let (kind, side) = (self.joiner.kind, self.side.other());
        let is_unique = self.starts.len() == self.rows.batch.num_rows() + 1;
        if !(is_unique && kind.gives_pairs() && self.heaviest * batch.num_rows() <= BATCH_BYTES) {
            return Ok(None);
        }
        let (mut own, mut partners) = (Vec::from_iter(0..groups.len() as u32), std::mem::take(groups));
        if !kind.keeps_unmatched(side) && partners.contains(&NO_ROW) {
            own.retain(|row| partners[*row as usize] != NO_ROW);
            partners.retain(|partner| *partner != NO_ROW);
        }
        let mut sides = [(batch, own), (&self.rows.batch, partners)];
        sides.rotate_left(side as usize);
        gather(&self.joiner, sides).map(Some)
    }

    async fn probe(&self, mut batches: BatchStream, out: Yield<RecordBatch>) -> Result<()> {
        let (kind, side, mut pairs) = (self.joiner.kind, self.side.other(), Pairs::new(&self.joiner, out));
        let input = &self.joiner.inputs[side as usize];
        pairs.turn_to(self.side, self.rows.clone()).await?;
        while let Some(batch) = batches.try_next().await? {
            let mut groups = self.index.find(&batch.project(&input.key_columns)?)?;
            if let Some(nulls) = input.null_keys(&batch) {
                (!nulls.inner()).set_indices().for_each(|row| groups[row] = NO_ROW);
            }
            if let Some(joined) = self.one_to_one(&batch, &mut groups)? {
                pairs.give(joined).await?;
                continue;
            }
            pairs.turn_to(side, Weighed::new(batch)).await?;
            for (row, group) in (0..).zip(groups) {
                let partners = match Some(group).filter(|group| *group != NO_ROW) {
                    Some(group) if kind.gives_pairs() => {
                        self.starts[group as usize]..=self.starts[group as usize + 1] - 1
                    }
                    Some(_) if kind == JoinKind::Semi => NO_ROW..=NO_ROW,
                    None if kind.keeps_unmatched(side) => NO_ROW..=NO_ROW,
                    _ => continue,
                };
                for partner in partners {
                    if pairs.push(if side == Side::Left { [row, partner] } else { [partner, row] }) {
                        pairs.flush().await?;
                    }
                }
            }
        }
        pairs.flush().await
    }
}
