//! The `overhand` command's sources, for programs that want the same ones.
//!
//! ```
//! # #[tokio::main] async fn main() -> overhand_sdk::Result<()> {
//! let table = overhand_etl::registry().open("tpch://lineitem?scale=0.01").await?;
//! assert_eq!(table.schema().field(0).name(), "l_orderkey");
//! # Ok(()) }
//! ```

mod json_lines;
#[doc(hidden)]
pub mod terminal;
mod tpch;
#[doc(hidden)]
pub mod tpch_queries;

pub use json_lines::JsonLines;
pub use tpch::Tpch;

/// The built-in connectors, checkpoints and [`Tpch`].
pub fn registry() -> overhand_sdk::Registry {
    let registry = overhand_connectors::registry().with(Tpch::default());
    let checkpoints = overhand_shuffle::Checkpoints::new(&registry);
    registry.with(checkpoints)
}
