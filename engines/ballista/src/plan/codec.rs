//! Our tables and nodes as bytes. All others are left to Ballista's codecs.

use std::any::Any;
use std::sync::Arc;

use ballista_core::serde::{BallistaLogicalExtensionCodec, BallistaPhysicalExtensionCodec};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::{TableReference, exec_datafusion_err, exec_err};
use datafusion::datasource::file_format::FileFormatFactory;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{AggregateUDF, Extension, LogicalPlan, ScalarUDF, WindowUDF};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::logical_plan::LogicalExtensionCodec;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use overhand_datafusion::OverhandTable;
use overhand_datafusion::internal::{
    ExactAggregate, ExactFunction, Sessions, StageExec, WindowFunction, to_engine,
};
use overhand_sdk::{Error, Registry};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::inner::InnerStageExec;
use super::scan::{Reading, SplitScanExec};
use super::stage::StageNode;
use super::tables::{ScheduledTable, TableSpec, Tables};
use super::window::FixedWindow;
use super::write::WriteSpec;

/// No protocol buffer starts with a zero.
const OURS: &[u8] = b"\0overhand ";
/// Splits, blocks and hashes are only known to agree within one version.
const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " ");

#[derive(Serialize, Deserialize)]
enum Node {
    Scan(Box<Reading>),
    Stage(Box<WriteSpec>),
    InnerStage,
}

fn encode(message: &impl Serialize, out: &mut Vec<u8>) -> Result<()> {
    out.extend([OURS, VERSION.as_bytes()].concat());
    serde_json::to_writer(out, message).map_err(|error| to_engine(Error::external(error)))
}

/// `None` if the bytes are not ours.
fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<Option<T>> {
    match bytes.strip_prefix(OURS).map(|rest| rest.strip_prefix(VERSION.as_bytes())) {
        None => Ok(None),
        Some(None) => {
            exec_err!("the plan is from another version of Overhand: run {VERSION}in every process")
        }
        Some(Some(json)) => serde_json::from_slice(json).map_err(|error| to_engine(Error::external(error))),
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
    pub(crate) fn new(registry: &Registry) -> Arc<Self> {
        let registry = registry.clone().with(overhand_shuffle::Checkpoints::new(registry));
        Arc::new(Self {
            tables: Tables::new(registry).into(),
            logical: Default::default(),
            physical: Default::default(),
        })
    }

    /// With the source of checkpoints, which every process has.
    pub(crate) fn registry(&self) -> &Registry {
        &self.tables.registry
    }
}

impl LogicalExtensionCodec for Codec {
    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        ExactFunction::named(name)
            .or_else(|| WindowFunction::named(name))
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
        match decode(bytes)? {
            Some(write) => Ok(Extension { node: Arc::new(StageNode { write, input: only(inputs)? }) }),
            None => self.logical.try_decode(bytes, inputs, context),
        }
    }

    fn try_encode(&self, extension: &Extension, out: &mut Vec<u8>) -> Result<()> {
        match extension.node.as_any().downcast_ref::<StageNode>() {
            Some(stage) => encode(&stage.write, out),
            None => self.logical.try_encode(extension, out),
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
            Some(spec) => Ok(Arc::new(ScheduledTable { spec, schema, tables: self.tables.clone() })),
            None => self.logical.try_decode_table_provider(bytes, name, schema, context),
        }
    }

    fn try_encode_table_provider(
        &self,
        name: &TableReference,
        table: Arc<dyn TableProvider>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        match table.downcast_ref::<OverhandTable>() {
            Some(ours) => encode(&TableSpec::of(ours, self.registry()).map_err(to_engine)?, out),
            None => self.logical.try_encode_table_provider(name, table, out),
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
        match decode(bytes)? {
            Some(Node::Scan(reading)) => {
                Ok(Arc::new(SplitScanExec::new(*reading, only(inputs)?, self.tables.clone())?))
            }
            Some(Node::Stage(write)) => Ok(Arc::new(StageExec::optimized(
                only(inputs)?,
                write.destination(self.registry(), context)?,
            ))),
            Some(Node::InnerStage) => Ok(InnerStageExec::over(only(inputs)?)),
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
        } else if node.is::<InnerStageExec>() {
            encode(&Node::InnerStage, out)
        } else {
            self.physical.try_encode(node, out, converter)
        }
    }
}
