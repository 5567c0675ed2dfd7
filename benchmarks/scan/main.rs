//! Overhand's side of the scans in `jobs/lakes.py`. It prints a table's count of rows, having read them all into
//! memory (`load`) or a batch at a time (`scan`).

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use overhand_shuffle::{Error, Result, Session};

#[global_allocator]
static ALLOCATOR: overhand_cli::Allocator = overhand_cli::Allocator;

#[tokio::main]
async fn main() -> Result<()> {
    let (job, table) = (std::env::args().nth(1), std::env::args().nth(2));
    let (job, table) = job.zip(table).ok_or_else(|| Error::invalid_argument("name a job and a table"))?;
    let session = Session::builder(overhand_cli::registry()).threads(2).memory(8 << 30).build()?;
    let rows = session.read(table).await?;
    if job == "load" {
        println!("{}", rows.collect().await?.iter().map(|batch| batch.num_rows()).sum::<usize>());
        return Ok(());
    }
    // A function gets every column, where a plain count would read none.
    let (count, schema) = (Arc::new(AtomicUsize::new(0)), rows.schema());
    let (seen, width) = (count.clone(), schema.fields().len());
    let counted = rows.map_batches(schema, move |batch| {
        assert_eq!(batch.num_columns(), width);
        seen.fetch_add(batch.num_rows(), Ordering::Relaxed);
        Ok(batch)
    });
    counted.count().await?;
    println!("{}", count.load(Ordering::Relaxed));
    Ok(())
}
