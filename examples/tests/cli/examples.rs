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
