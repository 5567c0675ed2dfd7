//! The Parquet encoder, against `ArrowWriter`. Both write Snappy, with statistics, into memory.

use overhand_connectors::{FileFormat, Parquet};
use overhand_sdk::Options;
use overhand_sdk::arrow::array::RecordBatch;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use crate::{Result, race};

pub(crate) fn compare(batches: &[RecordBatch]) -> Result {
    let schema = batches[0].schema();
    let ours = || {
        let (mut encoder, mut bytes) = (Parquet::default().encoder(&Options::default(), &schema)?, 0);
        for batch in batches {
            bytes += encoder.encode(batch)?.len();
            while let Some(more) = encoder.drain(false)? {
                bytes += more.len();
            }
        }
        Ok(bytes + encoder.finish()?.len())
    };
    for (name, has_dictionaries) in [("", true), (", its dictionaries off", false)] {
        race(&format!("Parquet encoder{name}"), ours, || {
            let properties = WriterProperties::builder()
                .set_compression(Compression::SNAPPY)
                .set_dictionary_enabled(has_dictionaries);
            let mut writer = ArrowWriter::try_new(std::io::sink(), schema.clone(), Some(properties.build()))?;
            batches.iter().try_for_each(|batch| writer.write(batch))?;
            writer.finish()?;
            Ok(writer.bytes_written())
        })?;
    }
    Ok(())
}
