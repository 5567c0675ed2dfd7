//! The subcommands that show an input, or the command itself.

use crate::{Desk, assert_has};

fn cells(table: &str, column: &str) -> Vec<String> {
    let line = table.lines().find(|line| line.starts_with(&format!("| {column} "))).unwrap();
    line.trim_matches('|').split('|').map(|cell| cell.trim().to_owned()).collect()
}

#[test]
fn describe_gives_each_columns_figures() {
    let desk = Desk::with_rows(50_000);
    let table = desk.output_of("overhand describe sales.csv");
    assert_has(&table, &["5 rows, 3 columns"]);
    assert_eq!(cells(&table, "shop"), ["shop", "TEXT", "0", "a", "c", "3", "██▄"]);
    assert_eq!(cells(&table, "cents"), ["cents", "BIGINT", "1", "50", "300", "4", "██    ██"]);

    let table = desk.output_of("overhand describe big.csv");
    assert_eq!(cells(&table, "key")[3..6], ["0", "5002", "5,003"]);
    let estimate: u32 = cells(&table, "id")[5].strip_prefix('~').unwrap().replace(',', "").parse().unwrap();
    assert!((48_500..=50_000).contains(&estimate), "{estimate}");

    let table = desk
        .output_of(r#"printf '{"f":NaN,"s":{"a":1}}\n{"f":-0.0,"l":[1]}\n{"f":0.0}' | overhand describe -"#);
    assert_eq!(cells(&table, "f")[2..6], ["0", "0.0", "NaN", "2"]);
    assert_eq!(cells(&table, "s")[1..6], ["STRUCT<a BIGINT>", "2", "", "", "1"]);
    assert_has(&desk.output_of("printf 'a,b\\n' | overhand describe -"), &["0 rows, 2 columns"]);
}

#[test]
fn head_reads_only_what_it_shows() {
    let desk = Desk::with_rows(400_000);
    desk.output_of("echo '1,2,3,4,5' >> big.csv");
    desk.fails("overhand run big.csv --to out", &["line 400002"]);
    assert_eq!(
        desk.output_of("overhand head big.csv -n 2 --select id"),
        "+----+\n| id |\n+----+\n| 0  |\n| 1  |\n+----+\n"
    );
}

#[test]
fn head_and_describe_take_a_predicate_and_columns() {
    let desk = Desk::with_rows(100);
    assert_has(&desk.output_of("overhand head big.csv --where 'id > 76' -n 1"), &["| 77 "]);
    assert_has(
        &desk.output_of("overhand describe big.csv --where 'id > 76' --select id"),
        &["23 rows, 1 column"],
    );
    desk.fails("overhand head big.csv --select 'id--1 as x'", &["starts a comment"]);
}

#[test]
fn a_key_may_be_a_nested_field() {
    let desk = Desk::new();
    desk.output_of(
        r#"printf '{"id":1,"u":{"c":"b"}}\n{"id":2,"u":{"c":"a"}}\n{"id":3,"u":{"c":"b"}}' > u.jsonl"#,
    );
    for (flags, expected) in [
        ("--sort-by u.c,id --select id", "id\n2\n1\n3\n"),
        ("--group-by u.c --agg 'sum(id) as n' --sort-by u.c", "u.c,n\na,2\nb,4\n"),
        ("--sort-by u.c --limit 1 --to-format jsonl", "{\"id\":2,\"u\":{\"c\":\"a\"}}\n"),
    ] {
        assert_eq!(desk.output_of(&format!("overhand run u.jsonl {flags} --to - --quiet")), expected);
    }
    desk.fails("overhand run u.jsonl --sort-by idd --select id", &["--sort-by", "idd"]);
}

#[test]
fn connectors_are_listed_with_their_options() {
    let desk = Desk::new();
    assert_has(
        &desk.output_of("overhand connectors"),
        &["\nparquet\n", ".csv", "delimiter", "kafka://", "object stores", "endpoint"],
    );
    assert!(!desk.output_of("overhand connectors csv").contains("parquet"));
    desk.fails("overhand connectors parket", &["did you mean `parquet`"]);
}

#[test]
fn bash_completes_flags() {
    let script = "source <(overhand completions bash); COMP_WORDS=(overhand run --shuffle-b); COMP_CWORD=2; \
                  _overhand overhand --shuffle-b run; echo $COMPREPLY";
    assert_eq!(Desk::new().output_of(&format!("bash -c '{script}'")), "--shuffle-by\n");
}

#[test]
#[cfg(not(feature = "full"))]
fn a_missing_part_says_how_to_get_it() {
    for line in ["overhand sql -c 'SELECT 1'", "overhand sql", "overhand cluster launch --executors 2"] {
        Desk::new().fails(line, &["this build has no", "--features full"]);
    }
}
