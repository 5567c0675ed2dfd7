//! Byte ranges of other executors' files, from Ballista's own Flight server.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use arrow_flight::flight_service_client::FlightServiceClient;
use ballista_core::serde::protobuf;
use ballista_core::serde::scheduler::{Action, ByteRange, PartitionLocation, ShuffleFileKind};
use ballista_core::utils::{GrpcClientConfig, create_grpc_client_endpoint};
use overhand_sdk::bytes::Bytes;
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::{Error, ErrorKind, Result};
use prost::Message;
use tokio::runtime::Handle;
use tonic::transport::Channel;
use tonic::{Code, Status};

/// A failed fetch runs a whole stage again, so a broken connection gets another chance after each of these.
const PAUSES: [Duration; 2] = [Duration::from_millis(50), Duration::from_millis(500)];

#[derive(Debug)]
pub(super) struct Transport {
    /// Tasks run on threads that compute, which would hold connections up.
    runtime: Option<Handle>,
    /// By executor.
    channels: Mutex<HashMap<String, Channel>>,
}

impl Transport {
    pub(super) fn new() -> Self {
        Self { runtime: Handle::try_current().ok(), channels: Mutex::default() }
    }

    fn channels(&self) -> MutexGuard<'_, HashMap<String, Channel>> {
        self.channels.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn channel(&self, location: &PartitionLocation, config: &GrpcClientConfig) -> Result<Channel> {
        let (executor, mut channels) = (&location.executor_meta, self.channels());
        if let Some(open) = channels.get(&executor.id) {
            return Ok(open.clone());
        }
        let endpoint =
            create_grpc_client_endpoint(format!("http://{}:{}", executor.host, executor.port), Some(config));
        let _within = self.runtime.as_ref().map(Handle::enter);
        Ok(channels
            .entry(executor.id.clone())
            .or_insert(endpoint.map_err(Error::external)?.connect_lazy())
            .clone())
    }

    /// Those bytes of the location's data or index, as far as it reaches.
    pub(super) async fn read(
        &self,
        location: &PartitionLocation,
        file_kind: ShuffleFileKind,
        bytes: Range<u64>,
        config: &GrpcClientConfig,
    ) -> Result<Bytes> {
        let (executor, partition) = (&location.executor_meta, &location.partition_id);
        let action = Action::FetchPartition {
            job_id: partition.job_id.clone(),
            stage_id: partition.stage_id,
            partition_id: partition.partition_id,
            host: executor.host.clone(),
            port: executor.port,
            file_id: location.file_id,
            layout: location.layout(),
            file_kind,
            byte_ranges: vec![ByteRange { offset: bytes.start, length: bytes.end - bytes.start }],
        };
        let action: protobuf::Action = action.try_into().map_err(Error::external)?;
        let action = arrow_flight::Action::new("IO_BLOCK_TRANSPORT", action.encode_to_vec());
        let mut pauses = PAUSES.into_iter();
        loop {
            let status = match request(self.channel(location, config)?, action.clone()).await {
                Ok(bytes) => return Ok(bytes),
                Err(status) => status,
            };
            let is_passing = matches!(status.code(), Code::Unavailable | Code::Unknown | Code::Cancelled);
            if is_passing {
                self.channels().remove(&executor.id);
            }
            match pauses.next().filter(|_| is_passing) {
                Some(pause) => tokio::time::sleep(pause).await,
                None => {
                    return Err(Error::new(
                        ErrorKind::Io,
                        format!("{}:{}: {}", executor.host, executor.port, status.message()),
                    ));
                }
            }
        }
    }
}

async fn request(channel: Channel, action: arrow_flight::Action) -> Result<Bytes, Status> {
    let answer = FlightServiceClient::new(channel).do_action(action).await?.into_inner();
    let mut chunks: Vec<Bytes> = answer.map_ok(|chunk| chunk.body).try_collect().await?;
    Ok(if chunks.len() == 1 { chunks.swap_remove(0) } else { chunks.concat().into() })
}
