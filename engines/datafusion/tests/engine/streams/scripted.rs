//! Streams that follow a script, and queries of every kind on them. The cluster's tests use them too.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampMillisecondArray};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::prelude::SessionContext;
use fastrand::Rng;
use overhand_datafusion::streaming::OutputMode::{self, Append, Complete, Update};
use overhand_datafusion::streaming::{
    BatchProgress, Stream, StreamEvent, StreamOptions, StreamOutput, Trigger,
};
use overhand_datafusion::{DataFrameExt, SessionContextExt};
use overhand_sdk::{LatestOffset, Offset, ReadLimit, Result, StreamSource, Table, async_trait};

/// A key, a time in seconds, and a value.
pub(crate) type Row = (Option<&'static str>, Option<i64>, i64);

pub(crate) fn batch_of(rows: &[Row]) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable([
        ("k", Arc::new(StringArray::from_iter(rows.iter().map(|row| row.0))) as ArrayRef, true),
        (
            "t",
            Arc::new(TimestampMillisecondArray::from_iter(rows.iter().map(|row| row.1.map(|t| t * 1000)))),
            true,
        ),
        ("v", Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.2))), true),
    ])
    .unwrap()
}

/// Gives one of these in each batch, in two splits.
pub(crate) struct Script(pub(crate) Vec<Vec<Row>>);

#[async_trait]
impl StreamSource for Script {
    fn schema(&self) -> SchemaRef {
        batch_of(&[]).schema()
    }

    async fn initial_offset(&self) -> Result<Offset> {
        Offset::new(&0)
    }

    async fn latest_offset(&self, start: &Offset, _: ReadLimit) -> Result<LatestOffset> {
        let end = self.0.len().min(start.content::<usize>()? + 1);
        Ok(LatestOffset::new(Offset::new(&end)?, (self.0.len() - end) as u64))
    }

    async fn table(&self, start: &Offset, end: &Offset) -> Result<Table> {
        let rows = self.0[start.content()?..end.content()?].concat();
        let (first, second) = rows.split_at(rows.len() / 2);
        Ok(Table::from_batches(self.schema(), vec![vec![batch_of(first)], vec![batch_of(second)]]))
    }
}

/// The streams are `a` and `b`, and their watermarks are `delay` seconds behind.
pub(crate) fn register(context: &SessionContext, streams: &[Vec<Vec<Row>>], delay: u64) {
    for (name, batches) in ["a", "b"].into_iter().zip(streams) {
        let stream =
            Stream::new(Arc::new(Script(batches.clone()))).with_watermark("t", Duration::from_secs(delay));
        context.register_stream(name, stream.unwrap()).unwrap();
    }
}

/// Works off what is there. Gives each batch's figures, or the error.
pub(crate) async fn drain(
    context: &SessionContext,
    sql: &str,
    output: impl Into<StreamOutput> + Send,
    options: StreamOptions,
) -> Result<Vec<BatchProgress>, String> {
    let batches = Arc::new(Mutex::new(Vec::new()));
    let told = batches.clone();
    let options = options.trigger(Trigger::AvailableNow).on_event(move |event| {
        if let StreamEvent::Batch(batch) = event {
            told.lock().unwrap().push(batch.clone());
        }
    });
    let ended = async { context.sql(sql).await?.write_stream(output, options).await }.await;
    ended.map(|_| batches.lock().unwrap().clone()).map_err(|error| error.to_string())
}

/// The last row of each stream has this time, and so closes all else. No query reads it.
pub(crate) const FAR: i64 = 1_000_000;
const SUMS: &str = "count(*), sum(v), avg(v), max(k), count(DISTINCT v), sum(v) FILTER (WHERE v > 3)";
const TUMBLE: &str = "tumble(t, INTERVAL '10 seconds')";
const NEAR: &str =
    "ON x.k = y.k AND y.t BETWEEN x.t - INTERVAL '0 seconds' AND x.t + INTERVAL '6 seconds' AND x.v <> y.v";

/// A query over `x` and `y`, its mode, and which rows are on time, given the watermark `wm` that they met.
pub(crate) fn cases() -> Vec<(String, OutputMode, String)> {
    let (open, on_time) = (format!("{TUMBLE}['end'] > wm"), "t >= wm".to_owned());
    let windows = format!("SELECT {TUMBLE} AS w, k, sum(v) AS v FROM x GROUP BY 1, 2");
    let join = |kind| {
        (
            format!("SELECT x.k, x.t, x.v, y.t AS u, y.v AS w FROM x {kind} JOIN y {NEAR}"),
            Append,
            "t >= wm OR t IS NULL".to_owned(),
        )
    };
    vec![
        ("SELECT x.k, t, v * 2, n FROM x LEFT JOIN names ON x.k = names.k WHERE v > 1".into(), Append, "true".into()),
        (format!("SELECT {TUMBLE}, k, {SUMS} FROM x GROUP BY 1, 2"), Append, open.clone()),
        (format!("SELECT {TUMBLE}, k, {SUMS} FROM x GROUP BY 1, 2"), Update, open.clone()),
        (format!("SELECT {TUMBLE}, k, {SUMS} FROM x GROUP BY 1, 2"), Complete, "true".into()),
        (format!("SELECT k, v % 2, {SUMS} FROM x GROUP BY 1, 2"), Update, "true".into()),
        ("SELECT n, count(*) FROM (SELECT k, count(*) AS n FROM x GROUP BY k) GROUP BY n ORDER BY n LIMIT 2".into(), Complete, "true".into()),
        (
            "SELECT w, count(*), min(v) FROM (SELECT *, hop(t, INTERVAL '10 seconds', INTERVAL '4 seconds') AS w FROM x) WHERE OPEN GROUP BY w".into(),
            Append,
            "true".into(),
        ),
        (format!("SELECT session(t, INTERVAL '3 seconds'), k, {SUMS} FROM x GROUP BY 1, 2"), Append, on_time.clone()),
        ("SELECT session(t, INTERVAL '2 seconds'), count(*) FROM x GROUP BY 1".into(), Complete, "t IS NOT NULL".into()),
        ("SELECT DISTINCT k, t FROM x".into(), Append, on_time.clone()),
        ("SELECT DISTINCT k, v FROM x".into(), Append, "true".into()),
        ("SELECT DISTINCT ON (CAST(t AS BIGINT)) t FROM x".into(), Append, on_time.clone()),
        join("INNER"),
        join("LEFT"),
        join("RIGHT"),
        join("FULL"),
        ("SELECT x.k, x.t, y.t AS u FROM x JOIN y ON x.k = y.k AND x.v = y.v".into(), Append, "true".into()),
        (format!("SELECT tumble(w.start, INTERVAL '30 seconds'), max(v), count(*) FROM ({windows}) GROUP BY 1"), Append, open.clone()),
        (format!("SELECT {TUMBLE}, count(*) FROM (SELECT DISTINCT k, t FROM x) GROUP BY 1"), Append, on_time.clone()),
        (format!("SELECT tumble(x.t, INTERVAL '5 seconds'), count(*), sum(y.v) FROM x LEFT JOIN y {NEAR} GROUP BY 1"), Append, on_time),
        (
            format!("SELECT l.w, l.k, l.v, r.v AS u FROM ({windows}) l LEFT JOIN ({}) r ON l.w = r.w AND l.k = r.k", windows.replace(" x ", " y ")),
            Append,
            open.clone(),
        ),
        ("SELECT l.k, l.t, r.v FROM x l JOIN x r ON l.v = r.v + 1".into(), Append, "true".into()),
        (format!("SELECT {TUMBLE}, sum(v) FROM (SELECT t, v, wm FROM x UNION ALL SELECT t, v, wm FROM y) GROUP BY 1"), Append, open),
    ]
}

pub(crate) fn random_stream(random: &mut Rng, batches: usize) -> Vec<Vec<Row>> {
    let (mut now, keys) =
        (random.i64(-20..20), [Some("p"), Some("q"), Some("a key that is longer than a view"), None]);
    let mut row = |random: &mut Rng| {
        now += random.i64(0..3);
        let behind = if random.u8(..4) == 0 { random.i64(0..25) } else { 0 };
        (random.choice(keys).unwrap(), (random.u8(..30) > 0).then_some(now - behind), random.i64(0..6))
    };
    let mut all =
        Vec::from_iter((0..batches).map(|_| Vec::from_iter((0..random.usize(..12)).map(|_| row(random)))));
    all.push(vec![(None, Some(FAR), -1)]);
    all
}

pub(crate) fn with_views(sql: &str, columns: &str, on_time: &str, count: usize) -> String {
    let view =
        |(view, name)| format!("{view} AS (SELECT {columns} FROM {name} WHERE v >= 0 AND ({on_time}))");
    format!(
        "WITH {} {sql}",
        Vec::from_iter([("x", "a"), ("y", "b")].into_iter().take(count).map(view)).join(", ")
    )
}
