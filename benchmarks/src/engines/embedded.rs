//! DataFusion in this process.

use std::sync::Arc;

use datafusion::execution::memory_pool::{FairSpillPool, GreedyMemoryPool, MemoryPool, UnboundedMemoryPool};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use overhand_datafusion::WithOverhand;

use crate::compare::{Contender, compare};
use crate::tables::{Tables, maxima, tpch};
use crate::{Result, Settings};

fn context(settings: &Settings, pool: impl MemoryPool, prefers_hash_join: bool) -> Result<SessionContext> {
    let mut config =
        settings.partitions.into_iter().fold(SessionConfig::new(), SessionConfig::with_target_partitions);
    config.options_mut().optimizer.prefer_hash_join = prefers_hash_join;
    Ok(SessionContext::new_with_config_rt(
        config,
        RuntimeEnvBuilder::new().with_memory_pool(Arc::new(pool)).build_arc()?,
    ))
}

fn unlimited(settings: &Settings) -> Result<SessionContext> {
    context(settings, UnboundedMemoryPool::default(), true)
}

async fn within(settings: &Settings, bytes: usize) -> Result<[Contender; 7]> {
    let tables = Tables::generate(settings).await?;
    let fair = |prefers_hash_join| context(settings, FairSpillPool::new(bytes), prefers_hash_join);
    let greedy = |prefers_hash_join| context(settings, GreedyMemoryPool::new(bytes), prefers_hash_join);
    let ours = async |context: SessionContext| {
        tables.by_overhand(context.with_overhand(overhand_cli::registry())?).await
    };
    Ok([
        Contender::new("stock, no limit", tables.by_datafusion(unlimited(settings)?).await?),
        Contender::new("ours, fair pool", ours(fair(true)?).await?),
        Contender::new("ours, greedy pool", ours(greedy(true)?).await?),
        Contender::new("stock, fair", tables.by_datafusion(fair(true)?).await?),
        Contender::new("stock, greedy", tables.by_datafusion(greedy(true)?).await?),
        Contender::new("stock sort-merge, fair", tables.by_datafusion(fair(false)?).await?),
        Contender::new("stock sort-merge, greedy", tables.by_datafusion(greedy(false)?).await?),
    ])
}

pub(crate) async fn limited(settings: &Settings) -> Result<()> {
    compare(settings, &within(settings, 256 << 20).await?, &tpch(settings)).await
}

pub(crate) async fn large_join(settings: &Settings) -> Result<()> {
    let contenders = within(settings, 64 << 20).await?;
    let (orders, lineitem) =
        (maxima(&contenders[0].context, "orders").await?, maxima(&contenders[0].context, "lineitem").await?);
    let join =
        format!("SELECT count(*), {orders}, {lineitem} FROM orders JOIN lineitem ON o_orderkey = l_orderkey");
    let group = "SELECT count(*), max(n), sum(c) FROM (SELECT l_comment, count(*) n, count(DISTINCT l_partkey) c, \
        count(DISTINCT l_suppkey) s FROM lineitem GROUP BY 1) WHERE s > 0";
    compare(settings, &contenders, &[("join".into(), join), ("group".into(), group.into())]).await
}
