//! Two runs of a job over one shared storage, and the errors of its store.

use std::sync::Arc;

use overhand_shuffle::arrow::array::{Int64Array, RecordBatch};
use overhand_shuffle::object_store::memory::InMemory;
use overhand_shuffle::*;
use tempfile::TempDir;

use super::{Rig, SETUPS, Stingy, by_key, numbered};
use crate::support::{batch, fails, lines, sorted};

fn shared(folder: &TempDir) -> [ShuffleConfig; 2] {
    let storages = [
        ShuffleStorage::SharedFolder(folder.path().into()),
        ShuffleStorage::ObjectStore(Arc::new(InMemory::new()), "job".into()),
    ];
    storages.map(|storage| ShuffleConfig::default().with_storage(storage))
}

fn pairs(pairs: &[(i64, i64)]) -> RecordBatch {
    batch!(
        "key" => Int64Array::from_iter_values(pairs.iter().map(|pair| pair.0)),
        "n" => Int64Array::from_iter_values(pairs.iter().map(|pair| pair.1)),
    )
}

#[test]
fn another_managers_output_stands_only_for_the_same_rows() {
    for (writer, serializer) in SETUPS {
        let (folder, rows) = (TempDir::new().unwrap(), pairs(&[(1, 10), (2, 20), (3, 30), (1, 40)]));
        for config in shared(&folder) {
            let config = config.with_forced_writer(writer);
            let rig = |dependency: ShuffleDependency| {
                Rig::configured(dependency.with_serializer(serializer), 1, config.clone())
            };
            let first = rig(by_key(&rows, 5)).write(0, [rows.clone()]).unwrap();
            let reordered = [pairs(&[(1, 40), (3, 30)]), pairs(&[(2, 20), (1, 10)])];
            assert_eq!(rig(by_key(&rows, 5)).write(0, reordered).unwrap(), first);

            let by_n = ShuffleDependency::new(rows.schema(), HashPartitioner::new(["n"], 5));
            for (dependency, rows) in [
                (by_key(&rows, 5), pairs(&[(1, 11), (2, 20), (3, 30), (1, 40)])),
                (by_key(&rows, 5), rows.slice(0, 0)),
                (by_n, rows.clone()),
                (by_key(&numbered(0..0), 5), numbered(0..4)),
            ] {
                let second_run = rig(dependency);
                for _attempt in 0..2 {
                    fails(
                        second_run.write(0, [rows.clone()]),
                        &["other rows for shuffle 7, map 0", "run_id"],
                    );
                }
            }
            assert_eq!(
                sorted(lines(&rig(by_key(&rows, 5)).read_each().concat())),
                sorted(lines(std::slice::from_ref(&rows)))
            );
        }
    }
}

#[test]
fn attempts_that_combine_or_deal_their_rows_differently_are_the_same() {
    let rows = Vec::from_iter((0..6).map(|n| pairs(&[(1, n), (2, 5), (n, 7)])));
    let averaged = by_key(&rows[0], 3).with_aggregator(Aggregation::new(["key"], [avg("n")]));
    let dealt = ShuffleDependency::new(rows[0].schema(), RoundRobinPartitioner::new(4));
    for dependency in [averaged.with_map_side_combine(true), dealt] {
        let folder = TempDir::new().unwrap();
        for config in shared(&folder) {
            let rig = || Rig::configured(dependency.clone(), 1, config.clone());
            let first = rig().write(0, rows.clone()).unwrap();
            let spilling = rig().with_task(Stingy::task(1.0, 0));
            assert_eq!(spilling.write(0, Vec::from_iter(rows.iter().rev().cloned())).unwrap(), first);
            // Each row twice leaves every average as it is.
            fails(rig().write(0, [rows.clone(), rows.clone()].concat()), &["other rows"]);
        }
    }
}

#[test]
fn each_run_id_has_its_own_rows_and_its_first_attempt_stands() {
    let folder = TempDir::new().unwrap();
    for config in shared(&folder) {
        let rig = |run| Rig::configured(by_key(&numbered(0..0), 1), 1, config.clone().with_run_id(run));
        for (run, key) in [(1, 10), (2, 20), (1, 30)] {
            rig(run).write(0, [numbered(key..key + 1)]).unwrap();
        }
        assert_eq!(
            [1, 2].map(|run| lines(&rig(run).read_each().concat())),
            [["10|row number 10"], ["20|row number 20"]]
        );
        fails(rig(3).read(PartitionId(0)), &["missing"]);
    }
}

#[cfg(feature = "all-crates")]
#[tokio::test]
async fn a_stores_error_quotes_no_secret_and_may_be_retried() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut socket, _)) = listener.accept().await {
            let body = "<Error><Code>SlowDown</Code><Token>hunter2</Token></Error>";
            let head = format!(
                "HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\ncontent-length: {}",
                body.len()
            );
            let _ = socket.read(&mut [0; 8192]).await;
            let _ = socket.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await;
        }
    });
    let store = object_store::azure::MicrosoftAzureBuilder::new()
        .with_endpoint(endpoint)
        .with_allow_http(true)
        .with_account("account")
        .with_container_name("bucket")
        .with_sas_authorization([("sig".to_owned(), "hunter2".to_owned())])
        .with_retry(object_store::RetryConfig { max_retries: 1, ..Default::default() });
    let storage = ShuffleStorage::ObjectStore(Arc::new(store.build().unwrap()), "job".into());
    let rig = Rig::configured(by_key(&numbered(0..0), 1), 1, ShuffleConfig::default().with_storage(storage));
    let rows = sdk::batch_stream([Result::<_>::Ok(numbered(0..5))]);
    let written = write_map(&rig.manager, &rig.shuffle, MapId(0), &rig.task, rows).await;
    let read = rig.manager.reader(&rig.shuffle, PartitionId(0).into(), &rig.task).unwrap();
    let read = futures::TryStreamExt::try_collect::<Vec<_>>(read).await;
    for error in [fails(written, &["503", "SlowDown"]), fails(read, &["503"])] {
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        let said = String::from_iter(causes.map(|cause| format!("{cause:?}")));
        assert!(error.is_retryable() && !said.contains("hunter2"), "{said}");
    }
}
