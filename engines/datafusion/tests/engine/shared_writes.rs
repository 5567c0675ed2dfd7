//! What must hold of writes both in one process and on a cluster.

use datafusion::prelude::SessionContext;
use overhand_datafusion::{DataFrameExt, SessionContextExt};
use overhand_sdk::{Input, Output, SaveMode, SortKey};
use overhand_shuffle::Session;

use crate::support::*;

pub(crate) async fn assert_one_sorted_file_for_each_value(context: &SessionContext) {
    let select = "SELECT o_orderkey, o_orderstatus FROM orders";
    for order in [
        "",
        "ORDER BY o_orderkey DESC",
        "ORDER BY o_totalprice DESC, 1",
        "ORDER BY o_orderkey % 7, -o_orderkey",
        "ORDER BY o_totalprice, 1 LIMIT 9000",
        "ORDER BY o_totalprice, 1 LIMIT 9000 OFFSET 5",
    ] {
        let (folder, query) = (tempfile::tempdir().unwrap(), format!("{select} {order}"));
        let output = Output::new(folder.path()).format("csv").partition_by(["o_orderstatus"]);
        context.sql(&query).await.unwrap().write_to(output).await.unwrap();
        let all = rows(context, &query).await;
        for status in ["F", "O", "P"] {
            let files = files_in(&folder.path().join(format!("o_orderstatus={status}")));
            assert_eq!(files.len(), 1, "{order}");
            let text = std::fs::read_to_string(&files[0]).unwrap();
            let mut written = Vec::from_iter(text.lines().skip(1));
            let mut expected =
                Vec::from_iter(all.iter().filter_map(|row| row.strip_suffix(&format!("|{status}"))));
            if order.is_empty() {
                written.sort();
                expected.sort();
            }
            assert!(written == expected, "{order}");
        }
    }
}

pub(crate) async fn assert_a_checkpoint_keeps_its_order(context: &SessionContext) {
    let folder = tempfile::tempdir().unwrap();
    let frame = context.sql("SELECT o_orderkey, o_custkey AS c FROM orders ORDER BY c DESC").await.unwrap();
    frame.checkpoint(folder.path()).await.unwrap();
    let table = overhand_cli::registry().open(folder.path()).await.unwrap();
    let plan = table.scan().build().unwrap().plan().await.unwrap();
    assert_eq!((plan.ordering, plan.is_sorted), (vec![SortKey::desc("c").with_nulls_first(true)], true));
}

pub(crate) async fn assert_an_overwritten_table_is_opened_again(context: &SessionContext) {
    let (folder, other) = (tempfile::tempdir().unwrap(), Session::new(overhand_cli::registry()).unwrap());
    let overwrite = async |name: &str, text: &str| {
        std::fs::write(folder.path().join(name), text).unwrap();
        let rows = other.read(folder.path().join(name)).await.unwrap();
        rows.write(Output::new(folder.path().join("t")).mode(SaveMode::Overwrite)).await.unwrap();
    };
    overwrite("old.csv", "n\n1\n2\n").await;
    context.register_input("replaced", folder.path().join("t")).await.unwrap();
    assert_eq!(rows(context, "SELECT sum(n) FROM replaced").await, ["3"]);
    overwrite("new.csv", "n\n10\n20\n").await;
    match try_rows(context, "SELECT sum(n) FROM replaced").await {
        Ok(first) => assert_eq!(first, ["30"]),
        Err(error) => assert_has(&error.to_string(), &["write"]),
    }
    assert_eq!(rows(context, "SELECT sum(n) FROM replaced").await, ["30"]);
}

pub(crate) async fn assert_tables_see_their_sessions_writes(context: &SessionContext) {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().display();
    let copy = format!("COPY (SELECT 1 AS n, 'a' AS k) TO '{root}/t/' STORED AS parquet PARTITIONED BY (k)");
    rows(context, &copy).await;
    let tables = [("whole", "t"), ("one_folder", "t/k=a"), ("pattern", "t/*/*.parquet")];
    for (name, path) in tables {
        context.register_input(name, format!("{root}/{path}")).await.unwrap();
    }
    for sum in ["1", "2"] {
        for (name, _) in tables {
            assert_eq!(rows(context, &format!("SELECT sum(n) FROM {name}")).await, [sum], "{name}");
        }
        rows(context, &copy).await;
    }
    assert_eq!(rows(context, "INSERT OVERWRITE whole SELECT * FROM whole").await, ["3"]);
}

/// `session` gives a new one each time.
pub(crate) async fn assert_each_session_replaces_its_rejects(session: impl AsyncFn() -> SessionContext) {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    for night in ["monday", "tuesday"] {
        let context = session().await;
        for name in ["a", "b"] {
            let file = path(&format!("{name}.csv"));
            std::fs::write(&file, format!("n,m\n1,2\n3,4,{name} {night}\n5,6\n")).unwrap();
            let input = Input::new(file).option("rejects", path("rejects.csv").display());
            context.register_input(name, input).await.unwrap();
            assert_eq!(rows(&context, &format!("SELECT sum(n) FROM {name}")).await, ["6"]);
        }
        let text = std::fs::read_to_string(path("rejects.csv")).unwrap();
        let ends = text.lines().map(|line| line.rsplit(',').next().unwrap().trim_end_matches('"'));
        assert_eq!(Vec::from_iter(ends), ["row".to_owned(), format!("a {night}"), format!("b {night}")]);
    }
}

/// Creates, fills, reads and copies to a lake table of each format in `folder`. `orders` is TPC-H's.
pub(crate) async fn check_lake_tables(context: &SessionContext, folder: &std::path::Path) {
    for format in ["delta", "iceberg"] {
        let place = folder.join(format).display().to_string();
        let create = format!(
            "CREATE EXTERNAL TABLE {format} (id BIGINT, status VARCHAR) STORED AS {format} PARTITIONED BY (status) LOCATION '{place}'"
        );
        rows(context, &create).await;
        assert_eq!(
            rows(context, &format!("INSERT INTO {format} SELECT o_orderkey, o_orderstatus FROM orders"))
                .await,
            ["15000"]
        );
        assert_has(
            &error_of(context, &format!("INSERT INTO {format} SELECT 1 / (id - 59975), 'x' FROM {format}"))
                .await,
            &["Divide by zero"],
        );
        let more = context.sql("SELECT 'P' AS status, -1 AS id").await.unwrap();
        more.write_to(Output::new(&place).mode(SaveMode::Append)).await.unwrap();
        rows(context, &format!("CREATE EXTERNAL TABLE {format}_again STORED AS {format} LOCATION '{place}'"))
            .await;
        let joined = format!(
            "SELECT count(*), count(o_orderkey) FROM {format}_again LEFT JOIN orders ON id = o_orderkey WHERE status = 'P'"
        );
        assert_eq!(rows(context, &joined).await, ["364|363"]);
    }
    assert_eq!(
        rows(context, "INSERT OVERWRITE delta_again SELECT * FROM delta_again WHERE id < 3").await,
        ["3"]
    );
    assert_eq!(rows(context, "SELECT min(id), max(id), count(*) FROM delta_again").await, ["-1|2|3"]);
}
