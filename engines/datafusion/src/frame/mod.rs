//! What Overhand adds to a `DataFrame`.

mod table;

use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::UInt64Type;
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{LogicalPlanBuilder, UNNAMED_TABLE};
use datafusion::prelude::DataFrame;
use overhand_sdk::{Input, Output, SaveMode, Table, async_trait};
use overhand_shuffle::{Place, StorageLevel};
use overhand_streaming::{StreamOptions, StreamOutput, StreamReport};

use crate::OverhandTable;
use crate::error::to_engine;
use crate::installed::{Installed, private};
use crate::stream::RemoteStream;
use crate::types::check_names;

/// What a session that is connected to a cluster does there. It is an extension of the session, in a box.
pub trait Remote: Send + Sync {
    /// `frame`, kept on the executors. `None` if it is computed in this process.
    fn persist(&self, frame: &DataFrame) -> Result<Option<DataFrame>>;

    /// What runs the batches of a new streaming query.
    fn stream(&self, state: &SessionState) -> Box<dyn RemoteStream>;
}

fn remote_of(state: &SessionState) -> Option<Arc<Box<dyn Remote>>> {
    state.config().get_extension()
}

/// Persist, checkpoint, two-phase writes and streaming on a [`DataFrame`].
#[async_trait]
pub trait DataFrameExt: private::Sealed {
    /// Keeps each partition once a query has computed it, until the returned frame and all that are
    /// made from it are dropped. What is lost or pushed out of memory is computed again.
    /// A cluster keeps them in its executors' files, whatever the level.
    fn persist(self, level: StorageLevel) -> Result<DataFrame>;

    /// Computes the rows now, commits them to the folder or URL `place` in place of any checkpoint
    /// there, and returns a frame that reads them. Other processes open it as the format `checkpoint`.
    async fn checkpoint(self, place: impl Into<Place> + Send) -> Result<DataFrame>;

    /// Writes the rows through a sink of the registry: all of them or none. Returns how many, which is 0
    /// if the mode or the id left the output as it was.
    async fn write_to(self, output: impl Into<Output> + Send) -> Result<u64>;

    /// Runs a query on streams in micro-batches, until it ends, is stopped or fails. Dropping the future is as
    /// safe as a kill. What cannot run on a stream is refused at once.
    async fn write_stream(
        self,
        output: impl Into<StreamOutput> + Send,
        options: StreamOptions,
    ) -> Result<StreamReport>;

    /// The rows as an Overhand table, for a `Dataset` or any other reader. Each read runs the query.
    fn into_source(self) -> Table;
}

fn frame_of(state: SessionState, table: OverhandTable) -> Result<DataFrame> {
    let scan = LogicalPlanBuilder::scan(UNNAMED_TABLE, provider_as_source(Arc::new(table)), None)?;
    Ok(DataFrame::new(state, scan.build()?))
}

#[async_trait]
impl DataFrameExt for DataFrame {
    fn persist(self, level: StorageLevel) -> Result<DataFrame> {
        check_names(self.schema().as_arrow())?;
        let (state, _) = self.clone().into_parts();
        if let Some(kept) = remote_of(&state).map(|remote| remote.persist(&self)).transpose()?.flatten() {
            return Ok(kept);
        }
        let dataset = Installed::of(state.config())?.session(&state)?.table(self.into_source());
        frame_of(state, OverhandTable::new(dataset.persist(level).map_err(to_engine)?.into_table()))
    }

    async fn checkpoint(self, place: impl Into<Place> + Send) -> Result<DataFrame> {
        const FORMAT: &str = "checkpoint";
        let (place, (state, _)): (Place, _) = (place.into(), self.clone().into_parts());
        let (mut output, mut input) = (Output::new(place.location.clone()), Input::new(place.location));
        (output.options, input.options) = (place.options.clone(), place.options);
        self.write_to(output.format(FORMAT).mode(SaveMode::Overwrite)).await?;
        let table =
            OverhandTable::open(&Installed::of(state.config())?.registry, input.format(FORMAT)).await?;
        frame_of(state, table)
    }

    async fn write_to(self, output: impl Into<Output> + Send) -> Result<u64> {
        check_names(self.schema().as_arrow())?;
        let (state, rows) = self.into_parts();
        let target = OverhandTable::target(
            &Installed::of(state.config())?.registry,
            output.into(),
            None,
            rows.schema().inner(),
        );
        let insert = LogicalPlanBuilder::insert_into(
            rows,
            UNNAMED_TABLE,
            provider_as_source(Arc::new(target)),
            InsertOp::Append,
        )?;
        let counts = DataFrame::new(state, insert.build()?).collect().await?;
        Ok(counts.iter().flat_map(|batch| batch.column(0).as_primitive::<UInt64Type>().values()).sum())
    }

    async fn write_stream(
        self,
        output: impl Into<StreamOutput> + Send,
        options: StreamOptions,
    ) -> Result<StreamReport> {
        check_names(self.schema().as_arrow())?;
        let (state, plan) = self.into_parts();
        let remote = remote_of(&state).map(|remote| remote.stream(&state));
        crate::stream::run(state, plan, output.into(), options, remote).await
    }

    fn into_source(self) -> Table {
        Table::new(table::FrameTable::new(self))
    }
}
