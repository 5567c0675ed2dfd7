//! Text, with a row for each line.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use overhand_sdk::arrow::array::{AsArray, RecordBatch, StringBuilder};
use overhand_sdk::arrow::compute::cast;
use overhand_sdk::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use overhand_sdk::csv::line_end_at;
use overhand_sdk::futures::{StreamExt, stream};
use overhand_sdk::size::BATCH_ROWS;
use overhand_sdk::types::describe_columns;
use overhand_sdk::{BatchStream, Error, Options, Result, ScanRequest, async_trait};

use crate::columns::convert::{adapt, decoded_type};
use crate::text::blocks::Blocks;
use crate::text::encoding::as_utf8;
use crate::text::line::name_line;
use crate::text::settings::Settings;
use crate::{FileDecoder, FileEncoder, FileFormat, StoredFile};

const DEFAULT_MAX_ROW_BYTES: usize = 16 << 20;

/// The format `text`: one column, `value`, with a row for each line. A line ends at LF, CR or both.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Text;

fn check_columns(schema: &Schema) -> Result<()> {
    match &schema.fields()[..] {
        [only] if decoded_type(only.data_type()).is_string() => Ok(()),
        _ => Err(Error::unsupported(format!(
            "text has one column of type TEXT, not ({})",
            describe_columns(schema.fields())
        ))
        .with_hint("choose one such column, or another format")),
    }
}

#[async_trait]
impl FileFormat for Text {
    fn name(&self) -> &str {
        "text"
    }

    fn extensions(&self) -> &[&str] {
        &["txt"]
    }

    fn read_options(&self) -> &[&'static str] {
        &["encoding", "max_row_bytes"]
    }

    fn is_compressed_whole(&self) -> bool {
        true
    }

    async fn decoder(
        &self,
        _: &[StoredFile],
        options: &Options,
        given: Option<SchemaRef>,
    ) -> Result<Arc<dyn FileDecoder>> {
        let schema = given.unwrap_or_else(Self::schema);
        check_columns(&schema)?;
        Ok(Arc::new(LineDecoder { schema, settings: Settings::new(options, DEFAULT_MAX_ROW_BYTES)? }))
    }

    fn encoder(&self, _: &Options, schema: &SchemaRef) -> Result<Box<dyn FileEncoder>> {
        check_columns(schema).map(|()| Box::new(LineEncoder) as _)
    }
}

impl Text {
    pub(crate) fn schema() -> SchemaRef {
        Arc::new(Schema::new(vec![Field::new("value", DataType::Utf8, true)]))
    }
}

struct LineDecoder {
    schema: SchemaRef,
    settings: Settings,
}

/// The whole lines that the block still has, up to a batch.
fn take_lines(text: &mut Blocks) -> Result<StringBuilder> {
    let (mut lines, mut count) = (StringBuilder::new(), 0);
    while count < BATCH_ROWS && !text.rest().is_empty() {
        let rest = text.rest();
        let end = memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len());
        // An LF may follow a CR, in the next block.
        if !text.is_last && matches!(rest[end..], [] | [b'\r']) {
            break;
        }
        let Ok(line) = simdutf8::basic::from_utf8(&rest[..end]) else {
            let error = Error::invalid_data("the text is not in its encoding, which is UTF-8 by default")
                .with_hint("set the option encoding, such as to windows-1252");
            return Err(text.locate(error, text.used));
        };
        lines.append_value(line);
        (text.used, count) = (text.used + end + line_end_at(rest, end).unwrap_or(0), count + 1);
    }
    Ok(lines)
}

async fn next_lines(text: &mut Blocks, name: &str) -> Result<Option<RecordBatch>> {
    loop {
        let lines = RecordBatch::try_from_iter([(name, Arc::new(take_lines(text)?.finish()) as _)])?;
        if lines.num_rows() > 0 || text.is_last {
            return Ok((lines.num_rows() > 0).then_some(lines));
        }
        if !text.grow().await? {
            let error =
                Error::invalid_data("the line is too long").with_hint("raise the option max_row_bytes");
            return Err(text.locate(error, text.used));
        }
    }
}

#[async_trait]
impl FileDecoder for LineDecoder {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    async fn read(&self, file: &StoredFile, _: Range<u64>, request: &ScanRequest) -> Result<BatchStream> {
        let chunks = as_utf8(file.unpacked().await?, self.settings.encoding).await?.chunks;
        let text = Blocks::new(chunks, self.settings.max_row_bytes, file.memory());
        let start = (text, self.schema.field(0).name().clone(), request.schema.clone());
        let batches = stream::try_unfold(start, |(mut text, name, wanted)| async move {
            let Some(lines) = next_lines(&mut text, &name).await.map_err(|error| name_line(error, 0))? else {
                return Ok(None);
            };
            Ok(Some((adapt(&lines, &wanted)?, (text, name, wanted))))
        });
        Ok(batches.boxed())
    }
}

struct LineEncoder;

impl FileEncoder for LineEncoder {
    fn encode(&mut self, batch: &RecordBatch) -> Result<Bytes> {
        let mut text = Vec::new();
        for line in cast(batch.column(0), &DataType::Utf8)?.as_string::<i32>() {
            let Some(line) = line.filter(|line| !line.contains(['\n', '\r'])) else {
                let name = batch.schema_ref().field(0).name();
                return Err(Error::invalid_data(format!(
                    "`{name}` has a null or a line break, which a line cannot hold"
                ))
                .with_hint("replace those, or write CSV or JSON"));
            };
            text.extend_from_slice(line.as_bytes());
            text.push(b'\n');
        }
        Ok(text.into())
    }

    fn finish(self: Box<Self>) -> Result<Bytes> {
        Ok(Bytes::new())
    }
}
