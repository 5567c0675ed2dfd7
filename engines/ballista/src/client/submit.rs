//! Sending a job to the scheduler, waiting for its end, and fetching its result.

use std::path::PathBuf;
use std::sync::Arc;

use ballista_core::client::BallistaClient;
use ballista_core::config::BALLISTA_ADAPTIVE_PLANNER_ENABLED;
use ballista_core::extension::{SessionConfigExt, SessionConfigHelperExt};
use ballista_core::serde::protobuf::execute_query_params::Query;
use ballista_core::serde::protobuf::get_job_status_result::FlightProxy;
use ballista_core::serde::protobuf::job_status::Status;
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use ballista_core::serde::protobuf::{ExecuteQueryParams, GetJobStatusResult, KeyValuePair};
use ballista_core::serde::scheduler::PartitionLocation;
use ballista_core::utils::GrpcClientConfig;
use ballista_core::version::insert_version_header;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::LogicalPlan;
use overhand_datafusion::internal::from_engine;
use overhand_sdk::futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use overhand_sdk::{BatchStream, Error, ErrorKind, Result, random_id};
use overhand_shuffle::EngineLog;
use tonic::{Request, Streaming};

use super::events::{Listener, Tracker};
use crate::blocks::{Fetcher, Fetching, Share, rows_of};
use crate::engine::task_error_in;
use crate::net::{SchedulerAddress, first_cause};
use crate::plan::Codec;
use crate::protocol::{Ending, JobOptions, Setting, Update};

/// What all jobs of a session share.
pub(super) struct Connection {
    pub(super) scheduler: SchedulerAddress,
    pub(super) codec: Arc<Codec>,
    pub(super) fetcher: Arc<Fetcher>,
    pub(super) history: Option<PathBuf>,
    pub(super) listener: Listener,
}

impl std::fmt::Debug for Connection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the cluster at {}", self.scheduler)
    }
}

/// A job that has succeeded. The cluster keeps its result until this is dropped.
pub(super) struct Succeeded {
    pub(super) id: String,
    /// In the order of their partitions.
    pub(super) locations: Vec<PartitionLocation>,
    pub(super) ending: Ending,
    proxy: Option<FlightProxy>,
    _statuses: Streaming<GetJobStatusResult>,
}

fn grpc_of(context: &TaskContext) -> GrpcClientConfig {
    GrpcClientConfig::from(&context.session_config().ballista_config())
}

impl Connection {
    fn request(
        &self,
        plan: &LogicalPlan,
        context: &TaskContext,
        options: &JobOptions,
    ) -> Result<Request<ExecuteQueryParams>> {
        let mut settings = context.session_config().to_key_value_pairs();
        settings.push(options.to_pair()?);
        // That planner would cut the stages anew, and our steps count on their partitions.
        if options.is_kept || options.stream.is_some() {
            settings.push(KeyValuePair {
                key: BALLISTA_ADAPTIVE_PLANNER_ENABLED.into(),
                value: Some("false".into()),
            });
        }
        let mut request = Request::new(ExecuteQueryParams {
            query: Some(Query::LogicalPlan(self.codec.encode_plan(plan).map_err(from_engine)?)),
            settings,
            session_id: context.session_id(),
            operation_id: format!("{:016x}", random_id()),
        });
        insert_version_header(request.metadata_mut());
        Ok(request)
    }

    /// Dropping the future cancels the job. An error is retryable if the job may yet succeed.
    pub(super) async fn run(
        &self,
        plan: &LogicalPlan,
        context: &TaskContext,
        options: JobOptions,
    ) -> Result<Succeeded> {
        let log = context.session_config().get_extension::<EngineLog>();
        let options = JobOptions { wants_sizes: log.is_some(), ..options };
        let (request, channel) =
            (self.request(plan, context, &options)?, self.scheduler.channel(&grpc_of(context)).await?);
        let interceptor = context.session_config().ballista_grpc_interceptor().as_ref().clone();
        let mut scheduler =
            SchedulerGrpcClient::with_interceptor(channel, interceptor).max_decoding_message_size(usize::MAX);
        let broken = |status: tonic::Status| match std::error::Error::source(&status) {
            Some(_) => Error::new(ErrorKind::Io, format!("the scheduler has gone: {}", first_cause(&status)))
                .with_retryable(true),
            None => Error::external(status.message().to_owned()),
        };
        let follow = async {
            let mut statuses = scheduler.execute_query_push(request).await.map_err(broken)?.into_inner();
            let (mut tracker, mut ending) =
                (Tracker::new(self.listener.clone(), options.stream.is_some()), Ending::default());
            while let Some(GetJobStatusResult { status, flight_proxy: proxy }) =
                statuses.message().await.map_err(broken)?
            {
                let Some((id, status)) = status.and_then(|own| Some((own.job_id, own.status?))) else {
                    continue;
                };
                match status {
                    Status::Queued(_) => {}
                    Status::Running(running) => {
                        let Some(update) = Update::of(&running)? else { continue };
                        tracker.add(&update, &self.scheduler);
                        log.iter().for_each(|log| update.events.iter().for_each(|event| log.append(event)));
                        ending = update.ending.unwrap_or(ending);
                    }
                    Status::Failed(failed) => {
                        let why = task_error_in(&failed.error).unwrap_or(failed.error);
                        return Err(
                            Error::external(why.trim_end().to_owned()).with_retryable(ending.may_pass)
                        );
                    }
                    Status::Successful(done) => {
                        let locations = done.partition_location.into_iter().map(TryInto::try_into);
                        let mut locations: Vec<PartitionLocation> =
                            locations.collect::<Result<_, _>>().map_err(Error::external)?;
                        locations.sort_by_key(|own| own.partition_id.partition_id);
                        return Ok(Succeeded { id, locations, ending, proxy, _statuses: statuses });
                    }
                }
            }
            Err(Error::new(ErrorKind::Io, "the scheduler has dropped the job").with_retryable(true))
        };
        follow.await.map_err(|error| error.at(format_args!("{self:?}")))
    }

    /// The job's rows, in up to `count` streams that each keep it.
    pub(super) fn result_of(
        &self,
        job: Succeeded,
        schema: &SchemaRef,
        context: &TaskContext,
        count: usize,
    ) -> Result<Vec<BatchStream>> {
        let mut fetching = Fetching::new(self.fetcher.clone(), job.ending.storage.clone());
        // Its reader may be slow.
        (fetching.grpc, fetching.is_paced) = (grpc_of(context), true);
        let (locations, proxy) = (job.locations.clone(), self.proxy_of(&job));
        let (job, cluster) = (Arc::new(std::sync::Mutex::new(job)), format!("{self:?}"));
        let rows = |own: &[PartitionLocation]| {
            let rows = match own.iter().all(|location| location.is_sort_shuffle) {
                true => rows_of(fetching.clone(), own.iter().map(Share::at).collect(), schema)?,
                false => as_ballista_fetches(own.to_vec(), proxy.clone(), fetching.grpc.clone()),
            };
            let (job, cluster) = (job.clone(), cluster.clone());
            let lost = move |error: Error| {
                let _kept_until_the_end = &job;
                error
                    .at(format_args!("{cluster} has lost the result"))
                    .with_hint("run the query again")
                    .with_retryable(true)
            };
            Ok(rows.map_err(lost).boxed())
        };
        locations.chunks(locations.len().div_ceil(count).max(1)).map(rows).collect()
    }

    fn proxy_of(&self, job: &Succeeded) -> Option<(String, u16)> {
        match job.proxy.as_ref()? {
            FlightProxy::Local(is_on) => is_on.then(|| (self.scheduler.host.clone(), self.scheduler.port)),
            FlightProxy::External(address) => {
                address.rsplit_once(':').and_then(|(host, port)| Some((host.into(), port.parse().ok()?)))
            }
        }
    }
}

/// For a scheduler of the user's own with a proxy, which passes on only Arrow IPC.
fn as_ballista_fetches(
    locations: Vec<PartitionLocation>,
    proxy: Option<(String, u16)>,
    grpc: GrpcClientConfig,
) -> BatchStream {
    let fetch = move |location: PartitionLocation| {
        let (executor, grpc) = (location.executor_meta.clone(), grpc.clone());
        let (host, port) = proxy.clone().unwrap_or((executor.host.clone(), executor.port));
        let rows = async move {
            let (retries, pause) = (grpc.io_retries_times, grpc.io_retry_wait_time_ms);
            let mut client = BallistaClient::try_new(
                &host,
                port,
                grpc.max_message_size,
                false,
                None,
                retries,
                pause,
                0,
                0,
            )
            .await?;
            let (id, file, layout) = (&location.partition_id, location.file_id, location.layout());
            client
                .fetch_partition_proxied(&executor.id, id, file, layout, &executor.host, executor.port, true)
                .await
        };
        rows.map_ok(|rows| rows.map_err(from_engine)).map_err(Error::external).try_flatten_stream()
    };
    stream::iter(locations).flat_map(fetch).boxed()
}
