//! From rows to documents.

use bson::oid::ObjectId;
use bson::raw::CStr;
use bson::spec::BinarySubtype;
use bson::{Binary, Bson, DateTime, RawArrayBuf, RawBson, RawDocumentBuf, cstr, rawdoc};
use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::arrow::datatypes::{DataType, Field};
use overhand_sdk::{Error, Options, Result, column_index};

use crate::database::address::names;
use crate::database::cells::{Cell, Cells, in_column, in_units, no_type, out_of_range};
use crate::database::modes::null_in_key;
use crate::mongodb::BSON_TYPE;
use crate::mongodb::decode::{is_json, malformed};
use crate::mongodb::filters::uuid;

pub(super) struct Encoder {
    key: Vec<usize>,
    /// The columns whose text stands for `ObjectId`s, beside those that say so themselves.
    object_ids: Vec<usize>,
    has_id: bool,
}

pub(super) struct Row {
    pub(super) document: RawDocumentBuf,
    /// The query that finds it.
    key: RawDocumentBuf,
}

impl Row {
    pub(super) fn bytes(&self) -> usize {
        self.document.as_bytes().len() + self.key.as_bytes().len()
    }

    /// It sets the row's fields, and leaves a document's others. No `_id` can change.
    pub(super) fn as_update(&self) -> Result<RawDocumentBuf> {
        let (mut fields, mut if_new) = (RawDocumentBuf::new(), RawDocumentBuf::new());
        for element in self.document.iter() {
            let (name, value) = element.map_err(malformed)?;
            if name.as_str() == "_id" { if_new.append(name, value) } else { fields.append(name, value) }
        }
        let update = rawdoc! { "$set": fields, "$setOnInsert": if_new };
        Ok(
            rawdoc! { "q": self.key.clone(), "u": update, "upsert": true, "multi": !self.key.get("_id").is_ok_and(|id| id.is_some()) },
        )
    }
}

fn name_of(name: &str) -> Result<&CStr> {
    name.try_into().map_err(|_| {
        Error::invalid_data(format!("the name `{}` has a NUL, which BSON cannot hold", name.escape_debug()))
    })
}

impl Encoder {
    pub(super) fn new(job: &overhand_sdk::WriteJob, options: &Options) -> Result<Self> {
        let positions = |names: &[String]| {
            names.iter().map(|name| column_index(&job.schema, name)).collect::<Result<_>>()
        };
        for field in job.schema.fields() {
            name_of(field.name())?;
            match Cells::example(field).and_then(|example| value(&example, 0)) {
                Err(error) if error.kind() == overhand_sdk::ErrorKind::Unsupported => {
                    return Err(in_column(field, error));
                }
                _ => {}
            }
        }
        let has_id = job.schema.index_of("_id").is_ok();
        Ok(Self { key: positions(&job.key)?, object_ids: positions(&names(options, "object_ids"))?, has_id })
    }

    pub(super) fn is_upsert(&self) -> bool {
        !self.key.is_empty()
    }

    pub(super) fn draws_ids(&self) -> bool {
        !self.has_id && !self.is_upsert()
    }

    pub(super) fn rows(&self, batch: &RecordBatch) -> Result<Vec<Row>> {
        let mut columns = Cells::of_batch(batch)?;
        for at in &self.object_ids {
            let marked = Field::clone(&columns[*at].field)
                .with_metadata([(BSON_TYPE.into(), "objectId".into())].into());
            columns[*at].field = marked.into();
        }
        (0..batch.num_rows()).map(|row| self.row(&columns, row)).collect()
    }

    fn row(&self, columns: &[Cells], row: usize) -> Result<Row> {
        let (mut document, mut key) = (RawDocumentBuf::new(), RawDocumentBuf::new());
        if self.draws_ids() {
            let id = ObjectId::new();
            [&mut document, &mut key].into_iter().for_each(|own| own.append(cstr!("_id"), id));
        }
        for (at, column) in columns.iter().enumerate() {
            let (name, value) = (
                name_of(column.field.name())?,
                value(column, row).map_err(|error| in_column(&column.field, error))?,
            );
            document.append(name, value.as_raw_bson_ref());
            match value {
                _ if !self.key.contains(&at) => {}
                RawBson::Null => return Err(null_in_key(name.as_str())),
                // Bare, a document could be taken for an operator.
                value => key.append(name, rawdoc! { "$eq": value }),
            }
        }
        Ok(Row { document, key })
    }
}

fn value(column: &Cells, row: usize) -> Result<RawBson> {
    let (field, date) = (&column.field, |millis| RawBson::DateTime(DateTime::from_millis(millis)));
    let decimal = |text: String| {
        text.parse().map(RawBson::Decimal128).map_err(|_| out_of_range("a number of over 34 digits"))
    };
    Ok(match column.get(row) {
        Cell::Null => RawBson::Null,
        Cell::Boolean(truth) => truth.into(),
        Cell::Int(number)
            if matches!(field.data_type(), DataType::Int8 | DataType::Int16 | DataType::Int32) =>
        {
            (number as i32).into()
        }
        Cell::Int(number) => {
            i64::try_from(number).map_or_else(|_| decimal(number.to_string()), |own| Ok(own.into()))?
        }
        Cell::Float(number) => number.into(),
        Cell::Decimal(digits, scale) => decimal(format!("{digits}E{}", -i16::from(scale)))?,
        Cell::Text(own) => text(field, own)?,
        Cell::Bytes(bytes) => {
            let subtype = if field.extension_type_name() == Some("arrow.uuid") {
                BinarySubtype::Uuid
            } else {
                BinarySubtype::Generic
            };
            Binary { subtype, bytes: bytes.to_vec() }.into()
        }
        Cell::Date(days) => date(i64::from(days) * 86_400_000),
        Cell::Timestamp(nanos) => date(in_units(nanos, 1_000_000, "milliseconds")?),
        Cell::List(items, rows) => rows.map(|row| value(items, row)).collect::<Result<RawArrayBuf>>()?.into(),
        Cell::Struct(fields, row) => {
            document(fields.iter().map(|own| Ok((own.field.name().as_str(), value(own, row)?))))?
        }
        Cell::Map([keys, values], rows) if keys.field.data_type().is_string() => {
            document(rows.map(|row| match keys.get(row) {
                Cell::Text(key) => Ok((key, value(values, row)?)),
                _ => Err(Error::invalid_data("a map has a null for a key")),
            }))?
        }
        _ => return Err(no_type("MongoDB", field.data_type())),
    })
}

fn document<'a>(fields: impl Iterator<Item = Result<(&'a str, RawBson)>>) -> Result<RawBson> {
    let mut document = RawDocumentBuf::new();
    for field in fields {
        let (name, value) = field?;
        document.append(name_of(name)?, value);
    }
    Ok(document.into())
}

/// Text that was read from another BSON type becomes one again.
fn text(field: &Field, text: &str) -> Result<RawBson> {
    let not = |what: &str| {
        Error::invalid_data(format!("`{}` is no {what}", String::from_iter(text.chars().take(60))))
    };
    match field.metadata().get(BSON_TYPE).map(String::as_str) {
        Some("objectId") => {
            ObjectId::parse_str(text).map(RawBson::from).map_err(|_| not("ObjectId, which has 24 hex digits"))
        }
        Some("uuid") => uuid(text).map(RawBson::from).ok_or_else(|| not("UUID")),
        _ if is_json(field) => serde_json::from_str::<Bson>(text)
            .ok()
            .and_then(|own| own.try_into().ok())
            .ok_or_else(|| not("Extended JSON")),
        _ => Ok(text.into()),
    }
}
