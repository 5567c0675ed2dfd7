//! Footers that stray from the format in ways that other readers forgive.

use std::ops::Range;

use parquet::errors::Result;
use parquet::file::metadata::{FileMetaData, ParquetMetaData, RowGroupMetaData};

use super::thrift::{BINARY, I32, LIST, STRUCT, Thrift};

/// Old writers left the file's row count at zero, for which the crate reads no rows. Some give the
/// offset 0 for a dictionary page that is not there.
pub(super) fn with_sound_numbers(footer: ParquetMetaData) -> Result<ParquetMetaData> {
    let rows = footer.row_groups().iter().map(RowGroupMetaData::num_rows).fold(0, i64::saturating_add);
    let file = footer.file_metadata();
    let file = FileMetaData::new(
        file.version(),
        rows,
        file.created_by().map(String::from),
        file.key_value_metadata().map(|pairs| {
            pairs.iter().filter(|pair| pair.key.bytes().any(|byte| byte != DROPPED)).cloned().collect()
        }),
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

/// Stands for a key of the file's metadata whose pair is not text.
const DROPPED: u8 = 0;

/// What a footer holds, as far as decoding it could do harm.
#[derive(Default)]
pub(super) struct Survey {
    pub(super) fields: u64,
    pub(super) chunks: u64,
    /// The most groups that a column lies in. The crate follows them by recursion.
    pub(super) depth: usize,
}

/// Surveys a footer, and mends in place what the crate would refuse. `None` if it is damaged.
pub(super) fn survey_and_mend(footer: &mut [u8]) -> Option<Survey> {
    let (mut survey, mut open_groups, mut mends) = (Survey::default(), Vec::<u64>::new(), Vec::new());
    let bytes = &*footer;
    Thrift::new(bytes).fields(|thrift, id, kind| match (id, kind) {
        (2, LIST) => thrift.structs(|thrift| {
            let mut children = 0;
            thrift.fields(|thrift, id, kind| match (id, kind) {
                (5, I32) => thrift.count().map(|count| children = count),
                _ => thrift.skip(kind),
            })?;
            (survey.fields, survey.depth) = (survey.fields + 1, survey.depth.max(open_groups.len()));
            open_groups.last_mut().into_iter().for_each(|left| *left -= 1);
            open_groups.push(children);
            while open_groups.pop_if(|left| *left == 0).is_some() {}
            Some(())
        }),
        (4, LIST) => thrift.structs(|thrift| {
            thrift.fields(|thrift, id, kind| match (id, kind) {
                (1, LIST) => thrift
                    .structs(|thrift| column_chunk(thrift, bytes, &mut mends).map(|()| survey.chunks += 1)),
                _ => thrift.skip(kind),
            })
        }),
        (5, LIST) => thrift.structs(|thrift| key_and_value(thrift, &mut mends)),
        _ => thrift.skip(kind),
    })?;
    mends.into_iter().for_each(|(place, byte)| footer[place].fill(byte));
    open_groups.is_empty().then_some(survey)
}

/// Dremio's files have a list under the id that the format later gave to `bloom_filter_length`, and the crate reads it
/// as that number. This gives it an id that the crate skips.
fn column_chunk(thrift: &mut Thrift, bytes: &[u8], mends: &mut Vec<(Range<usize>, u8)>) -> Option<()> {
    thrift.fields(|thrift, id, kind| match (id, kind) {
        (3, STRUCT) => thrift.fields(|thrift, id, kind| {
            let head = bytes[thrift.at - 1];
            if id == 15 && kind != I32 && head & 15 == kind && head >> 4 > 0 {
                mends.push((thrift.at - 1..thrift.at, head | 0xF0));
            }
            thrift.skip(kind)
        }),
        _ => thrift.skip(kind),
    })
}

/// pyarrow stores any bytes there, and the crate takes only text.
fn key_and_value(thrift: &mut Thrift, mends: &mut Vec<(Range<usize>, u8)>) -> Option<()> {
    let (mut places, mut is_text) = (Vec::new(), true);
    thrift.fields(|thrift, _, kind| match kind {
        BINARY => thrift.binary().map(|bytes| {
            is_text &= str::from_utf8(bytes).is_ok();
            places.push((thrift.at - bytes.len()..thrift.at, DROPPED));
        }),
        _ => thrift.skip(kind),
    })?;
    mends.extend(places.into_iter().filter(|_| !is_text));
    Some(())
}
