//! The programs that the docs show. `cargo test` builds them beside the binary.

use std::path::Path;

use crate::{BINARY, Desk, assert_has};

fn example(desk: &Desk, name: &str, arguments: &str) -> String {
    let program = Path::new(BINARY).with_file_name("examples").join(name);
    assert!(program.exists(), "run `cargo build --examples` first");
    desk.output_of(&format!("'{}' {arguments}", program.display()))
}

#[test]
fn connector() {
    assert_eq!(example(&Desk::new(), "connector", ""), "+----+\n| n  |\n+----+\n| 15 |\n| 16 |\n+----+\n");
}

#[test]
fn stream_source() {
    let table = "+---+\n| n |\n+---+\n| 1 |\n| 5 |\n| 9 |\n+---+\n";
    assert_eq!(example(&Desk::new(), "stream_source", ""), format!("{table}10 rows read\n0 rows read\n"));
}

#[test]
fn engine() {
    let output = example(&Desk::new(), "engine", "");
    assert_has(&output, &["sort: rows are combined", "| ann  | 14 ", "| bo   | 9 ", "| cy   | 1 "]);
}

#[test]
fn etl() {
    let desk = Desk::new();
    assert_eq!(
        example(&desk, "etl", "'tpch://lineitem?scale=0.01' parts.parquet"),
        "60175 rows in, 2000 out\n"
    );
    let flags = "--where \"l_shipdate >= '1995-01-01'\" --agg 'count(*) as lines'";
    assert_eq!(
        desk.output_of("overhand run parts.parquet --agg 'sum(lines) as lines'"),
        desk.output_of(&format!("overhand run 'tpch://lineitem?scale=0.01' {flags}"))
    );
}

#[test]
fn pagerank() {
    const PAGES: usize = 300;
    let desk = Desk::new();
    let links: Vec<_> = (0..2000).map(|link| (link * 7 % 290, link * link % 97 * (link % 4))).collect();
    let lines: String = links.iter().map(|(source, target)| format!("{source},{target}\n")).collect();
    std::fs::write(desk.path("links.csv"), format!("source,target\n{lines}")).unwrap();
    let mut ranks = vec![1.0; PAGES];
    for _ in 0..5 {
        let mut next = vec![0.15; PAGES];
        for (source, target) in &links {
            next[*target] +=
                0.85 * ranks[*source] / links.iter().filter(|link| link.0 == *source).count() as f64;
        }
        ranks = next;
    }

    let output = example(&desk, "pagerank", "links.csv 5 work");
    let cells =
        |line: &str| line.split('|').filter_map(|cell| cell.trim().parse().ok()).collect::<Vec<f64>>();
    let best: Vec<_> = output.lines().map(cells).filter(|cells| !cells.is_empty()).collect();
    assert_eq!(best.len(), 10, "{output}");
    assert!(best.iter().all(|row| (row[1] - ranks[row[0] as usize]).abs() < 1e-9), "{output}");
    assert!(ranks.iter().filter(|rank| **rank > best[9][1] + 1e-9).count() < 10, "{output}");
    assert_eq!(desk.output_of("overhand checkpoint list work").lines().count(), 3);
}

#[test]
fn sessions() {
    let desk = Desk::new();
    let hits = [
        ("bo", "01 23:50"),
        ("ann", "01 10:31"),
        ("bo", "02 00:10"),
        ("ann", "01 10:00"),
        ("ann", "01 11:01"),
        ("bo", "02 09:00"),
    ];
    let lines = hits.map(|(user, time)| format!("2026-03-{time}:00,/,{user}\n")).concat();
    std::fs::write(desk.path("log.csv"), format!("time,url,user\n{lines}")).unwrap();
    assert_eq!(example(&desk, "sessions", "log.csv visits"), "6 hits, 4 visits\n");
    assert!(desk.path("visits/day=2026-03-02").is_dir());
    assert_eq!(
        desk.output_of("overhand run visits --sort-by user,start --select day,user,hits"),
        "day,user,hits\n2026-03-01,ann,1\n2026-03-01,ann,2\n2026-03-01,bo,2\n2026-03-02,bo,1\n"
    );
}

#[test]
fn two_processes() {
    let output = example(&Desk::new(), "two_processes", "");
    let rows: Vec<u32> =
        output.lines().map(|line| line.split(' ').nth(2).unwrap().parse().unwrap()).collect();
    assert!(
        rows.len() == 3 && rows.iter().sum::<u32>() == 1000 && rows.iter().all(|rows| rows % 2 == 0),
        "{output}"
    );
}
