//! Finding a reader's blocks: in this executor's files, or in another's.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use ballista_core::execution_plans::sort_shuffle::get_index_path;
use ballista_core::extension::SessionConfigExt;
use ballista_core::serde::protobuf::PartitionStats;
use ballista_core::serde::scheduler::{PartitionLocation, ShuffleFileKind};
use ballista_core::utils::GrpcClientConfig;
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder};
use datafusion::prelude::SessionConfig;
use overhand_datafusion::internal::from_engine;
use overhand_sdk::bytes::Bytes;
use overhand_sdk::{Error, Result};

use super::{Node, extent};

/// An index is a big-endian offset for each partition, and one more.
const ENTRY_LEN: u64 = 8;

/// How one partition of a reader gets at files.
#[derive(Debug)]
pub(super) struct Files {
    node: Arc<Node>,
    grpc: GrpcClientConfig,
    always_remote: bool,
    local_bytes: Count,
    remote_bytes: Count,
    requests: Count,
}

impl Files {
    pub(super) fn new(
        node: Arc<Node>,
        config: &SessionConfig,
        metrics: &ExecutionPlanMetricsSet,
        partition: usize,
    ) -> Self {
        let counter = |name| MetricBuilder::new(metrics).counter(name, partition);
        Self {
            node,
            grpc: GrpcClientConfig::from(&config.ballista_config()),
            always_remote: config.ballista_shuffle_reader_force_remote_read(),
            local_bytes: counter("shuffle_local_bytes_read"),
            remote_bytes: counter("shuffle_remote_bytes_read"),
            requests: counter("shuffle_requests"),
        }
    }

    fn is_remote(&self, location: &PartitionLocation) -> bool {
        self.always_remote || location.executor_meta.id != self.node.executor_id
    }

    pub(super) async fn read(
        &self,
        location: &PartitionLocation,
        kind: ShuffleFileKind,
        bytes: Range<u64>,
    ) -> Result<Bytes> {
        let len = (bytes.end - bytes.start) as usize;
        if self.is_remote(location) {
            self.requests.add(1);
            self.remote_bytes.add(len);
            return self.node.transport.read(location, kind, bytes, &self.grpc).await;
        }
        self.local_bytes.add(len);
        let data = location.path(&self.node.work_dir).map_err(from_engine)?;
        let (path, mut buffer) =
            (if kind == ShuffleFileKind::Index { get_index_path(&data) } else { data }, vec![0; len]);
        let read = File::open(&path).and_then(|file| file.read_exact_at(&mut buffer, bytes.start));
        read.map(|()| buffer.into()).map_err(|error| Error::from(error).at(path.display()))
    }

    /// The bytes of its data file that hold the block at `location`.
    pub(super) async fn locate(&self, location: &PartitionLocation) -> Result<Range<u64>> {
        let told = extent::unpack(Into::<PartitionStats>::into(location.partition_stats).num_batches);
        if let Some(bytes) = told.filter(|_| self.is_remote(location)) {
            return Ok(bytes);
        }
        let first = location.partition_id.partition_id as u64 * ENTRY_LEN;
        let entries = self.read(location, ShuffleFileKind::Index, first..first + 2 * ENTRY_LEN).await?;
        let bytes = match entries.as_chunks() {
            ([start, end], []) => u64::from_be_bytes(*start)..u64::from_be_bytes(*end),
            _ => return Err(Error::invalid_data("its index is too short")),
        };
        if bytes.is_empty() { Err(Error::invalid_data("its index gives it no bytes")) } else { Ok(bytes) }
    }
}
