//! Apache Kafka as a stream, a table and a sink.

use krafka::admin::{AdminClient, NewTopic, TopicPartition};
use krafka::{Kafka, Record};
use overhand_sdk::conformance::Conformance;
use overhand_sdk::{ErrorKind, Input, Output, parse_schema, random_id};

use super::command::{rows_of, run};
use super::*;
use crate::sorted;
use crate::support::{assert_has, lines};

pub(super) struct Topic {
    pub(super) name: String,
    pub(super) url: String,
    client: Kafka,
    admin: AdminClient,
}

fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("`.ci/with-servers` sets {name}"))
}

impl Topic {
    pub(super) async fn on(broker: &str, partitions: i32, settings: &[(&str, &str)]) -> Self {
        let (client, name) = (Kafka::builder(broker).connect().await.unwrap(), format!("t{}", random_id()));
        let topic = Self { url: format!("kafka://{broker}/{name}"), name, admin: client.admin(), client };
        topic.create(partitions, settings).await;
        topic
    }

    async fn new(partitions: i32) -> Self {
        Self::on(&setting("OVERHAND_TEST_KAFKA"), partitions, &[]).await
    }

    async fn create(&self, partitions: i32, settings: &[(&str, &str)]) {
        let topic =
            settings.iter().fold(NewTopic::new(&self.name, partitions, 1).unwrap(), |topic, (key, value)| {
                topic.with_config(*key, *value)
            });
        self.admin
            .create_topics([topic], Default::default())
            .await
            .unwrap()
            .into_values()
            .for_each(Result::unwrap);
        self.until_it_has(partitions as usize).await;
    }

    async fn until_it_has(&self, partitions: usize) {
        let count = async || {
            self.admin
                .describe_topics([&self.name], Default::default())
                .await
                .unwrap()
                .into_values()
                .flatten()
                .map(|own| own.partitions.len())
                .sum::<usize>()
        };
        while count().await != partitions {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    fn record(&self, partition: i32, value: impl AsRef<[u8]>) -> Record {
        Record::new(&self.name, value.as_ref().to_vec()).partition(partition)
    }

    async fn send_records(&self, records: impl IntoIterator<Item = Record>) {
        // A client of its own knows the topic as it is now.
        let client = Kafka::builder(self.url.split('/').nth(2).unwrap()).connect().await.unwrap();
        let (producer, mut sent) = (client.producer().build().await.unwrap(), Vec::new());
        for record in records {
            sent.push(producer.enqueue(record).await.unwrap());
        }
        overhand_sdk::futures::future::try_join_all(sent).await.unwrap();
    }

    pub(super) async fn send(&self, partition: i32, values: impl IntoIterator<Item = impl ToString>) {
        self.send_records(Vec::from_iter(
            values.into_iter().map(|value| self.record(partition, value.to_string())),
        ))
        .await;
    }

    fn text(&self) -> Input {
        Input::new(&self.url).format("text")
    }
}

/// Streams what is new in `input` into `world`, and gives all that is there then.
async fn streamed(world: &World, input: Input, sql: &str) -> Result<Vec<String>, String> {
    let context = context_over(world.registry(), 2);
    let mut stream = context.open_stream(input).await.map_err(|error| error.to_string())?;
    if stream.schema().field_with_name("t").is_ok() {
        stream = stream.with_watermark("t", Duration::ZERO).unwrap();
    }
    context.register_stream("a", stream).unwrap();
    let batches = drain(&context, sql, world.output(), StreamOptions::new("world://checkpoint")).await?;
    assert!(batches.iter().all(|batch| batch.late_rows == 0), "{batches:?}");
    Ok(sorted(world.things().written.values().flatten().cloned().collect()))
}

async fn values(world: &World, input: Input) -> Result<String, String> {
    streamed(world, input, "SELECT value FROM a").await.map(|rows| rows.join(" "))
}

async fn table(input: Input, columns: &[&str]) -> Result<Vec<String>> {
    Ok(sorted(lines(
        &overhand_cli::registry()
            .open(input)
            .await?
            .scan()
            .select(columns.iter().copied())
            .build()?
            .collect()
            .await?,
    )))
}

#[tokio::test]
#[ignore = "needs Kafka: run `.ci/with-servers cargo test -- --ignored`"]
async fn the_stream_the_table_and_the_sink_conform() {
    let (topic, registry, folder) =
        (Topic::new(3).await, overhand_cli::registry(), tempfile::tempdir().unwrap());
    topic.send(0, 0..20).await;
    topic
        .send_records([
            topic.record(2, "x").key("k").header("h", "1").null_header("n"),
            Record::tombstone(&topic.name, "k"),
        ])
        .await;
    let input = Input::new(&topic.url).option("split_records", 7);
    let folder = overhand_shuffle::Place::new(folder.path()).open(&registry).unwrap();
    Conformance::new().check_stream(folder, async || registry.stream(input.clone()).await).await.unwrap();
    Conformance::new().cases(10).check_source(async || registry.open(input.clone()).await).await.unwrap();

    let rows = batch_of(&[(Some("p"), Some(1), 1), (None, None, 2), (Some("a\nb"), Some(3), 3)]);
    for format in ["json", "csv"] {
        let url = |place| format!("{}-{format}-{place}", topic.url);
        let read = async |place| {
            registry
                .open(Input::new(url(place)).format(format).schema(rows.schema()))
                .await?
                .scan()
                .build()?
                .collect()
                .await
        };
        Conformance::new()
            .check_sink(
                &rows,
                async |place| registry.sink(&Output::new(url(place)).format(format)).await,
                read,
            )
            .await
            .unwrap();
    }
    let (context, copy) = (context_over(registry, 2), format!("{}-copy", topic.url));
    context.register_input("t", &topic.url).await.unwrap();
    context.table("t").await.unwrap().write_to(&copy).await.unwrap();
    let columns = ["key", "value", "timestamp", "headers"];
    assert_eq!(table(Input::new(copy), &columns).await.unwrap(), table(input, &columns).await.unwrap());
}

#[tokio::test]
#[ignore = "needs Kafka: run `.ci/with-servers cargo test -- --ignored`"]
async fn only_committed_records_are_read() {
    let (topic, world) = (Topic::new(1).await, World::default());
    let producer = topic.client.producer().build_transactional(&topic.name).await.unwrap();
    let begin_with = async |value| {
        producer.begin().unwrap();
        assert!(producer.send(topic.record(0, value)).await.unwrap().is_success());
    };
    // A commit returns before its marker is written.
    let until = async |expected: &str| {
        for _ in 0..500 {
            if values(&world, topic.text().option("max_records_per_batch", 1)).await.unwrap() == expected {
                return;
            }
        }
        panic!("{:?} is not {expected}", world.rows());
    };
    begin_with("a").await;
    producer.commit().await.unwrap();
    until("a").await;
    begin_with("aborted").await;
    producer.abort().await.unwrap();
    begin_with("b").await;
    topic.send(0, ["c"]).await;
    assert_eq!(values(&world, topic.text()).await.unwrap(), "a");
    producer.commit().await.unwrap();
    until("a b c").await;
}

#[tokio::test]
#[ignore = "needs Kafka: run `.ci/with-servers cargo test -- --ignored`"]
async fn compaction_is_no_loss() {
    let settings =
        [("cleanup.policy", "compact"), ("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0.0001")];
    let topic = Topic::on(&setting("OVERHAND_TEST_KAFKA"), 1, &settings).await;
    for key in ["a", "b", "b", "c", "c", "c", "last"] {
        topic.send_records([topic.record(0, key).key(key)]).await;
    }
    for _ in 0..600 {
        if table(topic.text(), &["offset"]).await.unwrap().len() > 4 {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }
    let offsets = streamed(
        &World::default(),
        topic.text().option("max_records_per_batch", 2),
        "SELECT \"offset\" FROM a",
    )
    .await;
    assert_eq!(offsets.unwrap(), ["0", "2", "5", "6"]);
}

#[tokio::test]
#[ignore = "needs Kafka: run `.ci/with-servers cargo test -- --ignored`"]
async fn lost_records_and_a_topic_made_anew_are_errors_or_by_option_warnings() {
    let (topic, world) = (Topic::new(1).await, World::default());
    let skipping = || topic.text().option("on_data_loss", "skip");
    assert_eq!(values(&world, topic.text()).await.unwrap(), "");
    topic.send(0, 0..10).await;
    topic.admin.delete_records([(TopicPartition::new(&topic.name, 0), 5)], Default::default()).await.unwrap();
    assert_has(&values(&world, topic.text()).await.unwrap_err(), &["offsets 0 to 4", "on_data_loss=skip"]);
    assert_eq!(values(&world, skipping()).await.unwrap(), "5 6 7 8 9");

    topic.admin.delete_topics([&topic.name], Default::default()).await.unwrap();
    topic.until_it_has(0).await;
    topic.create(1, &[]).await;
    topic.send(0, ["a", "b", "c"]).await;
    assert_has(&values(&world, topic.text()).await.unwrap_err(), &["made anew", "[10]"]);
    assert_eq!(values(&world, skipping()).await.unwrap(), "5 6 7 8 9 a b c");
    assert_eq!(values(&world, topic.text()).await.unwrap(), "5 6 7 8 9 a b c");
}

#[tokio::test]
#[ignore = "needs Kafka: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_schema_is_held_to_the_first_values() {
    let topic = Topic::new(1).await;
    topic.send(0, [r#"{"ID": 7, "at": 1767225600123}"#]).await;
    let input = |schema| Input::new(&topic.url).schema(overhand_sdk::parse_schema(schema).unwrap());
    let warnings = overhand_cli::registry().open(input("at TIMESTAMP, key TEXT")).await.unwrap().warnings();
    assert_has(&warnings.concat(), &["epoch_unit", "`_key`"]);
    let all = async |input| streamed(&World::default(), input, "SELECT * FROM a").await;
    assert_has(&all(input("id INT")).await.unwrap_err(), &["did you mean `ID`", "missing_keys=null"]);
    assert_eq!(all(input("id INT").option("missing_keys", "null")).await.unwrap(), ["NULL"]);
}

#[tokio::test]
#[ignore = "needs Kafka: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_query_starts_where_it_is_told_and_new_partitions_at_their_start() {
    let (topic, other) = (Topic::new(1).await, Topic::new(1).await);
    topic
        .send_records(
            (0..4).map(|n| topic.record(0, n.to_string()).timestamp(4_000_000_000_000 / 3 + 1000 * n)),
        )
        .await;
    other.send(0, ["o"]).await;
    for (start, expected) in [
        ("2012-04-02T02:22:14Z", "1 2 3"),
        (&format!(r#"{{"{}": {{"0": 3}}}}"#, topic.name), "3"),
        ("2099-01-01", ""),
    ] {
        assert_eq!(values(&World::default(), topic.text().option("start", start)).await.unwrap(), expected);
    }
    let broker = topic.url.trim_end_matches(&topic.name);
    for url in
        [format!("{},{}", topic.url, other.name), format!("{broker}?pattern={}|{}", topic.name, other.name)]
    {
        assert_eq!(values(&World::default(), Input::new(url).format("text")).await.unwrap(), "0 1 2 3 o");
    }
    let (world, latest) =
        (World::default(), topic.text().option("start", "latest").option("group_id", &topic.name));
    assert_eq!(values(&world, latest.clone()).await.unwrap(), "");
    topic.admin.create_partitions([(&topic.name, 2)], Default::default()).await.unwrap();
    topic.until_it_has(2).await;
    topic.send(1, ["a", "b"]).await;
    assert_eq!(values(&world, latest).await.unwrap(), "a b");
    let mirrored = topic.admin.list_consumer_group_offsets(&topic.name, Default::default()).await.unwrap();
    assert_eq!(
        [0, 1]
            .map(|partition| mirrored[&TopicPartition::new(&topic.name, partition)].clone().unwrap().offset),
        [Some(4), Some(2)]
    );
    assert_eq!(
        table(Input::new(format!("{}-none", topic.url)), &[]).await.unwrap_err().kind(),
        ErrorKind::NotFound
    );
}

#[tokio::test]
#[ignore = "needs Kafka: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_silent_partition_holds_no_window_open_and_a_backlog_is_not_made_late() {
    let (topic, at) = (Topic::new(3).await, |second: i64| format!(r#"{{"t": {second}}}"#));
    topic.send(0, (0..60).map(at)).await;
    topic.send(1, [at(1000)]).await;
    let input = Input::new(&topic.url)
        .schema(parse_schema("t TIMESTAMP").unwrap())
        .option("epoch_unit", "s")
        .option("max_records_per_batch", 8);
    let world = World::default();
    let counts = streamed(&world, input, "SELECT count(*) FROM a GROUP BY tumble(t, INTERVAL '10 seconds')")
        .await
        .unwrap();
    assert!(counts == ["10"; 6] && world.things().written.len() > 3, "{:?}", world.rows());
}

#[tokio::test]
#[ignore = "needs Kafka: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_bad_record_fails_with_its_offset_or_is_set_aside() {
    let avro = r#"{"type": "record", "name": "r", "fields": [{"name": "n", "type": "int"}, {"name": "s", "type": "string"}]}"#;
    for (format, id, records) in [
        ("json", None, [&br#"{"n": 1, "s": "a"}"#[..], br#"{"n": "x"}"#, br#"{"s": "b", "n": 2}"#]),
        ("csv", None, [b"1,a", b"x,y", b"2,\"b\"\n"]),
        ("avro", None, [b"\x02\x02a", b"\x02\x08a", b"\x04\x02b"]),
        ("avro", Some(7), [b"\0\0\0\0\x07\x02\x02a", b"\0\0\0\0\x08\x02\x02a", b"\0\0\0\0\x07\x04\x02b"]),
    ] {
        let (topic, world, folder) = (Topic::new(1).await, World::default(), tempfile::tempdir().unwrap());
        topic
            .send_records(
                records
                    .map(|value| topic.record(0, value))
                    .into_iter()
                    .chain([Record::tombstone(&topic.name, "k")]),
            )
            .await;
        let input = Input::new(&topic.url)
            .format(format)
            .schema(parse_schema("n BIGINT, s TEXT, _offset BIGINT, _key TEXT").unwrap());
        let input = id
            .into_iter()
            .fold(input.option("avro_schema", avro), |input, id| input.option("avro_schema_id", id));
        assert_has(
            &streamed(&world, input.clone(), "SELECT * FROM a").await.unwrap_err(),
            &["partition 0, offset 1", "rejects"],
        );
        let rejects = folder.path().join("bad.csv");
        let rows = streamed(&world, input.option("rejects", rejects.display()), "SELECT * FROM a").await;
        assert_eq!(rows.unwrap(), ["1|a|0|NULL", "2|b|2|NULL", "NULL|NULL|3|k"], "{format}");
        assert_has(&std::fs::read_to_string(rejects).unwrap(), &["file,line", "partition 0\",1,"]);
    }
}

#[tokio::test]
#[ignore = "needs Kafka: run `.ci/with-servers cargo test -- --ignored`"]
async fn tls_and_sasl_are_checked_and_no_password_shows() {
    let (topic, folder) = (Topic::new(1).await, tempfile::tempdir().unwrap());
    topic.send(0, ["a"]).await;
    let (broker, root) =
        (setting("OVERHAND_TEST_KAFKA_TLS"), format!("tls_ca={}", setting("OVERHAND_TEST_ROOT")));
    let stream = |password: &str, options: &str| {
        let url = format!("kafka://tester:{password}@{broker}/{}?{options}", topic.name);
        run(
            folder.path(),
            &format!(
                "overhand-sql --stream 's={url}' --checkpoint state --history log --trigger available-now -c 'SELECT count(*) FROM s' --output-mode update"
            ),
        )
    };
    assert_has(&stream("tester-secret", &format!("sasl=plain&{root}")).unwrap().0, &["| 1 "]);
    stream("tester-secret", &format!("sasl=scram-sha-256&{root}")).unwrap();
    for (password, options) in
        [("wrong-secret", format!("sasl=plain&{root}")), ("tester-secret", "sasl=plain&tls=true".into())]
    {
        let error = stream(password, &options).unwrap_err();
        assert!(error.contains("hint") && !error.contains("-secret"), "{error}");
    }
    run(folder.path(), "grep -r secret .").unwrap_err();
}

#[tokio::test]
#[ignore = "needs Kafka: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_batch_that_only_the_topic_knows_of_is_not_written_again() {
    let (topic, world, stream) =
        (Topic::new(2).await, World::default(), script(&[&[("p", 1)], &[("q", 2)], &[("r", 3)]]));
    let run = async |batches: usize| {
        let context = context_over(world.registry(), 2);
        register(&context, &[stream[..batches].to_vec()], 0);
        drain(
            &context,
            "SELECT k, v FROM a",
            Output::new(&topic.url).option("key_column", "k"),
            StreamOptions::new("world://checkpoint"),
        )
        .await
    };
    run(1).await.unwrap();
    let older = world.things().files.clone();
    run(2).await.unwrap();
    world.things().files.remove("commits/2");
    run(3).await.unwrap();
    world.things().files = older;
    assert_has(&run(3).await.unwrap_err(), &["has batch 3"]);
    assert_eq!(
        table(topic.text(), &["key", "value"]).await.unwrap(),
        ["p", "q", "r"].map(|k| format!(r#"{k}|{{"k":"{k}","v":1}}"#))
    );
}

#[tokio::test]
#[ignore = "needs Kafka: run `.ci/with-servers cargo test -- --ignored`"]
async fn the_example_writes_windows_to_parquet() {
    let (topic, folder) = (Topic::new(1).await, tempfile::tempdir().unwrap());
    topic
        .send(
            0,
            ["00:10", "00:20", "01:10", "09:00"]
                .map(|time| format!(r#"{{"page": "/", "at": "2026-01-01T12:{time}Z"}}"#)),
        )
        .await;
    let program =
        std::path::Path::new(env!("CARGO_BIN_EXE_overhand-sql")).with_file_name("examples/kafka_windows");
    run(folder.path(), &format!("'{}' {} out state once", program.display(), topic.url)).unwrap();
    assert_eq!(
        rows_of(folder.path(), "--table t=out", "SELECT date_part('minute', minute), page, views FROM t"),
        ["0,/,2", "1,/,1"]
    );
}
