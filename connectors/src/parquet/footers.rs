//! Reading footers, and keeping them for the scans of one table.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use overhand_sdk::arrow::datatypes::TimeUnit;
use overhand_sdk::{Error, ErrorKind, Result};
use parquet::DecodeResult;
use parquet::arrow::arrow_reader::ArrowReaderMetadata;
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{
    FooterTail, PageIndexPolicy, ParquetMetaData, ParquetMetaDataPushDecoder, ParquetMetaDataReader,
};

use super::{guarded, parquet_error, repair, types};
use crate::StoredFile;
use crate::files::Version;
use crate::sync::lock;

/// Most footers are within this, and then take one request.
const FOOTER_GUESS: u64 = 64 << 10;

pub(super) async fn read_footer(file: &StoredFile, page_index: PageIndexPolicy) -> Result<ParquetMetaData> {
    let decoder = ParquetMetaDataPushDecoder::try_new(file.size())
        .map_err(|error| not_parquet(parquet_error(error)))?;
    let tail = Range { start: file.size().saturating_sub(FOOTER_GUESS), end: file.size() };
    decode(file, decoder.with_page_index_policy(page_index), vec![tail]).await
}

/// The footer of a file that anyone may have written, without its page index.
async fn read_foreign_footer(file: &StoredFile) -> Result<ParquetMetaData> {
    let footer = match read_footer(file, PageIndexPolicy::Skip).await {
        Err(error) if error.kind() == ErrorKind::InvalidData => {
            without_foreign_fields(file).await.ok_or(error)?
        }
        footer => footer?,
    };
    repair::with_sound_numbers(footer).map_err(parquet_error)
}

async fn without_foreign_fields(file: &StoredFile) -> Option<ParquetMetaData> {
    let end = file.size().checked_sub(FOOTER_SIZE as u64)?;
    let tail = FooterTail::try_from(&*file.read(end..file.size()).await.ok()?).ok()?;
    let mut thrift = Vec::from(file.read(end.checked_sub(tail.metadata_length() as u64)?..end).await.ok()?);
    repair::hide_foreign_fields(&mut thrift)?;
    guarded(|| ParquetMetaDataReader::decode_metadata(&thrift).map_err(parquet_error)).ok()
}

fn not_parquet(error: Error) -> Error {
    error.at("this is not a Parquet file, or is cut off").with_hint("check the file, or name its real format")
}

async fn decode(
    file: &StoredFile,
    mut decoder: ParquetMetaDataPushDecoder,
    mut wanted: Vec<Range<u64>>,
) -> Result<ParquetMetaData> {
    loop {
        for range in wanted {
            decoder.push_range(range.clone(), file.read(range).await?).map_err(parquet_error)?;
        }
        wanted = match guarded(|| decoder.try_decode().map_err(parquet_error)).map_err(not_parquet)? {
            DecodeResult::Data(metadata) => return Ok(metadata),
            DecodeResult::NeedsData(ranges) => ranges,
            DecodeResult::Finished => return Err(Error::invalid_data("it has no Parquet footer")),
        };
    }
}

pub(super) struct Footers {
    int96_unit: TimeUnit,
    known: Mutex<HashMap<(String, Version), Footer>>,
}

#[derive(Clone)]
struct Footer {
    plain: ArrowReaderMetadata,
    /// Read only once a filter could use it.
    with_page_index: Option<ArrowReaderMetadata>,
}

impl Footers {
    pub(super) fn new(int96_unit: TimeUnit) -> Self {
        Self { int96_unit, known: Mutex::default() }
    }

    fn known(&self) -> MutexGuard<'_, HashMap<(String, Version), Footer>> {
        lock(&self.known)
    }

    pub(super) async fn of(&self, file: &StoredFile, with_page_index: bool) -> Result<ArrowReaderMetadata> {
        let key = (file.name().to_owned(), file.version().clone());
        let typed = |footer| guarded(|| types::typed(footer, self.int96_unit));
        let known = self.known().get(&key).cloned();
        let mut footer = match known {
            Some(footer) => footer,
            None => Footer { plain: typed(read_foreign_footer(file).await?)?, with_page_index: None },
        };
        if with_page_index && footer.with_page_index.is_none() {
            let metadata = Arc::unwrap_or_clone(footer.plain.metadata().clone());
            let decoder = ParquetMetaDataPushDecoder::try_new_with_metadata(file.size(), metadata)
                .map_err(parquet_error)?;
            let decoder = decoder.with_page_index_policy(PageIndexPolicy::Optional);
            footer.with_page_index = Some(typed(decode(file, decoder, Vec::new()).await?)?);
        }
        self.known().insert(key, footer.clone());
        Ok(footer.with_page_index.filter(|_| with_page_index).unwrap_or(footer.plain))
    }
}
