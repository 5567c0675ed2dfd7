//! Partitions through real commands.

use std::time::Duration;

use overhand_sdk::arrow::array::*;
use overhand_sdk::{Table, parse_schema};
use overhand_shuffle::*;
use tempfile::TempDir;

use super::{Meter, assert_all_rows, rows, session, table};
use crate::support::cells::rows_of;
use crate::support::{batch, fails, sorted};

fn script(text: &str) -> Pipe {
    Pipe::new("sh").args(["-c", text])
}

fn dataset(session: &Session, batch: &RecordBatch) -> Dataset {
    session.table(Table::from_batches(batch.schema(), vec![vec![batch.clone()]]))
}

#[tokio::test]
async fn no_pace_of_a_command_deadlocks() {
    let (session, _scratch) = session();
    let all = session.table(table()).limit(usize::MAX);
    for command in [
        script("cat"),
        script("sort"),
        script("tee /dev/stderr").buffer_bytes(100),
        script("cat").format(PipeFormat::ArrowIpc),
    ] {
        assert_all_rows(&all.clone().pipe(command).unwrap().collect().await.unwrap());
    }
    assert_eq!(rows(all.clone().pipe(script("head -n 1"))).await, ["0|0|name 0"]);
    let numbers = script("seq 100000").schema(parse_schema("n INT").unwrap());
    assert_eq!(all.clone().pipe(numbers).unwrap().count().await.unwrap(), 100_000);
    let endless = script("yes $OVERHAND_PARTITION").schema(parse_schema("n INT").unwrap());
    assert_eq!(rows(Ok(all.pipe(endless).unwrap().limit(2))).await, ["0", "0"]);
}

#[tokio::test]
async fn a_child_that_a_command_leaves_running_is_not_waited_for() {
    let ((session, _scratch), folder) = (session(), TempDir::new().unwrap());
    // The child lasts as long as the folder does.
    let command = script(&format!("cat; while [ -d '{}' ]; do sleep 0.1; done &", folder.path().display()));
    let piped = dataset(&session, &batch!("n" => Int64Array::from(vec![1, 2]))).pipe(command);
    assert_eq!(rows(piped).await, ["1", "2"]);
}

#[tokio::test]
async fn every_value_that_lines_can_hold_survives_cat() {
    let (session, _scratch) = session();
    let text = [Some(""), None, Some("a,b"), Some("\"\"x\""), Some("two\r\nlines\n"), Some(" é ")];
    let mixed = batch!(
        "text" => StringArray::from(text.to_vec()),
        "float" => Float64Array::from(vec![-0.0, f64::NAN, f64::INFINITY, 1e-300, 0.1 + 0.2, 5.0]),
        "money" => Decimal128Array::from(vec![-5, 0, 1, 10, 100, 12345]).with_precision_and_scale(9, 2).unwrap(),
        "when" => TimestampNanosecondArray::from(vec![-1, 0, 1, 1 << 60, 1000, 7]).with_timezone("Europe/Oslo"),
        "day" => Date32Array::from(vec![-1, 0, 1, 20_000, 3, 4]),
        "flag" => BooleanArray::from(vec![true; 6]),
    );
    for batch in [mixed.project(&[0]).unwrap(), mixed] {
        for command in [Pipe::new("cat"), Pipe::new("cat").encoding("latin1").unwrap()] {
            assert_eq!(
                rows_of(&dataset(&session, &batch).pipe(command).unwrap().collect().await.unwrap()),
                rows_of(std::slice::from_ref(&batch))
            );
        }
    }
    let accent = dataset(&session, &batch!("text" => StringArray::from(vec!["é"])));
    assert_eq!(rows(accent.clone().pipe(script("wc -c").encoding("latin1").unwrap())).await, ["2"]);
    fails(accent.pipe(Pipe::new("cat").encoding("koi8-r").unwrap()).unwrap().count().await, &["KOI8-R"]);
    fails(Pipe::new("cat").encoding("utf-16"), &["utf-16", "ASCII"]);
    fails(
        dataset(&session, &batch!("raw" => BinaryArray::from_vec(vec![b"a"]))).pipe(Pipe::new("cat")),
        &["`raw`", "Arrow IPC"],
    );
}

#[tokio::test]
async fn a_failure_names_the_command_and_its_cause() {
    let (session, _scratch) = session();
    let money = || parse_schema("price DECIMAL(9,2) NOT NULL").unwrap();
    for (command, phrases) in [
        (
            script("seq 5000 >&2; echo last words >&2; exit 7"),
            &["`sh`", "exit status: 7", "5000\nlast words"][..],
        ),
        (script("printf 1,; kill -9 $$"), &["`sh`", "SIGKILL"]),
        (Pipe::new("no-such-program").args(["hunter2"]), &["cannot start `no-such-program`", "PATH"]),
        (script("echo 1; echo x").schema(money()), &["`sh`", "line 2", "`price`"]),
        (script("echo 1.005").schema(money()), &["line 1", "`price`"]),
        (script("echo").schema(money()), &["line 1", "empty"]),
        (script("echo 'a\"b,1,2'"), &["quote"]),
        (script("printf '\\377\\n'"), &["UTF-8", "encoding"]),
        (script("yes").format(PipeFormat::ArrowIpc), &["not an Arrow IPC stream"]),
        (script("cat").format(PipeFormat::ArrowIpc).schema(money()), &["id BIGINT", "price"]),
    ] {
        let error = fails(session.table(table()).pipe(command).unwrap().count().await, phrases);
        assert!(error.to_string().len() < 3000 && !error.to_string().contains("hunter2"));
    }
}

#[tokio::test]
async fn an_upstream_error_reaches_the_caller_and_the_command_never_sees_an_end() {
    let ((session, _scratch), out) = (session(), TempDir::new().unwrap());
    let all = session.table(table());
    let failing = all.clone().map_batches(all.schema(), |_| Err(Error::external("boom")));
    let command = script("cat && touch \"$MARK\"").env("MARK", out.path().join("ended"));
    fails(failing.pipe(command).unwrap().count().await, &["boom"]);
    assert!(!out.path().join("ended").exists());
}

#[tokio::test]
async fn a_command_before_a_sort_runs_once() {
    let ((session, _scratch), meter) = (session(), Meter::default());
    let piped = meter.after(session.table(table()).limit(100)).pipe(Pipe::new("cat")).unwrap();
    assert_eq!(
        rows(piped.sort(["name"]).and_then(|rows| rows.select(["name"]))).await,
        sorted(rows(session.table(table()).limit(100).select(["name"])).await)
    );
    assert_eq!(meter.take(), 100);
}

#[tokio::test]
async fn cancelling_kills_the_command_and_what_it_started() {
    let ((session, _scratch), out) = (session(), TempDir::new().unwrap());
    let command = script("sleep 1000 & echo $! > \"$FILE\"; wait").env("FILE", out.path().join("pid"));
    let piped = session.table(table()).limit(1).pipe(command).unwrap();
    let cancel = async {
        loop {
            tokio::time::sleep(Duration::from_millis(5)).await;
            if let Some(pid) =
                std::fs::read_to_string(out.path().join("pid")).ok().filter(|line| line.ends_with('\n'))
            {
                session.cancel();
                break pid;
            }
        }
    };
    let (outcome, pid) = tokio::join!(piped.count(), cancel);
    assert_eq!(fails(outcome, &[]).kind(), ErrorKind::Cancelled);
    let is_alive =
        || std::fs::read(format!("/proc/{}/cmdline", pid.trim())).is_ok_and(|line| !line.is_empty());
    for _ in (0..6000).take_while(|_| is_alive()) {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    assert!(!is_alive());
}
