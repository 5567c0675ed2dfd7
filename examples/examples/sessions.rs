//! `sessions LOG OUTPUT` turns a CSV log with columns `user` and `time` into one row for each visit, in a
//! Parquet folder for each day. A visit ends after half an hour without a hit.

use std::sync::Arc;

use overhand_shuffle::arrow::array::{AsArray, Date32Array, RecordBatch, TimestampMicrosecondArray};
use overhand_shuffle::arrow::datatypes::{SchemaRef, TimestampMicrosecondType};
use overhand_shuffle::futures::StreamExt;
use overhand_shuffle::sdk::{Input, Output, parse_schema};
use overhand_shuffle::{Error, Result, Session, count_rows, max};

const MINUTE: i64 = 60_000_000;
const LONGEST_PAUSE: i64 = 30 * MINUTE;
const DAY: i64 = 24 * 60 * MINUTE;

#[tokio::main]
async fn main() -> Result<()> {
    let [log, output] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err(Error::invalid_argument("usage: sessions LOG OUTPUT"));
    };
    let session = Session::new(overhand_etl::registry())?;
    let hits = session.read(Input::new(log).schema(parse_schema("user TEXT, time TIMESTAMP")?)).await?;
    let marked = parse_schema("user TEXT, time TIMESTAMP, start TIMESTAMP, day DATE")?;

    let report = hits
        .filter_sql("user IS NOT NULL AND time IS NOT NULL")?
        .repartition_by(["user"])?
        .sort_within_partitions(["user", "time"])?
        .map_partitions(marked.clone(), move |batches| {
            let (mut visit, marked) = (Visit::default(), marked.clone());
            batches.map(move |batch| visit.mark(&batch?, &marked)).boxed()
        })
        .group_by(["day", "user", "start"], [max("time").alias("end"), count_rows().alias("hits")])?
        .write(Output::new(output).partition_by(["day"]))
        .await?;

    println!("{} hits, {} visits", report.rows_read, report.rows_written);
    Ok(())
}

/// The visit of the latest hit, which the next batch may go on with.
#[derive(Default)]
struct Visit {
    user: Option<String>,
    start: i64,
    latest: i64,
}

impl Visit {
    /// Adds to each hit when its visit started.
    fn mark(&mut self, hits: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
        let (users, times) =
            (hits["user"].as_string::<i32>(), hits["time"].as_primitive::<TimestampMicrosecondType>());
        let start_of = |(user, time): (Option<&str>, &i64)| {
            if self.user.as_deref() != user || time - self.latest > LONGEST_PAUSE {
                (self.user, self.start) = (user.map(str::to_owned), *time);
            }
            self.latest = *time;
            self.start
        };
        let starts =
            TimestampMicrosecondArray::from_iter_values(users.iter().zip(times.values()).map(start_of));
        let days: Date32Array = starts.unary(|start| start.div_euclid(DAY) as i32);
        Ok(RecordBatch::try_new(
            schema.clone(),
            [hits.columns(), &[Arc::new(starts), Arc::new(days)]].concat(),
        )?)
    }
}
