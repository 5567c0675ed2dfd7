//! Damage, cancellation and misuse: a clear error, and no files left.

use std::fs;

use overhand_shuffle::arrow::array::Int32Array;

use super::*;
use crate::support::{fails, lines};

fn block_of(error: &Error) -> (ShuffleId, MapId, PartitionId, BlockFault) {
    assert_eq!(error.kind(), ErrorKind::FetchFailed, "{error}");
    let block = error.cause_as::<BlockError>().unwrap();
    (block.shuffle, block.map, block.partition, block.fault)
}

#[test]
fn a_flipped_bit_anywhere_in_the_data_names_its_block() {
    for serializer in [Serializer::Packed, Serializer::ArrowIpc] {
        let rig = Rig::new(by_key(&numbered(0..0), 3).with_serializer(serializer), 2, None);
        rig.write(0, [numbered(0..9)]).unwrap();
        let status = rig.write(1, [numbered(9..20)]).unwrap();
        let owners = status.partitions().flat_map(|size| vec![size.partition; size.bytes as usize]);
        let clean = fs::read(rig.data_file(1)).unwrap();
        for (at, partition) in owners.enumerate() {
            let mut damaged = clean.clone();
            damaged[at] ^= 1 << (at % 8);
            fs::write(rig.data_file(1), damaged).unwrap();
            let error =
                fails(rig.read(rig.everything()), &["shuffle 7, map 1, partition", "run map 1 again"]);
            assert_eq!(
                block_of(&error),
                (ShuffleId(7), MapId(1), partition, BlockFault::Damaged),
                "byte {at}"
            );
        }
        fs::write(rig.data_file(1), clean).unwrap();
        assert_eq!(lines(&rig.read(rig.everything()).unwrap()).len(), 20, "mended bytes are read afresh");
    }
}

#[test]
fn a_damaged_index_never_loses_rows_in_silence() {
    type Damage = Box<dyn Fn(&mut Vec<u8>)>;
    let entries = 5;
    let flips = (0..entries * 64)
        .map(|bit| Box::new(move |index: &mut Vec<u8>| index[bit / 8] ^= 1 << (bit % 8)) as Damage);
    let others: [Damage; 4] = [
        Box::new(|index| index.fill(0)),
        Box::new(|index| index.truncate(8)),
        Box::new(|index| index.copy_within(8..16, 16)),
        Box::new(|index| index.copy_within(24..32, 16)),
    ];
    for damage in flips.chain(others) {
        let rig = Rig::new(by_key(&numbered(0..0), 4), 1, None);
        rig.write(0, [numbered(0..40)]).unwrap();
        let mut index = fs::read(rig.index_file(0)).unwrap();
        damage(&mut index);
        fs::write(rig.index_file(0), index).unwrap();
        for partition in (0..4).map(PartitionId) {
            assert_eq!(block_of(&rig.read(partition).unwrap_err()).3, BlockFault::Damaged);
        }
    }
}

#[test]
fn a_missing_or_cut_output_names_its_block_and_a_rerun_cures_it() {
    let cut =
        |rig: &Rig| fs::File::options().write(true).open(rig.data_file(1)).unwrap().set_len(10).unwrap();
    type Harm = fn(&Rig);
    let harms: [(Harm, _); 3] = [
        (|rig| fs::remove_file(rig.data_file(1)).unwrap(), BlockFault::Missing),
        (|rig| fs::remove_file(rig.index_file(1)).unwrap(), BlockFault::Missing),
        (cut, BlockFault::Damaged),
    ];
    for (harm, fault) in harms {
        let rig = Rig::new(by_key(&numbered(0..0), 4), 2, None);
        rig.write(0, [numbered(0..40)]).unwrap();
        let not_yet_written = rig.read(PartitionId(2)).unwrap_err();
        assert_eq!(block_of(&not_yet_written), (ShuffleId(7), MapId(1), PartitionId(2), BlockFault::Missing));

        rig.write(1, [numbered(40..80)]).unwrap();
        harm(&rig);
        assert_eq!(
            block_of(&rig.read(PartitionId(3)).unwrap_err()),
            (ShuffleId(7), MapId(1), PartitionId(3), fault)
        );
        rig.write(1, [numbered(40..80)]).unwrap();
        assert_eq!(lines(&rig.read_each().concat()).len(), 80);
    }
}

#[test]
fn unregistering_dropping_cancelling_or_failing_leaves_no_files() {
    for writer in WRITERS {
        let rig = Rig::new(by_key(&numbered(0..0), 4), 1, Some(writer)).with_task(Stingy::task(1.0, 0));
        let started = |task: &TaskContext| {
            let mut writer = rig.manager.writer(&rig.shuffle, MapId(0), task).unwrap();
            block_on(writer.write(&numbered(0..50))).unwrap();
            assert!(task.metrics().write.spills.count > 0);
            writer
        };
        drop(started(&rig.task));

        let task = Stingy::task(1.0, 0);
        let cancelled = started(&task);
        task.cancel();
        assert_eq!(block_on(cancelled.finish()).unwrap_err().kind(), ErrorKind::Cancelled);

        let mut failed = started(&rig.task);
        fails(
            block_on(failed.write(&batch!("key" => Int32Array::from(vec![1])))),
            &["(key INT)", "(key BIGINT, text TEXT)"],
        );
        fails(block_on(failed.finish()), &["failed before"]);
        assert_eq!(rig.files(), [""; 0]);

        let late = started(&rig.task);
        rig.write(0, [numbered(0..50)]).unwrap();
        assert!(block_on(rig.manager.unregister_shuffle(ShuffleId(7))).unwrap());
        fails(block_on(late.finish()), &["not registered"]);
        assert_eq!(rig.files(), [""; 0]);

        block_on(rig.manager.stop()).unwrap();
        assert_eq!(fs::read_dir(rig.scratch.path()).unwrap().count(), 0);
        fails(rig.manager.register_shuffle(ShuffleId(1), 1, by_key(&numbered(0..0), 1)), &["stopped"]);
    }
}

#[test]
fn a_cancelled_reader_stops() {
    let rig = Rig::new(by_key(&numbered(0..0), 1).with_key_ordering(["key"]), 1, None);
    rig.write(0, [numbered(0..20_000)]).unwrap();
    let mut batches = rig.stream(PartitionId(0)).unwrap();
    block_on(batches.try_next()).unwrap();
    rig.task.cancel();
    assert_eq!(block_on(batches.try_next()).unwrap_err().kind(), ErrorKind::Cancelled);
}

#[test]
fn a_wrong_dependency_is_refused_when_it_is_registered() {
    let (rows, counted) = (numbered(0..0), Aggregation::new(["text"], [count_rows()]));
    let rig = Rig::new(by_key(&rows, 1), 1, Some(HandleKind::Serialized));
    let register = |id, dependency| rig.manager.register_shuffle(ShuffleId(id), 1, dependency);
    let with = |partitioner: Arc<dyn Partitioner>| ShuffleDependency::new(rows.schema(), partitioner);
    fails(register(7, by_key(&rows, 1)), &["already registered"]);
    fails(register(0, by_key(&rows, 0)), &["at least one partition"]);
    fails(register(0, with(Arc::new(HashPartitioner::new(["kye"], 2)))), &["did you mean `key`"]);
    fails(register(0, by_key(&rows, 2).with_key_ordering(["txet"])), &["did you mean `text`"]);
    fails(register(0, by_key(&rows, 2).with_aggregator(counted.clone())), &["spread a group"]);
    fails(
        register(0, with(Arc::new(RoundRobinPartitioner::new(2))).with_aggregator(counted)),
        &["spread a group"],
    );
    fails(
        register(0, by_key(&rows, 2).with_serializer(Serializer::ArrowIpc)),
        &["cannot force", "not relocatable"],
    );
    fails(rig.manager.writer(&rig.shuffle, MapId(1), &rig.task), &["no map 1"]);
    fails(MemoryBudget::new(1000), &["too small", "1MiB"]);
}
