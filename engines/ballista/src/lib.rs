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
//! **Without [TLS](ClusterLauncher::tls) there is no authentication:** whoever reaches a port can read and write what the cluster can.

mod blocks;
mod client;
mod engine;
mod launch;
mod net;
mod plan;
mod process;
mod protocol;
mod schedule;
mod supervised;

pub use ballista_executor;
pub use ballista_scheduler;

pub use client::{ClusterClient, ClusterFrameExt, JobEvent, connect};
pub use launch::{Cluster, ClusterLauncher, ClusterState};
#[doc(hidden)]
pub use process::whole_command;
pub use process::{ClusterNode, configure_executor, configure_scheduler, main};
