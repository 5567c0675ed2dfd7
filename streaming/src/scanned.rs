//! One stream's rows in one batch, and what reading them shows: their count and their event times.

use std::sync::{Arc, Mutex};

use overhand_sdk::arrow::compute::max;
use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_sdk::size::even_shares;
use overhand_sdk::{BatchStream, Offset, Result, Scan, Split, Table};
use overhand_shuffle::internal::lock;
use serde::{Deserialize, Serialize};

use crate::stream::{Nanos, Stream, nanos_per_unit, native_times};

/// What one batch has seen of one stream's event times.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct EventTimes {
    pub(crate) newest: Option<Nanos>,
    /// The newest time of each split that has a backlog after it.
    behind: Vec<Option<Nanos>>,
}

impl EventTimes {
    /// The time that every part of the source has reached, given the newest of all batches.
    pub(crate) fn reached(&self, newest: Option<Nanos>) -> Option<Nanos> {
        self.behind.iter().copied().fold(newest, Option::min)
    }
}

/// The splits that one task reads, each with whether a backlog waits after it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Share(Vec<(Split, bool)>);

/// What a task in another process has seen of its share.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Seen {
    times: EventTimes,
    counts: (u64, u64),
}

/// One stream's rows in one batch. It counts what is read of them.
pub struct Scanned {
    /// The stream.
    pub stream: Stream,
    /// Where the rows start and end.
    pub range: (Offset, Offset),
    table: Table,
    pub(crate) times: Arc<Mutex<EventTimes>>,
    /// By their columns.
    scans: Mutex<Vec<(Vec<usize>, Scan)>>,
    counted_elsewhere: Mutex<(u64, u64)>,
}

impl Scanned {
    pub(crate) fn new(stream: Stream, range: (Offset, Offset), table: Table) -> Self {
        let (times, scans, counted_elsewhere) = Default::default();
        Self { stream, range, table, times, scans, counted_elsewhere }
    }

    /// These columns of a share that another process has planned, with what tells how that went.
    pub async fn of_share(
        stream: Stream,
        range: (Offset, Offset),
        columns: &[usize],
        share: Share,
    ) -> Result<(Self, BatchStream)> {
        let splits = Vec::from_iter(share.0.iter().map(|(split, _)| split.clone()));
        let table = stream.source.table_of_splits(&range.0, &range.1, &splits).await?;
        let own = Self::new(stream, range, table);
        let batches = own.read(&own.timed_scan(columns)?, columns.len(), share);
        Ok((own, batches))
    }

    /// What has been seen so far.
    pub fn seen(&self) -> Seen {
        Seen { times: lock(&self.times).clone(), counts: self.counts() }
    }

    /// Takes in what the tasks of one scan have seen elsewhere.
    pub fn add_seen(&self, tasks: impl IntoIterator<Item = Seen>) {
        let (times, mut counts) = (&mut *lock(&self.times), (0, 0));
        for seen in tasks {
            times.newest = seen.times.newest.max(times.newest);
            times.behind.extend(seen.times.behind);
            counts = (counts.0 + seen.counts.0, counts.1 + seen.counts.1);
        }
        let most = &mut *lock(&self.counted_elsewhere);
        *most = counts.max(*most);
    }

    /// The rows read and rejected. A query may scan them twice.
    pub(crate) fn counts(&self) -> (u64, u64) {
        let counts = |(_, scan): &(_, Scan)| {
            (scan.request().metrics.rows_read(), scan.request().metrics.rows_rejected())
        };
        lock(&self.scans).iter().map(counts).fold(*lock(&self.counted_elsewhere), Ord::max)
    }

    fn new_scan(&self, columns: Vec<usize>) -> Result<Scan> {
        let schema = self.stream.schema();
        let scan = self.table.scan().select(columns.iter().map(|at| schema.field(*at).name())).build()?;
        lock(&self.scans).push((columns, scan.clone()));
        Ok(scan)
    }

    /// The one scan of these columns.
    pub(crate) fn scan(&self, columns: &[usize]) -> Result<Scan> {
        let known = lock(&self.scans).iter().find(|(own, _)| own == columns).map(|(_, scan)| scan.clone());
        known.map_or_else(|| self.new_scan(columns.to_vec()), Ok)
    }

    /// Of these columns and then the event time. No filter is pushed down, since the watermark follows all rows.
    fn timed_scan(&self, columns: &[usize]) -> Result<Scan> {
        self.new_scan(columns.iter().copied().chain(self.stream.watermark().map(|(at, _)| at)).collect())
    }

    async fn plan(&self, scan: &Scan, count: usize) -> Result<Vec<Share>> {
        let splits = scan.plan().await?.splits;
        let size = |split: &Split| split.statistics().bytes.value().map_or(1, |bytes| (*bytes).max(1));
        let shares = even_shares(&Vec::from_iter(splits.iter().map(size)), count as u64);
        let with_backlog = |split: &Split| (split.clone(), self.stream.source.has_backlog_after(split));
        Ok(shares.into_iter().map(|share| Share(splits[share].iter().map(with_backlog).collect())).collect())
    }

    /// Up to so many shares, for other processes to read these columns of.
    pub async fn shares(&self, columns: &[usize], count: usize) -> Result<Vec<Share>> {
        self.plan(&self.timed_scan(columns)?, count).await
    }

    /// These columns of the rows, in up to so many partitions.
    pub async fn partitions(&self, columns: &[usize], count: usize) -> Result<Vec<BatchStream>> {
        let scan = self.timed_scan(columns)?;
        let shares = self.plan(&scan, count).await?;
        Ok(shares.into_iter().map(|share| self.read(&scan, columns.len(), share)).collect())
    }

    /// The first `width` columns of `scan`.
    fn read(&self, scan: &Scan, width: usize, share: Share) -> BatchStream {
        let kept = Arc::new(Vec::from_iter(0..width));
        let read = |(split, has_backlog): (Split, bool)| {
            let (scan, times, kept) = (scan.clone(), self.times.clone(), kept.clone());
            let lane = (has_backlog && self.stream.watermark().is_some()).then(|| {
                let behind = &mut lock(&times).behind;
                behind.push(None);
                behind.len() - 1
            });
            let batches = stream::once(async move { scan.read(&split).await }).try_flatten();
            batches.map(move |batch| {
                let batch = batch?;
                if let Some(column) = batch.columns().get(width) {
                    let newest = max(&native_times(column)?)
                        .map(|time| Nanos::from(time) * nanos_per_unit(column.data_type()));
                    let EventTimes { newest: overall, behind } = &mut *lock(&times);
                    for own in lane.map(|lane| &mut behind[lane]).into_iter().chain([overall]) {
                        *own = newest.max(*own);
                    }
                }
                Ok(batch.project(&kept)?)
            })
        };
        stream::iter(Vec::from_iter(share.0.into_iter().map(read))).flatten().boxed()
    }
}
