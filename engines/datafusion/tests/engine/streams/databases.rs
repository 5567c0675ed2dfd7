//! A Redis stream as the source, and each database as the sink.

use overhand_datafusion::DataFrameExt;
use overhand_sdk::{Output, SaveMode};

use super::*;
use crate::databases::{check_queries, new_tables};
use crate::support::{assert_has, rows};

#[tokio::test]
#[ignore = "needs the databases: run `.ci/with-servers cargo test -- --ignored`"]
async fn every_database_answers_sql_as_a_file_would() {
    check_queries(&context_over(overhand_cli::registry(), 3), &new_tables()).await;
}

#[tokio::test]
#[ignore = "needs the databases: run `.ci/with-servers cargo test -- --ignored`"]
async fn sums_of_a_redis_stream_reach_every_database_once_through_a_lost_commit_log() {
    for url in new_tables() {
        let (events, folder) = (new_tables()[4].replace("keys=", "stream="), tempfile::tempdir().unwrap());
        let context = context_over(overhand_cli::registry(), 2);
        let add = async |values: &str| {
            let rows = context.sql(&format!("SELECT * FROM (VALUES {values}) AS t(k, v)")).await.unwrap();
            rows.write_to(Output::new(&events).mode(SaveMode::Append)).await.unwrap();
        };
        let run = async || {
            let context = context_over(overhand_cli::registry(), 2);
            context.register_stream("a", context.open_stream(&events).await.unwrap()).unwrap();
            let options = StreamOptions::new(folder.path()).output_mode(OutputMode::Update);
            drain(
                &context,
                "SELECT k, sum(v) AS v FROM a GROUP BY k",
                Output::new(&url).upsert(["k"]),
                options,
            )
            .await
            .unwrap();
        };
        add("('p', 1), ('q', 2)").await;
        run().await;
        std::fs::remove_file(folder.path().join("commits/1")).unwrap();
        add("('p', 10), ('r', 3)").await;
        run().await;
        context.register_input("t", &url).await.unwrap();
        assert_eq!(rows(&context, "SELECT k, v FROM t ORDER BY k").await, ["p|11", "q|2", "r|3"], "{url}");
    }
}

#[tokio::test]
#[ignore = "needs the databases: run `.ci/with-servers cargo test -- --ignored`"]
async fn a_complete_result_is_not_appended_again_and_again() {
    for url in &new_tables()[2..] {
        let (context, folder) = (context_over(overhand_cli::registry(), 2), tempfile::tempdir().unwrap());
        context
            .register_stream("a", context.open_stream("rate://?rows_per_second=10").await.unwrap())
            .unwrap();
        let options = StreamOptions::new(folder.path()).output_mode(OutputMode::Complete);
        let outcome = drain(&context, "SELECT count(*) AS n FROM a", Output::new(url), options).await;
        assert_has(&outcome.unwrap_err(), &["replaces all rows", "upsert"]);
    }
}
