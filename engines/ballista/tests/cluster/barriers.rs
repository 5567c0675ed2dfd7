//! Barrier stages.

use overhand_ballista::ClusterFrameExt;
use overhand_sdk::parse_schema;

use crate::support::*;
use crate::{Rig, example};

/// `task|attempt|total|peers` for each task, over the 25 nations.
async fn run(rig: &Rig, function: &str, tasks: usize) -> Result<Vec<String>, String> {
    let schema = parse_schema("task BIGINT, attempt BIGINT, total BIGINT, peers TEXT").unwrap();
    let frame = rig.context.table("nation").await.unwrap().map_barrier(function, tasks, schema).unwrap();
    let mut found = lines(&frame.collect().await.map_err(|error| error.to_string())?);
    found.sort();
    Ok(found)
}

#[track_caller]
fn assert_census(found: &[String], tasks: usize, attempt: u32) {
    let peers = found[0].rsplit('|').next().unwrap();
    assert_eq!(peers.split(' ').filter(|peer| peer.starts_with("127.0.0.1:")).count(), tasks);
    assert_eq!(found, Vec::from_iter((0..tasks).map(|task| format!("{task}|{attempt}|25|{peers}"))));
}

#[tokio::test]
async fn jobs_that_each_need_most_slots_take_turns() {
    let rig = Rig::start(|launcher| launcher).await;
    let plain = rows(&rig.context, "SELECT count(DISTINCT o_custkey) FROM orders");
    let (a, b, c, plain) =
        tokio::join!(run(&rig, "census", 3), run(&rig, "census", 4), run(&rig, "census", 3), plain);
    for (found, tasks) in [(a, 3), (b, 4), (c, 3), (run(&rig, "census", 1).await, 1)] {
        assert_census(&found.unwrap(), tasks, 0);
    }
    assert_eq!(plain, ["1000"]);
    rig.stop().await;
}

#[tokio::test]
async fn all_tasks_start_over_when_one_fails_or_its_executor_dies() {
    let rig = Rig::start(|launcher| launcher).await;
    assert_census(&run(&rig, "fails once", 4).await.unwrap(), 4, 1);
    let found = run(&rig, "dies once", 4).await.unwrap();
    let attempt = found[0].split('|').nth(1).unwrap().parse().unwrap();
    assert!(attempt > 0);
    assert_census(&found, 4, attempt);
    assert_has(&run(&rig, "always fails", 4).await.unwrap_err(), &["bad luck at attempt 3"]);
    assert_census(&run(&rig, "census", 4).await.unwrap(), 4, 0);
    rig.stop().await;
}

#[tokio::test]
async fn what_cannot_work_fails_at_once() {
    let rig = Rig::start(|launcher| launcher).await;
    assert_has(
        &run(&rig, "uneven", 4).await.unwrap_err(),
        &["at call 3 of a barrier stage, tasks 0, 2 called barrier, but tasks 1, 3 ended without it"],
    );
    assert_has(&run(&rig, "census", 5).await.unwrap_err(), &["its 5 tasks at once", "can have 4 slot(s)"]);
    assert_has(&run(&rig, "typo", 2).await.unwrap_err(), &["no barrier function `typo`", "census"]);
    rig.stop().await;
}

#[tokio::test]
async fn the_launcher_adds_the_slots_that_a_stage_needs() {
    let rig = Rig::start(|launcher| launcher.executors(1).max_executors(3).slots(1)).await;
    assert_census(&run(&rig, "census", 3).await.unwrap(), 3, 0);
    rig.stop().await;
}

#[test]
fn the_example_fits_the_model_of_one_task() {
    let output = std::process::Command::new(example("linear_model")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8(output.stdout).unwrap();
    let models = Vec::from_iter(text.lines().map(|line| line.split_once(": ").unwrap().1));
    assert_eq!(models, ["y = 3.000000 x + 2.000000"; 3]);
}
