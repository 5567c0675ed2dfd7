//! The `overhand` command's sources, for programs that want the same ones.
//!
//! ```
//! # #[tokio::main] async fn main() -> overhand_sdk::Result<()> {
//! let table = overhand_etl::registry().open("tpch://lineitem?scale=0.01").await?;
//! assert_eq!(table.schema().field(0).name(), "l_orderkey");
//! # Ok(()) }
//! ```

mod json_lines;

pub use json_lines::JsonLines;
pub use overhand_cli::registry;
#[doc(hidden)]
pub use overhand_cli::terminal;
pub use overhand_connectors::Tpch;
#[doc(hidden)]
pub use overhand_connectors::tpch_queries;
