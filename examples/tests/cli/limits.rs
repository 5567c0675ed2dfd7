//! Little memory, few descriptors, a full disk, and signals.

use std::io::Read;
use std::process::{Child, Command};

use crate::Desk;

#[test]
fn every_writer_spills_a_thousand_partitions_with_256_descriptors() {
    let desk = Desk::with_rows(60_000);
    for flags in [
        "--shuffle-by key --partitions 200",
        "--shuffle-by key --partitions 1000",
        "--group-by id,text --partitions 1000",
        "--shuffle-by key --sort-by text --partitions 1",
    ] {
        desk.output_of(&format!(
            "ulimit -n 256 && overhand run big.csv {flags} --memory 1MiB --to out --mode overwrite --report report.json"
        ));
        assert!(desk.report()["shuffle"]["spills"].as_u64().unwrap() > 1, "{flags}");
        let check = "ulimit -n 256 && overhand run out --agg 'count(*) as n, sum(id) as s'";
        assert_eq!(desk.output_of(check), "n,s\n60000,1799970000\n");
    }
}

/// A limit on the size of files fails writes as a full disk does, and needs no privileges.
#[test]
fn a_full_disk_is_a_clear_error_and_leaves_no_files() {
    let desk = Desk::with_rows(60_000);
    for flags in ["", "--shuffle-by key", "--shuffle-by key --partitions 300 --memory 1MiB"] {
        let line = format!("trap '' XFSZ && ulimit -f 64 && overhand run big.csv {flags} --to out");
        desk.fails(&line, &["free some space"]);
        assert!(!desk.path("out").exists());
    }
}

/// A job that has written its shuffle, and waits for us to read its output.
fn stalled_job(desk: &Desk) -> Child {
    let mut child = desk.shell("exec overhand run big.csv --shuffle-by key").spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    assert_eq!(desk.temporary_entries(), 1);
    child
}

#[test]
fn ctrl_c_cleans_up() {
    let desk = Desk::with_rows(200_000);
    let mut child = stalled_job(&desk);
    assert!(
        Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap().success()
    );
    // Nobody reads on, so its standard output stays blocked.
    assert_eq!((child.wait().unwrap().code(), desk.temporary_entries()), (Some(130), 0));
}

#[test]
fn the_next_run_removes_what_a_killed_one_left() {
    let desk = Desk::with_rows(60_000);
    let mut child = stalled_job(&desk);
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(desk.temporary_entries(), 1);
    desk.output_of("overhand run sales.csv --sort-by shop");
}

#[test]
fn thousands_of_partition_values_need_few_descriptors() {
    let desk = Desk::with_rows(20_000);
    desk.output_of("ulimit -n 64; overhand run big.csv --partition-by key --to out --to-format csv --memory 16MiB --threads 2");
    let folders: Vec<_> =
        std::fs::read_dir(desk.path("out")).unwrap().map(|entry| entry.unwrap().path()).collect();
    let files: usize = folders
        .iter()
        .filter(|folder| !folder.ends_with("_overhand-log"))
        .filter_map(|folder| std::fs::read_dir(folder).ok())
        .map(Iterator::count)
        .sum();
    assert_eq!(files, 5003);
    assert_eq!(
        desk.output_of("overhand run out --where 'key = 0' --select id --sort-by id"),
        "id\n0\n5003\n10006\n15009\n"
    );
}
