//! Databases, sources that cannot repeat, and sinks that are not atomic.

use crate::databases::{check_queries, new_tables};
use crate::support::*;
use crate::{Rig, kill};

/// The environment in which a process finds each password.
const PASSWORDS: [(&str, &str); 5] = [
    ("PGPASSWORD", "tester-secret"),
    ("MYSQL_PWD", "tester-secret"),
    ("MONGODB_PASSWORD", "tester-secret"),
    ("CASSANDRA_PASSWORD", "cassandra"),
    ("REDISCLI_AUTH", "tester-secret"),
];

#[tokio::test]
#[ignore = "needs the databases: run `.ci/with-servers cargo test -- --ignored`"]
async fn every_database_answers_sql_as_a_file_would() {
    // No password may travel, so each process finds them in its environment. This one is started again with them.
    if std::env::var_os(PASSWORDS[1].0).is_none() {
        let mut again = std::process::Command::new(std::env::current_exe().unwrap());
        let status = again
            .args(["--ignored", "--exact", "live::every_database_answers_sql_as_a_file_would"])
            .envs(PASSWORDS)
            .status();
        return assert!(status.unwrap().success());
    }
    let rig = Rig::start(|launcher| launcher).await;
    rig.context.deregister_table("orders").unwrap();
    check_queries(
        &rig.context,
        &new_tables()
            .map(|url| url.replace(":tester-secret@", "@").replace(":cassandra@", "@").replace("//@", "//")),
    )
    .await;
    rig.stop().await;
}

async fn register_live(rig: &Rig) {
    let create = format!(
        "CREATE EXTERNAL TABLE live STORED AS GATE LOCATION 'gate://{}/live'",
        rig.folder.path().display()
    );
    rows(&rig.context, &create).await;
}

#[tokio::test]
async fn a_lost_block_of_live_rows_fails_the_query() {
    let rig = Rig::start(|launcher| launcher).await;
    rig.partition_every_join().await;
    register_live(&rig).await;
    std::fs::write(rig.folder.path().join("live"), "").unwrap();
    let harm = async {
        // Those of all of `live`, and of all but the last partition of `gate`.
        eventually("the maps have written", || rig.files("data.arrow").len() >= 2).await;
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        rig.files("data.arrow").into_iter().for_each(|file| std::fs::remove_file(file).unwrap());
        rig.open_gate();
    };
    let (error, ()) = tokio::join!(error_of(&rig.context, "SELECT * FROM live JOIN gate USING (n)"), harm);
    assert_has(&error, &["/live were lost", "run the query again"]);
    rig.stop().await;
}

#[tokio::test]
async fn a_write_whose_rows_show_is_not_run_again() {
    let rig = Rig::start(|launcher| launcher).await;
    register_live(&rig).await;
    let harm = async {
        eventually("rows are written", || rig.folder.path().join("live.written").exists()).await;
        rig.cluster.executor_pids().into_iter().for_each(kill);
        rig.open_gate();
    };
    let (error, ()) = tokio::join!(error_of(&rig.context, "INSERT INTO live SELECT n FROM gate"), harm);
    assert_has(&error, &["a task that writes was stopped", "may have been written"]);
    rig.stop().await;
}
