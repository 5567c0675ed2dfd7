//! Writes run on the executors, and commit once.

use overhand_datafusion::{DataFrameExt, SessionContextExt};
use overhand_sdk::Output;

use crate::Rig;
use crate::s3_server::{SECRET, Server};
use crate::shared_writes::*;
use crate::support::*;

#[tokio::test]
async fn inserts_commit_whole_or_not_at_all_and_keep_their_order() {
    let rig = Rig::start(|launcher| launcher).await;
    let (context, target) = (&rig.context, rig.folder.path().join("t"));
    let columns = "(id BIGINT, status VARCHAR)";
    rows(
        context,
        &format!(
            "CREATE EXTERNAL TABLE t {columns} STORED AS PARQUET PARTITIONED BY (status) LOCATION '{}'",
            target.display()
        ),
    )
    .await;
    assert_eq!(rows(context, "SELECT count(*) FROM t").await, ["0"]);
    for total in ["15000", "30000"] {
        assert_eq!(
            rows(context, "INSERT INTO t SELECT o_orderkey, o_orderstatus FROM orders").await,
            ["15000"]
        );
        assert_eq!(rows(context, "SELECT count(id + 1) FROM t").await, [total]);
    }
    assert_has(
        &error_of(context, "INSERT OVERWRITE t SELECT 1 / (id - 59975), 'x' FROM t").await,
        &["Divide by zero"],
    );
    assert_eq!(
        rows(context, "INSERT OVERWRITE t SELECT DISTINCT * FROM t WHERE status = 'P'").await,
        ["363"]
    );
    assert_eq!(rows(context, "SELECT status, count(*) FROM t GROUP BY 1").await, ["P|363"]);

    let (query, path) =
        ("SELECT o_orderkey FROM orders ORDER BY o_totalprice DESC, 1", rig.folder.path().join("a.csv"));
    context.sql(query).await.unwrap().write_to(&path).await.unwrap();
    assert!(std::fs::read_to_string(&path).unwrap().lines().skip(1).eq(rows(context, query).await));
    rig.stop().await;
}

#[tokio::test]
async fn a_checkpoint_is_the_next_jobs_table() {
    let rig = Rig::start(|launcher| launcher).await;
    let frame = rig.context.sql("SELECT o_custkey, count(*) n FROM orders GROUP BY 1").await.unwrap();
    let kept = frame.checkpoint(rig.folder.path().join("kept")).await.unwrap();
    rig.context.register_table("kept", kept.into_view()).unwrap();
    assert_eq!(rows(&rig.context, "SELECT count(*), sum(n) FROM kept").await, ["1000|15000"]);
    rig.stop().await;
}

#[tokio::test]
async fn credentials_are_refused_before_anything_is_sent() {
    let (rig, server) = (Rig::start(|launcher| launcher.executors(1)).await, Server::start(true).await);
    let public = Server::start(false).await;
    for server in [&server, &public] {
        std::fs::write(server.folder.path().join("bucket/a.csv"), "n\n1\n").unwrap();
    }
    rig.context.register_input("keyed", server.input("a.csv")).await.unwrap();
    rig.context
        .register_input("signed", format!("{}/bucket/a.csv?x={SECRET}", public.endpoint))
        .await
        .unwrap();
    let region = rig.context.table("region").await.unwrap();
    for message in [
        error_of(&rig.context, "SELECT * FROM keyed").await,
        error_of(&rig.context, "SELECT * FROM region WHERE r_regionkey IN (SELECT n FROM signed)").await,
        region.clone().write_to(server.output("out")).await.unwrap_err().to_string(),
        region
            .write_to(Output::new(format!("postgres://user:{SECRET}@127.0.0.1:1/db")).option("table", "t"))
            .await
            .unwrap_err()
            .to_string(),
    ] {
        assert!(message.contains("none may travel to a cluster") && !message.contains(SECRET), "{message}");
    }
    rig.stop().await;
}

#[tokio::test]
async fn writes_are_laid_out_and_seen_as_in_one_process() {
    let rig = Rig::start(|launcher| launcher).await;
    assert_one_sorted_file_for_each_value(&rig.context).await;
    assert_a_checkpoint_keeps_its_order(&rig.context).await;
    assert_an_overwritten_table_is_opened_again(&rig.context).await;
    assert_tables_see_their_sessions_writes(&rig.context).await;
    let session =
        async || overhand_ballista::connect(rig.cluster.url(), crate::gate::registry()).await.unwrap();
    assert_each_session_replaces_its_rejects(session).await;
    rig.stop().await;
}

#[tokio::test]
async fn copy_commits_whole_and_keeps_its_options() {
    let rig = Rig::start(|launcher| launcher).await;
    let (context, folder) = (&rig.context, rig.folder.path());
    let copy = |query: &str, place: &str, rest: &str| {
        format!("COPY ({query}) TO '{}/{place}' {rest}", folder.display())
    };
    let keys = "SELECT r_regionkey, NULL + 1 FROM region ORDER BY 1 DESC";
    rows(
        context,
        &copy(keys, "a.txt", "STORED AS CSV OPTIONS (delimiter ';', has_header false, null_value N)"),
    )
    .await;
    let failing = copy("SELECT 1 / (o_orderkey - 59975) FROM orders", "a.txt", "STORED AS CSV");
    assert_has(&error_of(context, &failing).await, &["Divide by zero"]);
    assert_eq!(std::fs::read_to_string(folder.join("a.txt")).unwrap(), "4;N\n3;N\n2;N\n1;N\n0;N\n");

    for (place, rest) in
        [("one.parquet", ""), ("one.arrow", ""), ("t", "STORED AS PARQUET PARTITIONED BY (s)")]
    {
        let statement = copy("SELECT o_orderkey AS id, o_orderstatus AS s FROM orders", place, rest);
        assert_has(&text(context, &format!("EXPLAIN {statement}")).await, &["OverhandStageExec"]);
        assert!(!folder.join(place).exists());
        assert_has(&text(context, &format!("EXPLAIN ANALYZE {statement}")).await, &["OverhandCommitExec"]);
        context.register_input("copied", folder.join(place)).await.unwrap();
        assert_eq!(rows(context, "SELECT count(DISTINCT id) FROM copied").await, ["15000"]);
        context.deregister_table("copied").unwrap();
    }
    rig.stop().await;
}

#[tokio::test]
async fn executors_learn_the_mode_the_key_and_the_id() {
    let rig = Rig::start(|launcher| launcher.executors(1)).await;
    rig.open_gate();
    let gate = format!("gate://{}/open", rig.folder.path().display());
    let seen = || std::fs::read_to_string(rig.folder.path().join("open.committing")).unwrap();
    let options = "OPTIONS (mode upsert, key 'r_regionkey, r_name', write_id a)";
    rows(&rig.context, &format!("COPY region TO '{gate}' STORED AS gate {options}")).await;
    assert_eq!(seen(), r#"upsert ["r_regionkey", "r_name"] af63dc4c8601ec8c true"#);
    rows(&rig.context, &format!("CREATE EXTERNAL TABLE t STORED AS gate LOCATION '{gate}' OPTIONS (key n)"))
        .await;
    rows(&rig.context, "REPLACE INTO t SELECT r_regionkey FROM region").await;
    assert!(seen().starts_with(r#"upsert ["n"] "#) && seen().ends_with("false"), "{}", seen());
    rig.stop().await;
}

#[tokio::test]
async fn lake_tables_are_read_and_written() {
    let rig = Rig::start(|launcher| launcher).await;
    check_lake_tables(&rig.context, rig.folder.path()).await;
    rig.stop().await;
}
