//! Joining Parquet files by copying their row groups, with no decoding.

use std::sync::Arc;

use overhand_sdk::{Error, Result};
use parquet::bloom_filter::Sbbf;
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;

use super::chunks::{Chunks, byte_range};
use super::footer::{page_index_range, read_metadata, with_page_index};
use super::parquet_error;
use super::write::{Output, footer_bytes};
use crate::{StoredFile, Upload};

type Writer = SerializedFileWriter<Output>;

/// How much larger a page index is while it is copied than in its file.
const PAGE_INDEX_GROWTH: u64 = 4;

pub(super) async fn join(parts: &[StoredFile], out: &mut Upload) -> Result<()> {
    let (mut of_part, mut of_all) = (out.memory().reservation(), out.memory().reservation());
    let (mut first, mut chunks, mut index_bytes) = (None, 0, 0);
    for part in parts {
        let (footer, _) = read_metadata(part, &mut of_part).await?;
        chunks += footer.row_groups().iter().map(|group| group.num_columns() as u64).sum::<u64>();
        index_bytes += page_index_range(&footer).map_or(0, |range| range.end - range.start);
        first.get_or_insert_with(|| footer.file_metadata().clone());
    }
    let first = first.ok_or_else(|| Error::invalid_argument("there are no parts to join"))?;
    of_all
        .grow_to(footer_bytes(chunks, 0), "the footer of one file, which a folder would spread over many,")?;
    // Nothing but speed is lost without the page index.
    let keeps_index =
        of_all.grow_to(footer_bytes(chunks, 0) + PAGE_INDEX_GROWTH * index_bytes, "a page index").is_ok();
    let properties = WriterProperties::builder().set_key_value_metadata(first.key_value_metadata().cloned());
    let writer =
        Writer::new(Output::default(), first.schema_descr().root_schema_ptr(), Arc::new(properties.build()));
    let mut writer = writer.map_err(parquet_error)?;
    for part in parts {
        let (mut footer, _) = read_metadata(part, &mut of_part).await?;
        if keeps_index {
            footer = with_page_index(part, &footer).await?.unwrap_or(footer);
        }
        for (at, group) in footer.row_groups().iter().enumerate() {
            let mut ranges = group.columns().iter().map(byte_range).collect::<Result<Vec<_>>>()?;
            let blooms = group
                .columns()
                .iter()
                .filter_map(|chunk| chunk.bloom_filter_offset().zip(chunk.bloom_filter_length()));
            ranges.extend(
                blooms.map(|(start, len)| start.unsigned_abs()..(start + i64::from(len)).unsigned_abs()),
            );
            copy_row_group(&footer, at, &Chunks::open(part, ranges).await?, &mut writer)
                .map_err(parquet_error)?;
            while let Some(bytes) = writer.inner_mut().take()? {
                out.write(bytes).await?;
            }
        }
    }
    let mut rest = writer.into_inner().map_err(parquet_error)?;
    while let Some(bytes) = rest.take()? {
        out.write(bytes).await?;
    }
    Ok(())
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
            bloom_filter: Sbbf::read_from_column_chunk(column, chunks)?,
            column_index: column_index.filter(|_| column.column_index_offset().is_some()),
            offset_index: footer.offset_index().and_then(|index| index.get(at)?.get(leaf).cloned()),
        };
        copy.append_column(chunks, closed)?;
    }
    copy.close().map(drop)
}
