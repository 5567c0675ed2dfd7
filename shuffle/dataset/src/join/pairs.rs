//! Gathering matched rows into batches of a bounded size.

use std::ops::Range;
use std::sync::Arc;

use overhand_sdk::Result;
use overhand_sdk::arrow::array::{ArrayRef, RecordBatch, UInt32Array, new_null_array};
use overhand_sdk::arrow::compute::{interleave, take};
use overhand_shuffle_core::internal::{BATCH_BYTES, BATCH_ROWS, Yield, batch_of, row_sizes};

use super::{Joiner, Side};

/// A row of each side's current batch, or [`NO_ROW`].
pub(super) type Pair = [u32; 2];
pub(super) const NO_ROW: u32 = u32::MAX;

/// A batch, with the bytes of each row.
pub(super) struct Weighed {
    pub(super) batch: RecordBatch,
    weights: Vec<usize>,
}

impl Weighed {
    pub(super) fn new(batch: RecordBatch) -> Arc<Self> {
        Arc::new(Self { weights: row_sizes(&batch), batch })
    }

    pub(super) fn heaviest(&self) -> usize {
        self.weights.iter().copied().max().unwrap_or(0)
    }
}

pub(super) struct Pairs<'a> {
    joiner: &'a Joiner,
    current: [Arc<Weighed>; 2],
    waiting: Vec<Pair>,
    bytes: usize,
    out: Yield<RecordBatch>,
}

impl<'a> Pairs<'a> {
    pub(super) fn new(joiner: &'a Joiner, out: Yield<RecordBatch>) -> Self {
        let current = joiner
            .inputs
            .each_ref()
            .map(|input| Weighed::new(RecordBatch::new_empty(input.normalized.clone())));
        Self { joiner, current, waiting: Vec::new(), bytes: 0, out }
    }

    /// Makes `batch` the one that rows of `side` are counted in.
    pub(super) async fn turn_to(&mut self, side: Side, batch: Arc<Weighed>) -> Result<()> {
        self.flush().await?;
        self.current[side as usize] = batch;
        Ok(())
    }

    /// Returns whether it is time to flush.
    #[inline]
    pub(super) fn push(&mut self, pair: Pair) -> bool {
        let weight = |side: usize| self.current[side].weights.get(pair[side] as usize).unwrap_or(&0);
        self.bytes += weight(0) + weight(1);
        self.waiting.push(pair);
        self.waiting.len() >= BATCH_ROWS || self.bytes >= BATCH_BYTES
    }

    pub(super) async fn add(&mut self, pairs: impl Iterator<Item = Pair>) -> Result<()> {
        for pair in pairs {
            if self.push(pair) {
                self.flush().await?;
            }
        }
        Ok(())
    }

    pub(super) async fn flush(&mut self) -> Result<()> {
        if self.waiting.is_empty() {
            return Ok(());
        }
        let side = |at: usize| (&self.current[at].batch, self.waiting.iter().map(|pair| pair[at]).collect());
        let batch = gather(self.joiner, [side(0), side(1)])?;
        self.waiting.clear();
        self.bytes = 0;
        self.out.give(batch).await
    }

    /// Hands on a batch that was gathered elsewhere, after the pairs that wait.
    pub(super) async fn give(&mut self, batch: RecordBatch) -> Result<()> {
        self.flush().await?;
        if batch.num_rows() > 0 { self.out.give(batch).await } else { Ok(()) }
    }
}

/// The joined rows, from each side's batch and its half of each pair.
pub(super) fn gather(joiner: &Joiner, sides: [(&RecordBatch, Vec<u32>); 2]) -> Result<RecordBatch> {
    let (count, rows) = (sides[0].1.len(), sides.each_ref().map(|(_, rows)| Chosen::new(rows)));
    let column = |side: usize, at: usize| sides[side].0.column(at);
    let taken = |side: usize, at: usize| match &rows[side] {
        Chosen::None => Ok(new_null_array(column(side, at).data_type(), count)),
        Chosen::From(first) => Ok(column(side, at).slice(*first, count)),
        Chosen::Listed(rows) => take(column(side, at), rows, None),
    };
    let gather = |sources: &[Option<usize>; 2]| match *sources {
        [Some(left), Some(right)] => {
            let either = |(left, right): (&u32, &u32)| {
                if *left == NO_ROW { (1, *right as usize) } else { (0, *left as usize) }
            };
            let places = Vec::from_iter(sides[0].1.iter().zip(&sides[1].1).map(either));
            interleave(&[column(0, left), column(1, right)], &places)
        }
        [Some(left), None] => taken(0, left),
        [None, right] => taken(1, right.unwrap_or(0)),
    };
    let columns: Vec<ArrayRef> = joiner.sources.iter().map(gather).collect::<Result<_, _>>()?;
    batch_of(&joiner.normalized, columns, count)
}

/// One side's rows in a batch of pairs.
enum Chosen {
    None,
    /// Each row once, as in a join on a foreign key. They need no copy.
    From(usize),
    Listed(UInt32Array),
}

impl Chosen {
    fn new(rows: &[u32]) -> Self {
        match rows.iter().filter(|row| **row == NO_ROW).count() {
            missing if missing == rows.len() => Self::None,
            0 if rows.iter().zip(&rows[1..]).all(|(row, next)| row + 1 == *next) => {
                Self::From(rows[0] as usize)
            }
            0 => Self::Listed(rows.to_vec().into()),
            _ => Self::Listed(rows.iter().map(|row| Some(*row).filter(|row| *row != NO_ROW)).collect()),
        }
    }
}

pub(super) fn alone(side: Side, rows: Range<usize>) -> impl Iterator<Item = Pair> + Send {
    rows.map(move |row| Side::BOTH.map(|each| if each == side { row as u32 } else { NO_ROW }))
}

pub(super) fn crossed(left: Range<usize>, right: Range<usize>) -> impl Iterator<Item = Pair> + Send {
    left.flat_map(move |a| right.clone().map(move |b| [a as u32, b as u32]))
}
