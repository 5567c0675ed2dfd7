//! `overhand-cluster` with a connector of your own. One binary is launcher, scheduler, executor and client:
//!
//!     own_connector launch --executors 2
//!     own_connector sql --table t=squares://1000000 -c "SELECT n % 3, max(square) FROM t GROUP BY 1"

use std::sync::Arc;

use overhand_sdk::arrow::array::{Float64Array, Int64Array, RecordBatch};
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::{
    BatchStream, DataSource, Error, Input, Result, Table, TableScan, async_trait, batch_stream, parse_schema,
};

const ROWS_PER_PARTITION: u32 = 10_000;

struct SquaresSource;

#[async_trait]
impl DataSource for SquaresSource {
    fn name(&self) -> &str {
        "squares"
    }

    fn schemes(&self) -> &[&str] {
        &["squares"]
    }

    /// Every process calls this, so the location and options must say all there is to know.
    async fn open(&self, input: &Input) -> Result<Table> {
        let rows =
            input.location.as_str().trim_start_matches("squares://").parse().map_err(Error::external)?;
        Ok(Table::from_scan(Squares { rows, schema: parse_schema("n BIGINT, square DOUBLE")? }))
    }
}

struct Squares {
    rows: u32,
    schema: SchemaRef,
}

#[async_trait]
impl TableScan for Squares {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn partitions(&self) -> usize {
        self.rows.div_ceil(ROWS_PER_PARTITION) as usize
    }

    async fn scan(&self, partition: usize) -> Result<BatchStream> {
        let all = (0..i64::from(self.rows)).skip(partition * ROWS_PER_PARTITION as usize);
        let n = Int64Array::from_iter_values(all.take(ROWS_PER_PARTITION as usize));
        let square: Float64Array = n.unary(|n| (n as f64).powi(2));
        Ok(batch_stream([RecordBatch::try_new(self.schema(), vec![Arc::new(n), Arc::new(square)])]))
    }
}

fn main() -> std::process::ExitCode {
    overhand_ballista::main(overhand_cli::registry().with(SquaresSource))
}
