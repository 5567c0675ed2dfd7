//! Telling a second attempt at a map from another run's, by their rows.
//!
//! Bytes would not do: two attempts at the same rows differ with their order, and with where each spilled.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::arrow::row::{RowConverter, SortField};
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::{Error, ErrorKind, Result};

use super::{BlockStoreShuffleReader, ReadRange, Spiller, combining, fetch, once_ready};
use crate::resolver::Attempt;
use crate::{BlockError, BlockFault, IndexShuffleBlockResolver, ShuffleHandle, TaskContext};

/// Fails unless readers would get the same rows from the `standing` attempt as from the `own`.
pub(crate) async fn check_same_rows(
    shuffle: &ShuffleHandle,
    task: &TaskContext,
    local: &Arc<IndexShuffleBlockResolver>,
    [standing, own]: [&Attempt; 2],
) -> Result<()> {
    let hasher = RandomState::new();
    let expected = hash_rows(shuffle, task, local, own, &hasher).await?;
    // Its checksums have held, so what cannot be decoded was written with another schema.
    let is_foreign = |error: &Error| {
        error.kind() == ErrorKind::InvalidData
            || error.cause_as::<BlockError>().is_some_and(|block| block.fault == BlockFault::Damaged)
    };
    match hash_rows(shuffle, task, local, standing, &hasher).await {
        Ok(found) if found == expected => Ok(()),
        Err(error) if !is_foreign(&error) => Err(error),
        _ => {
            let (id, map) = (shuffle.id(), own.status.map());
            let message = format!(
                "the shared storage holds other rows for shuffle {id}, map {map}, perhaps another run's"
            );
            Err(Error::new(ErrorKind::AlreadyExists, message)
                .with_hint("give each run its own ShuffleConfig::run_id, or unregister the shuffle first"))
        }
    }
}

/// The sum of each row's hash, which no order changes.
async fn hash_rows(
    shuffle: &ShuffleHandle,
    task: &TaskContext,
    local: &Arc<IndexShuffleBlockResolver>,
    attempt: &Attempt,
    hasher: &RandomState,
) -> Result<u64> {
    let (dependency, map, mut sum) = (shuffle.dependency(), attempt.status.map().0, 0_u64);
    let combiner = shuffle.0.combiner.as_ref().filter(|_| dependency.map_side_combine);
    let combiner = combiner.map(|combiner| Arc::new(combiner.giving_states()));
    let fields =
        shuffle.0.stored.normalized.fields().iter().map(|field| SortField::new(field.data_type().clone()));
    let converter = RowConverter::new(fields.collect())?;
    for partition in Vec::from_iter(attempt.status.partitions().map(|size| size.partition)) {
        let range = ReadRange::from(partition).of_maps(map..map + 1);
        let reader = BlockStoreShuffleReader::new(shuffle, range, task, local.clone())?;
        let mut batches = fetch::decoded(reader.with_resolver(attempt.blocks.clone()));
        if let Some(combiner) = &combiner {
            let spiller = Spiller { task: task.clone(), scratch: local.scratch.clone() };
            batches = once_ready(combining::combine(batches, combiner.clone(), true, false, spiller));
        }
        // Round robin may send a row anywhere.
        let place = dependency.partitioner.is_repeatable().then_some(partition);
        let add = |sum: u64, batch: RecordBatch| -> Result<u64> {
            if batch.num_columns() == 0 {
                return Ok(
                    sum.wrapping_add((hasher.hash_one(place) | 1).wrapping_mul(batch.num_rows() as u64))
                );
            }
            let rows = converter.convert_columns(batch.columns())?;
            Ok(rows.iter().fold(sum, |sum, row| sum.wrapping_add(hasher.hash_one((place, row)))))
        };
        while let Some(batch) = batches.try_next().await? {
            sum = add(sum, batch)?;
        }
    }
    Ok(sum)
}
