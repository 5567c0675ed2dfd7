//! DataFusion and Ballista, with and without Overhand, taking turns on the same files.
//! `docs/performance.md` has the method and the current figures.

mod cluster;
mod compare;
mod embedded;
mod stock_cluster;
mod tables;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser};

// Both sides' own binaries use it.
#[global_allocator]
static ALLOCATOR: overhand_cli::Allocator = overhand_cli::Allocator;

type Result<T, E = Box<dyn std::error::Error + Send + Sync>> = std::result::Result<T, E>;

#[derive(Parser)]
enum Command {
    /// TPC-H in one process, under a 256 MiB pool
    Limited(Settings),
    /// A join whose smaller side is several times a 64 MiB pool
    Join(Settings),
    /// TPC-H, and a repartition, on a scheduler and two executors
    Ballista(Settings),
    #[command(hide = true)]
    StockScheduler { port: u16 },
    #[command(hide = true)]
    StockExecutor { scheduler_port: u16, scratch: String },
}

#[derive(Args)]
struct Settings {
    /// Run only these queries
    queries: Vec<String>,
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// Timed rounds of each contender
    #[arg(long, default_value_t = 5)]
    rounds: usize,
    /// How many partitions a query has [default: the engine's own default]
    #[arg(long)]
    partitions: Option<usize>,
    /// Where the generated tables are kept
    #[arg(long, default_value = "target/benchmarks")]
    folder: PathBuf,
    /// Print each contender's plan, with its metrics
    #[arg(long)]
    explain: bool,
}

fn main() -> Result<ExitCode> {
    // The launcher starts this program as its scheduler and executors.
    if std::env::args().nth(1).is_some_and(|role| ["scheduler", "executor"].contains(&&*role)) {
        return Ok(overhand_ballista::main(overhand_cli::registry()));
    }
    let work = async {
        match Command::parse() {
            Command::Limited(settings) => embedded::limited(&settings).await,
            Command::Join(settings) => embedded::large_join(&settings).await,
            Command::Ballista(settings) => cluster::run(&settings).await,
            Command::StockScheduler { port } => stock_cluster::scheduler(port).await,
            Command::StockExecutor { scheduler_port, scratch } => {
                stock_cluster::executor(scheduler_port, scratch).await
            }
        }
    };
    tokio::runtime::Runtime::new()?.block_on(work).map(|()| ExitCode::SUCCESS)
}
