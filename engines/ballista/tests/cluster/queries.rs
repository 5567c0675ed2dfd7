//! Queries give the answers of a single process.

use datafusion::prelude::SessionContext;
use overhand_datafusion::{SessionContextExt, WithOverhand};
use overhand_sdk::Table;

use crate::Rig;
use crate::support::*;

#[tokio::test]
async fn tpch_runs_on_our_writer_and_reader() {
    let rig = Rig::start(|launcher| launcher).await;
    assert_stock_answers(&rig.context).await;
    let plan = text(&rig.context, &format!("EXPLAIN ANALYZE {}", stock_answers().await[8].0)).await;
    for metric in ["shuffle_bytes_written=", "shuffle_local_bytes_read=", "shuffle_remote_bytes_read="] {
        assert!(plan.split(metric).skip(1).any(|figure| !figure.starts_with('0')), "no {metric} in {plan}");
    }
    let stock_readers =
        plan.lines().filter(|line| line.contains("ShuffleReaderExec") && line.contains("fetch_requests"));
    assert_eq!(stock_readers.count(), 0, "{plan}");
    rig.stop().await;
}

#[tokio::test]
async fn tpch_with_every_join_shuffled_in_little_memory() {
    let rig = Rig::start(|launcher| launcher.memory(48 << 20)).await;
    rig.partition_every_join().await;
    rows(&rig.context, "SET datafusion.execution.sort_spill_reservation_bytes = 100000").await;
    assert_stock_answers(&rig.context).await;
    rig.stop().await;
}

async fn assert_local_answers(rig: &Rig, queries: &[&str]) {
    let local = SessionContext::new().with_overhand(overhand_cli::registry()).unwrap();
    register_tpch(&local).await;
    for query in queries {
        let (found, expected) = (rows(&rig.context, query).await, rows(&local, query).await);
        let difference = found.iter().zip(&expected).find(|(a, b)| a != b);
        assert!(found == expected, "{query}: {} rows for {}, {difference:?}", found.len(), expected.len());
    }
}

#[tokio::test]
async fn no_scan_is_read_twice_under_either_planner() {
    let rig = Rig::start(|launcher| launcher).await;
    for is_adaptive in [false, true] {
        rows(&rig.context, &format!("SET ballista.planner.adaptive.enabled = {is_adaptive}")).await;
        let queries = [
            "SELECT count(l_tax + 1), sum(l_quantity) FROM lineitem",
            "SELECT k % 5, count(*) FROM (SELECT l_orderkey k FROM lineitem UNION ALL SELECT o_orderkey FROM orders UNION ALL SELECT n_nationkey FROM nation) GROUP BY 1 ORDER BY 1",
            "SELECT count(*) FROM (SELECT l_orderkey FROM lineitem UNION SELECT c_custkey FROM customer)",
            "SELECT count(x) FROM (SELECT l_tax + 1 x FROM lineitem LIMIT 20000)",
            "SELECT count(*), sum(c_custkey + r_regionkey) FROM customer, region",
            "SELECT count(*), count(o_orderkey) FROM customer LEFT JOIN orders ON c_custkey = o_custkey",
            "SELECT count(*) FROM customer WHERE c_custkey NOT IN (SELECT o_custkey FROM orders)",
            "SELECT o_orderkey, rank() OVER (PARTITION BY o_custkey ORDER BY o_orderkey) FROM orders ORDER BY o_totalprice, 1",
            "SELECT o_clerk, count(*) FROM orders WHERE o_orderkey < 0 GROUP BY 1",
        ];
        assert_local_answers(&rig, &queries).await;
    }
    rig.stop().await;
}

#[tokio::test]
async fn limits_and_orders_outlast_the_cut_into_stages() {
    let rig = Rig::start(|launcher| launcher).await;
    let first = "(SELECT * FROM orders ORDER BY o_orderkey LIMIT 12000)";
    let queries = [
        "SELECT count(DISTINCT k) FROM (SELECT o_orderkey k FROM orders WHERE o_custkey % 2 = 0 LIMIT 9) JOIN lineitem ON k = l_orderkey",
        "SELECT count(n_name) FROM (SELECT n_name FROM nation JOIN region ON n_regionkey = r_regionkey LIMIT 3)",
        "SELECT count(n_name) FROM (SELECT n_name FROM nation JOIN customer ON n_nationkey = c_nationkey LIMIT 30 OFFSET 1480)",
        &format!("SELECT o_orderkey, c_name FROM customer JOIN {first} ON c_custkey = o_custkey ORDER BY 1"),
        &format!(
            "SELECT o_orderkey, n_name FROM nation JOIN {first} ON n_nationkey = o_custkey % 25 ORDER BY 1"
        ),
        &format!(
            "SELECT o_orderkey FROM {first} WHERE o_custkey IN (SELECT l_partkey FROM lineitem WHERE l_comment NOT LIKE '%q%z%') ORDER BY 1"
        ),
        &format!("SELECT o_orderkey, count(*) FROM {first} GROUP BY 1 ORDER BY 1"),
    ];
    assert_local_answers(&rig, &queries).await;
    rig.stop().await;
}

#[tokio::test]
async fn a_join_with_no_equality_gives_each_unmatched_row_once() {
    let rig = Rig::start(|launcher| launcher).await;
    let matches = "c_custkey + 22 < n_nationkey";
    for kind in ["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"] {
        let query = format!("SELECT n_name, c_name FROM nation {kind} customer ON {matches} ORDER BY 1, 2");
        assert_local_answers(&rig, &[&query]).await;
    }
    for test in ["EXISTS", "NOT EXISTS", "n_regionkey = 0 OR EXISTS"] {
        let query = format!(
            "SELECT n_name FROM nation WHERE {test} (SELECT 1 FROM customer WHERE {matches}) ORDER BY 1"
        );
        assert_local_answers(&rig, &[&query]).await;
    }
    rows(&rig.context, "SET ballista.planner.adaptive.enabled = true").await;
    let query = format!("SELECT n_name FROM nation LEFT JOIN customer ON {matches}");
    assert_has(&error_of(&rig.context, &query).await, &["the adaptive planner cannot run"]);
    rig.stop().await;
}

#[tokio::test]
async fn a_plan_means_the_same_after_it_has_travelled() {
    let rig = Rig::start(|launcher| launcher).await;
    let gaps = "(SELECT n_nationkey k, nullif(n_regionkey, 1) v FROM nation)";
    let queries = [
        &format!(
            "SELECT k, row_number() OVER (ORDER BY k DESC), lag(k) OVER (ORDER BY k), nth_value(k, 2) OVER (ORDER BY k) FROM {gaps} ORDER BY 1"
        ),
        &format!(
            "SELECT k, lag(v) IGNORE NULLS OVER (ORDER BY k), last_value(v) IGNORE NULLS OVER (ORDER BY k) FROM {gaps} ORDER BY 1"
        ),
        &format!(
            "SELECT k, sum(k) FILTER (WHERE v > 2) OVER (), count(*) FILTER (WHERE v = 0) OVER (ORDER BY k ROWS 3 PRECEDING) c FROM {gaps} ORDER BY 1"
        ),
        &format!(
            "SELECT k, count(DISTINCT v) OVER (), sum(k) OVER (ORDER BY k DESC), sum(v) OVER (ORDER BY k) FROM {gaps} ORDER BY 1"
        ),
        &format!(
            "SELECT v, array_agg(k ORDER BY k DESC), first_value(k ORDER BY k), sum(k) FILTER (WHERE k > 9) FROM {gaps} GROUP BY 1 ORDER BY 1"
        ),
        "SELECT unnest(string_to_array(r_name, ' ')), make_array(r_regionkey, 1) FROM region ORDER BY 1",
        "SELECT n_name, r_name FROM nation LEFT JOIN (SELECT * FROM region WHERE false) ON n_regionkey < r_regionkey ORDER BY 1",
        "SELECT n_name FROM nation WHERE n_regionkey NOT IN (SELECT r_regionkey FROM region LIMIT 0) ORDER BY 1",
        "SELECT r_name FROM region WHERE false",
        "SELECT sum(value) FROM generate_series(1, 1000)",
        "DESCRIBE region",
    ];
    assert_local_answers(&rig, &queries).await;
    rig.stop().await;
}

#[tokio::test]
async fn what_cannot_travel_is_refused_by_name() {
    let rig = Rig::start(|launcher| launcher.executors(1)).await;
    let schema = overhand_sdk::parse_schema("n INT").unwrap();
    rig.context.register_source("mine", Table::from_batches(schema, Vec::new())).unwrap();
    assert_has(
        &error_of(&rig.context, "SELECT * FROM mine, region").await,
        &["mine: this table exists only in this process"],
    );
    assert_has(
        &error_of(&rig.context, "SELECT 1 / (r_regionkey - 2) FROM region").await,
        &["the cluster at df://", ": Divide by zero"],
    );
    for (query, phrase) in [
        (
            "WITH RECURSIVE t AS (SELECT r_regionkey n FROM region UNION ALL SELECT n + 1 FROM t WHERE n < 9) SELECT * FROM t",
            "cannot run WITH RECURSIVE",
        ),
        (
            "SELECT array_agg(r_name) FILTER (WHERE r_regionkey > 1) OVER () FROM region",
            "FILTER in a window works only with",
        ),
        (
            "SELECT array_agg(r_name) OVER (ORDER BY r_name) FROM (SELECT * FROM region ORDER BY r_name DESC LIMIT 4)",
            "sorted the other way",
        ),
    ] {
        assert_has(&error_of(&rig.context, query).await, &[phrase]);
    }
    rig.stop().await;
}

#[tokio::test]
async fn a_query_gets_sqls_answer_or_is_refused() {
    let rig = Rig::start(|launcher| launcher).await;
    crate::answers::assert_sqls_answers(&rig.context).await;
    rig.stop().await;
}

#[tokio::test]
async fn a_union_whose_tasks_have_different_operators_runs() {
    let rig = Rig::start(|launcher| launcher).await;
    let with_total = "SELECT o_orderstatus, count(*) FROM orders GROUP BY 1 UNION ALL SELECT 'all', 0";
    for (union, count) in [("SELECT o_orderkey FROM orders UNION ALL SELECT 1", 15001), (with_total, 4)] {
        assert_eq!(rows(&rig.context, union).await.len(), count);
        assert_has(&text(&rig.context, &format!("EXPLAIN ANALYZE {union}")).await, &["UnionExec"]);
    }
    rig.stop().await;
}
