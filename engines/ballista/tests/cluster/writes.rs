//! Writes run on the executors, and commit once.

use overhand_datafusion::{DataFrameExt, SessionContextExt};
use overhand_sdk::Output;

use crate::Rig;
use crate::s3_server::{SECRET, Server};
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
