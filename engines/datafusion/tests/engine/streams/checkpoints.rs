//! What a checkpoint refuses, how large it gets, and that a released one opens.

use std::path::Path;

use overhand_datafusion::streaming::OutputMode::{Append, Complete, Update};

use super::*;
use crate::support::{assert_has, files_in};

const SUMS: &str = "SELECT k, count(*) FROM a GROUP BY k";

fn counted(batches: usize) -> [Vec<Vec<Row>>; 1] {
    [(0..batches as i64)
        .map(|time| vec![(Some(["p", "q", "r"][time as usize % 3]), Some(time), 1)])
        .collect()]
}

#[tokio::test]
async fn another_query_or_mode_is_refused() {
    let world = World::default();
    run_in(&world, &counted(1), 0, SUMS, Update).await.unwrap();
    for (sql, mode, reason) in [
        ("SELECT k, count(*) FROM a WHERE v > 0 GROUP BY k", Update, "another query"),
        (SUMS, Complete, "output mode update"),
    ] {
        assert_has(
            &run_in(&world, &counted(2), 0, sql, mode).await.unwrap_err(),
            &[reason, "checkpoint of its own"],
        );
    }
    assert_eq!(
        run_in(&world, &counted(2), 0, "select k, COUNT(*)\nfrom a group by k", Update).await.unwrap().len(),
        1
    );
}

#[tokio::test]
async fn a_checkpoint_that_is_older_than_its_output_is_refused() {
    let world = World::default();
    run_in(&world, &counted(1), 0, SUMS, Update).await.unwrap();
    let older = world.things().files.clone();
    run_in(&world, &counted(2), 0, SUMS, Update).await.unwrap();
    world.things().files = older;
    assert_has(
        &run_in(&world, &counted(3), 0, SUMS, Update).await.unwrap_err(),
        &["has batch 2", "stands at batch 1"],
    );
}

#[tokio::test]
async fn an_output_that_has_forgotten_cannot_tell_whether_it_has_the_last_batch() {
    let world = World::default();
    run_in(&world, &counted(2), 0, "SELECT k FROM a", Append).await.unwrap();
    world.things().files.remove("commits/2");
    world.things().written.clear();
    assert_has(
        &run_in(&world, &counted(2), 0, "SELECT k FROM a", Append).await.unwrap_err(),
        &["no record of batch 1", "--allow-repeat"],
    );
}

#[tokio::test]
async fn damage_in_any_file_is_named() {
    let world = World::default();
    run_in(&world, &counted(2), 0, SUMS, Update).await.unwrap();
    let files = world.things().files.clone();
    for (name, bytes) in files
        .iter()
        .filter(|(name, _)| name.starts_with("state") || ["metadata", "commits/2"].contains(&name.as_str()))
    {
        let mut flipped = bytes.to_vec();
        *flipped.last_mut().unwrap() ^= 1;
        for damaged in [flipped.into(), bytes.slice(..bytes.len() - 1)] {
            world.things().files.insert(name.clone(), damaged);
            assert_has(&run_in(&world, &counted(3), 0, SUMS, Update).await.unwrap_err(), &[name, "restore"]);
        }
        world.things().files = files.clone();
    }
}

#[tokio::test]
async fn of_two_processes_on_a_store_one_is_stopped() {
    let world = World::default();
    run_in(&world, &counted(1), 0, SUMS, Update).await.unwrap();
    // The rival runs while the first is in its second batch: once as far as that, and once until its entry is deleted.
    for batches in [2, 9] {
        let (context, rival) = (context_over(world.registry(), 1), world.clone());
        register(&context, &counted(batches), 0);
        let output = StreamOutput::for_each_batch(move |_, _| {
            let rival = rival.clone();
            async move {
                run_in(&rival, &counted(batches), 0, SUMS, Update)
                    .await
                    .map(drop)
                    .map_err(overhand_sdk::Error::external)
            }
        });
        let ended =
            drain(&context, SUMS, output, StreamOptions::new("world://checkpoint").output_mode(Update)).await;
        assert_has(&ended.unwrap_err(), &["another process"]);
    }
    run_in(&world, &counted(10), 0, SUMS, Update).await.unwrap();
    assert_eq!(world.rows().last().unwrap(), "10: p|4");
}

#[tokio::test]
async fn the_checkpoint_stays_small() {
    let size = async |batches| {
        let world = World::default();
        run_in(
            &world,
            &counted(batches),
            0,
            "SELECT tumble(t, INTERVAL '7 seconds'), k, sum(v) FROM a GROUP BY 1, 2",
            Append,
        )
        .await
        .unwrap();
        let files = world.things().files.clone();
        (files.len(), files.values().map(|bytes| bytes.len()).sum::<usize>())
    };
    let (short, long) = (size(27).await, size(27 + 40 * 7).await);
    assert!(long.0 == short.0 && long.1 < short.1 * 5 / 4, "{short:?} and {long:?}");
}

/// Every operator has rows in it, and its last batch has begun.
#[tokio::test]
async fn format_1_is_resumed() {
    const SQL: &str = "WITH d AS (SELECT DISTINCT k, t FROM a), j AS (SELECT d.k, d.t, b.v FROM d LEFT JOIN b ON d.k = b.k AND b.t BETWEEN d.t AND d.t + INTERVAL '2 seconds') \
        SELECT k, count(*) AS n, avg(v) FROM j GROUP BY k, session(t, INTERVAL '50 seconds') \
        UNION ALL SELECT max(k), count(DISTINCT k), sum(v) FROM a GROUP BY tumble(t, INTERVAL '100 seconds')";
    let left = script(&[
        &[("p", 1), ("p", 1), ("q", 20)],
        &[("p", 21)],
        &[("q", 22)],
        &[("q", 22), ("p", 23)],
        &[("z", 999)],
    ]);
    let streams =
        [left, script(&[&[("p", 2), ("x", 20)], &[("x", 20)], &[("x", 21)], &[("q", 22)], &[("z", 999)]])];
    let (golden, world) = (
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/data/stream-checkpoint-1"),
        World::default(),
    );
    if std::env::var_os("WRITE_GOLDEN").is_some() {
        let early = streams.clone().map(|own| own[..3].to_vec());
        run_in(&world, &early, 0, SQL, Append).await.unwrap();
        world.things().steps_left = Some(1);
        run_in(&world, &streams, 0, SQL, Append).await.unwrap_err();
        for (name, bytes) in &std::mem::take(&mut *world.things()).files {
            std::fs::create_dir_all(golden.join(name).parent().unwrap()).unwrap();
            std::fs::write(golden.join(name), bytes).unwrap();
        }
    }
    for file in files_in(&golden) {
        world.things().files.insert(
            file.strip_prefix(&golden).unwrap().display().to_string(),
            std::fs::read(&file).unwrap().into(),
        );
    }
    let batches = run_in(&world, &streams, 0, SQL, Append).await.unwrap();
    assert_eq!(batches.iter().map(|batch| batch.input_rows).sum::<u64>(), 5);
    assert_eq!(
        world.things().written.values().flatten().collect::<Vec<_>>(),
        ["p|3|1.0", "q|2|1.0", "q|2|7.0"]
    );
}
