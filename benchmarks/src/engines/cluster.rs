//! Two clusters on this machine, of which one works at a time.

use ballista::prelude::SessionContextExt;
use datafusion::prelude::SessionContext;
use overhand_ballista::{ClusterLauncher, connect};

use crate::compare::{Contender, compare};
use crate::stock_cluster::StockCluster;
use crate::tables::{Tables, maxima, tpch};
use crate::{Result, Settings};

pub(crate) const EXECUTORS: usize = 2;
pub(crate) const MEMORY: u64 = 4 << 30;
const ADAPTIVE: &str = "ballista.planner.adaptive.enabled";

pub(crate) fn slots() -> usize {
    std::thread::available_parallelism().map_or(1, |cores| (cores.get() / EXECUTORS).max(1))
}

async fn set(contender: &Contender, name: &str, value: impl std::fmt::Display) -> Result<()> {
    Ok(contender.context.sql(&format!("SET {name} = {value}")).await.map(drop)?)
}

pub(crate) async fn run(settings: &Settings) -> Result<()> {
    let (tables, scratch) = (Tables::generate(settings).await?, tempfile::tempdir()?);
    let launcher =
        ClusterLauncher::new(std::env::current_exe()?).executors(EXECUTORS).slots(slots()).memory(MEMORY);
    let (ours, stock) =
        (launcher.scratch(scratch.path()).start().await?, StockCluster::start(scratch.path()).await?);
    let on_stock = async |name| -> Result<_> {
        Ok(Contender {
            name,
            context: tables.by_datafusion(SessionContext::remote(&stock.url).await?).await?,
            pids: stock.executor_pids(),
        })
    };
    let on_ours = async |name| -> Result<_> {
        let context = tables.by_overhand(connect(ours.url(), overhand_cli::registry()).await?).await?;
        Ok(Contender { name, context, pids: ours.executor_pids() })
    };
    let contenders = [
        on_stock("stock").await?,
        on_ours("ours").await?,
        on_stock("stock, static planner").await?,
        on_ours("ours, adaptive planner").await?,
    ];
    set(&contenders[2], ADAPTIVE, false).await?;
    set(&contenders[3], ADAPTIVE, true).await?;
    for (contender, partitions) in contenders.iter().zip(settings.partitions.into_iter().cycle()) {
        set(contender, "datafusion.execution.target_partitions", partitions).await?;
    }
    compare(settings, &contenders, &tpch(settings)).await?;

    // SQL has no bare repartition. A join that may not broadcast, and that drops no row, comes nearest.
    for contender in &contenders {
        set(contender, "datafusion.optimizer.prefer_hash_join", true).await?;
        set(contender, "datafusion.optimizer.hash_join_single_partition_threshold", 0).await?;
        set(contender, "datafusion.optimizer.hash_join_single_partition_threshold_rows", 0).await?;
        set(contender, "ballista.optimizer.broadcast_join_threshold_bytes", 0).await?;
        set(contender, "ballista.optimizer.broadcast_join_threshold_rows", 0).await?;
    }
    let all = maxima(&contenders[0].context, "lineitem").await?;
    let repartition = format!("SELECT {all} FROM lineitem LEFT ANTI JOIN region ON l_partkey = -r_regionkey");
    compare(settings, &contenders, &[("repartition".into(), repartition)]).await?;
    Ok(ours.stop().await?)
}
