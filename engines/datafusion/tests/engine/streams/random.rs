//! Random streams, cut into random batches, with kills. The output must be that of the batch query over the rows
//! that were not late. `OVERHAND_SEEDS=0..5000` chooses the seeds.

use std::collections::BTreeMap;

use datafusion::arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use fastrand::Rng;
use overhand_datafusion::streaming::OutputMode::{Append, Complete, Update};

use super::*;
use crate::sorted;
use crate::support::rows;

/// The last row of each stream has this time, and so closes all else. No query reads it.
const FAR: i64 = 1_000_000;
const SUMS: &str = "count(*), sum(v), avg(v), max(k), count(DISTINCT v), sum(v) FILTER (WHERE v > 3)";
const TUMBLE: &str = "tumble(t, INTERVAL '10 seconds')";
const NEAR: &str =
    "ON x.k = y.k AND y.t BETWEEN x.t - INTERVAL '0 seconds' AND x.t + INTERVAL '6 seconds' AND x.v <> y.v";

/// A query over `x` and `y`, its mode, and which rows are on time, given the watermark `wm` that they met.
fn cases() -> Vec<(String, OutputMode, String)> {
    let (open, on_time) = (format!("{TUMBLE}['end'] > wm"), "t >= wm".to_owned());
    let windows = format!("SELECT {TUMBLE} AS w, k, sum(v) AS v FROM x GROUP BY 1, 2");
    let join = |kind| {
        (
            format!("SELECT x.k, x.t, x.v, y.t AS u, y.v AS w FROM x {kind} JOIN y {NEAR}"),
            Append,
            "t >= wm OR t IS NULL".to_owned(),
        )
    };
    vec![
        ("SELECT x.k, t, v * 2, n FROM x LEFT JOIN names ON x.k = names.k WHERE v > 1".into(), Append, "true".into()),
        (format!("SELECT {TUMBLE}, k, {SUMS} FROM x GROUP BY 1, 2"), Append, open.clone()),
        (format!("SELECT {TUMBLE}, k, {SUMS} FROM x GROUP BY 1, 2"), Update, open.clone()),
        (format!("SELECT {TUMBLE}, k, {SUMS} FROM x GROUP BY 1, 2"), Complete, "true".into()),
        (format!("SELECT k, v % 2, {SUMS} FROM x GROUP BY 1, 2"), Update, "true".into()),
        ("SELECT n, count(*) FROM (SELECT k, count(*) AS n FROM x GROUP BY k) GROUP BY n ORDER BY n LIMIT 2".into(), Complete, "true".into()),
        (
            "SELECT w, count(*), min(v) FROM (SELECT *, hop(t, INTERVAL '10 seconds', INTERVAL '4 seconds') AS w FROM x) WHERE OPEN GROUP BY w".into(),
            Append,
            "true".into(),
        ),
        (format!("SELECT session(t, INTERVAL '3 seconds'), k, {SUMS} FROM x GROUP BY 1, 2"), Append, on_time.clone()),
        ("SELECT session(t, INTERVAL '2 seconds'), count(*) FROM x GROUP BY 1".into(), Complete, "t IS NOT NULL".into()),
        ("SELECT DISTINCT k, t FROM x".into(), Append, on_time.clone()),
        ("SELECT DISTINCT k, v FROM x".into(), Append, "true".into()),
        ("SELECT DISTINCT ON (CAST(t AS BIGINT)) t FROM x".into(), Append, on_time.clone()),
        join("INNER"),
        join("LEFT"),
        join("RIGHT"),
        join("FULL"),
        ("SELECT x.k, x.t, y.t AS u FROM x JOIN y ON x.k = y.k AND x.v = y.v".into(), Append, "true".into()),
        (format!("SELECT tumble(w.start, INTERVAL '30 seconds'), max(v), count(*) FROM ({windows}) GROUP BY 1"), Append, open.clone()),
        (format!("SELECT {TUMBLE}, count(*) FROM (SELECT DISTINCT k, t FROM x) GROUP BY 1"), Append, on_time.clone()),
        (format!("SELECT tumble(x.t, INTERVAL '5 seconds'), count(*), sum(y.v) FROM x LEFT JOIN y {NEAR} GROUP BY 1"), Append, on_time),
        (
            format!("SELECT l.w, l.k, l.v, r.v AS u FROM ({windows}) l LEFT JOIN ({}) r ON l.w = r.w AND l.k = r.k", windows.replace(" x ", " y ")),
            Append,
            open.clone(),
        ),
        ("SELECT l.k, l.t, r.v FROM x l JOIN x r ON l.v = r.v + 1".into(), Append, "true".into()),
        (format!("SELECT {TUMBLE}, sum(v) FROM (SELECT t, v, wm FROM x UNION ALL SELECT t, v, wm FROM y) GROUP BY 1"), Append, open),
    ]
}

fn random_stream(random: &mut Rng, batches: usize) -> Vec<Vec<Row>> {
    let (mut now, keys) =
        (random.i64(-20..20), [Some("p"), Some("q"), Some("a key that is longer than a view"), None]);
    let mut row = |random: &mut Rng| {
        now += random.i64(0..3);
        let behind = if random.u8(..4) == 0 { random.i64(0..25) } else { 0 };
        (random.choice(keys).unwrap(), (random.u8(..30) > 0).then_some(now - behind), random.i64(0..6))
    };
    let mut all =
        Vec::from_iter((0..batches).map(|_| Vec::from_iter((0..random.usize(..12)).map(|_| row(random)))));
    all.push(vec![(None, Some(FAR), -1)]);
    all
}

/// The watermark by which each batch's rows are late: that of the batch before, which follows from those before it.
fn late_before(streams: &[Vec<Vec<Row>>], delay: u64, batch: usize) -> i64 {
    let newest = |stream: &Vec<Vec<Row>>| {
        stream[..batch.saturating_sub(1)].iter().flatten().filter_map(|row| row.1).max()
    };
    streams.iter().map(newest).min().flatten().map_or(-FAR, |time| time - delay as i64)
}

async fn with_names(context: SessionContext) -> SessionContext {
    rows(
        &context,
        "CREATE TABLE names AS SELECT * FROM (VALUES ('p', 1), ('p', 2), ('z', 3)) AS given (k, n)",
    )
    .await;
    context
}

async fn expected(streams: &[Vec<Vec<Row>>], delay: u64, sql: &str, on_time: &str) -> Vec<String> {
    let context = with_names(context_over(Registry::new(), 1)).await;
    let mut fields = batch_of(&[]).schema().fields().to_vec();
    fields.push(Field::new("wm", DataType::Timestamp(TimeUnit::Millisecond, None), true).into());
    let schema = Arc::new(Schema::new(fields));
    for (name, stream) in ["a", "b"].into_iter().zip(streams) {
        let with_watermark = |(at, rows): (usize, &Vec<Row>)| {
            let watermark =
                TimestampMillisecondArray::from_value(1000 * late_before(streams, delay, at), rows.len());
            RecordBatch::try_new(schema.clone(), [batch_of(rows).columns(), &[Arc::new(watermark)]].concat())
                .unwrap()
        };
        context
            .register_source(
                name,
                Table::from_batches(
                    schema.clone(),
                    vec![stream.iter().enumerate().map(with_watermark).collect()],
                ),
            )
            .unwrap();
    }
    sorted(
        rows(&context, &with_views(&sql.replace("OPEN", r#"w."end" > wm"#), "*", on_time, streams.len()))
            .await,
    )
}

fn with_views(sql: &str, columns: &str, on_time: &str, count: usize) -> String {
    let view =
        |(view, name)| format!("{view} AS (SELECT {columns} FROM {name} WHERE v >= 0 AND ({on_time}))");
    format!(
        "WITH {} {sql}",
        Vec::from_iter([("x", "a"), ("y", "b")].into_iter().take(count).map(view)).join(", ")
    )
}

fn result_in(world: &World, mode: OutputMode) -> Vec<String> {
    let batches = world.things().written.clone().into_values();
    sorted(match mode {
        Complete => batches.last().unwrap_or_default(),
        // The first two columns are the key.
        Update => BTreeMap::from_iter(
            batches.flatten().map(|row| (Vec::from_iter(row.split('|').take(2)).join("|"), row)),
        )
        .into_values()
        .collect(),
        _ => batches.flatten().collect(),
    })
}

/// `kill` gives the steps until each next kill. Returns how many there were.
async fn simulate(seed: u64, mut kill: impl FnMut(&mut Rng) -> Option<usize>) -> usize {
    let (mut random, all) = (Rng::with_seed(seed), cases());
    let (sql, mode, on_time) = &all[seed as usize % all.len()];
    let (batches, delay, world) = (random.usize(1..7), random.u64(0..8), World::default());
    let streams =
        Vec::from_iter((0..1 + usize::from(sql.contains(" y"))).map(|_| random_stream(&mut random, batches)));
    let query = with_views(&sql.replace("OPEN", "true"), "*, 0 AS wm", "true", streams.len());
    let mut kills = 0;
    loop {
        // The number of threads may change from run to run.
        let context = with_names(context_over(world.registry(), random.usize(1..4))).await;
        register(&context, &streams, delay);
        world.things().steps_left = kill(&mut random);
        world.things().passes = random.u8(..10) == 0;
        match drain(
            &context,
            &query,
            world.output(),
            StreamOptions::new("world://checkpoint").output_mode(*mode),
        )
        .await
        {
            Ok(_) => break,
            Err(error) => assert!(error.contains("killed"), "seed {seed}: {query}\n{error}"),
        }
        kills += 1;
    }
    assert_eq!(
        result_in(&world, *mode),
        expected(&streams, delay, sql, on_time).await,
        "seed {seed}: {query}\n{streams:?}, delay {delay}"
    );
    kills
}

#[tokio::test]
async fn random_streams_give_the_batch_answer_through_random_kills() {
    let seeds = std::env::var("OVERHAND_SEEDS").unwrap_or("0..110".into());
    let ((first, end), mut kills) = (seeds.split_once("..").unwrap(), 0);
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        kills += simulate(seed, |random| (random.u8(..5) > 0).then(|| random.usize(..60))).await;
    }
    println!("seeds {seeds}: {kills} kills");
    assert!(kills > 0);
}

#[tokio::test]
async fn a_kill_at_each_step_changes_nothing() {
    // Sessions, and an outer join that feeds a window.
    for seed in [7, 19] {
        let mut unharmed = 0;
        for step in 0.. {
            let mut once = Some(step);
            // A failure in cleaning up is only a warning.
            unharmed = if simulate(seed, |_| once.take()).await == 0 { unharmed + 1 } else { 0 };
            if unharmed > 8 {
                assert!(step > 30);
                break;
            }
        }
    }
}
