//! The `overhand` command's sources, for programs that want the same ones.
//!
//! ```
//! # #[tokio::main] async fn main() -> overhand_sdk::Result<()> {
//! let table = overhand_etl::registry().open("tpch://lineitem?scale=0.01").await?;
//! assert_eq!(table.schema().field(0).name(), "l_orderkey");
//! # Ok(()) }
//! ```

mod tpch;

pub use tpch::Tpch;

/// CSV, Parquet and [`Tpch`].
pub fn registry() -> overhand_sdk::Registry {
    overhand_connectors::registry().with(Tpch::default())
}
