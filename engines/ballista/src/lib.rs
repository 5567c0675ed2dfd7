//! An unforked Ballista cluster on Overhand's shuffle and connectors.
//!
//! ```no_run
//! use overhand_ballista::{ClusterLauncher, connect};
//! use overhand_datafusion::SessionContextExt;
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let cluster = ClusterLauncher::new("overhand-cluster").executors(2).start().await?;
//! let context = connect(cluster.url(), overhand_cli::registry()).await?;
//! context.register_input("sales", "s3://lake/sales").await?;
//! context.sql("SELECT shop, sum(total) FROM sales GROUP BY shop").await?.show().await?;
//! cluster.stop().await?;
//! # Ok(()) }
//! ```
//!
//! A connector of your own runs on the cluster once its binary calls [`main`] with it.
//! **Ballista has no authentication:** whoever reaches a port can read and write what the cluster can.

mod address;
mod client;
mod engine;
mod launch;
mod plan;
mod process;
mod schedule;
mod supervised;

pub use ballista_executor;
pub use ballista_scheduler;

pub use client::connect;
pub use launch::{Cluster, ClusterLauncher, ClusterState};
pub use process::{configure_executor, configure_scheduler, main};
