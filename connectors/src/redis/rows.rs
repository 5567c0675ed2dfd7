//! From keys and their values, or a stream's entries, to rows.

use std::collections::HashMap;
use std::sync::Arc;

use overhand_sdk::arrow::array::{ArrayRef, RecordBatch, TimestampMillisecondArray};
use overhand_sdk::arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use overhand_sdk::futures::stream::BoxStream;
use overhand_sdk::{Error, Result, ScanRequest, column_index};

use super::connection::{Server, Subject};
use super::fetch::{Entry, Extent, KeyType};
use super::fields::{self, Converter};
use super::keys::KEY;
use super::sample::{self, Found, strings_of};
use crate::JsonRecords;
use crate::database::address::choice;
use crate::database::bad_rows::{BadRows, Decoder};
use crate::database::cells::{cast, in_column};
use crate::database::columns;
use crate::text::parse::Reading;

pub(super) const ID: &str = "_id";
/// When the server took an entry, which is the first part of its id.
pub(super) const TIMESTAMP: &str = "_timestamp";
pub(super) const VALUE: &str = "value";

enum Values {
    /// A column for each field of a hash or an entry. `is_strict` if one with no column is a bad row.
    Fields {
        is_strict: bool,
    },
    /// One column for a string, a list or a set.
    Whole(KeyType),
    Json(Box<JsonRecords>),
}

/// How the values of one table or stream become rows.
pub(super) struct RowFormat {
    pub(super) schema: SchemaRef,
    pub(super) bad_rows: BadRows,
    /// The columns that come from the key or the id.
    own: Vec<Field>,
    values: Values,
    reading: Reading,
    /// How a null is spelled, beside a field that is missing.
    null: Option<Vec<u8>>,
}

impl RowFormat {
    /// With the `given` schema, or else that of the first of `pages`. `None` if there are none to find it in.
    pub(super) async fn new(
        server: &Server,
        key_type: KeyType,
        given: Option<SchemaRef>,
        pages: BoxStream<'_, Result<Vec<Entry>>>,
    ) -> Result<Option<Arc<Self>>> {
        let options = &server.options;
        let own = match server.subject {
            Subject::Keys(_) => vec![Field::new(KEY, DataType::Utf8, true)],
            Subject::Stream(_) => vec![
                Field::new(ID, DataType::Utf8, true),
                Field::new(TIMESTAMP, DataType::Timestamp(TimeUnit::Millisecond, Some("UTC".into())), true),
            ],
        };
        let is_in_value = |field: &Field| own.iter().all(|own| own.name() != field.name());
        let is_json = choice(options, "value_format", &[("text", false), ("json", true)])?;
        if is_json && key_type != KeyType::String {
            return Err(Error::invalid_argument("only strings can be read as JSON")
                .at(&server.name)
                .with_hint("leave the format out"));
        }
        let found = match &given {
            None => sample::infer(server, (key_type, is_json), pages).await?,
            Some(schema) => {
                let fields = Vec::from_iter(
                    schema.fields().iter().map(|field| Field::clone(field)).filter(is_in_value),
                );
                Some(
                    match key_type == KeyType::String
                        && (is_json || fields.iter().any(|field| field.name() != VALUE))
                    {
                        true => Found::Json(
                            JsonRecords::new(Schema::new(fields).into(), &sample::json_options(server))?
                                .into(),
                        ),
                        false => Found::Columns(fields),
                    },
                )
            }
        };
        let (fail, ignore) = (("fail", true), ("ignore", false));
        let is_strict = choice(
            options,
            "unknown_fields",
            &if given.is_some() { [ignore, fail] } else { [fail, ignore] },
        )?;
        let (fields, values) = match found {
            None => return Ok(None),
            Some(Found::Json(records)) => (
                records.schema().fields().iter().map(|own| Field::clone(own)).collect(),
                Values::Json(records),
            ),
            Some(Found::Columns(fields)) if key_type == KeyType::Hash => {
                (fields, Values::Fields { is_strict })
            }
            Some(Found::Columns(fields)) => (fields, Values::Whole(key_type)),
        };
        if let Some(field) = fields.iter().find(|field| !is_in_value(field)) {
            let error =
                Error::invalid_data(format!("the values have a field `{}` of their own", field.name()));
            return Err(error
                .at(&server.name)
                .with_hint("give a schema, in which that name stands for the key or the id"));
        }
        let format = Arc::new(Self {
            reading: Reading::usual(&fields::settings(options)?, given.is_none()),
            schema: given.unwrap_or_else(|| Arc::new(Schema::new([own.clone(), fields].concat()))),
            bad_rows: BadRows::new(&server.name, options)?,
            null: options.get("null").map(|own| own.as_bytes().to_vec()),
            own,
            values,
        });
        let tried = format
            .decoder(&Vec::from_iter(0..format.schema.fields().len()), true)
            .and_then(|own| own.decode(&[]));
        tried.map(|_| Some(format)).map_err(|error| error.at(&server.name))
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        if let Values::Json(records) = &self.values { records.warnings().to_vec() } else { Vec::new() }
    }

    fn is_own(&self, field: &Field) -> bool {
        self.own.iter().any(|own| own.name() == field.name())
    }

    /// For the columns at `asked`. Unless values come `whole`, it says how much of them it needs.
    pub(super) fn decoder(self: &Arc<Self>, asked: &[usize], whole: bool) -> Result<RowDecoder> {
        let checked = 0..if self.bad_rows.are_set_aside() { self.schema.fields().len() } else { 0 };
        let columns = Vec::from_iter(asked.iter().copied().chain(checked.filter(|at| !asked.contains(at))));
        let schema: SchemaRef = self.schema.project(&columns)?.into();
        let in_value = |schema: &Schema| {
            Vec::from_iter(
                schema.fields().iter().filter(|own| !self.is_own(own)).map(|own| own.name().clone()),
            )
        };
        let (names, all) = (in_value(&schema), in_value(&self.schema).len());
        let extent = match self.values {
            _ if whole => Extent::Whole,
            _ if names.is_empty() => Extent::Nothing,
            Values::Fields { .. } if names.len() < all => Extent::Fields(names.clone()),
            _ => Extent::Whole,
        };
        let converter = |field: &Field| {
            let leaf = match (&self.values, field.data_type()) {
                _ if self.is_own(field) && field.name() != TIMESTAMP => field.data_type(),
                (Values::Whole(KeyType::List | KeyType::Set), DataType::List(item))
                    if field.name() == VALUE =>
                {
                    item.data_type()
                }
                (Values::Whole(KeyType::SortedSet), DataType::Map(..)) if field.name() == VALUE => {
                    &DataType::Float64
                }
                (Values::Fields { .. } | Values::Whole(KeyType::String), own) if !self.is_own(field) => own,
                (Values::Whole(own), _) if !self.is_own(field) => {
                    return Err(Error::unsupported(format!(
                        "a {} has only the column `{VALUE}`, with its items",
                        own.name()
                    )));
                }
                _ => &DataType::Null,
            };
            fields::converter(leaf, &self.reading)
        };
        let converters =
            schema.fields().iter().map(|field| converter(field).map_err(|error| in_column(field, error)));
        Ok(RowDecoder {
            // A scan of some fields loses nothing by another.
            is_strict: matches!(self.values, Values::Fields { is_strict: true }) && names.len() == all,
            converters: converters.collect::<Result<_>>()?,
            format: self.clone(),
            schema,
            names,
            extent,
        })
    }
}

pub(super) struct RowDecoder {
    format: Arc<RowFormat>,
    /// The columns that are asked for, and then any others that must fit.
    schema: SchemaRef,
    converters: Vec<Converter>,
    /// Those of them that come from the value.
    names: Vec<String>,
    is_strict: bool,
    pub(super) extent: Extent,
}

impl RowDecoder {
    pub(super) fn batch(&self, entries: &[Entry], request: &ScanRequest) -> Result<RecordBatch> {
        request.metrics.add_bytes_read(entries.iter().map(|entry| entry.bytes() as u64).sum());
        let rows = self.format.bad_rows.decode(self, entries, &request.metrics)?;
        Ok(rows.project(&Vec::from_iter(0..request.columns.len()))?)
    }

    /// The values of each of `names`.
    fn by_field<'a>(&self, entries: &'a [Entry]) -> Result<Vec<Vec<Option<&'a [u8]>>>> {
        let mut columns = vec![vec![None; entries.len()]; self.names.len()];
        let positions: HashMap<&[u8], usize> = self.names.iter().map(String::as_bytes).zip(0..).collect();
        for (row, entry) in entries.iter().enumerate() {
            if self.extent != Extent::Whole || !matches!(self.format.values, Values::Fields { .. }) {
                columns.iter_mut().zip(entry.value.texts()).for_each(|(column, text)| column[row] = text);
                continue;
            }
            // Most values have their fields in the same order.
            let mut next = 0;
            for (name, value) in entry.pairs() {
                let is_next = self.names.get(next).is_some_and(|own| own.as_bytes() == name);
                match if is_next { Some(next) } else { positions.get(name).copied() } {
                    Some(at) if columns[at][row].is_some() => {
                        return Err(Error::invalid_data(format!(
                            "it has the field `{}` twice",
                            self.names[at]
                        )));
                    }
                    Some(at) => (columns[at][row], next) = (value, at + 1),
                    None if self.is_strict => {
                        return Err(Error::invalid_data(format!(
                            "it has a field `{}`, which the sample lacks",
                            name.escape_ascii()
                        ))
                        .with_hint(
                            "set the option infer_rows=all or unknown_fields=ignore, or give a schema",
                        ));
                    }
                    None => {}
                }
            }
        }
        if let Some(null) = &self.format.null {
            columns.iter_mut().flatten().for_each(|value| *value = value.filter(|own| own != null));
        }
        Ok(columns)
    }

    fn collection<'a>(
        &self,
        data_type: &DataType,
        convert: &Converter,
        entries: &'a [Entry],
    ) -> Result<ArrayRef> {
        let all = Vec::from_iter(entries.iter().map(Some));
        let unpack = |entry: &'a Entry, items: &mut Vec<_>| {
            items.extend(entry.value.texts());
            Ok(())
        };
        let DataType::Map(..) = data_type else {
            return columns::lists(data_type, &all, unpack, |_, items| convert(items));
        };
        columns::lists(
            data_type,
            &all,
            |entry, members| {
                members.extend(Entry::pairs(entry));
                Ok(())
            },
            |entry, members| {
                let DataType::Struct(parts) = entry.data_type() else {
                    return Err(Error::external("a map has no entries"));
                };
                let (names, scores): (Vec<_>, Vec<_>) =
                    members.iter().map(|(name, score)| (Some(*name), *score)).unzip();
                let columns = [columns::strings(&DataType::Utf8, &names, columns::as_is)?, convert(&scores)?];
                columns::structs(parts, &names, |at, part| cast(&columns[at], part.data_type()))
            },
        )
    }
}

impl Decoder<Entry> for RowDecoder {
    fn decode(&self, entries: &[Entry]) -> Result<RecordBatch> {
        let (mut values, mut records) = (Vec::new().into_iter(), None);
        match &self.format.values {
            _ if self.names.is_empty() && !self.is_strict => {}
            Values::Json(json) => {
                let (good, bad) = json.decode_good(&strings_of(entries))?;
                records = Some(bad.into_iter().next().map_or(Ok(good), |(_, error)| Err(error))?);
            }
            _ => values = self.by_field(entries)?.into_iter(),
        }
        let values = Vec::from_iter(
            self.schema
                .fields()
                .iter()
                .map(|field| (!self.format.is_own(field)).then(|| values.next()).flatten()),
        );
        columns::batch(&self.schema, entries.len(), |at, field| {
            match (&records, &values[at], &self.format.values) {
                (_, None, _) if field.name() == TIMESTAMP && self.format.is_own(field) => {
                    let millis =
                        |entry: &Entry| str::from_utf8(&entry.key).ok()?.split('-').next()?.parse().ok();
                    let times =
                        TimestampMillisecondArray::from_iter(entries.iter().map(millis)).with_timezone("UTC");
                    cast(&(Arc::new(times) as ArrayRef), field.data_type())
                }
                _ if self.format.is_own(field) => {
                    self.converters[at](&Vec::from_iter(entries.iter().map(|entry| Some(&entry.key[..]))))
                }
                (Some(records), ..) => {
                    Ok(records.column(column_index(records.schema_ref(), field.name())?).clone())
                }
                (_, Some(values), Values::Fields { .. } | Values::Whole(KeyType::String)) => {
                    self.converters[at](values)
                }
                _ => self.collection(field.data_type(), &self.converters[at], entries),
            }
        })
    }

    fn name(&self, entry: &Entry) -> String {
        let word = if self.format.own.len() == 1 { "key" } else { "entry" };
        format!(
            "the {word} `{}`",
            str::from_utf8(&entry.key).map_or(entry.key.escape_ascii().to_string(), str::to_owned)
        )
    }

    fn text(&self, entry: &Entry) -> String {
        let lossy = |text: Option<&[u8]>| String::from_utf8_lossy(text.unwrap_or_default()).into_owned();
        match entry.value.is_array() {
            true => serde_json::Value::from_iter(entry.value.texts().map(lossy)).to_string(),
            false => lossy(entry.value.text()),
        }
    }
}
