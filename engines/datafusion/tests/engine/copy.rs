//! `COPY … TO` and `DataFrame::write_*`: DataFusion's results, through our commit.

use std::path::Path;
use std::sync::Arc;

use datafusion::config::TableParquetOptions;
use datafusion::dataframe::DataFrameWriteOptions;
use datafusion::error::DataFusionError;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::object_store::memory::InMemory;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::reader::{FileReader, SerializedFileReader};
use datafusion::prelude::{SessionContext, col};
use overhand_datafusion::SessionContextExt;

use crate::support::*;
use crate::{context, sorted};

const VIEW: &str = "CREATE VIEW v AS SELECT value AS id, 'g' || (value % 3) AS g, (value % 2) * 1.0 AS f, \
    CASE value % 3 WHEN 0 THEN NULL WHEN 1 THEN '' ELSE 'a \"b\";c' END AS note, \
    to_timestamp(value * 1000) AS at FROM range(20)";

async fn sessions() -> (SessionContext, SessionContext, tempfile::TempDir) {
    let ((ours, scratch), stock) = (context(), SessionContext::new());
    rows(&ours, VIEW).await;
    rows(&stock, VIEW).await;
    (ours, stock, scratch)
}

/// Each data file's folder, extension and bytes.
fn contents(root: &Path) -> Vec<(String, String, Vec<u8>)> {
    let describe = |path: &Path| {
        let within = path.strip_prefix(root).unwrap();
        let name = within.file_name().unwrap().to_str().unwrap();
        let extension = name.split_once('.').map_or("", |(_, extension)| extension);
        (within.parent().unwrap().display().to_string(), extension.to_owned(), std::fs::read(path).unwrap())
    };
    let is_data =
        |path: &&std::path::PathBuf| !path.strip_prefix(root).unwrap().to_str().unwrap().contains("/_");
    let mut all: Vec<_> = files_in(root).iter().filter(is_data).map(|path| describe(path)).collect();
    all.sort();
    all
}

#[tokio::test]
async fn copy_gives_the_files_that_datafusion_gives() {
    let (ours, stock, _scratch) = sessions().await;
    for (place, rest) in [
        ("a.csv", ""),
        ("a.json", ""),
        ("a.arrow", ""),
        ("a.parquet", ""),
        (
            "a.parquet",
            "OPTIONS (compression 'gzip(3)', max_row_group_size 7, 'bloom_filter_enabled::g' true)",
        ),
        (
            "a.txt",
            "STORED AS CSV OPTIONS (delimiter ';', has_header false, null_value 'N', timestamp_format '%Y')",
        ),
        ("a.parquet", "STORED AS JSON"),
        ("a.csv.gz", "STORED AS CSV"),
        ("a.csv.gz", "STORED AS CSV OPTIONS (compression gzip)"),
        ("a.csv.gz", "STORED AS CSV OPTIONS (compression gzip, compression_level 1)"),
        ("a.csv", "OPTIONS (compression xz)"),
        ("t", "STORED AS CSV"),
        ("t.csv/", "STORED AS JSON OPTIONS (compression bzip2)"),
        ("t", "STORED AS CSV PARTITIONED BY (g, f) OPTIONS (compression gzip)"),
        ("t.csv", "PARTITIONED BY (g)"),
        ("t", "STORED AS JSON PARTITIONED BY (g) OPTIONS ('execution.keep_partition_by_columns' true)"),
    ] {
        let mut results = Vec::new();
        for session in [&stock, &ours] {
            let folder = tempfile::tempdir().unwrap();
            let copy = format!(
                "COPY (SELECT * FROM v ORDER BY id DESC) TO '{}/{place}' {rest}",
                folder.path().display()
            );
            // The second replaces a file, and adds to a folder.
            for _ in 0..2 {
                assert_eq!(rows(session, &copy).await, ["20"]);
            }
            results.push(contents(folder.path()));
        }
        assert!(!results[0].is_empty());
        assert_eq!(results[0], results[1], "{place} {rest}");
    }
}

#[tokio::test]
async fn an_empty_result_gives_datafusions_one_file() {
    let (ours, stock, _scratch) = sessions().await;
    for name in ["a.csv", "a.json", "a.parquet"] {
        let mut results = Vec::new();
        for session in [&stock, &ours] {
            let folder = tempfile::tempdir().unwrap();
            rows(
                session,
                &format!("COPY (SELECT * FROM v WHERE id < 0) TO '{}/{name}'", folder.path().display()),
            )
            .await;
            results.push(contents(folder.path()));
        }
        assert_eq!(results[0], results[1], "{name}");
    }
}

#[tokio::test]
async fn a_copy_that_fails_changes_nothing_and_gives_datafusions_error() {
    let ((context, _scratch), folder) = (context(), tempfile::tempdir().unwrap());
    let path = |place: &str| format!("{}/{place}", folder.path().display());
    for (place, is_one_file) in [("a.csv", true), ("bare", true), ("t", false), ("t.csv", false)] {
        let write = async |query| {
            let options = DataFrameWriteOptions::new().with_single_file_output(is_one_file);
            context.sql(query).await.unwrap().write_csv(&path(place), options, None).await
        };
        write("SELECT 1 AS n").await.unwrap();
        assert_eq!(Path::new(&path(place)).is_file(), is_one_file);
        let before = contents(folder.path());
        let error = write("SELECT 1 / (value - 90000) AS n FROM range(100000)").await.unwrap_err();
        assert!(matches!(error.find_root(), DataFusionError::ArrowError(..)), "{error:?}");
        assert_eq!(contents(folder.path()), before, "{place}");
    }
    assert_eq!(contents(folder.path()).len(), 4);
}

#[tokio::test]
async fn a_frames_writers_keep_their_settings_and_datafusion_reads_the_folders() {
    let ((ours, stock, _scratch), folder) = (sessions().await, tempfile::tempdir().unwrap());
    let (frame, path) =
        (ours.table("v").await.unwrap(), |place: &str| format!("{}/{place}", folder.path().display()));
    let mut settings = TableParquetOptions::default();
    settings.global.compression = Some("lz4_raw".into());
    settings.key_value_metadata.insert("owner".into(), Some("me".into()));
    let options = DataFrameWriteOptions::new().with_sort_by(vec![col("id").sort(false, true)]);
    frame.clone().write_parquet(&path("a.parquet"), options, Some(settings)).await.unwrap();
    let reader = SerializedFileReader::new(std::fs::File::open(path("a.parquet")).unwrap()).unwrap();
    let (file, group) = (reader.metadata().file_metadata(), reader.metadata().row_group(0));
    assert_eq!(group.column(0).compression(), Compression::LZ4_RAW);
    assert!(group.sorting_columns().unwrap()[0].descending);
    assert!(file.key_value_metadata().unwrap().iter().any(|pair| pair.key == "owner"));

    // One folder may hold several formats.
    frame.clone().write_json(&path("t"), DataFrameWriteOptions::new(), None).await.unwrap();
    frame.write_parquet(&path("t"), DataFrameWriteOptions::new(), None).await.unwrap();
    assert_eq!(stock.read_json(path("t"), Default::default()).await.unwrap().count().await.unwrap(), 20);
    assert_eq!(stock.read_parquet(path("t"), Default::default()).await.unwrap().count().await.unwrap(), 20);
}

#[tokio::test]
async fn the_sessions_limits_on_files_hold() {
    let ((context, _scratch), folder) = (context(), tempfile::tempdir().unwrap());
    register_tpch(&context).await;
    let copy = async |place: &str| {
        let place = folder.path().join(place);
        rows(
            &context,
            &format!("COPY (SELECT o_orderkey FROM orders) TO '{}' STORED AS CSV", place.display()),
        )
        .await;
        context.register_input("t", &place).await.unwrap();
        assert_eq!(
            rows(&context, "SELECT count(*), count(DISTINCT o_orderkey) FROM t").await,
            ["15000|15000"]
        );
        context.deregister_table("t").unwrap();
        let files = contents(folder.path()).into_iter().filter(|(within, ..)| place.ends_with(within));
        Vec::from_iter(files.map(|(.., bytes)| bytes.iter().filter(|byte| **byte == b'\n').count() - 1))
    };
    rows(&context, "SET datafusion.execution.minimum_parallel_output_files = 1").await;
    assert_eq!(copy("one").await, [15000]);
    rows(&context, "SET datafusion.execution.batch_size = 500").await;
    rows(&context, "SET datafusion.execution.soft_max_rows_per_output_file = 1000").await;
    assert!(copy("small").await.iter().all(|rows| *rows < 1500));
    rows(&context, "SET datafusion.execution.minimum_parallel_output_files = 4").await;
    assert!(copy("side-by-side").await.iter().all(|rows| *rows < 1500));
}

#[tokio::test]
async fn copy_reaches_the_runtimes_stores_and_the_registrys() {
    let (context, _, _scratch) = sessions().await;
    context.register_object_store(
        ObjectStoreUrl::parse("own://bucket").unwrap().as_ref(),
        Arc::new(InMemory::new()),
    );
    for (place, rest, total) in
        [("t/", "STORED AS CSV", 40), ("a%20b.csv", "", 20), ("a.gz", "STORED AS CSV", 20)]
    {
        for _ in 0..2 {
            rows(&context, &format!("COPY v TO 'own://bucket/{place}' {rest}")).await;
        }
        let options = datafusion::prelude::CsvReadOptions::new().file_extension("");
        let read = context.read_csv(format!("own://bucket/{place}"), options).await.unwrap();
        assert_eq!(read.count().await.unwrap(), total, "{place}");
    }
    for (name, place, rest) in [
        ("a", "t", "STORED AS PARQUET OPTIONS (max_row_group_size 5)"),
        ("b", "b.jsonl", ""),
        ("c", "c", "STORED AS tsv"),
        ("d", "d", "STORED AS checkpoint OPTIONS (mode overwrite)"),
        ("e", "e.csv", "OPTIONS (header true)"),
    ] {
        rows(&context, &format!("COPY v TO 'memory://{place}' {rest}")).await;
        context.register_input(name, format!("memory://{place}")).await.unwrap();
        assert_eq!(rows(&context, &format!("SELECT sum(id) FROM {name}")).await, ["190"], "{place}");
    }
}

#[tokio::test]
async fn copy_takes_a_mode_and_refuses_what_it_cannot_serve() {
    let ((context, _, _scratch), folder) = (sessions().await, tempfile::tempdir().unwrap());
    let copy = |rest: &str| format!("COPY v TO '{}/t' STORED AS PARQUET {rest}", folder.path().display());
    for (mode, count) in [("append", "20"), ("append", "20"), ("ignore", "0"), ("overwrite", "20")] {
        assert_eq!(rows(&context, &copy(&format!("OPTIONS (mode '{mode}')"))).await, [count]);
    }
    for (options, phrase) in [
        ("mode 'error'", "exists"),
        ("mode 'overwite'", "overwrite"),
        ("mode 'upsert', key 'id'", "no mode upsert"),
        ("key 'id'", "takes no key"),
        ("write_id ''", "is empty"),
        ("colour 'red'", "colour"),
    ] {
        assert_has(&error_of(&context, &copy(&format!("OPTIONS ({options})"))).await, &[phrase]);
    }
    assert_eq!(contents(folder.path()).len(), 1);
}

#[tokio::test]
async fn copy_overwrites_partitions_once_for_each_id() {
    let ((context, _, _scratch), folder) = (sessions().await, tempfile::tempdir().unwrap());
    let copy = async |filter: &str, options: &str| {
        let to = format!("'{}' STORED AS PARQUET PARTITIONED BY (g)", folder.path().display());
        rows(&context, &format!("COPY (SELECT * FROM v WHERE {filter}) TO {to} OPTIONS ({options})")).await
    };
    assert_eq!(copy("true", "write_id 'monday'").await, ["20"]);
    assert_eq!(copy("true", "write_id 'monday'").await, ["0"]);
    assert_eq!(copy("id = 1", "mode 'overwrite-partitions'").await, ["1"]);
    context.register_input("t", folder.path()).await.unwrap();
    assert_eq!(
        sorted(rows(&context, "SELECT g, count(*) FROM t GROUP BY 1").await),
        ["g0|7", "g1|1", "g2|6"]
    );
}

#[tokio::test]
async fn copy_refuses_another_systems_table() {
    let ((context, _, _scratch), folder) = (sessions().await, tempfile::tempdir().unwrap());
    std::fs::create_dir_all(folder.path().join("t/_delta_log")).unwrap();
    std::fs::write(folder.path().join("t/_delta_log/00000000000000000000.json"), "{}").unwrap();
    for place in ["t", "t/a.parquet", "t/a.gz"] {
        let copy = format!("COPY v TO '{}/{place}' STORED AS PARQUET", folder.path().display());
        assert_has(&error_of(&context, &copy).await, &["Delta"]);
    }
    assert_eq!(files_in(folder.path()).len(), 1);
}

#[tokio::test]
async fn a_value_that_datafusions_text_would_change_is_refused() {
    let (context, folder) = context();
    for (value, name, phrase) in [
        ("2147483647::INT::DATE", "t.json", "beyond the range"),
        ("[2147483647::INT::DATE]", "t.json", "beyond the range"),
        ("2147483647::INT::DATE", "t.csv", "beyond the range"),
        ("'NaN'::DOUBLE", "t.json", "NaN"),
    ] {
        let path = folder.path().join(name);
        let error = error_of(&context, &format!("COPY (SELECT {value} AS x) TO '{}'", path.display())).await;
        assert_has(&error, &["column `x`", phrase]);
        assert!(!path.exists());
    }
}

#[tokio::test]
async fn a_table_stored_as_json_takes_what_datafusions_own_does() {
    let (context, folder) = context();
    for (name, options) in [("plain", ""), ("packed", "OPTIONS (compression 'gzip')")] {
        let place = folder.path().join(name);
        let create = format!(
            "CREATE EXTERNAL TABLE {name} (n INT) STORED AS JSON LOCATION '{}/' {options}",
            place.display()
        );
        rows(&context, &create).await;
        rows(&context, &format!("INSERT INTO {name} VALUES (1), (2)")).await;
        assert_eq!(text(&context, &format!("SELECT sum(n) FROM {name}")).await, "3");
    }
    let parts = files_in(&folder.path().join("plain"));
    let part =
        parts.iter().find(|path| path.file_name().unwrap().to_str().unwrap().starts_with("part-")).unwrap();
    assert_eq!(std::fs::read_to_string(part).unwrap(), "{\"n\":1}\n{\"n\":2}\n");
}
