//! Random streams, cut into random batches, with kills. The output must be that of the batch query over the rows
//! that were not late. `OVERHAND_SEEDS=0..5000` chooses the seeds.

use std::collections::BTreeMap;

use datafusion::arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use fastrand::Rng;
use overhand_datafusion::streaming::OutputMode::{Complete, Update};

use super::*;
use crate::sorted;
use crate::support::rows;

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
