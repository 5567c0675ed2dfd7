//! Footers that stray from the format in ways that other readers forgive.

use parquet::errors::Result;
use parquet::file::metadata::{FileMetaData, ParquetMetaData, RowGroupMetaData};

/// Old writers left the file's row count at zero, for which the crate reads no rows. Some give the
/// offset 0 for a dictionary page that is not there.
pub(super) fn with_sound_numbers(footer: ParquetMetaData) -> Result<ParquetMetaData> {
    let rows = footer.row_groups().iter().map(RowGroupMetaData::num_rows).fold(0, i64::saturating_add);
    let file = footer.file_metadata();
    let file = FileMetaData::new(
        file.version(),
        rows,
        file.created_by().map(String::from),
        file.key_value_metadata().cloned(),
        file.schema_descr_ptr(),
        file.column_orders().cloned(),
    );
    let mut groups = footer.into_builder().take_row_groups();
    let chunks = groups.iter_mut().flat_map(RowGroupMetaData::columns_mut);
    for chunk in chunks.filter(|chunk| chunk.dictionary_page_offset() == Some(0)) {
        *chunk = chunk.clone().into_builder().set_dictionary_page_offset(None).build()?;
    }
    Ok(ParquetMetaData::new(file, groups))
}

/// The ids of the fields that lead from a footer to a chunk's `bloom_filter_length`.
const BLOOM_FILTER_LENGTH: [u64; 4] = [4, 1, 3, 15];
const MOST_DEPTH: usize = 16;

/// The types of Thrift's compact protocol.
mod wire {
    pub(super) const TRUE: u8 = 1;
    pub(super) const FALSE: u8 = 2;
    pub(super) const BYTE: u8 = 3;
    pub(super) const I16: u8 = 4;
    pub(super) const I32: u8 = 5;
    pub(super) const I64: u8 = 6;
    pub(super) const DOUBLE: u8 = 7;
    pub(super) const BINARY: u8 = 8;
    pub(super) const LIST: u8 = 9;
    pub(super) const STRUCT: u8 = 12;
}

/// Dremio's files have a list under the id that the format later gave to a number, and the crate
/// reads it as that number. This gives it an id that the crate skips. `None` if `thrift` is damaged.
pub(super) fn hide_foreign_fields(thrift: &mut [u8]) -> Option<()> {
    Walk { thrift, at: 0 }.value(wire::STRUCT, Some(&BLOOM_FILTER_LENGTH), MOST_DEPTH)
}

struct Walk<'a> {
    thrift: &'a mut [u8],
    at: usize,
}

impl Walk<'_> {
    fn byte(&mut self) -> Option<u8> {
        self.skip(1).map(|()| self.thrift[self.at - 1])
    }

    fn skip(&mut self, len: u64) -> Option<()> {
        self.at = self.at.checked_add(len.try_into().ok()?).filter(|end| *end <= self.thrift.len())?;
        Some(())
    }

    fn varint(&mut self) -> Option<u64> {
        let len = self.thrift[self.at..].iter().take(10).position(|byte| *byte < 0x80)? + 1;
        let digits = self.thrift[self.at..][..len].iter().rev();
        self.at += len;
        Some(digits.fold(0, |number, byte| number << 7 | u64::from(byte & 0x7F)))
    }

    /// `path` is what is left of the way to the field, if this value lies on it.
    fn value(&mut self, kind: u8, path: Option<&[u64]>, depth: usize) -> Option<()> {
        match kind {
            wire::TRUE | wire::FALSE | wire::BYTE => self.skip(1),
            wire::I16 | wire::I32 | wire::I64 => self.varint().map(drop),
            wire::DOUBLE => self.skip(8),
            wire::BINARY => self.varint().and_then(|len| self.skip(len)),
            wire::LIST => {
                let (head, depth) = (self.byte()?, depth.checked_sub(1)?);
                let len = if head >> 4 == 15 { self.varint()? } else { u64::from(head >> 4) };
                (0..len).try_for_each(|_| self.value(head & 15, path, depth))
            }
            wire::STRUCT => self.fields(path, depth.checked_sub(1)?),
            _ => None,
        }
    }

    fn fields(&mut self, path: Option<&[u64]>, depth: usize) -> Option<()> {
        let mut id = 0_u64;
        loop {
            let head = self.byte()?;
            let (step, kind) = (u64::from(head >> 4), head & 15);
            if head == 0 {
                return Some(());
            }
            id = if step == 0 { self.varint()? / 2 } else { id.saturating_add(step) };
            let rest = path.and_then(|path| path.strip_prefix(&[id]));
            if rest.is_some_and(<[u64]>::is_empty) && kind != wire::I32 && step > 0 {
                self.thrift[self.at - 1] |= 0xF0;
            }
            if kind != wire::TRUE && kind != wire::FALSE {
                self.value(kind, rest, depth)?;
            }
        }
    }
}
