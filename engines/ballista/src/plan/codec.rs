//! Our tables and nodes as bytes. All others are left to Ballista's codecs.

use std::any::Any;
use std::sync::Arc;

use ballista_core::serde::{BallistaLogicalExtensionCodec, BallistaPhysicalExtensionCodec};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::{DFSchema, TableReference, exec_datafusion_err, exec_err};
use datafusion::datasource::file_format::FileFormatFactory;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{
    AggregateUDF, Extension, LogicalPlan, ScalarUDF, UserDefinedLogicalNode, WindowUDF,
};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::logical_plan::from_proto::parse_expr;
use datafusion_proto::logical_plan::to_proto::serialize_exprs;
use datafusion_proto::logical_plan::{AsLogicalPlan, LogicalExtensionCodec};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use datafusion_proto::protobuf::{self, LogicalPlanNode};
use overhand_datafusion::OverhandTable;
use overhand_datafusion::internal::{
    ExactAggregate, ExactFunction, Marker, Sessions, StageExec, StreamTable, WindowFunction, json_function,
    to_engine,
};
use overhand_sdk::{Error, Registry};
use prost::Message;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::address::Columns;
use super::inner::InnerStageExec;
use super::kept::KeptSource;
use super::maps::MapsExec;
use super::scan::{Reading, SplitScanExec};
use super::stage::StageNode;
use super::step::{Assignment, Step, StepExec, StepNode};
use super::stream::Outline;
use super::tables::{ScheduledTable, TableSpec, Tables};
use super::window::FixedWindow;
use super::write::WriteSpec;
use crate::blocks::Fetcher;

/// No protocol buffer starts with a zero.
const OURS: &[u8] = b"\0overhand ";
/// A list of maps goes to every task, so it is no JSON.
const MAPS: &[u8] = b"\0maps ";
/// Splits, blocks and hashes are only known to agree within one version.
const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " ");

#[derive(Serialize, Deserialize)]
enum Node {
    Scan(Box<Reading>),
    Stage(Box<WriteSpec>),
    InnerStage,
    Step(Step, Columns),
}

#[derive(Serialize, Deserialize)]
enum LogicalNode {
    Stage(Box<WriteSpec>),
    /// With its columns, as a protocol buffer.
    Step(Step, Vec<Assignment>, Vec<u8>),
    /// Each expression is a protocol buffer.
    StreamMarker(Vec<Vec<u8>>),
}

#[derive(Serialize, Deserialize)]
enum Provider {
    Table(TableSpec),
    Stream(Outline),
}

fn external(error: impl std::error::Error + Send + Sync + 'static) -> DataFusionError {
    to_engine(Error::external(error))
}

fn encode(message: &impl Serialize, out: &mut Vec<u8>) -> Result<()> {
    out.extend([OURS, VERSION.as_bytes()].concat());
    serde_json::to_writer(out, message).map_err(external)
}

/// `None` if the bytes are not ours.
fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<Option<T>> {
    match bytes.strip_prefix(OURS).map(|rest| rest.strip_prefix(VERSION.as_bytes())) {
        None => Ok(None),
        Some(None) => {
            exec_err!("the plan is from another version of Overhand: run {VERSION}in every process")
        }
        Some(Some(json)) => serde_json::from_slice(json).map_err(external),
    }
}

/// By its name alone, it would arrive as DataFusion's own.
fn is_exact(function: &AggregateUDF) -> bool {
    (&**function.inner() as &dyn Any).is::<ExactAggregate>()
}

fn only<T: Clone>(inputs: &[T]) -> Result<T> {
    inputs.first().cloned().ok_or_else(|| exec_datafusion_err!("a node of the plan has lost its input"))
}

#[derive(Debug)]
pub(crate) struct Codec {
    tables: Arc<Tables>,
    logical: BallistaLogicalExtensionCodec,
    physical: BallistaPhysicalExtensionCodec,
}

impl Codec {
    pub(crate) fn new(registry: &Registry, fetcher: Arc<Fetcher>) -> Arc<Self> {
        let registry =
            registry.clone().with(overhand_shuffle::Checkpoints::new(registry)).with(KeptSource(fetcher));
        Arc::new(Self {
            tables: Tables::new(registry).into(),
            logical: Default::default(),
            physical: Default::default(),
        })
    }

    /// With the sources of checkpoints and persisted frames, which every process has.
    pub(crate) fn registry(&self) -> &Registry {
        &self.tables.registry
    }

    pub(crate) fn encode_plan(&self, plan: &LogicalPlan) -> Result<Vec<u8>> {
        Ok(LogicalPlanNode::try_from_logical_plan(plan, self)?.encode_to_vec())
    }

    pub(crate) fn decode_plan(&self, bytes: &[u8], context: &TaskContext) -> Result<LogicalPlan> {
        <LogicalPlanNode as AsLogicalPlan>::try_decode(bytes)?.try_into_logical_plan(context, self)
    }
}

impl LogicalExtensionCodec for Codec {
    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        ExactFunction::named(name)
            .or_else(|| WindowFunction::named(name))
            .or_else(|| json_function(name))
            .map_or_else(|| self.logical.try_decode_udf(name, bytes), Ok)
    }

    fn try_decode_udwf(&self, name: &str, bytes: &[u8]) -> Result<Arc<WindowUDF>> {
        Sessions::named(name).map_or_else(|| self.logical.try_decode_udwf(name, bytes), Ok)
    }

    fn try_decode_udaf(&self, name: &str, bytes: &[u8]) -> Result<Arc<AggregateUDF>> {
        let exact = ExactAggregate::named(name).filter(|_| bytes.starts_with(OURS));
        exact.map_or_else(|| self.logical.try_decode_udaf(name, bytes), Ok)
    }

    fn try_encode_udaf(&self, function: &AggregateUDF, out: &mut Vec<u8>) -> Result<()> {
        if is_exact(function) { encode(&(), out) } else { self.logical.try_encode_udaf(function, out) }
    }

    fn try_decode(&self, bytes: &[u8], inputs: &[LogicalPlan], context: &TaskContext) -> Result<Extension> {
        let node: Arc<dyn UserDefinedLogicalNode> = match decode(bytes)? {
            Some(LogicalNode::Stage(write)) => Arc::new(StageNode { write: *write, input: only(inputs)? }),
            Some(LogicalNode::Step(step, assignments, columns)) => {
                let schema =
                    DFSchema::try_from(&protobuf::DfSchema::decode(&*columns).map_err(external)?)?.into();
                Arc::new(StepNode { step, assignments, schema, inputs: inputs.to_vec() })
            }
            Some(LogicalNode::StreamMarker(keys)) => {
                let key = |bytes: &Vec<u8>| {
                    Ok(parse_expr(&Message::decode(&**bytes).map_err(external)?, context, self)?)
                };
                Arc::new(Marker {
                    input: only(inputs)?,
                    distinct_on: keys.iter().map(key).collect::<Result<_>>()?,
                })
            }
            None => return self.logical.try_decode(bytes, inputs, context),
        };
        Ok(Extension { node })
    }

    fn try_encode(&self, extension: &Extension, out: &mut Vec<u8>) -> Result<()> {
        let node = extension.node.as_any();
        if let Some(stage) = node.downcast_ref::<StageNode>() {
            encode(&LogicalNode::Stage(stage.write.clone().into()), out)
        } else if let Some(StepNode { step, assignments, schema, .. }) = node.downcast_ref() {
            let columns = protobuf::DfSchema::try_from(schema)?.encode_to_vec();
            encode(&LogicalNode::Step(step.clone(), assignments.clone(), columns), out)
        } else if let Some(marker) = node.downcast_ref::<Marker>() {
            let keys = serialize_exprs(&marker.distinct_on, self)?;
            encode(&LogicalNode::StreamMarker(keys.iter().map(Message::encode_to_vec).collect()), out)
        } else {
            self.logical.try_encode(extension, out)
        }
    }

    fn try_decode_table_provider(
        &self,
        bytes: &[u8],
        name: &TableReference,
        schema: SchemaRef,
        context: &TaskContext,
    ) -> Result<Arc<dyn TableProvider>> {
        match decode(bytes)? {
            Some(Provider::Stream(outline)) => Ok(Arc::new(outline.to_table().map_err(to_engine)?)),
            Some(Provider::Table(spec)) => {
                Ok(Arc::new(ScheduledTable { spec, schema, tables: self.tables.clone() }))
            }
            None => self.logical.try_decode_table_provider(bytes, name, schema, context),
        }
    }

    fn try_encode_table_provider(
        &self,
        name: &TableReference,
        table: Arc<dyn TableProvider>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        if let Some(ours) = table.downcast_ref::<OverhandTable>() {
            encode(&Provider::Table(TableSpec::of(ours, self.registry()).map_err(to_engine)?), out)
        } else if let Some(StreamTable(stream)) = table.downcast_ref() {
            encode(&Provider::Stream(Outline::of(stream).map_err(to_engine)?), out)
        } else {
            self.logical.try_encode_table_provider(name, table, out)
        }
    }

    fn try_decode_file_format(
        &self,
        bytes: &[u8],
        context: &TaskContext,
    ) -> Result<Arc<dyn FileFormatFactory>> {
        self.logical.try_decode_file_format(bytes, context)
    }

    fn try_encode_file_format(&self, out: &mut Vec<u8>, format: Arc<dyn FileFormatFactory>) -> Result<()> {
        self.logical.try_encode_file_format(out, format)
    }
}

impl PhysicalExtensionCodec for Codec {
    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        ExactFunction::named(name)
            .or_else(|| WindowFunction::named(name))
            .or_else(|| json_function(name))
            .map_or_else(|| self.physical.try_decode_udf(name, bytes), Ok)
    }

    fn try_decode_udaf(&self, name: &str, bytes: &[u8]) -> Result<Arc<AggregateUDF>> {
        let exact = ExactAggregate::named(name).filter(|_| bytes.starts_with(OURS));
        exact.map_or_else(|| self.physical.try_decode_udaf(name, bytes), Ok)
    }

    fn try_encode_udaf(&self, function: &AggregateUDF, out: &mut Vec<u8>) -> Result<()> {
        if is_exact(function) { encode(&(), out) } else { self.physical.try_encode_udaf(function, out) }
    }

    fn try_decode_udwf(&self, name: &str, bytes: &[u8]) -> Result<Arc<WindowUDF>> {
        match decode(bytes)? {
            Some(ignores_nulls) => FixedWindow::named(name, ignores_nulls),
            None => Sessions::named(name).map_or_else(|| self.physical.try_decode_udwf(name, bytes), Ok),
        }
    }

    fn try_encode_udwf(&self, function: &WindowUDF, out: &mut Vec<u8>) -> Result<()> {
        match (&**function.inner() as &dyn Any).downcast_ref::<FixedWindow>() {
            Some(fixed) => encode(&fixed.ignores_nulls, out),
            None => self.physical.try_encode_udwf(function, out),
        }
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if let Some(maps) = bytes.strip_prefix(MAPS) {
            return Ok(Arc::new(MapsExec::decode(maps, only(inputs)?)?));
        }
        match decode(bytes)? {
            Some(Node::Scan(reading)) => {
                Ok(Arc::new(SplitScanExec::new(*reading, only(inputs)?, self.tables.clone())?))
            }
            Some(Node::Stage(write)) => Ok(Arc::new(StageExec::optimized(
                only(inputs)?,
                write.destination(self.registry(), context)?,
            ))),
            Some(Node::InnerStage) => Ok(InnerStageExec::over(only(inputs)?)),
            Some(Node::Step(step, columns)) => {
                Ok(Arc::new(StepExec::new(step, &columns.schema().map_err(to_engine)?, inputs.to_vec())?))
            }
            None => self.physical.try_decode(bytes, inputs, context, converter),
        }
    }

    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        out: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        if let Some(scan) = node.downcast_ref::<SplitScanExec>() {
            encode(&Node::Scan(scan.reading.clone().into()), out)
        } else if let Some(stage) = node.downcast_ref::<StageExec>() {
            encode(&Node::Stage(WriteSpec::of(stage.destination())?.into()), out)
        } else if let Some(own) = node.downcast_ref::<StepExec>() {
            encode(&Node::Step(own.step.clone(), Columns::new(&node.schema()).map_err(to_engine)?), out)
        } else if let Some(own) = node.downcast_ref::<MapsExec>() {
            out.extend(MAPS);
            own.maps.encode(out).map_err(external)
        } else if node.is::<InnerStageExec>() {
            encode(&Node::InnerStage, out)
        } else {
            self.physical.try_encode(node, out, converter)
        }
    }
}
