//! Checking that a stream's ranges can be read again, and fit together.

use std::sync::Arc;

use super::rows::Rows;
use super::{Conformance, fault, sent};
use crate::{Folder, Offset, ReadLimit, Result, StreamSource};

/// The last of so many takes all that is left.
const MAX_RANGES: usize = 24;

async fn rows_between(source: &dyn StreamSource, start: &Offset, end: &Offset) -> Result<Rows> {
    let table = source.table(&sent(start)?, &sent(end)?).await?;
    if table.schema().fields() != source.schema().fields() {
        return Err(fault("a range has other columns than its stream"));
    }
    Rows::of(&table.scan().build()?.collect().await?)
}

async fn offsets_of(source: &dyn StreamSource, seed: u64) -> Result<Vec<Offset>> {
    let (mut random, mut start) = (fastrand::Rng::with_seed(seed), source.initial_offset().await?);
    let mut offsets = vec![start.clone()];
    source.freeze().await?;
    loop {
        let limit = match offsets.len() {
            1 => ReadLimit::rows(1),
            ..MAX_RANGES => ReadLimit::rows(random.u64(1..8)),
            _ => ReadLimit::ALL,
        };
        let latest = source.latest_offset(&start, limit).await?;
        match (latest.offset == start, latest.backlog) {
            (true, 0) => return Ok(offsets),
            (true, _) => return Err(fault("it has a backlog, but its latest offset does not move")),
            (false, _) => start = latest.offset,
        }
        offsets.push(start.clone());
        if latest.backlog == 0 {
            return Ok(offsets);
        }
    }
}

pub(super) async fn check(
    kit: &Conformance,
    folder: Arc<dyn Folder>,
    open: impl AsyncFn() -> Result<Arc<dyn StreamSource>>,
) -> Result<()> {
    let first = open().await?;
    first.recover(folder.clone(), None).await?;
    let offsets = offsets_of(&*first, kit.seed).await?;
    let [start, second, .., end] = &offsets[..] else {
        return Err(fault("it gave fewer than two batches: give it more rows, and have it heed the limit"));
    };
    let (mut ranges, mut all) = (Vec::new(), Rows::default());
    for ends in offsets.windows(2) {
        ranges.push(rows_between(&*first, &ends[0], &ends[1]).await?);
        all.absorb(rows_between(&*first, &ends[0], &ends[1]).await?);
    }
    let whole = rows_between(&*first, start, end).await?;
    all.must_be(&whole).map_err(|error| error.at("neighbouring ranges, against the one that spans them"))?;
    if let Some(expected) = &kit.expected {
        all.must_be(&Rows::of(expected)?)
            .map_err(|error| error.at("all ranges, against the expected rows"))?;
    }
    rows_between(&*first, second, second)
        .await?
        .must_be(&Rows::default())
        .map_err(|error| error.at("an empty range"))?;
    first.commit(second).await?;
    drop(first);

    let restarted = open().await?;
    restarted.recover(folder, Some(second)).await?;
    for (ends, rows) in offsets.windows(2).zip(&ranges).skip(1) {
        let again = rows_between(&*restarted, &ends[0], &ends[1]).await?;
        again.must_be(rows).map_err(|error| error.at("a range that is read again after a restart"))?;
    }
    Ok(())
}
