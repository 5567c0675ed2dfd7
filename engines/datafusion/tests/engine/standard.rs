//! SQL's answer, where DataFusion's own is another.

use overhand_datafusion::DataFrameExt;
use overhand_sdk::Output;

use crate::answers::{assert_sqls_answers, register};
use crate::context;
use crate::support::{assert_has, text};

#[tokio::test]
async fn a_query_gets_sqls_answer_or_is_refused() {
    assert_sqls_answers(&context().0).await;
}

#[tokio::test]
async fn a_corrected_query_keeps_its_columns_and_its_pushdown() {
    let (context, folder) = context();
    register(&context, folder.path()).await;
    let frame = context.sql("SELECT x, sum(id + 1), max(x) FROM f WHERE x > 0 GROUP BY x").await.unwrap();
    assert_eq!(frame.clone().collect().await.unwrap()[0].schema(), *frame.schema().inner());
    assert_has(&text(&context, "EXPLAIN SELECT id FROM f WHERE x < 1.5").await, &["filters=[x < 1.5"]);
}

#[tokio::test]
async fn a_sum_of_decimals_beside_a_distinct_count_is_written() {
    let (context, folder) = context();
    register(&context, folder.path()).await;
    let frame = context.sql("SELECT count(DISTINCT s), sum(CAST(id AS DECIMAL(7,2))) FROM t").await.unwrap();
    frame.write_to(Output::new(folder.path().join("out.csv"))).await.unwrap();
    assert!(std::fs::read_to_string(folder.path().join("out.csv")).unwrap().ends_with("\n2,15.00\n"));
}
