//! `overhand-sql --stream`, as a process.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use crate::sorted;
use crate::support::assert_has;

pub(super) fn command(folder: &Path, line: &str) -> Command {
    let mut shell = Command::new("sh");
    let commands = Path::new(env!("CARGO_BIN_EXE_overhand-sql")).parent().unwrap();
    shell
        .args(["-c", line])
        .current_dir(folder)
        .env("PATH", format!("{}:{}", commands.display(), std::env::var("PATH").unwrap()));
    shell
}

/// Its standard output and then its standard error, or the latter as the error.
pub(super) fn run(folder: &Path, line: &str) -> Result<(String, String), String> {
    let output = command(folder, line).output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if output.status.success() { Ok((out, err)) } else { Err(err) }
}

pub(super) fn rows_of(folder: &Path, flags: &str, sql: &str) -> Vec<String> {
    let (text, _) = run(folder, &format!("overhand-sql {flags} --to - -c \"{sql}\"")).unwrap();
    sorted(text.lines().skip(1).map(str::to_owned).collect())
}

fn folder_with(files: &[(&str, &str)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("in")).unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
    folder
}

const DRAIN: &str =
    "overhand-sql --stream s=in --option s.settle_seconds=0 --checkpoint state --trigger available-now";

#[test]
fn the_manual_counts_words() {
    let page =
        std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/streams.md")).unwrap();
    let lines =
        page.lines().skip_while(|line| !line.contains("mkdir -p inbox")).take_while(|line| !line.is_empty());
    let (script, folder) = (
        Vec::from_iter(lines).join("\n").replace("overhand sql", "overhand-sql"),
        tempfile::tempdir().unwrap(),
    );
    assert_has(&run(folder.path(), &script).unwrap().0, &["| be   | 2", "| not  | 1"]);
    std::fs::write(folder.path().join("inbox/more.log"), "\u{FEFF}be\r\nquick").unwrap();
    assert_has(
        &run(folder.path(), script.split_once('\n').unwrap().1).unwrap().0,
        &["| be    | 3", "| quick | 1"],
    );
}

#[test]
fn files_go_to_a_folder_once_each_and_are_reported() {
    let folder = folder_with(&[("in/a.csv", "id,at\n1,2026-01-01 00:00:05\n"), ("in/b.csv.tmp", "id,")]);
    let line =
        format!("{DRAIN} --watermark s.at=2s --to out --partition-by id --history log -c 'SELECT * FROM s'");
    assert_has(&run(folder.path(), &line).unwrap().1, &["exactly once", "Batch 1: 1 rows in, 1 out"]);
    run(folder.path(), "printf 'at,id\\n2026-01-01 00:00:09,2\\n' > b; touch -d 2001-01-01 b; mv b in/b.csv")
        .unwrap();
    // The columns are inferred anew, and are now in another order.
    assert_has(&run(folder.path(), &line).unwrap_err(), &["(id BIGINT, at TIMESTAMP)", "as its schema"]);
    let line = format!("{line} --schema 's=id BIGINT, at TIMESTAMP'");
    let report: serde_json::Value =
        serde_json::from_str(&run(folder.path(), &format!("{line} --progress json")).unwrap().1).unwrap();
    assert_eq!(
        (&report["batch"], &report["output_rows"], &report["watermark"]),
        (&2.into(), &1.into(), &"2026-01-01T00:00:03Z".into())
    );
    assert_has(&run(folder.path(), &line).unwrap().1, &["after 0 batches"]);
    assert_eq!(rows_of(folder.path(), "--table t=out", "SELECT id FROM t"), ["1", "2"]);
    let history = overhand_shuffle::History::new(folder.path().join("log"));
    let logs = history.jobs().unwrap().into_iter().map(|job| format!("{:?}", history.job(&job.id).unwrap()));
    assert_has(&logs.collect::<String>(), &["Batch 2: 1 rows in", "Succeeded"]);
}

#[test]
fn a_bad_file_can_be_mended_and_a_grown_one_is_never_passed_over_in_silence() {
    let folder = folder_with(&[("in/a.jsonl", "{\"n\": 1}\n{\"n\": \"two\"}\n")]);
    let line = format!("{DRAIN} --schema 's=n INT' --to out -c 'SELECT * FROM s'");
    assert_has(&run(folder.path(), &line).unwrap_err(), &["a.jsonl", "line 2"]);
    std::fs::write(folder.path().join("in/a.jsonl"), "{\"n\": 1}\n{\"n\": 2}\n").unwrap();
    run(folder.path(), &line).unwrap();
    run(folder.path(), &line).unwrap();
    assert_has(
        &run(folder.path(), &format!("echo '{{\"n\": 3}}' >> in/a.jsonl; {line}")).unwrap_err(),
        &["a.jsonl", "has changed"],
    );
    assert_eq!(rows_of(folder.path(), "--table t=out", "SELECT n FROM t"), ["1", "2"]);
}

#[test]
fn wrong_flags_are_refused_with_the_cure() {
    let folder = folder_with(&[("in/a.csv", "n\n1\n"), ("notes", "mine")]);
    run(folder.path(), &format!("{DRAIN} -c 'SELECT * FROM s'; cp -r in other")).unwrap();
    for (flags, cure) in [
        ("--stream s=in --to out", "--checkpoint"),
        ("--stream s=in --checkpoint . --to /dev/shm/none", "no stream's checkpoint"),
        ("--stream s=in --checkpoint in/state", "beside"),
        ("--stream s=in --checkpoint new --to in", "beside"),
        ("--stream s=in --checkpoint new --to out.csv", "write to a folder"),
        ("--stream s=in --checkpoint new --to out --mode overwrite", "append or upsert"),
        ("--stream s=in --watermark s.n=1s", "TIMESTAMP"),
        ("--stream s=in --watermark t.n=1s", "STREAM.COLUMN"),
        ("--stream s=other --checkpoint state", "another source"),
        ("--stream s=missing", "its format and its schema"),
        ("--stream s=in/a.csv", "name the folder"),
        ("--table s=rate://", "--stream"),
    ] {
        let now = if flags.contains("--stream") { "--trigger available-now" } else { "" };
        assert_has(
            &run(folder.path(), &format!("overhand-sql {flags} {now} -c 'SELECT * FROM s'"))
                .expect_err(flags),
            &[cure],
        );
    }
}

#[test]
fn first_tries_are_answered_and_leave_the_checkpoint_free() {
    let folder = folder_with(&[("in/a.csv", "at\n2026-01-31 10:00:00\n")]);
    let tried = |sql: &str| run(folder.path(), &format!("{DRAIN} --to out --to-format csv -c \"{sql}\""));
    assert_has(&tried("DESCRIBE s").unwrap().0, &["at"]);
    assert_has(&tried("SELECT window(at, '1 minute') FROM s").unwrap_err(), &["tumble(time, size)"]);
    assert_has(&tried("SELECT tumble(at, '1 minute').start FROM s").unwrap_err(), &["subquery"]);
    assert_has(&tried("SELECT tumble(at, '1 minute') AS w FROM s").unwrap_err(), &["CSV cannot hold `w`"]);
    tried("SELECT at FROM s").unwrap();
}

pub(super) fn signal(child: &Child, name: &str) {
    assert!(Command::new("kill").args([name, &child.id().to_string()]).status().unwrap().success());
}

#[test]
fn a_socket_streams_until_ctrl_c_and_keeps_its_checkpoint_to_itself() {
    let (folder, server) = (folder_with(&[]), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let line = format!(
        "exec overhand-sql --stream s=socket://{} --checkpoint state --to - -c 'SELECT upper(value) AS v FROM s'",
        server.local_addr().unwrap()
    );
    let mut child =
        command(folder.path(), &line).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut printed = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    server.accept().unwrap().0.write_all(b"one\r\ntwo").unwrap();
    assert_eq!(Vec::from_iter(printed.by_ref().take(3)), ["v", "ONE", "TWO"]);
    assert_has(&run(folder.path(), &line).unwrap_err(), &["another process is using this checkpoint"]);
    server.accept().unwrap().0.write_all(b"caf\xe9\nfour\n").unwrap();
    assert_eq!(Vec::from_iter(printed.by_ref().take(2)), ["CAF\u{FFFD}", "FOUR"]);
    signal(&child, "-INT");
    let ended = child.wait_with_output().unwrap();
    assert!(ended.status.success() && printed.next().is_none());
    assert_has(&String::from_utf8(ended.stderr).unwrap(), &["at least once", "no UTF-8", "4 rows in, 4 out"]);
}
