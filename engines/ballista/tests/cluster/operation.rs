//! What a cluster tells its user, and what it does when a client goes.

use std::process::Stdio;
use std::sync::{Arc, Mutex};

use overhand_ballista::{ClusterClient, JobEvent};
use overhand_datafusion::SessionContextExt;
use overhand_shuffle::{Event, JobState};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::support::*;
use crate::{BINARY, Rig, example, gate, tasks_in};

#[tokio::test]
async fn a_query_with_no_executor_says_so_and_runs_once_there_is_one() {
    let (scratch, piped) = (tempfile::tempdir().unwrap(), Stdio::piped);
    let mut scheduler = Command::new(BINARY)
        .args(["scheduler", "--port=0"])
        .stderr(piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut said = BufReader::new(scheduler.stderr.take().unwrap()).lines();
    let url = said.next_line().await.unwrap().unwrap().rsplit(' ').next().unwrap().to_owned();
    let query = [
        "sql",
        "--cluster",
        &url,
        "--table=t=tpch://region",
        "--to=-",
        "-c",
        "SELECT max(r_name) AS r FROM t",
    ];
    let mut client =
        Command::new(BINARY).args(query).stdout(piped()).stderr(piped()).kill_on_drop(true).spawn().unwrap();
    let mut warnings = BufReader::new(client.stderr.take().unwrap()).lines();
    assert_has(
        &warnings.next_line().await.unwrap().unwrap(),
        &["warning: ", "has no executor", "overhand-cluster executor"],
    );
    let mut executor = Command::new(BINARY);
    let _executor = executor
        .args(["executor", "--cluster", &url, "--scratch"])
        .arg(scratch.path())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    assert_eq!(client.wait_with_output().await.unwrap().stdout, b"r\nMIDDLE EAST\n");
}

#[tokio::test]
async fn the_job_of_a_killed_client_gives_up_its_slot_and_its_files() {
    let rig = Rig::start(|launcher| launcher.executors(1).slots(1)).await;
    let (gate, mut client) = (
        format!("--table=t=gate://{}/open", rig.folder.path().display()),
        Command::new(example("gated_node")),
    );
    let mut client = client
        .args(["sql", "--cluster", rig.cluster.url(), &gate, "-c", "SELECT n % 2, sum(n) FROM t GROUP BY 1"])
        .spawn()
        .unwrap();
    eventually("six maps have written", || rig.files("data.arrow").len() == 6).await;
    let (waiting, has_waited) = (ClusterClient::new(rig.cluster.url()), Arc::new(tokio::sync::Notify::new()));
    let told = has_waited.clone();
    let waiting = waiting.on_event(move |_| told.notify_one()).connect(gate::registry()).await.unwrap();
    waiting.register_input("region", "tpch://region").await.unwrap();
    let kill = async {
        has_waited.notified().await;
        client.kill().await.unwrap();
    };
    assert_eq!(tokio::join!(rows(&waiting, "SELECT count(DISTINCT r_name) FROM region"), kill).0, ["5"]);
    rig.stop().await;
}

#[tokio::test]
async fn a_job_shows_its_progress() {
    let (rig, events) = (Rig::start(|launcher| launcher.slots(1)).await, Arc::new(Mutex::new(Vec::new())));
    let told = events.clone();
    let client =
        ClusterClient::new(rig.cluster.url()).on_event(move |event| told.lock().unwrap().push(event.clone()));
    let context = client.connect(gate::registry()).await.unwrap();
    context.register_input("gate", format!("gate://{}/open", rig.folder.path().display())).await.unwrap();
    let has = |line: &str| events.lock().unwrap().iter().any(|event| event.to_string() == line);
    let open = async {
        eventually("it is told", || has("0 of 2 stages done, 6 of 7 tasks so far, 6 rows")).await;
        rig.open_gate();
    };
    assert_eq!(tokio::join!(rows(&context, "SELECT sum(n) FROM gate"), open).0, ["28"]);
    assert!(
        has("2 of 2 stages done, 8 of 8 tasks so far, 8 rows")
            && events.lock().unwrap().last() == Some(&JobEvent::Ended)
    );
    rig.stop().await;
}

#[tokio::test]
async fn the_history_has_stages_skew_and_spills() {
    let rig = Rig::start(|launcher| launcher.slots(1).memory(32 << 20)).await;
    let target = rig.folder.path().join("out");
    let skewed = "SELECT long, row_number() OVER (PARTITION BY l_linenumber = 7 ORDER BY long)
        FROM (SELECT l_linenumber, repeat(l_comment, 10) AS long FROM lineitem)";
    assert_eq!(
        rows(&rig.context, &format!("COPY ({skewed}) TO '{}' STORED AS PARQUET", target.display())).await,
        ["60175"]
    );
    error_of(&rig.context, "SELECT 1 / (r_regionkey - 2) FROM region").await;
    let [failed, written] = &rig.logs()[..] else { panic!("there were two jobs") };
    assert!(matches!(&failed.summary.state, JobState::Failed(why) if why.contains("Divide by zero")));
    assert!(written.summary.state == JobState::Succeeded && written.summary.rows == 60175);
    assert_has(&written.summary.name, &["write on a cluster", "lineitem"]);
    let stages = written.events.iter().filter_map(|event| {
        if let Event::Stage { name, tasks, .. } = event { Some((&**name, *tasks)) } else { None }
    });
    assert_eq!(Vec::from_iter(stages), [("shuffling", 5), ("writing", 7)]);
    let shuffle = written.events.iter().find_map(|event| {
        if let Event::Shuffle { rows, partition_bytes, .. } = event {
            Some((*rows, partition_bytes))
        } else {
            None
        }
    });
    let (shuffled, sizes) = shuffle.unwrap();
    assert!(
        shuffled == 60175
            && sizes.len() == 7
            && sizes.iter().max().unwrap() * 10 > sizes.iter().sum::<u64>() * 9
    );
    assert!(tasks_in(written).iter().any(|task| task.spills > 0 && task.spilled_bytes > 0));
    rig.stop().await;
}

#[tokio::test]
async fn a_reader_asks_each_executor_once() {
    let rig = Rig::start(|launcher| launcher.executors(1).slots(1)).await;
    rows(&rig.context, "SET ballista.shuffle.force_remote_read = true").await;
    let plan =
        text(&rig.context, "EXPLAIN ANALYZE SELECT l_orderkey, count(*) FROM lineitem GROUP BY 1").await;
    assert_has(&plan, &["maps=5", "shuffle_requests=7,"]);
    rig.stop().await;
}
