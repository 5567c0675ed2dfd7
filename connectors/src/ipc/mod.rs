//! Arrow IPC: the stream format, and the file format that is also called Feather.

mod compact;
mod read;
mod write;

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_sdk::size::slices;
use overhand_sdk::types::{check_nesting, describe_columns};
use overhand_sdk::{BatchStream, Error, Options, Result, ScanRequest, async_trait};

use crate::columns::convert::adapt_in_parts;
use crate::columns::merge::GivenCheck;
use crate::columns::metadata;
use crate::columns::names::{names_of, positions_in};
use crate::columns::stored::refuse_nested_dictionaries;
use crate::files::FILES_AT_ONCE;
use crate::{FileDecoder, FileEncoder, FileFormat, StoredFile};
use read::Reader;
use write::{IpcFileEncoder, IpcStreamEncoder};

const FILE_MAGIC: &[u8] = b"ARROW1";

/// Arrow IPC. Either kind reads both streams and files, which their first bytes tell apart.
#[derive(Debug, Clone)]
pub struct ArrowIpc {
    writes_streams: bool,
}

impl ArrowIpc {
    /// The format `arrow-ipc`, which writes streams, as `.arrows`.
    pub fn stream() -> Self {
        Self { writes_streams: true }
    }

    /// The format `arrow`, which writes files with a footer, as `.arrow`, `.feather` or `.ipc`.
    pub fn file() -> Self {
        Self { writes_streams: false }
    }
}

#[async_trait]
impl FileFormat for ArrowIpc {
    fn name(&self) -> &str {
        if self.writes_streams { "arrow-ipc" } else { "arrow" }
    }

    fn extensions(&self) -> &[&str] {
        if self.writes_streams { &["arrows"] } else { &["arrow", "feather", "ipc"] }
    }

    async fn decoder(
        &self,
        files: &[StoredFile],
        _: &Options,
        given: Option<SchemaRef>,
    ) -> Result<Arc<dyn FileDecoder>> {
        let (empty, files) = crate::files::without_empty(files);
        let schema_of = |at: usize| {
            let file = files[at];
            async move {
                Reader::open(file).await.map(|reader| reader.schema).map_err(|error| error.at(file.name()))
            }
        };
        let mut schemas = stream::iter(0..files.len()).map(schema_of).buffered(FILES_AT_ONCE);
        let (mut check, mut first) = (given.clone().map(GivenCheck::new), None::<SchemaRef>);
        for file in &files {
            // A later file that is damaged is left to the scan, whose filters may rule it out.
            let own = match schemas.next().await {
                Some(own) if first.is_none() => own?,
                Some(Ok(own)) => own,
                _ => continue,
            };
            match (&mut check, first.get_or_insert_with(|| own.clone())) {
                (Some(check), _) => check.add(file.name(), &own)?,
                (None, first) => check_columns(&own, first).map_err(|error| error.at(file.name()))?,
            }
        }
        let schema = match (check, first) {
            (Some(check), _) => check.finish()?,
            (None, first) => {
                let first = first.unwrap_or_else(|| Schema::empty().into());
                // Another file may have nulls where the first has none.
                let loosened = |field: &Arc<Field>| {
                    field.as_ref().clone().with_nullable(field.is_nullable() || files.len() > 1)
                };
                let fields = Vec::from_iter(first.fields().iter().map(loosened));
                Arc::new(metadata::as_read(Schema::new_with_metadata(fields, first.metadata().clone())))
            }
        };
        let index = files.first().and_then(|file| metadata::lost_index(file.name(), &schema));
        Ok(Arc::new(IpcDecoder {
            schema,
            is_given: given.is_some(),
            warnings: empty.into_iter().chain(index).collect(),
        }))
    }

    fn encoder(&self, _: &Options, schema: &SchemaRef) -> Result<Box<dyn FileEncoder>> {
        check_nesting(schema).and_then(|()| refuse_nested_dictionaries(schema))?;
        let schema = &metadata::to_write(schema);
        Ok(match self.writes_streams {
            true => Box::new(IpcStreamEncoder::new(schema)?),
            false => Box::new(IpcFileEncoder::new(schema)?),
        })
    }
}

struct IpcDecoder {
    schema: SchemaRef,
    is_given: bool,
    warnings: Vec<String>,
}

#[async_trait]
impl FileDecoder for IpcDecoder {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn warnings(&self) -> Vec<String> {
        self.warnings.clone()
    }

    async fn read(&self, file: &StoredFile, _: Range<u64>, request: &ScanRequest) -> Result<BatchStream> {
        if file.size() == 0 {
            return Ok(stream::empty().boxed());
        }
        let (reader, wanted) = (Reader::open(file).await?, request.schema.clone());
        if !self.is_given {
            check_columns(&reader.schema, &self.schema)?;
        }
        // The columns that this file has, by their positions in it, and under the table's names.
        let positions = positions_in(&names_of(&self.schema.fields), &names_of(&reader.schema.fields));
        let present =
            request.columns.iter().filter_map(|at| Some((positions[*at]?, self.schema.field(*at).name())));
        let (sources, fields): (Vec<_>, Vec<_>) =
            present.map(|(at, name)| (at, reader.schema.field(at).clone().with_name(name))).unzip();
        let renamed = Arc::new(Schema::new(fields));
        let batches = reader.batches().map(move |batch| {
            let (batch, wanted) = (batch?, wanted.clone());
            let columns = sources.iter().map(|at| batch.column(*at).clone()).collect();
            let batch = write::batch_of(&renamed, columns, batch.num_rows())?;
            let parts = stream::iter(slices(&batch)).map(move |slice| adapt_in_parts(&slice?, &wanted));
            Ok::<_, Error>(parts.map_ok(|parts| stream::iter(parts).map(Ok)).try_flatten())
        });
        Ok(batches.try_flatten().boxed())
    }
}

fn check_columns(own: &Schema, first: &Schema) -> Result<()> {
    let columns = |schema: &Schema| {
        Vec::from_iter(schema.fields().iter().map(|field| format!("{} {}", field.name(), field.data_type())))
    };
    if columns(own) == columns(first) {
        return Ok(());
    }
    let (mut ours, mut theirs) = (describe_columns(own.fields()), describe_columns(first.fields()));
    if ours == theirs {
        (ours, theirs) = (columns(own).join(", "), columns(first).join(", "));
    }
    let message = format!("its columns are ({ours}), but the first file's are ({theirs})");
    Err(Error::invalid_data(message)
        .with_hint("give a schema with the columns to read, or read the files one at a time"))
}
