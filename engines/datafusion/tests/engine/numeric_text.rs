//! Numbers that a source could only read as text, as PostgreSQL's bare `numeric`.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::arrow::util::display::array_value_to_string;
use overhand_datafusion::SessionContextExt;
use overhand_sdk::{Table, numeric_text};

#[tokio::test]
async fn they_are_shown_and_cast_but_never_compared_as_text() {
    let schema = Arc::new(Schema::new(vec![numeric_text::mark(Field::new("n", DataType::Utf8, true))]));
    let rows =
        RecordBatch::try_new(schema.clone(), vec![Arc::new(StringArray::from(vec!["9", "10.0", "10"]))]);
    let (context, _scratch) = crate::context();
    context.register_source("t", Table::from_batches(schema, vec![vec![rows.unwrap()]])).unwrap();
    let run = async |sql: &str| context.sql(sql).await?.collect().await;
    for sql in [
        "SELECT * FROM t WHERE n > 9",
        "SELECT * FROM t WHERE n > '9'",
        "SELECT * FROM t WHERE n IN ('10')",
        "SELECT * FROM t ORDER BY n",
        "SELECT max(n) FROM t",
        "SELECT max(m) FROM (SELECT n AS m FROM t)",
        "SELECT max(m) FROM (SELECT coalesce(n, '0') AS m FROM t)",
        "SELECT max(n) FROM (SELECT n FROM t UNION ALL SELECT '1')",
        "SELECT max(n) FROM (SELECT n FROM t UNION ALL SELECT n FROM t)",
        "SELECT count(DISTINCT n) FROM t",
        "SELECT DISTINCT n FROM t",
        "SELECT n, count(*) FROM t GROUP BY n",
        "SELECT rank() OVER (ORDER BY n) FROM t",
        "SELECT * FROM t JOIN t AS u USING (n)",
        "SELECT 1 WHERE '10' IN (SELECT n FROM t)",
        "SELECT 1 WHERE '10' < (SELECT n FROM t LIMIT 1)",
    ] {
        let error = run(sql).await.expect_err(sql).to_string();
        assert!(error.contains("numeric_scale"), "{sql}: {error}");
    }
    // DataFusion refuses this one itself, before any rule runs.
    assert!(run("SELECT sum(n) FROM t").await.unwrap_err().to_string().contains("explicit type casts"));
    for (sql, expected) in [
        ("SELECT n FROM t WHERE n LIKE '%.0'", "10.0"),
        ("SELECT count(n) FROM t WHERE n IS NOT NULL", "3"),
        ("SELECT max(m) FROM (SELECT CAST(n AS DECIMAL(9, 1)) AS m FROM t)", "10.0"),
    ] {
        assert_eq!(array_value_to_string(run(sql).await.unwrap()[0].column(0), 0).unwrap(), expected);
    }
}
