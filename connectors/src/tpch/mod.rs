//! Generated TPC-H tables.

pub mod queries;

use overhand_sdk::arrow::array::RecordBatchReader;
use overhand_sdk::arrow::datatypes::SchemaRef;
use overhand_sdk::{
    BatchStream, DataSource, Error, Estimate, Input, Options, Result, Statistics, Table, TableScan,
    async_trait, batch_stream,
};
use tpchgen::generators as rows;
use tpchgen_arrow as batches;

/// Smaller scales have no supplier, on which the generator divides by zero.
const SCALES: std::ops::RangeInclusive<f64> = 0.0001..=100_000.0;
const PARTITION_ROWS: f64 = 750_000.0;

/// The source for `tpch://TABLE?scale=N`. At scale 1, the default, `lineitem` has 6,001,215 rows.
///
/// The first scan makes a 300 MiB pool of text, which stays for the life of the process.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Tpch;

struct Generator {
    name: &'static str,
    /// About how many rows there are at scale 1. `None` for a table of fixed size.
    rows: Option<f64>,
    schema: fn() -> SchemaRef,
    /// Takes the scale, the part counted from 1, and the number of parts.
    generate: fn(f64, i32, i32) -> Box<dyn RecordBatchReader + Send>,
}

macro_rules! generators {
    ($($name:literal: $batches:ident($generator:ident), $rows:expr;)*) => {
        [$(Generator {
            name: $name,
            rows: $rows,
            schema: batches::$batches::schema_ref,
            generate: |scale, part, parts| Box::new(batches::$batches::new(rows::$generator::new(scale, part, parts))),
        }),*]
    };
}

static TABLES: [Generator; 8] = generators! {
    "lineitem": LineItemArrow(LineItemGenerator), Some(6e6);
    "orders": OrderArrow(OrderGenerator), Some(1.5e6);
    "partsupp": PartSuppArrow(PartSuppGenerator), Some(8e5);
    "part": PartArrow(PartGenerator), Some(2e5);
    "customer": CustomerArrow(CustomerGenerator), Some(1.5e5);
    "supplier": SupplierArrow(SupplierGenerator), Some(1e4);
    "nation": NationArrow(NationGenerator), None;
    "region": RegionArrow(RegionGenerator), None;
};

#[async_trait]
impl DataSource for Tpch {
    fn name(&self) -> &str {
        "tpch"
    }

    fn schemes(&self) -> &[&str] {
        &["tpch"]
    }

    fn read_options(&self) -> &[&str] {
        &["scale"]
    }

    async fn open(&self, input: &Input) -> Result<Table> {
        if !input.more_locations.is_empty() {
            return Err(Error::invalid_argument("tpch reads one table at a time"));
        }
        let text = input.location.as_str();
        let address = text.split_once("://").map_or(text, |(_, address)| address);
        let (name, query) = address.split_once('?').unwrap_or((address, ""));
        let pairs = query.split('&').filter(|pair| !pair.is_empty());
        let query: Options = pairs.map(|pair| pair.split_once('=').unwrap_or((pair, ""))).collect();
        query.allow_only(self.read_options())?;
        let scale = query.parse("scale")?.or(input.options.parse("scale")?).unwrap_or(1.0);
        if !SCALES.contains(&scale) {
            return Err(Error::invalid_argument(format!("there is no TPC-H scale {scale}"))
                .with_hint(format!("give {} to {}", SCALES.start(), SCALES.end())));
        }
        let generator =
            TABLES.iter().find(|table| table.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
                let names: Vec<_> = TABLES.iter().map(|table| table.name).collect();
                Error::invalid_argument(format!("there is no TPC-H table `{name}`"))
                    .with_hint(format!("the tables are {}", names.join(", ")))
            })?;
        Ok(Table::from_scan(TpchTable { generator, scale }))
    }
}

struct TpchTable {
    generator: &'static Generator,
    scale: f64,
}

#[async_trait]
impl TableScan for TpchTable {
    fn schema(&self) -> SchemaRef {
        (self.generator.schema)()
    }

    fn partitions(&self) -> usize {
        self.generator.rows.map_or(1, |rows| (rows * self.scale / PARTITION_ROWS).ceil() as usize)
    }

    fn version(&self) -> Option<String> {
        Some(format!("tpch {} {}", self.generator.name, self.scale))
    }

    fn statistics(&self) -> Statistics {
        const ROW_BYTES: f64 = 170.0;
        let mut statistics = Statistics::default();
        if let Some(rows) = self.generator.rows.map(|rows| rows * self.scale) {
            statistics.rows = Estimate::Estimated(rows as u64);
            statistics.bytes = Estimate::Estimated((rows * ROW_BYTES) as u64);
        }
        statistics
    }

    async fn scan(&self, partition: usize) -> Result<BatchStream> {
        Ok(batch_stream((self.generator.generate)(
            self.scale,
            partition as i32 + 1,
            self.partitions() as i32,
        )))
    }
}
