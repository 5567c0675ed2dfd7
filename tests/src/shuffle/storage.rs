//! Outputs in memory and in object stores.

use std::sync::Arc;

use overhand_shuffle::futures::TryStreamExt;
use overhand_shuffle::futures::executor::block_on;
use overhand_shuffle::object_store::local::LocalFileSystem;
use overhand_shuffle::object_store::memory::InMemory;
use overhand_shuffle::object_store::path::Path;
use overhand_shuffle::object_store::{ObjectStore, ObjectStoreExt};
use overhand_shuffle::*;

use super::{Rig, SETUPS, by_key, numbered};
use crate::support::{batch, fails, lines, row_count, sorted};

fn in_store(store: &Arc<dyn ObjectStore>) -> ShuffleConfig {
    ShuffleConfig::default().with_storage(ShuffleStorage::ObjectStore(store.clone(), "job".into()))
}

fn objects(store: &Arc<dyn ObjectStore>) -> Vec<Path> {
    sorted(block_on(store.list(None).map_ok(|object| object.location).try_collect()).unwrap())
}

fn noise(rows: i64) -> arrow::array::RecordBatch {
    let mut random = fastrand::Rng::with_seed(1);
    let bytes = (0..rows).map(|_| (0..64).flat_map(|_| random.u128(..).to_le_bytes()).collect::<Vec<u8>>());
    batch!(
        "key" => arrow::array::Int64Array::from_iter_values(0..rows),
        "bytes" => arrow::array::BinaryArray::from_iter_values(bytes),
    )
}

#[test]
fn every_storage_returns_what_files_return() {
    let maps = [vec![numbered(0..30_000)], vec![], vec![numbered(30_000..30_010)]];
    for (writer, serializer) in SETUPS {
        let store: Arc<dyn ObjectStore> = Arc::new(InMemory::new());
        let through = |config: ShuffleConfig| {
            let dependency = by_key(&maps[0][0], 7).with_serializer(serializer);
            let rig = Rig::configured(dependency, 3, config.with_forced_writer(writer));
            let result = (rig.write_all(&maps), rig.read_each(), rig.files().len());
            block_on(rig.manager.unregister_shuffle(rig.shuffle.id())).unwrap();
            result
        };
        let (statuses, rows, files) = through(ShuffleConfig::default());
        assert_eq!(files, 6);
        for config in [ShuffleConfig::default().with_storage(ShuffleStorage::Memory), in_store(&store)] {
            assert!(through(config) == (statuses.clone(), rows.clone(), 0), "{writer}, {serializer}");
        }
        assert_eq!(objects(&store), []);
    }
}

#[test]
fn output_stays_in_memory_while_it_fits_and_gives_the_memory_back() {
    let (rows, budget) = (noise(1000), MemoryBudget::new(8 << 20).unwrap());
    let config = ShuffleConfig::default().with_storage(ShuffleStorage::Memory);
    let rig = Rig::configured(by_key(&rows, 4), 8, config).with_task(TaskContext::new(budget.clone()));
    let statuses = rig.write_all(&vec![vec![rows.clone()]; 8]);

    let in_memory = 8 - rig.files().len() / 2;
    assert!((2..=4).contains(&in_memory), "{in_memory}");
    assert!(
        budget.held() as u64 >= in_memory as u64 * statuses[0].bytes() && budget.peak() <= budget.limit()
    );
    assert_eq!(rig.write(0, [rows.slice(0, 1)]).unwrap(), statuses[0], "the first attempt stands");
    assert_eq!(row_count(&rig.read(rig.everything()).unwrap()), 8000);
    block_on(rig.manager.unregister_shuffle(rig.shuffle.id())).unwrap();
    assert_eq!((budget.held(), rig.files().len()), (0, 0));
}

#[test]
fn a_large_output_goes_up_in_parts_and_another_manager_reads_it() {
    let (rows, store): (_, Arc<dyn ObjectStore>) = (noise(9000), Arc::new(InMemory::new()));
    let [writing, reading] = [(); 2].map(|()| Rig::configured(by_key(&rows, 1), 1, in_store(&store)));
    fails(reading.read(PartitionId(0)), &["map 0", "missing"]);
    assert!(writing.write(0, [rows.clone()]).unwrap().bytes() > 8 << 20);
    let found = reading.read(PartitionId(0)).unwrap();
    assert!(arrow::compute::concat_batches(&rows.schema(), &found).unwrap() == rows);
}

#[test]
fn in_a_store_the_first_attempt_stands_until_it_is_spoiled() {
    let folder = tempfile::tempdir().unwrap();
    let stores: [Arc<dyn ObjectStore>; 2] =
        [Arc::new(InMemory::new()), Arc::new(LocalFileSystem::new_with_prefix(folder.path()).unwrap())];
    for store in stores {
        let rig = || Rig::configured(by_key(&numbered(0..0), 1), 1, in_store(&store));
        let rows = || rig().read(PartitionId(0)).map(|batches| lines(&batches));
        rig().write(0, [numbered(0..1)]).unwrap();
        assert_eq!(rig().write(0, [numbered(0..1)]).unwrap().rows(), 1);
        assert_eq!((rows().unwrap(), objects(&store).len()), (vec!["0|row number 0".to_owned()], 3));

        for (extension, key) in ["data", "index", "commit"].into_iter().zip(3..) {
            let victim =
                objects(&store).into_iter().find(|path| path.extension() == Some(extension)).unwrap();
            block_on(store.put(&victim, vec![1].into())).unwrap();
            assert_eq!(fails(rows(), &["map 0", "damaged"]).kind(), ErrorKind::FetchFailed);
            rig().write(0, [numbered(key..key + 1)]).unwrap();
            assert_eq!(rows().unwrap(), [format!("{key}|row number {key}")]);
        }
        block_on(rig().manager.stop()).unwrap();
        assert_eq!(rows().unwrap().len(), 1, "one process's end leaves what others still read");
        block_on(rig().manager.unregister_shuffle(ShuffleId(7))).unwrap();
        assert_eq!(objects(&store), []);
    }
}

#[cfg(feature = "all-crates")]
#[tokio::test]
async fn a_session_never_reads_what_a_killed_run_left_in_shared_storage() {
    let (folder, store): (_, Arc<dyn ObjectStore>) =
        (tempfile::tempdir().unwrap(), Arc::new(InMemory::new()));
    for storage in
        [ShuffleStorage::SharedFolder(folder.path().into()), ShuffleStorage::ObjectStore(store, "job".into())]
    {
        let killed = SortShuffleManager::new(ShuffleConfig::default().with_storage(storage.clone())).unwrap();
        let shuffle = killed.register_shuffle(ShuffleId(0), 1, by_key(&numbered(0..0), 1)).unwrap();
        let old = sdk::batch_stream([Result::<_>::Ok(numbered(0..5))]);
        write_map(&killed, &shuffle, MapId(0), &super::Stingy::task(0.0, 0), old).await.unwrap();

        let new = numbered(7..8);
        let session = Session::builder(sdk::Registry::new()).storage(storage).build().unwrap();
        let rows = session.table(sdk::Table::from_batches(new.schema(), vec![vec![new]]));
        let shuffled = rows.repartition_by(["key"]).unwrap().partitions(1).unwrap();
        assert_eq!(lines(&shuffled.collect().await.unwrap()), ["7|row number 7"]);
    }
}
