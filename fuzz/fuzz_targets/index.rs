//! Index files and map statuses.
#![no_main]

use std::sync::{Arc, LazyLock};

use overhand_fuzz::{drain, edited, sample_columns, shuffled, task};
use overhand_shuffle::futures::executor::block_on;
use overhand_shuffle::futures::{StreamExt, TryStreamExt};
use overhand_shuffle::object_store::memory::InMemory;
use overhand_shuffle::object_store::{ObjectStore, ObjectStoreExt};
use overhand_shuffle::*;

/// More than one page of the index.
const PARTITIONS: u32 = 1030;

struct Sample {
    store: Arc<dyn ObjectStore>,
    dependency: ShuffleDependency,
    path: object_store::path::Path,
    index: bytes::Bytes,
}

fn manager_of(store: &Arc<dyn ObjectStore>) -> Result<SortShuffleManager> {
    SortShuffleManager::new(
        ShuffleConfig::default().with_storage(ShuffleStorage::ObjectStore(store.clone(), "".into())),
    )
}

static SAMPLE: LazyLock<Result<Sample>> = LazyLock::new(|| {
    let store: Arc<dyn ObjectStore> = Arc::new(InMemory::new());
    let shuffle =
        shuffled(&manager_of(&store)?, 0, sample_columns()?[2].slice(0, 20), PARTITIONS, Serializer::Packed)?;
    let objects: Vec<_> = block_on(store.list(None).try_collect()).map_err(Error::external)?;
    let path =
        objects.into_iter().map(|object| object.location).find(|path| path.extension() == Some("index"));
    let path = path.ok_or_else(|| Error::invalid_data("no index was written"))?;
    let index = block_on(async { store.get(&path).await?.bytes().await }).map_err(Error::external)?;
    Ok(Sample { store, dependency: shuffle.dependency().clone(), path, index })
});

fn read(sample: &Sample, input: &[u8]) -> Result<()> {
    let [first, count, edits @ ..] = input else { return Ok(()) };
    block_on(sample.store.put(&sample.path, edited(&sample.index, edits).into())).map_err(Error::external)?;
    let manager = manager_of(&sample.store)?;
    let shuffle = manager.register_shuffle(ShuffleId(0), 1, sample.dependency.clone())?;
    let first = u32::from(*first) * 4;
    let range = ReadRange::partitions(first..PARTITIONS.min(first + u32::from(*count) * 5));
    drain(manager.reader(&shuffle, range, &task()?)?, 0);

    let status = input.to_vec();
    let parse = async move {
        MapStatus::from_bytes(&status).map(|_| arrow::array::RecordBatch::new_empty(shuffle.output_schema()))
    };
    drain(futures::stream::once(parse).boxed(), input.len());
    Ok(())
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    assert!(SAMPLE.as_ref().is_ok_and(|sample| read(sample, input).is_ok()));
});
