//! Real processes that write and read one table at once, and are killed meanwhile.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use crate::{Desk, Outcome, assert_has};

const ROWS: u64 = 6;

/// A table in a desk's folder or on a store. Each write has its own `w`, and a row in each of six partitions.
struct Table {
    desk: Desk,
    /// The variables that reach it.
    environment: String,
    url: String,
}

impl Table {
    fn on_disk() -> Self {
        Self { desk: Desk::new(), environment: String::new(), url: "t".into() }
    }

    fn on_seaweedfs(name: &str) -> Self {
        let endpoint = std::env::var("OVERHAND_TEST_S3").expect("`.ci/with-servers` sets OVERHAND_TEST_S3");
        let environment = format!(
            "AWS_ENDPOINT_URL={endpoint} AWS_ACCESS_KEY_ID=tester AWS_SECRET_ACCESS_KEY=tester-secret"
        );
        Self { desk: Desk::new(), environment, url: format!("s3://bucket/{name}-{}", std::process::id()) }
    }

    /// Killed processes leave scratch folders, so these go where the desk does not look for them.
    fn command(&self, words: &str) -> std::process::Command {
        self.desk.shell(&format!("{} exec overhand run {words} --scratch scratch", self.environment))
    }

    fn writer(&self, w: u64, flags: &str) -> std::process::Command {
        let rows: String = (0..ROWS).map(|k| format!("{w},{k}\n")).collect();
        std::fs::write(self.desk.path(&format!("{w}.csv")), format!("w,k\n{rows}")).unwrap();
        self.command(&format!("{w}.csv --to {} --partition-by k {flags}", self.url))
    }

    fn write(&self, w: u64, flags: &str) -> Outcome {
        self.writer(w, flags).output().unwrap().into()
    }

    /// The writes that show, each of which must be whole. `None` for an error that names another write.
    fn read(&self) -> Option<Vec<u64>> {
        let outcome: Outcome = self.command(&format!("{} --select w", self.url)).output().unwrap().into();
        if outcome.code != Some(0) {
            assert_has(&outcome.stderr, &["another write (overwrite "]);
            return None;
        }
        let mut counts = BTreeMap::<u64, u64>::new();
        outcome.stdout.lines().skip(1).for_each(|w| *counts.entry(w.parse().unwrap()).or_default() += 1);
        assert!(counts.values().all(|count| *count == ROWS), "half seen, or doubled: {counts:?}");
        Some(counts.into_keys().collect())
    }

    /// Runs `write` in three threads, and reads until they have ended.
    fn race<T: Send>(&self, write: impl Fn(u64) -> T + Sync, check: impl Fn(Option<Vec<u64>>)) -> Vec<T> {
        thread::scope(|scope| {
            let write = &write;
            let writers = [1, 2, 3].map(|writer| scope.spawn(move || write(writer)));
            while !writers.iter().all(|writer| writer.is_finished()) {
                check(self.read());
            }
            writers.into_iter().map(|writer| writer.join().unwrap()).collect()
        })
    }

    fn appends_run_side_by_side(&self, each: u64) {
        self.write(0, "");
        let append = |w| {
            let outcome = self.write(w, "--mode append");
            assert!(outcome.code == Some(0) && !outcome.stderr.contains("warning"), "{}", outcome.stderr);
        };
        self.race(
            |writer| (0..each).for_each(|turn| append(writer + 3 * turn)),
            |seen| assert!(seen.is_some()),
        );
        assert_eq!(self.read().unwrap(), Vec::from_iter(0..=3 * each));
    }

    fn one_overwrite_wins_whole(&self, rounds: u64) {
        self.write(0, "");
        for round in 0..rounds {
            let overwrite =
                |writer| (10 * round + writer, self.write(10 * round + writer, "--mode overwrite"));
            let outcomes = self.race(overwrite, |seen| assert!(seen.is_none_or(|seen| seen.len() == 1)));
            let (won, lost): (Vec<_>, Vec<_>) =
                outcomes.into_iter().partition(|(_, outcome)| outcome.code == Some(0));
            for (_, outcome) in lost {
                assert_eq!(outcome.code, Some(1));
                assert_has(&outcome.stderr, &["another write (overwrite ", "nothing was committed"]);
            }
            let seen = self.read().unwrap();
            assert!(won.iter().any(|(w, _)| seen == [*w]), "{seen:?}");
        }
    }

    /// Kills are spread over the time that a write takes, and each write is then run again under its id.
    fn kills_lose_nothing(&self, kills: u32) {
        let (started, mut expected) = (Instant::now(), vec![0]);
        self.write(0, "");
        let whole: Duration = started.elapsed();
        for kill in 1..=kills {
            let (w, mode) = (u64::from(kill), if kill % 3 == 0 { "overwrite" } else { "append" });
            let flags = format!("--mode {mode} --write-id night-{w}");
            let mut child = self.writer(w, &flags).spawn().unwrap();
            thread::sleep(whole * 3 * kill / (2 * kills));
            child.kill().and_then(|()| child.wait()).unwrap();
            let before = expected.clone();
            expected = expected.into_iter().filter(|_| mode == "append").chain([w]).collect();
            expected.sort();
            let seen = self.read().unwrap();
            assert!(seen == before || seen == expected, "{seen:?}");
            // Every other time it is a stranger who meets the leftovers, or finishes the commit.
            if kill % 2 == 0 {
                assert_eq!(self.write(1000 + w, "--mode append").code, Some(0));
                expected.extend((seen != before || mode == "append").then_some(1000 + w));
            }
            let again = self.write(w, &flags);
            assert_eq!(
                (again.code, again.stderr.contains("nothing is written again")),
                (Some(0), seen != before)
            );
            assert_eq!(self.read().unwrap(), expected);
        }
    }
}

#[test]
fn three_processes_append_while_a_fourth_reads() {
    let each = std::env::var("OVERHAND_APPENDS").map_or(12, |each| each.parse().unwrap());
    Table::on_disk().appends_run_side_by_side(each);
}

#[test]
fn three_processes_overwrite_while_a_fourth_reads() {
    Table::on_disk().one_overwrite_wins_whole(6);
}

#[test]
fn killed_writers_lose_nothing_and_leave_nothing() {
    let table = Table::on_disk();
    table.kills_lose_nothing(20);
    let files = table.desk.output_of("find t -type f -size +0");
    assert_eq!(files.lines().count(), table.read().unwrap().len() * ROWS as usize, "{files}");
}

#[test]
#[ignore = "needs SeaweedFS: run `.ci/with-servers cargo test -- --ignored`"]
fn processes_race_and_are_killed_on_seaweedfs() {
    Table::on_seaweedfs("appends").appends_run_side_by_side(8);
    Table::on_seaweedfs("overwrites").one_overwrite_wins_whole(5);
    Table::on_seaweedfs("kills").kills_lose_nothing(12);
}

#[test]
fn the_status_and_the_message_say_whether_rows_were_committed() {
    let desk = Desk::new();
    desk.output_of("mkdir -p t/_SUCCESS/x");
    let outcome = desk.run("overhand run sales.csv --to t --report /dev/full");
    assert_eq!(outcome.code, Some(0));
    assert_has(
        &outcome.stderr,
        &["warning: the rows were committed, but _SUCCESS", "the report", "outcome: the rows were committed"],
    );
    desk.fails("overhand run - --to t < sales.csv", &["the output exists", "outcome: nothing was committed"]);
    assert_eq!(desk.output_of("overhand run t --agg 'count(*) as n'"), "n\n5\n");
}

#[test]
fn a_nightly_job_replaces_its_own_partitions() {
    let desk = Desk::new();
    desk.output_of("overhand run sales.csv --to t --partition-by shop");
    desk.output_of(
        "overhand run sales.csv --where 'cents = 50' --to t --partition-by shop --mode overwrite-partitions",
    );
    assert_eq!(
        desk.output_of("overhand run t --group-by shop --agg 'count(*) as n' --sort-by shop"),
        "shop,n\na,1\nb,2\nc,1\n"
    );
    desk.fails(
        "overhand run sales.csv --to t --mode append --key shop --partition-by shop",
        &["takes no key"],
    );
    desk.fails("overhand run sales.csv --to t --mode upsert --key shop", &["no mode upsert"]);
}
