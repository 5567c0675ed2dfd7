//! `flights DATA OUTPUT`: of each plane's last flight of a day, the three most delayed for each airline and month.

use overhand_sdk::{Input, Output, Result, SortKey, arrow::datatypes::DataType, col};
use overhand_shuffle::{JoinKind, Session};

#[tokio::main]
async fn main() -> Result<()> {
    let [data, output] = [1, 2].map(|at| std::env::args().nth(at).unwrap_or_default());
    let session = Session::new(overhand_etl::registry())?;
    let airlines = session.read(format!("{data}/airlines.csv")).await?.rename("name", "airline")?;
    let flights = session.read(Input::new(format!("{data}/flights.csv")).option("null", "NA")).await?;
    let flown = flights.filter_sql("tailnum IS NOT NULL AND arr_delay IS NOT NULL")?;
    let clean = flown.with_column("gain", col("dep_delay") - col("arr_delay"))?;
    let named = clean.cast("flight", DataType::Utf8)?.join(airlines, ["carrier"], JoinKind::Inner)?;
    let last = named.limit_by(1, ["tailnum", "year", "month", "day"], [SortKey::desc("dep_time")])?;
    let worst = last.limit_by(3, ["airline", "month"], [SortKey::desc("arr_delay")])?;
    let report = worst.drop(["hour", "minute"])?.write(Output::new(output).partition_by(["month"])).await?;
    println!("{} rows", report.rows_written);
    Ok(())
}
