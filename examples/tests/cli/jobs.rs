//! What the flags do.

use crate::{Desk, SALES, assert_has};

#[test]
fn flags_apply_in_sqls_order() {
    let desk = Desk::new();
    for (flags, expected) in [
        ("", SALES),
        ("--where \"item = 'tea' AND cents > 60\" --select cents,shop", "cents,shop\n300,b\n100,c\n"),
        ("--limit 1 --select item", "item\ntea\n"),
        ("--sort-by cents --select shop --limit 3", "shop\nb\na\nc\n"),
        ("--sort-by shop:desc,cents:desc --select cents", "cents\n100\n300\n\n250\n50\n"),
        ("--select item --distinct --sort-by item", "item\njam\ntea\n"),
        ("--agg 'count(cents) as n, min(item), avg(cents) mean'", "n,min(item),mean\n4,jam,175.0\n"),
        (
            "--group-by shop --agg 'sum(cents) as total, count(*) as n' --sort-by total,shop",
            "shop,total,n\nc,100,1\na,300,2\nb,300,2\n",
        ),
        ("--shuffle-by item --sort-by cents --partitions 1 --select cents", "cents\n\n50\n100\n250\n300\n"),
    ] {
        assert_eq!(desk.output_of(&format!("overhand run sales.csv {flags}")), expected, "{flags}");
    }
}

#[test]
fn the_operation_count_and_serializer_decide_the_writer() {
    let desk = Desk::with_rows(1000);
    for (flags, writer) in [
        ("--shuffle-by key --partitions 200", "bypass"),
        ("--shuffle-by key --partitions 201", "serialized"),
        ("--shuffle-by key --partitions 201 --serializer arrow-ipc", "sort"),
        ("--group-by id,key --agg 'sum(key) as q'", "sort"),
    ] {
        let summary =
            desk.run(&format!("overhand run big.csv {flags} --to out --mode overwrite --report report.json"));
        assert_has(
            &summary.stderr,
            &["Read 1,000 rows and wrote 1,000", &format!("{writer} writer"), "why: ", "no spills"],
        );
        let report = desk.report();
        assert_eq!((&report["shuffle"]["writer"], &report["shuffle"]["spills"]), (&writer.into(), &0.into()));
        assert_eq!((&report["rows_read"], &report["rows_written"]), (&1000.into(), &1000.into()));
        assert_eq!(report["bytes_read"], desk.path("big.csv").metadata().unwrap().len());
        assert_eq!(desk.output_of("overhand run out --agg 'sum(id) as s'"), "s\n499500\n");
    }
}

#[test]
fn formats_convert_through_files_and_pipes() {
    let desk = Desk::new();
    desk.output_of("overhand run - --to a.parquet --to-option compression=zstd < sales.csv");
    desk.output_of("overhand run a.parquet --to b --to-format csv --to-option delimiter=tab");
    assert_eq!(desk.output_of("overhand run 'b/*.csv' --to-format parquet | overhand run -"), SALES);
    desk.fails("overhand run sales.csv --to a.parquet", &["a.parquet", "exists", "overwrite"]);
}

#[test]
fn a_closed_pipe_is_no_error() {
    let outcome = Desk::with_rows(50_000).run("overhand run big.csv | head -n 1");
    assert_eq!((outcome.stdout.as_str(), outcome.stderr.as_str()), ("id,key,text\n", ""));
}

#[test]
fn schema_and_explain_run_nothing() {
    let desk = Desk::new();
    assert_eq!(desk.output_of("overhand schema sales.csv"), "shop   TEXT\nitem   TEXT\ncents  BIGINT\n");
    desk.output_of("overhand run sales.csv --to s.parquet");
    let plan = desk.output_of("overhand explain s.parquet --where 'cents > 5' --group-by shop --to out");
    assert_has(
        &plan,
        &["columns: shop, cents (2 of 3)", "cents > 5 (pushed down", "writer: sort (", "Write to out"],
    );
    assert!(!desk.path("out").exists());
}

#[test]
fn a_mistake_is_named_with_its_cure() {
    let desk = Desk::new();
    for flag in ["--select", "--shuffle-by", "--sort-by", "--group-by", "--where"] {
        desk.fails(&format!("overhand run sales.csv {flag} cnets"), &["`cnets`", "`cents`"]);
    }
    desk.fails("overhand run sales.csv --agg 'median(cents)'", &["median", "sum, count"]);
    desk.fails("overhand run nothing.csv", &["nothing.csv", "no such file"]);
    desk.fails("overhand run sales.csv --memory 1KiB", &["too small", "1MiB"]);
    desk.fails("overhand run sales.csv --partitions 0", &["--partitions"]);
    desk.fails("overhand run sales.csv --report sales.csv", &["would replace sales.csv"]);
    desk.fails("overhand run sales.csv --to a.csv --report ./a.csv", &["would replace"]);
    desk.fails("overhand run sales.csv --to a.csv --to-format parquet", &["would be read as csv"]);
    desk.fails("overhand run tpch://linitem", &["lineitem"]);
    desk.fails("printf 'a,b\\n1,2\\n3\\n' | overhand run -", &["standard input", "line 3"]);
}

#[test]
fn select_takes_expressions_nested_fields_and_odd_names() {
    let desk = Desk::new();
    std::fs::write(desk.path("odd.csv"), "a.b,price ($),it's,\"x,y\",n\n1,2,3,4,5\n").unwrap();
    std::fs::write(
        desk.path("e.jsonl"),
        "{\"user\":{\"geo\":{\"cc\":\"no\"}},\"n\":1}\n{\"user\":null,\"n\":2}\n",
    )
    .unwrap();
    for (flags, expected) in [
        (
            "sales.csv --select 'shop, cents * 2 as twice' --sort-by twice:desc --limit 2",
            "shop,twice\nb,600\na,500\n",
        ),
        ("sales.csv --select 'item as shop, shop AS item' --sort-by cents --limit 1", "shop,item\njam,b\n"),
        (
            "sales.csv --select \"*, shop IN ('a', 'c, d') as near\" --limit 1",
            "shop,item,cents,near\nb,tea,300,false\n",
        ),
        (
            "sales.csv --agg 'sum(cents) as c' --select 'c / 100 as \"the \"\"sum\"\"\"'",
            "\"the \"\"sum\"\"\"\n7.0\n",
        ),
        ("odd.csv --select \"it's,a.b,price (\\$)\"", "it's,a.b,price ($)\n3,1,2\n"),
        ("odd.csv --select '\"x,y\" + n as s, price ($) as p'", "s,p\n9,2\n"),
        ("e.jsonl --select user.geo.cc,n", "cc,n\nno,1\n,2\n"),
        ("e.jsonl --where \"user.geo.cc = 'no'\" --select n", "n\n1\n"),
    ] {
        assert_eq!(desk.output_of(&format!("overhand run {flags}")), expected, "{flags}");
    }
    desk.fails("overhand run sales.csv --select 'upper(shop)'", &["--select", "`overhand sql`"]);
    desk.fails("overhand run sales.csv --select 2024", &["no column `2024`"]);
    desk.fails("overhand run sales.csv --select 'shop, item as shop'", &["`shop` twice"]);
}

#[test]
fn the_summary_fits_the_job() {
    let desk = Desk::with_rows(100_000);
    let said = |flags: &str| desk.run(&format!("overhand run {flags} --to out --mode overwrite")).stderr;
    assert_eq!(said("sales.csv --shuffle-by shop").lines().count(), 1);
    assert!(!said("big.csv --limit 5000 --shuffle-by key").contains('#'));
    assert_has(&said("big.csv --shuffle-by key"), &["partitions, by their rows", "###"]);
    assert_eq!(said("big.csv --shuffle-by key --quiet"), "");
}
