//! Lines of text from a TCP server.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use overhand_sdk::arrow::array::{RecordBatch, StringArray};
use overhand_sdk::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_sdk::{BatchStream, DataSource, Error, Input, Result, StreamSource, Table, async_trait};
use tokio::net::TcpStream;
use tokio_util::codec::{AnyDelimiterCodec, AnyDelimiterCodecError, FramedRead};

use crate::streams::{Warnings, not_a_table, with_parameters};
use crate::{Received, Receiver};

const MAX_LINE_BYTES: usize = 1 << 20;
const LINES_PER_BATCH: usize = 1024;
const RECONNECT_PAUSE: Duration = Duration::from_secs(1);

/// `socket://host:port`: a stream with a row for each line that the server sends, in the column `value`.
/// When the server hangs up, it connects again.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Socket;

#[async_trait]
impl DataSource for Socket {
    fn name(&self) -> &str {
        "socket"
    }

    fn schemes(&self) -> &[&str] {
        &["socket"]
    }

    async fn open(&self, _: &Input) -> Result<Table> {
        Err(not_a_table(self.name()))
    }

    async fn stream(&self, input: &Input) -> Result<Arc<dyn StreamSource>> {
        with_parameters(&input.location, &input.options, &[])?;
        let url = url::Url::parse(input.location.as_str()).ok();
        let address = url.and_then(|url| Some(format!("{}:{}", url.host_str()?, url.port()?)));
        let address = address
            .ok_or_else(|| Error::invalid_argument("write it as socket://host:port").at(&input.location))?;
        Ok(Arc::new(Received::new(Lines { address, warnings: Arc::default() })))
    }
}

#[derive(Clone)]
struct Lines {
    address: String,
    warnings: Arc<Warnings>,
}

impl Lines {
    /// A socket cannot be read again, so failing at a line would lose all that came with it.
    fn text_of(&self, line: &[u8]) -> String {
        let text = String::from_utf8_lossy(line.strip_suffix(b"\r").unwrap_or(line));
        if let Cow::Owned(_) = text {
            self.warnings.push(format!(
                "socket://{}: some bytes are no UTF-8, and became U+FFFD; have the server send UTF-8",
                self.address
            ));
        }
        text.into_owned()
    }

    fn read(&self, connection: TcpStream) -> BatchStream {
        let (own, schema, address) = (self.clone(), self.schema(), self.address.clone());
        let lines = AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), MAX_LINE_BYTES);
        let batches =
            FramedRead::new(connection, lines).ready_chunks(LINES_PER_BATCH).flat_map(move |outcomes| {
                let mut lines = Vec::new();
                let failure = outcomes
                    .into_iter()
                    .try_for_each(|line| line.map(|line| lines.push(own.text_of(&line))))
                    .err();
                let failure = failure.map(|error| match error {
                    AnyDelimiterCodecError::MaxChunkLengthExceeded => {
                        Error::invalid_data(format!("a line has over {MAX_LINE_BYTES} bytes"))
                            .with_hint("have the server end each with LF")
                    }
                    AnyDelimiterCodecError::Io(error) => error.into(),
                });
                let batch = RecordBatch::try_new(schema.clone(), vec![Arc::new(StringArray::from(lines))]);
                stream::iter([batch.map_err(Error::from)].into_iter().chain(failure.map(Err)))
            });
        batches.map_err(move |error| error.at(format_args!("socket://{address}"))).boxed()
    }

    async fn reconnect(self) -> Option<(BatchStream, Self)> {
        loop {
            tokio::time::sleep(RECONNECT_PAUSE).await;
            if let Ok(connection) = TcpStream::connect(&self.address).await {
                return Some((self.read(connection), self));
            }
        }
    }
}

#[async_trait]
impl Receiver for Lines {
    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(vec![Field::new("value", DataType::Utf8, true)]))
    }

    fn warnings(&self) -> Vec<String> {
        self.warnings.take()
    }

    async fn receive(&self) -> Result<BatchStream> {
        let connection = TcpStream::connect(&self.address).await.map_err(|error| {
            Error::from(error)
                .at(format_args!("socket://{}", self.address))
                .with_hint("start the server first, such as nc -lk PORT")
        })?;
        Ok(self.read(connection).chain(stream::unfold(self.clone(), Self::reconnect).flatten()).boxed())
    }
}
