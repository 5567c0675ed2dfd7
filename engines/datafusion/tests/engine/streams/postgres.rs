//! Streams into PostgreSQL.

use overhand_sdk::{Output, random_id};

use super::*;
use crate::support::{assert_has, rows};

#[tokio::test]
#[ignore = "needs PostgreSQL: run `.ci/with-servers cargo test -- --ignored`"]
async fn appends_and_upserts_survive_a_kill_before_the_commit_log() {
    let server =
        std::env::var("OVERHAND_TEST_POSTGRES").expect("`.ci/with-servers` sets OVERHAND_TEST_POSTGRES");
    let stream = script(&[&[("p", 1)], &[("p", 2), ("q", 3)], &[("q", 4)]]);
    for (sql, mode, expected) in [
        ("SELECT k, v FROM a", OutputMode::Append, &["p|1", "p|1", "q|1", "q|1"][..]),
        ("SELECT k, sum(v) AS v FROM a GROUP BY k", OutputMode::Update, &["p|2", "q|2"]),
    ] {
        let (world, url) = (World::default(), format!("{server}?table=stream_{}", random_id()));
        let output =
            if mode == OutputMode::Update { Output::new(&url).upsert(["k"]) } else { Output::new(&url) };
        let run = async |batches: usize| {
            let context = context_over(world.registry(), 2);
            register(&context, &[stream[..batches].to_vec()], 0);
            drain(&context, sql, output.clone(), StreamOptions::new("world://checkpoint").output_mode(mode))
                .await
        };
        run(1).await.unwrap();
        let older = world.things().files.clone();
        run(2).await.unwrap();
        let planned = world.things().files["offsets/2"].clone();
        world.things().files = older.clone();
        world.things().files.insert("offsets/2".into(), planned);
        run(3).await.unwrap();
        let context = context_over(world.registry(), 1);
        context.register_input("t", &url).await.unwrap();
        assert_eq!(rows(&context, "SELECT * FROM t ORDER BY k").await, expected);
        world.things().files = older;
        assert_has(&run(3).await.unwrap_err(), &["has batch 3"]);
    }
}
