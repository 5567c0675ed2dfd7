//! Finding the columns of values from some of them.

use overhand_sdk::arrow::array::BinaryArray;
use overhand_sdk::arrow::datatypes::{DataType, Field};
use overhand_sdk::futures::TryStreamExt;
use overhand_sdk::futures::stream::BoxStream;
use overhand_sdk::{Error, Options, Result};

use super::connection::Server;
use super::fetch::{Entry, KeyType};
use super::fields::{self, Sample};
use super::rows::VALUE;
use crate::JsonRecords;
use crate::database::{BATCH_BYTES, columns};

const DEFAULT_ROWS: usize = 1000;
/// Unless all values are asked for, the sample ends here.
const MAX_BYTES: usize = 8 * BATCH_BYTES;
/// JSON is sampled in one piece.
const MAX_JSON_BYTES: usize = 256 << 20;

/// What a sample shows.
pub(super) enum Found {
    Columns(Vec<Field>),
    Json(Box<JsonRecords>),
}

pub(super) fn json_options(server: &Server) -> Options {
    server.options.iter().filter(|(name, _)| ["date_format", "text_columns"].contains(name)).collect()
}

pub(super) fn strings_of(entries: &[Entry]) -> BinaryArray {
    entries.iter().map(|entry| entry.value.text()).collect()
}

/// `None` if `pages` has no value. A stream's entries are sampled as hashes are.
pub(super) async fn infer(
    server: &Server,
    (key_type, is_json): (KeyType, bool),
    mut pages: BoxStream<'_, Result<Vec<Entry>>>,
) -> Result<Option<Found>> {
    let (settings, null) =
        (fields::settings(&server.options)?, server.options.get("null").map(str::as_bytes));
    let (max_rows, max_bytes) = match server.options.get("infer_rows") {
        Some("all") => (usize::MAX, usize::MAX),
        _ => (server.options.parse("infer_rows")?.unwrap_or(DEFAULT_ROWS).max(1), MAX_BYTES),
    };
    let (mut sample, mut kept, mut rows, mut bytes) = (Sample::new(&settings)?, Vec::new(), 0, 0);
    while rows < max_rows
        && bytes < max_bytes
        && let Some(mut page) = pages.try_next().await?
    {
        page.truncate(max_rows - rows);
        (rows, bytes) = (rows + page.len(), bytes + page.iter().map(Entry::bytes).sum::<usize>());
        let mut add =
            |name: &[u8], value: Option<&[u8]>| sample.add(name, value.filter(|own| Some(*own) != null));
        let added = match key_type {
            _ if is_json && bytes > MAX_JSON_BYTES => {
                Err(Error::unsupported("over 256 MiB of JSON cannot be sampled").with_hint("give a schema"))
            }
            _ if is_json => Ok(()),
            KeyType::Hash => {
                page.iter().flat_map(Entry::pairs).try_for_each(|(name, value)| add(name, value))
            }
            KeyType::String => page.iter().try_for_each(|entry| add(VALUE.as_bytes(), entry.value.text())),
            _ => Ok(()),
        };
        added.map_err(|error| error.at(&server.name))?;
        kept.extend(page.into_iter().filter(|_| is_json));
    }
    let only = |data_type| Ok(Found::Columns(vec![Field::new(VALUE, data_type, true)]));
    let found = match key_type {
        _ if rows == 0 => return Ok(None),
        _ if is_json => {
            JsonRecords::infer(&strings_of(&kept), &json_options(server)).map(Box::new).map(Found::Json)
        }
        KeyType::Hash | KeyType::String => sample.columns().map(Found::Columns),
        KeyType::SortedSet => only(columns::map_type(DataType::Utf8, DataType::Float64)),
        KeyType::List | KeyType::Set => only(DataType::new_list(DataType::Utf8, true)),
    };
    found.map(Some).map_err(|error| error.at(&server.name))
}
