//! Files, folders and globs, for our formats and a user's own.

use std::ops::Range;
use std::sync::Arc;

use overhand_connectors::bytes::Bytes;
use overhand_connectors::{FileDecoder, FileEncoder, FileFormat, FileSource, StoredFile};
use overhand_sdk::arrow::array::{AsArray, RecordBatch, UInt8Array};
use overhand_sdk::arrow::datatypes::{SchemaRef, UInt8Type};
use overhand_sdk::*;

use super::{folder_of, write_with};
use crate::support::{batch, fails, lines, read};

#[tokio::test]
async fn a_location_is_a_file_a_folder_a_glob_or_a_url() {
    let folder = folder_of([
        ("t/a.csv", b"n\n1\n"),
        ("t/b [1] 50%.csv", b"n\n2\n"),
        ("t/deep/c.csv", b"n\n3\n"),
        ("t/_SUCCESS", b""),
        ("t/.a.csv.crc", b"?"),
        ("t/_temporary/d.csv", b"n\n4\n"),
    ]);
    let root = folder.path().display();
    for (location, expected) in [
        (format!("{root}/t"), "1 2 3"),
        (format!("{root}/t/deep/../a.csv"), "1"),
        (format!("{root}/t/b [1] 50%.csv"), "2"),
        (format!("{root}/t/*.csv"), "1 2"),
        (format!("{root}/*/**/[ac].csv"), "1 3"),
        (format!("file://{root}/t/deep"), "3"),
    ] {
        assert_eq!(lines(&read(&location).await.unwrap()).join(" "), expected, "{location}");
    }
    let both = Input::new(format!("{root}/t/deep")).and(format!("{root}/t/a.csv"));
    assert_eq!(lines(&read(both).await.unwrap()), ["3", "1"]);
    assert_eq!(fails(read(format!("{root}/t/x*.csv")).await, &["x*.csv"]).kind(), ErrorKind::NotFound);
    assert_eq!(fails(read(format!("{root}/x.csv")).await, &["x.csv"]).kind(), ErrorKind::NotFound);
}

#[tokio::test]
async fn a_folder_is_refused_where_rows_would_be_lost() {
    let mixed = folder_of([("a.csv", b"n\n1\n"), ("b.txt", b"n\n2\n")]);
    fails(read(mixed.path()).await, &["b.txt", "*.csv"]);
}

#[tokio::test]
async fn a_file_that_changes_after_it_was_listed_is_an_error() {
    let folder = folder_of([("a.csv", b"n\n1\n")]);
    let table = overhand_connectors::registry().open(folder.path()).await.unwrap();
    std::fs::write(folder.path().join("a.csv"), "n\n1\n2\n").unwrap();
    fails(table.scan().build().unwrap().collect().await, &["a.csv", "changed"]);
}

/// Each byte of a file is a row.
struct Octets;

fn octets(bytes: &[u8]) -> RecordBatch {
    batch!("octet" => UInt8Array::from(bytes.to_vec()))
}

#[async_trait]
impl FileFormat for Octets {
    fn name(&self) -> &str {
        "octets"
    }

    fn extensions(&self) -> &[&str] {
        &["bin"]
    }

    async fn decoder(
        &self,
        _: &[StoredFile],
        _: &Options,
        _: Option<SchemaRef>,
    ) -> Result<Arc<dyn FileDecoder>> {
        Ok(Arc::new(Self))
    }

    fn encoder(&self, _: &Options, _: &SchemaRef) -> Result<Box<dyn FileEncoder>> {
        Ok(Box::new(Self))
    }
}

#[async_trait]
impl FileDecoder for Octets {
    fn schema(&self) -> SchemaRef {
        octets(&[]).schema()
    }

    async fn read(&self, file: &StoredFile, part: Range<u64>, request: &ScanRequest) -> Result<BatchStream> {
        Ok(batch_stream([octets(&file.read(part).await?).project(&request.columns)]))
    }
}

impl FileEncoder for Octets {
    fn encode(&mut self, batch: &RecordBatch) -> Result<Bytes> {
        Ok(batch.column(0).as_primitive::<UInt8Type>().values().to_vec().into())
    }

    fn finish(self: Box<Self>) -> Result<Bytes> {
        Ok(Bytes::new())
    }
}

#[tokio::test]
async fn a_users_format_gets_listing_filters_and_commits() {
    let (folder, registry) = (folder_of([]), Registry::new().with(FileSource::new(Octets)));
    let path = folder.path().join("all.bin");
    write_with(registry.clone(), &[octets(&[1, 2]), octets(&[3])], Output::new(&path)).await.unwrap();
    assert_eq!(std::fs::read(&path).unwrap(), [1, 2, 3]);

    let scan = registry.open(folder.path()).await.unwrap().scan().filter(col("octet").gt(1));
    assert_eq!(lines(&scan.build().unwrap().collect().await.unwrap()), ["2", "3"]);
}

#[tokio::test]
async fn nothing_in_a_folder_is_skipped_in_silence() {
    let folder = folder_of([("a.csv", b"n\n1\n"), ("export#2.csv", b"n\n2\n")]);
    assert_eq!(lines(&read(folder.path()).await.unwrap()), ["1", "2"]);
    std::fs::write(folder.path().join("b.csv#3"), "n\n3\n").unwrap();
    fails(read(folder.path()).await, &["b.csv#3", "glob"]);
    assert_eq!(lines(&read(folder.path().join("*.csv")).await.unwrap()), ["1", "2"]);
    std::os::unix::fs::symlink("gone", folder.path().join("c.csv")).unwrap();
    fails(read(folder.path().join("*.csv")).await, &["c.csv", "leads nowhere"]);
}

#[tokio::test]
async fn an_empty_object_that_is_named_as_a_folder_is_no_file() {
    use overhand_connectors::object_store::{ObjectStoreExt, memory::InMemory};
    let store = std::sync::Arc::new(InMemory::new());
    for (path, text) in [("t", ""), ("t/k=1", ""), ("t/k=1/a.csv", "n\n5\n")] {
        store.put(&path.into(), text.into()).await.unwrap();
    }
    let registry =
        overhand_connectors::registry_over(overhand_connectors::Stores::default().with("az://box", store));
    let rows = registry.open("az://box/t").await.unwrap().scan().build().unwrap().collect().await.unwrap();
    assert_eq!(lines(&rows), ["5|1"]);
}
