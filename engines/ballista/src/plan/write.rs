//! A write, as it travels from the client to the scheduler and the executors.

use std::sync::Arc;

use ballista_core::serde::BallistaLogicalExtensionCodec;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion_proto::logical_plan::LogicalExtensionCodec;
use overhand_datafusion::internal::{CopyFormat, CopyLayout, Destination, Encoding, to_engine};
use overhand_sdk::{JobId, Output, Registry, SaveMode, SortKey, WriteJob};
use serde::{Deserialize, Serialize};

use super::address::{Columns, TableAddress};

/// How to join a write.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct WriteSpec {
    pub(super) place: TableAddress,
    partition_by: Vec<String>,
    clustering: Vec<String>,
    job: JobId,
    may_repeat: bool,
    is_atomic: bool,
    mode: SaveMode,
    key: Vec<String>,
    columns: Columns,
    /// The order of all rows: each column, and whether it is descending and has nulls first.
    sorted_by: Vec<(String, bool, bool)>,
    /// For a `COPY` in one of DataFusion's formats, with that format as Ballista encodes it.
    copy: Option<(CopyLayout, Vec<u8>)>,
}

impl WriteSpec {
    pub(super) fn of(destination: &Destination) -> Result<Self> {
        let Destination { output, job, clustering, copy, .. } = destination;
        let source = destination.source().map_err(to_engine)?;
        let encode = |copy: &CopyFormat| -> Result<_> {
            let mut bytes = Vec::new();
            BallistaLogicalExtensionCodec::default()
                .try_encode_file_format(&mut bytes, copy.encoding.factory())?;
            Ok((copy.layout.clone(), bytes))
        };
        let sorted_by = job.ordering.iter().filter(|_| job.is_sorted);
        Ok(Self {
            place: TableAddress::new(&*source, [&output.location].into_iter(), &output.options)
                .map_err(to_engine)?,
            partition_by: output.partition_by.clone(),
            clustering: clustering.clone(),
            job: job.id,
            may_repeat: job.may_repeat,
            is_atomic: destination.is_atomic,
            mode: job.mode,
            key: job.key.clone(),
            columns: Columns::new(&job.schema).map_err(to_engine)?,
            sorted_by: sorted_by.map(|key| (key.column.clone(), key.descending, key.nulls_first)).collect(),
            copy: copy.as_deref().map(encode).transpose()?,
        })
    }

    pub(super) fn destination(&self, registry: &Registry, context: &TaskContext) -> Result<Destination> {
        let mut output = Output::new(self.place.first())
            .format(&self.place.format)
            .mode(self.mode)
            .partition_by(&self.partition_by);
        (output.options, output.key) = (self.place.options(), self.key.clone());
        output.id = self.may_repeat.then_some(self.job);
        let mut job = WriteJob::to(&output, self.columns.schema().map_err(to_engine)?);
        let key = |(column, descending, nulls_first): &(String, bool, bool)| {
            if *descending { SortKey::desc(column) } else { SortKey::asc(column) }
                .with_nulls_first(*nulls_first)
        };
        (job.id, job.is_sorted) = (self.job, !self.sorted_by.is_empty());
        job.ordering = self.sorted_by.iter().map(key).collect();
        let mut destination = Destination::joining(registry, output, job, self.clustering.clone());
        destination.is_atomic = self.is_atomic;
        if let Some((layout, bytes)) = &self.copy {
            let factory = BallistaLogicalExtensionCodec::default().try_decode_file_format(bytes, context)?;
            let encoding = Encoding::of(&*factory)
                .ok_or_else(|| internal_datafusion_err!("a COPY has lost its format"))?;
            destination.copy = Some(Arc::new(CopyFormat { encoding, layout: layout.clone() }));
        }
        Ok(destination)
    }
}
