//! Which rows each batch gives, and which queries are refused.

use datafusion::functions_aggregate::expr_fn::sum;
use datafusion::prelude::col;
use overhand_datafusion::streaming::OutputMode::{Append, Complete, Update};
use overhand_sdk::futures::TryStreamExt;

use super::*;
use crate::support::{assert_has, error_of, lines, rows};

const COUNTS: &str = "SELECT CAST(w.start AS BIGINT) / 1000, n FROM (SELECT tumble(t, INTERVAL '10 seconds') AS w, count(*) AS n FROM a GROUP BY 1)";
const OUTER: &str = "SELECT a.k, b.k AS m FROM a LEFT JOIN b ON a.k = b.k AND b.t BETWEEN a.t - INTERVAL '20 seconds' AND a.t + INTERVAL '5 seconds'";

async fn given(streams: &[Vec<Vec<Row>>], sql: &str, mode: OutputMode) -> (Vec<String>, Vec<BatchProgress>) {
    let world = World::default();
    let batches = run_in(&world, streams, 0, sql, mode).await.unwrap();
    (world.rows(), batches)
}

#[tokio::test]
async fn each_mode_gives_its_rows_and_late_ones_are_counted() {
    let stream = [script(&[&[("p", 1), ("p", 12)], &[("p", 2)], &[("p", 3), ("p", 11), ("p", 25)]])];
    let (appended, batches) = given(&stream, COUNTS, Append).await;
    // The last window closes in a batch that has no rows.
    assert_eq!(appended, ["2: 0|2", "4: 10|2"]);
    let figures = batches.iter().map(|own| {
        (own.input_rows, own.late_rows, own.lag, own.watermark.as_deref().map(|time| &time[14..]))
    });
    assert_eq!(
        Vec::from_iter(figures),
        [(2, 0, 2, None), (1, 0, 1, Some("00:12Z")), (3, 1, 0, Some("00:12Z")), (0, 0, 0, Some("00:25Z"))]
    );
    assert_eq!(given(&stream, COUNTS, Update).await.0, ["1: 0|1", "1: 10|1", "2: 0|2", "3: 10|2", "3: 20|1"]);
    assert_eq!(given(&stream, COUNTS, Complete).await.0[4..], ["3: 0|3", "3: 10|2", "3: 20|1"]);
    assert_eq!(
        given(&[script(&[&[], &[("p", 1)]])], "SELECT count(*), max(k) FROM a", Complete).await.0,
        ["1: 0|NULL", "2: 1|p"]
    );
}

#[tokio::test]
async fn an_outer_row_gets_nulls_only_if_it_never_had_a_match() {
    // The right row expires first, and the left one later.
    let (left, right) = (
        script(&[&[("p", 10)], &[("x", 100)], &[("y", 200)]]),
        script(&[&[("p", 0)], &[("z", 12)], &[("z", 50)]]),
    );
    assert_eq!(given(&[left, right], OUTER, Append).await.0, ["1: p|p"]);
    // `q` arrives and expires in the second batch.
    let (left, right) = (script(&[&[("x", 100)], &[("q", 1)]]), script(&[&[("z", 100)], &[]]));
    assert_eq!(given(&[left, right], OUTER, Append).await.0, ["2: q|NULL"]);
}

#[tokio::test]
async fn an_inner_join_runs_though_one_side_gives_no_column() {
    let streams = [script(&[&[("p", 1), ("q", 1)], &[]]), script(&[&[("p", 2)], &[("p", 3), ("q", 3)]])];
    let sql = "SELECT a.k FROM a JOIN (SELECT DISTINCT k FROM b) USING (k)";
    assert_eq!(given(&streams, sql, Append).await.0, ["1: p", "2: q"]);
}

#[tokio::test]
async fn a_key_is_remembered_for_the_delay_and_then_forgotten() {
    let (world, stream) =
        (World::default(), script(&[&[("p", 1), ("p", 2)], &[("p", 9), ("q", 40)], &[], &[("p", 41)]]));
    run_in(&world, &[stream], 10, "SELECT DISTINCT ON (k) k FROM a", Append).await.unwrap();
    assert_eq!(world.rows(), ["1: p", "2: q", "4: p"]);
    let latest = "SELECT DISTINCT ON (k) k, CAST(t AS BIGINT) FROM a ORDER BY k, t DESC";
    assert_eq!(
        given(&[script(&[&[("p", 5)], &[("p", 3)], &[("p", 7)]])], latest, Update).await.0,
        ["1: p|5000", "2: p|5000", "3: p|7000"]
    );
}

#[tokio::test]
async fn a_filter_on_a_session_does_not_cut_it() {
    let sql = "SELECT n FROM (SELECT session(t, INTERVAL '5 seconds') AS s, count(*) AS n FROM a GROUP BY 1) WHERE s.start < TIMESTAMP '1970-01-01 00:00:02'";
    assert_eq!(
        given(&[script(&[&[("p", 1), ("p", 11)], &[("p", 6), ("p", 99)]])], sql, Append).await.0,
        ["3: 3"]
    );
}

#[tokio::test]
async fn state_goes_on_beside_a_table_that_is_empty() {
    let sql = format!("SELECT * FROM (SELECT 1 AS n WHERE random() > 2) e JOIN ({COUNTS}) c USING (n)");
    let (rows, batches) = given(&[script(&[&[("p", 1)], &[("p", 12)]])], &sql, Append).await;
    assert!(rows.is_empty() && batches[0].state_rows == 1 && batches.len() == 3, "{batches:?}");
}

#[tokio::test]
async fn now_is_the_time_of_the_batch() {
    let (rows, _) = given(
        &[script(&[&[("p", 1), ("p", 2)]])],
        "SELECT count(DISTINCT now()), max(now()) <= now() FROM a",
        Update,
    )
    .await;
    assert_eq!(rows, ["1: 1|true"]);
}

#[tokio::test]
async fn what_cannot_run_is_refused_before_anything_is_stored() {
    for (sql, mode, reason) in [
        ("SELECT k, count(*) FROM a GROUP BY k", Append, "--watermark"),
        ("SELECT * FROM a", Complete, "needs an aggregation"),
        ("SELECT * FROM a ORDER BY t", Append, "ORDER BY"),
        ("SELECT * FROM a LIMIT 3", Append, "LIMIT"),
        ("SELECT row_number() OVER () FROM a", Append, "OVER"),
        ("SELECT a.k FROM a LEFT JOIN b ON a.k = b.k", Append, "bounded in time"),
        ("SELECT a.k FROM a, b", Append, "needs an equality"),
        ("SELECT k FROM a WHERE k IN (SELECT k FROM b)", Append, "between two streams"),
        ("SELECT k FROM a WHERE v > (SELECT avg(v) FROM b)", Append, "stream"),
        ("SELECT n FROM (VALUES ('p')) AS given (n) LEFT JOIN a ON k = n", Append, "may always still come"),
        ("SELECT k FROM a UNION ALL SELECT 'p'", Append, "repeat rows"),
        (
            "SELECT n, count(*) FROM (SELECT k, count(*) AS n FROM a GROUP BY k) GROUP BY n",
            Update,
            "no other stateful step",
        ),
        ("SELECT session(t, INTERVAL '1 second'), count(*) FROM a GROUP BY 1", Update, "sessions merge"),
        ("SELECT k, count(*) FROM a GROUP BY ROLLUP (k)", Complete, "ROLLUP"),
        ("SELECT DISTINCT ON (k) * FROM a ORDER BY k, t", Append, "first row that arrives"),
        ("SELECT tumble(t, INTERVAL '1 month'), count(*) FROM a GROUP BY 1", Complete, "for months"),
        ("SELECT hop(t, INTERVAL '1 second', INTERVAL '1 minute') FROM a", Append, "times the slide"),
        ("SELECT 1", Append, "reads no stream"),
    ] {
        let world = World::default();
        assert_has(
            &run_in(&world, &[script(&[&[("p", 1)]]), script(&[])], 0, sql, mode).await.expect_err(sql),
            &[reason],
        );
        assert!(world.things().files.is_empty(), "{sql}");
    }
    let context = context_over(Registry::new(), 1);
    register(&context, &[script(&[])], 0);
    assert_has(&error_of(&context, "SELECT * FROM a").await, &["no end", "write_stream"]);
}

#[tokio::test]
async fn windows_on_a_table_have_the_right_ends() {
    let context = context_over(Registry::new(), 2);
    let times = [-1, 0, 4, 10].map(|time| (None, Some(time), 1));
    context.register_batch("a", batch_of(&times)).unwrap();
    for (window, expected) in [
        ("tumble(t, INTERVAL '10 seconds')", &["-10|0|1", "0|10|2", "10|20|1"][..]),
        ("hop(t, INTERVAL '10 seconds', '5 seconds')", &["-10|0|1", "-5|5|3", "0|10|2", "5|15|1", "10|20|1"]),
        ("session(t, INTERVAL '4 seconds')", &["-1|8|3", "10|14|1"]),
    ] {
        let sql = format!(
            "SELECT to_unixtime(w.start), to_unixtime(w.end), n FROM (SELECT {window} AS w, count(*) AS n FROM a GROUP BY 1) ORDER BY 1"
        );
        assert_eq!(rows(&context, &sql).await, expected, "{window}");
    }
}

#[tokio::test]
async fn a_frame_streams_into_a_function() {
    let (context, seen) = (context_over(Registry::new(), 2), Arc::new(Mutex::new(Vec::new())));
    register(&context, &[script(&[&[("p", 1), ("p", 2)], &[("p", 60)]])], 0);
    let window = overhand_datafusion::tumble(col("t"), Duration::from_secs(10)).alias("w");
    let frame =
        context.table("a").await.unwrap().aggregate(vec![window], vec![sum(col("v")).alias("v")]).unwrap();
    let told = seen.clone();
    let output = StreamOutput::for_each_batch(move |epoch, rows| {
        let told = told.clone();
        async move {
            let rows: Vec<_> = rows.try_collect().await?;
            told.lock().unwrap().push((epoch.batch, lines(&rows)));
            Ok(())
        }
    });
    let options = StreamOptions::temporary().trigger(Trigger::AvailableNow);
    let report = frame.select_columns(&["v"]).unwrap().write_stream(output, options).await.unwrap();
    assert_eq!((report.input_rows, seen.lock().unwrap().clone()), (3, vec![(3, vec!["2".to_owned()])]));
}

#[tokio::test]
async fn a_stream_that_is_named_twice_gives_all_rows_to_both() {
    // More batches of Arrow than a shared scan holds back.
    let many = Vec::from_iter((0..100_000).map(|at| (Some("p"), Some(at % 7), at)));
    let both = "SELECT count(*), sum(v) FROM (SELECT v FROM a UNION ALL SELECT length(k) + v FROM a)";
    assert_eq!(given(&[vec![many.clone()]], both, Complete).await.0, ["1: 200000|10000000000"]);
    let unread = "SELECT count(*) FROM (SELECT v FROM a UNION ALL \
                  SELECT v FROM (SELECT 1 AS v WHERE random() > 2) e JOIN (SELECT DISTINCT v FROM a) d USING (v))";
    assert_eq!(given(&[vec![many]], unread, Update).await.0, ["1: 100000"]);
}
