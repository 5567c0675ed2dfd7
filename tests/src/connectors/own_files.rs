//! A caller's own list of files.

use overhand_connectors::{Csv, FileSource};
use overhand_sdk::{Input, col};

use super::folder_of;
use crate::support::{fails, lines};

#[tokio::test]
async fn only_the_given_files_are_read_whatever_their_names() {
    let folder = folder_of([
        ("day=1/_a[1].csv", b"n\n1\n"),
        ("day=1/dead.csv", b"n\n99\n"),
        ("day=2/b 100%.csv", b"n\n2\n"),
        ("_delta_log/00000000000000000000.json", b"{}"),
    ]);
    let (source, input) = (FileSource::new(Csv::default()), Input::new(folder.path()));
    let table = source.open_files(&input, ["day=2/b 100%.csv", "day=1/_a[1].csv"]).await.unwrap();
    assert_eq!(lines(&table.scan().build().unwrap().collect().await.unwrap()), ["2|2", "1|1"]);
    let first_day = table.scan().filter(col("day").eq(1)).build().unwrap();
    assert_eq!(first_day.plan().await.unwrap().splits.len(), 1);

    let open = async |paths: &[&str]| source.open_files(&input, paths.to_vec()).await;
    fails(open(&["day=1/dead.csv", "day=1/gone.csv"]).await, &["gone.csv", "no such file"]);
    fails(open(&["day=1/dead.csv", "day=1/dead.csv"]).await, &["twice"]);
    fails(open(&["day=1"]).await, &["no such file"]);
    fails(open(&["../dead.csv"]).await, &["no path within"]);
    fails(open(&["day=1/dead.csv", "_delta_log/00000000000000000000.json"]).await, &["one format"]);
    fails(open(&[]).await, &["empty"]);
    fails(source.open_files(&input.clone().option("delimeter", ";"), ["a"]).await, &["`delimiter`"]);
}
