//! `INSERT`, through the two-phase commit.

use std::sync::Arc;

use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::prelude::SessionContext;
use overhand_datafusion::internal::from_engine;
use overhand_datafusion::{DataFrameExt, SessionContextExt};
use overhand_sdk::{CommitOutcome, Output, SaveMode};
use overhand_shuffle::ShuffleConfig;

use crate::shared_writes::*;
use crate::support::*;
use crate::{config, context, context_with};

async fn create(context: &SessionContext, format: &str, folder: &std::path::Path, rest: &str) {
    let columns = "(id BIGINT NOT NULL, status VARCHAR)";
    rows(
        context,
        &format!(
            "CREATE EXTERNAL TABLE t {columns} STORED AS {format} {rest} LOCATION '{}/t'",
            folder.display()
        ),
    )
    .await;
}

#[tokio::test]
async fn inserts_append_and_overwrite() {
    for format in ["PARQUET", "CSV", "ARROW"] {
        let ((context, _scratch), folder) = (context(), tempfile::tempdir().unwrap());
        register_tpch(&context).await;
        create(&context, format, folder.path(), "").await;
        for (statement, inserted, total) in [
            ("INSERT INTO t SELECT o_orderkey, o_orderstatus FROM orders", "15000", "15000"),
            ("INSERT INTO t VALUES (1, NULL), (2, 'x')", "2", "15002"),
            ("INSERT INTO t SELECT * FROM t", "15002", "30004"),
            ("INSERT OVERWRITE t SELECT DISTINCT * FROM t WHERE id < 3", "4", "4"),
            ("INSERT OVERWRITE t SELECT * FROM t WHERE false", "0", "0"),
        ] {
            assert_eq!(rows(&context, statement).await, [inserted], "{format}: {statement}");
            assert_eq!(rows(&context, "SELECT count(*) FROM t").await, [total], "{format}: {statement}");
        }
    }
}

#[tokio::test]
async fn a_failed_or_dropped_insert_changes_nothing() {
    let ((context, _scratch), folder) = (context(), tempfile::tempdir().unwrap());
    register_tpch(&context).await;
    create(&context, "PARQUET", folder.path(), "").await;
    rows(&context, "INSERT INTO t VALUES (1, 'kept')").await;
    let before = files_in(folder.path());
    let failing = "INSERT OVERWRITE t SELECT 1 / (l_orderkey - 59975), 'x' FROM lineitem";
    assert_has(&error_of(&context, failing).await, &["Divide by zero"]);
    assert_has(
        &error_of(&context, "INSERT OVERWRITE t SELECT nullif(o_orderkey, 60000), 'x' FROM orders").await,
        &["id", "null"],
    );
    assert_eq!(files_in(folder.path()), before);
    tokio::select! {
        ended = rows(&context, "INSERT OVERWRITE t SELECT value, 'x' FROM range(100000000000)") => panic!("{ended:?}"),
        () = eventually("rows are staged", || folder.path().join("t/_overhand-staging").exists()) => {}
    }
    eventually("the staged rows go", || !folder.path().join("t/_overhand-staging").exists()).await;
    assert_eq!(rows(&context, "SELECT * FROM t").await, ["1|kept"]);
}

#[tokio::test]
async fn rows_go_into_the_folders_that_a_table_has() {
    let ((context, _scratch), folder) = (context(), tempfile::tempdir().unwrap());
    register_tpch(&context).await;
    create(&context, "PARQUET", folder.path(), "PARTITIONED BY (status)").await;
    rows(&context, "INSERT INTO t SELECT o_orderkey, o_orderstatus FROM orders").await;
    assert!(files_in(&folder.path().join("t/status=F")).len() == 1);
    context.register_input("found", folder.path().join("t")).await.unwrap();
    rows(&context, "INSERT INTO found VALUES (0, 'new')").await;
    assert_eq!(files_in(&folder.path().join("t/status=new")).len(), 1);
    assert_eq!(
        rows(&context, "SELECT status, count(*) FROM found GROUP BY 1 ORDER BY 1").await,
        ["F|7304", "O|7333", "P|363", "new|1"]
    );
}

#[tokio::test]
async fn a_written_file_keeps_the_querys_order_and_its_mode() {
    let ((context, _scratch), folder) = (context(), tempfile::tempdir().unwrap());
    register_tpch(&context).await;
    let (query, path) =
        ("SELECT o_orderkey FROM orders ORDER BY o_totalprice DESC, 1", folder.path().join("a.csv"));
    let frame = context.sql(query).await.unwrap();
    assert_eq!(frame.clone().write_to(&path).await.unwrap(), 15_000);
    assert!(std::fs::read_to_string(&path).unwrap().lines().skip(1).eq(rows(&context, query).await));
    assert_has(&frame.clone().write_to(&path).await.unwrap_err().to_string(), &["a.csv", "exists"]);
    assert_eq!(frame.write_to(Output::new(&path).mode(SaveMode::Ignore)).await.unwrap(), 0);
    let twice =
        context.sql("SELECT * FROM region a, region b").await.unwrap().write_to(folder.path().join("b.csv"));
    assert_has(&twice.await.unwrap_err().to_string(), &["more than one column is called `r_regionkey`"]);
}

#[tokio::test]
async fn a_dynamic_overwrite_replaces_only_the_partitions_that_it_has_rows_for() {
    for (option, setting, left) in [
        ("", "static", &["3|a"][..]),
        ("", "dynamic", &["2|b", "3|a"]),
        ("OPTIONS (partition_overwrite_mode 'dynamic')", "static", &["2|b", "3|a"]),
        ("OPTIONS (partition_overwrite_mode 'static')", "dynamic", &["3|a"]),
    ] {
        let ((context, _scratch), folder) = (context(), tempfile::tempdir().unwrap());
        create(&context, "PARQUET", folder.path(), &format!("PARTITIONED BY (status) {option}")).await;
        rows(&context, &format!("SET overhand.partition_overwrite_mode = '{setting}'")).await;
        rows(&context, "INSERT INTO t VALUES (1, 'a'), (2, 'b')").await;
        rows(&context, "INSERT OVERWRITE t VALUES (3, 'a')").await;
        assert_eq!(rows(&context, "SELECT * FROM t ORDER BY 1").await, left, "{option} {setting}");
        assert_has(&error_of(&context, "SET overhand.partition_overwrite_mode = 'some'").await, &["dynamic"]);
    }
}

#[tokio::test]
async fn each_partition_value_gets_one_file_in_the_querys_order() {
    let pool = Arc::new(FairSpillPool::new(24 << 20));
    let mut config = config();
    config.options_mut().execution.sort_spill_reservation_bytes = 1 << 20;
    let (context, _scratch) = context_with(config, ShuffleConfig::default(), Some(pool));
    register_tpch(&context).await;
    assert_one_sorted_file_for_each_value(&context).await;

    // About four times the pool.
    let folder = tempfile::tempdir().unwrap();
    let query =
        "SELECT value % 5 AS g, value, repeat('x', 200) || value AS pad FROM range(400000) ORDER BY 2 DESC";
    let output = Output::new(folder.path()).partition_by(["g"]);
    assert_eq!(context.sql(query).await.unwrap().write_to(output).await.unwrap(), 400_000);
    assert!((0..5).all(|value| files_in(&folder.path().join(format!("g={value}"))).len() == 1));
}

#[tokio::test]
async fn a_sum_beside_a_distinct_count_is_written_in_the_type_that_the_query_has() {
    let ((context, _scratch), folder) = (context(), tempfile::tempdir().unwrap());
    register_tpch(&context).await;
    let query = "SELECT count(DISTINCT o_custkey) AS n, sum(o_totalprice) AS total FROM orders";
    let (frame, path) = (context.sql(query).await.unwrap(), folder.path().join("a.parquet"));
    frame.clone().write_to(&path).await.unwrap();
    context.register_input("written", &path).await.unwrap();
    assert_eq!(rows(&context, "SELECT * FROM written").await, rows(&context, query).await);
    let written = context.table("written").await.unwrap();
    assert_eq!(written.schema().field(1).data_type(), frame.schema().field(1).data_type());
}

#[tokio::test]
async fn a_sorted_checkpoint_needs_no_sort() {
    let (context, _scratch) = context();
    register_tpch(&context).await;
    assert_a_checkpoint_keeps_its_order(&context).await;
}

#[tokio::test]
async fn a_table_that_another_process_overwrote_is_opened_again() {
    let (context, _scratch) = context();
    assert_an_overwritten_table_is_opened_again(&context).await;
}

#[tokio::test]
async fn a_table_sees_what_its_session_wrote_under_another_name() {
    let (context, _scratch) = context();
    assert_tables_see_their_sessions_writes(&context).await;
}

#[tokio::test]
async fn a_sessions_tables_share_their_rejects_and_the_next_replaces_them() {
    assert_each_session_replaces_its_rejects(async || context().0).await;
}

#[tokio::test]
async fn a_refused_write_says_that_nothing_was_committed() {
    let ((context, _scratch), folder) = (context(), tempfile::tempdir().unwrap());
    let frame = context.sql("SELECT 1 AS id").await.unwrap();
    let error = frame.write_to(Output::new(folder.path()).upsert(["id"])).await.unwrap_err();
    assert_eq!(from_engine(error).commit_outcome(), Some(CommitOutcome::NotCommitted));
}

#[tokio::test]
async fn a_table_behind_a_link_sees_what_the_session_appends() {
    let ((context, _scratch), folder) = (crate::context(), tempfile::tempdir().unwrap());
    let (real, link) = (folder.path().join("real"), folder.path().join("link"));
    let append = async || {
        let output = overhand_sdk::Output::new(&real).mode(overhand_sdk::SaveMode::Append);
        context.sql("SELECT 1 AS n").await.unwrap().write_to(output).await.unwrap();
    };
    append().await;
    std::os::unix::fs::symlink(&real, &link).unwrap();
    context.register_input("linked", &link).await.unwrap();
    append().await;
    assert_eq!(rows(&context, "SELECT sum(n) FROM linked").await, ["2"]);
}

#[tokio::test]
async fn lake_tables_are_read_and_written() {
    use overhand_datafusion::WithOverhand;
    let context = SessionContext::new().with_overhand(overhand_cli::registry()).unwrap();
    register_tpch(&context).await;
    check_lake_tables(&context, tempfile::tempdir().unwrap().path()).await;
}
