//! Cassandra, on a real server.

mod reads;
mod writes;

use overhand_sdk::arrow::array::*;
use overhand_sdk::conformance::Conformance;
use overhand_sdk::*;
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;

use super::conformance::varied_rows;
use super::databases::*;
use super::write;
use crate::support::{batch, fails, read};

/// A keyspace of its own on a server.
struct Keyspace {
    url: String,
    session: Session,
}

impl Keyspace {
    async fn with(cql: &str) -> Self {
        Self::on(&variable("CASSANDRA"), cql).await
    }

    async fn on(server: &str, cql: &str) -> Self {
        let (name, node) = (unique(), server.rsplit(['@', '/']).next().unwrap());
        let session = SessionBuilder::new()
            .known_node(node)
            .user("cassandra", "cassandra")
            .fetch_schema_metadata(false);
        let keyspace = Self { url: format!("{server}/{name}"), session: session.build().await.unwrap() };
        let replication = "{'class': 'SimpleStrategy', 'replication_factor': 1}";
        keyspace
            .run(&format!("CREATE KEYSPACE {name} WITH replication = {replication}; USE {name}; {cql}"))
            .await;
        keyspace
    }

    async fn run(&self, cql: &str) {
        for statement in cql.split(';').filter(|own| !own.trim().is_empty()) {
            self.session.query_unpaged(statement, ()).await.unwrap();
        }
    }

    fn input(&self, table: &str) -> Input {
        Input::new(&self.url).option("table", table)
    }

    fn output(&self, table: &str, mode: SaveMode) -> Output {
        Output::new(&self.url).option("table", table).mode(mode)
    }
}

#[tokio::test]
#[ignore = "needs Cassandra: run `.ci/with-servers cargo test -- --ignored`"]
async fn the_source_and_the_sink_conform() {
    let keyspace = Keyspace::with(
        r#"CREATE TABLE t (flag boolean, part int, small smallint, "te""xt" text, id bigint, float double, single float, price decimal,
            day date, PRIMARY KEY ((part), small, "te""xt", id)) WITH CLUSTERING ORDER BY (small DESC, "te""xt" ASC, id ASC)"#,
    );
    let (keyspace, registry, rows) =
        (keyspace.await, overhand_cli::registry(), without(varied_rows(), &["at"]));
    let sink = async |place| {
        registry
            .sink(&keyspace.output(&format!("T{place}"), SaveMode::Error).option("key_columns", "id"))
            .await
    };
    let found = async |place| shaped(read(keyspace.input(&format!("T{place}"))).await, &rows);
    Conformance::new().check_sink(&rows, sink, found).await.unwrap();

    let keyed =
        Predicate::new(col("small").is_not_null().and(col("te\"xt").is_not_null()), rows.schema_ref())
            .unwrap();
    let rows = keyed.filter(&rows).unwrap();
    let part =
        crate::support::array(Int32Array::from_iter_values((0..rows.num_rows() as i32).map(|n| n % 3)));
    let columns =
        rows.schema_ref().fields().iter().map(|field| field.name().as_str()).zip(rows.columns().to_vec());
    let rows = RecordBatch::try_from_iter(columns.chain([("part", part)])).unwrap();
    write(std::slice::from_ref(&rows), keyspace.output("t", SaveMode::Append)).await.unwrap();
    for (seed, allows_filtering) in [(0, false), (1, true)] {
        let input = keyspace
            .input("t")
            .option("splits", 3)
            .option("numeric_scale", 2)
            .option("allow_filtering", allows_filtering);
        let all = read(input.clone()).await.unwrap();
        assert_eq!(crate::support::row_count(&all), rows.num_rows());
        let kit = Conformance::new().seed(seed).cases(150).expect_rows(all);
        kit.check_source(async || registry.open(input.clone()).await).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs Cassandra: run `.ci/with-servers cargo test -- --ignored`"]
async fn tls_is_verified_and_passwords_stay_secret() {
    let keyspace = Keyspace::with("CREATE TABLE t (k int PRIMARY KEY); INSERT INTO t (k) VALUES (1)").await;
    let user = unique();
    keyspace.run(&format!("CREATE ROLE {user} WITH LOGIN = true AND PASSWORD = 'tester-secret'")).await;
    let url = keyspace.url.replace("cassandra:cassandra@", &format!("{user}:tester-secret@")) + "?table=t";
    check_tls(&url).await;
    check_passwords(&url, "tester-secret", "CASSANDRA_PASSWORD").await;
    fails(read(url.replace(&format!("{user}:tester-secret@"), "")).await, &["name the user"]);
}

#[tokio::test]
#[ignore = "needs Cassandra: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_killed_server_gives_a_retry_or_an_error_and_no_wrong_rows() {
    let mut server =
        OwnServer::start("cassandra", &["-Dcassandra.test.flush_local_schema_changes=true"]).await;
    let keyspace = Keyspace::on(&format!("cassandra://127.0.0.1:{}", server.port), "").await;
    let (wide, output) = (numbered(0..400, 100_000), keyspace.output("t", SaveMode::Error).upsert(["id"]));
    let error = fails(
        server.interrupt_write(&output, &wide).await,
        &["may have been written", "replaces those rows"],
    );
    assert_eq!(error.commit_outcome(), Some(CommitOutcome::Partial));
    write(&[wide], output).await.unwrap();
    assert!(largest_batch(keyspace.input("t").option("splits", 1)).await < 5 << 20);
    // The server marks its log as written ten times a second.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    let error = server.interrupt_scan(keyspace.input("t").option("splits", 1), 400).await;
    assert!(error.as_ref().is_none_or(Error::is_retryable), "{error:?}");
}
