//! `--checkpoint`, `--pipe` and `--history`, and real deaths.

use std::process::Child;
use std::time::{Duration, Instant};

use crate::{Desk, SALES, assert_has};

const ROWS: u64 = 20_000;

fn names_in(desk: &Desk, folder: &str, ending: &str) -> Vec<String> {
    let entries = std::fs::read_dir(desk.path(folder)).into_iter().flatten().flatten();
    entries
        .map(|entry| entry.file_name().into_string().unwrap())
        .filter(|name| name.ends_with(ending))
        .collect()
}

fn kill(mut child: Child) {
    child.kill().unwrap();
    child.wait().unwrap();
}

#[track_caller]
fn assert_each_row_once(desk: &Desk, input: &str) {
    let expected = format!("n,s\n{ROWS},{}\n", ROWS * (ROWS - 1) / 2);
    assert_eq!(
        desk.output_of(&format!("overhand run {input} --agg 'count(*) as n, sum(id) as s'")),
        expected
    );
}

#[test]
fn a_checkpoint_resumes_only_while_plan_and_input_are_unchanged() {
    let desk = Desk::new();
    let run = |flags: &str| {
        desk.run(&format!(
            "overhand run sales.csv --sort-by cents,shop --checkpoint ck --report report.json {flags}"
        ))
    };
    let first = run("");
    assert_has(&first.stderr, &["Read 5 rows", "Wrote a checkpoint to ck"]);
    let second = run("");
    assert_has(&second.stderr, &["Resumed from the checkpoint at ck"]);
    assert_eq!((&second.stdout, &desk.report()["checkpoint"]["resumed"]), (&first.stdout, &true.into()));
    assert!(desk.report()["shuffle"].is_null() && desk.report()["rows_read"] == 0);
    assert_eq!(desk.output_of("overhand run ck --format checkpoint"), first.stdout);

    assert_has(&run("--where 'cents > 60'").stderr, &["again, because the plan has changed"]);
    assert_has(
        &run("--where 'cents > 60' --option null=jam").stderr,
        &["again, because an input has changed"],
    );
    run("");
    std::fs::write(desk.path("sales.csv"), SALES.replace("300", "301")).unwrap();
    let changed = run("");
    assert_has(&format!("{}{}", changed.stdout, changed.stderr), &["301", "an input has changed"]);
    desk.fails("overhand run sales.csv --checkpoint out/ck --to out", &["overlap"]);
    desk.fails("overhand run ck --limit 1 --checkpoint ck/", &["overlap"]);
    desk.fails(
        "mkdir mine && touch mine/notes && overhand run sales.csv --checkpoint mine",
        &["notes", "folder of its own"],
    );
    desk.fails("overhand run sales.csv --to ck --mode overwrite", &["rows-00000"]);
    desk.output_of("overhand checkpoint verify ck");

    let piped = "overhand run sales.csv --pipe \"sh -c 'sh script'\" --checkpoint ck";
    desk.output_of(&format!("echo cat > script && {piped}"));
    assert_has(&desk.run(piped).stderr, &["Resumed"]);
    assert_has(&desk.run(&format!("echo sort > script && {piped}")).stderr, &["an input has changed"]);
}

#[test]
fn a_pipe_is_not_resumed_in_another_folder_or_with_another_variable() {
    let desk = Desk::new();
    let (input, place) = (desk.path("sales.csv"), desk.path("ck"));
    let run = |before: &str| {
        let pipe = r#"--pipe "sh -c 'echo \$WORD; ls'" --pipe-schema 'said TEXT'"#;
        desk.run(&format!(
            "{before} overhand run {} {pipe} --checkpoint {}",
            input.display(),
            place.display()
        ))
    };
    desk.output_of("mkdir a b && touch a/one b/two");
    assert_eq!(run("cd a && WORD=x").stdout, "said\nx\none\n");
    assert_has(&run("cd a && WORD=x OTHER=y").stderr, &["Resumed"]);
    assert_eq!(run("cd b && WORD=x").stdout, "said\nx\ntwo\n");
    assert_eq!(run("cd b && WORD=y").stdout, "said\ny\ntwo\n");
}

#[test]
fn rejects_and_the_report_need_a_path_each() {
    let desk = Desk::new();
    desk.fails("overhand run sales.csv --option rejects=r --report ./r", &["--report", "the rejects file"]);
    desk.fails("overhand run sales.csv --option rejects=r.csv --to r.csv", &["the rejects file"]);
}

#[test]
fn checkpoints_are_listed_verified_and_deleted() {
    let desk = Desk::new();
    desk.output_of(
        "overhand run sales.csv --checkpoint all/a && overhand run sales.csv --limit 2 --checkpoint all/b",
    );
    assert_has(&desk.output_of("overhand checkpoint list all"), &["all/a ", "all/b ", " 5 ", " 2 "]);
    assert_has(&desk.output_of("overhand checkpoint verify all/a"), &["is whole: 5 rows"]);

    let part = format!("all/a/{}", names_in(&desk, "all/a", ".blocks")[0]);
    let mut bytes = std::fs::read(desk.path(&part)).unwrap();
    bytes[20] ^= 1;
    std::fs::write(desk.path(&part), bytes).unwrap();
    for line in [
        "overhand checkpoint verify all/a",
        "overhand run all/a",
        "overhand run sales.csv --checkpoint all/a",
    ] {
        desk.fails(line, &[&part, "damaged", "delete the checkpoint"]);
    }
    desk.output_of("overhand checkpoint delete all/a");
    desk.fails("overhand checkpoint delete all", &["no checkpoint"]);
    assert_eq!(names_in(&desk, "all", ""), ["b"]);
}

#[test]
fn a_killed_run_keeps_the_partitions_that_it_finished() {
    for flags in ["--shuffle-by key --partitions 200", "--sort-by key --partitions 200"] {
        let (desk, line) = (
            Desk::with_rows(ROWS),
            format!("overhand run big.csv {flags} --checkpoint ck --to out --report report.json"),
        );
        // A run that gets as far as its commit before the signal shows nothing.
        while names_in(&desk, "ck", ".done").is_empty() || desk.path("ck/_overhand_checkpoint").exists() {
            desk.shell("rm -rf ck out").status().unwrap();
            let mut child = desk.shell(&format!("exec {line}")).spawn().unwrap();
            while names_in(&desk, "ck", ".done").len() < 5 && child.try_wait().unwrap().is_none() {
                std::thread::sleep(Duration::from_millis(1));
            }
            assert!(child.try_wait().unwrap().is_none_or(|status| status.success()));
            kill(child);
        }
        let finished = names_in(&desk, "ck", ".done").len();
        assert_has(&desk.output_of("overhand checkpoint list ck; overhand run sales.csv"), &["unfinished"]);
        assert_has(&desk.run(&line).stderr, &[&format!("keeping {finished} partitions")]);
        assert_eq!(names_in(&desk, "ck", "").len(), names_in(&desk, "out", ".parquet").len() + 2);
        assert_each_row_once(&desk, "out");
    }
}

#[test]
fn a_rerun_after_a_kill_at_any_moment_gives_each_row_once() {
    const MOMENTS: u32 = 16;
    let desk = Desk::with_rows(ROWS);
    let line = "overhand run big.csv --shuffle-by key --partitions 40 --checkpoint ck --to out --mode overwrite --history log";
    let started = Instant::now();
    desk.output_of(line);
    let whole = started.elapsed();
    for moment in 1..=MOMENTS {
        desk.output_of("overhand checkpoint delete ck");
        let child = desk.shell(&format!("exec {line}")).spawn().unwrap();
        std::thread::sleep(whole * moment / MOMENTS);
        kill(child);
        assert_each_row_once(&desk, "out");
        desk.output_of(line);
        ["out", "ck"].iter().for_each(|input| assert_each_row_once(&desk, input));
    }
    let jobs = desk.output_of("overhand history log");
    assert!(jobs.matches("succeeded").count() > MOMENTS as usize && !jobs.contains("running"), "{jobs}");
}

#[test]
fn a_pipe_takes_its_words_without_a_shell() {
    let desk = Desk::new();
    assert_eq!(
        desk.output_of("overhand run sales.csv --pipe 'grep jam' --pipe-buffer 1B"),
        "shop,item,cents\na,jam,250\nb,jam,\n"
    );
    let echo = r#"--pipe "echo '\$HOME; *'" --pipe-schema 'said TEXT'"#;
    assert_eq!(desk.output_of(&format!("overhand run sales.csv {echo}")), "said\n\"$HOME; *\"\n");
    let variable = "--pipe 'printenv WORD' --pipe-env WORD=hi --pipe-schema 'word TEXT'";
    assert_eq!(desk.output_of(&format!("overhand run sales.csv {variable}")), "word\nhi\n");
    assert_eq!(desk.output_of("overhand run sales.csv --pipe cat --pipe-format arrow-ipc"), SALES);
    desk.fails(
        "overhand run sales.csv --pipe 'ls /no/such' --to out",
        &["`ls`", "exit status: 2", "/no/such"],
    );
    desk.fails("overhand run sales.csv --pipe 'cut -d, -f1'", &["`cut`", "line 1", "count is 1", "schema"]);
    assert!(!desk.path("out").exists());
    desk.fails("overhand run sales.csv --pipe 'cat | sort'", &["no shell", "sh -c"]);
    assert_eq!(
        desk.output_of("overhand run sales.csv --pipe 'sort -r' --limit 1"),
        "shop,item,cents\nc,tea,100\n"
    );
}

#[test]
fn history_lists_and_shows_jobs_and_writes_a_page() {
    let desk = Desk::new();
    std::fs::copy(desk.path("sales.csv"), desk.path("<b>.csv")).unwrap();
    desk.fails(
        "overhand run sales.csv --pipe 'sh -c \"echo hunter2 >&2; exit 3\"' --history log",
        &["hunter2"],
    );
    desk.output_of("overhand run '<b>.csv' --group-by shop --to out --history log --report report.json");
    let id = desk.report()["job"].as_str().unwrap().to_owned();
    assert_has(
        &desk.output_of("overhand history log"),
        &[&id, "succeeded", "failed", "write to out, from <b>.csv"],
    );
    assert_has(
        &desk.output_of(&format!("overhand history log {}", &id[..8])),
        &["gave 3 rows", "shuffling", "sort writer"],
    );
    assert!(!desk.output_of("cat log/*").contains("hunter2"));

    desk.output_of("overhand history log last --html job.html && overhand history log --html job.html");
    let page = std::fs::read_to_string(desk.path("job.html")).unwrap();
    assert_has(&page, &["&lt;b&gt;.csv", "<svg", "Partition sizes", "Stage 0, task 0"]);
    assert!(!page.contains("<b>") && !page.contains("http"));
    desk.fails("overhand history log --html sales.csv", &["would replace sales.csv"]);
    desk.fails("overhand run sales.csv --history file:///log", &["local folder"]);
    desk.fails("overhand history log zzz", &["`zzz`", "list the jobs"]);
}
