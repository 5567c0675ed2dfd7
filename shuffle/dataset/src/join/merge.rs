//! Walking two sorted sides in step.

use std::cmp::Ordering;
use std::ops::Range;

use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::arrow::buffer::NullBuffer;
use overhand_sdk::arrow::row::Rows;
use overhand_sdk::futures::{StreamExt, TryStreamExt};
use overhand_sdk::{BatchStream, Result};
use overhand_shuffle_core::internal::{Spiller, Yield};

use super::group::Group;
use super::pairs::{Pairs, Weighed, alone, crossed};
use super::{JoinInput, JoinKind, Joiner, Side};

struct Cursor<'a> {
    side: Side,
    input: &'a JoinInput,
    batches: BatchStream,
    batch: RecordBatch,
    keys: Rows,
    /// Null where any column of the key is.
    nulls: Option<NullBuffer>,
    row: usize,
}

impl<'a> Cursor<'a> {
    fn new(joiner: &'a Joiner, side: Side, batches: BatchStream) -> Self {
        let input = &joiner.inputs[side as usize];
        let (batch, keys) = (RecordBatch::new_empty(input.normalized.clone()), input.encoder.no_rows());
        Self { side, input, batches: batches.fuse().boxed(), batch, keys, nulls: None, row: 0 }
    }

    /// Moves to the next batch if this one is used up. Returns whether there is a row.
    async fn fill(&mut self, pairs: &mut Pairs<'_>) -> Result<bool> {
        if self.row == self.batch.num_rows()
            && let Some(batch) = self.batches.try_next().await?
        {
            pairs.turn_to(self.side, Weighed::new(batch.clone())).await?;
            self.nulls = self.input.null_keys(&batch);
            (self.keys, self.batch, self.row) = (self.input.encoder.encode(&batch)?, batch, 0);
        }
        Ok(self.row < self.batch.num_rows())
    }

    fn key(&self) -> &[u8] {
        self.keys.row(self.row).data()
    }

    fn has_null_key(&self) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(self.row))
    }

    /// The rows of this batch, from the current one on, whose keys pass `test`.
    fn rows_while(&self, test: impl Fn(&[u8]) -> bool) -> Range<usize> {
        let rest = self.row..self.batch.num_rows();
        self.row..rest.clone().find(|row| !test(self.keys.row(*row).data())).unwrap_or(rest.end)
    }
}

/// Both sides are normalized batches with rows.
pub(super) async fn merge(
    joiner: &Joiner,
    [left, right]: [BatchStream; 2],
    spiller: Spiller,
    out: Yield<RecordBatch>,
) -> Result<()> {
    let (mut left, mut right) =
        (Cursor::new(joiner, Side::Left, left), Cursor::new(joiner, Side::Right, right));
    let (kind, mut pairs) = (joiner.kind, Pairs::new(joiner, out));
    loop {
        let (behind, unmatched) = match (left.fill(&mut pairs).await?, right.fill(&mut pairs).await?) {
            (true, false) if kind.keeps_unmatched(Side::Left) => (left.rows_while(|_| true), &mut left),
            (false, true) if kind.keeps_unmatched(Side::Right) => (right.rows_while(|_| true), &mut right),
            (true, true) => match left.key().cmp(right.key()) {
                Ordering::Less => (left.rows_while(|key| key < right.key()), &mut left),
                Ordering::Greater => (right.rows_while(|key| key < left.key()), &mut right),
                Ordering::Equal if left.has_null_key() => {
                    (left.rows_while(|key| key == right.key()), &mut left)
                }
                Ordering::Equal => {
                    join_key(kind, &mut left, &mut right, &mut pairs, &spiller).await?;
                    continue;
                }
            },
            _ => return pairs.flush().await,
        };
        unmatched.row = behind.end;
        if kind.keeps_unmatched(unmatched.side) {
            pairs.add(alone(unmatched.side, behind)).await?;
        }
    }
}

/// Gives the rows of the key at which both sides stand.
async fn join_key(
    kind: JoinKind,
    left: &mut Cursor<'_>,
    right: &mut Cursor<'_>,
    pairs: &mut Pairs<'_>,
    spiller: &Spiller,
) -> Result<()> {
    let own = left.rows_while(|key| key == right.key());
    if !kind.gives_pairs() {
        left.row = own.end;
        return if kind == JoinKind::Semi { pairs.add(alone(Side::Left, own)).await } else { Ok(()) };
    }
    let others = right.rows_while(|key| key == left.key());
    if own.end < left.batch.num_rows() && others.end < right.batch.num_rows() {
        (left.row, right.row) = (own.end, others.end);
        return pairs.add(crossed(own, others)).await;
    }
    // The key may go on in later batches, however many.
    let (key, mut group) = (left.key().to_vec(), Group::new(&right.input.normalized, spiller));
    while right.fill(pairs).await? && right.key() == key {
        let rows = right.rows_while(|other| other == key);
        group.add(right.batch.slice(rows.start, rows.len()))?;
        right.row = rows.end;
    }
    while left.fill(pairs).await? && left.key() == key {
        let own = left.rows_while(|other| other == key);
        left.row = own.end;
        for others in group.batches()? {
            let others = others?;
            pairs.turn_to(Side::Right, Weighed::new(others.clone())).await?;
            pairs.add(crossed(own.clone(), 0..others.num_rows())).await?;
        }
    }
    pairs.turn_to(Side::Right, Weighed::new(right.batch.clone())).await
}
