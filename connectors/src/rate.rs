//! Numbers at a steady rate, for trying a query.

use std::num::NonZeroU32;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use overhand_sdk::arrow::array::{Int64Array, RecordBatch, TimestampMicrosecondArray};
use overhand_sdk::arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use overhand_sdk::size::BATCH_ROWS;
use overhand_sdk::{
    BatchStream, DataSource, Folder, Input, LatestOffset, Offset, ReadLimit, Result, StreamSource, Table,
    TableScan, async_trait, batch_stream,
};

use crate::streams::{not_a_table, with_parameters};
use crate::sync::lock;

const OPTIONS: &[&str] = &["rows_per_second"];
const MICROS: i128 = 1_000_000;

/// `rate://?rows_per_second=100`: a stream of `timestamp`, and `value`, which counts from 0.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Rate;

#[async_trait]
impl DataSource for Rate {
    fn name(&self) -> &str {
        "rate"
    }

    fn schemes(&self) -> &[&str] {
        &["rate"]
    }

    fn stream_options(&self) -> &[&str] {
        OPTIONS
    }

    async fn open(&self, _: &Input) -> Result<Table> {
        Err(not_a_table(self.name()))
    }

    async fn stream(&self, input: &Input) -> Result<Arc<dyn StreamSource>> {
        let rate = with_parameters(&input.location, &input.options, OPTIONS)?.parse(OPTIONS[0])?;
        Ok(Arc::new(RateStream { rate: rate.map_or(1, NonZeroU32::get).into(), frozen_at: Mutex::default() }))
    }
}

fn schema() -> SchemaRef {
    let time = DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
    Arc::new(Schema::new(vec![
        Field::new("timestamp", time, false),
        Field::new("value", DataType::Int64, false),
    ]))
}

fn now_micros() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64
}

/// An offset is the time of row 0, and the next row.
struct RateStream {
    rate: i128,
    frozen_at: Mutex<Option<i64>>,
}

#[async_trait]
impl StreamSource for RateStream {
    fn schema(&self) -> SchemaRef {
        schema()
    }

    fn identity(&self) -> Option<String> {
        Some(format!("rate://?rows_per_second={}", self.rate))
    }

    async fn initial_offset(&self) -> Result<Offset> {
        Offset::new(&(now_micros(), 0))
    }

    async fn recover(&self, _: Arc<dyn Folder>, _: Option<&Offset>) -> Result<()> {
        *lock(&self.frozen_at) = None;
        Ok(())
    }

    async fn freeze(&self) -> Result<()> {
        *lock(&self.frozen_at) = Some(now_micros());
        Ok(())
    }

    async fn latest_offset(&self, start: &Offset, limit: ReadLimit) -> Result<LatestOffset> {
        let (origin, next): (i64, i64) = start.content()?;
        let now = lock(&self.frozen_at).unwrap_or_else(now_micros);
        let due = (i128::from(now - origin) * self.rate / MICROS + 1 - i128::from(next)).max(0) as u64;
        let taken = due.min(limit.rows);
        Ok(LatestOffset::new(Offset::new(&(origin, next + taken as i64))?, due - taken))
    }

    fn has_portable_splits(&self) -> bool {
        true
    }

    async fn table(&self, start: &Offset, end: &Offset) -> Result<Table> {
        let ((origin, first), (_, end)): ((i64, i64), (i64, i64)) = (start.content()?, end.content()?);
        Ok(Table::from_scan(Numbers { origin, rate: self.rate, values: first..end }))
    }
}

struct Numbers {
    origin: i64,
    rate: i128,
    values: Range<i64>,
}

#[async_trait]
impl TableScan for Numbers {
    fn schema(&self) -> SchemaRef {
        schema()
    }

    async fn scan(&self, _: usize) -> Result<BatchStream> {
        let (origin, rate, end) = (self.origin, self.rate, self.values.end);
        Ok(batch_stream(self.values.clone().step_by(BATCH_ROWS).map(move |first| {
            let values = Int64Array::from_iter_values(first..end.min(first + BATCH_ROWS as i64));
            let times: TimestampMicrosecondArray =
                values.unary(|value| origin + (i128::from(value) * MICROS / rate) as i64);
            RecordBatch::try_new(schema(), vec![Arc::new(times.with_timezone("UTC")), Arc::new(values)])
        })))
    }
}
