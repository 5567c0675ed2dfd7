//! The commands, as users run them.

use std::path::Path;
use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::s3_server::{SECRET, Server};
use crate::support::*;
use crate::{BINARY, example, is_alive};

/// Starts `launch`, and gives the URL that it prints.
async fn launch(mut command: Command, scratch: &Path) -> (Child, String) {
    command.args(["launch", "--executors", "2", "--port", "0", "--scratch"]).arg(scratch);
    let mut launcher = command.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let url = BufReader::new(launcher.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    assert!(url.starts_with("df://127.0.0.1:"), "{url}");
    (launcher, url)
}

fn children_of(process: &Child) -> Vec<u32> {
    let tasks = std::fs::read_dir(format!("/proc/{}/task", process.id().unwrap())).unwrap().flatten();
    let lists: Vec<_> =
        tasks.filter_map(|task| std::fs::read_to_string(task.path().join("children")).ok()).collect();
    lists.join(" ").split_whitespace().map(|pid| pid.parse().unwrap()).collect()
}

async fn output_of(command: &mut Command) -> String {
    let output = command.output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
async fn a_query_reads_from_s3_and_writes_back_with_no_secret_in_the_logs() {
    let (server, scratch, log) =
        (Server::start(true).await, tempfile::tempdir().unwrap(), tempfile::NamedTempFile::new().unwrap());
    let command = |program: &Path| {
        let mut command = Command::new(program);
        command.envs([
            ("AWS_ENDPOINT_URL", &*server.endpoint),
            ("AWS_ACCESS_KEY_ID", "tester"),
            ("AWS_SECRET_ACCESS_KEY", SECRET),
        ]);
        command
    };
    let mut logged = command(BINARY.as_ref());
    logged.env("RUST_LOG", "debug,h2=off,hyper_util=off,datafusion=off").stderr(log.reopen().unwrap());
    let (mut launcher, url) = launch(logged, scratch.path()).await;
    let (children, client) = (children_of(&launcher), Path::new(BINARY).with_file_name("overhand-sql"));
    assert!(client.exists(), "run `cargo test --workspace`, which builds overhand-sql");
    let sql = async |arguments: &[&str]| {
        output_of(command(&client).current_dir(tpch_folder().await).args(["--cluster", &url]).args(arguments))
            .await
    };
    sql(&["--table", "t=orders", "-c", "SELECT * FROM t", "--to", "s3://bucket/orders"]).await;
    let group =
        ["--table", "t=s3://bucket/orders", "-c", "SELECT o_custkey, count(*) n FROM t GROUP BY 1", "--to"];
    for (place, format) in [("s3://bucket/counts", "parquet"), ("s3://bucket/kept", "checkpoint")] {
        sql(&[&group[..], &[place, "--to-format", format]].concat()).await;
        let total =
            sql(&["--table", &format!("t={place}"), "-c", "SELECT sum(n) AS n FROM t", "--to", "-"]).await;
        assert_eq!(total, "n\n15000\n");
    }
    eventually("the jobs' files go", || files_in(scratch.path()).is_empty()).await;

    let pid = rustix::process::Pid::from_raw(launcher.id().unwrap() as i32).unwrap();
    rustix::process::kill_process(pid, rustix::process::Signal::INT).unwrap();
    assert!(launcher.wait().await.unwrap().success());
    assert!(children.len() == 3 && !children.into_iter().any(is_alive));
    let log = std::fs::read_to_string(log.path()).unwrap();
    assert!(log.contains("s3://bucket/orders") && !log.contains(SECRET));
}

#[tokio::test]
async fn the_example_runs_its_own_connector_and_dies_with_its_launcher() {
    let (program, scratch) = (example("own_connector"), tempfile::tempdir().unwrap());
    let (mut launcher, url) = launch(Command::new(&program), scratch.path()).await;
    let query = "SELECT n % 2 AS odd, count(*) AS rows, max(square) AS top FROM t GROUP BY 1 ORDER BY 1";
    let mut client = Command::new(&program);
    client.args(["sql", "--cluster", &url, "--table", "t=squares://100001", "--to", "-", "-c", query]);
    assert_eq!(output_of(&mut client).await, "odd,rows,top\n0,50001,10000000000.0\n1,50000,9999800001.0\n");
    let children = children_of(&launcher);
    launcher.kill().await.unwrap();
    eventually("the children end", || !children.iter().copied().any(is_alive)).await;
    assert_eq!((children.len(), std::fs::read_dir(scratch.path()).unwrap().count()), (3, 0));
    assert_has(
        &String::from_utf8_lossy(&client.output().await.unwrap().stderr),
        &["no scheduler answers at", &url],
    );
}
