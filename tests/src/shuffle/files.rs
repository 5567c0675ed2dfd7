//! What is on disk, and when.

use std::fs;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use overhand_shuffle::arrow::ipc::reader::StreamReader;
use overhand_shuffle::bytes::Bytes;

use super::*;
use crate::support::{fails, lines, row_count, sorted};

fn offsets(rig: &Rig, map: u32) -> Vec<u64> {
    fs::read(rig.index_file(map))
        .unwrap()
        .as_chunks()
        .0
        .iter()
        .map(|entry| u64::from_be_bytes(*entry))
        .collect()
}

#[test]
fn each_map_leaves_one_data_file_and_sparks_index() {
    for writer in WRITERS {
        let rig = Rig::new(by_key(&numbered(0..0), 300), 2, Some(writer)).with_task(Stingy::task(1.0, 0));
        let statuses = rig.write_all(&[vec![numbered(0..40), numbered(40..90)], vec![]]);
        assert_eq!(
            rig.files(),
            ["shuffle_7_0_0.data", "shuffle_7_0_0.index", "shuffle_7_1_0.data", "shuffle_7_1_0.index"]
        );
        assert_eq!(offsets(&rig, 1), [0; 301]);

        let mut expected = vec![0; 301];
        for size in statuses[0].partitions() {
            assert_eq!(row_count(&rig.read(size.partition).unwrap()) as u64, size.rows);
            expected[size.partition.0 as usize + 1..].iter_mut().for_each(|offset| *offset += size.bytes);
        }
        assert_eq!(offsets(&rig, 0), expected);
        assert_eq!(fs::metadata(rig.data_file(0)).unwrap().len(), expected[300]);
        assert_eq!(MapStatus::from_bytes(&statuses[0].to_bytes()).unwrap(), statuses[0]);
    }
}

#[test]
fn an_arrow_ipc_partition_is_a_standard_stream() {
    for writer in [HandleKind::BypassMergeSort, HandleKind::Base] {
        let dependency = by_key(&numbered(0..0), 3).with_serializer(Serializer::ArrowIpc);
        let rig = Rig::new(dependency, 1, Some(writer)).with_task(Stingy::task(1.0, 0));
        rig.write(0, [numbered(0..50), numbered(50..99)]).unwrap();
        let data = fs::read(rig.data_file(0)).unwrap();
        for (range, ours) in offsets(&rig, 0).windows(2).zip(rig.read_each()) {
            let stream = StreamReader::try_new(&data[range[0] as usize..range[1] as usize], None).unwrap();
            assert_eq!(lines(&stream.collect::<Result<Vec<_>, _>>().unwrap()), lines(&ours));
        }
    }
}

#[test]
fn the_first_valid_attempt_wins() {
    for (writer, serializer) in SETUPS {
        let rig = Rig::new(by_key(&numbered(0..0), 4).with_serializer(serializer), 1, Some(writer));
        let first = rig.write(0, [numbered(0..20)]).unwrap();
        assert_eq!(rig.write(0, [numbered(100..150)]).unwrap(), first);
        assert_eq!(sorted(lines(&rig.read_each().concat())), sorted(lines(&[numbered(0..20)])));

        let mut data = fs::read(rig.data_file(0)).unwrap();
        data[20] ^= 1;
        fs::write(rig.data_file(0), data).unwrap();
        assert_eq!(rig.write(0, [numbered(100..150)]).unwrap().rows(), 50);
        assert_eq!(sorted(lines(&rig.read_each().concat())), lines(&[numbered(100..150)]));
        assert_eq!(rig.files().len(), 2);
    }
}

#[test]
fn a_reader_takes_a_range_of_partitions_and_of_maps() {
    let rig = Rig::new(by_key(&numbered(0..0), 8), 3, None);
    rig.write_all(&[0, 100, 200].map(|start| vec![numbered(start..start + 100)]));
    assert_eq!(
        sorted(lines(&rig.read(rig.everything().of_maps(1..2)).unwrap())),
        lines(&[numbered(100..200)])
    );
    assert_eq!(rig.task.metrics().read.fetches, 1, "adjacent partitions are one fetch");
    let (joined, each) = (rig.read(ReadRange::partitions(2..5)).unwrap(), rig.read_each());
    assert_eq!(sorted(lines(&joined)), sorted(lines(&each[2..5].concat())));
    fails(rig.read(ReadRange::partitions(7..9)), &["partitions 7..9", "has 8"]);
    fails(rig.read(rig.everything().of_maps(0..4)), &["maps 0..4", "has 3"]);
}

/// A transport that counts the bytes asked for and not yet delivered.
#[derive(Debug)]
struct Slow {
    inner: Arc<dyn ShuffleBlockResolver>,
    in_flight: AtomicU64,
    peak: AtomicU64,
}

#[async_trait]
impl ShuffleBlockResolver for Slow {
    async fn locate(
        &self,
        shuffle: &ShuffleHandle,
        map: MapId,
        partitions: Range<PartitionId>,
    ) -> Result<Range<u64>> {
        self.inner.locate(shuffle, map, partitions).await
    }

    async fn fetch(&self, shuffle: &ShuffleHandle, map: MapId, bytes: Range<u64>) -> Result<Bytes> {
        let len = bytes.end - bytes.start;
        self.peak.fetch_max(self.in_flight.fetch_add(len, Ordering::SeqCst) + len, Ordering::SeqCst);
        tokio::task::yield_now().await;
        self.in_flight.fetch_sub(len, Ordering::SeqCst);
        self.inner.fetch(shuffle, map, bytes).await
    }
}

#[test]
fn an_engines_transport_has_bounded_bytes_in_flight() {
    for serializer in [Serializer::Packed, Serializer::ArrowIpc] {
        let rig = Rig::new(by_key(&numbered(0..0), 1).with_serializer(serializer), 2, None);
        rig.write_all(&[vec![numbered(0..20_000)], vec![numbered(20_000..40_000)]]);
        let slow =
            Arc::new(Slow { inner: rig.manager.block_resolver(), in_flight: 0.into(), peak: 0.into() });
        let reader = BlockStoreShuffleReader::new(
            &rig.shuffle,
            rig.everything(),
            &rig.task,
            rig.manager.index_resolver(),
        );
        let batches = reader.unwrap().with_resolver(slow.clone()).with_bytes_in_flight(32 << 10).read();
        assert_eq!(lines(&block_on(batches.try_collect::<Vec<_>>()).unwrap()), lines(&[numbered(0..40_000)]));
        assert!((8 << 10..=32 << 10).contains(&slow.peak.load(Ordering::SeqCst)), "{slow:?}");
    }
}

#[test]
fn managers_that_share_a_folder_read_each_others_maps() {
    let folder = TempDir::new().unwrap();
    let [writing, reading] = [(); 2].map(|()| {
        let manager = SortShuffleManager::new(
            ShuffleConfig::default().with_storage(ShuffleStorage::SharedFolder(folder.path().into())),
        )
        .unwrap();
        let shuffle = manager.register_shuffle(ShuffleId(7), 1, by_key(&numbered(0..0), 5)).unwrap();
        Rig { manager, shuffle, task: Stingy::task(0.0, 0), scratch: TempDir::new().unwrap() }
    });
    writing.write(0, [numbered(100..200)]).unwrap();
    drop(writing);
    assert_eq!(sorted(lines(&reading.read_each().concat())), lines(&[numbered(100..200)]));
    assert!(block_on(reading.manager.unregister_shuffle(ShuffleId(7))).unwrap());
    assert_eq!(files_in(folder.path()), [""; 0]);
}

#[test]
fn scratch_folders_share_the_load_and_lose_what_dead_processes_left() {
    let (a, b) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    for name in ["overhand-scratch-0123456789abcdef", "overhand-scratch-of-the-user"] {
        fs::create_dir(a.path().join(name)).unwrap();
        fs::write(a.path().join(name).join("file"), "").unwrap();
    }
    let config = ShuffleConfig::default().with_scratch([a.path(), b.path()]);
    let manager = SortShuffleManager::new(config.clone()).unwrap();
    assert_eq!(files_in(a.path()), ["overhand-scratch-of-the-user/file"]);

    let shuffle = manager.register_shuffle(ShuffleId(0), 4, by_key(&numbered(0..0), 2)).unwrap();
    let rig = Rig { manager, shuffle, task: Stingy::task(0.0, 0), scratch: TempDir::new().unwrap() };
    rig.write_all(&vec![vec![numbered(0..9)]; 4]);
    drop(SortShuffleManager::new(config).unwrap());
    assert_eq!((files_in(a.path()).len(), files_in(b.path()).len()), (5, 4), "a live manager's files stay");
    drop(rig);
    assert_eq!((fs::read_dir(a.path()).unwrap().count(), fs::read_dir(b.path()).unwrap().count()), (1, 0));
}
