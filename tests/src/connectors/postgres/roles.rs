//! Roles that may do little.

use super::proxy::{Cut, Proxy};
use super::*;

/// Makes a role that has only `grants`, and gives its URL.
async fn role(database: &Database, grants: &str) -> String {
    let name = &database.schema;
    let password =
        database.rows("SELECT rolpassword FROM pg_authid WHERE rolname = current_user").await.concat();
    database
        .run(&format!(
            "BEGIN; SELECT pg_advisory_xact_lock(1); REVOKE TEMP ON DATABASE postgres FROM PUBLIC; COMMIT;
            CREATE ROLE {name} LOGIN PASSWORD '{password}'; GRANT USAGE ON SCHEMA {name} TO {name}; GRANT {grants} TO {name}"
        ))
        .await;
    database.url.replace("tester:", &format!("{name}:"))
}

async fn large_objects(database: &Database) -> String {
    database
        .rows("SELECT count(*) FROM pg_largeobject_metadata WHERE lomowner = current_schema::text::regrole")
        .await
        .concat()
}

fn append(database: &Database, url: &str, table: &str) -> Output {
    let mut output = database.output(table, SaveMode::Append);
    output.location = url.into();
    output
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_role_that_may_only_insert_appends_one_attempt_of_each_task() {
    let (database, rows) = (Database::with("").await, varied_rows());
    write(std::slice::from_ref(&rows), database.output("expected", SaveMode::Error)).await.unwrap();
    database.run("CREATE TABLE t (LIKE expected, UNIQUE (id))").await;
    let output = append(&database, &role(&database, "INSERT ON t").await, "t");

    // Each step has a sink of its own, as on a cluster.
    let (job, open) = (WriteJob::to(&output, rows.schema()), async || {
        overhand_cli::registry().sink(&output).await.unwrap()
    });
    open().await.begin(&job).await.unwrap();
    let attempt = async |partition: usize, attempt| {
        let mut writer = open().await.writer(&job, TaskAttempt::new(partition, attempt)).await.unwrap();
        writer.write(rows.slice(30 * partition, 30)).await.unwrap();
        writer
    };
    drop(attempt(0, 0).await);
    attempt(0, 1).await.finish().await.unwrap();
    let messages =
        vec![attempt(0, 2).await.finish().await.unwrap(), attempt(1, 0).await.finish().await.unwrap()];
    assert_eq!((database.rows("TABLE t").await.len(), large_objects(&database).await), (0, "3".into()));
    open().await.commit(&job, messages).await.unwrap();
    assert_eq!(database.rows("TABLE t").await, database.rows("TABLE expected").await);

    let id = |id| batch!("id" => Int64Array::from(vec![id]));
    fails(write(&[id(100), id(1)], output.clone()).await, &["unique", "nothing was committed"]);
    fails(
        write(&[batch!("price" => Float64Array::from(vec![0.125]))], output.clone()).await,
        &["change a value"],
    );
    write(&[rows.slice(0, 0)], output.clone()).await.unwrap();
    assert_eq!((database.rows("TABLE t").await.len(), large_objects(&database).await), (60, "0".into()));
    fails(write(&[id(1)], output.clone().option("table", "expected")).await, &["grant it INSERT"]);
    fails(write(&[id(1)], output.option("table", "missing")).await, &["no such table"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn such_a_role_writes_much_keeps_ids_if_allowed_and_clears_up() {
    let database = Database::with("CREATE TABLE t (n int8 GENERATED ALWAYS AS IDENTITY, s text)").await;
    let url = role(&database, "INSERT ON t").await;
    let proxy = Proxy::to(&url, Cut::BeforeCommit).await;
    Staged::new(numbers([1]), append(&database, &proxy.url, "t")).await;
    assert_eq!(large_objects(&database).await, "1");
    proxy.end();
    database.until("NOT EXISTS (SELECT FROM pg_stat_activity WHERE usename = current_schema)").await;

    let output = append(&database, &url, "t").id(JobId::named("monday"));
    let error = fails(write(&[numbers([1])], output.clone()).await, &["_overhand_writes"]);
    database.run(error.hint().unwrap().split_once("after ").unwrap().1).await;
    database.run(&format!("GRANT SELECT, INSERT ON _overhand_writes TO {}", database.schema)).await;
    let long = batch!("n" => Int64Array::from_iter_values(0..100), "s" => StringArray::new_repeated("é".repeat(50_000), 100));
    let parts: Vec<_> = (100..160).map(|n| long.slice(n % 100, 1)).chain([long.clone()]).collect();
    assert!(write(&parts, output.clone()).await.unwrap().warnings[0].contains("past 99 with setval"));
    assert!(write(&parts, output).await.unwrap().was_committed_before);
    assert_eq!(database.rows("SELECT count(*), min(length(s)) FROM t").await, ["160|50000"]);
    // Another test's superuser may be the one that is clearing them.
    database
        .until(
            "NOT EXISTS (SELECT FROM pg_largeobject_metadata WHERE lomowner = current_schema::text::regrole)",
        )
        .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn an_overwrite_is_refused_where_the_role_cannot_see_what_would_cascade() {
    let database = Database::with(
        "CREATE TABLE t (n int8 PRIMARY KEY); CREATE TABLE child (n int8 REFERENCES t ON DELETE CASCADE);
        INSERT INTO t VALUES (1); INSERT INTO child VALUES (1); ALTER TABLE child ENABLE ROW LEVEL SECURITY",
    );
    let database = database.await;
    let output = append(&database, &role(&database, "ALL ON t, child").await, "t");
    fails(
        write(&[numbers([2])], output.clone().mode(SaveMode::Overwrite)).await,
        &["might also delete", "child"],
    );
    write(&[numbers([1, 2])], output.upsert(["n"])).await.unwrap();
    assert_eq!(database.rows("TABLE t UNION ALL TABLE child").await, ["1", "1", "2"]);
}
