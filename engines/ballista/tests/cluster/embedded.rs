//! A scheduler and executors that the user starts with Ballista's own functions.

use std::net::TcpListener;
use std::sync::Arc;

use arrow_flight::flight_service_server::FlightServiceServer;
use ballista_core::error::BallistaError;
use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_executor::flight_service::BallistaFlightService;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::{create_scheduler, start_grpc_service_with_listener};
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use overhand_ballista::{configure_executor, configure_scheduler, connect};
use overhand_shuffle::{ShuffleConfig, SortShuffleManager};

use crate::support::*;

async fn answers_tpch(has_own_flight: bool, has_proxy: bool) {
    let (registry, scratch) = (overhand_cli::registry(), tempfile::tempdir().unwrap());
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (host, port) = ("127.0.0.1".to_owned(), listener.local_addr().unwrap().port());
    let mut config =
        SchedulerConfig { external_host: host.clone(), bind_port: port, ..SchedulerConfig::default() };
    config.enable_embedded_flight_proxy = has_proxy;
    let cluster = configure_scheduler(&mut config, &registry).await.unwrap();
    let scheduler =
        create_scheduler::<LogicalPlanNode, PhysicalPlanNode>(cluster, config.into()).await.unwrap();
    tokio::spawn(start_grpc_service_with_listener(listener, scheduler));

    let free = [(); 2]
        .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
        .map(|own| own.local_addr().unwrap().port());
    let mut config =
        ExecutorProcessConfig { scheduler_host: host.clone(), scheduler_port: port, ..Default::default() };
    (config.external_host, config.port, config.grpc_port) = (Some(host), free[0], free[1]);
    if has_own_flight {
        config.override_arrow_flight_service = Some(Arc::new(|folder, address, _, _| {
            let server = tonic::transport::Server::builder()
                .serve(address, FlightServiceServer::new(BallistaFlightService::new(folder)));
            tokio::spawn(async { server.await.map_err(BallistaError::TonicError) })
        }));
    }
    let manager = SortShuffleManager::new(ShuffleConfig::default().with_scratch([scratch.path()])).unwrap();
    configure_executor(&mut config, &registry, manager.into()).unwrap();
    tokio::spawn(start_executor_process(config.into()));

    let context = connect(&format!("df://127.0.0.1:{port}"), registry).await.unwrap();
    register_tpch(&context).await;
    rows(&context, "SET ballista.shuffle.force_remote_read = true").await;
    let (query, answer) = &stock_answers().await[2];
    assert_eq!(rows(&context, query).await, *answer);
    eventually("the job's files go", || files_in(scratch.path()).is_empty()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn they_answer_also_with_a_flight_server_or_a_proxy_of_their_own() {
    for (has_own_flight, has_proxy) in [(false, false), (true, false), (false, true)] {
        answers_tpch(has_own_flight, has_proxy).await;
    }
}
