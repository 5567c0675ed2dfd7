//! One input of a query.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use overhand_sdk::arrow::array::{Array, AsArray, Int64Array};
use overhand_sdk::arrow::compute::cast;
use overhand_sdk::arrow::datatypes::{DataType, Int64Type, SchemaRef, TimeUnit};
use overhand_sdk::{Error, Input, Location, Registry, Result, StreamSource, column_index, type_name};

/// Nanoseconds since 1970, with room for a timestamp of any unit.
pub type Nanos = i128;

/// A stream source, and perhaps its watermark. It serves one query at a time.
#[derive(Clone)]
pub struct Stream {
    pub(crate) source: Arc<dyn StreamSource>,
    pub(crate) identity: String,
    /// Where it was opened, unless that is a glob.
    pub(crate) folder: Option<Location>,
    watermark: Option<(usize, Duration)>,
    input: Option<Arc<Input>>,
}

impl Stream {
    /// Opens a folder that files arrive in, or a URL such as `kafka://`, `socket://` or `rate://`.
    pub async fn open(registry: &Registry, input: impl Into<Input>) -> Result<Self> {
        let input = input.into();
        let (location, source) = (input.location.clone(), registry.stream(input.clone()).await?);
        let identity = source.identity().unwrap_or_else(|| location.to_string());
        Ok(Self {
            identity,
            folder: location.split_glob().is_none().then_some(location),
            source,
            watermark: None,
            input: Some(input.into()),
        })
    }

    /// The stream of a source that is already open.
    pub fn new(source: Arc<dyn StreamSource>) -> Self {
        Self {
            identity: source.identity().unwrap_or_default(),
            folder: None,
            source,
            watermark: None,
            input: None,
        }
    }

    /// Makes `column` its event time. A row may be up to `delay` older than the newest before it.
    pub fn with_watermark(self, column: &str, delay: Duration) -> Result<Self> {
        let at = column_index(&self.schema(), column)?;
        match self.schema().field(at).data_type() {
            DataType::Timestamp(..) => Ok(Self { watermark: Some((at, delay)), ..self }),
            other => Err(Error::invalid_argument(format!(
                "an event time is a TIMESTAMP, and `{column}` is {}",
                type_name(other)
            ))
            .with_hint(
                "give it that type in the schema; for JSON with numbers, also set the option epoch_unit",
            )),
        }
    }

    /// Its columns.
    pub fn schema(&self) -> SchemaRef {
        self.source.schema()
    }

    /// Whether both are clones of one.
    #[doc(hidden)]
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.source, &other.source)
    }

    /// What other processes open to read its splits, if they can.
    #[doc(hidden)]
    pub fn portable_input(&self) -> Option<&Input> {
        self.input.as_deref().filter(|_| self.source.has_portable_splits())
    }

    /// The position of its event time, and the delay.
    #[doc(hidden)]
    pub fn watermark(&self) -> Option<(usize, Duration)> {
        self.watermark
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Stream").field(&self.identity).finish()
    }
}

/// Of a timestamp type.
pub fn nanos_per_unit(data_type: &DataType) -> Nanos {
    match data_type {
        DataType::Timestamp(TimeUnit::Second, _) => 1_000_000_000,
        DataType::Timestamp(TimeUnit::Millisecond, _) => 1_000_000,
        DataType::Timestamp(TimeUnit::Microsecond, _) => 1_000,
        _ => 1,
    }
}

/// Timestamps as numbers of their own unit.
pub fn native_times(times: &dyn Array) -> Result<Int64Array> {
    Ok(cast(times, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
}
