//! An ETL author's program: `etl INPUT OUTPUT` writes each part's total quantity, largest first.

use overhand_shuffle::{Result, Session, SortKey, count_rows, sum};

#[tokio::main]
async fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let input = arguments.next().unwrap_or("tpch://lineitem?scale=0.1".into());
    let output = arguments.next().unwrap_or("target/parts.parquet".into());

    let session = Session::builder(overhand_etl::registry()).memory(256 << 20).build()?;
    let report = session
        .read(input)
        .await?
        .filter_sql("l_shipdate >= '1995-01-01'")?
        .group_by(["l_partkey"], [sum("l_quantity").alias("quantity"), count_rows().alias("lines")])?
        .sort([SortKey::desc("quantity")])?
        .write(output)
        .await?;

    println!("{} rows in, {} out", report.rows_read, report.rows_written);
    Ok(())
}
