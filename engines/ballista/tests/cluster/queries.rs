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

#[tokio::test]
async fn no_scan_is_read_twice_under_either_planner() {
    let (rig, local) = (
        Rig::start(|launcher| launcher).await,
        SessionContext::new().with_overhand(overhand_etl::registry()).unwrap(),
    );
    register_tpch(&local).await;
    for is_adaptive in [false, true] {
        rows(&rig.context, &format!("SET ballista.planner.adaptive.enabled = {is_adaptive}")).await;
        for query in [
            "SELECT count(l_tax + 1), sum(l_quantity) FROM lineitem",
            "SELECT k % 5, count(*) FROM (SELECT l_orderkey k FROM lineitem UNION ALL SELECT o_orderkey FROM orders UNION ALL SELECT n_nationkey FROM nation) GROUP BY 1 ORDER BY 1",
            "SELECT count(*) FROM (SELECT l_orderkey FROM lineitem UNION SELECT c_custkey FROM customer)",
            "SELECT count(x) FROM (SELECT l_tax + 1 x FROM lineitem LIMIT 20000)",
            "SELECT count(*), sum(c_custkey + r_regionkey) FROM customer, region",
            "SELECT count(*), count(o_orderkey) FROM customer LEFT JOIN orders ON c_custkey = o_custkey",
            "SELECT count(*) FROM customer WHERE c_custkey NOT IN (SELECT o_custkey FROM orders)",
            "SELECT o_orderkey, rank() OVER (PARTITION BY o_custkey ORDER BY o_orderkey) FROM orders ORDER BY o_totalprice, 1",
            "SELECT o_clerk, count(*) FROM orders WHERE o_orderkey < 0 GROUP BY 1",
        ] {
            assert!(
                rows(&rig.context, query).await == rows(&local, query).await,
                "adaptive: {is_adaptive}, {query}"
            );
        }
    }
    rig.stop().await;
}

#[tokio::test]
async fn limits_and_orders_outlast_the_cut_into_stages() {
    let (rig, local) = (
        Rig::start(|launcher| launcher).await,
        SessionContext::new().with_overhand(overhand_etl::registry()).unwrap(),
    );
    register_tpch(&local).await;
    let first = "(SELECT * FROM orders ORDER BY o_orderkey LIMIT 12000)";
    for query in [
        "SELECT count(DISTINCT k) FROM (SELECT o_orderkey k FROM orders WHERE o_custkey % 2 = 0 LIMIT 9) JOIN lineitem ON k = l_orderkey".into(),
        format!("SELECT o_orderkey, c_name FROM customer JOIN {first} ON c_custkey = o_custkey ORDER BY 1"),
        format!("SELECT o_orderkey, n_name FROM nation JOIN {first} ON n_nationkey = o_custkey % 25 ORDER BY 1"),
        format!("SELECT o_orderkey FROM {first} WHERE o_custkey IN (SELECT l_partkey FROM lineitem WHERE l_comment NOT LIKE '%q%z%') ORDER BY 1"),
        format!("SELECT o_orderkey, count(*) FROM {first} GROUP BY 1 ORDER BY 1"),
    ] {
        assert!(rows(&rig.context, &query).await == rows(&local, &query).await, "{query}");
    }
    rig.stop().await;
}

#[tokio::test]
async fn what_cannot_travel_is_refused_by_name() {
    let rig = Rig::start(|launcher| launcher.executors(1)).await;
    let schema = overhand_sdk::parse_schema("n INT").unwrap();
    rig.context.register_source("mine", Table::from_batches(schema, Vec::new())).unwrap();
    assert_has(
        &error_of(&rig.context, "SELECT * FROM mine").await,
        &["mine: this table exists only in this process"],
    );
    assert_has(&error_of(&rig.context, "SELECT 1 / (r_regionkey - 2) FROM region").await, &["DivideByZero"]);
    rig.stop().await;
}
