//! Adding Overhand to a DataFusion session.

use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionContext;
use overhand_sdk::{Input, Registry, Table, async_trait};
use overhand_shuffle::{Checkpoints, ShuffleConfig, ShuffleManager, SortShuffleManager};
use overhand_streaming::Stream;

use crate::OverhandTable;
use crate::copy::{CopyPlanner, StoredAs};
use crate::error::to_engine;
use crate::installed::{Installed, private};
use crate::joins::JoinOrderRule;
use crate::json::{JsonOperators, json_functions};
use crate::memory::drawing_on;
use crate::optimizer::ShuffleRule;
use crate::scan::NumericTextRule;
use crate::shuffle::Shuffles;
use crate::standard::{HoursPlanner, LiteralRule, StandardRule, guard_logical_rules, guard_physical_rules};
use crate::stream::StreamTable;
use crate::table::{NestedFieldsRule, TableFactory};
use crate::windows::{WindowFunction, WindowRule};
use crate::write::options::Settings;

/// What [`with_overhand`](WithOverhand::with_overhand) adds. A [`Registry`] turns into one.
#[derive(Debug, Clone)]
#[must_use]
pub struct Overhand {
    registry: Registry,
    config: ShuffleConfig,
    manager: Option<Arc<dyn ShuffleManager>>,
    shuffles: bool,
    exchange_bytes: Option<usize>,
}

const DEFAULT_EXCHANGE_BYTES: usize = 512 << 20;

impl Overhand {
    /// The sources and sinks of `registry`, checkpoints, and a [`SortShuffleManager`].
    pub fn new(registry: Registry) -> Self {
        Self {
            registry,
            config: ShuffleConfig::default(),
            manager: None,
            shuffles: true,
            exchange_bytes: None,
        }
    }

    /// Sets up the shuffle manager. Persisted rows go to its scratch folders too.
    pub fn with_shuffle_config(self, config: ShuffleConfig) -> Self {
        Self { config, ..self }
    }

    /// Shuffles through `manager`, in place of one of its own. Ids are counted from 0 in each process.
    pub fn with_shuffle_manager(self, manager: Arc<dyn ShuffleManager>) -> Self {
        Self { manager: Some(manager), ..self }
    }

    /// Lets each exchange hand over up to `bytes` in memory, and only while a limited pool is three quarters free.
    /// It writes the rest. The default is 512 MiB, or 0 with a manager of your own or a forced writer.
    pub fn with_exchange_memory(self, bytes: usize) -> Self {
        Self { exchange_bytes: Some(bytes), ..self }
    }

    /// Leaves DataFusion its own exchange, joins and aggregations.
    pub fn without_shuffle(self) -> Self {
        Self { shuffles: false, ..self }
    }
}

impl From<Registry> for Overhand {
    fn from(registry: Registry) -> Self {
        Self::new(registry)
    }
}

/// Sets Overhand up on a [`SessionContext`] or a [`SessionStateBuilder`].
pub trait WithOverhand: Sized + private::Sealed {
    /// Adds the shuffle, and makes every source known to `STORED AS`. It has `COPY … TO` commit all rows
    /// or none, and corrects the queries that DataFusion would answer wrongly.
    ///
    /// On a builder, call it last: a later configuration, query planner or `with_default_features`
    /// would undo it.
    fn with_overhand(self, overhand: impl Into<Overhand>) -> Result<Self>;
}

impl WithOverhand for SessionStateBuilder {
    fn with_overhand(mut self, overhand: impl Into<Overhand>) -> Result<Self> {
        let Overhand { registry, config, manager, shuffles, exchange_bytes } = overhand.into();
        let registry = registry.clone().with(Checkpoints::new(&registry));
        for source in registry.sources() {
            let factory = TableFactory { registry: registry.clone(), format: source.name().to_owned() };
            self = self.with_table_factory(source.name().to_uppercase(), Arc::new(factory));
        }
        let rules = &mut self.analyzer().get_or_insert_default().rules;
        rules.splice(..0, [Arc::new(NumericTextRule) as _, Arc::new(LiteralRule) as _]);
        rules.extend([Arc::new(WindowRule) as _, Arc::new(StandardRule) as _]);
        guard_logical_rules(&mut self.optimizer().get_or_insert_default().rules);
        guard_physical_rules(&mut self.physical_optimizers().get_or_insert_default().rules);
        // A function of the caller's own keeps its name.
        self.scalar_functions()
            .get_or_insert_default()
            .splice(..0, WindowFunction::for_users().into_iter().chain(json_functions()));
        self.expr_planners().get_or_insert_default().insert(0, Arc::new(HoursPlanner));
        self.expr_planners().get_or_insert_default().push(Arc::new(JsonOperators));
        self.file_formats().get_or_insert_default().extend(StoredAs::all(&registry));
        let planner = CopyPlanner(self.query_planner().take());
        self = self.with_query_planner(Arc::new(planner)).with_optimizer_rule(Arc::new(NestedFieldsRule));
        let installed = Installed::new(registry, config.scratch.clone());
        let session_config = self.config().get_or_insert_default();
        session_config.set_extension(Arc::new(installed));
        if session_config.options().extensions.get::<Settings>().is_none() {
            session_config.options_mut().extensions.insert(Settings::default());
        }
        if !shuffles {
            return Ok(self);
        }
        let wants_writes = manager.is_some() || config.forced_writer.is_some();
        let exchange_bytes = exchange_bytes.unwrap_or(if wants_writes { 0 } else { DEFAULT_EXCHANGE_BYTES });
        JoinOrderRule::install(self.physical_optimizers().get_or_insert_default());
        let manager = match manager {
            Some(manager) => manager,
            None => Arc::new(SortShuffleManager::new(config).map_err(to_engine)?),
        };
        Ok(self.with_physical_optimizer_rule(Arc::new(ShuffleRule {
            shuffles: Shuffles::new(manager),
            exchange_bytes,
        })))
    }
}

impl WithOverhand for SessionContext {
    fn with_overhand(self, overhand: impl Into<Overhand>) -> Result<Self> {
        Ok(Self::new_with_state(self.into_state_builder().with_overhand(overhand)?.build()))
    }
}

/// Registers Overhand's tables in a [`SessionContext`].
#[async_trait]
pub trait SessionContextExt: private::Sealed {
    /// Opens a file, folder, glob or URL as the table `name`, which `INSERT` can write to as well.
    async fn register_input(
        &self,
        name: impl Into<TableReference> + Send,
        input: impl Into<Input> + Send,
    ) -> Result<()>;

    /// Registers a table that is already open, such as a connector of your own.
    fn register_source(&self, name: impl Into<TableReference>, table: Table) -> Result<()>;

    /// Opens a folder that files arrive in, or a URL such as `kafka://`, under this session's memory pool.
    async fn open_stream(&self, input: impl Into<Input> + Send) -> Result<Stream>;

    /// Registers a stream as the table `name`. A query on it runs by
    /// [`write_stream`](crate::DataFrameExt::write_stream).
    fn register_stream(&self, name: impl Into<TableReference>, stream: Stream) -> Result<()>;
}

#[async_trait]
impl SessionContextExt for SessionContext {
    async fn register_input(
        &self,
        name: impl Into<TableReference> + Send,
        input: impl Into<Input> + Send,
    ) -> Result<()> {
        let installed = Installed::of(&self.copied_config())?;
        let input = drawing_on(&self.runtime_env().memory_pool, input.into());
        let table = OverhandTable::open(&installed.registry, input).await?;
        self.register_table(name, Arc::new(table)).map(drop)
    }

    fn register_source(&self, name: impl Into<TableReference>, table: Table) -> Result<()> {
        self.register_table(name, Arc::new(OverhandTable::new(table))).map(drop)
    }

    async fn open_stream(&self, input: impl Into<Input> + Send) -> Result<Stream> {
        let (installed, pool) =
            (Installed::of(&self.copied_config())?, self.runtime_env().memory_pool.clone());
        Stream::open(&installed.registry, drawing_on(&pool, input.into())).await.map_err(to_engine)
    }

    fn register_stream(&self, name: impl Into<TableReference>, stream: Stream) -> Result<()> {
        self.register_table(name, Arc::new(StreamTable(stream))).map(drop)
    }
}
