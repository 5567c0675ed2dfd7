//! Blocks whose checksums hold, so that the decoders see every byte.
#![no_main]

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use overhand_fuzz::{drain, edited, sample_columns, shuffled, task};
use overhand_shuffle::bytes::Bytes;
use overhand_shuffle::*;

const HEADER: usize = 16;

struct Samples {
    manager: SortShuffleManager,
    /// Each with the bytes of its one partition.
    shuffles: Vec<(ShuffleHandle, Bytes)>,
}

static SAMPLES: LazyLock<Result<Samples>> = LazyLock::new(|| {
    let manager = SortShuffleManager::new(ShuffleConfig::default())?;
    let mut shuffles = Vec::new();
    for column in sample_columns()? {
        for (serializer, rows) in [(Serializer::Packed, 300), (Serializer::ArrowIpc, 10)] {
            let shuffle = shuffled(&manager, shuffles.len() as u32, column.slice(0, rows), 1, serializer)?;
            let bytes = std::fs::read(manager.index_resolver().data_file(shuffle.id(), MapId(0)))?;
            shuffles.push((shuffle, bytes.into()));
        }
    }
    Ok(Samples { manager, shuffles })
});

#[derive(Debug)]
struct Served(Bytes);

#[async_trait]
impl ShuffleBlockResolver for Served {
    async fn locate(&self, _: &ShuffleHandle, _: MapId, _: Range<PartitionId>) -> Result<Range<u64>> {
        Ok(0..self.0.len() as u64)
    }

    async fn fetch(&self, _: &ShuffleHandle, _: MapId, bytes: Range<u64>) -> Result<Bytes> {
        Ok(self.0.slice(bytes.start as usize..bytes.end as usize))
    }
}

/// Mends the checksum of each frame, as far as frames can be told apart.
fn reseal(mut rest: &mut [u8], serializer: Serializer) -> Option<()> {
    loop {
        let word = |at: usize| Some(u32::from_le_bytes(*rest.get(at..)?.first_chunk()?) as usize);
        let header = if serializer == Serializer::Packed { 0 } else { (word(4)? + 8).checked_sub(HEADER)? };
        let (len, frame) = (header + HEADER + word(header + 4)?, rest);
        let frame = frame.split_at_mut_checked(len)?;
        let sum = crc32fast::hash(&[&frame.0[..header], &frame.0[header + 4..]].concat());
        frame.0[header..header + 4].copy_from_slice(&sum.to_le_bytes());
        rest = frame.1;
    }
}

fn read(samples: &Samples, input: &[u8]) -> Result<()> {
    let [sample, low, high, rest @ ..] = input else { return Ok(()) };
    let (shuffle, original) = &samples.shuffles[usize::from(sample / 2) % samples.shuffles.len()];
    let serializer = shuffle.dependency().serializer;
    let mut bytes = match (serializer, sample % 2) {
        (Serializer::Packed, 0) => {
            let header = [0, rest.len() as u32, 0, u16::from_le_bytes([*low, *high]).into()];
            [header.map(u32::to_le_bytes).as_flattened(), rest].concat()
        }
        _ => edited(original, rest),
    };
    reseal(&mut bytes, serializer);
    let (len, local) = (bytes.len(), samples.manager.index_resolver());
    let reader = BlockStoreShuffleReader::new(shuffle, PartitionId(0).into(), &task()?, local)?;
    drain(reader.with_resolver(Arc::new(Served(bytes.into()))).read(), len);
    Ok(())
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    assert!(SAMPLES.as_ref().is_ok_and(|samples| read(samples, input).is_ok()));
});
