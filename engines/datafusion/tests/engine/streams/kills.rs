//! Real processes, killed at random, and a real broker that is killed too. `OVERHAND_KILLS=50` says how often.

use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use super::command::{command, rows_of, run};
use super::kafka::Topic;

const ROWS_PER_KILL: usize = 300;

/// Killed when it is dropped.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// A broker of this test's own, since others would notice its restart.
fn start_broker(folder: &Path, port: u16) -> Process {
    let mut script = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../.ci/kafka"));
    let mut broker = Process(
        script
            .arg(folder.join("broker"))
            .arg(port.to_string())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    while TcpStream::connect(("127.0.0.1", port)).is_err() {
        assert!(broker.0.try_wait().unwrap().is_none(), "the broker did not start");
        std::thread::sleep(Duration::from_millis(100));
    }
    broker
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Kafka: run `.ci/with-servers cargo test -- --ignored`"]
async fn kills_and_a_broker_restart_leave_each_row_once() {
    let kills: usize = std::env::var("OVERHAND_KILLS").map_or(6, |count| count.parse().unwrap());
    let is_free =
        |port: &u16| [*port, port + 1].iter().all(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok());
    let (folder, port, mut random) =
        (tempfile::tempdir().unwrap(), (19200..19900).find(is_free).unwrap(), fastrand::Rng::with_seed(1));
    let mut broker = start_broker(folder.path(), port);
    let topic = Topic::on(&format!("127.0.0.1:{port}"), 3, &[]).await;
    // Each id comes twice, so the state must survive too.
    let query = |name: &str, to: &str| {
        format!(
            "exec overhand-sql --stream s={} --schema 's=id BIGINT' --option s.max_records_per_batch=40 --checkpoint {name}-state \
             --to {to} -c 'SELECT DISTINCT id FROM s'",
            topic.url
        )
    };
    let (copy, mut batches) = (format!("{}-out", topic.url), 0);
    let queries = [query("topic", &copy), query("files", "out")];
    for round in 0..kills {
        for partition in [round, round + 1] {
            topic
                .send(
                    partition as i32 % 3,
                    (0..ROWS_PER_KILL).map(|n| format!(r#"{{"id": {}}}"#, round * ROWS_PER_KILL + n)),
                )
                .await;
        }
        for line in &queries {
            let mut process = Process(command(folder.path(), line).stderr(Stdio::piped()).spawn().unwrap());
            let (mut told, mut all) =
                (BufReader::new(process.0.stderr.take().unwrap()).lines().map(Result::unwrap), String::new());
            let mut next_batch = || {
                assert!(
                    told.by_ref().inspect(|line| all += line).any(|line| line.starts_with("Batch")),
                    "{all}"
                )
            };
            next_batch();
            if round == kills / 2 && *line == queries[0] {
                drop(broker);
                broker = start_broker(folder.path(), port);
                // The same process goes on.
                (0..6).for_each(|_| next_batch());
            }
            std::thread::sleep(Duration::from_micros(random.u64(..120_000)));
            batches += 1;
        }
    }
    queries
        .iter()
        .for_each(|line| drop(run(folder.path(), &format!("{line} --trigger available-now")).unwrap()));
    let total = kills * ROWS_PER_KILL;
    for table in [format!("--table t={copy} --schema 't=id BIGINT'"), "--table t=out".into()] {
        let counts =
            || rows_of(folder.path(), &table, "SELECT count(*), count(DISTINCT id), max(id) + 1 FROM t");
        // A commit returns before its markers are written.
        assert!((0..20).any(|_| counts() == [format!("{total},{total},{total}")]), "{table}: {:?}", counts());
    }
    println!("{batches} kills, {total} rows, each once in the topic and in the folder");
}
