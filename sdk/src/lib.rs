//! The traits that connect data to Overhand. This crate does no I/O and needs no runtime.
//!
//! A source is one trait. The SDK adds projection, filter and limit:
//!
//! ```
//! use overhand_sdk::arrow::array::{Int64Array, RecordBatch};
//! use overhand_sdk::arrow::datatypes::SchemaRef;
//! use overhand_sdk::{BatchStream, Result, Table, TableScan, async_trait, batch_stream, parse_schema};
//! use std::sync::Arc;
//!
//! struct Numbers(SchemaRef);
//!
//! #[async_trait]
//! impl TableScan for Numbers {
//!     fn schema(&self) -> SchemaRef {
//!         self.0.clone()
//!     }
//!
//!     async fn scan(&self, _partition: usize) -> Result<BatchStream> {
//!         let numbers = Arc::new(Int64Array::from_iter_values(0..100));
//!         Ok(batch_stream([RecordBatch::try_new(self.schema(), vec![numbers])]))
//!     }
//! }
//!
//! # overhand_sdk::futures::executor::block_on(async {
//! let table = Table::from_scan(Numbers(parse_schema("n BIGINT")?));
//! let scan = table.scan().filter("n % 10 = 3".parse()?).limit(4).build()?;
//! assert_eq!(scan.collect().await?[0].num_rows(), 4);
//! # Result::<()>::Ok(()) }).unwrap();
//! ```
//!
//! | to | implement |
//! | --- | --- |
//! | return every row | [`TableScan`] |
//! | skip columns | [`PrunedScan`] |
//! | skip rows by simple [`Filter`]s | [`PrunedFilteredScan`] |
//! | skip rows by any [`Expr`] | [`ExpressionScan`] |
//! | plan [`Split`]s, with [`Statistics`] | [`ScanPlanner`] |
//! | give rows that keep arriving | [`StreamSource`] |
//! | write | [`Sink`] |
//! | be found by name, scheme or extension | [`DataSource`] |
//!
//! | feature | gives |
//! | --- | --- |
//! | `conformance` | the kit that checks a connector |
//!
//! To build no SQL parser, or to use Arrow 60, depend on `overhand-sdk-core`, which has the same items.

pub use overhand_sdk_core::*;
