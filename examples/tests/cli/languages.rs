//! Arrow streams, to and from other programs.

use std::path::Path;

use crate::{BINARY, Desk, SALES};

#[test]
fn arrow_passes_through_pipes_and_files() {
    let desk = Desk::new();
    for format in ["arrow", "arrow-ipc"] {
        assert_eq!(
            desk.output_of(&format!("overhand run sales.csv --to-format {format} | overhand run -")),
            SALES
        );
    }
    for name in ["a.arrow", "a.arrows", "a.feather"] {
        desk.output_of(&format!("overhand run sales.csv --partitions 3 --to {name}"));
        assert_eq!(desk.output_of(&format!("overhand run - --agg 'sum(cents) as c' < {name}")), "c\n700\n");
        desk.fails(
            &format!("head -c 500 {name} | overhand run -"),
            &["standard input", "not one whole Arrow IPC"],
        );
    }
    desk.fails("cat a.arrows a.arrows | overhand run -", &["not one whole Arrow IPC"]);
    desk.fails("overhand run sales.csv --format arrow", &["sales.csv", "not one whole Arrow IPC"]);
    desk.output_of("overhand run sales.csv --select shop --to b.arrow");
    desk.fails("overhand run a.arrow b.arrow", &["b.arrow", "but the first file's"]);
    assert_eq!(
        desk.output_of("overhand run sales.csv --limit 0 --to-format arrow | overhand run -"),
        "shop,item,cents\n"
    );
}

#[test]
#[ignore = "needs pyarrow, DuckDB and Polars: run it through .ci/with-servers"]
fn pyarrow_duckdb_and_polars_take_and_give_streams() {
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/languages.py");
    let library = Path::new(BINARY).with_file_name("examples").join("libc_stream.so");
    let line = format!("\"$OVERHAND_TEST_PYTHON\" '{}' '{}'", script.display(), library.display());
    assert_eq!(Desk::new().output_of(&line), "all agree\n");
}
