//! A session that stays warm while `compare.py` sends it queries.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use clap::{Args, Parser};
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{ParquetReadOptions, SessionConfig, SessionContext};
use overhand_connectors::tpch_queries;
use overhand_datafusion::{SessionContextExt, WithOverhand};
use serde_json::json;

// Both sides' own binaries use it.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Parser)]
enum Command {
    /// Prints TPC-H's queries at scale 1, as a JSON list
    Queries,
    /// Takes a query as a JSON string on each line, and answers with its time or its error
    Serve(Settings),
}

#[derive(Args)]
struct Settings {
    /// A folder with a Parquet file for each table
    tables: PathBuf,
    /// Where each query's rows are left, as an Arrow stream
    answer: PathBuf,
    /// Leave Overhand out
    #[arg(long)]
    stock: bool,
    /// The size of a fair pool [default: no limit]
    #[arg(long)]
    mebibytes: Option<usize>,
}

async fn session(settings: &Settings) -> Result<SessionContext> {
    let mut runtime = RuntimeEnvBuilder::new();
    if let Some(mebibytes) = settings.mebibytes {
        runtime = runtime.with_memory_pool(Arc::new(FairSpillPool::new(mebibytes << 20)));
    }
    let mut context = SessionContext::new_with_config_rt(SessionConfig::new(), runtime.build_arc()?);
    if !settings.stock {
        context = context.with_overhand(overhand_connectors::registry())?;
    }
    for file in settings.tables.read_dir()? {
        let path = file?.path();
        let (name, path) = (path.file_stem().unwrap_or_default().to_string_lossy(), path.to_string_lossy());
        match settings.stock {
            true => context.register_parquet(&*name, path, ParquetReadOptions::default()).await?,
            false => context.register_input(&*name, &*path).await?,
        }
    }
    Ok(context)
}

/// From the text to the last row.
async fn seconds(context: &SessionContext, sql: &str, answer: &Path) -> Result<f64> {
    let started = Instant::now();
    let frame = context.sql(sql).await?;
    let (planned, batches) = (frame.schema().inner().clone(), frame.collect().await?);
    let seconds = started.elapsed().as_secs_f64();
    let schema = batches.first().map_or(planned, |batch| batch.schema());
    let mut writer = StreamWriter::try_new_buffered(File::create(answer)?, &schema)?;
    batches.iter().try_for_each(|batch| writer.write(batch))?;
    writer.finish()?;
    Ok(seconds)
}

#[tokio::main]
async fn main() -> Result<()> {
    let Command::Serve(settings) = Command::parse() else {
        println!("{}", json!(tpch_queries::all(1.0)));
        return Ok(());
    };
    let context = session(&settings).await?;
    for line in std::io::stdin().lines() {
        match seconds(&context, &serde_json::from_str::<String>(&line?)?, &settings.answer).await {
            Ok(seconds) => println!("{}", json!({ "seconds": seconds })),
            Err(error) => println!("{}", json!({ "error": error.to_string() })),
        }
    }
    Ok(())
}
