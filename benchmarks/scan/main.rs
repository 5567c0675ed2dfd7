//! Overhand's side of the scans in `jobs/lakes.py`: it reads a table into memory, and prints its count of rows.

use overhand_shuffle::{Error, Result, Session};

#[global_allocator]
static ALLOCATOR: overhand_cli::Allocator = overhand_cli::Allocator;

#[tokio::main]
async fn main() -> Result<()> {
    let table = std::env::args().nth(1).ok_or_else(|| Error::invalid_argument("name a table"))?;
    let session = Session::builder(overhand_cli::registry()).threads(2).memory(8 << 30).build()?;
    let batches = session.read(table).await?.collect().await?;
    println!("{}", batches.iter().map(|batch| batch.num_rows()).sum::<usize>());
    Ok(())
}
