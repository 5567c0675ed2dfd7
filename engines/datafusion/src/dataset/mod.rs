//! From a `Dataset` to SQL and back.

mod pool;

use std::sync::Arc;

use datafusion::execution::memory_pool::{MemoryLimit, MemoryPool, UnboundedMemoryPool};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{DataFrame, SessionConfig, SessionContext};
use datafusion::sql::parser::DFParser;
use overhand_sdk::{Error, Registry, Result, async_trait};
use overhand_shuffle::{Dataset, Session, ShuffleConfig, SortShuffleManager, max_tasks};

use self::pool::SessionPool;
use crate::error::from_engine;
use crate::installed::private;
use crate::locations::Located;
use crate::types::check_names;
use crate::{DataFrameExt, Overhand, SessionContextExt, WithOverhand};

/// SQL as a step of a [`Dataset`].
///
/// ```
/// use overhand_datafusion::DatasetExt;
///
/// # #[tokio::main] async fn main() -> overhand_sdk::Result<()> {
/// let nations = overhand_shuffle::Session::new(overhand_cli::registry())?.read("tpch://nation").await?;
/// let initials = nations.sql("SELECT left(n_name, 1) AS initial FROM this").await?;
/// assert_eq!(initials.distinct()?.count().await?, 15);
/// # Ok(()) }
/// ```
#[async_trait]
pub trait DatasetExt: private::Sealed {
    /// The rows of `query`, in which this dataset is the table `this`. It may name files and URLs too, as in
    /// `JOIN 'shops.csv'`. The query runs at each action, within half of the session's budget.
    async fn sql(self, query: &str) -> Result<Dataset>;
}

#[async_trait]
impl DatasetExt for Dataset {
    async fn sql(self, query: &str) -> Result<Dataset> {
        let (session, warn) = (self.session().clone(), |warning| tracing::warn!(warning));
        let context = context_for(&session)?;
        context.register_source("this", self.into_nearest_table()).map_err(from_engine)?;
        Ok(session.table(query_in(&context, query, warn).await?.into_source()))
    }
}

/// One with the sources, threads, scratch folders and budget of `session`.
pub fn context_for(session: &Session) -> Result<SessionContext> {
    let (registry, threads, scratch, quota) = session.resources();
    let limit = quota.limit().map(|limit| limit as usize);
    let pool: Arc<dyn MemoryPool> = match limit {
        Some(limit) => Arc::new(SessionPool::new(limit / 2, quota)),
        None => Arc::new(UnboundedMemoryPool::default()),
    };
    let manager = Arc::new(SortShuffleManager::new(ShuffleConfig::default().with_scratch(scratch))?);
    context_on(registry.clone(), pool, manager, limit.map_or(threads, |limit| threads.min(max_tasks(limit))))
}

pub(crate) fn context_on(
    registry: Registry,
    pool: Arc<dyn MemoryPool>,
    manager: Arc<SortShuffleManager>,
    partitions: usize,
) -> Result<SessionContext> {
    let mut config = SessionConfig::new().with_information_schema(true).with_target_partitions(partitions);
    // Each partition of a sort sets this aside at its start, which must not use up a small pool.
    if let MemoryLimit::Finite(memory) = pool.memory_limit() {
        let for_merging = &mut config.options_mut().execution.sort_spill_reservation_bytes;
        *for_merging = (memory / 8 / partitions).min(*for_merging);
    }
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_pool(pool)
        .with_temp_file_path(manager.index_resolver().private_folder());
    let context = SessionContext::new_with_config_rt(config, runtime.build_arc().map_err(from_engine)?);
    context.with_overhand(Overhand::new(registry).with_shuffle_manager(manager)).map_err(from_engine)
}

/// Plans one query. A statement that writes is refused: as a step, it would run at each action and each retry.
pub async fn query_in(context: &SessionContext, query: &str, warn: impl FnMut(String)) -> Result<DataFrame> {
    let refused = || {
        Error::invalid_argument("this takes one query")
            .with_hint("start it with SELECT or WITH, and write its rows with `write`")
    };
    let mut statements = DFParser::parse_sql(query).map_err(from_engine)?;
    let statement = statements.pop_front().filter(|_| statements.is_empty()).ok_or_else(refused)?;
    let plan = Located::new(context, statement)?.plan(context, warn).await?;
    let inner = if let LogicalPlan::Analyze(analyze) = &plan { &analyze.input } else { &plan };
    if matches!(
        inner,
        LogicalPlan::Ddl(_) | LogicalPlan::Dml(_) | LogicalPlan::Copy(_) | LogicalPlan::Statement(_)
    ) {
        return Err(refused());
    }
    check_names(plan.schema().as_arrow()).map_err(from_engine)?;
    Ok(DataFrame::new(context.state(), plan))
}
