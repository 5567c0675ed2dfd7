//! What passes between DataFusion and a source.

use std::sync::{Arc, Mutex};

use datafusion::arrow::array::{
    ArrayRef, Date32Array, Decimal128Array, Float64Array, Int32Array, RecordBatch, StringArray,
};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionContext;
use overhand_datafusion::{SessionContextExt, WithOverhand};
use overhand_sdk::{
    BatchStream, Estimate, Expr, ExpressionScan, Predicate, Result, Statistics, Support, Table, async_trait,
    batch_stream,
};
use overhand_shuffle::Session;

use crate::support::*;
use crate::{context, sorted};

fn awkward_rows() -> RecordBatch {
    let floats = [Some(-0.0), Some(0.0), Some(f64::NAN), Some(-f64::NAN), Some(2.5), Some(-1.0), None];
    let texts = [Some("a"), Some("A%"), Some("a\\b"), Some(""), Some("é"), Some("10"), None];
    let integers = [Some(i32::MAX), Some(0), Some(-3), Some(1), Some(2), Some(3), None];
    let columns: [(&str, ArrayRef); 5] = [
        ("i", Arc::new(Int32Array::from(integers.to_vec()))),
        ("f", Arc::new(Float64Array::from(floats.to_vec()))),
        ("s", Arc::new(StringArray::from(texts.to_vec()))),
        ("d", Arc::new(Decimal128Array::from_iter_values(0..7).with_precision_and_scale(5, 2).unwrap())),
        ("day", Arc::new(Date32Array::from_iter_values(0..7))),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

/// Applies every filter exactly, by Overhand's rules, and notes what it is asked.
#[derive(Clone, Default)]
struct Obedient {
    rows: Option<u64>,
    asked: Arc<Mutex<Vec<String>>>,
}

#[async_trait]
impl ExpressionScan for Obedient {
    fn schema(&self) -> SchemaRef {
        awkward_rows().schema()
    }

    fn support(&self, _: &Expr) -> Support {
        Support::Exact
    }

    fn statistics(&self) -> Statistics {
        let mut statistics = Statistics::default();
        statistics.rows = self.rows.map_or(Estimate::Unknown, Estimate::Estimated);
        statistics
    }

    async fn scan(&self, _: usize, columns: &[usize], filters: &[Expr]) -> Result<BatchStream> {
        let all = Expr::And(filters.to_vec());
        self.asked.lock().unwrap().push(format!("{columns:?} {all}"));
        Ok(batch_stream([Predicate::new(all, &self.schema())?.filter(&awkward_rows())?.project(columns)]))
    }
}

#[tokio::test]
async fn pushed_filters_keep_the_rows_that_unpushed_ones_do() {
    let (ours, _scratch) = context();
    ours.register_source("t", Table::from_expression_scan(Obedient::default())).unwrap();
    ours.register_batch("unpushed", awkward_rows()).unwrap();
    let mut tests = Vec::from(
        [
            "i + 1 < 0",
            "i / 2 = 1",
            "CAST(f AS TEXT) = '2.5'",
            "i IN (1, 2, 3, 9, NULL)",
            "i NOT IN (1, 2, 3, 9, NULL)",
            "f IN (0.0, 1.0, 2.0, 2.5)",
            "s LIKE 'a\\\\_'",
            "s LIKE 'A\\%'",
            "s ILIKE 'a%'",
            "s NOT LIKE '_'",
            "f IS NULL",
            "NOT (f > 1.0 AND i > 0)",
            "i > 1 OR s IS NULL",
            "TRY_CAST(s AS INT) > 3",
            "day = TIMESTAMP '1970-01-02 12:00:00'",
        ]
        .map(String::from),
    );
    for op in ["=", "<>", "<", "<=", ">", ">="] {
        let pairs = [
            ("f", "0.0"),
            ("f", "-0.0"),
            ("f", "2.5"),
            ("f", "-1.0"),
            ("f", "'NaN'::DOUBLE"),
            ("f", "f"),
            ("i", "1.5"),
            ("i", "2"),
        ];
        let more =
            [("s", "'a'"), ("d", "0.03"), ("d", "0.03::DECIMAL(5,2)"), ("day", "'1970-01-04'"), ("i", "f")];
        tests.extend(pairs.iter().chain(&more).map(|(column, value)| format!("{column} {op} {value}")));
    }
    for test in tests {
        let days = async |table| sorted(rows(&ours, &format!("SELECT day FROM {table} WHERE {test}")).await);
        assert_eq!(days("t").await, days("unpushed").await, "{test}");
    }
}

#[tokio::test]
async fn columns_filters_and_limits_reach_the_source() {
    let (builder, source) = (SessionStateBuilder::new_with_default_features(), Obedient::default());
    let context = SessionContext::new_with_state(
        builder.with_overhand(overhand_connectors::registry()).unwrap().build(),
    );
    context.register_source("t", Table::from_expression_scan(source.clone())).unwrap();
    let query = "SELECT s FROM t WHERE i > 1 LIMIT 2";
    assert_eq!(rows(&context, query).await, ["a", "é"]);
    assert_eq!(*source.asked.lock().unwrap(), ["[2] (i > 1)"]);
    let plan = text(&context, &format!("EXPLAIN {query}")).await;
    assert!(
        plan.contains("projection=[s], filters=[i > 1], limit=2") && !plan.contains("FilterExec"),
        "{plan}"
    );
    assert_has(
        &text(&context, "EXPLAIN SELECT s FROM t WHERE f > 1.0 AND i % 2 = 0").await,
        &["FilterExec", "filters=[f > 1e0]"],
    );
}

#[tokio::test]
async fn statistics_decide_which_side_a_join_holds() {
    for (first, second, held) in
        [(None, None, "[i]"), (Some(9_000_000), Some(10), "[i, s]"), (Some(10), Some(9_000_000), "[i]")]
    {
        let (context, _scratch) = context();
        for (name, rows) in [("a", first), ("b", second)] {
            context
                .register_source(name, Table::from_expression_scan(Obedient { rows, ..Obedient::default() }))
                .unwrap();
        }
        let plan = text(&context, "EXPLAIN SELECT b.s FROM a JOIN b ON a.i = b.i").await;
        let build_side = plan.lines().find(|line| line.contains("OverhandScanExec")).unwrap();
        assert!(build_side.contains(&format!("projection={held},")), "{plan}");
    }
}

#[tokio::test]
async fn exact_statistics_answer_without_a_scan_and_only_then() {
    let (context, _scratch) = context();
    register_tpch(&context).await;
    let query = "SELECT count(*), min(l_shipdate), max(l_quantity) FROM lineitem";
    assert!(!text(&context, &format!("EXPLAIN {query}")).await.contains("OverhandScanExec"));
    assert_eq!(rows(&context, query).await, ["60175|1992-01-04|50.00"]);
    assert_eq!(rows(&context, &format!("{query} WHERE l_orderkey = 1")).await, ["6|1996-01-29|36.00"]);
    assert_eq!(
        rows(&context, "SELECT count(*) FROM (SELECT l_tax FROM lineitem LIMIT 20000)").await,
        ["20000"]
    );
}

#[tokio::test]
async fn a_sources_order_and_partitioning_spare_sorts_and_shuffles() {
    let ((context, _scratch), folder) = (context(), tempfile::tempdir().unwrap());
    register_tpch(&context).await;
    let orders = Session::new(overhand_cli::registry())
        .unwrap()
        .read(tpch_folder().await.join("orders"))
        .await
        .unwrap();
    let by_date = orders.clone().sort(["o_orderdate"]).unwrap().partitions(7).unwrap();
    let by_customer = orders.repartition_by(["o_custkey"]).unwrap().partitions(7).unwrap();
    for (name, dataset) in [("by_date", by_date), ("by_customer", by_customer)] {
        drop(dataset.checkpoint(folder.path().join(name)).await.unwrap());
        context.register_input(name, folder.path().join(name)).await.unwrap();
    }
    for (table, query, spared) in [
        ("by_date", "SELECT o_orderdate FROM t ORDER BY 1 NULLS FIRST", Some("SortExec")),
        (
            "by_customer",
            "SELECT o_custkey, count(*) FROM t WHERE o_totalprice > 9999 GROUP BY 1 ORDER BY 1",
            Some("ShuffleExec"),
        ),
        ("by_customer", "SELECT o_orderdate, count(*) FROM t GROUP BY 1 ORDER BY 1", None),
        (
            "by_customer",
            "SELECT count(*) FROM (SELECT o_custkey FROM t GROUP BY 1) JOIN customer ON c_custkey = o_custkey",
            None,
        ),
    ] {
        let [ours, plain] = [table, "orders"].map(|table| query.replace("FROM t", &format!("FROM {table}")));
        assert!(rows(&context, &ours).await == rows(&context, &plain).await, "{query}");
        if let Some(node) = spared {
            let plan = text(&context, &format!("EXPLAIN {ours}")).await;
            assert!(
                !plan.contains(node) && text(&context, &format!("EXPLAIN {plain}")).await.contains(node),
                "{plan}"
            );
        }
    }
}

#[tokio::test]
async fn external_tables_come_from_the_registry() {
    let ((context, _scratch), folder) = (context(), tempfile::tempdir().unwrap());
    let path = folder.path().join("sales.txt");
    std::fs::write(&path, "a;5\nb;7\n").unwrap();
    let create = |rest: &str| {
        format!(
            "CREATE OR REPLACE EXTERNAL TABLE t (shop VARCHAR, n INT) STORED AS CSV LOCATION '{}' {rest}",
            path.display()
        )
    };
    rows(&context, &create("OPTIONS (delimiter ';', 'format.has_header' 'false')")).await;
    assert_eq!(rows(&context, "SELECT n FROM t WHERE shop = 'b'").await, ["7"]);
    assert_has(&error_of(&context, &create("OPTIONS (delimeter ';')")).await, &["did you mean `delimiter`"]);
    assert_has(&error_of(&context, &create("WITH ORDER (n)")).await, &["cannot have WITH ORDER"]);
    rows(&context, "CREATE EXTERNAL TABLE r STORED AS tpch LOCATION 'tpch://region'").await;
    assert_eq!(rows(&context, "SELECT count(*) FROM r").await, ["5"]);
    assert_has(
        &error_of(&context, "CREATE EXTERNAL TABLE m STORED AS PARQUET LOCATION 'missing'").await,
        &["missing", "no such file"],
    );
}

#[tokio::test]
async fn a_filter_that_turns_into_a_constant_still_filters() {
    let ((context, _scratch), folder) = (context(), tempfile::tempdir().unwrap());
    let place = folder.path().join("t");
    let create = "CREATE EXTERNAL TABLE t (n BIGINT, p BIGINT) STORED AS PARQUET PARTITIONED BY (p) LOCATION";
    rows(&context, &format!("{create} '{}'", place.display())).await;
    rows(&context, "INSERT INTO t VALUES (1, 1), (2, 2), (3, NULL)").await;
    let both = "(SELECT n, p, 'a' k FROM t UNION ALL SELECT n + 10, p, 'b' FROM t)";
    for (query, expected) in [
        (format!("SELECT n FROM {both} WHERE k = 'b'"), &["11", "12", "13"][..]),
        (format!("SELECT n FROM {both} WHERE k = 'b' OR p = 2"), &["2", "11", "12", "13"]),
        ("SELECT n FROM (SELECT n, p x, p y FROM t) WHERE x = y".into(), &["1", "2"]),
    ] {
        assert_eq!(rows(&context, &format!("{query} ORDER BY 1")).await, expected, "{query}");
    }
}
