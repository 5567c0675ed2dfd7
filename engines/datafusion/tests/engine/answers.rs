//! Queries that DataFusion gets wrong, with SQL's answers. The cluster's tests use them too.

use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, TimestampSecondArray};
use datafusion::prelude::SessionContext;
use overhand_datafusion::SessionContextExt;
use overhand_sdk::{Input, Table, parse_schema};
use overhand_shuffle::Session;

use crate::support::{assert_has, error_of, rows};

/// The rows are sorted, and have a space between them.
const ANSWERS: &[(&str, &str)] = &[
    ("SELECT s FROM t EXCEPT ALL SELECT 'a'", "NULL a a b"),
    ("SELECT s FROM t INTERSECT ALL SELECT s FROM t WHERE id IN (1, 2, 5)", "NULL a a"),
    ("SELECT s FROM t EXCEPT SELECT 'a'", "NULL b"),
    ("SELECT x FROM f EXCEPT ALL SELECT x FROM f WHERE id IN (1, 3)", "-inf 0.0 1.0 NaN"),
    (
        "WITH u AS (SELECT named_struct('a', id, 'n', named_struct('a', -id, 'c', 7)) s FROM t WHERE id < 3 LIMIT 9) \
        SELECT s['a'], s['c'] FROM (SELECT s['n'] s FROM u) WHERE s['a'] = -2",
        "-2|7",
    ),
    (
        "SELECT 1 - d, d + CAST(2.5 AS DECIMAL(2,1)), arrow_typeof(1 - d), sum(d) OVER (ORDER BY d) \
        FROM (SELECT CAST(id / 8.0 AS DECIMAL(9,3)) d FROM t WHERE id < 3)",
        "0.750|2.750|Decimal128(24, 3)|0.375 0.875|2.625|Decimal128(24, 3)|0.125",
    ),
    ("SELECT count(*) FROM t JOIN t u ON t.s = u.s JOIN t v ON u.id IS NOT DISTINCT FROM v.id", "10"),
    ("SELECT count(*) FROM t JOIN t u ON t.s IS NOT DISTINCT FROM u.s JOIN t v ON u.id = v.id", "11"),
    ("SELECT count(*) FROM t JOIN t u ON t.s IS NOT DISTINCT FROM u.s WHERE t.n = u.n", "6"),
    ("SELECT count(*) FROM t JOIN t u ON t.n - 1 IS NOT DISTINCT FROM u.n - 1 WHERE t.id > 3", "2"),
    ("SELECT count(*) FROM f JOIN f g ON nullif(f.x, 1) IS NOT DISTINCT FROM nullif(g.x, 1)", "10"),
    (
        "SELECT u.n FROM (SELECT * FROM t WHERE id < 3) t RIGHT JOIN (SELECT * FROM t WHERE id < 5) u ON t.id = u.id \
        WHERE t.n IS NULL",
        "-9000000000000000000 1",
    ),
    ("SELECT u.s FROM t LEFT JOIN t u ON u.id = t.id AND u.s = 'a' ORDER BY u.s DESC LIMIT 2", "NULL NULL"),
    ("SELECT u.s FROM t LEFT JOIN t u ON u.id = t.id AND u.s = 'b' ORDER BY u.s LIMIT 1", "b"),
    (
        "SELECT one FROM t FULL JOIN (SELECT id, 1 one FROM t WHERE id < 4) u USING (id) ORDER BY one DESC LIMIT 1",
        "NULL",
    ),
    ("SELECT s FROM t WHERE s = 'a' GROUP BY ROLLUP (s) ORDER BY s DESC LIMIT 1", "NULL"),
    ("SELECT s FROM t WHERE s = 'a' GROUP BY ROLLUP (s) ORDER BY s LIMIT 1", "a"),
    (
        "WITH u AS (SELECT CAST(nullif(id, 5) - 1 AS INT) k, nullif(id, 5) - 1 w FROM t) SELECT count(*) FROM u JOIN u v \
        ON (u.k IS NOT DISTINCT FROM v.k) AND (u.k IS NOT DISTINCT FROM v.w)",
        "5",
    ),
    ("SELECT sum(n) FROM t", "9000000000000000001"),
    (
        "SELECT sum(DISTINCT n) OVER (ORDER BY id ROWS 1 PRECEDING) FROM t WHERE id < 4",
        "0 9000000000000000000 9000000000000000000",
    ),
    ("SELECT sum(CAST(n AS DECIMAL(38,0))), -sum(id) FROM t", "9000000000000000001|-15"),
    ("SELECT x, count(*) FROM f GROUP BY x", "-inf|1 0.0|2 1.0|1 NaN|2"),
    ("SELECT count(*) FROM (SELECT x FROM f GROUP BY ROLLUP (x, id % 1))", "9"),
    ("SELECT count(DISTINCT x), count(DISTINCT [x]), min(x), max(x) FROM f", "4|4|-inf|NaN"),
    ("SELECT id % 2, min(x), max(x) FROM f GROUP BY 1", "0|-inf|NaN 1|0.0|NaN"),
    ("SELECT DISTINCT x FROM f", "-inf 0.0 1.0 NaN"),
    ("SELECT count(*) FROM f JOIN f g USING (x)", "10"),
    ("SELECT id FROM f WHERE x > 0", "1 2 5"),
    ("SELECT id FROM f WHERE x IN (0.0, 7, 8, 9, 'NaN'::DOUBLE)", "1 2 3 4"),
    ("SELECT id, rank() OVER (ORDER BY x) FROM f", "1|5 2|5 3|2 4|2 5|4 6|1"),
    (
        "SELECT sum(x) OVER w, avg(x) OVER w FROM f WHERE id < 6 WINDOW w AS (ORDER BY id ROWS 1 PRECEDING)",
        "0.0|0.0 1.0|0.5 NaN|NaN NaN|NaN NaN|NaN",
    ),
    (
        "SELECT var_pop(abs(n)::DOUBLE) OVER (ORDER BY id ROWS 1 PRECEDING) FROM t WHERE id > 2",
        "0.0 0.0 2.025e37",
    ),
    ("SELECT id FROM f WHERE (SELECT count(*) FROM f g WHERE g.x = f.x) = 2", "1 2 3 4"),
    ("SELECT rank() OVER (ORDER BY CASE WHEN x <= 0 THEN id END, id) FROM f WHERE id > 4", "1 2"),
    ("SELECT id FROM t WHERE (s, 1) NOT IN (('a', 1), ('c', 2)) OR (s, id) > ('b', 4)", "4"),
    ("SELECT id FROM t WHERE 0 IN (SELECT count(*) FROM t u WHERE u.id = t.id + 2)", "4 5"),
    ("SELECT id FROM t WHERE EXISTS (SELECT 1 FROM t u WHERE u.id = t.id + 1 HAVING count(*) = 0)", "5"),
    ("SELECT id FROM t WHERE EXISTS (SELECT 1 FROM t u WHERE u.s = t.s HAVING count(*) > 1)", "1 2 3"),
    ("SELECT count(*) FROM t WHERE NOT EXISTS (SELECT max(n) FROM t u WHERE u.id = t.id + 9)", "0"),
    ("SELECT id FROM t WHERE EXISTS (SELECT 1 FROM t u WHERE u.id = t.id + 4 LIMIT 1)", "1"),
    (
        "SELECT d + INTERVAL '36 hours', d - INTERVAL '1 day' FROM times WHERE u IS NULL",
        "2024-01-02T12:00:00|2023-12-31",
    ),
    ("SELECT count(*) FROM t WHERE n + 1 IN (9000000000000000000, 0.5) OR n - 1 = 9e18", "0"),
    ("SELECT id FROM t WHERE id = 1 OR id IN (SELECT count(n) FROM t)", "1 4"),
    ("SELECT id FROM f ORDER BY x, id DESC LIMIT 2", "4 6"),
    ("SELECT id FROM t WHERE id = 5 OR id NOT IN (SELECT n FROM t)", "5"),
    ("SELECT id FROM t WHERE id = 1 OR s NOT IN (SELECT s FROM t WHERE id = 1)", "1 4"),
    ("SELECT id FROM t WHERE id = 1 OR s NOT IN (SELECT s FROM t WHERE id = 9)", "1 2 3 4 5"),
    ("SELECT id FROM t WHERE (id IN (SELECT n FROM t)) IS NULL", "2 3 4 5"),
    ("SELECT id FROM t WHERE s NOT IN (SELECT s FROM t u WHERE u.id = t.id + 1)", "3 5"),
    (
        "SELECT count(*) FROM times WHERE t < '9999-12-31 00:00:00' AND t > TIMESTAMP '0001-01-01 00:00:00'",
        "1",
    ),
    ("SELECT count(*) FROM times WHERE t BETWEEN DATE '2024-01-01' AND '9999-12-31' OR d < t", "2"),
    ("SELECT count(*) FROM f WHERE CAST(tokyo AS TIMESTAMP) < '9999-12-31'", "6"),
    ("SELECT id FROM f WHERE tokyo >= '2024-01-02'", "3 4 5 6"),
    ("SELECT id FROM f WHERE tokyo >= DATE '2024-01-02' AND tokyo < TIMESTAMP '2024-01-02 01:00:00'", "3"),
    ("SELECT id FROM f WHERE tokyo = '2024-01-01T15:00:00Z' OR tokyo = '2024-01-02 01:00:00.5'", "3"),
    ("SELECT id FROM f WHERE tokyo >= '2024-01-02 00:00:00.5' AND tokyo < '2024-01-02 02:00:00.5'", "4 5"),
    ("SELECT count(*) FROM times WHERE t > now()", "1"),
    ("SELECT id FROM t WHERE CAST(CAST(id / 2.0 AS DECIMAL(5,1)) AS INT) = 1", "2 3"),
    ("SELECT id FROM t WHERE TRY_CAST(n AS INT) > 0", "4"),
    ("SELECT count(*) FROM times WHERE u = '123E4567-e89b-12d3-a456-426614174000'", "1"),
    ("SELECT count(*), CAST(1.005 AS DECIMAL(5,2)) FROM times WHERE price > 0.1", "1|1.01"),
];

const REFUSALS: &[(&str, &[&str])] = &[
    ("SELECT sum(n) FROM t WHERE id < 3", &["a sum overflows BIGINT", "DECIMAL(38,0)"]),
    ("SELECT s, sum(abs(n)) FROM t GROUP BY s", &["a sum overflows BIGINT"]),
    ("SELECT sum(n) OVER (ORDER BY id) FROM t", &["a sum overflows BIGINT"]),
    ("SELECT sum(CAST(abs(n) AS DECIMAL(38,19))) FROM t", &["a sum overflows DECIMAL(38,19)"]),
    ("SELECT id FROM t WHERE EXISTS (SELECT 1 FROM t u WHERE u.s = t.s OFFSET 1)", &["OFFSET", "count(*)"]),
    ("SELECT d + CAST(extract(day FROM d) || ' hours' AS INTERVAL) FROM times", &["hours of an interval"]),
    ("SELECT date_bin(INTERVAL '1 day', t) FROM times", &["1677 to 2262", "date_trunc"]),
    ("SELECT n + n FROM t", &["9000000000000000000 + 9000000000000000000 overflows BIGINT"]),
    ("SELECT id FROM t WHERE n * 2 > 0", &["overflows BIGINT"]),
    ("SELECT 2147483647::INT + 1::INT FROM t", &["overflows INT", "BIGINT"]),
    ("SELECT -(id - 9223372036854775807 - 2) FROM t", &["overflows BIGINT"]),
    (
        "SELECT CAST(n AS DECIMAL(38,19)) + CAST(id * 1e18 AS DECIMAL(38,19)) FROM t",
        &["overflows DECIMAL(38,19)"],
    ),
    (
        "SELECT * FROM times WHERE price = 12345678901234567.89",
        &["more than 15 digits", "CAST('…' AS DECIMAL(38,20))"],
    ),
    ("SELECT * FROM times WHERE u = '123'", &["`u` is a UUID"]),
];

pub(crate) async fn register(context: &SessionContext, folder: &Path) {
    let big = 9_000_000_000_000_000_000_i64;
    std::fs::write(folder.join("t.csv"), format!("id,s,n\n1,a,{big}\n2,a,{big}\n3,a,-{big}\n4,b,1\n5,,\n"))
        .unwrap();
    context.register_input("t", folder.join("t.csv")).await.unwrap();

    let times = "t,d,u,price\n2024-01-02 03:04:05,9999-12-31,123e4567-e89b-12d3-a456-426614174000,0.1\n\
                 9999-12-31 00:00:00,2024-01-01,,0.10000000000000000001\n";
    std::fs::write(folder.join("times.csv"), times).unwrap();
    let schema = parse_schema("t TIMESTAMP, d DATE, u UUID, price DECIMAL(38,20)").unwrap();
    context.register_input("times", Input::new(folder.join("times.csv")).schema(schema)).await.unwrap();

    // The third is midnight in Tokyo.
    let hours = TimestampSecondArray::from_iter_values((0..6).map(|hour| 1_704_114_000 + hour * 3600));
    let floats = Float64Array::from(vec![
        -f64::NAN,
        f64::from_bits(f64::NAN.to_bits() | 1),
        -0.0,
        0.0,
        1.0,
        f64::NEG_INFINITY,
    ]);
    let columns: [(&str, ArrayRef); 3] = [
        ("id", Arc::new(Int64Array::from_iter_values(1..7))),
        ("x", Arc::new(floats)),
        ("tokyo", Arc::new(hours.with_timezone("Asia/Tokyo"))),
    ];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let table = Table::from_batches(
        batch.schema(),
        (0..3).map(|part| vec![batch.slice(part * 2, 2)]).collect::<Vec<_>>(),
    );
    Session::new(overhand_cli::registry()).unwrap().table(table).write(folder.join("f")).await.unwrap();
    context.register_input("f", folder.join("f")).await.unwrap();
}

pub(crate) async fn assert_sqls_answers(context: &SessionContext) {
    let folder = tempfile::tempdir().unwrap();
    register(context, folder.path()).await;
    for (query, answer) in ANSWERS {
        let mut found = rows(context, query).await;
        found.sort();
        assert_eq!(found.join(" "), *answer, "{query}");
    }
    for (query, phrases) in REFUSALS {
        assert_has(&error_of(context, query).await, phrases);
    }
}
