//! Getting all of a reader's blocks from one executor: from its files, in one request, or from the shuffle storage.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use arrow_flight::flight_service_client::FlightServiceClient;
use ballista_core::serde::protobuf;
use ballista_core::serde::scheduler::{Action, ByteRange, PartitionLocation, ShuffleFileKind, ShuffleLayout};
use ballista_core::utils::GrpcClientConfig;
use datafusion::physical_plan::metrics::Count;
use overhand_sdk::bytes::Bytes;
use overhand_sdk::futures::stream::{self, BoxStream};
use overhand_sdk::futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use overhand_sdk::{Error, ErrorKind, Folder, Registry, Result};
use overhand_shuffle::internal::lock;
use prost::Message;
use tokio::runtime::Handle;
use tonic::transport::Channel;
use tonic::{Code, Status};

use super::pieces::{Block, Piece, Pieces, Wanted};
use super::ranges::{ReadRange, pieces_by_range};
use super::storage::{folder_in, ranges_in};
use crate::net::{Tls, first_cause};
use crate::protocol::{Holder, StorageFolder};

/// The Flight action that asks for blocks.
pub(crate) const FETCH: &str = "overhand.fetch";
/// A failed fetch runs a whole stage again, so a broken connection gets another chance after each of these.
const PAUSES: [Duration; 2] = [Duration::from_millis(50), Duration::from_millis(500)];
/// How far one answer may run ahead of its reader.
const STREAM_WINDOW: u32 = 2 << 20;
/// The most that HTTP/2 allows. Answers that wait for their readers must not hold up the others.
const CONNECTION_WINDOW: u32 = i32::MAX as u32;
/// For so long after an executor has failed to answer, readers go straight to the shuffle storage.
const AVOIDED_FOR: Duration = Duration::from_secs(30);

/// The blocks that one reader wants from one executor.
#[derive(Debug, Clone)]
pub(crate) struct Share {
    pub(crate) holder: Holder,
    pub(crate) job: String,
    pub(crate) stage: usize,
    pub(crate) blocks: Vec<Block>,
}

impl Share {
    /// A writer of ours tells a block's place in its file as the count of batches, which Ballista does not use.
    pub(crate) fn at(location: &PartitionLocation) -> Self {
        let number = Into::<protobuf::PartitionStats>::into(location.partition_stats).num_batches as u32;
        Self {
            holder: (&location.executor_meta).into(),
            job: location.partition_id.job_id.to_string(),
            stage: location.partition_id.stage_id,
            blocks: vec![Block { file: location.file_id.unwrap_or_default(), number }],
        }
    }

    /// One for each executor among `shares`, which are of one stage.
    pub(crate) fn joined(shares: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut joined = HashMap::<String, Self>::new();
        for share in shares {
            match joined.get_mut(&share.holder.id) {
                Some(earlier) => earlier.blocks.extend(share.blocks),
                None => _ = joined.insert(share.holder.id.clone(), share),
            }
        }
        joined.into_values().collect()
    }
}

/// A process's connections to executors and to the shuffle storage.
pub(crate) struct Fetcher {
    tls: Tls,
    registry: Registry,
    /// On an executor, its id and its folder.
    local: Option<(String, PathBuf)>,
    /// Tasks run on threads that compute, which would hold connections up.
    runtime: Option<Handle>,
    channels: Mutex<HashMap<(String, u16), Channel>>,
    failed_at: Mutex<HashMap<String, Instant>>,
    storage: Mutex<Option<(StorageFolder, Arc<dyn Folder>)>>,
}

impl Fetcher {
    pub(crate) fn new(tls: Tls, registry: Registry, local: Option<(String, PathBuf)>) -> Arc<Self> {
        let (channels, failed_at, storage) = Default::default();
        Arc::new(Self {
            tls,
            registry,
            local,
            runtime: Handle::try_current().ok(),
            channels,
            failed_at,
            storage,
        })
    }

    pub(crate) fn storage(&self, named: &StorageFolder) -> Result<Arc<dyn Folder>> {
        let open = &mut *lock(&self.storage);
        match open.as_ref().filter(|(name, _)| name == named) {
            Some((_, folder)) => Ok(folder.clone()),
            None => Ok(open.insert((named.clone(), folder_in(named, &self.registry)?)).1.clone()),
        }
    }

    fn channel(&self, address: &(String, u16), config: &GrpcClientConfig) -> Result<Channel> {
        let mut channels = lock(&self.channels);
        if let Some(open) = channels.get(address) {
            return Ok(open.clone());
        }
        let endpoint = self.tls.endpoint(&address.0, address.1, config)?;
        let endpoint = endpoint
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW);
        let _within = self.runtime.as_ref().map(Handle::enter);
        Ok(channels.entry(address.clone()).or_insert(endpoint.connect_lazy()).clone())
    }

    /// The messages with which the executor at `address` answers. An error is retryable if the connection broke.
    pub(crate) fn call(
        self: &Arc<Self>,
        address: (String, u16),
        (action, body): (&str, Vec<u8>),
        config: &GrpcClientConfig,
    ) -> BoxStream<'static, Result<Bytes>> {
        let (own, action) = (self.clone(), arrow_flight::Action::new(action, body));
        let channel = match self.channel(&address, config) {
            Ok(channel) => channel,
            Err(error) => return stream::iter([Err(error)]).boxed(),
        };
        let answer = async move {
            let mut client = FlightServiceClient::new(channel).max_decoding_message_size(usize::MAX);
            client.do_action(action).await.map(tonic::Response::into_inner)
        };
        let failed = move |status: Status| {
            let is_broken =
                std::error::Error::source(&status).is_some() || status.code() == Code::Unavailable;
            if is_broken {
                lock(&own.channels).remove(&address);
            }
            let kind =
                if status.code() == Code::Unimplemented { ErrorKind::Unsupported } else { ErrorKind::Io };
            Error::new(kind, format!("{}:{}: {}", address.0, address.1, first_cause(&status)))
                .with_retryable(is_broken)
        };
        answer.try_flatten_stream().map_ok(|message| message.body).map_err(failed).boxed()
    }
}

impl std::fmt::Debug for Fetcher {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Fetcher").field("local", &self.local).finish_non_exhaustive()
    }
}

/// How one reader fetches.
#[derive(Debug, Clone)]
pub(crate) struct Fetching {
    fetcher: Arc<Fetcher>,
    storage: Option<StorageFolder>,
    pub(crate) grpc: GrpcClientConfig,
    pub(crate) always_remote: bool,
    /// Whether it asks for a message at a time. A merge has a reader for each map, and most of them wait.
    pub(crate) is_paced: bool,
    pub(crate) local_bytes: Count,
    pub(crate) remote_bytes: Count,
    pub(crate) stored_bytes: Count,
    pub(crate) requests: Count,
}

impl Fetching {
    pub(crate) fn new(fetcher: Arc<Fetcher>, storage: Option<StorageFolder>) -> Self {
        let (local_bytes, remote_bytes, stored_bytes, requests, grpc) = Default::default();
        let (always_remote, is_paced) = (false, false);
        Self {
            fetcher,
            storage,
            grpc,
            always_remote,
            is_paced,
            local_bytes,
            remote_bytes,
            stored_bytes,
            requests,
        }
    }
}

/// Where the next message comes from.
enum Route {
    Local(PathBuf),
    Executor,
    /// An executor with a Flight server of the user's own, which has only Ballista's actions.
    Ranges,
    Storage(Arc<dyn Folder>),
}

/// One share on its way. After a fault it goes on from the byte that it has reached.
pub(super) struct Transfer {
    fetching: Arc<Fetching>,
    pub(super) holder: Holder,
    pub(super) wanted: Wanted,
    route: Route,
    answer: Option<BoxStream<'static, Result<Pieces>>>,
    failures: usize,
}

impl Transfer {
    pub(super) fn new(fetching: Arc<Fetching>, Share { holder, job, stage, mut blocks }: Share) -> Self {
        blocks.reverse();
        let local = fetching
            .fetcher
            .local
            .as_ref()
            .filter(|(id, _)| id == holder.executor() && !fetching.always_remote);
        let route = local.map_or(Route::Executor, |(_, folder)| Route::Local(folder.clone()));
        let wanted = Wanted { job, stage: stage as u64, blocks, skip: 0, is_paced: fetching.is_paced };
        let mut own = Self { fetching, holder, wanted, route, answer: None, failures: 0 };
        let failed_at = lock(&own.fetching.fetcher.failed_at).get(&own.holder.id).copied();
        if failed_at.is_some_and(|time| time.elapsed() < AVOIDED_FOR) {
            // If the storage cannot be opened, the executor may yet answer.
            let _ = own.turn_to_storage();
        }
        own
    }

    /// The next pieces, each with its block. None are left at the end.
    pub(super) async fn next(&mut self) -> Result<Vec<(Block, Piece)>> {
        while !self.wanted.is_done() {
            match self.receive().await {
                Ok(Some(Pieces { all })) => {
                    let Fetching { local_bytes, remote_bytes, stored_bytes, .. } = &*self.fetching;
                    let counted = match self.route {
                        Route::Local(_) => local_bytes,
                        Route::Executor | Route::Ranges => remote_bytes,
                        Route::Storage(_) => stored_bytes,
                    };
                    counted.add(all.iter().map(|piece| piece.bytes.len()).sum());
                    return all.into_iter().map(|piece| Ok((self.wanted.advance(&piece)?, piece))).collect();
                }
                Ok(None) => {}
                Err(error) => self.recover(error).await?,
            }
        }
        Ok(Vec::new())
    }

    /// `None` where an answer has ended, and the rest takes another request.
    async fn receive(&mut self) -> Result<Option<Pieces>> {
        let (is_new, patience) =
            (self.answer.is_none(), Duration::from_secs(self.fetching.grpc.timeout_seconds));
        let mut answer = self.answer.take().unwrap_or_else(|| self.ask());
        let next = match self.route {
            Route::Executor | Route::Ranges => {
                tokio::time::timeout(patience, answer.try_next()).await.map_err(|_| {
                    Error::new(
                        ErrorKind::Io,
                        format!("{}:{} does not answer", self.holder.host, self.holder.port),
                    )
                })?
            }
            Route::Local(_) | Route::Storage(_) => answer.try_next().await,
        };
        match next?.filter(|pieces| !pieces.all.is_empty()) {
            None if is_new => Err(Error::invalid_data("no block came")),
            next => {
                self.answer = next.is_some().then_some(answer);
                Ok(next)
            }
        }
    }

    fn ask(&self) -> BoxStream<'static, Result<Pieces>> {
        let (Fetching { fetcher, grpc, requests, .. }, wanted) = (&*self.fetching, &self.wanted);
        match &self.route {
            Route::Local(folder) => {
                let (folder, mut rest) = (folder.clone(), wanted.clone());
                stream::repeat_with(move || rest.read_in(&folder)).boxed()
            }
            Route::Executor => {
                requests.add(1);
                let answer = fetcher.call(
                    (self.holder.host.clone(), self.holder.port),
                    (FETCH, wanted.encode_to_vec()),
                    grpc,
                );
                answer.map(|message| Pieces::decode(message?).map_err(Error::external)).boxed()
            }
            Route::Ranges => pieces_by_range(wanted, self.ballistas_ranges()),
            Route::Storage(folder) => {
                pieces_by_range(wanted, ranges_in(folder.clone(), wanted.job.clone(), wanted.stage))
            }
        }
    }

    fn ballistas_ranges(&self) -> ReadRange {
        let (fetching, Holder { host, port, .. }) = (self.fetching.clone(), self.holder.clone());
        let (job, stage_id) = (self.wanted.job.clone(), self.wanted.stage as usize);
        Arc::new(move |file, bytes| {
            let action = Action::FetchPartition {
                job_id: job.clone().into(),
                stage_id,
                partition_id: 0,
                host: host.clone(),
                port,
                file_id: Some(file),
                layout: ShuffleLayout::Sort,
                file_kind: ShuffleFileKind::Data,
                byte_ranges: vec![ByteRange { offset: bytes.start, length: bytes.end - bytes.start }],
            };
            let (fetching, address) = (fetching.clone(), (host.clone(), port));
            async move {
                let action: protobuf::Action = action.try_into().map_err(Error::external)?;
                fetching.requests.add(1);
                let parts = fetching.fetcher.call(
                    address,
                    ("IO_BLOCK_TRANSPORT", action.encode_to_vec()),
                    &fetching.grpc,
                );
                Ok(parts.try_collect::<Vec<_>>().await?.concat().into())
            }
            .boxed()
        })
    }

    /// Whether there is a copy that has not been tried.
    fn turn_to_storage(&mut self) -> Result<bool> {
        let untried = self.fetching.storage.as_ref().filter(|_| !matches!(self.route, Route::Storage(_)));
        let Some(storage) = untried else { return Ok(false) };
        self.route = Route::Storage(self.fetching.fetcher.storage(storage)?);
        Ok(true)
    }

    async fn recover(&mut self, error: Error) -> Result<()> {
        let was_remote = matches!(self.route, Route::Executor);
        if was_remote && error.kind() == ErrorKind::Unsupported {
            self.route = Route::Ranges;
        } else if self.turn_to_storage()? {
            let failed_at = &mut *lock(&self.fetching.fetcher.failed_at);
            failed_at.retain(|_, time| time.elapsed() < AVOIDED_FOR);
            failed_at.extend(was_remote.then(|| (self.holder.id.clone(), Instant::now())));
        } else {
            let Some(pause) = PAUSES.get(self.failures).filter(|_| error.is_retryable()) else {
                return Err(error);
            };
            self.failures += 1;
            tokio::time::sleep(*pause).await;
        }
        Ok(())
    }
}
