//! One input of a query, and the event times of its rows.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use overhand_sdk::arrow::array::{Array, AsArray, Int64Array};
use overhand_sdk::arrow::compute::{cast, max};
use overhand_sdk::arrow::datatypes::{DataType, Int64Type, SchemaRef, TimeUnit};
use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_sdk::size::even_shares;
use overhand_sdk::{
    BatchStream, Error, Input, Location, Registry, Result, Scan, Split, StreamSource, Table, column_index,
    type_name,
};
use overhand_shuffle::internal::lock;

/// Nanoseconds since 1970, with room for a timestamp of any unit.
pub type Nanos = i128;

/// A stream source, and perhaps its watermark. It serves one query at a time.
#[derive(Clone)]
pub struct Stream {
    pub(crate) source: Arc<dyn StreamSource>,
    pub(crate) identity: String,
    /// Where it was opened, unless that is a glob.
    pub(crate) folder: Option<Location>,
    watermark: Option<(usize, Duration)>,
}

impl Stream {
    /// Opens a folder that files arrive in, or a URL such as `kafka://`, `socket://` or `rate://`.
    pub async fn open(registry: &Registry, input: impl Into<Input>) -> Result<Self> {
        let input = input.into();
        let (location, source) = (input.location.clone(), registry.stream(input).await?);
        let identity = source.identity().unwrap_or_else(|| location.to_string());
        Ok(Self {
            identity,
            folder: location.split_glob().is_none().then_some(location),
            source,
            watermark: None,
        })
    }

    /// The stream of a source that is already open.
    pub fn new(source: Arc<dyn StreamSource>) -> Self {
        Self { identity: source.identity().unwrap_or_default(), folder: None, source, watermark: None }
    }

    /// Makes `column` its event time. A row may be up to `delay` older than the newest before it.
    pub fn with_watermark(self, column: &str, delay: Duration) -> Result<Self> {
        let at = column_index(&self.schema(), column)?;
        match self.schema().field(at).data_type() {
            DataType::Timestamp(..) => Ok(Self { watermark: Some((at, delay)), ..self }),
            other => Err(Error::invalid_argument(format!(
                "an event time is a TIMESTAMP, and `{column}` is {}",
                type_name(other)
            ))
            .with_hint(
                "give it that type in the schema; for JSON with numbers, also set the option epoch_unit",
            )),
        }
    }

    /// Its columns.
    pub fn schema(&self) -> SchemaRef {
        self.source.schema()
    }

    /// Whether both are clones of one.
    #[doc(hidden)]
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.source, &other.source)
    }

    /// The position of its event time, and the delay.
    #[doc(hidden)]
    pub fn watermark(&self) -> Option<(usize, Duration)> {
        self.watermark
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Stream").field(&self.identity).finish()
    }
}

/// Of a timestamp type.
pub fn nanos_per_unit(data_type: &DataType) -> Nanos {
    match data_type {
        DataType::Timestamp(TimeUnit::Second, _) => 1_000_000_000,
        DataType::Timestamp(TimeUnit::Millisecond, _) => 1_000_000,
        DataType::Timestamp(TimeUnit::Microsecond, _) => 1_000,
        _ => 1,
    }
}

/// Timestamps as numbers of their own unit.
pub fn native_times(times: &dyn Array) -> Result<Int64Array> {
    Ok(cast(times, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
}

/// What one batch has seen of one stream's event times.
#[derive(Debug, Default)]
pub struct EventTimes {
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

/// One stream's rows in one batch. It counts what is read of them.
pub struct Scanned {
    pub(crate) stream: Stream,
    pub(crate) table: Table,
    pub(crate) times: Arc<Mutex<EventTimes>>,
    /// By their columns.
    scans: Mutex<Vec<(Vec<usize>, Scan)>>,
}

impl Scanned {
    pub(crate) fn new(stream: Stream, table: Table) -> Self {
        Self { stream, table, times: Arc::default(), scans: Mutex::default() }
    }

    /// The rows read and rejected. A query may scan them twice.
    pub(crate) fn counts(&self) -> (u64, u64) {
        let counts = |(_, scan): &(_, Scan)| {
            (scan.request().metrics.rows_read(), scan.request().metrics.rows_rejected())
        };
        lock(&self.scans).iter().map(counts).max().unwrap_or_default()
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

    /// These columns of the rows, in up to so many partitions. No filter is pushed down, since the watermark
    /// follows all rows.
    pub async fn partitions(&self, columns: &[usize], count: usize) -> Result<Vec<BatchStream>> {
        let time = self.stream.watermark.map(|(column, _)| column);
        let scan = self.new_scan(columns.iter().copied().chain(time).collect())?;
        let (splits, kept) = (scan.plan().await?.splits, Arc::new(Vec::from_iter(0..columns.len())));
        let read = |split: &Split| {
            let (scan, split, times, kept) = (scan.clone(), split.clone(), self.times.clone(), kept.clone());
            let lane = (time.is_some() && self.stream.source.has_backlog_after(&split)).then(|| {
                let behind = &mut lock(&times).behind;
                behind.push(None);
                behind.len() - 1
            });
            let batches = stream::once(async move { scan.read(&split).await }).try_flatten();
            batches.map(move |batch| {
                let batch = batch?;
                if let Some(column) = batch.columns().get(kept.len()) {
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
        let sizes = Vec::from_iter(
            splits.iter().map(|split| split.statistics().bytes.value().map_or(1, |bytes| (*bytes).max(1))),
        );
        let shares = even_shares(&sizes, count as u64).into_iter();
        Ok(shares
            .map(|share| stream::iter(Vec::from_iter(splits[share].iter().map(read))).flatten().boxed())
            .collect())
    }
}
