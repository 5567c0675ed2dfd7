//! What a frame does differently on a cluster.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::prelude::DataFrame;
use overhand_datafusion::internal::{Remote, RemoteStream, to_engine};
use overhand_sdk::Error;

use super::kept::KeptFrame;
use super::portable::{is_for_cluster, portable};
use super::stream::ClusterStream;
use super::submit::Connection;
use crate::plan::{Assignment, Step, StepNode};

/// Each task is told of all the others.
const MAX_BARRIER_TASKS: usize = 1 << 16;

pub(super) struct OnCluster(pub(super) Arc<Connection>);

impl Remote for OnCluster {
    fn persist(&self, frame: &DataFrame) -> Result<Option<DataFrame>> {
        let (state, plan) = frame.clone().into_parts();
        let plan = state.optimize(&plan)?;
        if !is_for_cluster(&plan, &self.0.codec)? {
            return Ok(None);
        }
        let plan = portable(&plan, self.0.codec.registry())?;
        KeptFrame::over(state, self.0.clone(), plan, "persist, on a cluster".into()).map(Some)
    }

    fn stream(&self, state: &SessionState) -> Box<dyn RemoteStream> {
        Box::new(ClusterStream::new(self.0.clone(), state))
    }
}

mod private {
    pub trait Sealed {}

    impl Sealed for datafusion::prelude::DataFrame {}
}

/// Barrier stages, for a frame of a session that is connected to a cluster.
pub trait ClusterFrameExt: private::Sealed {
    /// Deals the rows evenly to so many `tasks`, which all run the function called `name` at once. The executors'
    /// binary [registers](crate::ClusterNode::barrier_function) that, and it gives rows of `schema`.
    ///
    /// The first query runs it, and the executors keep its rows as they do a persisted frame's. If a task fails,
    /// all start over, unless its error is an invalid argument.
    fn map_barrier(self, name: &str, tasks: usize, schema: SchemaRef) -> Result<DataFrame>;
}

impl ClusterFrameExt for DataFrame {
    fn map_barrier(self, name: &str, tasks: usize, schema: SchemaRef) -> Result<DataFrame> {
        let refuse = |why: String, cure: &str| to_engine(Error::invalid_argument(why).with_hint(cure));
        let (state, plan) = self.into_parts();
        let connection = state.config().get_extension::<Connection>().ok_or_else(|| {
            refuse(
                "this frame's session has no cluster".into(),
                "make it with `connect`, or use `Dataset::map_barrier`",
            )
        })?;
        if !(1..=MAX_BARRIER_TASKS).contains(&tasks) {
            return Err(refuse(format!("a barrier stage cannot have {tasks} tasks"), "ask for 1 to 65,536"));
        }
        let input = portable(&state.optimize(&plan)?, connection.codec.registry())?;
        let stage = StepNode {
            step: Step::Barrier { function: name.to_owned() },
            assignments: (0..tasks)
                .map(|index| Assignment { text: index.to_string(), preferred: None })
                .collect(),
            schema: DFSchema::try_from(schema)?.into(),
            inputs: vec![StepNode::routing(Step::Deal { partitions: tasks }, input)?],
        };
        KeptFrame::over(
            state,
            connection,
            stage.into_plan(),
            format!("barrier function {name}, on a cluster"),
        )
    }
}
