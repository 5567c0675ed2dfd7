//! One column chunk, read forwards. Pages without a wanted row are not even fetched.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use overhand_sdk::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt32Array};
use overhand_sdk::arrow::compute::{concat, take};
use overhand_sdk::arrow::datatypes::{DataType, UInt32Type};
use overhand_sdk::{Error, Result};
use parquet::basic::Encoding;
use parquet::column::page::{Page, PageReader};
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use super::page::{DataPage, Values};
use super::plain::{Layout, Picks, Plain, spread};
use super::rows::Rows;
use super::short_texts::ShortTexts;
use crate::damage::damaged;
use crate::parquet::meter::Metered;
use crate::parquet::read_error;

/// Some rows of a column.
#[derive(Clone)]
pub(super) enum Decoded {
    /// Positions in its dictionary.
    Codes(UInt32Array),
    Values(ArrayRef),
}

impl Decoded {
    fn array(&self) -> &dyn Array {
        match self {
            Self::Codes(codes) => codes,
            Self::Values(values) => values,
        }
    }

    fn with(&self, array: ArrayRef) -> Self {
        match self {
            Self::Codes(_) => Self::Codes(array.as_primitive::<UInt32Type>().clone()),
            Self::Values(_) => Self::Values(array),
        }
    }

    pub(super) fn only(&self, kept: &UInt32Array) -> Result<Self> {
        Ok(self.with(take(self.array(), kept, None)?))
    }

    pub(super) fn take_first(&mut self, count: usize) -> Self {
        let first = self.with(self.array().slice(0, count));
        *self = self.with(self.array().slice(count, self.array().len() - count));
        first
    }
}

pub(super) struct Column {
    pages: SerializedPageReader<Metered>,
    layout: Layout,
    data_type: DataType,
    is_optional: bool,
    rows: u32,
    dictionary: Option<Plain>,
    dictionary_len: u32,
    /// The dictionary as an array. Numbers are looked up without it.
    entries: OnceCell<ArrayRef>,
    short_texts: OnceCell<Option<ShortTexts>>,
    page: Option<DataPage>,
    page_rows: Range<u32>,
}

fn page_error(error: ParquetError) -> Error {
    read_error(error.into())
}

fn wrong_count() -> Error {
    damaged("it holds another number of rows than its footer says")
}

impl Column {
    pub(super) fn can_read(chunk: &ColumnChunkMetaData, data_type: &DataType) -> bool {
        let column = chunk.column_descr();
        // Old writers name it for the repetition levels that a flat column does not have.
        #[expect(deprecated)]
        let mut encodings = chunk.encodings().filter(|own| *own != Encoding::BIT_PACKED);
        Layout::of(column, data_type)
            .is_some_and(|layout| encodings.all(|own| DataPage::can_read(own, layout)))
            && column.max_rep_level() == 0
            && column.max_def_level() <= 1
    }

    pub(super) fn new(meter: &Metered, chunk: &ColumnChunkMetaData, data_type: &DataType) -> Result<Self> {
        let (column, rows) = (chunk.column_descr(), chunk.num_values() as u32);
        let layout = Layout::of(column, data_type).ok_or_else(left_to_crate)?;
        let truths =
            (layout == Layout::Bit).then(|| Arc::new(BooleanArray::from(vec![false, true])) as ArrayRef);
        Ok(Self {
            pages: SerializedPageReader::new(Arc::new(meter.clone()), chunk, rows as usize, None)
                .map_err(page_error)?,
            layout,
            data_type: data_type.clone(),
            is_optional: column.max_def_level() > 0,
            rows,
            dictionary: None,
            dictionary_len: truths.as_ref().map_or(0, |truths| truths.len() as u32),
            entries: truths.map(OnceCell::from).unwrap_or_default(),
            short_texts: OnceCell::new(),
            page: None,
            page_rows: 0..0,
        })
    }

    /// `rows` must lie after those that have been read, and there must be some.
    pub(super) fn read(&mut self, rows: &Rows) -> Result<Decoded> {
        let (mut pieces, mut rest) = (Vec::new(), rows.clone());
        while let Some(first) = rest.first() {
            self.go_to(first)?;
            let own;
            (own, rest) = rest.split_at(rest.count_before(self.page_rows.end));
            pieces.push(self.read_in_page(own.counted_from(self.page_rows.start))?);
        }
        if pieces.iter().any(|piece| matches!(piece, Decoded::Values(_))) {
            let values = pieces.into_iter().map(|piece| self.values(piece).map(Decoded::Values));
            pieces = values.collect::<Result<_>>()?;
        }
        let all = concat(&Vec::from_iter(pieces.iter().map(Decoded::array)))?;
        Ok(pieces[0].with(all))
    }

    fn read_in_page(&mut self, rows: Rows) -> Result<Decoded> {
        let page = self.page.as_mut().ok_or_else(wrong_count)?;
        let (wanted, nulls) = page.locate(rows);
        match &mut page.values {
            Values::Codes(runs) => {
                let codes = runs.read(&wanted)?;
                if codes.iter().fold(false, |is_beyond, code| is_beyond | (*code >= self.dictionary_len)) {
                    return Err(damaged("a value is not in its dictionary"));
                }
                Ok(Decoded::Codes(UInt32Array::new(spread(codes, nulls.as_ref()).into(), nulls)))
            }
            Values::Plain(plain) => {
                let picks = match &wanted {
                    Rows::All(range) => Picks::Range(range.clone()),
                    Rows::Only(list) => Picks::List(list),
                };
                plain.array(&picks, nulls, &self.data_type).map(Decoded::Values)
            }
        }
    }

    /// Loads the page that has `row`.
    fn go_to(&mut self, row: u32) -> Result<()> {
        while self.page_rows.end <= row {
            let next = self.pages.peek_next_page().map_err(page_error)?.ok_or_else(wrong_count)?;
            let (start, rows) =
                (self.page_rows.end, if next.is_dict { 0 } else { next.num_levels.unwrap_or(0) });
            let end = u32::try_from(rows).ok().and_then(|rows| start.checked_add(rows));
            (self.page, self.page_rows) =
                (None, start..end.filter(|end| *end <= self.rows).ok_or_else(wrong_count)?);
            if !next.is_dict && self.page_rows.end <= row {
                self.pages.skip_next_page().map_err(page_error)?;
                continue;
            }
            match self.pages.get_next_page().map_err(page_error)?.ok_or_else(wrong_count)? {
                Page::DictionaryPage { .. } if self.dictionary_len > 0 => {
                    return Err(damaged("a column has two dictionaries"));
                }
                Page::DictionaryPage { buf, num_values, .. } => {
                    self.dictionary = Some(Plain::new(self.layout, buf.into(), num_values as usize)?);
                    self.dictionary_len = num_values;
                }
                page => {
                    let page = DataPage::new(&page, self.layout, self.is_optional)?;
                    self.page = Some(page.ok_or_else(left_to_crate)?);
                }
            }
            if self.page_rows.end == self.rows {
                self.check_end()?;
            }
        }
        Ok(())
    }

    fn check_end(&mut self) -> Result<()> {
        while let Some(next) = self.pages.peek_next_page().map_err(page_error)? {
            if next.num_levels != Some(0) {
                return Err(wrong_count());
            }
            self.pages.skip_next_page().map_err(page_error)?;
        }
        Ok(())
    }

    pub(super) fn dictionary_len(&self) -> usize {
        self.dictionary_len as usize
    }

    pub(super) fn entries(&self) -> Result<&ArrayRef> {
        if let Some(entries) = self.entries.get() {
            return Ok(entries);
        }
        let dictionary =
            self.dictionary.as_ref().ok_or_else(|| damaged("a column has lost its dictionary"))?;
        let entries = dictionary.array(&Picks::Range(0..self.dictionary_len), None, &self.data_type)?;
        Ok(self.entries.get_or_init(|| entries))
    }

    pub(super) fn values(&self, decoded: Decoded) -> Result<ArrayRef> {
        match (decoded, &self.dictionary) {
            (Decoded::Values(values), _) => Ok(values),
            (Decoded::Codes(codes), Some(dictionary)) if self.layout != Layout::Text => {
                dictionary.look_up(codes.values(), codes.nulls().cloned(), &self.data_type)
            }
            (Decoded::Codes(codes), _) => {
                let entries = self.entries()?;
                match self.short_texts.get_or_init(|| ShortTexts::of(entries)) {
                    Some(short) if codes.null_count() == 0 => short.look_up(codes.values()),
                    _ => Ok(take(entries, &codes, None)?),
                }
            }
        }
    }
}

/// The caller knows it by its kind, and has the crate read on.
fn left_to_crate() -> Error {
    Error::unsupported("a page is of an unusual kind")
}
