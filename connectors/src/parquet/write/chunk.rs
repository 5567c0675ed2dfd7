//! One flat column of a row group: its pages, their index, and its metadata.

use overhand_sdk::arrow::array::{Array, ArrayRef, BooleanArray};
use overhand_sdk::arrow::compute::filter;
use overhand_sdk::arrow::datatypes::DataType;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, ColumnIndexBuilder, OffsetIndexBuilder};
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, SerializedRowGroupWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::bits::write_levels;
use super::codec::Codec;
use super::dictionary::Dictionary;
use super::output::Output;
use super::queue::{ByteQueue, ReadOnce};
use super::settings::Settings;
use super::{numbers, strings};

const MAX_PAGE_TEXT: usize = 1 << 20;
/// A page's header and its entries in the index, about.
const PAGE_OVERHEAD: usize = 256;

/// Encodes the values of one physical type.
pub(super) trait Values: Send {
    /// The bytes of all strings in `array`. `None` for numbers.
    fn text_bytes(&self, _array: &dyn Array) -> Option<usize> {
        None
    }

    /// Appends `values`, which has no nulls, to a page.
    fn write(
        &mut self,
        values: &dyn Array,
        dictionary: &mut Dictionary,
        page: &mut Vec<u8>,
    ) -> Result<Written>;

    /// What it holds beside the dictionary.
    fn memory(&self) -> usize;

    /// Of all pages.
    fn statistics(&self, nulls: u64) -> Statistics;
}

pub(super) struct Written {
    pub(super) encoding: Encoding,
    /// No value is below the first or above the second. NaN is left out.
    pub(super) bounds: Option<(Vec<u8>, Vec<u8>)>,
}

pub(super) struct FlatChunk {
    column: ColumnDescPtr,
    compression: Compression,
    values: Box<dyn Values>,
    dictionary: Dictionary,
    pages: Vec<CompressedPage>,
    page_bytes: usize,
    bounds_index: ColumnIndexBuilder,
    offset_index: OffsetIndexBuilder,
    nulls: usize,
    text_bytes: Option<i64>,
}

impl FlatChunk {
    /// `None` for a type that is left to the `parquet` crate.
    pub(super) fn new(data_type: &DataType, column: ColumnDescPtr, settings: Settings) -> Option<Self> {
        let values = numbers::values_for(data_type, column.physical_type(), settings)
            .or_else(|| strings::values_for(data_type, settings))?;
        Some(Self {
            compression: settings.compression,
            values,
            dictionary: Dictionary::default(),
            pages: Vec::new(),
            page_bytes: 0,
            bounds_index: ColumnIndexBuilder::new(column.physical_type()),
            offset_index: OffsetIndexBuilder::new(),
            nulls: 0,
            text_bytes: None,
            column,
        })
    }

    pub(super) fn memory(&self) -> usize {
        self.page_bytes + self.pages.len() * PAGE_OVERHEAD + self.dictionary.memory() + self.values.memory()
    }

    pub(super) fn write(&mut self, array: &ArrayRef, codec: &mut Codec) -> Result<()> {
        let (rows, nulls) = (array.len(), array.null_count());
        if rows > 1 && self.values.text_bytes(array).is_some_and(|bytes| bytes > MAX_PAGE_TEXT) {
            self.write(&array.slice(0, rows / 2), codec)?;
            return self.write(&array.slice(rows / 2, rows - rows / 2), codec);
        }
        let values = match array.nulls().filter(|_| nulls > 0) {
            Some(valid) => filter(array, &BooleanArray::new(valid.inner().clone(), None))?,
            None => array.clone(),
        };
        let text_bytes = self.values.text_bytes(&values);
        let mut page = Vec::with_capacity(rows * size_of::<u64>() + text_bytes.unwrap_or(0));
        if self.column.max_def_level() > 0 {
            write_levels(rows, array.nulls(), &mut page);
        }
        let Written { encoding, bounds } = self.values.write(&values, &mut self.dictionary, &mut page)?;
        match bounds {
            Some((min, max)) => self.bounds_index.append(false, min, max, nulls as i64),
            None if nulls == rows => self.bounds_index.append(true, Vec::new(), Vec::new(), nulls as i64),
            None => self.bounds_index.to_invalid(),
        }
        let text_bytes = text_bytes.map(|bytes| bytes as i64);
        self.offset_index.append_row_count(rows as i64);
        self.offset_index.append_unencoded_byte_array_data_bytes(text_bytes);
        self.text_bytes = text_bytes.map(|bytes| bytes + self.text_bytes.unwrap_or(0));
        self.nulls += nulls;

        let buf = codec.compress(&page)?;
        self.page_bytes += buf.len();
        let (def_level_encoding, rep_level_encoding) = (Encoding::RLE, Encoding::RLE);
        let data = Page::DataPage {
            buf,
            num_values: rows as u32,
            encoding,
            def_level_encoding,
            rep_level_encoding,
            statistics: None,
        };
        self.pages.push(CompressedPage::new(data, page.len()));
        Ok(())
    }

    pub(super) fn append_to(
        mut self,
        group: &mut SerializedRowGroupWriter<Output>,
        codec: &mut Codec,
    ) -> Result<()> {
        let mut bytes = TrackedWrite::new(ByteQueue::expecting(self.memory()));
        let mut writer = SerializedPageWriter::new(&mut bytes);
        let mut encodings: Vec<_> =
            self.pages.iter().map(CompressedPage::encoding).chain([Encoding::RLE]).collect();
        let (mut data_start, mut uncompressed_bytes, mut rows) = (0, 0, 0);
        if let Some((count, entries)) = self.dictionary.page() {
            let (buf, encoding) = (codec.compress(entries)?, Encoding::PLAIN);
            let page = Page::DictionaryPage { buf, num_values: count as u32, encoding, is_sorted: false };
            let written = writer.write_page(CompressedPage::new(page, entries.len()))?;
            (data_start, uncompressed_bytes) = (written.bytes_written as i64, written.uncompressed_size);
            encodings.push(encoding);
        }
        for page in self.pages {
            let written = writer.write_page(page)?;
            self.offset_index.append_offset_and_size(written.offset as i64, written.compressed_size as i32);
            uncompressed_bytes += written.uncompressed_size;
            rows += u64::from(written.num_values);
        }
        let bytes = bytes.into_inner()?;
        let metadata = ColumnChunkMetaData::builder(self.column)
            .set_compression(self.compression)
            .set_encodings(encodings)
            .set_num_values(rows as i64)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(uncompressed_bytes as i64)
            .set_dictionary_page_offset((data_start > 0).then_some(0))
            .set_data_page_offset(data_start)
            .set_statistics(self.values.statistics(self.nulls as u64))
            .set_unencoded_byte_array_data_bytes(self.text_bytes);
        let closed = ColumnCloseResult {
            bytes_written: bytes.len() as u64,
            rows_written: rows,
            metadata: metadata.build()?,
            bloom_filter: None,
            column_index: self.bounds_index.valid().then(|| self.bounds_index.build()).transpose()?,
            offset_index: Some(self.offset_index.build()),
        };
        group.append_column(&ReadOnce(bytes.into()), closed)
    }
}
