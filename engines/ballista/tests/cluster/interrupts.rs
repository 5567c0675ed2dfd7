//! What the SQL command says when Ctrl-C meets a write.

use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};

use crate::support::*;
use crate::{Rig, example};

/// Starts `statements`, and waits until the write to `gate://…/{name}` has reached its commit.
async fn committing(rig: &Rig, name: &str, statements: &str) -> Child {
    let gate = rig.folder.path().join(name);
    let sql = statements.replace("GATE", &format!("'gate://{}' STORED AS gate", gate.display()));
    let mut command = Command::new(example("gated_node"));
    command.args(["sql", "--cluster", rig.cluster.url(), "--table", "t=tpch://nation", "-c", &sql]);
    let child = command.stdout(Stdio::null()).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    eventually("the commit begins", || gate.with_extension("committing").exists()).await;
    child
}

fn interrupt(child: &Child) {
    kill_process(Pid::from_raw(child.id().unwrap() as i32).unwrap(), Signal::INT).unwrap();
}

async fn ending(child: Child) -> (Option<i32>, String) {
    let output = child.wait_with_output().await.unwrap();
    (output.status.code(), String::from_utf8(output.stderr).unwrap())
}

#[tokio::test]
async fn a_commit_that_outlasts_an_interrupt_is_reported_as_committed() {
    let rig = Rig::start(|launcher| launcher.executors(1)).await;
    let endless = "COPY t TO GATE; SELECT sum(value % 2) FROM range(100000000000)";
    for (name, statements, status, phrase) in [
        ("a", "COPY t TO GATE", 0, "warning: the gate creaks"),
        ("b", endless, 1, "was committed, and stands"),
    ] {
        let child = committing(&rig, name, statements).await;
        interrupt(&child);
        std::fs::write(rig.folder.path().join(name), "").unwrap();
        let (code, said) = ending(child).await;
        assert!(code == Some(status) && !said.contains("nothing was committed"), "{code:?} {said}");
        assert_has(&said, &[phrase]);
    }
    rig.stop().await;
}

#[tokio::test]
async fn a_second_interrupt_leaves_the_outcome_unknown() {
    let rig = Rig::start(|launcher| launcher.executors(1)).await;
    let mut child = committing(&rig, "never", "COPY t TO GATE").await;
    eventually("the job's files go", || files_in(rig.scratch.path()).is_empty()).await;
    // Signals that come close together count as one.
    while child.try_wait().unwrap().is_none() {
        interrupt(&child);
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    let (code, said) = ending(child).await;
    assert_has(&said, &["unknown whether the rows were committed"]);
    assert_eq!(code, Some(3));
    rig.stop().await;
}
