//! PostgreSQL, on a real server.

mod commits;
mod proxy;
mod reads;
mod roles;
mod tls;
mod values;
mod writes;

use std::sync::Arc;
use std::time::Duration;

use overhand_sdk::arrow::array::*;
use overhand_sdk::conformance::Conformance;
use overhand_sdk::*;
use overhand_shuffle::Session;

use super::conformance::varied_rows;
use super::write;
use crate::support::{batch, fails, lines, read, row_count, sorted};

/// A schema of its own on the test server.
struct Database {
    url: String,
    schema: String,
    client: tokio_postgres::Client,
}

impl Database {
    async fn with(sql: &str) -> Self {
        let url =
            std::env::var("OVERHAND_TEST_POSTGRES").expect("`.ci/with-servers` sets OVERHAND_TEST_POSTGRES");
        let (client, connection) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(connection);
        let schema = format!("s{:x}", fastrand::u64(..));
        client
            .batch_execute(&format!("CREATE SCHEMA {schema}; SET search_path = {schema}; {sql}"))
            .await
            .unwrap();
        Self { url, schema, client }
    }

    fn input(&self, table: &str) -> Input {
        Input::new(&self.url).option("table_schema", &self.schema).option("table", table)
    }

    fn output(&self, table: &str, mode: SaveMode) -> Output {
        Output::new(&self.url).option("table_schema", &self.schema).option("table", table).mode(mode)
    }

    async fn tables(&self) -> i64 {
        self.client
            .query_one("SELECT count(*) FROM pg_tables WHERE schemaname = current_schema", &[])
            .await
            .unwrap()
            .get(0)
    }

    async fn run(&self, sql: &str) {
        self.client.batch_execute(sql).await.unwrap();
    }

    /// The rows of a query as the server prints them, in order, each as `a|b`.
    async fn rows(&self, sql: &str) -> Vec<String> {
        let line = |message: &_| match message {
            tokio_postgres::SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|at| row.get(at).unwrap_or("NULL")).collect::<Vec<_>>().join("|"))
            }
            _ => None,
        };
        sorted(self.client.simple_query(sql).await.unwrap().iter().filter_map(line).collect())
    }

    /// Waits until `condition` holds on the server.
    async fn until(&self, condition: &str) {
        for _ in 0..3000 {
            if self.rows(&format!("SELECT {condition}")).await == ["t"] {
                return;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        panic!("never true: {condition}");
    }

    async fn until_a_session_waits_for(&self, table: &str) {
        self.until(&format!(
            "EXISTS (SELECT FROM pg_locks WHERE relation = '{table}'::regclass AND NOT granted)"
        ))
        .await;
    }

    /// Another session in the same schema.
    async fn session(&self) -> tokio_postgres::Client {
        let (client, connection) = tokio_postgres::connect(&self.url, tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(connection);
        client.batch_execute(&format!("SET search_path = {}", self.schema)).await.unwrap();
        client
    }
}

fn numbers(values: impl IntoIterator<Item = i64>) -> RecordBatch {
    batch!("n" => Int64Array::from_iter_values(values))
}

/// A write that has begun, and staged its rows.
struct Staged {
    sink: Arc<dyn Sink>,
    job: WriteJob,
    message: CommitMessage,
}

impl Staged {
    async fn new(rows: RecordBatch, output: Output) -> Self {
        let sink = overhand_cli::registry().sink(&output).await.unwrap();
        let job = WriteJob::to(&output, rows.schema());
        assert_eq!(sink.begin(&job).await.unwrap(), Begin::Write);
        let mut writer = sink.writer(&job, TaskAttempt::default()).await.unwrap();
        writer.write(rows).await.unwrap();
        Self { message: writer.finish().await.unwrap(), sink, job }
    }

    async fn commit(&self) -> Result<()> {
        self.sink.commit(&self.job, vec![self.message.clone()]).await
    }

    async fn abort(&self) {
        self.sink.abort(&self.job).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn the_source_and_the_sink_conform_under_any_collation() {
    let (database, registry, rows) = (Database::with("").await, overhand_cli::registry(), varied_rows());
    let name = |place| format!("t\"; DROP {place}.");
    let open = async |place| registry.sink(&database.output(&name(place), SaveMode::Error)).await;
    Conformance::new()
        .check_sink(&rows, open, async |place| read(database.input(&name(place))).await)
        .await
        .unwrap();

    write(std::slice::from_ref(&rows), database.output("t", SaveMode::Error)).await.unwrap();
    let loosen = r#"CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false);
        ALTER TABLE t SET (fillfactor = 10); ALTER TABLE t ALTER "te""xt" TYPE varchar(20) COLLATE loose"#;
    database.client.batch_execute(loosen).await.unwrap();
    let open = async || registry.open(database.input("t").option("split_bytes", 40_000)).await;
    assert!(open().await.unwrap().scan().build().unwrap().plan().await.unwrap().splits.len() > 1);
    Conformance::new().cases(200).expect_rows([rows]).check_source(open).await.unwrap();
}
