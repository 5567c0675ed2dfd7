//! MongoDB, on a real server.

mod reads;
mod writes;

use mongodb::bson::{Document, doc};
use overhand_sdk::arrow::array::*;
use overhand_sdk::conformance::Conformance;
use overhand_sdk::*;

use super::conformance::varied_rows;
use super::databases::*;
use super::write;
use crate::support::{batch, fails, read};

/// A database of its own on the test server.
struct Database {
    url: String,
    own: mongodb::Database,
}

impl Database {
    async fn new() -> Self {
        let (server, name) = (variable("MONGODB"), unique());
        let own = mongodb::Client::with_uri_str(&server).await.unwrap().database(&name);
        Self { url: format!("{server}/{name}?authSource=admin"), own }
    }

    /// With a collection `c` of these documents, in Extended JSON.
    async fn with(documents: &str) -> Self {
        let database = Self::new().await;
        database.insert("c", serde_json::from_str(documents).unwrap()).await;
        database
    }

    async fn insert(&self, collection: &str, documents: Vec<Document>) {
        self.own.collection(collection).insert_many(documents).await.unwrap();
    }

    async fn documents(&self, collection: &str) -> Vec<Document> {
        futures::TryStreamExt::try_collect(
            self.own.collection(collection).find(doc! {}).sort(doc! { "_id": 1 }).await.unwrap(),
        )
        .await
        .unwrap()
    }

    fn input(&self, collection: &str) -> Input {
        Input::new(&self.url).option("collection", collection)
    }

    fn typed(&self, schema: &str) -> Input {
        self.input("c").schema(parse_schema(schema).unwrap())
    }

    fn output(&self, collection: &str, mode: SaveMode) -> Output {
        Output::new(&self.url).option("collection", collection).mode(mode)
    }
}

#[tokio::test]
#[ignore = "needs MongoDB: run `.ci/with-servers cargo test -- --ignored`"]
async fn the_source_and_the_sink_conform_under_any_collation() {
    let (database, registry, mut rows) = (Database::new().await, overhand_cli::registry(), varied_rows());
    let millis = arrow::datatypes::DataType::Timestamp(arrow::datatypes::TimeUnit::Millisecond, None);
    let columns = rows.schema_ref().fields().iter().zip(rows.columns()).map(|(field, column)| {
        (
            field.name(),
            if field.name() == "at" {
                arrow::compute::cast(column, &millis).unwrap()
            } else {
                column.clone()
            },
            true,
        )
    });
    rows = RecordBatch::try_from_iter_with_nullable(columns).unwrap();
    let sink = async |place| registry.sink(&database.output(&format!("c.{place} é"), SaveMode::Error)).await;
    let found = async |place| read(database.input(&format!("c.{place} é")).schema(rows.schema())).await;
    Conformance::new().check_sink(&rows, sink, found).await.unwrap();

    database
        .own
        .run_command(doc! { "create": "loose", "collation": { "locale": "en", "strength": 1 } })
        .await
        .unwrap();
    for (name, cases) in [("plain", 200), ("loose", 60)] {
        write(std::slice::from_ref(&rows), database.output(name, SaveMode::Append)).await.unwrap();
        let (input, kit) =
            (database.input(name).option("split_bytes", 4000), Conformance::new().cases(cases));
        let given = async || registry.open(input.clone().schema(rows.schema())).await;
        assert!(given().await.unwrap().scan().build().unwrap().plan().await.unwrap().splits.len() > 1);
        kit.clone().expect_rows([rows.clone()]).check_source(given).await.unwrap();
        kit.seed(1).cases(60).check_source(async || registry.open(input.clone()).await).await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs MongoDB: run `.ci/with-servers cargo test -- --ignored`"]
async fn tls_is_verified_and_passwords_stay_secret() {
    let url = Database::with("[{}]").await.url + "&collection=c&serverSelectionTimeoutMS=1500";
    check_tls(&url).await;
    check_passwords(&url, "tester-secret", "MONGODB_PASSWORD").await;
    fails(read(format!("{url}&bogus=1")).await, &["parameter `bogus`"]);
    let by_own_parameters = format!("{url}&tls=true&tlsCAFile={}", variable("ROOT"));
    assert_eq!(read(&by_own_parameters).await.unwrap().len(), 1);
    fails(read(by_own_parameters.replace("127.0.0.1", "localhost")).await, &["not valid for name"]);
    fails(read(url.replace("tester:tester-secret@", "")).await, &["authentication", "name a user"]);
}

#[tokio::test]
#[ignore = "needs MongoDB: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_killed_server_gives_a_retry_or_an_error_and_no_wrong_rows() {
    let mut server = OwnServer::start("mongodb", &["--wiredTigerCacheSizeGB", "0.25"]).await;
    let (url, wide) =
        (format!("mongodb://127.0.0.1:{}/d?collection=c", server.port), numbered(0..1000, 100_000));
    server.interrupt_write(&Output::new(&url), &wide).await.unwrap();
    let input = Input::new(&url).option("split_bytes", 1 << 30).option("infer_rows", 2);
    let error = server.interrupt_scan(input.clone(), 1000).await.unwrap();
    assert!(error.is_retryable() && error.message().contains("collection c"), "{error}");
    assert_ids(&read(input.clone()).await.unwrap(), 1000);
    assert!(largest_batch(input).await <= 16 << 20);
}
