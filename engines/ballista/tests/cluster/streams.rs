//! Streams whose batches run on the cluster.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use datafusion::prelude::SessionContext;
use fastrand::Rng;
use overhand_ballista::connect;
use overhand_datafusion::streaming::{OutputMode, StreamEvent, StreamOptions, StreamOutput, Trigger};
use overhand_datafusion::{DataFrameExt, SessionContextExt, WithOverhand};
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::{BatchStream, Epoch, Input, Output, SaveMode};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;

use crate::scripted::{Row, cases, drain, random_stream, register, with_views};
use crate::support::*;
use crate::{Rig, gate, kill};

/// Each batch's sorted rows, with its figures. The first `stops_after` batches run in `first`, and the rest in `second`.
async fn batches_of(
    [first, second]: [&SessionContext; 2],
    (streams, delay, stops_after): (&[Vec<Vec<Row>>], u64, usize),
    (sql, mode): (&str, OutputMode),
) -> (BTreeMap<u64, Vec<String>>, Vec<String>) {
    let (checkpoint, written, mut figures) =
        (tempfile::tempdir().unwrap(), Arc::new(Mutex::new(BTreeMap::new())), Vec::new());
    let early = Vec::from_iter(streams.iter().map(|batches| batches[..stops_after].to_vec()));
    for (context, streams) in [(first, &early[..]), (second, streams)] {
        ["a", "b"].iter().for_each(|name| _ = context.deregister_table(*name).unwrap());
        register(context, streams, delay);
        let written = written.clone();
        let output = StreamOutput::for_each_batch(move |epoch: Epoch, rows: BatchStream| {
            let written = written.clone();
            async move {
                let mut rows = lines(&rows.try_collect::<Vec<_>>().await?);
                rows.sort();
                assert!(written.lock().unwrap().insert(epoch.batch, rows).is_none());
                Ok(())
            }
        });
        let batches =
            drain(context, sql, output, StreamOptions::new(checkpoint.path()).output_mode(mode)).await;
        let batches = batches.unwrap_or_else(|error| panic!("{sql}\n{error}")).into_iter();
        figures.extend(batches.map(|own| {
            format!("{} {} {} {:?}", own.input_rows, own.output_rows, own.late_rows, own.watermark)
        }));
    }
    (written.lock().unwrap().clone(), figures)
}

/// `OVERHAND_SEEDS=0..500` chooses the seeds.
#[tokio::test(flavor = "multi_thread")]
async fn every_kind_of_query_gives_the_batches_of_one_process_and_shares_its_checkpoint() {
    let (rig, local) = (
        Rig::start(|launcher| launcher).await,
        SessionContext::new().with_overhand(gate::registry()).unwrap(),
    );
    let names = rig.folder.path().join("names.csv");
    std::fs::write(&names, "k,n\np,1\np,2\nz,3\n").unwrap();
    for context in [&rig.context, &local] {
        context.register_input("names", &names).await.unwrap();
    }
    let (all, seeds) = (cases(), std::env::var("OVERHAND_SEEDS").unwrap_or(format!("0..{}", cases().len())));
    let (first, end) = seeds.split_once("..").unwrap();
    for seed in first.parse::<u64>().unwrap()..end.parse().unwrap() {
        let (mut random, (sql, mode, _)) = (Rng::with_seed(seed), &all[seed as usize % all.len()]);
        let streams =
            Vec::from_iter((0..1 + usize::from(sql.contains(" y"))).map(|_| random_stream(&mut random, 4)));
        let query = with_views(&sql.replace("OPEN", "true"), "*, 0 AS wm", "true", streams.len());
        let script = (&streams[..], random.u64(0..8), random.usize(1..4));
        rows(&rig.context, &format!("SET datafusion.execution.target_partitions = {}", random.usize(1..4)))
            .await;
        let contexts = random
            .choice([[&rig.context, &rig.context], [&local, &rig.context], [&rig.context, &local]])
            .unwrap();
        let expected = batches_of([&local, &local], script, (&query, *mode)).await;
        assert_eq!(batches_of(contexts, script, (&query, *mode)).await, expected, "seed {seed}: {query}");
    }
    rig.stop().await;
}

fn write_csv(inbox: &Path, number: usize) {
    let rows = String::from_iter((0..100).map(|row| format!("{},{number}\n", row % 10)));
    std::fs::write(inbox.join(format!("{number:02}.csv")), format!("k,v\n{rows}")).unwrap();
}

#[tokio::test]
async fn executors_read_the_files_and_keep_their_state() {
    let rig = Rig::start(|launcher| launcher).await;
    let [inbox, checkpoint, out] = ["inbox", "checkpoint", "out"].map(|name| rig.folder.path().join(name));
    std::fs::create_dir(&inbox).unwrap();
    (0..8).for_each(|number| write_csv(&inbox, number));
    let stream = rig
        .context
        .open_stream(Input::new(&inbox).option("max_files_per_batch", 1).option("settle_seconds", 0));
    rig.context.register_stream("s", stream.await.unwrap()).unwrap();
    rows(&rig.context, "SET datafusion.execution.target_partitions = 4").await;
    let (query, options) =
        ("SELECT k, count(*) AS n, sum(v) AS v FROM s GROUP BY k", StreamOptions::new(&checkpoint));
    let batches =
        drain(&rig.context, query, &out, options.clone().output_mode(OutputMode::Complete)).await.unwrap();
    assert_eq!(Vec::from_iter(batches.iter().map(|own| (own.input_rows, own.state_loads))), [(100, 0); 8]);

    write_csv(&inbox, 8);
    let batches = drain(&rig.context, query, &out, options.output_mode(OutputMode::Complete)).await.unwrap();
    assert!(batches.len() == 1 && batches[0].state_loads > 0);
    rig.context.register_input("result", &out).await.unwrap();
    assert_eq!(rows(&rig.context, "SELECT count(*), sum(n), max(v) FROM result").await, ["10|900|360"]);
    let volatile =
        drain(&rig.context, "SELECT DISTINCT ON (random()) k FROM s", &out, StreamOptions::temporary()).await;
    assert_has(&volatile.unwrap_err(), &["such as random()"]);
    rig.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_launcher_follows_a_load_that_rises_and_falls_and_each_row_comes_once() {
    let rig = Rig::start(|launcher| {
        launcher.executors(1).max_executors(3).slots(1).scaling_interval(Duration::from_secs(3))
    })
    .await;
    let [cost, checkpoint, out] = ["cost", "checkpoint", "out"].map(|name| rig.folder.path().join(name));
    std::fs::write(&cost, "0").unwrap();
    let context = connect(rig.cluster.url(), gate::registry()).await.unwrap();
    rows(&context, "SET datafusion.execution.target_partitions = 6").await;
    context
        .register_stream("s", context.open_stream(format!("load://{}", cost.display())).await.unwrap())
        .unwrap();
    let batches = Arc::new(Mutex::new(0));
    let counted = batches.clone();
    let options = StreamOptions::new(&checkpoint).trigger(Trigger::Every(Duration::from_secs(2)));
    let options = options.on_event(move |event| {
        *counted.lock().unwrap() += usize::from(matches!(event, StreamEvent::Batch(_)))
    });
    let (stop, executors) = (options.stop_handle(), || rig.cluster.executor_pids().len());
    let after_batches = async |count: usize| {
        let due = *batches.lock().unwrap() + count;
        eventually("batches end", || *batches.lock().unwrap() >= due).await;
    };
    let vary = async {
        after_batches(1).await;
        std::fs::write(&cost, "800").unwrap();
        eventually("executors are added", || executors() == 3).await;
        after_batches(1).await;
        kill(rig.cluster.executor_pids()[0]);
        after_batches(2).await;
        std::fs::write(&cost, "0").unwrap();
        eventually("executors are retired", || executors() == 1).await;
        after_batches(1).await;
        stop.stop();
    };
    // Four numbers in a row have one key, so the state must tell each batch of the one before.
    let query = context.sql("SELECT DISTINCT n / 4 AS k FROM s").await.unwrap().write_stream(&out, options);
    let (report, ()) = tokio::join!(query, vary);
    let keys = report.unwrap().input_rows.div_ceil(4);
    context.register_input("result", &out).await.unwrap();
    assert_eq!(
        rows(&context, "SELECT count(*), count(DISTINCT k), max(k) + 1 FROM result").await,
        [format!("{keys}|{keys}|{keys}")]
    );
    rig.cluster.stop().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_receiver_outlives_every_executor() {
    let (rig, server) =
        (Rig::start(|launcher| launcher).await, TcpListener::bind("127.0.0.1:0").await.unwrap());
    let [checkpoint, out] = ["checkpoint", "out"].map(|name| rig.folder.path().join(name));
    let stream = rig.context.open_stream(format!("socket://{}", server.local_addr().unwrap())).await;
    rig.context.register_stream("s", stream.unwrap()).unwrap();
    let read = Arc::new(Mutex::new(0));
    let counted = read.clone();
    let options = StreamOptions::new(&checkpoint).on_event(move |event| {
        if let StreamEvent::Batch(batch) = event {
            *counted.lock().unwrap() += batch.input_rows;
        }
    });
    let stop = options.stop_handle();
    let send = async {
        let (mut client, _) = server.accept().await.unwrap();
        client.write_all(b"a\nb\na\n").await.unwrap();
        eventually("the first lines are read", || *read.lock().unwrap() == 3).await;
        rig.replace_executors().await;
        client.write_all(b"b\nc\n").await.unwrap();
        eventually("the others are read", || *read.lock().unwrap() == 5).await;
        stop.stop();
        client
    };
    let query = rig.context.sql("SELECT DISTINCT value FROM s").await.unwrap().write_stream(&out, options);
    tokio::join!(query, send).0.unwrap();
    rig.context.register_input("result", &out).await.unwrap();
    assert_eq!(rows(&rig.context, "SELECT value FROM result ORDER BY 1").await, ["a", "b", "c"]);
    rig.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_topic_is_relayed_to_another_with_each_record_once() {
    // The test of the databases runs beside this one in a process of its own, which writes those tables.
    let (rig, local) = (
        Rig::without_tpch(|launcher| launcher).await,
        SessionContext::new().with_overhand(gate::registry()).unwrap(),
    );
    let broker = std::env::var("OVERHAND_TEST_KAFKA").unwrap();
    let [from, to] = [(); 2].map(|()| format!("kafka://{broker}/t{}", overhand_sdk::random_id()));
    let topic = |url: &str| Input::new(url).schema(overhand_sdk::parse_schema("n BIGINT").unwrap());
    for (round, numbers) in ["0, 999", "500, 1499"].into_iter().enumerate() {
        let records = local.sql(&format!("SELECT value AS n FROM generate_series({numbers})")).await.unwrap();
        records.write_to(Output::new(&from).mode(SaveMode::Append)).await.unwrap();
        if round == 0 {
            let stream = rig.context.open_stream(topic(&from).option("max_records_per_batch", 300)).await;
            rig.context.register_stream("s", stream.unwrap()).unwrap();
        }
        let options = StreamOptions::new(rig.folder.path().join("checkpoint"));
        drain(&rig.context, "SELECT DISTINCT n FROM s", Output::new(&to), options).await.unwrap();
        rig.replace_executors().await;
    }
    local.register_input("result", topic(&to)).await.unwrap();
    assert_eq!(
        rows(&local, "SELECT count(*), count(DISTINCT n), max(n) FROM result").await,
        ["1500|1500|1499"]
    );
    rig.stop().await;
}
