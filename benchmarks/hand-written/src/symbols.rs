//! The FSST coder, against `fsst-rs`. Both use the same symbols, which that crate chooses.

use overhand_sdk::arrow::array::{AsArray, RecordBatch};
use overhand_shuffle_core::internal::packed::fsst as ours;

use crate::{Result, race};

const BLOCK_BYTES: usize = 32 << 10;
const TEXT_BYTES: usize = 256 << 20;

pub(crate) fn compare(lineitem: &[RecordBatch]) -> Result {
    let columns = lineitem.iter().filter_map(|batch| batch.column_by_name("l_comment"));
    let comments: String = columns.flat_map(|column| column.as_string_view().iter().flatten()).collect();
    compare_on("TPC-H's comments", comments.as_bytes())?;
    let mut manual = Vec::new();
    for page in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs"))? {
        let page = page?.path();
        if page.extension().is_some_and(|extension| extension == "md") {
            manual.extend(std::fs::read(page)?);
        }
    }
    compare_on("the manual", &manual)
}

fn compare_on(name: &str, text: &[u8]) -> Result {
    let blocks: Vec<&[u8]> = text.chunks(BLOCK_BYTES).cycle().take(TEXT_BYTES / BLOCK_BYTES).collect();
    let samples: Vec<&[u8]> = text.chunks(256).step_by(text.len() / (64 << 10) + 1).collect();
    let mut encoder = ours::Encoder::train(samples.clone()).ok_or("no symbols were found")?;
    let compressor = fsst::Compressor::train(&samples);
    let decompressor = compressor.decompressor();
    let (mut coded, mut decoded) = (Vec::new(), Vec::new());
    let our_round_trip = || {
        let mut bytes = 0;
        for block in &blocks {
            coded.clear();
            decoded.clear();
            encoder.compress(block, &mut coded);
            ours::decompress(&coded, block.len(), &mut decoded)?;
            assert_eq!(decoded, *block);
            bytes += coded.len();
        }
        Ok(bytes)
    };
    race(&format!("FSST there and back, {name}"), our_round_trip, || {
        let mut bytes = 0;
        for block in &blocks {
            let coded = compressor.compress(block);
            assert_eq!(decompressor.decompress(&coded), *block);
            bytes += coded.len();
        }
        Ok(bytes)
    })
}
