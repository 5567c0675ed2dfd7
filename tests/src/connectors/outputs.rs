//! What a written file holds, and the names that are refused.

use std::sync::Arc;

use overhand_sdk::arrow::array::*;
use overhand_sdk::arrow::buffer::OffsetBuffer;
use overhand_sdk::arrow::compute::{cast, filter_record_batch};
use overhand_sdk::arrow::datatypes::{DataType, Field, Int8Type, Int32Type, Schema};
use overhand_sdk::*;
use overhand_shuffle::Session;
use parquet::basic::Encoding;
use parquet::file::metadata::ParquetMetaDataReader;

use super::{folder_of, write};
use crate::support::cells::rows_of;
use crate::support::{array, batch, fails, files_in, lines, random, read, sorted};

fn people(rows: i64) -> [RecordBatch; 1] {
    let names = StringArray::from_iter_values((0..rows).map(|id| format!("person {}", id * 7919)));
    [batch!("id" => Int64Array::from_iter_values(0..rows), "name" => names)]
}

#[tokio::test]
async fn a_name_that_promises_another_format_is_no_folder_of_parquet() {
    let folder = folder_of([]);
    let path = |name: &str| format!("{}/{name}", folder.path().display());
    for name in ["a.avro", "a.ORC", "a.xlsx", "a.xml.gz", "a.csv.bz2", "a.zst"] {
        fails(
            write(&people(1), path(name)).await,
            &[name, "no format here writes", ".parquet", "end it with /"],
        );
    }
    assert_eq!(files_in(folder.path()), [""; 0]);
    let named = Output::new(path("b.orc")).format("parquet");
    for output in
        ["a.v2", "2024.01", "a.json/", "c.json/d"].map(path).map(Output::new).into_iter().chain([named])
    {
        write(&people(1), output.clone()).await.unwrap();
        assert!(std::path::Path::new(output.location.as_str()).is_dir());
    }
}

#[tokio::test]
async fn rejects_are_neither_an_output_nor_an_input() {
    let folder = folder_of([("in.csv", b"n\n1\nx\n"), ("old.csv", b"file,line,reason,row\na,1,b,c\n")]);
    let (session, path) =
        (Session::new(overhand_cli::registry()).unwrap(), |name: &str| folder.path().join(name));
    std::os::unix::fs::symlink(folder.path(), path("link")).unwrap();
    let copy = async |rejects, to| {
        let input = Input::new(path("in.csv")).schema(parse_schema("n BIGINT")?);
        session.read(input.option("rejects", path(rejects).display())).await?.write(path(to)).await
    };
    for (rejects, to) in
        [("r.csv", "r.csv"), ("r.csv", "link/r.csv"), ("no/../r.csv", "r.csv"), ("out/r.csv", "out")]
    {
        fails(copy(rejects, to).await, &["the rejects file", "a path of their own"]);
    }
    assert!(!path("r.csv").exists() && !path("out").exists());
    assert_eq!(copy("out.csv", "out").await.unwrap().rows_rejected, 1);

    let again = Input::new(path("old.csv")).option("rejects", path("link/old.csv").display());
    fails(read(again).await, &["is an input, and would be lost"]);
    assert_eq!(lines(&read(path("old.csv")).await.unwrap()), ["a|1|b|c"]);
}

#[tokio::test]
async fn tables_that_are_open_together_share_their_rejects() {
    let folder = folder_of([("a.csv", b"n\n1\nfirst\n"), ("b.csv", b"n\nsecond\n2\n")]);
    let rejects = folder.path().join("rejects.csv");
    let scanned = async |name| {
        let input = Input::new(folder.path().join(name)).schema(parse_schema("n BIGINT").unwrap());
        let table = overhand_cli::registry().open(input.option("rejects", rejects.display())).await.unwrap();
        table.scan().build().unwrap().collect().await.unwrap();
        table
    };
    let noted = async || {
        let rows = lines(&read(rejects.as_path()).await.unwrap());
        Vec::from_iter(rows.iter().map(|row| row.rsplit('|').next().unwrap().to_owned()))
    };
    let both = (scanned("a.csv").await, scanned("b.csv").await);
    assert_eq!(noted().await, ["first", "second"]);
    drop(both);
    scanned("b.csv").await;
    assert_eq!(noted().await, ["second"]);
}

#[tokio::test]
async fn no_flipped_bit_of_a_zstd_file_reads_as_other_rows() {
    let (folder, rows) = (folder_of([]), people(300));
    let path = folder.path().join("a.csv.zst");
    write(&rows, &path).await.unwrap();
    let whole = std::fs::read(&path).unwrap();
    for at in (8..whole.len()).step_by(whole.len() / 60) {
        let mut damaged = whole.clone();
        damaged[at] ^= 1 << (at % 8);
        std::fs::write(&path, damaged).unwrap();
        assert!(read(&path).await.map_or(true, |found| lines(&found) == lines(&rows)), "byte {at}");
    }
}

#[tokio::test]
async fn parquet_has_delta_encodings_only_when_asked() {
    let folder = folder_of([]);
    for (name, option) in [("plain.parquet", None), ("delta.parquet", Some(true))] {
        let path = folder.path().join(name);
        write(&people(3000), option.iter().fold(Output::new(&path), |to, on| to.option("delta", on)))
            .await
            .unwrap();
        let footer =
            ParquetMetaDataReader::new().parse_and_finish(&std::fs::File::open(path).unwrap()).unwrap();
        let mut encodings = footer.row_group(0).columns().iter().flat_map(|column| column.encodings());
        let is_delta = |one| matches!(one, Encoding::DELTA_BINARY_PACKED | Encoding::DELTA_LENGTH_BYTE_ARRAY);
        assert_eq!(encodings.any(is_delta), option.is_some());
    }
}

/// `values` alone, and within each kind of container.
fn nestings(values: ArrayRef) -> Vec<ArrayRef> {
    let item = Arc::new(Field::new("item", values.data_type().clone(), true));
    let (rows, ones) = (values.len() as i32, || OffsetBuffer::from_lengths(vec![1; values.len()]));
    let keys =
        (Arc::new(Field::new("key", DataType::Int32, false)), array(Int32Array::from_iter_values(0..rows)));
    let entries = StructArray::from(vec![keys, (item.clone(), values.clone())]);
    let entry = Arc::new(Field::new("entries", entries.data_type().clone(), false));
    let list = ListArray::new(item.clone(), ones(), values.clone(), None);
    let union = |offsets| {
        UnionArray::try_new(
            [(0, item.clone())].into_iter().collect(),
            vec![0; values.len()].into(),
            offsets,
            vec![values.clone()],
        )
    };
    vec![
        values.clone(),
        array(ListViewArray::from(list.clone())),
        array(list),
        array(FixedSizeListArray::new(item.clone(), 1, values.clone(), None)),
        array(MapArray::new(entry, ones(), entries.clone(), None, false)),
        array(entries),
        array(union(None).unwrap()),
        array(union(Some((0..rows).collect())).unwrap()),
        array(RunArray::<Int32Type>::try_new(&Int32Array::from_iter_values(1..=rows), &values).unwrap()),
    ]
}

#[tokio::test]
async fn an_arrow_file_holds_no_text_of_rows_that_were_left_out() {
    let texts = [
        "a secret that is too long to inline",
        "the first row that is kept",
        "the second that is kept",
        "secret",
    ];
    let (plain, views) =
        (array(StringArray::from(texts.to_vec())), array(StringViewArray::from(texts.to_vec())));
    let coded =
        |values: &ArrayRef| array(DictionaryArray::new(Int8Array::from(vec![0, 1, 2, 3]), values.clone()));
    let leaves = [
        coded(&plain),
        coded(&views),
        coded(&nestings(views.clone())[5]),
        cast(&views, &DataType::BinaryView).unwrap(),
        views,
        plain,
    ];
    let folder = folder_of([]);
    for column in leaves.into_iter().flat_map(nestings) {
        let all = RecordBatch::try_from_iter([("x", column)]).unwrap();
        let filtered = filter_record_batch(&all, &vec![false, true, true, false].into()).unwrap();
        for parts in [vec![filtered], vec![all.slice(1, 1), all.slice(2, 1)]] {
            for path in ["a.arrow", "a.arrows"].map(|name| folder.path().join(name)) {
                write(&parts, Output::new(&path).mode(SaveMode::Overwrite)).await.unwrap();
                let (bytes, kind) = (std::fs::read(&path).unwrap(), all["x"].data_type());
                assert!(!bytes.windows(6).any(|word| word == b"secret"), "{kind} in {path:?}");
                assert_eq!(lines(&read(&path).await.unwrap()), lines(&[all.slice(1, 2)]), "{kind}");
            }
        }
    }
}

#[tokio::test]
async fn arrow_files_keep_every_type_and_ordered_categories() {
    let (folder, random) = (folder_of([]), &mut fastrand::Rng::with_seed(3));
    let path = folder.path().join("a.arrow");
    let round_trip = async |parts: &[RecordBatch]| {
        write(parts, Output::new(&path).mode(SaveMode::Overwrite)).await?;
        read(&path).await
    };
    for _ in 0..60 {
        let schema = Arc::new(Schema::new(["a", "b"].map(|name| random::field(random, name, 3)).to_vec()));
        let parts = [7, 0, 20].map(|rows| random::batch(random, &schema, rows));
        match round_trip(&parts).await {
            Ok(found) => assert!(rows_of(&found) == rows_of(&parts), "{schema}"),
            refused => drop(fails(refused, &["dictionar"])),
        }
    }
    let sizes =
        DictionaryArray::<Int8Type>::new(vec![2, 0].into(), array(StringArray::from(vec!["S", "M", "L"])));
    let field = Field::new("size", sizes.data_type().clone(), true).with_dict_is_ordered(true);
    let rows = RecordBatch::try_new(Arc::new(Schema::new(vec![field])), vec![array(sizes.clone())]).unwrap();
    let found = round_trip(&[rows.clone(), rows]).await.unwrap();
    assert_eq!(found[1]["size"].as_any_dictionary().values(), sizes.values());
}

#[tokio::test]
async fn arrow_files_whose_columns_clash_are_refused_when_opened() {
    for format in ["arrow", "arrow-ipc"] {
        let folder = folder_of([]);
        let append = |name| Output::new(folder.path().join(name)).format(format).mode(SaveMode::Append);
        let other = [batch!("id" => StringArray::from(vec!["x"]), "name" => StringArray::from(vec!["y"]))];
        write(&people(2), append("a")).await.unwrap();
        fails(write(&other, append("a")).await, &["id TEXT", "id BIGINT"]);
        assert_eq!(lines(&read(folder.path()).await.unwrap()), lines(&people(2)));
        write(&other, append("b")).await.unwrap();
        fails(overhand_cli::registry().open(folder.path()).await, &["its columns are"]);
    }
}

#[tokio::test]
async fn a_write_names_the_reader_that_cannot_take_its_folders() {
    let rows = [batch!("n" => Int64Array::from(vec![1, 2]), "_k" => StringArray::from(vec!["", "a"]))];
    let folder = folder_of([]);
    let report = write(&rows, Output::new(folder.path()).partition_by(["_k"])).await.unwrap();
    let [escaped, empty] = &report.warnings[..] else { panic!("{:?}", report.warnings) };
    assert!(escaped.contains("DuckDB and Polars call it `%5Fk`") && empty.contains("Spark cannot read"));
}

#[tokio::test]
async fn a_write_names_the_reader_that_cannot_take_its_types() {
    let rows = [batch!("n" => Int64Array::from(vec![1]), "t" => TimestampNanosecondArray::from(vec![0]))];
    let folder = folder_of([]);
    let warnings = async |output: Output| write(&rows, output).await.unwrap().warnings;
    let to = |name| Output::new(folder.path().join(name));
    for name in ["a.parquet", "b"] {
        let warnings = warnings(to(name)).await;
        assert!(warnings.len() == 1 && warnings[0].contains("`t`, Spark cannot read"), "{warnings:?}");
    }
    assert_eq!(warnings(to("c.csv")).await, [""; 0]);
    assert_eq!(warnings(to("d").partition_by(["t"])).await, [""; 0]);
}

#[tokio::test]
async fn a_timestamps_folder_reads_the_same_in_its_old_and_its_new_spelling() {
    let folder = folder_of([("t=2024-01-02T03%3A04%3A05/part-00000-0123456789abcdef.csv", b"n\n1\n")]);
    let rows =
        batch!("n" => Int64Array::from(vec![2]), "t" => TimestampSecondArray::from(vec![1_704_164_645]));
    let to = |path| Output::new(path).format("csv").partition_by(["t"]).mode(SaveMode::Append);
    write(&[rows], to(folder.path())).await.unwrap();
    assert!(folder.path().join("t=2024-01-02 03%3a04%3a05").is_dir());
    let expected = ["1|2024-01-02T03:04:05", "2|2024-01-02T03:04:05"];
    assert_eq!(sorted(lines(&read(folder.path()).await.unwrap())), expected);
    let typed = Input::new(folder.path()).schema(parse_schema("n BIGINT, t TIMESTAMP").unwrap());
    assert_eq!(sorted(lines(&read(typed).await.unwrap())), expected);

    let (texts, other) = (["2024-01-02 03:04:05", "2024-01-02 03%3a04%3a05", "a._COPYING_"], folder_of([]));
    let rows = [batch!("n" => Int64Array::from(vec![1, 2, 3]), "t" => StringArray::from(texts.to_vec()))];
    write(&rows, to(other.path())).await.unwrap();
    assert_eq!(sorted(lines(&read(other.path()).await.unwrap())), lines(&rows));
}
