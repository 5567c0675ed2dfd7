//! A checkpoint is resumed, and a shuffle reused, only for the same rows.

use std::path::Path;

use fastrand::Rng;
use overhand_sdk::{Input, parse_schema};
use overhand_shuffle::*;
use tempfile::TempDir;

use super::{rows, session};
use crate::support::{data_file, files_in, lines, sorted};

/// How many ways there are to make each choice of a job.
const CHOICES: [usize; 17] = [3, 2, 4, 3, 2, 2, 7, 3, 3, 4, 2, 3, 2, 3, 3, 2, 3];

async fn job(session: &Session, folder: &Path, choices: [usize; 17]) -> Result<Dataset> {
    let [
        _,
        file,
        names,
        types,
        nullable,
        skip,
        filter,
        scale,
        function,
        join,
        key,
        word,
        variable,
        order,
        limit,
        kept,
        null,
    ] = choices;
    let names = [["a", "b", "c"], ["b", "a", "c"], ["c", "b", "a"], ["a", "c", "b"]][names];
    let kind = |name| if name == "a" { ["BIGINT", "INT", "DOUBLE"][types] } else { "BIGINT" };
    let constraint = |name| if name == "c" && nullable == 1 && null == 0 { " NOT NULL" } else { "" };
    let schema = names.map(|name| format!("{name} {}{}", kind(name), constraint(name))).join(", ");
    let input = Input::new(folder.join(["x.csv", "y.csv"][file]))
        .schema(parse_schema(&schema)?)
        .option("header", false)
        .option("skip_lines", skip)
        .option("null", ["none", "1", "2"][null]);
    let filter =
        ["a > 1", "a > 2", "a >= 1", "b > 1", "a > 1.5", "a IN (1, 2)", "NOT a > 1 OR b = 3"][filter];
    let read = session.read(input).await?.select([["a", "b"], ["b", "a"]][kept])?.filter_sql(filter)?;
    let grouped = read.group_by(["b"], [[sum, min, max][function]("a").alias("x")])?;

    let suppliers = session.read(format!("tpch://supplier?scale=0.000{}", [2, 3, 5][scale])).await?;
    let suppliers = suppliers.select(["s_suppkey", "s_nationkey"])?;
    let kind = [JoinKind::Inner, JoinKind::Left, JoinKind::Semi, JoinKind::Anti][join];
    let joined =
        grouped.join(suppliers, [("b", ["s_suppkey", "s_nationkey"][key])], kind)?.select(["b", "x"])?;

    let script = ["s/^1,/$N,/", "s/^2,/$N,/", "s/^3,/$N,/"][word];
    let pipe = Pipe::new("sh").args(["-c", &format!("sed \"{script}\"")]).env("N", ["70", "80"][variable]);
    let order = [SortKey::asc("b"), SortKey::desc("b"), SortKey::desc("x")][order].clone();
    Ok(joined.pipe(pipe)?.sort([order, "b".into(), "x".into()])?.limit([2, 3, 99][limit]))
}

fn write_inputs(folder: &Path, content: usize) {
    for (name, seed) in [("x.csv", content), ("y.csv", content + 10)] {
        let mut random = Rng::with_seed(seed as u64);
        let line = |_| format!("{},{},{}\n", random.u8(1..9), random.u8(1..7), random.u8(1..5));
        // Of one size, and renamed into place as an editor would.
        std::fs::write(folder.join("new"), String::from_iter((0..14).map(line))).unwrap();
        std::fs::rename(folder.join("new"), folder.join(name)).unwrap();
    }
}

#[tokio::test]
async fn after_any_one_change_a_checkpoint_gives_what_a_fresh_run_does() {
    let ((session, _scratch), folder) = (session(), TempDir::new().unwrap());
    let (mut random, mut choices, mut changed_results) = (Rng::with_seed(11), [0; 17], 0);
    let mut before = None;
    write_inputs(folder.path(), 0);
    for step in 0..4 * CHOICES.len() {
        let at = if step < CHOICES.len() { step } else { random.usize(..CHOICES.len()) };
        choices[at] = (choices[at] + random.usize(1..CHOICES[at])) % CHOICES[at];
        if at == 0 {
            write_inputs(folder.path(), choices[0]);
        }
        let job = async || job(&session, folder.path(), choices).await.unwrap();
        let fresh = (job().await.schema(), lines(&job().await.collect().await.unwrap()));
        let kept = job().await.checkpoint(folder.path().join("kept")).await.unwrap();
        assert_eq!((kept.schema(), rows(Ok(kept)).await), fresh, "choice {at} of {choices:?}");
        let again = job().await.lazy_checkpoint(folder.path().join("kept")).for_each(|_| Ok(())).await;
        assert!(again.unwrap().checkpoints[0].resumed, "{choices:?}");
        changed_results += usize::from(before.replace(fresh.clone()) != Some(fresh));
    }
    assert!(changed_results > 20, "only {changed_results} changes could have shown a stale result");
}

#[tokio::test]
async fn two_names_of_a_schema_that_swap_are_another_read() {
    let ((session, _scratch), folder) = (session(), TempDir::new().unwrap());
    std::fs::write(folder.path().join("in.csv"), "4,500\n6,700\n").unwrap();
    let total = async |schema| {
        let input = Input::new(folder.path().join("in.csv")).option("header", false);
        session.read(input.schema(parse_schema(schema)?)).await?.aggregate([sum("a")])
    };
    let schemas = ["a BIGINT, b BIGINT", "b BIGINT, a BIGINT"];
    for (schema, expected) in schemas.into_iter().zip(["10", "1200"]) {
        let kept = total(schema).await.unwrap().checkpoint(folder.path().join("kept")).await;
        assert_eq!(rows(kept).await, [expected]);
    }
    let both = total(schemas[0]).await.unwrap().union(total(schemas[1]).await.unwrap());
    assert_eq!(sorted(rows(both).await), ["10", "1200"]);
}

/// Gives its option `n`, under a version that leaves that out.
struct Careless;

#[async_trait]
impl sdk::DataSource for Careless {
    fn name(&self) -> &str {
        "careless"
    }

    fn read_options(&self) -> &[&str] {
        &["n", "password"]
    }

    async fn open(&self, input: &Input) -> Result<sdk::Table> {
        Ok(sdk::Table::from_scan(super::reuse::OneNumber(input.options.parse("n")?.unwrap())))
    }
}

#[tokio::test]
async fn the_options_of_any_source_count_but_not_its_secrets() {
    let (session, folder) =
        (Session::new(sdk::Registry::new().with(Careless)).unwrap(), TempDir::new().unwrap());
    for (n, password, is_resumed) in [(1, "a", false), (2, "a", false), (2, "b", true)] {
        let input = Input::new("x").format("careless").option("n", n).option("password", password);
        let kept = session.read(input).await.unwrap().lazy_checkpoint(folder.path());
        assert_eq!(kept.for_each(|_| Ok(())).await.unwrap().checkpoints[0].resumed, is_resumed);
        assert_eq!(rows(Ok(kept)).await, [n.to_string()]);
    }
}

#[tokio::test]
async fn a_checkpoint_with_an_earlier_fingerprint_is_computed_again() {
    let ((session, _scratch), folder, golden) =
        (session(), TempDir::new().unwrap(), data_file("checkpoint-v1-fingerprint-1"));
    for name in files_in(&golden) {
        std::fs::copy(golden.join(&name), folder.path().join(name)).unwrap();
    }
    assert_eq!(
        rows(session.read(folder.path()).await).await,
        rows(session.read("tpch://region").await).await
    );
    let kept = session.read("tpch://region").await.unwrap().lazy_checkpoint(folder.path());
    let report = kept.for_each(|_| Ok(())).await.unwrap();
    assert!(
        report.checkpoints[0].to_string().contains("another release wrote it"),
        "{:?}",
        report.checkpoints
    );
    assert_eq!((report.rows_written, files_in(folder.path()).len()), (5, 3));
}

#[tokio::test]
async fn the_thread_count_counts_where_it_cuts_what_a_pipe_sees() {
    for (partitions, is_resumed) in [(None, false), (Some(3), true)] {
        let (folder, mut resumed) = (TempDir::new().unwrap(), Vec::new());
        for threads in [1, 2] {
            let session = Session::builder(overhand_cli::registry()).threads(threads).build().unwrap();
            let keys = session.read("tpch://nation").await.unwrap().select(["n_nationkey"]).unwrap();
            let keys = keys.repartition_by(["n_nationkey"]).unwrap();
            let keys = partitions.into_iter().try_fold(keys, Dataset::partitions).unwrap();
            let counts = keys.pipe(Pipe::new("wc").args(["-l"])).unwrap().lazy_checkpoint(folder.path());
            resumed.push(counts.for_each(|_| Ok(())).await.unwrap().checkpoints[0].resumed);
        }
        assert_eq!(resumed, [false, is_resumed]);
    }
}
