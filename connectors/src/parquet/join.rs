//! Joining Parquet files by copying their row groups, with no decoding.

use std::sync::Arc;

use overhand_sdk::{Error, Result};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::ParquetError;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;

use super::chunks::{Chunks, byte_range};
use super::footers::read_footer;
use super::parquet_error;
use crate::{StoredFile, Upload};

type Writer = SerializedFileWriter<Vec<u8>>;

pub(super) async fn join(parts: &[StoredFile], out: &mut Upload) -> Result<()> {
    let first = parts.first().ok_or_else(|| Error::invalid_argument("there are no parts to join"))?;
    let first = read_footer(first, PageIndexPolicy::Skip).await?;
    let described = first.file_metadata();
    let properties =
        WriterProperties::builder().set_key_value_metadata(described.key_value_metadata().cloned());
    let writer =
        Writer::new(Vec::new(), described.schema_descr().root_schema_ptr(), Arc::new(properties.build()));
    let mut writer = writer.map_err(parquet_error)?;
    for part in parts {
        let footer = read_footer(part, PageIndexPolicy::Optional).await?;
        for (at, group) in footer.row_groups().iter().enumerate() {
            let chunks =
                Chunks::open(part, group.columns().iter().map(byte_range).collect::<Result<_>>()?).await?;
            copy_row_group(&footer, at, &chunks, &mut writer).map_err(parquet_error)?;
            out.write(std::mem::take(writer.inner_mut()).into()).await?;
        }
    }
    out.write(writer.into_inner().map_err(parquet_error)?.into()).await
}

fn copy_row_group(
    footer: &ParquetMetaData,
    at: usize,
    chunks: &Chunks,
    writer: &mut Writer,
) -> Result<(), ParquetError> {
    let (group, mut copy) = (footer.row_group(at), writer.next_row_group()?);
    for (leaf, column) in group.columns().iter().enumerate() {
        let column_index = footer.column_index().and_then(|index| index.get(at)?.get(leaf).cloned());
        let closed = ColumnCloseResult {
            bytes_written: column.compressed_size().unsigned_abs(),
            rows_written: group.num_rows().unsigned_abs(),
            metadata: column.clone(),
            bloom_filter: None,
            column_index: column_index.filter(|_| column.column_index_offset().is_some()),
            offset_index: footer.offset_index().and_then(|index| index.get(at)?.get(leaf).cloned()),
        };
        copy.append_column(chunks, closed)?;
    }
    copy.close().map(drop)
}
