//! Reading a collection in ranges of `_id`.

use std::collections::HashMap;
use std::num::NonZero;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bson::{Document, RawBsonRef, RawDocument, doc};
use mongodb::raw_batch_cursor::RawBatch;
use overhand_sdk::arrow::array::RecordBatch;
use overhand_sdk::arrow::datatypes::{FieldRef, Fields, Schema, SchemaRef};
use overhand_sdk::futures::{StreamExt, TryStreamExt, stream};
use overhand_sdk::{
    BatchStream, Error, Estimate, Expr, Filter, Result, ScanAggregate, ScanPlan, ScanPlanner, ScanRequest,
    Split, Statistics, Support, Table, Value, async_trait,
};

use super::aggregates;
use super::collection::{Collection, documents};
use super::connection::Server;
use super::decode::{self, UnknownFields, json_of, malformed, misfit, unless_null};
use super::filters::Queries;
use super::paths::{Column, projection};
use super::sample::Sample;
use crate::database::address::{choice, names};
use crate::database::bad_rows::{BadRows, Decoder};
use crate::database::{BATCH_ROWS, columns};

const DEFAULT_SPLIT_BYTES: u64 = 64 << 20;
const DEFAULT_INFER_ROWS: u64 = 2000;

#[derive(Clone)]
pub(super) struct MongoTable {
    collection: Arc<Collection>,
    /// The document's own fields, and then those within them that an engine has asked for.
    columns: Vec<Column>,
    own_columns: usize,
    unknown: UnknownFields,
    bad_rows: Arc<BadRows>,
    split_bytes: u64,
    warnings: Vec<String>,
}

async fn sample(collection: &Collection) -> Result<Sample> {
    let count = match collection.server.options.get("infer_rows") {
        Some("all") => None,
        _ => Some(collection.server.options.parse("infer_rows")?.map_or(DEFAULT_INFER_ROWS, NonZero::get)),
    };
    let (mut pages, mut sample) = (collection.sample(count), Sample::default());
    while let Some(page) = pages.try_next().await? {
        let added = documents(&page)?.into_iter().try_for_each(|document| sample.add(document));
        added.map_err(|error| error.at(&collection.server.name))?;
    }
    Ok(sample)
}

impl MongoTable {
    pub(super) async fn open(server: Arc<Server>, given: Option<SchemaRef>) -> Result<Self> {
        let (options, name, text_columns) =
            (&server.options, &server.name, names(&server.options, "text_columns"));
        let (fail, ignore) = (("fail", UnknownFields::Fail), ("ignore", UnknownFields::Ignore));
        let unknown = choice(
            options,
            "unknown_fields",
            &if given.is_some() { [ignore, fail] } else { [fail, ignore] },
        )?;
        let collection = Collection::open(server.clone()).await?;
        // With a schema it only shows misspelled names, which is not worth running a pipeline for.
        let sample = match given {
            Some(_) if !collection.is_stored => Sample::default(),
            _ => sample(&collection).await?,
        };
        let (fields, warnings) = match &given {
            Some(schema) => {
                let unseen =
                    schema.fields().iter().filter(|field| !sample.is_empty() && !sample.has(field.name()));
                let warning = |field: &FieldRef| {
                    format!(
                        "{name}: no sampled document has the field `{}`; names are matched in their letter case",
                        field.name()
                    )
                };
                (schema.fields().clone(), unseen.map(warning).collect())
            }
            None => inferred(&sample, name, &text_columns)?,
        };
        let table = Self {
            columns: fields.iter().map(Column::of_field).collect(),
            own_columns: fields.len(),
            bad_rows: Arc::new(BadRows::new(name, options)?),
            split_bytes: options.parse("split_bytes")?.map_or(DEFAULT_SPLIT_BYTES, NonZero::get),
            collection: Arc::new(collection),
            unknown,
            warnings,
        };
        table.decoder(&Vec::from_iter(0..fields.len())).decode(&[]).map_err(|error| error.at(name))?;
        Ok(table)
    }

    fn queries(&self) -> Queries<'_> {
        Queries { columns: &self.columns, has_simple_collation: self.collection.has_simple_collation }
    }

    fn query(&self, filter: &Expr) -> Option<Document> {
        self.queries().query(&Filter::from_expr(filter)?)
    }

    fn matching(&self, request: &ScanRequest) -> Vec<Document> {
        let planned = request.filters.iter().filter_map(|filter| self.query(filter));
        let later = request.runtime_filters.iter().filter_map(|own| self.queries().query(own.outline()));
        planned.chain(later).map(|query| doc! { "$match": query }).collect()
    }

    /// The columns that are `asked` for come first.
    fn decoder(&self, asked: &[usize]) -> DocumentDecoder {
        let checked = if self.bad_rows.are_set_aside() { 0..self.own_columns } else { 0..0 };
        let all = Vec::from_iter(asked.iter().copied().chain(checked.filter(|at| !asked.contains(at))));
        let has_all = all.iter().filter(|at| **at < self.own_columns).count() == self.own_columns;
        let columns = Vec::from_iter(all.iter().map(|at| self.columns[*at].clone()));
        DocumentDecoder {
            schema: schema_of(&columns),
            columns,
            unknown: self.unknown,
            // A scan of some columns loses nothing by another.
            unknown_column: if has_all { self.unknown } else { UnknownFields::Ignore },
        }
    }
}

fn schema_of(columns: &[Column]) -> SchemaRef {
    Arc::new(Schema::new(Fields::from_iter(columns.iter().map(|column| column.field.clone()))))
}

fn inferred(sample: &Sample, name: &str, text_columns: &[String]) -> Result<(Fields, Vec<String>)> {
    if sample.is_empty() {
        return Err(Error::invalid_data("there is no document to find the columns in")
            .at(name)
            .with_hint("give a schema"));
    }
    if let Some(unseen) = text_columns.iter().find(|column| !sample.has(column)) {
        let error = Error::invalid_argument(format!(
            "option `text_columns`: no sampled document has the field `{unseen}`"
        ));
        return Err(error.at(name).with_hint("check its letter case, or set the option infer_rows=all"));
    }
    let (fields, as_text) = sample.columns(text_columns);
    let warning = |path| {
        format!(
            "{name}: field `{path}` is read as Extended JSON, since no one type holds its values; to read one, give a schema"
        )
    };
    Ok((fields, as_text.into_iter().map(warning).collect()))
}

#[async_trait]
impl ScanPlanner for MongoTable {
    fn schema(&self) -> SchemaRef {
        schema_of(&self.columns)
    }

    fn live_place(&self) -> Option<String> {
        Some(format!("{}\0", self.collection.server.name))
    }

    fn warnings(&self) -> Vec<String> {
        self.warnings.clone()
    }

    fn support(&self, filter: &Expr) -> Support {
        self.query(filter).map_or(Support::Unsupported, |_| Support::Inexact)
    }

    fn with_nested_fields(&self, paths: &[Vec<String>]) -> Option<Table> {
        let mut table = self.clone();
        for path in paths {
            let column = Column::within(&self.columns, path)?;
            let is_new = table.columns.iter().all(|other| other.field.name() != column.field.name());
            table.columns.push(is_new.then_some(column)?);
        }
        Some(Table::new(table))
    }

    async fn plan(&self, request: &ScanRequest) -> Result<ScanPlan> {
        let size = self.collection.size().await?;
        let is_lookup = |filter: &Expr| matches!(Filter::from_expr(filter), Some(Filter::In(name, _) | Filter::Compare(name, overhand_sdk::CompareOp::Eq, _)) if name == "_id");
        let is_small = request.limit.is_some() || request.filters.iter().any(is_lookup);
        let count = size.filter(|_| !is_small).map_or(1, |(_, bytes)| bytes.div_ceil(self.split_bytes));
        let (ranges, mut share) = (self.collection.ranges(count).await?, Statistics::default());
        if let Some((rows, bytes)) = size {
            [share.rows, share.bytes] =
                [rows, bytes].map(|all| Estimate::Estimated(all.div_ceil(ranges.len() as u64)));
        }
        // As BSON, which keeps each value's type and each document's order.
        let split = |range: &Document| {
            Ok(Split::new(&BASE64_STANDARD.encode(range.to_vec().map_err(malformed)?))?
                .with_statistics(share.clone()))
        };
        let mut plan = ScanPlan::new(ranges.iter().map(split).collect::<Result<_>>()?);
        plan.is_repeatable = false;
        Ok(plan)
    }

    async fn read(&self, split: &Split, request: &ScanRequest) -> Result<BatchStream> {
        let range = BASE64_STANDARD
            .decode(split.content::<String>()?)
            .ok()
            .and_then(|own| Document::from_reader(&own[..]).ok());
        let range = range.ok_or_else(|| Error::invalid_argument("this split is another table's"))?;
        let (decoder, mut stages) = (self.decoder(&request.columns), self.matching(request));
        stages.extend((!range.is_empty()).then(|| doc! { "$match": range }));
        let limit = request
            .limit
            .filter(|_| !self.bad_rows.are_set_aside())
            .and_then(|rows| i64::try_from(rows).ok());
        stages.extend(limit.map(|rows| doc! { "$limit": rows.max(1) }));
        // The file of rejects has whole documents.
        if decoder.unknown_column == UnknownFields::Ignore && !self.bad_rows.are_set_aside() {
            stages
                .extend(projection(&decoder.columns, self.unknown).map(|fields| doc! { "$project": fields }));
        }
        let (bad_rows, metrics, asked) =
            (self.bad_rows.clone(), request.metrics.clone(), Vec::from_iter(0..request.columns.len()));
        let batches = move |page: RawBatch| {
            metrics.add_bytes_read(page.as_raw_document().as_bytes().len() as u64);
            let batch =
                |rows: &[&RawDocument]| Ok(bad_rows.decode(&decoder, rows, &metrics)?.project(&asked)?);
            Ok::<_, Error>(stream::iter(Vec::from_iter(documents(&page)?.chunks(BATCH_ROWS).map(batch))))
        };
        Ok(self.collection.pages(stages).map(move |page| batches(page?)).try_flatten().boxed())
    }

    async fn aggregate(
        &self,
        aggregates: &[ScanAggregate],
        request: &ScanRequest,
    ) -> Result<Option<Vec<Value>>> {
        let group = aggregates::stage(&self.queries(), aggregates, &request.filters);
        let Some(group) = group.filter(|_| !self.bad_rows.are_set_aside()) else { return Ok(None) };
        let found = self.collection.first([self.matching(request), vec![group]].concat()).await?;
        Ok(aggregates::values(&self.queries(), aggregates, found.as_deref()))
    }
}

struct DocumentDecoder {
    columns: Vec<Column>,
    schema: SchemaRef,
    /// For a field within a column, and for one of the document's own.
    unknown: UnknownFields,
    unknown_column: UnknownFields,
}

impl Decoder<&RawDocument> for DocumentDecoder {
    fn decode(&self, documents: &[&RawDocument]) -> Result<RecordBatch> {
        let (mut names, mut known, mut positions) = (Vec::new(), HashMap::new(), Vec::new());
        for name in self.columns.iter().map(|column| column.path[0].as_str()) {
            positions.push(*known.entry(name).or_insert_with(|| {
                names.push(name);
                names.len() - 1
            }));
        }
        let values = decode::by_field(documents.iter().copied().map(Some), &names, self.unknown_column)?;
        columns::batch(&self.schema, documents.len(), |at, field| match &self.columns[at].path[1..] {
            [] => decode::column(field, &values[positions[at]], self.unknown),
            path => {
                let inner = values[positions[at]].iter().map(|value| path.iter().try_fold(*value, step));
                decode::column(field, &inner.collect::<Result<Vec<_>>>()?, self.unknown)
            }
        })
    }

    fn name(&self, document: &&RawDocument) -> String {
        let id = document.get("_id").ok().flatten().and_then(|id| json_of(id).ok());
        id.map_or("a document".into(), |id| format!("the document with _id {id}"))
    }

    fn text(&self, document: &&RawDocument) -> String {
        json_of(RawBsonRef::Document(document)).unwrap_or_else(|_| crate::database::hex(document.as_bytes()))
    }
}

/// The field `name` of `value`.
fn step<'a>(value: decode::Value<'a>, name: &String) -> Result<decode::Value<'a>> {
    let Some(value) = value else { return Ok(None) };
    Ok(value
        .as_document()
        .ok_or_else(|| misfit(value, "STRUCT"))?
        .get(name)
        .map_err(malformed)?
        .and_then(unless_null))
}
