//! `overhand-sql` and the example, as processes.

use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::support::{assert_has, files_in, tpch_folder};

const BINARY: &str = env!("CARGO_BIN_EXE_overhand-sql");
const TOTALS: &str = "SELECT shop, sum(cents) AS total FROM sales GROUP BY 1 ORDER BY 1";

/// Runs `line` in `folder`, where `sql` is the command with a table `sales`. Gives its success and what it printed.
fn run(folder: &Path, line: &str) -> (bool, String) {
    std::fs::write(folder.join("sales.csv"), "shop,cents\nb,300\na,250\nb,\na,50\n").unwrap();
    let temporary = tempfile::tempdir().unwrap();
    let line = format!("sql() {{ '{BINARY}' --table sales=sales.csv \"$@\"; }}; {line}");
    let mut shell = Command::new("sh");
    let output = shell
        .args(["-c", &line])
        .current_dir(folder)
        .env("TMPDIR", temporary.path())
        .env("RUST_BACKTRACE", "1")
        .output()
        .unwrap();
    assert_eq!(files_in(temporary.path()), [] as [&Path; 0], "{line}");
    let is_success = output.status.success();
    (is_success, String::from_utf8(if is_success { output.stdout } else { output.stderr }).unwrap())
}

#[test]
fn it_prints_writes_and_reads_files() {
    let folder = tempfile::tempdir().unwrap();
    let table = "+------+-------+\n| shop | total |\n+------+-------+\n| a    | 300   |\n| b    | 300   |\n+------+-------+\n";
    let csv = "shop,total\na,300\nb,300\n";
    std::fs::write(
        folder.path().join("q.sql"),
        format!("\u{FEFF}-- totals\r\nCREATE VIEW v AS {TOTALS};\r\nSELECT * FROM v ORDER BY 1;\r\n"),
    )
    .unwrap();
    for (line, expected) in [
        (format!("sql -c '{TOTALS}'"), table),
        ("sql --file q.sql".into(), table),
        ("sql < q.sql".into(), table),
        (format!("sql -c 'SELECT 1; {TOTALS}' --to -"), csv),
        ("sql -f q.sql --memory 8MiB --to out.csv && cat out.csv".into(), csv),
        ("sql -f q.sql --to out --partition-by shop && sql --table o=out -c 'SELECT shop, total FROM o ORDER BY 1' --to -".into(), csv),
        ("sql -c 'SELECT * FROM range(10000000)' --to - | head -n 1".into(), "value\n"),
    ] {
        assert_eq!(run(folder.path(), &line), (true, expected.to_owned()), "{line}");
    }
}

#[test]
fn errors_name_the_cause_and_show_no_backtrace() {
    let folder = tempfile::tempdir().unwrap();
    for (line, phrases) in [
        ("sql -c 'SELEC 1'", &["SELEC", "Line: 1"][..]),
        ("sql -c 'SELECT 1; SELECT shopp FROM sales'", &["statement 2", "shopp", "shop"]),
        ("sql -c 'SELECT 1 / (cents - 50) FROM sales' --to out.csv", &["Divide by zero"]),
        ("sql -c 'SELECT * FROM sale'", &["there is no table `sale`", "the tables are: sales"]),
        ("sql -c 'SELECT e.user.geo.cc FROM sales e'", &["reserves", "e.\"user\".city"]),
        ("sql -c 'SELECT shop + 1 FROM sales'", &["TEXT + BIGINT"]),
        ("sql -c 'SELECT 2147483647::INT::DATE AS d'", &["column `d`", "beyond the range"]),
        ("sql --table b=missing.csv -c 'SELECT 1'", &["table b", "missing.csv"]),
        ("sql --table 'https://host/a.csv?sig=SECRET' -c 'SELECT 1'", &["has no name"]),
        ("sql -f missing.sql", &["missing.sql"]),
        ("sql -c ' '", &["no SQL"]),
        ("sql --memory 1kB -c 'SELECT 1'", &["too small"]),
        ("sql -c 'SELECT 1' --to sales.csv", &["sales.csv", "exists"]),
    ] {
        let (is_success, message) = run(folder.path(), line);
        assert!(
            !is_success && !["panicked", "backtrace", "SECRET"].iter().any(|word| message.contains(word)),
            "{line}\n{message}"
        );
        assert_has(&message, phrases);
    }
    assert_eq!(files_in(folder.path()).len(), 1);
}

#[tokio::test]
async fn the_example_joins_its_connector_with_parquet() {
    assert!(include_str!("../../examples/query.rs").lines().count() < 30);
    let program = Path::new(BINARY).with_file_name("examples").join("query");
    let output = Command::new(program)
        .arg(tpch_folder().await.join("nation"))
        .output()
        .expect("run `cargo build --examples` first");
    assert_has(&String::from_utf8_lossy(&output.stdout), &["| FRANCE  | 15 ", "| GERMANY | 20 "]);
}

#[test]
fn it_says_what_became_of_each_write() {
    let folder = tempfile::tempdir().unwrap();
    let copy = "COPY sales TO 'kept.csv'";
    for (line, phrases) in [
        ("sql -c 'SELECT 1' --to a.csv --mode ignore".to_owned(), &["Wrote 1 rows to a.csv", "status 0"][..]),
        ("sql -c 'SELECT 1' --to a.csv --mode ignore".into(), &["Left a.csv as it is", "status 0"]),
        ("sql -c 'SELECT 1' --to a.csv".into(), &["exists", "nothing was committed", "status 1"]),
        (
            format!("sql -c \"{copy}; SELECT 1; SELECT 1 / (cents - 50) FROM sales\" --to b.csv"),
            &["statement 3", "Divide by zero", "statement 1 to", "kept.csv was committed", "status 1"],
        ),
        (format!("sql -c \"{copy}\" >/dev/full"), &["warning: standard output", "status 0"]),
        ("sql -c 'SELECT 1' --mode append".into(), &["--to", "status 2"]),
        ("sql -c 'SELECT 1' --key a".into(), &["--to", "status 2"]),
        ("sql -c 'SELECT 1' --to-option header=false".into(), &["--to", "status 1"]),
        ("sql -c 'SELECT 1' --to - --write-id a".into(), &["--write-id needs a place", "status 1"]),
        ("sql -c 'SELECT 1 AS a' --to t --mode upsert --key a".into(), &["no mode upsert", "status 1"]),
    ] {
        let (_, said) = run(folder.path(), &format!("{{ {line}; }} 2>&1; echo status $?"));
        assert_has(&said, phrases);
        assert!(!said.contains("Wrote 0"), "{said}");
        assert!(!(said.contains("stands") && said.contains("nothing")), "{said}");
    }
}

#[test]
fn a_nightly_job_replaces_its_partitions_once() {
    let folder = tempfile::tempdir().unwrap();
    let night = "sql --to t --partition-by shop --mode overwrite-partitions --write-id monday 2>&1 -c";
    for (line, expected) in [
        ("sql -c 'SELECT * FROM sales' --to t --partition-by shop 2>&1".to_owned(), "Wrote 4 rows to t\n"),
        (format!("{night} 'SELECT * FROM sales WHERE cents = 50'"), "Wrote 1 rows to t\n"),
        (
            format!("{night} 'SELECT * FROM sales'"),
            "Left t as it is: a write of this id was committed before\n",
        ),
        (
            format!("sql --table t=t --to - -c '{}'", TOTALS.replace("sales", "t")),
            "shop,total\na,50\nb,300\n",
        ),
    ] {
        assert_eq!(run(folder.path(), &line), (true, expected.to_owned()), "{line}");
    }
}

#[test]
fn it_tells_of_bad_rows_and_of_types_that_spark_cannot_read() {
    let folder = tempfile::tempdir().unwrap();
    let said = |line: &str| run(folder.path(), &format!("{line} 2>&1")).1;
    let count = "sql --table t=t.csv --option t.rejects=bad.csv -c 'SELECT count(a) FROM t'";
    for (text, has_bad_rows) in [("a,b\n1,2\n3,4,5\n6,7\n", true), ("a,b\n1,2\n", false)] {
        std::fs::write(folder.path().join("t.csv"), text).unwrap();
        assert_eq!(said(count).contains("Set bad rows aside, in bad.csv"), has_bad_rows);
    }
    for (cast, warns) in [("TIMESTAMP", true), ("TIMESTAMP(6)", false), ("TIMESTAMPTZ(6)", false)] {
        let copy = said(&format!("sql -c \"COPY (SELECT now()::{cast} AS t) TO 'now.parquet'\""));
        assert!(copy.contains("count") && copy.contains("`t`, Spark cannot read") == warns, "{copy}");
    }
}

#[test]
fn an_output_cannot_replace_a_tables_rejects() {
    let folder = tempfile::tempdir().unwrap();
    for write in ["-c 'SELECT * FROM sales' --to r.csv", "-c \"COPY sales TO './r.csv'\""] {
        let (is_success, said) = run(folder.path(), &format!("sql --option sales.rejects=r.csv {write}"));
        assert!(!is_success && said.contains("the rejects file"), "{said}");
    }
}

#[test]
fn copy_adds_no_file_that_would_spoil_a_folder() {
    for (format, odd) in [
        ("arrow", "(SELECT 1 AS shop) TO 't/' STORED AS arrow"),
        ("csv", "sales TO 't/' STORED AS csv OPTIONS ('format.has_header' 'false')"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let (is_success, said) =
            run(folder.path(), &format!("sql -c \"COPY sales TO 't/' STORED AS {format}; COPY {odd}\""));
        assert!(
            !is_success && said.contains("statement 2") && said.contains("nothing was appended"),
            "{said}"
        );
    }
}

#[test]
fn ctrl_c_ends_a_step_that_cannot_hear_it() {
    // One call that would take minutes, on the only thread.
    let slow =
        "SELECT 1; SELECT repeat('a', 100000000 + value) ILIKE repeat('%a_', 500) || '%b_' FROM range(1)";
    let mut command = Command::new(BINARY);
    let mut child = command.args(["--threads", "1", "-c", slow]).stdout(Stdio::piped()).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    std::thread::sleep(std::time::Duration::from_millis(300));
    assert!(
        Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap().success()
    );
    assert_eq!(child.wait().unwrap().code(), Some(130));
}

#[test]
fn a_users_connector_is_in_the_whole_command() {
    let program =
        std::path::Path::new(env!("CARGO_BIN_EXE_overhand-sql")).with_file_name("examples/own_command");
    let run = |words: &[&str]| {
        let output = std::process::Command::new(&program).args(words).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    assert_has(&run(&["run", "greetings://ann"]), &["hello, ann"]);
    assert_has(
        &run(&["sql", "--table", "g=greetings://bo", "-c", "SELECT upper(text) FROM g"]),
        &["HELLO, BO"],
    );
}

#[test]
fn files_and_standard_input_are_tables() {
    let folder = tempfile::tempdir().unwrap();
    for (line, expected) in [
        (
            r#"sql -c "SELECT count(*) AS n FROM 'sales.csv' JOIN './sales.csv' b ON sales.cents = b.cents" --to -"#,
            "n\n3\n",
        ),
        (r#"sql -c "WITH w AS (SELECT 1 AS n) SELECT max(n) AS n FROM 'w', 'sales'" --to -"#, "n\n1\n"),
        (
            r#"sql -c "COPY 'sales.csv' TO 'Copy 1.parquet'; SELECT sum(cents) AS n FROM 'Copy*.parquet'" --to -"#,
            "n\n600\n",
        ),
        (r#"cat sales.csv | sql -c "SELECT count(*) AS n FROM '-' a, '/dev/stdin' b" --to -"#, "n\n16\n"),
        (r#"echo '{"a": 4}' | sql --table t=- -c "SELECT a FROM t" --to -"#, "a\n4\n"),
        (r#"sql -q -c "SELECT 1 AS n" --to quiet.csv 2>&1"#, ""),
    ] {
        assert_eq!(run(folder.path(), line), (true, expected.to_owned()), "{line}");
    }
    for (line, phrase) in [
        (r#"echo "SELECT * FROM '-'" | sql"#, "give the SQL with -c"),
        (r#"printf 'a,b\n1\n' | sql -c "SELECT * FROM '-'""#, "standard input: line 2"),
        (r#"sql -c "SELECT * FROM 'sale.csv'""#, "no such file"),
    ] {
        assert_has(&run(folder.path(), line).1, &[phrase]);
    }
}

/// What `SELECT expression` prints, or its error, where `j` is `json`.
fn of_json(json: &str, expression: &str) -> (bool, String) {
    let folder = tempfile::tempdir().unwrap();
    let query = format!("SELECT {expression} FROM (VALUES ('{json}')) t(j)");
    std::fs::write(folder.path().join("q.sql"), query).unwrap();
    let (passed, text) = run(folder.path(), "sql -f q.sql --to -");
    (passed, if passed { text.lines().skip(1).collect::<Vec<_>>().join(";") } else { text })
}

#[test]
fn json_text_is_taken_apart() {
    let json = r#" {"a": {"b.c": [1, "x\u00e9" ,null]}, "n": 9007199254740993, "m": 7, "m": 8} "#;
    for (expressions, expected) in [
        ("j -> 'a' -> 'b.c' ->> 1, (j ->> 'n')::BIGINT + 2, j ->> 'm', j ->> 'z'", "xé,9007199254740995,7,"),
        (
            r#"j ->> '$.a."b.c"[-3]', j -> '$.a."b.c"[2]', j ->> '$.a."b.c"[2]', j ->> '$.n[0]'"#,
            r#"1,"null",,"#,
        ),
        ("j ->> 'm' = '7', '8' = j ->> 'm' AS b, j ->> 'm' < j ->> 'n'", "true,false,true"),
        ("j ->> 'z' IS NULL, j ->> 'm' IN ('7'), j ->> 'n' LIKE '8%' OR false", "true,true,false"),
        ("json_exists(j, 'z'), json_array_length(j -> 'a', 'b.c'), json_keys(j)[2]", "false,3,n"),
        ("unnest(json_elements(j -> 'a', 'b.c')) ->> '$', 0", "1,0;xé,0;,0"),
        ("json_valid(j), json_valid(j || '}'), json_exists(NULL, 'a')", "true,false,"),
    ] {
        assert_eq!(of_json(json, expressions), (true, expected.to_owned()), "{expressions}");
    }
}

#[test]
fn json_is_never_misread() {
    for (json, expression, phrase) in [
        (r#"{"a":12"#, "j ->> 'a'", "json_valid"),
        (r#"{"a":1} x"#, "j ->> 'a'", "no JSON"),
        (r#"{"a":1}"#, "j ->> 'a' || 'y'", "parentheses"),
        (r#"{"a":[1]}"#, "j ->> '$.a[*]'", "json_elements"),
        ("{}", "named_struct('a', 1) ->> 'a'", "s.name"),
        ("{}", "j -> '/a/0'", "write it as $.a"),
        ("{}", "json_valid(j, 'a')", "write it as json_valid(j)"),
    ] {
        let (passed, text) = of_json(json, expression);
        assert!(!passed, "{expression}");
        assert_has(&text, &[phrase]);
    }
    assert_eq!(of_json("{", "CASE WHEN json_valid(j) THEN j END ->> 'a', 0"), (true, ",0".to_owned()));
}
