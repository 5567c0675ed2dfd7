//! How large rows are once they share no buffers: the size that memory use follows.

use std::ops::Range;

use crate::arrow::array::{
    Array, AsArray, GenericListViewArray, OffsetSizeTrait, RecordBatch, downcast_dictionary_array,
    downcast_run_array,
};
use crate::arrow::buffer::Buffer;
use crate::arrow::datatypes::DataType;
use crate::{Error, ErrorKind, Result};

/// The most rows in a batch.
pub const BATCH_ROWS: usize = 8192;
/// The most bytes in a batch of several rows.
pub const BATCH_BYTES: usize = 4 << 20;
/// With the rows held beside it, a row must stay within 32-bit offsets.
const MAX_ROW_BYTES: usize = 512 << 20;
const OFFSET_BYTES: usize = 4;
const VIEW_BYTES: usize = 16;

/// The size of all rows.
pub fn batch_size(batch: &RecordBatch) -> usize {
    let sizes = batch.columns().iter().map(|column| array_size(column, 0..column.len()));
    sizes.fold(0, usize::saturating_add)
}

/// The size of each row.
pub fn row_sizes(batch: &RecordBatch) -> Vec<usize> {
    let widths = batch.columns().iter().filter_map(|column| column.data_type().primitive_width());
    let mut sizes = vec![widths.sum(); batch.num_rows()];
    for column in batch.columns().iter().filter(|column| column.data_type().primitive_width().is_none()) {
        sizes.iter_mut().enumerate().for_each(|(row, size)| *size += row_size(column, row));
    }
    sizes
}

/// Cuts `batch` into slices of at most [`BATCH_ROWS`] rows and [`BATCH_BYTES`], or of one row.
pub fn slices(batch: &RecordBatch) -> impl Iterator<Item = Result<RecordBatch>> + use<> {
    let (batch, mut start, mut step) = (batch.clone(), 0, BATCH_ROWS);
    std::iter::from_fn(move || {
        let mut rows = step.min(batch.num_rows() - start);
        while rows > 0 {
            let slice = batch.slice(start, rows);
            let size = batch_size(&slice);
            if size <= BATCH_BYTES || rows == 1 {
                (start, step) = (start + rows, (rows * 2).min(BATCH_ROWS));
                return Some(if size <= MAX_ROW_BYTES { Ok(slice) } else { Err(too_large()) });
            }
            rows = (rows / size.div_ceil(BATCH_BYTES)).max(1);
        }
        None
    })
}

/// Divides items of these `sizes` into at most `shares` runs of neighbours. Each item goes to the equal share
/// of the total in which its middle lies, and an empty one stays with its neighbour.
pub fn even_shares(sizes: &[u64], shares: u64) -> Vec<Range<usize>> {
    let total: u128 = sizes.iter().map(|size| u128::from(*size)).sum();
    let (mut ranges, mut before, mut last_share) = (Vec::<Range<usize>>::new(), 0, None);
    for (at, size) in sizes.iter().map(|size| u128::from(*size)).enumerate() {
        let share = match size {
            0 => last_share,
            _ => Some((before + size / 2).saturating_mul(shares.into()) / total),
        };
        match ranges.last_mut() {
            Some(range) if last_share.is_none() || share == last_share => range.end = at + 1,
            _ => ranges.push(at..at + 1),
        }
        (before, last_share) = (before + size, share);
    }
    ranges
}

fn too_large() -> Error {
    Error::new(ErrorKind::ResourceExhausted, "a row is larger than 512 MiB")
        .with_hint("split its largest value, or leave that column out")
}

fn array_size(array: &dyn Array, rows: Range<usize>) -> usize {
    use DataType as T;
    let count = rows.len();
    let list = |items: &dyn Array, within: Range<usize>| count * OFFSET_BYTES + array_size(items, within);
    let bytes = |within: Range<usize>| count * OFFSET_BYTES + within.len();
    let views = |views: &[u128], buffers: &[Buffer]| match buffers {
        [] => count * VIEW_BYTES,
        _ => views[rows.clone()].iter().map(|view| VIEW_BYTES + *view as u32 as usize).sum(),
    };
    match array.data_type() {
        T::Utf8 => bytes(span(array.as_string::<i32>().offsets(), &rows)),
        T::LargeUtf8 => bytes(span(array.as_string::<i64>().offsets(), &rows)),
        T::Binary => bytes(span(array.as_binary::<i32>().offsets(), &rows)),
        T::LargeBinary => bytes(span(array.as_binary::<i64>().offsets(), &rows)),
        T::Utf8View => views(array.as_string_view().views(), array.as_string_view().data_buffers()),
        T::BinaryView => views(array.as_binary_view().views(), array.as_binary_view().data_buffers()),
        T::FixedSizeBinary(size) => count * (OFFSET_BYTES + *size as usize),
        T::List(_) => list(array.as_list::<i32>().values(), span(array.as_list::<i32>().offsets(), &rows)),
        T::LargeList(_) => {
            list(array.as_list::<i64>().values(), span(array.as_list::<i64>().offsets(), &rows))
        }
        T::Map(..) => list(array.as_map().entries(), span(array.as_map().offsets(), &rows)),
        T::FixedSizeList(_, size) => {
            let size = *size as usize;
            list(array.as_fixed_size_list().values(), rows.start * size..rows.end * size)
        }
        T::ListView(_) => list_view_size(array.as_list_view::<i32>(), rows),
        T::LargeListView(_) => list_view_size(array.as_list_view::<i64>(), rows),
        T::Struct(_) => {
            let columns = array.as_struct().columns().iter();
            count + columns.map(|column| array_size(column, rows.clone())).sum::<usize>()
        }
        T::Union(variants, _) => {
            let union = array.as_union();
            let own = |row| row_size(union.child(union.type_id(row)), union.value_offset(row));
            count * variants.len() * VIEW_BYTES + rows.map(own).sum::<usize>()
        }
        T::Dictionary(_, values) if values.is_primitive() => count * values.primitive_width().unwrap_or(1),
        _ => downcast_dictionary_array!(
            array => rows.map(|row| array.key(row).map_or(OFFSET_BYTES, |key| row_size(array.values(), key))).sum(),
            _ => downcast_run_array!(
                array => rows.map(|row| row_size(array.values(), array.get_physical_index(row))).sum(),
                other => count * other.primitive_width().unwrap_or(1)
            )
        ),
    }
}

fn row_size(array: &dyn Array, row: usize) -> usize {
    array_size(array, row..row + 1)
}

fn span<O: OffsetSizeTrait>(offsets: &[O], rows: &Range<usize>) -> Range<usize> {
    offsets[rows.start].as_usize()..offsets[rows.end].as_usize()
}

fn list_view_size<O: OffsetSizeTrait>(list: &GenericListViewArray<O>, rows: Range<usize>) -> usize {
    let one = |row| {
        let start = list.value_offset(row).as_usize();
        OFFSET_BYTES + array_size(list.values(), start..start + list.value_size(row).as_usize())
    };
    rows.map(one).sum()
}
