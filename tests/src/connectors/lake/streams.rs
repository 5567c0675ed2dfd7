//! A Delta table as a stream.

use std::sync::Arc;

use super::delta::rewrite;
use super::*;

struct Follower {
    source: Arc<dyn StreamSource>,
    at: Offset,
}

fn own_folder() -> Arc<dyn Folder> {
    overhand_connectors::registry().folder(&"memory://checkpoint".into(), &Options::default()).unwrap()
}

impl Follower {
    async fn new(input: impl Into<Input>, committed: Option<Offset>) -> Result<Self> {
        let source = overhand_connectors::registry().stream(input).await?;
        source.recover(own_folder(), committed.as_ref()).await?;
        let at = match committed {
            Some(at) => at,
            None => source.initial_offset().await?,
        };
        Ok(Self { source, at })
    }

    async fn next(&mut self) -> Result<String> {
        let end = self.source.latest_offset(&self.at, ReadLimit::ALL).await?.offset;
        let table = self.source.table(&std::mem::replace(&mut self.at, end.clone()), &end).await?;
        Ok(sorted(lines(&table.scan().build()?.collect().await?)).join(" "))
    }
}

#[tokio::test]
async fn it_passes_the_kit_from_a_snapshot_and_from_the_first_commit() {
    let folder = folder_of([]);
    let all = [(1, "a"), (2, "b"), (3, "c"), (4, "a"), (5, "b")];
    for part in all.chunks(3) {
        write(
            &rows(part),
            Output::new(folder.path()).format("delta").partition_by(["kind"]).mode(SaveMode::Append),
        )
        .await
        .unwrap();
    }
    for input in [Input::new(folder.path()), Input::new(folder.path()).option("starting_version", 0)] {
        let open = async || overhand_connectors::registry().stream(input.clone()).await;
        Conformance::new().expect_rows(rows(&all)).check_stream(own_folder(), open).await.unwrap();
    }
}

#[tokio::test]
async fn it_has_appended_rows_only_and_stops_at_a_change() {
    let folder = folder_of([]);
    let table = folder.path();
    append(table, "delta", &[(1, "a")]).await;
    let mut all = Follower::new(table, None).await.unwrap();
    let mut new = Follower::new(Input::new(table).option("starting_version", "latest"), None).await.unwrap();
    assert_eq!((all.next().await.unwrap(), new.next().await.unwrap()), ("1|a".into(), String::new()));
    // A compaction.
    write(&rows(&[(1, "a")]), Output::new(table).mode(SaveMode::Overwrite)).await.unwrap();
    rewrite(table, 1, |action| {
        let files = action.as_object_mut().unwrap().values_mut().filter_map(|own| own.get_mut("dataChange"));
        files.for_each(|changes| *changes = false.into());
    });
    append(table, "delta", &[(2, "b")]).await;
    write(&rows(&[(2, "changed")]), Output::new(table).upsert(["id"])).await.unwrap();
    append(table, "delta", &[(3, "c")]).await;
    assert_eq!((all.next().await.unwrap(), new.next().await.unwrap()), ("2|b".into(), "2|b".into()));
    fails(all.next().await, &["version 3", "skip_change_commits"]);
    let mut skipping =
        Follower::new(Input::new(table).option("skip_change_commits", true), Some(all.at)).await.unwrap();
    assert_eq!(skipping.next().await.unwrap(), "3|c");
}

#[tokio::test]
async fn a_stored_offset_resumes_on_its_own_table_only() {
    let golden = r#"{"format":1,"table":"golden","version":1,"is_whole":false,"file":0}"#;
    let (folder, offset) = (folder_of([]), serde_json::from_value::<Offset>(golden.into()).unwrap());
    append(folder.path(), "delta", &[(1, "a")]).await;
    append(folder.path(), "delta", &[(2, "b")]).await;
    fails(Follower::new(folder.path(), Some(offset.clone())).await, &["another table"]);
    rewrite(folder.path(), 0, |action| {
        action.get_mut("metaData").into_iter().for_each(|own| own["id"] = "golden".into())
    });
    assert_eq!(Follower::new(folder.path(), Some(offset)).await.unwrap().next().await.unwrap(), "2|b");
}
