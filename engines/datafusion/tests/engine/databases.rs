//! SQL over each database, in any session. The cluster's tests run these too.

use datafusion::prelude::SessionContext;
use overhand_datafusion::{DataFrameExt, SessionContextExt};
use overhand_sdk::{Input, Output, parse_schema, random_id};

use crate::support::{assert_has, rows, text};

/// For each database, the URL of a table that does not exist yet.
pub(crate) fn new_tables() -> [String; 5] {
    let (name, server) = (format!("t{:x}", random_id()), |name: &str| {
        std::env::var(format!("OVERHAND_TEST_{name}")).expect("`.ci/with-servers` sets OVERHAND_TEST_*")
    });
    [
        format!("{}?table={name}", server("POSTGRES")),
        format!("{}/tests?table={name}", server("MYSQL")),
        format!("{}/tests?authSource=admin&collection={name}", server("MONGODB")),
        format!("{}/tests?table={name}", server("CASSANDRA")),
        format!("{}?keys={name}:*", server("VALKEY")),
    ]
}

pub(crate) async fn check_queries(context: &SessionContext, urls: &[String]) {
    context.register_input("orders", Input::new("tpch://orders?scale=0.001")).await.unwrap();
    let select =
        "SELECT o_orderkey AS id, o_custkey AS customer, CAST(o_orderstatus AS TEXT) AS status FROM orders";
    let queries = [
        "SELECT count(*), min(id), max(status), count(customer) FROM t",
        "SELECT count(*) + 1 FROM t WHERE id > 1000 AND status = 'F'",
        "SELECT max(id) FROM t WHERE id < 0",
        "SELECT status, count(*), sum(customer) FROM t GROUP BY 1 ORDER BY 1",
        "SELECT a.id, b.id FROM t a JOIN t b ON a.customer = b.customer WHERE a.id IN (1, 2) ORDER BY 1, 2",
        "SELECT count(*) FROM t a JOIN t b ON a.status = b.status AND a.customer = b.customer WHERE a.id < 1000",
        "SELECT count(*) FROM t a JOIN t b ON a.status = b.status WHERE a.id < 4",
        "SELECT id FROM t WHERE customer = (SELECT max(customer) FROM t) ORDER BY 1",
    ];
    let mut expected = Vec::new();
    for query in queries {
        expected.push(rows(context, &format!("WITH t AS ({select}) {query}")).await);
    }
    for url in urls {
        for _ in 0..2 {
            context.sql(select).await.unwrap().write_to(Output::new(url).upsert(["id"])).await.unwrap();
        }
        context.register_input("t", url).await.unwrap();
        for (query, expected) in queries.iter().zip(&expected) {
            assert_eq!(rows(context, query).await, *expected, "{url}: {query}");
        }
        let scans = text(context, "EXPLAIN ANALYZE SELECT count(*), max(id) FROM t")
            .await
            .contains("OverhandScanExec");
        assert_eq!(scans, url.starts_with("redis"), "{url}");
        let doubled = context.sql("SELECT id + 10000 AS id, customer, status FROM t").await.unwrap();
        match doubled.write_to(Output::new(url).upsert(["id"])).await {
            Ok(_) => assert!(urls[..2].contains(url), "{url}"),
            Err(error) => {
                assert_has(&error.to_string(), &["would read its own rows", "copy the rows to files"])
            }
        }
        let count = if urls[..2].contains(url) { "3000" } else { "1500" };
        assert_has(&text(context, "SELECT count(*) FROM t").await, &[count]);
        context.deregister_table("t").unwrap();

        let schema = parse_schema("status TEXT, id DECIMAL(12, 1)").unwrap();
        context.register_input("t", Input::new(url).schema(schema)).await.unwrap();
        let query = "SELECT min(id), max(status), count(*) FROM t WHERE status = 'F' AND id < 32.5";
        let given =
            format!("WITH t AS (SELECT status, CAST(id AS DECIMAL(12, 1)) AS id FROM ({select})) {query}");
        let found = rows(context, query).await;
        context.deregister_table("t").unwrap();
        assert_eq!(found, rows(context, &given).await, "{url}");
    }

    let nested = "SELECT o_orderkey AS _id, named_struct('by', named_struct('customer', o_custkey), 'wide', o_comment) AS s FROM orders";
    let url = format!("{}_nested", urls[2]);
    context.sql(nested).await.unwrap().write_to(Output::new(&url)).await.unwrap();
    context.register_input("t", &url).await.unwrap();
    let query = "SELECT _id, s['by']['customer'] FROM t WHERE s['by']['customer'] = 10 ORDER BY 1";
    assert_eq!(rows(context, query).await, rows(context, &format!("WITH t AS ({nested}) {query}")).await);
    let plan = text(context, &format!("EXPLAIN {query}")).await;
    assert_has(&plan, &["projection=[_id, s.by.customer]", "s.by.customer\" = 10"]);
}
